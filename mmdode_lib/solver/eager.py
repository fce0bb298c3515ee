"""The PyTorch route, on torchdiffeq, for smooth non-stiff ODEs that cannot be compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.func import jvp, vmap
from torch.overrides import TorchFunctionMode

from ..compiler.graph import Node, ancestors, evaluate, named
from ..compiler.trace import in_float64
from ..draws import Draw
from ..errors import SolverError
from ..individual import Names
from . import control, pulses
from .batch import Batch
from .blueprint import Blueprint
from .engine import Adjoint, Engine, Options, normalised, probe, raise_failure

MAX_STEPS = 2_000  # between two observations
_CHECKPOINT_EVERY = 16  # steps
_CHUNK = 1024  # individuals that share their steps


class Eager(Engine):
    def __init__(self, blueprint: Blueprint, active: np.ndarray) -> None:
        if blueprint.jumps or blueprint.wiener:
            raise ValueError(
                f"`{'jumps' if blueprint.jumps else 'diffusion'}` needs the compiled solver, "
                f"which cannot take this model: {blueprint.obstacle}."
            )
        blueprint.differentiated(active)
        self._blueprint, self._active = blueprint, active
        self._pulses = pulses.overreach(
            blueprint.field, blueprint.graph.leaves("x", len(blueprint.start))
        )
        self._tensor = partial(torch.as_tensor, dtype=torch.float64, device=blueprint.device)

    def solve(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        unit, scale = normalised(directions, theta)
        found = self._observe(theta, batch, unit, options)[0]
        return found[:, 0].copy(), found[:, 1:] * (1.0 if scale is None else scale)

    def record(
        self, theta: np.ndarray, batch: Batch, options: Options
    ) -> tuple[np.ndarray, Adjoint]:
        found, solved = self._observe(theta, batch, probe(theta) * self._active, options)

        def adjoint(weights: np.ndarray | None) -> np.ndarray:
            assert weights is not None
            total = np.zeros(len(theta))
            with _running(self._blueprint.device):
                for rows, cohort, trajectory in solved:
                    total += cohort.gradient(trajectory, self._tensor(weights[rows])).cpu().numpy()
            return total * self._active

        return found[:, 0].copy(), adjoint

    def _observe(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, list[tuple[slice, "_Cohort", "_Trajectory"]]]:
        n, outputs, solved = len(batch.inputs), len(self._blueprint.observed), []
        found = np.zeros((n, 1 + len(directions), batch.times.shape[1], outputs))
        found[:, 0] = np.nan

        def fill(cohort: _Cohort, rows: slice) -> None:
            trajectory = cohort.trajectory()
            seen = cohort.observations(trajectory.checkpoints)
            if not (finite := seen.isfinite().all(3).all(1).all(0)).all():
                raise _Failure(control.BAD_OUTPUT, float(cohort.times[~finite][0]))
            found[rows] = seen.cpu().numpy()
            states = {t: z[:1].clone() for t, z in trajectory.checkpoints.items()}
            solved.append((rows, cohort, trajectory._replace(checkpoints=states)))

        with torch.no_grad():
            self._each_cohort(fill, theta, batch, directions, options)
        return found, solved

    def _each_cohort(
        self, work: Callable[..., None], theta: np.ndarray, batch: Batch, directions: np.ndarray,
        options: Options,
    ) -> None:  # fmt: skip
        """A cohort that fails is halved until the individuals at fault stand alone."""
        n = len(batch.inputs)
        each = n // len(batch.times)
        cuts = sorted({*range(0, n, each), *range(0, n, _CHUNK), n})
        pending = [slice(*pair) for pair in pairwise(cuts)][::-1]
        while pending:
            rows = pending.pop()
            arrays = (
                theta,
                directions,
                batch.inputs[rows, 0],
                batch.e[rows],
                batch.times[rows.start // each],
            )
            try:
                with _running(self._blueprint.device):
                    work(
                        _Cohort(self._blueprint, self._pulses, options, *map(self._tensor, arrays)),
                        rows,
                    )
            except _Failure as failure:
                cause, time = failure.args
                if cause == control.TOO_MANY_STEPS:
                    raise SolverError(
                        f"The model needs over {MAX_STEPS:,} steps at t ≈ {time:.4g}, so it is "
                        "probably stiff. A stiff model needs the compiled solver, which cannot "
                        f"take this one: {self._blueprint.obstacle}."
                    ) from None
                middle = (rows.start + rows.stop) // 2
                if middle > rows.start:
                    pending += [slice(middle, rows.stop), slice(rows.start, middle)]
                elif options.strict:
                    raise_failure(np.outer(np.arange(n) == middle, failure.args))


class _Trajectory(NamedTuple):
    checkpoints: dict[float, Tensor]  # the system at t0, at each observation and every few steps
    steps: list[float]  # the times at which the accepted steps begin


class _Failure(Exception):
    """Carries a cause from the driver's list, and a time."""


