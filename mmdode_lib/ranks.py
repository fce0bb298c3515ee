"""Check a model on individuals who share their design with too few others for MMD² to judge it.

Under the right model, a measurement's rank among the simulations of its own design is uniform,
whatever that design is. So ranks can be pooled, by output and by stretch of time.
"""

import numpy as np

from .objective import Evaluation
from .scores import LARGE_GROUP

_STRETCHES, _FEATURES = 8, 32


def rank_misfit(evaluation: Evaluation) -> float:
    """The mean z² of the ranks' location and spread, less 1, over a bound on its standard deviation.

    It is 0 if there is no small group.
    """
    objective, problem = evaluation.objective, evaluation.draws.problem
    small = [(size > 0) & (size < LARGE_GROUP) for size in objective.sizes]
    if not any(map(np.any, small)):
        return 0.0
    from scipy.stats import rankdata  # slow to import

    outputs = len(problem.data.outputs)
    stretches = int(np.clip(_FEATURES // outputs, 1, _STRETCHES))
    cuts = np.quantile(problem.data.time, np.arange(1, stretches) / stretches)
    sums, variances = np.zeros((2, 2, _FEATURES))
    sharing = 1 + objective.individuals / sum(len(y) for y in evaluation.solved)
    for stack, y, chosen in zip(
        objective.stacks, evaluation.draws.raw(evaluation.solved), small, strict=True
    ):
        if not chosen.any():
            continue
        y, counts = y[chosen], stack.counts[chosen]
        stop, output = np.divmod(stack.cells[chosen], outputs)
        stretch = np.searchsorted(
            cuts, problem.plans[stack.plan].times[stack.design[chosen, None], stop]
        )
        feature = (
            np.eye(_FEATURES)[(output * stretches + stretch) % _FEATURES]
            * stack.real[chosen, :, None]
        )
        rows = np.where(counts[..., None] > 0, stack.rows[chosen], np.inf)
        n, size = y.shape[1], counts.sum(1)
        # Rounding makes ties of a value that never varies, such as a limit of detection.
        ranks = rankdata(np.concatenate([y, rows], 1).astype(np.float32), axis=1)
        centred = ranks / (n + size + 1)[:, None, None] - 0.5
        for i, scores in enumerate((centred @ feature, centred**2 @ feature)):
            scores -= scores[:, :n].mean(1, keepdims=True)
            sums[i] += np.tensordot(counts, scores[:, n:], 2)
            variances[i] += size @ scores[:, :n].var(1)
    seen = variances > 1e-12
    squares = sums[seen] ** 2 / (sharing * variances[seen])
    return float(squares.mean() - 1) / 2**0.5 if seen.any() else 0.0
