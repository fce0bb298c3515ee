"""The tuning-free method: search, sharpen the kernel as far as the data bear, then finish."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import SolverError
from ..kernels import MultiscaleGaussian
from ..method import Method, Minimum, Record, Request, Run
from ..objective import (
    FINAL_DRAWS,
    PILOT,
    SCRAMBLES,
    SHARPEST,
    UNWHITENED,
    Draws,
    Evaluation,
    KernelChoice,
    Problem,
    gradient_variances,
    separation,
)
from ..parameters import Point
from ..uncertainty import Diagnostics
from . import newton
from .outliers import without_outliers
from .plateaus import settle
from .rivals import beyond_intervals, choose
from .search import DRAWS, FEW_SCRAMBLES, Stage, approach, search
from .trust_region import Descent, TrustRegion, gauss_newton

_SHARP = MultiscaleGaussian(np.sqrt(0.5), 2)
_PLAIN = KernelChoice(_SHARP, "adapted", UNWHITENED)
_STAGES = [
    Stage(_SHARP, ridge, rounds=3, contrast=0.5, sets_outliers_aside=True)
    for ridge in (3e-2, 1e-3, 3e-5, SHARPEST)
]
_APART = 2.0  # a `separation` at which the data no longer look like simulations
_WORTH_A_STAGE = 0.3  # directions that a smaller ridge must have to offer
_ON_ALL_DATA, _MOST_RENEWALS = TrustRegion(tolerance=2e-3, steps=30), 4
_ON_MORE_DRAWS = TrustRegion(tolerance=2e-3, steps=10)
_DISAGREEMENT = 6  # resolutions that the unwhitened kernel may still gain under a right model


class _Candidate(NamedTuple):
    """A minimum on all of the data."""

    run: Run
    choice: KernelChoice
    descent: Descent[Evaluation]


class TuningFree(Method):
    """The default for a model without networks. ``docs/method.md`` describes its stages."""

    uses_metric = True

    def minimise(self, request: Request) -> Minimum:
        small, candidates = request.problem.thinned(request.rng), []
        for contender in search(small, request):
            run = contender.continued(request.progress)
            try:
                candidates.append(_refine(small, run, request))
            except SolverError as error:
                failure = Diagnostics.of_failure("near", error)
        if not candidates:
            return Minimum(run, KernelChoice(request.kernel) if request.kernel else _PLAIN, failure)
        run, choice, _ = candidates[0]
        try:
            chosen, rivals = choose([each.descent.evaluation for each in candidates])
            run, choice, descent = candidates[chosen]
            request.progress.latest = run
            run.point, diagnostics = _finish(descent, request.rng, run.recorder("finish"))
            diagnostics.rivals = beyond_intervals(rivals, run.point, diagnostics)
        except SolverError as error:
            diagnostics = Diagnostics.of_failure("near", error)
        return Minimum(run, choice, diagnostics)

    def __repr__(self) -> str:
        return "tuning-free natural gradient"


def _refine(small: Problem, run: Run, request: Request) -> _Candidate:
    """From the end of a search to a minimum on all of the data, under the sharpest kernel that holds."""
    rng = request.rng
    if request.kernel:
        estimates = [(KernelChoice(request.kernel), run.point)]
    else:
        estimates = _sharpen(small.near(run.point), run, rng)
    draws = request.problem.near(estimates[-1][1]).final_draws(rng)
    for choice, point in reversed(estimates):
        descent = _on_all_data(draws, choice, point, rng, run.recorder("finish"))
        if choice is estimates[0][0] or _agrees_with_plain(descent.evaluation, rng):
            break
    return _Candidate(run, choice, descent)


def _sharpen(
    problem: Problem, run: Run, rng: np.random.Generator
) -> list[tuple[KernelChoice, Point]]:
    """The estimate under each ridge, until whitening has nothing to add or drives the data off."""
    estimates, record = [(_PLAIN, run.point)], run.recorder("sharpen")
    draws, pilot = problem.draw(DRAWS, rng, FEW_SCRAMBLES), problem.draw(PILOT // 2, rng, 1)
    with suppress(SolverError):
        for stage in _STAGES:
            found, unused_directions = approach(stage, draws, pilot, estimates[-1][1], record)
            if separation(found) > _APART:
                break
            estimates.append((_PLAIN._replace(ridge=stage.ridge), found.point))
            if unused_directions < _WORTH_A_STAGE:
                break
    return estimates


def _on_all_data(
    draws: Draws, choice: KernelChoice, point: Point, rng: np.random.Generator, record: Record
) -> Descent[Evaluation]:
    """Descend, and again if the coordinates or the outliers were chosen at a poor point."""
    is_robust = choice.scaling == "adapted"  # a user's kernel sees all of the data
    simulated = draws.simulate(point, draws.problem.path(with_metric=True))
    for _ in range(_MOST_RENEWALS):
        whole = choice.objective(draws.problem, simulated.point, rng)
        first = Evaluation(without_outliers(whole, simulated) if is_robust else whole, simulated)
        record(first)
        descent = settle(_ON_ALL_DATA, first, record)
        simulated, count = descent.evaluation.simulated, first.objective.individuals
        # The coordinates still hold after a few standard errors, or in large data after a few per cent.
        if first.value - descent.evaluation.value < first.resolution * max(5, count / 50):
            now = without_outliers(whole, simulated) if is_robust else whole
            if abs(now.individuals - count) <= count / 200:
                break
    return descent


def _agrees_with_plain(sharp: Evaluation, rng: np.random.Generator) -> bool:
    """Whether the unwhitened kernel would leave this estimate alone, as it does if the model is right.

    Under a wrong model, whitening trades the main features of the data for its faintest ones.
    """
    plain = _PLAIN.objective(sharp.objective.problem, sharp.point, rng)
    wide = Evaluation(plain.with_counts(sharp.objective.counted), sharp.simulated)
    gain = gauss_newton(wide).step(wide.gradient, 1.0, 1e-10)[1]
    with_simulation = 1 + wide.objective.individuals / FINAL_DRAWS
    return gain < _DISAGREEMENT * wide.resolution * with_simulation


def _finish(
    descent: Descent[Evaluation], rng: np.random.Generator, record: Record
) -> tuple[Point, Diagnostics]:
    """Newton's method, on four times the draws if simulation adds more error than sampling does."""
    if not _simulation_dominates(descent):
        return newton.finish(descent.evaluation, record, None)
    fewer = descent.evaluation.simulated.draws
    first = descent.evaluation.on(fewer.problem.draw(4 * FINAL_DRAWS, rng, SCRAMBLES))
    last = _ON_MORE_DRAWS.descend(first, record, descent.curvature).evaluation
    return newton.finish(last, record, fewer)


def _simulation_dominates(descent: Descent[Evaluation]) -> bool:
    """Whether it does so along at least half of the curvature's axes."""
    sampling, simulation, _ = gradient_variances(descent.evaluation)
    axes = descent.curvature.vectors.T * descent.curvature.units
    return bool(
        np.mean(np.vecdot(axes @ simulation, axes) > np.vecdot(axes @ sampling, axes)) >= 0.5
    )
