"""The diagnostics of an estimate whose method gave none, worked out when they are first needed."""

from collections.abc import Callable

import numpy as np

from ..errors import SolverError
from ..gradients import ForwardSensitivities, Simulations
from ..method import fitting_conditions
from ..objective import FINAL_DRAWS, SCRAMBLES, KernelChoice, Problem
from ..parameters import Point
from .diagnostics import PLAIN_MISFIT, Diagnostics
from .sandwich import linearise, with_intervals
from .solver_check import NEGLIGIBLE, simulation_error

_NOISY_ITERATES = (
    3  # standard errors from the minimum, within which a stochastic method has converged
)


class Lazy:
    """Diagnostics that are `known`, or else come from `work` at the first call."""

    def __init__(
        self, work: Callable[[], Diagnostics] | None, known: Diagnostics | None = None
    ) -> None:
        self._work, self.known = work, known

    def __call__(self) -> Diagnostics:
        if self.known is None and self._work:
            self.known = self._work()
        assert self.known is not None
        return self.known


def assess(problem: Problem, point: Point, choice: KernelChoice, seed: int) -> Diagnostics:
    """Judge `point` as the minimum of MMD² under that `choice` of kernel."""
    diagnose = _assess_network if point.space.weights.any() else _assess_parameters
    try:
        with fitting_conditions():
            return diagnose(problem.near(point), point, choice, np.random.default_rng(seed))
    except SolverError as error:
        return Diagnostics.of_failure("at", error)


def solver_suffices(problem: Problem, point: Point, diagnostics: Lazy) -> bool:
    """Standard errors decide where there are any. A cheap bound spares working them out."""
    has_errors = diagnostics.known is not None and diagnostics.known.covariance.size
    if not has_errors and simulation_error(problem, point) <= NEGLIGIBLE:
        return True
    return bool(diagnostics().covariance.size) and not diagnostics().solver_error > NEGLIGIBLE


def _assess_parameters(
    problem: Problem, point: Point, choice: KernelChoice, rng: np.random.Generator
) -> Diagnostics:
    draws = problem.final_draws(rng)
    evaluation = choice.objective(problem, point, rng).evaluate(draws, point, ForwardSensitivities)
    try:
        local = linearise(evaluation, held=np.zeros(point.size, bool))
    except SolverError as error:
        return Diagnostics.of_edge(evaluation, error)
    found = with_intervals(local, _NOISY_ITERATES)
    if found.converged:  # the distance left to the minimum is error too
        found.covariance += np.outer(local.newton_step, local.newton_step)
    return found


def _assess_network(
    problem: Problem, point: Point, choice: KernelChoice, rng: np.random.Generator
) -> Diagnostics:
    """Weights have no single minimum to be near, so a network has converged once it fits."""
    draws = problem.draw(2 * FINAL_DRAWS, rng, SCRAMBLES)
    evaluation = choice.objective(problem, point, rng).evaluate(draws, point, Simulations)
    if evaluation.misfit() < PLAIN_MISFIT:
        return Diagnostics.of_fit(evaluation, True, "MMD² is down to the level of sampling noise")
    reason = "MMD² stayed above sampling noise. Try more starts or a larger network"
    return Diagnostics.of_fit(evaluation, False, reason)
