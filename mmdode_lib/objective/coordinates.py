"""Choose the coordinates in which rows are compared, so that a typical distance is 1.

No choice here depends on the units of an output, or on a column that never varies.
"""

from functools import cache

import numpy as np

from ..data.groups import PaddedGroups
from ..parameters import Point
from .memo import memoised
from .problem import Draws, Problem
from .simulated import AffineMap, Simulated

_LARGE_GROUP = 8  # rows enough to have distances of their own
_PAIRS = 256  # enough for a median distance
_QUARTILES_APART = 1.35  # standard deviations, in a normal law


def own_coordinates(problem: Problem, centred: bool) -> list[AffineMap]:
    """The data's own units. Centring changes no distance, and saves digits."""
    return [AffineMap(_middle(groups) * centred, 1.0 * groups.real) for groups in problem.groups]


@memoised
def output_spreads(problem: Problem) -> np.ndarray:
    """The robust spread of each output in the data, over all times."""
    of_columns = [problem.times_and_outputs(groups)[1] for groups in problem.groups]
    outputs, values = [], []
    for groups, output in zip(problem.groups, of_columns, strict=True):
        rows = groups.rows[:, :_PAIRS]
        taken = (groups.counts[:, :_PAIRS, None] > 0) & _varies(groups)[:, None]
        values.append(rows[taken])
        outputs.append(np.broadcast_to(output[:, None], rows.shape)[taken])
    output, value = np.concatenate(outputs), np.concatenate(values)
    scales = np.empty(len(problem.data.outputs))
    for o in range(len(scales)):
        own = value[output == o]
        scales[o] = _robust_spread(own if len(own) else np.nan_to_num(problem.data.values[:, o]))
    return scales


@memoised
def _by_output(problem: Problem) -> list[AffineMap]:
    """Each output divided by its spread."""
    spreads = output_spreads(problem)
    return [
        AffineMap(_middle(groups), groups.real / spreads[problem.times_and_outputs(groups)[1]])
        for groups in problem.groups
    ]


def _robust_spread(values: np.ndarray) -> float:
    """From the quartiles; if they agree, from whatever else gives a scale."""
    values, quarter = np.sort(values), len(values) // 4
    spread = (values[-1 - quarter] - values[quarter]) / _QUARTILES_APART
    return spread or values.std() or 0.1 * abs(values[0]) or 1.0


@memoised
def median_coordinates(problem: Problem) -> list[AffineMap]:
    """A yardstick that depends on the data alone: the median distance between rows."""
    maps = []
    for groups, into in zip(problem.groups, _by_output(problem), strict=True):
        rows = into.apply(groups.rows[:, : 2 * _PAIRS])
        typical = _typical(rows, np.roll(rows, 1, 1))
        known = (groups.sizes >= _LARGE_GROUP) & (typical > 0)
        maps.append(_divided(into, np.where(known, typical, _varies(groups).sum(1).clip(1))))
    return maps


def distance_from_data(simulated: Simulated) -> float:
    """The typical distance from a simulation to a row of the data, for the median individual.

    It is in `median_coordinates`, so it is about 1 for a model that fits.
    """
    problem, distances = simulated.problem, []
    for i, (groups, into) in enumerate(
        zip(problem.groups, median_coordinates(problem), strict=True)
    ):
        distances.append(
            _typical(simulated.rows(i, into, _PAIRS), into.apply(groups.rows[:, :_PAIRS]))
        )
    return float(np.sqrt(_weighted_median(distances, [groups.sizes for groups in problem.groups])))


def standardised_difference(first: Simulated, second: Simulated) -> float:
    """√Σ (difference / scatter)² over all measurements, for two solutions of the same draws.

    A kernel sees whole rows, so the scatter is pooled over a group's columns. It is the typical
    distance of a simulation, plus that of the data, from the model's mean.
    """
    problem, total = first.problem, 0.0
    for i, (groups, into) in enumerate(
        zip(problem.groups, median_coordinates(problem), strict=True)
    ):
        a, b, data = first.rows(i, into), second.rows(i, into), into.apply(groups.rows[:, :64])
        mean = b.mean(1, keepdims=True)
        scatter = abs(b - mean).mean(1) + np.median(abs(data - mean), 1)
        pooled = (scatter**2).sum(1) / groups.real.sum(1) + 1e-300
        total += groups.sizes @ (((a - b) ** 2).mean(1).sum(1) / pooled)
    return float(np.sqrt(total))


def adapted_coordinates(draws: Draws, point: Point) -> list[AffineMap]:
    """Coordinates that span both the data and the model at `point`, however far apart they are."""
    simulated, maps = draws.simulate(point), _by_output(draws.problem)
    rows = [simulated.rows(i, into, _PAIRS) for i, into in enumerate(maps)]
    return _spanning(draws.problem, maps, rows)


def _spanning(problem: Problem, maps: list[AffineMap], rows: list[np.ndarray]) -> list[AffineMap]:
    """`maps`, scaled so that the simulated `rows` are at most 1 from each other and from the data.

    A small group's scale must not follow its own rows, or the estimate would be biased. It gets the
    median group's gap between model and data instead.
    """
    within = [_typical_within(y) for y in rows]
    across = [
        _typical(y, into.apply(groups.rows[:, :_PAIRS]))
        for y, into, groups in zip(rows, maps, problem.groups, strict=True)
    ]
    sizes, widths = [g.sizes for g in problem.groups], [g.real.sum(1) for g in problem.groups]
    gaps = [(a - w) / width for a, w, width in zip(across, within, widths, strict=True)]
    gap, found = max(_weighted_median(gaps, sizes), 0.0), []
    for i, into in enumerate(maps):
        reach = np.where(sizes[i] >= _LARGE_GROUP, across[i], within[i] + gap * widths[i])
        found.append(_divided(into, np.maximum(reach, within[i]).clip(1e-10)))
    return found


def _varies(groups: PaddedGroups) -> np.ndarray:
    """(groups, columns): whether the data differ in that column. A lone row's columns all may."""
    alone = groups.sizes[:, None] == 1
    return groups.real & (alone | (groups.rows != groups.rows[:, :1]).any(1))


def _middle(groups: PaddedGroups) -> np.ndarray:
    """A rough median of each column."""
    rows = np.sort(groups.rows[:, :31], 1)
    return rows[:, rows.shape[1] // 2].copy()


def _typical(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each group's median squared distance between paired rows, leaving out ties."""
    gaps = a - b[:, np.arange(a.shape[1]) % b.shape[1]]
    squared = np.sort(np.vecdot(gaps, gaps), 1)
    middle = (squared.shape[1] - 1 + (squared == 0).sum(1)) // 2
    return squared[np.arange(len(squared)), middle]


def _typical_within(rows: np.ndarray) -> np.ndarray:
    return _typical(rows, rows[:, _shuffle(rows.shape[1])])


@cache
def _shuffle(count: int) -> np.ndarray:
    """Neighbours in a Sobol sequence are too far apart to be typical."""
    return np.random.default_rng(0).permutation(count)


def _weighted_median(values: list[np.ndarray], weights: list[np.ndarray]) -> float:
    value, weight = np.concatenate(values), np.concatenate(weights)
    order = np.argsort(value)
    return value[order[np.searchsorted(np.cumsum(weight[order]), weight.sum() / 2)]]


def _divided(into: AffineMap, squared: np.ndarray) -> AffineMap:
    return into._replace(scale=into.scale / np.sqrt(squared)[:, None])
