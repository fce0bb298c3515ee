"""Set aside the individuals that lie far outside the model's population.

A bounded kernel already ignores where they are, but not that they are missing from where the
model puts its mass: left in, a tenth of junk widens the fitted population to make up for it.
"""

import numpy as np
from scipy import special

from .groups import Stack
from .parameters import Point
from .problem import Draws, Frame

_MOST = 0.3  # any more are a sign of a poor model or estimate, not of outliers
_MOST_WITH_SLIPS = 0.65  # unless they are out only by errors scattered over single measurements
_SLIPS = 0.1  # of one column
_OUTSIDE, _FAR_OUTSIDE = 2, 20  # times the squared radius that holds 99% of the simulations


def without_outliers(draws: Draws, point: Point, frames: list[Frame]) -> list[Stack]:
    """Rows that are merely outside go only if there are more than the model itself puts there."""
    stacks, solved = draws.problem.stacks, draws.solve(point)[0]
    total, reaches = len(draws.problem.data), []
    expected = 1e-3 * total
    for i, (stack, frame) in enumerate(zip(stacks, frames, strict=True)):
        simulated = draws.gather(solved, i, frame)[:, :, 0]
        centre = simulated.mean(1, keepdims=True)
        own, rows = (((x - centre) ** 2).sum(2) for x in (simulated, frame.apply(stack.rows)))
        rank = int(0.99 * own.shape[1])
        edge = np.partition(own, rank, axis=1)[:, rank, None]
        # A spread that was fitted to few individuals may be far too small.
        edge = np.maximum(edge, edge.mean()) * (1 + 12 / total) + 1e-300
        expected += (own > _OUTSIDE * edge).mean(1) @ stack.counts.sum(1)
        reaches.append(rows / edge * stack.counts)
    slips = None
    for limit in _OUTSIDE, _FAR_OUTSIDE:
        count = sum(int((reach > limit).sum()) for reach in reaches)
        if not 0 < count <= _MOST_WITH_SLIPS * total:
            continue
        if count > _MOST * total:
            slips = slips or _slips(stacks, draws.raw(solved))
            others = sum(
                ((r > limit) & ~slip).sum() for r, slip in zip(reaches, slips, strict=True)
            )
            if others > _MOST * total:
                continue
        if limit > _OUTSIDE or special.pdtrc(count - 1, expected) < 1e-3:
            pairs = zip(stacks, reaches, strict=True)
            return [
                stack._replace(counts=stack.counts * (reach <= limit)) for stack, reach in pairs
            ]
    return stacks


def _slips(stacks: list[Stack], simulated: list[np.ndarray]) -> list[np.ndarray]:
    """The rows with a value well beyond all simulations, in a column where few others have one."""
    found = []
    for stack, y in zip(stacks, simulated, strict=True):
        low, high = y.min(1, keepdims=True), y.max(1, keepdims=True)
        wild = (abs(stack.rows - (low + high) / 2) > high - low) & stack.real[:, None]
        wild &= stack.counts[..., None] > 0
        rare = wild.sum((0, 1)) <= _SLIPS * stack.counts.sum() + 1
        found.append((wild & rare).any(2))
    return found


def set_aside(stacks: list[Stack], individuals: int) -> np.ndarray:
    """The individuals that do not count in `stacks`."""
    counted = np.zeros(individuals, bool)
    for stack in stacks:
        counted[stack.members[stack.counts > 0]] = True
    return np.flatnonzero(~counted)
