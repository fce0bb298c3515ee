"""The summary of a fit, as text and as HTML."""

import html
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from ..objective import LEAST_PVALUE
from ..uncertainty import NEGLIGIBLE, NOT_IDENTIFIABLE, POORLY_DETERMINED, REJECTED, Diagnostics

_ADVICE = {
    NOT_IDENTIFIABLE: "other values give the very same model. Fix one, or ask `derived` for a combination",
    POORLY_DETERMINED: "the interval is wide, and may reach a bound",
}
_NAMED = 3  # items of a list that a remark spells out
type Frame = pd.DataFrame  # a NamedTuple reads its annotations, which would import pandas at once


class Findings(NamedTuple):
    """The attributes of a `Fit` that get a remark."""

    rivals: Frame
    outliers: np.ndarray
    wrong_values: Frame
    scatter: Frame


@dataclass(repr=False, eq=False)
class Summary:
    """`table` has each estimate, its standard error, interval and note."""

    headline: str
    table: Frame
    details: dict[str, str]
    remarks: list[str]

    def _shown(self) -> pd.DataFrame:
        shown = self.table.astype(object)
        for name, row in self.table.iterrows():
            ratio = abs(row["estimate"]) / row["stderr"] if row["stderr"] > 0 else 0
            digits = int(np.clip(np.log10(ratio + 1e-9) + 2.5, 3, 9))
            for column in "estimate", "low", "high":
                shown.loc[name, column] = f"{row[column]:.{digits}g}"
            shown.loc[name, "stderr"] = f"{row['stderr']:.2g}"
        empty = [c for c in shown.columns[1:] if shown[c].isin(["", "nan"]).all()]
        return shown.drop(columns=empty)

    def __repr__(self) -> str:
        table = ["", self._shown().to_string(), ""] if len(self.table) else [""]
        details = [f"{name + ':':<11}{text}" for name, text in self.details.items()]
        return "\n".join([self.headline, *self.remarks, *table, *details])

    def __contains__(self, text: str) -> bool:
        return text in repr(self)

    def _repr_html_(self) -> str:
        remarks = "".join(f"<p>{html.escape(remark)}</p>" for remark in self.remarks)
        details = "<br>".join(html.escape(f"{name}: {text}") for name, text in self.details.items())
        table = self._shown().to_html() if len(self.table) else ""
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.headline)}</b></p>'
            f"{remarks}{table}<p><small>{details}</small></p></div>"
        )


def in_ascii(reason: str) -> str:
    """Without the library's own symbols, which many a Windows console cannot print."""
    return reason.translate(str.maketrans({"²": "^2", "≈": "~"}))


def rounding_detail(
    outputs: Sequence[str], steps: np.ndarray, digits: np.ndarray
) -> dict[str, str]:
    """The line on the rounding that the simulations were given, if the data show any."""
    found = [
        f"{name} to {step:g}" if np.isinf(count) else f"{name} to {count:g} digits"
        for name, step, count in zip(outputs, steps, digits, strict=True)
        if step or np.isfinite(count)
    ]
    return {"rounding": f"allowed for: {_some(found, len(found))}"} if found else {}


def summarise(
    table: pd.DataFrame,
    diagnostics: Diagnostics,
    findings: Findings,
    how: dict[str, str],
    level: float,
    weights: int,
    replicates: int,
) -> Summary:
    headline, *remarks = _verdict(diagnostics)
    remarks += [*_on_solver(diagnostics), *_on_rivals(findings.rivals, table), *_on_data(findings)]
    for note, advice in _ADVICE.items():
        if names := list(table.index[table["note"] == note]):
            remarks.append(f"{note.capitalize()} ({', '.join(names)}): {advice}.")
    if weights:
        remarks.append(f"A model with network weights ({weights:,} here) has no standard errors.")
    details = {}
    if np.isfinite(diagnostics.pvalue):
        details["fit"] = f"{_pvalue(diagnostics)}, for the hypothesis that the model is right"
    if diagnostics.covariance.size:
        source = f"{replicates} bootstrap replicates" if replicates else "sandwich"
        share = (np.diag(diagnostics.simulation) / np.diag(diagnostics.covariance)).max()
        details["intervals"] = (
            f"{100 * level:g}%, {source}; simulation gives up to {share:.0%} of a variance"
        )
    return Summary(headline, table, details | how, remarks)


def _verdict(diagnostics: Diagnostics) -> Iterator[str]:
    """The line that matters most comes first."""
    if not diagnostics.converged:
        yield f"NOT CONVERGED: {in_ascii(diagnostics.reason)}."
    if not diagnostics.fits:
        misses = f"it misses the data by {diagnostics.misfit:.0f} times the sampling noise"
        why = _pvalue(diagnostics) if diagnostics.pvalue <= REJECTED else misses
        yield f"The model does not fit: {why}."
    if diagnostics.converged:
        yield (
            f"Converged: {in_ascii(diagnostics.reason)}."
            if diagnostics.fits
            else "The estimates describe the closest model of this form. Look at plot() and "
            "plot('witness') to see where it misses, and change the model there."
        )


def _pvalue(diagnostics: Diagnostics) -> str:
    return f"p {'<=' if diagnostics.pvalue <= LEAST_PVALUE else '='} {diagnostics.pvalue:.2g}"


def _on_solver(diagnostics: Diagnostics) -> Iterator[str]:
    if np.isnan(diagnostics.solver_error):
        yield "A tighter solver fails at the estimate, so the solver's own error is unknown."
    elif diagnostics.solver_error > NEGLIGIBLE:
        yield (
            f"The solver's own error is {diagnostics.solver_error:.2g} times the sampling error. "
            "The intervals allow for it."
        )


def _on_rivals(rivals: pd.DataFrame, table: pd.DataFrame) -> Iterator[str]:
    for _, rival in rivals.iterrows():
        apart = rival[(rival < table["low"]) | (rival > table["high"])]
        if apart.empty:  # profiles have stretched the intervals over it
            continue
        values = ", ".join(f"{name} = {value:.3g}" for name, value in apart.items())
        yield (
            f"Another minimum fits as well, at {values}. The intervals hold only if you can rule "
            "it out; if it is the right one, start there."
        )


def _on_data(findings: Findings) -> Iterator[str]:
    if count := len(findings.outliers):
        yield (
            "Set aside, as far outside the model's population: "
            f"id {_some(map(str, findings.outliers), count)}. Check them in `fit.outliers`."
        )
    if count := len(findings.wrong_values):
        rows = findings.wrong_values.head(_NAMED).itertuples(index=False)
        named = (
            f"{output} = {value:g} of id {who} at {time:g}" for who, time, output, value in rows
        )
        yield (
            "Set aside, as at odds with the same individual's other values: "
            f"{_some(named, count)}. Check them in `fit.wrong_values`."
        )
    added = [
        " and ".join([f"{a:.2g}"] * (a > 0) + [f"{100 * b:.2g}%"] * (b > 0)) + f" in {output}"
        for output, a, b in findings.scatter.itertuples()
        if a or b
    ]
    if added:
        yield (
            f"The data scatter more than the model can, so the fit added noise: {_some(added, len(added))}. "
            "The intervals allow for it. To have it in `simulate` too, add it in `observe`."
        )


def _some(items: Iterable[str], count: int) -> str:
    more = f" and {count - _NAMED:,} more" if count > _NAMED else ""
    return ", ".join(islice(items, _NAMED)) + more
