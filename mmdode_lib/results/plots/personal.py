"""Figures of single individuals, and of residuals."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import special

from ...checks import Fitted
from ...engine import Dose
from . import layout
from .style import BLUE, GREEN, GREY, ORANGE, dots, mark_aside, name_axes, panels, with_legend

_MOST_PANELS, _SIMULATIONS = 12, 256
_MOST_BINS = 10


def individuals(
    fitted: Fitted,
    outputs: Sequence[str] | None = None,
    by: str | None = None,
    ids: ArrayLike | None = None,
) -> Figure:
    """Those with these `ids`; by default up to twelve, spread evenly over the ids or over `by`."""
    data, shown = fitted.data, layout.shown_outputs(fitted.data, outputs)
    order = np.argsort(layout.attribute(data, by) if by else data.ids, kind="stable")
    if ids is None:
        places = np.linspace(0, len(data) - 1, min(len(data), _MOST_PANELS // len(shown) or 1))
        people = order[places.round().astype(int)]
    else:
        people = order[np.isin(data.ids[order], data.select(individuals=ids).ids)]
    figure, grid = panels(len(people) * len(shown), size=(2.8, 2.2) if people[1:].size else (5, 3))
    for own_axes, person in zip(grid.reshape(len(people), -1), people.tolist(), strict=True):
        title = f"id {data.ids[person]}"
        title += (
            f", {layout.label(data, by)} = {layout.attribute(data, by)[person]:g}" if by else ""
        )
        _individual(own_axes, fitted, person, shown, title)
    return with_legend(figure)


def _individual(row: np.ndarray, fitted: Fitted, person: int, shown: list[int], title: str) -> None:
    data, seen = fitted.data, fitted.time[fitted.individual == person]
    doses = data.doses[(data.doses[:, 0] == person) & (data.doses[:, 1 + Dose.AMOUNT] != 0), 1]
    first = min(seen[0], *doses[:1], max(fitted.problem.model.t0, 0))
    last = seen[-1] if len(seen) > 1 and seen[-1] > seen[0] else max(seen[-1], data.time.max())
    times = layout.curve_times(data, person, first, last)
    levels = np.nanquantile(fitted.curves(person, times, _SIMULATIONS), [0.05, 0.5, 0.95], axis=0)
    personal = fitted.personal_curve(person, times) if fitted.personal else None
    for axes, output in zip(row, shown, strict=True):
        low, median, high = levels[..., output]
        axes.fill_between(times, low, high, color=BLUE, alpha=0.15, lw=0, label="population 90%")
        axes.plot(times, median, "--", lw=1, color=BLUE, label="population median")
        if personal is not None:
            axes.plot(times, personal[:, output], color=GREEN, label="personal")
        own = (fitted.individual == person) & (fitted.output == output)
        kept, aside = own & ~fitted.is_aside, own & fitted.is_aside
        size = 3.5 if own.sum() < 30 else 2
        axes.plot(fitted.time[kept], fitted.value[kept], "o", ms=size, color=ORANGE, label="data")
        mark_aside(axes, fitted.time[aside], fitted.value[aside])
        if len(given := doses[doses <= last]):
            floor = axes.get_xaxis_transform()
            axes.plot(given, 0.02 + 0 * given, "^", ms=3, color=GREY, transform=floor, label="dose")
        name_axes(axes, "time", data.outputs[output], title)


def residuals(
    fitted: Fitted, outputs: Sequence[str] | None = None, by: str | None = None
) -> Figure:
    """The data against both predictions; NPDE against time, or the covariate `by`; and their law."""
    data, shown = fitted.data, layout.shown_outputs(fitted.data, outputs)
    population, npde = fitted.median_and_npde.T
    predictions = {"population": population}
    predictions |= {"personal": fitted.personal.values} if fitted.personal else {}
    x = layout.attribute(data, by)[fitted.individual] if by else fitted.time
    columns = len(predictions) + 2
    figure, grid = panels(columns * len(shown), columns, (2.9, 2.8))
    for row, output in zip(grid.reshape(len(shown), -1), shown, strict=True):
        own, name = fitted.output == output, data.outputs[output]
        kept, aside = own & ~fitted.is_aside, own & fitted.is_aside
        for axes, (kind, predicted) in zip(row, predictions.items(), strict=False):
            _against_prediction(axes, predicted[kept], fitted.value[kept])
            mark_aside(axes, predicted[aside], fitted.value[aside])
            name_axes(axes, f"{kind} prediction", name)
        dots(row[-2], x[kept], npde[kept], ORANGE, 0.6)
        _trend(row[-2], x[kept], npde[kept])
        name_axes(row[-2], layout.label(data, by or "time"), "NPDE")
        _normal_quantiles(row[-1], npde[kept])
    return with_legend(figure)


def _against_prediction(axes: Axes, predicted: np.ndarray, observed: np.ndarray) -> None:
    both = np.concatenate([predicted, observed])
    both = both[np.isfinite(both)]
    dots(axes, predicted, observed, ORANGE, 0.6)
    axes.plot(layout.extremes(both), layout.extremes(both), color=BLUE, lw=1, label="expected")
    if layout.needs_log(both):
        axes.set(xscale="log", yscale="log")


def _trend(axes: Axes, x: np.ndarray, npde: np.ndarray) -> None:
    """The mean in each bin, with two standard errors."""
    bins = [(first <= x) & (x <= last) for first, last in layout.spans(x, _MOST_BINS)]
    centres, means = [np.median(x[b]) for b in bins], [npde[b].mean() for b in bins]
    errors = [2 / np.sqrt(b.sum()) for b in bins]
    for level, style in (-1.96, ":"), (0, "-"), (1.96, ":"):
        axes.axhline(level, ls=style, color=BLUE, lw=1)
    axes.errorbar(
        centres, means, errors, fmt="o", ms=2.5, lw=0.8, color="black", label="mean ± 2 errors"
    )


def _normal_quantiles(axes: Axes, npde: np.ndarray) -> None:
    """The band holds each of so many sorted normals 95% of the time."""
    n = len(npde)
    rank = np.unique((special.ndtr(np.linspace(-4, 4, 400)) * n).astype(int).clip(max=n - 1)) + 1
    expected = special.ndtri((rank - 0.5) / n)
    low, high = (special.ndtri(special.betaincinv(rank, n + 1 - rank, p)) for p in (0.025, 0.975))
    axes.fill_between(expected, low, high, color=BLUE, alpha=0.25, lw=0, label="95% by chance")
    axes.plot(expected, np.sort(npde)[rank - 1], "o", ms=2.5, mew=0, color=ORANGE)
    name_axes(axes, "normal quantile", "NPDE")
