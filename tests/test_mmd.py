"""Kernels and MMD², against formulas written out in NumPy and against autograd."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern

import mmdode_lib as md
from mmdode_lib.kernels import MultiscaleGaussian
from mmdode_lib.mmd import mmd2_in_blocks

UNIT = md.Gaussian(1.0)
FORMULAS = [
    (md.Gaussian(1.5), lambda x, y: np.exp(-(cdist(x, y) ** 2) / 4.5)),
    (md.Matern(1.5, 0.5), Matern(1.5, nu=0.5)),
    (md.Matern(1.5, 1.5), Matern(1.5, nu=1.5)),
    (md.Matern(1.5, 2.5), Matern(1.5, nu=2.5)),
    (md.InverseMultiquadric(2.0), lambda x, y: (1 + cdist(x, y) ** 2 / 4) ** -0.5),
    (md.Energy(), lambda x, y: -cdist(x, y)),
    (md.Polynomial([1, 2, 0.5]), lambda x, y: 1 + 2 * x @ y.T + 0.5 * (x @ y.T) ** 2),
    (
        MultiscaleGaussian(2.0, 2),
        lambda x, y: (np.exp(-(cdist(x, y) ** 2) / 8) + np.exp(-(cdist(x, y) ** 2) / 2)) / 2,
    ),
    (UNIT + 2 * md.Energy(), lambda x, y: np.exp(-(cdist(x, y) ** 2) / 2) - 2 * cdist(x, y)),
    (UNIT * md.Polynomial([0, 1]), lambda x, y: np.exp(-(cdist(x, y) ** 2) / 2) * (x @ y.T)),
]
KERNELS = [kernel for kernel, _ in FORMULAS]


@pytest.mark.parametrize("unbiased", [True, False])
@pytest.mark.parametrize(("kernel", "formula"), FORMULAS)
def test_values_and_gradients(kernel, formula, unbiased):
    rng = np.random.default_rng(0)
    x, y = rng.normal(1, 1, (70, 3)), rng.normal(0.5, 2, (45, 3))
    assert kernel(x, y).numpy() == approx(formula(x, y), abs=1e-10)
    xx, yy = (
        (formula(z, z).sum() - unbiased * np.trace(formula(z, z))) / len(z) / (len(z) - unbiased)
        for z in (x, y)
    )
    pair = [torch.tensor(z, requires_grad=True) for z in (x, y)]
    found, plain = md.mmd2(*pair, kernel, unbiased), mmd2_in_blocks(*pair, kernel, unbiased)
    assert found.item() == approx(xx + yy - 2 * formula(x, y).mean(), abs=1e-10)
    assert plain.item() == approx(found.item(), abs=1e-10)
    for a, b in zip(
        torch.autograd.grad(found, pair), torch.autograd.grad(plain, pair), strict=True
    ):
        assert a.numpy() == approx(b.numpy(), abs=1e-10)


def test_gradient_in_the_second_sample_alone():
    y = torch.linspace(0, 2, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda y: md.mmd2([0.0, 0.3, 1.0], y, UNIT), y)


def test_small_samples_have_their_known_values():
    assert md.mmd2([0, 1], [0, 2, 4], UNIT).item() == approx(-0.089748, abs=1e-6)
    assert md.mmd2([0, 1], [0, 2, 4], UNIT, unbiased=False).item() == approx(0.410209, abs=1e-6)
    assert md.mmd2([0, 1], [0, 1], UNIT).item() == approx(-0.393469, abs=1e-6)
    assert md.mmd2([0, 1], [0, 1], UNIT, unbiased=False).item() == approx(0, abs=1e-15)


@pytest.mark.parametrize("kernel", KERNELS)
def test_gradients_are_finite_at_zero_distance(kernel):
    x = torch.tensor([0.0, 0.0, 1.0], requires_grad=True)
    assert md.mmd2(x, [0, 2], md.Energy(), unbiased=False).item() == approx(0.555556, abs=1e-6)
    assert torch.autograd.grad(md.mmd2(x, [0, 2], kernel, unbiased=False), x)[0].isfinite().all()


def test_float32_rows_far_from_the_origin():
    x, y = 0.5 * torch.arange(40.0), 0.5 * torch.arange(30.0) + 2
    assert md.mmd2(x + 20_000, y + 20_000, UNIT).item() == approx(
        md.mmd2(x, y, UNIT).item(), abs=1e-13
    )


def test_ties_in_the_bandwidth():
    assert md.median_lengthscale([0] * 80 + [1] * 20) == 1
    with pytest.raises(ValueError, match="All rows are equal"):
        md.median_lengthscale([3.0] * 100)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
@pytest.mark.parametrize("shape", [(2000, 200), (50_000, 20)])
@pytest.mark.slow
def test_memory_is_linear_in_rows(shape):
    program = f"""
