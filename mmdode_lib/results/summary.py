"""The summary of a fit, as text and as HTML."""

from __future__ import annotations

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..uncertainty import NEGLIGIBLE, NOT_IDENTIFIABLE, PLAIN_MISFIT, POORLY_DETERMINED, Diagnostics

if TYPE_CHECKING:
    import pandas as pd

_ADVICE = {
    NOT_IDENTIFIABLE: "other values give the very same model. Fix one, or ask `derived` for a combination",
    POORLY_DETERMINED: "the interval is wide, and may reach a bound",
}


@dataclass(repr=False, eq=False)
class Summary:
    """`table` has each estimate, its standard error, interval and note."""

    headline: str
    table: pd.DataFrame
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


def summarise(
    table: pd.DataFrame,
    diagnostics: Diagnostics,
    how: dict[str, str],
    level: float,
    weights: int,
    replicates: int,
    rivals: pd.DataFrame,
) -> Summary:
    headline = f"{'Converged' if diagnostics.converged else 'NOT CONVERGED'}: {in_ascii(diagnostics.reason)}."
    remarks = []
    if diagnostics.misfit > PLAIN_MISFIT:
        remarks.append(
            f"The model does not fit: it misses the data by {diagnostics.misfit:.0f} times the sampling noise."
            + " The estimates describe the closest model; see plot('witness')."
            * diagnostics.converged
        )
    if not diagnostics.solver_error <= NEGLIGIBLE:
        remarks.append(
            "A tighter solver fails at the estimate, so the solver's own error is unknown."
            if np.isnan(diagnostics.solver_error)
            else f"The solver's own error is {diagnostics.solver_error:.2g} times the sampling error. "
            "The intervals allow for it."
        )
    for _, rival in rivals.iterrows():
        apart = rival[(rival < table["low"]) | (rival > table["high"])]
        values = ", ".join(f"{name} = {value:.3g}" for name, value in apart.items())
        remarks.append(
            f"Another minimum fits as well, at {values}. The intervals hold only if you can rule "
            "it out; if it is the right one, start there."
        )
    if count := len(diagnostics.outliers):
        remarks.append(
            f"Set aside, as far outside the model's population: {count:,} in `outliers`."
        )
    for note, advice in _ADVICE.items():
        if names := list(table.index[table["note"] == note]):
            remarks.append(f"{note.capitalize()} ({', '.join(names)}): {advice}.")
    if weights:
        remarks.append(f"A model with network weights ({weights:,} here) has no standard errors.")
    details = {"MMD^2": f"{diagnostics.mmd2:.3g}"} if np.isfinite(diagnostics.mmd2) else {}
    if diagnostics.covariance.size:
        source = f"{replicates} bootstrap replicates" if replicates else "sandwich"
        share = (np.diag(diagnostics.simulation) / np.diag(diagnostics.covariance)).max()
        details["intervals"] = (
            f"{100 * level:g}%, {source}; simulation gives up to {share:.0%} of a variance"
        )
    return Summary(headline, table, details | how, remarks)
