"""Choose how finely to resolve an SDE's white noise."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import SolverError
from .batch import count_pieces, draw_batch, random_normals
from .blueprint import Blueprint
from .engine import Engine, Options

_PILOT, _MOST_PIECES, _MOST_ROWS = 256, 4096, 32
# The level and slope of one white noise over a piece, from those over its first and second half.
_FIRST, _SECOND = np.array([[[1, 3**0.5 / 2], [0, 0.5]], [[1, -(3**0.5) / 2], [0, 0.5]]]) / 2**0.5


def choose_step(
    blueprint: Blueprint, engine: Engine, theta: np.ndarray, times: np.ndarray, given: np.ndarray,
    individuals: int,
) -> float | None:  # fmt: skip
    """Halve the step until halving it again hardly changes the same Brownian paths.

    Paths must move by under 5% of their spread, and means and spreads by under a quarter of the
    standard error of a sample of `individuals`. Of the rows of covariates and doses
    in `given`, those with the extreme values are tried.
    """
    if not blueprint.wiener or times[-1] == blueprint.equations.t0:
        return None
    extremes = dict.fromkeys([0, *np.column_stack([given.argmax(0), given.argmin(0)]).flat])
    requests = {
        tuple(tuple(a.tolist()) for a in (theta, times, given[i]))
        for i in list(extremes)[:_MOST_ROWS]
    }
    return min(_pilot(blueprint, engine, *request, individuals) for request in requests)


@lru_cache(maxsize=64)
def _pilot(blueprint: Blueprint, engine: Engine, *request: Any) -> float:
    (theta, times, given), individuals = map(np.array, request[:3]), request[3]
    t0, none = blueprint.equations.t0, np.empty((0, len(theta)))
    options, allowed = Options(1e-4, strict=False), 0.25 / np.sqrt(max(individuals, 1000))
    step = float(np.diff(times, prepend=t0).max())
    unbiased = True
    while (pieces := count_pieces(times[None], t0, step)).sum() - len(times) < _MOST_PIECES:
        normals = random_normals(np.random.default_rng(0))
        fine = draw_batch(blueprint, times[None], given[None, None], _PILOT, normals, 2 * pieces)
        halves = fine.w.reshape(-1, 2, blueprint.wiener, 2)
        merged = halves[:, 0] @ _FIRST + halves[:, 1] @ _SECOND
        coarse = fine._replace(pieces=pieces, w=merged.reshape(_PILOT, -1, fine.w.shape[2]))
        a, b = (engine.solve(theta, batch, none, options)[0] for batch in (coarse, fine))
        solved = np.isfinite(a + b).all((1, 2))
        if solved.sum() < 2:
            return step / 2  # the solve itself will say why
        a, b = a[solved], b[solved]
        spread = b.std(0) + 1e-3 * abs(b).mean(0) + 1e-300
        bias = np.maximum(abs(a.mean(0) - b.mean(0)), abs(a.std(0) - b.std(0)))
        bias -= 3 * (a - b).std(0) / np.sqrt(len(a))  # what the pilot's own noise explains
        unbiased = bool((bias < allowed * spread).all())
        if unbiased and (np.median(abs(a - b), 0) < 0.05 * spread).all():
            break
        step /= 2
    if not unbiased:  # paths alone may never agree, as in chaos
        raise SolverError(
            f"At these parameters the noise needs over {_MOST_PIECES:,} pieces, each shorter than "
            f"{step:.2g}. Use a shorter time span, drop the fastest noisy state, or give `simulate` a `dt`."
        )
    return step / 2
