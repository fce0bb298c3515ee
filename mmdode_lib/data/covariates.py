"""The covariates of a long table, which may change within an individual."""

import numpy as np
import pandas as pd

from .table import Table


def read_covariates(
    table: Table,
    columns: list[int],
    cells: np.ndarray,
    owner: np.ndarray,
    time: np.ndarray,
    from_dose_on: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each individual's first values; the `changes` as in `Data`; and which rows make a change.

    A value holds from its row until another is written. The first also holds before its row.
    `from_dose_on` marks the rows at or below the first dose of their time.
    """
    first = pd.DataFrame(cells).groupby(owner).first().to_numpy()
    is_change = np.zeros(len(owner), bool)
    differs = (cells != first[owner]) & ~np.isnan(cells)
    if not differs.any():
        return first, np.empty((0, 3 + len(columns))), is_change
    for column, rows in zip(columns, (~np.isnan(cells) & differs.any(0)).T, strict=True):
        varies = np.isin(owner, owner[differs[:, columns.index(column)]])
        table.refuse(column, rows & varies & np.isnan(time), "is a new value without a time.")
    order = np.lexsort([from_dose_on, time, owner])
    keys = np.column_stack([owner, time, from_dose_on])[order]
    written = pd.DataFrame(cells[order]).groupby(owner[order])
    current = written.ffill().groupby(owner[order]).bfill().to_numpy()
    _refuse_two_values(table, columns, cells, [owner, time, from_dose_on])
    is_new = (current[1:] != current[:-1]) & ~np.isnan(current[1:])
    rows = 1 + np.flatnonzero(is_new.any(1) & (keys[1:, 0] == keys[:-1, 0]))
    is_change[order[rows]] = True
    changes = np.hstack([keys, current])[rows]
    is_last_word = np.append((changes[1:, :3] != changes[:-1, :3]).any(1), True)
    return written.first().to_numpy(), changes[is_last_word], is_change


def _refuse_two_values(
    table: Table, columns: list[int], cells: np.ndarray, keys: list[np.ndarray]
) -> None:
    earlier = pd.DataFrame(cells).groupby(keys).transform("first").to_numpy()
    for column, own, other in zip(columns, cells.T, earlier.T, strict=True):
        cause = "differs from another row of the same individual and time."
        table.refuse(column, (own != other) & ~np.isnan(own + other), cause)
