"""The rounding that a data set shows, so that simulations can be rounded alike."""

from typing import NamedTuple

import numpy as np

from ..memo import memoised
from ..problem import Problem

_MOST_DIGITS = 6  # finer rounding is below the solver's own error
_FLOAT32 = 2e-7  # relative: a rounded number may have passed through single precision
_ENOUGH_VALUES = 8  # so many share a divisor by chance once in 250 data sets
_SAMPLE = 2048  # values of an output that are looked at


class Rounding(NamedTuple):
    """To a multiple of `step`, or to so many significant `digits`, whichever is coarser.

    Each is an array that broadcasts against the values. No rounding is a step of 0 and infinitely
    many digits.
    """

    step: np.ndarray
    digits: np.ndarray

    def of_columns(self, output: np.ndarray) -> Rounding:
        """From one entry for each output to (groups, 1, columns)."""
        return Rounding(self.step[output][:, None], self.digits[output][:, None])

    def unless_simulated(self, problem: Problem, simulations: list[np.ndarray]) -> Rounding:
        """Without the outputs that the model itself rounds so, as it does a count."""
        if self.is_exact or not problem.abrupt.size:
            return self
        needed = np.zeros(len(self.step), bool)
        for groups, y in zip(problem.groups, simulations, strict=True):
            output = problem.times_and_outputs(groups)[1]
            changed = ~np.isclose(self.of_columns(output).apply(y), y, _FLOAT32, 0).all(1)
            needed[output[changed]] = True
        return Rounding(np.where(needed, self.step, 0), np.where(needed, self.digits, np.inf))

    def quantum(self, y: np.ndarray) -> np.ndarray:
        """The gap between the numbers that can be written near `y`."""
        if np.isinf(self.digits).all():
            return self.step
        return np.maximum(self.step, _last_digit(y, self.digits))

    @property
    def is_exact(self) -> bool:
        return not self.step.any() and bool(np.isinf(self.digits).all())

    def alignment(self, y: np.ndarray) -> np.ndarray:
        """|mean exp(2πi y/q)| over rows, beyond chance: 1 if all lie alike between the steps q.

        Values that have died out do not count, as no parameter moves them much.
        """
        if self.is_exact:
            return np.zeros_like(y[:, :1])
        steps = np.nan_to_num(y / self.quantum(y), posinf=0, neginf=0)
        angle, counts = (2 * np.pi * (steps % 1)).astype(np.float32), abs(steps) > 0.25
        length = np.hypot(*((f(angle) * counts).mean(1, keepdims=True) for f in (np.cos, np.sin)))
        return (length - 3 / np.sqrt(y.shape[1])).clip(0)

    def apply(self, y: np.ndarray) -> np.ndarray:
        if self.is_exact:
            return y
        quantum = self.quantum(y)
        return np.where(quantum > 0, np.rint(y / quantum) * quantum, y)


@memoised
def rounding_of(problem: Problem) -> Rounding:
    """One entry for each output of the problem's data."""
    found = []
    for column in problem.data.values.T:
        sizes = abs(column[np.isfinite(column) & (column != 0)])
        can_tell = len(sizes) >= _ENOUGH_VALUES
        sizes = np.unique(sizes[:: 1 + len(sizes) // _SAMPLE])
        step, digits = (_step(sizes), _digits(sizes)) if can_tell else (0.0, np.inf)
        is_coarser = can_tell and _last_digit(sizes.max(), digits) > 1.5 * step
        found.append((step, digits if is_coarser else np.inf))
    return Rounding(*np.transpose(found))


def _step(sizes: np.ndarray) -> float:
    """The largest decimal step, such as 0.01 or 0.25, of which all `sizes` are multiples."""
    for digits in range(1, _MOST_DIGITS + 1):
        step = min(float(_last_digit(sizes.min(), digits)), 1.0)
        can_tell = np.median(sizes) / step < 0.1 / _FLOAT32 and sizes.max() / step < 2**53
        if can_tell and _are_multiples(sizes, step):
            enough = len(sizes) >= _ENOUGH_VALUES
            return step * (np.gcd.reduce(np.rint(sizes / step).astype(np.int64)) if enough else 1)
    return 0.0


def _digits(sizes: np.ndarray) -> float:
    for digits in range(1, _MOST_DIGITS + 1):
        if len(sizes) >= _ENOUGH_VALUES and _are_multiples(sizes, _last_digit(sizes, digits)):
            return digits
    return np.inf


def _last_digit(y: np.ndarray, digits: np.ndarray | float) -> np.ndarray:
    """What the last of so many significant `digits` of `y` is worth."""
    return np.exp(np.log(10) * (np.floor(np.log10(abs(y) + 1e-300)) + 1 - digits))


def _are_multiples(sizes: np.ndarray, step: np.ndarray | float) -> bool:
    ratios = sizes / step
    return bool((abs(ratios - np.rint(ratios)) <= _FLOAT32 * ratios).all())
