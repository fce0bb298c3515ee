"""`fit` and its result, as a user meets them."""

import _thread
import signal
import threading

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytest import approx

import mmdode_lib as md
from benchmarks import problems

METHODS = [
    None,
    md.SGD(0.3, 300, 50, momentum=0.5),
    md.NaturalSGD(lambda k: 2 / (k + 4), 100, 50),
    md.Adam(0.02, 300, 50),
]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_and_path_finds_the_truth(decay, gradient, method):
    model, y, times = decay
    fit = md.fit(model, md.Data.trajectories(y, times), method=method, gradient=gradient)
    assert fit.converged
    assert abs(fit.params["k"] - 0.5) < 4 * fit.stderr["k"] < 0.04
    assert list(fit.history)[:3] == ["mmd2", "k", "x0"]
    assert method is None or len(fit.history) == method.steps


def test_the_pytorch_route_fits_too(decay, gradient):
    model, y, times = decay
    eager = md.Model(
        lambda t, x, p: -p.k * x + 0 * torch.special.i0(x), model.equations.initial, model.space.declared,
        observe=model.equations.observe,
    )  # fmt: skip
    data, method = md.Data.trajectories(y, times), md.NaturalSGD(0.5, 2, 20)
    a, b = (md.fit(m, data, method=method, gradient=gradient).params for m in (model, eager))
    assert a == approx(b, rel=1e-5)


@pytest.mark.parametrize(
    ("kernel", "method"), [(md.Matern(0.5), None), (md.Energy(), md.Adam(0.02, 400, 100))]
)
def test_a_users_kernel_is_used_as_it_is(decay, kernel, method):
    model, y, times = decay
    fit = md.fit(model, md.Data.trajectories(y, times), kernel=kernel, method=method)
    assert f"kernel:    {kernel!r}\n" in fit.summary()
    assert abs(fit.params["k"] - 0.5) < 4 * fit.stderr["k"] < 0.04


def test_the_same_seed_gives_the_same_network():
    data, model = md.Data.snapshots({1: problems.mixture(0, 200)}), md.models.neural_ode(2)
    a, b = (md.fit(model, data, method=md.Adam(0.1, 20, 100), seed=3) for _ in range(2))
    assert_frame_equal(a.history, b.history, check_exact=True)
    assert torch.equal(a.simulate([1], 5, seed=0), b.simulate([1], 5, seed=0))


def test_a_step_that_blows_up_is_rejected():
    model = md.Model(
        lambda t, x, p: p.a * x**2, lambda p, draw: draw.uniform(0.9, 1), {"a": md.Positive(0.3)}
    )
    data = md.Data.trajectories(model.simulate([0.5, 1], 200, params={"a": 0.95}, seed=0), [0.5, 1])
    for method in None, md.NaturalSGD(1.0, 60, 100, max_step=2):
        assert md.fit(model, data, method=method).params["a"] == approx(0.95, rel=0.01)


def test_a_constant_column_adds_nothing():
    model = md.Model(
        lambda t, x, p: p.own * x * (1 - x / p.size), lambda p, draw: 0.1,
        {"r": md.Positive(1.0), "size": md.Positive(2.0)}, effects=lambda p, draw: {"own": draw.lognormal(p.r, 0.2)},
    )  # fmt: skip
    y = model.simulate(np.arange(6), 300, params={"r": 1.5, "size": 1.0}, seed=0)
    a, b = (
        md.fit(model, md.Data.trajectories(y[:, first:], np.arange(first, 6))) for first in (0, 1)
    )
    assert a.converged and all(abs(a.params[k] - b.params[k]) < a.stderr[k] for k in a.params)
    assert a.stderr["r"] == approx(1.5 * 0.2 / np.sqrt(300), rel=0.15) == b.stderr["r"]


def test_only_a_sum_is_identifiable(decay):
    old, y, times = decay
    params = {"a": md.Positive(1.0), "b": md.Positive(0.2), "x0": md.Positive(1.0)}
    model = md.Model(
        lambda t, x, p: -(p.a + p.b) * x,
        old.equations.initial,
        params,
        observe=old.equations.observe,
    )
    fit = md.fit(model, md.Data.trajectories(y, times))
    total = fit.derived(lambda p: p.a + p.b)
    assert abs(total.value - 0.5) < 4 * total.stderr < 0.04
    assert fit.summary().table["note"].tolist() == ["not identifiable"] * 2 + [""]
    assert fit.confint().loc["a"].tolist() == [0, np.inf]


def test_a_spread_of_zero_is_poorly_determined_not_precise(decay):
    old, y, times = decay
    model = md.Model(
        lambda t, x, p: -p.own * x, old.equations.initial, old.space.declared | {"sd": md.Positive(0.3)},
        observe=old.equations.observe, effects=lambda p, draw: {"own": draw.lognormal(p.k, p.sd)},
    )  # fmt: skip
    fit = md.fit(model, md.Data.trajectories(y, times))
    row = fit.summary().table.loc["sd"]
    assert fit.converged and row["note"] == "poorly determined"
    assert row["low"] == 0 and 0.01 < row["high"] < 0.3


