"""Kinds of model. Each is written twice: for the library, and as a simulator that does not use it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.integrate import solve_ivp

import mmdode_lib as md

Rng = np.random.Generator


class Kind(NamedTuple):
    """``sample(rng, t)`` takes times (individuals, times), and may add an axis of outputs."""

    model: md.Model | md.Simulator
    truth: dict[str, float]
    times: np.ndarray
    sample: Callable[[Rng, np.ndarray], np.ndarray]


def kind_of(truth: dict, times: Any, sample: Any, rhs: Any, initial: Any, **more: Any) -> Kind:
    model = md.Model(rhs, initial, parameters(truth), **more)
    return Kind(model, truth, np.asarray(times, float), sample)


def parameters(truth: dict[str, float]) -> dict[str, md.Real]:
    return {k: md.Between(v, 0, 1) if k == "weight" else md.Positive(v) for k, v in truth.items()}


def lognormal(rng: Rng, t: np.ndarray, median: float, sd: float) -> np.ndarray:
    """One log-normal effect for each individual, as a column."""
    return median * rng.lognormal(0, sd, (len(t), 1))


def lognormal_effects(*names: str) -> Callable[[Any, Any], dict]:
    return lambda p, draw: {f"own_{k}": draw.lognormal(p[k], p[f"{k}_sd"]) for k in names}


def _solve(
    rates: Callable[..., Any], x0: list, t: np.ndarray, method: str = "DOP853"
) -> np.ndarray:
    """(individuals, times, states). `rates` takes and gives one column for each state."""
    x, found = np.hstack(np.broadcast_arrays(*x0, t[:, :1])[:-1]), []
    band = {"lband": len(x0) - 1, "uband": len(x0) - 1} if method == "LSODA" else {}
    for gap in np.diff(t, prepend=0).T:  # each individual's gap is stretched to the span 1

        def field(_: float, flat: np.ndarray, gap: np.ndarray = gap) -> np.ndarray:
            return (gap[:, None] * np.hstack(rates(*flat.reshape(len(t), -1).T[..., None]))).ravel()

        end = solve_ivp(field, (0, 1), x.ravel(), method, [1], rtol=1e-9, atol=1e-12, **band).y
        found.append(x := end.reshape(x.shape))
    return np.stack(found, 1)


def proportional(t: Any, x: Any, p: Any, draw: Any) -> Any:
    return draw.lognormal(x[-1], p.noise)


def additive(t: Any, x: Any, p: Any, draw: Any) -> Any:
    return draw.normal(x[0], p.noise)


def exponential(
    sign: float = -1, k: float = 0.3, spreads: tuple = (0.3, 0.3), x0: float = 10,
    noise: float = 0.1, times: Any = (0.5, 1, 2, 4, 8), noisy_model: bool = True,
) -> Kind:  # fmt: skip
    """Decay or growth. Unless the model is noisy, it lacks the data's proportional `noise`."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        curve = lognormal(rng, t, x0, spreads[1]) * np.exp(
            sign * lognormal(rng, t, k, spreads[0]) * t
        )
        return curve * rng.lognormal(0, noise, t.shape)

    truth = {"k": k, "k_sd": spreads[0], "x0": x0, "x0_sd": spreads[1]}
    return kind_of(
        truth | ({"noise": noise} if noisy_model else {}), times, sample,
        lambda t, x, p: sign * p.own_k * x, lambda p, draw: p.own_x0,
        effects=lognormal_effects("k", "x0"), observe=proportional if noisy_model else None,
    )  # fmt: skip


