"""Figures, in one style with colours that colour-blind readers can tell apart."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter

from ..data.groups import conditions
from ..errors import as_array
from ..objective import Measurements, Problem
from ..parameters import Point

COLOURS = BLUE, ORANGE, GREEN, PINK, YELLOW = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
_MOST_PANELS, _MOST_OUTPUTS = 12, 4
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def panels(
    count: int = 1, columns: int = 4, size: tuple[float, float] = (3.2, 2.6), **options: Any
) -> tuple[Figure, np.ndarray]:
    """A figure with a flat array of `count` axes. `size` is that of one, in inches."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure, grid = plt.subplots(
        rows,
        columns,
        figsize=(size[0] * columns + 0.4, size[1] * rows + 0.2),
        squeeze=False,
        layout="constrained",
        **options,
    )
    for axes in grid.flat[count:]:
        axes.remove()
    for axes in grid.flat[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_prop_cycle(color=COLOURS)
    figure._ipython_display_ = partial(_display_once, figure)  # type: ignore[attr-defined]
    return figure, grid.ravel()[:count]


def _display_once(figure: Figure) -> None:
    """A notebook would show a returned figure twice: as the cell's value, and as an open figure."""
    delattr(figure, "_ipython_display_")
    import_module("IPython.display").display(figure)
    plt.close(figure)


def _name(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Names come from the user, so a dollar sign in one is not mathematics."""
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.set_title(title, parse_math=False, fontsize="medium")


def _legend(figure: Figure) -> Figure:
    found: dict[str, Any] = {}
    for axes in figure.axes:
        found.update(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    if found:
        figure.legend(
            list(found.values()),
            list(found),
            loc="outside upper center",
            ncols=int(figure.get_figwidth() / 1.7),
            frameon=False,
        )
    return figure


def trace(
    histories: pd.DataFrame | Mapping[str, pd.DataFrame],
    truth: Mapping[str, float] | None = None,
    labels: Mapping[str, str] | None = None,
    colours: Mapping[str, str] | None = None,
) -> Figure:
    """Each parameter and MMD² against the step, for one history or several by name.

    `labels` stand for the names of parameters, and `colours` go with the names of histories.
    """
    labels, colours = {"mmd2": "estimated MMD²", **(labels or {})}, colours or {}
    named = {"": histories} if isinstance(histories, pd.DataFrame) else histories
    first = next(iter(named.values())).select_dtypes("number")
    names = [*first.columns[1:], "mmd2"]
    figure, grid = panels(
        len(names), 3 if len(names) < 7 else 4, (3.2, 2.6) if names[1:] else (6, 3)
    )
    for axes, name in zip(grid, names, strict=True):
        for label, history in named.items():
            axes.plot(history[name], label=label, color=colours.get(label), linewidth=1)
            stages = history.get("stage", pd.Series([""]))
            for step in np.flatnonzero(stages != stages.shift())[1:]:
                axes.axvline(step - 0.5, color="0.85", linewidth=0.8, zorder=0)
        if truth and name in truth:
            axes.axhline(truth[name], color="black", linestyle="--", linewidth=1, label="truth")
        _name(axes, "step", labels.get(name, name))
    tails = [
        history["mmd2"].tail(len(history) // 5 + 1).abs().median() for history in named.values()
    ]
    size = np.nan_to_num(min(tails)) + 1e-9
    grid[-1].set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(size)))  # it can be negative
    return _legend(figure)


def starts(ends: pd.DataFrame, truth: Mapping[str, float] | None = None) -> Figure:
    """Where each start ended, against its MMD²."""
    ends = ends[np.isfinite(ends["mmd2"])]
    names = list(ends.columns[1:]) or ["start"]
    figure, grid = panels(len(names), sharey=True)
    for axes, name in zip(grid, names, strict=True):
        values = np.asarray(ends.get(name, ends.index))
        axes.scatter(values, ends["mmd2"], s=18, alpha=0.6, color=BLUE, label="end of a start")
        for best in np.argsort(ends["mmd2"].to_numpy())[:1]:
            axes.scatter(
                values[best], ends["mmd2"].iloc[best], marker="x", color=ORANGE, label="lowest"
            )
        if truth and name in truth:
            axes.axvline(truth[name], color="black", linestyle="--", linewidth=1, label="truth")
        if len(values) and 0 < 20 * values.min() < values.max():
            axes.set_xscale("log")
        axes.tick_params("x", labelrotation=30)
        _name(axes, name, "MMD² on common draws" * (axes is grid[0]))
    return _legend(figure)


def trajectories(
    times: ArrayLike,
    populations: Mapping[str, ArrayLike],
    names: Sequence[str] = ("x₁", "x₂"),
    colours: Mapping[str, str] | None = None,
) -> Figure:
    """A column for each population of two outputs: both against time, then the phase plane."""
    figure, grid = panels(3 * len(populations), len(populations), sharex="row", sharey="row")
    columns = zip(grid.reshape(3, -1).T, populations.items(), cycle(COLOURS), strict=False)
    for column, (title, values), colour in columns:
        (x, y), colour = as_array(values, title).T, (colours or {}).get(title, colour)
        for axes, pair in zip(column, ((times, x), (times, y), (x, y)), strict=True):
            axes.plot(*pair, color=colour, linewidth=0.5, alpha=0.5)
        _name(column[0], "t", names[0], title)
        _name(column[1], "t", names[1])
        _name(column[2], *names)
    return figure


def _outputs(problem: Problem, outputs: Sequence[str] | None) -> list[int]:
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
    data, shown = problem.data, _outputs(problem, outputs)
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
                _name(axes, data.outputs[o], "density", ", ".join(title) * apart)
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
            _name(axes, "time", data.outputs[o], ", ".join(title) * apart)
    return _legend(figure)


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
    data, shown, rng = problem.data, _outputs(problem, outputs), np.random.default_rng(0)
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
        time, which, value = map(np.concatenate, zip(*studies, strict=True))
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
        _name(axes, "time", data.outputs[o])
    return figure
