"""The integration loop: eight individuals at a time, each with its own time and step length.

It is compiled once, for all models, and calls a model's maps by address. Arrays that the maps
read are rows of ``LANES`` numbers. The adjoint keeps each accepted step of one block as a
checkpoint and sweeps back over them, so its memory never holds a Jacobian.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler.instructions import LANES
from ..compiler.native import address, aligned, call, inline, jit, keep
from ..compiler.threads import lead, stop, take

SETUP, EXPLICIT, IMPLICIT, JUMP, OBSERVE = range(5)
CONTROLS = ("t", "h", "ahead", "rtol", "ratio", "stiffness", "worst")
_T, _H, _AHEAD, _RTOL, _RATIO, _STIFFNESS, _WORST, _PEAK = range(0, 8 * LANES, LANES)
DONE, FAILED, NEEDS_IMPLICIT = range(3)
BAD_START, STALLED, TOO_MANY_STEPS, EARLY_JUMP, BAD_OUTPUT, BAD_DERIVATIVE = range(1, 7)
MAX_STEPS = 100_000
UNAVAILABLE = -1  # in place of an address; 0 means not compiled yet


class Shape(NamedTuple):
    states: int
    outputs: int
    rows: int
    live: int
    jumps: int
    scratch: int
    give_up: int  # stop at the first failure
    autonomous: int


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
def _rough_power(x: float, exponent: float) -> float:
    """Within 8%, from the bits of a float, which are nearly its logarithm. NaN counts as huge."""
    bits, one = np.float64(x).view(np.int64) & (2**63 - 1), 1023 << 52
    return np.int64(one + np.int64(exponent * (bits - one))).view(np.float64)


@inline
def _choose_jump(q: np.ndarray, at: int, states: int, lane: int, jump: int) -> None:
    """Copy one lane's `jump` from the table to the current one; -1 is no jump."""
    for row in range(1 + states):
        here = at + (states + row) * LANES + lane
        q[here] = q[here + (1 + jump) * (1 + states) * LANES] if jump >= 0 else 0.0


@jit
def run(board: Any, first: int, last: int, *arguments: Any) -> int:
    return lead(_blocks, board, first, last, arguments)


@jit
def _blocks(
    board: Any, code: Any, sizes: Any, settings: Any, theta: Any, directions: Any,
    inputs: Any, times: Any, pieces: Any, e: Any, w: Any, weights: Any,
    y: Any, dy: Any, gradient: Any, report: Any,
) -> None:  # fmt: skip
    """Solve blocks, filling whichever of `y`, `dy` and `gradient` is not empty.

    `code` is (forward or adjoint, map, phase), and `settings` is t0, rtol and each state's atol.
    `report` gets the cause and time of each individual's failure.
    """
    shape = Shape(sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5], sizes[6], sizes[7])
    d, columns = shape.states, max(len(directions), weights.shape[1])
    work = (
        aligned(2 * (1 + columns) * (d + shape.outputs) * LANES),
        aligned((d + shape.rows) * LANES),
        aligned(columns * (d + shape.live) * LANES),
        aligned(_PEAK + (2 * d + w.shape[2] + e.shape[2]) * LANES),
        aligned(inputs.shape[2] * LANES),
        aligned(shape.scratch * LANES),
    )
    tape = aligned(64 * (d + 4) * LANES if len(gradient) else 0)
    block = take(board)
    while block >= 0:
        begin = block * LANES
        design = begin // (len(inputs) // len(times))
        _load(work[4], 0, inputs, begin, 0)
        status, tape, length = _forward(
            begin, code[0], shape, settings, theta, directions, times[design], pieces[design],
            e, w, y, dy, report, work, tape,
        )  # fmt: skip
        if status != DONE:
            stop(board, status)
        elif len(gradient):
            _backward(
                begin, code[1], shape, theta, e, w, weights, gradient, report, work, tape, length
            )
        block = take(board)


