"""The integration loop: eight individuals at a time, each with its own time and step length.

It is compiled once, for all models, and calls a model's maps by address. Arrays that the maps
read are rows of ``LANES`` numbers. The adjoint keeps each step of a block on a tape and sweeps
back over it, so its memory never holds a Jacobian.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler.instructions import LANES
from ..compiler.native import address, aligned, borrowing, call, inline, jit, keep
from ..compiler.threads import lead, stop, take
from . import control
from .control import AHEAD, CAUSE, CHOSEN, DUE, END, MIDDLE, NOW, ROOT, UNDO, WISH

SETUP, EXPLICIT, IMPLICIT, JUMP, OBSERVE = range(5)
TAPE_ROWS = 6  # of an entry after its state: four controls, each lane's jump, and where it belongs
DONE, FAILED, NEEDS_IMPLICIT = range(3)
UNAVAILABLE = -1  # in place of an address; 0 means not compiled yet


class Shape(NamedTuple):
    states: int
    outputs: int
    rows: int
    live: int
    jumps: int
    scratch: int
    give_up: int  # stop at the first failure
    fewest_steps: int  # from t0 to the last time
    most_steps: int


@inline
def _apply(code: Any, count: int, fixed: Any, first: Any, stride: Any, scratch: int) -> None:
    """A map's value, then its derivative `count` times. Strides are in numbers."""
    x, q, aux, out = fixed
    call(code[0], (x, q, aux, out, x, x, x, scratch))
    for j in range(count):
        dx, dq = first[0] + 8 * j * stride[0], first[1] + 8 * j * stride[1]
        call(code[1], (x, q, aux, out, dx, dq, first[2] + 8 * j * stride[2], scratch))


@inline
def _load(target: np.ndarray, at: int, source: np.ndarray, first: int, index: int) -> None:
    """``source[individual, index]`` as rows. Spare lanes repeat the last individual."""
    for row in range(source.shape[2]):
        for lane in range(LANES):
            target[at + row * LANES + lane] = source[min(first + lane, len(source) - 1), index, row]


@inline
def _choose_jump(q: np.ndarray, at: int, states: int, lane: int, jump: int) -> None:
    """Copy one lane's `jump` from the table to the current one; -1 is no jump."""
    for row in range(1 + states):
        here = at + (states + row) * LANES + lane
        q[here] = q[here + (1 + jump) * (1 + states) * LANES] if jump >= 0 else 0.0


@inline
def _least(row: np.ndarray) -> int:
    """``argmin``, which in Numba would allocate."""
    found = 0
    for i in range(len(row)):
        found = i if row[i] < row[found] else found
    return found


@jit
def run(board: Any, first: int, last: int, *arguments: Any) -> int:
    return lead(_blocks, board, first, last, arguments)


@jit
def _blocks(
    board: Any, code: Any, sizes: Any, settings: Any, theta: Any, directions: Any,
    inputs: Any, times: Any, pieces: Any, e: Any, w: Any, tapes: Any, lengths: Any, report: Any,
    y: Any, dy: Any, weights: Any, gradient: Any,
) -> None:  # fmt: skip
    """Solve blocks, filling whichever of `y`, `dy` and `gradient` is not empty.

    `code` is (forward or adjoint, map, phase), and `settings` is t0, rtol, the floor of depots and
    each state's atol. `report` gets the cause and time of each individual's failure. A block with
    an entry in `lengths` has been solved, and is solved again only if its steps did not fit on its
    row of `tapes`.
    """
    shape = Shape(
        sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6], sizes[7], sizes[8]
    )
    d, columns = shape.states, max(len(directions), weights.shape[1])
    work = (
        aligned(2 * (1 + columns) * (d + shape.outputs) * LANES),
        aligned((d + shape.rows) * LANES),
        aligned(columns * (d + shape.live) * LANES),
        aligned(END + (2 * d + w.shape[2] + e.shape[2]) * LANES),
        aligned(inputs.shape[2] * LANES),
        aligned(shape.scratch * LANES),
        np.empty((LANES, shape.jumps + 1)),
        aligned(weights.shape[1] * len(theta) * LANES),
    )
    spare = np.empty(1024 * (d + TAPE_ROWS) * LANES if len(gradient) else 0)
    block = take(board)
    while block >= 0:
        begin, tape, length, status = block * LANES, tapes[block], lengths[block], DONE
        design = begin // (len(inputs) // len(times))
        _load(work[4], 0, inputs, begin, 0)
        floor = settings[2]
        while not length or (len(gradient) and length > len(tape)):
            if len(gradient):
                tape = spare = spare if length <= len(spare) else np.empty(2 * length)
            status, length = _forward(
                begin, code[0], shape, settings, floor, theta, directions, times[design],
                pieces[design], e, w, y, dy, report, work, tape,
            )  # fmt: skip
            floor = floor if length else 0.0
        lengths[block] = 0 if status else length
        if status != DONE:
            stop(board, status)
        elif len(gradient):
            _backward(
                begin, code, shape, theta, e, w, weights, gradient, report, work, tape[:length]
            )
        block = take(board)
    keep(work)