@pytest.mark.parametrize("start", [{"a": 0.3, "b": 1.5}, {"a": 1.5, "b": 0.3}])
def test_of_two_equal_minima_the_start_chooses_and_the_other_is_named(start, tmp_path):
    """Swapping the two rates, and scaling the dose, gives the very same curves."""
    model = md.Model(
        lambda t, x, p: (-p.a * x[0], p.a * x[0] - p.b * x[1]),
        lambda p, draw: (draw.lognormal(p.dose, 0.2), 0),
        {name: md.Positive(1.0) for name in ("a", "b", "dose")},
        observe=lambda t, x, p, draw: draw.normal(x[1], 0.02),
    )
    times = [0.25, 0.5, 1, 2, 4, 8]
    y = model.simulate(times, 200, params={"a": 2.0, "b": 0.2}, seed=0)
    fit = md.fit(model, md.Data.trajectories(y, times), start=start, starts=30)
    near, far = (2.0, 0.2) if start["a"] > 1 else (0.2, 2.0)
    assert fit.params["a"] == pytest.approx(near, rel=0.1) and "Another minimum" in fit.summary()
    assert fit.rivals["a"].tolist() == pytest.approx([far], rel=0.1)
    fit.save(tmp_path / "fit")
    assert_frame_equal(md.load(tmp_path / "fit", model).rivals, fit.rivals)


@pytest.mark.slow
def test_workers_give_the_same_result(decay):
    from dask.distributed import Client

    model, y, times = decay
    data = md.Data.trajectories(y, times)
    alone = md.fit(model, data, starts=4)
    assert md.fit(model, data, starts=4, n_jobs=2).params == alone.params
    with (
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None),
        joblib.parallel_config("dask"),
    ):
        assert md.fit(model, data, starts=4, n_jobs=-1).params == alone.params
        shared = alone.bootstrap(50, n_jobs=-1)
    assert_frame_equal(shared.confint(), alone.bootstrap(50).confint(), check_exact=True)


def test_a_negative_mmd2_leaves_no_nan_in_the_report_or_the_trace(decay):
    model, y, times = decay
    fit = md.fit(model, md.Data.trajectories(y, times), method=md.NaturalSGD(0.1, 300, 100))
    axes = fit.plot("trace").axes[-1]
    assert (fit.history["mmd2"] < 0).any() and np.isfinite(fit.summary().table.iloc[:, :4]).all(
        axis=None
    )
    assert np.isfinite(axes.transData.transform(axes.lines[0].get_xydata())).all()


def test_the_default_method_can_be_interrupted_too(decay):
    model, y, times = decay
    seen = []

    def callback(params):
        seen.append(params)
        if len(seen) == 3:
            raise KeyboardInterrupt

    with pytest.raises(md.Interrupted):
        md.fit(model, md.Data.trajectories(y, times), callback=callback)
    assert md.Interrupted.fit.params == seen[-1] and not md.Interrupted.fit.converged


def test_an_interrupted_fit_can_be_recovered(decay):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    model, y, times = decay

    def step_size(step):
        if step == 50:
            threading.Thread(target=_thread.interrupt_main).start()
        return 0.05

    with pytest.raises(KeyboardInterrupt) as caught:
        md.fit(model, md.Data.trajectories(y, times), method=md.Adam(step_size, 10**7, 50))
    fit = caught.value.fit
    assert fit is md.Interrupted.fit and not fit.converged and len(fit.history) >= 50
    assert fit.params["k"] == fit.history["k"].iloc[-1] != 1.0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"data": md.Data.trajectories(np.ones((5, 2, 3)), [0, 1])},
            "3 outputs, but the model has 2",
        ),
        ({"start": {"thetta1": 1}}, "mean 'theta1'"),
        ({"data": md.Data.trajectories(np.ones((5, 2, 2)), [-1, 1])}, "before the model's t0"),
        ({"start": {"theta2": -1}}, "start of 'theta2' must lie"),
        ({"starts": [{"theta2": 0}]}, "start of 'theta2' must lie"),
        ({"data": np.ones((5, 2))}, "md.Data.trajectories"),
        ({"kernel": md.Energy()}, "no metric"),
        ({"kernel": md.Matern(1, 0.5), "method": md.NaturalSGD(0.1, 1, 10)}, "no metric"),
    ],
)
def test_a_wrong_request_names_its_cause(experiment, options, message):
    with pytest.raises(ValueError, match=message):
        md.fit(experiment.model, **{"data": experiment.data(0, 10)} | options)


