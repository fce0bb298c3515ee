"""Standard errors and intervals for any function of the parameters."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy.stats import qmc

from ..errors import SolverError
from .diagnostics import Diagnostics
from .profiles import LEVELS, TO_THE_BOUND

Function = Callable[[np.ndarray], np.ndarray]  # of the unconstrained parameters
NOT_IDENTIFIABLE, POORLY_DETERMINED = "not identifiable", "poorly determined"
CONSTANT = "does not vary with p"
_NUDGE = 1e-6  # of a parameter's unit, for a derivative
_FLAT = 1e-4  # of a function's whole slope: less than this along a direction is none
_BENT = 0.05  # a secant that differs from the derivative by more than this share
_LONGEST_SECANT = 0.3  # of a parameter's unit; over it, even exp differs from its tangent by little
_SAMPLES = 512  # of the estimate's law; quasi-random, so a 2.5% quantile is good to 0.05 sd
_SIDESTEP = 0.1  # of a parameter's unit, to see whether a rough function follows it


class Estimate(NamedTuple):
    """A value with its standard error and interval. `note` says if the data do not determine it.

    Each is an array, or a plain number and a string for a function with one value.
    """

    value: np.ndarray
    stderr: np.ndarray
    low: np.ndarray
    high: np.ndarray
    note: np.ndarray


def estimate(
    function: Function,
    free: np.ndarray,
    diagnostics: Diagnostics,
    replicates: np.ndarray,
    level: float,
    smooth: bool = True,
) -> Estimate:
    """For each entry of `function`, at the unconstrained parameters `free`.

    An interval's ends are the function's values t standard errors away, along the direction in
    which it is least certain. So they respect bounds, and commute with monotone transformations.

    With bootstrap `replicates` they are percentiles, widened as t is (Hesterberg, 2015). Unless the
    function is known to be `smooth`, so are those of an entry whose derivative is no guide, such as
    a share or a quantile of simulations. Its replicates are drawn from the estimate's normal law.

    Either way, the ends stretch to cover the profile of each weakly determined parameter.
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    value = function(free)
    stderr, low, high = np.full((3, len(value)), np.nan)
    notes = np.full(len(value), "", object)
    if not diagnostics.covariance.size:
        return Estimate(value, stderr, low, high, notes)
    around = _Surroundings(function, free, diagnostics, len(value))
    slopes = around.secants(_NUDGE * np.diag(diagnostics.units)) / _NUDGE
    rough = np.zeros(len(value), bool) if smooth else around.is_rough(slopes / diagnostics.units)
    moves = replicates - free if len(replicates) or not rough.any() else around.sampled_moves()
    sampled = np.reshape([around.at(move) for move in moves], (-1, len(value))).T
    limits = _follows_undetermined(around, slopes, rough, sampled)

    for i, (unseen, held) in enumerate(zip(*limits, strict=True)):
        if unseen or diagnostics.freedom[0] < len(free):
            notes[i] = NOT_IDENTIFIABLE if unseen else POORLY_DETERMINED
            stderr[i], low[i], high[i] = np.inf, -np.inf, np.inf
            continue
        gradient = _regression(moves, sampled[i]) if rough[i] else slopes[i] / diagnostics.units
        direction = diagnostics.covariance @ gradient
        stderr[i] = np.sqrt(gradient @ direction)
        t = _student(gradient, diagnostics, level)
        if rough[i] or len(replicates):
            widening = np.sqrt(1 + 1 / diagnostics.freedom[0]) if len(replicates) else 1.0
            tail = special.ndtr(-t * widening)
            stderr[i] = np.nanstd(sampled[i], ddof=1)
            ends = np.nanquantile(sampled[i], [tail, 1 - tail])
        else:
            move = around.clipped(t * direction / (stderr[i] or 1.0))
            ends = np.array([around.at(-move)[i], around.at(move)[i]])
        if rough[i]:
            ends = np.append(ends, value[i])
        elif not ends.min() <= value[i] <= ends.max():  # the function turns, or leaves its domain
            ends = value[i] + t * stderr[i] * np.array([-1, 1])
        reached = [around.at(_at_level(path, t))[i] for path in diagnostics.profiles]
        low[i], high[i] = np.nanmin([*ends, *reached]), np.nanmax([*ends, *reached])
        if held or (rough[i] and np.isnan([*sampled[i], *reached]).any()):
            notes[i] = POORLY_DETERMINED
        elif low[i] == high[i] and rough[i]:
            notes[i] = CONSTANT
        stderr[i] = np.inf if held else stderr[i]
    return Estimate(value, stderr, low, high, notes)


