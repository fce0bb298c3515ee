"""Check a fit's solver: solve some individuals again, far more tightly and on other steps."""

import numpy as np

from .errors import SolverError
from .frames import data_frames
from .objective import Evaluation
from .parameters import Point
from .problem import Draws, Problem
from .scores import SCRAMBLES

NEGLIGIBLE = 0.1  # standard errors
_DRAWS = 64  # both solves share their random numbers, so few are needed


def _usual_and_tight(problem: Problem) -> tuple[Draws, Draws]:
    draws = problem.draw(_DRAWS, np.random.default_rng(0), SCRAMBLES)
    return draws, draws._replace(options=draws.options.tightened())


def gradient_error(evaluation: Evaluation) -> np.ndarray:
    """What the tight solver adds to the gradient of MMD²; NaN if it fails.

    The estimate would move by −H⁻¹ times this, where H is the Hessian.
    """
    try:
        usual, tight = (
            Evaluation(evaluation.objective, draws, evaluation.point, evaluation.path).gradient
            for draws in _usual_and_tight(evaluation.draws.problem)
        )
    except SolverError:
        return np.full(len(evaluation.point.free), np.nan)
    return tight - usual


def simulation_error(problem: Problem, point: Point) -> float:
    """√Σ (error / scatter)² over all measurements, or 0 if either solver fails.

    This roughly bounds the move of any estimate, in standard errors, and needs no derivative. A
    kernel sees whole rows, so the scatter is pooled over a group's columns. It is the typical
    distance of a simulation, plus that of the data, from the model's mean.
    """
    try:
        both = _usual_and_tight(problem.near(point))
        usual, tight = (draws.raw(draws.solve(point)[0]) for draws in both)
    except SolverError:  # the verdict names a failure
        return 0.0
    total = 0.0
    for stack, frame, *solved in zip(
        problem.stacks, data_frames(problem), usual, tight, strict=True
    ):
        y, better, rows = map(frame.apply, (*solved, stack.rows[:, :_DRAWS]))
        mean = better.mean(1, keepdims=True)
        scatter = abs(better - mean).mean(1) + np.median(abs(rows - mean), 1)
        pooled = (scatter**2).sum(1) / stack.real.sum(1) + 1e-300
        total += stack.counts.sum(1) @ (((y - better) ** 2).mean(1).sum(1) / pooled)
    return float(np.sqrt(total))
