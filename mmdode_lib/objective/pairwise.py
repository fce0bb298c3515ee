"""MMD² as sums of a kernel over pairs of rows, with its gradient and its metric."""

import math
from functools import cached_property
from typing import Self

import numpy as np
import torch

from ..data.groups import PaddedGroups
from ..engine import WeightedRows, pair_sums
from ..errors import SolverError
from ..gradients import Adjoint, Path
from ..kernels import Gaussian, Kernel
from ..mmd import V_STATISTIC, Terms, as_sample
from ..parameters import Point
from . import scores
from .differences import Differences
from .evaluation import Evaluation, Objective, Variances
from .problem import Draws, Problem
from .ranks import rank_misfit
from .simulated import AffineMap, Simulated
from .stencil import SHIFT, first_stencil

_METRIC_DRAWS = 256  # of each group; the biased metric only steers, so it needs few
_DATA_BLOCK = 2048  # the data–data term pairs rows within blocks, so its cost is linear
_LARGEST = 1e150  # of a coordinate, so that its square is finite
_CONSISTENT = 0.1  # of the tolerance: conjugate gradients need products that agree with each other


class PairwiseObjective(Objective):
    """MMD² under `kernel`, in the `coordinates` of each group. Each individual weighs the same.

    `groups` stands in for the problem's own data, if it is given.
    """

    def __init__(
        self,
        problem: Problem,
        kernel: Kernel,
        coordinates: list[AffineMap],
        groups: list[PaddedGroups] | None = None,
    ) -> None:
        super().__init__(problem, groups or problem.groups)
        self.kernel, self.coordinates = kernel, coordinates
        self.weights = [size / self.individuals for size in self.sizes]

    @cached_property
    def rows(self) -> list[WeightedRows]:
        """The data in their coordinates, weighted to give each group's mean."""
        return [
            WeightedRows(
                into.apply(each.rows).clip(-_LARGEST, _LARGEST), each.counts / size.clip(1)[:, None]
            )
            for each, into, size in zip(self.groups, self.coordinates, self.sizes, strict=True)
        ]

    def with_groups(self, groups: list[PaddedGroups]) -> Self:
        return type(self)(self.problem, self.kernel, self.coordinates, groups)

    def strata(self) -> np.ndarray:
        return scores.strata(self.problem)

    def final_draws(self, rng: np.random.Generator) -> Draws:
        return self.problem.final_draws(rng)

    def evaluate(self, draws: Draws, point: Point, path: Path | None = None) -> PairwiseEvaluation:
        """By default, on the cheapest `path` to the gradient and the metric."""
        path = path or self.problem.path(with_metric=True)
        found = PairwiseEvaluation(self, draws.simulate(point, path))
        return found.resolved() if path.differentiated else found

    @cached_property
    def constant(self) -> float:
        """The mean kernel between two rows of the data, or of a lone row with itself."""
        total = 0.0
        for groups, rows, size in zip(self.groups, self.rows, self.sizes, strict=True):
            sums, pairs = np.zeros((2, len(size)))
            blocks = -(-groups.counts.shape[1] // _DATA_BLOCK)
            for first in range(blocks):
                counts = groups.counts[:, first::blocks]
                labels = np.arange(counts.shape[1])
                block = WeightedRows(rows.points[:, first::blocks], counts, labels)
                sums += np.vecdot(pair_sums(self.kernel, block, block).values, counts)
                pairs += counts.sum(1) ** 2 - np.vecdot(counts, counts)
            total += np.where(pairs > 0, sums / pairs.clip(1), self.diagonal(rows)) @ size
        return total / self.individuals

    def diagonal(self, rows: WeightedRows) -> np.ndarray:
        """Each group's mean k(y, y)."""
        if self.kernel.radial:
            return np.full(len(rows.points), self._at_zero)
        norms = torch.from_numpy(rows.squared_norms)
        return self.kernel.formula(0 * norms, norms, self.kernel.numbers).numpy().mean(1)

    @cached_property
    def _at_zero(self) -> float:
        zero = torch.from_numpy(np.zeros(()))
        return float(self.kernel.formula(zero, zero, self.kernel.numbers))


class PairwiseEvaluation(Evaluation):
    """The estimator (2.5) for each group, whose `terms` it keeps."""

    objective: PairwiseObjective

    def __init__(self, objective: PairwiseObjective, simulated: Simulated) -> None:
        super().__init__(objective, simulated)
        self.terms: list[Terms] = []
        self._metrics: dict[bool, np.ndarray] = {}
        self.value = 0.0
        for i, (into, data) in enumerate(zip(objective.coordinates, objective.rows, strict=True)):
            sample = as_sample(simulated.rows(i, into), simulated.draws.scrambles)
            self.terms.append(Terms(objective.kernel, sample, data, simulated.path.differentiated))
            self.value += float(objective.weights[i] @ self.terms[i].value)
        if not math.isfinite(self.value):
            raise SolverError("The simulations are too large for the kernel: MMD² is not finite.")

    def of(self, simulated: Simulated) -> Self:
        return type(self)(self.objective, simulated)

    @cached_property
    def gradient(self) -> np.ndarray:
        found = self._pullback([terms.gradients() for terms in self.terms])
        if self.is_abrupt:
            pairs = zip(self.objective.weights, self._differenced_terms, strict=True)
            parts = [2 * weights @ (within - across).mean(1) for weights, (within, across) in pairs]
            found[self.objective.problem.abrupt] = np.sum(parts, 0)
        if not np.isfinite(found).all():
            raise SolverError("The gradient of MMD² is not finite.")
        return found

    def metric(self, unbiased: bool = False) -> np.ndarray:
        """The `unbiased` estimate leaves out the pairs within a scramble."""
        if unbiased not in self._metrics:
            total, abrupt = np.zeros((len(self.free),) * 2), self.objective.problem.abrupt
            if len(abrupt) < len(total):
                total += self._pathwise_metric(unbiased)
            if len(abrupt):
                total[:, abrupt] = self._differenced_metric(unbiased)
                total[abrupt] = total[:, abrupt].T.copy()
            if not np.isfinite(total).all():
                raise SolverError("The metric of MMD² is not finite.")
            self._metrics[unbiased] = (total + total.T) / 2
        return self._metrics[unbiased]

    def _pathwise_metric(self, unbiased: bool) -> np.ndarray:
        total, jacobians = np.zeros((len(self.free),) * 2), self.simulated.jacobians()
        for i, weights in enumerate(self.objective.weights):
            tangents, products = self._metric_products(i, jacobians, unbiased)
            products *= (weights / tangents.shape[1])[:, None, None, None]
            total += np.tensordot(tangents, products, ([0, 1, 3], [0, 1, 3]))
        return total

    def _differenced_metric(self, unbiased: bool) -> np.ndarray:
        """Its columns for the abrupt parameters."""
        most, scrambles = self._pairs_of_metric(unbiased)
        total = np.zeros((len(self.free), len(self.objective.problem.abrupt)))
        for i, differences in enumerate(self._differences):
            changes = self.source_changes(
                i, differences.as_targets(scrambles, most), scrambles, most
            )
            by_group = differences.of_targets(changes, most).mean(1)
            total += np.tensordot(self.objective.weights[i], by_group, 1)
        return total

    def _pairs_of_metric(self, unbiased: bool) -> tuple[int | None, int]:
        """The most simulations of a group, and their scrambles."""
        return (None, self.simulated.draws.scrambles) if unbiased else (_METRIC_DRAWS, V_STATISTIC)

    @cached_property
    def _differences(self) -> list[Differences]:
        return [Differences(self.objective, self.simulated, i) for i in range(len(self.terms))]

    @cached_property
    def _differenced_terms(self) -> list[list[np.ndarray]]:
        """The abrupt parameters' part of the `target_changes`."""
        found, kernel = [], self.objective.kernel
        for differences, terms, data in zip(
            self._differences, self.terms, self.objective.rows, strict=True
        ):
            targets = differences.as_targets(self.simulated.draws.scrambles)
            means = (pair_sums(kernel, targets, rows).values for rows in (terms.sample, data))
            found.append([differences.of_targets(each) for each in means])
        return found

    def target_changes(self, index: int) -> list[np.ndarray]:
        """How mean k(y, y′) and mean k(y, x) change through each simulation y of one `PaddedGroups`.

        Both are (groups, simulations, parameters).
        """
        terms, jacobians = self.terms[index], self.jacobians(index)
        gradients = terms.within_gradients, terms.across_gradients
        found = [np.vecdot(jacobians, each[:, :, None]) for each in gradients]
        if self.is_abrupt:
            for whole, part in zip(found, self._differenced_terms[index], strict=True):
                whole[:, :, self.objective.problem.abrupt] = part
        return found

    def source_changes(
        self, index: int, targets: WeightedRows, scrambles: int, most: int | None = None
    ) -> np.ndarray:
        """(groups, targets, parameters): how mean k(target, y) changes through all simulations y."""
        abrupt, found = (
            self.objective.problem.abrupt,
            np.empty((*targets.points.shape[:2], len(self.free))),
        )
        if len(abrupt) < len(self.free):
            sample = as_sample(self.terms[index].sample.points[:, :most], scrambles)
            moves = self.jacobians(index)[:, :most]
            found = pair_sums(self.objective.kernel, targets, sample, moves=moves).slopes
        if len(abrupt):
            found[:, :, abrupt] = self._differences[index].as_sources(targets, scrambles, most)
        return found

    def excess_of_steps(self) -> np.ndarray:
        """The population's spread, in MMD², is the contrast; or its own mean kernel if that is narrow."""
        pairs = zip(self.objective.weights, self.terms, strict=True)
        within = sum(weights @ terms.within for weights, terms in pairs)
        spread = min(self.contrast, within) if within > 0 else self.contrast
        return self._shifts() / (SHIFT**2 * abs(spread) + 1e-300)

    @property
    def squared_distance(self) -> float:
        return self.mmd2 + self.resolution * sum(map(np.count_nonzero, self.objective.sizes))

    def times_metric(self, vector: np.ndarray, unbiased: bool = False) -> np.ndarray:
        """The metric times `vector`, from one pushforward and one pullback."""
        changes = self.simulated.pushforward(vector)
        parts = (self._metric_products(i, changes, unbiased) for i in range(len(self.terms)))
        return self._pullback([products[:, :, 0] for _, products in parts])

    def jacobians(self, index: int) -> np.ndarray:
        """Those of one `PaddedGroups`: (groups, simulations, parameters, coordinates)."""
        into = self.objective.coordinates[index]
        return self.simulated.tangents(self.simulated.jacobians(), index, into)

    def _pullback(self, cotangents: list[np.ndarray]) -> np.ndarray:
        objective = self.objective
        return self.simulated.pullback(cotangents, objective.coordinates, objective.weights)

    def _metric_products(
        self, index: int, changes: list[np.ndarray], unbiased: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The tangents vᵢ of the simulations, and the mean over j of ∇₁∇₂k(yᵢ, yⱼ) vⱼ."""
        (most, scrambles), kernel = self._pairs_of_metric(unbiased), self.objective.kernel
        sample = as_sample(self.terms[index].sample.points[:, :most], scrambles)
        if not kernel.smooth:  # a stand-in, good for telling which directions move the model
            kernel = Gaussian(np.sqrt(sample.squared_norms.mean()) or 1.0)
        tangents = self.simulated.tangents(changes, index, self.objective.coordinates[index], most)
        return tangents, pair_sums(kernel, sample, sample, True, tangents).products

    @cached_property
    def _contrasts(self) -> list[np.ndarray]:
        """Each group's k(y, y) − k(y, y′), where y′ is another simulation or a row of data."""
        return [
            self.objective.diagonal(terms.sample) - np.minimum(terms.within, terms.across)
            for terms in self.terms
        ]

    @cached_property
    def contrast(self) -> float:
        """How well the kernel tells two individuals apart: near 0 if it is far too wide."""
        pairs = zip(self.objective.weights, self._contrasts, strict=True)
        return float(sum(weights @ contrasts for weights, contrasts in pairs))

    @cached_property
    def resolution(self) -> float:
        return max(abs(self.contrast), 1e-14) / self.objective.individuals

    @property
    def simulation_noise(self) -> float:
        return abs(self.contrast) / self.simulated.counts[0]

    def hessian(self, basis: np.ndarray, units: np.ndarray) -> np.ndarray:
        if self.is_abrupt:  # a difference of differences would be all noise
            return super().hessian(basis, units)
        return scores.observed_hessian(self, basis, units)

    @cached_property
    def variances(self) -> Variances:
        return scores.gradient_variances(self)

    def losses(self) -> np.ndarray:
        return scores.losses(self)

    def test_statistics(self) -> list[float]:
        return [self.mmd2, rank_misfit(self)]

    def plain_misfit(self) -> float:
        return max(self.misfit(), rank_misfit(self))

    def misfit(self) -> float:
        """MMD² in units of a bound on its standard deviation under a true model."""
        excess, variance, objective = self.mmd2, 1e-18, self.objective
        for terms, contrasts, weights, size in zip(
            self.terms, self._contrasts, objective.weights, objective.sizes, strict=True
        ):
            of_lone_rows = objective.diagonal(terms.sample) - terms.within
            excess -= (weights * of_lone_rows) @ (size == 1)
            noise = weights * contrasts * (1 / size.clip(1) + 1 / terms.sample.points.shape[1])
            variance += noise @ noise
        return excess / np.sqrt(variance)


class FreshDraws:
    """The `objective` on `n` new simulations each time: a `method.StochasticObjective`."""

    def __init__(
        self, objective: PairwiseObjective, n: int, rng: np.random.Generator, with_metric: bool
    ) -> None:
        self._objective, self._problem, self._n, self._rng = objective, objective.problem, n, rng
        self._path = self._problem.path(with_metric)
        self._slack = _CONSISTENT if with_metric and self._path is Adjoint else 1.0
        self._stencil = first_stencil(len(self._problem.abrupt))

    def __call__(self, free: np.ndarray) -> PairwiseEvaluation:
        draws = self._problem.draw(self._n, self._rng, 0, self._slack)._replace(
            stencil=self._stencil
        )
        simulated = draws.simulate(self._problem.start.moved(free), self._path)
        return PairwiseEvaluation(self._objective, simulated)

    def adapt(self, free: np.ndarray) -> None:
        point = self._problem.start.moved(free)
        self._problem = self._problem.near(point)
        if self._problem.abrupt.size:
            draws = self._problem.draw(_METRIC_DRAWS, self._rng)
            self._stencil = self._objective.evaluate(draws, point).simulated.draws.stencil
