"""Keep a solver from stepping over a pulse, which its error estimate would never see.

An error estimate knows the rates at a few stages only. A pulse can hide between them if some
function inside the rates switches and switches back within the step. So each function that can
switch is watched through its argument, whose value and slope are known at both ends of the step:

* a kink (``max``, ``abs``, a comparison) must fall between two steps;
* a sigmoid (``tanh``, ``exp``, a Hill term) may make only a part of its transition in one step;
* a bump (a Gaussian, a Lorentzian, a high power) may not peak far above both ends of a step;
* a sine may advance by at most a radian.

Each rule makes its function smooth over the step, so that the rule for the next function, further
out, can rely on the two ends. Time and states are treated alike.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..compiler.autodiff import tangents
from ..compiler.graph import Node, substitute
from .dependence import Dependence
from .steppers import Step
from .tolerances import instant

_SIGMOIDS = frozenset({"exp", "expm1", "sinh", "cosh", "tanh", "erf", "erfc", "atan"})
_SINES = frozenset({"sin", "cos", "tan"})
_STAIRS = frozenset({"floor", "periods"})
_TRANSITION = 7.0  # a sigmoid or exponential switches while its argument is within this of zero
_STRIDE = 1.5  # the most that one step may cover of that
_SHARE = 0.4  # the most that a term's share of a denominator may change in one step
_USUAL_RTOL = 1e-6
_ON_THE_KINK = 1e-13  # of a gap's magnitude: some hundred roundings


class Course(NamedTuple):
    """A node at both ends of a step. The slopes are in units of the step: h · d/dt."""

    start: Node
    end: Node
    start_slope: Node
    end_slope: Node


class Switches:
    """The switches in the rates of `dependence`, over one `step` of length h."""

    def __init__(self, dependence: Dependence, step: Step) -> None:
        self._dependence, self._step, self._graph = dependence, step, dependence.graph
        self._h = self._graph.leaf("h")
        visible = dependence.moving - dependence.hidden
        self._nodes = [node for node in dependence.order if node in visible and node.args]
        self._instant = instant(dependence.t)

    def error_ratio(self) -> Node:
        """Above 1 if the step is too long for a smooth switch.

        It is a fifth power, like the ratio of an error to its tolerance, so that the usual step
        control follows it. A tolerance a thousand times tighter than usual halves what is allowed.
        """
        worst = self._graph.zero
        for excess in self._excesses():
            worst = (worst < excess).then("where", excess, worst)  # unlike max, this ignores NaN
        strictness = (_USUAL_RTOL / self._graph.leaf("rtol")).then("sqrt").then("max", 1)
        ratio = strictness * worst.then("min", 1e3).then("pow", 5)
        return (self._h <= self._instant).then("where", 0, ratio)

    def cut(self) -> Node:
        """The fraction of the step to try instead, if it meets a kink, and otherwise 1."""
        gaps = list(dict.fromkeys(self._kinks()))
        shortest = self._graph.one
        sizes = self._dependence.magnitudes(gaps)
        for gap, size in zip(self._courses(gaps), sizes, strict=True):
            rounding = _ON_THE_KINK * size + abs(gap.start_slope) * (self._instant / self._h)
            cut = _up_to_kink(gap, rounding + 1e-280)
            shortest = (cut < shortest).then("where", cut, shortest)
        return (self._h <= self._instant).then("where", 1, shortest)

    def _courses(self, nodes: Sequence[Node]) -> list[Course]:
        t, x = self._dependence.t, self._dependence.x
        velocity = self._graph.leaves("velocity", len(x))
        slopes = tangents(nodes, {t: self._h, **dict(zip(x, velocity, strict=True))})
        at_start = dict(zip(velocity, self._step.start_slope, strict=True))
        at_end = dict(zip([*x, *velocity], [*self._step.state, *self._step.end_slope], strict=True))
        at_end[t] = t + self._h
        columns = nodes, *(substitute(*pair) for pair in ((nodes, at_end), (slopes, at_start)))
        return [Course(*row) for row in zip(*columns, substitute(slopes, at_end), strict=True)]

    def _kinks(self) -> Iterator[Node]:
        """For each kink, a gap that is zero on it."""
        for node in self._nodes:
            if node.op in ("max", "min", "lt", "le"):
                first, second = sorted(node.args, key=lambda arg: -arg.index)
                yield first - second
            elif node.op in ("abs", "copysign"):
                yield node.args[-1]
            elif node.op in _STAIRS:
                yield (math.pi * node.args[0]).then("sin")

    def _excesses(self) -> Iterator[Node]:
        """For each smooth switch, how far the step goes, over how far it may go."""
        moving, nodes = self._dependence.moving, self._nodes
        phases = [node.args[0] for node in nodes if node.op in _SINES]
        phases += [math.pi * node.args[0] for node in nodes if node.op in _STAIRS]
        for phase in self._courses(phases):
            yield abs(phase.end - phase.start)
            yield _overshoot(phase)

        powers = [node.args for node in nodes if node.op == "pow"]
        arguments = [node.args[0] for node in nodes if node.op in _SIGMOIDS]
        arguments += [b * a.then("log") for a, b in powers if b in moving]
        for argument in self._courses(arguments):
            yield abs(_clipped(argument.end) - _clipped(argument.start)) / _STRIDE
            yield _overshoot(argument)

        powers = [(a, b) for a, b in powers if b not in moving]
        bases = self._courses([base for base, _ in powers])
        for base, (_, exponent) in zip(bases, powers, strict=True):
            yield _hidden_peak(base, exponent)

        denominators = self._denominators()
        for denominator in self._courses(denominators):
            yield _hidden_peak(denominator, -self._graph.one)
        terms = self._courses([arg for node in self._sums(denominators) for arg in node.args])
        for first, second in zip(terms[::2], terms[1::2], strict=True):
            change = _share(first.end, second.end) - _share(first.start, second.start)
            yield abs(change) / _SHARE

    def _denominators(self) -> list[Node]:
        """The arguments of divisions, roots, powers and logs, which are all singular at zero.

        One that is linear in the states cannot change faster than they do, and is left out.
        """
        found = [node.args[1] for node in self._nodes if node.op == "div"]
        found += [node.args[0] for node in self._nodes if node.op in ("log", "sqrt", "pow")]
        found += [1 + node.args[0] for node in self._nodes if node.op == "log1p"]
        return [node for node in dict.fromkeys(found) if self._can_switch(node)]

    def _sums(self, denominators: list[Node]) -> list[Node]:
        """The sums inside `denominators`. As in 1 + eᵃ, one term can take over from the other."""
        found, pending = set(), list(denominators)
        while pending:
            node = pending.pop()
            is_arithmetic = node.op in ("add", "sub", "mul", "neg", "unbounded")
            if is_arithmetic and node not in found and self._can_switch(node):
                found.add(node)
                pending += node.args
        return sorted((n for n in found if n.op in ("add", "sub")), key=lambda n: n.index)

    def _can_switch(self, node: Node) -> bool:
        moving = self._dependence.moving
        moves = node in moving or not moving.isdisjoint(node.args)
        return moves and node not in self._dependence.linear_in_states


def _smaller(a: Node, b: Node) -> Node:
    return (a < b).then("where", a, b)


def _clipped(argument: Node) -> Node:
    below = (argument < _TRANSITION).then("where", argument, _TRANSITION)
    return (below < -_TRANSITION).then("where", -_TRANSITION, below)


def _share(term: Node, other: Node) -> Node:
    return 1 / (1 + abs(other / term))  # in this form, either may have overflowed


def _overshoot(course: Course) -> Node:
    """How far the node may go beyond both of its ends. It is negative if it cannot.

    A convex function or a cubic stays between its ends and its two tangents' values at mid-step.
    """
    change = course.end - course.start
    first, second = abs(course.start_slope - change), abs(course.end_slope - change)
    return 0.5 * ((first < second).then("where", second, first) - abs(change))


def _hidden_peak(base: Course, exponent: Node) -> Node:
    """How far log |base|ⁿ may peak above its ends: by the smaller slope, if it rises and falls."""
    rise, fall = base.start_slope / base.start, -base.end_slope / base.end
    return _smaller(exponent * rise, exponent * fall)


def _up_to_kink(gap: Course, rounding: Node) -> Node:
    """The fraction of a step that ends just before `gap` is zero, or that just takes it across.

    A kink is passed in a step of its own, so short that its error is rounding. No other step has
    stages on both sides, where the sensitivities have different rates.
    """
    graph = rounding.graph
    side = graph.apply("copysign", 1, gap.start)
    start, end, start_slope, end_slope = (side * part for part in gap)

    # The first root of the parabola through both ends that has the slope at the start. Close to
    # the end, Newton's step from there is better.
    aim = 0.5 * rounding
    slope, bend = start_slope / (start - aim), (end - start - start_slope) / (start - aim)
    radical = (slope * slope - 4 * bend).then("sqrt")
    root = (slope < 0).then("where", 2 / (radical - slope), (radical + slope) / (-2 * bend))
    root = (root < 0.9).then("where", root, 1 - (end - aim) / end_slope)
    root = ((root < 1) * (graph.zero < root)).then("where", root, 0.5)

    may_dip = _smaller(start + 0.5 * start_slope, end - 0.5 * end_slope) < 0
    approach = (end < 0.25 * rounding).then("where", root, may_dip.then("where", 0.5, 1))
    speed = abs(start_slope)
    across = (4 * rounding < speed).then("where", 3 * rounding / speed, 1)
    return (start <= rounding).then("where", across, approach)
