"""The order of convergence of both integrators, at fixed steps."""

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import solve_ivp

from mmdode_lib.engine.compiler.graph import Graph, ancestors, evaluate
from mmdode_lib.engine.solver import steppers


def field(t, x):
    return [x[1] * (1 + t), t * t - x[0] * x[0] * x[1] - x[0]]


def one_step(stepper):
    """A function from t, h and the state to the new state and its estimated error."""
    graph = Graph()
    t, h, x = graph.leaf("t"), graph.leaf("h"), graph.leaves("x", 2)
    step = stepper(field, t, h, x)
    order = ancestors(step.state + step.error)

    def take(*numbers):
        values = evaluate(order, dict(zip([t, h, *x], numbers, strict=True)))
        return np.array([[values[node] for node in part] for part in (step.state, step.error)])

    return take


@pytest.mark.parametrize(("stepper", "order"), [(steppers.explicit, 5), (steppers.implicit, 4)])
def test_the_error_falls_with_the_order_and_so_does_its_estimate(stepper, order):
    take, start = one_step(stepper), np.array([1.0, 0.5])
    exact = solve_ivp(field, (0, 1), start, "DOP853", rtol=1e-13, atol=1e-14).y[:, -1]
    errors, estimates = [], []
    for steps in 40, 80:
        x = start
        for i in range(steps):
            x = take(i / steps, 1 / steps, *x)[0]
        errors.append(np.linalg.norm(x - exact))
        estimates.append(np.linalg.norm(take(0.3, 1 / steps, *start)[1]))
    assert np.log2(errors[0] / errors[1]) == approx(order, abs=0.4)
    assert np.log2(estimates[0] / estimates[1]) == approx(
        order, abs=0.2
    )  # of one step, an order lower
