"""Where the data are denser or thinner than the model, against what chance would give."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from ...checks import Fitted
from . import layout
from .style import dots, name_axes, panels

_LEVELS = [-8, -5, -3, -2, 2, 3, 5, 8]  # standard errors; white between the middle two
_BINS, _SMOOTHING = 100, 3  # of the values; the kernel's width is in bins
_MOST_TIMES = 20


def witness(fitted: Fitted, outputs: Sequence[str] | None = None, by: str | None = None) -> Figure:
    """At each time, a smoothed density of the data less the model's, over its spread between studies."""
    fitted = fitted.sample
    data, studies = fitted.data, fitted.studies
    shown, parts = layout.shown_outputs(data, outputs), layout.split_by(data, by)
    figure, grid = panels(len(shown) * len(parts), 3 if by else 2, (4.6, 3))
    colours = BoundaryNorm(_LEVELS, 256, extend="both")
    for row, output in zip(grid.reshape(len(shown), -1), shown, strict=True):
        for axes, (title, among) in zip(row, parts, strict=True):
            name_axes(axes, "time", data.outputs[output], title)
            own = (fitted.output == output) & among[fitted.individual] & ~fitted.is_aside
            if not own.any():
                continue
            times, values = (
                layout.edges(layout.spans(fitted.time[own], _MOST_TIMES)),
                fitted.value[own],
            )
            heights = _value_edges(values, studies[0, own])
            column = np.searchsorted(times, fitted.time[own], "right") - 1
            z = _standardised(column, heights, np.vstack([values, studies[:, own]]))
            mesh = axes.pcolormesh(
                times, heights, z.T, cmap="RdBu_r", norm=colours, rasterized=True
            )
            dots(axes, fitted.time[own], values, "black", 0.25)
            axes.set_ylim(heights[0], heights[-1])
            axes.set_yscale("log" if layout.needs_log(values) else "linear")
    figure.colorbar(mesh, ax=grid.tolist(), label="data less model, in standard errors")
    return figure


def _value_edges(values: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    if layout.needs_log(values):
        low, high = np.quantile(values, [0.001, 0.999])
        return np.geomspace(low, high, _BINS + 1)
    low, high = np.nanquantile(np.concatenate([values, simulated]), [0.001, 0.999])
    return np.linspace(low, high + (low == high), _BINS + 1)


def _standardised(column: np.ndarray, edges: np.ndarray, studies: np.ndarray) -> np.ndarray:
    """(times, bins), for the first of the `studies` among the others. Each time is a `column`."""
    shape = column.max() + 1, _BINS + 2  # with a bin below and one above
    cells = column * shape[1] + np.searchsorted(edges, studies)
    counts = np.array([np.bincount(own, minlength=np.prod(shape)) for own in cells], float)
    counts = counts.reshape(-1, *shape)[..., 1:-1]
    density = gaussian_filter1d(counts, _SMOOTHING) * _SMOOTHING * np.sqrt(2 * np.pi)
    # One value adds up to 1, so the 1 keeps a lone value in the tail from looking significant.
    return (density[0] - density[1:].mean(0)) / np.sqrt(density[1:].var(0, ddof=1) + 1)
