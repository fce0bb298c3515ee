"""Turn durations, clock times and dates into numbers, in the unit that the user names."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

Refuse = Callable[[ArrayLike, str], None]  # raises for the first entry where a mask is true
_SECONDS = {"s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_DURATION = r"-?(?:\d+ days?,? \+?)?\d+:[0-5]\d:[0-5]\d(?:\.\d+)?"
_HOURS_AND_MINUTES = r"-?\d+:[0-5]\d"
_ISO_DATE = r"\d{4}[/-]\d\d[/-]\d\d(?:[ T].+)?"
_CLOCK_OR_DATE = re.compile(r"\d:\d|\d[/.-]\d\d?[/.-]\d")


class Times(NamedTuple):
    """`values` in the user's unit. Dates count from the earliest of them."""

    values: np.ndarray
    are_dates: bool
    may_be_times_of_day: bool

    def refuse_midnight(self, owner: np.ndarray, unit: str, refuse: Refuse) -> None:
        """A time of day that falls by over 12 hours, in one `owner`'s rows, has lost its date."""
        if self.may_be_times_of_day:
            known = pd.Series(self.values).groupby(owner).ffill()
            fall = known.groupby(owner).diff() * _SECONDS[unit] < -12 * 3600
            refuse(fall, "seems to be on the next day. Write the date too, or hours beyond 24:00.")


def read_times(text: pd.Series, unit: str | None, refuse: Refuse) -> Times | None:
    """From cells as text, empty where missing. None if they are plain numbers."""
    if not _CLOCK_OR_DATE.search("\n".join(text.unique())):
        return None
    given = text != ""
    if unit is None:
        cause = "is a clock time, a duration or a date. Pass time_unit='s', 'min', 'h' or 'd'."
        refuse(text.str.contains(_CLOCK_OR_DATE), cause)
        return None
    if text[given].str.fullmatch(_ISO_DATE).iloc[0]:
        dates = pd.to_datetime(
            text.where(given).str.replace("/", "-"), format="ISO8601", utc=True, errors="coerce"
        )
        refuse(
            given & (dates.isna() | ~text.str.fullmatch(_ISO_DATE)), "is not a date like the first."
        )
        seconds = (dates - dates.min()).dt.total_seconds().to_numpy()
        return Times(seconds / _SECONDS[unit], True, False)

    short = text.str.fullmatch(_HOURS_AND_MINUTES)
    if unit in ("s", "min"):
        refuse(short, "may be h:mm or mm:ss. Write it as h:mm:ss.")
    text = text.mask(short, text + ":00")
    cause = "is neither h:mm:ss nor a date such as 2024-01-31 08:30, whose order is not in doubt."
    refuse(given & ~text.str.fullmatch(_DURATION), cause)
    seconds = pd.to_timedelta(text.where(given)).dt.total_seconds().to_numpy()
    return Times(seconds / _SECONDS[unit], False, bool(np.nanmax(seconds) < _SECONDS["d"]))


def listed_times(times: Any, unit: str | None, what: str) -> np.ndarray | None:
    """The same for a list of times, which may be timedeltas or dates of NumPy, pandas or Python."""
    series = pd.Series(times).reset_index(drop=True)
    text = series.astype(object).map(lambda time: "" if pd.isna(time) else str(time).strip())

    def refuse(rows: ArrayLike, cause: str) -> None:
        for row in np.flatnonzero(rows)[:1]:
            raise ValueError(f"In {what}, {text[row]!r} {cause}")

    found = read_times(text.astype(object), unit, refuse)
    if found is None or unit is None:
        return None
    if series.dtype.kind != "m":
        found.refuse_midnight(np.zeros(len(text)), unit, refuse)
    return found.values
