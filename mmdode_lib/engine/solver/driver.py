"""The integration loop: a block of eight individuals at a time, each with their own time and step.

It is compiled once, for all models, and calls a model's `maps` by address. Arrays that the maps
read are flat, and hold rows of ``LANES`` numbers, one for each individual of the block.

Forwards, it applies one map after another: a step, a jump or an observation. For the adjoint it
writes each on a tape, and then sweeps back over the tape, so its memory never holds a Jacobian.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..compiler.instructions import LANES
from ..native import address, aligned, borrowing, call, inline, jit, keep
from ..threads import lead, stop, take
from . import control
from .agenda import PERIOD, Agenda, arrange, new_agenda, take_next
from .control import AHEAD, CAUSE, CHOSEN, END, MIDDLE, NOW, ROOT, STEPS, UNDO, WISH

MAPS = SETUP, EXPLICIT, IMPLICIT, JUMP, OBSERVE, WHEN = range(6)
DONE, FAILED, NEEDS_IMPLICIT = range(3)
UNAVAILABLE = -1  # in place of a map's address; 0 means not compiled yet

# An entry of the tape is the state, then four rows of `control`, each lane's jump, and a last row
# that ends with the map, the observation and the piece of noise.
TAPE_ROWS = 6
_SPARE_ENTRIES = 1024  # for a block whose steps were not kept

# The method changes once its steps have looked wrong for it about this often more than right.
_EVIDENCE_FOR, _EVIDENCE_NEEDED = 3, 30
_CRAWL = 5000  # explicit steps after which the implicit method is tried anyway

Pointers = tuple[int, int, int, int]


class Shape(NamedTuple):
    states: int
    outputs: int
    constants: int  # rows that stay the same along a trajectory
    live: int  # those of them that carry derivatives
    jumps: int
    scratch: int
    strict: int  # stop at the first failure
    fewest_steps: int  # from t0 to the last time
    most_steps: int


class Work(NamedTuple):
    """One thread's arrays. A column is the value or one derivative of the states and outputs."""

    x: ndarray  # all columns before a map, and all columns after it; the halves take turns
    q: ndarray  # the initial state, the current jump, the table of jumps and the other constants
    dq: ndarray  # the derivatives of the live ones, for each direction or cotangent
    aux: (
        ndarray  # the rows of `control`, peaks, atol, white noise, draws of `observe`, and a record
    )
    inputs: ndarray
    scratch: ndarray
    agenda: Agenda
    gradient: ndarray


@jit
def run(queue: ndarray, first: int, last: int, *arguments: ndarray) -> int:
    """Solve the blocks from `first` to `last`, on all threads. `arguments` are those of `_blocks`."""
    return lead(_blocks, queue, first, last, arguments)


@jit
def _blocks(
    queue: ndarray,
    code: ndarray,
    sizes: ndarray,
    settings: ndarray,
    theta: ndarray,
    directions: ndarray,
    inputs: ndarray,
    times: ndarray,
    pieces: ndarray,
    e: ndarray,
    w: ndarray,
    schedule: ndarray,
    tapes: ndarray,
    lengths: ndarray,
    report: ndarray,
    y: ndarray,
    dy: ndarray,
    cotangents: ndarray,
    gradient: ndarray,
) -> None:
    """Solve blocks from the `queue`, filling whichever of `y`, `dy` and `gradient` is not empty.

    `code` is (forward or adjoint, map, phase), `sizes` is a `Shape`, and `settings` is t0, rtol, the
    floor of depots and each state's atol. `report` gets the cause and time of each individual's
    failure. A block with an entry in `lengths` has been solved, and is solved again only if its
    steps did not fit on its row of `tapes`.
    """
    shape = Shape(
        sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6], sizes[7], sizes[8]
    )
    d, columns = shape.states, max(len(directions), cotangents.shape[1])
    work = Work(
        aligned(2 * (1 + columns) * (d + shape.outputs) * LANES),
        aligned((d + shape.constants) * LANES),
        aligned(columns * (d + shape.live) * LANES),
        aligned(END + (2 * d + w.shape[2] + e.shape[2] + schedule.shape[2]) * LANES),
        aligned(inputs.shape[2] * LANES),
        aligned(shape.scratch * LANES),
        new_agenda(shape.jumps + schedule.shape[1], d),
        aligned(cotangents.shape[1] * len(theta) * LANES),
    )
    spare = np.empty(_SPARE_ENTRIES * (d + TAPE_ROWS) * LANES if len(gradient) else 0)
    block = take(queue)
    while block >= 0:
        begin, tape, length, status = block * LANES, tapes[block], lengths[block], DONE
        design, floor = begin // (len(inputs) // len(times)), settings[2]
        _load(work.inputs, 0, inputs, begin, 0)
        while not length or (len(gradient) and length > len(tape)):
            if len(gradient):
                tape = spare = spare if length <= len(spare) else np.empty(2 * length)
            stops = times[design], pieces[design], schedule[design]
            _set_up(code[0], shape, settings, floor, theta, directions, stops, work)
            noise, results = (e, w), (y, dy, report)
            status, length = _forward(
                begin, code[0], shape, len(directions), stops, noise, results, work, tape
            )
            floor = floor if length else 0.0
        lengths[block] = 0 if status else length
        if status != DONE:
            stop(queue, status)
        elif len(gradient):
            given = e, w, schedule[design]
            _backward(begin, code, shape, theta, given, cotangents, work, tape[:length])
            _add_gradients(begin, work.gradient, report, gradient)
        block = take(queue)
    keep(work)


