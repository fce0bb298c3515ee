"""The same work in other libraries, each set up to be as fast as it can."""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import torch
import torchdiffeq
import torchode

from .workloads import Workload, onset

jax.config.update("jax_enable_x64", True)


def jax_mean_kernel(formula: Callable[..., Any], x: Any, y: Any, skip: bool) -> Any:
    inner = x @ y.T
    values = formula((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * inner, inner)
    return (values.sum() - (jnp.trace(values) if skip else 0)) / (len(x) * (len(y) - skip))


def diffrax_layouts(work: Workload) -> tuple[str, ...]:
    """An onset needs each individual's own clock, and one stiff system a dense Jacobian of all."""
    if work.kind == "noisy":
        return "system Heun", "vmap Heun", "system ShARK", "vmap ShARK"
    return ("vmap",) if work.kind in ("onset", "stiff") else ("system", "vmap")


def diffrax_solver(
    work: Workload, layout: str, forward: bool, setting: float
) -> Callable[..., Any]:
    """A function of (theta, z, key, rtol). For an SDE, `setting` is the length of a step.

    There `key` may also be the noise itself: standard normals (n, steps, level and slope, states).
    """
    times, noisy = jnp.asarray(work.times), work.kind == "noisy"
    most = round(work.times[-1] / setting) + 2 if noisy else 2048 if work.kind == "stiff" else 256
    adjoint = (
        diffrax.ForwardMode() if forward else diffrax.RecursiveCheckpointAdjoint(min(most, 128))
    )

    def solve(field: Any, x0: Any, stops: Any, rtol: Any) -> Any:
        terms, solver = (
            diffrax.ODETerm(field),
            diffrax.Kvaerno5() if work.kind == "stiff" else diffrax.Tsit5(),
        )
        control = diffrax.PIDController(rtol, rtol * (1e-5 if work.kind == "stiff" else 1e-2))
        return diffrax.diffeqsolve(
            terms, solver, 0.0, times[-1], None, x0, saveat=diffrax.SaveAt(ts=stops),
            stepsize_controller=control, adjoint=adjoint, max_steps=most, throw=False,
        ).ys  # fmt: skip

    def solve_sde(field: Any, x0: Any, table: Any) -> Any:
        return diffrax.diffeqsolve(
            diffrax.MultiTerm(diffrax.ODETerm(field), _Additive(table, setting)),
            diffrax.Heun() if "Heun" in layout else diffrax.ShARK(), 0.0, times[-1], setting, x0,
            saveat=diffrax.SaveAt(ts=times), adjoint=adjoint, max_steps=most, throw=False,
        ).ys  # fmt: skip

    def simulate(theta: Any, z: Any, key: Any, rtol: Any) -> Any:
        def rate(t: Any, x: Any, z: Any) -> Any:
            return work.rhs(t, x, theta, z, jnp)

        def run(rate: Any, x0: Any, z: Any, table: Any) -> Any:
            def field(t: Any, x: Any, _: Any) -> Any:
                return rate(t, x, z)

            if noisy:
                return solve_sde(field, x0, table * (theta[-1] * np.sqrt(setting)))
            if work.kind != "onset":
                return solve(field, x0, times, rtol)
            since = times - onset(theta, z, jnp)  # the state is zero until then
            return solve(field, x0, since.clip(0), rtol) * (since >= 0)[:, None]

        x0 = jax.vmap(lambda z: work.initial(theta, z, jnp))(z)
        shape = len(z), most - 2, 1 if "Heun" in layout else 2, x0.shape[1]
        table = (key if key.ndim else jax.random.normal(key, shape)) if noisy else z[:, None]
        if "vmap" in layout:
            y = jax.vmap(lambda *each: run(rate, *each))(x0, z, table)
        else:
            rates = jax.vmap(rate, (None, 1, 1), 1)
            y = run(rates, x0.T, z.T, jnp.moveaxis(table, 0, -1)).transpose(2, 0, 1)
        return y[..., : work.observed]

    return simulate


class _Additive(diffrax.AbstractTerm):
    """Noise from a table of increments, which is faster than diffrax's Brownian paths."""

    table: Any
    step: float

    def vf(self, t: Any, y: Any, args: Any) -> Any:
        return jnp.ones_like(y)

    def contr(self, t0: Any, t1: Any, use_levy: bool = False, **kwargs: Any) -> Any:
        row = self.table[jnp.round(t0 / self.step).astype(int)]
        return diffrax.SpaceTimeLevyArea(t1 - t0, row[0], row[-1] / 12**0.5) if use_levy else row[0]

    def prod(self, vf: Any, control: Any) -> Any:
        return vf * control


def diffrax_step(
    work: Workload, simulate: Callable[..., Any], forward: bool, n: int, data: np.ndarray,
    lengthscale: float, rtol: float,
) -> Callable[[], Any]:  # fmt: skip
    """One jitted step: draw, solve, MMD² less its constant, gradient and update."""
    rows, theta, key = (
        jnp.asarray(data.reshape(len(data), -1)),
        jnp.asarray(work.theta),
        jax.random.key(0),
    )

    def gaussian(squared: Any, inner: Any) -> Any:
        return jnp.exp(squared * (-0.5 / lengthscale**2))

    def loss(y: Any) -> Any:
        return jax_mean_kernel(gaussian, y, y, True) - 2 * jax_mean_kernel(gaussian, y, rows, False)

    @jax.jit
    def step(theta: Any, key: Any) -> Any:
        z = jax.random.normal(key, (n, work.draws))

        def solve(theta: Any) -> Any:
            return (simulate(theta, z, key, rtol).reshape(n, -1),) * 2

        if forward:  # sensitivities through the solver only, and the cheaper reverse mode after it
            jacobian, y = jax.jacfwd(solve, has_aux=True)(theta)
            return theta - 1e-9 * jnp.einsum("nc,nck->k", jax.grad(loss)(y), jacobian)
        return theta - 1e-9 * jax.grad(lambda theta: loss(solve(theta)[0]))(theta)

    return lambda: step(theta, key).block_until_ready()


def torch_step(
    work: Workload, library: str, n: int, data: np.ndarray, lengthscale: float
) -> Callable[[], Any]:
    """One step by backpropagation through torchdiffeq or torchode, at rtol 1e-6."""
    rows, theta = torch.tensor(data).flatten(1), torch.tensor(work.theta, requires_grad=True)
    times = torch.tensor(np.union1d([0.0], work.times))

    def field(t: Any, x: Any) -> Any:
        if work.kind != "network":
            return work.rhs(t, x.T, theta, None, torch).T
        cut, states = 10 * work.draws, work.draws
        hidden = torch.addmm(theta[cut : cut + 10], x, theta[:cut].reshape(10, states).T).tanh()
        return torch.addmm(theta[-states:], hidden, theta[cut + 10 : -states].reshape(states, 10).T)

    def step() -> None:
        x0 = work.initial(theta, torch.randn(n, work.draws, dtype=torch.float64), torch)
        if library == "torchdiffeq":
            y = torchdiffeq.odeint(field, x0, times, rtol=1e-6, atol=1e-8).transpose(0, 1)
        else:
            term = torchode.ODETerm(field)
            solver = torchode.AutoDiffAdjoint(
                torchode.Tsit5(term), torchode.IntegralController(1e-8, 1e-6, term=term)
            )
            y = solver.solve(torchode.InitialValueProblem(x0, t_eval=times.expand(n, -1))).ys
        y = y[:, -len(work.times) :, : work.observed].flatten(1)
        own, cross = (
            torch.exp(torch.cdist(y, z) ** 2 * (-0.5 / lengthscale**2)) for z in (y, rows)
        )
        torch.autograd.grad((own.sum() - n) / (n * (n - 1)) - 2 * cross.mean(), theta)

    return step
