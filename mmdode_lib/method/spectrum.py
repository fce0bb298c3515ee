"""Symmetric matrices by their eigenvalues, from the whole matrix or from its products alone."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .interface import Evaluation

_EXACT, _MOST_PRODUCTS = 1e-7, 200  # for a natural gradient that equals the dense one


class Spectrum(NamedTuple):
    """The matrix A = vectors · diag(values) · vectorsᵀ. It may have fewer columns than rows."""

    values: np.ndarray
    vectors: np.ndarray

    def solve(self, b: np.ndarray, damping: float) -> np.ndarray:
        """A⁻¹ b. With `damping`, A is replaced by √(A² + λ²), where λ = `damping` · ‖Ab‖/‖b‖."""
        parts = b @ self.vectors
        size = np.linalg.norm(parts * self.values) / (np.linalg.norm(parts) + 1e-300)
        damped = np.hypot(self.values, damping * size) if damping else self.values
        return self.vectors @ (parts / (damped + 1e-12 * size + 1e-300))


def metric_spectrum(evaluation: Evaluation, damping: float) -> Spectrum:
    """The unbiased metric, or as much of it as solving for the gradient with `damping` needs."""
    if evaluation.matrix_free:
        multiply = partial(evaluation.times_metric, unbiased=True)
        return lanczos(multiply, evaluation.gradient, damping, _EXACT, _MOST_PRODUCTS)
    return Spectrum(*np.linalg.eigh(evaluation.metric(unbiased=True)))


def lanczos(
    multiply: Callable[[np.ndarray], np.ndarray],
    b: np.ndarray,
    damping: float,
    tolerance: float,
    most: int,
) -> Spectrum:
    """A on the space of b, Ab, A²b …, which is where conjugate gradients look for A⁻¹ b.

    In this form, the products serve for any larger damping too. It stops after `most` products, or
    when solving with `damping` leaves a relative residual below `tolerance`.
    """
    basis, projected, vector = np.empty((0, len(b))), np.zeros((most, most)), b
    for k in range(min(most, len(b))):
        basis = np.vstack([basis, vector / (np.linalg.norm(vector) or 1.0)])
        vector = multiply(basis[k])
        projected[k, : k + 1] = basis @ vector
        for _ in range(2):  # once is not enough to stay orthogonal in floating point
            vector = vector - basis @ vector @ basis
        values, vectors = np.linalg.eigh(projected[: k + 1, : k + 1])
        shift = 1j * damping * np.linalg.norm(values * vectors[0])  # safe for either sign of values
        last = vectors[k] @ (vectors[0] / (values + shift + 1e-300))
        if not abs(last) * np.linalg.norm(vector) > tolerance:
            break
    return Spectrum(values, basis.T @ vectors)


def capped(move: np.ndarray, most: float) -> np.ndarray:
    """`move`, shortened so that no number changes by more than `most`."""
    return move / max(1.0, abs(move).max() / most)
