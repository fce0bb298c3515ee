"""Fit ODE models to populations of trajectories or snapshots by minimum MMD."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import models
from .data import Data
from .errors import SolverError, TooLarge
from .fitting import Interrupted, fit
from .kernels import (
    Energy,
    Gaussian,
    InverseMultiquadric,
    Kernel,
    Matern,
    Polynomial,
    median_lengthscale,
)
from .methods import SGD, Adam, NaturalSGD
from .mmd import mmd2, two_sample_test
from .model import Model
from .parameters import Between, Covariance, Positive, Real
from .result import Fit, load

if TYPE_CHECKING:
    from . import datasets, plots

__all__ = [
    "SGD", "Adam", "Between", "Covariance", "Data", "Energy", "Fit", "Gaussian", "Interrupted",
    "InverseMultiquadric", "Kernel", "Matern", "Model", "NaturalSGD", "Polynomial", "Positive",
    "Real", "SolverError", "TooLarge", "datasets", "fit", "load", "median_lengthscale", "mmd2",
    "models", "plots", "two_sample_test",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in ("datasets", "plots"):  # these import pandas and matplotlib, which is slow
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
