"""The covariance of an estimate, as the sandwich H⁻¹ (S + V) H⁻¹.

H is the Hessian of MMD², S the variance of its gradient over individuals, and V that over
independent scrambles of the simulations.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ..objective import Draws, Evaluation, Variances, unit_free_inverse
from .diagnostics import REJECTED, Diagnostics
from .profiles import LEVELS, TO_THE_BOUND, profile
from .solver_check import gradient_error

_SOLVER_ERROR = 1e-6  # relative; no estimate is called more exact than this
_NO_EFFECT = 1e-12  # of the resolution: a parameter that changes MMD² by less is as good as absent
_COLLINEAR = 1e-10  # an eigenvalue of the metric's correlations, below which it is rounding
_WEAK = 0.2  # a standard error on the log or logit scale beyond which it is no guide
_FIRST_STRIDE, _FROM_PLATEAU = 0.4, 0.35  # of a profile, on that scale


class Linearisation(NamedTuple):
    """MMD² to second order about an `evaluation`, in the parameters that are not `held`."""

    evaluation: Evaluation
    held: np.ndarray
    null_space: np.ndarray
    units: np.ndarray
    root: np.ndarray  # R with R Rᵀ = H⁻¹
    variances: Variances
    gradient: np.ndarray

    @property
    def inverse(self) -> np.ndarray:
        return self.root @ self.root.T

    @property
    def noise(self) -> np.ndarray:
        """S + V."""
        return self.variances.sampling + self.variances.simulation

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.vecdot(self.inverse @ self.noise, self.inverse).clip(0))

    @property
    def weak(self) -> np.ndarray:
        """The parameters whose standard error is no guide, so that they need a profile."""
        return (self.errors > _WEAK) & self.evaluation.point.space.bounded

    @property
    def newton_step(self) -> np.ndarray:
        return -self.inverse @ self.gradient

    @property
    def distance(self) -> float:
        """To the minimum, in standard errors, along the worst of the Hessian's axes."""
        spread = np.sqrt(np.vecdot(self.root.T @ self.noise, self.root.T).clip(0))
        floor = _SOLVER_ERROR / abs(self.root / self.units[:, None]).max(0, initial=1e-300)
        return (abs(self.gradient @ self.root) / (spread + floor)).max(initial=0)


def linearise(evaluation: Evaluation, held: np.ndarray) -> Linearisation:
    """A bounded parameter that has next to no effect is held too. Raises at an edge of the model."""
    metric = evaluation.metric()
    units = evaluation.units(metric)
    metric = metric * units * units[:, None]
    effect = np.diag(metric)
    live = ~held & (effect > _NO_EFFECT * evaluation.resolution)
    held = held | (~live & (effect > 0) & evaluation.point.space.bounded)
    basis, null_space = _directions(metric, live)
    root = _inverse_root(evaluation, basis * units[:, None], units)
    variances, gradient = evaluation.variances, evaluation.gradient
    return Linearisation(evaluation, held, null_space, units, root, variances, gradient)


def rejects_gradient(evaluation: Evaluation) -> bool:
    """Whether the point is too far from the minimum for chance: a score test, gᵀ(S + V)⁻¹g ~ χ²."""
    noise = evaluation.variances.sampling + evaluation.variances.simulation
    gradient = evaluation.gradient
    statistic = gradient @ unit_free_inverse(noise, _COLLINEAR) @ gradient
    return bool(special.chdtrc(len(gradient), statistic) < REJECTED)


def with_intervals(
    local: Linearisation,
    tolerance: float,
    plateau: np.ndarray | None = None,
    fewer: Draws | None = None,
) -> Diagnostics:
    """The diagnostics of a point, which has converged within `tolerance` standard errors.

    `plateau` is the direction, if known, in which each held parameter leaves MMD² level. Profiles
    take many evaluations, so they use the `fewer` draws if there are any.
    """
    converged = bool(local.distance < tolerance)
    reason = f"the minimum is {local.distance:.2g} standard errors away"
    reason = reason if converged else f"{reason}, or further"
    found = Diagnostics.of_fit(local.evaluation, converged, reason)
    if found.converged:
        inverse, (sampling, simulation, found.freedom) = local.inverse, local.variances
        found.simulation = inverse @ simulation @ inverse
        found.covariance = inverse @ sampling @ inverse + found.simulation
        found.covariance += np.diag((_SOLVER_ERROR * local.units) ** 2)
        found.null_space, found.units, found.held = local.null_space, local.units, local.held
        _add_profiles(found, local, 0 * local.units if plateau is None else plateau, fewer)
        _allow_for_solver(found, -inverse @ gradient_error(local.evaluation))
    return found


def _directions(metric: np.ndarray, live: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns: moves that change the model by 1 in the metric, weakest first; and its null space."""
    scale = np.sqrt(np.diag(metric)[live])
    values, vectors = np.linalg.eigh(metric[np.ix_(live, live)] / scale / scale[:, None])
    moves = np.zeros((len(live), len(values)))
    moves[live] = vectors / scale[:, None]
    seen = values > _COLLINEAR
    null_space = np.linalg.qr(np.hstack([moves[:, ~seen], np.eye(len(live))[:, ~live]])).Q
    basis = moves[:, seen] / np.sqrt(values[seen])
    basis -= null_space @ (null_space.T @ basis)
    axes, lengths, _ = np.linalg.svd(basis, full_matrices=False)
    return axes * lengths, null_space


def _inverse_root(evaluation: Evaluation, basis: np.ndarray, units: np.ndarray) -> np.ndarray:
    """R with R Rᵀ = H⁻¹, within the span of the `basis`."""
    values, vectors = np.linalg.eigh(evaluation.hessian(basis, units), "U")
    return basis @ vectors / np.sqrt(np.maximum(abs(values), 1e-12 * abs(values).max(initial=0)))


def _add_profiles(
    found: Diagnostics, local: Linearisation, plateau: np.ndarray, fewer: Draws | None
) -> None:
    """Both ways from each weak or held parameter. The others' errors grow by what a held one hides."""
    evaluation, errors, profiles = local.evaluation, found.errors, []
    weak = local.weak & found.identifiable
    if fewer and (weak | found.held).any():
        evaluation = evaluation.on(fewer)
    for index in np.flatnonzero(weak).tolist():
        for sign in -1.0, 1.0:
            stride = sign * min(errors[index], _FIRST_STRIDE)
            profiles.append(profile(evaluation, index, stride, local.inverse, from_plateau=False))
    for index in np.flatnonzero(found.held).tolist():
        inwards = -plateau[index] or -np.sign(evaluation.free[index]) or 1.0
        stride = _FROM_PLATEAU * inwards
        profiles.append(profile(evaluation, index, stride, local.inverse, from_plateau=True))
        hidden = profiles[-1][np.searchsorted(LEVELS, 1)] * ~found.held
        found.covariance += np.outer(hidden, hidden)
        outwards = -inwards * TO_THE_BOUND * np.eye(len(errors))[index]
        profiles.append(np.tile(outwards, (len(LEVELS), 1)))
    found.profiles = np.reshape(profiles, (-1, len(LEVELS), len(errors)))


def _allow_for_solver(found: Diagnostics, move: np.ndarray) -> None:
    """Count as error the `move` that a tighter solver would make, and say how large it is."""
    found.solver_error = float(abs(move @ unit_free_inverse(found.covariance, 1e-15) @ move) ** 0.5)
    found.covariance += np.nan_to_num(np.outer(move, move))
