"""What the rest of the library asks of a solver, whichever route it takes."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ..errors import SolverError
from . import driver
from .batch import Batch

_CAUSES = {
    driver.BAD_START: "its initial state is not finite",
    driver.STALLED: "the step length fell to nothing at t ≈ {t:.4g}, where the solution blows up "
    "or `rhs` is not finite",
    driver.TOO_MANY_STEPS: f"the limit of {driver.MAX_STEPS:,} steps was reached at t ≈ {{t:.4g}}",
    driver.EARLY_JUMP: "one of its jumps comes before t0, or at a time that is NaN",
    driver.BAD_OUTPUT: "`observe` is not finite at t = {t:.4g}",
    driver.BAD_DERIVATIVE: "its derivative in the parameters is not finite at t ≈ {t:.4g}",
}


class Options(NamedTuple):
    rtol: float = 1e-6
    atol: float | np.ndarray = 0.0  # added to a floor that follows each state's own scale
    strict: bool = True  # raise at a failure, instead of filling that row with NaN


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
    def pull_back(
        self, theta: np.ndarray, batch: Batch, weights: np.ndarray, options: Options
    ) -> np.ndarray:
        """The gradient in theta of the sum of `weights` · observations, by the adjoint."""


def sizes_of(theta: np.ndarray) -> np.ndarray:
    """Sensitivities are controlled to the tolerance for changes of theta of this size."""
    return np.where((theta == 0) | np.isinf(theta), 1.0, abs(theta))


def probe(theta: np.ndarray) -> np.ndarray:
    """A direction with no special structure, whose sensitivity sets the adjoint's steps.

    The state alone may be still while its derivatives move.
    """
    return (sizes_of(theta) * np.cos(1.0 + 2.4 * np.arange(len(theta))))[None]


def raise_failure(report: np.ndarray) -> None:
    for row in np.flatnonzero(report[:, 0])[:1]:
        cause = _CAUSES[int(report[row, 0])].format(t=report[row, 1])
        raise SolverError(f"Individual {row} could not be solved: {cause}.")
