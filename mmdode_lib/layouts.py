"""Turn a long or a wide table into individuals, times and values."""

import re
from typing import Any

import numpy as np
import pandas as pd

from .errors import one_of
from .parameters import as_array
from .tables import Table, about_sep

_SUMMARIES = {"total", "grand total", "subtotal", "sum", "mean", "average", "median", "stdev"}


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | int) else list(names)


def _ids(text: Any) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids, ascending, and each row's. They are integers only if nothing is lost."""
    codes, distinct = pd.factorize(np.asarray(text, object))
    for name in filter(lambda name: name.casefold().rstrip(":") in _SUMMARIES, distinct):
        raise ValueError(
            f"The id {name!r} looks like a summary of the others. Delete it, or rename it."
        )
    whole = all(re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", name) for name in distinct)
    labels = [int(name.removesuffix(".0")) for name in distinct] if whole else list(distinct)
    ids, order = np.unique(labels, return_inverse=True)
    return ids, order[codes]


def read_long(
    source: Any, time: str, values: Any, id: str | None, covariates: Any, dose: str | None,
    reading: dict[str, Any],
) -> tuple:  # fmt: skip
    """The arguments of ``Data._tidy``."""
    values, covariates, doses = _listed(values), _listed(covariates), [dose] if dose else []
    if not values or (dose and id is None):
        raise ValueError("Name at least one column of `values`, and an `id` if there is a `dose`.")
    table = Table(source, [time, *values, *doses, *covariates, *([id] if id else [])], **reading)
    columns = [table.find(name) for name in (time, *values, *doses)]
    known = [table.find(name) for name in covariates]
    who = None if id is None else table.find(id)
    numbers = table.numbers(columns, known)
    names = np.full(len(numbers), "") if who is None else table.text(who).to_numpy()
    numbers, names = table.drop_blank_rows(np.isnan(numbers).all(1) & (names == ""), numbers, names)
    used = ~np.isnan(numbers[:, 1 : len(columns)]).all(1)
    table.refuse(columns[0], used & np.isnan(numbers[:, 0]), "gives no time for this row.")
    facts = dict(zip(covariates, numbers[:, len(columns) :].T, strict=True))
    ids = owner = None
    if who is not None:
        table.refuse(who, names == "", "gives no id. Repeat the id in every row.")
        ids, owner = _ids(names)
    for column, (name, cells) in zip(known, facts.items(), strict=True):
        if owner is not None:  # a covariate may be written once for each individual
            facts[name] = pd.Series(cells).groupby(owner).first().to_numpy()
            changed = ~np.isnan(cells) & (cells != facts[name][owner])
            table.refuse(column, changed, "differs from an earlier row of the same individual. "
                         "A covariate is constant; model a change with `jumps`.")  # fmt: skip
            cells = facts[name][owner]
        table.refuse(column, used & np.isnan(cells), "leaves this covariate unknown.")
    amounts = numbers[:, len(columns) - 1] if dose else None
    time_of, measured = np.nan_to_num(numbers[:, 0]), numbers[:, 1 : 1 + len(values)]
    return ids, owner, time_of, measured, values, facts, dose, amounts


def read_wide(
    source: Any, individuals: str, id: str | None, time: str | None, times: Any, covariates: Any,
    reading: dict[str, Any],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]:  # fmt: skip
    """Ascending ids, values (individuals, times), times and covariates."""
    one_of(individuals, "individuals", "rows", "columns")
    covariates, in_rows = _listed(covariates), individuals == "rows"
    if time is not None if in_rows else (id is not None or covariates):
        raise ValueError("`id` and `covariates` go with individuals='rows', `time` with 'columns'.")
    key = id if in_rows else time
    if isinstance(source, pd.DataFrame) and key is None and source.index.name is None:
        if source.index.dtype.kind not in "iu":
            source = source.rename_axis("index")
        elif not in_rows and times is None and not source.index.equals(pd.RangeIndex(len(source))):
            raise ValueError(
                "The times may be the index or a column. Name the index, or pass `time`."
            )
    table = Table(source, [*covariates, *([] if key is None else [key])], **reading)
    known = [table.find(name) for name in covariates]
    filled = [c for c, title in enumerate(table.header) if title != "" or table.text(c).any()]
    side: int | None = filled[0] if key is None else table.find(key)
    numbered = key is None and _is_number(table.header[filled[0]])
    if key is None and ((numbered or side in known) if in_rows else times is not None):
        side = None
    columns = [c for c in filled if c != side and c not in known]
    if in_rows and times is not None and len(columns) + 1 == np.size(times) and key is None:
        side, columns = None, [c for c in filled if c not in known]
    if in_rows:
        names, y, own_times, facts = _in_rows(table, side, columns, known, times is None)
    else:
        names, y, own_times, facts = _in_columns(table, side, columns, numbered)
    ids, order = _ids(names)
    if len(ids) < len(order):
        twice = ids[np.bincount(order).argmax()].item()
        raise ValueError(f"The id {twice!r} appears twice. Use Data.long for replicates.")
    order = np.argsort(order)
    facts = dict(zip(covariates, facts[order].T, strict=True))
    return ids, y[order], own_times if times is None else as_array(times, "times"), facts


def _is_number(cell: Any) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", str(cell).strip()))


def _in_rows(
    table: Table, side: int | None, columns: list[int], known: list[int], timed: bool
) -> tuple:
    for column in columns if timed else ():
        if not _is_number(table.header[column]):
            raise ValueError(
                f"The header of column {column + 1}, {table.header[column]!r}, is not a time. Name "
                f"it as `id` or in `covariates`, or pass `times`.{about_sep(table.header)}"
            )
    times = [float(str(table.header[c]).replace(",", ".")) for c in columns] if timed else []
    numbers = table.numbers(columns, known)
    names = np.full(len(numbers), "") if side is None else table.text(side).to_numpy()
    numbers, names = table.drop_blank_rows(np.isnan(numbers).all(1) & (names == ""), numbers, names)
    for column, cells in zip(known, numbers[:, len(columns) :].T, strict=True):
        table.refuse(column, np.isnan(cells), "leaves this covariate unknown.")
    if side is None:
        names = np.arange(len(numbers)).astype(str)
    else:
        table.refuse(side, names == "", "gives no id.")
    return names, numbers[:, : len(columns)], np.array(times), numbers[:, len(columns) :]


def _in_columns(table: Table, side: int | None, columns: list[int], numbered: bool) -> tuple:
    names = [str(table.header[column]).strip() for column in columns]
    if numbered and table.top is not None:
        if side is None:
            raise ValueError("With `times`, the first row must hold ids that are not numbers.")
        table.cells, table.header = pd.concat([table.top, table.cells]), [""] * len(table.header)
        names = list(map(str, range(len(columns))))
    if "" in names:
        raise ValueError(f"Column {columns[names.index('')] + 1} has values but no id above them.")
    numbers = table.numbers(columns + ([] if side is None else [side]))
    if side is not None:
        (numbers,) = table.drop_blank_rows(np.isnan(numbers).all(1), numbers)
        table.refuse(side, np.isnan(numbers[:, -1]), "gives no time for this row.")
    return names, numbers[:, : len(columns)].T, numbers[:, -1], np.empty((len(columns), 0))
