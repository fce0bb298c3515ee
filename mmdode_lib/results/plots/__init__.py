"""Figures. `Fit.plot` draws the kinds that need a fit."""

from .densities import density
from .personal import individuals, residuals
from .predictive import bands
from .progress import starts, trace, trajectories
from .style import BLUE, COLOURS, GREEN, ORANGE, PINK, YELLOW, panels
from .witnesses import witness

__all__ = ["BLUE", "COLOURS", "GREEN", "ORANGE", "PINK", "YELLOW", "panels"]
__all__ += [
    "bands",
    "density",
    "individuals",
    "residuals",
    "starts",
    "trace",
    "trajectories",
    "witness",
]
