"""A population of ODEs or SDEs, described by what happens to one individual."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .compiler.fingerprint import fingerprint
from .compiler.torch_state import CPU, float64_device
from .errors import SolverError, check_first_derivative, one_of, whole_number
from .individual import Equations, Names, as_dict
from .parameters import Space, as_array
from .solver.batch import Batch, count_pieces, draw_batch, random_normals
from .solver.blueprint import Blueprint, Given
from .solver.compiled import Compiled
from .solver.eager import Eager
from .solver.engine import Engine, Options, sizes_of
from .solver.noise_step import choose_step

Function = Callable[..., Any]
_RECENT: dict[tuple, Engine] = {}  # compiled engines, shared by models that trace alike


class Model:
    """The population model of the thesis's equation 1.1.

    Each function describes one individual in torch arithmetic, and may return a vector as a
    tensor, a number or a tuple of them. ``p`` holds parameters, covariates and effects.

    Parameters
    ----------
    rhs : ``rhs(t, x, p)`` is dx/dt.
    initial : ``initial(p, draw)`` is the state at `t0`.
    params : name → `Positive`, `Real`, `Between`, `Covariance`, a ``torch.nn.Module`` whose
        weights are fitted, or a number that is held fixed.
    effects : ``effects(p, draw)`` is a dict, drawn once per individual, that joins ``p``.
    observe : ``observe(t, x, p, draw)`` is what is measured; by default, the state.
    jumps : ``jumps(p)`` is a list of (time, change of state).
    diffusion : ``diffusion(t, x, p)`` is the diagonal Itô noise of an SDE.

    Examples
    --------
    >>> import mmdode_lib as md
    >>> decay = md.Model(lambda t, x, p: -p.k * x, lambda p, draw: 2.0, {"k": md.Positive(0.5)})
    >>> round(decay.simulate([2.0], n=1).item(), 4)
    0.7358
    """

    def __init__(
        self,
        rhs: Function,
        initial: Function,
        params: Mapping[str, Any],
        *,
        effects: Function | None = None,
        observe: Function | None = None,
        jumps: Function | None = None,
        diffusion: Function | None = None,
        t0: float = 0.0,
    ) -> None:
        functions = rhs, initial, effects, observe, jumps, diffusion
        for i, name in enumerate(("rhs", "initial", "effects", "observe", "jumps", "diffusion")):
            if not callable(functions[i]) and (i < 2 or functions[i] is not None):
                raise ValueError(f"`{name}` must be a function, not {functions[i]!r}.")
        arguments: Any = getattr(getattr(rhs, "__code__", None), "co_varnames", ())
        if arguments[:2] in (("x", "t"), ("y", "t"), ("u", "t"), ("state", "t")):
            raise ValueError(f"`rhs` takes the time first: rhs(t, {arguments[0]}, p).")
        if not isinstance(params, Mapping):
            raise ValueError(f"`params` must be a dict from names to parameters, not {params!r}.")
        if not np.isfinite(t0):
            raise ValueError(f"t0 must be finite, not {t0}.")
        self.space = Space(params)
        self.equations = Equations(self.space, *functions, float(t0))
        self._watched = [*functions, *self.space.networks.values()]
        self._seen: list[Any] = []
        self._cache: dict[tuple, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_seen": [], "_cache": {}}

    def route(self, covariates: Mapping[str, Any] | None = None) -> str:
        """Say which solver takes this model: "compiled", or "PyTorch" and why."""
        values = self.space.gather(None)
        given, _ = _read_covariates(covariates or {}, 1)
        obstacle = self.blueprint(self.space.flatten(values), given, device_of(values)).obstacle
        return f"PyTorch, because {obstacle}" if obstacle else "compiled"

    def blueprint(self, theta: np.ndarray, given: Given, device: torch.device) -> Blueprint:
        """The traced model. It is traced again if anything that its functions read has changed."""
        seen = fingerprint(self._watched)
        if seen != self._seen:
            self._seen, self._cache = seen, {}
        cache = self._cache  # another thread may replace it
        if (given, device) not in cache:
            start = torch.tensor(theta, device=device)
            traces = [Blueprint(self.equations, start, given) for _ in range(2)]
            first, second = (trace.signature() for trace in traces)
            if first != second and repr(first) != repr(second):  # NaN differs from itself
                raise ValueError(
                    "The model's functions give other numbers each time that they are called, and "
                    "all individuals would share one outcome. Take random numbers from `draw`, "
                    "not from NumPy, SciPy or `random`."
                )
            cache[given, device] = traces[0]
        return cache[given, device]

    def engine(self, blueprint: Blueprint, active: np.ndarray) -> Engine:
        cache, key = self._cache, (blueprint, active.tobytes())
        if key not in cache and blueprint.obstacle:
            cache[key] = Eager(blueprint, active)
        elif key not in cache:
            shared = blueprint.signature(), key[1]
            _RECENT[shared] = cache[key] = _RECENT.pop(shared, None) or Compiled(blueprint, active)
            for old in list(_RECENT)[:-16]:
                _RECENT.pop(old, None)
        return cache[key]

    def simulate(
        self,
        times: ArrayLike,
        n: int,
        *,
        params: Mapping[str, Any] | Names | None = None,
        covariates: Mapping[str, Any] | None = None,
        seed: int | None = None,
        gradient: str = "auto",
        rtol: float = 1e-6,
        atol: ArrayLike = 0.0,
        on_failure: str = "raise",
        dt: float | None = None,
    ) -> torch.Tensor:
        """Observe `n` individuals at `times`, as a float64 tensor (n, times, outputs).

        Parameters
        ----------
        params : values that replace the starts. The result is differentiable in any tensor here,
            and in the weights of the model's networks.
        covariates : name → one number, or one for each individual. ``doses`` is a list of
            (time, amount).
        gradient : "forward" (sensitivity equations), "adjoint" or "auto".
        rtol, atol : the error allowed in each step. Without `atol` it is relative, however small a
            state gets.
        on_failure : "raise" a `SolverError`, or fill that individual's row with "nan".
        dt : the length of the pieces in which an SDE's noise is drawn; by default a pilot run chooses.
        """
        times, n = as_array(times, "times"), whole_number(n, "n")
        self.check_times(times)
        one_of(on_failure, "on_failure", "raise", "nan")
        atol = as_array(atol, "atol")
        if not (1e-14 <= rtol < 1 and (atol >= 0).all() and (dt is None or dt > 0)):
            raise ValueError(
                f"Need 1e-14 ≤ rtol < 1, atol ≥ 0 and dt > 0, not {rtol}, {atol}, {dt}."
            )
        values = self.space.gather(as_dict(params))
        theta, device = self.space.flatten(values), device_of(values)
        given, facts = _read_covariates(covariates or {}, n)
        blueprint = self.blueprint(theta, given, device)
        if atol.shape not in ((), (len(blueprint.start),)):
            raise ValueError(f"atol must be one number, or one for each state, not {atol}.")

        active, tensors = np.zeros(len(theta), bool), []
        for entry, value in zip(self.space.entries, values, strict=True):
            if torch.is_grad_enabled() and getattr(value, "requires_grad", False):
                active[entry.values] = True
                tensors.append(value)
        forward = choose_forward(gradient, int(active.sum()), blueprint)
        engine = self.engine(blueprint, active)
        order = times.argsort(kind="stable")
        stops = times[order][None]
        if not blueprint.wiener or dt is None:
            dt = choose_step(blueprint, engine, theta, stops[0], facts, n)
        normals = random_normals(np.random.default_rng(seed))
        pieces = count_pieces(stops, self.equations.t0, dt)
        batch = draw_batch(blueprint, stops, facts[None], n, normals, pieces)
        task = engine, theta, batch, Options(rtol, atol, on_failure == "raise"), active, forward
        if tensors:
            y = _Solve.apply(task, *tensors).to(device)
        else:
            y = torch.from_numpy(engine.solve(theta, batch, theta[None][:0], task[3])[0]).to(device)
        return y if (stops[0] == times).all() else y[:, np.argsort(order)]

    def check_times(self, times: np.ndarray) -> None:
        if times.ndim != 1 or not times.size or not np.isfinite(times).all():
            raise ValueError(f"times must be a list of one or more finite numbers, not {times}.")
        if times.min() < self.equations.t0:
            raise ValueError(
                f"The time {times.min():g} comes before the model's t0 = {self.equations.t0:g}."
            )


class _Solve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, task: tuple[Engine, np.ndarray, Batch, Options, Any, bool], *tensors: Any
    ) -> Any:
        engine, theta, batch, options, active, forward = ctx.task = task
        if forward:
            rows = np.flatnonzero(active)
            directions = (rows[:, None] == np.arange(len(theta))) * sizes_of(theta)
            y, ctx.dy = engine.solve(theta, batch, directions, options)
        else:
            y, ctx.adjoint = engine.record(theta, batch, options)
        ctx.like = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        return torch.from_numpy(y)

    @staticmethod
    def backward(ctx: Any, weights: torch.Tensor) -> Any:
        check_first_derivative("simulate")
        _, theta, _, options, active, forward = ctx.task
        array = weights.contiguous().numpy()
        if forward:
            array = array if options.strict else np.where(ctx.dy.any(1), array, 0.0)
            found = np.einsum("nkto,nto->k", ctx.dy, array) / sizes_of(theta)[active]
        else:
            found = ctx.adjoint(array)[active]
            if not np.isfinite(found).all() and np.isfinite(array).all():
                raise SolverError("The adjoint is not finite, as where a ratio of states is 0/0.")
        parts = torch.from_numpy(found).split([shape.numel() for shape, _, _ in ctx.like])
        return None, *(
            p.reshape(s).to(t).to(d) for p, (s, t, d) in zip(parts, ctx.like, strict=True)
        )


def choose_forward(gradient: str, parameters: int, blueprint: Blueprint) -> bool:
    """The adjoint costs about as much as five forward sensitivities, or two in PyTorch."""
    one_of(gradient, "gradient", "auto", "forward", "adjoint")
    if gradient == "auto":
        return parameters <= (2 if blueprint.obstacle else 5)
    return gradient == "forward"


def device_of(values: list[Any]) -> torch.device:
    devices = (float64_device(v.device) for v in values if isinstance(v, torch.Tensor))
    return next((device for device in devices if device != CPU), CPU)


def _read_covariates(covariates: Mapping[str, Any], n: int) -> tuple[Given, np.ndarray]:
    """Their layout, and one row of values for everybody or for each individual."""
    if not covariates:
        return Given(), np.empty((1, 0))
    columns = []
    for name, value in covariates.items():
        array = as_array(value, f"Covariate {name!r}")
        if getattr(value, "requires_grad", False):
            raise ValueError(f"Covariate {name!r} requires grad; make it a parameter instead.")
        if not np.isfinite(array).all():
            raise ValueError(f"Covariate {name!r} must be finite, not {value}.")
        if name != "doses" and array.shape not in ((), (n,)):
            raise ValueError(f"Covariate {name!r} needs 1 or {n} values, not shape {array.shape}.")
        columns += [] if name == "doses" else [array]
    doses = as_array(covariates.get("doses", []), "doses")
    if doses.size and doses.shape[1:] != (2,):
        raise ValueError(f"doses must be a list of (time, amount), not {covariates['doses']}.")
    names = tuple(name for name in covariates if name != "doses")
    given = Given(names, len(doses) if "doses" in covariates else None)
    if not given.size:
        return given, np.empty((1, 0))
    return given, np.column_stack(np.broadcast_arrays(*columns, *doses.ravel()))
