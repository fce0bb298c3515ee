"""The compiled route's step control, for steps whose stages PyTorch has computed."""

import numpy as np

from ..compiler.instructions import LANES
from ..compiler.program import Place, Program
from ..interface import Options
from ..native import address, aligned, call, jit, keep
from . import control
from .assessment import Assessment, control_places
from .dependence import Dependence
from .steppers import Step
from .tolerances import UNDERFLOW
from .traced_model import TracedModel

_STATE = ("x", "new", "error", "start_slope", "end_slope")
_SENSITIVITY = ("dx", "dnew", "derror")


def compile_assessment(traced: TracedModel) -> Program:
    """The `Assessment` of a step that is given as numbers: the rows `_STATE` and `_SENSITIVITY`."""
    graph, states = traced.graph, len(traced.start)
    x, *parts = (graph.leaves(name, states) for name in _STATE)
    step = Step(parts[0], parts[1], parts[2], parts[3], lambda cotangents: graph.zero)
    assessment = Assessment(Dependence(traced.field, x), traced.observed, step)
    places = control_places(2, states)
    places |= {name: Place(0, i * states) for i, name in enumerate(_STATE)}
    places |= {name: Place(4, i * states) for i, name in enumerate(_SENSITIVITY)}
    places |= {"u": Place(1), "given": Place(1, traced.once.count)}
    places["theta"] = Place(3, shared=True)
    each = assessment.of_sensitivity(*(graph.leaves(name, states) for name in _SENSITIVITY))
    return Program(places, assessment.of_state(), each, [*_SENSITIVITY, "worst"])


class StepController:
    """Proposes and judges the steps of n individuals, each of whom has their own time and step."""

    def __init__(
        self,
        program: Program,
        theta: np.ndarray,
        inputs: np.ndarray,
        states: int,
        interval: tuple[float, float],
        options: Options,
        longest: float,
        floor: float,
    ) -> None:
        self._program, self._n = program, len(inputs)
        self._theta, self._inputs = np.ascontiguousarray(theta), _in_blocks(inputs)
        t0, self._last = interval
        self._span, self._longest = self._last - t0, longest
        self._rows = np.zeros((len(self._inputs), control.END + 2 * states * LANES))
        atol = np.broadcast_to(options.atol + UNDERFLOW, states)
        self._rows[:, -states * LANES :] = np.repeat(atol, LANES)
        first_step = min(control.FIRST_STEP * self._span, longest)
        for block in self._rows:
            control.begin(block, t0, first_step, control.MAX_FORCED_STEPS, options.rtol, floor)

    def row(self, first: int) -> np.ndarray:
        """One of the rows of `control`, for each individual."""
        return self._rows[:, first : first + LANES].flatten()[: self._n]

    def fail(self, individuals: np.ndarray, cause: int) -> None:
        """Stop the `individuals` of this mask, unless they have failed already."""
        causes = self._rows[:, control.CAUSE : control.CAUSE + LANES]
        causes[_in_blocks(individuals[:, None])[:, 0].astype(bool) & (causes == 0)] = cause

    def propose(self, end: float) -> bool:
        """Fill the rows T and H with steps towards `end`. Says whether any individual moves."""
        return _propose(self._rows, end)

    def judge(self, state: np.ndarray, sensitivities: np.ndarray) -> bool:
        """Set H to 0 where the step is rejected. Says whether all must start again, with no floor.

        `state` is (n, `_STATE`, states), and `sensitivities` (n, directions, `_SENSITIVITY`, states).
        """
        program, directions = self._program, sensitivities.shape[1]
        arrays = self._rows, _in_blocks(state), _in_blocks(sensitivities), self._inputs, self._theta
        limits = self._span, self._longest, self._last
        return _judge(*program.addresses, program.scratch, directions, *arrays, *limits)


def _in_blocks(values: np.ndarray) -> np.ndarray:
    """(n, …) as (blocks, rows, LANES). Spare lanes repeat the last individual."""
    blocks = -(-len(values) // LANES)
    padded = values[np.arange(blocks * LANES).clip(max=len(values) - 1)]
    return np.ascontiguousarray(padded.reshape(blocks, LANES, values[0].size).swapaxes(1, 2), float)


@jit
def _propose(rows: np.ndarray, end: float) -> bool:
    moving = False
    for block in rows:
        moving |= control.propose(block, end, end)[1]
    return moving


@jit
def _judge(
    of_state: int,
    of_sensitivity: int,
    spare: int,
    directions: int,
    rows: np.ndarray,
    state: np.ndarray,
    sensitivities: np.ndarray,
    inputs: np.ndarray,
    theta: np.ndarray,
    span: float,
    longest: float,
    last: float,
) -> bool:
    scratch, again = aligned(spare * LANES), False
    stride = sensitivities.strides[0] // max(directions, 1)
    for b in range(len(rows)):
        fixed = address(state[b]), address(inputs[b]), address(rows[b]), address(theta)
        call(of_state, (*fixed, address(scratch), address(scratch)))
        for j in range(directions):
            call(of_sensitivity, (*fixed, address(sensitivities[b]) + j * stride, address(scratch)))
        again |= control.judge(rows[b], False, span, longest, last, span)[2]
    keep(scratch)
    return again
