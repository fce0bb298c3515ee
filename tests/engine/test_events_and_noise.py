"""Jumps that read the state, noise that states share, and noise that touches zero."""

import numpy as np
import pytest
import torch
from helpers import leaf
from pytest import approx
from scipy import stats

import mmdode_lib as md


def test_jumps_that_read_the_state_match_a_closed_form(gradient):
    """Growth, with a division, a transfer at a fitted time, a plain dose, and another division."""
    model = md.Model(
        lambda t, x, p: (p.a[0] * x[0], -x[1]),
        lambda p, draw: (1, 0),
        {"a": [0.4, 0.3, 1.5]},
        jumps=lambda p: [
            (1.0, lambda x: -x / 2),
            (p.a[2], lambda x: (-p.a[1] * x[0], p.a[1] * x[0] ** 2)),
            (2.0, (0, 1)),
            (2.5, lambda x: -x / 2),
        ],
    )

    def exact(a):
        rate, share, when = a
        moved = share * (torch.exp(rate * when) / 2) ** 2 * torch.exp(when - 3)
        return torch.stack([torch.exp(3 * rate) * (1 - share) / 4, (moved + np.exp(-1)) / 2])

    def solved(a):
        return model.simulate([3.0], 1, params={"a": a}, gradient=gradient, rtol=1e-9)[0, 0]

    a = leaf([0.4, 0.3, 1.5])
    assert solved(a).tolist() == approx(exact(a).tolist())
    found, wanted = (torch.autograd.functional.jacobian(f, a).numpy() for f in (solved, exact))
    assert found == approx(wanted, abs=1e-7)


def test_each_individual_is_reset_at_their_own_time():
    model = md.Model(
        lambda t, x, p: (1, 0),
        lambda p, draw: (5, p.when),
        {},
        effects=lambda p, draw: {"when": draw.uniform(0, 2)},
        jumps=lambda p: [(p.when, lambda x: (-x[0], 0)), (1.0, (10, 0))],
    )
    age, when = model.simulate([3.0], 40, seed=0)[:, 0].numpy().T
    assert age == approx(3 - when + 10 * (when < 1))


@pytest.mark.parametrize(
    "as_matrix", [lambda g: [[-g], [g]], lambda g: torch.stack([-g, g])[:, None]]
)
def test_a_shared_noise_conserves_the_sum(as_matrix):
    """A → B as a chemical Langevin equation. Its mean and variance are those of the binomial law."""
    model = md.Model(
        lambda t, x, p: (-p.k * x[0], p.k * x[0]),
        lambda p, draw: (100, 0),
        {"k": 0.5},
        diffusion=lambda t, x, p: as_matrix(torch.sqrt(p.k * x[0])),
    )
    y, left = model.simulate([1.0, 12.0], 4000, seed=0).numpy(), np.exp(-0.5)
    assert y.sum(2) == approx(100, rel=1e-9)
    assert y[:, 0, 0].mean() == approx(100 * left, abs=4 * 4.9 / np.sqrt(4000))
    assert y[:, 0, 0].var() == approx(100 * left * (1 - left), rel=4 * np.sqrt(2 / 4000))


def test_a_matrix_of_noise_gives_its_covariance():
    g = np.array([[1.0, 0.5, 0.0], [-0.3, 0.2, 0.8]])
    model = md.Model(
        lambda t, x, p: 0 * x, lambda p, draw: (0, 0), {"g": g}, diffusion=lambda t, x, p: p.g
    )
    y = model.simulate([2.0], 8000, seed=0)[:, 0].numpy()
    assert np.cov(y.T) == approx(2 * g @ g.T, abs=4 * 2.5 * np.sqrt(2 / 8000))


@pytest.mark.parametrize("root", [torch.sqrt, lambda x: x.clamp(min=0).sqrt()])
@pytest.mark.parametrize("inflow", [1.0, 0.3])
@pytest.mark.slow
def test_square_root_noise_that_touches_zero_has_its_exact_law(root, inflow):
    """dx = (a − x) dt + 2√x dW, whose x(2) is a scaled non-central χ² with a degrees of freedom."""
    model = md.Model(
        lambda t, x, p: p.a - x,
        lambda p, draw: 1,
        {"a": inflow},
        diffusion=lambda t, x, p: 2 * root(x),
    )
    n, scale = 4000, 1 - np.exp(-2)
    y, law = (
        model.simulate([2.0], n, seed=0).numpy().ravel(),
        stats.ncx2(inflow, np.exp(-2) / scale, scale=scale),
    )
    assert y.min() >= 0
    assert y.mean() == approx(law.mean(), abs=4 * law.std() / np.sqrt(n))
    assert y.std() == approx(law.std(), rel=4 * np.sqrt((law.stats("k") + 2) / (4 * n)))
    assert np.mean(y < law.median()) == approx(0.5, abs=4 * 0.5 / np.sqrt(n))
