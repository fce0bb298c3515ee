"""Choose between separate minima, such as a drug that is absorbed fast or eliminated fast."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from .descent import sizes
from .errors import SolverError
from .inference import Verdict
from .objective import Evaluation, Objective
from .pairs import Rows, pair_sums
from .parameters import Point
from .runs import Run

_MOST = 3  # minima that are finished
_BETTER, _RULED_OUT = 1.0, 3.0  # values of z


def contenders(runs: Sequence[Run], score: Callable[[Point], Evaluation]) -> list[Run]:
    """The best run, and any as good beyond a ridge. The nearest to the user's start comes first."""
    runs = sorted(runs, key=lambda run: run.score)
    found, best = runs[:1], score(runs[0].point)
    problem = best.draws.problem
    unit = sizes(problem, best.point.free)

    def separate(a: Run, b: Run) -> bool:
        if abs((a.point.free - b.point.free) / unit).max() < 0.5:
            return False
        with suppress(SolverError):
            between = score(a.point.moved((a.point.free + b.point.free) / 2))
            return between.mmd2 > max(a.score, b.score) + 0.2 * best.resolution
        return True

    for run in runs[1:]:
        close = run.score < best.mmd2 + 2 * best.resolution
        if close and len(found) < _MOST and all(separate(run, other) for other in found):
            found.append(run)
    return sorted(
        found, key=lambda run: np.linalg.norm((run.point.free - problem.start.free) / unit)
    )


def choose(minima: Sequence[Evaluation]) -> tuple[int, list[np.ndarray]]:
    """The first, unless the data prefer another; and the others that they do not rule out."""
    chosen = 0
    for i in range(1, len(minima)):
        chosen = i if _advantage(minima[i], minima[chosen]) > _BETTER else chosen
    others = (other for other in minima if other is not minima[chosen])
    return chosen, [m.point.free for m in others if _advantage(minima[chosen], m) < _RULED_OUT]


def beyond_intervals(rivals: list[np.ndarray], point: Point, verdict: Verdict) -> np.ndarray:
    """The `rivals` that differ in a parameter which looks well determined."""
    if not verdict.covariance.size:
        return np.empty((0, len(point.free)))
    errors = np.sqrt(np.diag(verdict.covariance))
    determined = ~verdict.held & (abs(verdict.blind).sum(1) < 1e-4)
    gaps = np.reshape(rivals, (-1, len(errors))) - point.free
    return point.free + gaps[((abs(gaps) > 5 * errors) & determined).any(1)]


def _advantage(a: Evaluation, b: Evaluation) -> float:
    """The z of Vuong's test that `a` fits better, on the sum of the two fits' objectives."""
    draws, gains, floor = a.draws, [], 0.0
    for own in a.objective, b.objective:
        objective = Objective(draws.problem.stacks, own.frames, own.kernel)
        try:
            first, second = (Evaluation(objective, draws, each.point, "none") for each in (a, b))
        except SolverError:  # `a` has been solved on these draws
            return np.inf
        gains.append(_losses(second) - _losses(first))
        floor += first.resolution * objective.individuals / len(first.solved[0])  # of simulation
    gain = sum(gains)
    return float(np.mean(gain) / np.hypot(np.std(gain) / np.sqrt(len(gains[0])), floor))


def _losses(evaluation: Evaluation) -> np.ndarray:
    """Each individual's term of MMD², less its constant."""
    objective, found = evaluation.objective, []
    for stack, rows, part in zip(objective.stacks, objective.rows, evaluation.parts, strict=True):
        simulated = Rows(part.rows.points, 1 / part.rows.points.shape[1])
        terms = part.own[:, None] - 2 * pair_sums(objective.kernel, rows, simulated).values
        found.append(terms[stack.counts > 0])
    return np.concatenate(found)
