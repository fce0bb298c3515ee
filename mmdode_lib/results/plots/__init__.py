"""Figures. `Fit.plot` draws the kinds that need a fit."""

from .densities import density
from .predictive import bands, witness
from .progress import starts, trace, trajectories
from .style import BLUE, COLOURS, GREEN, ORANGE, PINK, YELLOW, panels

__all__ = ["BLUE", "COLOURS", "GREEN", "ORANGE", "PINK", "YELLOW", "panels"]
__all__ += ["bands", "density", "starts", "trace", "trajectories", "witness"]
