"""Columns of a long table that change what a row means. Each is obeyed, or refused by name.

Their names are those of NONMEM, nlmixr2, Monolix, Pmetrics and PEtab, in any letter case. A column
that the user names for another purpose, or in `ignore`, is no mark.
"""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from ..engine import PLAIN_DOSE, Dose
from .files import plain
from .numerals import is_number, read_numbers
from .table import Table

_OF_DOSES = {
    "addl": "asks for more doses, which Data.nonmem reads",
    "ii": "gives the interval of repeated doses, which Data.nonmem reads",
    "ss": "asks for a steady state, which Data.nonmem reads",
    **dict.fromkeys(
        ("rate", "dur", "tinf"), "makes the dose an infusion. Data.nonmem reads that as its RATE"
    ),
}
_OF_MEASUREMENTS = {
    **dict.fromkeys(
        ("cens", "censored", "blq", "bql", "bloq"),
        "marks a censored value. Put the limit there, and torch.clamp at it in `observe`",
    ),
    **dict.fromkeys(
        ("exclude", "excluded", "ignore", "omit"), "marks a row to leave out. Delete it"
    ),
}
_ROUTES = ("cmt", "input", "adm")
_OUTPUTS = (
    "dvid",
    "cmt",
    "ytype",
    "outeq",
    "obsid",
    "observableid",
    "observable",
    "output",
    "analyte",
    "endpoint",
    "variable",
    "marker",
    "channel",
)
_SPELT_OUT = {
    "additional doses": "addl",
    "interdose interval": "ii",
    "steady state": "ss",
    "infusion rate": "rate",
    "infusion duration": "dur",
    "infusion time": "dur",
    "duration": "dur",
    "administration id": "adm",
    "observation id": "obsid",
    "censoring": "cens",
    "event id": "evid",
    "ignored observation": "mdv",
    "ignored line": "ignore",
    "occasion": "occ",
}
_UNSET = r"(?i)|0+([.,]0*)?|false|no?"


def _mark(title: object) -> str:
    """The short name of a mark, from a title such as "Rate (mg/h)" or "INFUSION_RATE"."""
    name = plain(re.sub(r"[(\[].*|_", " ", str(title)))
    return _SPELT_OUT.get(name, name)


