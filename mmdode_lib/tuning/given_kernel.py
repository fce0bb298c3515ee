"""The minimum under a pairwise kernel: the user's own, or the wide one for a model that is wrong."""

import numpy as np

from ..method import Record
from ..objective import FINAL_DRAWS, SCRAMBLES, KernelChoice, PairwiseEvaluation, Problem
from ..parameters import Point
from ..uncertainty import Diagnostics
from . import newton
from .plateaus import settle
from .trust_region import Descent, TrustRegion

_ON_ALL_DATA, _MOST_RENEWALS = TrustRegion(tolerance=2e-3, steps=30), 4
_ON_MORE_DRAWS = TrustRegion(tolerance=2e-3, steps=10)


def descend(
    problem: Problem, choice: KernelChoice, point: Point, rng: np.random.Generator, record: Record
) -> Descent[PairwiseEvaluation]:
    """And again if the coordinates were chosen at a poor point."""
    draws = problem.near(point).final_draws(rng)
    simulated = draws.simulate(point, draws.problem.path(with_metric=True))
    for _ in range(_MOST_RENEWALS):
        objective = choice.objective(draws.problem, simulated.point, rng)
        first = PairwiseEvaluation(objective, simulated).resolved()
        record(first)
        descent = settle(_ON_ALL_DATA, first, record)
        simulated, count = descent.evaluation.simulated, first.objective.individuals
        # The coordinates still hold after a few standard errors, or in large data after a few per cent.
        if first.value - descent.evaluation.value < first.resolution * max(5, count / 50):
            break
    return descent


def finish(
    descent: Descent[PairwiseEvaluation], rng: np.random.Generator, record: Record
) -> tuple[Point, Diagnostics]:
    """Newton's method, on four times the draws if simulation adds more error than sampling does."""
    if not _simulation_dominates(descent):
        return newton.finish(descent.evaluation, record, None, rng)
    fewer = descent.evaluation.simulated.draws
    first = descent.evaluation.on(fewer.problem.draw(4 * FINAL_DRAWS, rng, SCRAMBLES))
    last = _ON_MORE_DRAWS.descend(first, record, descent.curvature).evaluation
    return newton.finish(last, record, fewer, rng)


def _simulation_dominates(descent: Descent[PairwiseEvaluation]) -> bool:
    """Whether it does so along at least half of the curvature's axes."""
    sampling, simulation, _ = descent.evaluation.variances
    axes = descent.curvature.vectors.T * descent.curvature.units
    return bool(
        np.mean(np.vecdot(axes @ simulation, axes) > np.vecdot(axes @ sampling, axes)) >= 0.5
    )
