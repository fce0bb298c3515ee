"""Coordinates in which the simulations of each group are about standard normal."""

from typing import NamedTuple

import numpy as np


def knee_of(y: np.ndarray) -> np.ndarray:
    """For (groups, simulations, columns): an s at which asinh(y/s) is nearly the log of most values.

    It is their lower quartile in size, unless that is 0, as for a sparse count.
    """
    sizes = abs(np.nan_to_num(y))
    quartile, mean = np.quantile(sizes, 0.25, 1, keepdims=True), sizes.mean(1, keepdims=True)
    return np.where(quartile > 1e-9 * mean, quartile, mean + (mean == 0))


class Whitening(NamedTuple):
    """By Cholesky's factor: each column is what the earlier ones leave unexplained of it."""

    knee: np.ndarray  # (groups, 1, columns)
    centre: np.ndarray
    matrix: np.ndarray  # (groups, columns, columns)

    @classmethod
    def of(cls, y: np.ndarray, ridge: float = 1e-9) -> Whitening:
        """The `ridge` is added to the correlations, with more for the error in their estimates."""
        knee, (count, columns) = knee_of(y), y.shape[1:]
        x = np.arcsinh(y / knee)
        centre, spread = x.mean(1, keepdims=True), x.std(1, keepdims=True)
        spread = np.where(spread > 1e-12, spread, 1)  # padding, or a value that is certain
        x = (x - centre) / spread
        correlations = x.mT @ x / count + (ridge + (columns / count) ** 2) * np.eye(columns)
        return cls(knee, centre, np.linalg.inv(np.linalg.cholesky(correlations)).mT / spread.mT)

    def apply(self, y: np.ndarray) -> np.ndarray:
        return (np.arcsinh(y / self.knee) - self.centre) @ self.matrix
