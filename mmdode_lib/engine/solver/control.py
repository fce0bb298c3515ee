"""Choose each lane's step, and judge it afterwards.

Both loops work on rows of one array and have no branches, so that they compile to vector code.
"""

import numpy as np

from ..compiler.instructions import LANES
from ..native import borrowing, inline

# The maps read and write the first rows by these names. The rest is the driver's own.
CONTROLS = "t h middle root ahead rtol floor ratio stiffness worst cut again".split()
_ROWS = range(0, 22 * LANES, LANES)
T, H, MIDDLE, ROOT, AHEAD, RTOL, FLOOR, RATIO, STIFFNESS, WORST, CUT, AGAIN = _ROWS[:12]
NOW, WISH, CAP, TARGET, STEPS, CAUSE, DUE, CHOSEN, UNDO, END = _ROWS[12:]

BAD_START, STALLED, TOO_MANY_STEPS, EARLY_JUMP, BAD_OUTPUT, BAD_DERIVATIVE = range(1, 7)
NO_STEADY_STATE = 7
MOST_PERIODS = 5000  # on the way to a steady state; enough for a half-life of 250 of them
FIRST_STEP = 0.02  # of the span; a poor guess costs a few rejections
MAX_STEPS = 100_000
MAX_FORCED_STEPS = 1_000_000  # an input sets its own pace: a century of days needs this many


@inline
def _rough_power(x: float, exponent: float) -> float:
    """Within 8%, from the bits of a float, which are nearly its logarithm. NaN counts as huge."""
    bits, one = np.float64(x).view(np.int64) & (2**63 - 1), 1023 << 52
    return np.int64(one + np.int64(exponent * (bits - one))).view(np.float64)


@borrowing
def begin(
    rows: np.ndarray, t0: float, first_step: float, most_steps: int, rtol: float, floor: float
) -> None:
    """Put each lane at `t0`, with no jump due. `floor` is that of depots, as in `tolerances`."""
    for lane in range(LANES):
        rows[NOW + lane], rows[WISH + lane], rows[CAP + lane] = t0, first_step, np.inf
        rows[RTOL + lane], rows[FLOOR + lane], rows[DUE + lane] = rtol, floor, np.inf
        rows[CAUSE + lane], rows[STEPS + lane] = 0.0, most_steps


@borrowing
def propose(rows: np.ndarray, end: float, observation: float) -> tuple[bool, bool]:
    """Aim each lane at `end` or its next jump. Says if any has a jump due, and if any moves."""
    jumping = moving = 0
    for lane in range(LANES):
        t, wish, due = rows[NOW + lane], rows[WISH + lane], rows[DUE + lane]
        alive, target = rows[CAUSE + lane] == 0, due if due < end else end
        gap = target - t if alive else 0.0
        step = wish if wish < 0.5 * gap else 0.5 * gap
        step = gap if gap <= 1.05 * wish else step
        step = step if step < rows[CAP + lane] else rows[CAP + lane]
        rows[T + lane], rows[H + lane], rows[TARGET + lane] = t, step, target
        rows[WORST + lane], rows[AHEAD + lane] = 0.0, observation - t + 1e-200
        now = (due - t <= 1e-15 * abs(t)) & alive  # 3 · 0.1 is not later than 0.3
        rows[CHOSEN + lane] = 1.0 * now
        jumping += now
        moving += step > 0
    return jumping > 0, moving > 0


@borrowing
def judge(
    rows: np.ndarray, implicit: bool, span: float, longest: float, last: float, width: float
) -> tuple[bool, bool, bool]:
    """Accept or reject each step. A step that meets a kink is tried again, up to the kink.

    `last` is the last time of all, and `width` the distance between two stops. Returns whether any
    lane must be put back, whether any looks stiff, and whether any must start again.
    """
    undone = stiff = again = 0
    for lane in range(LANES):
        t, step, wish = rows[NOW + lane], rows[H + lane], rows[WISH + lane]
        ratio, worst, target = rows[RATIO + lane], rows[WORST + lane], rows[TARGET + lane]
        cause, reach, moved = rows[CAUSE + lane], rows[STIFFNESS + lane], step > 0
        quiet = (ratio == 0) & (worst == 0)
        is_cut = moved & (rows[CUT + lane] < 1)
        # Sensitivities may be singular at a point.
        excused = (step <= 1e-12 * (span + abs(t))) & (ratio <= 1)
        cause = BAD_DERIVATIVE if moved & excused & (worst != worst) else cause
        ratio = ratio if excused | (ratio >= worst) | (ratio != ratio) else worst
        accepted, arrived = moved & (ratio <= 1) & (not is_cut), step >= target - t

        factor = 0.9 * _rough_power(ratio, -0.25 if implicit else -0.2)
        factor = factor if factor > 0.1 else 0.1
        new = step * (factor if factor < 8.0 else 8.0)
        new = wish if (not moved) | (accepted & (factor >= 1) & (wish > new)) else new
        new = longest if accepted & (new > longest) else new
        # The error of a step that is cut is the kink's. Halving guards against a misleading trial.
        cap = rows[CUT + lane] * step if is_cut else np.inf
        new = (cap if cap > 0.5 * wish else 0.5 * wish) if is_cut else new
        later = target if arrived else t + step
        t = later if accepted else t

        counted = moved & (not (accepted & arrived))
        steps = rows[STEPS + lane] - (1.0 if counted else 0.0)
        cause = TOO_MANY_STEPS if counted & (steps < 0) else cause
        cause = STALLED if counted & (new < 1e-15 * abs(t) + 1e-40 * span) else cause
        undo = (not accepted) & (moved | (not quiet))
        rows[NOW + lane], rows[WISH + lane], rows[H + lane] = t, new, step if accepted else 0.0
        rows[STEPS + lane], rows[CAUSE + lane], rows[UNDO + lane] = steps, cause, 1.0 * undo
        rows[CAP + lane] = cap
        held_back = (reach > 1.5) & (300 * step < last - t) & (4 * step < width)
        undone += undo
        stiff += accepted & ((reach * new > step) if implicit else held_back)
        again += moved & (rows[AGAIN + lane] > 0)
    return undone > 0, stiff > 0, again > 0
