"""Doses and changes of covariates, as a table that the driver reads while it runs.

The compiled code holds one `Template` for each kind of event, however many events there are. A row of
the *schedule* names its template, and has the numbers that this reads as the leaves "record".

A model gets more states for them, all of rate 0: the current value of each covariate that changes,
and for each route the sum of the rates of its running infusions.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compiler.graph import Graph, Node, ancestors, named, substitute
from ..interface import BOLUS, MODELLED, UNSTATED, CovariateLayout, Designs, Dose
from .agenda import AMOUNT, COVARIATES, PERIOD, RATE, TEMPLATE, TIME, UNTIL

_FEW_DOSES = 16  # in `p.doses`, for which code of their own costs little


class Template(NamedTuple):
    """A jump, as its time and then its change, before which the `cleared` states are set to 0."""

    jump: list[Node]
    cleared: frozenset[int] = frozenset()


class TracedRoute(NamedTuple):
    state: int
    lag: Node
    fraction: Node
    duration: Node | None = None


class Schedule:
    """The `templates` of one model under one layout, and the way to the rows that use them."""

    def __init__(self, graph: Graph, layout: CovariateLayout, t0: float) -> None:
        self._graph, self._layout, self._t0 = graph, layout, t0
        self._record = graph.leaves("record", COVARIATES + len(layout.changing))
        self.templates: list[Template] = []
        # The numbers of the templates, from 1: 0 is no event.
        self._change = self._reset = self._settle = 0
        self._of_ways: dict[tuple[int, float], tuple[int, int]] = {}  # to begin and to end a dose
        self._of_listed: list[tuple[int, int]] = []  # with a place in `p.doses`

    @property
    def gives_doses(self) -> bool:
        return bool(self._of_ways or self._of_listed)

    def _add(self, time: Node, states: int, change: dict[int, Node], clears: bool = False) -> int:
        jump = [time, *(change.get(i, self._graph.zero) for i in range(states))]
        self.templates.append(Template(jump, frozenset(change if clears else ())))
        return len(self.templates)

    def add_events(
        self, routes: Sequence[TracedRoute | None] | None, start: list[Node], drift: list[Node]
    ) -> None:
        """`start` and `drift` end with the covariates that change. The pumps are appended to both."""
        graph, now = self._graph, self._record[TIME]
        own = len(start) - len(self._layout.changing)
        covariates = dict(enumerate(self._record[COVARIATES:], own))
        ways = {} if routes is None else {w: _route_of(w, routes) for w in self._layout.ways}
        pumps: dict[int, int] = {}
        for (_, rate), route in ways.items():
            if _is_infused(rate, route) and route.state not in pumps:
                pumps[route.state] = len(start)
                drift[route.state] += graph.leaf("x", len(start))
                start.append(graph.zero)
                drift.append(graph.zero)
        states = len(start)
        if covariates:
            self._change = self._add(now, states, covariates, clears=True)
        if self._layout.resets and routes is not None:
            anew = {i: value for i, value in enumerate(start) if i not in covariates}
            self._reset = self._add(now, states, anew, clears=True)
            self._settle = self._add(now, states, {})
        for way, route in ways.items():
            self._of_ways[way] = self._add_dose(way[1], route, pumps, states)

    def _add_dose(
        self, way: float, route: TracedRoute, pumps: dict[int, int], states: int
    ) -> tuple[int, int]:
        """At a given rate, the fraction changes an infusion's duration; otherwise its rate."""
        time, amount = self._record[TIME] + route.lag, route.fraction * self._record[AMOUNT]
        for value in route.lag, route.fraction:
            time = (value < 0).then("where", math.nan, time)
        if not _is_infused(way, route):
            return self._add(time, states, {route.state: amount}), 0
        if way > 0:
            rate, duration = self._record[RATE], amount / self._record[RATE]
        else:
            assert route.duration
            rate, duration = amount / route.duration, route.duration
            time = (duration <= 0).then("where", math.nan, time)
        pump = pumps[route.state]
        return (
            self._add(time, states, {pump: rate}),
            self._add(time + duration, states, {pump: -rate}),
        )

    def absorb(self, jumps: list[list[Node]]) -> list[list[Node]]:
        """Take over those of the user's `jumps` that repeat for many of `p.doses`. Returns the rest."""
        first = len(self._layout.covariates)
        if (self._layout.doses or 0) <= _FEW_DOSES or named(ancestors(sum(jumps, [])), "x"):
            return jumps  # where jumps read the state, their order in the list matters
        alike = defaultdict[tuple[Node, ...], list[tuple[int, int]]](list)
        for number, jump in enumerate(jumps):
            given = (leaf.value[1] - first for leaf in named(ancestors(jump), "given"))
            if len(doses := {row // 2 for row in given if row >= 0}) == 1:
                dose = doses.pop()
                pair = [self._graph.leaf("given", first + 2 * dose + i) for i in (0, 1)]
                general = dict(zip(pair, (self._record[TIME], self._record[AMOUNT]), strict=True))
                alike[tuple(substitute(jump, general))].append((number, dose))
        taken: set[int] = set()
        for general_jump, uses in alike.items():
            if len(uses) > 1:
                self.templates.append(Template(list(general_jump)))
                self._of_listed += [(len(self.templates), dose) for _, dose in uses]
                taken.update(number for number, _ in uses)
        return [jump for number, jump in enumerate(jumps) if number not in taken]

    def rows(self, designs: Designs) -> np.ndarray:
        """(designs, events, columns), in the order of their times as written."""
        parts = [np.empty((len(designs.times), 0, len(self._record)))]
        if self._change:
            assert designs.changes is not None
            parts.append(self._blank(designs.changes[..., 0]))
            parts[-1][..., COVARIATES:] = designs.changes[..., 1:]
            parts[-1][..., TEMPLATE] = self._change * np.isfinite(designs.changes[..., 0])
        if designs.doses is not None:
            parts += [self._rows_of_routes(designs.doses)] if self._of_ways or self._reset else []
            parts += [self._rows_of_listed(designs.doses)] if self._of_listed else []
        rows = np.concatenate(parts, 1)
        is_event = rows[..., TEMPLATE] > 0
        rows[~is_event] = 0.0  # some stay, as padding
        order = np.where(is_event, rows[..., TIME], np.inf).argsort(1, kind="stable")
        return np.take_along_axis(rows, order[:, : is_event.sum(1).max(), None], 1)

    def _blank(self, times: np.ndarray) -> np.ndarray:
        rows = np.zeros((*times.shape, len(self._record)))
        rows[..., TIME], rows[..., UNTIL] = times, np.inf
        return rows

    def _rows_of_listed(self, doses: np.ndarray) -> np.ndarray:
        templates, places = np.transpose(self._of_listed)
        rows = self._blank(doses[:, places, Dose.TIME])
        rows[..., TEMPLATE], rows[..., AMOUNT] = templates, doses[:, places, Dose.AMOUNT]
        return rows

    def _rows_of_routes(self, doses: np.ndarray) -> np.ndarray:
        """Four for each dose, of which some are no event: reset, settle, begin and end."""
        time, amount, cmt, rate, period, resets = np.moveaxis(doses, 2, 0)[: len(Dose)]
        rows = self._blank(np.repeat(time[..., None], 4, 2))
        reset, settle, dose = rows[:, :, 0], rows[:, :, 1], rows[:, :, 2:]
        reset[..., TEMPLATE] = (
            self._reset * resets * (time > self._t0)
        )  # at t0 it has nothing to undo
        settle[..., TEMPLATE], settle[..., PERIOD] = self._settle * (period > 0), -period
        for (its_cmt, way), templates in self._of_ways.items():
            is_such = (cmt == its_cmt) & (np.where(rate > 0, 1, rate) == way) & (amount != 0)
            dose[is_such, :, TEMPLATE] = templates
        later_resets = np.full(time.shape, np.inf)
        later_resets[:, :-1] = np.where(resets > 0, time, np.inf)[:, 1:]
        until = np.minimum.accumulate(later_resets[:, ::-1], 1)[:, ::-1]
        for column, values in (AMOUNT, amount), (RATE, rate), (PERIOD, period), (UNTIL, until):
            dose[..., column] = values[..., None]
        dose[..., COVARIATES:] = doses[:, :, None, len(Dose) :]
        return rows.reshape(len(rows), -1, len(self._record))


def _route_of(way: tuple[int, float], routes: Sequence[TracedRoute | None]) -> TracedRoute:
    cmt, rate = way
    if cmt > len(routes) or (route := routes[cmt - 1]) is None:
        raise ValueError(
            f"The data have a dose with CMT = {cmt}, but `dosing` has no md.Route at that place of "
            "its list. The first is for CMT 1; write None for one that takes no dose."
        )
    if rate == MODELLED and route.duration is None:
        raise ValueError(
            f"A dose with CMT = {cmt} has RATE = -2, so its md.Route needs a duration."
        )
    return route


def _is_infused(rate: float, route: TracedRoute) -> bool:
    return route.duration is not None if rate == UNSTATED else rate != BOLUS
