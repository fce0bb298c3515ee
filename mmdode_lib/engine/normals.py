"""Standard normal numbers, independent or quasi-random."""

from functools import lru_cache

import numpy as np
import torch
from scipy import special

from .interface import Normals

_SOBOL_DIMENSIONS = 12  # beyond these, a few hundred Sobol points have poor pairwise spread
_BITS = 30  # of a Sobol point


def random_normals(rng: np.random.Generator) -> Normals:
    return lambda *shape: rng.standard_normal(shape)


def sobol_normals(rng: np.random.Generator, scrambles: int) -> Normals:
    """Sobol points under random digital shifts. Individual i belongs to scramble i % scrambles.

    Further dimensions use the first ones again, in a random order.
    """

    def normals(designs: int, n: int, size: int) -> np.ndarray:
        each = -(-n // scrambles)
        points = _sobol(each)[None, :, None, np.arange(size) % _SOBOL_DIMENSIONS]
        bits = points ^ rng.integers(2**_BITS, size=(designs, 1, scrambles, size))
        further = bits[..., _SOBOL_DIMENSIONS:]
        rng.permuted(further, axis=1, out=further)
        bits = bits.reshape(designs, each * scrambles, size)[:, :n]
        return special.ndtri((bits + 0.5) / 2**_BITS)

    return normals


@lru_cache(maxsize=16)
def _sobol(count: int) -> np.ndarray:
    with torch.device("cpu"):
        points = torch.quasirandom.SobolEngine(_SOBOL_DIMENSIONS).draw(count, dtype=torch.float64)
    return (points.numpy() * 2**_BITS).astype(np.int64)
