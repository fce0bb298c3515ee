"""Check a fit's solver: solve some individuals again, far more tightly and on other steps."""

import numpy as np

from ..errors import SolverError
from ..objective import SCRAMBLES, Draws, Evaluation, Problem, standardised_difference
from ..parameters import Point

NEGLIGIBLE = 0.1  # standard errors
_DRAWS = 64  # both solves share their random numbers, so few are needed


def _few_draws(problem: Problem) -> Draws:
    return problem.draw(_DRAWS, np.random.default_rng(0), SCRAMBLES)


def gradient_error(evaluation: Evaluation) -> np.ndarray:
    """What the tight solver adds to the gradient of MMD²; NaN if it fails.

    The estimate would move by −H⁻¹ times this, where H is the Hessian.
    """
    draws = _few_draws(evaluation.simulated.problem)
    try:
        usual = evaluation.on(draws)
        return usual.on(draws.tightened()).gradient - usual.gradient
    except SolverError:
        return np.full(len(evaluation.free), np.nan)


def simulation_error(problem: Problem, point: Point) -> float:
    """A rough bound on the move of any estimate, in standard errors, that needs no derivative.

    It is 0 if either solver fails, which the diagnostics name.
    """
    try:
        draws = _few_draws(problem.near(point))
        return standardised_difference(draws.simulate(point), draws.tightened().simulate(point))
    except SolverError:
        return 0.0
