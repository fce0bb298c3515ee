"""The last steps to the minimum, by Newton's method on the objective's own Hessian."""

from contextlib import suppress

import numpy as np

from ..errors import SolverError
from ..method import Record
from ..objective import Draws, Evaluation, LearnedEvaluation
from ..parameters import Point
from ..uncertainty import Diagnostics, Linearisation, linearise, with_intervals
from .more_draws import with_more_draws
from .plateaus import walk
from .trust_region import Curvature, TrustRegion

_NEWTON = TrustRegion(tolerance=1e-3, steps=4)
_POLISH = TrustRegion(tolerance=0.2, steps=12, shrinkage=0.2)
_MOST_HESSIANS = 8
_CLOSE, _CONVERGED = 0.5, 1.0  # standard errors from the minimum: to stop, and to have converged
_IF_ABRUPT = 2.0, 3.0  # the same, where each point's gradient has an error of its own
_LONG = 0.2  # a step in units, over which the quadratic model is in doubt
_VAGUE = 3.0  # a standard error on the log or logit scale, beyond which there may be a plateau
_LEVEL = 1e-4  # resolutions: a smaller change along a plateau is none


def finish(
    evaluation: Evaluation, record: Record, fewer: Draws | None, rng: np.random.Generator
) -> tuple[Point, Diagnostics]:
    """The minimum near an `evaluation`, and its diagnostics. Profiles use the `fewer` draws."""
    held, plateau = np.zeros(len(evaluation.free), bool), np.zeros(len(evaluation.free))
    close, converged = _IF_ABRUPT if evaluation.is_abrupt else (_CLOSE, _CONVERGED)
    walked = ~evaluation.point.space.bounded
    for left in reversed(range(_MOST_HESSIANS)):
        try:
            local = linearise(evaluation, held)
        except SolverError as error:
            return evaluation.point, Diagnostics.of_edge(evaluation, error)
        held, long = local.held.copy(), abs(local.newton_step) > _LONG * local.units
        # Linearising a parameter that may as well be at its bound would blur all the others.
        vague = local.errors > _VAGUE
        # Values that jitter cannot overrule a small standard error.
        may_be_level = local.weak | ~np.isin(range(len(held)), evaluation.objective.problem.abrupt)
        doubtful = np.flatnonzero((long & may_be_level | vague) & ~walked).tolist()
        # Fresh simulations can end the way, unless a profile is to set out from here.
        can_simulate = isinstance(evaluation, LearnedEvaluation) and not (local.weak | held).any()
        can_simulate = can_simulate and is_straight(evaluation, local.newton_step, local.units)
        is_close = (local.distance < close or can_simulate) and not long.any()
        if not left or (is_close and not doubtful):
            break
        for index in doubtful:
            noise = local.noise[index, index] ** 0.5 / evaluation.resolution
            evaluation, plateau[index] = walk(evaluation, index, noise if vague[index] else _LEVEL)
            held[index], walked[index] = plateau[index] != 0, True
        if not doubtful:
            evaluation = _NEWTON.descend(evaluation, record, _hessian(local)).evaluation
            evaluation = _polished(evaluation, held, record)
            if evaluation is local.evaluation and local.distance < close:
                break
    step = local.newton_step
    # Along a direction that noisy differences cannot see, each further step would be a leap.
    is_blind = evaluation.is_abrupt and (vague & local.weak).any()
    if isinstance(evaluation, LearnedEvaluation) and not (long.any() or is_blind):
        local, step = with_more_draws(local, evaluation, rng)
    diagnostics = with_intervals(local, converged, plateau, fewer)
    if not diagnostics.converged or long.any():
        return evaluation.point, diagnostics
    if diagnostics.null_space.size:  # it turns as the point moves, and must hold at the estimate
        with suppress(SolverError):
            moved = evaluation.at(evaluation.free + step)
            diagnostics.null_space = linearise(moved, held).null_space
    return evaluation.point.moved(evaluation.free + step), diagnostics


def is_straight(
    evaluation: Evaluation, step: np.ndarray, units: np.ndarray, allowed: float = 0.0
) -> bool:
    """Whether a `step` is so short that it needs no trial.

    A step δ in a log misses by about δ² what it aims at. That must change MMD² by less than what is
    `allowed`, or than half a standard error does.
    """
    miss = step**2 / units
    harm = abs(miss) @ abs(evaluation.metric()) @ abs(miss)
    return abs(step / units).max() < _LONG and harm < max(allowed, evaluation.resolution / 4)


def _polished(evaluation: Evaluation, held: np.ndarray, record: Record) -> Evaluation:
    """With the smooth parameters at their best, if a step of them all was too rough a guide.

    Under a wrong model, the jitter of a pairwise kernel is many resolutions, and hides a step uphill.
    """
    smooth = np.setdiff1d(np.flatnonzero(~held), evaluation.objective.problem.abrupt)
    if not (evaluation.is_abrupt and smooth.size) or isinstance(evaluation, LearnedEvaluation):
        return evaluation
    return _POLISH._replace(smooth=smooth).descend(evaluation, record).evaluation


def _hessian(local: Linearisation) -> Curvature:
    vectors, lengths, _ = np.linalg.svd(local.root / local.units[:, None], full_matrices=False)
    return Curvature(lengths**-2.0, vectors, local.units)
