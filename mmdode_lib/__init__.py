"""Fit ODE and SDE models to populations of trajectories or snapshots by minimum MMD.

The modules at this level are the method, after Papandreou (2019). Read them in this order:

* `kernels` and `mmd`: kernels, and the estimators of MMD² (chapter 1, and equation 2.5);
* `model`, `equations`, `parameters`, `draws` and `models`: the population model (1.1);
* `simulator`: any other model; `population`, the base of both; `study`, either under data's designs;
* `gradients`: forward sensitivities (2.12), and the adjoint, which is Algorithm 3;
* `algorithms`: Algorithms 1, 2 and 4;
* `fitting`: `fit`, which puts them together.

The folders make that fast, automatic and convenient. ``docs/architecture.md`` is their map.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from . import algorithms, kernels, models
from .algorithms import *  # noqa: F403  (so that a new algorithm is public at once)
from .data import Data
from .equations import Route
from .errors import SolverError, TooLarge
from .fitting import Interrupted, fit
from .kernels import *  # noqa: F403  (and a new kernel)
from .method import Method
from .mmd import mmd2, two_sample_test
from .model import Model
from .parameters import Between, Covariance, Positive, Real, Simplex
from .results import Fit, compare, load
from .simulator import Simulator

if TYPE_CHECKING:
    from .data import datasets
    from .results import plots

__all__ = ["Between", "Covariance", "Model", "Positive", "Real", "Simplex", "Simulator", "models"]
__all__ += ["Route", "Data", "datasets", "mmd2", "two_sample_test", "SolverError", "TooLarge"]
__all__ += ["Fit", "Interrupted", "Method", "compare", "fit", "load", "plots"]
__all__ += algorithms.__all__
__all__ += kernels.__all__
_SLOW_TO_IMPORT = {"datasets": ".data.datasets", "plots": ".results.plots"}


def __getattr__(name: str) -> ModuleType:
    if name in _SLOW_TO_IMPORT:
        return import_module(_SLOW_TO_IMPORT[name], __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
