"""Under a pairwise kernel: each individual's part in MMD², and the pieces of the sandwich."""

from typing import TYPE_CHECKING

import numpy as np

from ..engine import pair_sums
from ..mmd import V_STATISTIC, as_sample
from .evaluation import Variances, simulation_variance
from .problem import SCRAMBLES, Problem

if TYPE_CHECKING:
    from .pairwise import PairwiseEvaluation

LARGE_GROUP = 10  # a group this large is a stratum, whose size is fixed by design
_DIFFERENCES = 1e-5, 2e-3  # in units: the shortest and longest step for a difference of gradients
_ROUGH = 0.2  # a relative error of the Hessian, from simulation, that is too large to ignore


def strata(problem: Problem) -> np.ndarray:
    """A label for each individual: one for each large group, and 0 for everybody else."""
    found = np.zeros(len(problem.data), int)
    for groups in problem.groups:
        for members in groups.members[groups.sizes >= LARGE_GROUP]:
            found[members] = 1 + members[0]
    return found


def losses(evaluation: PairwiseEvaluation) -> np.ndarray:
    """mean k(y, y′) − 2 mean k(y, x) for each individual x."""
    objective, found = evaluation.objective, []
    for groups, data, terms in zip(objective.groups, objective.rows, evaluation.terms, strict=True):
        sample = as_sample(terms.sample.points, V_STATISTIC)
        across = pair_sums(objective.kernel, data, sample).values
        found.append((terms.within[:, None] - 2 * across)[groups.counts > 0])
    return np.concatenate(found)


def observed_hessian(
    evaluation: PairwiseEvaluation, basis: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """BᵀHB from differences of the gradient along the `basis`, so it holds under a wrong model too.

    A step along a weak direction climbs out of a curved valley. In the upper triangle, each cross
    term comes from the step along the stronger of its two directions.
    """
    changes, before = [], _gradient_by_scramble(evaluation)
    for direction in basis.T:
        shortest, longest = np.divide(_DIFFERENCES, abs(direction / units).max())
        h = np.clip(0.3 * np.sqrt(evaluation.resolution), shortest, longest)  # a third of an error
        moved = evaluation.at(evaluation.free + h * direction)
        changes.append((_gradient_by_scramble(moved) - before) @ basis / h)
    versions = np.reshape(changes, (len(changes), SCRAMBLES, len(changes))).transpose(1, 2, 0)
    hessian, noise = versions.mean(0), versions.var(0, ddof=1) / SCRAMBLES
    if (np.sqrt(np.diag(noise)) > _ROUGH * abs(np.diag(hessian))).any():
        # Where a few paths are very sensitive, as between two stable states, MMD² on fixed draws
        # is rough. Keep only as much of the departure from twice the metric as stands out.
        expected = 2 * basis.T @ evaluation.metric(unbiased=True) @ basis
        departure = hessian - expected
        return expected + departure * (1 - 4 * noise / (departure**2 + 1e-300)).clip(0)
    return hessian


def _gradient_by_scramble(evaluation: PairwiseEvaluation) -> np.ndarray:
    """Each scramble's own version of the gradient, (scrambles, parameters); their mean is exact."""
    total = np.zeros((SCRAMBLES, len(evaluation.free)))
    for i, weights in enumerate(evaluation.objective.weights):
        parts = np.vecdot(evaluation.jacobians(i), evaluation.terms[i].gradients()[:, :, None])
        total += np.tensordot(weights, parts.reshape(len(parts), -1, *total.shape).mean(1), 1)
    return total


def gradient_variances(evaluation: PairwiseEvaluation) -> Variances:
    """From each individual's score, and each scramble's influence. Needs `SCRAMBLES` of them."""
    objective, count = evaluation.objective, len(evaluation.free)
    values = sum(groups.sizes @ groups.real.sum(1) for groups in objective.groups)
    lost_to_fitting = min(1 / objective.individuals + count / values, 0.5)
    sampling, influences = np.zeros((count, count)), []
    for i in range(len(objective.groups)):
        within, across = evaluation.target_changes(i)
        scores = _centred_scores(evaluation, i, within, lost_to_fitting)
        sampling += scores.T @ scores / objective.individuals**2
        influences.append(_influence(evaluation, i, within - across))
    simulation, freedom = simulation_variance(objective.problem, influences)
    return Variances(sampling, simulation, np.array([objective.individuals - 1, freedom]))


def _centred_scores(
    evaluation: PairwiseEvaluation, index: int, within: np.ndarray, lost: float
) -> np.ndarray:
    """(rows, parameters): the gradient of each individual's loss, less the mean of their stratum.

    They are scaled up for the variance that centring loses, or for the share `lost` to fitting.
    """
    objective = evaluation.objective
    counts = objective.groups[index].counts[..., None]
    size = objective.sizes[index].clip(1)[:, None, None]
    across = evaluation.source_changes(index, objective.rows[index], V_STATISTIC)
    scores, large = 2 * (within.mean(1, keepdims=True) - across), size >= LARGE_GROUP
    scores -= np.where(large, (scores * counts).sum(1, keepdims=True) / size, evaluation.gradient)
    kept = 1 - np.where(large, 1 / size, lost)
    return (scores * np.sqrt(counts / kept)).reshape(-1, scores.shape[2])


def _influence(evaluation: PairwiseEvaluation, index: int, as_target: np.ndarray) -> np.ndarray:
    """(groups, scrambles, parameters): the terms of the gradient that each scramble takes part in."""
    terms, weights = evaluation.terms[index], evaluation.objective.weights[index]
    scrambles = evaluation.simulated.draws.scrambles
    parts = as_target + evaluation.source_changes(index, terms.sample, scrambles)
    sums = parts.reshape(len(parts), -1, SCRAMBLES, parts.shape[2]).sum(1)
    return sums * (2 / parts.shape[1] * weights[:, None, None])
