"""Every other public call at two sizes, the wait in a new process, and a second core."""

import _thread
import io
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import torch

import mmdode_lib as md

from . import problems
from .study import row, seconds

FIRST_GRADIENT = """
import torch, mmdode_lib as md
k = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64, requires_grad=True)
model = md.Model(
    lambda t, x, p: (x[0] * (p.k[0] - x[1]), x[1] * (p.k[1] * x[0] - p.k[2])),
    lambda p, draw: draw.lognormal(1, 0.2, size=2), {"k": md.Positive(k)})
md.mmd2(model.simulate([1, 2], 100, params={"k": k}), torch.ones(100, 4), md.Gaussian(1)).backward()
"""
_DIFFRAX = """
import diffrax as dx, jax, jax.numpy as jnp
jax.config.update("jax_enable_x64", True)
def loss(k):
    term = dx.ODETerm(lambda t, x, _: jnp.stack([x[0] * (k[0] - x[1]), x[1] * (k[1] * x[0] - k[2])]))
    x0 = jnp.exp(0.2 * jax.random.normal(jax.random.key(0), (2, 100)))
    y = dx.diffeqsolve(term, dx.Tsit5(), 0, 2, None, x0, saveat=dx.SaveAt(ts=[1, 2]),
        stepsize_controller=dx.PIDController(1e-6, 1e-8), adjoint=dx.ForwardMode()).ys.reshape(4, 100).T
    mean = lambda a, b: jnp.exp(-((a[:, None] - b) ** 2).sum(2) / 2).mean()
    return mean(y, y) - 2 * mean(y, jnp.ones((100, 4)))
jax.jit(jax.jacfwd(loss))(jnp.array([1.0, 2.0, 3.0])).block_until_ready()
"""


def measured(call: Callable[[], Any]) -> tuple[float, float]:
    """Milliseconds, and the peak of the megabytes allocated for Python objects and arrays."""
    elapsed = seconds(call, 0)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1e3 * elapsed, peak / 1e6


def calls(scale: int, folder: Path) -> dict[str, Callable[[], Any]]:
    case, drug = problems.schnakenberg(), problems.oral_drug()
    data, start = case.data(0, 1000 * scale), problems.thesis_start(0)
    patients = problems.population("own doses", 0, 100 * scale)
    fit = md.fit(case.model, data, start=start, progress=False)
    fit.save(folder / "fit.npz")
    case.data(0, 10_000 * scale).to_frame().to_csv(folder / "table.csv", index=False)
    read = partial(
        md.Data.long, folder / "table.csv", id="individual", time="time", values=["y1", "y2"]
    )

    def plot() -> None:
        fit.plot().savefig(io.BytesIO())
        plt.close("all")

    quiet = partial(md.fit, progress=False)
    return {
        "default `fit`, 1,000 individuals": partial(quiet, case.model, data, start=start),
        "`fit`, 200 steps of Adam at n = 100": partial(
            quiet, case.model, data, method=md.Adam(0.01, 200, 100)
        ),
        "default `fit`, 100 patients with own doses": partial(
            quiet, drug.model, patients, start=drug.start(0, 2)
        ),
        "`test()`": partial(fit.test, progress=False),
        "`bootstrap()`": partial(fit.bootstrap, progress=False),
        "`Data.long`, 100,000 rows": read,
        "`plot()`": plot,
        "`save`": partial(fit.save, folder / "fit.npz"),
        "`load`": partial(md.load, folder / "fit.npz", case.model),
    }


def scaling() -> None:
    found = []
    for scale in 1, 10:
        with tempfile.TemporaryDirectory() as folder:
            found.append(
                {name: measured(call) for name, call in calls(scale, Path(folder)).items()}
            )
    row(
        "call",
        "ms",
        "peak MB",
        "ms at 10×",
        "peak MB at 10×",
        "time ratio",
        "memory ratio",
        header=True,
    )
    for name, small in found[0].items():
        row(
            name,
            *small,
            *found[1][name],
            *(f"{b / a:.1f}×" for a, b in zip(small, found[1][name], strict=True)),
        )


def waiting() -> None:
    programs = "import torch", "import mmdode_lib", FIRST_GRADIENT, _DIFFRAX
    times = [
        seconds(partial(subprocess.check_call, [sys.executable, "-c", p]), 6) for p in programs
    ]
    print("\nNew process: import torch {:.2f} s, import mmdode_lib {:.2f} s, first gradient {:.2f} s, "
          "diffrax's {:.2f} s.".format(*times))  # fmt: skip


def interrupting() -> None:
    """The wait after Ctrl-C, one second into a long call."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    case = problems.schnakenberg()
    spring = md.Model(lambda t, x, p: (x[1], -(p.w**2) * x[0]), lambda p, draw: (1, 0), {"w": 1.0})
    spring.simulate([1.0], 100_000)
    large, rows = case.data(0, 100_000), torch.randn(100_000, 20)
    calls = {
        "default fit": partial(md.fit, case.model, large, progress=False),
        "Adam": partial(
            md.fit, case.model, large, method=md.Adam(0.01, 1000, 20_000), progress=False
        ),
        "simulate": partial(spring.simulate, [1.0], 100_000, params={"w": 2000.0}),
        "mmd2": partial(md.mmd2, rows, rows, md.Gaussian(1.0)),
    }
    for name, call in calls.items():
        began = time.perf_counter()
        threading.Timer(1, _thread.interrupt_main).start()
        try:
            while True:
                call()
        except KeyboardInterrupt:
            print(f"Ctrl-C stops {name} after {time.perf_counter() - began - 1:.2f} s.")


def thirty_starts() -> dict[str, Callable[..., Any]]:
    case, drug = problems.schnakenberg(), problems.oral_drug()
    quiet = partial(md.fit, starts=30, progress=False)
    return {
        "`NaturalSGD`, 1,000 steps": partial(
            quiet, case.model, case.data(0), method=md.NaturalSGD(0.1, 1000, 100)
        ),
        "default": partial(quiet, case.model, case.data(0)),
        "default, 100 patients": partial(
            quiet, drug.model, problems.population("own doses", 0, 100)
        ),
    }


def cores() -> None:
    """30 starts on one core, on two threads, and on two workers that are already running."""
    fits, before = thirty_starts(), torch.get_num_threads()
    row("30 starts", "one core", "two threads", "ratio", "`n_jobs=2`", "ratio", header=True)
    for name, fit in fits.items():
        times = []
        for threads, n_jobs in (1, 1), (2, 1), (2, 2):
            torch.set_num_threads(threads)
            times.append(1e3 * seconds(partial(fit, n_jobs=n_jobs), 2))
        row(name, times[0], *(cell for t in times[1:] for cell in (t, f"{times[0] / t:.1f}×")))
    torch.set_num_threads(before)


if __name__ == "__main__":
    plt.switch_backend("agg")
    scaling()
    waiting()
    interrupting()
    cores()
