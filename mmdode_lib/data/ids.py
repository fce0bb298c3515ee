"""The ids of individuals, from one column or several."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_SUMMARIES = {"total", "grand total", "subtotal", "sum", "mean", "average", "median", "stdev"}


def labels(text: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, ascending, and each row's. They are integers only if nothing is lost."""
    codes, distinct = pd.factorize(np.asarray(text, object))
    whole = all(re.fullmatch(r"(0|-?[1-9]\d{0,17})(\.0)?", name) for name in distinct)
    names = [int(name.removesuffix(".0")) for name in distinct] if whole else list(distinct)
    found, order = np.unique(names, return_inverse=True)
    return found, order[codes]


def read_ids(columns: Sequence[ArrayLike]) -> tuple[np.ndarray, np.ndarray]:
    """The `labels` of individuals. Those from several columns are joined, as in "treated/3"."""
    parts = [labels(text) for text in columns]
    for found, _ in parts:
        for name in found.tolist() if found.dtype.kind == "U" else ():
            if name.casefold().rstrip(":") in _SUMMARIES:
                raise ValueError(
                    f"The id {name!r} looks like a summary of the others. Delete it, or rename it."
                )
    if len(parts) == 1:
        return parts[0]
    combinations, rows = np.unique([codes for _, codes in parts], axis=1, return_inverse=True)
    pieces = [
        found[codes].astype(str) for (found, _), codes in zip(parts, combinations, strict=True)
    ]
    ids, order = np.unique(
        ["/".join(each) for each in zip(*pieces, strict=True)], return_inverse=True
    )
    if len(ids) < len(order):
        twice = ids[np.bincount(order).argmax()].item()
        raise ValueError(f"Two individuals would both be called {twice!r}. Take the / out of one.")
    return ids, order[rows]
