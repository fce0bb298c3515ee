"""Invert a covariance or a metric that may be singular."""

import numpy as np


def unit_free_inverse(matrix: np.ndarray, cutoff: float) -> np.ndarray:
    """The pseudo-inverse, taken on the correlations so that no unit decides what counts as 0.

    Eigenvalues of the correlations below `cutoff` times the largest are dropped.
    """
    diagonal = abs(np.diag(matrix))
    scale = np.divide(1, np.sqrt(diagonal), np.zeros(len(matrix)), where=diagonal > 1e-290)
    correlations = matrix * scale * scale[:, None]
    return np.linalg.pinv(correlations, cutoff, hermitian=True) * scale * scale[:, None]
