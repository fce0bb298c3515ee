"""Quick versions of the studies in ``benchmarks/``. A rate's margin is three standard errors."""

import numpy as np
import pytest
from scipy import stats

import mmdode_lib as md
from benchmarks import inference, open_problems, problems, thesis

pytestmark = pytest.mark.slow


def least_coverage(sets):
    """Errors in the parameters of one fit are correlated, so only data sets count as trials."""
    return 0.95 - 3 * np.sqrt(0.95 * 0.05 / sets)


def assert_intervals_are_honest(studies, sets):
    """Intervals that are far too wide would cover too, so the errors must also fill them."""
    assert all(study["converged"] == 1 for study in studies)
    assert np.mean([study["coverage"] for study in studies]) > least_coverage(sets)
    margin = 3 / np.sqrt(2 * sets)  # of the RMS of so many standard normals
    assert np.mean([study["RMS z"] for study in studies]) > 1 - margin


def most_rejections(sets):
    """The share that a test at 5% exceeds in under one of a hundred such studies."""
    return stats.binom.ppf(0.99, sets, 0.05) / sets


def test_the_thesis_recipes_reach_the_truth():
    natural = [
        thesis.worst_error(s, md.NaturalSGD(0.1, 1000, 100), problems.FIGURE_4_1_START)
        for s in range(4)
    ]
    assert sum(error < 0.05 for error in natural) >= 3
    assert (
        thesis.worst_error(0, md.Adam(0.01, 1000, 100), problems.FIGURE_4_3_START, 20, "adjoint")
        < 0.03
    )


def test_any_start_reaches_the_truth():
    assert inference.starts(8)["worst error"] < 0.01
    assert inference.long_horizon(4)["worst error"] < 0.05


@pytest.mark.parametrize(("noise", "error"), [(0.0, 0.004), (0.1, 0.016)])
def test_intervals_cover(noise, error):
    found = inference.coverage(40, noise)
    assert_intervals_are_honest([found], 40)
    assert found["worst RMS error"] < error


def test_the_test_of_fit_has_level_and_power():
    found = inference.rejections(8, replicates=19)
    assert found["spread 0.5"] <= most_rejections(8)
    assert min(found["spread 0.35"], found["spread 0.65"]) >= 7 / 8


def test_outliers_and_units_hardly_matter():
    found = inference.outliers(2)
    assert max(error for kind, error in found.items() if kind.endswith("0.0")) < 0.03
    assert max(inference.units(2).values()) < 0.5


def test_a_wrong_model_is_told_from_the_true_one_on_own_designs():
    true, wrong = inference.own_designs(12).values()
    assert max(true.values()) <= most_rejections(12) and min(wrong.values()) == 1


def test_scattered_gross_errors_hardly_matter():
    assert_intervals_are_honest(inference.gross_errors(16, (0.02,)).values(), 16)


def test_networks_match_their_targets():
    assert max(inference.networks(2).values()) < 0.02


def test_other_models_from_starts_three_times_off():
    assert_intervals_are_honest(inference.other_models(8).values(), 24)


def test_every_design_has_intervals_that_cover():
    assert_intervals_are_honest(inference.designs(6).values(), 24)


def test_a_stiff_population_is_fitted():
    found = open_problems.stiff(2)
    assert found["converged"] == 1 and found["worst error"] < 0.02
