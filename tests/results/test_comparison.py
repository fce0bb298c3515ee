"""`md.compare`."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import mmdode_lib as md

RNG = np.random.default_rng(0)
SIZE = RNG.integers(3, size=300)
Y = RNG.normal(100 + SIZE, 1)[:, None].round(2)
WITH, WITHOUT = (md.Data.trajectories(Y, [1], covariates=c) for c in ({"size": SIZE}, {}))


def normal(mean, **params):
    params = {"level": md.Real(99), "sd": md.Positive(2)} | params
    return md.Model(lambda t, x, p: 0, lambda p, draw: draw.normal(mean(p), p.sd), params)


@pytest.fixture(scope="module")
def fits():
    return {
        "plain": md.fit(normal(lambda p: p.level), WITHOUT),
        "size": md.fit(normal(lambda p: p.level + p.b * p.size, b=md.Real(0.5)), WITH),
    }


def test_scores_are_those_of_the_closed_form(fits):
    """For one normal value, the energy score is the continuous ranked probability score."""
    table, (plain, size) = md.compare(fits, WITH), (fit.params for fit in fits.values())
    means, sds = (
        np.array([plain["level"] + 0 * SIZE, size["level"] + size["b"] * SIZE]),
        [[plain["sd"]], [size["sd"]]],
    )
    z = (Y[:, 0] - means) / sds
    scores = sds * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    scores /= np.sqrt(np.mean(np.square(sds)) + means.var(0))  # the spread of both models together
    assert list(table) == ["score", "difference", "stderr", "pvalue"]
    assert table.score[["plain", "size"]].to_numpy() == approx(scores.mean(1), rel=0.02)
    assert table.stderr["plain"] == approx(stats.sem(scores[0] - scores[1]), rel=0.1)


def test_the_better_model_comes_first(fits):
    table = md.compare(fits)
    assert list(table.index) == ["size", "plain"] and table.pvalue["plain"] < 1e-4
    assert table.difference["size"] == 0 and np.isnan(table.pvalue["size"])


def test_fitted_parameters_are_allowed_for(fits):
    """For N(μ, σ²) the optimism is (1/√π + 1/(4√π)) σ/n, from the mean and from the spread."""
    both = {"a": fits["plain"], "b": fits["plain"]}
    optimism = md.compare(both).score["a"] - md.compare(both, WITHOUT).score["a"]
    assert optimism == approx(1.25 / np.sqrt(np.pi) / 300, rel=0.25)


@pytest.mark.parametrize(
    ("other", "what"),
    [
        (WITH.select(size=[0, 1]), "individuals"),
        (md.Data.trajectories(Y + 1, [1]), "values"),
        (md.Data.trajectories(Y, [2]), "times"),
        (md.Data.trajectories(Y, [1], covariates={"size": 2 * SIZE}), "values of size"),
    ],
)
def test_fits_of_different_data_are_refused(fits, other, what):
    with pytest.raises(ValueError, match=f"different data: their {what} differ"):
        md.compare({"a": fits["size"], "b": md.fit(fits["plain"].model, other)})


def test_the_summary_has_no_number_to_compare(fits):
    assert "MMD" not in fits["size"].summary()