class Marks:
    """The marks among the columns of `table` that are not `named`."""

    _EVIDS: tuple[tuple[int, ...], str] = (
        (0, 1, 2),
        "0 (measurement), 1 (dose) and 2 (neither), or in Data.nonmem also 3 and 4",
    )
    _OBEYED: tuple[str, ...] = ()  # of those that would be refused

    def __init__(self, table: Table, named: Collection[int]) -> None:
        self._table = table
        self._unnamed = [column for column in range(len(table.header)) if column not in named]
        self._evid, self._mdv = self._numbers("evid"), self._numbers("mdv")
        self._check_codes("evid", self._evid, *self._EVIDS)
        self._check_codes("mdv", self._mdv, (0, 1), "0 (measurement) and 1 (none)")

    def unmeasured(self) -> np.ndarray:
        """The rows whose value is no measurement: those with MDV = 1, or an EVID above 0."""
        return (self._mdv == 1) | (self._evid > 0)

    def resets(self) -> np.ndarray:
        return np.zeros(len(self._evid), bool)

    def dose_table(
        self, owner: np.ndarray, time: np.ndarray, amounts: np.ndarray, covariates: np.ndarray
    ) -> np.ndarray:
        """As `Data.doses`, but in any order. `amounts` is 0 in a row without a dose."""
        given = np.column_stack([owner, time, amounts])[amounts != 0]
        return np.hstack(
            [given, np.tile(PLAIN_DOSE[Dose.CMT :], (len(given), 1)), covariates[amounts != 0]]
        )

    def output_columns(self, named: list[int], measured: np.ndarray) -> list[int]:
        """The one that says what each row measured, if there is one."""
        return named

    def dose_rows(self) -> np.ndarray:
        """For a table whose doses the user has not asked for."""
        return (np.nan_to_num(self._numbers("amt")) != 0) | (self._evid == 1)

    def doses(self, column: int, amounts: np.ndarray) -> np.ndarray:
        """The rows that give a dose, of the `amounts` in that `column`."""
        is_empty = np.isin(self._evid, (1, 4)) & np.isnan(amounts)
        self._table.refuse(column, is_empty, "gives no dose for EVID 1 or 4.")
        given = np.nan_to_num(amounts) != 0
        denied = given & np.isin(self._evid, (0, 2, 3))
        if not given.all() or denied.all():  # or else each row repeats its individual's dose
            self._table.refuse(column, denied, "is a dose, but the row's EVID is not 1.")
        return given & ~denied

    def placeholders(self, values: np.ndarray, dosed: np.ndarray) -> np.ndarray:
        """The `values` that are a 0 on every dose row of a table with neither MDV nor EVID."""
        unmarked = np.isnan(self._mdv).all() and np.isnan(self._evid).all()
        return dosed[:, None] & ~np.nan_to_num(values[dosed]).any(0) & unmarked

    def refuse_unsupported(self, dosed: np.ndarray, measured: np.ndarray) -> None:
        for meanings, rows in (_OF_DOSES, dosed), (_OF_MEASUREMENTS, measured):
            for name, meaning in meanings.items():
                for column in () if name in self._OBEYED else self._find(name):
                    is_set = ~self._table.text(column).str.fullmatch(_UNSET).to_numpy(bool)
                    self._refuse(column, rows & is_set, meaning)
        for column in self._find(*set(_ROUTES) - set(self._OBEYED)):
            cause = "sends this dose elsewhere than the first. Data.nonmem reads routes as its CMT"
            self._refuse(column, self._unlike_first(column, dosed), cause)

    def refuse_pooled_outputs(self, measured: np.ndarray) -> None:
        """For a table without ``output=``."""
        for column in self._find(*_OUTPUTS):
            title = self._table.header[column]
            cause = f"names another output than an earlier row does. Pass output={title!r}"
            self._refuse(column, self._unlike_first(column, measured), cause)

    def refuse_false_replicates(self, measured: np.ndarray, occasion: np.ndarray) -> None:
        """Rows of one `occasion` are no replicates if a column of words tells them apart."""
        if not pd.Series(occasion[measured]).duplicated().any():
            return
        for column in self._unnamed:
            title, text = self._table.header[column], self._table.text(column, checked=False)
            words = text[measured]
            is_label = words.all() and 2 * words.nunique() <= len(words)  # no note, no barcode
            if is_label and not plain(title).startswith("rep") and not is_number(words.iloc[0]):
                first = text.where(measured).groupby(occasion).transform("first")
                cause = (
                    "tells this row from another of the same individual and time. Pass "
                    f"output={title!r} if it says what was measured, or add it to `id`"
                )
                self._refuse(column, measured & (text != first), cause)

    def refuse_separate_dates(self, owner: np.ndarray, *more_titles: str) -> None:
        """For times of day, which mean nothing without their dates."""
        for column in self._find("date", "dat1", "dat2", "dat3", *more_titles):
            text = self._table.text(column)
            first = text.where(text != "").groupby(owner).transform("first")
            cause = "is another day than an earlier row's. Put date and time in one column"
            self._refuse(column, (text != "") & (text != first), cause)

    def clock_origins(self, column: int, owner: np.ndarray, time: np.ndarray) -> np.ndarray:
        """What to add to each `time` of that `column`, so that it never starts again."""
        return np.zeros(len(time))

    def refuse_restarts(self, owner: np.ndarray, time: np.ndarray) -> None:
        """Occasions whose clocks each start again would be laid on top of each other."""
        for column in self._find("occ", "period"):
            text = self._table.text(column)
            of_occasion = pd.Series(time).groupby([owner, text.where(text != "")])
            spans = of_occasion.agg(["min", "max"]).sort_values("min")
            overlaps = spans["min"] < spans["max"].groupby(level=0).shift()
            rows = pd.MultiIndex.from_arrays([owner, text]).isin(spans.index[overlaps])
            cause = "is an occasion whose times overlap another's. Add this column to `id`"
            self._refuse(column, rows, cause)

    def _find(self, *names: str) -> Iterator[int]:
        return (column for column in self._unnamed if _mark(self._table.header[column]) in names)

    def _numbers(self, name: str) -> np.ndarray:
        """All NaN if there is no such column."""
        for column in self._find(name):
            return read_numbers(self._table, [], [column])[:, 0]
        return np.full(len(self._table.cells), np.nan)

    def _check_codes(self, name: str, codes: np.ndarray, known: tuple, meanings: str) -> None:
        for column in self._find(name):
            other = ~np.isin(np.nan_to_num(codes), known)
            self._table.refuse(
                column, other, f"is not supported: {name.upper()} may be {meanings}."
            )

    def _unlike_first(self, column: int, rows: np.ndarray) -> np.ndarray:
        text = self._table.text(column).str.removesuffix(".0").to_numpy()
        rows = rows & (text != "")
        return rows & (text != text[rows.argmax()]) if rows.any() else rows

    def _refuse(self, column: int, rows: np.ndarray | pd.Series, cause: str) -> None:
        remedy = f"If it does not matter, pass ignore={self._table.header[column]!r}."
        self._table.refuse(column, rows, f"{cause}. {remedy}")