def normal_growth(fitted_noise: bool = True) -> Kind:
    """Its logarithm is normal, so the Cramér–Rao bound is known exactly."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        curve = lognormal(rng, t, 10, 0.5) * np.exp(rng.normal(1, 0.3, (len(t), 1)) * t)
        return curve * rng.lognormal(0, 0.1, t.shape)

    return kind_of(
        {"r": 1.0, "r_sd": 0.3, "x0": 10.0, "x0_sd": 0.5} | ({"noise": 0.1} if fitted_noise else {}),
        range(6), sample, lambda t, x, p: p.own_r * x, lambda p, draw: draw.lognormal(p.x0, p.x0_sd),
        effects=lambda p, draw: {"own_r": draw.normal(p.r, p.r_sd)},
        observe=lambda t, x, p, draw: draw.lognormal(x, p.noise if fitted_noise else 0.1),
    )  # fmt: skip


def logistic(noisy_model: bool = True) -> Kind:
    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        rate, x0 = lognormal(rng, t, 0.8, 0.2), lognormal(rng, t, 0.1, 0.3)
        return rng.normal(3 / (1 + (3 / x0 - 1) * np.exp(-rate * t)), 0.05)

    return kind_of(
        {"r": 0.8, "r_sd": 0.2, "size": 3.0} | ({"noise": 0.05} if noisy_model else {}),
        range(1, 11), sample, lambda t, x, p: p.own_r * x * (1 - x / p.size),
        lambda p, draw: draw.lognormal(0.1, 0.3),
        effects=lognormal_effects("r"), observe=additive if noisy_model else None,
    )  # fmt: skip


def gompertz() -> Kind:
    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        rate, size = lognormal(rng, t, 0.1, 0.25), lognormal(rng, t, 2000, 0.4)
        return size * (50 / size) ** np.exp(-rate * t) * rng.lognormal(0, 0.12, t.shape)

    return kind_of(
        {"r": 0.1, "r_sd": 0.25, "size": 2000.0, "size_sd": 0.4, "noise": 0.12},
        np.arange(3, 40, 4), sample, lambda t, x, p: p.own_r * x * torch.log(p.own_size / x),
        lambda p, draw: 50.0, effects=lognormal_effects("r", "size"), observe=proportional,
    )  # fmt: skip


def oral_curve(ka: Any, cl: Any, v: Any, t: np.ndarray) -> np.ndarray:
    """The concentration after a dose of 320."""
    return 320 * ka / (v * ka - cl) * (np.exp(-cl / v * t) - np.exp(-ka * t))


def oral() -> Kind:
    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        own = lognormal(rng, t, 1.2, 0.5), lognormal(rng, t, 2.7, 0.3), lognormal(rng, t, 32, 0.2)
        return oral_curve(*own, t) * rng.lognormal(0, 0.1, t.shape)

    return kind_of(
        {"ka": 1.2, "cl": 2.7, "v": 32.0, "ka_sd": 0.5, "cl_sd": 0.3, "v_sd": 0.2, "noise": 0.1},
        [0.25, 0.5, 1, 2, 4, 6, 9, 12, 24], sample,
        lambda t, x, p: (-p.own_ka * x[0], (p.own_ka * x[0] - p.own_cl * x[1]) / p.own_v),
        lambda p, draw: (320, 0), effects=lognormal_effects("ka", "cl", "v"), observe=proportional,
    )  # fmt: skip


def enzyme() -> Kind:
    """Substrate and product, both measured."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        vmax = lognormal(rng, t, 6, 0.25)
        x = _solve(
            lambda s, q: (-vmax * s / (20 + s), vmax * s / (20 + s) - 0.05 * q),
            [lognormal(rng, t, 100, 0.2), 0.0], t,
        )  # fmt: skip
        return rng.normal(x, 1.5)

    def rhs(t: Any, x: Any, p: Any) -> Any:
        rate = p.own_vmax * x[0] / (p.km + x[0])
        return -rate, rate - p.loss * x[1]

    return kind_of(
        {"vmax": 6.0, "vmax_sd": 0.25, "km": 20.0, "loss": 0.05, "noise": 1.5},
        np.linspace(3, 30, 6), sample, rhs, lambda p, draw: (draw.lognormal(100, 0.2), 0),
        effects=lognormal_effects("vmax"), observe=lambda t, x, p, draw: draw.normal(x, p.noise),
    )  # fmt: skip


