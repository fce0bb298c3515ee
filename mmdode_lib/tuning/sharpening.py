"""Learn a kernel at the estimate, descend under it, and repeat until the estimate stays.

A sharp kernel sees nothing of data that lie far from the model. So each round first blurs both just
enough for them to overlap, and sets aside what even then cannot have come from the model.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from ..data import Data
from ..method import Record
from ..objective import LearnedEvaluation, Problem, Sampler, Screen, Suspects, wanted_growth
from ..parameters import Point
from .newton import is_straight
from .plateaus import off_plateaus, to_plateaus_ends
from .trust_region import TrustRegion

_MOST_ROUNDS, _PATIENCE = 12, 4  # in all, and since the round that had least left to gain
_DESCENT = TrustRegion(tolerance=0.3, steps=10, shrinkage=0.2)
_BLURS = [0.0, *(2e-3 * 2.0 ** np.arange(30))]  # in units of each column's spread
_OVERLAP = 0.25  # the least share of the individuals who must look like usual simulations
_MANY_MORE = 1.2  # times the suspects: without so many more, less blur may do
_MOST_OUTLIERS = 0.3  # any more are a sign of a poor model or estimate
_STAYS = 0.7  # times √N: a gain in N·MMD², whose second-order effects are under a standard error
_STAYS_ROUGHLY = 0.3  # times N: a gain that moves the population by half of its spread
_CLOSE = 0.05  # resolutions that the last descents may leave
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
    """A `rough` estimate takes fewer simulations and stops sooner. `gentle` is the `Sampler`'s."""
    sampler = Sampler(problem.near(point), rng, rough, gentle)
    rounds = _Rounds(sampler, 0.0 if keep_individuals else _MOST_OUTLIERS)
    evaluation = rounds.evaluate(point)
    if not rough:
        point, growth = to_plateaus_ends(_DESCENT, evaluation).point, wanted_growth(evaluation)
        if growth > 1 or point is not evaluation.point:
            evaluation = rounds.evaluate(point, growth)
    gains: list[float] = []
    while True:
        record(evaluation)
        point, gain = _step(evaluation, record, rough)
        gains.append(gain)
        # Under a wrong model, each new kernel may send the estimate somewhere else.
        wanders = np.argmin(gains) + _PATIENCE < len(gains)
        if not gain or wanders or len(gains) == _MOST_ROUNDS:
            return Sharpened(evaluation, point, rounds.suspects, rounds.blur)
        evaluation = rounds.evaluate(point)


class _Rounds:
    """The samplers of the `whole` data and of what is `kept`, with the latest blur and suspects."""

    def __init__(self, whole: Sampler, most_outliers: float) -> None:
        self._whole = self._kept = whole
        self._stencil = whole.draws.stencil
        self._most_outliers, self.suspects, self.blur = most_outliers, Suspects.none(), 0.0

    def evaluate(self, point: Point, growth: int = 1) -> LearnedEvaluation:
        """Screen all of the data anew, and learn a kernel for the rest."""
        if growth > 1:
            self._whole = self._whole.grown(growth)
            self._keep(self.suspects, point)
        sample = self._whole.at(point, None, self._kept is self._whole, self._stencil)
        screen, data = sample.screen(), self._whole.problem.data
        if self._kept is not self._whole:
            sample = self._kept.at(point, sample.knees, stencil=self._stencil)
        while True:
            of_kept = screen if self._kept is self._whole else sample.screen()
            blur, before = _overlapping_blur(of_kept), self.suspects
            self.blur, suspects = credible_suspects(screen, data, blur, self._most_outliers)
            if not all(map(np.array_equal, before, suspects, strict=True)):
                self._keep(suspects, point)
                sample = self._kept.at(point, sample.knees, stencil=self._stencil)
            if not blur or _count(suspects) <= _MANY_MORE * _count(before):
                found = sample.evaluation(self.blur)
                self._stencil = found.simulated.draws.stencil
                return found

    def _keep(self, suspects: Suspects, point: Point) -> None:
        self.suspects, self._kept, problem = suspects, self._whole, self._whole.problem
        if _count(suspects):
            self._kept = self._whole.on(problem.on(problem.data.without(*suspects)).near(point))


def _step(evaluation: LearnedEvaluation, record: Record, rough: bool) -> tuple[Point, float]:
    """The next point, and the gain in MMD²: 0 if a kernel learned there would be no better."""
    curvature, resolution = _DESCENT.curvature(evaluation), evaluation.resolution
    beyond = off_plateaus(_DESCENT, evaluation, curvature)
    if beyond.value < evaluation.value - resolution:
        return beyond.point, evaluation.value - beyond.value
    enough = max(_STAYS * np.sqrt(resolution), rough * _STAYS_ROUGHLY)
    step, gain = curvature.step(evaluation.gradient, _DESCENT.longest, _DESCENT.damping)
    if gain < enough and is_straight(evaluation, step, curvature.units, rough * enough / 10):
        return evaluation.point.moved(evaluation.free + step), 0.0
    tolerance = min(enough / 4, gain / 10) / resolution if rough else _CLOSE
    first = evaluation.focused()
    last = _DESCENT._replace(tolerance=tolerance).descend(first, record).evaluation
    gain = first.value - last.value
    return last.point, gain * (gain > resolution + first.jitter)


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
