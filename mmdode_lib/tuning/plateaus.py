"""Look beyond a plateau. Near a bound, or in the wrong units, no local step can see its end."""

from contextlib import suppress

import numpy as np

from ..errors import SolverError
from ..method import Record
from ..objective import Evaluation
from .trust_region import Curvature, Descent, TrustRegion

_STRIDE, _MOST_STRIDES = 1.5, 12  # in units of a large move
_GROWTH = 4.0  # of the strides of a `Real` parameter, whose scale may be far off
_RISE = 0.02  # resolutions, below which a rise is noise
_MATTERS = 1.0  # resolutions
_FLAT = 0.1  # resolutions of curvature, below which a parameter may be on a plateau


def walk[Evaluated: Evaluation](
    evaluation: Evaluated, index: int, tolerance: float
) -> tuple[Evaluated, float]:
    """Walk both ways along one parameter, as long as the objective does not rise.

    Returns the best point, and the direction in which the objective became level, or 0.
    """
    enough = tolerance * evaluation.resolution + evaluation.jitter_along(index)
    best, plateau = evaluation, 0.0
    along = np.eye(len(best.free))[index] * best.scales
    growth = 1.0 if best.point.space.bounded[index] else _GROWTH
    for sign in -1.0, 1.0:
        last, change = evaluation, 0.0
        for k in range(_MOST_STRIDES):
            try:
                trial = last.at(last.free + _STRIDE * sign * along * growth**k)
            except SolverError:
                break
            if trial.value > best.value + max(enough, _RISE * evaluation.resolution):
                break
            best = trial if trial.value < best.value - enough else best
            before, change, last = change, abs(trial.value - last.value), trial
            if change <= min(before, enough):
                plateau = sign * (last.value < best.value + enough)
                break
    left_it = plateau * (best.free - evaluation.free)[index] < 0
    return best, 0.0 if left_it else plateau


def _flat(method: TrustRegion, evaluation: Evaluation, curvature: Curvature) -> list[int]:
    least = (method.shrinkage + _FLAT) * evaluation.resolution
    return np.flatnonzero(curvature.vectors**2 @ curvature.values < least).tolist()


def off_plateaus[Evaluated: Evaluation](
    method: TrustRegion, evaluation: Evaluated, curvature: Curvature
) -> Evaluated:
    """The best point of a walk along each parameter in which the `curvature` is flat."""
    for index in _flat(method, evaluation, curvature):
        evaluation = walk(evaluation, index, method.tolerance + method.shrinkage)[0]
    return evaluation


def to_plateaus_ends[Evaluated: Evaluation](
    method: TrustRegion, evaluation: Evaluated
) -> Evaluated:
    """Move each flat parameter back towards its start, until it matters.

    A spread that fewer data could not tell from 0 may have ended there, with other spreads making up
    for it. No walk along it alone would then gain, and its derivative would be all noise.
    """
    start = evaluation.objective.problem.start.free
    for index in _flat(method, evaluation, method.curvature(evaluation)):
        along, level = np.eye(len(start))[index], evaluation.value
        matters = _MATTERS * evaluation.resolution + evaluation.jitter_along(index)
        with suppress(SolverError):
            while abs(evaluation.value - level) < matters:
                stride = evaluation.scales[index]
                if abs(gap := start[index] - evaluation.free[index]) < stride:
                    break
                evaluation = evaluation.at(evaluation.free + np.sign(gap) * stride * along)
    return evaluation


def settle[Evaluated: Evaluation](
    method: TrustRegion, evaluation: Evaluated, record: Record
) -> Descent[Evaluated]:
    """Descend, look beyond any plateau, and descend again if that helped."""
    found = method.descend(evaluation, record)
    best = off_plateaus(method, found.evaluation, found.curvature)
    return found if best is found.evaluation else method.descend(best, record)
