"""MMD² between a data set and a model, as a function of the parameters.

A `Problem` pairs a model with data and gives `Draws`, which are random numbers. An `Objective` adds
a kernel, which is either summed over pairs or learned as features. An `Evaluation` is an objective
on some draws at one point. Groups and their padding stay inside this package: what comes out is for
the whole data set, or has one entry for each individual.
"""

from .coordinates import (
    adapted_coordinates,
    distance_from_data,
    median_coordinates,
    standardised_difference,
)
from .evaluation import Evaluation, Objective, Variances
from .inverse import unit_free_inverse
from .kernel_choice import Choice, KernelChoice, LearnedChoice
from .learned.check import LEAST_PVALUE, pvalue
from .learned.evaluation import LearnedEvaluation
from .learned.roughness import first_rough_time
from .learned.rounding import rounding_of
from .learned.sampling import Sampler, usual_draws, wanted_growth
from .learned.scatter import factor_of, first_sizes, scatter_at, with_scatter
from .learned.screening import Screen, Suspects
from .pairwise import FreshDraws, PairwiseEvaluation, PairwiseObjective
from .problem import FINAL_DRAWS, SCRAMBLES, Draws, Problem
from .simulated import Simulated

__all__ = [
    "FINAL_DRAWS",
    "LEAST_PVALUE",
    "SCRAMBLES",
    "Choice",
    "Draws",
    "Evaluation",
    "FreshDraws",
    "KernelChoice",
    "LearnedChoice",
    "LearnedEvaluation",
    "Objective",
    "PairwiseEvaluation",
    "PairwiseObjective",
    "Problem",
    "Sampler",
    "Screen",
    "Simulated",
    "Suspects",
    "Variances",
    "adapted_coordinates",
    "distance_from_data",
    "factor_of",
    "first_rough_time",
    "first_sizes",
    "median_coordinates",
    "pvalue",
    "rounding_of",
    "scatter_at",
    "standardised_difference",
    "unit_free_inverse",
    "usual_draws",
    "wanted_growth",
    "with_scatter",
]
