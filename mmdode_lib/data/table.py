"""The cells of a table by column, with errors that name the row and the column."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from openpyxl.utils import get_column_letter

from ..errors import unknown
from .files import COMMENT, ERROR_CELL, NO_STORED_VALUE, Grid, plain, read_grid
from .options import Reading, Source, listed

CENSORED = re.compile(r"[<>≤≥]|b[lq]{2}$|[lu]?lo[qd]$", re.IGNORECASE)
_MISSING = ["", ".", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null"]
_UNIT = re.compile(r"(?!inf|true|false|#)(1/|10\^|[^\d+.,-]|-$)", re.IGNORECASE)  # its opening


class Table:
    """A `header` above `cells`. Rows keep the numbers by which the user would find them.

    Rows that are commented out are gone, and `commented` counts them.
    """

    def __init__(self, source: Source, names: Sequence[object], reading: Reading) -> None:
        self.reading = reading
        self.grid: Grid | None = None  # of a file
        if isinstance(source, pd.DataFrame):
            indexed = any(name is not None and name not in source for name in source.index.names)
            cells = source.reset_index().set_axis(source.index) if indexed else source
            self.header = list(cells.columns)
        elif isinstance(source, str | os.PathLike):
            self.grid = read_grid(Path(source), names, reading)
            self.header, cells = self.grid.cells.iloc[0].fillna("").tolist(), self.grid.cells[1:]
        else:
            raise ValueError(f"A table must be a DataFrame or a path, not {type(source).__name__}.")
        self.cells = cells.set_axis(range(len(self.header)), axis=1)
        self._missing = [*_MISSING, *map(str, listed(reading.na_values))]
        self._read = self.cells  # the cells whose `text` is kept in `_texts`
        self._texts: dict[int, tuple[pd.Series, bool]] = {}
        self.commented = self._drop_comments(names)

    def find(self, name: object) -> int:
        exact = [i for i, title in enumerate(self.header) if title == name]
        found = exact or [i for i, title in enumerate(self.header) if plain(title) == plain(name)]
        if not found:
            raise ValueError(unknown(name, self.header, "column") + about_sep(self.header))
        if len(found) > 1:
            raise ValueError(f"Columns {[i + 1 for i in found]} are all called {name!r}.")
        return found[0]

    def is_filled(self, column: int) -> bool:
        """Whether it has a title or a cell."""
        return self.header[column] != "" or bool(self.text(column, checked=False).any())

    def text(self, column: int, checked: bool = True) -> pd.Series:
        """The cells without outer spaces, and empty where they are missing.

        If `checked`, a spreadsheet's error is refused.
        """
        if self._read is not self.cells:
            self._read, self._texts = self.cells, {}
        if column not in self._texts:
            codes, distinct = pd.factorize(self.cells[column])
            texts = np.array([*(str(cell).strip() for cell in distinct.tolist()), ""], object)
            texts[pd.Series(texts, dtype=object).isin(self._missing)] = ""
            self._texts[column] = pd.Series(texts[codes], dtype=object), "#" in "".join(texts)
        found, may_hold_errors = self._texts[column]
        if checked and may_hold_errors:
            self.refuse(
                column,
                found == NO_STORED_VALUE,
                "is a formula with no stored value. Open the file in a spreadsheet, and save it.",
            )
            cause = "is a spreadsheet's error. Mend it, or empty the cell if the value is missing."
            self.refuse(column, found.str.fullmatch(ERROR_CELL), cause)
        return found

    def refuse(self, column: int, rows: ArrayLike, cause: str) -> None:
        """Raise for the first row where the mask `rows` is true, if there is one."""
        for row in np.flatnonzero(rows)[:1]:
            cell, number = self.cells[column].iloc[row], self.cells.index[row]
            shown = "an empty cell" if pd.isna(cell) or cell == "" else repr(str(cell))
            shown = "this" if cell is NO_STORED_VALUE else shown
            name = repr(self.header[column]) if self.header[column] != "" else str(column + 1)
            if self.grid and self.grid.is_sheet:
                name += f" (cell {get_column_letter(column + 1)}{number})"
            raise ValueError(f"Row {number}, column {name}: {shown} {cause}")

    def drop(self, rows: ArrayLike) -> None:
        """Leave out the rows where this mask is true."""
        if np.any(rows):
            self.cells = self.cells[~np.asarray(rows)]

    def blank(self, columns: Sequence[int], rows: np.ndarray) -> None:
        """Make these cells missing, whatever they hold."""
        if rows.any():
            self.cells = self.cells.copy()
            for column in columns:
                self.cells[column] = self.cells[column].mask(rows)

    def use_header_as_a_row(self) -> None:
        """For a file that has no header."""
        assert self.grid is not None
        self.cells, self.header = (
            pd.concat([self.grid.cells[:1], self.cells]),
            [""] * len(self.header),
        )

    def drop_units(self, columns: Sequence[int], alike: Sequence[int] = ()) -> None:
        """Leave out a first row that has words but no number in any of `columns`.

        The columns `alike` must have one unit. Other words there might name the arms of a study.
        """
        if not self.grid or len(self.cells) < 2:
            return
        row = [str(cell).strip() for cell in self.cells.iloc[0].fillna("")]
        words = [row[column] for column in columns if row[column] not in self._missing]
        are_units = all(_UNIT.match(word) and not CENSORED.match(word) for word in words)
        if words and are_units and len({row[column] for column in alike} - {""}) <= 1:
            self.cells = self.cells[1:]

    def _drop_comments(self, names: Sequence[object]) -> int:
        """Rows that begin with #, or with C in a first column called C, as in NONMEM."""
        first = next(filter(self.is_filled, range(len(self.header))), None)
        if first is None or self.cells[first].dtype.kind in "biufmM":
            return 0
        codes, distinct = pd.factorize(self.cells[first])
        if plain(self.header[first]) == "c" and "c" not in map(plain, names):
            text = self.text(first)
            comments = text.str.match(rf"[Cc]|{COMMENT}").to_numpy(bool)
            other = ~comments & ~text.str.fullmatch(r"[\d.]*").to_numpy(bool)
            self.refuse(
                first,
                other,
                "is not the C that comments a row out. Write C or nothing, or pass ignore='C'.",
            )
        else:
            flag = r"|C\s*$" if plain(self.header[first]) == "comment" else ""
            opening = re.compile(rf"\s*(?:{COMMENT}{flag})").match
            commented = np.array([*(bool(opening(str(cell))) for cell in distinct), False])
            comments = commented[codes]
            if comments.any() and self.cells[~comments].astype(object).fillna("").eq("").all(
                axis=None
            ):
                return 0  # every row begins so, with an id such as #12
        self.drop(comments)
        return int(comments.sum())


def about_sep(cells: Sequence[object]) -> str:
    found = re.search(r"[;\t|]", "".join(map(str, cells)))
    return f" If {found[0]!r} separates the columns, pass sep={found[0]!r}." if found else ""
