"""Find the single values, and the whole individuals, that the model cannot have produced.

A value is judged by its residual given the row's other values, over the size of their residuals. A
row is judged by its radius once its wrong values are gone. Both are compared with simulations, and
Benjamini and Hochberg's (1995) rule keeps false discoveries rare.
"""

import itertools
from typing import NamedTuple

import numpy as np

from ...data.groups import PaddedGroups
from ..problem import Problem
from .normal import NormalLaw, tolerance

_FALSE_DISCOVERIES = 0.01
_TRIMMED = 0.1  # over √N: the most of a true population to cut off, which biases it by 0.2 errors
_TAIL = 0.02  # the share of the simulations from which their tail is extrapolated
_BEYOND_SEEN = (
    1.1  # times a size that simulations reach, so that equal counts are not split by blur
)
_MOST_WRONG = 1 / 3  # of a row's values; with more, it is the individual who is wrong
_USUAL = 0.95  # the share of the simulations that are within the usual radius
_ROWS = 512  # of a group: enough for a share of them


class Suspects(NamedTuple):
    values: np.ndarray  # ascending places among the data's values that are not missing
    individuals: np.ndarray  # ascending

    @classmethod
    def none(cls) -> Suspects:
        return cls(np.empty(0, int), np.empty(0, int))


class Screen:
    """The data of a `problem` beside `simulations` other than those that gave the `laws`."""

    def __init__(
        self, problem: Problem, laws: list[NormalLaw], simulations: list[np.ndarray]
    ) -> None:
        self._problem, self._laws, self._simulations = problem, laws, simulations

    def _blurred(self, blur: float, most: int | None) -> list[tuple[NormalLaw, np.ndarray]]:
        laws = [law._replace(extra=blur) for law in self._laws]
        pairs = zip(laws, self._simulations, strict=True)
        return [(law, law.measured(y[:, :most])) for law, y in pairs]

    def usual_share(self, blur: float) -> float:
        """That of the individuals who lie within the radius that holds 95% of the simulations."""
        inside = 0.0
        for groups, (law, x) in zip(self._problem.groups, self._blurred(blur, _ROWS), strict=True):
            data, counts = law.observed(groups.rows[:, :_ROWS]), groups.counts[:, :_ROWS]
            usual = np.quantile(np.vecdot(x, law.times_precision(x)), _USUAL, 1, keepdims=True)
            within = np.vecdot(data, law.times_precision(data)) <= usual
            inside += groups.sizes @ (np.vecdot(counts, within) / counts.sum(1))
        return inside / len(self._problem.data)

    def suspects(self, blur: float) -> Suspects:
        problem, blurred = self._problem, self._blurred(blur, None)
        simulated = [_Residuals.of(law, x) for law, x in blurred]
        observed = [
            _Residuals.of(law, law.observed(groups.rows))
            for groups, (law, _) in zip(problem.groups, blurred, strict=True)
        ]
        limit = self._limit([r.worst() for r in simulated], [r.worst() for r in observed])
        wrong, radii = [], []
        for groups, (law, _), residuals in zip(problem.groups, blurred, observed, strict=True):
            cells, rest = _peel(law, residuals, groups, limit)
            wrong.append(cells)
            radii.append(rest)
        limit = self._limit([_normal_radius(r.squared, r.width) for r in simulated], radii)
        first = problem.data.first_values()
        values, individuals = [], []
        for groups, cells, radius in zip(problem.groups, wrong, radii, strict=True):
            outside = (radius > limit) & (groups.counts > 0)
            group, row, column = np.nonzero(cells & ~outside[:, :, None])
            values.append(first[groups.members[group, row]] + column)
            individuals.append(groups.members[outside])
        return Suspects(np.sort(np.concatenate(values)), np.sort(np.concatenate(individuals)))

    def _limit(self, simulated: list[np.ndarray], observed: list[np.ndarray]) -> float:
        """The size of a statistic of rows, beyond which a row of data is a discovery.

        Beyond the simulations, their tail is taken to fall as a power (Hill, 1975). For a lighter
        tail, that errs towards keeping a row.
        """
        total, all_groups = len(self._problem.data), self._problem.groups
        weights = np.concatenate(
            [
                np.repeat(g.sizes / s.shape[1], s.shape[1])
                for g, s in zip(all_groups, simulated, strict=True)
            ]
        )
        null = np.concatenate([each.ravel() for each in simulated])
        start = max(np.quantile(null, 1 - _TAIL, weights=weights, method="inverted_cdf"), 1.0)
        index = weights @ np.log((null / start).clip(1)) / (_TAIL * total)
        ranks = np.arange(1, 1 + total)
        chances = np.minimum(_FALSE_DISCOVERIES * ranks / total, _TRIMMED / np.sqrt(total))
        limits = start * (_TAIL / chances) ** index * np.sqrt(tolerance(total))
        if self._problem.abrupt.size:  # no power foresees a rare class, but the simulations hold it
            seen = np.quantile(null, 1 - chances, weights=weights, method="inverted_cdf")
            limits = np.maximum(limits, seen * _BEYOND_SEEN)
        data = [each[g.counts > 0] for g, each in zip(all_groups, observed, strict=True)]
        beyond = np.flatnonzero(np.sort(np.concatenate(data))[::-1] > limits)
        return float(limits[beyond.max(initial=0)])


