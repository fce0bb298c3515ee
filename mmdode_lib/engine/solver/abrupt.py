"""Find the parameters in which an individual's observations change abruptly.

A derivative along a path misses such a change, although it moves the population's law.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..compiler.graph import Node, ancestors, named
from ..compiler.smoothness import discontinuities

if TYPE_CHECKING:
    from .traced_model import TracedModel

_CLASS = "a class from draw.bernoulli or draw.choice"
_EVENT = "a jump at a random time, which crosses an observation or another jump"
_CAUSES = {
    "count_quantile": "a count from draw.poisson, draw.binomial or draw.negative_binomial",
    "floor": "floor, ceil or round",
    "periods": "a remainder",
    "lt": "a comparison or a sign",
    "le": "a comparison or a sign",
}


def abrupt_parameters(traced: TracedModel) -> dict[int, str]:
    """By their place in theta, each with its first cause."""
    graph = traced.graph
    found: dict[int, str] = {}
    inputs = graph.leaves("theta", traced.equations.size) + graph.leaves("x", len(traced.start))
    of_classes = {step for each in traced.classes for step in each.beyond}
    causes = [
        (node, _CLASS if node in of_classes else _CAUSES[node.op])
        for node in discontinuities(traced.as_written, inputs)
    ]
    for node, cause in causes + [(time, _EVENT) for time in _crossing_times(traced)]:
        found = dict.fromkeys(_parameters_behind(traced, node), cause) | found
    return found


def _crossing_times(traced: TracedModel) -> Iterator[Node]:
    """The random times of jumps that show at once, or whose order matters as some read the state.

    A dose into the gut at a random time is not one: what is observed only bends.
    """
    seen = _rows(traced.observed, "x")
    order_matters = len(traced.events) > 1 and any(_rows(jump, "x") for jump in traced.events)
    for time, *change in traced.events:
        shows = any(change[i] is not traced.graph.zero for i in seen)
        if (shows or order_matters) and _rows([time], "u"):
            yield time


def _parameters_behind(traced: TracedModel, node: Node) -> set[int]:
    """Those that it reads, and those that shape the states which it reads."""
    nodes, states = [node], set[int]()
    while new := _rows(nodes, "x") - states:
        states |= new
        for i in new:
            nodes += [traced.start[i], traced.field[i]]
            for time, *change in traced.events:
                nodes += [] if change[i] is traced.graph.zero else [time, change[i]]
    return _rows(nodes, "theta")


def _rows(nodes: Sequence[Node], name: str) -> set[int]:
    """The leaves of that `name` on which the `nodes` depend."""
    return {leaf.value[1] for leaf in named(ancestors(nodes), name)}
