"""The predictive check: the data's quantiles beside those of whole simulated studies."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ...checks import Fitted
from ...data import Data
from ...data.groups import conditions
from . import layout
from .densities import draw_density
from .style import BLUE, GREY, ORANGE, dots, mark_aside, name_axes, panels, with_legend

_MOST_PANELS, _FEWEST_INDIVIDUALS, _MOST_BINS = 12, 5, 10
_SHARED = 3  # individuals at the average time, from which times count as a common grid
_DOSES = 3  # levels that make a dose response
_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
_FOR_TAILS = 50  # values in a bin, below which its 10% and 90% stand in for its 5% and 95%
_FEW_DECADES = 300  # times: a log axis that spans less has ticks at 2 and 5 too
_ERROR = 0.025, 0.975  # of a quantile, over simulated studies


class _Panel(NamedTuple):
    title: str
    individuals: np.ndarray  # a mask
    against: str | None = None  # the covariate on its axis, in place of time


def bands(fitted: Fitted, outputs: Sequence[str] | None = None, by: str | None = None) -> Figure:
    """One panel for each value of the covariate `by`; or else for each condition, if there are few."""
    fitted = fitted.sample
    data, studies = fitted.data, fitted.studies
    shown = layout.shown_outputs(data, outputs)
    chosen = _panels(data, by, max(_MOST_PANELS // len(shown), 1))
    count = len(chosen) * len(shown)
    figure, grid = panels(count, 2 if count == 4 else 3, (4.4, 2.8) if count > 2 else (5, 3.3))
    for column, panel in zip(grid.reshape(len(shown), -1).T, chosen, strict=True):
        inside = panel.individuals[fitted.individual]
        x, curves = fitted.time, _curves(fitted, panel)
        if panel.against:
            x = layout.attribute(data, panel.against)[fitted.individual]
        for axes, output in zip(column, shown, strict=True):
            own, name = inside & (fitted.output == output), data.outputs[output]
            kept, aside = own & ~fitted.is_aside, own & fitted.is_aside
            name_axes(axes, layout.label(data, panel.against or "time"), name, panel.title)
            if not kept.any():
                continue
            if not np.ptp(x[own]):
                draw_density(axes, fitted, output, fitted.value[kept], studies[:, kept].ravel())
                name_axes(axes, name, "density", panel.title)
                continue
            if curves:
                _on_curves(axes, curves[0], curves[1][..., output])
                _at_common_times(axes, x[kept], fitted.value[kept], studies[:, kept])
            else:
                for period in np.unique(fitted.period[kept]):
                    part = kept & (fitted.period == period)
                    _in_bins(axes, x[part], fitted.value[part], studies[:, part])
            is_log = layout.needs_log(fitted.value[(fitted.output == output) & ~fitted.is_aside])
            _scale(axes, x[kept] if panel.against else None, fitted.value[kept], is_log)
            mark_aside(axes, x[aside], fitted.value[aside])
    return with_legend(figure)


def _panels(data: Data, by: str | None, most: int) -> list[_Panel]:
    found = []
    for title, among in layout.split_by(data, by):
        if response := _dose_response(data, among):
            found.append(response._replace(title=", ".join(filter(None, (title, response.title)))))
            among = among & ~response.individuals
        if by is None and among.any():
            parts = layout.split_by_condition(data, among, most - len(found), _FEWEST_INDIVIDUALS)
            found += [_Panel(*part) for part in parts]
        elif among.any():
            found.append(_Panel(title, among))
    return found


def _dose_response(data: Data, among: np.ndarray) -> _Panel | None:
    """The conditions that were all seen at just one time, if they differ in one covariate alone."""
    condition = conditions(data)
    first, last = np.full((2, condition.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(first, condition[data.owner], data.time)
    np.maximum.at(last, condition[data.owner], data.time)
    once = among & (first == last)[condition]
    if not once.any() or np.ptp(first[condition[once]]):
        return None
    levels = {name: len(np.unique(v[once])) for name, v in layout.attributes(data).items()}
    varying = [name for name, count in levels.items() if count > 1]
    if len(varying) != 1 or levels[varying[0]] < _DOSES:
        return None
    return _Panel(f"t = {first[condition[once.argmax()]]:g}", once, varying[0])


def _curves(fitted: Fitted, panel: _Panel) -> tuple[np.ndarray, np.ndarray] | None:
    """Times and simulations, if the panel's individuals share their condition and their times."""
    data, person = fitted.data, int(panel.individuals.argmax())
    seen = data.time[panel.individuals[data.owner]]
    is_common = len(seen) >= _SHARED * len(np.unique(seen)) and np.ptp(seen) > 0
    if np.ptp(conditions(data)[panel.individuals]) or not is_common:
        return None
    times = np.union1d(
        layout.curve_times(data, person, *layout.extremes(seen)), np.unique(seen)[:100]
    )
    return times, fitted.curves(person, times)


