"""Under a pairwise kernel: derivatives in the abrupt parameters, by the differences of `stencil`."""

from typing import TYPE_CHECKING

import numpy as np

from ..engine import WeightedRows, pair_sums
from ..mmd import U_STATISTIC, V_STATISTIC, as_sample
from .simulated import Simulated

if TYPE_CHECKING:
    from .pairwise import PairwiseObjective


class Differences:
    """For the `PaddedGroups` of this `index`. Results have the abrupt parameters last."""

    def __init__(self, objective: PairwiseObjective, simulated: Simulated, index: int) -> None:
        self._kernel, self._simulated = objective.kernel, simulated
        into = objective.coordinates[index]
        self._points = simulated.around(lambda moved: moved.rows(index, into))
        # A step in a weight changes the class of only a few simulations. The others cancel.
        ahead, behind = self._points.swapaxes(0, 1)
        self._changed = (ahead != behind).any((0, 1, 3))
        self._changed[0] = True  # so that there is a target

    def as_targets(self, scrambles: int, most: int | None = None) -> WeightedRows:
        """Those of the `most` simulations that change, at every end of the stencil, end after end.

        Each has the label that `as_sample` gives to the one with the same random numbers.
        """
        rows = np.flatnonzero(self._changed[:most])
        points = np.concatenate(list(np.concatenate(self._points[:, :, :, rows])), 1)
        if scrambles == V_STATISTIC:
            return WeightedRows(points, 0.0)
        rows = np.tile(rows, 2 * len(self._points))
        return WeightedRows(points, 0.0, rows if scrambles == U_STATISTIC else rows % scrambles)

    def of_targets(self, values: np.ndarray, most: int | None = None) -> np.ndarray:
        """From `values` (groups, `as_targets`, …) to derivatives (groups, simulations, …, parameters)."""
        by_end = values.reshape(len(values), len(self._points), 2, -1, *values.shape[2:])
        slopes = np.moveaxis(self._simulated.derivatives(np.moveaxis(by_end, 0, 2)), 0, -1)
        changed = self._changed[:most]
        found = np.zeros((len(slopes), len(changed), *slopes.shape[2:]))
        found[:, changed] = slopes
        return found

    def as_sources(self, targets: WeightedRows, scrambles: int, most: int | None) -> np.ndarray:
        """(groups, targets, parameters): how the mean of k(target, y) changes as the simulations y do."""
        means = [
            [
                pair_sums(self._kernel, targets, as_sample(y[:, :most], scrambles)).values
                for y in ends
            ]
            for ends in self._points
        ]
        return np.moveaxis(self._simulated.derivatives(np.array(means)), 0, -1)
