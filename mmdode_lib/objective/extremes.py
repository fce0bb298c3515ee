"""How far each individual lies from the model's population. `tuning.outliers` draws the line."""

from typing import NamedTuple

import numpy as np

from .evaluation import Objective
from .simulated import Simulated

_INSIDE = 0.99  # the share of the simulations within the edge
_SMALL_SAMPLE = 12  # a spread fitted to N individuals may be too small, so edges grow by this / N
_RARE = 0.1  # the most of a column's values that can count as single errors


class Radii(NamedTuple):
    """Squared distances from the simulations' mean, over that which holds 99% of them."""

    of_individuals: np.ndarray
    expected_beyond: float  # how many individuals the model itself puts beyond the given limit


def radii(objective: Objective, simulated: Simulated, limit: float) -> Radii:
    """In the coordinates of the `objective`, for all individuals of its problem."""
    total = len(objective.problem.data)
    found, expected = np.empty(total), 0.0
    for i, groups in enumerate(objective.problem.groups):
        into = objective.coordinates[i]
        y = simulated.rows(i, into)
        centre = y.mean(1, keepdims=True)
        own, data = (((rows - centre) ** 2).sum(2) for rows in (y, into.apply(groups.rows)))
        rank = int(_INSIDE * own.shape[1])
        edge = np.partition(own, rank, axis=1)[:, rank, None]
        edge = np.maximum(edge, edge.mean()) * (1 + _SMALL_SAMPLE / total) + 1e-300
        expected += (own > limit * edge).mean(1) @ groups.sizes
        found[groups.members] = data / edge
    return Radii(found, expected)


def cellwise_outliers(simulated: Simulated) -> np.ndarray:
    """The individuals with a value well beyond all simulations, in a column where few have one."""
    found = np.zeros(len(simulated.problem.data), bool)
    for groups, y in zip(simulated.problem.groups, simulated.raw(), strict=True):
        low, high = y.min(1, keepdims=True), y.max(1, keepdims=True)
        wild = (abs(groups.rows - (low + high) / 2) > high - low) & groups.real[:, None]
        wild &= groups.counts[..., None] > 0
        rare = wild.sum((0, 1)) <= _RARE * groups.counts.sum() + 1
        found[groups.members[(wild & rare).any(2)]] = True
    return found
