"""The compiled route: builds a model's maps as they are needed and hands them to the driver."""

import threading
from collections.abc import Callable

import numpy as np

from ..compiler.instructions import LANES
from ..compiler.program import Program
from ..compiler.threads import spread
from ..errors import TooLarge, check_memory
from . import driver
from .batch import Batch
from .blueprint import Blueprint
from .engine import Adjoint, Engine, Options, normalised, probe, raise_failure
from .maps import Maps
from .tolerances import FLOOR, UNDERFLOW

_COMPILING = threading.Lock()
_NO3, _NO4 = np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))
_TAPE_NUMBERS = 2**22  # kept for the adjoint; a block whose steps do not fit is solved again


class Compiled(Engine):
    def __init__(self, blueprint: Blueprint, active: np.ndarray) -> None:
        self._maps = maps = Maps(blueprint, active)
        self._fewest_steps, self._most_steps = blueprint.fewest_steps, blueprint.most_steps
        self._longest = 0
        self._t0, self._outputs = blueprint.equations.t0, len(blueprint.observed)
        self._shape = maps.states, self._outputs, maps.rows, maps.live, len(blueprint.jumps)
        self._kinds = [driver.SETUP, driver.EXPLICIT, driver.OBSERVE]
        self._kinds += [driver.JUMP] if blueprint.jumps else []
        self._code: dict[tuple[tuple[str, ...], bool], tuple[np.ndarray, int]] = {}
        self._built: dict[tuple[int, str], Program] = {}

    def solve(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        n, shape = len(batch.inputs), (batch.times.shape[1], self._outputs)
        check_memory(n * (1 + len(directions)) * shape[0] * shape[1], "These sensitivities")
        y, dy = np.empty((n, *shape)), np.empty((n, len(directions), *shape))
        unit, scale = normalised(directions, theta)
        forward = ("tangent" if len(directions) else "value",)
        report = self._runner(theta, batch, unit, options, forward, 0)(y, dy, _NO4, _NO3)
        if not options.strict:
            y[report[:, 0] > 0], dy[report[:, 0] > 0] = np.nan, 0.0
        if scale is not None:
            dy *= scale
        return y, dy

    def record(
        self, theta: np.ndarray, batch: Batch, options: Options
    ) -> tuple[np.ndarray, Adjoint]:
        n, blocks = len(batch.inputs), -(-len(batch.inputs) // LANES)
        tape = min(2 * self._longest, _TAPE_NUMBERS // blocks)
        run = self._runner(theta, batch, probe(theta), options, ("tangent", "adjoint"), tape)
        y = np.empty((n, batch.times.shape[1], self._outputs))
        report = run(y, _NO4, _NO4, _NO3)
        if not options.strict:
            y[report[:, 0] > 0] = np.nan
        shape = y.shape[1:]

        def adjoint(weights: np.ndarray | None) -> np.ndarray:
            if weights is not None:
                parts = np.empty((blocks, 1, len(theta)))
                run(_NO3, _NO4, np.ascontiguousarray(weights[:, None]), parts)
                return parts.sum((0, 1))
            count = shape[0] * shape[1]
            check_memory(n * count * len(theta), "This Jacobian")
            rows = np.zeros((n, count, len(theta)))
            run(_NO3, _NO4, np.eye(count).reshape(1, count, *shape), rows)
            return rows

        return y, adjoint

    def _runner(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options,
        variants: tuple[str, ...], tape: int,
    ) -> Callable[..., np.ndarray]:  # fmt: skip
        """A function from the driver's last four arguments to its report."""
        blocks = -(-len(batch.inputs) // LANES)
        settings = np.empty(3 + self._maps.states)
        settings[:3], settings[3:] = (self._t0, options.rtol, FLOOR), options.atol + UNDERFLOW
        steps = max(self._fewest_steps, options.fewest_steps), self._most_steps
        report = np.zeros((len(batch.inputs), 2))
        lengths = np.zeros(blocks, np.int64)
        kept = np.empty((blocks, tape)), lengths, report

        def run(y: np.ndarray, dy: np.ndarray, weights: np.ndarray, into: np.ndarray) -> np.ndarray:
            for stiff in (variants, True) in self._code, True:
                code, scratch = self._addresses(variants, stiff)
                sizes = np.array([*self._shape, scratch, options.strict, *steps])
                kind = id(code), dy.shape[1], weights.shape[1], batch.w.shape[1], batch.times[0, -1]
                status = spread(
                    driver.run, blocks, kind, code, sizes, settings, theta, directions, *batch,
                    *kept, y, dy, weights, into,
                )  # fmt: skip
                if status != driver.NEEDS_IMPLICIT:
                    break
            if status == driver.FAILED:
                raise_failure(report)
            if variants[1:] and len(y):
                self._longest = int(lengths.max())
            return report

        return run

    def _addresses(self, variants: tuple[str, ...], stiff: bool) -> tuple[np.ndarray, int]:
        if (variants, stiff) in self._code:
            return self._code[variants, stiff]
        code, scratch = np.zeros((2, 5, 2), np.int64), 0
        with _COMPILING:
            for i, variant in enumerate(variants):
                for kind in self._kinds + [driver.IMPLICIT] * stiff:
                    try:
                        if (kind, variant) not in self._built:
                            self._built[kind, variant] = self._maps.compile(kind, variant)
                    except TooLarge:
                        code[i, kind] = driver.UNAVAILABLE
                    else:
                        code[i, kind] = self._built[kind, variant].addresses
                        scratch = max(scratch, self._built[kind, variant].scratch)
        self._code[variants, stiff] = code, scratch
        return code, scratch
