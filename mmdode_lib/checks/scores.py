"""Rank models by the energy score, the proper scoring rule of the kernel −‖x − y‖.

For an individual with the values x, and simulations Y and Y′ under their design,

    S = E‖Y − x‖ − ½ E‖Y − Y′‖.

Its mean is half of MMD², but for a term that all models share. Values
are whitened by the simulations of all models together, so the kernel favours none.

A model scores better on the data that it was fitted to than on new data, by about tr(HV), where H is
the Hessian of the mean score and V the covariance of the estimate. That is added, as AIC adds its
parameters. It is the sum of MMD² over moves of one standard error along the axes of V.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ..engine import WeightedRows, pair_sums
from ..kernels import Energy
from ..method import capped
from ..mmd import V_STATISTIC, as_sample
from ..objective import Draws, Problem
from ..parameters import Point
from .whitening import Whitening

_REPEATS = 6  # of the simulations, whose disagreement is their error
_DRAWS, _FEWEST = 512, 64  # in each, for a large group and a small one
_SCRAMBLES = 4
_RIDGE = 1e-3  # or a direction in which no model has noise would count for everything
_LONGEST = 0.5  # a move on the log scale: where a standard error is longer, it is no guide


class Ranking(NamedTuple):
    """One entry for each model. All but the `score` are against the best."""

    score: np.ndarray
    difference: np.ndarray
    stderr: np.ndarray
    pvalue: np.ndarray


def rank_by_score(
    problems: Sequence[Problem],
    points: Sequence[Point],
    covariances: Sequence[np.ndarray],
    seed: int,
) -> Ranking:
    """The `problems` have the same data. An empty covariance stands for data that were held out."""
    pilots = [_draw(problem, seed, 0) for problem in problems]
    pooled = zip(*(d.simulate(p).raw() for d, p in zip(pilots, points, strict=True)), strict=True)
    whitenings = [Whitening.of(np.concatenate(each, 1), _RIDGE) for each in pooled]
    scores = np.empty((len(problems), _REPEATS, len(problems[0].data)))
    for i, (problem, point) in enumerate(zip(problems, points, strict=True)):
        for repeat in range(_REPEATS):
            scores[i, repeat] = _scores(_draw(problem, seed, 1 + repeat), point, whitenings)
        scores[i] += _optimism(pilots[i], point, covariances[i], whitenings)
    means = scores.mean((1, 2))
    gaps, individuals = scores - scores[means.argmin()], scores.shape[2]
    of_sampling = gaps.mean(1).var(1) / max(individuals - 1, 1)
    stderr = np.sqrt(of_sampling + gaps.mean(2).var(1, ddof=1) / _REPEATS)
    difference = means - means.min()
    pvalue = 2 * special.stdtr(individuals - 1, -difference / (stderr + 1e-300))
    pvalue[means.argmin()] = np.nan
    return Ranking(means, difference, stderr, pvalue)


def _draw(problem: Problem, seed: int, repeat: int) -> Draws:
    """From the same seed for each model, so that alike ones differ little by chance."""
    return problem.draw(_DRAWS, np.random.default_rng([seed, repeat]), _SCRAMBLES, fewest=_FEWEST)


def _distances(rows: WeightedRows, sample: WeightedRows) -> np.ndarray:
    """(groups, rows): the mean distance of each to the `sample`."""
    return -pair_sums(Energy(), rows, sample).values


def _scores(draws: Draws, point: Point, whitenings: list[Whitening]) -> np.ndarray:
    """Each individual's. Distances are over the root of their number of values, so all weigh alike."""
    found = np.empty(len(draws.problem.data))
    parts = zip(draws.problem.groups, draws.simulate(point).raw(), whitenings, strict=True)
    for groups, y, whitening in parts:
        y, data = whitening.apply(y), whitening.apply(groups.rows * groups.real[:, None])
        across = _distances(WeightedRows(data, 0.0), as_sample(y, V_STATISTIC))
        within = _distances(*[as_sample(y, _SCRAMBLES)] * 2).mean(1, keepdims=True)
        scores = (across - within / 2) / np.sqrt(groups.real.sum(1, keepdims=True))
        found[groups.members[groups.counts > 0]] = scores[groups.counts > 0]
    return found


def _optimism(
    draws: Draws, point: Point, covariance: np.ndarray, whitenings: list[Whitening]
) -> float:
    problem, total = draws.problem, 0.0
    scales = point.scales(problem.start)[: len(covariance)]

    def samples(move: np.ndarray) -> list[WeightedRows]:
        moved = point.moved(point.free + np.pad(move * scales, (0, point.size - len(move))))
        pairs = zip(draws.simulate(moved).raw(), whitenings, strict=True)
        return [as_sample(whitening.apply(y), _SCRAMBLES) for y, whitening in pairs]

    variances, axes = np.linalg.eigh(covariance / scales / scales[:, None])
    here = samples(0 * scales)
    within = [_distances(a, a) for a in here]
    for move in (axes * np.sqrt(variances.clip(0))).T:
        there = samples(capped(move, _LONGEST))
        for groups, a, b, of_a in zip(problem.groups, here, there, within, strict=True):
            squared = (2 * _distances(a, b) - of_a - _distances(b, b)).mean(1)
            total += groups.sizes / np.sqrt(groups.real.sum(1)) @ squared
    return max(total, 0.0) / len(problem.data)
