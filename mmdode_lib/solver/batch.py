"""The random numbers and designs of one solve."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from ..draws import Draw
from ..errors import check_memory
from .blueprint import Blueprint

Normals = Callable[[int, int, int], np.ndarray]  # (designs, individuals of each, numbers of each)
_SOBOL_DIMENSIONS = 12  # beyond these, a few hundred Sobol points have poor pairwise spread


class Batch(NamedTuple):
    """Individuals in equal runs, one run for each design; several need whole blocks of eight."""

    inputs: np.ndarray  # (n, 1, draws made once, then covariates and doses)
    times: np.ndarray  # (designs, times), ascending
    pieces: np.ndarray  # (designs, times): how many pieces of white noise lead up to each
    e: np.ndarray  # (n, times, draws of `observe`)
    w: np.ndarray  # (n, pieces, two standard normals for each Wiener process)


def random_normals(rng: np.random.Generator) -> Normals:
    return lambda *shape: rng.standard_normal(shape)


def sobol_normals(rng: np.random.Generator, scrambles: int) -> Normals:
    """Sobol points under random digital shifts. Individual i belongs to scramble i % scrambles."""

    def normals(designs: int, n: int, size: int) -> np.ndarray:
        points = _sobol(-(-n // scrambles))[None, :, None, np.arange(size) % _SOBOL_DIMENSIONS]
        bits = points ^ rng.integers(2**30, size=(designs, 1, scrambles, size))
        rest = bits[..., _SOBOL_DIMENSIONS:]
        rng.permuted(rest, axis=1, out=rest)
        return special.ndtri(
            (bits.reshape(designs, len(points[0]) * scrambles, size)[:, :n] + 0.5) / 2**30
        )

    return normals


@lru_cache(maxsize=16)
def _sobol(count: int) -> np.ndarray:
    with torch.device("cpu"):
        points = torch.quasirandom.SobolEngine(_SOBOL_DIMENSIONS).draw(count, dtype=torch.float64)
    return (points.numpy() * 2**30).astype(np.int64)


def count_pieces(times: np.ndarray, t0: float, dt: float | None) -> np.ndarray:
    if dt is None:
        return np.ones(times.shape, np.int64)
    return np.ceil(np.diff(times, prepend=t0) / dt - 1e-9).clip(1, 2**40).astype(np.int64)


def draw_batch(
    blueprint: Blueprint, times: np.ndarray, given: np.ndarray, n: int, normals: Normals,
    pieces: np.ndarray,
) -> Batch:  # fmt: skip
    """`n` individuals for each row of `times`. `given` is (designs, 1 or n, covariates)."""
    designs, count = times.shape
    once, each, wiener = blueprint.once.count, blueprint.each_time.count, 2 * blueprint.wiener
    total, longest = designs * n, int(pieces.sum(1).max()) if wiener else 0
    size = once + count * each + longest * wiener
    check_memory(total * (2 * size + count * len(blueprint.observed)), "This simulation")
    z = normals(designs, n, size).reshape(total, size)
    inputs = z[:, :once].copy()
    if given.shape[2]:
        facts = np.broadcast_to(given, (designs, n, given.shape[2]))
        inputs = np.ascontiguousarray(np.hstack([inputs, facts.reshape(total, -1)]))
    e = z[:, once : once + count * each].reshape(total, count, each).copy()
    w = z[:, once + count * each :].reshape(total, longest, wiener).copy()
    _resample(inputs, blueprint.once)
    _resample(e, blueprint.each_time)
    return Batch(inputs[:, None], times, pieces, e, w)


def _resample(z: np.ndarray, draw: Draw) -> None:
    for first, rows in draw.choices:
        chosen = (special.ndtr(z[..., first]) * len(rows)).astype(int).clip(max=len(rows) - 1)
        z[..., first : first + rows.shape[1]] = rows[chosen]
