"""`simulate` and a gradient step through `fit`, beside diffrax at its best and at equal accuracy."""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import mmdode_lib as md

from . import peers, problems
from .study import row, seconds
from .workloads import WORKLOADS, Workload


def _error(y: Any, exact: np.ndarray, noisy: bool) -> float:
    """The largest error against each output's largest value; for an SDE, that of mean and spread."""
    y = np.asarray(y)
    if noisy:
        return float(
            max((abs(f(y, 0) - f(exact, 0)) / exact.std(0)).max() for f in (np.mean, np.std))
        )
    return float((abs(y - exact) / abs(exact).max((0, 1))).max())


def match_accuracy(work: Workload, model: md.Model, layout: str) -> tuple[float, float, float]:
    """The loosest setting at which diffrax's error is at most twice ours, with both errors.

    An SDE's error cannot be measured below 0.5% of its spread, which counts as equal.
    """
    noisy = work.kind == "noisy"
    n, key = 400_000 if noisy else 1000, jax.random.key(1)
    z = np.random.default_rng(0).standard_normal((n, work.draws))  # as `simulate` draws them
    if noisy:
        exact = model.simulate(work.times, n, seed=1, dt=1 / 32).numpy()
        ours = np.concatenate(
            [model.simulate(work.times, 1000, seed=2 + i) for i in range(n // 1000)]
        )
    else:
        exact, ours = (
            model.simulate(work.times, n, seed=0, rtol=rtol).numpy() for rtol in (1e-11, 1e-6)
        )
    error, solver = _error(ours, exact, noisy), None
    for setting in 0.5 ** np.arange(1, 8) if noisy else 10 ** np.arange(-3, -11, -0.5):
        if noisy or solver is None:
            solver = jax.jit(peers.diffrax_solver(work, layout, True, setting))
        theirs = _error(solver(work.theta, z, key, setting), exact, noisy)
        if theirs <= max(2 * error, 0.005 * noisy):
            return float(setting), error, theirs
    raise RuntimeError(f"diffrax does not reach an error of {error:.1e}, only {theirs:.1e}.")


def our_step(model: md.Model, data: md.Data, kernel: md.Kernel, n: int, gradient: str) -> float:
    """The time of a whole `fit`, over its number of steps."""

    def run(steps: int) -> None:
        md.fit(
            model,
            data,
            method=md.Adam(1e-9, steps, n),
            kernel=kernel,
            gradient=gradient,
            progress=False,
        )

    steps = int(np.clip(1.5 / seconds(partial(run, 2), 0), 2, 500))
    return seconds(partial(run, steps), 0) / steps


def _fastest(options: dict[Any, Callable[[], Callable[[], Any]]]) -> dict[Any, float]:
    """Time each option, and drop those that are too slow to win at the next size."""
    found = {key: seconds(build()) for key, build in options.items()}
    return {key: time for key, time in found.items() if time < 2.5 * min(found.values())}


def compare(name: str, sizes: list[int]) -> list[float]:
    work, ratios = WORKLOADS[name], []
    model = work.model()
    y = model.simulate(work.times, 1000, seed=5).numpy()
    data, lengthscale = md.Data.trajectories(y, work.times), md.median_lengthscale(y)
    matched = {
        layout: match_accuracy(work, model, layout) for layout in peers.diffrax_layouts(work)
    }

    def simulation(layout: str, n: int) -> Callable[[], Any]:
        setting, key = matched[layout][0], jax.random.key(0)
        solver = peers.diffrax_solver(work, layout, True, setting)
        run = jax.jit(
            lambda theta, key: solver(theta, jax.random.normal(key, (n, work.draws)), key, setting)
        )
        return lambda: run(work.theta, key).block_until_ready()

    def step(layout: str, forward: bool, n: int) -> Callable[[], Any]:
        solver = peers.diffrax_solver(work, layout, forward, matched[layout][0])
        return peers.diffrax_step(work, solver, forward, n, y, lengthscale, matched[layout][0])

    layouts: Any = matched
    modes: Any = list(itertools.product(matched, (True, False)))
    for n in sizes:
        layouts = _fastest({layout: partial(simulation, layout, n) for layout in layouts})
        modes = _fastest({mode: partial(step, *mode, n) for mode in modes})
        best, solve = min(modes, key=modes.get), seconds(partial(model.simulate, work.times, n))
        ours = {
            g: our_step(model, data, md.Gaussian(lengthscale), n, g)
            for g in ("forward", "adjoint", "auto")
        }
        ratios.append(modes[best] / ours["auto"])
        row(
            name, f"{n:,}", 1e3 * solve, f"{min(layouts.values()) / solve:.1f}×",
            *(1e3 * time for time in ours.values()), 1e3 * modes[best], f"**{ratios[-1]:.1f}×**",
            f"{best[0]}, {'forward' if best[1] else 'reverse'}",
            "{1:.0e}, {2:.0e}".format(*matched[best[0]]),
        )  # fmt: skip
    return ratios


def references() -> None:
    """torchdiffeq and torchode at n = 100, and the whole default fit in diffrax steps."""
    row("workload", "our step", "torchdiffeq", "ratio", "torchode", "ratio", header=True)
    for name in "experiment 1", "experiment 3.1", "experiment 3.2":
        work = WORKLOADS[name]
        y = work.model().simulate(work.times, 1000, seed=5).numpy()
        data, length = md.Data.trajectories(y, work.times), md.median_lengthscale(y)
        ours = our_step(work.model(), data, md.Gaussian(length), 100, "auto")
        theirs = [
            seconds(peers.torch_step(work, peer, 100, y, length))
            for peer in ("torchdiffeq", "torchode")
        ]
        row(name, 1e3 * ours, *(cell for t in theirs for cell in (1e3 * t, f"{t / ours:.0f}×")))

    work, case = WORKLOADS["experiment 1"], problems.schnakenberg()
    setting, y = match_accuracy(work, work.model(), "system")[0], case.simulate(0)
    solver = peers.diffrax_solver(work, "system", True, setting)
    step = seconds(peers.diffrax_step(work, solver, True, 100, y, 1.0, setting))
    fits = [
        seconds(
            partial(md.fit, case.model, case.data(s), start=problems.thesis_start(s), seed=s), 0
        )
        for s in range(20)
    ]
    middle, worst = np.median(fits), max(fits)
    print(f"\nDefault fit of experiment 1, from 20 starts: median {1e3 * middle:.0f} ms, or "
          f"{middle / step:.0f} diffrax steps; slowest {worst / step:.0f}.")  # fmt: skip


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 10_000])
    options = parser.parse_args()
    row(
        "workload", "n", "simulate", "against diffrax", "forward step", "adjoint step", "default step",
        "diffrax step", "ratio", "its best", "errors: ours, its", header=True,
    )  # fmt: skip
    found = np.concatenate([compare(name, options.sizes) for name in options.names])
    print(f"\nGeometric mean {np.exp(np.log(found).mean()):.1f}×, least {found.min():.1f}×.\n")
    references()
