"""Follow a weakly determined parameter until the data reject it.

A standard error on the log scale says nothing about a spread that may be zero. So the parameter
is moved, the others follow to their best values, and a score test says how far that may go.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..errors import SolverError
from ..method import capped
from ..objective import Evaluation

LEVELS = np.linspace(0, 4, 17)  # values of the test's z, at which a profile is kept
TO_THE_BOUND = 1000.0  # a move that takes a log or logit to the end of its range
_MOST_STRIDES, _WIDEST_PLATEAU = 16, 40
_STRIDES = 0.1, 0.7  # the shortest and longest; each aims to raise z by the second
_LEVEL = 0.05  # of its steepest slope, below which a profile has levelled off
_OFF_COURSE = 16  # resolutions that the others could gain: they are four standard errors off


class _Station(NamedTuple):
    free: np.ndarray  # with the other parameters at their best
    tangent: np.ndarray  # how all move with the profiled one
    slope: float  # of MMD² along the tangent
    z: float


def profile(
    evaluation: Evaluation, index: int, stride: float, inverse: np.ndarray, from_plateau: bool
) -> np.ndarray:
    """For each of `LEVELS`, the move of all unconstrained numbers at which z gets that high.

    `inverse` is that of the Hessian, and the sign of `stride` gives the direction.
    """
    sign, along = np.sign(stride), np.eye(len(inverse))[index]
    if not from_plateau:  # on a plateau, the parameter is held already
        inverse = inverse - np.outer(inverse[index], inverse[index]) / inverse[index, index]
    stations = [_Station(evaluation.free, along, 0.0, 0.0)]
    with suppress(SolverError):
        free = _end_of_plateau(evaluation, index, sign) if from_plateau else evaluation.free
        for _ in range(_MOST_STRIDES):
            ahead = evaluation.at(free + stride * stations[-1].tangent)
            station = _station(evaluation, ahead, along, sign, inverse)
            if ahead.is_abrupt and _is_lost(evaluation, ahead, station, inverse):
                break
            stations.append(station)
            free, gain = stations[-1].free, stations[-1].z - stations[-2].z
            stride = sign * np.clip(
                abs(stride) * _STRIDES[1] / max(gain, _STRIDES[1] / 2), *_STRIDES
            )
            rejected = stations[-1].z - from_plateau * stations[1].z > LEVELS[-1]
            steepest = 0 if from_plateau else max(station.slope for station in stations)
            if rejected or not stations[-1].slope > _LEVEL * steepest:
                break
    z = np.nan_to_num([station.z for station in stations])
    if from_plateau and len(z) > 1:  # the data may push against the bound, which is no certainty
        z -= max(z[1], 0.0)
    z = np.maximum.accumulate(z.clip(0)) + 1e-9 * np.arange(len(z))
    moves = np.array([station.free for station in stations]) - evaluation.free
    found = np.column_stack([np.interp(LEVELS, z, column) for column in moves.T])
    found[z[-1] < LEVELS, index] = sign * TO_THE_BOUND
    return found


def _end_of_plateau(evaluation: Evaluation, index: int, sign: float) -> np.ndarray:
    """The last point before MMD² begins to rise."""
    free, step = evaluation.free, sign * np.eye(len(evaluation.free))[index]
    level = evaluation.value + 1e-2 * evaluation.resolution + evaluation.jitter_along(index)
    for _ in range(_WIDEST_PLATEAU):
        if evaluation.at(free + step).value > level:
            break
        free = free + step
    return free


def _station(
    origin: Evaluation, here: Evaluation, along: np.ndarray, sign: float, inverse: np.ndarray
) -> _Station:
    """The score test's z, or half of the z that the rise of MMD² suggests if that is larger."""
    tangent = along - capped(inverse @ here.hessian_row(along), 4.0)
    slope = tangent @ here.gradient
    score = sign * slope / np.sqrt(here.slope_variance(tangent, origin))
    rise = here.value - origin.value - here.gradient @ inverse @ here.gradient / 2
    z = np.fmax(score, np.sqrt(max(rise - here.jitter, 0) / origin.resolution) / 2)
    return _Station(here.free - capped(inverse @ here.gradient, 1.0), tangent, abs(slope), z)


def _is_lost(origin: Evaluation, here: Evaluation, station: _Station, inverse: np.ndarray) -> bool:
    """Whether the other parameters are far from their best, and a Newton step does not bring them near.

    A Hessian from differences is noisy, and may lead out of a narrow valley. Nothing is then known
    against the values further on, so the interval reaches the bound.
    """
    promised = here.gradient @ inverse @ here.gradient / 2
    if promised < _OFF_COURSE * origin.resolution + here.jitter:
        return False
    return here.value - here.at(station.free).value < promised / 2
