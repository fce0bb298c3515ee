"""What a fit found, and what can be asked of it."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from .. import uncertainty
from ..checks import Fitted
from ..data import Data
from ..engine import Options
from ..equations import Names, as_dict
from ..errors import as_array, one_of
from ..kernels import Kernel
from ..mmd import TestResult
from ..objective import Choice, LearnedChoice, Problem, rounding_of, with_scatter
from ..parameters import Point
from ..population import Population
from ..tuning import refit
from ..uncertainty import POORLY_DETERMINED, Diagnostics, Estimate, Lazy, Refits, estimate
from .history import History
from .storage import Saved, read, write
from .summary import Findings, Summary, in_ascii, rounding_detail, summarise


class Fit:
    """The result of `fit`: estimates, their uncertainty, and the way to them.

    A fit that has not `converged` gives its `reason`, and NaN for standard errors and intervals.
    """

    def __init__(
        self,
        problem: Problem,
        point: Point,
        choice: Choice,
        history: History,
        diagnostics: Lazy,
        replicates: np.ndarray | None = None,
    ) -> None:
        self.model, self.data = problem.model, problem.data
        self._problem, self._point, self._choice, self._history = problem, point, choice, history
        self._lazy, self._labels = diagnostics, point.space.labels()
        self._replicates = np.empty((0, point.size)) if replicates is None else replicates

    @property
    def _diagnostics(self) -> Diagnostics:
        return self._lazy()

    @property
    def converged(self) -> bool:
        """Whether the estimate is at a minimum, within its error, and the model near the data."""
        return self._diagnostics.converged

    @property
    def reason(self) -> str:
        """Why the fit has, or has not, `converged`."""
        return in_ascii(self._diagnostics.reason)

    @property
    def rtol(self) -> float:
        """The solver's tolerance, as the fit's own check left it."""
        return self._problem.options.rtol

    @property
    def outliers(self) -> np.ndarray:
        """The ids of the individuals that lie far outside the fitted population, and did not count."""
        return self.data.ids[self._diagnostics.outliers]

    @cached_property
    def wrong_values(self) -> pd.DataFrame:
        """The single values that their individual's other values contradict, and did not count."""
        data, places = self.data, self._diagnostics.wrong_values
        row, output = (index[places] for index in np.nonzero(np.isfinite(data.values)))
        return pd.DataFrame(
            {
                "individual": data.ids[data.owner[row]],
                "time": data.time[row],
                "output": np.array(data.outputs)[output],
                "value": data.values[row, output],
            }
        )

    @property
    def pvalue(self) -> float:
        """The default method's test of fit, which is at least 0.001. Otherwise NaN: see `test`."""
        return self._diagnostics.pvalue

    @property
    def scatter(self) -> pd.DataFrame:
        """By output, the `additive` and `proportional` standard deviations that the fit had to add."""
        sizes = self._choice.scatter.T if isinstance(self._choice, LearnedChoice) else 0.0
        return pd.DataFrame(sizes, list(self.data.outputs), ["additive", "proportional"])

    @cached_property
    def params(self) -> dict[str, Any]:
        """All parameters by name, on their natural scale. A network is a fitted copy."""
        return self.model.space.named(self._point.theta)

    @cached_property
    def stderr(self) -> dict[str, Any]:
        """Standard errors of the fitted parameters other than networks; infinite if undetermined."""
        entries = [entry for entry, _ in self.model.space.fitted if not entry.weight]
        places = [i for entry in entries for i in range(entry.values.start, entry.values.stop)]
        errors = np.zeros(len(self._point.theta))
        errors[places] = self._estimate(lambda theta: theta[places], 0.95).stderr
        return {
            e.name: errors[e.values].reshape(e.shape) if e.shape else float(errors[e.values][0])
            for e in entries
        }

    def _estimate(
        self, function: Callable[[np.ndarray], np.ndarray], level: float, smooth: bool = True
    ) -> Estimate:
        def of_free(free: np.ndarray) -> np.ndarray:
            return function(self._point.moved(free).theta)

        with np.errstate(all="ignore"):
            return estimate(
                of_free, self._point.free, self._diagnostics, self._replicates, level, smooth
            )

    def _table(self, level: float) -> pd.DataFrame:
        places = list(self._labels.values())
        value, stderr, low, high, note = self._estimate(lambda theta: theta[places], level)
        floor, ceiling = (bound[places] for bound in self.model.space.bounds())
        low, high = low.clip(floor, ceiling), high.clip(floor, ceiling)
        note[(note == "") & (floor == 0) & (high > 100 * low)] = POORLY_DETERMINED
        columns = {"estimate": value, "stderr": stderr, "low": low, "high": high, "note": note}
        return pd.DataFrame(columns, index=list(self._labels))

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Intervals by name, in the columns `low` and `high`."""
        return self._table(level)[["low", "high"]]

    def derived(self, function: Callable[[Names], object], level: float = 0.95) -> Estimate:
        """The value, standard error and interval of ``function(p)``, such as a half-life.

        The function need not be smooth. It may be a probability or a quantile from
        ``model.simulate(..., params=p, seed=0)``.
        """

        def of_theta(theta: np.ndarray) -> np.ndarray:
            values = self.model.space.named(theta)
            for name in values.keys() - self.model.space.networks.keys():
                values[name] = torch.from_numpy(np.asarray(values[name]))
            return as_array(function(Names(values)), "A derived quantity")

        shape = of_theta(self._point.theta).shape
        found = self._estimate(lambda theta: of_theta(theta).ravel(), level, smooth=False)
        return Estimate(*(part.reshape(shape) if shape else part.item() for part in found))

    @cached_property
    def history(self) -> pd.DataFrame:
        """One row a step: `mmd2`, each scalar parameter, and the tuning-free method's `stage`.

        The kernel changes between stages, so `mmd2` compares only within one.
        """
        frame, stages = self._labelled(self._history.steps, "step"), self._history.stages
        return frame.assign(stage=stages) if any(stages) and "stage" not in frame else frame

    @cached_property
    def starts(self) -> pd.DataFrame:
        """Where each start ended, with its `mmd2` on draws and a kernel common to all."""
        return self._labelled(self._history.ends, "start")

    @cached_property
    def rivals(self) -> pd.DataFrame:
        """Other minima, outside the intervals, that the data do not rule out."""
        places = list(self._labels.values())
        rows = [self._point.moved(free).theta[places] for free in self._diagnostics.rivals]
        return pd.DataFrame(rows, columns=list(self._labels))

    def _labelled(self, rows: np.ndarray, name: str) -> pd.DataFrame:
        return pd.DataFrame(rows, columns=["mmd2", *self._labels]).rename_axis(name)

    def summary(self, level: float = 0.95) -> Summary:
        """The table of estimates with its diagnostics, as text or, in a notebook, as HTML."""
        how = {
            "method": self._history.method,
            "kernel": str(self._choice),
            "data": repr(self.data)[5:-1],
        }
        if isinstance(self._choice, LearnedChoice):
            how |= rounding_detail(self.data.outputs, *rounding_of(self._problem))
        if self.rtol != Options().rtol:
            how["solver"] = f"rtol = {self.rtol:.2g}"
        findings = Findings(self.rivals, self.outliers, self.wrong_values, self.scatter)
        counts = int(self.model.space.weights.sum()), len(self._replicates)
        return summarise(self._table(level), self._diagnostics, findings, how, level, *counts)

    def simulate(
        self,
        times: ArrayLike,
        n: int,
        *,
        params: Mapping[str, Any] | Names | None = None,
        **options: Any,
    ) -> torch.Tensor:
        """``model.simulate`` at the estimate, with the same options and at least the fit's accuracy."""
        options = {"rtol": min(self.rtol, Options().rtol)} | options
        return self.model.simulate(times, n, params={**self.params, **as_dict(params)}, **options)

    def simulate_like(self, data: Data | None = None, *, seed: int | None = None) -> Data:
        """``model.simulate_like`` at the estimate; by default for the data that were fitted."""
        options: Any = {"params": self.params, "seed": seed, "rtol": min(self.rtol, Options().rtol)}
        return self.model.simulate_like(
            self.data if data is None else self._aligned(data), **options
        )

    def _aligned(self, data: Data) -> Data:
        """Other `data`, with outputs of the same names in the order that was fitted."""
        if not isinstance(data, Data):
            raise ValueError(f"`data` must be an md.Data, not {type(data).__name__}.")
        return (
            data.select(outputs=self.data.outputs)
            if {*data.outputs} == {*self.data.outputs}
            else data
        )

    @cached_property
    def _fitted(self) -> Fitted:
        """For the checks, the plots and `compare`."""
        sizes = self.scatter.to_numpy().T
        found = self._diagnostics.wrong_values, self._diagnostics.outliers
        return Fitted(*with_scatter(self._problem, self._point, sizes), *found)

    def individuals(self) -> pd.DataFrame:
        """By id, each entry of the model's `effects`, given that individual's own data.

        These are shrunk towards the population where an individual's data say little.
        """
        personal = self._fitted.personal
        if not (personal and personal.effects):
            raise ValueError(
                "`individuals` gives the entries of an md.Model's `effects`, and this model has none."
            )
        return pd.DataFrame(personal.effects, pd.Index(self.data.ids, name="individual"), copy=True)

    def residuals(self) -> pd.DataFrame:
        """One row for each value that was `observed`, with what the model expects.

        `population` is the median under the individual's design. `personal` is the value without
        noise given their own data, or NaN for a `Simulator`. Under the right model, `npde` is
        standard normal.
        """
        fitted = self._fitted
        population, npde = fitted.median_and_npde.T
        return pd.DataFrame(
            {
                "individual": self.data.ids[fitted.individual],
                "time": fitted.time,
                "output": np.array(self.data.outputs)[fitted.output],
                "observed": fitted.value,
                "population": population,
                "personal": fitted.personal.values if fitted.personal else np.nan,
                "npde": npde,
            }
        )

    def test(
        self,
        replicates: int = 199,
        *,
        seed: int | None = 0,
        n_jobs: int = 1,
        progress: bool | None = None,
    ) -> TestResult:
        """Test the hypothesis that the data come from the model, for some parameters.

        Each replicate simulates a data set at the estimate and refits it. A small `pvalue` says
        that the model is wrong.
        """
        return uncertainty.goodness_of_fit(self._refits(seed, n_jobs, progress), replicates)

    def bootstrap(
        self,
        replicates: int = 200,
        *,
        seed: int | None = 0,
        n_jobs: int = 1,
        progress: bool | None = None,
    ) -> Fit:
        """This fit with its errors and intervals taken from refits to resampled individuals."""
        if not self._diagnostics.covariance.size:
            why = "it has network weights" if self.converged else self.reason
            raise ValueError(f"This fit has no intervals to bootstrap: {why}.")
        refits = self._refits(seed, n_jobs, progress)
        found = uncertainty.bootstrap(refits, self._diagnostics.suspects, replicates)
        return Fit(self._problem, self._point, self._choice, self._history, self._lazy, found)

    def _refits(self, seed: int | None, n_jobs: int, progress: bool | None) -> Refits:
        return Refits(self._problem, self._point, self._choice, refit, seed, n_jobs, progress)

    def plot(self, kind: str = "bands", **options: Any) -> Figure:
        """A figure of this `kind`. All but the last two take `outputs`, and `by`, a covariate.

        * "bands": the predictive check, of the data's quantiles against the model's;
        * "density": histograms under the model's density, at the `times`;
        * "individuals": single ones, with these `ids`;
        * "residuals": the data against predictions, and NPDE;
        * "witness": where the data are denser or thinner than the model;
        * "trace" and "starts": the way to the estimate.
        """
        from . import plots

        one_of(
            kind,
            "kind",
            "bands",
            "density",
            "individuals",
            "residuals",
            "witness",
            "trace",
            "starts",
        )
        subject = {"trace": "history", "starts": "starts"}.get(kind, "_fitted")
        return getattr(plots, kind)(getattr(self, subject), **options)

    def save(self, path: str | os.PathLike) -> None:
        """Write everything but the model's code to one file, which `load` reads."""
        where = self._problem, self._point, self._choice
        write(path, Saved(*where, self._history, self._diagnostics, self._replicates))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def load(path: str | os.PathLike, model: Population, kernel: Kernel | None = None) -> Fit:
    """Read a saved fit of `model`. Pass `kernel` only if the fit used a kernel class of your own."""
    problem, point, choice, history, diagnostics, replicates = read(path, model, kernel)
    return Fit(problem, point, choice, history, Lazy(None, diagnostics), replicates)
