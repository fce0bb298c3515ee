"""The user's functions in PyTorch, run for many individuals at once and along many directions."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.func import jvp, vmap
from torch.overrides import TorchFunctionMode

from ..interface import RandomSource
from .traced_model import TracedModel


class Cohort:
    """Individuals with the same observation `times`, as one tensor z.

    z is (1 + directions, individuals, states): the states, then their sensitivities along each row
    of `directions`. `inputs` and `e` are as in a `Batch`.
    """

    def __init__(
        self,
        traced: TracedModel,
        theta: Tensor,
        directions: Tensor,
        inputs: Tensor,
        e: Tensor,
        times: Tensor,
    ) -> None:
        self.traced, self.equations = traced, traced.equations
        self.theta, self.directions = theta, directions
        self.inputs, self.e, self.times = inputs, e, times

    def without_sensitivities(self, rows: Tensor, theta: Tensor) -> Cohort:
        """The individuals `rows`, at a `theta` that autograd may follow."""
        parts = self.inputs[rows], self.e[rows], self.times
        return Cohort(self.traced, theta, self.directions[:0], *parts)

    def start(self) -> Tensor:
        nothing = self.theta.new_zeros(1 + len(self.directions), 1)
        return self._lifted(lambda theta, _: self._batched(self.equations.start, theta), nothing)

    def rate(self, t: Tensor, z: Tensor) -> Tensor:
        """dz/dt, where `t` is (individuals, 1)."""

        def rate(p: object, draw: RandomSource, t: Tensor, x: Tensor) -> Tensor:
            return self.equations.rate(t, x, p)

        return self._lifted(lambda theta, x: self._batched(rate, theta, t[:, 0], x), z)

    def measure(self, index: int, z: Tensor) -> Tensor:
        """The observations at ``times[index]``, above their sensitivities."""

        def measure(p: object, draw: RandomSource, x: Tensor, e: Tensor) -> Tensor:
            return self.equations.measure(
                self.times[index], x, p, self._draw_from(e, self.traced.each_time)
            )

        return self._lifted(lambda theta, x: self._batched(measure, theta, x, self.e[:, index]), z)

    def _draw_from(self, numbers: Tensor, traced: RandomSource) -> RandomSource:
        """It takes the `numbers`, and looks up a table wherever the `traced` one did."""
        tables = {table.first for table in traced.choices}
        draw: RandomSource = self.equations.new_draw(
            lambda count: numbers[draw.count - count : draw.count],
            lambda _: draw.count not in tables,
        )
        return draw

    def _batched(self, function: Callable[..., Tensor], theta: Tensor, *rows: Tensor) -> Tensor:
        """``function(p, draw, *own)`` for each individual, where `own` are their `rows`."""
        shared = self.equations.parameters(theta)

        def one(inputs: Tensor, *own: Tensor) -> Tensor:
            draw = self._draw_from(inputs, self.traced.once)
            known = shared | self.traced.layout.named(inputs[self.traced.once.count :])
            with _Writable(inputs) if self.traced.assigns else nullcontext():
                p = self.equations.individual(known, draw)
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


class _Writable(TorchFunctionMode):
    """Gives each individual its own ``torch.zeros(n)``, since vmap cannot write into a shared one."""

    def __init__(self, batched: Tensor) -> None:
        super().__init__()
        self.batched = batched

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        fresh = func in (torch.zeros, torch.ones, torch.empty, torch.full)
        return result + self.batched.new_zeros((), dtype=result.dtype) if fresh else result
