"""Turn an SDE into the ODE that stands for it on one piece of time.

With a column gₖ of the diffusion for each Wiener process, dx = f dt + Σ gₖ dWₖ becomes

    x′ = f + Σ gₖ (w₁ + √5 s w₂)/√h − ½ Σ (∂gₖ/∂x) gₖ

on a piece of length h, along which s falls from 1 to −1. Each process has two standard normals w of
its own. This tends to Itô's solution as h shrinks (Wong and Zakai, 1965). The slope √5 gives the
integral of the noise the mean square, over the piece, that a Brownian path has. That makes the error
of a mean O(h²) for one process or additive noise, instead of O(h).
"""

from ..compiler.autodiff import tangents
from ..compiler.graph import Node, ancestors, dependents, substitute

Column = dict[int, Node]  # the entries of one gₖ that are not 0, by state
_LAYER = 0.5  # a thinner one biases the mean, as a piece jumps over it; a thicker one, the spread


def with_white_noise(drift: list[Node], columns: list[Column]) -> list[Node]:
    graph, field = drift[0].graph, list(drift)
    x, root = graph.leaves("x", len(drift)), graph.leaf("root")  # 1/√h
    ramp = 2 * 5**0.5 * root * root * (graph.leaf("middle") - graph.leaf("t"))
    gentle = _gentle_roots(columns, x, 1 / (root * root))
    for process, column in enumerate(columns):
        g = substitute(list(column.values()), gentle)
        corrections = tangents(g, {x[i]: entry for i, entry in zip(column, g, strict=True)})
        level, slope = (root * graph.leaf("w", 2 * process + j) for j in (0, 1))
        for i, entry, correction in zip(column, g, corrections, strict=True):
            field[i] += entry * (level + ramp * slope) - 0.5 * correction
    return field


def _gentle_roots(columns: list[Column], x: list[Node], h: Node) -> dict[Node, Node]:
    """For each √u in the noise that shakes u itself, u/(u² + ε²)^¼ to stand in its place.

    The ODE of √u has no unique solution at u = 0. The stand-in is linear there, so a path never
    reaches 0, and differs by a share ε²/4u² elsewhere. If u has the variance v·u per unit of time,
    then ε is `_LAYER` · v·h: the height from which one piece of noise could bring u to 0.
    """
    order = ancestors(entry for column in columns for entry in column.values())
    graph, moving, found = h.graph, dependents(order, x), {}
    for root in (node for node in order if node.op == "sqrt" and node in moving):
        u, variance = root.args[0], graph.zero
        for column in (column for column in columns if root in ancestors(column.values())):
            factors = tangents(list(column.values()), {root: graph.one})
            (shake,) = tangents([u], {x[i]: f for i, f in zip(column, factors, strict=True)})
            variance += shake * shake
        if variance is not graph.zero:
            layer = _LAYER * variance * h
            found[root] = u.then("max", 0) / (u * u + layer * layer + 1e-300).then("sqrt").then(
                "sqrt"
            )
    return found
