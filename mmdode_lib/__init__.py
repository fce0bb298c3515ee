from . import models
from .errors import SolverError, TooLarge
from .model import Model
from .parameters import Between, Covariance, Positive, Real
