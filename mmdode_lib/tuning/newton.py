"""The last steps to the minimum, by Newton's method on the observed Hessian."""

import numpy as np

from ..errors import SolverError
from ..method import Record
from ..objective import Draws, Evaluation
from ..parameters import Point
from ..uncertainty import Diagnostics, Linearisation, linearise, with_intervals
from .plateaus import walk
from .trust_region import Curvature, TrustRegion

_NEWTON = TrustRegion(tolerance=1e-7, steps=4)
_MOST_HESSIANS = 8
_CLOSE, _CONVERGED = 0.5, 1.0  # standard errors from the minimum: to stop, and to have converged
_LONG = 0.2  # a step in units, over which the quadratic model is in doubt
_VAGUE = 3.0  # a standard error on the log or logit scale, beyond which there may be a plateau
_LEVEL = 1e-4  # resolutions: a smaller change along a plateau is none


def finish(
    evaluation: Evaluation, record: Record, fewer: Draws | None
) -> tuple[Point, Diagnostics]:
    """The minimum near an `evaluation`, and its diagnostics. Profiles use the `fewer` draws."""
    held, plateau = np.zeros(len(evaluation.free), bool), np.zeros(len(evaluation.free))
    walked = ~evaluation.point.space.bounded
    for left in reversed(range(_MOST_HESSIANS)):
        try:
            local = linearise(evaluation, held)
        except SolverError as error:
            return evaluation.point, Diagnostics.of_edge(evaluation, error)
        held, long = local.held.copy(), abs(local.newton_step) > _LONG * local.units
        # Linearising a parameter that may as well be at its bound would blur all the others.
        vague = np.vecdot(local.inverse @ local.noise, local.inverse) > _VAGUE**2
        doubtful = np.flatnonzero((long | vague) & ~walked).tolist()
        if not left or (local.distance < _CLOSE and not long.any() and not doubtful):
            break
        for index in doubtful:
            noise = local.noise[index, index] ** 0.5 / evaluation.resolution
            evaluation, plateau[index] = walk(evaluation, index, noise if vague[index] else _LEVEL)
            held[index], walked[index] = plateau[index] != 0, True
        if not doubtful:
            evaluation = _NEWTON.descend(evaluation, record, _hessian(local)).evaluation
            if evaluation is local.evaluation and local.distance < _CLOSE:
                break
    diagnostics = with_intervals(local, _CONVERGED, plateau, fewer)
    if diagnostics.converged and not long.any():
        return evaluation.point.moved(evaluation.free + local.newton_step), diagnostics
    return evaluation.point, diagnostics


def _hessian(local: Linearisation) -> Curvature:
    vectors, lengths, _ = np.linalg.svd(local.root / local.units[:, None], full_matrices=False)
    return Curvature(lengths**-2.0, vectors, local.units)
