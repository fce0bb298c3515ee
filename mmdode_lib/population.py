"""What `fit` takes as a model: a law of observations y = G(θ, u), from which one can simulate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from .data import Data
from .draws import Draw
from .engine import (
    CPU,
    MODELLED,
    PLAIN_DOSE,
    CovariateLayout,
    Designs,
    Dose,
    Options,
    Simulator,
    float64_device,
    random_normals,
)
from .equations import Names, as_dict
from .errors import as_array, check_rtol, one_of, whole_number
from .gradients import Autograd, Entries, Simulations, check_gradient, choose_path
from .parameters import Space
from .study import Study

Noise = Callable[[torch.Tensor, Names, Draw], torch.Tensor]  # from observations to noisier ones


class Population(ABC):
    """The base of `Model`, which the library solves, and of `Simulator`, which it only calls."""

    is_costly = False  # whether a simulation takes far longer than all that is then done with it
    has_dosing = False

    def __init__(self, params: Mapping[str, object], t0: float) -> None:
        if not isinstance(params, Mapping):
            raise ValueError(f"`params` must be a dict from names to parameters, not {params!r}.")
        if not np.isfinite(t0):
            raise ValueError(f"t0 must be finite, not {t0}.")
        self.space, self.t0 = Space(params), float(t0)

    @abstractmethod
    def simulator(
        self,
        designs: Designs,
        theta: np.ndarray,
        active: np.ndarray,
        device: torch.device,
        sample_size: int,
        dt: float | None = None,
    ) -> Simulator:
        """The generator y = G(θ, u) under `designs`. `engine.ode_simulator` explains the rest."""

    @abstractmethod
    def with_noise(self, noise: Noise, params: Mapping[str, object]) -> Population:
        """This population with more `params`, and with `noise` applied to what is observed."""

    def device(self, params: Mapping[str, object] | None = None) -> torch.device:
        """Where the model is solved: on the device of any tensor among its parameters."""
        return _device_of(self.space.gather(params))

    def simulate(
        self,
        times: ArrayLike,
        n: int,
        *,
        params: Mapping[str, object] | Names | None = None,
        covariates: Mapping[str, object] | None = None,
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
            (time, amount), or for a model with `dosing` of (time, amount, CMT, RATE).
        gradient : "forward" (sensitivity equations), "adjoint" or "auto".
        rtol, atol : the error allowed in each step. Without `atol` it is relative, however small a
            state gets.
        on_failure : "raise" a `SolverError`, or fill that individual's row with "nan".
        dt : the length of the pieces in which an SDE's noise is drawn; by default a pilot run chooses.
        """
        times, n = as_array(times, "times"), whole_number(n, "n")
        self.check_times(times)
        check_gradient(gradient)
        options = _options(rtol, atol, on_failure, dt)
        values = self.space.gather(as_dict(params))
        theta, device = self.space.flatten(values), _device_of(values)
        active, tensors = self._to_differentiate(values)
        point, order = Entries(theta, active), times.argsort(kind="stable")
        designs = read_designs(covariates or {}, n, times[order])

        simulator = self.simulator(designs, theta, active, device, n, dt)
        if tensors:
            self._refuse_abrupt(simulator, active)
        batch = simulator.draw(n, random_normals(np.random.default_rng(seed)))
        path = choose_path(gradient, simulator, point.size) if tensors else Simulations
        simulations = path(simulator, batch, point, options)
        y = Autograd.apply(simulations, *tensors) if tensors else torch.from_numpy(simulations.y)
        y = y.to(device)
        return y if (designs.times[0] == times).all() else y[:, np.argsort(order)]

    def simulate_like(
        self,
        data: Data,
        *,
        params: Mapping[str, object] | Names | None = None,
        seed: int | None = None,
        rtol: float = 1e-6,
    ) -> Data:
        """The `data` with simulated values, for the same individuals, times, doses and covariates.

        A value that is missing stays so. `params` and `rtol` are as for `simulate`.
        """
        if not isinstance(data, Data):
            raise ValueError(f"`data` must be an md.Data, not {type(data).__name__}.")
        values = self.space.gather(as_dict(params))
        theta, rng = self.space.flatten(values), np.random.default_rng(seed)
        study = Study(self, data, theta, np.zeros(len(theta), bool), _device_of(values))
        return data.with_values(study.simulate_values(theta, Options(check_rtol(rtol)), rng)[0])

    def _to_differentiate(self, values: list[object]) -> tuple[np.ndarray, list[torch.Tensor]]:
        """The entries of theta that autograd follows, and their tensors."""
        active, tensors = np.zeros(self.space.size, bool), []
        for entry, value in zip(self.space.entries, values, strict=True):
            if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
                active[entry.values] = True
                tensors.append(value)
        return active, tensors

    def _refuse_abrupt(self, simulator: Simulator, active: np.ndarray) -> None:
        for place in (place for place in sorted(simulator.abrupt) if active[place]):
            name = next(each.name for each in self.space.entries if place < each.values.stop)
            raise ValueError(
                f"`simulate` has no gradient in {name!r}, because the model switches abruptly as "
                f"that moves, through {simulator.abrupt[place]}. Detach it, or write a smooth "
                "md.Model, with torch.sigmoid for a step. `fit` takes the model as it is."
            )

    def check_times(self, times: np.ndarray) -> None:
        if times.ndim != 1 or not times.size or not np.isfinite(times).all():
            raise ValueError(f"times must be a list of one or more finite numbers, not {times}.")
        if times.min() < self.t0:
            raise ValueError(f"The time {times.min():g} comes before the model's t0 = {self.t0:g}.")


