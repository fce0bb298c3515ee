"""Tell a kink, which has a usable derivative, from a step, which has none."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .graph import OPERATIONS, Node, ancestors, dependents

_PROBES = 64


def is_continuous(outputs: Sequence[Node], inputs: Sequence[Node]) -> bool:
    """Whether `outputs` change continuously with `inputs`.

    Each comparison is put on its threshold at random points, where both outcomes must agree.
    """
    order = ancestors(outputs)
    moving = dependents(order, inputs)
    if any(node.op == "floor" and node in moving for node in order):
        return False
    switches = [node for node in order if node.op in ("lt", "le") and node in moving]
    if not switches:
        return True
    rng = np.random.default_rng(0)
    leaves = {n: rng.lognormal(0, 1.5, _PROBES) for n in order if n.op == "leaf"}
    base = _evaluate(order, {n: n.value for n in order if n.op == "const"} | leaves, {})
    for switch in switches:
        side, threshold = sorted(switch.args, key=lambda n: (n not in moving, -n.index))
        changed = sorted(dependents(order, [side]), key=lambda n: n.index)
        off, on = (_evaluate(changed, base, {side: base[threshold], switch: v}) for v in (0.0, 1.0))
        with np.errstate(invalid="ignore"):
            if any(
                np.any(abs(on[n] - off[n]) > 1e-9 * (abs(on[n]) + abs(base[n]))) for n in outputs
            ):
                return False
    return True


def _evaluate(order: Sequence[Node], known: Mapping[Node, Any], forced: Mapping[Node, Any]) -> dict:
    values = {**known, **forced}
    with np.errstate(all="ignore"):
        for node in order:
            if node.args and node not in forced:
                values[node] = 1.0 * OPERATIONS[node.op](*[values[arg] for arg in node.args])
    return values
