"""The fast machinery: a compiler, integrators, sums over pairs, and threads.

The rest of the library uses only the names below, and nothing here imports from it but the errors.
`interface` says what a simulator offers, and is the place to start.
"""

from .interface import (
    TIGHTEST,
    Batch,
    CovariateLayout,
    Designs,
    Normals,
    Options,
    Pullback,
    Simulator,
)
from .native import jit
from .normals import random_normals, sobol_normals
from .pairs import ZERO_DISTANCE, WeightedRows, pair_sums
from .simulator import obstacle, ode_simulator
from .torch_state import CPU, float64_device

__all__ = [
    "CPU",
    "TIGHTEST",
    "ZERO_DISTANCE",
    "Batch",
    "CovariateLayout",
    "Designs",
    "Normals",
    "Options",
    "Pullback",
    "Simulator",
    "WeightedRows",
    "float64_device",
    "jit",
    "obstacle",
    "ode_simulator",
    "pair_sums",
    "random_normals",
    "sobol_normals",
]
