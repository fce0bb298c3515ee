"""How the nodes of a model depend on time and state: what moves, what is linear, what cancels."""

import math
from collections.abc import Sequence
from functools import cached_property

from ..compiler.autodiff import chain, tangents
from ..compiler.graph import Node, ancestors, dependents, named, substitute

# These keep their relative accuracy if their arguments do, unlike sin at π or log at 1.
_WELL_CONDITIONED = frozenset({"neg", "mul", "div", "sqrt", "pow", "abs", "unbounded"})
_EXACT = frozenset({"max", "min", "where", "copysign"})  # these only choose
_PRECISION = 1e-16


class Dependence:
    """The structure of the ODE x′ = `rates`, whose leaves are the time `t` and the states `x`.

    Attributes
    ----------
    order : the nodes of `rates`, in topological order.
    moving : those that change during a step. A state of rate 0 changes only in jumps.
    hidden : those that depend on an operation that cannot be compiled.
    """

    def __init__(self, rates: Sequence[Node], x: Sequence[Node]) -> None:
        self.graph = graph = x[0].graph
        self.rates, self.t, self.x = list(rates), graph.leaf("t"), list(x)
        self.order = ancestors(rates)
        self.evolving = [s for s, rate in zip(x, rates, strict=True) if rate is not graph.zero]
        self.moving = dependents(self.order, [self.t, *self.evolving])
        self.hidden = dependents(self.order, [n for n in self.order if n.op == "opaque"])

    @cached_property
    def nonlinear(self) -> list[Node]:
        """The operations that are not sums, or products with a factor that never changes."""
        changing = dependents(self.order, named(self.order, "t", "x", "w"))

        def is_linear(node: Node) -> bool:
            if node.op == "mul":
                return not changing.issuperset(node.args)
            if node.op == "div":
                return node.args[1] not in changing
            return node.op in ("leaf", "add", "sub", "neg")

        return [node for node in self.order if node in changing and not is_linear(node)]

    @cached_property
    def linear_in_states(self) -> set[Node]:
        """The nodes that are a constant plus a constant combination of the states."""
        return set(self.order) - dependents(self.order, [self.t, *self.nonlinear])

    def barriers(self, i: int) -> list[Node]:
        """Levels other than 0 that state `i` may come ever closer to, and then be driven away from.

        A frequency under changing selection, x′ = s(t) x (1 − x), has one at 1. It is the zero of a
        factor of the rate that is linear in that state alone.
        """
        own, found = self.x[i], []
        factors = _factors(self.rates[i])
        drivers = [set(named(ancestors([factor]), "t", "x", "w")) for factor in factors]
        if len(factors) > 1 and set().union(*drivers) != {own}:
            for factor, read in zip(factors, drivers, strict=True):
                if read == {own} and factor in self.linear_in_states:
                    (slope,) = tangents([factor], {own: self.graph.one})
                    found.append(-substitute([factor], {own: self.graph.zero})[0] / slope)
        return [level for level in found if level is not self.graph.zero]

    def magnitudes(self, outputs: Sequence[Node]) -> list[Node]:
        """How much each output jitters by rounding in a step, in units of the machine's precision.

        A state has m(x) = |x|, a constant has none, and to first order m(f(a)) = |f′(a)| m(a) + |f(a)|.
        So x − 1 has a magnitude of 1 even where it is 0. The second term, the rounding of f
        itself, fades once f has saturated: an input such as 1 − tanh(100) is exactly off.
        """
        order = ancestors(outputs)
        moving = dependents(order, [self.t, *self.evolving])
        flat = self._flat_zeros(order, moving)
        size: dict[Node, Node] = {}
        for node in filter(moving.__contains__, order):
            known = {i: size[arg] for i, arg in enumerate(node.args) if arg in moving}
            if node.op == "div" and node.args[1] in self.linear_in_states:
                known.pop(1, None)  # where it cancels there is a pole, not a zero
            size[node] = self._magnitude(node, known)
            if node in flat:
                size[node] = flat[node].then("where", 0, size[node])
        found = [size.get(node, self.graph.zero) for node in outputs]
        return [(m < math.inf).then("where", m, 0) for m in found]  # a saturated exp may overflow

    def _flat_zeros(self, order: list[Node], moving: set[Node]) -> dict[Node, Node]:
        """For each sum with a kink in it, whether it is 0 all around, as u + |u| is for u < 0."""
        kinked = dependents(order, [n for n in order if n.op in _EXACT | {"abs"} and n in moving])
        sums = [n for n in order if n in kinked and n.op in ("add", "sub")]
        sums = [n for n in sums if moving.issuperset(n.args)]
        direction = {x: (2 + i) * x for i, x in enumerate([self.t, *self.evolving])}
        slopes = tangents(sums, direction)
        return {n: (abs(n) + abs(s)).then("eq", 0) for n, s in zip(sums, slopes, strict=True)}

    def _magnitude(self, node: Node, known: dict[int, Node]) -> Node:
        """`known` has the magnitudes of the moving arguments, by position."""
        cancels = any(m is not abs(node.args[i]) for i, m in known.items())
        if not known or (node.op in _WELL_CONDITIONED and not cancels):
            return abs(node)
        carried = self.graph.total(_carried(node, i, m) for i, m in known.items())
        if node.op in _WELL_CONDITIONED | _EXACT or (node.op in ("add", "sub") and len(known) == 2):
            return carried
        if node in self.linear_in_states:
            return carried + abs(node)
        visible = carried / _PRECISION
        return carried + (visible < abs(node)).then("where", visible, abs(node))


def _factors(node: Node) -> list[Node]:
    """The distinct factors of a product, or of a quotient's numerator."""
    found, pending = {}, [node]
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = node.op not in ("mul", "neg", "div")
            pending += () if found[node] else node.args[: 1 if node.op == "div" else 2]
    return [node for node, is_factor in found.items() if is_factor]


def _carried(node: Node, position: int, magnitude: Node) -> Node:
    """|∂node/∂argument| · `magnitude`, for the argument at `position`."""
    if node.op in ("add", "sub", "neg"):
        return magnitude
    if node.op == "mul":
        return abs(node.args[1 - position]) * magnitude
    return abs(chain(node, position, magnitude))
