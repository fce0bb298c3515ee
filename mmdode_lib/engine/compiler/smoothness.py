"""Tell a kink, which has a usable derivative, from a step, which has none."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .graph import Node, ancestors, dependents, evaluate

_SCALES = np.repeat([1.0, 300.0], 64)  # of the probes; exp(−E/T) is zero at the first
_ROUNDING = 1e-9


def discontinuities(
    outputs: Sequence[Node], inputs: Sequence[Node], may_wrap: bool = False
) -> Iterator[Node]:
    """The nodes at which `outputs` step as `inputs` change, as far as can be told.

    Each comparison is put on its threshold at random points, where both outcomes must agree. A
    remainder, such as t % 24, passes if `may_wrap`.
    """
    order = ancestors(outputs)
    moving = dependents(order, inputs)
    stairs = {"floor", "count_quantile"} | (set() if may_wrap else {"periods"})
    yield from (node for node in order if node.op in stairs and node in moving)
    switches = [node for node in order if node.op in ("lt", "le") and node in moving]
    if not switches:
        return
    rng = np.random.default_rng(0)
    free = [node for node in order if node.op in ("leaf", "opaque")]
    base = evaluate(order, {n: _SCALES * rng.lognormal(0, 1.5, len(_SCALES)) for n in free})
    for switch in switches:
        side, threshold = sorted(switch.args, key=lambda n: (n not in moving, -n.index))
        # What cannot be compiled has no known value on the threshold, if it moves with the switch.
        related = dependents(order, moving.intersection(ancestors([side]), free))
        unknown = {n: np.nan for n in related if n.op == "opaque"}
        forced = unknown | {side: base[threshold]}
        changed = dependents(order, forced)
        same = {node: value for node, value in base.items() if node not in changed} | forced
        off, on = (evaluate(order, same | {switch: outcome}) for outcome in (0.0, 1.0))
        steps = _steps(order, switch, off, on)
        if any(np.any(abs(steps.get(node, 0.0)) > 0) for node in outputs):
            yield switch


@np.errstate(all="ignore")
def _steps(order: Sequence[Node], switch: Node, off: Mapping, on: Mapping) -> dict[Node, Any]:
    """How far each node steps. Sums pass a step on exactly, so a large term cannot hide it."""
    steps: dict[Node, Any] = {switch: 1.0}
    for node in order:
        if steps.keys().isdisjoint(node.args):
            continue
        parts = [steps.get(arg, 0.0) for arg in node.args]
        if node.op == "opaque":
            steps[node] = sum(map(abs, parts))
            continue
        if node.op == "mul":
            a, b = parts[0] * on[node.args[1]], parts[1] * off[node.args[0]]
            a, b = np.where(parts[0] == 0, 0.0, a), np.where(parts[1] == 0, 0.0, b)
        elif node.op in ("add", "sub"):
            a, b = parts[0], parts[1] if node.op == "add" else -parts[1]
        else:
            a, b = on[node], -off[node]
        negligible = (sum(map(abs, parts)) == 0) | (abs(a + b) <= _ROUNDING * (abs(a) + abs(b)))
        steps[node] = np.where(negligible, 0.0, a + b)
    return steps
