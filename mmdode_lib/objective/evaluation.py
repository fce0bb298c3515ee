"""What every objective offers, whether its kernel is summed over pairs or learned as features."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from ..data.groups import PaddedGroups
from ..errors import SolverError
from ..gradients import Adjoint
from ..parameters import Point
from .problem import SCRAMBLES, Draws, Problem
from .simulated import Simulated
from .stencil import shortened

_NUDGE = 1e-3  # for a row of the Hessian
_MOST_STENCILS = 40  # each about half the last; a start of 0 says nothing of a parameter's scale
_FAR_TOO_LONG = 100.0  # times


class Variances(NamedTuple):
    """Covariance matrices of the gradient of MMD²."""

    sampling: np.ndarray  # over samples of individuals
    simulation: np.ndarray  # over sets of random numbers
    freedom: np.ndarray  # the degrees of freedom of each


def simulation_variance(problem: Problem, influences: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """The variance of a sum over scrambles, from their disagreement; and its degrees of freedom.

    Each `PaddedGroups` gives its terms of the sum as (groups, scrambles, parameters). Groups of one
    design may share simulations, so their terms are added first.
    """
    count = influences[0].shape[2]
    of_designs = [np.zeros((len(each.times), SCRAMBLES, count)) for each in problem.design_sets]
    for groups, influence in zip(problem.groups, influences, strict=True):
        np.add.at(of_designs[groups.design_set], groups.design, influence)
    terms = np.concatenate(of_designs)
    terms = (terms - terms.mean(1, keepdims=True)).reshape(-1, count)
    return terms.T @ terms * SCRAMBLES / (SCRAMBLES - 1), len(terms) * (1 - 1 / SCRAMBLES)


class Objective(ABC):
    """The mean over individuals of their group's MMD². The `groups` hold the data."""

    shares_draws = False  # whether all refits use the same random numbers

    def __init__(self, problem: Problem, groups: list[PaddedGroups]) -> None:
        self.problem, self.groups = problem, groups
        self.sizes = [each.sizes for each in groups]
        self.individuals = float(sum(size.sum() for size in self.sizes))

    @property
    @abstractmethod
    def constant(self) -> float:
        """The part of MMD² that depends on the data alone."""

    @abstractmethod
    def evaluate(self, draws: Draws, point: Point) -> Evaluation:
        """With all that the gradient and the metric need."""

    @abstractmethod
    def final_draws(self, rng: np.random.Generator) -> Draws:
        """Enough to finish or judge an estimate."""

    @abstractmethod
    def with_groups(self, groups: list[PaddedGroups]) -> Self:
        """The same kernel, on other data of the same designs."""

    def strata(self) -> np.ndarray:
        """A label for each individual. The bootstrap keeps the number with each label."""
        return np.zeros(len(self.problem.data), int)

    def with_counts(self, counts: np.ndarray) -> Self:
        """The objective in which each individual of the data counts this often."""
        groups = [g._replace(counts=g.counts * counts[g.members]) for g in self.problem.groups]
        return self.with_groups(groups)

    def replicated(self, point: Point, rng: np.random.Generator) -> Self:
        """The objective of a data set that is simulated at `point`."""
        return self.with_groups(self.problem.replicate(point, rng))


