"""Read a table of one output, with individuals along one side and times along the other."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from .files import ERROR_CELL, plain
from .ids import read_ids
from .numerals import is_number, read_numbers
from .options import Reading, Source
from .table import Table, about_sep
from .times import listed_times, read_times

# The titles that pandas, R and readr give to a column that had none.
_NO_TITLE = re.compile(r"|unnamed: \d+|\.\.\.1")
_TIME_TITLE = re.compile(r"(elapsed[ _])?(time|t|days?|hours?|minutes?|seconds?)([ _.]*[(\[_.].*)?")


class Wide(NamedTuple):
    ids: np.ndarray  # (individuals,), ascending
    y: np.ndarray  # (individuals, times)
    times: np.ndarray | None  # if the table holds them
    covariate_values: np.ndarray  # (individuals, covariates)
    commented: int


def read_rows(
    source: Source,
    id: list,
    covariates: list,
    ignore: list,
    count: int | None,
    unit: str | None,
    reading: Reading,
) -> Wide:
    """Individuals in rows. The header holds the times, unless the user gives `count` of them."""
    table = Table(
        source if id else _index_as_a_column(source), [*id, *covariates, *ignore], reading
    )
    sides, known = ([table.find(name) for name in part] for part in (id, covariates))
    columns = _data_columns(table, ignore, [*sides, *known])
    if id:
        columns = _without_row_names(table, columns)
    elif _holds_ids(table, columns, known, count):
        sides, columns = columns[:1], columns[1:]
    _refuse_grouped_columns(table, columns)
    times = None if count else _header_times(table, columns, unit)

    table.drop_units([*columns, *known], alike=columns)
    numbers = read_numbers(table, columns, known)
    blank = np.isnan(numbers).all(1)
    for side in sides:
        blank &= (table.text(side) == "").to_numpy()
    table.drop(blank)
    y, covariate_values = np.hsplit(numbers[~blank], [len(columns)])
    for column, cells in zip(known, covariate_values.T, strict=True):
        table.refuse(column, np.isnan(cells), "leaves this covariate unknown.")
    names = [table.text(side) for side in sides]
    for side, text in zip(sides, names, strict=True):
        table.refuse(side, text == "", "gives no id.")
        cause = "seems to hold the times. Make that row the header with `skiprows`, or delete it."
        table.refuse(side, text.str.match(r"(?i)time\s*($|[(\[])"), cause)
    ids, order = _ordered(names if sides else [list(map(str, range(len(y))))])
    return Wide(ids, y[order], times, covariate_values[order], table.commented)


def read_columns(
    source: Source, time: object, ignore: list, timed: bool, unit: str | None, reading: Reading
) -> Wide:
    """Individuals in columns. If the table is `timed`, its first column or `time` has the times."""
    if time is None and isinstance(source, pd.DataFrame):
        numbered = source.index.name is None and source.index.dtype.kind in "iu"
        if timed and numbered and not source.index.equals(pd.RangeIndex(len(source))):
            raise ValueError(
                "The times may be the index or a column. Name the index, or pass `time`."
            )
        source = _index_as_a_column(source)
    table = Table(source, [*([] if time is None else [time]), *ignore], reading)
    side = None if time is None else table.find(time)
    columns = _data_columns(table, ignore, [side])
    is_headless = bool(time is None and table.grid and _is_time(table.header[columns[0]]))
    if is_headless and not timed:
        raise ValueError("With `times`, the first row must hold ids that are not numbers.")
    if time is None and timed:
        side = columns[0] if is_headless else _time_column(table, columns)
    columns = _without_row_names(table, [column for column in columns if column != side])
    if side is not None:  # R calls its old row names X when it reads them back
        columns = [c for c in columns if not (c < side and table.header[c] == "X")]
    _refuse_grouped_columns(table, columns)

    if is_headless:
        table.use_header_as_a_row()
    names = list(map(str, range(len(columns)))) if is_headless else _header_ids(table, columns)
    table.drop_units([*columns, *([] if side is None else [side])], alike=columns)
    y, times = (
        (read_numbers(table, columns), None) if side is None else _timed(table, columns, side, unit)
    )
    ids, order = _ordered([names])
    return Wide(ids, y.T[order], times, np.empty((len(ids), 0)), table.commented)


def _index_as_a_column(source: Source) -> Source:
    """A DataFrame's index is its first column, unless it merely numbers the rows."""
    if isinstance(source, pd.DataFrame) and source.index.names == [None]:
        return source if source.index.dtype.kind in "iu" else source.rename_axis("index")
    return source


def _data_columns(table: Table, ignore: list, taken: list) -> list[int]:
    left_out = {*map(table.find, ignore), *taken}
    found = [c for c in range(len(table.header)) if c not in left_out and table.is_filled(c)]
    if not found:
        raise ValueError(f"The table has no column of values.{about_sep(table.header)}")
    return found


