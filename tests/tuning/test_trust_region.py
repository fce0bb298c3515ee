"""The trust region on Rosenbrock's valley."""

import numpy as np
import pytest
from helpers import LeastSquares, rosenbrock
from pytest import approx

from mmdode_lib.tuning.trust_region import TrustRegion


@pytest.mark.parametrize("matrix_free", [False, True])
def test_it_finds_the_minimum_by_short_steps_that_never_rise(matrix_free):
    seen = [LeastSquares(rosenbrock, [-1.2, 1], matrix_free)]
    found = TrustRegion(1e-9, 200, longest=0.5).descend(seen[0], seen.append, radius=0.5)
    assert found.settled and found.evaluation.value < 1e-9
    assert (np.diff([step.value for step in seen]) <= 0).all()
    assert np.linalg.norm(np.diff([step.free for step in seen], axis=0), axis=1).max() <= 0.5


def test_it_goes_round_a_region_that_cannot_be_solved():
    start = LeastSquares(lambda t: rosenbrock(t) if t[1] > -0.05 else None, [-1.2, 1])
    assert TrustRegion(1e-9, 200).descend(start).evaluation.free == approx([1, 1], abs=1e-6)


def test_it_says_when_it_ran_out_of_steps():
    assert not TrustRegion(1e-9, 3).descend(LeastSquares(rosenbrock, [-1.2, 1])).settled


def test_shrinkage_leaves_alone_what_the_objective_cannot_resolve():
    scales = np.array([1, 1e-6])
    start = LeastSquares(lambda t: (scales * (t - 0.5), np.diag(scales)), [0, 0])
    found = TrustRegion(1e-9, 20, shrinkage=1.0).descend(start).evaluation.free
    assert found == approx([0.5, 0], abs=1e-4)
