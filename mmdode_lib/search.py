"""Find the right basin: cheap descents under a wide kernel, from several starts."""

from functools import cached_property

import numpy as np

from .descent import Descent, Record, choose_path, descend, probe, sizes
from .errors import SolverError
from .frames import PLAIN, adapted_frames, data_frames, distance_from_data, output_frames
from .kernels import InverseMultiquadric, Ladder
from .objective import Evaluation, Objective
from .parameters import Point
from .problem import Draws, Frame, Problem
from .runs import Run, Watch, share

WIDE = Ladder(np.sqrt(2), 2)
DRAWS, FEW_SCRAMBLES = 128, 4
INERTIA = 0.2
_ROUND, _MOST_STARTS = 4, 48
_HORIZONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


def scattered(problem: Problem, centre: Point, width: float, rng: np.random.Generator) -> Point:
    """A start about `width` factors of e from `centre` in each parameter."""
    moves = rng.standard_normal(len(centre.free)) * np.where(centre.space.weights, 0.1, width)
    return centre.moved(centre.free + moves * sizes(problem, centre.free))


def settle(
    evaluation: Evaluation, tolerance: float, steps: int, record: Record, inertia: float = 0.0
) -> Descent:
    """Descend, and look beyond any plateau on which a parameter lies."""
    found = descend(evaluation, tolerance, steps, record, inertia=inertia)
    best, (values, vectors, _) = found.evaluation, found.curvature
    flat = vectors**2 @ values < (inertia + 0.1) * best.resolution
    for index in np.flatnonzero(flat):
        best = probe(best, int(index), tolerance + inertia)[0]
    return (
        found
        if best is found.evaluation
        else descend(best, tolerance, steps, record, inertia=inertia)
    )


def _approach(draws: Draws, base: list[Frame], point: Point, record: Record) -> Point:
    """Descend, with a kernel that narrows as the model nears the data."""
    path = choose_path(draws.problem, natural=True)
    for _ in range(8):
        objective = Objective(
            draws.problem.stacks, adapted_frames(draws, point, base, PLAIN).frames, WIDE
        )
        found = settle(Evaluation(objective, draws, point, path), 0.03, 6, record, INERTIA)
        point = found.evaluation.point
        if found.settled and found.evaluation.total(found.evaluation.spreads) > 0.2:
            break
    return point


class _Landscape:
    """What all starts share: the problem, its first stretches of time, and their draws."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed = problem, seed

    def __reduce__(self) -> tuple:
        return _Landscape, (self.problem, self.seed)

    def _stage(self, problem: Problem) -> tuple[Draws, list[Frame]]:
        return problem.draw(
            DRAWS, np.random.default_rng(self.seed), FEW_SCRAMBLES, 1e-4
        ), output_frames(problem)

    @cached_property
    def whole(self) -> tuple[Draws, list[Frame]]:
        return self._stage(self.problem)

    @cached_property
    def beginnings(self) -> list[tuple[Draws, list[Frame]]]:
        """Over a short time an oscillation cannot yet be out of phase."""
        data, t0 = self.problem.data, self.problem.model.equations.t0
        stages, last = [], 0
        for share_of_time in _HORIZONS:
            early = data.time <= t0 + share_of_time * (data.time.max() - t0)
            if (times := len(np.unique(data.time[early & (data.time > t0)]))) > last:
                stages.append(self._stage(self.problem.on(data.keep(early))))
                last = times
        return stages

    @cached_property
    def yardstick(self) -> Objective:
        """Heavy tails at three scales still rank the models that are far from the data."""
        kernel = InverseMultiquadric(1) + InverseMultiquadric(10) + InverseMultiquadric(100)
        return Objective(self.problem.stacks, data_frames(self.problem, self.whole[1]), kernel)

    def score(self, point: Point) -> Evaluation:
        return Evaluation(self.yardstick, self.whole[0], point, "none")


def _explore(landscape: _Landscape, start: Point, growing: bool, watch: Watch) -> Run:
    run = Run(start, watch)
    record, point = run.recorder("search"), start
    try:
        for draws, base in landscape.beginnings if growing else ():
            frames = adapted_frames(draws, point, base, PLAIN).frames
            objective = Objective(draws.problem.stacks, frames, WIDE)
            first = Evaluation(objective, draws, point, choose_path(draws.problem, natural=True))
            point = descend(first, 0.3, 8, record, inertia=1.0).evaluation.point
        run.point = _approach(*landscape.whole, point, record)
        run.score = landscape.score(run.point).mmd2
    except SolverError as error:
        run.failure = str(error)
    return run


def search(
    problem: Problem,
    starts: list[Point] | None,
    rng: np.random.Generator,
    n_jobs: int,
    watch: Watch,
) -> None:
    """Run the given `starts`; or else four, and more while the best fit is poor and in doubt."""
    landscape, runs = _Landscape(problem, int(rng.integers(2**62))), watch.finished
    tasks = [(start, False) for start in starts or ()]
    while True:
        best = min(runs, key=lambda run: run.score, default=None)
        for i in range(0 if starts else _ROUND):
            centre = best.point if best and best.score < np.inf and i == 0 else problem.start
            width = min(1 + len(runs) / 16, 2) if runs or i > 1 else 0
            tasks.append((scattered(problem, centre, width, rng), i % 2 == 1 or i == len(runs) - 2))
        runs.extend(share(_explore, [(landscape, *task) for task in tasks], n_jobs, watch))
        best, tasks = min(runs, key=lambda run: run.score), []
        if starts or len(runs) >= _MOST_STARTS:
            return
        if best.score < np.inf:
            evaluation = landscape.score(best.point)
            close = best.score + 2 * evaluation.resolution
            agreeing = sum(run.score <= close for run in runs)
            near = (
                distance_from_data(
                    landscape.whole[0], evaluation.solved, landscape.yardstick.frames
                )
                < 1.5
            )
            if agreeing >= (2 if evaluation.misfit() < 1.5 else 6 if near else 16):
                return
