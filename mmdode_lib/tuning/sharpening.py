"""Learn a kernel at the estimate, descend under it, and repeat until the estimate stays.

A sharp kernel sees nothing of data that lie far from the model. So each round first blurs both just
enough for them to overlap, and sets aside what even then cannot have come from the model.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from ..data import Data
from ..method import Record
from ..objective import LearnedEvaluation, Problem, Sampler, Screen, Suspects
from ..parameters import Point
from .plateaus import off_plateaus
from .trust_region import TrustRegion

_MOST_ROUNDS, _PATIENCE = 12, 4  # in all, and since the round that had least left to gain
_DESCENT = TrustRegion(tolerance=0.3, steps=5, shrinkage=0.2)
_BLURS = [0.0, *(2e-3 * 2.0 ** np.arange(30))]  # in units of each column's spread
_OVERLAP = 0.25  # the least share of the individuals who must look like usual simulations
_MOST_OUTLIERS = 0.3  # any more are a sign of a poor model or estimate
_STAYS = 0.7  # times √N: a gain in N·MMD², whose second-order effects are under a standard error
_STAYS_ROUGHLY = 0.3  # times N: a gain that moves the population by half of its spread
_SHORT = 0.25  # a step in units that needs no trial
_REPLICATES, _FEW_TIMES = 3, 32  # a time is a time point if so many share it, or there are so few


class Sharpened(NamedTuple):
    """The last `evaluation`, which is without the `suspects`, and the `point` to which it leads.

    A `blur` that is left means that model and data never met.
    """

    evaluation: LearnedEvaluation
    point: Point
    suspects: Suspects
    blur: float


def sharpen(
    problem: Problem,
    point: Point,
    rng: np.random.Generator,
    record: Record,
    *,
    rough: bool = False,
    gentle: bool = False,
    keep_individuals: bool = False,
) -> Sharpened:
    """A `rough` estimate takes fewer simulations, and stops sooner."""
    kept = whole = Sampler(problem.near(point), rng, rough, gentle)
    suspects, most_outliers = Suspects.none(), 0.0 if keep_individuals else _MOST_OUTLIERS
    gains: list[float] = []
    for left in reversed(range(_MOST_ROUNDS)):
        sample = whole.at(point, derivatives=kept is whole)
        screen, before = sample.screen(), suspects
        sample = sample if kept is whole else kept.at(point, sample.knees)
        blur = _overlapping_blur(screen if kept is whole else sample.screen())
        blur, suspects = credible_suspects(screen, problem.data, blur, most_outliers)
        if not all(map(np.array_equal, before, suspects)):
            rest = whole.problem.on(problem.data.without(*suspects))
            kept = whole if rest is whole.problem else Sampler(rest.near(point), rng, rough)
            if left and blur and _count(suspects) > 1.2 * _count(before):
                continue  # without these, less blur may do
            sample = kept.at(point, sample.knees)
        record(evaluation := sample.evaluation(blur))
        point, gain = _step(evaluation, record, rough)
        gains.append(gain)
        # Under a wrong model, each new kernel may send the estimate somewhere else.
        if not gain or np.argmin(gains) + _PATIENCE < len(gains):
            break
    return Sharpened(evaluation, point, suspects, blur)


def _step(evaluation: LearnedEvaluation, record: Record, rough: bool) -> tuple[Point, float]:
    """The next point, and the gain in MMD²: 0 if a kernel learned there would be no better."""
    curvature, count = _DESCENT.curvature(evaluation), evaluation.objective.individuals
    beyond = off_plateaus(_DESCENT, evaluation, curvature)
    if beyond.value < evaluation.value - evaluation.resolution:
        return beyond.point, evaluation.value - beyond.value
    enough = max(_STAYS * np.sqrt(count), rough * _STAYS_ROUGHLY * count) * evaluation.resolution
    step, gain = curvature.step(evaluation.gradient, _DESCENT.longest, _DESCENT.damping)
    if gain < enough and abs(step / curvature.units).max() < _SHORT:
        return evaluation.point.moved(evaluation.free + step), 0.0
    first, tolerance = evaluation.focused(), min(enough / 4, gain / 10) / evaluation.resolution
    last = _DESCENT._replace(tolerance=tolerance).descend(first, record).evaluation
    gain = first.value - last.value
    return last.point, gain * (gain > evaluation.resolution)


def credible_suspects(
    screen: Screen, data: Data, blur: float, most_outliers: float = _MOST_OUTLIERS
) -> tuple[float, Suspects]:
    """The least blur from `blur` on at which the suspects are a minority everywhere, and those."""
    for level in _BLURS[bisect_left(_BLURS, blur) :]:
        found = screen.suspects(level)
        if len(found.individuals) <= most_outliers * len(data) and not _empties_a_time(data, found):
            return level, found
    return _BLURS[-1], Suspects.none()


def _overlapping_blur(screen: Screen) -> float:
    def is_enough(blur: float) -> bool:
        return screen.usual_share(blur) >= _OVERLAP

    if is_enough(0.0):
        return 0.0
    return _BLURS[bisect_left(_BLURS, True, 1, len(_BLURS) - 1, key=is_enough)]


def _empties_a_time(data: Data, suspects: Suspects) -> bool:
    """Whether they are most of some output's values at a time point. Then the model is at fault."""
    if not _count(suspects):
        return False
    row, output = np.nonzero(np.isfinite(data.values))
    times, time = np.unique(data.time, return_inverse=True)
    place = time[row] * len(data.outputs) + output
    is_suspect = np.isin(data.owner[row], suspects.individuals)
    is_suspect[suspects.values] = True
    measured, lost = np.bincount(place), np.bincount(place, is_suspect)
    is_time_point = (measured >= _REPLICATES) | (len(times) <= _FEW_TIMES)
    return bool((is_time_point & (2 * lost > measured)).any())


def _count(suspects: Suspects) -> int:
    return len(suspects.values) + len(suspects.individuals)
