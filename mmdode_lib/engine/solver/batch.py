"""Lay out the random numbers that a traced model needs."""

import numpy as np
from scipy import special

from ...errors import check_memory
from ..interface import Batch, Designs, Normals, RandomSource
from .traced_model import TracedModel


def count_pieces(times: np.ndarray, t0: float, dt: float | None) -> np.ndarray:
    """How many pieces of white noise, of length at most `dt`, lead up to each of `times`."""
    if dt is None:
        return np.ones(times.shape, np.int64)
    return np.ceil(np.diff(times, prepend=t0) / dt - 1e-9).clip(1, 2**40).astype(np.int64)


def draw_batch(
    traced: TracedModel,
    designs: Designs,
    n: int,
    normals: Normals,
    pieces: np.ndarray,
    schedule: np.ndarray,
) -> Batch:
    """`n` individuals for each design.

    An individual's normals are those drawn once, then those of each time, then the white noise.
    """
    count, times = designs.times.shape
    once, each, wiener = traced.once.count, traced.each_time.count, 2 * traced.wiener
    total, most_pieces = count * n, int(pieces.sum(1).max()) if wiener else 0
    size = once + times * each + most_pieces * wiener
    check_memory(total * (2 * size + times * len(traced.observed)), "This simulation")
    z = normals(count, n, size).reshape(total, size)
    inputs = z[:, :once].copy()
    if traced.given:
        covariates = np.broadcast_to(
            designs.covariates[..., : traced.given], (count, n, traced.given)
        )
        inputs = np.ascontiguousarray(np.hstack([inputs, covariates.reshape(total, -1)]))
    e = z[:, once : once + times * each].reshape(total, times, each).copy()
    w = z[:, once + times * each :].reshape(total, most_pieces, wiener).copy()
    _choose_rows(inputs, traced.once)
    _choose_rows(e, traced.each_time)
    return Batch(inputs[:, None], designs.times, pieces, e, w, schedule)


def _choose_rows(z: np.ndarray, draw: RandomSource) -> None:
    """Put a row of each table of ``draw.choice`` in place of its normals."""
    for first, rows, shares in draw.choices:
        chosen = np.searchsorted(shares[:-1], special.ndtr(z[..., first]), "right")
        z[..., first : first + rows.shape[1]] = rows[chosen]
