"""Read a text file or a workbook into a grid of cells, and find its header."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime, timedelta
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import numpy as np
import pandas as pd
lazy import xlrd
lazy from openpyxl import load_workbook
lazy from openpyxl.cell.read_only import EMPTY_CELL
lazy from xlrd import XLRDError

from .options import Reading

NO_STORED_VALUE = "#FORMULA!"  # stands for a formula that no spreadsheet has computed
ERROR_CELL = r"#(?:[A-Z/0]+[!?]|N/A\b)"
COMMENT = rf"(?!{ERROR_CELL})#"
_TITLE_LINES = 200  # the header must be among these
_SPACES = r"\s+"
_EXCEL_DAY_ZERO = datetime(1899, 12, 31)


class Grid(NamedTuple):
    """`cells` has the header in its first row, and the user's own row numbers as its index."""

    cells: pd.DataFrame
    above: list[str]  # the cells of the line just above the header
    is_sheet: bool


def plain(name: object) -> str:
    """A name without case, extra spaces, or the # or @ that may open a header."""
    return " ".join(str(name).casefold().lstrip("#@").split())


def read_grid(path: Path, names: Sequence[object], reading: Reading) -> Grid:
    """`names` are columns that the header must hold."""
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _read_workbook(path, names, reading)
    try:
        return _read_text(path.read_text(encoding=reading.encoding), names, reading)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {reading.encoding.removesuffix('-sig')} text ({error}). Save it as CSV "
            "UTF-8, or pass its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(
            f"{path} is not a table below its header, which is line 1 here: {error}. If the "
            "separator was misread, pass it, as in sep=';'."
        ) from None


def _header_row(lines: Iterable[str], names: Sequence[object]) -> int:
    """The line that holds the most `names`. Without names, the first that is not a short title."""
    lines = [line.casefold() for line in islice(lines, _TITLE_LINES)]
    fields = [[plain(f.strip(" \"'")) for f in re.split(r"[,;\t|]", line)] for line in lines]
    widths = [sum(map(bool, row)) for row in fields]
    if not any(widths):
        raise ValueError("The table is empty.")
    usual_width, wanted = np.median([width for width in widths if width]), list(map(plain, names))
    scores = []
    for line, row, width in zip(lines, fields, widths, strict=True):
        words = [plain(word.strip("\"'")) for word in line.split()]
        as_words = sum(name in row or name in words for name in wanted)
        anywhere = sum(name in plain(line) for name in wanted)
        as_fields = sum(name in row for name in wanted)
        is_wide, is_no_comment = 2 * width > usual_width, not (names and line.startswith("# "))
        scores.append((as_words + anywhere, as_fields, is_wide, is_no_comment))
    return scores.index(max(scores))


def _separator(header: str) -> str:
    """What ``sep=None`` would find, for the faster parser. Decimal commas do not count."""
    sniffer, marks = csv.Sniffer(), re.sub(r"(?<=\d),(?=\d)", "", header)
    sniffer.preferred = [*sorted(",\t;|", key=marks.count, reverse=True), " "]
    found = sniffer.sniff(header).delimiter
    return _SPACES if found == " " else found


def _read_text(text: str, names: Sequence[object], reading: Reading) -> Grid:
    lines = text.split("\n", reading.skiprows + _TITLE_LINES)
    skip = reading.skiprows + _header_row(lines[reading.skiprows :], names)
    header, body = lines[skip], "\n".join(lines[skip + 1 :])
    sep = reading.sep or _separator(header)
    titles = _fields(header := re.sub("^[#@] ", "", header), sep)
    body = _shorten_comments(body, plain(titles[0]) == "c" and "c" not in map(plain, names))
    if _has_row_names(body, titles, sep):
        header = '""' + (" " if sep == _SPACES else sep) + header
    cells = pd.read_csv(
        io.BytesIO(f"{header}\n{body}".encode()),
        sep=sep,
        header=None,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
    )
    cells.index += skip + 1
    if sep == _SPACES:
        _refuse_short_rows(cells)
    return Grid(cells, _fields(lines[skip - 1], sep) if skip > reading.skiprows else [], False)


def _fields(line: str, sep: str) -> list[str]:
    if sep == _SPACES:
        return next(csv.reader([" ".join(line.split())], delimiter=" "))
    return next(csv.reader([line], delimiter=sep)) if len(sep) == 1 else re.split(sep, line)


def _shorten_comments(body: str, also_c: bool) -> str:
    """Each comment as a bare #, since its prose may hold separators and quotes.

    If every line begins with #, these are ids such as #12.
    """
    if "#" not in body and not also_c:
        return body
    opening = rf"{COMMENT}|[Cc]" if also_c else COMMENT
    shortened = re.sub(rf'(?m)^ *"?(?:{opening}).*$', "#", body)
    return shortened if re.search(r"[^#\s,;|]", shortened) else body


