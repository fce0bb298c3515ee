"""Figures of how a fit went, and of simulated populations."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ...errors import as_array
from .style import BLUE, COLOURS, ORANGE, name_axes, panels, with_legend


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
        name_axes(axes, "step", labels.get(name, name))
    tails = [
        history["mmd2"].tail(len(history) // 5 + 1).abs().median() for history in named.values()
    ]
    size = np.nan_to_num(min(tails)) + 1e-9
    grid[-1].set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(size)))  # it can be negative
    return with_legend(figure)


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
        name_axes(axes, name, "MMD² on common draws" * (axes is grid[0]))
    return with_legend(figure)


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
        name_axes(column[0], "t", names[0], title)
        name_axes(column[1], "t", names[1])
        name_axes(column[2], *names)
    return figure
