"""The PyTorch route, for non-stiff ODEs that cannot be compiled.

PyTorch computes the stages of the explicit method. The steps are chosen as on the compiled route,
for each individual on their own.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...errors import SolverError
from ..compiler.graph import ancestors, dependents
from ..interface import Batch, Options, Pullback
from ..torch_state import running_user_code
from . import control
from .cohort import Cohort
from .controller import StepController, compile_assessment
from .integrator import Integrator, generic_direction, normalised, raise_failure
from .steppers import tsit5_error, tsit5_stages
from .tolerances import EXTINCT, FLOOR
from .traced_model import TracedModel

MAX_STEPS = 10_000  # between two observations
_CHECKPOINT_EVERY = 16  # steps
_CHUNK = 1024  # individuals in one cohort
_SCANNED_TIMES = 2**13


class _Stretch(NamedTuple):
    """A few steps that the adjoint takes again, and the observation that follows them, if any."""

    start: Tensor  # the states, without sensitivities
    steps: list[tuple[Tensor, Tensor]]  # t and h of each individual; h is 0 where it was rejected
    observation: int | None


class _Solution(NamedTuple):
    observed: Tensor  # (individuals, 1 + directions, times, outputs)
    report: np.ndarray  # (individuals, 2): the cause of a failure or 0, and its time
    stretches: list[_Stretch]


class _Pullback(NamedTuple):
    solved: list[tuple[slice, Cohort, _Solution]]
    active: np.ndarray

    def __call__(self, cotangents: np.ndarray) -> np.ndarray:
        total = np.zeros(len(self.active))
        for rows, cohort, solution in self.solved:
            with running_user_code(cohort.theta.device):
                total += _gradient(cohort, solution, cohort.theta.new_tensor(cotangents[rows]))
        return total * self.active

    def jacobian(self) -> np.ndarray:
        raise NotImplementedError("PyTorch's adjoint sums over individuals.")


class TorchIntegrator(Integrator):
    adjoint_cost, has_adjoint_jacobian = 2, False

    def __init__(self, traced: TracedModel, active: np.ndarray) -> None:
        if traced.events or traced.wiener:
            of_events = "`jumps`" if traced.jumps else "A dose or a covariate that changes"
            needy = "`diffusion`" if traced.wiener else of_events
            raise ValueError(
                f"{needy} needs the compiled solver, "
                f"which cannot take this model: {traced.obstacle}."
            )
        self._traced, self._active = traced, active
        self._assessment = compile_assessment(traced)
        order = ancestors(traced.field)
        timed = dependents(order, [traced.graph.leaf("t")])
        self._hides_an_input = any(node.op == "opaque" for node in timed)

    def jvp(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        unit, scale = normalised(directions, theta)
        found = self._observe(theta, batch, unit, options)[0]
        return found[:, 0].copy(), found[:, 1:] * (1.0 if scale is None else scale)

    def vjp(self, theta: np.ndarray, batch: Batch, options: Options) -> tuple[np.ndarray, Pullback]:
        direction = generic_direction(theta) * self._active
        found, solved = self._observe(theta, batch, direction, options)
        return found[:, 0].copy(), _Pullback(solved, self._active)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float64, device=self._traced.device)

    def _observe(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, list[tuple[slice, Cohort, _Solution]]]:
        n, outputs, solved = len(batch.inputs), len(self._traced.observed), []
        found = np.zeros((n, 1 + len(directions), batch.times.shape[1], outputs))
        report = np.zeros((n, 2))
        for rows, times in _cohorts(batch):
            with running_user_code(self._traced.device), torch.no_grad():
                arrays = theta, directions, batch.inputs[rows, 0], batch.e[rows], times
                cohort = Cohort(self._traced, *map(self._tensor, arrays))
                longest = self._longest_step(cohort, options)
                solution = self._integrate(cohort, options, longest, FLOOR)
            found[rows], report[rows] = solution.observed.cpu().numpy(), solution.report
            solved.append((rows, cohort, solution))
            if options.strict:
                raise_failure(report)
        failed = report[:, 0] > 0
        found[failed, 0], found[failed, 1:] = np.nan, 0.0
        return found, solved

    def _longest_step(self, cohort: Cohort, options: Options) -> float:
        t0, last = self._traced.equations.t0, float(cohort.times[-1])
        steps = max(self._traced.fewest_steps, options.fewest_steps)
        if self._hides_an_input:
            steps = max(steps, _steps_to_resolve_input(cohort, t0, last))
        return (last - t0) / steps

    def _integrate(
        self, cohort: Cohort, options: Options, longest: float, floor: float
    ) -> _Solution:
        z, t0 = cohort.start(), self._traced.equations.t0
        controller = StepController(
            self._assessment,
            cohort.theta.cpu().numpy(),
            cohort.inputs.cpu().numpy(),
            z.shape[2],
            (t0, float(cohort.times[-1])),
            options,
            longest,
            floor,
        )
        controller.fail(_not_finite(z[:1]), control.BAD_START)
        rate = cohort.rate(z.new_full((z.shape[1], 1), t0), z)
        observed, stretches = [], []
        for index, end in enumerate(cohort.times.tolist()):
            start, steps, attempts = z[:1].clone(), [], 0
            while controller.propose(end) and not (options.strict and _any_failed(controller)):
                t, h = (
                    self._tensor(controller.row(row))[:, None] for row in (control.T, control.H)
                )
                new, new_rate, again = _attempt(cohort, controller, t, h, z, rate)
                if again:
                    return self._integrate(cohort, options, longest, 0.0)
                h = self._tensor(controller.row(control.H))[:, None]
                if h.any():
                    z, rate = torch.where(h > 0, new, z), torch.where(h > 0, new_rate, rate)
                    steps.append((t, h))
                if len(steps) == _CHECKPOINT_EVERY:
                    stretches.append(_Stretch(start, steps, None))
                    start, steps = z[:1].clone(), []
                if (attempts := attempts + 1) > MAX_STEPS:
                    raise self._too_many_steps(float(t.min()))
            stretches.append(_Stretch(start, steps, index))
            observed.append(cohort.measure(index, z))
            if not (options.strict and _any_failed(controller)):
                controller.fail(_not_finite(observed[-1][:1]), control.BAD_OUTPUT)
                controller.fail(_not_finite(observed[-1]), control.BAD_DERIVATIVE)
        report = np.column_stack([controller.row(control.CAUSE), controller.row(control.NOW)])
        return _Solution(torch.stack(observed, 2).transpose(0, 1), report, stretches)

    def _too_many_steps(self, time: float) -> SolverError:
        return SolverError(
            f"The model needs over {MAX_STEPS:,} steps at t ≈ {time:.4g}, so it is probably stiff. "
            "A stiff model needs the compiled solver, which cannot take this one: "
            f"{self._traced.obstacle}."
        )


def _cohorts(batch: Batch) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of individuals that have one design, with its times."""
    n, each = len(batch.inputs), batch.per_design
    for first, last in pairwise(sorted({*range(0, n, each), *range(0, n, _CHUNK), n})):
        yield slice(first, last), batch.times[first // each]


def _not_finite(z: Tensor) -> np.ndarray:
    return ~z.isfinite().all(2).all(0).cpu().numpy()


def _any_failed(controller: StepController) -> bool:
    return bool(controller.row(control.CAUSE).any())


def _stages(cohort: Cohort, t: Tensor, h: Tensor, z: Tensor, rate: Tensor) -> tuple[Tensor, list]:
    points, changes = tsit5_stages(lambda t, z: [cohort.rate(t, z[0])], t, h, [z], [rate])
    new = points[-1][0]
    extinct = torch.where(new[:1].abs() < EXTINCT, new[:1], 0).detach()  # as `flushed` does
    return torch.cat([new[:1] - extinct, new[1:]]), changes


def _attempt(
    cohort: Cohort, controller: StepController, t: Tensor, h: Tensor, z: Tensor, rate: Tensor
) -> tuple[Tensor, Tensor, bool]:
    """Take one step and have it judged. Returns the new z, its rate, and whether to start again."""
    new, changes = _stages(cohort, t, h, z, rate)
    new_rate = cohort.rate(t + h, new)
    (error,) = tsit5_error([*changes, [h * new_rate]])
    state = torch.stack([z[0], new[0], error[0], h * rate[0], h * new_rate[0]], 1)
    sensitivities = torch.stack([z[1:], new[1:], error[1:]], 2).transpose(0, 1)
    return new, new_rate, controller.judge(state.cpu().numpy(), sensitivities.cpu().numpy())


def _gradient(cohort: Cohort, solution: _Solution, cotangents: Tensor) -> np.ndarray:
    """Backpropagate through one stretch at a time, for the individuals that were solved."""
    rows = torch.as_tensor(np.flatnonzero(solution.report[:, 0] == 0), device=cotangents.device)
    theta = cohort.theta.clone().requires_grad_()
    cohort, total = cohort.without_sensitivities(rows, theta), torch.zeros_like(theta)
    if not len(rows):
        return total.cpu().numpy()
    adjoint = torch.zeros_like(solution.stretches[0].start[:, rows])
    with torch.enable_grad():
        for stretch in reversed(solution.stretches):
            z = start = stretch.start[:, rows].requires_grad_()
            for t, h in stretch.steps:
                z = _stages(cohort, t[rows], h[rows], z, cohort.rate(t[rows], z))[0]
            cost = (z * adjoint).sum()
            if stretch.observation is not None:
                seen = cohort.measure(stretch.observation, z)[0]
                cost = cost + (cotangents[rows, stretch.observation] * seen).sum()
            part, adjoint = torch.autograd.grad(cost, (theta, start), materialize_grads=True)
            total += part
        cost = (cohort.start() * adjoint).sum()
        if cost.requires_grad:
            total += torch.autograd.grad(cost, theta)[0]
    return total.cpu().numpy()


def _steps_to_resolve_input(cohort: Cohort, t0: float, last: float) -> int:
    """How many even steps show all of an input whose switches cannot be seen, such as a table.

    The first individual's rates are scanned over time, at a fixed state. The grid is halved until
    straight lines between its points miss the rates by less than a tenth of their range.
    """
    rows = torch.zeros(_SCANNED_TIMES + 1, dtype=torch.int64, device=cohort.theta.device)
    copies = cohort.without_sensitivities(rows, cohort.theta)
    z = copies.start()
    times = np.linspace(t0, last, len(rows))
    z = torch.where(z == 0, 1.0, z)  # an input may multiply a state
    rates = np.nan_to_num(copies.rate(z.new_tensor(times[:, None]), z)[0].cpu().numpy().T)
    stride = _SCANNED_TIMES
    for rate in rates[np.ptp(rates, axis=1) > 1e-9 * abs(rates).max(1)]:
        allowed = 0.1 * np.ptp(rate)
        while abs(np.interp(times, times[::stride], rate[::stride]) - rate).max() > allowed:
            stride //= 2
    return _SCANNED_TIMES // stride
