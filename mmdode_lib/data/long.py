"""Read a table that has one row for each measurement or dose."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..engine import CLOCK_ORIGIN
from .covariates import read_covariates
from .dataset import Rows
from .ids import labels, read_ids
from .marks import Marks
from .numerals import read_numbers
from .table import Table
from .times import Times, read_times


class Columns(NamedTuple):
    """The columns that the user names for each purpose: by title, or by position once found."""

    time: list
    values: list
    id: list
    covariates: list
    dose: list
    output: list
    ignore: list

    def with_covariate(self, column: object) -> Columns:
        return self._replace(covariates=[*self.covariates, column])


def read_long(table: Table, names: Columns, unit: str | None, kind: type[Marks] = Marks) -> Rows:
    if not names.values or (names.dose and not names.id):
        raise ValueError("Name at least one column of `values`, and an `id` if there is a `dose`.")
    if names.output and len(names.values) > 1:
        raise ValueError("With `output`, one column holds all `values`.")
    at = Columns(*([table.find(name) for name in part] for part in names))
    named = set(sum(at, []))
    table.drop_units([*at.time, *at.values, *at.dose, *at.covariates])
    _drop_blank_rows(table, [*at.id, *at.time, *at.values, *at.dose, *at.covariates])

    marks = kind(table, named)
    table.blank(at.values, marks.unmeasured())
    time, values, amounts, covariate_values, clock = _read_columns(table, at, unit)
    dosed = marks.dose_rows() if amounts is None else marks.doses(at.dose[0], amounts)
    values[marks.placeholders(values, dosed)] = np.nan
    measured = ~np.isnan(values).all(1)
    marks.refuse_unsupported(dosed, measured)
    is_event = (dosed | marks.resets()) & bool(at.dose)
    used = measured | is_event
    table.refuse(at.time[0], used & np.isnan(time), "gives no time for this row.")

    ids, owner = _read_owners(table, at.id)
    if clock and unit:
        time = _from_first_row(table, at.time[0], clock, unit, owner, marks)
    elif owner is not None and dosed.any() and not (time >= 24).any():  # hours of the day, perhaps
        marks.refuse_separate_dates(owner)
    if owner is not None:
        if (origin := marks.clock_origins(at.time[0], owner, time)).any():
            names, at = names.with_covariate(CLOCK_ORIGIN), at.with_covariate(at.time[0])
            time, covariate_values = time + origin, np.column_stack([covariate_values, origin])
        marks.refuse_restarts(owner, time)
    rows = Rows(
        ids, owner, np.nan_to_num(time), values, names.values, {}, commented=table.commented
    )
    if owner is not None:
        before, is_late = _around_doses(table, at.time[0], rows, measured, is_event)
        keys = np.column_stack([owner, time, is_late])
        covariate_values, current, changes, is_change = read_covariates(
            table, at.covariates, covariate_values, keys, measured
        )
        rows = rows._replace(before=before, changes=changes, is_event=is_event | is_change)
        if amounts is not None:
            doses = marks.dose_table(owner, rows.time, np.where(dosed, amounts, 0), current)
            rows = rows._replace(dose=names.dose[0], doses=doses)
    for column, cells in zip(at.covariates, covariate_values.T, strict=True):
        is_unknown = np.isnan(cells if owner is None else cells[owner])
        table.refuse(column, used & is_unknown, "leaves this covariate unknown.")
    covariates = dict(zip(names.covariates, covariate_values.T, strict=True))
    rows = rows._replace(covariate_values=covariates)
    return _sort_outputs(table, marks.output_columns(at.output, measured), rows, measured, marks)


def _drop_blank_rows(table: Table, columns: list[int]) -> None:
    blank = np.ones(len(table.cells), bool)
    for column in columns:
        if blank.any():
            blank &= (table.text(column, checked=False) == "").to_numpy()
    table.drop(blank)


def _read_columns(
    table: Table, at: Columns, unit: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray, Times | None]:
    """The time, values, dose amount and covariates of each row, and the clock times, if any."""
    clock = None
    if table.cells[at.time[0]].dtype.kind not in "biuf":
        clock = read_times(table.text(at.time[0]), unit, partial(table.refuse, at.time[0]))
    numbers = read_numbers(
        table, [*([] if clock else at.time), *at.values, *at.dose], at.covariates
    )
    if clock:
        numbers = np.column_stack([clock.values, numbers])
    time, values, amounts, covariate_values = np.hsplit(
        numbers, np.cumsum([1, len(at.values), len(at.dose)])
    )
    return time[:, 0], values, amounts[:, 0] if at.dose else None, covariate_values, clock


def _read_owners(table: Table, columns: list[int]) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The ids, and the individual of each row. Snapshots have neither."""
    texts = [table.text(column) for column in columns]
    for column, text in zip(columns, texts, strict=True):
        table.refuse(column, text == "", "gives no id. Repeat the id in every row.")
    return read_ids(texts) if columns else (None, None)


