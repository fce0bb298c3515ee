"""Simulations laid out like the data's groups, and the way back from there to the parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..data.groups import PaddedGroups
from ..engine import jit
from ..errors import SolverError
from ..gradients import Path, Simulations
from ..parameters import Point

if TYPE_CHECKING:
    from .problem import Draws

_SHORTER = 4.0 ** np.arange(16)  # times, by which a step is cut if its end cannot be solved


class AffineMap(NamedTuple):
    """For each group of a `PaddedGroups`, the map y → (y − centre) · scale."""

    centre: np.ndarray  # (groups, columns)
    scale: np.ndarray  # (groups, columns), 0 for padding

    @classmethod
    def identity(cls, groups: PaddedGroups) -> AffineMap:
        return cls(0.0 * groups.real, 1.0 * groups.real)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return (rows - self.centre[:, None]) * self.scale[:, None]


class Simulated:
    """The `draws`, solved at `point` by a gradient `path`.

    Methods take the `index` of a `PaddedGroups`, and the map `into` whose coordinates to put its
    simulations. `most` limits how many of them are taken.
    """

    def __init__(self, draws: Draws, point: Point, path: Path, solved: list[Simulations]) -> None:
        self.draws, self.problem, self.point, self.path = draws, draws.problem, point, path
        self._solved = solved  # one for each set of designs

    @property
    def counts(self) -> list[int]:
        """The number of simulations in each batch."""
        return [len(each.y) for each in self._solved]

    @property
    def values(self) -> int:
        """The number of simulated values that the groups use."""
        pairs = zip(self.draws.picks, self.problem.groups, strict=True)
        return sum(picks.size * groups.cells.shape[1] for picks, groups in pairs)

    def rows(self, index: int, into: AffineMap, most: int | None = None) -> np.ndarray:
        """(groups, simulations, coordinates)."""
        y = self._solved[self.problem.groups[index].design_set].y
        return self._gather(y[:, None], index, into, most, True)[:, :, 0]

    def raw(self) -> list[np.ndarray]:
        return [self.raw_rows(index) for index in range(len(self.problem.groups))]

    def raw_rows(self, index: int) -> np.ndarray:
        """`rows` in the data's own units, with 0 for padding."""
        return self.rows(index, AffineMap.identity(self.problem.groups[index]))

    def with_stencil(self, stencil: np.ndarray) -> Simulated:
        return Simulated(self.draws._replace(stencil=stencil), self.point, self.path, self._solved)

    @property
    def steps(self) -> np.ndarray:
        """Rows: those of the stencil, as moves of the abrupt unconstrained parameters."""
        moves = np.array([ahead.point.free - self.point.free for ahead, _ in self._ends])
        return moves[:, self.problem.abrupt]

    @cached_property
    def _ends(self) -> list[list[Simulated]]:
        steps = np.zeros((len(self.problem.abrupt), self.point.size))
        steps[:, self.problem.abrupt] = self.draws.stencil
        return [self._both_ways(step) for step in steps * self.point.scales(self.problem.start)]

    def _both_ways(self, step: np.ndarray) -> list[Simulated]:
        for shorter in _SHORTER:
            try:
                ends = self.point.free + np.outer([1, -1], step / shorter)
                return [self.draws.simulate(self.point.moved(free)) for free in ends]
            except SolverError as error:
                failure = error
        raise failure

    def around(self, statistic: Callable[[Simulated], np.ndarray]) -> np.ndarray:
        """(steps, 2, …): a `statistic` of the same draws one step ahead, and one behind."""
        return np.array([[statistic(end) for end in ends] for ends in self._ends])

    def derivatives(self, around: np.ndarray) -> np.ndarray:
        """(abrupt parameters, …): the central differences of what `around` gave."""
        return np.tensordot(np.linalg.inv(2 * self.steps), around[:, 0] - around[:, 1], 1)

    def completed(self, pathwise: np.ndarray, around: np.ndarray, axis: int) -> np.ndarray:
        """The `pathwise` derivatives along `axis`, with the abrupt parameters' filled in place."""
        if self.problem.abrupt.size:
            np.moveaxis(pathwise, axis, 0)[self.problem.abrupt] = self.derivatives(around)
        return pathwise

    def jacobians(self) -> list[np.ndarray]:
        return [each.jacobian for each in self._solved]

    def pushforward(self, direction: np.ndarray) -> list[np.ndarray]:
        return [each.pushforward(direction[None]) for each in self._solved]

    def tangents(
        self, changes: list[np.ndarray], index: int, into: AffineMap, most: int | None = None
    ) -> np.ndarray:
        """`jacobians` or a `pushforward`, as (groups, simulations, directions, coordinates)."""
        return self._gather(
            changes[self.problem.groups[index].design_set], index, into, most, False
        )

    def pullback(
        self, cotangents: list[np.ndarray], maps: list[AffineMap], weights: list[np.ndarray]
    ) -> np.ndarray:
        """Σ over groups of weight · mean Jᵀc, for `cotangents` c shaped like the first `rows`."""
        of_cells = [np.zeros((len(each.y), each.y[0].size)) for each in self._solved]
        parts = zip(self.problem.groups, self.draws.picks, cotangents, maps, weights, strict=True)
        for groups, picks, c, into, weight in parts:
            _scatter(of_cells[groups.design_set], picks, groups.cells, into.scale, c, weight)
        pairs = zip(self._solved, of_cells, strict=True)
        first, *others = (each.pullback(c.reshape(each.y.shape)) for each, c in pairs)
        return sum(others, first)

    def _gather(
        self, source: np.ndarray, index: int, into: AffineMap, most: int | None, centred: bool
    ) -> np.ndarray:
        cells = self.problem.groups[index].cells
        picks = np.ascontiguousarray(self.draws.picks[index][:, :most])
        flat = source.reshape(*source.shape[:2], -1)
        out = np.empty((*picks.shape, flat.shape[1], cells.shape[1]))
        _gather(flat, picks, cells, into.centre, into.scale, centred, out)
        return out


@jit
def _gather(
    source: np.ndarray,
    picks: np.ndarray,
    cells: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    centred: bool,
    out: np.ndarray,
) -> None:
    for g, i, k in np.ndindex(out.shape[:3]):
        for c in range(out.shape[3]):
            value = source[picks[g, i], k, cells[g, c]]
            out[g, i, k, c] = (value - centre[g, c] if centred else value) * scale[g, c]


@jit
def _scatter(
    target: np.ndarray,
    picks: np.ndarray,
    cells: np.ndarray,
    scale: np.ndarray,
    cotangents: np.ndarray,
    weights: np.ndarray,
) -> None:
    for g in range(cotangents.shape[0]):
        weight = weights[g] / cotangents.shape[1]
        for i in range(cotangents.shape[1]):
            for c in range(cotangents.shape[2]):
                target[picks[g, i], cells[g, c]] += cotangents[g, i, c] * scale[g, c] * weight
