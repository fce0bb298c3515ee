"""Solve for sensitivities to an individual's own values, where those are fewer than the parameters.

A median and a spread reach an individual through one effect, c = median · exp(spread · u). So the
solver need carry only ∂x/∂c, and the chain rule gives both ∂y/∂θ = Σᵢ (∂y/∂cᵢ)(∂cᵢ/∂θ) afterwards.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..compiler.autodiff import jacobian
from ..compiler.graph import Node, ancestors, dependents, evaluate, named
from ..interface import Batch


def evaluate_on(
    nodes: Iterable[Node], theta: np.ndarray, batch: Batch, draws: int
) -> dict[Node, Any]:
    """Constants of a trajectory, for each individual of a `batch` whose inputs begin with `draws`."""
    order, inputs = ancestors(nodes), batch.inputs[:, 0].T
    tables = {"theta": theta, "u": inputs, "given": inputs[draws:]}
    known = {leaf: tables[leaf.value[0]][leaf.value[1]] for leaf in named(order, *tables)}
    return evaluate(order, known)


class Effects:
    """The `nodes` through which the `parameters` reach the `constants` of a trajectory.

    They are the last of the `candidates` on each path, or the parameter itself if it meets none.
    A batch's inputs begin with so many `draws`.
    """

    def __init__(
        self,
        constants: Sequence[Node],
        candidates: Sequence[Node],
        parameters: Sequence[Node],
        draws: int,
    ) -> None:
        order = ancestors(constants)
        live, ends = dependents(order, parameters), {*candidates, *parameters}
        reached = live.intersection(constants)
        for node in reversed(order):
            if node in reached and node not in ends:
                reached |= live.intersection(node.args)
        self.nodes = [node for node in order if node in reached and node in ends]
        self._parameters, self._draws = parameters, draws

    @cached_property
    def _slopes(self) -> list[dict[int, Node]]:
        return jacobian(self.nodes, self._parameters)

    @cached_property
    def scales(self) -> list[Node]:
        """How far each moves if the parameters double. Step control is for a move of this size."""
        sizes = [abs(theta).then("min", 1e300) + theta.then("eq", 0) for theta in self._parameters]
        return [
            node.graph.total(abs(slope) * sizes[j] for j, slope in row.items()) + 1e-300
            for node, row in zip(self.nodes, self._slopes, strict=True)
        ]

    @cached_property
    def _shares(self) -> dict[tuple[int, int], Node]:
        """∂cᵢ/∂θⱼ in units of the `scales`, by i and the place of θⱼ in theta."""
        return {
            (i, self._parameters[j].value[1]): slope / scale
            for i, (row, scale) in enumerate(zip(self._slopes, self.scales, strict=True))
            for j, slope in row.items()
        }

    def changes(self, theta: np.ndarray, batch: Batch, directions: np.ndarray) -> np.ndarray:
        """(n, directions, nodes): how each individual's change, in units of their `scales`."""
        values = evaluate_on(self._shares.values(), theta, batch, self._draws)
        found = np.zeros((len(self.nodes), len(directions), len(batch.inputs)))
        for (i, j), share in self._shares.items():
            for k in np.flatnonzero(directions[:, j]):
                found[i, k] += directions[k, j] * values[share]
        return np.nan_to_num(np.ascontiguousarray(found.T), copy=False)  # a failure has dy = 0
