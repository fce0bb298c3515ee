"""The Maximum Mean Discrepancy between two samples, and the test that they share a law."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .errors import check_first_derivative, whole_number
from .kernels import Gaussian, Kernel, as_rows, check_kernel, median_lengthscale
from .pairs import Rows, pair_sums

_BLOCK = 2**22  # pairs held at once by PyTorch


def mmd2(x: Any, y: Any, kernel: Kernel, unbiased: bool = True) -> Tensor:
    """mean k(x, x′) − 2 mean k(x, y) + mean k(y, y′), differentiable in `x` and `y`.

    The unbiased estimate (2.5) leaves out each row's pair with itself, and can be negative.
    Axes after the first are flattened, so trajectories can be passed as they are.

    >>> import mmdode_lib as md
    >>> round(md.mmd2([0, 1], [0, 2, 4], md.Gaussian(1.0)).item(), 6)
    -0.089748
    """
    check_kernel(kernel)
    x, y = _samples(x, y, unbiased)
    if x.is_cpu and y.is_cpu:
        wanted = [torch.is_grad_enabled() and rows.requires_grad for rows in (x, y)]
        return _Compiled.apply(x, y, kernel, unbiased, wanted)
    device = y.device if x.is_cpu else x.device
    return mmd2_in_blocks(x.to(device), y.to(device), kernel, unbiased)


def _samples(x: Any, y: Any, unbiased: bool) -> tuple[Tensor, Tensor]:
    x, y = as_rows(x, "x"), as_rows(y, "y")
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"Rows of x have {x.shape[1]} values, but rows of y have {y.shape[1]}.")
    if unbiased and min(x.shape[0], y.shape[0]) < 2:
        raise ValueError("The unbiased estimator needs at least two rows in each sample, not one.")
    return x, y


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, kernel: Kernel, unbiased: bool, wanted: Any) -> Any:
        arrays = x.detach().numpy(), y.detach().numpy()
        sample = np.sort(arrays[1][:: 1 + len(arrays[1]) // 8], 0)
        centre = sample[len(sample) // 2] * kernel.radial
        sides = []
        for rows, first in zip(arrays, (0, len(arrays[0])), strict=True):
            labels = first + np.arange(len(rows)) if unbiased else np.nan
            sides.append(Rows((rows - centre)[None], 1.0, labels))
        value, ctx.gradients = 0.0, [None] * 5
        leader = int(wanted[1] and not wanted[0])  # whose pass gives the cross term
        for i, (own, other) in enumerate((sides, sides[::-1])):
            n, m = len(arrays[i]), len(arrays[1 - i])
            within = pair_sums(kernel, own, own, wanted[i])
            terms = within.values * (1 / (n * (n - unbiased)))
            if wanted[i] or i == leader:
                across = pair_sums(kernel, own, other, wanted[i])
                terms -= across.values * ((i == leader) * 2 / (n * m))
            if wanted[i]:
                gradient = within.gradients[0]
                gradient *= m / (n - unbiased)
                gradient -= across.gradients[0]
                ctx.gradients[i], ctx.scale = gradient, 2 / (n * m)
            value += terms.sum()
        return torch.from_numpy(np.array(value if unbiased else max(value, 0.0)))

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> Any:
        check_first_derivative("mmd2")
        scale = weight.item() * ctx.scale
        return tuple([g if g is None else torch.from_numpy(scale * g) for g in ctx.gradients])


def mmd2_in_blocks(x: Tensor, y: Tensor, kernel: Kernel, unbiased: bool) -> Tensor:
    """The same estimate in plain PyTorch, for rows on a GPU."""

    def block_sum(rows: Tensor, others: Tensor, diagonal: int | None) -> Tensor:
        values = kernel(rows, others)
        return values.sum() - (0 if diagonal is None else values.diagonal(diagonal).sum())

    def mean(rows: Tensor, others: Tensor, skip: bool) -> Any:
        size = max(1, _BLOCK // len(others))
        blocks = (
            checkpoint(
                block_sum, rows[i : i + size], others, i if skip else None, use_reentrant=False
            )
            for i in range(0, len(rows), size)
        )
        return sum(blocks) / (len(rows) * (len(others) - skip))

    value = mean(x, x, unbiased) - 2 * mean(x, y, False) + mean(y, y, unbiased)
    return value if unbiased else value.clamp(min=0)


class TestResult(NamedTuple):
    """MMD², and how often it is at least that large under the null hypothesis."""

    statistic: float
    pvalue: float
    null: np.ndarray

    @classmethod
    def of(cls, statistic: float, null: np.ndarray) -> "TestResult":
        ties = 1e-9 * abs(null).max()
        larger = int((null >= statistic - ties).sum())
        return cls(float(statistic), (1 + larger) / (1 + len(null)), null)

    def __repr__(self) -> str:
        return f"TestResult(statistic={self.statistic:.4g}, pvalue={self.pvalue:.4g})"


def two_sample_test(
    x: Any, y: Any, kernel: Kernel | None = None, *, permutations: int = 999, seed: int = 0
) -> TestResult:
    """Test whether the rows of `x` and `y` come from one distribution, by permuting them.

    The default kernel is Gaussian, with the median distance of the pooled rows. If `y` is
    simulated from a model that was fitted to `x`, use ``fit.test()`` instead.
    """
    x, y = _samples(x, y, unbiased=True)
    pooled, n, m = torch.cat([x.cpu(), y.cpu()]).detach(), len(x), len(y)
    kernel = Gaussian(median_lengthscale(pooled)) if kernel is None else kernel
    check_kernel(kernel)
    in_x = np.tile(np.arange(n + m) < n, (1 + whole_number(permutations, "permutations"), 1))
    np.random.default_rng(seed).permuted(in_x[1:], axis=1, out=in_x[1:])
    chosen = torch.from_numpy(in_x.T).double()
    xx, x_all, total = 0.0, 0.0, 0.0
    size = max(1, _BLOCK // (n + m))
    for i in range(0, n + m, size):
        values = kernel(pooled[i : i + size], pooled)
        values.diagonal(i).zero_()
        xx += (values @ chosen * chosen[i : i + size]).sum(0).numpy()
        x_all += (values.sum(1) @ chosen[i : i + size]).numpy()
        total += values.sum().item()
    found: Any = xx / (n * (n - 1)) - 2 * (x_all - xx) / (n * m)
    found += (total - 2 * x_all + xx) / (m * (m - 1))
    return TestResult.of(found[0], found[1:])
