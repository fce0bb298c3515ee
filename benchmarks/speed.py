"""`simulate` and a gradient step through `fit`, beside diffrax at its best and at equal accuracy."""

import argparse
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import mmdode_lib as md

from . import floor, peers, problems
from .study import row, seconds
from .workloads import WORKLOADS, Workload, our_step

_PATHS, _STEPS, _FINEST = 50_000, 0.5 ** np.arange(1, 7), 0.5**7  # of an SDE


def _error(y: Any, exact: np.ndarray, noisy: bool) -> float:
    """The largest error against each output's largest value; for an SDE, that of mean and spread."""
    y = np.asarray(y)
    if noisy:
        return float(
            max((abs(f(y, 0) - f(exact, 0)) / exact.std(0)).max() for f in (np.mean, np.std))
        )
    return float((abs(y - exact) / abs(exact).max((0, 1))).max())


def _shapes(count: int) -> np.ndarray:
    """Unit vectors that take the level and the slope of white noise on `count` cells."""
    shapes = np.array([np.ones(count), np.linspace(1, -1, count)])
    return shapes / np.linalg.norm(shapes, axis=1, keepdims=True)


def _brownian_paths(work: Workload, model: md.Model) -> tuple[np.ndarray, ...]:
    """Our default simulations, their starts' draws, and fine white noise that agrees with theirs."""
    ours = np.concatenate([model.simulate(work.times, 1000, seed=i) for i in range(_PATHS // 1000)])
    step = next(
        dt
        for dt in _STEPS
        if np.array_equal(model.simulate(work.times, 1000, seed=0, dt=dt), ours[:1000])
    )
    pieces, shapes = round(work.times[-1] / step), _shapes(round(step / _FINEST))
    z = np.concatenate([
        np.random.default_rng(i).standard_normal((1000, work.draws + 2 * pieces))
        for i in range(_PATHS // 1000)
    ])  # fmt: skip
    fine = np.random.default_rng(_PATHS).standard_normal((_PATHS, pieces, shapes.shape[1]))
    fine += (z[:, work.draws :].reshape(_PATHS, pieces, 2) - fine @ shapes.T) @ shapes
    return ours, z[:, : work.draws], fine.reshape(_PATHS, -1)


def match_accuracy(work: Workload, model: md.Model, layout: str) -> tuple[float, float, float]:
    """The loosest setting at which diffrax's error is at most twice ours, with both errors.

    All solve an SDE on the same Brownian paths, so that chance nearly cancels from its errors.
    """
    if noisy := work.kind == "noisy":
        ours, z, fine = _brownian_paths(work, model)

        def theirs(step: float, layout: str = layout) -> Any:
            count = round(step / _FINEST)
            table = (fine.reshape(_PATHS, -1, count) @ _shapes(count).T)[..., None]
            return jax.jit(peers.diffrax_solver(work, layout, True, step))(work.theta, z, table, 0)

        exact = np.asarray(theirs(2 * _FINEST, "system ShARK"))
    else:
        z = np.random.default_rng(0).standard_normal((1000, work.draws))  # as `simulate` draws them
        exact, ours = (
            model.simulate(work.times, 1000, seed=0, rtol=r).numpy() for r in (1e-11, 1e-6)
        )
        solver = jax.jit(peers.diffrax_solver(work, layout, True, 0.0))
        theirs = partial(solver, work.theta, z, None)
    error = _error(ours, exact, noisy)
    for setting in _STEPS if noisy else 10 ** np.arange(-3, -11, -0.5):
        if (reached := _error(theirs(setting), exact, noisy)) <= 2 * error:
            return float(setting), error, reached
    raise RuntimeError(f"diffrax does not reach an error of {error:.1e}, only {reached:.1e}.")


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
            f"{ours['auto'] / floor.of_step(work, model, n, len(y)):.1f}×",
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
        "diffrax step", "ratio", "its best", "errors: ours, its", "ours over the floor", header=True,
    )  # fmt: skip
    found = np.concatenate([compare(name, options.sizes) for name in options.names])
    usual = found[np.repeat(options.names, len(options.sizes)) != "stiff"]
    means = [np.exp(np.log(ratios).mean()) for ratios in (found, usual)]
    print("\nGeometric mean {:.1f}×, or {:.1f}× without the stiff model.\n".format(*means))
    references()
