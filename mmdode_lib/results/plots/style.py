"""One style for all figures, with colours that colour-blind readers can tell apart."""

from functools import partial
from importlib import import_module
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = BLUE, ORANGE, GREEN, PINK, YELLOW = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
GREY = "0.55"
_MOST_DOTS = 3000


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


def name_axes(axes: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Names come from the user, so a dollar sign in one is not mathematics."""
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.set_title(title, parse_math=False, fontsize="medium")


def dots(
    axes: Axes, x: np.ndarray, y: np.ndarray, colour: str, alpha: float, **options: Any
) -> None:
    """Single values, or a sample of them if they are many."""
    some, size = (
        np.random.default_rng(0).permutation(len(x))[:_MOST_DOTS],
        3.5 if len(x) < 300 else 1.8,
    )
    axes.plot(
        x[some], y[some], "o", ms=size, mew=0, color=colour, alpha=alpha, zorder=1.5, **options
    )


def mark_aside(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Values that the fit set aside. One that is off the scale is drawn at its edge."""
    if len(x):
        limits = axes.set_ylim(axes.get_ylim())
        axes.plot(x, y.clip(*limits), "x", ms=4, color="black", clip_on=False, label="set aside")


def with_legend(figure: Figure) -> Figure:
    found: dict[str, Any] = {}
    for axes in figure.axes:
        found.update(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
    if found:
        figure.legend(
            list(found.values()),
            list(found),
            loc="outside upper center",
            ncols=max(1, int(figure.get_figwidth() / (0.6 + 0.065 * max(map(len, found))))),
            frameon=False,
        )
    return figure
