"""`md.Simulator`: a function of the user's own, in place of a model."""

import os

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import leaf
from pytest import approx

import mmdode_lib as md

TIMES = np.array([0.5, 2.0])
PARAMS = {"rate": md.Positive(2.0), "size": md.Positive(15.0)}


def deaths(p, times, n, rng):
    """A Poisson number of cells, each of which dies at a constant rate."""
    alive, found = rng.poisson(p.size, n), []
    for gap in np.diff(times, prepend=0):
        found.append(alive := rng.binomial(alive, np.exp(-p.rate * gap)))
    return np.transpose(found)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    lives = [rng.exponential(1, (size, 1)) for size in rng.poisson(30, 300)]
    return md.Data.trajectories([(own > TIMES).sum(0) for own in lives], TIMES)


@pytest.fixture(scope="module")
def fitted(data):
    return md.fit(md.Simulator(deaths, PARAMS), data)


def test_a_fit_has_the_errors_of_maximum_likelihood(fitted):
    """The deaths in each interval, and the survivors, are independent Poisson counts."""
    left, slope = np.exp(-TIMES), -TIMES * np.exp(-TIMES)
    means = 30 * -np.diff(left, append=0)
    changes = np.array([30 * -np.diff(slope, append=0), means])
    bound = np.sqrt(np.diag(np.linalg.inv(300 * changes / means @ changes.T))) * [1, 30]
    table = fitted.summary().table
    assert fitted.converged
    assert (abs(table.estimate - [1, 30]) < 4 * bound).all()
    assert table.stderr.to_numpy() == approx(bound, rel=0.15)


def test_the_result_can_be_saved_plotted_and_simulated(fitted, tmp_path):
    fitted.save(tmp_path / "fit.npz")
    loaded = md.load(tmp_path / "fit.npz", md.Simulator(deaths, PARAMS))
    assert str(loaded.summary()) == str(fitted.summary())
    assert loaded.simulate([1.0], 2000, seed=0).mean().item() == approx(30 / np.e, rel=0.06)
    assert all(loaded.plot(kind).axes for kind in ("bands", "density", "witness"))
    other = md.Simulator(lambda *arguments: deaths(*arguments) + 1, PARAMS)
    assert "have changed" in md.load(tmp_path / "fit.npz", other).reason


@pytest.mark.slow
def test_refits_agree_with_the_summary(fitted):
    assert fitted.test(39).pvalue > 0.025
    assert fitted.bootstrap(60).stderr == approx(fitted.stderr, rel=0.35)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_change_nothing(data, fitted, backend):
    with joblib.parallel_config(backend):
        found = md.fit(md.Simulator(lambda *given: deaths(*given), PARAMS), data, n_jobs=2)
    assert found.params == fitted.params


@pytest.mark.slow
def test_a_dask_cluster_shares_the_simulations(data, fitted, tmp_path):
    from dask.distributed import Client

    def function(*given):
        (tmp_path / str(os.getpid())).touch()
        return deaths(*given)

    with (
        Client(n_workers=2, threads_per_worker=1, dashboard_address=None),
        joblib.parallel_config("dask"),
    ):
        found = md.fit(md.Simulator(function, PARAMS), data, starts=1, n_jobs=-1)
    assert found.params == md.fit(fitted.model, data, starts=1).params
    assert len(list(tmp_path.iterdir())) == 3


def test_the_function_gets_each_design_without_padding():
    seen = set()

    def function(p, times, n, rng):
        seen.add((float(p.weight), tuple(times), tuple(p.doses)))
        return rng.normal(p.level * p.weight, 1, (n, len(times)))

    times = {1: [1, 2, 2], 2: [1, 2, 3, 4]}
    rows = [(i, t, 0.1 * t + i, 0, 10 * i) for i in times for t in times[i]]
    rows += [(i, 0, np.nan, 5, 10 * i) for i in times]
    table = pd.DataFrame(rows, columns=["id", "t", "y", "dose", "weight"])
    data = md.Data.long(table, id="id", time="t", values="y", dose="dose", covariates="weight")
    md.fit(md.Simulator(function, {"level": md.Positive(1)}), data, method=md.Adam(0.1, 2, 10))
    assert seen == {(10.0 * i, tuple(own), ((0, 5),)) for i, own in times.items()}


def test_each_individual_may_have_their_own_covariate():
    model = md.Simulator(lambda p, times, n, rng: p.dose + rng.random((n, len(times))), {})
    y = model.simulate([2, 1], 3, covariates={"dose": [10, 20, 20]}, seed=0)
    assert y[..., 0].floor().tolist() == [[10, 10], [20, 20], [20, 20]]


def breaks(p, times, n, rng):
    return [1, 2][int(p.size)]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (breaks, ValueError, "rate = 2, size = 15. IndexError"),
        (lambda *given: deaths(*given).T, ValueError, r"shape \(2, 8\) at rate = 2, size = 15"),
        (lambda *given: None, ValueError, "at rate = 2, size = 15"),
        (lambda *given: deaths(*given) * np.nan, md.SolverError, "NaN at rate = "),
        (lambda p, t, n, rng: deaths(p, t, n, np.random.default_rng()), ValueError, "from `rng`"),
        (lambda p, t, n, rng: deaths(p, t, n, np.random.default_rng(1)), ValueError, "never uses"),
    ],
)
def test_a_faulty_function_is_named_with_its_parameters(data, function, error, message):
    with pytest.raises(error, match=message):
        md.fit(md.Simulator(function, PARAMS), data)


def test_a_fit_avoids_where_the_function_gives_nan(data, fitted):
    def function(p, times, n, rng):
        return deaths(p, times, n, rng) * (np.nan if p.rate > 2.2 else 1)

    found = md.fit(md.Simulator(function, PARAMS), data)
    assert abs(found.params["rate"] - fitted.params["rate"]) < 2 * fitted.stderr["rate"]


@pytest.mark.slow
@pytest.mark.parametrize("rate", [md.Real(0), md.Between(-4e-4, -1, 1)])
def test_the_start_need_not_tell_the_scale_of_a_parameter(rate):
    def function(p, times, n, rng):
        return rng.normal(np.exp(p.rate * times), p.noise, (n, len(times)))

    t = np.array([500.0, 1000, 2000, 4000])
    y = np.random.default_rng(1).normal(np.exp(-2e-4 * t), 0.1, (300, 4)).round(3)
    model = md.Simulator(function, {"rate": rate, "noise": md.Positive(0.2)})
    fit = md.fit(model, md.Data.trajectories(y, t))
    bound = 0.1 / np.sqrt(300) / np.linalg.norm(t * np.exp(-2e-4 * t))
    assert fit.stderr["rate"] == approx(bound, rel=0.15)
    assert abs(fit.params["rate"] + 2e-4) < 4 * bound


def test_simulate_refuses_a_gradient():
    with pytest.raises(ValueError, match="no gradient in 'size'"):
        md.Simulator(deaths, PARAMS).simulate(TIMES, 2, params={"size": leaf(3.0)})
