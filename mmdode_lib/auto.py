"""The tuning-free method: search, sharpen the kernel as far as the data bear, then finish."""

from contextlib import suppress

import numpy as np

from .descent import Descent, Record, descend, evaluate, gauss_newton
from .errors import SolverError
from .frames import PLAIN, SHARPEST, separation
from .groups import Stack, thinned
from .inference import Verdict, examine
from .kernels import Kernel, Ladder
from .lens import PILOT, Lens
from .objective import Evaluation, Objective
from .outliers import without_outliers
from .parameters import Point
from .problem import Draws, Problem
from .rivals import beyond_intervals, choose
from .runs import Run, Watch
from .scores import SCRAMBLES, gradient_variances
from .search import DRAWS, FEW_SCRAMBLES, approach, search, settle

FINAL_DRAWS = 1024
_SHARP = Ladder(np.sqrt(0.5), 2)
_PLAIN_LENS = Lens(_SHARP, "adapted", PLAIN)
_APART = 2.0  # a `separation` at which the data no longer look like simulations
_RIDGES = (3e-2, 1e-3, 3e-5, SHARPEST)


def fit_automatically(
    problem: Problem, starts: list[Point] | None, kernel: Kernel | None, rng: np.random.Generator,
    n_jobs: int, watch: Watch,
) -> tuple[Run, Lens, Verdict]:  # fmt: skip
    small = problem.on(thinned(problem.data, problem.stacks, rng))
    lens, finished = Lens(kernel) if kernel else _PLAIN_LENS, []
    for contender in search(small, starts, rng, n_jobs, watch):
        run = contender.continued(watch)
        try:
            finished.append((run, *_refine(small, problem, run, kernel, rng)))
        except SolverError as error:
            verdict = _failed(error)
    if not finished:
        return run, lens, verdict
    run, lens, found = finished[0]
    try:
        chosen, rivals = choose([found.evaluation for *_, found in finished])
        run, lens, found = finished[chosen]
        last, record, watch.latest = found.evaluation, run.recorder("finish"), run
        if fewer := last.draws if _simulation_dominates(found) else None:
            more = fewer.problem.draw(4 * FINAL_DRAWS, rng, SCRAMBLES)
            first = evaluate(last.objective, more, last.point)
            last = descend(first, 2e-3, 10, record, curvature=found.curvature).evaluation
        run.point, verdict = examine(last, record, fewer)
        verdict.rivals = beyond_intervals(rivals, run.point, verdict)
    except SolverError as error:
        verdict = _failed(error)
    return run, lens, verdict


def _failed(error: SolverError) -> Verdict:
    return Verdict(False, f"some individuals fail near the estimate. {error}"[:-1])


def _refine(
    small: Problem, problem: Problem, run: Run, kernel: Kernel | None, rng: np.random.Generator
) -> tuple[Lens, Descent]:
    """From the end of a search to a minimum on all of the data, under the sharpest kernel that holds."""
    rungs = [(Lens(kernel), run.point)] if kernel else _sharpen(small.near(run.point), run, rng)
    draws = problem.near(rungs[-1][1]).draw(FINAL_DRAWS, rng, SCRAMBLES)
    for lens, point in reversed(rungs):
        found = _finish(draws, lens, point, rng, run.recorder("finish"))
        if lens is rungs[0][0] or _agrees_with_plain(found.evaluation, rungs[0][0], rng):
            break
    return lens, found


def _finish(
    draws: Draws, lens: Lens, point: Point, rng: np.random.Generator, record: Record
) -> Descent:
    """Descend on all of the data, again if the frames or the outliers were chosen at a poor point."""
    problem = draws.problem

    def counted(point: Point) -> list[Stack]:
        adapted = lens.frames == "adapted"
        return without_outliers(draws, point, frames) if adapted else problem.stacks

    for _ in range(4):
        frames = lens.coordinates(problem, point, rng)
        first = evaluate(Objective(counted(point), frames, lens.kernel), draws, point)
        record(first)
        found = settle(first, 2e-3, 30, record)
        point, total = found.evaluation.point, first.objective.individuals
        near = first.value - found.evaluation.value < first.resolution * max(5, total / 50)
        if near and abs(sum(stack.counts.sum() for stack in counted(point)) - total) <= total / 200:
            break
    return found


def _simulation_dominates(found: Descent) -> bool:
    """Whether simulation adds more error than sampling does, in the typical direction."""
    sampling, simulation, _ = gradient_variances(found.evaluation)
    axes = found.curvature.vectors.T * found.curvature.units
    return bool(
        np.mean(np.vecdot(axes @ simulation, axes) > np.vecdot(axes @ sampling, axes)) >= 0.5
    )


def _sharpen(problem: Problem, run: Run, rng: np.random.Generator) -> list[tuple[Lens, Point]]:
    """The estimate under each ridge, until whitening has nothing to add or drives the data off."""
    rungs, record = [(_PLAIN_LENS, run.point)], run.recorder("sharpen")
    draws, pilot = problem.draw(DRAWS, rng, FEW_SCRAMBLES), problem.draw(PILOT // 2, rng, 1)
    with suppress(SolverError):
        for ridge in _RIDGES:
            found, room = approach(draws, pilot, rungs[-1][1], _SHARP, ridge, record)
            simulated = [part.rows.points for part in found.parts]
            measured = [rows.points for rows in found.objective.rows]
            if separation(simulated, measured, found.objective.sizes) > _APART:
                break
            rungs.append((Lens(_SHARP, "adapted", ridge), found.point))
            if room < 0.3:
                break
    return rungs


def _agrees_with_plain(sharp: Evaluation, plain: Lens, rng: np.random.Generator) -> bool:
    """Whether the unwhitened kernel would leave this estimate alone, as it does if the model is right.

    Under a wrong model, whitening trades the main features of the data for its faintest ones.
    """
    frames = plain.coordinates(sharp.draws.problem, sharp.point, rng)
    objective = Objective(sharp.objective.stacks, frames, plain.kernel)
    wide = evaluate(objective, sharp.draws, sharp.point)
    gain = gauss_newton(wide).step(wide.gradient, 1.0, 1e-10)[1]
    return gain < 6 * wide.resolution * (1 + wide.objective.individuals / FINAL_DRAWS)
