"""From the end of a search to the minimum under a learned kernel.

Where the model falls short of the data, two more explanations get a trial: that the individuals
who were set aside are a minority which the model can explain, and that it lacks some scatter.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import SolverError
from ..method import Record
from ..objective import (
    LEAST_PVALUE,
    LearnedEvaluation,
    Problem,
    Sampler,
    Suspects,
    factor_of,
    first_sizes,
    pvalue,
    scatter_at,
    unit_free_inverse,
    with_scatter,
)
from ..parameters import Point
from ..uncertainty import REJECTED
from .sharpening import Sharpened, sharpen

_IN_DOUBT = 0.05  # the p-value below which scatter is tried
_KINDS = np.array([[0, 1], [1, 0], [1, 1]])[:, :, None]  # proportional, additive, then both
_MENDS = 5  # times, by which scatter must raise the p-value
_OWN_NOISE = 0.03  # scatter is the model's own if its parameters mimic all but this share of it
_VAGUE = 0.25  # an error of log scatter, beyond which its variance is within two errors of 0


class Learned(NamedTuple):
    """What `Sharpened` has, with the `pvalue` of its test of fit."""

    evaluation: LearnedEvaluation
    point: Point
    suspects: Suspects
    blur: float
    pvalue: float


def learn_roughly(
    small: Problem, point: Point, rng: np.random.Generator, record: Record
) -> Sharpened:
    """On a `small` part of the data, and without setting individuals aside if the model allows.

    A search hardly feels a minority, and may have moved its parameters the wrong way. So the trial
    with everybody also sets out from the user's start.
    """
    from_afar = partial(sharpen, small, rng=rng, record=record, rough=True, gentle=True)
    found = from_afar(point)
    for start in (point, small.start) if len(found.suspects.individuals) > 1 else ():
        with suppress(SolverError):
            inclusive = from_afar(start, keep_individuals=True)
            if not inclusive.blur and pvalue(inclusive.evaluation, rng) > REJECTED:
                return inclusive
    return found


def learn(
    problem: Problem, small: Problem, point: Point, rng: np.random.Generator, record: Record
) -> Learned:
    """On all of the data, from a rough estimate; with added scatter if that mends a misfit."""
    found = _tested(sharpen(problem, point, rng, record), rng)
    if not found.blur and found.pvalue > _IN_DOUBT:
        return found
    with suppress(SolverError):
        rough = _with_best_scatter(small, found.evaluation, rng, record)
        if rough and (rough.blur < found.blur or rough.pvalue > LEAST_PVALUE):
            start = point.moved(rough.point.free[: point.size])
            sizes = scatter_at(rough.point, len(problem.data.outputs))
            other = _tested(sharpen(*with_scatter(problem, start, sizes), rng, record), rng)
            if other.blur < found.blur or other.pvalue > max(REJECTED, _MENDS * found.pvalue):
                return other
    return found


def _tested(found: Sharpened, rng: np.random.Generator) -> Learned:
    return Learned(*found, pvalue(found.evaluation, rng))


def _with_best_scatter(
    problem: Problem, without: LearnedEvaluation, rng: np.random.Generator, record: Record
) -> Learned | None:
    """A rough fit with the first kind of scatter that fits, or else with the one that comes nearest."""
    point, sizes = without.point, first_sizes(without.objective)
    extended, start = with_scatter(problem, point, sizes)
    metric = Sampler(extended, rng).at(start).evaluation(0.0).metric(unbiased=True)
    sizes = sizes * (_unexplained(metric, point.size) > _OWN_NOISE)[factor_of(sizes)]
    trials = []
    for kinds in _KINDS if sizes.any(1).all() else _KINDS[-1:]:
        if found := _with_significant(problem, point, sizes * kinds, rng, record):
            if not found.blur and found.pvalue > _IN_DOUBT:
                return found
            trials.append(found)
    return min(reversed(trials), key=lambda each: (each.blur, -each.pvalue), default=None)


def _with_significant(
    problem: Problem, point: Point, sizes: np.ndarray, rng: np.random.Generator, record: Record
) -> Learned | None:
    """A rough fit with those of the `sizes` that the data can tell from 0, if there are any."""
    while sizes.any():
        found = sharpen(*with_scatter(problem, point, sizes), rng, record, rough=True)
        point = point.moved(found.point.free[: point.size])
        sizes = scatter_at(found.point, sizes.shape[1])
        errors = _log_errors(found.evaluation)[point.size :][factor_of(sizes)] * (sizes > 0)
        if not (errors > _VAGUE).any():
            return _tested(found, rng)
        # The two kinds can stand in for each other, so an output loses only the vaguer at a time.
        sizes = sizes * ~((errors > _VAGUE) & (errors == errors.max(0)))
    return None


def _unexplained(metric: np.ndarray, size: int) -> np.ndarray:
    """For each later parameter, the share of its effect that the first `size` cannot mimic."""
    across = metric[:size, size:]
    mimicked = (across * (unit_free_inverse(metric[:size, :size], 1e-6) @ across)).sum(0)
    return 1 - mimicked / (abs(np.diag(metric))[size:] + 1e-300)


def _log_errors(evaluation: LearnedEvaluation) -> np.ndarray:
    """Standard errors, from the information alone."""
    information = evaluation.metric() / evaluation.resolution
    ridge = np.diag(1e-10 * np.diag(information) + 1e-20)
    return np.sqrt(abs(np.diag(np.linalg.inv(information + ridge))))
