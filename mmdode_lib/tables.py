"""Read long and wide tables as people save them, and refuse whatever is ambiguous."""

import csv
import os
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from .errors import one_of, unknown
from .parameters import as_array

_MISSING = ["", ".", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null"]
_TRUTH = {"true": "1", "false": "0"}
_SUMMARIES = {"total", "grand total", "subtotal", "sum", "mean", "average", "median", "stdev"}
_TITLE_LINES = 200


def _plain(name: Any) -> str:
    return " ".join(str(name).casefold().split())


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | int) else list(names)


def _header_row(lines: Iterable[str], names: Sequence[Any]) -> int:
    """The line that holds the most `names`. Without names, the first that is not a short title."""
    lines = [line.casefold() for line in islice(lines, _TITLE_LINES)]
    fields = [[_plain(f.strip(" \"'")) for f in re.split(r"[,;\t|\n]", line)] for line in lines]
    widths = [sum(map(bool, row)) for row in fields]
    if not any(widths):
        raise ValueError("The table is empty.")
    wanted = list(map(_plain, names))
    scores = [
        (
            sum(name in row or name in line.split() for name in wanted)
            + sum(name in _plain(line) for name in wanted),
            sum(name in row for name in wanted),
            2 * width > np.median(widths),
        )
        for line, row, width in zip(lines, fields, widths, strict=True)
    ]
    return scores.index(max(scores))


class _Table:
    """A `header` above `cells`. Rows keep the numbers by which the user would find them."""

    def __init__(
        self, source: Any, names: Sequence[Any], sep: str | None = None,
        decimal: str | None = None, encoding: str = "utf-8-sig", sheet: str | int | None = None,
    ) -> None:  # fmt: skip
        if decimal is not None:
            one_of(decimal, "decimal", ".", ",")
        self.decimal, self.top = decimal, None
        if isinstance(source, pd.DataFrame):
            indexed = any(name is not None and name not in source for name in source.index.names)
            cells = source.reset_index().set_axis(source.index) if indexed else source
            self.header = list(cells.columns)
        elif isinstance(source, str | os.PathLike):
            if Path(source).suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
                grid = _read_sheet(source, names, sheet)
            else:
                grid = _read_text(source, names, sep, encoding)
            self.header, self.top, cells = grid.iloc[0].fillna("").tolist(), grid[:1], grid[1:]
        else:
            raise ValueError(f"A table must be a DataFrame or a path, not {type(source).__name__}.")
        self.cells = cells.set_axis(range(len(self.header)), axis=1)

    def find(self, name: Any) -> int:
        exact = [i for i, title in enumerate(self.header) if title == name]
        found = exact or [i for i, title in enumerate(self.header) if _plain(title) == _plain(name)]
        if not found:
            raise ValueError(unknown(name, self.header, "column") + _about_sep(self.header))
        if len(found) > 1:
            raise ValueError(f"Columns {[i + 1 for i in found]} are all called {name!r}.")
        return found[0]

    def text(self, column: int, minus: str = "−") -> pd.Series:
        """The cells without outer spaces, and empty where they are missing."""
        codes, distinct = pd.factorize(self.cells[column])
        texts = np.array(
            [*(str(cell).strip().replace("−", minus) for cell in distinct), ""], object
        )
        texts[pd.Series(texts, dtype=object).isin(_MISSING)] = ""
        return pd.Series(texts[codes], dtype=object)

    def refuse(self, column: int, rows: Any, cause: str) -> None:
        """Raise for the first row where the mask `rows` is true, if there is one."""
        for row in np.flatnonzero(rows)[:1]:
            cell = self.cells[column].iloc[row]
            shown = "an empty cell" if pd.isna(cell) or cell == "" else repr(str(cell))
            name = repr(self.header[column]) if self.header[column] != "" else column + 1
            raise ValueError(f"Row {self.cells.index[row]}, column {name}: {shown} {cause}")

    def numbers(self, columns: Sequence[int], covariates: Sequence[int] = ()) -> np.ndarray:
        """(rows, columns then covariates). One decimal mark must hold for all of them."""
        columns = [*columns, *covariates]
        found = np.empty((len(self.cells), len(columns)))
        texts = {
            i: self.text(c, minus="-")
            for i, c in enumerate(columns)
            if self.cells[c].dtype.kind not in "biuf"
        }
        mark = self._decimal_mark({columns[i]: text for i, text in texts.items()})
        for i, column in enumerate(columns):
            if i not in texts:
                found[:, i] = self.cells[column].to_numpy(float, na_value=np.nan)
            else:
                text = texts[i].str.replace(",", ".") if mark == "," else texts[i]
                if column in covariates:
                    text = text.str.lower().replace(_TRUTH)
                try:
                    found[:, i] = text.where(text != "", "nan").to_numpy().astype(float)
                except ValueError:
                    self._explain(column, text, column in covariates)
            self.refuse(column, np.isinf(found[:, i]), "is infinite. Leave a missing cell empty.")
        return found

    def _decimal_mark(self, texts: dict[int, pd.Series]) -> str:
        commas = {c: text for c, text in texts.items() if "," in "".join(text)}
        commas = {
            c: text.str.fullmatch(r"[+-]?\d*,\d+([eE][+-]?\d+)?") for c, text in commas.items()
        }
        if self.decimal != "," and (self.decimal or not any(map(np.any, commas.values()))):
            return "."
        for column, text in texts.items():
            typed = self.cells[column].map(lambda cell: isinstance(cell, str)).to_numpy(bool)
            point = text.str.fullmatch(r"[+-]?[\d.,]*\.[\d.,]*([eE][+-]?\d+)?") & typed
            self.refuse(column, point, "has a point, but other numbers have commas. Use one "
                        "decimal mark, and no thousands separator.")  # fmt: skip
        grouped = r"[+-]?[1-9]\d{0,2},\d{3}"
        if not self.decimal and all(
            texts[c][at].str.fullmatch(grouped).all() for c, at in commas.items()
        ):
            for column, rows in commas.items():
                self.refuse(column, rows, "may have a decimal comma or a thousands separator. "
                            "Pass decimal=',', or save the numbers without separators.")  # fmt: skip
        return ","

    def _explain(self, column: int, text: pd.Series, covariate: bool) -> NoReturn:
        bad = (pd.to_numeric(text, errors="coerce").isna() & (text != "")).to_numpy()
        cell = text[bad.argmax()]
        if re.match(r"[<>≤≥]|b[lq]{2}$|[lu]?lo[qd]$", cell, re.IGNORECASE):
            cause = "is censored. Put the limit there, and torch.clamp at it in `observe`."
        elif covariate:
            cause = "is text. Give each category a column of 0 and 1, as pandas.get_dummies does."
        else:
            cause = "is not a number." + _about_sep([cell])
        self.refuse(column, bad, cause)
        raise AssertionError

    def drop_blank_rows(self, rows: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        self.cells = self.cells[~rows]
        return [array[~rows] for array in arrays]


def _about_sep(cells: Sequence[Any]) -> str:
    found = re.search(r"[;\t|]", "".join(map(str, cells)))
    return f" If {found[0]!r} separates the columns, pass sep={found[0]!r}." if found else ""


def _separator(header: str) -> str:
    """What ``sep=None`` would find, for the faster parser. Decimal commas do not count."""
    sniffer, marks = csv.Sniffer(), re.sub(r"(?<=\d),(?=\d)", "", header)
    sniffer.preferred = [*sorted(",\t;|", key=marks.count, reverse=True), " "]
    return sniffer.sniff(header).delimiter


def _read_text(path: Any, names: Sequence[Any], sep: str | None, encoding: str) -> pd.DataFrame:
    try:
        with open(path, encoding=encoding) as lines:
            skip = _header_row(lines, names)
            lines.seek(0)
            for _ in range(skip):  # a title may hold a stray quote, which pandas would follow
                lines.readline()
            top = lines.tell()
            sep = sep or _separator(lines.readline())
            lines.seek(top)
            grid = pd.read_csv(
                lines, sep=sep, header=None, dtype=object, na_filter=False, skip_blank_lines=False
            )
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). Save it as CSV UTF-8, "
            "or pass its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a table below its header, which is line 1 here: {error}. If the "
            "separator was misread, pass it, as in sep=';'."
        ) from None
    return grid.set_axis(grid.index + skip + 1)


