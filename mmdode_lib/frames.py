"""Choose the coordinates in which rows are compared, so that a typical distance is 1.

No choice here depends on the units of an output, or on a column that never varies.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from .groups import Stack
from .parameters import Point
from .problem import Draws, Frame, Problem, remembered

PLAIN = np.inf  # the ridge that leaves coordinates unwhitened
SHARPEST = 1e-6  # any sharper, and the solver's own error would show
_LARGE_GROUP = 8  # rows enough to have distances of their own
_MOST_COORDINATES = 64
_PAIRS = 256


def raw_frames(problem: Problem, centred: bool) -> list[Frame]:
    return [Frame(_middle(stack) * centred, 1.0 * stack.real) for stack in problem.stacks]


@remembered
def _output_frames(problem: Problem) -> list[Frame]:
    """Each output divided by its robust spread in the data."""
    outputs, cells, values = len(problem.data.outputs), [], []
    for stack in problem.stacks:
        rows = stack.rows[:, :_PAIRS]
        taken = (stack.counts[:, :_PAIRS, None] > 0) & _varies(stack)[:, None]
        values.append(rows[taken])
        cells.append(np.broadcast_to(stack.cells[:, None] % outputs, rows.shape)[taken])
    output, value, scales = np.concatenate(cells), np.concatenate(values), np.empty(outputs)
    for o in range(outputs):
        column = np.sort(value[output == o])
        if not len(column):
            column = np.sort(np.nan_to_num(problem.data.values[:, o]))
        quarter = len(column) // 4
        spread = (column[-1 - quarter] - column[quarter]) / 1.35
        scales[o] = spread or column.std() or 0.1 * abs(column[0]) or 1.0
    return [Frame(_middle(s), s.real / scales[s.cells % outputs]) for s in problem.stacks]


def data_frames(problem: Problem) -> list[Frame]:
    """A yardstick that depends on the data alone: the median distance between rows."""
    frames = []
    for stack, frame in zip(problem.stacks, _output_frames(problem), strict=True):
        rows = frame.apply(stack.rows[:, : 2 * _PAIRS])
        typical = _typical(rows, np.roll(rows, 1, 1))
        known = (stack.counts.sum(1) >= _LARGE_GROUP) & (typical > 0)
        frames.append(_divided(frame, np.where(known, typical, _varies(stack).sum(1).clip(1))))
    return frames


def distance_from_data(draws: Draws, solved: list[np.ndarray], frames: list[Frame]) -> float:
    """The typical distance from a simulation to a row of the data, for the median individual."""
    distances, weights = [], []
    for i, (stack, frame) in enumerate(zip(draws.problem.stacks, frames, strict=True)):
        simulated = draws.gather(solved, i, frame, most=_PAIRS)[:, :, 0]
        distances.append(_typical(simulated, frame.apply(stack.rows[:, :_PAIRS])))
        weights.append(stack.counts.sum(1))
    return float(np.sqrt(_weighted_median(distances, weights)))


class Adapted(NamedTuple):
    frames: list[Frame]
    room: float  # how many more directions the sharpest ridge would bring into play


def adapted_frames(draws: Draws, point: Point, ridge: float) -> Adapted:
    """Whiten by the simulations' covariance plus `ridge` times its trace, then span the data.

    The covariance of the data would let a few junk rows decide what counts.
    """
    stacks, base, room = draws.problem.stacks, _output_frames(draws.problem), 0.0
    wide = [s.cells.shape[1] > _coordinates(p) for s, p in zip(stacks, draws.picks, strict=True)]
    moving = ridge != PLAIN and any(wide) and len(point.free) <= _MOST_COORDINATES // 2
    solved, changes = draws.solve(point, np.eye(len(point.free)) if moving else None)
    frames = list(base) if ridge == PLAIN else _standardised(draws, solved, base)
    within, across = [], []
    for i, stack in enumerate(stacks):
        simulated = draws.gather(solved, i, frames[i])[:, :, 0]
        if ridge != PLAIN:
            moves = draws.gather(changes, i, frames[i], True, _PAIRS) if moving else None
            basis = _informative_directions(simulated, moves) if wide[i] else None
            matrix, gained = _whitening(simulated if basis is None else simulated @ basis, ridge)
            frames[i] = frames[i]._replace(matrix=matrix if basis is None else basis @ matrix)
            room += gained @ stack.counts.sum(1) / len(draws.problem.data)
            simulated = simulated[:, :_PAIRS] @ frames[i].matrix
        simulated = simulated[:, :_PAIRS]
        within.append(_typical_within(simulated))
        across.append(_typical(simulated, frames[i].apply(stack.rows[:, :_PAIRS])))

    # A small group's scale must not follow its own rows, or the estimate would be biased.
    sizes, widths = [s.counts.sum(1) for s in stacks], [s.real.sum(1) for s in stacks]
    gaps = [(a - w) / d for a, w, d in zip(across, within, widths, strict=True)]
    gap = max(_weighted_median(gaps, sizes), 0.0)
    for i, size in enumerate(sizes):
        reach = np.where(size >= _LARGE_GROUP, across[i], within[i] + gap * widths[i])
        frames[i] = _divided(frames[i], np.maximum(reach, within[i]).clip(1e-10))
    return Adapted(frames, room)


def separation(
    simulated: list[np.ndarray], rows: list[np.ndarray], sizes: list[np.ndarray]
) -> float:
    """The squared distance from simulations to data over that between simulations; 1 if they match."""
    pairs = zip(simulated, rows, strict=True)
    return _weighted_median(
        [_typical(y, x) / (_typical_within(y) + 1e-300) for y, x in pairs], sizes
    )


def _standardised(draws: Draws, solved: list[np.ndarray], base: list[Frame]) -> list[Frame]:
    """Centre on the simulations, and give each output the same total variance in them."""
    stacks, outputs, raw = draws.problem.stacks, len(draws.problem.data.outputs), draws.raw(solved)
    total = np.zeros(outputs)
    for stack, frame, rows in zip(stacks, base, raw, strict=True):
        variance = rows.var(1) * frame.scale**2 * stack.counts.sum(1)[:, None]
        total += np.bincount(stack.cells.ravel() % outputs, variance.ravel(), outputs)
    spread = np.sqrt(total / len(draws.problem.data))
    spread[spread < 1e-8] = 1.0
    return [
        Frame(rows.mean(1), frame.scale / spread[stack.cells % outputs])
        for stack, frame, rows in zip(stacks, base, raw, strict=True)
    ]


def _whitening(rows: np.ndarray, ridge: float) -> tuple[np.ndarray, np.ndarray]:
    variances, axes = np.linalg.eigh(rows.swapaxes(1, 2) @ rows / rows.shape[1])
    total = variances.sum(1, keepdims=True)
    shares = variances.clip(0) / np.where(total > 1e-16, total, 1.0)
    gained = (shares / (shares + SHARPEST) - shares / (shares + ridge)).sum(1)
    return axes * np.sqrt(ridge / (shares + ridge))[:, None], gained


def _coordinates(picks: np.ndarray) -> int:
    return min(_MOST_COORDINATES, picks.shape[1] // 2)


def _informative_directions(rows: np.ndarray, moves: np.ndarray | None) -> np.ndarray:
    """Where the parameters move the mean, where the rows vary most, and where they move the rows."""
    count = _coordinates(rows[:, :, 0])
    if moves is None:
        return _leading_directions(rows, count)
    drift = moves.mean(1, keepdims=True)
    known = np.concatenate([drift[:, 0].swapaxes(1, 2), _leading_directions(rows, count // 3)], 2)
    known, moves = np.linalg.qr(known[:, :, : count - 1]).Q, moves - drift
    moves /= np.linalg.norm(moves, axis=(1, 3), keepdims=True) + 1e-300
    moves = moves.reshape(len(rows), -1, rows.shape[2])
    rest = _leading_directions(moves - moves @ known @ known.swapaxes(1, 2), count - known.shape[2])
    return np.linalg.qr(np.concatenate([known, rest], 2)).Q


def _leading_directions(rows: np.ndarray, count: int) -> np.ndarray:
    """Nearly the first principal axes, by a randomised power step (Halko, Martinsson and Tropp)."""
    columns = rows.swapaxes(1, 2)
    basis = columns @ np.random.default_rng(0).standard_normal((rows.shape[1], count))
    return np.linalg.qr(columns @ (rows @ np.linalg.qr(basis).Q)).Q


def _varies(stack: Stack) -> np.ndarray:
    alone = stack.counts.sum(1, keepdims=True) == 1
    return stack.real & (alone | (stack.rows != stack.rows[:, :1]).any(1))


def _middle(stack: Stack) -> np.ndarray:
    rows = np.sort(stack.rows[:, :31], 1)
    return rows[:, rows.shape[1] // 2].copy()


def _typical(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each group's median squared distance between paired rows, leaving out ties."""
    gaps = a - b[:, np.arange(a.shape[1]) % b.shape[1]]
    squared = np.sort(np.vecdot(gaps, gaps), 1)
    middle = (squared.shape[1] - 1 + (squared == 0).sum(1)) // 2
    return squared[np.arange(len(squared)), middle]


def _typical_within(rows: np.ndarray) -> np.ndarray:
    return _typical(rows, rows[:, _shuffle(rows.shape[1])])


@cache
def _shuffle(count: int) -> np.ndarray:
    """Neighbours in a Sobol sequence are too far apart to be typical."""
    return np.random.default_rng(0).permutation(count)


def _weighted_median(values: list[np.ndarray], weights: list[np.ndarray]) -> float:
    value, weight = np.concatenate(values), np.concatenate(weights)
    order = np.argsort(value)
    return value[order[np.searchsorted(np.cumsum(weight[order]), weight.sum() / 2)]]


def _divided(frame: Frame, squared: np.ndarray) -> Frame:
    return frame._replace(scale=frame.scale / np.sqrt(squared)[:, None])
