"""Intervals for predictions that are not smooth in the parameters."""

import numpy as np
import pytest
import torch
from pytest import approx
from scipy import stats

import mmdode_lib as md

TIMES = np.array([0.5, 1, 2, 4, 8])


def decay(rate=lambda p: p.k, **more):
    return md.Model(
        lambda t, x, p: -p.own * x, lambda p, draw: 10.0,
        {"k": md.Positive(0.5), "sd": md.Positive(0.5), **more},
        effects=lambda p, draw: {"own": draw.lognormal(rate(p), p.sd)},
        observe=lambda t, x, p, draw: x * draw.lognormal(1, 0.01),
    )  # fmt: skip


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    y = 10 * np.exp(-np.outer(rng.lognormal(np.log(0.3), 0.3, 100), TIMES))
    return md.Data.trajectories(y * rng.lognormal(0, 0.01, y.shape), TIMES)


@pytest.fixture(scope="module")
def fit(data):
    return md.fit(decay(), data)


def simulated(fit, p, seed=0):
    return fit.model.simulate([4.0], 4000, params=p, seed=seed)[:, 0, 0]


# Each as a statistic of simulations, and in closed form but for the 1% of noise.
PREDICTIONS = {
    "share": (
        lambda y: (y > 3.5).double().mean(),
        lambda p: torch.special.ndtr(torch.log(np.log(10 / 3.5) / 4 / p.k) / p.sd),
    ),
    "quantile": (
        lambda y: y.quantile(0.05),
        lambda p: 10 * torch.exp(-4 * p.k * torch.exp(stats.norm.ppf(0.95) * p.sd)),
    ),
}


@pytest.mark.parametrize("seed", [0, 1, None])
@pytest.mark.parametrize("name", PREDICTIONS)
@pytest.mark.slow
def test_a_statistic_of_simulations_gets_the_error_of_its_closed_form(fit, name, seed):
    statistic, closed_form = PREDICTIONS[name]
    seeds = np.random.default_rng(0)  # None stands for a new seed in each call
    found = fit.derived(
        lambda p: statistic(simulated(fit, p, seeds.integers(2**30) if seed is None else seed))
    )
    exact = fit.derived(closed_form)
    assert found.stderr == approx(exact.stderr, rel=0.25) and found.note == ""
    assert (found.low, found.high) == approx((exact.low, exact.high), abs=exact.stderr)


@pytest.mark.parametrize("name", PREDICTIONS)
@pytest.mark.slow
def test_a_statistic_of_simulations_gets_the_bootstraps_error(fit, name):
    def prediction(p):
        return PREDICTIONS[name][0](simulated(fit, p))

    resampled = fit.bootstrap().derived(prediction)
    assert fit.derived(prediction).stderr == approx(resampled.stderr, rel=0.25)


def test_smooth_and_rough_entries_may_stand_together(fit):
    both = fit.derived(lambda p: torch.stack([p.k, (p.k > fit.params["k"]).double(), 0 * p.k + 2]))
    assert [both.low[0], both.high[0]] == approx(fit.confint().loc["k"].tolist())
    assert both.low[1:].tolist() == [0, 2] and both.high[1:].tolist() == [1, 2]


def test_a_prediction_that_ignores_p_says_so(fit):
    assert fit.derived(lambda p: simulated(fit, None).mean()).note == "does not vary with p"


def test_p_may_be_changed_for_a_what_if(fit):
    def halved(p):
        return fit.simulate([4.0], 500, params={**p, "k": p.k / 2}, seed=0).log().median()

    assert fit.derived(halved).value == approx(np.log(10) - 2 * fit.params["k"], rel=0.02)
    assert torch.equal(fit.simulate([4.0], 4000, seed=0)[:, 0, 0], simulated(fit, fit.params))


def test_a_rough_prediction_is_identifiable_only_if_the_data_determine_it(data):
    fit = md.fit(decay(lambda p: p.k + p.other, other=md.Positive(0.2)), data)
    share = PREDICTIONS["share"][0]
    whole = fit.derived(lambda p: share(simulated(fit, p)))
    part = fit.derived(lambda p: share(simulated(fit, {**p, "other": p.k})))
    assert whole.note == "" and 0.02 < whole.stderr < 0.08
    assert part.note == "not identifiable"


def test_p_carries_a_network_to_simulate():
    model, data = md.models.neural_ode(2), md.Data.snapshots({1: np.linspace(0, 3, 50)})
    fit = md.fit(model, data, method=md.Adam(0.1, 2, 10))
    found = fit.derived(lambda p: model.simulate([1.0], 20, params=p, seed=0).mean())
    assert found.value == fit.simulate([1.0], 20, seed=0).mean().item()
