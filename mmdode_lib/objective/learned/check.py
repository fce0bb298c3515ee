"""A test of fit that needs no new simulation, and holds for any mixture of designs.

Measurements are pooled by output and stretch of time. Each individual gives these *symptoms*, whose
means under their own design are known from the simulations. Hₖ is Hermite's polynomial.

| symptom | shows an error in |
| --- | --- |
| H₁ to H₄ of each pool's sum, given the earlier pools | level, spread, skew and tails |
| H₂ to H₄ along each parameter's move of the mean | the law of an effect, such as a second kind of individual |
| each pool's squared residuals, given all the other values | the noise |

Under a normal law, each keeps its mean when individuals drop out because of their earlier values.
The part of a symptom that the scores explain is removed, because fitting has already set that to 0.
The statistic is Σ z⁴ over the symptoms' standardised sums, which heeds one large z more than many
small ones. Its null law comes from studies put together out of the simulations.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...data.groups import PaddedGroups
from ..inverse import unit_free_inverse
from ..problem import Problem
from ..ranks import pools
from .features import Features

if TYPE_CHECKING:
    from .evaluation import LearnedEvaluation

STUDIES = 999
LEAST_PVALUE = 1 / (1 + STUDIES)
_FARTHEST = 4.0  # standard deviations: no single value may decide the test
_BLOCK = 8192  # rows of a group whose symptoms are held at once
_PARTS = 8  # into which a simulated study is cut, so that few simulations give many studies


class _Symptoms(NamedTuple):
    """Of one `PaddedGroups`, less their means in the model."""

    sizes: np.ndarray  # (groups,)
    total: np.ndarray  # (symptoms,), over the data
    simulated: np.ndarray  # (groups, simulations, symptoms and then scores)


def pvalue(evaluation: LearnedEvaluation, rng: np.random.Generator) -> float:
    """The share of simulated studies whose statistic is at least that of the data."""
    symptoms = _symptoms(evaluation)
    standardise = _standardisation(symptoms, len(evaluation.free))
    observed = _statistic(_totals(evaluation, symptoms) @ standardise)
    sharing = evaluation.objective.individuals / sum(evaluation.simulated.counts)
    studies = sum(_studies(each, sharing, rng) for each in symptoms)
    return float(1 + np.sum(_statistic(studies @ standardise) >= observed)) / (1 + STUDIES)


def pooled_statistic(evaluation: LearnedEvaluation) -> float:
    symptoms = _symptoms(evaluation)
    standardise = _standardisation(symptoms, len(evaluation.free))
    return float(_statistic(_totals(evaluation, symptoms) @ standardise))


def _totals(evaluation: LearnedEvaluation, symptoms: list[_Symptoms]) -> np.ndarray:
    """Over the data: each symptom, and then each score, whose sum is −N/2 times the gradient."""
    of_scores = -evaluation.objective.individuals / 2 * evaluation.gradient
    return np.concatenate([np.sum([each.total for each in symptoms], 0), of_scores])


def _statistic(z: np.ndarray) -> np.ndarray:
    return (z**4).sum(-1)


def _symptoms(evaluation: LearnedEvaluation) -> list[_Symptoms]:
    objective, found = evaluation.objective, []
    for i, y in enumerate(evaluation.simulated.raw()):
        groups, features = objective.groups[i], objective.kernels[i].features
        symptoms = _SymptomMaker(objective.problem, groups, features)
        scores = evaluation.simulated_scores[i][1]
        simulated = np.concatenate([symptoms(symptoms.law.measured(y)), scores], 2)
        mean, x = simulated.mean(1, keepdims=True), symptoms.law.observed(groups.rows)
        total = np.zeros(mean.shape[2] - scores.shape[2])
        for first in range(0, x.shape[1], _BLOCK):
            block = slice(first, first + _BLOCK)
            centred = symptoms(x[:, block]) - mean[:, :, : len(total)]
            total += np.tensordot(groups.counts[:, block], centred, 2)
        found.append(_Symptoms(objective.sizes[i], total, simulated - mean))
    return found


class _SymptomMaker:
    """From rows x to (groups, rows, symptoms), in a `law` without any extra blur."""

    def __init__(self, problem: Problem, groups: PaddedGroups, features: Features) -> None:
        self.law = features.law._replace(extra=0.0)
        self._in_pool = pools(problem, groups)
        covariance = self.law.covariance_of(self._in_pool)
        covariance += np.eye(covariance.shape[1]) * (self._in_pool.sum(1) == 0)[:, None]
        self._innovations = self._in_pool @ np.linalg.inv(np.linalg.cholesky(covariance)).mT
        directions = features.law.whitening() @ features.mean_moves.mT
        variances = np.diagonal(self.law.covariance_of(directions), axis1=1, axis2=2)
        self._strength = np.sqrt(variances.clip(1e-300))[:, None]
        self._directions = directions / self._strength

    def __call__(self, x: np.ndarray) -> np.ndarray:
        residuals = self.law.times_precision(x) ** 2 / self.law.precision_diagonal()
        along = _hermite(x @ self._directions)
        parts = [
            *_hermite(x @ self._innovations),
            *(along[k - 1] * self._strength**k for k in (2, 3, 4)),
            residuals.clip(max=_FARTHEST**2) @ self._in_pool,
        ]
        return np.concatenate(parts, 2)


def _hermite(u: np.ndarray) -> list[np.ndarray]:
    """H₁ to H₄, up to constants."""
    u = u.clip(-_FARTHEST, _FARTHEST)
    square = u * u
    return [u, square, u * (square - 3), square * (square - 6)]


def _standardisation(symptoms: list[_Symptoms], parameters: int) -> np.ndarray:
    """The matrix that takes sums to z: it removes what the scores explain, and scales the rest."""
    covariance = np.zeros((symptoms[0].simulated.shape[2],) * 2)
    for sizes, _, simulated in symptoms:
        weighted = simulated * np.sqrt(sizes / simulated.shape[1])[:, None, None]
        flat = weighted.reshape(-1, simulated.shape[2])
        covariance += flat.T @ flat
    spread = np.sqrt(np.diag(covariance))
    scale = np.where(spread > 0, 1 / spread, 0.0)
    correlation = covariance * scale * scale[:, None]
    of_scores = unit_free_inverse(correlation[-parameters:, -parameters:], 1e-10)
    slopes = of_scores @ correlation[-parameters:, :-parameters]
    left = 1 - (slopes * correlation[-parameters:, :-parameters]).sum(0)
    # Of a symptom that the scores explain almost wholly, the rest is only the error of that slope.
    residuals = np.vstack([np.eye(len(left)), -slopes]) / np.sqrt(left.clip(0.1))
    return scale[:, None] * residuals


def _studies(symptoms: _Symptoms, sharing: float, rng: np.random.Generator) -> np.ndarray:
    """(studies, symptoms): sums over as many simulations of each group as it has individuals.

    Each part of a study takes a run of consecutive simulations, in a shuffled order. Runs are scaled
    up for the error of the simulated means, which is larger where groups are `sharing` simulations.
    """
    sizes, _, simulated = symptoms
    count, n = simulated.shape[:2]
    order = rng.permuted(np.broadcast_to(np.arange(n), (count, n)), axis=1)
    running = simulated[np.arange(count)[:, None], order].cumsum(1)  # it ends at 0, so it is cyclic
    found = np.zeros((STUDIES, simulated.shape[2]))
    for part in range(_PARTS):
        share = (sizes.astype(int) + (np.arange(count) + part) % _PARTS) // _PARTS
        taking = np.flatnonzero(share)
        length = np.minimum(share[taking], max(n // (2 * _PARTS), 1))
        variance = share[taking] / length * (1 + np.maximum(sizes[taking] / n, sharing))
        ends = (np.arange(n) + length[:, None]) % n
        runs = running[taking[:, None], ends] - running[taking]
        sums = np.tensordot(np.sqrt(variance / (1 - length / n)), runs, 1)
        found += sums[rng.integers(n, size=STUDIES)]
    return found
