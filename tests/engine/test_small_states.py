"""States that fall by many decades keep their relative accuracy, against closed forms."""

import math

import numpy as np
import pytest
import torch
from helpers import leaf, slope
from pytest import approx
from scipy.integrate import quad

import mmdode_lib as md


@pytest.mark.parametrize(("fall", "end"), [(1.5, 50.0), (2.0, 60.0), (5.0, 120.0)])
def test_a_population_that_dips_grows_back_to_the_right_size(gradient, fall, end):
    model = md.Model(
        lambda t, x, p: (x[1] * x[0], 0), lambda p, draw: (1e9, -p.fall), {"fall": fall},
        jumps=lambda p: [(20, (0, p.fall + 1))],
    )  # fmt: skip
    assert slope(model, [end], "fall", fall, gradient) == approx((1e9, -2e10), rel=1e-4)


def test_a_population_dips_and_grows_back_on_both_routes(build, gradient):
    """The rate turns from −fall to 1 between t = 19 and 21, since one route has no jumps."""

    def rhs(t, x, p):
        return (((t - 19) / 2).clamp(0, 1) * (p.fall + 1) - p.fall) * x

    model = build(rhs, lambda p, draw: 1e9, {"fall": 1.5})
    assert slope(model, [50.0], "fall", 1.5, gradient) == approx((1e9, -2e10), rel=1e-4)


def test_a_decay_is_right_on_a_log_scale(build, gradient):
    model = build(
        lambda t, x, p: -p.k * x, lambda p, draw: 1e7, {"k": 1.0},
        observe=lambda t, x, p, draw: x.log10(),
    )  # fmt: skip
    k, times = leaf(1.0), np.array([10.0, 25, 35, 50])
    y = model.simulate(times, 1, params={"k": k}, gradient=gradient).ravel()
    assert y.tolist() == approx(7 - times / math.log(10), abs=1e-4)
    assert torch.autograd.grad(y[-1], k)[0].item() == approx(-50 / math.log(10), rel=1e-4)


@pytest.mark.parametrize(
    "tap",
    [
        lambda t: 1 - torch.tanh(50 * (t - 1)),
        lambda t: 1 - torch.sigmoid(50 * (t - 1)),
        lambda t: 2 - (t - 0.5).clamp(0, 1) * 2,
        lambda t: (1 - t) + (1 - t).abs(),
    ],
)
def test_an_input_that_is_switched_off_leaves_no_floor(build, tap):
    y = build(lambda t, x, p: tap(t) - x, lambda p, draw: 0.0, {}).simulate([5.0, 85.0], 1).ravel()
    assert (y[1] / y[0]).item() == approx(math.exp(-80), rel=1e-4, abs=0)


def test_a_slow_depot_is_right_when_it_sets_the_tail(build, gradient):
    model = build(
        lambda t, x, p: (-p.k * x[0], p.k * x[0] - 5 * x[1]), lambda p, draw: (1, 0), {"k": 1.0},
        observe=lambda t, x, p, draw: x[1].log(),
    )  # fmt: skip
    assert slope(model, [60.0], "k", 1.0, gradient) == approx((-60 - math.log(4), -58.75), abs=1e-3)


def test_an_empty_depot_is_right_when_a_late_washout_uncovers_it(build):
    def rhs(t, x, p):
        return -x[0], x[0] - 6 * (t - 50).clamp(0, 1) * x[1]

    model = build(rhs, lambda p, draw: (1, 0), {}, observe=lambda t, x, p, draw: x[1])
    assert model.simulate([80.0], 1).item() == approx(math.exp(-80) / 5, rel=1e-4, abs=0)