@jit
def _forward(
    begin: int, code: Any, shape: Any, settings: Any, theta: Any, directions: Any, times: Any,
    pieces: Any, e: Any, w: Any, y: Any, dy: Any, report: Any, work: Any, tape: Any,
) -> tuple[int, np.ndarray, int]:  # fmt: skip
    x, q, dq, aux, inputs, scratch = work
    d, k, t0, span = shape.states, len(directions), settings[0], times[-1] - settings[0]
    size, one, q_size = d * LANES, (d + shape.outputs) * LANES, (d + shape.live) * LANES
    now, new, entry, length = 0, (1 + k) * one, size + 4 * LANES, 0
    noise = _PEAK + 2 * size
    lanes = min(LANES, len(report) - begin)
    longest = span if shape.autonomous else span / 32  # so as not to step over a forcing pulse

    fixed = address(theta), address(inputs), address(aux), address(q)
    first = address(directions), address(dq), address(dq)
    _apply(code[SETUP], k, fixed, first, (len(theta), 0, q_size), address(scratch))
    for i in range(size):
        x[i], aux[_PEAK + i], aux[_PEAK + size + i] = q[i], 0.0, settings[2 + i // LANES]
        for j in range(k):
            x[(1 + j) * one + i] = dq[j * q_size + i]

    local = np.zeros((7, LANES))
    t, h, target, steps, failed, due, jump = (
        local[0], local[1], local[2], local[3], local[4], local[5], local[6],
    )  # fmt: skip
    agenda = np.full((LANES, shape.jumps + 1), np.inf)
    for lane in range(LANES):
        t[lane], h[lane] = t0, 0.02 * span
        aux[_RTOL + lane] = settings[1]
        for j in range(shape.jumps):
            agenda[lane, j] = q[size + (1 + j) * (1 + d) * LANES + lane]
            if not agenda[lane, j] >= t0:
                failed[lane] = EARLY_JUMP
        due[lane] = agenda[lane].min() if shape.jumps else np.inf
        for i in range(d):
            if not np.isfinite(x[i * LANES + lane]):
                failed[lane] = BAD_START

    method, evidence, attempts = EXPLICIT, 0, 0
    index, piece, passed, opened = 0, 0, 0, t0
    if w.shape[2]:
        _load(aux, noise, w, begin, 0)
    while index < len(times):
        width = (times[index] - opened) / pieces[index]
        end = times[index] - (pieces[index] - 1 - piece) * width
        jumping = moving = False
        for lane in range(LANES):
            jumping |= due[lane] <= t[lane] and not failed[lane]
            target[lane] = min(end, due[lane])
            gap = 0.0 if failed[lane] else target[lane] - t[lane]
            step = gap if gap <= 1.05 * h[lane] else min(h[lane], gap / 2)
            aux[_T + lane], aux[_H + lane], aux[_WORST + lane] = t[lane], step, 0.0
            aux[_AHEAD + lane] = times[index] - t[lane] + 1e-200
            moving |= step > 0
        kind = JUMP if jumping else method if moving else OBSERVE

        if kind == JUMP:
            for lane in range(LANES):
                j = (
                    int(np.argmin(agenda[lane]))
                    if due[lane] <= t[lane] and not failed[lane]
                    else -1
                )
                jump[lane], agenda[lane, j] = j, np.inf
                due[lane] = agenda[lane].min()
                _choose_jump(q, 0, d, lane, j)
                for column in range(k):
                    _choose_jump(dq, column * q_size, d, lane, j)
        elif kind == OBSERVE:
            piece += 1
            if piece < pieces[index]:
                passed += 1
                _load(aux, noise, w, begin, passed)
                continue
            _load(aux, noise + w.shape[2] * LANES, e, begin, index)

        fixed = address(x) + 8 * now, address(q) + 8 * size, address(aux), address(x) + 8 * new
        first = fixed[0] + 8 * one, address(dq) + 8 * size, fixed[3] + 8 * one
        _apply(code[kind], k, fixed, first, (one, q_size, one), address(scratch))

        if kind == method:
            stiff = False
            for lane in range(LANES):
                step, ratio, worst = aux[_H + lane], aux[_RATIO + lane], aux[_WORST + lane]
                if step == 0 and ratio == 0 and worst == 0:
                    continue
                if step > 0 and (h[lane] > 1e-12 * span or not ratio <= 1):
                    ratio = ratio if ratio >= worst or ratio != ratio else worst
                elif step > 0 and worst != worst:
                    failed[lane] = BAD_DERIVATIVE
                factor = 0.9 * _rough_power(ratio, -0.2 if method == EXPLICIT else -0.25)
                factor = min(factor, 8.0) if factor > 0.1 else 0.1
                arrived = step >= target[lane] - t[lane]
                if step > 0 and ratio <= 1:
                    t[lane] = target[lane] if arrived else t[lane] + step
                    h[lane] = min(max(step * factor, h[lane] if factor >= 1 else 0.0), longest)
                    reach = aux[_STIFFNESS + lane]
                    if method == IMPLICIT:
                        stiff |= reach * h[lane] > step
                    else:
                        stiff |= (
                            reach > 1.5 and 300 * step < times[-1] - t[lane] and 4 * step < width
                        )
                else:
                    h[lane] = step * factor if step > 0 else h[lane]
                    aux[_H + lane], arrived = 0.0, step == 0
                    for column in range(0, (1 + k) * one, one):
                        for i in range(column + lane, column + size, LANES):
                            x[new + i] = x[now + i]
                if not arrived:
                    steps[lane] += 1
                    if h[lane] < 1e-15 * abs(t[lane]) + 1e-40 * span:
                        failed[lane] = STALLED
                    elif steps[lane] > MAX_STEPS:
                        failed[lane] = TOO_MANY_STEPS
            attempts += 1
            evidence = evidence + 3 if stiff == (method == EXPLICIT) else max(evidence - 1, 0)
            if evidence > 30 or (
                method == EXPLICIT and attempts % 5000 == 0 and 4 * h.min() < width
            ):
                if code[IMPLICIT, 0] == 0:
                    return NEEDS_IMPLICIT, tape, 0
                if code[IMPLICIT, 0] != UNAVAILABLE:
                    method, evidence = EXPLICIT + IMPLICIT - method, 0

        if len(tape):
            if (length + 1) * entry > len(tape):
                longer = aligned(2 * len(tape))
                for i in range(len(tape)):
                    longer[i] = tape[i]
                tape = longer
            at = length * entry
            for i in range(size):
                tape[at + i] = x[now + i]
            for lane in range(LANES):
                tape[at + size + lane] = aux[_T + lane]
                tape[at + size + LANES + lane] = aux[_H + lane]
                tape[at + size + 2 * LANES + lane] = jump[lane]
            tape[at + entry - 3], tape[at + entry - 2], tape[at + entry - 1] = kind, index, passed
            length += 1
        now, new = new, now

        if kind == OBSERVE:
            for lane in range(lanes if len(y) else 0):
                for o in range(shape.outputs):
                    at = now + size + o * LANES + lane
                    y[begin + lane, index, o] = x[at]
                    if not (np.isfinite(x[at]) or failed[lane]):
                        failed[lane] = BAD_OUTPUT
                    for j in range(k):
                        dy[begin + lane, j, index, o] = x[at + (1 + j) * one]
                        if not (np.isfinite(x[at + (1 + j) * one]) or failed[lane]):
                            failed[lane] = BAD_DERIVATIVE
            index, piece, passed, opened = index + 1, 0, passed + 1, times[index]
            if w.shape[2] and index < len(times):
                _load(aux, noise, w, begin, passed)

    status = DONE
    for lane in range(lanes):
        report[begin + lane, 0], report[begin + lane, 1] = failed[lane], t[lane]
        if failed[lane] and shape.give_up:
            status = FAILED
    keep(work)
    return status, tape, length


@jit
def _backward(
    begin: int, code: Any, shape: Any, theta: Any, e: Any, w: Any, weights: Any, gradient: Any,
    report: Any, work: Any, tape: Any, length: int,
) -> None:  # fmt: skip
    """`gradient` has a row for each individual, or else one for each block."""
    x, q, dq, aux, inputs, scratch = work
    d, count = shape.states, weights.shape[1]
    size, one, q_size = d * LANES, (d + shape.outputs) * LANES, (d + shape.live) * LANES
    now, new, entry, noise = 0, count * one, size + 4 * LANES, _PEAK + 2 * size
    x[:], dq[:] = 0.0, 0.0
    for at in range((length - 1) * entry, -1, -entry):
        kind, index = int(tape[at + entry - 3]), int(tape[at + entry - 2])
        for i in range(2 * LANES):
            aux[_T + i] = tape[at + size + i]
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
            _choose_jump(q, 0, d, lane, int(tape[at + size + 2 * LANES + lane]))
        fixed = address(tape) + 8 * at, address(q) + 8 * size, address(aux), address(aux)
        first = address(x) + 8 * new, address(dq) + 8 * size, address(x) + 8 * now
        _apply(code[kind], count, fixed, first, (one, q_size, one), address(scratch))
        for lane in range(LANES if kind == JUMP else 0):
            offset = (1 + int(tape[at + size + 2 * LANES + lane])) * (1 + d) * LANES
            for j in range(count):
                for i in range(j * q_size + size + lane, j * q_size + 2 * size + LANES, LANES):
                    dq[i + offset] += dq[i]
                    dq[i] = 0.0
        now, new = new, now

    for j in range(count):
        for i in range(size):
            dq[j * q_size + i] = x[now + j * one + i]
    found = aligned(count * len(theta) * LANES)
    fixed = address(theta), address(inputs), address(aux), address(aux)
    first = address(found), address(dq), address(dq)
    _apply(code[SETUP], count, fixed, first, (len(theta) * LANES, 0, q_size), address(scratch))
    for lane in range(min(LANES, len(report) - begin)):
        row = begin + lane if len(gradient) == len(report) else begin // LANES
        for j in range(count):
            for i in range(len(theta)):
                value = (
                    0.0 if report[begin + lane, 0] else found[(j * len(theta) + i) * LANES + lane]
                )
                gradient[row, j, i] = value + (gradient[row, j, i] if lane else 0.0)
    keep(work)
    keep(tape)
