"""Inputs that come and go, in time or in a state, against quadrature and closed forms."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as functional
from helpers import leaf, slope
from pytest import approx
from scipy.integrate import quad

import mmdode_lib as md
from mmdode_lib.engine.compiler.graph import Graph, ancestors, evaluate
from mmdode_lib.engine.solver import steppers


def daylight_integral(k, dawn, end):
    """x(end) for x′ = max(sin(2π(t − dawn)/24), 0) − kx from 0, summed day by day."""
    w = 2 * math.pi / 24
    dusks = dawn + 12 + 24 * torch.arange(round(end / 24))
    return (w * (1 + torch.exp(-12 * k)) / (w * w + k * k) * torch.exp(-k * (end - dusks))).sum()


def daylight(t, x, p):
    return torch.sin(2 * math.pi * (t - p.dawn) / 24).clamp(min=0) - p.k * x


def test_a_daily_input_counts_in_full_between_weekly_samples(build, gradient):
    model = build(daylight, lambda p, draw: 0.0, {"k": 0.005, "dawn": 6.0})
    params = {"k": leaf(0.005), "dawn": leaf(6.0)}
    found = model.simulate(168 * np.arange(1, 9), 1, params=params, gradient=gradient)[0, -1, 0]
    exact = daylight_integral(**params, end=8 * 168)
    assert exact.item() == approx(63.5524, abs=1e-4)
    assert found.item() == approx(exact.item(), rel=1e-5)
    ours, right = (torch.stack(torch.autograd.grad(y, [*params.values()])) for y in (found, exact))
    assert ours.tolist() == approx(right.tolist(), rel=1e-4)


def test_a_daily_input_counts_in_full_over_ten_years():
    model = md.Model(daylight, lambda p, draw: 0.0, {"k": 1e-5, "dawn": 6.0})
    exact = daylight_integral(leaf(1e-5), 6.0, 87_600)
    assert model.simulate([87_600], 1).item() == approx(exact.item(), rel=1e-5)


def test_a_pulse_that_is_narrow_in_a_state_is_found(build, gradient):
    def rhs(t, x, p):
        density = torch.exp(-0.5 * ((x[0] - 5) / 0.001) ** 2) / (0.001 * math.sqrt(2 * math.pi))
        return p.rate * x[0], x[0] * density

    model = build(rhs, lambda p, draw: (1, 0), {"rate": 0.5}, observe=lambda t, x, p, draw: x[1])
    assert slope(model, [8.0], "rate", 0.5, gradient) == approx((2, -4), rel=1e-4)


SHAPES = {  # of u, in which each is about 1 wide and 1 high
    "Gaussian": lambda u: torch.exp(-u * u),
    "Gaussian that is scaled back": lambda u: torch.exp(100 - u * u) / math.exp(100),
    "Gaussian in base 10": lambda u: 10 ** (-u * u),
    "flat top": lambda u: torch.exp(-(u**8)),
    "Laplace": lambda u: torch.exp(-u.abs()),
    "triangle": lambda u: (1 - u.abs()).relu(),
    "parabola": lambda u: (1 - u * u).relu(),
    "two ramps": lambda u: (u + 1).clamp(0, 1) - u.clamp(0, 1),
    "two tanh": lambda u: torch.tanh(u + 1) - torch.tanh(u - 1),
    "two erf": lambda u: torch.erf(u + 1) - torch.erf(u - 1),
    "two sigmoids": lambda u: torch.sigmoid(u + 1) * torch.sigmoid(1 - u),
    "three softplus": lambda u: (
        functional.softplus(u + 1) - 2 * functional.softplus(u) + functional.softplus(u - 1)
    ),
    "rational": lambda u: 1 / (1 + u**4),
    "squared Lorentzian": lambda u: (1 + u * u) ** -2,
    "high power": lambda u: (1 + u * u / 50) ** -50.5,
    "alpha function": lambda u: u.relu() * torch.exp(-u.relu()),
    "piece of a cosine": lambda u: 1 + torch.cos(u.clamp(-math.pi, math.pi)),
}


def area(shape):
    def height(u):
        return SHAPES[shape](torch.tensor(u, dtype=torch.float64)).item()

    edges = [-300, -30, -math.pi, -1, 0, 1, math.pi, 30, 300]
    return sum(quad(height, a, b, epsabs=1e-9)[0] for a, b in zip(edges, edges[1:], strict=False))


@pytest.mark.parametrize("along", ["time", "state", "stiff state"])
@pytest.mark.parametrize("shape", SHAPES)
def test_no_shape_of_pulse_is_stepped_over(shape, along):
    """Each of 64 individuals meets it at another place, and it covers a millionth of the way."""

    def rhs(t, x, p):
        speed = 1 if along == "time" else 0.3 * x[1]
        pulse = SHAPES[shape](((t if along == "time" else x[1]) - p.at) / 1e-5) / 1e-5
        return pulse * speed, 0.3 * x[1], 1e7 * (x[1] - x[2]) * (along == "stiff state")

    at = np.random.default_rng(0).uniform(2, 9, 64)
    y = md.Model(rhs, lambda p, draw: (1, 1, 1), {}).simulate([10.0], 64, covariates={"at": at})
    assert y[:, 0, 0].numpy() == approx(1 + area(shape), rel=1e-4)


@pytest.mark.parametrize("shape", ["Gaussian", "triangle", "two sigmoids", "rational"])
def test_each_individual_meets_their_own_pulse_on_both_routes(build, shape):
    model = build(
        lambda t, x, p: SHAPES[shape]((t - p.at) / 0.002) / 0.002 + 0 * x, lambda p, draw: 1.0, {}
    )
    at = np.random.default_rng(0).uniform(1e3, 1e6, 300)
    y = model.simulate([1e6], 300, covariates={"at": at})
    assert y.ravel().numpy() == approx(1 + area(shape), rel=1e-4)


PERIODIC = {
    "tip of a sine": lambda a: (torch.sin(a) - 0.999).relu(),
    "power of a sine": lambda a: torch.sin(a / 2) ** 2000,
    "von Mises": lambda a: torch.exp(400 * torch.cos(a)) / math.exp(400),
    "gated sine": lambda a: torch.sigmoid(5000 * (torch.sin(a) - 0.995)),
    "Gaussian of a sine": lambda a: torch.exp(-((torch.sin(a) / 0.01) ** 2)),
}


@pytest.mark.parametrize("shape", PERIODIC)
def test_no_period_of_a_train_of_pulses_is_lost(shape):
    phases = torch.arange(2**18, dtype=torch.float64) * (2 * math.pi / 2**18)
    mean = PERIODIC[shape](phases).mean().item()
    model = md.Model(lambda t, x, p: PERIODIC[shape](2 * math.pi * t) / mean, lambda p, draw: 1, {})
    assert model.simulate([256.0], 1).item() == approx(257, abs=0.1)  # each period adds 1


@pytest.mark.parametrize("gate", [torch.relu, torch.sigmoid])
def test_a_polynomial_may_open_several_windows(gate):
    """Each individual has four roots of their own, and so two windows."""
    rng = np.random.default_rng(0)
    roots = np.cumsum(rng.lognormal(0, 1, (64, 4)) * [30, 1, 10, 1], axis=1)

    def window(t, a, b, c, d):
        return gate(-(t - a) * (t - b) * (t - c) * (t - d))

    model = md.Model(lambda t, x, p: window(t, p.a, p.b, p.c, p.d), lambda p, draw: 1.0, {})
    y = model.simulate([2000.0], 64, covariates=dict(zip("abcd", roots.T, strict=True)))
    grids = [torch.linspace(r[0] - 5, r[3] + 5, 10**6, dtype=torch.float64) for r in roots]
    exact = [
        1 + torch.trapezoid(window(t, *r), t).item() for t, r in zip(grids, roots, strict=True)
    ]
    assert y.ravel().tolist() == approx(exact, rel=1e-4)


def test_a_daily_meal_may_be_written_with_a_remainder(gradient):
    model = md.Model(
        lambda t, x, p: (p.width - (t % 24 - 8).abs()).relu(), lambda p, draw: 0.0, {"width": 0.5}
    )
    assert slope(model, [2400.0], "width", 0.5, gradient) == approx((25, 100), rel=1e-4)


def test_a_state_that_only_grazes_a_threshold_is_seen():
    """x = sin t stays above cos 0.01 for a time of 0.02 in each turn."""

    def rhs(t, x, p):
        return x[1], -x[0], (x[0] - math.cos(0.01)).relu()

    y = md.Model(rhs, lambda p, draw: (0, 1, 0), {}).simulate([10.0], 1, rtol=1e-10)
    assert y[0, 0, 2].item() == approx(4 * (math.sin(0.01) - 0.01 * math.cos(0.01)), rel=1e-4)


def test_a_band_of_a_state_made_of_hill_terms_is_seen():
    def band(a):
        return 1 / (1 + (5 / a) ** 2000.5) / (1 + (a / 5.01) ** 2000.5)

    model = md.Model(lambda t, x, p: (0.01, band(x[0])), lambda p, draw: (4, 0.1), {})
    exact = 0.1 + 100 * quad(band, 4.9, 5.1, points=[5, 5.01])[0]
    assert model.simulate([200.0], 1)[0, 0, 1].item() == approx(exact, rel=1e-4)


def test_a_clock_that_wraps_round_loses_no_pulse():
    def rhs(t, x, p):
        return 1, SHAPES["Gaussian"]((x[0] % 24 - 8) / 0.01) / 0.01

    y = md.Model(rhs, lambda p, draw: (0, 1), {}).simulate([2400.0], 1)
    assert y[0, 0, 1].item() == approx(1 + 100 * math.sqrt(math.pi), rel=1e-4)


@pytest.mark.slow
def test_an_input_from_a_table_that_cannot_be_compiled_is_resolved():
    knots = torch.arange(0.0, 1001, dtype=torch.float64)
    values = 1.0 * (knots % 170 == 99).double()

    def rhs(t, x, p):
        i = torch.searchsorted(knots, t.reshape(1)).clamp(1, 1000)
        return values[i - 1] + (values[i] - values[i - 1]) * (t - knots[i - 1])

    model = md.Model(rhs, lambda p, draw: 1.0, {})
    assert model.route().startswith("PyTorch")
    assert model.simulate([1000.0], 1).item() == approx(1 + values.sum().item(), rel=1e-3)


def test_two_states_that_meet_and_stay_together_do_not_chatter():
    """The kink's gap falls to rounding, while both of its sides go on moving."""

    def rhs(t, x, p):
        flow = 50 * (x[0] - x[1]).relu()
        return -flow - 0.01 * x[0], flow - 0.01 * x[1]

    y = md.Model(rhs, lambda p, draw: (2, 0), {}).simulate([500.0], 1)
    assert y.ravel().tolist() == approx([math.exp(-5)] * 2, rel=1e-5)


@pytest.mark.parametrize("stepper", [steppers.explicit, steppers.implicit])
def test_a_step_knows_its_slopes_at_both_ends(stepper):
    graph = Graph()
    t, h, x = map(graph.leaf, "thx")
    step = stepper(lambda t, x: [t - x[0] * x[0]], t, h, [x])
    nodes = [*step.state, *step.start_slope, *step.end_slope]
    values = evaluate(ancestors(nodes), {t: 0.3, h: 0.01, x: 1.0})
    new, start, end = (values[node] for node in nodes)
    assert (start / 0.01, end / 0.01) == approx((0.3 - 1, 0.31 - new**2), rel=1e-5)
