"""Individual estimates, residuals, simulated studies and their plots, against closed forms."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import problem_of
from pytest import approx
from scipy import stats

import mmdode_lib as md
from benchmarks.zoo import abrupt
from benchmarks.zoo.studies import Study
from mmdode_lib.checks import Fitted
from mmdode_lib.results.plots import layout

NONE = np.empty(0, int)


def at_start(model, data, wrong=NONE):
    problem = problem_of(model, data)
    return Fitted(problem, problem.start, wrong, NONE)


def lines(noise=0.5, **options):
    """y = a + b t + noise, with a ~ N(5, 1) and b ~ N(2, 0.5²), all on the scale of logs."""
    return md.Model(
        lambda t, x, p: p.b,
        lambda p, draw: p.a,
        {"level": md.Real(5), "noise": md.Positive(noise)},
        effects=lambda p, draw: {"a": draw.normal(p.level, 1), "b": draw.normal(2, 0.5)},
        observe=lambda t, x, p, draw: draw.normal(x, p.noise).exp(),
        **options,
    )


def own_times(n, count, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    t, effects = np.sort(rng.uniform(0, 3, (n, count))), rng.normal([5, 2], [1, 0.5], (n, 2))
    logs = rng.normal(effects[:, :1] + effects[:, 1:] * t, noise)
    table = pd.DataFrame(
        {"id": np.arange(t.size) // count, "t": t.ravel(), "y": np.exp(logs).ravel()}
    )
    return (
        md.Data.long(
            table.assign(arm=table.id % 2), id="id", time="t", values="y", covariates="arm"
        ),
        t,
        logs,
    )


def exact_law(t, logs, scatter):
    """The mean and the spread of (a, b), given each individual's `logs`."""
    design = np.stack([np.ones(t.shape), t], 2)
    weighted = design.mT @ np.linalg.inv(scatter)
    covariance = np.linalg.inv(np.diag([1, 4]) + weighted @ design)
    mean = np.matvec(covariance, [5, 8] + np.matvec(weighted, logs))
    return mean, np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))


@pytest.mark.parametrize(("count", "noise"), [(1, 0.5), (4, 0.5), (30, 0.5), (5, 0.01)])
def test_individual_estimates_are_those_of_the_linear_mixed_model(count, noise):
    data, t, logs = own_times(60, count, noise)
    found = at_start(lines(noise), data).personal
    mean, spread = exact_law(t, logs, noise**2 * np.eye(count))
    estimates = np.column_stack([found.effects["a"], found.effects["b"]])
    assert np.sqrt(np.mean(((estimates - mean) / spread) ** 2)) < 0.35
    assert np.log(found.values) == approx(
        (estimates[:, :1] + estimates[:, 1:] * t).ravel(), rel=1e-5
    )


def test_the_correlated_noise_of_an_sde_is_allowed_for():
    rng, t = np.random.default_rng(0), np.tile(np.linspace(0.2, 3, 15), (80, 1))
    scatter = 0.7**2 * np.minimum.outer(t[0], t[0]) + 0.05**2 * np.eye(15)
    logs = (
        rng.normal(5, 1, (80, 1))
        + rng.normal(2, 0.5, (80, 1)) * t
        + rng.multivariate_normal(0 * t[0], scatter, 80)
    )
    data = md.Data.trajectories(np.exp(logs), t[0])
    found = at_start(lines(0.05, diffusion=lambda t, x, p: 0.7), data).personal.effects
    mean, spread = exact_law(t, logs, scatter)
    assert np.sqrt(np.mean(((np.column_stack([*found.values()]) - mean) / spread) ** 2)) < 0.6


