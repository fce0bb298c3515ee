"""What is known about an estimate: whether it has converged, how well it fits, and its covariance."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import SolverError
from ..objective import Evaluation, LearnedEvaluation, Suspects, distance_from_data

PLAIN_MISFIT = 5  # times its sampling noise, beyond which MMD² says that the model is wrong
REJECTED = 0.01  # the p-value at which the test of fit says so
FAR = 2.0  # times the distance between two rows of the data
_IN_NULL_SPACE = 1e-4  # less of a parameter than this is rounding


def _nothing() -> np.ndarray:
    return np.empty((0, 0))


@dataclass
class Diagnostics:
    """All on the unconstrained scale. Without a `covariance`, a fit has no intervals."""

    converged: bool
    reason: str
    mmd2: float = np.nan
    misfit: float = np.nan  # in units of its sampling noise
    pvalue: float = np.nan  # of the test of fit, which takes the place of `misfit` where it exists
    covariance: np.ndarray = field(default_factory=_nothing)
    simulation: np.ndarray = field(default_factory=_nothing)  # its part from the simulations
    null_space: np.ndarray = field(default_factory=_nothing)  # columns: moves that change nothing
    units: np.ndarray = field(default_factory=_nothing)  # a large move of each parameter
    held: np.ndarray = field(default_factory=_nothing)  # which parameters lie on a plateau
    freedom: np.ndarray = field(default_factory=_nothing)  # of sampling and of simulation
    profiles: np.ndarray = field(default_factory=_nothing)  # (profiles, levels, parameters)
    outliers: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    wrong_values: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    rivals: np.ndarray = field(default_factory=_nothing)  # rows: other minima that fit as well
    solver_error: float = 0.0  # how far a tighter solver would move it, in standard errors

    @classmethod
    def of_fit(cls, evaluation: Evaluation, converged: bool, reason: str) -> Diagnostics:
        """Without intervals. It overrules `converged` if the model is far from the data."""
        is_tested = isinstance(evaluation, LearnedEvaluation)  # and its p-value says more
        if not is_tested and (distance := distance_from_data(evaluation.simulated)) > FAR:
            converged = False
            reason = (
                f"the model does not come near the data: it stays {distance:.3g} times as far from "
                "them as they are from each other. Check units, `observe` and the start"
            )
        return cls(converged, reason, evaluation.mmd2, evaluation.plain_misfit())

    @classmethod
    def of_failure(cls, where: str, error: SolverError) -> Diagnostics:
        return cls(False, f"some individuals fail {where} the estimate. {error}".removesuffix("."))

    @classmethod
    def of_edge(cls, evaluation: Evaluation, error: SolverError) -> Diagnostics:
        """For a point right beside which the model cannot be solved."""
        return cls.of_fit(evaluation, False, f"it ended at an edge. {error}".removesuffix("."))

    @property
    def fits(self) -> bool:
        """False if the data plainly do not come from the model."""
        return not (self.misfit > PLAIN_MISFIT or self.pvalue <= REJECTED)

    @property
    def suspects(self) -> Suspects:
        return Suspects(self.wrong_values, self.outliers)

    def restricted(self, count: int) -> Diagnostics:
        """For the first so many parameters. Their errors still allow for the others."""
        return replace(
            self,
            covariance=self.covariance[:count, :count],
            simulation=self.simulation[:count, :count],
            null_space=self.null_space[:count],
            units=self.units[:count],
            held=self.held[:count],
            profiles=self.profiles[..., :count],
        )

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    @property
    def identifiable(self) -> np.ndarray:
        """The parameters that take no part in the `null_space`."""
        return abs(self.null_space).sum(1) < _IN_NULL_SPACE