def epidemic() -> Kind:
    """The number of infected in an SIR model."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        beta = lognormal(rng, t, 0.6, 0.15)
        x = _solve(
            lambda s, i: (-beta * s * i / 1e4, beta * s * i / 1e4 - 0.2 * i),
            [1e4, lognormal(rng, t, 20, 0.4)], t,
        )  # fmt: skip
        return x[..., 1] * rng.lognormal(0, 0.15, t.shape)

    def rhs(t: Any, x: Any, p: Any) -> Any:
        infections = p.own_beta * x[0] * x[1] / 1e4
        return -infections, infections - p.recovery * x[1]

    return kind_of(
        {"beta": 0.6, "beta_sd": 0.15, "recovery": 0.2, "first": 20.0, "noise": 0.15},
        np.arange(4, 40, 5), sample, rhs, lambda p, draw: (1e4, draw.lognormal(p.first, 0.4)),
        effects=lognormal_effects("beta"), observe=proportional,
    )  # fmt: skip


def spring() -> Kind:
    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        w = np.sqrt(lognormal(rng, t, 2, 0.08) ** 2 - 0.15**2)
        swing = np.exp(-0.15 * t) * (np.cos(w * t) + 0.15 / w * np.sin(w * t))
        return rng.normal(lognormal(rng, t, 1, 0.2) * swing, 0.05)

    return kind_of(
        {"w": 2.0, "w_sd": 0.08, "friction": 0.15, "noise": 0.05}, np.linspace(0.4, 6, 15), sample,
        lambda t, x, p: (x[1], -(p.own_w**2) * x[0] - 2 * p.friction * x[1]),
        lambda p, draw: (draw.lognormal(1, 0.2), 0), effects=lognormal_effects("w"), observe=additive,
    )  # fmt: skip


def predators() -> Kind:
    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        x0 = [lognormal(rng, t, 2, 0.2), lognormal(rng, t, 1, 0.2)]
        x = _solve(lambda u, v: (u * (1.1 - 0.7 * v), v * (0.5 * u - 0.8)), x0, t)
        return x * rng.lognormal(0, 0.08, x.shape)

    return kind_of(
        {"a": 1.1, "b": 0.7, "c": 0.5, "d": 0.8, "noise": 0.08}, np.linspace(1, 10, 7), sample,
        lambda t, x, p: (x[0] * (p.a - p.b * x[1]), x[1] * (p.c * x[0] - p.d)),
        lambda p, draw: draw.lognormal([2.0, 1.0], 0.2),
        observe=lambda t, x, p, draw: draw.lognormal(x, p.noise),
    )  # fmt: skip


def schnakenberg() -> Kind:
    """The README's example, which has no noise."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        starts = rng.normal(1, 0.5, 4 * len(t) + 40)
        x0 = starts[starts > 0][: 2 * len(t)].reshape(2, -1, 1)
        return _solve(lambda u, v: (u * u * v + 2 - 3 * u, 4 - u * u * v), list(x0), t)

    truth = {"theta1": 1.0, "theta2": 2.0, "theta3": 3.0, "theta4": 4.0}
    return Kind(md.models.schnakenberg(), truth, np.linspace(0, 1, 10), sample)


def binding() -> Kind:
    """Stiff: a drug binds its target ten thousand times faster than either is cleared."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        loss = lognormal(rng, t, 0.4, 0.3)

        def rates(bound: Any, free: Any) -> Any:
            net = 1e3 * (free * (5 - bound) - 0.8 * bound)
            return net - 0.05 * bound, -net - loss * free

        return _solve(rates, [0.0, 20.0], t, "LSODA")[..., 1] * rng.lognormal(0, 0.1, t.shape)

    def rhs(t: Any, x: Any, p: Any) -> Any:
        net = 1e3 * (x[1] * (p.sites - x[0]) - p.kd * x[0])
        return net - 0.05 * x[0], -net - p.own_loss * x[1]

    return kind_of(
        {"loss": 0.4, "loss_sd": 0.3, "sites": 5.0, "kd": 0.8, "noise": 0.1},
        [0.5, 2, 4, 7, 12, 20, 30], sample, rhs, lambda p, draw: (0, 20),
        effects=lognormal_effects("loss"), observe=proportional,
    )  # fmt: skip


def ornstein_uhlenbeck() -> Kind:
    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        path = [np.zeros(len(t))]
        for keep in np.exp(-1.5 * np.diff(t, prepend=0)).T:
            path.append(rng.normal(2 + keep * (path[-1] - 2), 0.5 * np.sqrt((1 - keep**2) / 3)))
        return np.transpose(path[1:])

    return kind_of(
        {"rate": 1.5, "mean": 2.0, "noise": 0.5}, np.linspace(0.25, 2.5, 10), sample,
        lambda t, x, p: p.rate * (p.mean - x), lambda p, draw: 0.0,
        diffusion=lambda t, x, p: p.noise,
    )  # fmt: skip


def brownian_growth() -> Kind:
    """Geometric Brownian motion, measured with noise."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        gaps = np.diff(t, prepend=0)
        logs = rng.normal((0.5 - 0.3**2 / 2) * gaps, 0.3 * np.sqrt(gaps)).cumsum(1)
        return 5 * np.exp(rng.normal(logs, 0.2))

    return kind_of(
        {"r": 0.5, "sigma": 0.3, "x0": 5.0, "noise": 0.2}, np.linspace(0.5, 4, 8), sample,
        lambda t, x, p: p.r * x, lambda p, draw: p.x0,
        diffusion=lambda t, x, p: p.sigma * x, observe=proportional,
    )  # fmt: skip


def dephasing() -> Kind:
    """Oscillators that are soon out of phase with each other."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        return rng.normal(np.cos(lognormal(rng, t, 6.28, 0.2) * t), 0.1)

    return kind_of(
        {"w": 6.28, "w_sd": 0.2}, np.linspace(0.2, 30, 150), sample, lambda t, x, p: p.own_w,
        lambda p, draw: 0.0, effects=lognormal_effects("w"),
        observe=lambda t, x, p, draw: draw.normal(torch.cos(x), 0.1),
    )  # fmt: skip
