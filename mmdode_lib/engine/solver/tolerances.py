"""The error that a step may make in each state and in each sensitivity.

A state is held to the relative tolerance `rtol` however small it gets, because it may grow again,
or be read on a log scale. The exceptions are few, and each has its own function below.
"""

from collections.abc import Sequence
from functools import reduce

from ..compiler.graph import Node, ancestors, dependents
from .dependence import Dependence
from .steppers import Step

FLOOR = 1e-4  # where a state has an absolute tolerance, it is FLOOR · rtol · its peak so far
UNDERFLOW = 1e-290  # the absolute tolerance of every state
EXTINCT = 1e-280  # a smaller state is 0
_DRAINED = 1e-5  # of its peak: below this, a state would show what a depot's floor let through
_ROUNDING = 4e-15  # some twenty roundings, as the error estimate is a sum over all stages


def instant(t: Node) -> Node:
    """A step so short that it is hardly more than the rounding of `t`."""
    return 1e-13 * abs(t) + 1e-20 * t.graph.leaf("ahead")


def flushed(state: Node) -> Node:
    """0 for a state near underflow, before its error can change its sign. Derivatives stay."""
    return state - (abs(state) < EXTINCT).then("where", state, 0).then("hold")


def largest(nodes: Sequence[Node]) -> Node:
    return reduce(lambda a, b: a.then("max", b), nodes)


class Tolerances:
    """For one `step` of the ODE in `dependence`, of which the nodes `observed` are measured.

    Attributes
    ----------
    allowed : the error allowed in each state.
    peaks : the largest size of each state so far.
    needs_depots : nonzero if the individual must be solved again, with no floor for its depots.
    """

    def __init__(self, dependence: Dependence, observed: Sequence[Node], step: Step) -> None:
        self._dependence, self._graph = dependence, dependence.graph
        graph, states = dependence.graph, len(dependence.x)
        self._h, self._rtol, self._floor = map(graph.leaf, ("h", "rtol", "floor"))
        self._before, self._after = [abs(x) for x in dependence.x], [abs(x) for x in step.state]
        self.peaks = [graph.leaf("peak", i).then("max", self._before[i]) for i in range(states)]

        # A state that reaches 0 in a finite time, as under x′ = −√x, would never get there.
        last_resort = (self._h <= 10 * instant(dependence.t)).then("where", FLOOR, 0)
        depots = _depots(dependence, observed)
        terms = zip(self._leaving_zero(), self._rounding(), strict=True)
        self.allowed = []
        for i, (leaving_zero, rounding) in enumerate(terms):
            floor = last_resort + self._floor if dependence.x[i] in depots else last_resort
            relative = 0.5 * self._rtol * self._scale(i, step)
            absolute = floor * self._rtol * self.peaks[i] + graph.leaf("atol", i)
            self.allowed.append(relative + absolute + leaving_zero + rounding)

        fed = dependents(dependence.order, depots)
        self.needs_depots = self._floor * graph.total(
            self._before[i] < _DRAINED * self.peaks[i]
            for i, rate in enumerate(dependence.rates)
            if rate in fed and dependence.x[i] not in depots
        )

    def _scale(self, i: int, step: Step) -> Node:
        """The state's size at both ends together, or its distance from a barrier if that is less."""
        scale = self._before[i] + self._after[i]
        for level in self._dependence.barriers(i):
            distance = abs(self._dependence.x[i] - level) + abs(step.state[i] - level)
            scale = (distance < scale).then("where", distance + _ROUNDING * scale, scale)
        return scale

    def _leaving_zero(self) -> list[Node]:
        """A state that leaves zero like t⁵ has the same relative error at any step length.

        So it is forgiven more as the step shrinks against the time to the next observation, by
        which it will have outgrown the error. Its limit follows its peak or, until it has one,
        the size of the other states.
        """
        ahead = self._graph.leaf("ahead")
        shortness = 1e-4 * ahead / (self._h + 1e-50 * ahead)
        share = shortness * shortness
        unscaled = 1e-10 * share * self._graph.total(self._after)
        found = []
        for before, after, peak in zip(self._before, self._after, self.peaks, strict=True):
            limit = peak.then("eq", 0).then("where", unscaled, FLOOR * self._rtol * peak)
            forgiven = after.then("eq", 0).then("where", limit, limit.then("min", share * after))
            found.append((before <= 1e-6 * after).then("where", forgiven, 0))
        return found

    def _rounding(self) -> list[Node]:
        """No step length can remove the rounding error of a rate whose terms cancel.

        What cancels inside an operation that cannot be compiled is unknown, so there the size of
        the whole state stands in for it, up to the usual floor.
        """
        dependence = self._dependence
        visible = [rate for rate in dependence.rates if rate not in dependence.hidden]
        known = dict(zip(visible, dependence.magnitudes(visible), strict=True))
        guess = _ROUNDING * self._graph.total(self._before)
        found = []
        for rate, peak in zip(dependence.rates, self.peaks, strict=True):
            if rate in known:
                found.append(_ROUNDING * self._h * known[rate])
            else:
                capped = guess.then("min", FLOOR * self._rtol * peak)
                found.append((peak < guess).then("where", guess, capped))
        return found

    def sensitivity_ratios(
        self, before: Sequence[Node], after: Sequence[Node], errors: Sequence[Node]
    ) -> list[Node]:
        """Each error of one sensitivity over what is allowed, which is at least its state's.

        A sensitivity far above its state's size is a passing spike, as in a relaxation
        oscillation. Its error would outlive it, so it is held up to 1,000 times tighter.
        """
        half, ratios = 0.5 * self._rtol, []
        for i, error in enumerate(errors):
            size = abs(before[i]) + abs(after[i])
            usual = size.then("min", 60 * self.peaks[i].then("max", self._after[i]))
            allowed = (half * usual).then("max", (1e-3 * half + 1e-14) * size)
            ratios.append(abs(error) / (self.allowed[i] + allowed))
        return ratios


def _depots(dependence: Dependence, observed: Sequence[Node]) -> set[Node]:
    """The states that are not observed, and enter every rate with a constant coefficient.

    The gut of an oral dose is one. Nothing can amplify it, and following it down to 10⁻³⁰⁰ would
    take thousands of steps, so it gets a floor. That is harmless while the states that it feeds
    stay large, which `needs_depots` watches.
    """
    return set(dependence.evolving) - set(ancestors([*observed, *dependence.nonlinear]))