class Evaluation(ABC):
    """An `objective` on some `simulated` individuals. It is a `method.Evaluation`.

    `value` lacks the objective's constant, which `mmd2` includes.
    """

    objective: Objective
    value: float

    def __init__(self, objective: Objective, simulated: Simulated) -> None:
        self.objective, self.simulated, self.point = objective, simulated, simulated.point
        self.free, self.matrix_free = self.point.free, simulated.path is Adjoint

    @property
    def mmd2(self) -> float:
        return self.value + self.objective.constant

    @abstractmethod
    def of(self, simulated: Simulated) -> Self:
        """The same objective on other simulations."""

    def at(self, free: np.ndarray) -> Self:
        """Another point, with the same random numbers."""
        return self.of(self.simulated.draws.simulate(self.point.moved(free), self.simulated.path))

    def on(self, draws: Draws) -> Self:
        """The same point, with other random numbers."""
        draws = draws._replace(stencil=self.simulated.draws.stencil)
        return self.of(draws.simulate(self.point, self.simulated.path))

    def against(self, objective: Objective) -> Self:
        """The same simulations, and the same kernel on other data."""
        return type(self)(objective, self.simulated)

    @property
    def is_abrupt(self) -> bool:
        """Whether the `value` jumps as some parameter moves, although the random numbers stay."""
        return bool(self.objective.problem.abrupt.size)

    def resolved(self) -> Self:
        """With a stencil that is short enough for this kernel."""
        found = self
        for _ in range(_MOST_STENCILS if self.is_abrupt else 0):
            stencil = found.simulated.steps / self.scales[self.objective.problem.abrupt]
            try:
                excess = found.excess_of_steps()
            except SolverError:  # the simulations at its ends overflow
                excess = _FAR_TOO_LONG**2 * np.eye(len(stencil))
            if (better := shortened(stencil, excess)) is None:
                break
            found = found.of(found.simulated.with_stencil(better))
        return found

    @abstractmethod
    def excess_of_steps(self) -> np.ndarray:
        """What `stencil.shortened` needs to know."""

    def _shifts(self) -> np.ndarray:
        """The metric in the steps of the stencil: its diagonal is each step's own MMD²."""
        abrupt, steps = self.objective.problem.abrupt, self.simulated.steps
        return steps @ self.metric()[np.ix_(abrupt, abrupt)] @ steps.T

    @property
    def jitter(self) -> float:
        """A bound on the chance difference between two `value`s of an abrupt model.

        It takes their n simulations to be independent. At a distance d from the data, under a kernel
        of contrast c, each value then has the variance 4d²c/n, besides its `simulation_noise`.
        """
        if not self.is_abrupt:
            return 0.0
        contrast = self.resolution * self.objective.individuals
        variance = 4 * max(self.squared_distance, 0) * contrast / sum(self.simulated.counts)
        return float(np.sqrt(2 * variance + self.simulation_noise**2))

    def jitter_along(self, index: int) -> float:
        """That between two points which differ in one parameter: none, unless it is abrupt."""
        return self.jitter if index in self.objective.problem.abrupt else 0.0

    @property
    @abstractmethod
    def squared_distance(self) -> float:
        """MMD² from the very rows of the data, which includes their sampling noise."""

    @property
    @abstractmethod
    def gradient(self) -> np.ndarray:
        """Equation 2.4, on the unconstrained scale."""

    @abstractmethod
    def metric(self, unbiased: bool = False) -> np.ndarray:
        """Equation 2.8. Only the `unbiased` estimate can be indefinite."""

    def times_metric(self, vector: np.ndarray, unbiased: bool = False) -> np.ndarray:
        return self.metric(unbiased) @ vector

    def hessian(self, basis: np.ndarray, units: np.ndarray) -> np.ndarray:
        """BᵀHB for the moves in the columns of `basis`, weakest first. Its upper triangle counts.

        By default H is twice the metric: the expected information, as in Fisher's scoring.
        """
        return 2 * basis.T @ self.metric(unbiased=True) @ basis

    def hessian_row(self, along: np.ndarray) -> np.ndarray:
        """H times a move `along` one parameter."""
        if self.is_abrupt:
            return 2 * self.metric(unbiased=True) @ along
        return (self.at(self.free + _NUDGE * along).gradient - self.gradient) / _NUDGE

    @property
    @abstractmethod
    def resolution(self) -> float:
        """The most that moving the parameters by a standard error can change MMD²."""

    @property
    @abstractmethod
    def simulation_noise(self) -> float:
        """About how much the `value` changes with other random numbers, where the model fits."""

    @property
    @abstractmethod
    def variances(self) -> Variances:
        """It needs draws in `SCRAMBLES` scrambles."""

    def slope_variance(self, direction: np.ndarray, estimate: Self) -> float:
        """That of the slope along a `direction`, were this point the truth and not the `estimate`."""
        return float(direction @ (self.variances.sampling + self.variances.simulation) @ direction)

    @abstractmethod
    def losses(self) -> np.ndarray:
        """Each individual's own term of the `value`, which is their mean."""

    @abstractmethod
    def test_statistics(self) -> list[float]:
        """Measures of misfit, for a test that calibrates them by refits."""

    def focused(self) -> Self:
        """The evaluation from which to take the last steps. It has the same gradient."""
        return self

    def plain_misfit(self) -> float:
        """The misfit over a bound on its sampling noise; NaN where a p-value says it better."""
        return np.nan

    @property
    def scales(self) -> np.ndarray:
        return self.point.scales(self.objective.problem.start)

    def units(self, metric: np.ndarray) -> np.ndarray:
        """1 on a log or logit scale. A `Real` has at most the move that changes the model outright."""
        contrast = self.resolution * self.objective.individuals
        outright = np.sqrt(contrast / (abs(np.diag(metric)) + 1e-300))
        return np.where(self.point.space.linear, np.minimum(3 * self.scales, outright), 1.0)
