"""Choose how finely to resolve an SDE's white noise."""

from functools import lru_cache
from typing import Any

import numpy as np

from .batch import count_pieces, draw_batch, random_normals
from .blueprint import Blueprint
from .engine import Engine, Options

_PILOT, _MOST_PIECES = 256, 4096
# The level and slope of one white noise over a piece, from those over its first and second half.
_FIRST, _SECOND = np.array([[[1, 3**0.5 / 2], [0, 0.5]], [[1, -(3**0.5) / 2], [0, 0.5]]]) / 2**0.5


def choose_step(
    blueprint: Blueprint, engine: Engine, theta: np.ndarray, times: np.ndarray, given: np.ndarray,
    individuals: int,
) -> float | None:  # fmt: skip
    """Halve the step until halving it again hardly changes the same Brownian paths.

    Paths must move by under 5% of their spread, and means and spreads by under a quarter of the
    standard error of a sample of `individuals`. `times` and `given` describe one design.
    """
    if not blueprint.wiener or times[-1] == blueprint.equations.t0:
        return None
    return _pilot(
        blueprint, engine, *(tuple(a.tolist()) for a in (theta, times, given)), individuals
    )


@lru_cache(maxsize=8)
def _pilot(blueprint: Blueprint, engine: Engine, *request: Any) -> float:
    (theta, times, given), individuals = map(np.array, request[:3]), request[3]
    t0, none = blueprint.equations.t0, np.empty((0, len(theta)))
    options, allowed = Options(1e-4, strict=False), 0.25 / np.sqrt(max(individuals, 1000))
    step = float(np.diff(times, prepend=t0).max())
    while (pieces := count_pieces(times[None], t0, step)).sum() < _MOST_PIECES:
        normals = random_normals(np.random.default_rng(0))
        fine = draw_batch(blueprint, times[None], given[None, None], _PILOT, normals, 2 * pieces)
        halves = fine.w.reshape(-1, 2, blueprint.wiener, 2)
        merged = halves[:, 0] @ _FIRST + halves[:, 1] @ _SECOND
        coarse = fine._replace(pieces=pieces, w=merged.reshape(_PILOT, -1, fine.w.shape[2]))
        a, b = (engine.solve(theta, batch, none, options)[0] for batch in (coarse, fine))
        solved = np.isfinite(a + b).all((1, 2))
        if solved.sum() < 2:
            break
        a, b = a[solved], b[solved]
        spread = b.std(0) + 1e-3 * abs(b).mean(0) + 1e-300
        bias = np.maximum(abs(a.mean(0) - b.mean(0)), abs(a.std(0) - b.std(0)))
        bias -= 3 * (a - b).std(0) / np.sqrt(len(a))  # what the pilot's own noise explains
        if (np.median(abs(a - b), 0) < 0.05 * spread).all() and (bias < allowed * spread).all():
            break
        step /= 2
    return step / 2