def test_a_value_that_was_set_aside_is_no_evidence():
    data, t, logs = own_times(10, 6, 0.1)
    spoilt = data.with_values(data.values.ravel() * np.where(np.arange(60) == 2, 100, 1))
    checks = at_start(lines(0.1), spoilt, np.array([2]))
    found, npde = checks.personal.effects["a"][0], checks.median_and_npde[:6, 1]
    assert npde[2] > 2.8 and abs(np.delete(npde, 2)).max() < 2.8
    mean, spread = exact_law(np.delete(t, 2, 1), np.delete(logs, 2, 1), 0.01 * np.eye(5))
    assert found == approx(mean[0, 0], abs=spread[0, 0])


@pytest.mark.parametrize("design", ["snapshots", "grid"])
def test_individuals_are_put_in_their_class(design):
    rng, times = np.random.default_rng(0), np.array([0.5, 1, 2, 4])
    rate = np.where(rng.random((400, 1)) < 0.3, 2, 0.2) * rng.lognormal(0, 0.2, (400, 1))
    y = rng.normal(1 - np.exp(-rate * times), 0.05)
    y[:, [0, 2, 3]] *= np.nan if design == "snapshots" else 1
    found = at_start(abrupt.two_classes().model, md.Data.trajectories(y, times)).personal.effects[
        "k"
    ]
    assert np.mean((found > 0.7) == (rate[:, 0] > 0.7)) > 0.97


@pytest.mark.parametrize("kind", ["own times", "grid", "snapshots", "counts"])
def test_npde_are_standard_normal_and_uncorrelated_under_the_right_model(kind):
    if kind == "own times":
        model, data = lines(), own_times(400, 4)[0]
    else:
        model_kind = abrupt.parasites if kind == "counts" else abrupt.slow_minority
        study = Study(model_kind, 2000, "snapshots" if kind == "snapshots" else "grid")
        model, data = study.kind().model, study.data(0)
    npde = at_start(model, data).median_and_npde[:, 1]
    assert abs(npde.mean()) < 4 / np.sqrt(len(npde)) and abs(npde.std() - 1) < 4 / np.sqrt(
        len(npde)
    )
    assert abs(stats.pearsonr(npde[:-1], npde[1:]).statistic) < 0.1


@pytest.fixture(scope="module")
def fitted():
    return md.fit(lines(), own_times(60, 4)[0])


def test_the_tables(fitted):
    table, people = fitted.residuals(), fitted.individuals()
    assert list(table) == "individual time output observed population personal npde".split()
    assert table.observed.tolist() == fitted.data.values.ravel().tolist()
    assert np.log(table.population).to_numpy() == approx(
        fitted.params["level"] + 2 * table.time, abs=0.15
    )
    assert list(people) == ["a", "b"] and people.index.tolist() == fitted.data.ids.tolist()


def test_simulate_like_keeps_all_but_the_values():
    model = md.Model(
        lambda t, x, p: (p.k, 1), lambda p, draw: (p.size, draw.normal(0, 1e-9)), {"k": 1.0}
    )
    y = np.where(np.random.default_rng(0).random((50, 4, 2)) < 0.3, np.nan, 0)
    data = md.Data.trajectories(y, [1, 2, 2, 5], covariates={"size": np.arange(50) % 3})
    before, after = data.to_frame(), model.simulate_like(data, params={"k": 2}).to_frame()
    expected = before.assign(
        y1=before.y1 + before["size"] + 2 * before.time, y2=before.y2 + before.time
    )
    pd.testing.assert_frame_equal(after, expected)


def test_each_individual_of_a_simulated_study_is_new(fitted):
    values = [fitted.simulate_like(seed=seed).values for seed in (0, 0, 1)]
    assert (values[0] == values[1]).all() and len(np.unique(values[1:])) == 2 * values[0].size


