"""MMD² between a data set and a model, as a function of the parameters.

A `Problem` pairs a model with data and gives `Draws`, which are random numbers. An `Objective` adds
a kernel and the coordinates in which it acts. An `Evaluation` is an objective on some draws at one
point. Groups and their padding stay inside this package: what comes out is for the whole data set,
or has one entry for each individual.
"""

from .coordinates import (
    SHARPEST,
    UNWHITENED,
    adapted_coordinates,
    distance_from_data,
    median_coordinates,
    separation,
    standardised_difference,
)
from .evaluation import Evaluation, FreshDraws, Objective
from .extremes import Radii, cellwise_outliers, radii
from .kernel_choice import PILOT, KernelChoice
from .problem import FINAL_DRAWS, SCRAMBLES, Draws, Measurements, Problem
from .ranks import rank_misfit
from .scores import Variances, gradient_by_scramble, gradient_variances, losses, strata
from .simulated import Simulated

__all__ = [
    "FINAL_DRAWS",
    "PILOT",
    "SCRAMBLES",
    "SHARPEST",
    "UNWHITENED",
    "Draws",
    "Evaluation",
    "FreshDraws",
    "KernelChoice",
    "Measurements",
    "Objective",
    "Problem",
    "Radii",
    "Simulated",
    "Variances",
    "adapted_coordinates",
    "cellwise_outliers",
    "distance_from_data",
    "gradient_by_scramble",
    "gradient_variances",
    "losses",
    "median_coordinates",
    "radii",
    "rank_misfit",
    "separation",
    "standardised_difference",
    "strata",
]
