"""Forward and reverse derivatives of a graph, both from one table of partial derivatives."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from .graph import Node, ancestors, dependents

_HUGE = 1e250  # a denominator beyond which the derivative of its quotient counts as 0


def _unless_zero(a: Node, value: Node) -> Node:
    # A state that starts at 0 under a root or a Hill exponent would otherwise give 0 · ∞.
    return a.then("eq", 0).then("where", 0, value)


def _sign(a: Node) -> Node:
    return a.graph.apply("copysign", 1, a)


def _trigamma(a: Node) -> Node:
    """By a central difference, good to 10⁻¹⁰. SciPy exports none to native code."""
    return ((a * (1 + 1e-5)).then("digamma") - (a * (1 - 1e-5)).then("digamma")) / (2e-5 * a)


# For each operation y = op(a, b), one function of (y, a, b) per argument. Those for a denominator
# and for the base of a power are derivatives in its logarithm, which overflow much later.
_PARTIALS: dict[str, tuple[Callable[..., Node | float], ...]] = {
    "add": (lambda y, a, b: 1, lambda y, a, b: 1),
    "sub": (lambda y, a, b: 1, lambda y, a, b: -1),
    "mul": (lambda y, a, b: b, lambda y, a, b: a),
    "div": (lambda y, a, b: 1 / b, lambda y, a, b: -y),
    "unbounded": (lambda y, a: 1,),
    "neg": (lambda y, a: -1,),
    "abs": (lambda y, a: _unless_zero(a, _sign(a)),),
    "max": (lambda y, a, b: b <= a, lambda y, a, b: a < b),
    "min": (lambda y, a, b: a <= b, lambda y, a, b: b < a),
    "copysign": (lambda y, a, b: _sign(a) * _sign(b), lambda y, a, b: 0),
    "sqrt": (lambda y, a: _unless_zero(a, 0.5 / y),),
    "pow": (
        lambda y, a, b: b * y,
        lambda y, a, b: _unless_zero(a, y * a.then("log")),
    ),
    "exp": (lambda y, a: y,),
    "expm1": (lambda y, a: y + 1,),
    "log": (lambda y, a: 1 / a,),
    "log1p": (lambda y, a: 1 / (1 + a),),
    "sin": (lambda y, a: a.then("cos"),),
    "cos": (lambda y, a: -a.then("sin"),),
    "tan": (lambda y, a: 1 + y * y,),
    "asin": (lambda y, a: 1 / (1 - a * a).then("sqrt"),),
    "acos": (lambda y, a: -1 / (1 - a * a).then("sqrt"),),
    "atan": (lambda y, a: 1 / (1 + a * a),),
    "atan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "sinh": (lambda y, a: a.then("cosh"),),
    "cosh": (lambda y, a: a.then("sinh"),),
    "tanh": (lambda y, a: 1 - y * y,),
    "erf": (lambda y, a: 2 / math.sqrt(math.pi) * (-a * a).then("exp"),),
    "erfc": (lambda y, a: -2 / math.sqrt(math.pi) * (-a * a).then("exp"),),
    "ndtri": (lambda y, a: math.sqrt(2 * math.pi) * (0.5 * y * y).then("exp"),),
    "gammaln": (lambda y, a: a.then("digamma"),),
    "digamma": (lambda y, a: _trigamma(a),),
}


def chain(node: Node, position: int, seed: Node, may_overflow: bool = False) -> Node:
    """`seed` times the derivative of `node` in its argument at `position`.

    If the node `may_overflow`, the seed is divided by the argument first, as both are then tiny.
    """
    if node.op == "where" and position:
        return node.args[0].then("where", *((seed, 0) if position == 1 else (0, seed)))
    if node.op not in _PARTIALS:
        return node.graph.zero
    partial, argument = _PARTIALS[node.op][position](node, *node.args), node.args[position]
    if (node.op, position) not in (("div", 1), ("pow", 0)):
        return seed * partial
    inverse = 1 / argument
    if node.op == "pow":  # at 0, only a power of 1 has a slope that is neither 0 nor infinite
        at_zero = argument.then("eq", 0)
        inverse = at_zero.then("where", 1, inverse)
        partial = at_zero.then("where", node.args[1].then("eq", 1), partial)
    return seed * inverse * partial if may_overflow else seed * (inverse * partial)


def mark_unbounded(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """Mark each denominator that overflows at some `inputs`, as in 1/(1 + 1/x) when x dies out.

    Its quotient goes quietly to 0, and the mark keeps its derivative from being 0 · ∞.
    """
    order = ancestors(outputs)
    moving = dependents(order, inputs)

    def can_overflow(node: Node) -> bool:
        if node.op == "exp":
            return node.args[0].op != "min"  # as in a sigmoid
        if node.op == "pow":
            base, exponent = node.args
            is_negative = exponent.op == "neg" or (exponent.op == "const" and exponent.value < 0)
            return is_negative or (exponent in moving and base not in moving)
        return node.args[1] in moving if node.op == "div" else node.op == "cosh"

    unbounded = dependents(order, filter(can_overflow, moving))
    new: dict[Node, Node] = {}
    for node in order:
        args = [new[arg] for arg in node.args]
        if node.op == "div" and node.args[1] in unbounded:
            args[1] = args[1].then("unbounded")
        new[node] = node.graph.apply(node.op, *args) if args else node
    return [new[node] for node in outputs]


def _saturating(order: Sequence[Node]) -> set[Node]:
    return {node for node in order if node.op == "div" and node.args[1].op == "unbounded"}


def _unless_overflowing(quotient: Node, term: Node) -> Node:
    return (abs(quotient.args[1]) < _HUGE).then("where", term, 0)


def tangents(outputs: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node]:
    """Forward mode: the change in `outputs` when each key of `seeds` changes by its value."""
    change, order = dict(seeds), ancestors(outputs)
    saturating = _saturating(order)
    overflowing = set(ancestors(node.args[1] for node in saturating))
    for node in (node for node in order if node not in seeds):
        terms = [
            chain(node, i, change[arg], node in overflowing)
            for i, arg in enumerate(node.args)
            if arg in change
        ]
        if terms and (total := node.graph.total(terms)) is not node.graph.zero:
            change[node] = _unless_overflowing(node, total) if node in saturating else total
    return [change.get(node, node.graph.zero) for node in outputs]


def cotangents(seeds: Iterable[tuple[Node, Node]], inputs: Sequence[Node]) -> list[Node]:
    """Reverse mode: the gradient in `inputs` of the sum of weight · output over `seeds`."""
    weights: dict[Node, Node] = {}
    for output, weight in seeds:
        weights[output] = weights.get(output, output.graph.zero) + weight
    order = ancestors(weights)
    active = dependents(order, inputs)
    # The branch that a `where` does not take may hold NaN, and a denominator that has overflowed
    # may hold ∞. Their zero weight must win.
    branches = [arg for node in order if node.op == "where" for arg in node.args[1:]]
    saturating = _saturating(order)
    branches += [node.args[1] for node in saturating]
    guarded = set(ancestors(active.intersection(branches)))
    for node in reversed(order):
        weight = weights.get(node, node.graph.zero)
        if node in saturating:
            weight = _unless_overflowing(node, weight)
        for position, arg in enumerate(node.args):
            if arg in active and weight is not node.graph.zero:
                term = chain(node, position, weight, node in guarded)
                if node in guarded and node.op not in ("add", "sub", "neg", "where"):
                    term = _unless_zero(weight, term)
                weights[arg] = weights.get(arg, node.graph.zero) + term
    return [weights.get(node, node.graph.zero) for node in inputs]


def jacobian(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[dict[int, Node]]:
    """For each output, its derivatives that are not identically zero, by position in `inputs`."""
    rows = []
    for output in outputs:
        gradient = cotangents([(output, output.graph.one)], inputs)
        rows.append({j: d for j, d in enumerate(gradient) if d is not output.graph.zero})
    return rows
