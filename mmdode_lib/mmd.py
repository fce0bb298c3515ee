"""The Maximum Mean Discrepancy between two samples, and the test that they share a law."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .engine import WeightedRows, pair_sums
from .errors import check_first_derivative, whole_number
from .kernels import Gaussian, Kernel, as_samples, check_kernel, median_lengthscale

# Two numbers of scrambles have names of their own.
U_STATISTIC = 0  # independent rows: all pairs count but a row's with itself (2.5)
V_STATISTIC = 1  # all pairs count
_BLOCK = 2**22  # pairs held at once by PyTorch


def as_sample(points: np.ndarray, scrambles: int) -> WeightedRows:
    """`points` (groups, n, columns), weighted so that a sum over each row's partners is their mean.

    Quasi-random rows come in independent sets, or `scrambles`, and row i is in set i % `scrambles`.
    Rows of one set are not independent, so an unbiased estimate leaves out their pairs.
    """
    n = points.shape[1]
    if scrambles == V_STATISTIC:
        return WeightedRows(points, 1 / n)
    if scrambles == U_STATISTIC:
        return WeightedRows(points, 1 / (n - 1), np.arange(n))
    return WeightedRows(points, 1 / (n - n // scrambles), np.arange(n) % scrambles)


class Terms:
    """The two terms of MMD² that depend on a `sample` y, against the weighted `data` x:

        MMD² = mean k(y, y′) − 2 mean k(y, x) + mean k(x, x′) = `within` − 2 `across` + a constant.

    Both `mmd2` and `fit` are built on it. Each term has one value for each group.
    """

    def __init__(
        self, kernel: Kernel, sample: WeightedRows, data: WeightedRows, differentiated: bool
    ) -> None:
        self.sample, n = sample, sample.points.shape[1]
        within = pair_sums(kernel, sample, sample, differentiated)
        across = pair_sums(kernel, sample, data, differentiated)
        self.within, self.across = within.values.sum(1) / n, across.values.sum(1) / n
        self.value = self.within - 2 * self.across
        self.within_gradients, self.across_gradients = within.gradients, across.gradients

    def gradients(self) -> np.ndarray:
        """n ∂MMD²/∂yᵢ = 2 (mean ∇₁k(yᵢ, y′) − mean ∇₁k(yᵢ, x)), as in equation 2.4."""
        found = self.within_gradients - self.across_gradients
        found *= 2
        return found


def mmd2(
    x: ArrayLike | Tensor, y: ArrayLike | Tensor, kernel: Kernel, unbiased: bool = True
) -> Tensor:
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


def _samples(x: ArrayLike | Tensor, y: ArrayLike | Tensor, unbiased: bool) -> tuple[Tensor, Tensor]:
    x, y = as_samples(x, y)
    if unbiased and min(x.shape[0], y.shape[0]) < 2:
        raise ValueError("The unbiased estimator needs at least two rows in each sample, not one.")
    return x, y


class _Compiled(torch.autograd.Function):
    """MMD² on the CPU, with its gradient in each sample that is `wanted`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, y: Tensor, kernel: Kernel, unbiased: bool, wanted: list[bool]
    ) -> Tensor:
        a, b = x.detach().numpy(), y.detach().numpy()
        if kernel.radial:  # centring changes no distance, and saves digits
            some = np.sort(b[:: 1 + len(b) // 8], 0)
            a, b = a - some[len(some) // 2], b - some[len(some) // 2]
        estimator = U_STATISTIC if unbiased else V_STATISTIC
        sample_x, sample_y = as_sample(a[None], estimator), as_sample(b[None], estimator)
        of_x = Terms(kernel, sample_x, as_sample(b[None], V_STATISTIC), wanted[0])
        ctx.gradients = [of_x.gradients()[0] if wanted[0] else None, None]
        if wanted[1]:
            of_y = Terms(kernel, sample_y, as_sample(a[None], V_STATISTIC), True)
            within_y, ctx.gradients[1] = of_y.within[0], of_y.gradients()[0]
        else:
            within_y = pair_sums(kernel, sample_y, sample_y).values.sum() / len(b)
        value = of_x.value[0] + within_y
        return torch.from_numpy(np.array(value if unbiased else max(value, 0.0)))

    @staticmethod
    def backward(ctx: Any, weight: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative("mmd2")
        factor = weight.item()
        scaled = [g if g is None else torch.from_numpy(factor / len(g) * g) for g in ctx.gradients]
        return *scaled, None, None, None


def mmd2_in_blocks(x: Tensor, y: Tensor, kernel: Kernel, unbiased: bool) -> Tensor:
    """The same estimate in plain PyTorch, for rows on a GPU."""

    def block_sum(rows: Tensor, others: Tensor, diagonal: int | None) -> Tensor:
        values = kernel(rows, others)
        return values.sum() - (0 if diagonal is None else values.diagonal(diagonal).sum())

    def mean(rows: Tensor, others: Tensor, skip: bool) -> Tensor:
        size = max(1, _BLOCK // len(others))
        blocks = (
            checkpoint(
                block_sum, rows[i : i + size], others, i if skip else None, use_reentrant=False
            )
            for i in range(0, len(rows), size)
        )
        return sum(blocks, rows.new_zeros(())) / (len(rows) * (len(others) - skip))

    value = mean(x, x, unbiased) - 2 * mean(x, y, False) + mean(y, y, unbiased)
    return value if unbiased else value.clamp(min=0)


class TestResult(NamedTuple):
    """MMD², and how often it is at least that large under the null hypothesis."""

    statistic: float
    pvalue: float
    null: np.ndarray

    @classmethod
    def of(cls, statistic: float, null: np.ndarray) -> TestResult:
        ties = 1e-9 * abs(null).max()
        larger = int((null >= statistic - ties).sum())
        return cls(float(statistic), (1 + larger) / (1 + len(null)), null)

    def __repr__(self) -> str:
        return f"TestResult(statistic={self.statistic:.4g}, pvalue={self.pvalue:.4g})"


def two_sample_test(
    x: ArrayLike | Tensor,
    y: ArrayLike | Tensor,
    kernel: Kernel | None = None,
    *,
    permutations: int = 999,
    seed: int = 0,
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
    chosen = torch.from_numpy(in_x.T).double()  # a column for each split; the first is the real one
    (xx, x_all), total = (
        np.zeros((2, len(in_x))),
        0.0,
    )  # sums of the kernel: within x, x to all, and all
    size = max(1, _BLOCK // (n + m))
    for i in range(0, n + m, size):
        values = kernel(pooled[i : i + size], pooled)
        values.diagonal(i).zero_()
        xx += (values @ chosen * chosen[i : i + size]).sum(0).numpy()
        x_all += (values.sum(1) @ chosen[i : i + size]).numpy()
        total += values.sum().item()
    xy, yy = x_all - xx, total - 2 * x_all + xx
    found = xx / (n * (n - 1)) - 2 * xy / (n * m) + yy / (m * (m - 1))
    return TestResult.of(found[0], found[1:])