def _from_first_row(
    table: Table, column: int, clock: Times, unit: str, owner: np.ndarray | None, marks: Marks
) -> np.ndarray:
    """Dates count from each individual's earliest row. Clock times are taken as they are."""
    if clock.may_be_times_of_day and table.cells[column].dtype.kind != "m":
        marks.refuse_separate_dates(np.zeros(len(table.cells)) if owner is None else owner, "day")
        if owner is not None:
            clock.refuse_midnight(owner, unit, partial(table.refuse, column))
    if not clock.are_dates or owner is None:
        return clock.values
    earliest = pd.Series(clock.values).groupby(owner).transform("min").to_numpy()
    return (clock.values - earliest).round(9)  # so that equal schedules stay equal


def _occasions(*keys: np.ndarray) -> np.ndarray:
    """A number for each row, the same where all `keys` are."""
    codes = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        own, distinct = pd.factorize(key)
        codes = pd.factorize(codes * len(distinct) + own)[0]
    return codes


def _around_doses(
    table: Table, column: int, rows: Rows, measured: np.ndarray, dosed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The troughs, whose row stands above that of a dose of the same time; and the rows from it on."""
    if rows.owner is None or not dosed.any():
        return dosed, dosed
    row, occasion = np.arange(len(dosed)), _occasions(rows.owner, rows.time)
    of_doses = pd.Series(row).where(dosed).groupby(occasion)
    first, last = (of_doses.transform(which).to_numpy() for which in ("min", "max"))
    between = measured & ~dosed & (first < row) & (row < last)
    table.refuse(
        column, between, "is a sample between two doses of that time. Give one another time."
    )
    return measured & (row < first), row >= first


def _sort_outputs(
    table: Table, columns: list[int], rows: Rows, measured: np.ndarray, marks: Marks
) -> Rows:
    """With a column that says what each row measured, give each output a column of its own."""
    output = np.zeros(len(measured), int)
    for column in columns:
        text = table.text(column)
        table.refuse(column, measured & (text == ""), "does not say what this row measured.")
        names, output[measured] = labels(text[measured])
        values = np.where(output[:, None] == np.arange(len(names)), rows.values, np.nan)
        rows = rows._replace(values=values, outputs=names.tolist())
    if not columns:
        marks.refuse_pooled_outputs(measured)
    if rows.owner is None:
        return rows
    assert rows.before is not None
    keys = [rows.owner, rows.time, rows.before]
    marks.refuse_false_replicates(measured, _occasions(*keys, *([output] if columns else [])))
    return _join_outputs(rows, _occasions(*keys), output, measured) if columns else rows


def _join_outputs(
    rows: Rows, occasion: np.ndarray, output: np.ndarray, measured: np.ndarray
) -> Rows:
    """Put the outputs of one occasion in one row. Replicates pair up in ascending order."""
    taken = np.flatnonzero(measured)
    value = rows.values[taken, output[taken]]
    replicate = pd.Series(value).groupby([occasion[taken], output[taken]]).rank("first").to_numpy()
    home = pd.Series(taken).groupby([occasion[taken], replicate]).transform("first").to_numpy()
    values = np.full(rows.values.shape, np.nan)
    values[home, output[taken]] = value
    kept = ~measured | ~np.isnan(values).all(1)
    if rows.is_event is not None:
        kept |= rows.is_event
    rows = rows._replace(values=values)
    per_row = {
        name: getattr(rows, name) for name in ("owner", "time", "values", "is_event", "before")
    }
    return rows._replace(**{name: part[kept] for name, part in per_row.items() if part is not None})