def _on_curves(axes: Axes, times: np.ndarray, simulated: np.ndarray) -> None:
    levels = np.nanquantile(simulated, _QUANTILES, axis=0)
    for i, alpha, name in (0, 0.15, "model 90%"), (1, 0.3, "model 50%"):
        axes.fill_between(
            times, levels[i], levels[-1 - i], color=BLUE, alpha=alpha, lw=0, label=name
        )
    axes.plot(times, levels[2], color=BLUE, label="model median")


def _at_common_times(axes: Axes, x: np.ndarray, values: np.ndarray, studies: np.ndarray) -> None:
    if len(x) < layout.ENOUGH * len(np.unique(x)):
        dots(axes, x, values, ORANGE, 1.0, label="data")
        return
    centres, found, (low, high) = _quantiles(x, values, studies, _QUANTILES[::2])
    where = np.tile(centres, len(found))
    axes.vlines(
        where, low.ravel(), high.ravel(), BLUE, lw=0.8, label="their range in simulated studies"
    )
    axes.plot(
        where,
        found.ravel(),
        "o",
        ms=2.5 if len(centres) < 25 else 1.3,
        color=ORANGE,
        label="data: 5%, median, 95%",
    )


def _in_bins(axes: Axes, x: np.ndarray, values: np.ndarray, studies: np.ndarray) -> None:
    spans = layout.spans(x, _MOST_BINS)
    tail = 0.05 if len(x) >= _FOR_TAILS * len(spans) else 0.1
    centres, found, (low, high) = _quantiles(x, values, studies, (tail, 0.5, 1 - tail))
    edges = layout.edges(spans).clip(*layout.extremes(x)) if np.ptp(x) else layout.edges(spans)
    dots(axes, x, values, GREY, 0.5, label="data")
    names = "their range in simulated studies", f"data: {tail:.0%}, median, {1 - tail:.0%}"
    for i, (style, alpha) in enumerate([("--", 0.2), ("-", 0.4), ("--", 0.2)]):
        of_range, of_data = names if style == "-" else (None, None)
        shade: dict = {"color": BLUE, "alpha": alpha, "lw": 0, "label": of_range}
        if len(spans) > 1 and all(first == last for first, last in spans):
            axes.fill_between(centres, low[i], high[i], **shade)
        else:
            axes.stairs(high[i], edges, baseline=low[i], fill=True, **shade)
        axes.plot(centres, found[i], style, marker="o", ms=3, color=ORANGE, label=of_data)
    axes.use_sticky_edges = False


def _quantiles(
    x: np.ndarray, values: np.ndarray, studies: np.ndarray, levels: Sequence[float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's median x; the data's (levels, bins); and (2, levels, bins) of the `studies`."""
    centres, found, errors = [], [], []
    for first, last in layout.spans(x, _MOST_BINS):
        inside = (first <= x) & (x <= last)
        own = studies[:, inside]
        quantile = np.nanquantile if np.isnan(own).any() else np.quantile
        centres.append(np.median(x[inside]))
        found.append(np.quantile(values[inside], levels))
        errors.append(quantile(quantile(own, levels, axis=1), _ERROR, axis=1))
    return np.array(centres), np.transpose(found), np.stack(errors, 2)


def _scale(axes: Axes, doses: np.ndarray | None, values: np.ndarray, is_log: bool) -> None:
    if doses is not None and doses.min() >= 0 and layout.needs_log(given := doses[doses > 0]):
        decade = 10 ** np.floor(np.log10(given.min()))  # below which it is linear, to show 0
        axes.set_xscale("symlog", linthresh=decade)
        axes.set_xlim(given.min() / 1.5 if doses.all() else -decade / 4, 1.5 * given.max())
    if is_log:
        axes.set_yscale("log")
        low, high = axes.set_ylim(bottom=max(axes.get_ylim()[0], values.min() / 3))
        axes.yaxis.set_minor_formatter("")
        if high < _FEW_DECADES * low:
            axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