@contextmanager
def _running(device: torch.device) -> Iterator[None]:
    with in_float64():
        if device.type == "cpu":  # the device context slows down every operation
            yield
        else:
            with device:
                yield


class _Writable(TorchFunctionMode):
    """Gives each individual its own ``torch.zeros(n)``, since vmap cannot write into a shared one."""

    def __init__(self, batched: Tensor) -> None:
        super().__init__()
        self.batched = batched

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        fresh = func in (torch.zeros, torch.ones, torch.empty, torch.full)
        return result + self.batched.new_zeros((), dtype=result.dtype) if fresh else result


def _draw_from(numbers: Tensor) -> Draw:
    draw: Draw = Draw(lambda count: numbers[draw.count - count : draw.count])
    return draw


class _Cohort:
    """Individuals solved as one system z of shape (1 + directions, individuals, states)."""

    def __init__(
        self, blueprint: Blueprint, pulses: list[Node], options: Options, theta: Tensor, directions: Tensor,
        inputs: Tensor, e: Tensor, times: Tensor,
    ) -> None:  # fmt: skip
        self.blueprint, self.equations, self.options = blueprint, blueprint.equations, options
        self.theta, self.directions, self.inputs, self.e = theta, directions, inputs, e
        self.pulses, self._order = pulses, ancestors(pulses)
        self.times, self.t0 = times, times.new_tensor(self.equations.t0)

    def _batched(self, function: Callable[..., Tensor], theta: Tensor, *rows: Tensor) -> Tensor:
        shared = self.equations.parameters(theta)

        def one(inputs: Tensor, *own: Tensor) -> Tensor:
            draw = _draw_from(inputs)
            known = shared | self.blueprint.given.named(inputs[self.blueprint.once.count :])
            with _Writable(inputs) if self.blueprint.assigns else nullcontext():
                p = Names(known | self.equations.draw_effects(known, draw))
                return function(p, draw, *own)

        return vmap(one)(self.inputs, *rows)

    def _lifted(self, function: Callable[[Tensor, Tensor], Tensor], z: Tensor) -> Tensor:
        """`function` of theta and the state, above its changes along the directions."""
        if not len(self.directions):
            return function(self.theta, z[0])[None]
        point = self.theta, z[0]
        if len(self.directions) == 1:
            return torch.stack(jvp(function, point, (self.directions[0], z[1])))
        along = vmap(lambda *v: jvp(function, point, v), out_dims=(None, 0))  # type: ignore[arg-type]
        value, changes = along(self.directions, z[1:])[:2]
        return torch.cat([value[None], changes])

    def _start(self) -> Tensor:
        nothing = self.theta.new_zeros(1 + len(self.directions), 1)
        return self._lifted(lambda theta, _: self._batched(self.equations.start, theta), nothing)

    def _rate(self, t: Tensor, z: Tensor) -> Tensor:
        def rate(p: Names, draw: Draw, x: Tensor) -> Tensor:
            return self.equations.rate(t, x, p)

        return self._lifted(partial(self._batched, rate), z)

    def _measure(self, index: int, theta: Tensor, x: Tensor) -> Tensor:
        def measure(p: Names, draw: Draw, x: Tensor, e: Tensor) -> Tensor:
            return self.equations.measure(self.times[index], x, p, _draw_from(e))

        return self._batched(measure, theta, x, self.e[:, index])

    def _overreach(self, t: float, x: Tensor, h: float, ahead: float) -> float:
        tables = {"theta": self.theta, "x": x.T, "u": self.inputs.T}
        tables["given"] = self.inputs.T[self.blueprint.once.count :]
        known: dict[Node, Any] = {
            leaf: tables[leaf.value[0]][leaf.value[1]].cpu().numpy()
            for leaf in named(self._order, *tables)
        }
        known |= zip(
            map(self.blueprint.graph.leaf, ("t", "h", "ahead")), (t, h, ahead), strict=True
        )
        values = evaluate(self._order, known)
        return max((np.max(values[ratio]) for ratio in self.pulses), default=0.0)

    def _advance(
        self, z: Tensor, begin: float, end: float, atol: Tensor, into: _Trajectory
    ) -> Tensor:
        from torchdiffeq import odeint

        before, rtol, allowed = len(into.steps), self.options.rtol / 4, atol.expand_as(z).clone()

        least = 0.0

        def starting(t: Tensor, state: Tensor, h: Tensor) -> None:
            nonlocal least
            least = self._overreach(
                float(t), state[0], min(float(h), end - float(t)), end - float(t)
            )
            # As on the compiled route, a sensitivity may be as wrong as its state may be.
            allowed[1:] = atol + rtol * state[0].abs()

        def accepted(t: Tensor, state: Tensor, h: Tensor) -> None:
            into.steps.append(float(t))
            if len(into.steps) - before > MAX_STEPS:
                raise _Failure(control.TOO_MANY_STEPS, float(t))
            if len(into.steps) % _CHECKPOINT_EVERY == 0:
                into.checkpoints[float(t)] = state

        rate: Any = partial(self._rate)
        rate.callback_step, rate.callback_accept_step = starting, accepted
        stops = self.times.new_tensor([begin, end])
        span = float(self.times[-1] - self.t0)
        settings = {
            "norm": lambda r: r.abs().max().nan_to_num(1e30, 1e30).clamp(min=least),
            "first_step": min(0.05 * span, end - begin), "step_t": stops[1:],
            "max_step": torch.inf if self.blueprint.autonomous else span / 32,
        }  # fmt: skip
        try:
            return odeint(rate, z, stops, rtol=rtol, atol=allowed, options=settings)[-1]
        except AssertionError:  # how torchdiffeq reports an underflow of the step, or infinity
            raise _Failure(control.STALLED, max([begin, *into.steps])) from None

    def _replay(self, z: Tensor, marks: list[float]) -> Tensor:
        """Take the steps between `marks` again, with no error control."""
        from torchdiffeq import odeint

        stops = self.times.new_tensor(marks)
        settings = {
            "norm": lambda r: r.new_zeros(()),
            "first_step": 2 * (marks[-1] - marks[0]),
            "ifactor": 1e30,  # torchdiffeq misses a mark unless a step would go beyond it
            "step_t": stops[1:],
        }
        return odeint(self._rate, z, stops[[0, -1]], options=settings)[-1]

    def trajectory(self) -> _Trajectory:
        z, t = self._start(), float(self.t0)
        if not z[0].isfinite().all():
            raise _Failure(control.BAD_START, t)
        reach = (self.times[-1] - t) * self._rate(self.t0, z[:1].expand_as(z).clone())[0].abs()
        scale = torch.where(z[0] != 0, z[0].abs(), 1e-2 * reach)
        least = (
            torch.where(scale > 0, scale, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=1e-9)
        )
        atol = 1e-4 * self.options.rtol * torch.where(scale > 0, scale, 1e-2 * least)
        atol, found = atol + self.theta.new_tensor(self.options.atol), _Trajectory({t: z}, [])
        for end in self.times.tolist():
            if end > t:
                found.checkpoints[end] = z = self._advance(z, t, end, atol, found)
                t = end
        return found

    def observations(self, states: dict[float, Tensor]) -> Tensor:
        seen = [
            self._lifted(partial(self._measure, i), states[t])
            for i, t in enumerate(self.times.tolist())
        ]
        return torch.stack(seen, 2).transpose(0, 1)

    def gradient(self, trajectory: _Trajectory, weights: Tensor) -> Tensor:
        """Backpropagate through one stretch between checkpoints at a time."""
        states, self.directions = trajectory.checkpoints, self.directions[:0]
        self.theta = self.theta.detach().requires_grad_()
        marks, total = sorted(states), torch.zeros_like(self.theta)
        adjoint = torch.zeros_like(states[marks[0]])
        with torch.enable_grad():
            for begin, end in reversed([*pairwise([None, *marks])]):
                assert end is not None
                z = states[marks[0] if begin is None else begin].clone().requires_grad_()
                if begin is None:
                    after = self._start()
                else:
                    after = self._replay(
                        z, [*(t for t in trajectory.steps if begin <= t < end), end]
                    )
                cost = (after * adjoint).sum() + 0 * (z.sum() + self.theta.nan_to_num().sum())
                for i in (self.times == end).nonzero().ravel().tolist():
                    cost = cost + (weights[:, i] * self._measure(i, self.theta, after[0])).sum()
                part, adjoint = torch.autograd.grad(cost, (self.theta, z))
                total += part
        return total
