"""What a user gets from a fit: the result, its summary, its plots and its file."""

from .comparison import compare
from .fit import Fit, load
from .history import History

__all__ = ["Fit", "History", "compare", "load"]
