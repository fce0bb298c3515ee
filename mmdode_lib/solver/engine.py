"""What the rest of the library asks of a solver, whichever route it takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ..errors import SolverError
from . import control
from .batch import Batch

_CAUSES = {
    control.BAD_START: "its initial state is not finite",
    control.STALLED: "the step length fell to nothing at t ≈ {t:.4g}, where the solution blows up "
    "or `rhs` or `diffusion` is not finite",
    control.TOO_MANY_STEPS: f"the limit of {control.MAX_STEPS:,} steps, or "
    f"{control.MAX_FORCED_STEPS:,} with an input in time, was reached at t ≈ {{t:.4g}}",
    control.EARLY_JUMP: "one of its jumps comes before t0, or at a time that is NaN",
    control.BAD_OUTPUT: "`observe` is not finite at t = {t:.4g}",
    control.BAD_DERIVATIVE: "its derivative in the parameters is not finite at t ≈ {t:.4g}",
}


TIGHTEST = 1e-12  # a tighter rtol only fights rounding


class Options(NamedTuple):
    rtol: float = 1e-6
    atol: float | np.ndarray = 0.0
    strict: bool = True  # raise at a failure, instead of filling that row with NaN
    fewest_steps: int = 1  # from t0 to the last time

    def tightened(self) -> "Options":
        """A thousand times tighter, with steps that end at other times even where nothing moves."""
        rtol = max(float(f"{self.rtol / 1000:.3g}"), min(self.rtol, TIGHTEST))
        return self._replace(rtol=rtol, fewest_steps=max(53, 8 * self.fewest_steps - 1))


# From weights (n, times, outputs) to the gradient in theta of the sum of weights · observations.
# The compiled route also takes None, for the Jacobian (n, times · outputs, theta).
Adjoint = Callable[[np.ndarray | None], np.ndarray]


class Engine(ABC):
    """Solves one model. Derivatives are taken in the parameters that were `active` for it."""

    @abstractmethod
    def solve(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        """Observations (n, times, outputs) and their changes (n, directions, times, outputs).

        These are the forward sensitivities (2.12) along each row of `directions`.
        """

    @abstractmethod
    def record(
        self, theta: np.ndarray, batch: Batch, options: Options
    ) -> tuple[np.ndarray, Adjoint]:
        """Observations, and a way back from them that may be taken many times."""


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


def probe(theta: np.ndarray) -> np.ndarray:
    """A direction with no special structure, whose sensitivity sets the adjoint's steps.

    The state alone may be still while its derivatives move.
    """
    return sizes_of(theta) * _ripple(len(theta))


@cache
def _ripple(count: int) -> np.ndarray:
    return np.cos(1.0 + 2.4 * np.arange(count))[None]


def raise_failure(report: np.ndarray) -> None:
    for row in np.flatnonzero(report[:, 0])[:1]:
        cause = _CAUSES[int(report[row, 0])].format(t=report[row, 1])
        raise SolverError(f"Individual {row} could not be solved: {cause}.")
