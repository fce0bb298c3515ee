"""The options that settle how an ambiguous file is read."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

lazy import pandas as pd

from ..errors import one_of, unknown, whole_number

type Source = pd.DataFrame | str | os.PathLike  # a table, or its file


class Reading(NamedTuple):
    """Each means what it does in ``pandas.read_csv``; `sheet` is a workbook's name or number."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | int | None = None
    skiprows: int = 0
    na_values: object = ()

    @classmethod
    def of(cls, options: Mapping[str, Any], caller: Callable[..., Any]) -> Reading:
        """From the keywords that `caller` did not know itself."""
        for name in options.keys() - set(cls._fields):
            known = [*list(inspect.signature(caller).parameters)[:-1], *cls._fields]
            raise TypeError(f"{caller.__qualname__}: {unknown(name, known, 'option')}")
        reading = cls(**options)
        whole_number(reading.skiprows, "skiprows", 0)
        if reading.decimal is not None:
            one_of(reading.decimal, "decimal", ".", ",")
        if reading.thousands is not None:
            allowed = (mark for mark in ",. '" if mark != reading.decimal)
            one_of(reading.thousands, "thousands", *allowed)
        return reading


def listed(names: object) -> list:
    """None, one name or several, as a list."""
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(names)
    return [] if names is None else [names]
