"""A fit notices when its own solver is not good enough."""

import numpy as np
import pytest
import torch
from pytest import approx

import mmdode_lib as md

TIMES = np.array([5.0, 10, 20, 30])


def spring():
    """Long and precise, so that a solver's small loss of amplitude looks like friction."""
    return md.Model(
        lambda t, x, p: (x[1], -4 * x[0] - 2 * p.friction * x[1]),
        lambda p, draw: (draw.lognormal(1, 0.01), 0),
        {"friction": md.Positive(0.012)},
        observe=lambda t, x, p, draw: draw.normal(x[0], 0.001),
    )


@pytest.fixture(scope="module")
def swings():
    rng, w = np.random.default_rng(0), np.sqrt(4 - 0.01**2)
    exact = np.exp(-0.01 * TIMES) * (np.cos(w * TIMES) + 0.01 / w * np.sin(w * TIMES))
    y = np.outer(rng.lognormal(0, 0.01, 300), exact) + rng.normal(0, 0.001, (300, 4))
    return md.Data.trajectories(y.round(5), TIMES)


@pytest.mark.parametrize("method", [None, md.NaturalSGD(0.3, 150, 100)])
def test_a_loose_tolerance_is_tightened_until_it_does_not_matter(swings, method):
    usual, loose = (md.fit(spring(), swings, method=method, rtol=rtol) for rtol in (None, 0.001))
    assert usual.rtol == 1e-6 and "rtol" not in usual.summary()
    assert loose.converged and loose.rtol < 1e-4
    assert abs(loose.params["friction"] - 0.01) < 3 * loose.stderr["friction"]
    assert loose.stderr == approx(usual.stderr, rel=0.3)


def test_without_its_check_that_fit_would_be_confidently_wrong(swings, monkeypatch):
    monkeypatch.setattr("mmdode_lib.engine.Options.tightened", lambda self: self)
    monkeypatch.setattr("mmdode_lib.fitting.TIGHTEST", 1.0)
    fit = md.fit(spring(), swings, rtol=0.001)
    assert abs(fit.params["friction"] - 0.01) > 5 * fit.stderr["friction"]


def test_the_default_tolerance_is_tightened_for_a_small_change_in_a_large_state():
    model = md.Model(
        lambda t, x, p: p.a * torch.cos(t) ** 8 + 0 * x, lambda p, draw: 1e9, {"a": md.Positive(2.0)},
        observe=lambda t, x, p, draw: draw.normal(x - 1e9, 0.01),
    )  # fmt: skip
    times = np.pi * np.arange(1, 30, 7)
    y = 35 / 128 * times + np.random.default_rng(0).normal(0, 0.01, (200, 5))
    fit = md.fit(model, md.Data.trajectories(y, times))
    assert fit.converged and fit.rtol < 1e-6 and f"rtol = {fit.rtol:g}" in fit.summary()
    assert abs(fit.params["a"] - 1) < 3 * fit.stderr["a"] < 1e-4
    assert fit.simulate(times, 1000, seed=0).mean(0).ravel().numpy() == approx(y.mean(0), abs=0.003)


def test_a_tolerance_out_of_range_is_refused(swings):
    with pytest.raises(ValueError, match="rtol"):
        md.fit(spring(), swings, rtol=0)
