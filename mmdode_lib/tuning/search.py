"""Find the right basin: cheap descents under a wide kernel, from several starts."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from ..errors import SolverError
from ..gradients import Simulations
from ..kernels import InverseMultiquadric, MultiscaleGaussian
from ..method import Progress, Record, Request, Run, best_of, in_parallel
from ..objective import (
    Draws,
    PairwiseEvaluation,
    PairwiseObjective,
    Problem,
    adapted_coordinates,
    distance_from_data,
    first_rough_time,
    median_coordinates,
)
from ..parameters import Point
from .labels import relabelled
from .plateaus import settle
from .rivals import contenders, is_as_good
from .trust_region import TrustRegion

_DRAWS, _FEW_SCRAMBLES = 128, 4
_DRAWS_FOR_DIFFERENCES = 256  # which are noisier than derivatives
_SLACK = 100  # times the solver's tolerance: a search needs only the shape of the landscape
_WIDE = MultiscaleGaussian(np.sqrt(2), 2)
_APPROACH = TrustRegion(tolerance=0.03, steps=6, shrinkage=0.2)
_MOST_RENEWALS, _NARROW = 8, 0.2  # of the coordinates, until the kernel has this contrast
_EARLY = TrustRegion(tolerance=0.3, steps=8, shrinkage=1.0)  # few times determine few parameters
_HORIZONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of the span, for starts that first fit early times
_ROUND, _MOST_STARTS = 4, 48
_WIDEST, _STARTS_PER_WIDTH = 2, 16  # later starts scatter further, in factors of e
_FITS, _NEAR = 1.5, 1.5  # a misfit, and a distance from the data
_AGREEING = {"fits": 2, "near": 6, "far": 16}  # runs that must end as low as the best, if it …


def scattered(centre: Point, start: Point, width: float, rng: np.random.Generator) -> Point:
    """A point about `width` factors of e from `centre` in each parameter. Weights move less."""
    moves = rng.standard_normal(centre.size) * np.where(centre.space.weights, 0.1, width)
    return centre.moved(centre.free + moves * centre.scales(start))


def _approach(draws: Draws, point: Point, record: Record) -> Point:
    """Descend under a wide kernel, whose coordinates narrow as the model nears the data."""
    for _ in range(_MOST_RENEWALS):
        objective = PairwiseObjective(draws.problem, _WIDE, adapted_coordinates(draws, point))
        found = settle(_APPROACH, objective.evaluate(draws, point), record)
        point, draws = found.evaluation.point, found.evaluation.simulated.draws
        if found.settled and found.evaluation.contrast > _NARROW:
            break
    return point


class _Landscape:
    """What all starts share: the problem, its first stretches of time, and their draws."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed = problem, seed

    def __reduce__(self) -> tuple:
        return _Landscape, (self.problem, self.seed)

    def _draws(self, problem: Problem) -> Draws:
        count = _DRAWS_FOR_DIFFERENCES if problem.abrupt.size else _DRAWS
        return problem.draw(count, np.random.default_rng(self.seed), _FEW_SCRAMBLES, _SLACK)

    @cached_property
    def whole(self) -> Draws:
        return self._draws(self.problem)

    @cached_property
    def beginnings(self) -> list[Draws]:
        """Over a short time an oscillation cannot yet be out of phase."""
        data, t0 = self.problem.data, self.problem.model.t0
        found, last = [], 0
        for horizon in _HORIZONS:
            early = data.time <= t0 + horizon * (data.time.max() - t0)
            if (times := len(np.unique(data.time[early & (data.time > t0)]))) > last:
                found.append(self._draws(self.problem.on(data.keep(early))))
                last = times
        return found

    @cached_property
    def _yardstick(self) -> PairwiseObjective:
        """Heavy tails at three scales still rank the models that are far from the data."""
        kernel = InverseMultiquadric(1) + InverseMultiquadric(10) + InverseMultiquadric(100)
        return PairwiseObjective(self.problem, kernel, median_coordinates(self.problem))

    def score(self, point: Point) -> PairwiseEvaluation:
        return self._yardstick.evaluate(self.whole, point, Simulations)


def search(problem: Problem, request: Request) -> list[Run]:
    """The runs that are worth finishing.

    Late times that are rough give false minima. If there are any, a second search leaves them out.
    """
    found, draws = _search(problem, request, request.progress.finished)
    if request.kernel:
        return found
    data, t0 = problem.data, problem.model.t0
    with suppress(SolverError):
        end = first_rough_time(draws.simulate(found[0].point, problem.jacobian_path()))
        early = data.time < max(end, t0 + _HORIZONS[0] * (data.time.max() - t0))
        if early.any() and not early.all():
            return _search(problem.on(data.keep(early)), request, [])[0]
    return found


def _search(problem: Problem, request: Request, runs: list[Run]) -> tuple[list[Run], Draws]:
    """Run the user's starts; or else four, and more while the best fit is poor and in doubt."""
    _, starts, _, rng, n_jobs, progress = request
    landscape = _Landscape(problem, int(rng.integers(2**62)))
    while True:
        tasks = [(s, False) for s in starts] if starts else _next_round(problem.start, runs, rng)
        runs.extend(in_parallel(_explore, [(landscape, *t) for t in tasks], n_jobs, progress))
        is_last = bool(starts) or len(runs) >= _MOST_STARTS
        if is_last or any(run.score < np.inf for run in runs):
            best = landscape.score(best_of(runs).point)
            if is_last or _is_confirmed(best, runs):
                return contenders(runs, best, landscape.score), landscape.whole


def _next_round(
    start: Point, runs: list[Run], rng: np.random.Generator
) -> list[tuple[Point, bool]]:
    """Starts, and whether each first fits the early times. One is near the best run so far."""
    best, found = min(runs, key=lambda run: run.score, default=None), []
    for i in range(_ROUND):
        centre = best.point if best and best.score < np.inf and i == 0 else start
        is_the_users = not runs and i < 2
        width = 0 if is_the_users else min(1 + len(runs) / _STARTS_PER_WIDTH, _WIDEST)
        found.append((scattered(centre, start, width, rng), i % 2 == 1))
    return found


def _is_confirmed(best: PairwiseEvaluation, runs: list[Run]) -> bool:
    """The worse the best run looks, the more others must end as low before it is believed."""
    agreeing = sum(is_as_good(run, best) for run in runs)
    if best.misfit() < _FITS:
        return agreeing >= _AGREEING["fits"]
    return agreeing >= _AGREEING["near" if distance_from_data(best.simulated) < _NEAR else "far"]


def _explore(landscape: _Landscape, start: Point, early_first: bool, progress: Progress) -> Run:
    run = Run(start, progress)
    record, point = run.recorder("search"), start
    try:
        for draws in landscape.beginnings if early_first else ():
            coordinates = adapted_coordinates(draws, point)
            first = PairwiseObjective(draws.problem, _WIDE, coordinates).evaluate(draws, point)
            point = _EARLY.descend(first, record).evaluation.point
        run.point = relabelled(landscape.problem, _approach(landscape.whole, point, record))
        run.score = landscape.score(run.point).mmd2
    except SolverError as error:
        run.failure = str(error)
    return run
