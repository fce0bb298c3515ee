"""Check a model on individuals who share their design with too few others for MMD² to judge it.

Under the right model, a measurement's rank among the simulations of its own design is uniform,
whatever that design is. So ranks can be pooled, by output and by stretch of time.
"""

import numpy as np
lazy from scipy.stats import rankdata

from ..data.groups import PaddedGroups
from .evaluation import Evaluation
from .memo import memoised
from .problem import Problem
from .scores import LARGE_GROUP

_STRETCHES, _POOLS = 8, 32  # the most stretches of time, and the most pools in all
_TIED = 1e-7  # of a column's range: closer values differ only by the solver's error


def pools(problem: Problem, groups: PaddedGroups) -> np.ndarray:
    """(groups, columns, pools): 1 where a column is in a pool. Earlier stretches come first."""
    time, output = problem.times_and_outputs(groups)
    cuts, outputs = _cuts(problem), min(len(problem.data.outputs), _POOLS)
    pool = np.searchsorted(cuts, time) * outputs + output % outputs
    return np.eye((len(cuts) + 1) * outputs)[pool] * groups.real[:, :, None]


@memoised
def _cuts(problem: Problem) -> np.ndarray:
    """The ends of all stretches but the last. If there are few times, each is a stretch."""
    stretches = int(np.clip(_POOLS // len(problem.data.outputs), 1, _STRETCHES))
    if len(times := np.unique(problem.data.time)) <= stretches:
        return times[:-1]
    return np.unique(np.quantile(problem.data.time, np.arange(1, stretches) / stretches))


def rank_misfit(evaluation: Evaluation) -> float:
    """The mean z² of the ranks' location and spread, less 1, over a bound on its standard deviation.

    It is 0 if there is no small group.
    """
    objective, problem = evaluation.objective, evaluation.objective.problem
    small = [(size > 0) & (size < LARGE_GROUP) for size in objective.sizes]
    if not any(map(np.any, small)):
        return 0.0
    sums, variances = np.zeros((2, 2, _POOLS))  # of the location and of the spread
    for groups, y, chosen in zip(objective.groups, evaluation.simulated.raw(), small, strict=True):
        if not chosen.any():
            continue
        in_pool = pools(problem, groups)[chosen]
        counts, n = groups.counts[chosen], y.shape[1]
        ranks = _centred_ranks(y[chosen], groups.rows[chosen], counts)
        for i, scores in enumerate((ranks @ in_pool, ranks**2 @ in_pool)):
            scores -= scores[:, :n].mean(1, keepdims=True)
            sums[i, : in_pool.shape[2]] += np.tensordot(counts, scores[:, n:], 2)
            variances[i, : in_pool.shape[2]] += counts.sum(1) @ scores[:, :n].var(1)
    seen = variances > 1e-12
    with_simulation = 1 + objective.individuals / sum(evaluation.simulated.counts)
    squares = sums[seen] ** 2 / (with_simulation * variances[seen])
    return float(squares.mean() - 1) / 2**0.5 if seen.any() else 0.0


def _centred_ranks(y: np.ndarray, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Within ±½: the ranks in each column of the simulations `y`, and after them of the data's `rows`.

    Values that agree but for rounding, such as a limit of detection, are tied.
    """
    middle = np.median(y, 1, keepdims=True)
    grain = _TIED * np.maximum(np.ptp(y, axis=1, keepdims=True), _TIED * abs(middle)) + 1e-300
    pooled = np.concatenate([y, np.where(counts[..., None] > 0, rows, np.inf)], 1)
    ranks = rankdata(np.rint((pooled - middle) / grain), axis=1)
    return ranks / (y.shape[1] + counts.sum(1) + 1)[:, None, None] - 0.5
