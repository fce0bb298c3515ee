"""Our side of every workload of `make bench`, beside the library of another git revision.

``python -m benchmarks.regression f6d88fa [part of a name …]``. Each version runs in a process of its
own. They take turns on each workload, and the best of a few turns counts.
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch

import mmdode_lib as md

from . import calls
from .study import row, seconds
from .workloads import WORKLOADS, our_step

_ROOT = Path(__file__).parents[1]
_KERNELS = (
    md.Gaussian(1),
    md.Matern(1),
    md.InverseMultiquadric(1),
    md.Energy(),
    md.Polynomial([1] * 3),
)
_SHAPES = (100, 20), (1000, 2), (1000, 20), (5000, 20), (2000, 2000)
_SUSPECT, _MORE_TURNS = 1.05, 3  # a ratio above this is timed again, as noise only ever adds


@cache
def _fit_of(name: str) -> tuple[md.Model, md.Data, md.Kernel]:
    work = WORKLOADS[name]
    y = work.model().simulate(work.times, 1000, seed=5).numpy()
    return work.model(), md.Data.trajectories(y, work.times), md.Gaussian(md.median_lengthscale(y))


def _simulate(name: str, n: int) -> float:
    return seconds(partial(_fit_of(name)[0].simulate, WORKLOADS[name].times, n), 0.1)


def _step(name: str, n: int, gradient: str) -> float:
    return our_step(*_fit_of(name), n, gradient, budget=0.3)


def _mmd2(kernel: md.Kernel, n: int, width: int) -> float:
    x, y = torch.from_numpy(np.random.default_rng(0).normal(size=(2, n, width)) / np.sqrt(width))
    x.requires_grad_()
    return seconds(lambda: torch.autograd.grad(md.mmd2(x, y, kernel), x), 0.1)


def timers(folder: Path) -> dict[str, Callable[[], float]]:
    found: dict[str, Callable[[], float]] = {}
    for name in WORKLOADS:
        for n in 100, 1000, 10_000:
            found[f"{name}, {n}, simulate"] = partial(_simulate, name, n)
            for gradient in "forward", "adjoint":
                found[f"{name}, {n}, {gradient} step"] = partial(_step, name, n, gradient)
    for kernel in _KERNELS:
        for shape in _SHAPES:
            found[f"mmd2, {kernel!r}, {shape}"] = partial(_mmd2, kernel, *shape)
    for scale in 1, 10:
        (folder / str(scale)).mkdir()
        for name, call in calls.calls(scale, folder / str(scale)).items():
            found[f"{name}, {scale}×"] = partial(seconds, call, 0.2)
    for name, fit in calls.thirty_starts().items():
        found[f"30 starts, {name}, 2 workers"] = partial(seconds, partial(fit, n_jobs=2), 0)
    new_process = partial(subprocess.check_call, [sys.executable, "-c", calls.FIRST_GRADIENT])
    return found | {"first gradient in a new process": partial(seconds, new_process, 0)}


def serve() -> None:
    """Print the names of the workloads, and then the seconds of each one that is asked for."""
    plt.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder:
        known = timers(Path(folder))
        print("\t".join(known), flush=True)
        for name in sys.stdin:
            print(known[name.strip()](), flush=True)


def _worker(library: Path) -> subprocess.Popen:
    program = "from benchmarks.regression import serve; serve()"
    paths = {"PYTHONPATH": os.pathsep.join([str(library), str(_ROOT)])}
    return subprocess.Popen(
        [sys.executable, "-c", program], cwd=library, env=os.environ | paths,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, encoding="utf-8",
    )  # fmt: skip


def _ask(worker: subprocess.Popen, name: str) -> float:
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def compare(revision: str, wanted: list[str]) -> None:
    archive = subprocess.check_output(["git", "archive", revision, "mmdode_lib"], cwd=_ROOT)
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        with _worker(Path(folder)) as old, _worker(_ROOT) as new:
            names = [worker.stdout.readline().strip().split("\t") for worker in (old, new)][1]
            ratios = {}
            row("workload", f"ms at {revision}", "ms now", "ratio", header=True)
            for name in (n for n in names if not wanted or any(part in n for part in wanted)):
                best = np.array([_ask(old, name), _ask(new, name)])
                for _ in range(_MORE_TURNS):
                    if best[1] > _SUSPECT * best[0]:
                        best = np.minimum(best, [_ask(old, name), _ask(new, name)])
                ratios[name] = best[1] / best[0]
                row(name, *(1e3 * best).tolist(), f"{ratios[name]:.2f}")
    worst, mean = max(ratios, key=ratios.get), np.exp(np.log(list(ratios.values())).mean())
    print(
        f"\n{len(ratios)} workloads. Geometric mean {mean:.2f}; worst {ratios[worst]:.2f}: {worst}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    compare(options.revision, options.names)
