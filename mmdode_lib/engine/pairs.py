"""Sums of a kernel over all pairs of rows, with their derivatives, in memory linear in rows.

One pass over cache-sized tiles gives MMD², its gradient (2.4) and products with the metric (2.8).
"""

import copy
from collections.abc import Hashable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .compiler.autodiff import tangents
from .compiler.graph import Node, substitute
from .compiler.program import Place, Program
from .compiler.trace import Tracer
from .fingerprint import fingerprint
from .native import TILE, address, aligned, call, jit, keep, product
from .threads import lead, parallel_for, take
from .torch_state import CPU

ZERO_DISTANCE = 1e-14  # of ‖x‖² + ‖y‖²: a squared distance below this is rounding
_LIBRARY = __name__.partition(".")[0]
_ROW = 8 * TILE  # bytes
_PLACES = {
    "number": Place(0, shared=True),
    "a": Place(1),
    "label": Place(1, 1),
    "value": Place(1, 2),
    "own": Place(1, 3),
    "source": Place(2, shared=True),
    "c": Place(3),
    "pull": Place(4),
    "growth": Place(5, shared=True),
    "dc": Place(6),
    "dpull": Place(7),
    "dvalue": Place(8),
    "down": Place(8, 1),
}
_PROGRAMS: dict[Hashable, Program] = {}
_NONE = {rank: np.empty((0,) * rank) for rank in (3, 4)}


class Formula(Protocol):
    """What the loops need of a kernel. `kernels.Kernel` explains each member."""

    numbers: tuple[float, ...]
    arguments: tuple
    radial: bool

    def formula(self, squared: Tensor, inner: Tensor, numbers: Tensor) -> Tensor: ...


class WeightedRows:
    """`points` (groups, rows, columns), with the `weights` that they carry as sources.

    A pair of rows is left out if they have the same label; by default, none is.
    """

    def __init__(self, points: np.ndarray, weights: ArrayLike, labels: ArrayLike = np.nan) -> None:
        self.points = np.ascontiguousarray(points)
        self.table = np.empty((*points.shape[:2], 3))  # squared norm, weight and label
        np.vecdot(self.points, self.points, out=self.table[..., 0])
        self.table[..., 1], self.table[..., 2] = weights, labels

    @property
    def squared_norms(self) -> np.ndarray:
        return self.table[..., 0]


class Sums(NamedTuple):
    """For each target y, Σ w k(y, z) over the sources z of its group."""

    values: np.ndarray  # (groups, targets)
    gradients: np.ndarray  # (groups, targets, columns): in y
    slopes: np.ndarray  # (groups, targets, moves): how the values change as the sources move
    products: np.ndarray  # (groups, targets, moves, columns): and how the gradients do


