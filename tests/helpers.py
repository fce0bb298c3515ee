"""What tests of several folders share."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from mmdode_lib import SolverError
from mmdode_lib.engine import CPU, Options
from mmdode_lib.objective import Problem


def leaf(value):
    return torch.tensor(value, dtype=torch.float64, requires_grad=True)


def slope(model, times, name, value, gradient, **options):
    """The last observation of the first output, and its derivative in one parameter."""
    parameter = leaf(value)
    y = model.simulate(times, 1, params={name: parameter}, gradient=gradient, **options)[0, -1, 0]
    return y.item(), torch.autograd.grad(y, parameter)[0].item()


def shared(name):
    """A public data set that the repository does not hold."""
    path = Path(os.environ.get("MMDODE_DATA", "none"), name)
    if not path.is_file():
        pytest.skip(f"needs {name} in MMDODE_DATA")
    return path


def problem_of(model, data, rtol=1e-6, **start):
    return Problem(model, data, model.space.point(start), CPU, "auto", Options(rtol))


class LeastSquares:
    """½‖r(θ)‖² as a `method.Evaluation`. `residuals` gives r and its Jacobian, or None to fail."""

    resolution, jitter = 1e-6, 0.0

    def __init__(self, residuals, free, matrix_free=False):
        self.residuals, self.free, self.matrix_free = residuals, np.array(free, float), matrix_free
        if (found := residuals(self.free)) is None:
            raise SolverError("It cannot be solved here.")
        r, self.jacobian = found
        self.value, self.gradient, self.scales = r @ r / 2, r @ self.jacobian, np.ones(len(free))

    def at(self, free):
        return LeastSquares(self.residuals, free, self.matrix_free)

    __call__ = at  # with `adapt`, this makes it a `StochasticObjective` that has no noise

    def adapt(self, free):
        pass

    def metric(self, unbiased=False):
        return self.jacobian.T @ self.jacobian / 2

    def times_metric(self, vector, unbiased=False):
        return self.metric() @ vector

    def units(self, metric):
        return self.scales


def rosenbrock(theta):
    """Its minimum, of 0, is at (1, 1)."""
    a, b = theta
    return np.array([10 * (b - a * a), 1 - a]), np.array([[-20 * a, 10], [-1, 0]])
