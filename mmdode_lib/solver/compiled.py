"""The compiled route: builds a model's maps as they are needed and hands them to the driver."""

import threading

import numpy as np

from ..compiler.instructions import LANES
from ..compiler.program import Program
from ..compiler.threads import spread
from ..errors import TooLarge, check_memory
from . import driver
from .batch import Batch
from .blueprint import Blueprint
from .engine import Engine, Options, probe, raise_failure, sizes_of
from .maps import Maps

_COMPILING = threading.Lock()
_NO3, _NO4 = np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))


class Compiled(Engine):
    def __init__(self, blueprint: Blueprint, active: np.ndarray) -> None:
        self._maps = maps = Maps(blueprint, active)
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
        scale = (abs(directions) / sizes_of(theta)).max(1, initial=1e-300)[:, None]
        rescale = ((scale < 0.5) | (scale > 2)).any()
        unit = directions / scale if rescale else directions
        failed = self._run(theta, batch, unit, options, _NO4, y, dy, _NO3)
        if not options.strict:
            y[failed], dy[failed] = np.nan, 0.0
        if rescale:
            dy *= scale[:, :, None]
        return y, dy

    def pull_back(
        self, theta: np.ndarray, batch: Batch, weights: np.ndarray, options: Options
    ) -> np.ndarray:
        blocks = np.empty((-(-len(weights) // LANES), 1, len(theta)))
        weights = np.ascontiguousarray(weights[:, None])
        self._run(theta, batch, probe(theta), options, weights, _NO3, _NO4, blocks)
        return blocks.sum((0, 1))

    def jacobian_by_rows(self, theta: np.ndarray, batch: Batch, options: Options) -> np.ndarray:
        """(n, times · outputs, theta), from one adjoint sweep for each observed number."""
        count = batch.times.shape[1] * self._outputs
        check_memory(len(batch.inputs) * count * len(theta), "This Jacobian")
        rows = np.zeros((len(batch.inputs), count, len(theta)))
        weights = np.eye(count).reshape(1, count, -1, self._outputs)
        self._run(theta, batch, probe(theta), options, weights, _NO3, _NO4, rows)
        return rows

    def _run(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options,
        weights: np.ndarray, *results: np.ndarray,
    ) -> np.ndarray:  # fmt: skip
        forward = "tangent" if len(directions) else "value"
        variants = (forward, "adjoint") if len(weights) else (forward,)
        settings = np.empty(2 + self._maps.states)
        settings[0], settings[1], settings[2:] = self._t0, options.rtol, options.atol + 1e-290
        report = np.zeros((len(batch.inputs), 2))
        arguments = (settings, theta, directions, *batch, weights, *results, report)

        def attempt(stiff: bool) -> bool:
            code, scratch = self._addresses(variants, stiff)
            sizes = np.array([*self._shape, scratch, options.strict, self._maps.autonomous])
            kind = id(code), len(directions), weights.shape[1:], batch.w.shape[1], batch.times[0, -1]
            status = spread(driver.run, -(-len(report) // LANES), kind, code, sizes, *arguments)
            return status != driver.NEEDS_IMPLICIT

        if (variants, True) in self._code or not attempt(False):
            attempt(True)
        if options.strict:
            raise_failure(report)
        return report[:, 0] > 0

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