def _read_sheet(path: Any, names: Sequence[Any], sheet: str | int | None) -> pd.DataFrame:
    try:
        read: Callable[..., Any] = pd.read_excel
        wanted = None if sheet is None else [sheet]
        sheets = read(path, sheet_name=wanted, header=None, dtype=object, na_filter=False)
    except (BadZipFile, KeyError, ImportError) as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None
    found = {}
    for title, grid in sheets.items():
        if grid.size:
            lines = ("\t".join(map(str, row)) for row in grid.itertuples(index=False))
            found[title] = grid.set_axis(grid.index + 1)[_header_row(lines, names) :]
    fitting = {
        title: grid
        for title, grid in found.items()
        if set(map(_plain, names)) <= set(map(_plain, grid.iloc[0]))
    }
    if len(fitting) > 1 or not found:
        raise ValueError(
            f"{path} has {len(fitting)} sheets with such a table, {list(fitting)}. Pass sheet=."
        )
    return next(iter((fitting or found).values()))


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
    table = _Table(source, [time, *values, *doses, *covariates, *([id] if id else [])], **reading)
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
    table = _Table(source, [*covariates, *([] if key is None else [key])], **reading)
    known = [table.find(name) for name in covariates]
    filled = [c for c, title in enumerate(table.header) if title != "" or table.text(c).any()]
    side: int | None = filled[0] if key is None else table.find(key)
    numbered = key is None and _is_number(table.header[filled[0]])
    if key is None and ((numbered or side in known) if in_rows else times is not None):
        side = None
    columns = [c for c in filled if c != side and c not in known]
    if in_rows and times is not None and len(columns) + 1 == np.size(times) and key is None:
        side, columns = None, [c for c in filled if c not in known]
    found = _in_rows if in_rows else _in_columns
    names, y, own_times, facts = found(table, side, columns, known, times is None, numbered)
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
    table: _Table, side: int | None, columns: list[int], known: list[int], timed: bool, _: bool
) -> tuple:
    for column in columns if timed else ():
        if not _is_number(table.header[column]):
            raise ValueError(
                f"The header of column {column + 1}, {table.header[column]!r}, is not a time. Name "
                f"it as `id` or in `covariates`, or pass `times`.{_about_sep(table.header)}"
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


def _in_columns(
    table: _Table, side: int | None, columns: list[int], _: list[int], timed: bool, numbered: bool
) -> tuple:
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
