"""Keep the labels that the start gave to the classes of a mixture.

A model with a fast and a slow class is the same model with the two exchanged, if the parameters can
express that. Of such twins, the one nearest to the start is the one that the user means.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
lazy from scipy.optimize import least_squares

from ..objective import Problem
from ..parameters import Point

_SAME = 1e-6  # a relative difference between two descriptions of a class
_MOST_TRIALS = 40  # in the search for a twin
_OF_WEIGHTS = 0.01  # times their distance: weights decide only between classes that start alike


def relabelled(problem: Problem, point: Point) -> Point:
    """The `point`, or a twin that is nearer to the start."""
    if point.space.weights.any() or not problem.classes(point):
        return point
    start = problem.start
    importance = np.where(_moves_weights(problem, start), _OF_WEIGHTS, 1.0) / start.scales(start)

    def distance(candidate: Point) -> float:
        return float(np.linalg.norm(importance * (candidate.free - start.free)))

    while True:
        nearest = min(_twins(problem, point), key=distance, default=point)
        if distance(nearest) >= distance(point) - np.sqrt(_SAME):
            return point
        point = nearest


def _moves_weights(problem: Problem, point: Point) -> np.ndarray:
    def weights(free: np.ndarray) -> np.ndarray:
        return np.concatenate([each[:, 0] for each in problem.classes(point.moved(free))])

    here = weights(point.free)
    return np.array([(weights(free) != here).any() for free in point.free + np.eye(point.size)])


def _twins(problem: Problem, point: Point) -> Iterator[Point]:
    """Those in which two classes of one draw have changed places."""
    for draw, table in enumerate(problem.classes(point)):
        if np.isfinite(table).any(2).all():  # or else some function cannot be compared
            for a, b in combinations(range(len(table)), 2):
                swapped = table.copy()
                swapped[[a, b]] = table[[b, a]]
                if twin := _described_by(swapped, draw, problem, point):
                    yield twin


def _described_by(target: np.ndarray, draw: int, problem: Problem, point: Point) -> Point | None:
    """A point at which the classes of that `draw` have the description `target`, if there is one."""
    known = np.isfinite(target)
    knee = abs(target[known]) / 10 + 1e-12 * np.median(abs(target[known])) + 1e-300

    def residuals(free: np.ndarray) -> np.ndarray:
        found = problem.classes(point.moved(free))[draw][known]
        return np.nan_to_num(np.arcsinh(found / knee) - np.arcsinh(target[known] / knee), nan=1e3)

    scales = point.scales(problem.start)
    found = least_squares(residuals, point.free, x_scale=scales, max_nfev=_MOST_TRIALS, gtol=1e-14)
    return point.moved(found.x) if abs(found.fun).max() < _SAME else None
