"""A model at its estimate, with all that the checks and the plots ask of it."""

from functools import cached_property

import numpy as np

from ..engine import CLOCK_ORIGIN, sobol_normals
from ..model import Model
from ..objective import Problem
from ..parameters import Point
from .personal import Cohort, Personal, personal
from .residuals import median_and_npde

_SIMULATED_VALUES = 2**22
_FEWEST_STUDIES, _MOST_STUDIES = 40, 300
_CURVES = 2048  # simulations, whose quantiles are drawn as curves


class Fitted:
    """The `problem` and `point` have any scatter that the fit added.

    `time`, `output`, `value` and `individual` describe each value that is not missing, and
    `is_aside` says whether the fit set it aside. All results are the same on every call.
    """

    def __init__(
        self, problem: Problem, point: Point, wrong_values: np.ndarray, outliers: np.ndarray
    ) -> None:
        self.problem, self.point, self.data = problem.near(point), point, problem.data
        row, self.output = np.nonzero(np.isfinite(self.data.values))
        self.time, self.individual = self.data.time[row], self.data.owner[row]
        self.value = self.data.values[row, self.output]
        self._is_wrong = np.isin(np.arange(len(row)), wrong_values)
        self.is_aside = self._is_wrong | np.isin(self.individual, outliers)

    @cached_property
    def period(self) -> np.ndarray:
        """For each value, a number that changes where the clock of the records starts again."""
        data, rows = self.data, np.nonzero(np.isfinite(self.data.values))[0]
        if CLOCK_ORIGIN not in data.covariates:
            return np.zeros(len(rows))
        return data.covariates_of_rows()[rows, data.covariates.index(CLOCK_ORIGIN)]

    @cached_property
    def median_and_npde(self) -> np.ndarray:
        """(values, 2). A wrong value would spoil the NPDE of its individual's later ones."""
        rng = np.random.default_rng(0)
        found = median_and_npde(self.problem, self.point, rng)
        if self._is_wrong.any():
            others = self.data.without(np.flatnonzero(self._is_wrong), np.empty(0, int))
            found[~self._is_wrong] = median_and_npde(self.problem.on(others), self.point, rng)
        return found

    @cached_property
    def personal(self) -> Personal | None:
        """None for a `Simulator`, whose individuals' draws are its own secret."""
        if not isinstance(self.problem.model, Model):
            return None
        return personal(self.problem, self.point.theta, ~self._is_wrong)

    @cached_property
    def sample(self) -> Fitted:
        """So few of the individuals that their `studies` are affordable; all, unless they are very many."""
        share = _SIMULATED_VALUES / _FEWEST_STUDIES / len(self.value)
        if share >= 1:
            return self
        chosen = np.random.default_rng(0).permutation(len(self.data)) < share * len(self.data)
        aside = np.flatnonzero(self.is_aside[chosen[self.individual]])
        problem = self.problem.on(self.data.keep(chosen[self.data.owner]))
        return Fitted(problem, self.point, aside, aside[:0])

    @cached_property
    def studies(self) -> np.ndarray:
        """(studies, values), each simulated as a whole; NaN where a solve failed."""
        count = np.clip(_SIMULATED_VALUES // len(self.value), _FEWEST_STUDIES, _MOST_STUDIES)
        options, rng = self.problem.options._replace(strict=False), np.random.default_rng(0)
        return self.problem.simulate_values(self.point.theta, options, rng, int(count))

    def curves(self, individual: int, times: np.ndarray, count: int = _CURVES) -> np.ndarray:
        """(count, times, outputs) under this individual's covariates and doses.

        Each keeps its noise of measurement at all times, so that their quantiles are smooth.
        """
        theta = self.point.theta
        simulator = self.problem.simulator_for(self.problem.design_of(individual, times), theta)
        batch = simulator.draw(count, sobol_normals(np.random.default_rng(0), 1))
        batch = batch._replace(e=np.repeat(batch.e[:, :1], batch.e.shape[1], 1))
        options = self.problem.options._replace(strict=False)
        return simulator.jvp(theta, batch, np.empty((0, len(theta))), options)[0]

    def personal_curve(self, individual: int, times: np.ndarray) -> np.ndarray:
        """(times, outputs), at their own draws and without noise."""
        assert self.personal
        cohort = Cohort(self.problem, self.point.theta, self.problem.design_of(individual, times))
        return cohort.solve(self.personal.draws[None, None, individual])[0].reshape(len(times), -1)