@inline
def _apply(
    code: ndarray,
    count: int,
    fixed: Pointers,
    first: tuple[int, int, int],
    stride: tuple[int, int, int],
    scratch: ndarray,
) -> None:
    """A map's value, then its derivative `count` times.

    `fixed` has the addresses of x, q, aux and out, and `first` those of the first dx, dq and dout.
    `stride` is the distance to the next of each, in numbers.
    """
    x, q, aux, out = fixed
    call(code[0], (x, q, aux, out, x, x, x, address(scratch)))
    for j in range(count):
        dx, dq = first[0] + 8 * j * stride[0], first[1] + 8 * j * stride[1]
        call(code[1], (x, q, aux, out, dx, dq, first[2] + 8 * j * stride[2], address(scratch)))


@inline
def _strides(shape: Shape) -> tuple[int, int, int]:
    """The numbers in the states, in one column of `x`, and in one of `dq`."""
    d = shape.states
    return d * LANES, (d + shape.outputs) * LANES, (d + shape.live) * LANES


@inline
def _load(target: ndarray, at: int, source: ndarray, first: int, index: int) -> None:
    """``source[individual, index]`` as rows. Spare lanes repeat the last individual."""
    for row in range(source.shape[2]):
        for lane in range(LANES):
            target[at + row * LANES + lane] = source[min(first + lane, len(source) - 1), index, row]


@inline
def _least(row: ndarray) -> int:
    """``argmin``, which in Numba would allocate."""
    found = 0
    for i in range(len(row)):
        found = i if row[i] < row[found] else found
    return found


@inline
def _choose_jump(q: ndarray, at: int, states: int, lane: int, jump: int) -> None:
    """Copy one lane's `jump` from the table to the current one; -1 is no jump."""
    for row in range(1 + states):
        here = at + (states + row) * LANES + lane
        q[here] = q[here + (1 + jump) * (1 + states) * LANES] if jump >= 0 else 0.0


@inline
def _load_record(aux: ndarray, lane: int, schedule: ndarray, row: int) -> None:
    """Into the last rows of `aux`. A negative `row` is no event."""
    at = len(aux) - schedule.shape[1] * LANES + lane
    for column in range(schedule.shape[1]):
        aux[at + column * LANES] = schedule[row, column] if row >= 0 else 0.0


@inline
def _span(t0: float, stops: tuple[ndarray, ndarray, ndarray]) -> float:
    """From t0 to the last observation, or the period of a steady state if that is longer."""
    times, _, schedule = stops
    span = times[-1] - t0
    for row in range(len(schedule)):
        span = max(span, schedule[row, PERIOD])
    return span


