"""The fast machinery: a compiler, integrators, sums over pairs, and threads.

The rest of the library uses only the names below, and nothing here imports from it but the errors.
`interface` says what a simulator offers, and is the place to start.
"""

from .black_box import BlackBox
from .interface import (
    BOLUS,
    CLOCK_ORIGIN,
    MODELLED,
    PLAIN_DOSE,
    TIGHTEST,
    UNSTATED,
    Batch,
    CovariateLayout,
    Designs,
    Dose,
    Normals,
    Options,
    Pullback,
    Simulator,
    Table,
)
from .native import jit
from .normals import random_normals, sobol_normals
from .pairs import ZERO_DISTANCE, WeightedRows, pair_sums
from .simulator import obstacle, ode_simulator
from .special import count_quantile, gamma_quantile
from .torch_state import CPU, float64_device

__all__ = [
    "BOLUS",
    "CLOCK_ORIGIN",
    "CPU",
    "MODELLED",
    "PLAIN_DOSE",
    "TIGHTEST",
    "UNSTATED",
    "ZERO_DISTANCE",
    "Batch",
    "BlackBox",
    "CovariateLayout",
    "Designs",
    "Dose",
    "Normals",
    "Options",
    "Pullback",
    "Simulator",
    "Table",
    "WeightedRows",
    "count_quantile",
    "float64_device",
    "gamma_quantile",
    "jit",
    "obstacle",
    "ode_simulator",
    "pair_sums",
    "random_normals",
    "sobol_normals",
]
