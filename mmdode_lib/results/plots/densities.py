"""The data's histogram under the model's density, for each time and condition."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d

from ...checks import Fitted
from ...data import Data
from ...errors import as_array
from ...objective import rounding_of
from . import layout
from .style import BLUE, ORANGE, name_axes, panels, with_legend

_MOST_PANELS, _MOST_TIMES = 24, 8  # in all, and of one condition
_SHOWN = 0.002, 0.998  # the quantiles between which values are drawn
_OF_MODEL = 0.01, 0.99  # those of the model, which a few values may not reach
_SKEWED = 4  # times the median: positive values that reach beyond get a log axis
_FEWEST_BINS, _MOST_BINS = 8, 60
_FINER = 6  # times as many bins for the model, whose curve is then smoothed
_ALIKE = 6  # panels share an axis unless one would fill less than 1 in so many parts of it


class _Panel(NamedTuple):
    """The measurements of some `individuals`, a mask, from the `first` to the `last` time."""

    title: str
    individuals: np.ndarray
    first: float
    last: float

    def holds(self, fitted: Fitted) -> np.ndarray:
        in_time = (self.first <= fitted.time) & (fitted.time <= self.last)
        return in_time & self.individuals[fitted.individual] & ~fitted.is_aside


def density(
    fitted: Fitted,
    outputs: Sequence[str] | None = None,
    by: str | None = None,
    times: ArrayLike | None = None,
) -> Figure:
    """Without `times`, up to eight evenly chosen ones are shown for each condition, or value of `by`."""
    fitted = fitted.sample
    data, studies = fitted.data, fitted.studies
    shown = layout.shown_outputs(data, outputs)
    chosen = list(_panels(data, by, max(_MOST_PANELS // len(shown), 1), times))
    if not chosen:
        raise ValueError(f"The data have no measurement at the times {times!r}.")
    figure, grid = panels(len(chosen) * len(shown), size=(2.8, 2.1) if chosen[1:] else (5, 3))
    for row, output in zip(grid.reshape(len(shown), -1), shown, strict=True):
        for axes, panel in zip(row, chosen, strict=True):
            own = panel.holds(fitted) & (fitted.output == output)
            draw_density(axes, fitted, output, fitted.value[own], studies[:, own].ravel())
            height = "density" * axes.get_subplotspec().is_first_col()
            name_axes(axes, data.outputs[output], height, panel.title)
        _share_if_alike(row)
    return with_legend(figure)


def _panels(data: Data, by: str | None, most: int, times: ArrayLike | None) -> Iterator[_Panel]:
    everybody = np.ones(len(data), bool)
    parts = (
        layout.split_by(data, by)
        if by
        else layout.split_by_condition(data, everybody, most, layout.ENOUGH)
    )
    spans = []
    for part in parts:
        own = data.time[part.individuals[data.owner]]
        if times is None:
            spans.append(layout.spans(own, _MOST_TIMES))
        else:
            spans.append([(t, t) for t in as_array(times, "times").ravel() if t in own])
    each = _MOST_TIMES if times is None else max(map(len, spans))
    while times is None and each > 1 and sum(min(len(own), each) for own in spans) > most:
        each -= 1
    for (name, members), own_spans in zip(parts, spans, strict=True):
        places = np.linspace(len(own_spans) - 1, 0, min(len(own_spans), each))[::-1]
        for first, last in (own_spans[i] for i in places.round().astype(int)):
            yield _Panel(f"t = {layout.span(first, last)}\n{name}".strip(), members, first, last)


def draw_density(
    axes: Axes, fitted: Fitted, output: int, measured: np.ndarray, simulated: np.ndarray
) -> None:
    """Heights are shares for each unit of the axis, so on a log axis for each factor of e."""
    axes.set_yticks([])
    if not len(measured):
        return
    step, values = rounding_of(fitted.problem).step[output], fitted.value[fitted.output == output]
    low, middle, high = np.quantile(values, [_SHOWN[0], 0.5, _SHOWN[1]])
    is_log = low > _FINER * step and high > _SKEWED * middle
    back = np.exp if is_log else np.asarray
    if is_log:
        measured, simulated = (np.log(v.clip(1e-300)) for v in (measured, simulated))
        axes.set_xscale("log")
    edges = _edges(measured, simulated, 0.0 if is_log else step)
    heights = _heights(measured, edges)
    axes.stairs(heights, back(edges), fill=True, color=ORANGE, alpha=0.45, label="data")
    if step and not is_log and edges[1] - edges[0] < _FINER * step:  # too few values for a curve
        axes.stairs(_heights(simulated, edges), edges, color=BLUE, lw=1.5, label="model")
    else:
        fine = np.linspace(edges[0], edges[-1], _FINER * (len(edges) - 1) + 1)
        curve = gaussian_filter1d(_heights(simulated, fine), _FINER / 2)
        axes.plot(back((fine[1:] + fine[:-1]) / 2), curve, color=BLUE, label="model")
    axes.set_ylim(bottom=0)


def _edges(values: np.ndarray, simulated: np.ndarray, step: float) -> np.ndarray:
    """Of equal bins, each of which holds the same number of the multiples of a `step`."""
    low, high = np.quantile(values, _SHOWN, method="nearest")
    own_range, (least, most) = high - low, np.nanquantile(simulated, _OF_MODEL, method="nearest")
    below = np.clip(low - least, 0, own_range)
    low -= step * np.rint(below / step) if step else below
    high = np.clip(most, high, high + own_range)
    count = int(np.clip(3 * len(values) ** (1 / 3), _FEWEST_BINS, _MOST_BINS))
    width = (high - low) / count or 0.1 * abs(low) or 1.0
    if step:
        width, low = step * np.ceil(width / step), low - step / 2
    return low + width * np.arange(-1, (high - low) // width + 3)


def _heights(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(values, edges)[0] / (len(values) * np.diff(edges))


def _share_if_alike(row: np.ndarray) -> None:
    scale = row[0].xaxis.get_transform()
    limits = np.array([axes.get_xlim() for axes in row])
    drawn = scale.transform(limits.ravel()).reshape(-1, 2)
    if _ALIKE * np.diff(drawn).min() > np.ptp(drawn):
        for axes in row:
            axes.set_xlim(limits.min(), limits.max())
