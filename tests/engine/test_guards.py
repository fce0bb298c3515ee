"""Models that could give a wrong number without a sign: each is solved rightly, or refused."""

import math
import random
import sys
import types

import numpy as np
import pytest
import torch
from helpers import leaf, slope
from pytest import approx

import mmdode_lib as md


def one(p, draw):
    return 1.0


@pytest.mark.parametrize(
    "rhs",
    [
        lambda t, x, p: torch.Tensor([-x[0]]),
        lambda t, x, p: torch.DoubleTensor([-x[0]]),
        lambda t, x, p: x.new([-x[0]]),
        lambda t, x, p: torch.tensor(data=[-x[0]]),
    ],
)
def test_no_constructor_turns_a_state_into_a_constant(rhs):
    with pytest.raises(ValueError, match="torch.stack"):
        md.Model(rhs, one, {}).simulate([1.0], 1)


@pytest.mark.parametrize("source", [np.random.rand, random.random, np.random.default_rng(0).random])
def test_random_numbers_from_elsewhere_are_refused(build, source):
    with pytest.raises(ValueError, match="from `draw`"):
        build(lambda t, x, p: -x, lambda p, draw: source(), {}).simulate([1.0], 5)


@pytest.mark.parametrize(
    "forcing",
    [
        lambda t, x, p: torch.where((t > 5) & (t < 5.01), 100.0, 0.0),
        lambda t, x, p: (t > 5).long(),
        lambda t, x, p: torch.round(t),
        lambda t, x, p: -1e9 * x + torch.where((t > 5) & (t < 5.01), 1e-9, 0.0),
        lambda t, x, p: torch.exp(-60_000 / p.k) * (t > 5),
        lambda t, x, p: torch.special.i0(x) * (t > 5),
        lambda t, x, p: torch.special.i0(t) + (t > 5),
    ],
)
def test_a_switch_in_time_is_refused_on_both_routes(build, forcing):
    with pytest.raises(ValueError, match="jumps"):
        build(lambda t, x, p: forcing(t, x, p) - x, one, {"k": 300.0}).simulate([10.0], 1)


def test_a_switch_on_the_state_has_no_gradient_on_either_route(build, gradient):
    model = build(lambda t, x, p: torch.where(x > 0.5, -p.k, -0.1), one, {"k": 1.0})
    with pytest.raises(ValueError, match="switches abruptly"):
        slope(model, [2.0], "k", 1.0, gradient)


def test_a_kink_through_an_unknown_function_is_not_taken_for_a_switch():
    def rhs(t, x, p):
        return torch.where(t > 1, torch.special.i0(t * 0 + 1), torch.special.i0(t)) + 0 * x

    expected = 1 + 1.0865210970235898 + 1.2660658777520084  # ∫₀¹ I₀ and I₀(1)
    assert md.Model(rhs, one, {}).simulate([2.0], 1).item() == approx(expected, rel=1e-5)


PULSES = {  # each of area 1, at time `at`
    "Gaussian": lambda t, at: torch.exp(-(((t - at) / 0.005) ** 2)) / (0.005 * math.pi**0.5),
    "sigmoids": lambda t, at: (
        100 * (torch.sigmoid(2e3 * (t - at + 0.005)) - torch.sigmoid(2e3 * (t - at - 0.005)))
    ),
    "triangle": lambda t, at: torch.clamp(0.005 - (t - at).abs(), min=0) / 0.005**2,
}


@pytest.mark.parametrize("clock", [False, True])
@pytest.mark.parametrize("shape", PULSES)
def test_a_short_pulse_is_not_stepped_over(build, gradient, shape, clock):
    def rhs(t, x, p):
        return PULSES[shape](x[1] if clock else t, p.at) * p.dose - 0.1 * x[0], 1 + 0 * x[1]

    model = build(rhs, lambda p, draw: (1, 0), {"at": 5.13, "dose": 1.0})
    left = math.exp(-0.487)
    assert slope(model, [10.0], "dose", 1.0, gradient) == approx(
        (1 / math.e + left, left), rel=1e-4
    )


@pytest.mark.parametrize("t0", [0.0, -3.0, 2020.0])
def test_a_kink_may_fall_on_an_observation_or_a_jump(build, t0):
    def rhs(t, x, p):
        return (t - t0 - 3).clamp(min=0) + (t - t0 - 1).abs() + 0 * x

    model = build(rhs, one, {}, t0=t0)
    assert model.simulate([t0 + 3, t0 + 4], 1).ravel().tolist() == approx([3.5, 6.5], rel=1e-5)
    dosed = md.Model(rhs, one, {}, t0=t0, jumps=lambda p: [(t0 + 1, 1.0)])
    assert dosed.simulate([t0 + 4], 1).item() == approx(7.5, rel=1e-5)


