"""Find the right basin: cheap descents under a wide kernel, from several starts."""

from functools import cached_property

import numpy as np

from .descent import Descent, Record, descend, evaluate, probe, sizes
from .errors import SolverError
from .frames import PLAIN, adapted_frames, data_frames, distance_from_data
from .kernels import InverseMultiquadric, Kernel, Ladder
from .objective import Evaluation, Objective
from .outliers import without_outliers
from .parameters import Point
from .problem import Draws, Problem
from .rivals import contenders
from .runs import Run, Watch, share

_WIDE = Ladder(np.sqrt(2), 2)
DRAWS, FEW_SCRAMBLES = 128, 4
_INERTIA = 0.2
_ROUND, _MOST_STARTS = 4, 48
_HORIZONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


def scattered(problem: Problem, centre: Point, width: float, rng: np.random.Generator) -> Point:
    """A start about `width` factors of e from `centre` in each parameter."""
    moves = rng.standard_normal(len(centre.free)) * np.where(centre.space.weights, 0.1, width)
    return centre.moved(centre.free + moves * sizes(problem, centre.free))


def settle(
    evaluation: Evaluation, tolerance: float, steps: int, record: Record, inertia: float = 0.0
) -> Descent:
    """Descend, and look beyond any plateau on which a parameter lies."""
    found = descend(evaluation, tolerance, steps, record, inertia=inertia)
    best, (values, vectors, _) = found.evaluation, found.curvature
    flat = vectors**2 @ values < (inertia + 0.1) * best.resolution
    for index in np.flatnonzero(flat):
        best = probe(best, int(index), tolerance + inertia)[0]
    if best is found.evaluation:
        return found
    return descend(best, tolerance, steps, record, inertia=inertia)


def approach(
    draws: Draws, pilot: Draws, point: Point, kernel: Kernel, ridge: float, record: Record
) -> tuple[Evaluation, float]:
    """Descend, in frames from the `pilot` that narrow as the model nears the data; and their room.

    Whitening starts from an estimate, so it needs fewer rounds and can tell outliers.
    """
    rounds, narrow = (8, 0.2) if ridge == PLAIN else (3, 0.5)
    for _ in range(rounds):
        frames, room = adapted_frames(pilot, point, ridge)
        stacks = draws.problem.stacks if ridge == PLAIN else without_outliers(draws, point, frames)
        first = evaluate(Objective(stacks, frames, kernel), draws, point)
        found = settle(first, 0.03, 6, record, _INERTIA)
        last, point = found.evaluation, found.evaluation.point
        if found.settled and last.total(last.spreads) > narrow:
            break
    return last, room


class _Landscape:
    """What all starts share: the problem, its first stretches of time, and their draws."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed = problem, seed

    def __reduce__(self) -> tuple:
        return _Landscape, (self.problem, self.seed)

    def _stage(self, problem: Problem) -> Draws:
        return problem.draw(DRAWS, np.random.default_rng(self.seed), FEW_SCRAMBLES, slack=100)

    @cached_property
    def whole(self) -> Draws:
        return self._stage(self.problem)

    @cached_property
    def beginnings(self) -> list[Draws]:
        """Over a short time an oscillation cannot yet be out of phase."""
        data, t0 = self.problem.data, self.problem.model.equations.t0
        stages, last = [], 0
        for share_of_time in _HORIZONS:
            early = data.time <= t0 + share_of_time * (data.time.max() - t0)
            if (times := len(np.unique(data.time[early & (data.time > t0)]))) > last:
                stages.append(self._stage(self.problem.on(data.keep(early))))
                last = times
        return stages

    @cached_property
    def yardstick(self) -> Objective:
        """Heavy tails at three scales still rank the models that are far from the data."""
        kernel = InverseMultiquadric(1) + InverseMultiquadric(10) + InverseMultiquadric(100)
        return Objective(self.problem.stacks, data_frames(self.problem), kernel)

    def score(self, point: Point) -> Evaluation:
        return Evaluation(self.yardstick, self.whole, point, "none")


def _explore(landscape: _Landscape, start: Point, growing: bool, watch: Watch) -> Run:
    run = Run(start, watch)
    record, point = run.recorder("search"), start
    try:
        for draws in landscape.beginnings if growing else ():
            frames = adapted_frames(draws, point, PLAIN).frames
            first = evaluate(Objective(draws.problem.stacks, frames, _WIDE), draws, point)
            point = descend(first, 0.3, 8, record, inertia=1.0).evaluation.point
        draws = landscape.whole
        run.point = approach(draws, draws, point, _WIDE, PLAIN, record)[0].point
        run.score = landscape.score(run.point).mmd2
    except SolverError as error:
        run.failure = str(error)
    return run


def search(
    problem: Problem,
    starts: list[Point] | None,
    rng: np.random.Generator,
    n_jobs: int,
    watch: Watch,
) -> list[Run]:
    """Run the given `starts`; or else four, and more while the best fit is poor and in doubt.

    Returns the runs that are worth finishing.
    """
    landscape, runs = _Landscape(problem, int(rng.integers(2**62))), watch.finished
    tasks = [(start, False) for start in starts or ()]
    while True:
        best = min(runs, key=lambda run: run.score, default=None)
        for i in range(0 if starts else _ROUND):
            centre = best.point if best and best.score < np.inf and i == 0 else problem.start
            width = min(1 + len(runs) / 16, 2) if runs or i > 1 else 0
            growing = i % 2 == 1  # from the early times to all of them
            tasks.append((scattered(problem, centre, width, rng), growing))
        runs.extend(share(_explore, [(landscape, *task) for task in tasks], n_jobs, watch))
        best, tasks = min(runs, key=lambda run: run.score), []
        if starts or len(runs) >= _MOST_STARTS:
            break
        if best.score < np.inf:
            evaluation = landscape.score(best.point)
            close = best.score + 2 * evaluation.resolution
            agreeing = sum(run.score <= close for run in runs)
            frames = landscape.yardstick.frames
            near = distance_from_data(landscape.whole, evaluation.solved, frames) < 1.5
            if agreeing >= (2 if evaluation.misfit() < 1.5 else 6 if near else 16):
                break
    watch.best()  # raises if no start could be solved
    return contenders(runs, landscape.score)
