"""Quick versions of the studies in ``benchmarks/``. A rate's margin is three standard errors."""

import numpy as np
import pytest

import mmdode_lib as md
from benchmarks import inference, open_problems, problems, thesis


def least_coverage(sets):
    """Errors in the parameters of one fit are correlated, so only data sets count as trials."""
    return 0.95 - 3 * np.sqrt(0.95 * 0.05 / sets)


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


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_intervals_cover(noise):
    found = inference.coverage(40, noise)
    assert found["converged"] == 1 and found["coverage"] > least_coverage(40)
    assert noise or found["worst RMS error"] < 0.004


def test_the_test_of_fit_has_level_and_power():
    found = inference.rejections(8, replicates=19)
    assert found["spread 0.5"] <= 2 / 8 and min(found["spread 0.35"], found["spread 0.65"]) >= 7 / 8


def test_outliers_and_units_hardly_matter():
    found = inference.outliers(2)
    assert max(error for kind, error in found.items() if kind.endswith("0.0")) < 0.03
    assert max(inference.units(2).values()) < 0.5


def test_a_wrong_model_is_told_from_the_true_one_on_own_designs():
    true, wrong = inference.own_designs(4).values()
    assert true["test"] <= 2 / 4 and true["summary"] == 0 and wrong["test"] == 1


def test_scattered_slips_hardly_matter():
    found = inference.slips(16, (0.02,))["2%"]
    assert found["converged"] == 1 and found["coverage"] > least_coverage(16)


def test_networks_match_their_targets():
    assert max(inference.networks(2).values()) < 0.02


def test_other_models_from_starts_three_times_off():
    found = inference.other_models(8).values()
    assert all(each["converged"] == 1 for each in found)
    assert np.mean([each["coverage"] for each in found]) > least_coverage(24)


def test_every_design_has_intervals_that_cover():
    found = inference.designs(6).values()
    assert all(each["converged"] == 1 for each in found)
    assert np.mean([each["coverage"] for each in found]) > least_coverage(24)


def test_a_stiff_population_is_fitted():
    found = open_problems.stiff(2)
    assert found["converged"] == 1 and found["worst error"] < 0.02
