"""Whether a fit has converged, and how uncertain it is.

The covariance is the sandwich H⁻¹ (S + V) H⁻¹. H is the observed Hessian of MMD², S the variance
of its gradient over individuals, and V that over independent scrambles of the simulations.
"""

from dataclasses import dataclass, field

import numpy as np

from .descent import Curvature, Record, descend, probe, units
from .errors import SolverError
from .frames import data_frames, distance_from_data
from .objective import Evaluation
from .outliers import set_aside
from .parameters import Point
from .problem import Draws
from .profiles import LEVELS, TO_THE_BOUND, profile
from .ranks import rank_misfit
from .scores import SCRAMBLES, gradient_by_scramble, gradient_variances
from .solver_check import gradient_error

PLAIN_MISFIT = 5  # times its sampling noise, beyond which MMD² says that the model is wrong
_FAR = 2.0  # times the distance between two rows of the data
_SOLVER_ERROR = 1e-6  # relative; no estimate is called more exact than this
_ROUGH = 0.2  # a relative error of the Hessian, from simulation, that is too large to ignore
_WEAK = 0.2  # a standard error on the log or logit scale beyond which it is no guide
_VAGUE = 3.0  # and one beyond which the parameter may lie on a plateau


def _nothing() -> np.ndarray:
    return np.empty((0, 0))


@dataclass
class Verdict:
    """All on the unconstrained scale. Without a `covariance`, a fit has no intervals."""

    converged: bool
    reason: str
    mmd2: float = np.nan
    misfit: float = np.nan
    covariance: np.ndarray = field(default_factory=_nothing)
    simulation: np.ndarray = field(default_factory=_nothing)  # its part from the simulations
    blind: np.ndarray = field(default_factory=_nothing)  # columns: moves that change nothing
    units: np.ndarray = field(default_factory=_nothing)
    held: np.ndarray = field(default_factory=_nothing)  # which numbers lie on a plateau
    freedom: np.ndarray = field(default_factory=_nothing)  # degrees of it in S and in V
    profiles: np.ndarray = field(default_factory=_nothing)  # (profiles, levels, parameters)
    outliers: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    rivals: np.ndarray = field(default_factory=_nothing)  # rows: other minima that fit as well
    solver_error: float = 0.0  # how far a tighter solver would move it, in standard errors


def judge(evaluation: Evaluation, converged: bool, reason: str) -> Verdict:
    """A verdict without intervals, which overrules `converged` if the model is far from the data."""
    problem = evaluation.draws.problem
    distance = distance_from_data(evaluation.draws, evaluation.solved, data_frames(problem))
    if distance > _FAR:
        converged = False
        reason = (
            f"the model does not come near the data: it stays {distance:.3g} times as far from "
            "them as they are from each other. Check units, `observe` and the start"
        )
    outliers = set_aside(evaluation.objective.stacks, len(problem.data))
    misfit = max(evaluation.misfit(), rank_misfit(evaluation))
    return Verdict(converged, reason, evaluation.mmd2, misfit, outliers=outliers)


def examine(
    evaluation: Evaluation, record: Record | None, fewer: Draws | None = None
) -> tuple[Point, Verdict]:
    """Assess a point near the minimum. With `record`, first go there by Newton's method.

    Profiles take many evaluations, so they use the `fewer` draws if there are any.
    """
    held = np.zeros(len(evaluation.point.free), bool)
    plateau = np.zeros(len(held))
    probed, rounds = ~evaluation.point.space.bounded, 8 if record else 1
    for left in reversed(range(rounds)):
        try:
            basis, blind, unit = _directions(evaluation, held)
            roots = _inverse_root(evaluation, basis, unit)
        except SolverError as error:
            return evaluation.point, judge(evaluation, False, f"it ended at an edge. {error}"[:-1])
        sampling, simulation, freedom = gradient_variances(evaluation)
        inverse = roots @ roots.T
        step = -inverse @ evaluation.gradient
        spread = np.sqrt(np.vecdot(roots.T @ (sampling + simulation), roots.T).clip(0))
        floor = _SOLVER_ERROR / abs(roots / unit[:, None]).max(0, initial=1e-300)
        distance = (abs(evaluation.gradient @ roots) / (spread + floor)).max(initial=0)
        long = abs(step) > 0.2 * unit
        # Linearising a parameter that may as well be at its bound would blur all the others.
        vague = np.vecdot(inverse @ (sampling + simulation), inverse) > _VAGUE**2
        doubtful = np.flatnonzero((long | vague) & ~probed)
        if not left or not record or (distance < 0.5 and not long.any() and not len(doubtful)):
            break
        for index in doubtful.tolist():
            noise = (sampling + simulation)[index, index] ** 0.5 / evaluation.resolution
            evaluation, plateau[index] = probe(evaluation, index, noise if vague[index] else 1e-4)
            held[index], probed[index] = plateau[index] != 0, True
        if len(doubtful):
            continue
        vectors, lengths, _ = np.linalg.svd(roots / unit[:, None], full_matrices=False)
        before, newton = evaluation, Curvature(lengths**-2.0, vectors, unit)
        evaluation = descend(evaluation, 1e-7, 4, record, curvature=newton).evaluation
        if evaluation is before and distance < 0.5:
            break

    converged = bool(distance < (1 if record else 3))
    reason = f"the minimum is {distance:.2g} standard errors away"
    verdict = judge(evaluation, converged, reason if converged else f"{reason}, or further")
    point = evaluation.point
    if verdict.converged:
        verdict.simulation = inverse @ simulation @ inverse
        verdict.covariance = inverse @ sampling @ inverse + verdict.simulation
        verdict.covariance += np.diag((_SOLVER_ERROR * unit) ** 2)
        verdict.blind, verdict.units, verdict.held, verdict.freedom = blind, unit, held, freedom
        verdict.profiles = _profiles(evaluation, fewer, verdict, inverse, plateau)
        if record and not long.any():
            point = point.moved(point.free + step)
        elif not record:  # the distance left to the minimum is error too
            verdict.covariance += np.outer(step, step)
        _allow_for_solver(verdict, -inverse @ gradient_error(evaluation))
    return point, verdict


