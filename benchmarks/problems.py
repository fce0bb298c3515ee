"""Models with a known truth, shared by the studies and by their quick versions in the tests."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import make_circles

import mmdode_lib as md


class Case(NamedTuple):
    model: md.Model
    truth: dict[str, Any]
    times: np.ndarray

    def simulate(self, seed: int, n: int = 1000) -> np.ndarray:
        return self.model.simulate(self.times, n, params=self.truth, seed=10_000 + seed).numpy()

    def data(self, seed: int, n: int = 1000) -> md.Data:
        return md.Data.trajectories(self.simulate(seed, n), self.times)

    def start(self, seed: int, factor: float = 3.0) -> dict[str, float]:
        """Each parameter too large or too small by `factor`."""
        signs = np.random.default_rng(seed).choice([-1, 1], len(self.truth))
        return {
            k: v * factor ** int(s) for (k, v), s in zip(self.truth.items(), signs, strict=True)
        }

    def errors(self, fit: md.Fit) -> np.ndarray:
        return np.array([fit.params[name] / value - 1 for name, value in self.truth.items()])

    def covered(self, fit: md.Fit) -> np.ndarray:
        """An interval without an upper end says nothing, and counts as a miss."""
        table, truth = fit.confint().loc[list(self.truth)], np.array([*self.truth.values()])
        return ((table.low <= truth) & (truth <= table.high) & (table.high < np.inf)).to_numpy()

    def z(self, fit: md.Fit) -> np.ndarray:
        """The errors, in standard errors."""
        return np.array(
            [(fit.params[k] - value) / fit.stderr[k] for k, value in self.truth.items()]
        )


def _case(rhs: Any, initial: Any, truth: dict[str, float], times: Any, **more: Any) -> Case:
    params = {name: md.Positive(value) for name, value in truth.items()}
    return Case(md.Model(rhs, initial, params, **more), truth, np.asarray(times, float))


def _noisy(sd: float) -> Callable[..., Any]:
    return lambda t, x, p, draw: draw.normal(x, sd)


THESIS_TRUTH = {"theta1": 1.0, "theta2": 2.0, "theta3": 3.0, "theta4": 4.0}
FIGURE_4_1_START = dict(zip(THESIS_TRUTH, (7.73, 0.18, 6.19, 2.12), strict=True))
FIGURE_4_3_START = dict(zip(THESIS_TRUTH, (2.59, 0.57, 3.21, 7.08), strict=True))


def thesis_start(seed: int) -> dict[str, float]:
    """As in section 4.1.3."""
    return dict(zip(THESIS_TRUTH, np.random.default_rng(seed).uniform(0.01, 10.01, 4), strict=True))


def thesis_kernel(y: np.ndarray) -> md.Kernel:
    """The published runs' σ = √(median ‖y − y′‖²/2), as a lengthscale."""
    return md.Gaussian((np.sqrt(2) * md.median_lengthscale(y)) ** -0.5)


def schnakenberg(
    noise: float = 0.0, horizon: float = 1.0, points: int = 10, spread: float = 0.5,
    gain: float = 1.0, minutes: float = 1.0,
) -> Case:  # fmt: skip
    """Experiment 1. `gain` changes the unit of the second output, and `minutes` that of time."""

    def rhs(t: Any, x: Any, p: Any) -> Any:
        reaction = p.theta1 * x[0] ** 2 * x[1]
        return (reaction + p.theta2 - p.theta3 * x[0]) / minutes, (p.theta4 - reaction) / minutes

    def observe(t: Any, x: Any, p: Any, draw: Any) -> Any:
        seen = draw.normal(x, noise) if noise else x
        return seen[0], gain * seen[1]

    def initial(p: Any, draw: Any) -> Any:
        return draw.truncated_normal(1, spread, low=0, size=2)

    return _case(
        rhs, initial, THESIS_TRUTH, np.linspace(0, horizon * minutes, points), observe=observe
    )


def mixture(seed: int, n: int) -> np.ndarray:
    """Experiment 3.1's target, ½N(1, 0.5²) + ½N(5, 1)."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(n) < 0.5, rng.normal(1, 0.5, n), rng.normal(5, 1, n))[:, None]


def circles(seed: int, n: int) -> np.ndarray:
    """Experiment 3.2's target."""
    return make_circles(n, noise=0.1, random_state=seed)[0]


def brusselator() -> Case:
    def rhs(t: Any, x: Any, p: Any) -> Any:
        reaction = p.k * x[0] ** 2 * x[1]
        return p.a + reaction - (p.b + 1) * x[0], p.b * x[0] - reaction

    initial = lambda p, draw: draw.uniform([0.8, 1.5], [1.6, 2.5])  # noqa: E731
    truth = {"a": 1.0, "b": 3.0, "k": 1.0}
    return _case(rhs, initial, truth, np.linspace(0, 20, 21), observe=_noisy(0.1))


def enzyme() -> Case:
    def rhs(t: Any, x: Any, p: Any) -> Any:
        rate = p.vmax * x[0] / (p.km + x[0])
        return -rate, rate - p.loss * x[1]

    truth = {"vmax": 12.0, "km": 20.0, "loss": 0.05}
    initial = lambda p, draw: (draw.lognormal(100, 0.4), 0)  # noqa: E731
    return _case(rhs, initial, truth, np.linspace(2, 30, 8), observe=_noisy(1.0))