def test_a_fast_depot_costs_few_steps_over_many_doses():
    """Followed down to underflow after each dose, it would pass the limit of steps."""
    model = md.Model(
        lambda t, x, p: (-50 * x[0], 50 * x[0] - 0.01 * x[1]), lambda p, draw: (0, 0), {},
        jumps=lambda p: [(24.0 * day, (1, 0)) for day in range(100)],
        observe=lambda t, x, p, draw: x[1],
    )  # fmt: skip
    exact = 50 / 49.99 * np.exp(-0.24 * np.arange(1, 101)).sum()
    assert model.simulate([2400.0], 1).item() == approx(exact, rel=1e-5)


def test_a_frequency_that_nearly_reaches_one_comes_back(build):
    """Its distance from 1 falls to 10⁻¹⁰, of which float64 holds six digits."""

    def rhs(t, x, p):
        return 0.2 * torch.sin(2 * math.pi * t / 365) * x * (1 - x)

    assert build(rhs, lambda p, draw: 0.5, {}).simulate([365.0], 1).item() == approx(0.5, rel=1e-4)


@pytest.mark.parametrize(
    "effect",
    [
        lambda c: 1 / (1 + 1 / c),
        lambda c: 1 / (1 + (1 / c) ** 4),
        lambda c: 1 / (1 + c**-1.1),
        lambda c: c**1.5 / (1 + c**1.5),
    ],
)
def test_an_effect_keeps_its_gradient_when_the_drug_is_long_gone(effect, gradient):
    """The drug underflows on the way, and the total effect is an integral over log c, over k."""
    model = md.Model(
        lambda t, x, p: (-p.k * x[0], effect(x[0]), 1e5 * (x[1] - x[2])),
        lambda p, draw: (10, 0, 0), {"k": 1.5}, observe=lambda t, x, p, draw: x[1],
    )  # fmt: skip
    area = quad(lambda u: effect(math.exp(u)), -60, math.log(10))[0]
    assert slope(model, [2000.0], "k", 1.5, gradient) == approx(
        (area / 1.5, -area / 2.25), rel=1e-4
    )


def test_a_ratio_of_two_extinct_states_is_an_error(gradient):
    model = md.Model(
        lambda t, x, p: (-p.k * x[0], -0.9 * p.k * x[1], x[0] / (x[0] + x[1])),
        lambda p, draw: (10, 50, 0), {"k": 6.0}, observe=lambda t, x, p, draw: x[2],
    )  # fmt: skip
    with pytest.raises(md.SolverError):
        slope(model, [168.0], "k", 6.0, gradient)


def test_a_tank_runs_dry_in_a_finite_time(build):
    model = build(lambda t, x, p: -x.clamp(min=0).sqrt(), lambda p, draw: 1.0, {})
    assert model.simulate([1.0, 3.0], 1).ravel().tolist() == approx([0.25, 0], abs=1e-6)


def test_a_chain_that_has_emptied_fills_again():
    """After the second dose the last state rises like t⁷ from 10⁻²⁰⁰."""

    def rhs(t, x, p):
        return torch.cat([0 * x[:1], x[:-1]]) - x

    model = md.Model(
        rhs, lambda p, draw: torch.zeros(8), {},
        jumps=lambda p: [(time, torch.eye(8)[0]) for time in (0, 500)],
    )  # fmt: skip
    exact = [3**i / math.factorial(i) * math.exp(-3) for i in range(8)]
    assert model.simulate([503.0], 1).ravel().tolist() == approx(exact, rel=1e-5)


@pytest.mark.parametrize(
    "force",
    [
        lambda a: torch.sin(a),
        lambda a: -torch.log(a / math.pi),
        lambda a: torch.tanh(0.41 * math.pi - 0.41 * a),
        lambda a: 0.41 * math.pi - 0.41 * a.relu(),
    ],
)
def test_a_speed_that_falls_to_rounding_does_not_stall_the_solver(force):
    model = md.Model(lambda t, x, p: (x[1], force(x[0]) - x[1]), lambda p, draw: (p.a, 0), {})
    y = model.simulate([1e5], 16, covariates={"a": np.linspace(2, 4, 16)})
    assert y[:, 0].numpy() == approx(np.tile([math.pi, 0], (16, 1)), abs=1e-9)