class _Residuals(NamedTuple):
    times_precision: np.ndarray  # (groups, rows, columns)
    diagonal: np.ndarray  # (groups, 1, columns), of the precision
    squared: np.ndarray  # (groups, rows): the radius
    width: np.ndarray  # (groups, 1)

    @classmethod
    def of(cls, law: NormalLaw, x: np.ndarray) -> _Residuals:
        product = law.times_precision(x)
        return cls(product, law.precision_diagonal(), np.vecdot(x, product), law.width)

    def largest(self) -> np.ndarray:
        """Each row's largest squared residual of one value, given the others."""
        return (self.times_precision**2 / self.diagonal).max(2)

    def worst(self) -> np.ndarray:
        """That residual, studentised. It is 0 for a row of one value."""
        largest = self.largest()
        return _studentised(largest, self.squared - largest, self.width - 1) * (self.width > 1)


def _studentised(squared: np.ndarray, rest: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """A residual over the RMS of the others, if that is above 1."""
    return np.sqrt(squared / (rest / freedom.clip(1)).clip(1))


def _normal_radius(squared: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Fisher's √(2χ²) − √(2d − 1), which is about standard normal for any number d of values."""
    return np.sqrt(2 * squared.clip(0)) - np.sqrt(2 * width - 1)


def _peel(
    law: NormalLaw, residuals: _Residuals, groups: PaddedGroups, limit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which values are wrong, and the `_normal_radius` of each row without them.

    Two wrong values mask each other. So the worst are taken out one after another, and all up to
    the last one beyond the `limit` are wrong (Rosner, 1983).
    """
    wrong, squared = np.zeros(groups.rows.shape, bool), residuals.squared.copy()
    group, row = np.nonzero((residuals.largest() > limit**2) & (groups.counts > 0))
    product, diagonal = residuals.times_precision[group, row], residuals.diagonal[group, 0]
    rest, width = squared[group, row], residuals.width[group, 0]
    removed = np.empty((len(row), 0, product.shape[1]))  # the precision is now P − removedᵀ removed
    for taken in itertools.count(1):
        sizes = product**2 / diagonal
        goes_on = (sizes.max(1) > limit**2) & (taken < width) & (taken - 1 < _MOST_WRONG * width)
        if not goes_on.any():
            break
        state = group, row, product, diagonal, rest, width, removed, sizes
        group, row, product, diagonal, rest, width, removed, sizes = (a[goes_on] for a in state)
        each, worst = np.arange(len(row)), sizes.argmax(1)
        # Leaving value k out takes one rank from the precision: P eₖ eₖᵀ P / Pₖₖ.
        column = law.precision_columns(group, worst)
        column -= np.einsum("rt,rtc->rc", removed[each, :, worst], removed)
        root = np.sqrt(diagonal[each, worst, None])
        column /= root
        product -= column * product[each, worst, None] / root
        rest, diagonal = rest - sizes[each, worst], (diagonal - column**2).clip(1e-12)
        diagonal[each, worst], removed = np.inf, np.concatenate([removed, column[:, None]], 1)
        beyond = _studentised(sizes[each, worst], rest, width - taken) > limit
        where = group[beyond], row[beyond]
        wrong[where], squared[where] = (
            np.isinf(diagonal[beyond]) & groups.real[where[0]],
            rest[beyond],
        )
    return wrong, _normal_radius(squared, residuals.width - wrong.sum(2))
