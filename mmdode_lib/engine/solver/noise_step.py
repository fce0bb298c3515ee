"""Choose how finely to resolve an SDE's white noise."""

from functools import lru_cache

import numpy as np

from ...errors import SolverError
from ..interface import Designs, Options
from ..normals import random_normals
from .agenda import AMOUNT, COVARIATES
from .batch import count_pieces, draw_batch
from .integrator import Integrator
from .traced_model import TracedModel

_PILOT = 256  # paths
_PILOT_OF_ROOTS = 1024  # where paths pile up at 0, each halving moves only a few across the median
_MOST_PIECES = 4096
_MOST_ROWS = 32  # of covariates, each with a pilot of its own
_BIAS = 0.25  # of the standard error of a sample, which counts as at least 1,000 individuals
_PATH_ERROR = 0.05  # of the spread between paths
_SAME_MEDIAN = 1e-3  # of that spread
# The level and slope of one white noise over a piece, from those over its first and second half.
_FIRST, _SECOND = np.array([[[1, 3**0.5 / 2], [0, 0.5]], [[1, -(3**0.5) / 2], [0, 0.5]]]) / 2**0.5


def choose_step(
    traced: TracedModel,
    integrator: Integrator,
    theta: np.ndarray,
    designs: Designs,
    schedule: np.ndarray,
    sample_size: int,
) -> float | None:
    """Halve the step until halving it again hardly changes the same Brownian paths.

    The longest of the `designs` is tried, with the extreme values of each covariate and dose.
    """
    times = designs.times[designs.times[:, -1].argmax()]
    if times[-1] == traced.equations.t0:
        return None
    rows = np.concatenate(designs.covariates)
    events = np.repeat(np.arange(len(schedule)), designs.covariates.shape[1])
    known = np.column_stack([rows, schedule[..., AMOUNT].sum(1)[events]])
    extremes = dict.fromkeys([0, *np.column_stack([known.argmax(0), known.argmin(0)]).flat])
    tried = {
        (tuple(rows[i].tolist()), tuple(schedule[events[i]].ravel().tolist()))
        for i in list(extremes)[:_MOST_ROWS]
    }
    where = tuple(theta.tolist()), tuple(times.tolist())
    return min(_pilot(traced, integrator, *where, *each, sample_size) for each in tried)


def _on_two_grids(
    traced: TracedModel,
    integrator: Integrator,
    theta: np.ndarray,
    design: Designs,
    pieces: np.ndarray,
    schedule: np.ndarray,
) -> list[np.ndarray]:
    """The same paths on `pieces`, and on twice as many. Those that fail are left out."""
    normals = random_normals(np.random.default_rng(0))
    paths = _PILOT_OF_ROOTS if traced.has_root_noise else _PILOT
    fine = draw_batch(traced, design, paths, normals, 2 * pieces, schedule)
    halves = fine.w.reshape(-1, 2, traced.wiener, 2)
    merged = halves[:, 0] @ _FIRST + halves[:, 1] @ _SECOND
    coarse = fine._replace(pieces=pieces, w=merged.reshape(paths, -1, fine.w.shape[2]))
    options, no_directions = Options(1e-4, strict=False), np.empty((0, len(theta)))
    both = [integrator.jvp(theta, batch, no_directions, options)[0] for batch in (coarse, fine)]
    solved = np.isfinite(both[0] + both[1]).all((1, 2))
    return [y[solved] for y in both]


def _medians_agree(coarse: np.ndarray, fine: np.ndarray, spread: np.ndarray) -> bool:
    """In rank, which tells more than the spread does where paths pile up at 0."""
    median = np.median(fine, 0)
    crossed = 1.0 * (coarse < median) - (fine < median)
    by_chance = 2 * np.sqrt(abs(crossed).sum(0))
    negligible = abs(np.median(coarse, 0) - median) < _SAME_MEDIAN * spread
    return bool((negligible | (abs(crossed.sum(0)) <= by_chance)).all())


@lru_cache(maxsize=64)
def _pilot(
    traced: TracedModel,
    integrator: Integrator,
    theta: tuple[float, ...],
    times: tuple[float, ...],
    covariates: tuple[float, ...],
    events: tuple[float, ...],
    sample_size: int,
) -> float:
    design = Designs(traced.layout, np.array([[covariates]]), np.array([times]))
    schedule = np.reshape(events, (1, -1, COVARIATES + len(traced.layout.changing)))
    t0, allowed = traced.equations.t0, _BIAS / np.sqrt(max(sample_size, 1000))
    step, unbiased = float(np.diff(times, prepend=t0).max()), True
    while (pieces := count_pieces(design.times, t0, step)).sum() - len(times) < _MOST_PIECES:
        a, b = _on_two_grids(traced, integrator, np.array(theta), design, pieces, schedule)
        if len(a) < 2:
            return step / 2  # the solve itself will say why
        spread = b.std(0) + 1e-3 * abs(b).mean(0) + 1e-300
        bias = np.maximum(abs(a.mean(0) - b.mean(0)), abs(a.std(0) - b.std(0)))
        bias -= 3 * (a - b).std(0) / np.sqrt(len(a))  # what the pilot's own noise explains
        unbiased = bool((bias < allowed * spread).all())
        paths_agree = (np.median(abs(a - b), 0) < _PATH_ERROR * spread).all()
        if unbiased and paths_agree and _medians_agree(a, b, spread):
            break
        step /= 2
    if not unbiased:  # paths alone may never agree, as in chaos
        raise SolverError(
            f"At these parameters the noise needs over {_MOST_PIECES:,} pieces, each shorter than "
            f"{step:.2g}. Use a shorter time span, drop the fastest noisy state, or give `simulate` a `dt`."
        )
    return step / 2
