"""How far an estimate can be trusted. Nothing here moves one."""

from .assessment import Lazy, assess, solver_suffices
from .diagnostics import FAR, REJECTED, Diagnostics
from .intervals import NOT_IDENTIFIABLE, POORLY_DETERMINED, Estimate, estimate
from .resampling import Refits, bootstrap, goodness_of_fit
from .sandwich import Linearisation, linearise, rejects_gradient, with_intervals
from .solver_check import NEGLIGIBLE

__all__ = [
    "FAR",
    "NEGLIGIBLE",
    "NOT_IDENTIFIABLE",
    "POORLY_DETERMINED",
    "REJECTED",
    "Diagnostics",
    "Estimate",
    "Lazy",
    "Linearisation",
    "Refits",
    "assess",
    "bootstrap",
    "estimate",
    "goodness_of_fit",
    "linearise",
    "rejects_gradient",
    "solver_suffices",
    "with_intervals",
]