class _Surroundings:
    """A `function` of `size` entries, at moves away from the estimate `free`."""

    def __init__(
        self, function: Function, free: np.ndarray, diagnostics: Diagnostics, size: int
    ) -> None:
        self._function, self._free, self.diagnostics, self._size = function, free, diagnostics, size
        self._profiled = np.isin(range(len(free)), abs(diagnostics.profiles[:, -1]).argmax(1))

    def at(self, move: np.ndarray) -> np.ndarray:
        """NaN where a simulation inside the function cannot be solved, as at a bound."""
        try:
            return self._function(self._free + move)
        except SolverError, ValueError:
            return np.full(self._size, np.nan)

    def secants(self, moves: np.ndarray) -> np.ndarray:
        """(entries, moves): half the change from −move to +move."""
        changes = [self.at(move) - self.at(-move) for move in moves]
        return np.reshape(changes, (len(moves), self._size)).T / 2

    def clipped(self, moves: np.ndarray) -> np.ndarray:
        """Far out along a weak parameter the normal law is no guide, and its profile takes over."""
        return np.where(self._profiled, moves.clip(-1, 1), moves)

    def _axes(self) -> np.ndarray:
        """Rows: independent moves of one standard error."""
        units = self.diagnostics.units
        variances, vectors = np.linalg.eigh(self.diagnostics.covariance / units / units[:, None])
        return (vectors * np.sqrt(variances.clip(0))).T * units

    def is_rough(self, gradients: np.ndarray) -> np.ndarray:
        """Whether each entry's derivative is 0, or fails to predict moves of a standard error."""
        axes = self._axes()
        axes /= abs(axes / self.diagnostics.units).max(1, keepdims=True).clip(min=_LONGEST_SECANT)
        axes *= _LONGEST_SECANT
        predicted = gradients @ axes.T
        miss = np.linalg.norm(self.secants(axes) - predicted, axis=1)
        return ~(miss < _BENT * np.linalg.norm(predicted, axis=1))

    def sampled_moves(self) -> np.ndarray:
        return self.clipped(_normal_points(len(self._free)) @ self._axes())


@cache
def _normal_points(dimensions: int) -> np.ndarray:
    return qmc.MultivariateNormalQMC(np.zeros(dimensions), seed=0).random(_SAMPLES)


def _follows_undetermined(
    around: _Surroundings, slopes: np.ndarray, rough: np.ndarray, sampled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which entries change along a direction that the data never see, and which along a plateau."""
    diagnostics, size = around.diagnostics, np.linalg.norm(slopes, axis=1)
    unseen = (
        np.linalg.norm((slopes * ~diagnostics.held) @ diagnostics.null_space, axis=1) > _FLAT * size
    )
    held = np.linalg.norm(slopes[:, diagnostics.held], axis=1) > _FLAT * size
    if rough.any():  # a finite step must stand out against the function's own uncertainty
        unseen_moves = diagnostics.null_space.T * ~diagnostics.held
        changes = around.secants(_SIDESTEP * unseen_moves * diagnostics.units)[rough]
        unseen[rough] = np.linalg.norm(changes, axis=1) > 0.5 * np.nanstd(sampled[rough], axis=1)
        held[rough] = False  # the profile alone covers it
    return unseen, held


def _regression(moves: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The least-squares slope of a function that has no useful derivative."""
    known = np.isfinite(values)
    design = np.column_stack([moves[known], np.ones(known.sum())])
    return np.linalg.lstsq(design, values[known])[0][:-1]


def _student(gradient: np.ndarray, diagnostics: Diagnostics, level: float) -> float:
    """Student's quantile, with Satterthwaite's degrees of freedom for sampling and simulation."""
    variance = gradient @ diagnostics.covariance @ gradient
    simulated = gradient @ diagnostics.simulation @ gradient / (variance or 1.0)
    freedom = 1 / (np.array([1 - simulated, simulated]) ** 2 / diagnostics.freedom).sum()
    return special.stdtrit(freedom, (1 + level) / 2)


def _at_level(path: np.ndarray, t: float) -> np.ndarray:
    place = min(t / LEVELS[1], len(LEVELS) - 1)
    below, above = path[int(place)], path[int(np.ceil(place))]
    return np.where(abs(above) == TO_THE_BOUND, above, below + place % 1 * (above - below))
