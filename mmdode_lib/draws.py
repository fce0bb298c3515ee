"""The ``draw`` argument of a model's functions: random values, differentiable in their laws."""

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .errors import as_array, unknown

Numbers = Tensor | ArrayLike | Sequence[Tensor | float]
Size = int | Sequence[int] | None


def tensor(value: Numbers) -> Tensor:
    """A float64 tensor from a tensor, an array, a number or a nested sequence of them."""
    if isinstance(value, tuple | list) and value:
        return torch.stack([tensor(item) for item in value])
    return torch.as_tensor(value, dtype=torch.float64)


def _normal_cdf(z: Tensor) -> Tensor:
    return 0.5 * torch.erfc(z * -math.sqrt(0.5))


class Draw:
    """Each method transforms standard normal numbers, which it takes from `source`.

    Arguments broadcast against each other and against `size`. A new law is one more method: it
    gets its normals from `_take`, and turns them into its values by differentiable torch arithmetic.
    """

    def __init__(self, source: Callable[[int], Tensor]) -> None:
        self._source = source
        self.count = 0
        self.choices: list[tuple[int, np.ndarray]] = []

    def __getattr__(self, name: str) -> NoReturn:
        laws = [law for law in vars(Draw) if not law.startswith("_")]
        raise AttributeError(unknown(name, laws, "draw") + " A draw must be differentiable.")

    def _take(self, size: Size, *arguments: Numbers) -> tuple[Tensor, ...]:
        """Standard normals of the broadcast shape, then each of the `arguments` as a tensor."""
        tensors = [tensor(a) for a in arguments]
        shape = np.broadcast_shapes(() if size is None else size, *(t.shape for t in tensors))
        self.count += math.prod(shape)
        return self._source(math.prod(shape)).reshape(shape), *tensors

    def normal(self, mean: Numbers = 0.0, sd: Numbers = 1.0, size: Size = None) -> Tensor:
        z, mean, sd = self._take(size, mean, sd)
        return mean + sd * z

    def lognormal(self, median: Numbers, sd: Numbers, size: Size = None) -> Tensor:
        """`sd` is the standard deviation of the logarithm."""
        if isinstance(median, int | float) and median == 0:
            raise ValueError(
                "draw.lognormal takes the median, not the mean of the log: pass 1 for 0."
            )
        z, median, sd = self._take(size, median, sd)
        return median * torch.exp(sd * z)

    def uniform(self, low: Numbers = 0.0, high: Numbers = 1.0, size: Size = None) -> Tensor:
        z, low, high = self._take(size, low, high)
        return low + (high - low) * _normal_cdf(z)

    def truncated_normal(
        self,
        mean: Numbers,
        sd: Numbers,
        low: Numbers = -math.inf,
        high: Numbers = math.inf,
        size: Size = None,
    ) -> Tensor:
        """N(mean, sd²), given that it lies between `low` and `high`."""
        if isinstance(low, int | float) and isinstance(high, int | float) and low >= high:
            raise ValueError(f"draw.truncated_normal needs low < high, not {low} and {high}.")
        z, mean, sd, low, high = self._take(size, mean, sd, low, high)
        a, b = ((bound.clamp(-1e100, 1e100) - mean) / sd for bound in (low, high))
        # Inverting the smaller tail keeps full precision when the bounds are far from the mean.
        left = _normal_cdf(a) * _normal_cdf(-z) + _normal_cdf(b) * _normal_cdf(z)
        right = _normal_cdf(-a) * _normal_cdf(-z) + _normal_cdf(-b) * _normal_cdf(z)
        distance = torch.special.ndtri(torch.minimum(left, right))
        return mean + sd * torch.copysign(distance, left - right)

    def multivariate_normal(self, mean: Numbers, cov: Numbers) -> Tensor:
        cov = tensor(cov)
        if cov.ndim != 2 or cov.shape[0] != cov.shape[1]:
            raise ValueError(f"cov must be a square matrix, not of shape {tuple(cov.shape)}.")
        z, value = self._take(len(cov), mean)
        if z.ndim > 1:
            raise ValueError(
                f"mean must be a number or a vector, not of shape {tuple(value.shape)}."
            )
        for j in range(len(cov)):  # Cholesky's factor, column by column, in steps that compile
            column = cov[:, j] / torch.sqrt(cov[j, j]) * (torch.arange(len(cov)) >= j)
            value, cov = value + column * z[j], cov - column[:, None] * column
        return value

    def choice(self, rows: Numbers) -> Tensor:
        """One of `rows` (numbers, or rows of numbers), each as likely as any other."""
        table = as_array(rows, "The rows of draw.choice")
        if table.ndim == 0 or not table.size or not np.isfinite(table).all():
            raise ValueError("draw.choice needs at least one row, and only finite numbers.")
        flat = table.reshape(len(table), -1)
        self.choices.append((self.count, flat[np.argsort(flat[:, 0], kind="stable")]))
        return self._take(table.shape[1:])[0]  # the batch puts a row in place of these normals
