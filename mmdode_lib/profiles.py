"""Follow a weakly determined parameter until the data reject it.

A standard error on the log scale says nothing about a spread that may be zero. So the parameter
is moved, the others follow to their best values, and a score test says how far that may go.
"""

from contextlib import suppress

import numpy as np

from .descent import capped
from .errors import SolverError
from .objective import Evaluation
from .scores import gradient_variances

LEVELS = np.linspace(0, 4, 17)  # values of the test's z, at which a profile is kept
TO_THE_BOUND = 1000.0  # a move that takes a log or logit to the end of its range
_MOST_STRIDES = 16


def profile(
    evaluation: Evaluation, index: int, stride: float, inverse: np.ndarray, from_plateau: bool
) -> np.ndarray:
    """For each of `LEVELS`, the move of all unconstrained numbers at which z gets that high.

    `inverse` is that of the Hessian, and the sign of `stride` gives the direction.
    """
    origin, along = evaluation.point.free, np.eye(len(inverse))[index]
    if not from_plateau:
        inverse = inverse - np.outer(inverse[index], inverse[index]) / inverse[index, index]
    free, tangent = origin, along
    moves, scores, slopes = [0 * origin], [0.0], [0.0]
    with suppress(SolverError):
        for _ in range(40 if from_plateau else 0):
            ahead = evaluation.at(free + np.sign(stride) * along)
            if ahead.value > evaluation.value + 1e-2 * evaluation.resolution:
                break
            free = ahead.point.free
        for _ in range(_MOST_STRIDES):
            here = evaluation.at(free + stride * tangent)
            bend = (here.at(here.point.free + 1e-3 * along).gradient - here.gradient) / 1e-3
            tangent = along - capped(inverse @ bend, 4.0)
            sampling, simulation, _ = gradient_variances(here)
            slope = tangent @ here.gradient
            free = here.point.free - capped(inverse @ here.gradient, 1.0)
            score = np.sign(stride) * slope / np.sqrt(tangent @ (sampling + simulation) @ tangent)
            rise = here.value - evaluation.value - here.gradient @ inverse @ here.gradient / 2
            score = np.fmax(score, np.sqrt(max(rise, 0) / evaluation.resolution) / 2)
            stride = np.sign(stride) * np.clip(
                abs(stride) * 0.7 / max(score - scores[-1], 0.35), 0.1, 0.7
            )
            moves.append(free - origin)
            scores.append(score)
            slopes.append(abs(slope))
            rejected = scores[-1] - from_plateau * scores[1] > LEVELS[-1]
            level = not slopes[-1] > (0 if from_plateau else 0.05 * max(slopes))
            if rejected or level:
                break
    # On a plateau the data may push against the bound, which must not make it look certain.
    z = np.nan_to_num(scores) - (from_plateau and max([*scores, 0.0][1], 0.0))
    z = np.maximum.accumulate(z.clip(0)) + 1e-9 * np.arange(len(z))
    found = np.column_stack([np.interp(LEVELS, z, column) for column in np.transpose(moves)])
    found[z[-1] < LEVELS, index] = np.sign(stride) * TO_THE_BOUND
    return found