def _has_no_title(table: Table, column: int) -> bool:
    return bool(_NO_TITLE.fullmatch(plain(table.header[column])))


def _without_row_names(table: Table, columns: list[int]) -> list[int]:
    """R and pandas write the names of rows in a first column without a title."""
    return columns[1:] if columns[:1] == [0] and _has_no_title(table, 0) else columns


def _holds_ids(table: Table, columns: list[int], covariates: list[int], count: int | None) -> bool:
    """Whether the first of `columns` opens the table, and is not one of the times."""
    opens = all(columns[0] < column for column in covariates)
    return opens and not _is_time(table.header[columns[0]]) and len(columns) != count


def _is_time(cell: object) -> bool:
    return is_number(cell) or bool(
        re.fullmatch(r"\d[\d :/.T+-]*(days?,? [\d:.]+)?", str(cell).strip())
    )


def _time_column(table: Table, columns: list[int]) -> int:
    """The first column, unless it seems only to number the rows."""
    first, titled = columns[0], [_TIME_TITLE.fullmatch(plain(table.header[c])) for c in columns]
    rivals = [c for c, match in zip(columns, titled, strict=True) if match]
    if _has_no_title(table, first) and len(rivals) == 1:
        return rivals[0]
    if len(columns) > 1 and rivals[:1] != [first] and (rivals or _counts_rows(table, columns)):
        other = table.header[(rivals or columns[1:])[0]]
        raise ValueError(
            f"The times may be in the first column or in {other!r}. Pass "
            f"time={table.header[first]!r} or time={other!r}, and name in `ignore` any other "
            "column that is not an individual."
        )
    return first


def _counts_rows(table: Table, columns: list[int]) -> bool:
    """Whether a first column without a title counts as R does, or as pandas does beside times."""
    first, second = (
        pd.to_numeric(table.text(column, checked=False), errors="coerce") for column in columns[:2]
    )
    offsets = set(first - np.arange(len(first)))
    counts = offsets == {1} or (offsets == {0} and second.is_monotonic_increasing)
    return counts and _has_no_title(table, columns[0])


def _refuse_grouped_columns(table: Table, columns: list[int]) -> None:
    """A line such as ``Day,Control,,,Treated,,`` above the table is no title to be skipped."""
    above = [cell.strip() for cell in table.grid.above] if table.grid else []
    groups = list(dict.fromkeys(filter(None, (above[c] for c in columns if c < len(above)))))
    if table.grid and len(groups) > 1 and (len(above) == len(table.header) or "" in above[1:]):
        row = table.grid.cells.index[0] - 1
        raise ValueError(
            f"Row {row} sorts the columns into groups, {groups}, which would be pooled. Use "
            f"Data.long with a covariate for the group, or pass skiprows={row} to pool them."
        )


def _header_times(table: Table, columns: list[int], unit: str | None) -> np.ndarray:
    for column in columns:
        if not _is_time(table.header[column]):
            raise ValueError(
                f"The header of column {column + 1}, {table.header[column]!r}, is not a time. Name "
                f"it in `id`, `covariates` or `ignore`, or pass `times`.{about_sep(table.header)}"
            )
    titles = [table.header[column] for column in columns]
    clock = listed_times(titles, unit, "the header")
    return np.array([float(str(t).replace(",", ".")) for t in titles]) if clock is None else clock


def _header_ids(table: Table, columns: list[int]) -> list[str]:
    names = [str(table.header[column]).strip() for column in columns]
    for column, name in zip(columns, names, strict=True):
        if _has_no_title(table, column) or re.fullmatch(ERROR_CELL, name):
            raise ValueError(
                f"Column {column + 1} has values but no id above them. If it belongs to the group "
                "on its left, use Data.long with a covariate for the group."
            )
    return names


def _timed(
    table: Table, columns: list[int], side: int, unit: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The values and the time of each row that has values."""
    refuse = partial(table.refuse, side)
    clock = read_times(table.text(side), unit, refuse)
    numbers = read_numbers(table, columns if clock else [*columns, side])
    y, times = numbers[:, : len(columns)], clock.values if clock else numbers[:, -1]
    used = ~np.isnan(y).all(1)
    refuse(used & np.isnan(times), "gives no time for this row.")
    if clock and unit and table.cells[side].dtype.kind != "m":
        clock._replace(values=np.where(used, times, np.nan)).refuse_midnight(0 * used, unit, refuse)
    return y[used], times[used]


def _ordered(names: list) -> tuple[np.ndarray, np.ndarray]:
    """The ids, ascending, and where each stands in the table."""
    ids, order = read_ids(names)
    if len(ids) < len(order):
        twice = ids[np.bincount(order).argmax()].item()
        raise ValueError(f"The id {twice!r} appears twice. Use Data.long for replicates.")
    return ids, np.argsort(order)
