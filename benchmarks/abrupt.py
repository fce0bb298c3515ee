"""``python -m benchmarks.abrupt``: a simulator's fit beside pyABC's, and the cost of a class."""

import logging
import tempfile
import time
from typing import Any

import numpy as np
import torch

import mmdode_lib as md

from .study import main, row, seconds
from .zoo.abrupt import simulate_gene
from .zoo.catalogue import ABRUPT

_GENE = ABRUPT["a gene, by Gillespie"]
_DATA_SETS = 3
_PARTICLES = 200  # few make it quick, and these still give a spread to about a tenth
_PRIOR = 4.0  # times the truth, to each side: a start that is twice off lies well within
_WIDER = 1.5  # times our standard errors: the spread at which it may stop
_PATIENCE = 12  # times our CPU time, after which it starts no new generation


def _statistics(counts: list[np.ndarray]) -> dict[str, np.ndarray]:
    """At each time: the mean, the share of empty cells, and the mean and spread of the others."""
    made = [np.sqrt(cells[cells > 0]) if cells.any() else np.zeros(1) for cells in counts]
    return {
        "mean": np.array([np.log(cells.mean() + 1e-3) for cells in counts]),
        "empty": np.array([np.mean(cells == 0) for cells in counts]),
        "level": np.array([roots.mean() for roots in made]),
        "spread": np.array([roots.std() for roots in made]),
    }


def _pyabc(data: md.Data, goal: dict[str, float], most: float, seed: int) -> tuple[float, ...]:
    """Its CPU time and simulations, and its worst spread of a log over the `goal` for that one."""
    import pyabc

    logging.getLogger("ABC").setLevel(logging.ERROR)
    pyabc.storage.history.git_hash = str  # it would ask Git for a commit, and fail on an old Git
    np.random.seed(seed)  # noqa: NPY002 (pyABC draws from the global generator)
    rng, times = np.random.default_rng(seed), np.unique(data.time)
    observed = [data.values[data.time == t, 0] for t in times]

    def simulate(logs: Any) -> dict[str, np.ndarray]:
        rates = {name: np.exp(logs[name]) for name in goal}
        pairs = zip(times[:, None], observed, strict=True)
        return _statistics([simulate_gene(rates, t, len(cells), rng) for t, cells in pairs])

    class UntilPrecise(pyabc.ABCSMC):
        def excess(self) -> float:
            logs, weights = self.history.get_distribution()
            spreads = np.sqrt(np.diag(np.cov(logs[list(goal)].T, aweights=weights)))
            return float((spreads / list(goal.values())).max())

        def check_terminate(self, t: int, acceptance_rate: float) -> bool:
            return self.excess() <= _WIDER or time.process_time() - began > most

    truth, width = _GENE.kind().truth, np.log(_PRIOR)
    prior = {k: pyabc.RV("uniform", np.log(truth[k]) - width, 2 * width) for k in goal}
    began = time.process_time()
    abc = UntilPrecise(
        simulate,
        pyabc.Distribution(**prior),
        pyabc.AdaptivePNormDistance(scale_function=pyabc.distance.mad),
        population_size=_PARTICLES,
        sampler=pyabc.SingleCoreSampler(),
    )
    with tempfile.TemporaryDirectory() as folder:
        abc.new(f"sqlite:///{folder}/abc.db", _statistics(observed))
        history = abc.run()
        return time.process_time() - began, history.total_nr_simulations, abc.excess()


def pyabc() -> dict[str, Any]:
    """CPU seconds, with the same Gillespie simulator, which is compiled beforehand."""
    _GENE._replace(size=500).fit(0)
    names = "data set", "ours", "pyABC", "ratio", "its simulations", "its spread over our error"
    row(*names, header=True)
    totals = np.zeros(2)
    for seed in range(_DATA_SETS):
        began = time.process_time()
        fit = _GENE.fit(seed)
        ours = time.process_time() - began
        goal = {name: fit.stderr[name] / fit.params[name] for name in fit.params}
        theirs, simulations, excess = _pyabc(fit.data, goal, _PATIENCE * ours, seed)
        row(seed, ours, theirs, theirs / ours, simulations, excess)
        totals += ours, theirs
    return {"ratio of the totals": totals[1] / totals[0]}


def classes() -> dict[str, Any]:
    """Milliseconds for a step of each method, with two classes and with only the first of them."""
    study, steps = ABRUPT["two classes"], 100
    two, data = study.kind().model, study.data(0)
    assert isinstance(two, md.Model)
    own = two.equations
    one = md.Model(
        own.rhs,
        own.initial,
        {name: two.space.declared[name] for name in ("fast", "spread", "noise")},
        effects=lambda p, draw: {"k": draw.lognormal(p.fast, p.spread)},
        observe=own.observe,
    )
    row("method", "n", "one class", "two classes", "ratio", header=True)
    for kind in md.Adam, md.NaturalSGD:
        for n in 100, 1000:
            costs = [_step(model, data, kind(1e-3, steps, n)) for model in (one, two)]
            row(kind.__name__, n, *costs, costs[1] / costs[0])
    times = study.times(np.random.default_rng(0))[:4, 0]
    costs = [_whole_fit(model, times, study.size // len(times)) for model in (one, two)]
    row("the whole default fit", "", *costs, costs[1] / costs[0])
    return {}


def _step(model: md.Model, data: md.Data, method: Any) -> float:
    """Twice the steps less once, which leaves out the intervals at the end."""
    longer = type(method)(method.step_size, 2 * method.steps, method.n)
    once, twice = (
        seconds(lambda m=m: md.fit(model, data, method=m, progress=False)) for m in (method, longer)
    )
    return 1e3 * (twice - once) / method.steps


def _whole_fit(model: md.Model, times: np.ndarray, n: int) -> float:
    """To snapshots of the model itself, which then fits."""
    cells = {t: model.simulate([t], n, seed=i)[:, 0] for i, t in enumerate(times)}
    return 1e3 * seconds(lambda: md.fit(model, md.Data.snapshots(cells), progress=False))


if __name__ == "__main__":
    torch.set_num_threads(1)  # idle threads spin, which would count as CPU time
    main(pyabc, classes, n_jobs=1)
