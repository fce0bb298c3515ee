"""Every path gives the same products with the Jacobian, here one that is known in closed form."""

import numpy as np
import pytest
from pytest import approx

import mmdode_lib as md
from mmdode_lib import gradients
from mmdode_lib.engine import CPU, CovariateLayout, Designs, Options, random_normals

TIMES = np.array([0.5, 2.0])
MODEL = md.Model(
    lambda t, x, p: -p.k * x,
    lambda p, draw: draw.lognormal(p.x0, 0.3),
    {"k": md.Positive(0.7), "x0": md.Positive(2.0)},
)


@pytest.fixture(scope="module")
def simulator():
    designs = Designs(CovariateLayout(), np.empty((1, 1, 0)), TIMES[None])
    return MODEL.simulator(designs, MODEL.space.point().theta, MODEL.space.active, CPU, 5)


@pytest.mark.parametrize(
    "path", ["Simulations", "ForwardSensitivities", "Adjoint", "AdjointJacobian"]
)
def test_products_with_the_jacobian_in_the_logs(simulator, path):
    rng = np.random.default_rng(0)
    batch = simulator.draw(5, random_normals(rng))
    found = getattr(gradients, path)(simulator, batch, MODEL.space.point(), Options(1e-9))
    exact = np.stack([-0.7 * TIMES[:, None] * found.y, found.y], 1)
    cotangents = rng.normal(size=found.y.shape)
    assert found.jacobian == approx(exact, rel=1e-7)
    assert found.pushforward(np.array([[2.0, 1]]))[:, 0] == approx(2 * exact[:, 0] + exact[:, 1])
    assert found.pullback(cotangents) == approx(np.einsum("nkto,nto->k", exact, cotangents))


@pytest.mark.parametrize(
    ("gradient", "parameters", "metric_of", "expected"),
    [
        ("auto", 3, None, "ForwardSensitivities"),
        ("auto", 50, None, "Adjoint"),
        ("auto", 50, 20, "ForwardSensitivities"),
        ("auto", 50, 1, "AdjointJacobian"),
        ("auto", 5000, 1, "Adjoint"),
        ("forward", 5000, None, "ForwardSensitivities"),
    ],
)
def test_the_cheapest_path_is_chosen(simulator, gradient, parameters, metric_of, expected):
    assert gradients.choose_path(gradient, simulator, parameters, metric_of).__name__ == expected


def test_sensitivities_by_way_of_the_effects_match_the_closed_form():
    """Four parameters act through two values of an individual, one of which is also observed."""
    model = md.Model(
        lambda t, x, p: -p.own * x,
        lambda p, draw: draw.lognormal(p.x0, p.x0_sd),
        {k: md.Positive(v) for k, v in {"k": 0.7, "sd": 0.4, "x0": 2.0, "x0_sd": 0.3}.items()},
        effects=lambda p, draw: {"own": draw.normal(p.k, p.sd)},
        observe=lambda t, x, p, draw: x * p.k,
    )  # fmt: skip
    point, designs = (
        model.space.point(),
        Designs(CovariateLayout(), np.empty((1, 1, 0)), TIMES[None]),
    )
    simulator = model.simulator(designs, point.theta, model.space.active, CPU, 500)
    batch = simulator.draw(500, random_normals(np.random.default_rng(0)))
    found = gradients.ForwardSensitivities(simulator, batch, point, Options(1e-9))
    u, v = batch.inputs[:, 0].T[:, :, None]
    slopes = np.broadcast_arrays(1 - 0.7 * TIMES, -0.4 * u * TIMES, 1.0, 0.3 * v)
    exact = np.stack(slopes, 1) * found.y[:, None, :, 0]
    assert found.jacobian[..., 0] == approx(exact, rel=1e-6, abs=1e-8)
