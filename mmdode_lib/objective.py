"""The sum over groups of MMD² between data and simulations, with its gradient and metric."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from .errors import SolverError
from .groups import Stack
from .kernels import Gaussian, Kernel
from .pairs import Rows, pair_sums
from .parameters import Point
from .problem import Draws, Frame

_METRIC_DRAWS = 256  # of each group; the metric only steers, so it needs few
_DATA_BLOCK = 2048  # the data–data term pairs rows within blocks, so its cost is linear


class Objective:
    """The data's `stacks` in their `frames`. Each individual weighs the same."""

    def __init__(self, stacks: list[Stack], frames: list[Frame], kernel: Kernel) -> None:
        self.stacks, self.frames, self.kernel = stacks, frames, kernel
        self.sizes = [stack.counts.sum(1) for stack in stacks]
        self.individuals = float(sum(size.sum() for size in self.sizes))
        self.weights = [size / self.individuals for size in self.sizes]
        self.rows = [
            Rows(frame.apply(stack.rows).clip(-1e150, 1e150), stack.counts / size.clip(1)[:, None])
            for stack, frame, size in zip(stacks, frames, self.sizes, strict=True)
        ]

    @cached_property
    def constant(self) -> float:
        """The mean kernel between two rows of the data, or of a lone row with itself."""
        total = 0.0
        for stack, rows, size in zip(self.stacks, self.rows, self.sizes, strict=True):
            sums, pairs = np.zeros((2, len(size)))
            blocks = -(-stack.counts.shape[1] // _DATA_BLOCK)
            for first in range(blocks):
                counts = stack.counts[:, first::blocks]
                block = Rows(rows.points[:, first::blocks], counts, np.arange(counts.shape[1]))
                sums += np.vecdot(pair_sums(self.kernel, block, block).values, counts)
                pairs += counts.sum(1) ** 2 - np.vecdot(counts, counts)
            total += np.where(pairs > 0, sums / pairs.clip(1), self.diagonal(rows)) @ size
        return total / self.individuals

    def diagonal(self, rows: Rows) -> np.ndarray:
        """Each group's mean k(y, y)."""
        if self.kernel.radial:
            return np.full(len(rows.facts), self._at_zero)
        norms = torch.from_numpy(rows.facts[..., 0])
        return self.kernel.formula(0 * norms, norms, self.kernel.numbers).numpy().mean(1)

    @cached_property
    def _at_zero(self) -> float:
        zero = torch.from_numpy(np.zeros(()))
        return float(self.kernel.formula(zero, zero, self.kernel.numbers))


class _Part(NamedTuple):
    """One stack's simulations, their mean kernels, and the gradients of these in each of them."""

    rows: Rows
    own: np.ndarray
    cross: np.ndarray
    own_pull: np.ndarray
    cross_pull: np.ndarray


class Evaluation:
    """The objective at `point`, on fixed `draws`.

    `path` says how derivatives are had: "forward" sensitivities, the "adjoint", a Jacobian from
    the adjoint by "rows", or "none". Pairs within one scramble are left out, which makes the
    estimate unbiased; with a single scramble all are kept (the V-statistic).
    """

    def __init__(self, objective: Objective, draws: Draws, point: Point, path: str) -> None:
        self.objective, self.draws, self.point, self.path = objective, draws, point, path
        if path in ("adjoint", "rows"):
            self.solved, self._adjoints = draws.record(point)
        else:
            forward = np.eye(len(point.free)) if path == "forward" else None
            self.solved, self._changes = draws.solve(point, forward)
        self.parts: list[_Part] = []
        self.value = 0.0  # without the objective's constant
        for i, frame in enumerate(objective.frames):
            points = draws.gather(self.solved, i, frame)[:, :, 0]
            rows, n = _sources(points, draws.scrambles), points.shape[1]
            own = pair_sums(objective.kernel, rows, rows, path != "none")
            cross = pair_sums(objective.kernel, rows, objective.rows[i], path != "none")
            means = own.values.sum(1) / n, cross.values.sum(1) / n
            self.parts.append(_Part(rows, *means, own.gradients, cross.gradients))
            self.value += float(objective.weights[i] @ (means[0] - 2 * means[1]))
        if not math.isfinite(self.value):
            raise SolverError("The simulations are too large for the kernel: MMD² is not finite.")

    def at(self, free: np.ndarray) -> Evaluation:
        return Evaluation(self.objective, self.draws, self.point.moved(free), self.path)

    @property
    def mmd2(self) -> float:
        return self.value + self.objective.constant

    @cached_property
    def jacobians(self) -> list[np.ndarray]:
        if self.path == "rows":
            found = (self.point.pull(adjoint(None)) for adjoint in self._adjoints)
            return [np.ascontiguousarray(rows.swapaxes(1, 2)) for rows in found]
        if self.path == "forward":
            return self._changes
        return self.draws.solve(self.point, np.eye(len(self.point.free)))[1]

    def _pulled(self, weights: list[np.ndarray]) -> np.ndarray:
        """Σ Jᵀw over each group's first simulations, averaged over them and over individuals."""
        cells = [np.zeros(y.shape) for y in self.solved]
        for i, part in enumerate(weights):
            self.draws.scatter(cells, i, self.objective.frames[i], part, self.objective.weights[i])
        if self.path == "adjoint":
            plans = zip(self._adjoints, cells, self.draws.batches, strict=True)
            found = [back(w.reshape(len(w), b.times.shape[1], -1)) for back, w, b in plans]
            return self.point.pull(sum(found[1:], found[0]))
        pairs = zip(self.jacobians, cells, strict=True)
        found = [np.einsum("nkc,nc->k", j, w[:, 0]) for j, w in pairs]
        return sum(found[1:], found[0])

    @cached_property
    def gradient(self) -> np.ndarray:
        """Equation 2.4, on the unconstrained scale."""
        found = 2 * self._pulled([part.own_pull - part.cross_pull for part in self.parts])
        if not np.isfinite(found).all():
            raise SolverError("The gradient of MMD² is not finite.")
        return found

    def moves(self, index: int) -> np.ndarray:
        """One stack's Jacobians in its frame: (groups, simulations, parameters, coordinates)."""
        return self.draws.gather(self.jacobians, index, self.objective.frames[index], True)

    def _metric_terms(self, index: int, changes: list[np.ndarray], unbiased: bool) -> tuple:
        most, kernel = None if unbiased else _METRIC_DRAWS, self.objective.kernel
        rows = _sources(
            self.parts[index].rows.points[:, :most], self.draws.scrambles if unbiased else 1
        )
        if not kernel.smooth:  # a stand-in, good for telling which directions move the model
            kernel = Gaussian(np.sqrt(rows.facts[..., 0].mean()) or 1.0)
        moves = self.draws.gather(changes, index, self.objective.frames[index], True, most)
        return moves, pair_sums(kernel, rows, rows, True, moves).products

    def metric(self, unbiased: bool = False) -> np.ndarray:
        """Equation 2.8. With the pairs i = j, which `unbiased` leaves out, it is never indefinite."""
        total = np.zeros((len(self.point.free),) * 2)
        for i, weights in enumerate(self.objective.weights):
            moves, products = self._metric_terms(i, self.jacobians, unbiased)
            products *= (weights / moves.shape[1])[:, None, None, None]
            total += np.tensordot(moves, products, ([0, 1, 3], [0, 1, 3]))
        if not np.isfinite(total).all():
            raise SolverError("The metric of MMD² is not finite.")
        return (total + total.T) / 2

    def times_metric(self, vector: np.ndarray, unbiased: bool = False) -> np.ndarray:
        """The metric times `vector`, from one tangent solve and one adjoint solve."""
        changes = self.draws.solve(self.point, vector[None])[1]
        terms = (self._metric_terms(i, changes, unbiased) for i in range(len(self.parts)))
        return self._pulled([products[:, :, 0] for _, products in terms])

    def total(self, terms: list[np.ndarray]) -> float:
        """The mean over individuals of one number for each group."""
        return float(sum(w @ term for w, term in zip(self.objective.weights, terms, strict=True)))

    @cached_property
    def spreads(self) -> list[np.ndarray]:
        """Each group's k(y, y) − k(y, y′), where y′ is another simulation or a row of data."""
        return [
            self.objective.diagonal(part.rows) - np.minimum(part.own, part.cross)
            for part in self.parts
        ]

    @cached_property
    def resolution(self) -> float:
        """The most that moving the parameters by a standard error can change MMD²."""
        return max(abs(self.total(self.spreads)), 1e-14) / self.objective.individuals

    def misfit(self) -> float:
        """MMD² in units of a bound on its standard deviation under a true model."""
        excess, variance = self.mmd2, 1e-18
        for i, part in enumerate(self.parts):
            weights, size = self.objective.weights[i], self.objective.sizes[i]
            spread = self.objective.diagonal(part.rows) - part.own
            excess -= (weights * spread) @ (size == 1)
            noise = weights * self.spreads[i] * (1 / size.clip(1) + 1 / part.rows.points.shape[1])
            variance += noise @ noise
        return excess / np.sqrt(variance)


def _sources(points: np.ndarray, scrambles: int) -> Rows:
    """Simulations, weighted to give the mean over the partners that each one has."""
    n = points.shape[1]
    if scrambles == 1:
        return Rows(points, 1 / n)
    return Rows(
        points,
        1 / (n - n // (scrambles or n)),
        np.arange(n) % scrambles if scrambles else np.arange(n),
    )
