"""What the two routes have in common: their interface, their failures, and scales for theta."""

from abc import ABC, abstractmethod
from functools import cache

import numpy as np

from ...errors import SolverError
from ..interface import Batch, Options, Pullback
from . import control

_CAUSES = {
    control.BAD_START: "its initial state is not finite, or an argument of a draw is out of range",
    control.STALLED: "the step length fell to nothing at t ≈ {t:.4g}, where the solution blows up "
    "or `rhs` or `diffusion` is not finite",
    control.TOO_MANY_STEPS: f"the limit of {control.MAX_STEPS:,} steps, or "
    f"{control.MAX_FORCED_STEPS:,} with an input in time, was reached at t ≈ {{t:.4g}}",
    control.EARLY_JUMP: "one of its jumps comes before t0, or at a time that is NaN, or a route has "
    "a negative lag or fraction, or a duration that is not above 0",
    control.NO_STEADY_STATE: f"{control.MOST_PERIODS:,} doses bring it to no steady state at "
    "t ≈ {t:.4g}. A state that only accumulates, such as an AUC, has none",
    control.BAD_OUTPUT: "`observe` is not finite at t = {t:.4g}, or an argument of its draws is out of range",
    control.BAD_DERIVATIVE: "its derivative in the parameters is not finite at t ≈ {t:.4g}",
}


class Integrator(ABC):
    """Solves one traced model. The members are as in `Simulator`."""

    adjoint_cost: int
    has_adjoint_jacobian: bool

    @abstractmethod
    def jvp(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def vjp(
        self, theta: np.ndarray, batch: Batch, options: Options
    ) -> tuple[np.ndarray, Pullback]: ...


def sizes_of(theta: np.ndarray) -> np.ndarray:
    """Sensitivities are controlled to the tolerance for changes of theta of this size."""
    sizes = abs(theta)
    sizes[(sizes == 0) | (sizes == np.inf)] = 1.0
    return sizes


def normalised(directions: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """`directions` scaled to about `sizes_of`, and the factors that undo it, if any are needed."""
    if len(directions):
        scale = (abs(directions) / sizes_of(theta)).max(1, initial=1e-300, keepdims=True)
        if not all(0.5 <= factor <= 2 for factor in scale.flat):
            return directions / scale, scale[:, :, None]
    return directions, None


def generic_direction(theta: np.ndarray) -> np.ndarray:
    """A direction with no special structure, whose sensitivity sets the adjoint's steps.

    The state alone may be still while its derivatives move.
    """
    return sizes_of(theta) * _ripple(len(theta))


@cache
def _ripple(count: int) -> np.ndarray:
    return np.cos(1.0 + 2.4 * np.arange(count))[None]


def raise_failure(report: np.ndarray) -> None:
    """For the first individual whose row (cause, time) has a cause, if there is one."""
    for row in np.flatnonzero(report[:, 0])[:1]:
        cause = _CAUSES[int(report[row, 0])].format(t=report[row, 1])
        raise SolverError(f"Individual {row} could not be solved: {cause}.")
