"""Fits of models with classes, counts and events, to data that the library did not simulate."""

import numpy as np
import pytest
import torch
from helpers import problem_of
from pytest import approx
from scipy import special

import mmdode_lib as md
from benchmarks.zoo import abrupt
from benchmarks.zoo.bounds import bound
from benchmarks.zoo.catalogue import ABRUPT, ABRUPT_HELD_OUT
from mmdode_lib.objective import KernelChoice
from mmdode_lib.tuning.labels import relabelled

FAR = 4  # standard errors


def assert_near(fit, truth):
    table = fit.summary().table.loc[list(truth)]
    assert fit.converged and fit.rivals.empty
    assert (abs(table.estimate - list(truth.values())) < FAR * table.stderr).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ABRUPT | ABRUPT_HELD_OUT)
def test_the_default_fit_finds_the_truth(name):
    study = (ABRUPT | ABRUPT_HELD_OUT)[name]
    fit = study.fit(0)
    assert_near(fit, study.kind().truth)
    assert len(fit.outliers) <= 1
    if "class" in name:
        errors = np.array([fit.stderr[k] / fit.params[k] for k in fit.params])
        assert errors == approx(bound(study), rel=0.3)


def test_differences_give_the_gradient_and_metric_of_a_closed_form():
    """For y ~ Bernoulli(w) and data whose mean is m, MMD² = 2 (1 − k(0, 1)) (w − m)²."""
    model = md.Model(
        lambda t, x, p: 0, lambda p, draw: draw.bernoulli(p.w), {"w": md.Between(0.3, 0, 1)}
    )
    problem = problem_of(model, md.Data.snapshots({1: [0] * 40 + [1] * 60}))
    rng, contrast, slope = np.random.default_rng(0), 2 * (1 - np.exp(-0.5)), 0.3 * 0.7
    objective = KernelChoice(md.Gaussian(1.0)).objective(problem, problem.start, rng)
    found = objective.evaluate(problem.final_draws(rng), problem.start)
    assert found.gradient == approx(2 * contrast * (0.3 - 0.6) * slope, rel=0.05)
    assert found.metric(unbiased=True).item() == approx(contrast * slope**2, rel=0.1)


@pytest.mark.parametrize(
    ("kind", "point", "twin"),
    [
        (
            abrupt.two_classes,
            {"fast": 0.25, "slow": 1.5, "weight": 0.6},
            {"fast": 1.5, "slow": 0.25, "weight": 0.4},
        ),
        (
            abrupt.slow_minority,
            {"k": 0.04, "ratio": 8, "weight": 0.9},
            {"k": 0.32, "ratio": 0.125, "weight": 0.1},
        ),
    ],
)
def test_swapped_classes_get_the_labels_of_the_start(kind, point, twin):
    model = kind().model
    problem = problem_of(model, md.Data.snapshots({1: [0.1, 0.5]}))
    for each in point, twin:
        found = relabelled(problem, model.space.point(each))
        assert found.theta == approx(model.space.point(twin).theta, rel=1e-5)


def test_classes_that_cannot_be_exchanged_stay():
    model = md.Model(
        lambda t, x, p: -x,
        lambda p, draw: draw.choice([p.a, draw.normal(p.b, 1)], [p.w, 1 - p.w]),
        {"a": md.Positive(1), "b": md.Positive(5), "w": md.Between(0.5, 0, 1)},
    )
    problem = problem_of(model, md.Data.snapshots({1: [0.1, 0.5]}))
    point = model.space.point({"a": 5, "b": 1})
    assert relabelled(problem, point) is point


@pytest.mark.slow
def test_three_classes_keep_their_labels_from_any_start():
    rng = np.random.default_rng(1)
    rates = rng.choice([0.1, 0.5, 2], (600, 1), p=[0.5, 0.2, 0.3]) * rng.lognormal(
        0, 0.15, (600, 1)
    )
    times = np.array([0.3, 1, 3])
    y = rng.normal(np.exp(-rates * times), 0.03).round(3)
    model = md.Model(
        lambda t, x, p: -p.own * x,
        lambda p, draw: 1,
        {
            "k": md.Positive([0.2, 1, 4]),
            "w": md.Simplex([0.33, 0.33, 0.33]),
            "spread": md.Positive(0.3),
            "noise": md.Positive(0.06),
        },
        effects=lambda p, draw: {"own": draw.lognormal(draw.choice(p.k, p.w), p.spread)},
        observe=lambda t, x, p, draw: draw.normal(x, p.noise),
    )
    fit = md.fit(model, md.Data.trajectories(y, times), starts=12)
    assert_near(fit, {"k[0]": 0.1, "k[1]": 0.5, "k[2]": 2, "w[0]": 0.5, "w[1]": 0.2, "w[2]": 0.3})
    assert fit.stderr["w"] == approx(
        np.sqrt(fit.params["w"] * (1 - fit.params["w"]) / 600), rel=0.2
    )


