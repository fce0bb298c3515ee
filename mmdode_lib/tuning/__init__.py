"""The methods that need no settings: one for a few parameters, and one for networks."""

from ..method import Method
from ..parameters import Space
from .default import TuningFree
from .networks import NetworkTraining
from .refit import refit
from .search import scattered

__all__ = ["NetworkTraining", "TuningFree", "default_method", "refit", "scattered"]


def default_method(space: Space) -> Method:
    return NetworkTraining() if space.weights.any() else TuningFree()
