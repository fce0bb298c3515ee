"""Whitening, on rows whose covariance is known."""

import numpy as np
from pytest import approx

from mmdode_lib.objective.whitening import informative_directions, whitening


def test_axes_above_the_ridge_become_alike_and_those_below_stay_faint():
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(3, 3))).Q
    rows = (rng.normal(size=(1, 20_000, 3)) * [1, 0.1, 1e-3]) @ rotation
    matrix, more = whitening(rows, ridge=1e-4, sharpest=1e-10)
    assert np.cov((rows @ matrix)[0].T) / 1e-4 == approx(np.diag([0.01, 1, 1]), abs=0.04)
    assert more.item() == approx(1, abs=0.02)


def test_a_direction_that_only_the_parameters_move_is_kept():
    rng = np.random.default_rng(0)
    rows, jacobians = rng.normal(size=(1, 200, 100)), np.zeros((1, 200, 1, 100))
    rows[..., 7], jacobians[..., 7] = 0.0, 1.0
    assert np.linalg.norm(informative_directions(rows, jacobians, 9)[0, 7]) == approx(1)
    assert np.linalg.norm(informative_directions(rows, None, 9)[0, 7]) == approx(0, abs=1e-9)
