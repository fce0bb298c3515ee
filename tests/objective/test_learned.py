"""The learned kernel and its parts, against closed forms and finite differences."""

import numpy as np
import pytest
from helpers import problem_of
from pytest import approx

import mmdode_lib as md
from benchmarks import problems
from benchmarks.zoo import kinds
from benchmarks.zoo.bounds import bound
from benchmarks.zoo.catalogue import EFFICIENCY
from benchmarks.zoo.studies import Study, digits
from mmdode_lib.method import fitting_conditions
from mmdode_lib.objective import Sampler, rounding_of
from mmdode_lib.objective.learned.shapes import Bumps, Modes


@pytest.fixture(autouse=True)
def as_in_a_fit():
    with fitting_conditions():
        yield


def sample(model, data, rough=False):
    problem = problem_of(model, data, rtol=1e-11)
    return Sampler(problem, np.random.default_rng(0), rough).at(problem.start)


def standing_still(columns):
    return md.Model(
        lambda t, x, p: 0 * x, lambda p, draw: draw.normal(p.m, 1, columns), {"m": md.Real(0)}
    )


@pytest.mark.parametrize("design", ["effects", "snapshots", "missing", "own doses", "many times"])
def test_the_gradient_is_that_of_the_value(design):
    if design == "many times":
        study = Study(
            lambda: kinds.exponential(times=np.linspace(0.1, 8, 200)), 30, "grid", (digits(3),)
        )
        model, data = study.kind().model, study.data(0)
    else:
        model, data = problems.oral_drug().model, problems.population(design, 0, 10)
    found = sample(model, data, rough=True).evaluation(0.0)
    steps = 1e-5 * np.eye(len(found.free))
    slopes = [
        (found.at(found.free + h).value - found.at(found.free - h).value) / 2e-5 for h in steps
    ]
    assert found.gradient == approx(slopes, rel=1e-4, abs=1e-6)
    assert found.focused().gradient == approx(found.gradient, rel=1e-6, abs=1e-9)
    assert found.losses().mean() == approx(found.value)


@pytest.mark.parametrize("kind", [Bumps, Modes])
def test_the_changes_of_a_shape_are_its_differences(kind):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(2, 300, 3)) + 3 * (rng.random((2, 300, 1)) < 0.3)
    w, dz, shape = rng.random((2, 300)), rng.normal(size=(2, 300, 4, 3)), kind.learned(z, 20)
    ends = [[w[:, None] @ shape.of(z + h * dz[:, :, p]) for p in range(4)] for h in (1e-6, -1e-6)]
    differences = np.concatenate(np.subtract(*ends), 1) / 2e-6
    assert shape.changes(w, z, dz, shape.of(z)) == approx(differences, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("name", ["growth", "growth, snapshots", "Ornstein–Uhlenbeck"])
def test_the_metric_is_the_fisher_information(name):
    study = EFFICIENCY[name]
    metric = sample(study.kind().model, study.data(0)).evaluation(0.0).metric(unbiased=True)
    assert np.sqrt(np.diag(np.linalg.inv(study.size * metric))) == approx(bound(study), rel=0.08)


def test_a_row_far_outside_has_no_pull():
    y = np.random.default_rng(0).normal(size=(500, 1, 3))
    clean, with_junk = (
        sample(standing_still(3), md.Data.trajectories(rows, [0])).evaluation(0.0)
        for rows in (y, np.concatenate([y, 1e3 + y[:100]]))
    )
    assert 600 * with_junk.gradient == approx(500 * clean.gradient, abs=0.05 * np.sqrt(1500))


@pytest.mark.parametrize("columns", [5, 300])
def test_the_precision_is_the_inverse_of_the_covariance(columns):
    """With 300 columns, the weakest directions share one variance."""
    study = Study(lambda: kinds.exponential(times=np.linspace(0.5, 8, columns)), 20)
    (law,) = sample(study.kind().model, study.data(0), rough=True).laws
    law, identity = law._replace(extra=0.1), np.eye(columns)[None]
    precision = np.linalg.inv(law.covariance_of(identity))
    assert law.times_precision(identity) == approx(precision, abs=1e-8)
    assert law.precision_diagonal()[0, 0] == approx(np.diag(precision[0]))
    chosen = law.precision_columns(np.zeros(2, int), np.array([3, 1]))
    assert chosen == approx(precision[0, [3, 1]], abs=1e-8)


def test_the_scale_is_logarithmic_for_proportional_noise_and_linear_for_additive():
    growth, wandering = (
        Study(kind, 100) for kind in (kinds.normal_growth, kinds.ornstein_uhlenbeck)
    )
    assert sample(growth.kind().model, growth.data(0)).knees < growth.data(0).values.min()
    assert sample(wandering.kind().model, wandering.data(0)).knees > 2


@pytest.mark.parametrize(
    ("save", "step", "significant"),
    [
        (lambda y: y, 0, np.inf),
        (lambda y: y.astype(np.float32), 0, np.inf),
        (lambda y: y.round(2), 0.01, np.inf),
        (lambda y: y.round(3).astype(np.float32), 0.001, np.inf),
        (lambda y: (4 * y).round() / 4, 0.25, np.inf),
        (lambda y: (1000 * y).round(-2), 100, np.inf),
        (lambda y: digits(3)(y, None), None, 3),
    ],
)
def test_rounding_is_read_from_the_data(save, step, significant):
    y = save(np.random.default_rng(0).lognormal(1, 1.5, 300))
    found = rounding_of(problem_of(standing_still(1), md.Data.snapshots({0: y})))
    assert found.digits == significant and (step is None or found.step == approx(step))
    assert found.apply(y.astype(float)) == approx(y, rel=1e-6)


def test_wrong_values_that_mask_each_other_are_found_and_a_junk_row_goes_whole():
    kind = kinds.exponential(times=np.linspace(0.4, 8, 20))
    y = kind.sample(np.random.default_rng(0), np.tile(kind.times, (200, 1)))
    y[3, [2, 7, 8, 15]] *= 10
    y[9] = np.random.default_rng(1).uniform(0, 30, 20)
    found = sample(kind.model, md.Data.trajectories(y, kind.times)).screen().suspects(0.0)
    assert found.values.tolist() == [62, 67, 68, 75] and found.individuals.tolist() == [9]