@borrowing
def _set_up(
    code: ndarray,
    shape: Shape,
    settings: ndarray,
    floor: float,
    theta: ndarray,
    directions: ndarray,
    stops: tuple[ndarray, ndarray, ndarray],
    work: Work,
) -> None:
    """Work out the constants, and put each lane at t0 with its initial state and its jumps."""
    x, q, dq, aux, agenda = work.x, work.q, work.dq, work.aux, work.agenda
    (size, column, q_column), t0 = _strides(shape), settings[0]
    fixed = address(theta), address(work.inputs), address(aux), address(q)
    first = address(directions), address(dq), address(dq)
    _apply(code[SETUP], len(directions), fixed, first, (len(theta), 0, q_column), work.scratch)
    for i in range(size):
        x[i], aux[END + i], aux[END + size + i] = q[i], 0.0, settings[3 + i // LANES]
        for j in range(len(directions)):
            x[(1 + j) * column + i] = dq[j * q_column + i]

    span, schedule = _span(t0, stops), stops[2]
    first_step = min(control.FIRST_STEP * span, span / shape.fewest_steps)
    control.begin(aux, t0, first_step, shape.most_steps, settings[1], floor)
    when = address(x), address(q) + 8 * size, address(aux), address(x) + 8 * (len(x) // 2)
    for row in range(len(schedule)):
        for lane in range(LANES):
            _load_record(aux, lane, schedule, row)
        _apply(code[WHEN], 0, when, when[:3], (0, 0, 0), work.scratch)
        for lane in range(LANES):
            agenda.written[lane, shape.jumps + row] = x[len(x) // 2 + lane]
    for lane in range(LANES):
        for j in range(shape.jumps):
            agenda.written[lane, j] = q[size + (1 + j) * (1 + shape.states) * LANES + lane]
        for j in range(shape.jumps + len(schedule)):
            if not agenda.written[lane, j] >= t0:
                aux[CAUSE + lane] = control.EARLY_JUMP
        arrange(agenda, lane, shape.jumps, schedule, aux)
        for i in range(lane, size, LANES):
            if not np.isfinite(x[i]):
                aux[CAUSE + lane] = control.BAD_START


@borrowing
def _forward(
    begin: int,
    code: ndarray,
    shape: Shape,
    k: int,
    stops: tuple[ndarray, ndarray, ndarray],
    noise: tuple[ndarray, ndarray],
    results: tuple[ndarray, ndarray, ndarray],
    work: Work,
    tape: ndarray,
) -> tuple[int, int]:
    """Take the block from individual `begin` through all `stops`, with `k` sensitivities.

    A stop is an observation or the end of a piece of white noise. Returns a status and the length
    of the tape, which is 0 if the block must be solved again without a floor for its depots.
    """
    (times, pieces, schedule), (e, w), x, aux = stops, noise, work.x, work.aux
    (size, column, q_column), t0 = _strides(shape), aux[NOW]
    span, noise_at = _span(t0, stops), END + 2 * size
    now, new, length = 0, (1 + k) * column, 0
    method, evidence, attempts = EXPLICIT, 0, 0
    index, piece, passed, loaded = 0, 0, 0, -1  # the observation, its piece, and pieces in all
    opened = width = end = t0
    while index < len(times):
        if loaded != passed:
            width, loaded = (times[index] - opened) / pieces[index], passed
            end = times[index] - (pieces[index] - 1 - piece) * width
            if w.shape[2]:
                _load(aux, noise_at, w, begin, passed)
                aux[MIDDLE:ROOT], aux[ROOT:AHEAD] = end - width / 2, 1 / np.sqrt(width or np.inf)
        jumping, moving = control.propose(aux, end, times[index])
        kind = JUMP if jumping else method if moving else OBSERVE
        if kind == JUMP:
            _take_jumps_off_agenda(shape, k, schedule, x[now:], work)
        elif kind == OBSERVE:
            piece += 1
            if piece < pieces[index]:
                passed += 1
                continue
            _load(aux, noise_at + w.shape[2] * LANES, e, begin, index)

        before, after = address(x) + 8 * now, address(x) + 8 * new
        fixed = before, address(work.q) + 8 * size, address(aux), after
        first = before + 8 * column, address(work.dq) + 8 * size, after + 8 * column
        _apply(code[kind], k, fixed, first, (column, q_column, column), work.scratch)

        if kind == method:
            longest, implicit = span / shape.fewest_steps, method == IMPLICIT
            undone, stiff, again = control.judge(aux, implicit, span, longest, times[-1], width)
            if again:
                return DONE, 0
            if undone:
                _undo(x, now, new, size, column, k, aux)
            attempts += 1
            evidence = evidence + _EVIDENCE_FOR if stiff != implicit else max(evidence - 1, 0)
            if evidence > _EVIDENCE_NEEDED or (not implicit and _crawls(attempts, aux, width)):
                if code[IMPLICIT, 0] == 0:
                    return NEEDS_IMPLICIT, 1
                if code[IMPLICIT, 0] != UNAVAILABLE:
                    method, evidence = EXPLICIT if implicit else IMPLICIT, 0

        length += size + TAPE_ROWS * LANES
        if length <= len(tape):
            _write_entry(tape, length, x, now, size, aux, (kind, index, passed))
        now, new = new, now
        if kind == OBSERVE:
            _store_observation(begin, index, shape, k, x, now, aux, results)
            index, piece, passed, opened = index + 1, 0, passed + 1, times[index]
    return _report(begin, aux, results[2], shape.strict), length


@inline
def _take_jumps_off_agenda(shape: Shape, k: int, schedule: ndarray, x: ndarray, work: Work) -> None:
    """Make each lane's due entry the current one, and note which it was in the row CHOSEN."""
    aux = work.aux
    for lane in range(LANES):
        entry = -1
        if aux[CHOSEN + lane]:
            entry = take_next(work.agenda, lane, shape.jumps, schedule, x, aux)
        if entry >= shape.jumps:  # the limit on steps is for each interval between doses
            aux[STEPS + lane] = shape.most_steps
        aux[CHOSEN + lane], jump = entry, _own_jump(entry, shape)
        _load_record(aux, lane, schedule, entry - shape.jumps)
        _choose_jump(work.q, 0, shape.states, lane, jump)
        for j in range(k):
            _choose_jump(work.dq, j * (shape.states + shape.live) * LANES, shape.states, lane, jump)


@inline
def _own_jump(entry: float, shape: Shape) -> int:
    """The place of an `entry` of the agenda in the table of jumps, or -1 if it has none."""
    return int(entry) if entry < shape.jumps else -1


@inline
def _undo(x: ndarray, now: int, new: int, size: int, column: int, k: int, aux: ndarray) -> None:
    """Put back the lanes whose step was rejected."""
    for lane in range(LANES):
        for first in range(0, (1 + k) * column if aux[UNDO + lane] else 0, column):
            for i in range(first + lane, first + size, LANES):
                x[new + i] = x[now + i]


@inline
def _crawls(attempts: int, aux: ndarray, width: float) -> bool:
    return attempts % _CRAWL == 0 and 4 * aux[WISH + _least(aux[WISH:][:LANES])] < width


@inline
def _write_entry(
    tape: ndarray,
    end: int,
    x: ndarray,
    now: int,
    size: int,
    aux: ndarray,
    place: tuple[int, int, int],
) -> None:
    at = end - size - TAPE_ROWS * LANES
    for i in range(size):
        tape[at + i] = x[now + i]
    for i in range(AHEAD):
        tape[at + size + i] = aux[i]
    for lane in range(LANES):
        tape[at + size + AHEAD + lane] = aux[CHOSEN + lane]
    tape[end - 3], tape[end - 2], tape[end - 1] = place


@inline
def _store_observation(
    begin: int,
    index: int,
    shape: Shape,
    k: int,
    x: ndarray,
    now: int,
    aux: ndarray,
    results: tuple[ndarray, ndarray, ndarray],
) -> None:
    """Copy the outputs and their sensitivities, and fail a lane where one is not finite."""
    (y, dy, report), column = results, (shape.states + shape.outputs) * LANES
    for lane in range(min(LANES, len(report) - begin)):
        for output in range(shape.outputs):
            at = now + (shape.states + output) * LANES + lane
            if len(y):
                y[begin + lane, index, output] = x[at]
            if not (np.isfinite(x[at]) or aux[CAUSE + lane]):
                aux[CAUSE + lane] = control.BAD_OUTPUT
            for j in range(k):
                if len(dy):
                    dy[begin + lane, j, index, output] = x[at + (1 + j) * column]
                if not (np.isfinite(x[at + (1 + j) * column]) or aux[CAUSE + lane]):
                    aux[CAUSE + lane] = control.BAD_DERIVATIVE


@inline
def _report(begin: int, aux: ndarray, report: ndarray, strict: int) -> int:
    status = DONE
    for lane in range(min(LANES, len(report) - begin)):
        report[begin + lane, 0], report[begin + lane, 1] = aux[CAUSE + lane], aux[NOW + lane]
        if aux[CAUSE + lane] and strict:
            status = FAILED
    return status


@borrowing
def _backward(
    begin: int,
    code: ndarray,
    shape: Shape,
    theta: ndarray,
    given: tuple[ndarray, ndarray, ndarray],
    cotangents: ndarray,
    work: Work,
    tape: ndarray,
) -> None:
    """Algorithm 3 on the steps of the `tape`. Each lane's gradients go to ``work.gradient``.

    `x` holds λ for each set of `cotangents`, which is (individuals or 1, sets, times, outputs). An
    observation adds its cotangent to λ, and `dq` gathers the integral of λᵀ ∂f/∂q.
    """
    (e, w, schedule), x, q, dq, aux = given, work.x, work.q, work.dq, work.aux
    (size, column, q_column), count = _strides(shape), cotangents.shape[1]
    now, new, entry, noise_at = 0, count * column, size + TAPE_ROWS * LANES, END + 2 * size
    x[:], dq[:] = 0.0, 0.0
    fixed = address(theta), address(work.inputs), address(aux), address(q)
    _apply(code[0, SETUP], 0, fixed, fixed[:3], (0, 0, 0), work.scratch)
    for at in range(len(tape) - entry, -1, -entry):
        kind, index, jumps = int(tape[at + entry - 3]), int(tape[at + entry - 2]), at + size + AHEAD
        for i in range(AHEAD):
            aux[i] = tape[at + size + i]
        if w.shape[2]:
            _load(aux, noise_at, w, begin, int(tape[at + entry - 1]))
        if kind == OBSERVE:
            _load(aux, noise_at + w.shape[2] * LANES, e, begin, index)
            _load_cotangents(x, now + size, column, cotangents, begin, index)
        for lane in range(LANES if kind == JUMP else 0):
            aux[CHOSEN + lane] = tape[jumps + lane]
            _choose_jump(q, 0, shape.states, lane, _own_jump(tape[jumps + lane], shape))
            _load_record(aux, lane, schedule, int(tape[jumps + lane]) - shape.jumps)
        fixed = address(tape) + 8 * at, address(q) + 8 * size, address(aux), address(aux)
        first = address(x) + 8 * new, address(dq) + 8 * size, address(x) + 8 * now
        _apply(code[1, kind], count, fixed, first, (column, q_column, column), work.scratch)
        for lane in range(LANES if kind == JUMP else 0):
            _credit_jump(dq, count, size, q_column, lane, _own_jump(tape[jumps + lane], shape))
        now, new = new, now

    for j in range(count):  # λ(t0) is the cotangent of the initial state
        for i in range(size):
            dq[j * q_column + i] = x[now + j * column + i]
    fixed = address(theta), address(work.inputs), address(aux), address(aux)
    first = address(work.gradient), address(dq), address(dq)
    _apply(code[1, SETUP], count, fixed, first, (len(theta) * LANES, 0, q_column), work.scratch)


@inline
def _load_cotangents(
    x: ndarray, at: int, column: int, cotangents: ndarray, begin: int, index: int
) -> None:
    for lane in range(LANES):
        row = min(begin + lane, len(cotangents) - 1)
        for j in range(cotangents.shape[1]):
            for output in range(cotangents.shape[3]):
                x[at + j * column + output * LANES + lane] = cotangents[row, j, index, output]


@inline
def _credit_jump(dq: ndarray, count: int, size: int, q_column: int, lane: int, jump: int) -> None:
    """Move one lane's cotangents from the current jump to that `jump` of the table."""
    offset = (1 + jump) * (size + LANES)
    for j in range(count):
        for i in range(j * q_column + size + lane, j * q_column + 2 * size + LANES, LANES):
            dq[i + offset] += dq[i]
            dq[i] = 0.0


@borrowing
def _add_gradients(begin: int, found: ndarray, report: ndarray, gradient: ndarray) -> None:
    """`gradient` has a row for each individual, or else one for each block. Failures count as 0."""
    count, size = gradient.shape[1:]
    for lane in range(min(LANES, len(report) - begin)):
        row = begin + lane if len(gradient) == len(report) else begin // LANES
        for j in range(count):
            for i in range(size):
                value = 0.0 if report[begin + lane, 0] else found[(j * size + i) * LANES + lane]
                gradient[row, j, i] = value + (gradient[row, j, i] if lane else 0.0)
