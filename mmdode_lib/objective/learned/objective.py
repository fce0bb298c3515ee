"""MMD² under a kernel that is learned from the model, and is nearly as precise as its likelihood.

For features f whose covariance under the model is Σ, the kernel k(x, y) = f(x)ᵀ (Σ + λ)⁻¹ f(y) gives

    MMD² = (f̄ − μ)ᵀ (Σ + λ)⁻¹ (f̄ − μ),

where f̄ is their mean in the data and μ(θ) that in the model. This is the efficient generalised
method of moments (Hansen, 1982). With D = ∂μ/∂θ, the metric is DᵀΣ⁻¹D, and DᵀΣ⁻¹(f(y) − μ) is the
likelihood's score, projected on the features. The cost is linear in rows and simulations.

The kernel comes from *pilot* simulations, and μ and D from others. Each product of μ or D with μ or
D takes its factors from different halves of those, so the gradient is unbiased.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...data.groups import PaddedGroups
from ...errors import SolverError
from ...parameters import Point
from ..evaluation import Evaluation, Objective, Variances, simulation_variance
from ..problem import SCRAMBLES, Draws
from ..simulated import AffineMap, Simulated
from .check import pooled_statistic
from .features import Features, Rows
from .normal import NormalLaw
from .roughness import ROUGH, roughness

_BLOCK = 8192  # rows of a group whose features are held at once; so many are enough for a variance
_TRUSTED = 50  # individuals, whose own scores say as much about their variance as the model's do
_SLIGHT = 0.1  # a blur for roughness that is not worth the cost
_RIDGE = 0.3  # times m/n


class LearnedKernel(NamedTuple):
    """That of one `PaddedGroups`. The whitened features are (f − centre) @ whitening."""

    features: Features
    centre: np.ndarray  # (groups, 1, features)
    whitening: np.ndarray  # (groups, features, features)
    trace: np.ndarray  # (groups,): the sum of the whitened features' variances

    @classmethod
    def of(cls, features: Features, x: np.ndarray) -> LearnedKernel:
        """Σ = E w²(f − μ)(f − μ)ᵀ / E w, for the taper w.

        Estimated from n simulations, a covariance of m features is off by about m/n. That is the
        ridge λ. The normal law's features are nearly uncorrelated, and get only its square.
        """
        w, f, *_ = features.of(x)
        centre = w[:, None] @ f / w.sum(1)[:, None, None]
        terms = w[:, :, None] * (f - centre)
        covariance = terms.swapaxes(1, 2) @ terms / w.sum(1)[:, None, None]
        n, m = f.shape[1:]
        ridge = np.where(np.arange(m) < features.normal_count, (m / n) ** 2, _RIDGE * m / n)
        ridge = ridge * np.diagonal(covariance, axis1=1, axis2=2) + 1e-10
        root = np.linalg.cholesky(covariance + ridge[:, None] * np.eye(m))
        whitening = np.linalg.inv(root).swapaxes(1, 2)
        return cls(features, centre, whitening, m - np.vecdot(ridge, (whitening**2).sum(2)))

    def whitened(self, mean: np.ndarray) -> np.ndarray:
        """From and to (groups, features)."""
        return ((mean[:, None] - self.centre) @ self.whitening)[:, 0]


class _DataMeans(NamedTuple):
    mass: np.ndarray  # (groups,): the sum of the rows' tapers, over the number of all individuals
    mean: np.ndarray  # (groups, features), whitened


class LearnedObjective(Objective):
    """Its `draws` are the same at every point and in every refit."""

    shares_draws = True

    def __init__(
        self, draws: Draws, kernels: list[LearnedKernel], groups: list[PaddedGroups] | None = None
    ) -> None:
        super().__init__(draws.problem, groups or draws.problem.groups)
        self.draws, self.kernels = draws, kernels

    @classmethod
    def learned(cls, pilot: Simulated, laws: list[NormalLaw], draws: Draws) -> LearnedObjective:
        """Rough measurements are blurred, so that no feature leans on them."""
        rng = np.random.default_rng(0)
        kernels, scales = [], pilot.point.scales(pilot.problem.start)
        for i, (law, y) in enumerate(zip(laws, pilot.raw(), strict=True)):
            x, dx = law.sharp(y), _changes(pilot, i, law, y)
            blur = (roughness(x, dx, scales)[:, None] / ROUGH) ** 2
            if blur.max() > _SLIGHT:
                law = law.blurred(law.sharp(law.rounding.apply(y)), blur)
                dx = _changes(pilot, i, law, y)
            x = law.measured(y, rng)
            features = Features.learned(law, x, dx, len(pilot.problem.data))
            kernels.append(LearnedKernel.of(features, x))
        return cls(draws, kernels)

    def with_groups(self, groups: list[PaddedGroups]) -> Self:
        return type(self)(self.draws, self.kernels, groups)

    def replicated(self, point: Point, rng: np.random.Generator) -> Self:
        """Its rows are rounded as the real ones are."""
        pairs = zip(self.problem.replicate(point, rng), self.kernels, strict=True)
        return self.with_groups(
            [g._replace(rows=kernel.features.law.rounding.apply(g.rows)) for g, kernel in pairs]
        )

    def final_draws(self, rng: np.random.Generator) -> Draws:
        return self.draws

    def evaluate(self, draws: Draws, point: Point) -> LearnedEvaluation:
        return LearnedEvaluation(self, draws.simulate(point, self.problem.jacobian_path()))

    def blocks(self, index: int) -> Iterator[tuple[np.ndarray, Rows]]:
        """The counts and the features of the rows of one `PaddedGroups`, a block at a time."""
        groups, features = self.groups[index], self.kernels[index].features
        x = features.law.observed(groups.rows)
        for first in range(0, x.shape[1], _BLOCK):
            block = slice(first, first + _BLOCK)
            yield groups.counts[:, block], features.of(x[:, block])

    @cached_property
    def means(self) -> list[_DataMeans]:
        found = []
        for i, kernel in enumerate(self.kernels):
            mass, sums = np.zeros(len(kernel.centre)), np.zeros(kernel.centre[:, 0].shape)
            for counts, rows in self.blocks(i):
                mass += np.vecdot(counts, rows.taper)
                sums += ((counts * rows.taper)[:, None] @ rows.features)[:, 0]
            mean = kernel.whitened(sums / mass.clip(1e-300)[:, None])
            found.append(_DataMeans(mass / self.individuals, mean))
        return found

    @cached_property
    def constant(self) -> float:
        """‖f̄‖², less what sampling alone adds to it."""
        squares = sum(mass @ np.vecdot(mean, mean) for mass, mean in self.means)
        pairs = zip(self.kernels, self.sizes, strict=True)
        return float(squares - sum(k.trace @ (size > 0) for k, size in pairs) / self.individuals)


class _ModelMeans(NamedTuple):
    """Whitened, and for each half of the simulations."""

    mean: np.ndarray  # (2, groups, features)
    changes: np.ndarray  # (2, groups, parameters, features)


class LearnedEvaluation(Evaluation):
    """`errors` are what rounding and blur add to each simulation's x.

    They are found at the first point, and then kept for as long as the random numbers are. So MMD²
    is smooth in the parameters, although rounding is not.
    """

    objective: LearnedObjective

    def __init__(
        self,
        objective: LearnedObjective,
        simulated: Simulated,
        errors: list[np.ndarray] | None = None,
    ) -> None:
        super().__init__(simulated)
        self.objective, self.errors = objective, list(errors or [])
        self._means: list[_ModelMeans] = []
        self._x: list[np.ndarray] = []
        rng = np.random.default_rng(simulated.counts)
        for i, (kernel, y) in enumerate(zip(objective.kernels, simulated.raw(), strict=True)):
            law = kernel.features.law
            sharp = law.sharp(y)
            if errors is None:
                self.errors.append(law.measured(y, rng) - sharp)
            self._x.append(sharp + self.errors[i])
            self._means.append(_halves(kernel, self._x[i], _changes(simulated, i, law, y)))
        self.value = self._value()
        if not math.isfinite(self.value):
            raise SolverError("The simulations are too large for the kernel: MMD² is not finite.")

    def _value(self) -> float:
        """‖μ‖² − 2 f̄ᵀμ."""
        total = 0.0
        for (mass, data), ((first, second), _) in zip(
            self.objective.means, self._means, strict=True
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
        metric = self.metric()
        scale = np.sqrt(np.diag(metric)) + 1e-150
        inverse = np.linalg.pinv(metric / scale / scale[:, None], 1e-12, hermitian=True)
        move = inverse @ (np.sum(pulls, 0) / scale) / scale
        found, objective = copy.copy(self), copy.copy(self.objective)
        objective.means = [
            _DataMeans(mass, mean.mean(0) + move @ changes.mean(0))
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

    def hessian(self, basis: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Twice the metric: the expected information, as in Fisher's scoring."""
        return 2 * basis.T @ self.metric(unbiased=True) @ basis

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

    def gradient_on(self, simulated: Simulated, rng: np.random.Generator) -> FreshGradient:
        """The gradient with μ from other simulations, which need no derivative, and D from these."""
        scored, gradient = [], np.zeros(len(self.free))
        for i, (kernel, y) in enumerate(zip(self.objective.kernels, simulated.raw(), strict=True)):
            rows = kernel.features.of(kernel.features.law.measured(y, rng))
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
            first, second = self._means[i].mean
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
    gradient: np.ndarray
    variance: np.ndarray  # over sets of random numbers
    freedom: float


def _changes(simulated: Simulated, index: int, law: NormalLaw, y: np.ndarray) -> np.ndarray:
    """dx/dθ, as (groups, simulations, parameters, columns)."""
    identity = AffineMap.identity(simulated.problem.groups[index])
    changes = simulated.tangents(simulated.jacobians(), index, identity)
    changes *= law.slope(y)[:, :, None]
    return changes


def _halves(kernel: LearnedKernel, x: np.ndarray, dx: np.ndarray) -> _ModelMeans:
    """Even and odd simulations belong to different scrambles, so they are independent."""
    means, changes = [], []
    for half in slice(0, None, 2), slice(1, None, 2):
        rows = kernel.features.of(np.ascontiguousarray(x[:, half]))
        mean, change = kernel.features.mean_and_changes(rows, np.ascontiguousarray(dx[:, half]))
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
    trust, by_chance = (
        individuals / (individuals + _TRUSTED),
        (1 + np.sqrt(len(root) / individuals)) ** 2,
    )
    ratios = np.maximum(1 + trust * (ratios - 1), 1 + ratios - by_chance)
    return (root @ axes * ratios) @ (root @ axes).T


def _weighted_squares(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.tensordot(scores * weights[:, :, None], scores, ([0, 1], [0, 1]))