@borrowing
def _forward(
    begin: int, code: Any, shape: Any, settings: Any, floor: float, theta: Any, directions: Any,
    times: Any, pieces: Any, e: Any, w: Any, y: Any, dy: Any, report: Any, work: Any, tape: Any,
) -> tuple[int, int]:  # fmt: skip
    """A status and the length of the tape, which is 0 if the block must do without its `floor`."""
    x, q, dq, aux, inputs, scratch, agenda = work[:7]
    d, k, t0, span = shape.states, len(directions), settings[0], times[-1] - settings[0]
    size, one, q_size = d * LANES, (d + shape.outputs) * LANES, (d + shape.live) * LANES
    now, new, entry, length = 0, (1 + k) * one, size + TAPE_ROWS * LANES, 0
    noise = END + 2 * size
    lanes = min(LANES, len(report) - begin)
    longest = span / shape.fewest_steps

    fixed = address(theta), address(inputs), address(aux), address(q)
    first = address(directions), address(dq), address(dq)
    _apply(code[SETUP], k, fixed, first, (len(theta), 0, q_size), address(scratch))
    for i in range(size):
        x[i], aux[END + i], aux[END + size + i] = q[i], 0.0, settings[3 + i // LANES]
        for j in range(k):
            x[(1 + j) * one + i] = dq[j * q_size + i]

    t, failed, due, jump = aux[NOW:], aux[CAUSE:], aux[DUE:], aux[CHOSEN:]
    control.begin(aux, t0, min(0.02 * span, longest), shape.most_steps, settings[1], floor)
    for lane in range(LANES):
        agenda[lane, -1] = np.inf
        for j in range(shape.jumps):
            agenda[lane, j] = q[size + (1 + j) * (1 + d) * LANES + lane]
            if not agenda[lane, j] >= t0:
                failed[lane] = control.EARLY_JUMP
        due[lane] = agenda[lane, _least(agenda[lane])]
        for i in range(d):
            if not np.isfinite(x[i * LANES + lane]):
                failed[lane] = control.BAD_START

    method, evidence, attempts = EXPLICIT, 0, 0
    index, piece, passed, opened, loaded = 0, 0, 0, t0, -1
    width = end = t0
    while index < len(times):
        if loaded != passed:
            width, loaded = (times[index] - opened) / pieces[index], passed
            end = times[index] - (pieces[index] - 1 - piece) * width
            if w.shape[2]:
                _load(aux, noise, w, begin, passed)
                aux[MIDDLE:ROOT], aux[ROOT:AHEAD] = end - width / 2, 1 / np.sqrt(width or np.inf)
        jumping, moving = control.propose(aux, end, times[index])
        kind = JUMP if jumping else method if moving else OBSERVE

        if kind == JUMP:
            for lane in range(LANES):
                j = _least(agenda[lane]) if jump[lane] else -1
                jump[lane], agenda[lane, j] = j, np.inf
                due[lane] = agenda[lane, _least(agenda[lane])]
                _choose_jump(q, 0, d, lane, j)
                for column in range(k):
                    _choose_jump(dq, column * q_size, d, lane, j)
        elif kind == OBSERVE:
            piece += 1
            if piece < pieces[index]:
                passed += 1
                continue
            _load(aux, noise + w.shape[2] * LANES, e, begin, index)

        fixed = address(x) + 8 * now, address(q) + 8 * size, address(aux), address(x) + 8 * new
        first = fixed[0] + 8 * one, address(dq) + 8 * size, fixed[3] + 8 * one
        _apply(code[kind], k, fixed, first, (one, q_size, one), address(scratch))

        if kind == method:
            implicit = method == IMPLICIT
            undone, stiff, again = control.judge(aux, implicit, span, longest, times[-1], width)
            if again:
                return DONE, 0
            for lane in range(LANES if undone else 0):
                for column in range(0, (1 + k) * one if aux[UNDO + lane] else 0, one):
                    for i in range(column + lane, column + size, LANES):
                        x[new + i] = x[now + i]
            attempts += 1
            evidence = evidence + 3 if stiff == (method == EXPLICIT) else max(evidence - 1, 0)
            crawling = attempts % 5000 == 0 and 4 * aux[WISH + _least(aux[WISH:][:LANES])] < width
            if evidence > 30 or (method == EXPLICIT and crawling):
                if code[IMPLICIT, 0] == 0:
                    return NEEDS_IMPLICIT, 1
                if code[IMPLICIT, 0] != UNAVAILABLE:
                    method, evidence = EXPLICIT + IMPLICIT - method, 0

        length += entry
        if length <= len(tape):
            at = length - entry
            for i in range(size):
                tape[at + i] = x[now + i]
            for i in range(AHEAD):
                tape[at + size + i] = aux[i]
            for lane in range(LANES):
                tape[at + size + AHEAD + lane] = jump[lane]
            tape[length - 3], tape[length - 2], tape[length - 1] = kind, index, passed
        now, new = new, now

        if kind == OBSERVE:
            for lane in range(lanes):
                for o in range(shape.outputs):
                    at = now + size + o * LANES + lane
                    if len(y):
                        y[begin + lane, index, o] = x[at]
                    if not (np.isfinite(x[at]) or failed[lane]):
                        failed[lane] = control.BAD_OUTPUT
                    for j in range(k):
                        if len(dy):
                            dy[begin + lane, j, index, o] = x[at + (1 + j) * one]
                        if not (np.isfinite(x[at + (1 + j) * one]) or failed[lane]):
                            failed[lane] = control.BAD_DERIVATIVE
            index, piece, passed, opened = index + 1, 0, passed + 1, times[index]

    status = DONE
    for lane in range(lanes):
        report[begin + lane, 0], report[begin + lane, 1] = failed[lane], t[lane]
        if failed[lane] and shape.give_up:
            status = FAILED
    return status, length


@borrowing
def _backward(
    begin: int, code: Any, shape: Any, theta: Any, e: Any, w: Any, weights: Any, gradient: Any,
    report: Any, work: Any, tape: Any,
) -> None:  # fmt: skip
    """`gradient` has a row for each individual, or else one for each block."""
    x, q, dq, aux, inputs, scratch = work[:6]
    d, count = shape.states, weights.shape[1]
    size, one, q_size = d * LANES, (d + shape.outputs) * LANES, (d + shape.live) * LANES
    now, new, entry, noise = 0, count * one, size + TAPE_ROWS * LANES, END + 2 * size
    x[:], dq[:] = 0.0, 0.0
    fixed = address(theta), address(inputs), address(aux), address(q)
    _apply(code[0, SETUP], 0, fixed, fixed[:3], (0, 0, 0), address(scratch))
    for at in range(len(tape) - entry, -1, -entry):
        kind, index = int(tape[at + entry - 3]), int(tape[at + entry - 2])
        for i in range(AHEAD):
            aux[i] = tape[at + size + i]
        if w.shape[2]:
            _load(aux, noise, w, begin, int(tape[at + entry - 1]))
        if kind == OBSERVE:
            _load(aux, noise + w.shape[2] * LANES, e, begin, index)
            for lane in range(LANES):
                row = min(begin + lane, len(weights) - 1)
                for j in range(count):
                    for o in range(shape.outputs):
                        x[now + j * one + size + o * LANES + lane] = weights[row, j, index, o]
        for lane in range(LANES if kind == JUMP else 0):
            _choose_jump(q, 0, d, lane, int(tape[at + size + AHEAD + lane]))
        fixed = address(tape) + 8 * at, address(q) + 8 * size, address(aux), address(aux)
        first = address(x) + 8 * new, address(dq) + 8 * size, address(x) + 8 * now
        _apply(code[1, kind], count, fixed, first, (one, q_size, one), address(scratch))
        for lane in range(LANES if kind == JUMP else 0):
            offset = (1 + int(tape[at + size + AHEAD + lane])) * (1 + d) * LANES
            for j in range(count):
                for i in range(j * q_size + size + lane, j * q_size + 2 * size + LANES, LANES):
                    dq[i + offset] += dq[i]
                    dq[i] = 0.0
        now, new = new, now

    for j in range(count):
        for i in range(size):
            dq[j * q_size + i] = x[now + j * one + i]
    found = work[7]
    fixed = address(theta), address(inputs), address(aux), address(aux)
    first = address(found), address(dq), address(dq)
    _apply(code[1, SETUP], count, fixed, first, (len(theta) * LANES, 0, q_size), address(scratch))
    for lane in range(min(LANES, len(report) - begin)):
        row = begin + lane if len(gradient) == len(report) else begin // LANES
        for j in range(count):
            for i in range(len(theta)):
                value = (
                    0.0 if report[begin + lane, 0] else found[(j * len(theta) + i) * LANES + lane]
                )
                gradient[row, j, i] = value + (gradient[row, j, i] if lane else 0.0)
