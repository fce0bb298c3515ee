"""Each lane's jumps, in the order in which they fall due.

The entries are the model's own jumps, and then the rows of the `schedule`. Their times may differ
between individuals, as under a random lag.

**A steady state** is found by going back in time. At a row that *settles*, the lane's clock is put
back by one period, and the dose that follows that row is given once more, a period earlier. This
repeats until the state no longer changes. Derivatives follow the same steps.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..compiler.instructions import LANES
from ..native import borrowing, inline, jit
from .control import CAUSE, DUE, END, MOST_PERIODS, NO_STEADY_STATE, NOW, RTOL

# The columns of a schedule. An event is cancelled if it would come at UNTIL or later. PERIOD is that
# of a dose at steady state, and its negative in the row that settles.
TEMPLATE, UNTIL, PERIOD, TIME, AMOUNT, RATE, COVARIATES = range(7)
_TROUGH = 1e-4  # of its peak: a state that is smaller need only settle to this scale


class Agenda(NamedTuple):
    """One row for each lane."""

    written: ndarray  # (entries): the time of each
    early: ndarray  # (entries): by how many periods it is put forward
    entry: ndarray  # (entries + 1), in the order in which they fall due
    due: ndarray  # (entries + 1): the times of those, and ∞
    place: ndarray  # of the next in that order
    periods: ndarray  # that the lane has spent on the way to this steady state
    state: ndarray  # (states + 1): that a period ago, and its relative change then


@jit
def new_agenda(entries: int, states: int) -> Agenda:
    numbers, counts = np.empty((LANES, entries + 1)), np.empty((LANES, entries + 1), np.int64)
    each = np.empty(LANES, np.int64)
    last = np.empty((LANES, states + 1))
    return Agenda(numbers, counts, counts.copy(), numbers.copy(), each, each.copy(), last)


@inline
def _put(agenda: Agenda, lane: int, place: int, entry: int, time: float, last: int) -> None:
    """Write an entry at `place`, and move it into order among those up to `last`. Ties go by entry."""
    order, due = agenda.entry[lane], agenda.due[lane]
    while place > agenda.place[lane] and (time, entry) < (due[place - 1], order[place - 1]):
        order[place], due[place], place = order[place - 1], due[place - 1], place - 1
    while place < last and (time, entry) > (due[place + 1], order[place + 1]):
        order[place], due[place], place = order[place + 1], due[place + 1], place + 1
    order[place], due[place] = entry, time


@inline
def _announce(agenda: Agenda, lane: int, jumps: int, schedule: ndarray, aux: ndarray) -> None:
    """Tell step control when the next entry is due, passing over those that a reset has cancelled."""
    place, entries = agenda.place[lane], jumps + len(schedule)
    while place < entries and agenda.entry[lane, place] >= jumps:
        if agenda.due[lane, place] < schedule[agenda.entry[lane, place] - jumps, UNTIL]:
            break
        place += 1
    agenda.place[lane], aux[DUE + lane] = place, agenda.due[lane, place]


@borrowing
def arrange(agenda: Agenda, lane: int, jumps: int, schedule: ndarray, aux: ndarray) -> None:
    """Once all times are `written`. They are nearly in order already, so this is about linear."""
    entries = jumps + len(schedule)
    agenda.place[lane], agenda.periods[lane], agenda.due[lane, entries] = 0, 0, np.inf
    for entry in range(entries):
        agenda.early[lane, entry] = 0
        _put(agenda, lane, entry, entry, agenda.written[lane, entry], entry)
    _announce(agenda, lane, jumps, schedule, aux)


@borrowing
def take_next(
    agenda: Agenda, lane: int, jumps: int, schedule: ndarray, x: ndarray, aux: ndarray
) -> int:
    """The entry that is due. `x` has the states as rows."""
    place = agenda.place[lane]
    entry = agenda.entry[lane, place]
    period = schedule[entry - jumps, PERIOD] if entry >= jumps else 0.0
    if agenda.early[lane, entry]:
        _shift(agenda, lane, entry, -1, period, jumps + len(schedule))
    elif period < 0 and not _is_steady(agenda, lane, entry - jumps, jumps, schedule, x, aux):
        aux[NOW + lane] = agenda.written[lane, entry] + period
        for dose in range(entry + 1, jumps + _end_of_dose(schedule, entry - jumps)):
            _shift(agenda, lane, dose, 1, -period, jumps + len(schedule))
    else:
        agenda.place[lane] += 1
    _announce(agenda, lane, jumps, schedule, aux)
    return entry


@inline
def _shift(agenda: Agenda, lane: int, entry: int, by: int, period: float, entries: int) -> None:
    """Put an entry that is still to come forward `by` so many periods."""
    place = agenda.place[lane]
    while place < entries - 1 and agenda.entry[lane, place] != entry:
        place += 1
    agenda.early[lane, entry] += by
    time = agenda.written[lane, entry] - agenda.early[lane, entry] * period
    _put(agenda, lane, place, entry, time, entries - 1)


@inline
def _end_of_dose(schedule: ndarray, settles: int) -> int:
    """The row after the one or two of the dose for which this one `settles`."""
    row = settles + 1
    while row < len(schedule) and schedule[row, PERIOD] > 0:
        row += 1
    return row


@inline
def _is_steady(
    agenda: Agenda, lane: int, row: int, jumps: int, schedule: ndarray, x: ndarray, aux: ndarray
) -> bool:
    """If the change Δ shrinks by a factor ρ each period, Δ/(1 − ρ) is what was left of the way."""
    state, change = agenda.state[lane], 0.0
    for i in range(len(state) - 1):
        value, peak = x[i * LANES + lane], aux[END + i * LANES + lane]
        change = max(change, abs(value - state[i]) / (abs(value) + _TROUGH * peak + 1e-300))
        state[i] = value
    before, state[-1] = state[-1], change
    whole = agenda.written[lane, jumps + _end_of_dose(schedule, row) - 1] - schedule[row, TIME]
    is_periodic = agenda.periods[lane] > 2 + whole / -schedule[row, PERIOD]  # a dose has gone in
    is_near = change == 0 or change < aux[RTOL + lane] * (1 - change / (before + 1e-300))
    if is_periodic and is_near:
        agenda.periods[lane] = 0
        return True
    agenda.periods[lane] += 1
    if agenda.periods[lane] > MOST_PERIODS:
        aux[CAUSE + lane] = NO_STEADY_STATE
    return False
