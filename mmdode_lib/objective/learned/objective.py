"""MMD² under a kernel that is learned from the model, and is nearly as precise as its likelihood.

For features f whose covariance under the model is Σ, the kernel k(x, y) = f(x)ᵀ (Σ + λ)⁻¹ f(y) gives

    MMD² = (f̄ − μ)ᵀ (Σ + λ)⁻¹ (f̄ − μ),

where f̄ is their mean in the data and μ(θ) that in the model. This is the efficient generalised
method of moments (Hansen, 1982). With D = ∂μ/∂θ, the metric is DᵀΣ⁻¹D, and DᵀΣ⁻¹(f(y) − μ) is the
likelihood's score, projected on the features. The cost is linear in rows and simulations.

The kernel comes from *pilot* simulations, and μ and D from others. Each product of μ or D with μ or
D takes its factors from different halves of those, so the gradient is unbiased.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...data.groups import PaddedGroups
from ...errors import SolverError
from ...parameters import Point
from ..evaluation import Objective
from ..problem import Draws
from ..simulated import Simulated
from .evaluation import DataMeans, LearnedEvaluation, changes_of
from .features import Features, Rows
from .normal import NormalLaw
from .roughness import ROUGH, roughness

_BLOCK = 8192  # rows of a group whose features are held at once; so many are enough for a variance
_SLIGHT = 0.1  # a blur for roughness that is not worth the cost
_HOPELESS = 1e6  # times `ROUGH`: nothing of such a value is left to blur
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
        ridge[:, m - features.shape.size :] += features.shape.unseen / n
        try:
            root = np.linalg.cholesky(covariance + ridge[:, None] * np.eye(m))
        except np.linalg.LinAlgError:
            raise SolverError("The simulations are too extreme to learn a kernel from.") from None
        whitening = np.linalg.inv(root).swapaxes(1, 2)
        return cls(features, centre, whitening, m - np.vecdot(ridge, (whitening**2).sum(2)))

    def whitened(self, mean: np.ndarray) -> np.ndarray:
        """From and to (groups, features)."""
        return ((mean[:, None] - self.centre) @ self.whitening)[:, 0]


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
        kernels, scales = [], pilot.point.scales(pilot.problem.start)
        for i, (law, y) in enumerate(zip(laws, pilot.raw(), strict=True)):
            x, dx = law.sharp(y), changes_of(pilot, i, law, y)
            blur = (roughness(x, dx, scales)[:, None] / ROUGH).clip(max=_HOPELESS) ** 2
            if blur.max() > _SLIGHT:
                law = law.blurred(law.sharp(law.rounding.apply(y)), blur)
                dx = changes_of(pilot, i, law, y)
            kernels.append(LearnedKernel.of(Features.learned(law, pilot, i, dx), law.measured(y)))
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
    def means(self) -> list[DataMeans]:
        found = []
        for i, kernel in enumerate(self.kernels):
            mass, sums = np.zeros(len(kernel.centre)), np.zeros(kernel.centre[:, 0].shape)
            for counts, rows in self.blocks(i):
                mass += np.vecdot(counts, rows.taper)
                sums += ((counts * rows.taper)[:, None] @ rows.features)[:, 0]
            mean = kernel.whitened(sums / mass.clip(1e-300)[:, None])
            found.append(DataMeans(mass / self.individuals, mean))
        return found

    @cached_property
    def constant(self) -> float:
        """‖f̄‖², less what sampling alone adds to it."""
        squares = sum(mass @ np.vecdot(mean, mean) for mass, mean in self.means)
        pairs = zip(self.kernels, self.sizes, strict=True)
        return float(squares - sum(k.trace @ (size > 0) for k, size in pairs) / self.individuals)