def test_the_predictive_check_compares_like_with_like():
    """Those who are seen late are those with a large covariate, and so lie far above the others."""
    rng, size = np.random.default_rng(0), np.linspace(1, 10, 600)
    table = pd.DataFrame({"t": rng.normal(size + 5, 0.5), "size": size, "y": rng.normal(size, 0.3)})
    data = md.Data.long(table, time="t", values="y", covariates="size")
    model = md.Model(
        lambda t, x, p: 0, lambda p, draw: draw.normal(p.size, p.sd), {"sd": md.Positive(0.3)}
    )
    (axes,) = md.plots.bands(at_start(model, data)).axes
    inside = [
        (band.get_data().baseline < line.get_ydata()) & (line.get_ydata() < band.get_data().values)
        for band, line in zip(axes.patches, axes.lines[1:], strict=True)
    ]
    assert np.size(inside) == 30 and np.mean(inside) > 0.8


def test_bins_keep_nominal_times_whole_and_apart():
    nominal = np.array([1, 2, 8, 12, 13, 24])
    times = nominal + np.random.default_rng(0).uniform(-0.1, 0.1, (60, 6))
    assert np.round(layout.spans(times.ravel(), 10)).tolist() == [[t, t] for t in nominal]


def test_doses_over_decades_get_a_log_axis_that_begins_at_0():
    rng, doses = np.random.default_rng(0), (0, 0.02, 1, 30)
    data = md.Data.snapshots([(1, rng.lognormal(0, 1, 99), {"dose": d}) for d in doses])
    model = md.Model(
        lambda t, x, p: 0, lambda p, draw: draw.lognormal(1, p.sd), {"sd": md.Positive(1)}
    )
    (axes,) = md.plots.bands(at_start(model, data)).axes
    assert axes.get_xscale() == "symlog" and -0.01 < axes.get_xlim()[0] < 0


def test_a_dose_response_is_drawn_against_the_dose():
    rng = np.random.default_rng(0)
    data = md.Data.snapshots([(1, rng.normal(d, 1, 99), {"dose": d}) for d in (1, 2, 4, 8)])
    model = md.Model(
        lambda t, x, p: p.dose, lambda p, draw: draw.normal(0, p.sd), {"sd": md.Positive(1)}
    )
    (axes,) = md.plots.bands(at_start(model, data)).axes
    assert axes.get_xlabel() == "dose" and axes.lines[2].get_ydata() == approx(
        [1, 2, 4, 8], abs=0.4
    )


@pytest.mark.parametrize("kind", ["bands", "density", "individuals", "residuals", "witness"])
def test_each_plot_splits_by_a_covariate(fitted, kind):
    texts = [axes.get_title() + axes.get_xlabel() for axes in fitted.plot(kind, by="arm").axes]
    assert any("arm" in text for text in texts)
    with pytest.raises(ValueError, match="no covariate 'ram'"):
        fitted.plot(kind, by="ram")
    plt.close("all")


@pytest.mark.parametrize("kind", ["bands", "individuals", "residuals"])
def test_values_that_were_set_aside_are_marked(kind):
    figure = getattr(md.plots, kind)(at_start(lines(), own_times(12, 5)[0], np.array([3])))
    marks = [line for line in figure.axes[0].lines if line.get_label() == "set aside"]
    assert [len(line.get_xdata()) for line in marks] == [1]


def test_the_witness_is_in_standard_errors():
    data = own_times(300, 4)[0]
    right, wrong = (
        md.plots.witness(at_start(lines(s), data)).axes[0].collections[0].get_array()
        for s in (0.5, 2)
    )
    assert np.mean(abs(right) > 2) < 0.06 and abs(wrong).max() > 4


def test_a_simulator_has_residuals_but_no_individuals():
    model = md.Simulator(
        lambda p, t, n, rng: rng.poisson(p.rate * t, (n, len(t))), {"rate": md.Positive(2)}
    )
    fit = md.fit(
        model, md.Data.trajectories(np.random.default_rng(0).poisson([3, 6], (200, 2)), [1, 2])
    )
    table = fit.residuals()
    assert table.personal.isna().all() and table.npde.std() == approx(1, abs=0.15)
    assert all(fit.plot(kind).axes for kind in ("individuals", "residuals"))
    with pytest.raises(ValueError, match="effects"):
        fit.individuals()
