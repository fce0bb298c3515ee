"""Natural-gradient steps inside a trust region, with the metric as a matrix or only as products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .errors import SolverError
from .model import choose_forward
from .objective import Evaluation, Objective
from .parameters import Point
from .problem import Draws, Problem

Record = Callable[[Evaluation], None]
MOST_DENSE = 200  # parameters
_DAMPINGS = np.geomspace(1, 1e14, 85)[:, None]


def choose_path(problem: Problem, natural: bool) -> str:
    """The cheapest way to a gradient, and if `natural` to the metric too, that the user allows."""
    blueprint, count = problem.solver(problem.plans[0])[0], len(problem.start.free)
    if not natural or problem.gradient != "auto":
        return "forward" if choose_forward(problem.gradient, count, blueprint) else "adjoint"
    if count > MOST_DENSE:
        return "adjoint"
    cells = max(plan.times.shape[1] for plan in problem.plans) * len(blueprint.observed)
    return "rows" if 4 * cells + 6 < count and not blueprint.obstacle else "forward"


def evaluate(objective: Objective, draws: Draws, point: Point) -> Evaluation:
    """An evaluation from which to `descend`."""
    return Evaluation(objective, draws, point, choose_path(draws.problem, natural=True))


def sizes(problem: Problem, free: np.ndarray) -> np.ndarray:
    """A large move of each unconstrained number: 1, or the size of a `Real` parameter."""
    start = abs(problem.start.free)
    return np.where(problem.model.space.linear, np.maximum(abs(free), start + (start == 0)), 1.0)


def units(evaluation: Evaluation, metric: np.ndarray) -> np.ndarray:
    """As `sizes`, but for a `Real` no larger than the move that changes the model outright."""
    problem = evaluation.draws.problem
    spread = evaluation.resolution * evaluation.objective.individuals
    size = sizes(problem, evaluation.point.free)
    outright = np.sqrt(spread / (abs(np.diag(metric)) + 1e-300))
    return np.where(problem.model.space.linear, np.minimum(3 * size, outright), 1.0)


def capped(move: np.ndarray, most: float) -> np.ndarray:
    """`move`, shortened so that no number changes by more than `most`."""
    return move / max(1.0, abs(move).max() / most)


class Curvature(NamedTuple):
    """Eigenvalues and eigenvectors of the Hessian's stand-in, for moves measured in `units`."""

    values: np.ndarray
    vectors: np.ndarray
    units: np.ndarray

    def step(self, gradient: np.ndarray, radius: float, damping: float) -> tuple[np.ndarray, float]:
        """The least damped Levenberg–Marquardt step within `radius`, and the gain it predicts."""
        slopes = (gradient * self.units) @ self.vectors
        least = damping * self.values.max(initial=0) + 1e-14 * np.linalg.norm(slopes) / radius
        steps = -slopes / (self.values + (least + 1e-300) * _DAMPINGS)
        step = steps[min(len(steps) - 1, (np.vecdot(steps, steps) > radius**2).sum())]
        return self.units * (self.vectors @ step), -step @ (slopes + self.values * step / 2)


def dense(metric: np.ndarray, unit: np.ndarray) -> Curvature:
    values, vectors = np.linalg.eigh(2 * metric * unit * unit[:, None])
    return Curvature(values, vectors, unit)


def krylov(
    multiply: Callable[[np.ndarray], np.ndarray], gradient: np.ndarray, unit: np.ndarray,
    damping: float, tolerance: float, most: int,
) -> Curvature:  # fmt: skip
    """Conjugate gradients in Lanczos's form, whose products serve for any larger damping too.

    It stops when the step with `damping`, a share of the curvature along the gradient, leaves a
    relative residual below `tolerance`.
    """
    basis, matrix, vector = np.empty((0, len(gradient))), np.zeros((most, most)), gradient * unit
    for k in range(min(most, len(gradient))):
        basis = np.vstack([basis, vector / (np.linalg.norm(vector) or 1.0)])
        vector = 2 * unit * multiply(unit * basis[k])
        matrix[k, : k + 1] = basis @ vector
        for _ in range(2):  # once is not enough to stay orthogonal in floating point
            vector = vector - basis @ vector @ basis
        values, vectors = np.linalg.eigh(matrix[: k + 1, : k + 1])
        shift = 1j * damping * np.linalg.norm(values * vectors[0])  # safe for either sign of values
        last = vectors[k] @ (vectors[0] / (values + shift + 1e-300))
        if not abs(last) * np.linalg.norm(vector) > tolerance:
            break
    return Curvature(values, basis.T @ vectors, unit)


