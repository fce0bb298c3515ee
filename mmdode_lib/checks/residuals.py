"""Normalised prediction distribution errors (NPDE), which need only simulations.

An individual's values are decorrelated, and each is ranked among simulations of their own design
that were treated alike. Its NPDE is the normal quantile of that rank, so under the right model it is
standard normal, whatever the law of the values.
"""

import numpy as np
from scipy import special

from ..data.groups import PaddedGroups
from ..objective import Problem, rounding_of
from ..parameters import Point
from .whitening import Whitening

_FEWEST, _USUAL, _MOST = 512, 2048, 2**15  # simulations of a small group, a large and a huge one
_MOST_VALUES = 2**23  # of a huge one


def median_and_npde(problem: Problem, point: Point, rng: np.random.Generator) -> np.ndarray:
    """(values, 2): the median under each value's own design, and its NPDE."""
    wanted = max(min(2 * g.sizes.max(), _MOST_VALUES / g.cells.size) for g in problem.groups)
    n = 2 ** int(np.log2(np.clip(wanted, _USUAL, _MOST)))
    simulated = problem.draw(n, rng, 2, fewest=_FEWEST).simulate(point)

    def of_groups(index: int, groups: PaddedGroups) -> np.ndarray:
        y, output = simulated.raw_rows(index), problem.times_and_outputs(groups)[1]
        rounded = rounding_of(problem).of_columns(output).apply(y)
        # One scramble decorrelates, so that the other is as new to it as the data are.
        whitening = Whitening.of(rounded[:, ::2])
        data, others = (whitening.apply(rows) for rows in (groups.rows, rounded[:, 1::2]))
        npde = special.ndtri(_uniform_ranks(data, others, rng))
        return np.stack(np.broadcast_arrays(np.median(y, 1, keepdims=True), npde), 3)

    return problem.by_value(of_groups)


def _uniform_ranks(data: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of each row among the `others` of its group, between 0 and 1. Chance breaks ties, as of counts."""
    count, together = others.shape[1], np.concatenate([others, data], 1)
    order = (together + 1e-8 * rng.random(together.shape)).argsort(1)
    below = np.empty(order.shape)
    np.put_along_axis(below, order, (order < count).cumsum(1), 1)
    return (below[:, count:] + rng.random(data.shape)) / (count + 1)