def test_the_adjoint_retakes_the_steps_of_a_quiet_start(build):
    model = build(
        lambda t, x, p: (
            p.k * torch.clamp(x[1] - 0.6, min=0) * x.new_tensor([1, 0])
            + x.new_tensor([0, 1]) * (1 + 0 * x[0].sin())
        ),
        lambda p, draw: (1, 0),
        {"k": 1.0},
    )
    assert slope(model, [1.0], "k", 1.0, "adjoint") == approx((1.08, 0.08), rel=1e-4)


def test_a_trial_step_that_overflows_is_only_rejected(build, gradient):
    model = build(lambda t, x, p: 10 * (p.a - x**3), lambda p, draw: 2.0, {"a": 1.0})
    assert slope(model, [30.0], "a", 1.0, gradient) == approx((1, 1 / 3), rel=1e-4)


def test_a_row_that_cannot_be_observed_has_no_say_in_the_gradient(gradient):
    model = md.Model(
        lambda t, x, p: -0.37 * p.k * x, lambda p, draw: p.x0, {"k": 1.0},
        observe=lambda t, x, p, draw: x.sqrt(),
    )  # fmt: skip
    k, options = leaf(1.0), {"covariates": {"x0": [1, -1]}, "on_failure": "nan"}
    y = model.simulate([2.0], 2, params={"k": k}, gradient=gradient, **options)
    assert torch.autograd.grad(y.nansum(), k)[0].item() == approx(-0.37 * math.exp(-0.37), rel=1e-5)


def test_a_jump_is_seen_at_its_time_despite_rounding_and_an_undefined_rate_before_it():
    late = md.Model(lambda t, x, p: 0, one, {}, jumps=lambda p: [(3 * 0.1, 1.0)])
    assert late.simulate([0.3], 1).item() == 2
    seeded = md.Model(
        lambda t, x, p: -x * x.log(), lambda p, draw: 0.0, {}, jumps=lambda p: [(0.0, 2.0)]
    )
    assert seeded.simulate([1.0], 1).item() == approx(2 ** (1 / math.e), rel=1e-5)


def test_the_noise_step_suits_every_individual():
    model = md.Model(lambda t, x, p: -p.k * x, lambda p, draw: 0.0, {}, diffusion=lambda t, x, p: 1)
    y = model.simulate([1.0], 4001, covariates={"k": [0.01] + [50] * 4000}, seed=0)
    assert y[1:].std().item() == approx(0.1, rel=4 / math.sqrt(8000))
    with pytest.raises(md.SolverError, match="4,096 pieces"):
        model.simulate([1.0, 2.0, 3.0], 1, covariates={"k": 1e4})


def test_a_module_of_settings_may_change(monkeypatch):
    settings = types.ModuleType("settings")
    monkeypatch.setitem(sys.modules, "settings", settings)

    def read(module):
        return module.RATE

    def importing(t, x, p):
        import settings

        return -settings.RATE * x

    for rhs in importing, lambda t, x, p: -read(settings) * x:
        model = md.Model(rhs, one, {})
        for settings.RATE in 1.0, 2.0:
            assert model.simulate([1.0], 1).item() == approx(math.exp(-settings.RATE), rel=1e-5)


def test_a_kernel_of_your_own_may_change():
    class Own(md.Kernel):
        def formula(self, squared, inner, numbers):
            return torch.exp(-self.rate * squared)

    kernel = Own()
    for kernel.rate in 1.0, 2.0:
        assert md.mmd2([0], [1], kernel, False).item() == approx(2 - 2 * math.exp(-kernel.rate))


@pytest.mark.parametrize(
    ("matrix", "advice"), [(torch.eye(1), r"\.double\(\)"), (torch.eye(1).to_sparse(), "dense")]
)
def test_a_matrix_from_outside_gets_advice(matrix, advice):
    with pytest.raises(ValueError, match=advice):
        md.Model(lambda t, x, p: -matrix @ x, one, {}).simulate([1.0], 1)


def test_empty_sums_and_rounded_covariates():
    model = md.Model(lambda t, x, p: x[1:].sum() + p.c.round() + 10 * p.c.trunc(), one, {})
    c = np.array([0.5, 1.5, 2.5, -1.7, 2.4])
    y = model.simulate([1.0], 5, covariates={"c": c})
    assert y.ravel().numpy() == approx(1 + c.round() + 10 * np.trunc(c))


@pytest.mark.parametrize(
    ("rhs", "initial", "advice"),
    [
        (lambda x, t, p: -x, one, "time first"),
        (lambda t, x: -x, one, r"In `rhs`.*rhs\(t, x, p\)"),
        (lambda t, x, p: x[1], one, "In `rhs`.*index 1"),
        (lambda t, x, p: p[0], one, "by name"),
        (lambda t, x, p: x ^ 2, one, r"x\*\*2"),
        (lambda t, x, p: -x, lambda p, draw: draw.lognormal(0, 1), "median"),
        (lambda t, x, p: -x, lambda p, draw: draw.weibull(3), "There are: normal, lognormal"),
    ],
)
def test_a_newcomers_slips_get_advice(rhs, initial, advice):
    with pytest.raises(ValueError, match=advice):
        md.Model(rhs, initial, {}).simulate([1.0], 1)
