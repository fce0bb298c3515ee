"""The models that are timed, each written once for both PyTorch and JAX (`lib`)."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import mmdode_lib as md

from .study import seconds


class Workload(NamedTuple):
    """`initial` takes `draws` standard normals z. The first `observed` states are measured."""

    rhs: Callable[..., Any]  # (t, x, theta, z, lib)
    initial: Callable[..., Any]  # (theta, z, lib)
    theta: np.ndarray
    times: np.ndarray
    draws: int
    observed: int
    kind: str = "plain"  # or "network", "stiff", "noisy" (by theta[-1]) or "onset" (by z[-1])

    def model(self) -> md.Model:
        def initial(p: Any, draw: Any) -> Any:
            return self.initial(p.theta, p.z, torch)

        more: dict[str, Any] = {}
        if self.kind == "onset":
            more["jumps"] = lambda p: [(onset(p.theta, p.z, torch), initial(p, None))]
        if self.kind == "noisy":
            more["diffusion"] = lambda t, x, p: p.theta[-1] + 0 * x
        return md.Model(
            lambda t, x, p: self.rhs(t, x, p.theta, p.z, torch),
            (lambda p, draw: 0 * initial(p, draw)) if self.kind == "onset" else initial,
            {"theta": (md.Real if self.kind == "network" else md.Positive)(self.theta)},
            effects=lambda p, draw: {"z": draw.normal(size=self.draws)},
            observe=lambda t, x, p, draw: x[: self.observed],
            **more,
        )


def our_step(
    model: md.Model, data: md.Data, kernel: md.Kernel, n: int, gradient: str, budget: float = 1.5
) -> float:
    """The time of a whole `fit` of about `budget` seconds, over its number of steps."""

    def run(steps: int) -> None:
        md.fit(
            model,
            data,
            method=md.Adam(1e-9, steps, n),
            kernel=kernel,
            gradient=gradient,
            progress=False,
        )

    steps = int(np.clip(budget / seconds(partial(run, 2), 0), 2, 500))
    return seconds(partial(run, steps), 0) / steps


def onset(theta: Any, z: Any, lib: Any) -> Any:
    return theta[-1] * lib.exp(0.4 * z[-1])


def _around_one(theta: Any, z: Any, lib: Any) -> Any:
    return lib.abs(1 + 0.5 * z)


def _schnakenberg(t: Any, x: Any, k: Any, z: Any, lib: Any) -> Any:
    reaction = k[0] * x[0] ** 2 * x[1]
    return lib.stack([reaction + k[1] - k[2] * x[0], k[3] - reaction])


def _network(states: int, horizon: float) -> Workload:
    def rhs(t: Any, x: Any, w: Any, z: Any, lib: Any) -> Any:
        cut = 10 * states
        hidden = lib.tanh(w[:cut].reshape(10, states) @ x + w[cut : cut + 10])
        return w[cut + 10 : -states].reshape(states, 10) @ hidden + w[-states:]

    weights = np.random.default_rng(0).normal(size=21 * states + 10)
    times = np.array([horizon])
    return Workload(
        rhs, lambda w, z, lib: 1 + 0.5 * z, weights, times, states, states // 2, "network"
    )


def _cascade(t: Any, x: Any, k: Any, z: Any, lib: Any) -> Any:
    upstream = lib.concatenate([k[0] / (1 + x[-1:]), x[:-1]])
    return k[1] * upstream * (2 - x) / (k[2] + 2 - x) - k[3] * x / (k[4] + x)


def _repressilator(t: Any, x: Any, k: Any, z: Any, lib: Any) -> Any:
    return k[0] / (1 + lib.roll(x, 1) ** k[1]) - x * lib.exp(-k[2] / (1 + x)) - k[3] * x**1.3


def _translation(t: Any, x: Any, k: Any, z: Any, lib: Any) -> Any:
    make, lose, decay = (k[i] * lib.exp(k[3] * z[i]) for i in range(3))
    return lib.stack([make * x[1] / (1 + x[1]) - lose * x[0], -decay * x[1]])


def _robertson(t: Any, x: Any, k: Any, z: Any, lib: Any) -> Any:
    a, b, c = k[0] * x[0], k[1] * x[1] ** 2, k[2] * x[1] * x[2]
    return lib.stack([c - a, a - b - c, b])


def _first_of_three(theta: Any, z: Any, lib: Any) -> Any:
    return lib.stack([lib.exp(0.2 * z[0]), 0 * z[0], 0 * z[0]])


_TRUTH = np.array([1.0, 2.0, 3.0, 4.0])
WORKLOADS = {
    "experiment 1": Workload(_schnakenberg, _around_one, _TRUTH, np.linspace(0, 1, 10), 2, 2),
    "experiment 2": Workload(_schnakenberg, _around_one, _TRUTH, np.linspace(0, 1, 20), 2, 2),
    "experiment 3.1": _network(2, 1.0),
    "experiment 3.2": _network(4, 2.0),
    "16-state cascade": Workload(
        _cascade, lambda k, z, lib: 0.2 * lib.exp(0.3 * z), np.array([2.0, 1.5, 0.4, 0.7, 0.5]),
        np.linspace(1, 10, 6), 16, 4,
    ),
    "exp and powers": Workload(
        _repressilator, lambda k, z, lib: lib.exp(0.5 * z), np.array([8.0, 2.6, 0.7, 0.2]),
        np.linspace(1, 8, 8), 3, 3,
    ),
    "effects and jumps": Workload(
        _translation, lambda k, z, lib: lib.stack([0 * z[0], 3 + 0 * z[0]]),
        np.array([2.0, 0.3, 0.5, 0.3, 1.5]), np.linspace(1, 12, 12), 4, 1, "onset",
    ),
    "stiff": Workload(
        _robertson, _first_of_three, np.array([0.04, 3e7, 1e4]), np.geomspace(0.1, 1e4, 6), 1, 3, "stiff"
    ),
    "SDE": Workload(
        lambda t, x, k, z, lib: k[0] * x - k[1] * x**3, lambda k, z, lib: 0.3 * z,
        np.array([1.0, 0.8, 0.6]), np.linspace(0.5, 4, 8), 1, 1, "noisy",
    ),
}  # fmt: skip
