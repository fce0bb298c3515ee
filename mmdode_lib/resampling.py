"""Refits to resampled or simulated data: the bootstrap, and the test of fit."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .auto import FINAL_DRAWS
from .descent import descend, evaluate, gauss_newton
from .errors import SolverError, whole_number
from .groups import Stack
from .lens import Lens
from .mmd import TestResult
from .objective import Objective
from .parameters import Point
from .problem import Problem
from .ranks import rank_misfit
from .runs import Watch, share
from .scores import LARGE_GROUP, SCRAMBLES

_CHUNK = 25  # replicates in one task


def _resampled(
    outliers: np.ndarray, problem: Problem, point: Point, rng: np.random.Generator
) -> list[Stack]:
    stratum = np.zeros(len(problem.data), int)
    for stack in problem.stacks:
        for members, counts in zip(stack.members, stack.counts, strict=True):
            if counts.sum() >= LARGE_GROUP:
                stratum[members] = 1 + members[0]
    order = np.argsort(stratum, kind="stable")
    first, last = (np.searchsorted(stratum[order], stratum, side) for side in ("left", "right"))  # type: ignore[call-overload]
    drawn = np.bincount(order[rng.integers(first, last)], minlength=len(order))
    drawn[outliers] = 0
    return [s._replace(counts=s.counts * drawn[s.members]) for s in problem.stacks]


def _observed(problem: Problem, point: Point, rng: np.random.Generator) -> list[Stack]:
    return problem.stacks


def _refits(
    problem: Problem, point: Point, objective: Objective, make: Callable[..., list[Stack]],
    seeds: list[int], testing: bool, watch: Watch,
) -> list[list[float]]:  # fmt: skip
    """For each seed, the least MMD², the misfit of ranks and the minimum, from a warm start with fresh draws."""
    found, steps = [], 3 if point.space.weights.any() else 20
    for seed in seeds:
        rng = np.random.default_rng(seed)
        try:
            changed = Objective(make(problem, point, rng), objective.frames, objective.kernel)
            first = evaluate(changed, problem.draw(FINAL_DRAWS, rng, SCRAMBLES), point)
            guide = None if objective.kernel.smooth else gauss_newton(first)
            last = descend(first, 2e-3, steps, lambda _: None, curvature=guide).evaluation
            found.append([last.mmd2, rank_misfit(last) if testing else 0.0, *last.point.free])
        except SolverError:
            found.append([np.nan] * (2 + len(point.free)))
        watch.tick(1)
    return found


def _run(
    problem: Problem, point: Point, lens: Lens, makers: Sequence[tuple[Callable[..., Any], int]],
    seed: int | None, n_jobs: int, progress: bool | None,
) -> np.ndarray:  # fmt: skip
    rng, testing = np.random.default_rng(seed), len(makers) > 1
    with Watch(progress, sum(count for _, count in makers)).watching() as watch:
        problem = problem.near(point)
        objective, tasks = lens.objective(problem, point, rng), []
        for make, count in makers:
            seeds = rng.integers(2**62, size=count).tolist()
            tasks += [
                (problem, point, objective, make, seeds[i : i + _CHUNK], testing)
                for i in range(0, count, _CHUNK)
            ]
        found = np.vstack(list(share(_refits, tasks, n_jobs, watch)))
    if (failed := np.isnan(found[:, 0])).mean() > 0.1 or (failed[0] and testing):
        raise SolverError(f"{failed.sum()} of {len(found)} refits could not be solved.")
    return found[~failed]


def bootstrap(
    problem: Problem, point: Point, lens: Lens, outliers: np.ndarray, replicates: int, *how: Any
) -> np.ndarray:
    """The unconstrained estimates from resamples of the individuals."""
    makers = [(partial(_resampled, outliers), whole_number(replicates, "replicates", 20))]
    return _run(problem, point, lens, makers, *how)[:, 2:]


def goodness_of_fit(
    problem: Problem, point: Point, lens: Lens, replicates: int, *how: Any
) -> TestResult:
    """The parametric bootstrap with a refit in each replicate (Key et al., arXiv 2111.10275)."""
    makers = [(_observed, 1), (Problem.replicate, whole_number(replicates, "replicates", 19))]
    both = _run(problem, point, lens, makers, *how)[:, :2]
    spread = np.subtract(*np.quantile(both, [0.75, 0.25], axis=0))
    found = both @ [1.0, spread[0] / spread[1] if spread[1] else 0.0]  # both count alike
    return TestResult.of(found[0], found[1:])
