"""Natural-gradient steps inside a trust region: Levenberg and Marquardt's method, with H ≈ 2F.

The radius follows the usual rule (Nocedal and Wright, Numerical Optimization, chapter 4): it
shrinks when a step gains much less than its model predicted, and grows when the two agree.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import SolverError
from ..method import Evaluation, lanczos

_POOR, _GOOD = 0.25, 0.6  # shares of the predicted gain
_SAME_METRIC = 0.03  # a step in units, over which the metric hardly changes
_DAMPINGS = np.geomspace(1, 1e14, 85)[:, None]  # multiples of the least one that are tried
_ROUGH, _FEW_PRODUCTS = 1e-2, 16  # for a step by conjugate gradients, which only has to descend


class Curvature(NamedTuple):
    """Eigenvalues and eigenvectors of the Hessian's stand-in, for moves measured in `units`."""

    values: np.ndarray
    vectors: np.ndarray
    units: np.ndarray

    def step(self, gradient: np.ndarray, radius: float, damping: float) -> tuple[np.ndarray, float]:
        """The least damped step −(H + λ)⁻¹ g within `radius`, and the gain that it predicts.

        λ is at least `damping` times the largest eigenvalue.
        """
        slopes = (gradient * self.units) @ self.vectors
        least = damping * self.values.max(initial=0) + 1e-14 * np.linalg.norm(slopes) / radius
        steps = -slopes / (self.values + (least + 1e-300) * _DAMPINGS)
        step = steps[min(len(steps) - 1, (np.vecdot(steps, steps) > radius**2).sum())]
        return self.units * (self.vectors @ step), -step @ (slopes + self.values * step / 2)


def gauss_newton(
    evaluation: Evaluation, damping: float = 0.0, moving: np.ndarray | None = None
) -> Curvature:
    """Twice the metric, which is the Hessian of MMD² where the model fits.

    By default all parameters are `moving`.
    """
    if evaluation.matrix_free:
        units = evaluation.scales

        def multiply(vector: np.ndarray) -> np.ndarray:
            return 2 * units * evaluation.times_metric(units * vector)

        gradient = evaluation.gradient * units
        values, vectors = lanczos(multiply, gradient, damping, _ROUGH, _FEW_PRODUCTS)
    else:
        metric = evaluation.metric()
        units = evaluation.units(metric)
        hessian = 2 * metric * units * units[:, None]
        if moving is None:
            values, vectors = np.linalg.eigh(hessian)
        else:
            values, vectors = np.linalg.eigh(hessian[np.ix_(moving, moving)])
            vectors = np.eye(len(units))[:, moving] @ vectors
    return Curvature(abs(values), vectors, units)


class Descent[Evaluated: Evaluation](NamedTuple):
    evaluation: Evaluated
    curvature: Curvature
    settled: bool  # or else it ran out of steps
    radius: float


class TrustRegion(NamedTuple):
    """Step until the predicted gain is under `tolerance` times the objective's resolution.

    Attributes
    ----------
    steps : the most trials. One that raises the objective or cannot be solved is rejected.
    shrinkage : resolutions added to the curvature, so that a parameter which the objective cannot
        resolve stays where it is.
    damping : as in `Curvature.step`.
    longest : the largest radius, in units.
    smooth : the only parameters that may move, if given. Along them the objective has no jitter.
    """

    tolerance: float
    steps: int
    shrinkage: float = 0.0
    damping: float = 1e-10
    longest: float = 1.0
    smooth: np.ndarray | None = None

    def descend[Evaluated: Evaluation](
        self,
        evaluation: Evaluated,
        record: Callable[[Evaluated], object] = id,
        curvature: Curvature | None = None,
        radius: float = 1.0,
    ) -> Descent[Evaluated]:
        """The metric is worked out again after each long step, unless a `curvature` is given."""
        model, stale = curvature or self.curvature(evaluation), False
        for _ in range(self.steps):
            enough = self.tolerance * evaluation.resolution
            if stale:
                if model.step(evaluation.gradient, self.longest, self.damping)[1] < enough:
                    return Descent(evaluation, model, True, radius)
                model, stale = self.curvature(evaluation), False
            step, predicted = model.step(evaluation.gradient, radius, self.damping)
            if not predicted > enough:
                return Descent(evaluation, model, True, radius)
            length = float(np.linalg.norm(step / model.units))
            jitter = evaluation.jitter if self.smooth is None else 0.0
            trial = _improved(evaluation, step, jitter)
            record(trial)
            if trial is evaluation:
                radius = length / 3
                continue
            if predicted < jitter:  # any further gain would be chance
                return Descent(trial, model, True, radius)
            achieved = (evaluation.value + jitter - trial.value) / predicted
            stale = curvature is None and (length > _SAME_METRIC or trial.matrix_free)
            evaluation = trial
            grown = min(self.longest, 2 * radius if achieved > _GOOD else radius)
            radius = length / 3 if achieved < _POOR else grown
        return Descent(evaluation, model, False, radius)

    def curvature(self, evaluation: Evaluation) -> Curvature:
        found = gauss_newton(evaluation, self.damping, self.smooth)
        return found._replace(values=found.values + self.shrinkage * evaluation.resolution)


def _improved[Evaluated: Evaluation](
    evaluation: Evaluated, step: np.ndarray, jitter: float
) -> Evaluated:
    """The evaluation after the `step` if that is lower and has a gradient, or else the same one."""
    try:
        trial = evaluation.at(evaluation.free + step)
        is_lower = trial.value < evaluation.value + jitter
        return trial if is_lower and trial.gradient.size else evaluation
    except SolverError:
        return evaluation
