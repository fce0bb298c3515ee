"""A model under the designs of a data set: simulations laid out like the data's groups."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch

from .compiler.instructions import LANES
from .compiler.native import jit
from .data import Data
from .groups import Plan, Stack, arrange
from .model import Model
from .parameters import Point
from .solver.batch import Batch, Normals, count_pieces, draw_batch, random_normals, sobol_normals
from .solver.blueprint import Blueprint, Given
from .solver.engine import Adjoint, Engine, Options
from .solver.noise_step import choose_step

_FEWEST = 16  # simulations for one group
_LOOSEST = 1e-4  # the rtol beyond which no slack is taken
_Owner = TypeVar("_Owner")
_Fact = TypeVar("_Fact")


def remembered(function: Callable[[_Owner], _Fact]) -> Callable[[_Owner], _Fact]:
    """``functools.cache`` for one argument, which it does not keep alive."""
    known: WeakKeyDictionary[_Owner, _Fact] = WeakKeyDictionary()

    @wraps(function)
    def recall(owner: _Owner) -> _Fact:
        if owner not in known:
            known[owner] = function(owner)
        return known[owner]

    return recall


class Problem:
    """`start` holds the fixed values too. `gradient` is the user's path, and `options` the solver's."""

    def __init__(
        self, model: Model, data: Data, start: Point, device: torch.device, gradient: str,
        options: Options, solvers: dict[Given, tuple[Blueprint, Engine]] | None = None,
    ) -> None:  # fmt: skip
        self.model, self.data, self.start = model, data, start
        self.device, self.gradient, self.options = device, gradient, options
        self._solvers = {} if solvers is None else solvers
        model.check_times(np.concatenate([data.time, data.doses[:, 1]]))
        self.plans, self.stacks = arrange(data.in_sequence())
        self._layouts: dict[int, tuple[list[int], list[np.ndarray]]] = {}
        blueprints = [self.solver(plan)[0] for plan in self.plans]
        for blueprint in blueprints:
            if len(blueprint.observed) != len(data.outputs):
                raise ValueError(
                    f"The data have {len(data.outputs)} outputs, but the model has "
                    f"{len(blueprint.observed)}. Choose what is measured with `observe`."
                )
        if len(data.doses) and not any(blueprint.uses_doses for blueprint in blueprints):
            raise ValueError("The data have doses, but the model never reads `p.doses`.")
        self._pieces = self._count_pieces(start)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_solvers": {}, "_layouts": {}}

    def on(self, data: Data) -> Problem:
        """The same problem for a part of the data, without tracing the model again."""
        if data is self.data:
            return self
        settings = self.start, self.device, self.gradient, self.options
        return Problem(self.model, data, *settings, self._solvers)

    def tightened(self) -> Problem:
        """The same problem, solved much more accurately."""
        problem = copy.copy(self)
        problem._solvers, problem.options = self._solvers, self.options.tightened()
        return problem

    def solver(self, plan: Plan) -> tuple[Blueprint, Engine]:
        if plan.given not in self._solvers:
            blueprint = self.model.blueprint(self.start.theta, plan.given, self.device)
            engine = self.model.engine(blueprint, self.model.space.active)
            self._solvers[plan.given] = blueprint, engine
        return self._solvers[plan.given]

    def near(self, point: Point) -> Problem:
        """The same problem, with an SDE's noise resolved for parameters near `point`."""
        if self.model.equations.diffusion is None:
            return self
        problem = copy.copy(self)
        problem._solvers, problem._pieces = self._solvers, self._count_pieces(point)
        return problem

    def _count_pieces(self, point: Point) -> list[np.ndarray]:
        found = []
        for plan in self.plans:
            design = plan.times[plan.times[:, -1].argmax()], plan.facts[:, 0]
            step = choose_step(*self.solver(plan), point.theta, *design, len(self.data))
            found.append(count_pieces(plan.times, self.model.equations.t0, step))
        return found

    def _batches(self, sizes: list[int], normals: Normals) -> list[Batch]:
        return [
            draw_batch(self.solver(plan)[0], plan.times, plan.facts, size, normals, pieces)
            for plan, size, pieces in zip(self.plans, sizes, self._pieces, strict=True)
        ]

    def draw(
        self, n: int, rng: np.random.Generator, scrambles: int = 0, slack: float = 1.0
    ) -> Draws:
        """`n` simulations for a large group and fewer for a small one, in Sobol `scrambles` or none.

        They are solved to `slack` times the problem's tolerance.
        """
        if n not in self._layouts:
            sizes = [_portion(n, plan.share) for plan in self.plans]
            sizes = [_whole_blocks(s, p) for s, p in zip(sizes, self.plans, strict=True)]
            picks = []
            for stack in self.stacks:
                count, size = _portion(n, stack.share), sizes[stack.plan]
                first = (stack.offset * n).astype(int) // count * count
                picks.append(
                    (first[:, None] + np.arange(count)) % size + size * stack.design[:, None]
                )
            self._layouts[n] = sizes, picks
        sizes, picks = self._layouts[n]
        normals = sobol_normals(rng, scrambles) if scrambles else random_normals(rng)
        rtol = min(slack * self.options.rtol, max(self.options.rtol, _LOOSEST))
        options = self.options._replace(rtol=rtol)
        return Draws(self, self._batches(sizes, normals), picks, scrambles, options)

    def replicate(self, point: Point, rng: np.random.Generator) -> list[Stack]:
        """A data set simulated at `point`, under the designs of the real one."""
        used, picks = [np.zeros(len(plan.times), int) for plan in self.plans], []
        for stack in self.stacks:
            first, count = np.empty(len(stack.rows), int), stack.rows.shape[1]
            for g, design in enumerate(stack.design):
                first[g] = used[stack.plan][design]
                used[stack.plan][design] += count
            picks.append(first[:, None] + np.arange(count))
        sizes = [_whole_blocks(u.max(), plan) for u, plan in zip(used, self.plans, strict=True)]
        for stack, rows in zip(self.stacks, picks, strict=True):
            rows += sizes[stack.plan] * stack.design[:, None]
        draws = Draws(self, self._batches(sizes, random_normals(rng)), picks, 0, self.options)
        raw = draws.raw(draws.solve(point)[0])
        return [stack._replace(rows=rows) for stack, rows in zip(self.stacks, raw, strict=True)]


