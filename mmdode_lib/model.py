"""A population of ODEs or SDEs, described by what happens to one individual."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from .engine import Designs, Simulator, obstacle, ode_simulator
from .equations import Equations, vector
from .population import Noise, Population, read_designs

Function = Callable[..., Any]


class Model(Population):
    """The population model of Papandreou (2019), equation 1.1. Each individual follows

        x′ = f(t, x; θ, ξ),    x(t₀) = x₀(θ, ξ, ε),    y(t) = h(t, x(t); θ, ξ, e(t)),

    with random effects ξ, a random start ε and measurement noise e of their own.

    Each function describes one individual in torch arithmetic, and may return a vector as a
    tensor, a number or a tuple of them. ``p`` holds parameters, covariates and effects.

    Parameters
    ----------
    rhs : ``rhs(t, x, p)`` is dx/dt.
    initial : ``initial(p, draw)`` is the state at `t0`.
    params : name → `Positive`, `Real`, `Between`, `Covariance`, `Simplex`, a ``torch.nn.Module``
        whose weights are fitted, or a number that is held fixed.
    effects : ``effects(p, draw)`` is a dict, drawn once per individual, that joins ``p``.
    observe : ``observe(t, x, p, draw)`` is what is measured; by default, the state.
    jumps : ``jumps(p)`` is a list of (time, change of state). A change may be a function of x.
    diffusion : ``diffusion(t, x, p)`` is the Itô noise of an SDE: one number for each state, or
        a matrix (states, noises).
    dosing : ``dosing(p)`` is a list of `Route`, the first for CMT 1, by which the data's doses enter.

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
        params: Mapping[str, object],
        *,
        effects: Function | None = None,
        observe: Function | None = None,
        jumps: Function | None = None,
        diffusion: Function | None = None,
        dosing: Function | None = None,
        t0: float = 0.0,
    ) -> None:
        functions = rhs, initial, effects, observe, jumps, diffusion, dosing
        for i, name in enumerate("rhs initial effects observe jumps diffusion dosing".split()):
            if not callable(functions[i]) and (i < 2 or functions[i] is not None):
                raise ValueError(f"`{name}` must be a function, not {functions[i]!r}.")
        arguments: tuple[str, ...] = getattr(getattr(rhs, "__code__", None), "co_varnames", ())
        if arguments[:2] in (("x", "t"), ("y", "t"), ("u", "t"), ("state", "t")):
            raise ValueError(f"`rhs` takes the time first: rhs(t, {arguments[0]}, p).")
        super().__init__(params, t0)
        self.equations = Equations(self.space, *functions, self.t0)
        self.has_dosing = dosing is not None

    def route(self, covariates: Mapping[str, object] | None = None) -> str:
        """Say which solver takes this model: "compiled", or "PyTorch" and why."""
        theta = self.space.flatten(self.space.gather(None))
        layout = read_designs(covariates or {}, None, np.zeros(1)).layout
        why = obstacle(self.equations, layout, theta, self.device())
        return f"PyTorch, because {why}" if why else "compiled"

    def simulator(
        self,
        designs: Designs,
        theta: np.ndarray,
        active: np.ndarray,
        device: torch.device,
        sample_size: int,
        dt: float | None = None,
    ) -> Simulator:
        return ode_simulator(self.equations, designs, theta, active, device, sample_size, dt)

    def with_noise(self, noise: Noise, params: Mapping[str, object]) -> Model:
        own = self.equations
        measure = (
            own.observe
        )  # the engine watches all that a function can reach, so not all of `own`

        def observe(t: torch.Tensor, x: torch.Tensor, p: Any, draw: Any) -> torch.Tensor:
            seen = measure(t, x, p, draw) if measure else x
            return noise(vector(seen, "the observation"), p, draw)

        return Model(
            own.rhs,
            own.initial,
            {**self.space.declared, **params},
            effects=own.effects,
            observe=observe,
            jumps=own.jumps,
            diffusion=own.diffusion,
            dosing=own.dosing,
            t0=self.t0,
        )