def pair_sums(
    kernel: Formula,
    targets: WeightedRows,
    sources: WeightedRows,
    gradients: bool = False,
    moves: np.ndarray | None = None,
) -> Sums:
    """`moves` is (groups, sources, moves, columns). With `gradients`, it gives products too."""
    groups, n, width = targets.points.shape
    values = np.empty((groups, n))
    found = np.empty((groups, n, width)) if gradients else _NONE[3]
    if moves is None:
        moves, growth, slopes, products = _NONE[4], _NONE[3], _NONE[3], _NONE[4]
    else:
        moves = np.ascontiguousarray(moves)
        growth = 2 * np.vecdot(moves, sources.points[:, :, None])
        slopes = np.empty((groups, n, moves.shape[2]))
        products = np.empty((*slopes.shape, width)) if gradients else _NONE[4]
    key = _structure(kernel), gradients, len(slopes) > 0
    if not (program := _PROGRAMS.get(key)):
        if len(_PROGRAMS) > 256:
            _PROGRAMS.clear()
        program = _PROGRAMS[key] = _compile(kernel, *key[1:])
    arguments = (
        *program.addresses,
        program.scratch,
        np.array([*kernel.numbers, 0.0]),
        targets.points,
        targets.table,
        sources.points,
        sources.table,
        moves,
        growth,
        values,
        found,
        slopes,
        products,
    )
    kind = id(program), sources.points.shape[1:], moves.shape[2]
    parallel_for(_all_tiles, groups * -(-n // TILE), kind, *arguments)
    return Sums(values, found, slopes, products)


def _users_classes(kernel: Formula) -> list[type]:
    return [kind for kind in type(kernel).__mro__[:-1] if not kind.__module__.startswith(_LIBRARY)]


def _structure(kernel: Formula) -> tuple:
    """All that its compiled form depends on: its attributes, but not the values of its `numbers`.

    A user's formula may also read its `arguments`, and the class itself may be edited.
    """
    values = [value for name, value in vars(kernel).items() if name not in ("numbers", "arguments")]
    for kind in _users_classes(kernel):
        written = (value for name, value in vars(kind).items() if not name.startswith("__"))
        values += [kernel.arguments, *(getattr(value, "fget", value) for value in written)]
    parts = (_structure(part) for part in kernel.arguments if hasattr(part, "formula"))
    return type(kernel), len(kernel.numbers), *parts, *(fingerprint(values) if values else ())


def _without_arguments(kernel: Formula) -> Formula:
    """A copy whose formula fails if it reads an argument that `_structure` does not watch."""
    if _users_classes(kernel):
        return kernel
    bare = copy.copy(kernel)
    parts = (part for part in kernel.arguments if hasattr(part, "formula"))
    bare.arguments = tuple(map(_without_arguments, parts))
    return bare


def _compile(kernel: Formula, gradients: bool, moving: bool) -> Program:
    """One source against a tile of targets. With a = ‖y‖² and c = ⟨y, z⟩, ∇k = 2 kₐ y + k꜀ z."""
    tracer = Tracer()
    graph = tracer.graph
    with tracer.recording(CPU):
        squared, inner = (tracer.input(name, torch.ones(())) for name in ("squared", "inner"))
        numbers = tracer.input("number", torch.tensor(kernel.numbers))
        (k,) = tracer.nodes(_without_arguments(kernel).formula(squared, inner, numbers))
    if tracer.obstacle:
        raise ValueError(f"The formula of {kernel!r} cannot be compiled: {tracer.obstacle}.")
    q, c, dq, dc = map(graph.leaf, ("squared", "inner", "dsquared", "dinner"))
    (own,), (along,) = (tangents([k], {leaf: graph.one}) for leaf in (q, c))
    if kernel.radial and along is not graph.zero:
        raise ValueError(f"The formula of {kernel!r} uses `inner`, so it must set radial = False.")
    terms = [k, own, along - 2 * own][: 3 if gradients else 1]
    changes = tangents(terms, {q: dq, c: dc})

    norm, weight, label = graph.leaves("source", 3)
    total, product, change = graph.leaf("a") + norm, graph.leaf("c"), graph.leaf("dc")
    raw = total - 2 * product
    meaning = {q: (raw <= ZERO_DISTANCE * total).then("where", 0, raw), c: product}
    meaning |= {dq: graph.leaf("growth") - 2 * change, dc: change}
    w = graph.leaf("label").then("eq", label).then("where", 0, weight)

    def stores(names: str, nodes: list[Node]) -> dict[str, list[Node]]:
        pairs = zip(names.split(), substitute(nodes, meaning), strict=False)
        return {
            name: [w * node + (0 if "pull" in name else graph.leaf(name))] for name, node in pairs
        }

    once, each = stores("value own pull", terms), stores("dvalue down dpull", changes)
    return Program(_PLACES, once, each if moving else {}, ["growth", "dc", "dvalue", "down"], TILE)


@jit
def _all_tiles(queue: np.ndarray, first: int, last: int, *arguments: np.ndarray) -> int:
    return lead(_tiles, queue, first, last, arguments)


@jit
def _tiles(
    queue: np.ndarray,
    once: int,
    each: int,
    spare: int,
    numbers: np.ndarray,
    y: np.ndarray,
    y_table: np.ndarray,
    z: np.ndarray,
    z_table: np.ndarray,
    moves: np.ndarray,
    growth: np.ndarray,
    values: np.ndarray,
    gradients: np.ndarray,
    slopes: np.ndarray,
    products: np.ndarray,
) -> None:
    """For each tile of targets y from the `queue`, add up the terms of all sources z.

    A chunk of sources at a time, one matrix product gives the inner products c, the compiled
    kernel (`once`, and `each` for every move) turns them into values and into the factors `pull`,
    and a second product adds Σ pull · z to the gradients.
    """
    n, m, d, k = y.shape[1], z.shape[1], y.shape[2], moves.shape[2]
    tiles, chunk = -(-n // TILE), TILE if k <= 4 else 8
    columns, head, tail = aligned(d * TILE), aligned(4 * TILE), aligned(2 * k * TILE)
    pulled = aligned((1 + k) * d * TILE if len(gradients) else 0)
    table, scratch = aligned(2 * (1 + k) * chunk * TILE), aligned(spare * TILE)
    yt, out, c = address(columns), address(pulled), address(table)
    pull, dc, dpull = c + chunk * _ROW, c + 2 * chunk * _ROW, c + (2 + k) * chunk * _ROW
    item = take(queue)
    while item >= 0:
        g, begin = item // tiles, item % tiles * TILE
        for lane in range(TILE):
            i = min(begin + lane, n - 1)
            head[lane], head[TILE + lane] = y_table[g, i, 0], y_table[g, i, 2]
            for e in range(d):
                columns[e * TILE + lane] = y[g, i, e]
        head[2 * TILE :], tail[:], pulled[:] = 0.0, 0.0, 0.0

        for start in range(0, m, chunk):
            count, row = min(chunk, m - start), g * m + start
            zs, vs = address(z) + 8 * row * d, address(moves) + 8 * row * k * d
            product(c, _ROW, zs, 8 * d, 8, yt, _ROW, count, d, 0)
            product(dc, _ROW, vs, 8 * d, 8, yt, _ROW, count * k, d, 0)
            for j in range(count):
                source = address(z_table) + 24 * (row + j)
                fixed = address(numbers), address(head), source, c + j * _ROW, pull + j * _ROW
                call(once, (*fixed, c, c, c, c, address(scratch)))
                for v in range(k):
                    grown, at = address(growth) + 8 * ((row + j) * k + v), (j * k + v) * _ROW
                    sums = address(tail) + 2 * v * _ROW
                    call(each, (*fixed, grown, dc + at, dpull + at, sums, address(scratch)))
            if len(gradients):
                product(out, _ROW, zs, 8, 8 * d, pull, _ROW, d, count, 1)
                product(out + d * _ROW, _ROW, vs, 8, 8 * k * d, pull, _ROW, k * d, count, 1)
                for v in range(k):
                    into = out + (1 + v) * d * _ROW
                    product(into, _ROW, zs, 8, 8 * d, dpull + v * _ROW, k * _ROW, d, count, 1)

        for lane in range(min(TILE, n - begin)):
            i = begin + lane
            values[g, i] = head[2 * TILE + lane]
            for e in range(d if len(gradients) else 0):
                gradients[g, i, e] = (
                    2 * head[3 * TILE + lane] * y[g, i, e] + pulled[e * TILE + lane]
                )
            for v in range(k):
                slopes[g, i, v], own = tail[2 * v * TILE + lane], tail[(2 * v + 1) * TILE + lane]
                for e in range(d if len(gradients) else 0):
                    at = ((1 + v) * d + e) * TILE + lane
                    products[g, i, v, e] = 2 * own * y[g, i, e] + pulled[at]
        item = take(queue)
    keep((columns, head, tail, pulled, table, scratch))
