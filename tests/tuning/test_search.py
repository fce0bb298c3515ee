"""The search and the rule for outliers, each without the rest of a fit."""

import numpy as np
import pytest
from helpers import problem_of
from pytest import approx

import mmdode_lib as md
from mmdode_lib.method import Progress, Request, fitting_conditions
from mmdode_lib.objective import KernelChoice
from mmdode_lib.tuning.outliers import without_outliers
from mmdode_lib.tuning.search import search


def test_the_search_finds_the_basin_of_a_frequency():
    """At the start, the model is several turns out of phase by the last time."""
    rng, times = np.random.default_rng(0), np.linspace(0.5, 20, 40)
    y = np.outer(rng.lognormal(0, 0.1, 100), np.cos(2 * times))
    model = md.Model(
        lambda t, x, p: (p.w * x[1], -p.w * x[0]),
        lambda p, draw: (draw.lognormal(1, 0.1), 0),
        {"w": md.Positive(1.0)},
        observe=lambda t, x, p, draw: x[0],
    )
    problem = problem_of(model, md.Data.trajectories(y, times))
    with fitting_conditions():
        (run,) = search(problem, Request(problem, None, None, rng, 1, Progress()))
    assert run.point.theta == approx([2], rel=0.01)


@pytest.mark.parametrize(("junk", "set_aside"), [(0, 0), (20, 20), (150, 0)])
def test_a_minority_far_outside_is_set_aside_but_a_majority_is_not(junk, set_aside):
    rng = np.random.default_rng(0)
    y = rng.normal(size=(200, 1, 3)) + 50 * (np.arange(200) < junk)[:, None, None]
    model = md.Model(
        lambda t, x, p: 0 * x, lambda p, draw: draw.normal(p.m, 1, 3), {"m": md.Real(0)}
    )
    problem = problem_of(model, md.Data.trajectories(y, [0]))
    objective = KernelChoice(md.Gaussian(1.0)).objective(problem, problem.start, rng)
    counted = without_outliers(objective, problem.final_draws(rng).simulate(problem.start)).counted
    assert np.flatnonzero(~counted).tolist() == list(range(set_aside))