def _allow_for_solver(verdict: Verdict, move: np.ndarray) -> None:
    """Count as error the `move` that a tighter solver would make, and say how large it is."""
    errors = np.sqrt(np.diag(verdict.covariance))
    correlation = verdict.covariance / errors / errors[:, None]
    inverse = np.linalg.pinv(correlation, hermitian=True)
    verdict.solver_error = float(np.sqrt(abs(move / errors @ inverse @ (move / errors))))
    verdict.covariance += np.nan_to_num(np.outer(move, move))


def _profiles(
    evaluation: Evaluation, fewer: Draws | None, verdict: Verdict, inverse: np.ndarray,
    plateau: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Both ways from each weak or held parameter. The others' errors grow by what a held one hides."""
    found, errors = [], np.sqrt(np.diag(verdict.covariance))
    weak = (errors > _WEAK) & (abs(verdict.blind).sum(1) < 1e-4) & evaluation.point.space.bounded
    if fewer and (weak | verdict.held).any():
        evaluation = Evaluation(evaluation.objective, fewer, evaluation.point, evaluation.path)
    for index in np.flatnonzero(weak).tolist():
        for sign in -1.0, 1.0:
            found.append(profile(evaluation, index, sign * min(errors[index], 0.4), inverse, False))
    for index in np.flatnonzero(verdict.held).tolist():
        sign = -plateau[index] or -np.sign(evaluation.point.free[index]) or 1.0
        found.append(profile(evaluation, index, 0.35 * sign, inverse, True))
        hidden = found[-1][np.searchsorted(LEVELS, 1)] * ~verdict.held
        verdict.covariance += np.outer(hidden, hidden)
        found.append(np.outer(LEVELS >= 0, np.eye(len(errors))[index]) * -sign * TO_THE_BOUND)
    return np.reshape(found, (-1, len(LEVELS), len(errors)))


def _directions(evaluation: Evaluation, held: np.ndarray) -> tuple[np.ndarray, ...]:
    """Moves that change the model by 1 in the metric, weakest first, and those that never do."""
    metric = evaluation.metric()
    unit = units(evaluation, metric)
    metric = metric * unit * unit[:, None]
    reach = np.diag(metric)
    live = ~held & (reach > 1e-12 * evaluation.resolution)
    held |= ~live & (reach > 0) & evaluation.point.space.bounded
    scale = np.sqrt(reach[live])
    values, vectors = np.linalg.eigh(metric[np.ix_(live, live)] / scale / scale[:, None])
    moves = np.zeros((len(unit), len(values)))
    moves[live] = vectors / scale[:, None]
    seen = values > 1e-10
    blind = np.linalg.qr(np.hstack([moves[:, ~seen], np.eye(len(unit))[:, ~live]])).Q
    basis = moves[:, seen] / np.sqrt(values[seen])
    basis -= blind @ (blind.T @ basis)
    axes, lengths, _ = np.linalg.svd(basis, full_matrices=False)
    return axes * lengths * unit[:, None], blind, unit


def _inverse_root(evaluation: Evaluation, basis: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """R with R Rᵀ = H⁻¹, from differences of the gradient along the `basis`."""
    changes, before = [], gradient_by_scramble(evaluation)
    for direction in basis.T:
        length = abs(direction / unit).max()
        h = np.clip(0.3 * np.sqrt(evaluation.resolution), 1e-5 / length, 2e-3 / length)
        moved = evaluation.at(evaluation.point.free + h * direction)
        changes.append((gradient_by_scramble(moved) - before) @ basis / h)
    versions = np.reshape(changes, (len(changes), SCRAMBLES, len(changes))).transpose(1, 2, 0)
    hessian, noise = versions.mean(0), versions.var(0, ddof=1) / SCRAMBLES
    if (np.sqrt(np.diag(noise)) > _ROUGH * abs(np.diag(hessian))).any():
        # Where a few paths are very sensitive, as between two stable states, MMD² on fixed draws
        # is rough. Keep only as much of the departure from twice the metric as stands out.
        expected = 2 * basis.T @ evaluation.metric(unbiased=True) @ basis
        departure = hessian - expected
        hessian = expected + departure * (1 - 4 * noise / (departure**2 + 1e-300)).clip(0)
    # A step along a weak direction climbs out of a curved valley, so each cross term is taken
    # from the step along the stronger of its two directions.
    values, vectors = np.linalg.eigh(hessian, "U")
    return basis @ vectors / np.sqrt(np.maximum(abs(values), 1e-12 * abs(values).max(initial=0)))