import resource, torch, mmdode_lib as md
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
x, y = torch.randn(2, *{shape}, dtype=torch.float64)
md.mmd2(x[:9].requires_grad_(), y[:9], md.Gaussian(5)).backward()
before = peak()
md.mmd2(x.requires_grad_(), y, md.Gaussian(5)).backward()
print(peak() - before)
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) < 300


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: md.mmd2([1], [0, 2], UNIT), "at least two rows"),  # K7
        (lambda: md.mmd2([[1, 2]] * 2, [0, 2], UNIT), "2 values"),
        (lambda: md.mmd2([1, np.nan], [0, 2], UNIT), "Row 1 of x"),
        (lambda: md.Gaussian(0), "positive"),
        (lambda: md.Matern(1, 2), "nu must be"),
        (lambda: UNIT * md.Energy(), "not a kernel"),
        (lambda: (md.Energy() + UNIT) * UNIT, "not a kernel"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_new_kernel_is_one_formula():
    class Cauchy(md.Kernel):
        def formula(self, squared, inner, numbers):
            return 1 / (1 + squared)

    assert md.mmd2([0], [2], Cauchy(), unbiased=False).item() == approx(2 - 2 / 5)


def kernel_in_the_library(formula):
    """A class as a maintainer would add it, with a setting that is not among its `numbers`."""

    def set_up(self, power):
        self.power, self.arguments = power, (power,)

    members = {"__module__": "mmdode_lib.kernels", "__init__": set_up, "formula": formula}
    return type("Added", (md.Kernel,), members)


def test_a_kernel_of_the_library_is_compiled_again_for_another_setting():
    kind = kernel_in_the_library(lambda self, squared, inner, numbers: (1 + squared) ** -self.power)
    for power in 1, 2:
        assert md.mmd2([0], [2], kind(power), unbiased=False).item() == approx(2 - 2 / 5**power)
    unwatched = kernel_in_the_library(lambda self, squared, *_: squared * self.arguments[0])
    with pytest.raises(IndexError):
        md.mmd2([0], [2], unwatched(1), unbiased=False)


def test_a_kernel_that_uses_inner_products_must_say_so():
    kind = kernel_in_the_library(lambda self, squared, inner, numbers: inner**self.power)
    with pytest.raises(ValueError, match="radial = False"):
        md.mmd2([0, 1], [2, 3], kind(2))


def test_a_gram_matrix_needs_rows_of_one_width():
    with pytest.raises(ValueError, match="Rows of x have 1 values"):
        UNIT(np.ones((3, 1)), np.ones((3, 2)))


def test_the_two_sample_test_has_level_and_power():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 200, 40, 2))
    results = [md.two_sample_test(a, b, UNIT, permutations=99) for a, b in zip(x, y, strict=True)]
    assert results[0].statistic == approx(md.mmd2(x[0], y[0], UNIT).item())
    assert np.mean([r.pvalue for r in results]) == approx(0.5, abs=4 * 0.29 / np.sqrt(200))
    assert md.two_sample_test(x[0], y[0] + 1.5).pvalue == 0.001