def gauss_newton(evaluation: Evaluation, damping: float = 0.0) -> Curvature:
    """Twice the metric, which is the Hessian of MMD² where the model fits."""
    if evaluation.path == "adjoint":
        unit = sizes(evaluation.draws.problem, evaluation.point.free)
        found = krylov(evaluation.times_metric, evaluation.gradient, unit, damping, 1e-2, 16)
    else:
        metric = evaluation.metric()
        found = dense(metric, units(evaluation, metric))
    return found._replace(values=abs(found.values))


class Descent(NamedTuple):
    evaluation: Evaluation
    curvature: Curvature
    settled: bool
    radius: float


def descend(
    evaluation: Evaluation, tolerance: float, steps: int, record: Record, damping: float = 1e-10,
    curvature: Curvature | None = None, radius: float = 1.0, longest: float = 1.0,
    inertia: float = 0.0,
) -> Descent:  # fmt: skip
    """Step until the predicted gain is under `tolerance` times the objective's resolution.

    A step that raises the objective or cannot be solved is rejected. The metric is computed again
    after each long step, unless a `curvature` is given. `inertia` resolutions are added to it, so
    that a parameter which this objective cannot resolve stays where it is.
    """
    frozen, found, stale = curvature is not None, curvature, False
    for _ in range(steps):
        enough = tolerance * evaluation.resolution
        if found and stale and found.step(evaluation.gradient, longest, damping)[1] < enough:
            return Descent(evaluation, found, True, radius)
        if not found or stale:
            found, stale = gauss_newton(evaluation, damping), False
            found = found._replace(values=found.values + inertia * evaluation.resolution)
        step, gain = found.step(evaluation.gradient, radius, damping)
        if not gain > enough:
            return Descent(evaluation, found, True, radius)
        length = float(np.linalg.norm(step / found.units))
        try:
            trial = evaluation.at(evaluation.point.free + step)
            ratio = (evaluation.value - trial.value) / gain
            if ratio > 0:
                trial.gradient  # noqa: B018  (a point without a gradient is rejected too)
        except SolverError:
            ratio = -1.0
        if ratio > 0:
            evaluation = trial
            stale = not frozen and (length > 0.03 or evaluation.path == "adjoint")
        record(evaluation)
        radius = length / 3 if ratio < 0.25 else min(longest, radius * (2 if ratio > 0.6 else 1))
    assert found
    return Descent(evaluation, found, False, radius)


def probe(evaluation: Evaluation, index: int, tolerance: float) -> tuple[Evaluation, float]:
    """Walk both ways along one parameter, as long as the objective does not rise.

    Near a bound, or in the wrong units, it is so flat that no local step can tell a minimum from a plateau.
    Returns the best point, and the direction in which the objective never rose, or 0.
    """
    enough, best, plateau = tolerance * evaluation.resolution, evaluation, 0.0
    along = np.eye(len(best.point.free))[index] * sizes(best.draws.problem, best.point.free)
    growth = 1.0 if best.point.space.bounded[index] else 4.0
    for sign in -1.0, 1.0:
        last, change, stride = evaluation, 0.0, 1.5 * sign * along
        for k in range(12):
            try:
                trial = last.at(last.point.free + stride * growth**k)
            except SolverError:
                break
            if trial.value > best.value + max(enough, 0.02 * evaluation.resolution):
                break
            best = trial if trial.value < best.value - enough else best
            before, change, last = change, abs(trial.value - last.value), trial
            if change <= min(before, enough):
                plateau = sign * (last.value < best.value + enough)
                break
    return best, plateau * (plateau * (best.point.free - evaluation.point.free)[index] >= 0)