@pytest.mark.slow
def test_a_weight_may_depend_on_a_covariate():
    rng, doses = np.random.default_rng(2), [0, 1, 2, 3]
    responds = {dose: rng.random(400) < special.expit(dose - 2) for dose in doses}
    cells = [(1, rng.normal(3 * responds[d], 0.5).round(2), {"dose": d}) for d in doses]
    model = md.Model(
        lambda t, x, p: p.rate * p.responds,
        lambda p, draw: draw.normal(0, p.noise),
        {"a": md.Real(-1), "b": md.Real(0.5), "rate": md.Positive(6), "noise": md.Positive(1)},
        effects=lambda p, draw: {"responds": draw.bernoulli(torch.sigmoid(p.a + p.b * p.dose))},
    )
    assert_near(md.fit(model, md.Data.snapshots(cells)), {"a": -2, "b": 1, "rate": 3, "noise": 0.5})


@pytest.mark.slow
def test_a_threshold_in_observe_is_as_precise_as_probit_regression():
    rng, times = np.random.default_rng(3), np.array([1.0, 2, 3, 4])
    data = md.Data.snapshots({t: 1.0 * (rng.normal(0.8 * t, 1, 500) > 2) for t in times})
    model = md.Model(
        lambda t, x, p: p.rate,
        lambda p, draw: 0,
        {"rate": md.Positive(0.4), "limit": md.Positive(4)},
        observe=lambda t, x, p, draw: 1.0 * (draw.normal(x) > p.limit),
    )
    fit, z = md.fit(model, data), 0.8 * times - 2
    slopes = np.array([times, -np.ones(4)]) * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    information = 500 * slopes / (special.ndtr(z) * special.ndtr(-z)) @ slopes.T
    assert_near(fit, {"rate": 0.8, "limit": 2})
    assert [*fit.stderr.values()] == approx(np.sqrt(np.diag(np.linalg.inv(information))), rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"kernel": md.Gaussian(0.15)}, {"method": md.Adam(0.03, 600, 200), "gradient": "adjoint"}],
)
def test_other_kernels_and_methods_fit_a_weight(options):
    study, start = ABRUPT["two classes"], {"fast": 1, "slow": 0.4, "weight": 0.6}
    fit = md.fit(study.kind().model, study.data(0), start=start, **options)
    assert_near(fit, {"fast": 2, "slow": 0.2, "weight": 0.3})


@pytest.mark.slow
def test_a_wrong_model_of_many_cells_keeps_its_precision():
    """Its MMD² then jitters by far more than a standard error changes it."""
    rng, times = np.random.default_rng(0), (0.5, 1, 2, 4)
    cells = {t: 1 - np.exp(-t * rng.choice([2, 0.2], 10_000, p=[0.3, 0.7])) for t in times}
    data = md.Data.snapshots(
        {
            t: y + rng.laplace(0.03 * (-1) ** i, 0.05, len(y))
            for i, (t, y) in enumerate(cells.items())
        }
    )
    fit = md.fit(abrupt.two_classes().model, data, start={"fast": 1, "slow": 0.4, "weight": 0.6})
    assert fit.converged and fit.pvalue <= 0.001
    assert all(fit.stderr[name] < 0.05 * fit.params[name] for name in ("fast", "slow", "weight"))


@pytest.mark.slow
def test_two_classes_fitted_to_one_leave_only_the_weight_open():
    times = np.array([0.5, 1, 2, 4, 6])
    y = np.random.default_rng(0).normal(10 * np.exp(-0.3 * times), 0.3, (300, 5)).round(2)
    model = md.Model(
        lambda t, x, p: -p.own * x,
        lambda p, draw: 10,
        {"k": md.Positive([0.15, 0.6]), "w": md.Simplex([0.5, 0.5]), "noise": md.Positive(0.6)},
        effects=lambda p, draw: {"own": draw.choice(p.k, p.w)},
        observe=lambda t, x, p, draw: draw.normal(x, p.noise),
    )
    table = md.fit(model, md.Data.trajectories(y, times)).summary().table
    assert "poorly determined" in set(table.note[["w[0]", "w[1]"]])
    assert 0.27 < table.low["noise"] < table.high["noise"] < 0.33


def test_the_density_plot_draws_both_modes():
    study = ABRUPT["two classes"]
    fit = md.fit(study.kind().model, study.data(0), method=md.SGD(1e-9, 1, 10))
    figure = fit.plot("density", times=[2])
    (axes,) = figure.axes
    y, height = axes.lines[0].get_data()
    assert axes.get_title() == "t = 2"
    assert np.trapezoid(height, y) == approx(1, abs=0.01)
    assert np.trapezoid(height * (y > 0.7), y) == approx(0.3, abs=0.01)
    assert len(fit.plot("density").axes) == 4
