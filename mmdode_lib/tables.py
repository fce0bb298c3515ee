"""Read the cells of a table as people save it, and refuse whatever is ambiguous."""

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

_MISSING = ["", ".", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null"]
_TRUTH = {"true": "1", "false": "0"}
_TITLE_LINES = 200


def _plain(name: Any) -> str:
    return " ".join(str(name).casefold().split())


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


class Table:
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
            raise ValueError(unknown(name, self.header, "column") + about_sep(self.header))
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
            cause = "is not a number." + about_sep([cell])
        self.refuse(column, bad, cause)
        raise AssertionError

    def drop_blank_rows(self, rows: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        self.cells = self.cells[~rows]
        return [array[~rows] for array in arrays]


def about_sep(cells: Sequence[Any]) -> str:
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
