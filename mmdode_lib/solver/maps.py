"""The five maps that make up a solve, each compiled as a value, a tangent or an adjoint.

Setting up, stepping (explicit or implicit), jumping and observing all take a state to a state.
Derivatives are those of the maps themselves, so both gradient paths follow from the same nodes.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ..compiler.autodiff import cotangents, tangents
from ..compiler.graph import Node, ancestors, dependents, named, substitute
from ..compiler.instructions import LANES
from ..compiler.program import Place, Program
from . import pulses, steppers
from .blueprint import Blueprint
from .control import CONTROLS, END
from .driver import EXPLICIT, IMPLICIT, JUMP, SETUP


class Maps:
    """Whatever stays constant along a trajectory is computed once, into the rows `q`.

    These are the current jump, the table of jumps, the values that depend on `active`
    parameters, and the rest. All but the last are `live`: they carry derivatives.
    """

    def __init__(self, blueprint: Blueprint, active: np.ndarray) -> None:
        self.graph = graph = blueprint.graph
        self.states = states = len(blueprint.start)
        self.t, self.x = graph.leaf("t"), graph.leaves("x", states)
        self.theta = graph.leaves("theta", len(active))
        self.active = blueprint.differentiated(active)

        outputs = blueprint.field + blueprint.observed
        order = ancestors(outputs)
        moving = dependents(order, named(order, "x", "w", "e", *CONTROLS))
        live = dependents(order, self.active)
        used = {arg for node in moving for arg in node.args}.union(outputs) - moving
        still = sorted((n for n in used if n.op != "const"), key=lambda n: (n not in live, n.index))
        jumps = [graph.zero] * (1 + states) + sum(blueprint.jumps, []) if blueprint.jumps else []
        self.rows, self.live = len(jumps) + len(still), len(jumps) + len(live.intersection(still))
        self.q = graph.leaves("q", self.rows)
        self.setup = blueprint.start + jumps + still
        outputs = substitute(outputs, dict(zip(still, self.q[len(jumps) :], strict=True)))
        self.rates, self.observed = outputs[:states], outputs[states:]

        self.places = {name: Place(2, row) for row, name in enumerate(CONTROLS)}
        row = END // LANES
        for name, count in (
            ("peak", states),
            ("atol", states),
            ("w", 2 * blueprint.wiener),
            ("e", 0),
        ):
            self.places[name] = Place(2, row)
            row += count
        self.places |= {name: Place(i) for i, name in enumerate("x q _ out dx dq dout".split())}
        self.places |= {"theta": Place(0, shared=True), "dtheta": Place(4, shared=True)}
        self.places |= {"u": Place(1), "given": Place(1, blueprint.once.count)}

    def field(self, t: Node, x: Sequence[Node]) -> list[Node]:
        return substitute(self.rates, {self.t: t, **dict(zip(self.x, x, strict=True))})

    def compile(self, kind: int, variant: str) -> Program:
        graph, live, step = self.graph, self.q[: self.live], None
        if kind in (EXPLICIT, IMPLICIT):
            stepper = steppers.explicit if kind == EXPLICIT else steppers.implicit
            step = stepper(self.field, self.t, graph.leaf("h"), self.x)
            out = step.state
        else:
            out = self._jump() if kind == JUMP else self.x + self.observed
        out = self.setup if kind == SETUP else out
        carried = out[: self.states + self.live] if kind == SETUP else out

        if variant == "adjoint":
            seeds = zip(carried, graph.leaves("dout", len(carried)), strict=True)
            if kind == SETUP:
                found = dict(zip(self.active, cotangents(seeds, self.active), strict=True))
                return Program(
                    self.places, {}, {"dx": [found.get(n) for n in self.theta]}, ["dout"]
                )
            back = cotangents(seeds, self.x + live)
            sums = [
                None if g is graph.zero else graph.leaf("dq", i) + g
                for i, g in enumerate(back[self.states :])
            ]
            return Program(self.places, {}, {"dx": back[: self.states], "dq": sums}, ["dout", "dq"])

        once: dict[str, Sequence[Node]] = {"out": out}
        if step:
            tolerances, once["peak"] = self._tolerances(step)
            weights = [1 / tolerance for tolerance in tolerances]
            ratios = [
                abs(e) * w + (n - n) for e, w, n in zip(step.error, weights, out, strict=True)
            ]
            once |= {
                "ratio": [_largest(ratios + pulses.overreach(self.rates, self.x))],
                "stiffness": [step.stiffness(weights)],
            }
        if variant == "value":
            return Program(self.places, once)

        inputs = self.active if kind == SETUP else self.x + live
        change = {n: graph.leaf("d" + n.value[0], n.value[1]) for n in inputs}
        each = {"dout": tangents(carried, change)}
        if step:
            # A sensitivity far above its state's size is a passing spike, as in a relaxation
            # oscillation. Its error would outlive it, so it is held up to 1,000 times tighter.
            half, ratios = 0.5 * graph.leaf("rtol"), []
            for i, error in enumerate(tangents(step.error, change)):
                size = abs(each["dout"][i]) + abs(change[self.x[i]])
                usual = size.then("min", 60 * once["peak"][i].then("max", abs(out[i])))
                allowed = (half * usual).then("max", (1e-3 * half + 1e-14) * size)
                ratios.append(abs(error) / (tolerances[i] + allowed))
            each["worst"] = [_largest([*ratios, graph.leaf("worst")])]
        return Program(self.places, once, each, ["dtheta", "dx", "dq", "worst"])

    def _jump(self) -> list[Node]:
        """A jump made later by dτ leaves the state on the old field for that much longer."""
        time, change = self.q[0], self.q[1 : 1 + self.states]
        after = [x + c for x, c in zip(self.x, change, strict=True)]
        gaps = (old - new for old, new in zip(self.rates, self.field(self.t, after), strict=True))
        finite = ((gap - gap).then("eq", 0).then("where", gap, 0).then("hold") for gap in gaps)
        return [x + gap * (time - time.then("hold")) for x, gap in zip(after, finite, strict=True)]

    def _tolerances(self, step: steppers.Step) -> tuple[list[Node], list[Node]]:
        """The error allowed in each state, which follows its own scale, and its peak so far."""
        graph = self.graph
        h, rtol = graph.leaf("h"), graph.leaf("rtol")
        peaks = [graph.leaf("peak", i).then("max", abs(x)) for i, x in enumerate(self.x)]
        sizes = [abs(x) for x in step.state]
        # A state that leaves zero like t⁵ has the same relative error at any step length, so it
        # is forgiven more as the step shrinks against the time ahead to the next observation.
        shortness = 1e-4 * graph.leaf("ahead") / (h + 1e-50 * graph.leaf("ahead"))
        mercy = shortness * shortness
        grace = 1e-10 * mercy * graph.total(sizes)
        tolerances = []
        for i, rounding in enumerate(_magnitudes(self.rates)):
            first = sizes[i].then("eq", 0).then("where", grace, grace.then("min", sizes[i] * mercy))
            floor = peaks[i].then("eq", 0).then("where", first, 1e-4 * rtol * peaks[i])
            relative = 0.5 * rtol * (abs(self.x[i]) + sizes[i])
            tolerances.append(relative + floor + (1e-14 * h) * rounding + graph.leaf("atol", i))
        return tolerances, peaks


def _largest(nodes: Sequence[Node]) -> Node:
    return reduce(lambda a, b: a.then("max", b), nodes)


def _magnitudes(outputs: Sequence[Node]) -> list[Node]:
    """What each output would be if none of its terms cancelled: the scale of its rounding."""
    size: dict[Node, Node] = {}
    for node in ancestors(outputs):
        if node.op in ("add", "sub", "mul"):
            size[node] = size[node.args[0]].then(node.op.replace("sub", "add"), size[node.args[1]])
        else:
            size[node] = size[node.args[0]] if node.op == "neg" else abs(node)
    return [size[node] for node in outputs]