def _options(rtol: float, atol: ArrayLike, on_failure: str, dt: float | None) -> Options:
    one_of(on_failure, "on_failure", "raise", "nan")
    floor = as_array(atol, "atol")
    if not ((floor >= 0).all() and (dt is None or dt > 0)):
        raise ValueError(f"Need atol ≥ 0 and dt > 0, not {floor} and {dt}.")
    return Options(check_rtol(rtol), floor, on_failure == "raise")


def _device_of(values: list[object]) -> torch.device:
    devices = (float64_device(v.device) for v in values if isinstance(v, torch.Tensor))
    return next((device for device in devices if device != CPU), CPU)


def read_designs(covariates: Mapping[str, object], n: int | None, times: np.ndarray) -> Designs:
    """One design, with one row of `covariates` for everybody or for each individual."""
    if not covariates:
        return Designs(CovariateLayout(), np.empty((1, 1, 0)), times[None])
    columns = []
    for name, value in covariates.items():
        array = as_array(value, f"Covariate {name!r}")
        if getattr(value, "requires_grad", False):
            raise ValueError(f"Covariate {name!r} requires grad; make it a parameter instead.")
        if not np.isfinite(array).all():
            raise ValueError(f"Covariate {name!r} must be finite, not {value}.")
        if name != "doses" and n and array.shape not in ((), (n,)):
            raise ValueError(f"Covariate {name!r} needs 1 or {n} values, not shape {array.shape}.")
        columns += [] if name == "doses" else [array]
    doses = _read_doses(covariates.get("doses", []))
    names = tuple(name for name in covariates if name != "doses")
    layout = CovariateLayout(names, len(doses) if "doses" in covariates else None)
    rows = np.column_stack(np.broadcast_arrays(*columns)) if columns else np.empty((1, 0))
    pairs = np.tile(doses[:, : Dose.CMT].ravel(), (len(rows), 1))
    known = np.hstack([rows, pairs])[None]
    return Designs(layout.with_kinds_of(doses), known, times[None], doses=doses[None])


def _read_doses(listed: Any) -> np.ndarray:
    """As a table with the columns `Dose`."""
    given = as_array(listed, "doses")
    given = given if given.size else np.empty((0, 2))
    if given.ndim != 2 or not 2 <= given.shape[1] <= 4:
        raise ValueError(f"doses must be a list of (time, amount), not {listed}.")
    doses = np.hstack([given, np.tile(PLAIN_DOSE[given.shape[1] :], (len(given), 1))])
    cmt, rate = doses[:, Dose.CMT], given[:, Dose.RATE :]
    if not ((cmt >= 1) & (cmt % 1 == 0)).all() or ((rate < 0) & (rate != MODELLED)).any():
        raise ValueError(
            f"In doses, CMT counts from 1, and RATE is -2 or at least 0, not {listed}."
        )
    return doses
