"""Random forced, pulsed and rebounding models, at default settings, against SciPy at its best."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.integrate import solve_ivp

import mmdode_lib as md

pytestmark = pytest.mark.slow

NARROWEST = 1 / 2000  # of the span, for a pulse; SciPy's steps are at most that long


def positive_part(u):
    return (u + abs(u)) / 2


BUMPS = [
    lambda u, lib: lib.exp(-u * u),
    lambda u, lib: positive_part(1 - abs(u)),
    lambda u, lib: positive_part(1 - u * u),
    lambda u, lib: lib.tanh(u + 1) - lib.tanh(u - 1),
    lambda u, lib: 1 / (1 + u**6),
    lambda u, lib: positive_part(u) * lib.exp(-positive_part(u)),
]


def log_uniform(rng, low, high):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def forcing(rng):
    """Rectified or sharpened waves, with 3 to 60 periods. Time is in units of the span."""
    rate, phase = 2 * math.pi * log_uniform(rng, 3, 60), rng.uniform(0, 2 * math.pi)
    level, sharpness = rng.uniform(-0.5, 0.95), log_uniform(rng, 2, 30)
    waves = [
        lambda s, x, lib: 20 * positive_part(lib.sin(rate * s + phase) - level),
        lambda s, x, lib: 20 * lib.exp(sharpness * (lib.cos(rate * s + phase) - 1)),
        lambda s, x, lib: 5 + 5 * lib.tanh(sharpness * (lib.sin(rate * s + phase) - level)),
    ]
    return waves[rng.integers(len(waves))]


def pulses(rng):
    """One to three bumps, each narrow in time or in the first state, which rises from 1 to e."""
    parts = [
        (BUMPS[rng.integers(len(BUMPS))], rng.uniform(0.05, 0.95), rng.random() < 0.5)
        for _ in range(rng.integers(1, 4))
    ]
    width = log_uniform(rng, 3 * NARROWEST, 0.02)

    def total(s, x, lib):
        places = [x[0] - math.exp(at) if in_state else s - at for _, at, in_state in parts]
        return sum(part[0](u / width, lib) for part, u in zip(parts, places, strict=True)) / width

    return total


def random_model(kind, rng):
    """The second state has an input and a loss, and feeds the third, which saturates.

    In a rebounding model the loss takes away 8 to 40 decades and then turns into growth.
    """
    span, size = log_uniform(rng, 0.1, 1e4), log_uniform(rng, 1e-9, 1e9)
    source = forcing(rng) if kind == "forced" else pulses(rng)
    loss, turn = log_uniform(rng, 0.3, 30), rng.uniform(0.3, 0.6)
    depth = math.log(10) * rng.uniform(8, 40)

    def rhs(t, x, lib):
        s = t / span
        if kind == "rebounding":
            rate = depth / turn * lib.tanh(200 * (s - turn)) - source(s, x, lib)
            second = rate * x[1] * (1 - x[1] / (10 * size))
        else:
            second = size * source(s, x, lib) - loss * x[1]
        return x[0] / span, second / span, 5 * (x[1] / (size + x[1]) - x[2]) / span

    times = span * np.sort([*rng.uniform(0, 1, rng.integers(4)), 1.0])
    return rhs, (1.0, size, 0.1), times


def solved_twice(kind, seed):
    rhs, start, times = random_model(kind, np.random.default_rng(seed))
    model = md.Model(lambda t, x, p: rhs(t, x, torch), lambda p, draw: start, {})
    exact = solve_ivp(
        rhs, (0, times[-1]), start, "DOP853", times, args=(math,), rtol=1e-10, atol=0,
        max_step=NARROWEST * times[-1],
    )  # fmt: skip
    return model.simulate(times, 1)[0].numpy(), exact.y.T


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", ["forced", "pulsed", "rebounding"])
def test_simulate_makes_no_silent_error(kind, seed):
    ours, exact = solved_twice(kind, seed)
    assert ours == approx(exact, rel=1e-4, abs=0)
