"""The search, without the rest of a fit."""

import numpy as np
from helpers import problem_of
from pytest import approx

import mmdode_lib as md
from mmdode_lib.method import Progress, Request, fitting_conditions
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
