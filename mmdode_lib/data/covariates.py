"""The covariates of a long table, which may change within an individual.

A value holds from its row until another is written. The first also holds before its row.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .table import Table


class Covariates(NamedTuple):
    first: np.ndarray  # (individuals, covariates)
    current: np.ndarray  # (rows, covariates)
    changes: np.ndarray  # as in `Data`
    is_change: np.ndarray  # (rows,)


def read_covariates(
    table: Table, columns: list[int], cells: np.ndarray, keys: np.ndarray, measured: np.ndarray
) -> Covariates:
    """`keys` has each row's individual, its time, and whether it is a dose's or stands below one."""
    owner, is_change = keys[:, 0].astype(int), np.zeros(len(keys), bool)
    first = pd.DataFrame(cells).groupby(owner).first().to_numpy()
    differs = (cells != first[owner]) & ~np.isnan(cells)
    if not differs.any():
        return Covariates(first, first[owner], np.empty((0, 3 + len(columns))), is_change)
    for column, own, varies in zip(columns, cells.T, differs.T, strict=True):
        is_timeless = np.isnan(keys[:, 1]) & ~np.isnan(own) & np.isin(owner, owner[varies])
        table.refuse(column, is_timeless, "has no time, but this covariate changes.")

    order, current = np.lexsort(keys.T[::-1]), np.empty(cells.shape)
    written = pd.DataFrame(cells[order]).groupby(owner[order])
    current[order] = written.ffill().groupby(owner[order]).bfill()
    last_word = (
        pd.DataFrame(current).groupby(list(keys.T), dropna=False).transform("last").to_numpy()
    )
    for column, own, last in zip(columns, cells.T, last_word.T, strict=True):
        cause = "differs from a later row of the same individual and time."
        table.refuse(column, measured & (own != last) & ~np.isnan(own), cause)

    first = written.first().to_numpy()
    before = pd.DataFrame(last_word[order]).groupby(owner[order]).shift().to_numpy()
    before = np.where(np.isnan(before), first[owner[order]], before)
    rows = order[((last_word[order] != before) & ~np.isnan(before)).any(1)]
    is_change[rows] = True
    return Covariates(first, current, np.hstack([keys, last_word])[rows], is_change)
