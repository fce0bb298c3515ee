"""Read event records, with the meanings that NONMEM gives their columns.

``docs/data.md`` lists them. Each is obeyed, or refused by name.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd

from ..engine import MODELLED, UNSTATED, Dose
from .dataset import Rows
from .files import plain
from .long import Columns, read_long
from .marks import Marks
from .options import Reading, Source
from .table import Table

_RESETS = 3, 4  # values of EVID: without a dose, and with one


def read_nonmem(
    source: Source, values: list, covariates: list, ignore: list, unit: str | None, reading: Reading
) -> Rows:
    table = Table(source, ["ID", "TIME", *values, *covariates, *ignore], reading)
    dose = ["AMT"] if "amt" in map(plain, table.header) else []
    names = Columns(["TIME"], values, ["ID"], covariates, dose, [], ignore)
    return read_long(table, names, unit, Records)


class Records(Marks):
    """Marks, of which many more are obeyed."""

    _EVIDS = (0, 1, 2, 3, 4), "0 (measurement), 1 (dose), 2 (neither), 3 (reset) and 4 (both)"
    _OBEYED = "addl", "ii", "ss", "rate", "cmt"

    def __init__(self, table: Table, named: Collection[int]) -> None:
        super().__init__(table, named)
        self._given = {name: np.nan_to_num(self._numbers(name)) for name in self._OBEYED}

    def resets(self) -> np.ndarray:
        return np.isin(self._evid, _RESETS)

    def dose_rows(self) -> np.ndarray:
        self._refuse_where("evid", np.isin(self._evid, (1, *_RESETS)), "needs a column AMT.")
        return super().dose_rows()

    def doses(self, column: int, amounts: np.ndarray) -> np.ndarray:
        dosed = super().doses(column, amounts)
        addl, ii, ss, rate, cmt = self._given.values()
        self._table.refuse(column, dosed & (amounts < 0), "is a negative dose.")
        for name, rows, cause in (
            ("ss", ~np.isin(ss, (0, 1)) & dosed, "is not supported: SS may be 0 or 1."),
            ("ss", (ss != 0) & (rate != 0) & ~dosed, "is a constant infusion at steady state, which is "
             "not supported. Give it an AMT, and the II in which that runs in."),
            ("ss", (ss != 0) & ~(ii > 0) & dosed, "needs an II above 0."),
            ("addl", ((addl < 0) | (addl % 1 != 0)) & dosed, "is not a number of doses."),
            ("addl", (addl > 0) & ~(ii > 0) & dosed, "needs an II above 0."),
            ("rate", (rate < 0) & (rate != MODELLED) & dosed, "is not supported: RATE may be 0, above "
             "0, or -2 for the route's duration."),
            ("cmt", (cmt < 0) | (dosed & (cmt % 1 != 0)), "is not supported: CMT counts from 1."),
        ):  # fmt: skip
            self._refuse_where(name, rows, cause)
        return dosed

    def placeholders(self, values: np.ndarray, dosed: np.ndarray) -> np.ndarray:
        """NONMEM would pass over a value in the row of a dose, which may be a measurement."""
        found = super().placeholders(values, dosed)
        is_in_doubt = np.isnan(self._evid) & np.isnan(self._mdv) & dosed
        if (rows := is_in_doubt & np.nan_to_num(values).any(1)).any():
            cause = "is a dose in a row with a measurement. Give each a row, or add a column MDV."
            self._table.refuse(self._table.find("AMT"), rows, cause)
        return found

    def output_columns(self, named: list[int], measured: np.ndarray) -> list[int]:
        found = [*self._find("dvid"), *self._find("cmt")]
        return [column for column in found if self._unlike_first(column, measured).any()][:1]

    def clock_origins(self, column: int, owner: np.ndarray, time: np.ndarray) -> np.ndarray:
        """The clock may start again at a reset. Each time that it does, a round number is added."""
        latest = pd.Series(time).groupby(owner).ffill().groupby(owner).shift().to_numpy()
        goes_back = time < latest
        cause = (
            "goes back in time without a reset (EVID 3 or 4). Sort the rows, or give another ID."
        )
        self._table.refuse(column, goes_back & ~self.resets(), cause)
        span = np.nanmax(time) - np.nanmin(time) if goes_back.any() else 1
        restarts = pd.Series(goes_back).groupby(owner).cumsum().to_numpy()
        return restarts * 10 ** np.floor(np.log10(span) + 1)

    def dose_table(
        self, owner: np.ndarray, time: np.ndarray, amounts: np.ndarray, covariates: np.ndarray
    ) -> np.ndarray:
        """With a row for each additional dose up to the last time of all, unless a reset cancels it."""
        addl, ii, ss, rate, cmt = (np.where(amounts != 0, each, 0) for each in self._given.values())
        resets = self.resets() | (ss > 0)
        has_rates = any(True for _ in self._find("rate"))
        columns = np.maximum(cmt, 1), rate if has_rates else 0 * rate + UNSTATED, ii * ss, resets
        table = np.column_stack([owner, time, amounts, *columns])
        of_resets = pd.Series(time).where(resets).groupby(owner).shift(-1)
        until = of_resets.groupby(owner).bfill().fillna(np.inf).to_numpy()
        more = np.minimum(
            addl, (time.max(initial=-np.inf) - time) / np.where(addl > 0, ii, np.inf) + 1e-9
        )
        count = (1 + more.astype(int)) * ((amounts != 0) | resets)
        source = np.repeat(np.arange(len(table)), count)
        number = np.arange(len(source)) - np.repeat(count.cumsum() - count, count)
        doses = table[source]
        doses[:, 1 + Dose.TIME] += number * ii[source]
        doses[number > 0, 1 + Dose.PERIOD :] = 0
        order = np.lexsort([time, owner])
        latest = np.searchsorted(
            (owner + 1j * time)[order], doses[:, 0] + 1j * doses[:, 1], "right"
        )
        doses = np.hstack([doses, covariates[np.where(number > 0, order[latest - 1], source)]])
        return doses[doses[:, 1 + Dose.TIME] < until[source]]

    def _refuse_where(self, name: str, rows: np.ndarray, cause: str) -> None:
        for column in self._find(name):
            self._table.refuse(column, rows, cause)
