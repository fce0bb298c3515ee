"""The compiled route: builds a model's maps as they are needed and hands them to the driver."""

import threading

import numpy as np

from ...errors import TooLarge, check_memory
from ..compiler.instructions import LANES
from ..compiler.program import Program
from ..interface import Batch, Options, Pullback
from ..threads import parallel_for
from . import driver
from .integrator import Integrator, generic_direction, normalised, raise_failure
from .maps import Maps
from .tolerances import FLOOR, UNDERFLOW
from .traced_model import TracedModel

_COMPILING = threading.Lock()
_NO3, _NO4 = np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))  # arrays that the driver is not to fill
_WORTH_A_CHAIN = 128  # individuals, from whom `effects` saves more than NumPy's calls cost
_TAPE_NUMBERS = 2**22  # kept for the adjoint; a block whose steps do not fit is solved again


class CompiledIntegrator(Integrator):
    adjoint_cost, has_adjoint_jacobian = 5, True

    def __init__(self, traced: TracedModel, active: np.ndarray) -> None:
        self.traced, self.maps = traced, Maps(traced, active)
        self.longest_tape = 0  # of the last solve, as a guess for the next
        self._kinds = [driver.SETUP, driver.EXPLICIT, driver.OBSERVE]
        self._kinds += [driver.JUMP] if traced.events else []
        self._kinds += [driver.WHEN] if traced.schedule.templates else []
        self._code: dict[tuple[tuple[str, ...], bool], tuple[np.ndarray, int]] = {}
        self._programs: dict[tuple[int, str], Program] = {}

    def jvp(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        n, cells = len(batch.inputs), batch.times.shape[1] * len(self.traced.observed)
        check_memory(n * (1 + len(directions)) * cells, "These sensitivities")
        effects = self.maps.effects
        if n >= _WORTH_A_CHAIN and 0 < len(effects.nodes) < min(len(directions), len(theta)):
            each = np.eye(len(effects.nodes), len(theta))
            y, of_effects = self._forwards(theta, batch, each, options, "effects")
            dy = effects.changes(theta, batch, directions) @ of_effects.reshape(n, -1, cells)
            return y, dy.reshape(n, -1, *y.shape[1:])
        unit, scale = normalised(directions, theta)
        y, dy = self._forwards(theta, batch, unit, options, "tangent" if len(unit) else "value")
        if scale is not None:
            dy *= scale
        return y, dy

    def _forwards(
        self,
        theta: np.ndarray,
        batch: Batch,
        directions: np.ndarray,
        options: Options,
        variant: str,
    ) -> tuple[np.ndarray, np.ndarray]:
        n, shape = len(batch.inputs), (batch.times.shape[1], len(self.traced.observed))
        y, dy = np.empty((n, *shape)), np.empty((n, len(directions), *shape))
        _Solve(self, theta, batch, directions, options, (variant,), 0).forwards(y, dy)
        return y, dy

    def vjp(self, theta: np.ndarray, batch: Batch, options: Options) -> tuple[np.ndarray, Pullback]:
        n = len(batch.inputs)
        tape = min(2 * self.longest_tape, _TAPE_NUMBERS // -(-n // LANES))
        variants = "tangent", "adjoint"
        solve = _Solve(self, theta, batch, generic_direction(theta), options, variants, tape)
        y = np.empty((n, batch.times.shape[1], len(self.traced.observed)))
        solve.forwards(y, _NO4)
        self.longest_tape = int(solve.lengths.max())
        return y, solve

    def was_stiff(self, variants: tuple[str, ...]) -> bool:
        return (variants, True) in self._code

    def code(self, variants: tuple[str, ...], stiff: bool) -> tuple[np.ndarray, int]:
        """The addresses of the maps, with the implicit one if `stiff`, and their scratch rows."""
        if (variants, stiff) in self._code:
            return self._code[variants, stiff]
        code, scratch = np.zeros((2, len(driver.MAPS), 2), np.int64), 0
        with _COMPILING:
            for i, variant in enumerate(variants):
                for kind in self._kinds + [driver.IMPLICIT] * stiff:
                    try:
                        program = self._program(kind, variant)
                    except TooLarge:
                        code[i, kind] = driver.UNAVAILABLE
                    else:
                        code[i, kind], scratch = program.addresses, max(scratch, program.scratch)
        self._code[variants, stiff] = code, scratch
        return code, scratch

    def _program(self, kind: int, variant: str) -> Program:
        if variant == "effects" and kind != driver.SETUP:  # only their seeds differ
            variant = "tangent"
        variant = "value" if kind == driver.WHEN else variant
        if (kind, variant) not in self._programs:
            self._programs[kind, variant] = self.maps.compile(kind, variant)
        return self._programs[kind, variant]


class _Solve:
    """One batch on the driver. With the adjoint among its `variants`, it is a `Pullback`."""

    def __init__(
        self,
        integrator: CompiledIntegrator,
        theta: np.ndarray,
        batch: Batch,
        directions: np.ndarray,
        options: Options,
        variants: tuple[str, ...],
        tape: int,
    ) -> None:
        self._integrator, self._variants, self._options = integrator, variants, options
        self._theta, self._batch, self._directions = theta, batch, directions
        self._settings = np.empty(3 + integrator.maps.states)
        self._settings[:3] = integrator.traced.equations.t0, options.rtol, FLOOR
        self._settings[3:] = UNDERFLOW
        self._settings[3 : 3 + integrator.traced.states] += options.atol
        blocks = -(-len(batch.inputs) // LANES)
        self.tapes, self.lengths = np.empty((blocks, tape)), np.zeros(blocks, np.int64)
        self._report = np.zeros((len(batch.inputs), 2))

    def forwards(self, y: np.ndarray, dy: np.ndarray) -> None:
        self._run(y, dy, _NO4, _NO3)
        if not self._options.strict:
            failed = self._report[:, 0] > 0
            y[failed], dy[failed[: len(dy)]] = np.nan, 0.0

    def __call__(self, cotangents: np.ndarray) -> np.ndarray:
        of_blocks = np.empty((len(self.lengths), 1, len(self._theta)))
        self._run(_NO3, _NO4, np.ascontiguousarray(cotangents[:, None]), of_blocks)
        return of_blocks.sum((0, 1))

    def jacobian(self) -> np.ndarray:
        shape = self._batch.times.shape[1], len(self._integrator.traced.observed)
        n, cells = len(self._batch.inputs), shape[0] * shape[1]
        check_memory(n * cells * len(self._theta), "This Jacobian")
        rows = np.zeros((n, cells, len(self._theta)))
        self._run(_NO3, _NO4, np.eye(cells).reshape(1, cells, *shape), rows)
        return rows

    def _run(
        self, y: np.ndarray, dy: np.ndarray, cotangents: np.ndarray, gradient: np.ndarray
    ) -> None:
        """The implicit method is compiled only once some block has asked for it."""
        integrator, batch = self._integrator, self._batch
        arrays = self._theta, self._directions, *batch, self.tapes, self.lengths, self._report
        results = y, dy, cotangents, gradient
        for stiff in integrator.was_stiff(self._variants), True:
            code, scratch = integrator.code(self._variants, stiff)
            kind = id(code), dy.shape[1], cotangents.shape[1], batch.w.shape[1], batch.times[0, -1]
            setup = code, np.array(self._shape(scratch)), self._settings
            status = parallel_for(driver.run, len(self.lengths), kind, *setup, *arrays, *results)
            if status != driver.NEEDS_IMPLICIT:
                break
        if status == driver.FAILED:
            raise_failure(self._report)

    def _shape(self, scratch: int) -> driver.Shape:
        traced, maps, options = self._integrator.traced, self._integrator.maps, self._options
        sizes = maps.states, len(traced.observed), maps.rows, maps.live, len(traced.jumps), scratch
        fewest_steps = max(traced.fewest_steps, options.fewest_steps)
        return driver.Shape(*sizes, options.strict, fewest_steps, traced.most_steps)
