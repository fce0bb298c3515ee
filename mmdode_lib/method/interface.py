"""All that an optimiser sees of what it minimises. A test can write both for any function."""

from typing import Protocol, Self

import numpy as np


class Evaluation(Protocol):
    """An objective at the unconstrained parameters `free`. Any member may raise a `SolverError`."""

    @property
    def free(self) -> np.ndarray: ...

    @property
    def value(self) -> float:
        """Up to a constant."""

    @property
    def gradient(self) -> np.ndarray: ...

    @property
    def resolution(self) -> float:
        """The smallest change of the `value` that means anything."""

    @property
    def jitter(self) -> float:
        """How much the `value` may differ by chance from that at another point; 0 if it is smooth."""

    @property
    def matrix_free(self) -> bool:
        """Whether to use `times_metric`, because the `metric` is too costly to form."""

    @property
    def scales(self) -> np.ndarray:
        """A large move of each parameter."""

    def at(self, free: np.ndarray) -> Self:
        """The same objective elsewhere, with the same random numbers."""

    def metric(self, unbiased: bool = False) -> np.ndarray:
        """F, which is about half the Hessian. Only the `unbiased` estimate can be indefinite."""

    def times_metric(self, vector: np.ndarray, unbiased: bool = False) -> np.ndarray: ...

    def units(self, metric: np.ndarray) -> np.ndarray:
        """`scales`, made smaller where the `metric` shows that so large a move changes everything."""


class StochasticObjective(Protocol):
    def __call__(self, free: np.ndarray) -> Evaluation:
        """An evaluation on fresh random numbers."""

    def adapt(self, free: np.ndarray) -> None:
        """Prepare for evaluations near `free`. It may be slow, so it is called only now and then."""