def _portion(n: int, share: float) -> int:
    return max(int(n * share), min(n, _FEWEST))


def _whole_blocks(size: int, plan: Plan) -> int:
    return size if len(plan.times) == 1 else -(-size // LANES) * LANES


class Frame(NamedTuple):
    """The coordinates in which each group of a stack is compared: ((y − centre) · scale) @ matrix."""

    centre: np.ndarray  # (groups, columns)
    scale: np.ndarray  # (groups, columns), 0 for padding
    matrix: np.ndarray | None = None  # (groups, columns, coordinates)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        rows = (rows - self.centre[:, None]) * self.scale[:, None]
        return rows if self.matrix is None else rows @ self.matrix


class Draws(NamedTuple):
    """Fixed random numbers for each plan, and the individuals that each stack `picks` from them."""

    problem: Problem
    batches: list[Batch]
    picks: list[np.ndarray]
    scrambles: int
    options: Options

    def _engines(self) -> Any:
        engines = (self.problem.solver(plan)[1] for plan in self.problem.plans)
        return zip(engines, self.batches, strict=True)

    def solve(
        self, point: Point, directions: np.ndarray | None = None
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each plan, observations (n, 1, cells) and their changes (n, directions, cells)."""
        along = np.empty((0, len(point.theta))) if directions is None else point.push(directions)
        values, changes = [], []
        for engine, batch in self._engines():
            y, dy = engine.solve(point.theta, batch, along, self.options)
            values.append(y.reshape(len(y), 1, -1))
            changes.append(dy.reshape(len(y), len(along), y[0].size))
        return values, changes

    def record(self, point: Point) -> tuple[list[np.ndarray], list[Adjoint]]:
        """The same observations, and each plan's way back from them."""
        found = [e.record(point.theta, batch, self.options) for e, batch in self._engines()]
        return [y.reshape(len(y), 1, -1) for y, _ in found], [adjoint for _, adjoint in found]

    def gather(
        self, solved: list[np.ndarray], index: int, frame: Frame, changes: bool = False,
        most: int | None = None,
    ) -> np.ndarray:  # fmt: skip
        """One stack's part of `solved` in its `frame`: (groups, simulations, k, coordinates)."""
        stack, picks = self.problem.stacks[index], np.ascontiguousarray(self.picks[index][:, :most])
        source = solved[stack.plan]
        out = np.empty((*picks.shape, source.shape[1], stack.cells.shape[1]))
        _gather(source, picks, stack.cells, frame.centre, frame.scale, changes, out)
        if frame.matrix is None:
            return out
        return (out.reshape(len(out), -1, out.shape[3]) @ frame.matrix).reshape(*out.shape[:3], -1)

    def scatter(
        self,
        into: list[np.ndarray],
        index: int,
        frame: Frame,
        weights: np.ndarray,
        shares: np.ndarray,
    ) -> None:
        """The transpose of `gather`, for weights (groups, simulations, coordinates).

        Each group's mean over its simulations counts by its share.
        """
        stack = self.problem.stacks[index]
        weights = weights if frame.matrix is None else weights @ frame.matrix.swapaxes(1, 2)
        _scatter(into[stack.plan], self.picks[index], stack.cells, frame.scale, weights, shares)

    def raw(self, solved: list[np.ndarray]) -> list[np.ndarray]:
        """Each stack's simulations (groups, simulations, columns), in the data's own units."""
        frames = (Frame(0.0 * stack.real, 1.0 * stack.real) for stack in self.problem.stacks)
        return [self.gather(solved, i, frame)[:, :, 0] for i, frame in enumerate(frames)]


@jit
def _gather(
    source: Any, picks: Any, cells: Any, centre: Any, scale: Any, changes: bool, out: Any
) -> None:
    for g, i, k in np.ndindex(out.shape[:3]):
        for c in range(out.shape[3]):
            value = source[picks[g, i], k, cells[g, c]]
            out[g, i, k, c] = (value if changes else value - centre[g, c]) * scale[g, c]


@jit
def _scatter(target: Any, picks: Any, cells: Any, scale: Any, weights: Any, shares: Any) -> None:
    for g in range(weights.shape[0]):
        share = shares[g] / weights.shape[1]
        for i in range(weights.shape[1]):
            for c in range(weights.shape[2]):
                target[picks[g, i], 0, cells[g, c]] += weights[g, i, c] * scale[g, c] * share
