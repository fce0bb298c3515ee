"""``python -m benchmarks.dosing``: the checks of a dosing study, how right and how fast they are."""

import io
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mmdode_lib as md

from .calls import measured
from .study import each, main, row, seconds
from .trials import fit_trial

_TRUTH = {"CL": 4.0, "V": 70.0, "KA": 1.0, "CL_sd": 0.3, "V_sd": 0.3, "noise": 0.2}
_INTERVAL, _AFTER_A_DOSE = 24, np.array([1.0, 4, 12, 23])


def _model(needless: str | None = None) -> md.Model:
    """An oral dose. It may also have a `needless` "power" of the weight, or spread "KA_sd"."""
    params: dict[str, Any] = {name: md.Positive(2 * value) for name, value in _TRUTH.items()}
    params |= {"power": md.Real(0.5) if needless == "power" else 0}
    params |= {"KA_sd": md.Positive(0.3) if needless == "KA_sd" else 0}

    def effects(p: Any, draw: Any) -> dict:
        typical = {"CL": p.CL * (p.WT / 70) ** p.power, "V": p.V, "KA": p.KA}
        return {f"own_{k}": draw.lognormal(value, p[f"{k}_sd"]) for k, value in typical.items()}

    return md.Model(
        lambda t, x, p: (-p.own_KA * x[0], p.own_KA * x[0] - p.own_CL / p.own_V * x[1]),
        lambda p, draw: (0, 0),
        params,
        effects=effects,
        observe=lambda t, x, p, draw: x[1] / p.own_V * draw.lognormal(1, p.noise),
        dosing=lambda p: [md.Route(0)],
    )


def _trial(seed: int, subjects: int, doses: int, weights: int) -> md.Data:
    """From the closed form, with samples after the first dose and the last. Weight has no effect."""
    rng, starts = np.random.default_rng(seed), _INTERVAL * np.arange(doses)
    times = np.concatenate([_AFTER_A_DOSE, starts[-1] + _AFTER_A_DOSE])
    cl, v = (rng.lognormal(np.log(_TRUTH[k]), 0.3, (subjects, 1, 1)) for k in ("CL", "V"))
    since, k, ka = (times[:, None] - starts).clip(0), cl / v, _TRUTH["KA"]
    level = (1000 * ka / (ka - k) / v * (np.exp(-k * since) - np.exp(-ka * since))).sum(2)
    y = np.column_stack([np.zeros(subjects), rng.lognormal(np.log(level), _TRUTH["noise"])])
    table = pd.DataFrame({"ID": np.arange(y.size) // y.shape[1], "DV": y.ravel().round(2)})
    table["TIME"] = np.tile([0, *times], subjects)
    table["WT"] = np.linspace(50, 100, weights)[table.ID % weights]
    table["AMT"] = 1000 * (table.TIME == 0)
    return md.Data.nonmem(table.assign(ADDL=doses - 1, II=_INTERVAL), "WT")


def needless(count: int = 200) -> dict[str, Any]:
    """How often `compare` prefers a model with one needless parameter, at the 5% level."""

    def study(seed: int) -> dict[str, float]:
        fit = partial(md.fit, data=_trial(seed, 60, 3, 4), seed=seed, progress=False)
        true, found = fit(_model()), {}
        for name in "power", "KA_sd":
            table = md.compare({"true": true, name: fit(_model(name))})
            found[f"{name} ranks first"] = table.index[0] == name
            found[f"{name} is preferred"] = table.pvalue["true"] <= 0.05
        npde = true.residuals().npde
        return found | {"mean of NPDE": npde.mean(), "spread of NPDE": npde.std()}

    return pd.DataFrame(each(study, count)).mean().to_dict()


def individuals() -> dict[str, Any]:
    """The correlation of each log effect with the true one, in the trial `Oral_1CPT`."""
    path = Path(os.environ.get("MMDODE_DATA", ""), "Oral_1CPT.csv")
    if not path.is_file():
        return {"skipped": f"{path.name} is not in MMDODE_DATA"}
    found = np.log(fit_trial(path).individuals()).rename(columns=lambda name: name[4:])
    return found.corrwith(np.log(pd.read_csv(path).groupby("ID")[list(found)].first())).to_dict()


def _calls(subjects: int, doses: int) -> dict[str, Callable[[], Any]]:
    """Each subject has a weight, and so a design, of their own."""
    model, data = _model(), _trial(0, subjects, doses, subjects)
    fit = partial(md.fit, model, data, progress=False)
    fitted = fit()

    def fresh() -> md.Fit:
        vars(fitted).pop("_fitted", None)  # which keeps what an earlier call has worked out
        return fitted

    def plot(kind: str) -> None:
        fresh().plot(kind).savefig(io.BytesIO())
        plt.close("all")

    kinds = "bands", "density", "individuals", "residuals", "witness"
    return {
        "`fit`": fit,
        "`individuals()`": lambda: fresh().individuals(),
        "`residuals()`": lambda: fresh().residuals(),
        "`compare`": lambda: md.compare({"a": fresh(), "b": fitted}),
        **{f'`plot("{kind}")`': partial(plot, kind) for kind in kinds},
    }


def scaling() -> dict[str, Any]:
    """120 subjects with 10 doses and 8 samples each; then ten times the subjects, or the doses."""
    found = [
        {name: np.array(measured(call)) for name, call in _calls(*size).items()}
        for size in ((120, 10), (1200, 10), (120, 100))
    ]
    row("call", "ms", "peak MB", "10× the subjects: time, memory", "10× the doses", header=True)
    for name, usual in found[0].items():
        ratios = ("{:.1f}×, {:.1f}×".format(*larger[name] / usual) for larger in found[1:])
        row(name, *usual.tolist(), *ratios)
    model = _model()
    return {
        f"ms to simulate 120 subjects with {doses:,} doses": 1e3
        * seconds(partial(model.simulate_like, _trial(0, 120, doses, 4)))
        for doses in (100, 1000, 10_000)
    }


if __name__ == "__main__":
    plt.switch_backend("agg")
    main(needless, individuals, scaling)
