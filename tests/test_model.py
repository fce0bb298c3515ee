"""Draws, parameters, and messages about a model that is written wrongly."""

import numpy as np
import pytest
import torch
from pytest import approx
from scipy import stats

import mmdode_lib as md
from mmdode_lib.parameters import Point, Space


def sample(function, declared=None, n=5000, **options):
    return md.Model(lambda t, x, p: 0 * x, function, declared or {}).simulate(
        [0], n, seed=0, **options
    )[:, 0]


@pytest.mark.parametrize(
    ("function", "law"),
    [
        (lambda p, draw: draw.normal(1, 2), stats.norm(1, 2)),
        (lambda p, draw: draw.lognormal(3, 0.5), stats.lognorm(0.5, scale=3)),
        (lambda p, draw: draw.uniform(-1, 3), stats.uniform(-1, 4)),
        (lambda p, draw: draw.truncated_normal(1, 0.5, low=0), stats.truncnorm(-2, np.inf, 1, 0.5)),
        (lambda p, draw: draw.truncated_normal(0, 1, 9, 10), stats.truncnorm(9, 10)),
    ],
)
def test_draws_follow_their_laws(function, law):
    assert stats.kstest(sample(function)[:, 0], law.cdf).pvalue > 1e-3


def test_correlated_draws_have_their_covariance():
    cov = np.array([[1.0, 0.6, -0.2], [0.6, 2.0, 0.1], [-0.2, 0.1, 0.5]])
    y = sample(
        lambda p, draw: draw.multivariate_normal([1, 2, 3], p.cov),
        {"cov": md.Covariance(cov)},
        40_000,
    )
    assert np.cov(y.T) == approx(cov, abs=4 * 2 * np.sqrt(2 / 40_000))


def test_choice_resamples_whole_rows_evenly():
    y = sample(lambda p, draw: draw.choice([[3, 30], [1, 10], [2, 20]])).numpy()
    assert (y[:, 1] == 10 * y[:, 0]).all()
    assert stats.chisquare(np.unique(y[:, 0], return_counts=True)[1]).pvalue > 1e-3


def test_draws_are_differentiable_in_their_arguments(gradient):
    def initial(p, draw):
        a = p.a
        return (
            draw.truncated_normal(a[0], a[1], low=a[2]), draw.uniform(a[2], a[0]), draw.lognormal(a[0], a[1]),
            draw.multivariate_normal(a[:2], torch.outer(a[:2], a[:2]) + torch.eye(2)),
        )  # fmt: skip

    def run(a):
        return sample(initial, {"a": np.ones(3)}, 3, params={"a": a}, gradient=gradient)

    assert torch.autograd.gradcheck(
        run, torch.tensor([1.0, 0.5, 0.2], dtype=torch.float64, requires_grad=True)
    )


def test_noise_is_fresh_at_each_time_and_effects_are_not():
    model = md.Model(
        lambda t, x, p: 0, lambda p, draw: 0, {}, effects=lambda p, draw: {"own": draw.normal()},
        observe=lambda t, x, p, draw: (p.own, draw.normal()),
    )  # fmt: skip
    y = model.simulate([1, 1], 4000, seed=0).numpy()
    assert (y[:, 0, 0] == y[:, 1, 0]).all()
    assert abs(np.corrcoef(y[:, 0, 1], y[:, 1, 1])[0, 1]) < 4 / np.sqrt(4000)


def test_constraints_round_trip_with_the_right_slopes():
    space = Space({
        "a": md.Positive([1.0, 2.0]), "b": md.Between(0.3, -1, 2), "c": 7.0, "d": md.Real(-2.0),
        "e": md.Covariance([[2.0, 0.3], [0.3, 0.5]]),
    })  # fmt: skip
    theta = space.flatten(space.gather(None))
    point, steps = Point(space, theta, space.to_free(theta)), 1e-6 * np.eye(space.free_size)
    assert point.theta == approx(theta)
    slopes = (
        np.array(
            [point.moved(point.free + h).theta - point.moved(point.free - h).theta for h in steps]
        )
        / 2e-6
    )
    assert point.push(np.eye(space.free_size)) == approx(slopes, abs=1e-8)
    assert point.pull(np.eye(space.size)) == approx(slopes.T, abs=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: md.Positive(0), "between 0.0 and inf"),
        (lambda: md.Between(3, 0, 1), "between 0.0 and 1.0"),
        (lambda: md.Covariance([[1, 2], [2, 1]]), "positive definite"),
        (
            lambda: md.Model(lambda t, x, p: (1, 2), lambda p, d: 0, {}).simulate([1], 1),
            "2 values.*1 states",
        ),
        (
            lambda: md.Model(lambda t, x, p: p.rat, lambda p, d: 0, {"rate": 1}).simulate([1], 1),
            "mean 'rate'",
        ),
        (
            lambda: md.models.schnakenberg().simulate([1], 1, params={"theta5": 1}),
            "no parameter 'theta5'",
        ),
        (lambda: md.models.schnakenberg().simulate([-1], 1), "before the model's t0"),
        (lambda: md.models.schnakenberg().simulate([1], 0), "n must be"),
        (lambda: md.models.schnakenberg().simulate([1], 1, gradient="back"), "'adjoint'"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        (lambda p, draw: draw.truncated_normal(0, 1, low=2, high=1), "low < high"),
        (lambda p, draw: draw.multivariate_normal(np.zeros((2, 2)), np.eye(2)), "or a vector"),
        (lambda p, draw: md.Between(0.5, [0, 0], [1, 2]), "one start for each"),
    ],
)
def test_arguments_that_do_not_fit_together_are_refused(initial, message):
    with pytest.raises(ValueError, match=message):
        md.Model(lambda t, x, p: 0 * x, initial, {}).simulate([0], 1)
