"""The two ways to differentiate simulations y = G(θ, u), with the random numbers u held fixed.

Equation numbers are those of Papandreou (2019). The gradient of MMD² (2.4) and the metric (2.8) are

    ∇θ MMD² = Σᵢ Jᵢᵀ ∂MMD²/∂yᵢ,        F = mean over i ≠ j of Jᵢᵀ ∇₁∇₂k(yᵢ, yⱼ) Jⱼ,

where Jᵢ = ∂yᵢ/∂θ. So all that they need of a model is products with J: a `pushforward` J v, and a
`pullback` Σᵢ Jᵢᵀ cᵢ of one cotangent cᵢ for each simulation. `ForwardSensitivities` forms J, and
`Adjoint` never does. Either is the exact derivative of the steps that the solver took.
"""

from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch

from .engine import Batch, Options, Simulator
from .errors import SolverError, check_first_derivative, one_of

MOST_DENSE = 200  # parameters; beyond these, the metric is used through its products alone


class Parametrisation(Protocol):
    """The natural values `theta`, as a function of the `size` numbers to differentiate in."""

    @property
    def theta(self) -> np.ndarray: ...

    @property
    def size(self) -> int: ...

    def push(self, directions: np.ndarray) -> np.ndarray:
        """Rows of changes in those numbers, as changes in theta."""

    def pull(self, gradients: np.ndarray) -> np.ndarray:
        """Gradients in theta along the last axis, as gradients in those numbers."""


class Simulations:
    """The observations `y` (n, times, outputs) of a `batch` at a `point`.

    This class solves for no derivative until one is asked for. Its subclasses are the two paths.
    """

    differentiated = False

    def __init__(
        self, simulator: Simulator, batch: Batch, point: Parametrisation, options: Options
    ) -> None:
        self._simulator, self._batch, self._point, self._options = simulator, batch, point, options
        self.y = self._solve()

    def _solve(self) -> np.ndarray:
        return self._jvp(np.empty((0, len(self._point.theta))))[0]

    def _jvp(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._simulator.jvp(self._point.theta, self._batch, directions, self._options)

    def pushforward(self, directions: np.ndarray) -> np.ndarray:
        """J v for each row v of `directions`, as (n, directions, times, outputs)."""
        return self._jvp(self._point.push(directions))[1]

    @cached_property
    def jacobian(self) -> np.ndarray:
        """J as (n, parameters, times, outputs)."""
        return self.pushforward(np.eye(self._point.size))

    def pullback(self, cotangents: np.ndarray) -> np.ndarray:
        """Σᵢ Jᵢᵀ cᵢ, for `cotangents` of the shape of `y`."""
        return np.einsum("nkto,nto->k", self.jacobian, cotangents)


class ForwardSensitivities(Simulations):
    """Solve for j = ∂x/∂θ beside the state (2.12):

        x′ = f(x, θ),    j′ = (∂f/∂x) j + ∂f/∂θ,    j(t₀) = ∂x₀/∂θ.

    The cost grows with the number of parameters.
    """

    differentiated = True

    def _solve(self) -> np.ndarray:
        y, self.jacobian = self._jvp(self._point.push(np.eye(self._point.size)))
        return y


class Adjoint(Simulations):
    """Algorithm 3. For a cost whose gradient in the state at the observation time tₖ is cₖ:

    1. solve x′ = f(x, θ) forwards, and keep the steps;
    2. solve λ′ = −(∂f/∂x)ᵀ λ backwards from λ = 0, and add cₖ to λ at each tₖ;
    3. the gradient is ∫ (∂f/∂θ)ᵀ λ dt + (∂x₀/∂θ)ᵀ λ(t₀).

    The cost is that of a few solves, however many parameters there are. Notebook 03 writes these
    steps out in plain PyTorch, and ``_backward`` in ``engine/solver/driver.py`` is the fast loop.
    """

    differentiated = True

    def _solve(self) -> np.ndarray:
        y, self._backwards = self._simulator.vjp(self._point.theta, self._batch, self._options)
        return y

    def pullback(self, cotangents: np.ndarray) -> np.ndarray:
        return self._point.pull(self._backwards(cotangents))


class AdjointJacobian(Adjoint):
    """J itself, from one adjoint for each observed value. It suits few values and many parameters."""

    @cached_property
    def jacobian(self) -> np.ndarray:
        rows = self._point.pull(self._backwards.jacobian())
        return np.ascontiguousarray(rows.swapaxes(1, 2)).reshape(len(rows), -1, *self.y.shape[1:])

    pullback = Simulations.pullback


Path = type[Simulations]


def check_gradient(gradient: str) -> None:
    one_of(gradient, "gradient", "auto", "forward", "adjoint")


def choose_path(
    gradient: str, simulator: Simulator, parameters: int, metric_of: int | None = None
) -> Path:
    """The user's `gradient`, or for "auto" the cheapest path.

    `metric_of` is the number of values of one simulation, if the metric is needed too.
    """
    if gradient != "auto":
        return ForwardSensitivities if gradient == "forward" else Adjoint
    if metric_of is None:
        return ForwardSensitivities if parameters <= simulator.adjoint_cost else Adjoint
    if parameters > MOST_DENSE:
        return Adjoint
    # The first adjoint pays for the forward solve, and each further one costs about four.
    cost_of_rows = simulator.adjoint_cost + 1 + 4 * metric_of
    by_rows = simulator.has_adjoint_jacobian and cost_of_rows < parameters
    return AdjointJacobian if by_rows else ForwardSensitivities


class Entries:
    """`Parametrisation` that are simply the `active` entries of `theta`."""

    def __init__(self, theta: np.ndarray, active: np.ndarray) -> None:
        self.theta, self._active, self.size = theta, active, int(np.count_nonzero(active))

    def push(self, directions: np.ndarray) -> np.ndarray:
        changes = np.zeros((len(directions), len(self.theta)))
        changes[:, self._active] = directions
        return changes

    def pull(self, gradients: np.ndarray) -> np.ndarray:
        return gradients[..., self._active]


class Autograd(torch.autograd.Function):
    """``Autograd.apply(simulations, *tensors)`` is their `y`, differentiable in the `tensors`.

    Together, these must hold the `Entries` that the simulations were differentiated in.
    """

    @staticmethod
    def forward(ctx: Any, simulations: Simulations, *tensors: torch.Tensor) -> torch.Tensor:
        ctx.simulations, ctx.failed = simulations, np.isnan(simulations.y[:, 0, 0])
        ctx.like = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        return torch.from_numpy(simulations.y)

    @staticmethod
    def backward(ctx: Any, output_gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        check_first_derivative("simulate")
        cotangents = output_gradient.contiguous().numpy()
        if ctx.failed.any():
            cotangents = np.where(ctx.failed[:, None, None], 0.0, cotangents)
        gradient = ctx.simulations.pullback(cotangents)
        if not np.isfinite(gradient).all() and np.isfinite(cotangents).all():
            raise SolverError("The gradient is not finite, as where a ratio of states is 0/0.")
        parts = torch.from_numpy(gradient).split([shape.numel() for shape, _, _ in ctx.like])
        pairs = zip(parts, ctx.like, strict=True)
        return None, *(part.reshape(shape).to(kind).to(to) for part, (shape, kind, to) in pairs)
