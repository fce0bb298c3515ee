"""Refits to resampled or simulated data: the bootstrap, and the test of fit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import SolverError, whole_number
from ..method import Progress, in_parallel
from ..mmd import TestResult
from ..objective import Choice, Evaluation, Objective, Problem, Suspects
from ..parameters import Point

Resample = Callable[[Objective, Point, np.random.Generator], Objective]
Statistic = Callable[[Evaluation], Sequence[float]]
_CHUNK = 25  # replicates in one task
_MOST_FAILED = 0.1  # of the refits; any more would bias the rest


class Refits(NamedTuple):
    """A fit, how to `refit` it from an evaluation at its estimate, and how to run many of those."""

    problem: Problem
    point: Point
    choice: Choice
    refit: Callable[[Evaluation], Evaluation]
    seed: int | None
    n_jobs: int
    progress: bool | None


def bootstrap(refits: Refits, suspects: Suspects, replicates: int) -> np.ndarray:
    """The unconstrained estimates from resamples of the individuals, within their strata.

    Refits on shared draws share an error of simulation. The refit of the data themselves shows it.
    """
    kept = refits.problem.on(refits.problem.data.without(*suspects))
    count = whole_number(replicates, "replicates", 20)
    objective, rows = _run(refits._replace(problem=kept), _resampled, count, _estimate)
    observed, *resampled = rows[:, : refits.point.size]
    return np.array(resampled) + (refits.point.free - observed) * objective.shares_draws


def goodness_of_fit(refits: Refits, replicates: int) -> TestResult:
    """The parametric bootstrap with a refit in each replicate (Key et al., arXiv 2111.10275)."""
    _, rows = _run(refits, _replicated, whole_number(replicates, "replicates", 19), _misfits)
    spreads = np.subtract(*np.quantile(rows, [0.75, 0.25], axis=0))
    weights = np.divide(spreads[0], spreads, np.zeros(len(spreads)), where=spreads > 0)
    found = rows @ [1.0, *weights[1:]]  # all statistics count alike
    return TestResult.of(found[0], found[1:])


def _resampled(objective: Objective, point: Point, rng: np.random.Generator) -> Objective:
    stratum = objective.strata()
    order = np.argsort(stratum, kind="stable")
    first = np.searchsorted(stratum[order], stratum, "left")
    last = np.searchsorted(stratum[order], stratum, "right")
    counts = np.bincount(order[rng.integers(first, last)], minlength=len(order))
    return objective.with_counts(counts)


def _replicated(objective: Objective, point: Point, rng: np.random.Generator) -> Objective:
    return objective.replicated(point, rng)


def _observed(objective: Objective, point: Point, rng: np.random.Generator) -> Objective:
    return objective


def _estimate(evaluation: Evaluation) -> list[float]:
    return evaluation.free.tolist()


def _misfits(evaluation: Evaluation) -> list[float]:
    return evaluation.test_statistics()


def _run(
    refits: Refits, resample: Resample, count: int, statistic: Statistic
) -> tuple[Objective, np.ndarray]:
    """The objective, and the `statistic` after each refit: of the data, then of so many resamples."""
    rng = np.random.default_rng(refits.seed)
    with Progress(refits.progress, 1 + count).fitting() as progress:
        objective, point = refits.choice.set_up(
            refits.problem.near(refits.point), refits.point, rng
        )
        tasks = []
        for change, size in (_observed, 1), (resample, count):
            seeds = rng.integers(2**62, size=size).tolist()
            shared = objective, point, change, refits.refit, statistic
            tasks += [(*shared, seeds[i : i + _CHUNK]) for i in range(0, size, _CHUNK)]
        chunks = in_parallel(_refit_each, tasks, refits.n_jobs, progress)
        rows = [row for chunk in chunks for row in chunk]
    if rows[0] is None:
        raise SolverError("The refit of the data themselves could not be solved.")
    if (failed := rows.count(None)) > _MOST_FAILED * len(rows):
        raise SolverError(f"{failed} of {len(rows)} refits could not be solved.")
    return objective, np.array([row for row in rows if row is not None])


def _refit_each(
    objective: Objective,
    point: Point,
    resample: Resample,
    refit: Callable[[Evaluation], Evaluation],
    statistic: Statistic,
    seeds: list[int],
    progress: Progress,
) -> list[Sequence[float] | None]:
    found: list[Sequence[float] | None] = []
    shared = None  # the simulations at the estimate, if all refits begin with the same
    for seed in seeds:
        rng = np.random.default_rng(seed)
        try:
            changed = resample(objective, point, rng)
            first = (
                shared.against(changed)
                if shared
                else changed.evaluate(changed.final_draws(rng), point)
            )
            shared = first if objective.shares_draws else None
            found.append(statistic(refit(first)))
        except SolverError:
            found.append(None)
        progress.tick(1)
    return found
