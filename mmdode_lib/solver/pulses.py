"""Keep a solver from stepping over a short pulse, which its error estimate would never see.

A pulse is an exponential, a sigmoid or a kink whose argument follows time alone. Far from it the
argument is large, so a step may take that only most of the way to zero, unless the next observation
comes first.
"""

from collections.abc import Sequence

from ..compiler.autodiff import tangents
from ..compiler.graph import Node, ancestors, dependents, named

# How far past zero a step may take the argument. A kink has no width of its own.
_WIDTHS = dict.fromkeys(("exp", "tanh", "erf", "erfc", "cosh"), 1.0)
_WIDTHS |= dict.fromkeys(("max", "min", "abs", "lt", "le"), 0.0)


def overreach(rates: Sequence[Node], x: Sequence[Node]) -> list[Node]:
    """For each possible pulse, a number that acts as an error ratio of the step of length h.

    A state whose rate is constant is a clock, and counts as time.
    """
    graph, order = x[0].graph, ancestors(rates)
    t, h, ahead = map(graph.leaf, ("t", "h", "ahead"))
    varying = dependents(order, named(order, "t", "x", "w"))
    clocks = {state: rate for state, rate in zip(x, rates, strict=True) if rate not in varying}
    timed = dependents(order, [t, *clocks]) - dependents(order, set(x) - set(clocks))
    pulses = [node for node in order if node.op in _WIDTHS and node in timed]
    gaps = [node.args[0] - node.args[1] if node.args[1:] else node.args[0] for node in pulses]
    found = []
    for node, gap, speed in zip(pulses, gaps, tangents(gaps, {t: graph.one} | clocks), strict=True):
        away = abs(gap / speed)
        share = h / (0.9 * away + _WIDTHS[node.op] / abs(speed) + 1e-7 * ahead + 1e-12 * abs(t))
        ratio = (1.001 * away < ahead).then("where", share.then("min", 1e3).then("pow", 5), 0)
        found.append((gap * speed < 0).then("where", ratio, 0))
    return [(ratio < 1e300).then("where", ratio, 0) for ratio in found if ratio is not graph.zero]
