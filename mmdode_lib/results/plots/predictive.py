"""Figures of the data against the fitted model, over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter

from ...data.groups import conditions
from ...objective import Measurements, Problem
from ...parameters import Point
from .style import BLUE, ORANGE, name_axes, panels, with_legend

_MOST_PANELS, _MOST_OUTPUTS = 12, 4
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def shown_outputs(problem: Problem, outputs: Sequence[str] | None) -> list[int]:
    known = problem.data.outputs
    chosen = (
        known[:_MOST_OUTPUTS] if outputs is None else problem.data.select(outputs=outputs).outputs
    )
    return [known.index(name) for name in chosen]


def _simulate_like(
    problem: Problem, point: Point, people: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """About a thousand simulations under the covariates and doses of these individuals."""
    data, params, found = problem.data, point.space.named(point.theta), []
    for seed, person in enumerate(people):
        known: dict[str, Any] = dict(
            zip(data.covariates, data.covariate_values[person], strict=True)
        )
        known |= {"doses": data.doses[data.doses[:, 0] == person, 1:]} if data.dose else {}
        options: Any = {"params": params, "covariates": known, "seed": seed, "on_failure": "nan"}
        found.append(problem.model.simulate(times, 1024 // len(people), **options).cpu().numpy())
    return np.concatenate(found)


def bands(problem: Problem, point: Point, outputs: Sequence[str] | None = None) -> Figure:
    """The data against the model's median and its central 50% and 90%, by condition if few."""
    data, shown = problem.data, shown_outputs(problem, outputs)
    condition = conditions(data)
    apart = int(condition.max() + 1) * len(shown) <= _MOST_PANELS
    groups = condition if apart else 0 * condition
    count = groups.max() + 1
    figure, grid = panels(
        count * len(shown),
        4 if count * len(shown) != 4 or count == 1 else 2,
        (3.4, 2.6) if count * len(shown) > 2 else (5, 3.2),
    )
    moments = np.unique(data.time)
    times = np.union1d(
        np.linspace(moments[0], moments[-1], 100), moments[:: 1 + len(moments) // 100]
    )
    for group in range(count):
        people, rows = np.flatnonzero(groups == group), groups[data.owner] == group
        sample = people[:1] if apart else np.random.default_rng(0).permutation(people)[:64]
        y = _simulate_like(problem, point, sample, times)
        title = [
            f"{k} = {v:g}"
            for k, v in zip(data.covariates, data.covariate_values[people[0]], strict=True)
        ]
        title = [f"id {data.ids[people[0]]}"] * (len(people) == 1) + title
        for axes, o in zip(grid[group::count], shown, strict=True):
            if len(times) == 1:
                _densities(axes, data.values[rows, o], y[:, 0, o])
                name_axes(axes, data.outputs[o], "density", ", ".join(title) * apart)
                continue
            levels = np.nanquantile(y[..., o], _QUANTILES, axis=0)
            axes.fill_between(
                times, levels[0], levels[4], color=BLUE, alpha=0.15, lw=0, label="model 90%"
            )
            axes.fill_between(
                times, levels[1], levels[3], color=BLUE, alpha=0.3, lw=0, label="model 50%"
            )
            axes.plot(times, levels[2], color=BLUE, label="model median")
            _measurements(axes, pd.Series(data.values[rows, o], data.time[rows]).dropna())
            name_axes(axes, "time", data.outputs[o], ", ".join(title) * apart)
    return with_legend(figure)


def _densities(axes: Axes, measured: np.ndarray, simulated: np.ndarray) -> None:
    edges = np.histogram_bin_edges(measured[np.isfinite(measured)], 30).tolist()
    axes.hist(
        simulated[np.isfinite(simulated)], edges, density=True, color=BLUE, alpha=0.3, label="model"
    )
    axes.hist(
        measured[np.isfinite(measured)],
        edges,
        density=True,
        color=ORANGE,
        histtype="step",
        label="data",
    )


def _measurements(axes: Axes, values: pd.Series) -> None:
    if len(values) >= 20 * values.index.nunique() > 0:
        levels = values.groupby(level=0).quantile(np.array(_QUANTILES))
        axes.plot(
            levels.index.get_level_values(0),
            levels,
            "o",
            ms=2.5,
            color=ORANGE,
            label="data, same quantiles",
        )
    else:
        values = values.sample(min(len(values), 3000), random_state=0)
        axes.plot(
            values.index, values, "o", ms=3 if len(values) < 300 else 1, color=ORANGE, label="data"
        )


def witness(problem: Problem, point: Point, outputs: Sequence[str] | None = None) -> Figure:
    """The witness of each output at each time: a smoothed density of the data, less the model's."""
    data, shown, rng = problem.data, shown_outputs(problem, outputs), np.random.default_rng(0)
    count = np.clip(20_000 // len(data), 1, 20)  # of simulated studies
    copies = [problem.measurements(problem.replicate(point, rng)) for _ in range(count)]
    moments = np.unique(data.time)
    centres = (
        moments if len(moments) <= 60 else np.unique(np.quantile(data.time, np.linspace(0, 1, 20)))
    )
    ends = centres[[0, -1]] + (
        0.5 if len(centres) == 1 else np.diff(centres)[[0, -1]] / 2
    ) * np.array([-1, 1])
    edges = np.concatenate([ends[:1], (centres[1:] + centres[:-1]) / 2, ends[1:]])

    def cells(studies: Sequence[Measurements], output: int) -> np.ndarray:
        """The times and values of one output, as two rows."""
        time, which, value, _ = map(np.concatenate, zip(*studies, strict=True))
        return np.array([time, value])[:, which == output]

    figure, grid = panels(len(shown), 2, (4.6, 3))
    for axes, o in zip(grid, shown, strict=True):
        measured, simulated = cells([problem.measurements()], o), cells(copies, o)
        heights = np.histogram_bin_edges(
            measured[1], 120, tuple(np.quantile(measured[1], [0.001, 0.999]))
        )
        a, b = (np.histogram2d(x[0], x[1], [edges, heights])[0] for x in (measured, simulated))
        gap = (a - b / len(copies)) / np.histogram(measured[0], edges)[0].clip(1)[:, None]
        gap = gaussian_filter(gap, (0, 3)) * 3 * np.sqrt(2 * np.pi)
        top = max(abs(gap).max(), 0.05)
        mesh = axes.pcolormesh(edges, heights, gap.T, cmap="RdBu_r", vmin=-top, vmax=top)
        figure.colorbar(mesh, label="witness (red: more data than model)")
        name_axes(axes, "time", data.outputs[o])
    return figure
