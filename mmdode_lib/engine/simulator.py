"""The `Simulator` of an ODE or SDE model: trace it, choose its route, and keep what was compiled."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from .compiler.instructions import LANES
from .fingerprint import fingerprint
from .interface import (
    Batch,
    CovariateLayout,
    Designs,
    Dose,
    Equations,
    Normals,
    Options,
    Pullback,
    Simulator,
)
from .solver.batch import count_pieces, draw_batch
from .solver.classes import describe
from .solver.compiled import CompiledIntegrator
from .solver.eager import TorchIntegrator
from .solver.effects import evaluate_on
from .solver.integrator import Integrator
from .solver.noise_step import choose_step
from .solver.traced_model import TracedModel

_MOST_SHARED = 16  # compiled integrators that outlive their models


def ode_simulator(
    equations: Equations,
    designs: Designs,
    theta: np.ndarray,
    active: np.ndarray,
    device: torch.device,
    sample_size: int,
    dt: float | None = None,
) -> Simulator:
    """A simulator whose derivatives are in the `active` entries of theta that are not `abrupt`.

    White noise comes in pieces of length `dt`. By default they are short enough, at `theta`, for
    their bias to be lost in a sample of `sample_size`.
    """
    designs = _as_read(equations, designs, theta, device)
    solver = _Solver(equations, designs.layout, theta, active, device)
    if (
        solver.parts[0].wiener
        and designs.doses is not None
        and designs.doses[..., Dose.PERIOD].any()
    ):
        raise ValueError("A model with `diffusion` has no steady state (SS). Write out the doses.")
    return _OdeSimulator.resolved(solver, designs, sample_size, theta, dt)


def _as_read(
    equations: Equations, designs: Designs, theta: np.ndarray, device: torch.device
) -> Designs:
    """Without `p.doses` if the model can do without, so that one code serves any number of doses."""
    layout = designs.layout
    if not equations.has_routes:
        if what := layout.beyond_pairs():
            raise ValueError(f"The doses have {what}, so the model needs `dosing`, with md.Route.")
        return designs
    with suppress(ValueError):  # any other fault is raised again by the trace with `p.doses`
        _cache_of(equations).traced(equations, layout := layout._replace(doses=None), theta, device)
        return designs._replace(layout=layout, covariates=designs.covariates[..., : layout.size])
    return designs


def obstacle(
    equations: Equations, layout: CovariateLayout, theta: np.ndarray, device: torch.device
) -> str | None:
    """Why the model cannot be compiled, if it cannot."""
    return _cache_of(equations).traced(equations, layout, theta, device).obstacle


class _OdeSimulator(NamedTuple):
    solver: _Solver
    designs: Designs
    sample_size: int
    pieces: np.ndarray
    schedule: np.ndarray

    @classmethod
    def resolved(
        cls, solver: _Solver, designs: Designs, size: int, theta: np.ndarray, dt: float | None
    ) -> _OdeSimulator:
        traced, integrator = solver.parts
        schedule = traced.schedule.rows(designs)
        if not traced.wiener:
            dt = None
        elif dt is None:
            dt = choose_step(traced, integrator, theta, designs, schedule, size)
        pieces = count_pieces(designs.times, traced.equations.t0, dt)
        return cls(solver, designs, size, pieces, schedule)

    @property
    def outputs(self) -> int:
        return len(self.solver.parts[0].observed)

    @property
    def reads_doses(self) -> bool:
        return self.solver.parts[0].uses_doses

    @property
    def abrupt(self) -> dict[int, str]:
        return self.solver.parts[0].abrupt

    @property
    def drawn_once(self) -> int:
        return self.solver.parts[0].once.count

    def effects(self, theta: np.ndarray, batch: Batch) -> dict[str, np.ndarray]:
        nodes = self.solver.parts[0].effects
        values = evaluate_on(nodes.values(), theta, batch, self.drawn_once)
        return {k: np.broadcast_to(values[node], len(batch.inputs)) for k, node in nodes.items()}

    @property
    def adjoint_cost(self) -> int:
        return self.solver.parts[1].adjoint_cost

    @property
    def has_adjoint_jacobian(self) -> bool:
        return self.solver.parts[1].has_adjoint_jacobian

    def near(self, theta: np.ndarray) -> Simulator:
        if not self.solver.parts[0].wiener:
            return self
        return self.resolved(self.solver, self.designs, self.sample_size, theta, None)

    def draw(self, n: int, normals: Normals) -> Batch:
        if len(self.designs.times) > 1:  # the individuals of one block must share their times
            n = -(-n // LANES) * LANES
        return draw_batch(
            self.solver.parts[0], self.designs, n, normals, self.pieces, self.schedule
        )

    def jvp(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        integrator = self._integrator(options)
        if len(directions) and not self.solver.smooth.any():
            y = integrator.jvp(theta, batch, directions[:0], options)[0]
            return y, np.broadcast_to(0.0, (len(y), len(directions), *y.shape[1:]))
        return integrator.jvp(theta, batch, directions, options)

    def vjp(self, theta: np.ndarray, batch: Batch, options: Options) -> tuple[np.ndarray, Pullback]:
        return self._integrator(options).vjp(theta, batch, options)

    def signature(self, theta: np.ndarray) -> np.ndarray:
        first = self.designs.covariates[0, 0], self.designs.times[0].mean()
        return self.solver.parts[0].sample(theta, *first)

    def classes(self, theta: np.ndarray) -> list[np.ndarray]:
        traced, designs = self.solver.parts[0], self.designs
        if not traced.classes:
            return []
        return describe(traced, theta, designs.covariates[:, 0], designs.times[0].mean())

    def _integrator(self, options: Options) -> Integrator:
        traced, integrator = self.solver.parts
        if getattr(options.atol, "shape", ()) not in ((), (traced.states,)):
            raise ValueError(f"atol must be one number, or one for each state, not {options.atol}.")
        return integrator


@dataclass
class _Solver:
    """A traced model with its integrator. A worker that receives one traces the model again."""

    equations: Equations
    layout: CovariateLayout
    theta: np.ndarray
    active: np.ndarray
    device: torch.device

    @cached_property
    def parts(self) -> tuple[TracedModel, Integrator]:
        cache = _cache_of(self.equations)
        traced = cache.traced(self.equations, self.layout, self.theta, self.device)
        return traced, cache.integrator(traced, _without_abrupt(self.active, traced))

    @cached_property
    def smooth(self) -> np.ndarray:
        return _without_abrupt(self.active, self.parts[0])

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "parts"}


def _without_abrupt(active: np.ndarray, traced: TracedModel) -> np.ndarray:
    if not (active.any() and traced.abrupt):
        return active
    return active & ~np.isin(np.arange(len(active)), list(traced.abrupt))


@dataclass
class _Cache:
    """What was traced and compiled for one model, while its functions had this `fingerprint`."""

    fingerprint: list[object]
    traces: dict[tuple, TracedModel] = field(default_factory=dict)
    integrators: dict[tuple, Integrator] = field(default_factory=dict)

    def traced(
        self, equations: Equations, layout: CovariateLayout, theta: np.ndarray, device: torch.device
    ) -> TracedModel:
        if (layout, device) not in self.traces:
            start = torch.tensor(theta, device=device)
            self.traces[layout, device] = _trace_repeatably(equations, start, layout)
        return self.traces[layout, device]

    def integrator(self, traced: TracedModel, active: np.ndarray) -> Integrator:
        key = traced, active.tobytes()
        if key not in self.integrators:
            build = TorchIntegrator if traced.obstacle else _shared_integrator
            self.integrators[key] = build(traced, active)
        return self.integrators[key]


_caches: WeakKeyDictionary[Equations, _Cache] = WeakKeyDictionary()
_shared: dict[tuple, Integrator] = {}  # the most recently used last


def _cache_of(equations: Equations) -> _Cache:
    """An empty one if anything that the model's functions read has changed."""
    current, cache = fingerprint(equations.sources), _caches.get(equations)
    if cache is None or cache.fingerprint != current:
        cache = _caches[equations] = _Cache(current)
    return cache


def _trace_repeatably(
    equations: Equations, theta: torch.Tensor, layout: CovariateLayout
) -> TracedModel:
    """Only a second trace can show that a model takes random numbers from outside."""
    traces = [TracedModel(equations, theta, layout) for _ in range(2)]
    first, second = (trace.structure() for trace in traces)
    if first != second and repr(first) != repr(second):  # NaN differs from itself
        raise ValueError(
            "The model's functions give other numbers each time that they are called, and "
            "all individuals would share one outcome. Take random numbers from `draw`, "
            "not from NumPy, SciPy or `random`."
        )
    return traces[0]


def _shared_integrator(traced: TracedModel, active: np.ndarray) -> Integrator:
    """Models that trace alike share their machine code."""
    key = traced.structure(), active.tobytes()
    _shared[key] = integrator = _shared.pop(key, None) or CompiledIntegrator(traced, active)
    for old in list(_shared)[:-_MOST_SHARED]:
        _shared.pop(old, None)
    return integrator