@pytest.mark.slow
def test_failure_never_gives_a_confident_table(decay):
    model, y, times = decay
    exploding = md.Model(
        lambda t, x, p: (1 + p.k) * x**2, lambda p, draw: 5.0, {"k": md.Positive(1.0)}
    )
    with pytest.raises(md.SolverError, match="cannot be solved from any"):
        md.fit(exploding, md.Data.trajectories(y, times))
    hopeless = md.fit(model, md.Data.trajectories(-5 - y, times))
    assert not hopeless.converged and "does not come near the data" in hopeless.summary()
    assert hopeless.confint().isna().all(axis=None)
    assert not md.fit(model, md.Data.trajectories(0 * y - 1, times)).converged
    hasty = md.fit(
        model, md.Data.trajectories(y, times), start={"x0": 2, "k": 0.6}, method=md.SGD(1e-4, 3, 20)
    )
    assert not hasty.converged and "standard errors away" in hasty.reason


def test_a_wrong_model_is_called_wrong(experiment, fitted):
    wrong = md.fit(
        experiment.model, problems.schnakenberg(spread=0.25).data(0), start=experiment.truth
    )
    assert "does not fit" in wrong.summary() and "does not fit" not in fitted.summary()


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e6])
def test_real_parameters_in_any_unit_match_the_textbook_error(scale):
    model = md.Model(
        lambda t, x, p: 0, lambda p, draw: draw.normal(p.mean, scale), {"mean": md.Real(0.0)}
    )
    y = scale * np.random.default_rng(0).normal(-3, 1, 400)
    fit = md.fit(model, md.Data.snapshots({0: y}))
    assert (
        0.9 < fit.stderr["mean"] / (scale / 20) < 1.5
    )  # it cannot beat the mean, and is not far behind
    assert abs(fit.params["mean"] - y.mean()) < 3 * fit.stderr["mean"]


def test_correlated_effects_are_recovered():
    cov = np.array([[0.09, -0.04], [-0.04, 0.04]])
    model = md.Model(
        lambda t, x, p: -p.z[1].exp() * x, lambda p, draw: p.z[0].exp(),
        {"mean": md.Real([0.0, 0.0]), "cov": md.Covariance(0.2 * np.eye(2))},
        effects=lambda p, draw: {"z": draw.multivariate_normal(p.mean, p.cov)},
        observe=lambda t, x, p, draw: draw.normal(x.log(), 0.05),
    )  # fmt: skip
    y = model.simulate([0, 1, 2, 4], 500, params={"mean": [1, -1], "cov": cov}, seed=0)
    fit = md.fit(model, md.Data.trajectories(y, [0, 1, 2, 4]))
    assert (abs(fit.params["cov"] - cov) < 4 * fit.stderr["cov"]).all() and fit.stderr[
        "cov"
    ].max() < 0.015


def test_a_model_without_randomness_fits_exact_data():
    model = md.Model(lambda t, x, p: -p.k * x, lambda p, draw: p.x0, {"k": md.Between(0.1, 0, 2)})
    x0, times = np.linspace(1, 2, 10), np.arange(1.0, 4.0)
    fit = md.fit(
        model, md.Data.trajectories(np.outer(x0, np.exp(-times)), times, covariates={"x0": x0})
    )
    assert fit.converged and fit.params["k"] == approx(1, rel=1e-5)


def test_derived_intervals_commute_with_monotone_functions(fitted):
    half_life = fitted.derived(lambda p: np.log(2) / p.theta2, level=0.9)
    assert [half_life.high, half_life.low] == approx(
        np.log(2) / fitted.confint(0.9).loc["theta2"].to_numpy()
    )


def test_the_bootstrap_agrees_with_the_sandwich(decay):
    model, y, times = decay
    fit = md.fit(model, md.Data.trajectories(y, times))
    assert fit.bootstrap(100).stderr == approx(fit.stderr, rel=4 / np.sqrt(200))


def test_names_stay_text_in_html_and_figures():
    name = "<script>$\\bad$"
    model = md.Model(lambda t, x, p: 0, lambda p, draw: draw.normal(p[name]), {name: md.Real(1.0)})
    fit = md.fit(
        model, md.Data.snapshots({0: np.random.default_rng(0).normal(size=50)}, outputs=[name])
    )
    assert "<script>" not in fit._repr_html_() and "&lt;script&gt;" in fit._repr_html_()
    for kind in "bands", "trace", "witness", "starts":
        figure = fit.plot(kind)
        figure.canvas.draw()
        assert name in (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel())
    plt.close("all")


def test_bands_follow_the_data(fitted):
    median = next(
        line for line in fitted.plot().axes[0].lines if line.get_label() == "model median"
    )
    assert median.get_ydata()[-1] == approx(
        np.median(fitted.data.select(times=1).values[:, 0]), rel=0.02
    )
    plt.close("all")


def test_the_progress_bar_counts_steps(decay, capsys):
    model, y, times = decay
    md.fit(model, md.Data.trajectories(y, times), method=md.Adam(0.1, 7, 10), progress=True)
    assert "7/7" in capsys.readouterr().err
