"""Refits to resampled or simulated data: the bootstrap, and the test of fit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import SolverError, whole_number
from ..method import Progress, in_parallel
from ..mmd import TestResult
from ..objective import Evaluation, KernelChoice, Objective, Problem, rank_misfit, strata
from ..parameters import Point

Resample = Callable[[Objective, Point, np.random.Generator], Objective]
Statistic = Callable[[Evaluation], Sequence[float]]
_CHUNK = 25  # replicates in one task
_MOST_FAILED = 0.1  # of the refits; any more would bias the rest


class Refits(NamedTuple):
    """A fit, how to `refit` it from an evaluation at its estimate, and how to run many of those."""

    problem: Problem
    point: Point
    choice: KernelChoice
    refit: Callable[[Evaluation], Evaluation]
    seed: int | None
    n_jobs: int
    progress: bool | None


def bootstrap(refits: Refits, outliers: np.ndarray, replicates: int) -> np.ndarray:
    """The unconstrained estimates from resamples of the individuals, within their strata."""
    plan = [(partial(_resampled, outliers), whole_number(replicates, "replicates", 20))]
    return np.array([row for row in _run(refits, plan, _estimate) if row is not None])


def goodness_of_fit(refits: Refits, replicates: int) -> TestResult:
    """The parametric bootstrap with a refit in each replicate (Key et al., arXiv 2111.10275)."""
    plan = [(_observed, 1), (Objective.replicated, whole_number(replicates, "replicates", 19))]
    rows = _run(refits, plan, _misfits)
    if rows[0] is None:
        raise SolverError("The refit of the data themselves could not be solved.")
    both = np.array([row for row in rows if row is not None])
    spread = np.subtract(*np.quantile(both, [0.75, 0.25], axis=0))
    found = both @ [1.0, spread[0] / spread[1] if spread[1] else 0.0]  # both count alike
    return TestResult.of(found[0], found[1:])


def _resampled(
    outliers: np.ndarray, objective: Objective, point: Point, rng: np.random.Generator
) -> Objective:
    stratum = strata(objective.problem)
    order = np.argsort(stratum, kind="stable")
    first = np.searchsorted(stratum[order], stratum, "left")
    last = np.searchsorted(stratum[order], stratum, "right")
    counts = np.bincount(order[rng.integers(first, last)], minlength=len(order))
    counts[outliers] = 0
    return objective.with_counts(counts)


def _observed(objective: Objective, point: Point, rng: np.random.Generator) -> Objective:
    return objective


def _estimate(evaluation: Evaluation) -> list[float]:
    return evaluation.free.tolist()


def _misfits(evaluation: Evaluation) -> list[float]:
    return [evaluation.mmd2, rank_misfit(evaluation)]


def _run(
    refits: Refits, plan: Sequence[tuple[Resample, int]], statistic: Statistic
) -> list[Sequence[float] | None]:
    """The `statistic` after so many refits for each way to resample; None where one failed."""
    rng, point = np.random.default_rng(refits.seed), refits.point
    with Progress(refits.progress, sum(count for _, count in plan)).fitting() as progress:
        objective, tasks = refits.choice.objective(refits.problem.near(point), point, rng), []
        for resample, count in plan:
            seeds = rng.integers(2**62, size=count).tolist()
            shared = objective, point, resample, refits.refit, statistic
            tasks += [(*shared, seeds[i : i + _CHUNK]) for i in range(0, count, _CHUNK)]
        chunks = in_parallel(_refit_each, tasks, refits.n_jobs, progress)
        rows = [row for chunk in chunks for row in chunk]
    if (failed := rows.count(None)) > _MOST_FAILED * len(rows):
        raise SolverError(f"{failed} of {len(rows)} refits could not be solved.")
    return rows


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
    for seed in seeds:
        rng = np.random.default_rng(seed)
        try:
            changed = resample(objective, point, rng)
            found.append(
                statistic(refit(changed.evaluate(changed.problem.final_draws(rng), point)))
            )
        except SolverError:
            found.append(None)
        progress.tick(1)
    return found