def _has_row_names(body: str, titles: list[str], sep: str) -> bool:
    """R's ``write.table`` gives its column of row names no title, not even an empty one."""
    first = re.search(r"(?m)^(?!#$).*\S.*$", body)
    if first is None or (sep == "," and not first[0].startswith('"')):  # or a decimal comma
        return False
    cells = _fields(first[0], sep)
    return len(cells) == len(titles) + 1 and cells[-1] != ""


def _refuse_short_rows(cells: pd.DataFrame) -> None:
    first, last = (cells.iloc[:, i].fillna("") for i in (0, -1))
    for row in cells.index[(last == "") & ~first.isin(["", "#"])][:1]:
        raise ValueError(
            f"Row {row} has fewer cells than the header. Where spaces separate the columns, "
            "write . or NA for a missing value, and quote a name that has a space."
        )


def _read_workbook(path: Path, names: Sequence[object], reading: Reading) -> Grid:
    found = {}
    for title, cells in _sheets(path, reading.sheet):
        cells = cells.set_axis(cells.index + 1)[reading.skiprows :].fillna("")
        if cells.ne("").any(axis=None):
            lines = ("\t".join(map(str, row)) for row in cells.itertuples(index=False))
            skip = _header_row(lines, names)
            above = [str(cell) for cell in cells.iloc[skip - 1]] if skip else []
            found[title] = Grid(cells[skip:], above, True)
    fitting = {
        title: grid
        for title, grid in found.items()
        if set(map(plain, names)) <= set(map(plain, grid.cells.iloc[0]))
    }
    if len(fitting) > 1 or not found:
        raise ValueError(
            f"{path} has {len(fitting)} sheets with such a table, {list(fitting)}. Pass sheet=."
        )
    return next(iter((fitting or found).values()))


def _sheets(path: Path, sheet: str | int | None) -> Iterator[tuple[str, pd.DataFrame]]:
    """The cells of each sheet. ``pandas.read_excel`` would make an error such as #DIV/0! missing."""
    if path.suffix.lower() == ".ods":
        raise ValueError(f"{path} is an OpenDocument file. Save it as .xlsx or as CSV.")
    try:
        reader = _legacy_sheets if path.suffix.lower() == ".xls" else _xml_sheets
        for title, rows in reader(path, sheet):
            columns = dict(enumerate(zip_longest(*rows)))
            yield title, pd.DataFrame(columns, dtype=object)
    except (BadZipFile, KeyError, ParseError, XLRDError) as error:
        raise ValueError(f"{path} cannot be read as a workbook: {error}") from None


def _chosen(titles: list[str], sheet: str | int | None) -> list[str]:
    chosen = [title for i, title in enumerate(titles) if sheet in (None, title, i)]
    if not chosen:
        raise ValueError(f"There is no sheet {sheet!r}. There are: {', '.join(titles)}.")
    return chosen


def _xml_sheets(path: Path, sheet: str | int | None) -> Iterator[tuple[str, list[list[object]]]]:
    def cells(book: Any, title: str) -> list[tuple]:
        book[title].reset_dimensions()  # some programs store wrong ones
        return list(book[title].rows)

    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for title in _chosen([each.title for each in book.worksheets], sheet):
            stored = cells(book, title)
            rows = [[_as_duration(cell.value) for cell in row] for row in stored]
            blank = [
                (i, j)
                for i, row in enumerate(stored)
                for j, cell in enumerate(row)
                if cell.value is None and cell.data_type == "n" and cell is not EMPTY_CELL
            ]
            if blank:  # only a second reading tells a formula from a cell that has just a style
                with closing(load_workbook(path, read_only=True)) as formulas:
                    written = cells(formulas, title)
                for i, j in blank:
                    rows[i][j] = NO_STORED_VALUE if written[i][j].data_type == "f" else None
            yield title, rows


def _legacy_sheets(path: Path, sheet: str | int | None) -> Iterator[tuple[str, list[list[object]]]]:
    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        if cell.ctype == xlrd.XL_CELL_DATE:
            return _as_duration(xlrd.xldate_as_datetime(cell.value, book.datemode))
        is_whole = cell.ctype == xlrd.XL_CELL_NUMBER and cell.value.is_integer()
        return int(cell.value) if is_whole else cell.value

    with xlrd.open_workbook(str(path), logfile=io.StringIO()) as book:
        for title in _chosen(book.sheet_names(), sheet):
            yield title, [list(map(value, row)) for row in book.sheet_by_name(title).get_rows()]


def _as_duration(value: object) -> object:
    """Excel keeps a time such as 24:14:16 as a date in January 1900."""
    if isinstance(value, datetime) and value < _EXCEL_DAY_ZERO + timedelta(days=60):
        return value - _EXCEL_DAY_ZERO
    return value
