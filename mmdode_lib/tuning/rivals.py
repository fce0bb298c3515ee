"""Choose between separate minima, such as a drug that is absorbed fast or eliminated fast."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from ..errors import SolverError
from ..method import Run
from ..objective import Evaluation, usual_draws
from ..parameters import Point
from ..uncertainty import Diagnostics
from .trust_region import TrustRegion

_AS_GOOD = 2  # resolutions, within which the search cannot rank two runs
_MOST = 3  # minima that are finished
_APART = 0.5  # large moves, between separate minima
_RIDGE = 0.2  # resolutions, by which MMD² rises between them
_BETTER, _RULED_OUT = 1.0, 3.0  # values of Vuong's z
_TOWARDS = TrustRegion(tolerance=1.0, steps=10, shrinkage=0.2)
_BEYOND = 5  # standard errors, by which a rival must differ to be worth naming


def is_as_good(run: Run, best: Evaluation) -> bool:
    return run.score <= best.mmd2 + _AS_GOOD * best.resolution + best.jitter


def contenders(
    runs: Sequence[Run], best: Evaluation, score: Callable[[Point], Evaluation]
) -> list[Run]:
    """The `best` run, and any as good beyond a ridge. The nearest to the user's start comes first.

    Where the `jitter` could hide a ridge, there is taken to be one.
    """
    runs = sorted(runs, key=lambda run: run.score)
    found, start = runs[:1], best.objective.problem.start

    def are_separate(a: Run, b: Run) -> bool:
        if abs((a.point.free - b.point.free) / best.scales).max() < _APART:
            return False
        with suppress(SolverError):
            between = score(a.point.moved((a.point.free + b.point.free) / 2))
            return between.mmd2 > max(a.score, b.score) + _RIDGE * best.resolution - best.jitter
        return True

    for run in runs[1:]:
        close = is_as_good(run, best)
        if close and len(found) < _MOST and all(are_separate(run, other) for other in found):
            found.append(run)
    return sorted(
        found, key=lambda run: np.linalg.norm((run.point.free - start.free) / best.scales)
    )


def leads_to(minimum: Evaluation, point: Point, rng: np.random.Generator) -> bool:
    """Whether a descent from `point`, under the kernel of a `minimum`, ends there too.

    That is much cheaper than to learn a kernel at `point`.
    """
    start = minimum.point.moved(np.concatenate([point.free, minimum.free[point.size :]]))
    with suppress(SolverError):
        draws = usual_draws(minimum.objective.problem, rng)
        draws = draws._replace(stencil=minimum.simulated.draws.stencil)
        end = _TOWARDS.descend(minimum.objective.evaluate(draws, start)).evaluation
        return bool(abs((end.free - minimum.free) / minimum.scales).max() < _APART)
    return False


def rank(minima: Sequence[Evaluation], size: int) -> list[int]:
    """The first, unless the data prefer another; and then the others that they do not rule out.

    The user's parameters are the first `size`.
    """

    @cache
    def advantage(i: int, j: int) -> float:
        """Each minimum has a kernel of its own, and both are heard."""
        if i < j:
            return -advantage(j, i)
        return (_advantage(minima[i], minima[j], size) - _advantage(minima[j], minima[i], size)) / 2

    chosen = 0
    for i in range(1, len(minima)):
        chosen = i if advantage(i, chosen) > _BETTER else chosen
    gaps = [(each.free[:size] - minima[chosen].free[:size]) / each.scales[:size] for each in minima]
    others = (i for i, gap in enumerate(gaps) if abs(gap).max() >= _APART)
    return [chosen, *(i for i in others if advantage(chosen, i) < _RULED_OUT)]


def beyond_intervals(rivals: list[Evaluation], point: Point, found: Diagnostics) -> np.ndarray:
    """The `rivals` that differ in a parameter which looks well determined."""
    if not found.covariance.size:
        return np.empty((0, point.size))
    gaps = np.reshape([each.free[: point.size] for each in rivals], (-1, point.size)) - point.free
    differs = (abs(gaps) > _BEYOND * found.errors) & found.identifiable & ~found.held
    return point.free + gaps[differs.any(1)]


def _advantage(a: Evaluation, b: Evaluation, size: int) -> float:
    """The z of Vuong's test that the point of `a` fits better, under the objective of `a`."""
    try:
        gains = a.at(np.concatenate([b.free[:size], a.free[size:]])).losses() - a.losses()
    except SolverError:
        return 2 * _RULED_OUT
    return float(gains.mean() / np.hypot(gains.std() / np.sqrt(len(gains)), a.simulation_noise))
