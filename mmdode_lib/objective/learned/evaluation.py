"""The learned objective at one point: μ and D from simulations, and all that follows from them."""

import copy
import math
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from ...errors import SolverError
from ..evaluation import Evaluation, Variances, simulation_variance
from ..inverse import unit_free_inverse
from ..problem import SCRAMBLES
from ..simulated import AffineMap, Simulated
from ..stencil import SHIFT, excess_of_bends
from .check import pooled_statistic
from .features import Rows
from .normal import NormalLaw

if TYPE_CHECKING:
    from .objective import LearnedKernel, LearnedObjective

_TRUSTED = 50  # individuals, whose own scores say as much about their variance as the model's do
_STEEPEST = 1e100  # of dx/dθ, so that its square is finite


class DataMeans(NamedTuple):
    """f̄ for each group of a `PaddedGroups`, and its weight in the objective."""

    mass: np.ndarray  # (groups,): the sum of the rows' tapers, over the number of all individuals
    mean: np.ndarray  # (groups, features), whitened


class _ModelMeans(NamedTuple):
    """Whitened, and for each half of the simulations."""

    mean: np.ndarray  # (2, groups, features)
    changes: np.ndarray  # (2, groups, parameters, features)


class LearnedEvaluation(Evaluation):
    """`errors` are what rounding and blur add to each simulation's x.

    They are found at the first point, and then kept for as long as the random numbers are. So MMD²
    is smooth in the parameters, although rounding is not. An abrupt model is not smooth anyway,
    and its simulations may be others at the next point, so it is rounded anew.
    """

    objective: LearnedObjective

    def __init__(
        self,
        objective: LearnedObjective,
        simulated: Simulated,
        errors: list[np.ndarray] | None = None,
    ) -> None:
        super().__init__(objective, simulated)
        self.errors = list(errors or [])
        self._pathwise: list[_ModelMeans] = []
        self._x: list[np.ndarray] = []
        for i, (kernel, y) in enumerate(zip(objective.kernels, simulated.raw(), strict=True)):
            law = kernel.features.law
            sharp = self._sharp(law, y)
            if errors is None:
                self.errors.append(law.measured(y) - sharp)
            self._x.append(sharp + self.errors[i])
            if len(objective.problem.abrupt) < len(self.free):
                found = _halves(kernel, self._x[i], changes_of(simulated, i, law, y))
            else:
                mean = _means_of_halves(kernel, self._x[i])
                found = _ModelMeans(mean, np.repeat(0 * mean[:, :, None], len(self.free), 2))
            self._pathwise.append(found)
        self.value = self._value()
        if not math.isfinite(self.value):
            raise SolverError("The simulations are too large for the kernel: MMD² is not finite.")

    def _sharp(self, law: NormalLaw, y: np.ndarray) -> np.ndarray:
        return law.sharp(law.rounding.apply(y) if self.is_abrupt else y)

    @cached_property
    def _means(self) -> list[_ModelMeans]:
        """Only now is the stencil simulated, so a step that is rejected costs little."""
        return [
            _ModelMeans(mean, self.simulated.completed(changes.copy(), around, axis=2))
            for (mean, changes), around in zip(self._pathwise, self._around, strict=True)
        ]

    @cached_property
    def _around(self) -> list[np.ndarray]:
        """μ at the ends of the stencil, as (steps, 2 ends, 2 halves, groups, features)."""

        def means(index: int, moved: Simulated) -> np.ndarray:
            kernel = self.objective.kernels[index]
            x = self._sharp(kernel.features.law, moved.raw_rows(index)) + self.errors[index]
            return _means_of_halves(kernel, x)

        return [self.simulated.around(partial(means, i)) for i in range(len(self._x))]

    def excess_of_steps(self) -> np.ndarray:
        """A step also counts as long if μ bends over it, as when it moves a rare class a long way."""
        first, second = [], []
        for (mass, _), (mean, _), around in zip(
            self.objective.means, self._pathwise, self._around, strict=True
        ):
            weights = np.sqrt(mass)[:, None]
            first.append((weights * (around[:, 0] - around[:, 1])).reshape(len(around), 2, -1))
            second.append((weights * (around.sum(1) - 2 * mean)).reshape(len(around), 2, -1))
        bends = excess_of_bends(
            np.concatenate(first, 2), np.concatenate(second, 2), sum(self.simulated.counts)
        )
        return self._shifts() / SHIFT**2 + np.diag(bends)

    @property
    def squared_distance(self) -> float:
        return self.value + sum(mass @ np.vecdot(mean, mean) for mass, mean in self.objective.means)

    def _value(self) -> float:
        """‖μ‖² − 2 f̄ᵀμ."""
        total = 0.0
        for (mass, data), ((first, second), _) in zip(
            self.objective.means, self._pathwise, strict=True
        ):
            total += mass @ (np.vecdot(first, second) - np.vecdot(data, first + second))
        return float(total)

    def focused(self) -> Self:
        """With f̄ replaced by μ + Dδ, its projection on what the parameters can move.

        The rest of f̄ − μ is misfit, or chance. A descent would explain it away by moving off the
        point at which the kernel was learned, where the features no longer hold the score.
        """
        pulls = [
            np.einsum("g,gpf,gf->p", mass, changes.mean(0), data - mean.mean(0))
            for (mass, data), (mean, changes) in zip(self.objective.means, self._means, strict=True)
        ]
        move = unit_free_inverse(self.metric(), 1e-12) @ np.sum(pulls, 0)
        found, objective = copy.copy(self), copy.copy(self.objective)
        objective.means = [
            DataMeans(mass, mean.mean(0) + move @ changes.mean(0))
            for (mass, _), (mean, changes) in zip(self.objective.means, self._means, strict=True)
        ]
        found.objective = objective
        found.value = found._value()
        objective.constant = self.mmd2 - found.value
        return found

    def of(self, simulated: Simulated) -> Self:
        same_numbers = simulated.draws.batches is self.simulated.draws.batches
        return type(self)(self.objective, simulated, self.errors if same_numbers else None)

    @cached_property
    def gradient(self) -> np.ndarray:
        """2 Dᵀ(μ − f̄)."""
        found = np.zeros(len(self.free))
        for (mass, data), (mean, changes) in zip(self.objective.means, self._means, strict=True):
            found += np.einsum("g,hgpf,hgf->p", mass, changes, mean[::-1] - data)
        if not np.isfinite(found).all():
            raise SolverError("The gradient of MMD² is not finite.")
        return found

    def metric(self, unbiased: bool = False) -> np.ndarray:
        """DᵀD. Times the number of individuals, it is the Fisher information of the features."""
        total = np.zeros((len(self.free),) * 2)
        for (mass, _), (_, changes) in zip(self.objective.means, self._means, strict=True):
            first, second = changes if unbiased else [changes.mean(0)] * 2
            total += np.tensordot(mass[:, None, None] * first, second, ([0, 2], [0, 2]))
        if not np.isfinite(total).all():
            raise SolverError("The metric of MMD² is not finite.")
        return (total + total.T) / 2

    @property
    def resolution(self) -> float:
        return 1 / self.objective.individuals

    @property
    def simulation_noise(self) -> float:
        features = max(kernel.trace.max() for kernel in self.objective.kernels)
        return 2 * np.sqrt(features) / self.simulated.counts[0]

    def scores(self, index: int, rows: Rows) -> np.ndarray:
        """w Dᵀ(f − μ), the learned score of the `rows`, as (groups, rows, parameters)."""
        kernel, (mean, changes) = self.objective.kernels[index], self._means[index]
        changes = changes.mean(0).swapaxes(1, 2)
        weights = kernel.whitening @ changes
        centre = kernel.centre @ weights + mean.mean(0)[:, None] @ changes
        return rows.taper[:, :, None] * (rows.features @ weights - centre)

    @cached_property
    def simulated_scores(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The taper and the `scores` of each simulation."""
        found = []
        for i, (kernel, x) in enumerate(zip(self.objective.kernels, self._x, strict=True)):
            rows = kernel.features.of(x)
            found.append((rows.taper, self.scores(i, rows)))
        return found

    @cached_property
    def _expected(self) -> Variances:
        """What the variances would be if the model were right at this point."""
        total, squares = self.objective.individuals, np.zeros((len(self.free),) * 2)
        for size, (_, scores) in zip(self.objective.sizes, self.simulated_scores, strict=True):
            squares += _weighted_squares(scores, size[:, None] / scores.shape[1])
        influences = self._influences(self.simulated_scores)
        simulation, freedom = simulation_variance(self.objective.problem, influences)
        return Variances(4 * squares / total**2, simulation, np.array([total - 1, freedom]))

    @cached_property
    def variances(self) -> Variances:
        total, squares = self.objective.individuals, np.zeros((len(self.free),) * 2)
        for i, size in enumerate(self.objective.sizes):
            counts, rows = next(self.objective.blocks(i))
            weights = counts * (size / counts.sum(1).clip(1))[:, None]
            squares += _weighted_squares(self.scores(i, rows) + self.gradient / 2, weights)
        sampling = _credible_variance(self._expected.sampling, 4 * squares / total**2, total)
        return self._expected._replace(sampling=sampling)

    def slope_variance(self, direction: np.ndarray, estimate: Self) -> float:
        """Rao's: the model's own, but as much larger as the data's is at the estimate."""
        here, simulation, shown, expected = (
            direction @ matrix @ direction
            for matrix in (*self._expected[:2], estimate.variances[0], estimate._expected[0])
        )
        return float(here * np.fmax(shown / expected, 1) + simulation)

    def gradient_on(self, simulated: Simulated) -> FreshGradient:
        """The gradient with μ from other simulations, which need no derivative, and D from these."""
        scored, gradient = [], np.zeros(len(self.free))
        for i, (kernel, y) in enumerate(zip(self.objective.kernels, simulated.raw(), strict=True)):
            rows = kernel.features.of(kernel.features.law.measured(y))
            scores, (mass, data) = self.scores(i, rows), self.objective.means[i]
            mean, changes = (each.mean(0) for each in self._means[i])
            shift = scores.sum(1) / rows.taper.sum(1)[:, None]
            gradient += 2 * mass @ (np.vecdot(changes, (mean - data)[:, None]) + shift)
            scored.append((rows.taper, scores - rows.taper[:, :, None] * shift[:, None]))
        variance = simulation_variance(self.objective.problem, self._influences(scored))
        return FreshGradient(gradient, *variance)

    def _influences(self, scored: list[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
        """Each scramble's part of the gradient, as (groups, scrambles, parameters)."""
        found = []
        for (mass, _), (taper, scores) in zip(self.objective.means, scored, strict=True):
            sums = scores.reshape(len(scores), -1, SCRAMBLES, scores.shape[2]).sum(1)
            found.append(sums * (2 * mass / taper.sum(1))[:, None, None])
        return found

    def losses(self) -> np.ndarray:
        found = []
        for i, kernel in enumerate(self.objective.kernels):
            first, second = self._pathwise[i].mean
            weights = kernel.whitening @ (first + second)[:, :, None]
            for counts, rows in self.objective.blocks(i):
                across = ((rows.features - kernel.centre) @ weights)[:, :, 0]
                found.append(
                    (rows.taper * (np.vecdot(first, second)[:, None] - across))[counts > 0]
                )
        return np.concatenate(found)

    def test_statistics(self) -> list[float]:
        return [pooled_statistic(self)]


class FreshGradient(NamedTuple):
    """From one batch of simulations."""

    gradient: np.ndarray
    variance: np.ndarray  # over sets of random numbers
    freedom: float


def changes_of(simulated: Simulated, index: int, law: NormalLaw, y: np.ndarray) -> np.ndarray:
    """dx/dθ, as (groups, simulations, parameters, columns)."""
    identity = AffineMap.identity(simulated.problem.groups[index])
    changes = simulated.tangents(simulated.jacobians(), index, identity)
    changes *= law.slope(y)[:, :, None]
    if not max(changes.max(), -changes.min()) < _STEEPEST:
        raise SolverError("The derivatives of the simulations are not finite.")
    return changes


def _split(simulations: np.ndarray) -> list[np.ndarray]:
    """Even and odd simulations belong to different scrambles, so these halves are independent."""
    return [np.ascontiguousarray(simulations[:, first::2]) for first in (0, 1)]


def _means_of_halves(kernel: LearnedKernel, x: np.ndarray) -> np.ndarray:
    return np.array([kernel.whitened(kernel.features.of(half).mean) for half in _split(x)])


def _halves(kernel: LearnedKernel, x: np.ndarray, dx: np.ndarray) -> _ModelMeans:
    means, changes = [], []
    for half, its_changes in zip(_split(x), _split(dx), strict=True):
        mean, change = kernel.features.mean_and_changes(kernel.features.of(half), its_changes)
        means.append(kernel.whitened(mean))
        changes.append(change @ kernel.whitening)
    return _ModelMeans(np.array(means), np.array(changes))


def _credible_variance(
    expected: np.ndarray, observed: np.ndarray, individuals: float
) -> np.ndarray:
    """Between the scores' variance in the model and that in the data.

    A few individuals say little about it, while many show it even if the model is wrong. Whatever
    exceeds chance counts in full: by Marchenko and Pastur, chance gives ratios up to (1 + √(p/N))².
    """
    spread = np.sqrt(np.diag(expected)) + 1e-150
    values, vectors = np.linalg.eigh(expected / spread / spread[:, None])
    lengths = np.sqrt(values.clip(1e-14))
    root, inverse = spread[:, None] * vectors * lengths, vectors / lengths / spread[:, None]
    ratios, axes = np.linalg.eigh(inverse.T @ observed @ inverse)
    trust = individuals / (individuals + _TRUSTED)
    by_chance = (1 + np.sqrt(len(root) / individuals)) ** 2
    ratios = np.maximum(1 + trust * (ratios - 1), 1 + ratios - by_chance)
    return (root @ axes * ratios) @ (root @ axes).T


def _weighted_squares(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.tensordot(scores * weights[:, :, None], scores, ([0, 1], [0, 1]))
