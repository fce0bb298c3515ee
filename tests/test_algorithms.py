"""Algorithms 1, 2 and 4 on known functions, against PyTorch's optimisers and closed forms."""

import numpy as np
import pytest
import torch
from helpers import LeastSquares, rosenbrock
from pytest import approx

import mmdode_lib as md

START = [-1.2, 1.0]


def iterates(method, objective):
    seen = []
    estimate = method.descend(objective, objective.free, lambda step: seen.append(step.free))
    return np.array(seen), estimate


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (md.Adam(0.05, 50, 2, (0.8, 0.99)), lambda p: torch.optim.Adam(p, 0.05, (0.8, 0.99))),
        (md.SGD(1e-3, 50, 2), lambda p: torch.optim.SGD(p, 1e-3)),
        (md.SGD(1e-3, 50, 2, momentum=0.9), lambda p: torch.optim.SGD(p, 1e-3, momentum=0.9)),
    ],
)
def test_the_iterates_are_pytorchs(ours, theirs):
    theta = torch.tensor(START, dtype=torch.float64, requires_grad=True)
    optimiser, expected = theirs([theta]), [START]
    for _ in range(50):
        optimiser.zero_grad()
        (50 * (theta[1] - theta[0] ** 2) ** 2 + (1 - theta[0]) ** 2 / 2).backward()
        optimiser.step()
        expected.append(theta.tolist())
    seen, estimate = iterates(ours, LeastSquares(rosenbrock, START))
    assert seen == approx(np.array(expected[:-1]), rel=1e-10)
    assert estimate == approx(np.mean(expected[-10:], 0), rel=1e-10)


@pytest.mark.parametrize("matrix_free", [False, True])
def test_a_natural_step_of_one_half_solves_a_linear_problem(matrix_free):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(20, 6)) * np.geomspace(1, 30, 6), rng.normal(size=20)
    objective = LeastSquares(lambda theta: (a @ theta - b, a), np.zeros(6), matrix_free)
    _, estimate = iterates(md.NaturalSGD(0.5, 1, 2, damping=0, max_step=None), objective)
    assert estimate == approx(np.linalg.lstsq(a, b)[0], rel=1e-6)
    _, estimate = iterates(md.NaturalSGD(0.5, 1, 2, max_step=0.001), objective)
    assert abs(estimate).max() == approx(0.001)


def test_a_step_to_where_nothing_can_be_solved_is_halved():
    objective = LeastSquares(lambda t: (t - 1, np.eye(1)) if t[0] < 1.3 else None, [0.0])
    assert iterates(md.SGD(4.0, 2, 2), objective)[0].ravel().tolist() == [0, 1]


def test_a_new_optimiser_is_one_rule(decay):
    class SignDescent(md.StochasticDescent):
        def updater(self):
            return lambda evaluation, size: -size * np.sign(evaluation.gradient)

    model, y, times = decay
    fit = md.fit(model, md.Data.trajectories(y, times), method=SignDescent(0.01, 300, 100))
    assert fit.params == approx({"k": 0.5, "x0": 2.0}, rel=0.05)
    assert "SignDescent(step_size=0.01" in fit.summary()


def test_a_method_of_any_other_kind_gets_starts_and_intervals(decay):
    from scipy.optimize import minimize

    class QuasiNewton(md.Method):
        def improve(self, run, problem, choice, rng):
            objective = choice.objective(problem, run.start, rng)
            first = objective.evaluate(problem.final_draws(rng), run.start)

            def value_and_gradient(free):
                evaluation = first.at(free)
                return evaluation.value, evaluation.gradient

            run.point = run.start.moved(minimize(value_and_gradient, first.free, jac=True).x)

    model, y, times = decay
    fit = md.fit(model, md.Data.trajectories(y, times), method=QuasiNewton(), starts=2)
    assert len(fit.starts) == 2 and abs(fit.params["k"] - 0.5) < 4 * fit.stderr["k"] < 0.04
