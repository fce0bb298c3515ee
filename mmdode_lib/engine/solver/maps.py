"""The five maps that make up a solve, each compiled as a value, a tangent or an adjoint.

Setting up, stepping (explicit or implicit), jumping and observing all take a state to a state.
A sixth map, `WHEN`, gives the time of a row of the schedule.
Derivatives are those of the maps themselves, so both gradient paths follow from the same nodes.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..compiler.autodiff import cotangents, tangents
from ..compiler.graph import Node, ancestors, dependents, named, substitute
from ..compiler.instructions import LANES
from ..compiler.program import Place, Program
from . import steppers
from .agenda import TEMPLATE
from .assessment import Assessment, control_places
from .control import CHOSEN, CONTROLS, END
from .dependence import Dependence
from .driver import EXPLICIT, IMPLICIT, JUMP, SETUP, WHEN
from .effects import Effects
from .tolerances import flushed
from .traced_model import TracedModel


class Maps:
    """Whatever stays constant along a trajectory is computed once, into the rows `q`.

    These are the current jump, the table of jumps, the values that depend on `active`
    parameters, and the rest. All but the last are `live`: they carry derivatives.
    """

    def __init__(self, traced: TracedModel, active: np.ndarray) -> None:
        self.graph = graph = traced.graph
        self.states = states = len(traced.start)
        self.t, self.x = graph.leaf("t"), graph.leaves("x", states)
        self.theta = graph.leaves("theta", len(active))
        self.active = [self.theta[i] for i in np.flatnonzero(active)]

        table, self._readers = _split_jumps(traced.jumps, self.x)
        outputs = traced.field + traced.observed + [c for change in self._readers for c in change]
        self._templates = traced.schedule.templates
        of_templates = [node for template in self._templates for node in template.jump]
        outputs += of_templates
        order = ancestors(outputs)
        moving = dependents(order, named(order, "x", "w", "e", "record", *CONTROLS))
        live = dependents(order, self.active)
        used = {arg for node in moving for arg in node.args}.union(outputs) - moving
        still = sorted((n for n in used if n.op != "const"), key=lambda n: (n not in live, n.index))
        jumps = [graph.zero] * (1 + states) + sum(table, []) if traced.events else []
        self.rows, self.live = len(jumps) + len(still), len(jumps) + len(live.intersection(still))
        self.q = graph.leaves("q", self.rows)
        self.setup = traced.start + jumps + still
        own = traced.values + traced.start
        self.effects = Effects(self.setup, own, self.active, traced.once.count)
        outputs = substitute(outputs, dict(zip(still, self.q[len(jumps) :], strict=True)))
        ends = np.cumsum([states, len(traced.observed), states * len(self._readers)]).tolist()
        self.rates, self.observed, self._changes, self._scheduled = (
            outputs[a:b] for a, b in pairwise([0, *ends, len(outputs)])
        )

        self.dependence = Dependence(self.rates, self.x)

        noise = END // LANES + 2 * states
        self.places = control_places(2, states)
        self.places["chosen"] = Place(2, CHOSEN // LANES)
        self.places |= {"w": Place(2, noise), "e": Place(2, noise + 2 * traced.wiener)}
        self.places["record"] = Place(2, noise + 2 * traced.wiener + traced.each_time.count)
        self.places |= {name: Place(i) for i, name in enumerate("x q _ out dx dq dout".split())}
        self.places |= {"theta": Place(0, shared=True), "dtheta": Place(4, shared=True)}
        self.places |= {"u": Place(1), "given": Place(1, traced.once.count)}

    def field(self, t: Node, x: Sequence[Node]) -> list[Node]:
        return substitute(self.rates, {self.t: t, **dict(zip(self.x, x, strict=True))})

    def compile(self, kind: int, variant: str) -> Program:
        graph, live, step = self.graph, self.q[: self.live], None
        if kind == WHEN:
            return Program(
                self.places, {"out": self._or_scheduled(graph.const(np.inf), self.x)[:1]}
            )
        if kind in (EXPLICIT, IMPLICIT):
            stepper = steppers.explicit if kind == EXPLICIT else steppers.implicit
            step = stepper(self.field, self.t, graph.leaf("h"), self.x)
            out = step.state if variant == "adjoint" else list(map(flushed, step.state))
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
            assessment = Assessment(self.dependence, self.observed + self._changes, step)
            once |= assessment.of_state()
        if variant == "value":
            return Program(self.places, once)

        inputs = self.active if kind == SETUP else self.x + live
        change = {n: graph.leaf("d" + n.value[0], n.value[1]) for n in inputs}
        if variant == "effects":  # a direction then holds one number for each effect
            pairs = zip(self.effects.nodes, self.effects.scales, strict=True)
            change = {n: scale * graph.leaf("dtheta", i) for i, (n, scale) in enumerate(pairs)}
        each: dict[str, Sequence[Node]] = {"dout": tangents(carried, change)}
        if step:
            before = [change[x] for x in self.x]
            each |= assessment.of_sensitivity(before, each["dout"], tangents(step.error, change))
        return Program(self.places, once, each, ["dtheta", "dx", "dq", "worst"])

    def _jump(self) -> list[Node]:
        """A jump made later by dτ leaves the state on the old field for that much longer."""
        after = [x + c for x, c in zip(self.x, self._change(), strict=True)]
        time, *after = self._or_scheduled(self.q[0], after)
        carried = tangents(after, dict(zip(self.x, self.rates, strict=True)))
        gaps = (old - new for old, new in zip(carried, self.field(self.t, after), strict=True))
        finite = ((gap - gap).then("eq", 0).then("where", gap, 0).then("hold") for gap in gaps)
        return [x + gap * (time - time.then("hold")) for x, gap in zip(after, finite, strict=True)]

    def _or_scheduled(self, time: Node, after: list[Node]) -> list[Node]:
        """This `time` and state `after` a jump, unless a lane's record names a template."""
        found, size = [time, *after], 1 + self.states
        for k, template in enumerate(self._templates):
            own_time, *change = self._scheduled[k * size : (k + 1) * size]
            own = [c if i in template.cleared else after[i] + c for i, c in enumerate(change)]
            is_named = self.graph.leaf("record", TEMPLATE).then("eq", k + 1)
            found = [
                other if a is unchanged else is_named.then("where", a, other)
                for a, unchanged, other in zip([own_time, *own], [time, *after], found, strict=True)
            ]
        return found

    def _change(self) -> list[Node]:
        """That of each lane's current jump: from the table, unless it is one that reads the state."""
        found, chosen = self.q[1 : 1 + self.states], self.graph.leaf("chosen")
        for k, numbers in enumerate(self._readers.values()):
            is_chosen = self.graph.total(chosen.then("eq", number) for number in numbers)
            pairs = zip(self._changes[k * self.states :], found, strict=False)
            found = [is_chosen.then("where", own, other) for own, other in pairs]
        return found


def _split_jumps(
    jumps: list[list[Node]], x: list[Node]
) -> tuple[list[list[Node]], dict[tuple[Node, ...], list[int]]]:
    """The table of constant jumps; and each change that reads `x`, with the jumps that make it."""
    reading = dependents(ancestors(node for jump in jumps for node in jump), x)
    table, readers = [], dict[tuple[Node, ...], list[int]]()
    for number, (time, *change) in enumerate(jumps):
        if not reading.isdisjoint(change):
            readers.setdefault(tuple(change), []).append(number)
            change = [time.graph.zero] * len(x)
        table.append([time, *change])
    return table, readers
