"""A graph of scalar operations, with constants folded and equal expressions shared."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from ..special import count_quantiles

# Every operation, with its meaning on numbers. Comparisons give 0.0 or 1.0.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "copysign": np.copysign,
    "sqrt": np.sqrt,
    "pow": np.power,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "erf": special.erf,
    "erfc": special.erfc,
    "ndtri": special.ndtri,
    "gammaln": special.gammaln,
    "digamma": special.digamma,
    "gammainccinv": special.gammainccinv,
    "count_quantile": count_quantiles,
    "floor": np.floor,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "where": np.where,
    "periods": np.floor,  # the floor inside a remainder
    "hold": lambda a: a,  # the same value, with no derivative
    "unbounded": lambda a: a,  # the same value, as a denominator that may overflow
    "opaque": lambda *args: np.nan,  # stands for something that cannot be compiled
}


def _operator(op: str, swap: bool = False) -> Callable[[Node, Node | float], Node]:
    if swap:
        return lambda self, other: self.graph.apply(op, other, self)
    return lambda self, other: self.graph.apply(op, self, other)


class Node:
    """One scalar: a ``const`` (`value` is the number), a ``leaf`` (name, row) or an operation."""

    __slots__ = ("args", "graph", "index", "op", "value")

    def __init__(self, graph: Graph, op: str, args: tuple[Node, ...], value: Any) -> None:
        self.graph, self.op, self.args, self.value = graph, op, args, value
        self.index = len(graph.nodes)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __le__ = _operator("lt"), _operator("le")

    def __neg__(self) -> Node:
        return self.then("neg")

    def __abs__(self) -> Node:
        return self.then("abs")

    def then(self, op: str, *others: Node | float) -> Node:
        """Apply `op` with this node as its first argument."""
        return self.graph.apply(op, self, *others)


class Graph:
    """Owns nodes. Their indices are a topological order, and index 0 is the constant zero."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[tuple, Node] = {}
        self.zero, self.one = self.const(0.0), self.const(1.0)

    def _intern(self, op: str, args: tuple[Node, ...], value: Any = None) -> Node:
        node = self._known.get((op, args, value))
        if node is None:
            node = self._known[op, args, value] = Node(self, op, args, value)
            self.nodes.append(node)
        return node

    def const(self, value: float) -> Node:
        return self._intern("const", (), float(value))

    def leaf(self, name: str, row: int = 0) -> Node:
        return self._intern("leaf", (), (name, row))

    def leaves(self, name: str, count: int) -> list[Node]:
        return [self.leaf(name, row) for row in range(count)]

    def total(self, terms: Iterable[Node]) -> Node:
        return sum(terms, self.zero)

    def apply(self, op: str, *operands: Node | float) -> Node:
        args = tuple([a if isinstance(a, Node) else self.const(a) for a in operands])
        if args[0].op == "const" and op != "opaque" and all(a.op == "const" for a in args):
            with np.errstate(all="ignore"):
                return self.const(OPERATIONS[op](*[a.value for a in args]))
        if op in ("add", "mul") and args[0].index > args[1].index:
            args = args[::-1]
        return self._simplify(op, *args) or self._intern(op, args)

    def _simplify(self, op: str, a: Node, *rest: Node) -> Node | None:
        """Drop zeros and ones, which is what keeps the derivatives of a sparse model sparse."""
        if not rest:
            return a.args[0] if op == "neg" == a.op else None
        b, zero, one = rest[0], self.zero, self.one
        if op == "mul":
            return zero if a is zero else b if a is one else None
        if op == "add":
            return b if a is zero else None
        if op == "sub":
            return a if b is zero else -b if a is zero else None
        if op == "div":
            return a if a is zero else a * (one / b) if b.op == "const" else None
        if op == "where":
            return b if b is rest[1] else rest[not a.value] if a.op == "const" else None
        if op == "pow" and b.op == "const" and abs(b.value) <= 16 and (2 * b.value) % 1 == 0:
            return self._power(a, b.value)
        return None

    def _power(self, base: Node, exponent: float) -> Node:
        if exponent < 0:
            return 1 / self._power(base, -exponent)
        if exponent < 1:
            return base.then("sqrt") if exponent else self.one
        if exponent % 2:
            return base * self._power(base, exponent - 1)
        half = self._power(base, exponent / 2)
        return half * half


def ancestors(outputs: Iterable[Node]) -> list[Node]:
    """The `outputs` and all that they are computed from, in topological order."""
    seen = set(outputs)
    stack = list(seen)
    while stack:
        for arg in stack.pop().args:
            if arg not in seen:
                seen.add(arg)
                stack.append(arg)
    return sorted(seen, key=lambda node: node.index)


def dependents(order: Sequence[Node], sources: Iterable[Node]) -> set[Node]:
    """The `sources` and the nodes of `order` that depend on one of them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def named(order: Sequence[Node], *names: str) -> list[Node]:
    """The leaves of `order` that have one of the `names`."""
    return [node for node in order if node.op == "leaf" and node.value[0] in names]


@np.errstate(all="ignore")
def evaluate(order: Sequence[Node], known: Mapping[Node, Any]) -> dict[Node, Any]:
    """The values of `order` in NumPy, given those of its leaves and of any other `known` nodes."""
    values = dict(known)
    for node in order:
        if node not in values:
            arguments = [values[arg] for arg in node.args]
            values[node] = 1.0 * OPERATIONS[node.op](*arguments) if arguments else node.value
    return values


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Rebuild `outputs` with some nodes replaced."""
    new = dict(replacements)
    for node in ancestors(outputs):
        if node not in new and not new.keys().isdisjoint(node.args):
            new[node] = node.graph.apply(node.op, *[new.get(arg, arg) for arg in node.args])
    return [new.get(node, node) for node in outputs]
