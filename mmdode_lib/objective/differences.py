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

    def as_targets(self, scrambles: int, most: int | None = None) -> WeightedRows:
        """The `most` simulations at every end of the stencil, end after end.

        Each has the label that `as_sample` gives to the one with the same random numbers.
        """
        points = np.concatenate(list(np.concatenate(self._points[:, :, :, :most])), 1)
        ends = 2 * len(self._points)
        rows = np.tile(np.arange(points.shape[1] // ends), ends)
        if scrambles == V_STATISTIC:
            return WeightedRows(points, 0.0)
        return WeightedRows(points, 0.0, rows if scrambles == U_STATISTIC else rows % scrambles)

    def of_targets(self, values: np.ndarray) -> np.ndarray:
        """From `values` (groups, `as_targets`, …) to derivatives (groups, simulations, …, parameters)."""
        by_end = values.reshape(len(values), len(self._points), 2, -1, *values.shape[2:])
        return np.moveaxis(self._simulated.derivatives(np.moveaxis(by_end, 0, 2)), 0, -1)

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
