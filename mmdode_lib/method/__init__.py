"""What every way to a minimum has in common: its interface, its record, and its linear algebra."""

from .base import Method, Minimum, Request
from .conditions import fitting_conditions
from .interface import Evaluation, StochasticObjective
from .progress import Progress, Record, Run, best_of
from .spectrum import Spectrum, capped, lanczos, metric_spectrum
from .workers import in_parallel

__all__ = [
    "Evaluation",
    "Method",
    "Minimum",
    "Progress",
    "Record",
    "Request",
    "Run",
    "Spectrum",
    "StochasticObjective",
    "best_of",
    "capped",
    "fitting_conditions",
    "in_parallel",
    "lanczos",
    "metric_spectrum",
]
