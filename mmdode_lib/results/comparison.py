"""Which of several fitted models describes the same data best."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
lazy import pandas as pd

from ..checks import rank_by_score
from ..data import Data
from ..engine import Dose
from ..errors import whole_number
from .fit import Fit


def compare(fits: Mapping[str, Fit], data: Data | None = None, *, seed: int = 0) -> pd.DataFrame:
    """Rank fits of the same data, best first, by one proper score that allows for their parameters.

    The table has each `score`, of which lower is better, its `difference` from the best, and the
    paired `stderr` and two-sided `pvalue` of that. Scores compare only within one table.

    Parameters
    ----------
    fits : name → fit. Their data may have different covariates.
    data : individuals that were held out, to be scored instead. Networks need these.
    """
    if (
        not isinstance(fits, Mapping)
        or len(fits) < 2
        or not all(isinstance(f, Fit) for f in fits.values())
    ):
        raise ValueError("Give two or more fits, as in compare({'a': first, 'b': second}).")
    for name, fit in fits.items():
        if not fit.converged:
            raise ValueError(f"The fit {name!r} has not converged: {fit.reason}.")
        if data is None and not fit._diagnostics.covariance.size:
            raise ValueError(
                f"The fit {name!r} has network weights, for which the score cannot allow. Pass "
                "data that were held out, as `data.split` gives them."
            )
    first, *others = fits.values()
    if any(
        fit.data.outputs != first.data.outputs and {*fit.data.outputs} == {*first.data.outputs}
        for fit in others
    ):
        raise ValueError("The fits have their outputs in different orders.")
    scored = _common_data(fits) if data is None else first._aligned(data)
    problems = [fit._fitted.problem.on(scored).near(fit._fitted.point) for fit in fits.values()]
    covariances = [
        fit._diagnostics.covariance if data is None else np.empty((0, 0)) for fit in fits.values()
    ]
    points = [fit._fitted.point for fit in fits.values()]
    ranking = rank_by_score(problems, points, covariances, whole_number(seed, "seed", 0))
    return pd.DataFrame(ranking._asdict(), list(fits)).sort_values("score", kind="stable")


def _common_data(fits: Mapping[str, Fit]) -> Data:
    """Their one data set, with the covariates of them all."""
    first = max(fits, key=lambda name: len(fits[name].data.changing))
    found = fits[first].data
    for name, fit in fits.items():
        if what := _difference(found, fit.data):
            raise ValueError(
                f"The fits {first!r} and {name!r} are of different data: their {what} differ."
            )
        new = [i for i, title in enumerate(fit.data.covariates) if title not in found.covariates]
        values = fit.data.covariate_values[:, new]
        found = replace(
            found,
            covariates=found.covariates + tuple(fit.data.covariates[i] for i in new),
            covariate_values=np.hstack([found.covariate_values, values]),
            doses=np.hstack([found.doses, values[found.doses[:, 0].astype(int)]]),
            changes=np.hstack([found.changes, values[found.changes[:, 0].astype(int)]]),
        )
    return found


def _difference(a: Data, b: Data) -> str | None:
    """What differs, if anything does but for constant covariates that `b` alone has, or any that `a` has."""
    if not np.array_equal(a.ids, b.ids):
        return "individuals"
    for what, field in (
        ("times", "owner"),
        ("times", "time"),
        ("times", "before"),
        ("values", "values"),
    ):
        if not np.array_equal(getattr(a, field), getattr(b, field), equal_nan=True):
            return what
    if not np.array_equal(a.doses[:, : 1 + len(Dose)], b.doses[:, : 1 + len(Dose)]):
        return "doses"
    ours, theirs = (dict(zip(d.covariates, d.covariates_of_rows().T, strict=True)) for d in (a, b))
    for i, name in enumerate(b.covariates):
        if not (np.array_equal(ours[name], theirs[name]) if name in ours else i not in b.changing):
            return f"values of {name}"
    return None
