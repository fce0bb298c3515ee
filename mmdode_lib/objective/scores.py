"""Each individual's part in MMD², and how much its gradient varies with data and simulations."""

from typing import NamedTuple

import numpy as np

from ..engine import pair_sums
from ..mmd import V_STATISTIC, as_sample
from .evaluation import Evaluation
from .memo import memoised
from .problem import SCRAMBLES, Problem

LARGE_GROUP = 10  # a group this large is a stratum, whose size is fixed by design


class Variances(NamedTuple):
    """Covariance matrices of the gradient of MMD²."""

    sampling: np.ndarray  # over samples of individuals
    simulation: np.ndarray  # over sets of random numbers
    freedom: np.ndarray  # the degrees of freedom of each


def strata(problem: Problem) -> np.ndarray:
    """A label for each individual: one for each large group, and 0 for everybody else."""
    found = np.zeros(len(problem.data), int)
    for groups in problem.groups:
        for members in groups.members[groups.sizes >= LARGE_GROUP]:
            found[members] = 1 + members[0]
    return found


def losses(evaluation: Evaluation) -> np.ndarray:
    """mean k(y, y′) − 2 mean k(y, x) for each individual x that counts. Their mean is the `value`."""
    objective, found = evaluation.objective, []
    for groups, data, terms in zip(objective.groups, objective.rows, evaluation.terms, strict=True):
        across = pair_sums(
            objective.kernel, data, as_sample(terms.sample.points, V_STATISTIC)
        ).values
        found.append((terms.within[:, None] - 2 * across)[groups.counts > 0])
    return np.concatenate(found)


def gradient_by_scramble(evaluation: Evaluation) -> np.ndarray:
    """Each scramble's own version of the gradient, (scrambles, parameters); their mean is exact."""
    total = np.zeros((SCRAMBLES, len(evaluation.free)))
    for i, weights in enumerate(evaluation.objective.weights):
        parts = np.vecdot(evaluation.jacobians(i), evaluation.terms[i].gradients()[:, :, None])
        total += np.tensordot(weights, parts.reshape(len(parts), -1, *total.shape).mean(1), 1)
    return total


@memoised
def gradient_variances(evaluation: Evaluation) -> Variances:
    """From each individual's score, and each scramble's influence. Needs `SCRAMBLES` of them."""
    objective, count = evaluation.objective, len(evaluation.free)
    values = sum(groups.sizes @ groups.real.sum(1) for groups in objective.groups)
    lost_to_fitting = min(1 / objective.individuals + count / values, 0.5)
    sampling = np.zeros((count, count))
    influence = [np.zeros((len(s.times), SCRAMBLES, count)) for s in objective.problem.design_sets]
    for i, groups in enumerate(objective.groups):
        jacobians = evaluation.jacobians(i)
        within = np.vecdot(jacobians, evaluation.terms[i].within_gradients[:, :, None])
        scores = _centred_scores(evaluation, i, jacobians, within, lost_to_fitting)
        sampling += scores.T @ scores / objective.individuals**2
        of_scrambles = _influence(evaluation, i, jacobians, within)
        np.add.at(influence[groups.design_set], groups.design, of_scrambles)
    parts = np.concatenate(influence)
    parts = (parts - parts.mean(1, keepdims=True)).reshape(-1, count)
    freedom = np.array([objective.individuals - 1, len(parts) * (1 - 1 / SCRAMBLES)])
    return Variances(sampling, parts.T @ parts * SCRAMBLES / (SCRAMBLES - 1), freedom)


def _centred_scores(
    evaluation: Evaluation, index: int, jacobians: np.ndarray, within: np.ndarray, lost: float
) -> np.ndarray:
    """(rows, parameters): the gradient of each individual's loss, less the mean of their stratum.

    They are scaled up for the variance that centring loses, or for the share `lost` to fitting.
    """
    objective = evaluation.objective
    counts = objective.groups[index].counts[..., None]
    size = objective.sizes[index].clip(1)[:, None, None]
    sample = as_sample(evaluation.terms[index].sample.points, V_STATISTIC)
    across = pair_sums(objective.kernel, objective.rows[index], sample, moves=jacobians).slopes
    scores, large = 2 * (within.mean(1, keepdims=True) - across), size >= LARGE_GROUP
    scores -= np.where(large, (scores * counts).sum(1, keepdims=True) / size, evaluation.gradient)
    kept = 1 - np.where(large, 1 / size, lost)
    return (scores * np.sqrt(counts / kept)).reshape(-1, scores.shape[2])


def _influence(
    evaluation: Evaluation, index: int, jacobians: np.ndarray, within: np.ndarray
) -> np.ndarray:
    """(groups, scrambles, parameters): the terms of the gradient that each scramble takes part in."""
    terms, weights = evaluation.terms[index], evaluation.objective.weights[index]
    kernel, sample = evaluation.objective.kernel, terms.sample
    parts = within + pair_sums(kernel, sample, sample, moves=jacobians).slopes
    parts -= np.vecdot(jacobians, terms.across_gradients[:, :, None])
    sums = parts.reshape(len(parts), -1, SCRAMBLES, parts.shape[2]).sum(1)
    return sums * (2 / parts.shape[1] * weights[:, None, None])