def tumour() -> Case:
    """Gompertz growth under a drug that wears off, full of exp, log and powers."""

    def rhs(t: Any, x: Any, p: Any) -> Any:
        effect = x[1] ** p.hill / (1 + x[1] ** p.hill) * torch.exp(-0.05 * t)
        return x[0] * (p.growth * torch.log(p.capacity / x[0]) - p.kill * effect), -0.2 * x[1]

    truth = {"growth": 0.1, "capacity": 50.0, "kill": 0.6, "hill": 1.7}
    return _case(
        rhs, lambda p, draw: draw.lognormal([5.0, 4.0], 0.3), truth, np.linspace(0, 40, 11),
        observe=lambda t, x, p, draw: draw.lognormal(x[0], 0.05),
    )  # fmt: skip


def oral_drug() -> Case:
    """One compartment with random effects and noise; doses come from the table."""

    def effects(p: Any, draw: Any) -> dict[str, Any]:
        return {"a": draw.lognormal(p.ka, p.ka_sd), "e": draw.lognormal(p.ke, p.ke_sd)}

    truth = {"ka": 1.2, "ke": 0.2, "volume": 2.0, "ka_sd": 0.4, "ke_sd": 0.25, "noise": 0.15}
    return _case(
        lambda t, x, p: (-p.a * x[0], p.a * x[0] - p.e * x[1]), lambda p, draw: (0, 0), truth,
        [0.25, 0.5, 1, 2, 3, 5, 8, 12], effects=effects,
        observe=lambda t, x, p, draw: draw.normal(x[1] / p.volume, p.noise),
        jumps=lambda p: [(time, (amount, 0)) for time, amount in p.doses],
    )  # fmt: skip


def population(design: str, seed: int, patients: int = 100) -> md.Data:
    """Data from `oral_drug`, by "effects", "snapshots", "missing" or "own doses"."""
    case, rng, rows = oral_drug(), np.random.default_rng(seed), []
    own = design == "own doses"
    people = patients if own else 1600 if design == "snapshots" else 300
    for first in range(people if own else 1):
        times = np.sort(case.times * rng.uniform(0.7, 1.3, 8)) if own else case.times
        doses = [(0.0, rng.uniform(5, 15)), (rng.uniform(4, 7), 5.0)] if own else [(0.0, 10.0)]
        y = case.model.simulate(
            times, 1 if own else people, covariates={"doses": doses}, seed=int(rng.integers(2**32))
        ).numpy()[..., 0]
        if design == "missing":
            y[rng.random(y.shape) < 0.3] = np.nan
        if design == "snapshots":
            y[np.arange(people)[:, None] % 8 != np.arange(8)] = np.nan
        for i, values in enumerate(y, first):
            rows += [(i, t, np.nan, amount) for t, amount in doses]
            rows += [(i, t, v, np.nan) for t, v in zip(times, values, strict=True) if v == v]
    table = pd.DataFrame(rows, columns=["id", "t", "level", "amount"])
    return md.Data.long(table, id="id", time="t", values="level", dose="amount")


def robertson() -> Case:
    def rhs(t: Any, x: Any, p: Any) -> Any:
        a, b, c = p.k1 * x[0], p.k2 * x[1] ** 2, p.k3 * x[1] * x[2]
        return c - a, a - b - c, b

    return _case(
        rhs, lambda p, draw: (draw.lognormal(1, 0.2), 0, 0), {"k1": 0.04, "k2": 3e7, "k3": 1e4},
        np.geomspace(1e-1, 1e4, 6),
        observe=lambda t, x, p, draw: draw.normal(torch.stack([x[0], 3e4 * x[1]]), 0.01),
    )  # fmt: skip


def ornstein_uhlenbeck() -> Case:
    return _case(
        lambda t, x, p: p.rate * (p.mean - x), lambda p, draw: 0.0,
        {"rate": 1.5, "mean": 2.0, "noise": 0.5}, np.linspace(0.25, 2.5, 10),
        diffusion=lambda t, x, p: p.noise,
    )  # fmt: skip


def reaction_diffusion(cells: int = 64, times: Any = (0.5, 1.0, 2.0), seen: int = 64) -> Case:
    """Schnakenberg's system on a ring of length 20 in `cells`, with noisy u and v at `seen` places."""
    places = np.linspace(0, cells, seen, endpoint=False).astype(int).tolist()
    angles = torch.outer(torch.arange(1, 5), torch.arange(cells)).double() * 2 * np.pi / cells
    waves = torch.cat([angles.sin(), angles.cos()])

    def rhs(t: Any, x: Any, p: Any) -> Any:
        u, v = x[:cells], x[cells:]
        bend_u, bend_v = ((w.roll(1) - 2 * w + w.roll(-1)) * (cells / 20) ** 2 for w in (u, v))
        return p.du * bend_u + p.a - u + u * u * v, p.dv * bend_v + p.b - u * u * v

    def initial(p: Any, draw: Any) -> Any:
        return 1 + draw.normal(0, 0.1, size=8) @ waves, 0.9 + draw.normal(0, 0.1, size=8) @ waves

    def observe(t: Any, x: Any, p: Any, draw: Any) -> Any:
        return draw.normal(x.reshape(2, cells)[:, places], 0.02)

    return _case(rhs, initial, {"a": 0.1, "b": 0.9, "du": 0.3, "dv": 4.0}, times, observe=observe)
