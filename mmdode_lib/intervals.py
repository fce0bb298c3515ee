"""Standard errors and intervals for any function of the parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from .inference import Verdict
from .profiles import LEVELS, TO_THE_BOUND

NOT_IDENTIFIABLE, POORLY_DETERMINED = "not identifiable", "poorly determined"


class Estimate(NamedTuple):
    """A value with its standard error and interval. `note` says if the data do not determine it."""

    value: Any
    stderr: Any
    low: Any
    high: Any
    note: Any = ""


def estimate(
    function: Callable[[np.ndarray], np.ndarray], free: np.ndarray, verdict: Verdict,
    replicates: np.ndarray, level: float,
) -> Estimate:  # fmt: skip
    """For each entry of `function`, which takes the unconstrained parameters.

    An interval's ends are the function's values t standard errors away, along the direction in
    which it is least certain. So they respect bounds, and commute with monotone transformations.
    With bootstrap `replicates` they are percentiles, widened as t is (Hesterberg, 2015). Either
    way, they stretch to cover the profile of each weakly determined parameter.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    value = function(free)
    stderr, low, high = np.full((3, len(value)), np.nan)
    notes = np.full(len(value), "", object)
    if not verdict.covariance.size:
        return Estimate(value, stderr, low, high, notes)
    nudges = 1e-6 * np.diag(verdict.units)
    slopes = np.array([function(free + h) - function(free - h) for h in nudges]).T / 2e-6
    spread = np.array([function(each) for each in replicates]).T
    profiled = np.isin(range(len(free)), abs(verdict.profiles[:, -1]).argmax(1))
    for i, slope in enumerate(slopes):
        size, gradient = np.linalg.norm(slope), slope / verdict.units
        unseen = np.linalg.norm((slope * ~verdict.held) @ verdict.blind) > 1e-4 * size
        if unseen or verdict.freedom[0] < len(free):
            notes[i] = NOT_IDENTIFIABLE if unseen else POORLY_DETERMINED
            stderr[i], low[i], high[i] = np.inf, -np.inf, np.inf
            continue
        direction = verdict.covariance @ gradient
        stderr[i] = np.sqrt(gradient @ direction)
        simulated = gradient @ verdict.simulation @ gradient / (stderr[i] ** 2 or 1.0)
        freedom = 1 / (np.array([1 - simulated, simulated]) ** 2 / verdict.freedom).sum()
        t = special.stdtrit(freedom, (1 + level) / 2)
        if len(replicates):
            tail = special.ndtr(-t * np.sqrt(1 + 1 / verdict.freedom[0]))
            stderr[i], ends = spread[i].std(ddof=1), np.quantile(spread[i], [tail, 1 - tail])
        else:
            move = t * direction / (stderr[i] or 1.0)
            move[profiled] = move[profiled].clip(-1, 1)
            ends = np.array([function(free - move)[i], function(free + move)[i]])
        if not ends.min() <= value[i] <= ends.max():  # the function turns, or leaves its domain
            ends = value[i] + t * stderr[i] * np.array([-1, 1])
        if np.linalg.norm(slope[verdict.held]) > 1e-4 * size:
            notes[i], stderr[i] = POORLY_DETERMINED, np.inf
        reached = [function(free + _at_level(path, t))[i] for path in verdict.profiles]
        low[i], high[i] = np.nanmin([*ends, *reached]), np.nanmax([*ends, *reached])
    return Estimate(value, stderr, low, high, notes)


def _at_level(path: np.ndarray, t: float) -> np.ndarray:
    place = min(t / LEVELS[1], len(LEVELS) - 1)
    below, above = path[int(place)], path[int(np.ceil(place))]
    return np.where(abs(above) == TO_THE_BOUND, above, below + place % 1 * (above - below))
