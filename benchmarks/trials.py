"""The trials on which Schoemaker et al. (2019) compared nlmixr with NONMEM and Monolix.

``python -m benchmarks.trials`` fits both, and nlmixr2's FOCEi beside them if `Rscript` has it. The
files ``Oral_1CPT.csv`` and ``Oral_2CPTMM.csv``, from the R package nlmixr2data, must be in the
folder that ``MMDODE_DATA`` names.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mmdode_lib as md

from .study import row

_SPREAD, _NOISE = 0.3, 0.2
_OFF = 2.0  # times the truth: the start of both programs


class Trial(NamedTuple):
    typical: dict[str, float]
    rhs: Any
    states: int
    in_r: str  # the same equations, for nlmixr2


def _one_compartment(t: Any, x: Any, p: Any) -> Any:
    absorbed = p.own_KA * x[0]
    return -absorbed, absorbed - p.own_CL * x[1] / p.own_V


def _two_compartments(t: Any, x: Any, p: Any) -> Any:
    absorbed, level = p.own_KA * x[0], x[1] / p.own_V
    exchange = p.own_Q * (level - x[2] / p.own_V2)
    return -absorbed, absorbed - p.own_VM * level / (p.own_KM + level) - exchange, exchange


TRIALS = {
    "Oral_1CPT": Trial(
        {"CL": 4.0, "V": 70.0, "KA": 1.0}, _one_compartment, 2,
        "d/dt(centr) <- KA * depot - CL * centr / V",
    ),
    "Oral_2CPTMM": Trial(
        {"VM": 1000.0, "KM": 250.0, "V": 70.0, "KA": 1.0, "Q": 4.0, "V2": 50.0}, _two_compartments, 3,
        "d/dt(centr) <- KA * depot - VM * (centr / V) / (KM + centr / V) - Q * (centr / V - peri / V2)\n"
        "d/dt(peri) <- Q * (centr / V - peri / V2)",
    ),
}  # fmt: skip


def fit_trial(path: Path, seed: int = 0) -> md.Fit:
    trial = TRIALS[path.stem]
    truth = trial.typical | {f"{name}_sd": _SPREAD for name in trial.typical} | {"noise": _NOISE}
    model = md.Model(
        trial.rhs,
        lambda p, draw: [0] * trial.states,
        {name: md.Positive(_OFF * value) for name, value in truth.items()},
        effects=lambda p, draw: {
            f"own_{name}": draw.lognormal(p[name], p[f"{name}_sd"]) for name in trial.typical
        },
        observe=lambda t, x, p, draw: x[1] / p.own_V * draw.normal(1, p.noise),
        jumps=lambda p: [(t, [amount] + [0] * (trial.states - 1)) for t, amount in p.doses],
    )
    data = md.Data.long(path, id="ID", time="TIME", values="DV", dose="AMT")
    return md.fit(model, data, seed=seed, progress=False)


_PROGRAM = """
suppressMessages(library(nlmixr2))
rxode2::setRxThreads(1)
trial <- function() {{
  ini({{
{starts}
    noise <- {noise}
  }})
  model({{
{effects}
    d/dt(depot) <- -KA * depot
    {equations}
    cp <- centr / V
    cp ~ prop(noise)
  }})
}}
table <- read.csv("{path}")[c("ID", "TIME", "DV", "AMT", "EVID", "CMT")]
began <- proc.time()
fit <- nlmixr2(trial, table, "focei", foceiControl(print = 0, calcTables = FALSE))
used <- proc.time() - began
found <- data.frame(log = fit$theta, stderr = sqrt(diag(fit$cov))[names(fit$theta)])
found$seconds <- sum(used[-3])
write.csv(found, "found.csv")
"""


def nlmixr2(path: Path) -> pd.DataFrame | None:
    """By typical value, its `log` and that one's `stderr`; and the CPU `seconds`. None without R."""
    probe = ["Rscript", "-e", "library(nlmixr2)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        return None
    typical = TRIALS[path.stem].typical
    program = _PROGRAM.format(
        starts="\n".join(
            f"l{k} <- log({_OFF * v})\neta.{k} ~ {(_OFF * _SPREAD) ** 2}"
            for k, v in typical.items()
        ),
        noise=_OFF * _NOISE,
        effects="\n".join(f"{k} <- exp(l{k} + eta.{k})" for k in typical),
        equations=TRIALS[path.stem].in_r,
        path=path.resolve().as_posix(),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fit.R").write_text(program)
        subprocess.run(["Rscript", "fit.R"], cwd=folder, check=True, capture_output=True)
        return pd.read_csv(Path(folder, "found.csv"), index_col=0).rename(lambda name: name[1:])


def compare(path: Path) -> None:
    began = time.process_time()
    fit = fit_trial(path)
    seconds, peer = time.process_time() - began, nlmixr2(path)
    print(f"\n{path.stem}: {seconds:.3g} s of CPU time, with reading and compiling.")
    if peer is None:
        print(f"nlmixr2 is skipped: there is no Rscript that has it.\n{fit.summary()}")
        return
    print(
        f"nlmixr2 takes {peer.seconds.iloc[0]:.3g} s, or {peer.seconds.iloc[0] / seconds:.0f}×.\n"
    )
    row("", "ours", "nlmixr2", "apart, in its errors", "our error", "its error", header=True)
    for name in TRIALS[path.stem].typical:
        ours, (log, stderr, _) = fit.params[name], peer.loc[name]
        apart, error = (np.log(ours) - log) / stderr, fit.stderr[name] / ours
        row(name, ours, float(np.exp(log)), float(apart), f"{error:.1%}", f"{stderr:.1%}")


def main() -> None:
    warm = md.models.schnakenberg()  # so that loading the library's own machine code is not timed
    md.fit(warm, md.Data.trajectories(warm.simulate([0.5, 1], 100), [0.5, 1]), progress=False)
    for name in TRIALS:
        path = Path(os.environ.get("MMDODE_DATA", ""), f"{name}.csv")
        if path.is_file():
            compare(path)
        else:
            print(f"{name} is skipped: {path.name} is not in MMDODE_DATA.")


if __name__ == "__main__":
    main()
