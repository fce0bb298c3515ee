"""The default fit on data as they really come. None of them was simulated by the library."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import shared
from pandas.testing import assert_frame_equal
from pytest import approx
from scipy import special

import mmdode_lib as md
from benchmarks import trials
from benchmarks.zoo import kinds
from benchmarks.zoo.bounds import bound
from benchmarks.zoo.catalogue import EFFICIENCY, UNTIDY, WIDE_DECAY, second_kind
from benchmarks.zoo.studies import Study


def assert_near_the_truth(fit, truth):
    assert fit.converged
    assert all(abs(fit.params[k] - value) < 4 * fit.stderr[k] < value for k, value in truth.items())


def decay(size=300, **options):
    kind = kinds.exponential(**options)
    return kind, kind.sample(np.random.default_rng(0), np.tile(kind.times, (size, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in UNTIDY if name != "drop-out, 40"])
def test_errors_are_honest(name):
    """Under honest errors, an RMS z of 2 over three fits is rarer than one in a thousand."""
    outcomes = UNTIDY[name].outcomes(3)
    assert outcomes.converged.all() and outcomes.stderr.max() < 0.2
    assert np.sqrt(np.mean(outcomes.z**2)) < 2 and abs(outcomes.z).max() < 4


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EFFICIENCY if "oral" not in name])
def test_errors_are_those_of_maximum_likelihood(name):
    errors = EFFICIENCY[name].outcomes(3).groupby("parameter", sort=False).stderr.median()
    assert errors.to_numpy() == approx(bound(EFFICIENCY[name]), rel=0.15)


@pytest.mark.slow
def test_oscillators_out_of_phase_get_no_smaller_an_error_than_their_spread_allows():
    fit = UNTIDY["dephasing"].fit(0)
    assert fit.stderr["w_sd"] > 0.85 * fit.params["w_sd"] / np.sqrt(2 * 200)


def test_rounding_is_allowed_for_and_reported():
    study = UNTIDY["no noise, 2 decimals"]
    fit = study.fit(0)
    assert_near_the_truth(fit, study.kind().truth)
    assert "y0 to 0.01" in fit.summary().details["rounding"] and not fit.scatter.any(axis=None)


@pytest.mark.slow
def test_scatter_that_the_model_lacks_is_added_reported_and_saved(tmp_path):
    kind, y = decay(noise=0.01, noisy_model=False)
    seen = []
    fit = md.fit(kind.model, md.Data.trajectories(y, kind.times), callback=seen.append)
    assert_near_the_truth(fit, kind.truth)
    assert fit.scatter.loc["y"].tolist() == approx([0, 0.01], rel=0.1)
    assert "added noise" in fit.summary() and list(seen[-1]) == list(kind.truth)
    fit.save(tmp_path / "fit")
    loaded = md.load(tmp_path / "fit", kind.model)
    assert repr(loaded) == repr(fit)
    assert loaded.bootstrap(50).stderr == approx(fit.stderr, rel=4 / np.sqrt(100))
    assert loaded.test(19).pvalue > 0.05


def test_a_wrong_value_is_named_and_costs_only_itself(tmp_path):
    kind, y = decay()
    spoilt, gapped = y.copy(), y.copy()
    spoilt[[5, 17], [2, 4]] *= 100, 0
    gapped[[5, 17], [2, 4]] = np.nan
    fit, without = (
        md.fit(kind.model, md.Data.trajectories(v, kind.times)) for v in (spoilt, gapped)
    )
    assert fit.wrong_values[["individual", "time"]].to_numpy().tolist() == [[5, 2], [17, 8]]
    assert not len(fit.outliers) and "y = 0 of id 17 at 8" in fit.summary()
    assert all(abs(fit.params[k] - v) < fit.stderr[k] for k, v in without.params.items())
    fit.save(tmp_path / "fit")
    assert_frame_equal(md.load(tmp_path / "fit", kind.model).wrong_values, fit.wrong_values)


def test_an_individual_who_is_wrong_throughout_is_named():
    kind, y = decay()
    y[[5, 17]] *= 1000
    fit = md.fit(kind.model, md.Data.trajectories(y, kind.times))
    assert fit.outliers.tolist() == [5, 17] and fit.wrong_values.empty
    assert "id 5, 17" in fit.summary()


@pytest.mark.parametrize("starts", [None, 1])
def test_a_whole_time_point_is_never_set_aside(starts):
    """Only the first two of 16 rows show the rise, and the start has none."""
    t = np.array([1, 2.5, 10, 12, 14, 17, 20, 30, 40, 50, 60, 80, 100, 120, 160, 240])
    y = 100 * 0.4 / 0.39 * (np.exp(-0.01 * t) - np.exp(-0.4 * t))
    table = pd.DataFrame({"t": t, "y": np.random.default_rng(0).normal(y, 2)})
    model = md.Model(
        lambda t, x, p: (-p.a * x[0], p.a * x[0] - p.b * x[1]),
        lambda p, draw: (p.c, 0),
        {k: md.Positive(v) for k, v in {"a": 50, "b": 0.02, "c": 60, "noise": 1}.items()},
        observe=lambda t, x, p, draw: draw.normal(x[1], p.noise),
    )
    fit = md.fit(model, md.Data.long(table, time="t", values="y"), starts=starts)
    assert_near_the_truth(fit, {"a": 0.4, "b": 0.01, "c": 100})
    assert not len(fit.outliers)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_minority_that_the_model_can_explain_is_not_set_aside(seed):
    def effects(p, draw):
        is_slow = torch.sigmoid(30 * (draw.normal() - 1.645))
        return {"own": draw.lognormal(p.k, 0.1) * p.ratio**is_slow}

    model = md.Model(
        lambda t, x, p: -p.own * x,
        lambda p, draw: draw.lognormal(10, 0.2),
        {"k": md.Positive(0.3), "ratio": md.Positive(0.6)},
        effects=effects,
        observe=lambda t, x, p, draw: draw.lognormal(x, 0.1),
    )
    rng, t = np.random.default_rng(seed), np.array([0.5, 1, 2, 4, 8])
    is_slow = special.expit(30 * (rng.normal(size=(500, 1)) - 1.645))
    k = 0.3 * rng.lognormal(0, 0.1, (500, 1)) * 0.1**is_slow
    y = 10 * rng.lognormal(0, 0.2, (500, 1)) * np.exp(-k * t) * rng.lognormal(0, 0.1, (500, 5))
    fit = md.fit(model, md.Data.trajectories(y, t), seed=seed)
    assert not len(fit.outliers) and abs(fit.params["ratio"] - 0.1) < 4 * fit.stderr["ratio"] < 0.15


def test_a_second_kind_of_individual_is_the_first_thing_that_the_summary_says():
    summary = second_kind().fit(0).summary()
    assert summary.headline.startswith("The model does not fit") and "Converged" not in summary
    assert second_kind(share=0).fit(0).summary().headline.startswith("Converged")


def assert_seeds_agree(fits):
    estimates, errors = (
        pd.DataFrame(getattr(f, name) for f in fits) for name in ("params", "stderr")
    )
    assert (estimates.std() < 0.5 * errors.mean()).all() and (
        errors.max() < 1.5 * errors.min()
    ).all()


@pytest.mark.slow
def test_seeds_agree_on_values_that_span_many_decades():
    assert_seeds_agree([WIDE_DECAY.fit(0, seed) for seed in range(10)])


@pytest.mark.slow
def test_seeds_agree_on_a_fitted_lag():
    columns = {"id": "#ID", "time": "TIME", "values": "OUT", "dose": "DOSE", "ignore": "DUR"}
    data = md.Data.long(shared("pmetrics_ex.csv"), **columns)
    starts = {"ka": 1, "k": 0.1, "v": 100, "lag": 0.5, "k_sd": 0.3, "v_sd": 0.3, "noise": 0.2}
    model = md.Model(
        lambda t, x, p: (-p.ka * x[0], p.ka * x[0] - p.own_k * x[1]),
        lambda p, draw: (0, 0),
        {name: md.Positive(value) for name, value in starts.items()},
        effects=lambda p, draw: {f"own_{k}": draw.lognormal(p[k], p[f"{k}_sd"]) for k in "kv"},
        jumps=lambda p: [(t + p.lag, (amount, 0)) for t, amount in p.doses],
        observe=lambda t, x, p, draw: draw.lognormal(x[1] / p.own_v, p.noise),
    )
    assert_seeds_agree([md.fit(model, data, seed=seed) for seed in range(3)])


@pytest.mark.slow
def test_simulation_gives_little_of_the_variance_however_large_the_data():
    study = Study(kinds.exponential, 100_000)
    fit = study.fit(0)
    assert_near_the_truth(fit, study.kind().truth)
    share = fit.summary().details["intervals"].split("up to ")[1].split("%")[0]
    assert int(share) <= 20


@pytest.mark.slow
def test_a_standard_trial_gives_the_estimates_and_errors_of_a_likelihood_method():
    """The values and relative errors are those of nlmixr2 5.0.2's FOCEi."""
    fit = trials.fit_trial(shared("Oral_1CPT.csv"))
    for name, value, error in ("CL", 4.01, 0.025), ("V", 66.8, 0.026), ("KA", 0.995, 0.033):
        assert fit.params[name] == approx(value, rel=error)
        assert fit.stderr[name] < 1.25 * error * value
