"""Turn columns of text into numbers, under one decimal mark for the whole table."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .options import listed
from .table import CENSORED, Table, about_sep

_TRUTH = {"true": "1", "false": "0"}
_SPACES = " \u00a0\u202f\u2009'’"  # these only ever group thousands
_EXPONENT = r"(?:[eE][+-]?\d+)?"


def is_number(cell: object) -> bool:
    return bool(re.fullmatch(rf"[+-]?(\d+[.,]?\d*|[.,]\d+){_EXPONENT}", str(cell).strip()))


def read_numbers(
    table: Table, columns: Sequence[int], covariates: Sequence[int] = ()
) -> np.ndarray:
    """(rows, `columns` then `covariates`), with NaN for missing. A covariate may be true or false."""
    columns = [*columns, *covariates]
    texts = {c: table.text(c) for c in columns if table.cells[c].dtype.kind not in "biuf"}
    marked = {c: text for c, text in texts.items() if _needs_care("".join(text.tolist()))}
    if marked or table.reading.decimal == "," or table.reading.thousands:
        texts = _with_decimal_points(table, texts)
    found = np.empty((len(table.cells), len(columns)))
    for i, column in enumerate(columns):
        if column not in texts:
            found[:, i] = table.cells[column].to_numpy(float, na_value=np.nan)
        else:
            found[:, i] = _parse(table, column, texts[column], column in covariates)
        table.refuse(column, np.isinf(found[:, i]), "is infinite. Leave a missing cell empty.")
    codes = pd.to_numeric(pd.Series(listed(table.reading.na_values), dtype=object), errors="coerce")
    found[np.isin(found, codes.dropna().to_numpy(float))] = np.nan
    return found


def _needs_care(text: str) -> bool:
    """Whether Python would misread or refuse a number in this text that people can read."""
    return any(sign in text for sign in ",_−" + _SPACES)


def _parse(table: Table, column: int, text: pd.Series, is_covariate: bool) -> np.ndarray:
    if is_covariate:
        text = text.str.lower().replace(_TRUTH)
    try:
        return text.where(text != "", "nan").to_numpy().astype(float)
    except ValueError:
        bad = (pd.to_numeric(text, errors="coerce").isna() & (text != "")).to_numpy()
        cell = text[bad.argmax()]
        if CENSORED.match(cell):
            cause = "is censored. Put the limit there, and torch.clamp at it in `observe`."
        elif is_covariate:
            name = table.header[column]
            cause = (
                "is text. In a DataFrame, give each category but the first a column of 0 and 1, and "
                f"name those as covariates: pd.get_dummies(table, columns=[{name!r}], drop_first=True)"
            )
        else:
            cause = "is not a number." + about_sep([cell])
        table.refuse(column, bad, cause)
        raise


def _grouped(separators: str, decimal: str) -> str:
    """The pattern of a number whose thousands are grouped, such as 1,234.5."""
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+(?:[{decimal}]\d*)?"


def _with_decimal_points(table: Table, texts: dict[int, pd.Series]) -> dict[int, pd.Series]:
    """`texts` as Python writes numbers. A cell that a spreadsheet holds as a number is left alone."""
    texts = {column: text.str.replace("−", "-") for column, text in texts.items()}
    typed = {
        c: table.cells[c].map(lambda cell: isinstance(cell, str)).to_numpy(bool) for c in texts
    }
    written = {column: text.where(typed[column], "") for column, text in texts.items()}
    decimal, thousands = _marks(table, written)
    separators, found = _SPACES + thousands, {}
    for column, text in written.items():
        if thousands or re.search(f"[{_SPACES}]", "".join(text)):
            grouped = text.str.fullmatch(_grouped(separators, decimal))
            text = text.mask(grouped, text[grouped].str.replace(f"[{separators}]", "", regex=True))
        if decimal == ",":
            table.refuse(
                column,
                text.str.fullmatch(rf"[+-]?[\d.,]*\.[\d.,]*{_EXPONENT}"),
                "has a point, but other numbers have commas. Use one decimal mark, or pass "
                "thousands='.' if points group the thousands.",
            )
            text = text.str.replace(",", ".")
        text = text.str.replace("_", " ")  # or Python would read 1_5 as 15
        found[column] = text.where(typed[column], texts[column])
    return found


def _marks(table: Table, texts: dict[int, pd.Series]) -> tuple[str, str]:
    """The decimal mark, and the comma or point that groups thousands, if one does.

    The options decide, or else a cell that can be read in one way only.
    """
    decimal, thousands = table.reading.decimal, table.reading.thousands
    if thousands in (",", "."):
        return ("." if thousands == "," else ","), thousands
    with_comma = {c: text[text.str.contains(",")] for c, text in texts.items()}
    cells = pd.concat([pd.Series([], dtype=object), *with_comma.values()])
    either_way = cells.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}")
    if decimal != "." and (cells.str.fullmatch(_grouped(".", ","))).any():
        return ",", "."
    if decimal != "," and cells.str.fullmatch(_grouped(",", "."))[~either_way].any():
        return ".", ","
    if decimal:
        return decimal, "," if decimal == "." else ""
    if cells[~either_way].str.fullmatch(rf"[+-]?[\d{_SPACES}]*,\d+{_EXPONENT}").any():
        return ",", ""
    for column, text in texts.items() if either_way.any() else ():
        table.refuse(
            column,
            text.isin(cells[either_way]),
            "may have a decimal comma or a thousands separator. Pass decimal=',' or thousands=','.",
        )
    return ".", ""
