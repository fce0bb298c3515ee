"""The ``draw`` argument of a model's functions: random values, made from standard normals."""

import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .engine import Table, count_quantile, gamma_quantile
from .errors import as_array, unknown

Numbers = Tensor | ArrayLike | Sequence[Tensor | float]
Size = int | Sequence[int] | None
_TINY = 1e-300  # the least value of an argument that must be above 0


def tensor(value: Numbers) -> Tensor:
    """A float64 tensor from a tensor, an array, a number or a nested sequence of them."""
    if isinstance(value, tuple | list) and value:
        return torch.stack([tensor(item) for item in value])
    return torch.as_tensor(value, dtype=torch.float64)


def _normal_cdf(z: Tensor) -> Tensor:
    return 0.5 * torch.erfc(z * -math.sqrt(0.5))


def _require(value: Numbers | None, what: str, low: float = 0.0, high: float = math.inf) -> None:
    """Check an argument that is a plain number. Any other that is out of range gives NaN."""
    if isinstance(value, int | float) and not low <= value <= high:
        raise ValueError(f"{what} must lie between {low:g} and {high:g}, not at {value}.")


def _unless_negative(mean: Tensor) -> Tensor:
    """`mean`, or NaN if it is negative, with no switch that would make it look abrupt."""
    return torch.sqrt(mean + _TINY) ** 2


def checked(values: Tensor, draw: Draw) -> Tensor:
    """The `values`, with NaN first if a class had impossible weights, which a `where` would hide."""
    if not draw.classes:
        return values
    are_possible = torch.cat([weights for _, weights in draw.classes]).amin() >= 0
    return torch.cat([torch.where(are_possible, values[:1], math.nan), values[1:]])


class Draw:
    """Each method transforms standard normal numbers, which it takes from `source`.

    Arguments broadcast against each other and against `size`. A new law is one more method: it
    gets its normals from `_take`, and turns them into its values by torch arithmetic.
    `varies` says whether an argument depends on a parameter, a covariate or another draw.
    """

    def __init__(
        self, source: Callable[[int], Tensor], varies: Callable[[object], bool] = lambda _: True
    ) -> None:
        self._source, self._varies = source, varies
        self.count = 0
        self.choices: list[Table] = []
        self.classes: list[tuple[Tensor, Tensor]] = []

    def __getattr__(self, name: str) -> NoReturn:
        laws = [law for law in vars(Draw) if not law.startswith("_")]
        raise AttributeError(unknown(name, laws, "draw"))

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

    def exponential(self, mean: Numbers, size: Size = None) -> Tensor:
        _require(mean, "The mean of draw.exponential")
        z, mean = self._take(size, mean)
        return -_unless_negative(mean) * torch.log(_normal_cdf(-z))

    def gamma(self, mean: Numbers, shape: Numbers, size: Size = None) -> Tensor:
        """Its variance is mean²/`shape`."""
        _require(mean, "The mean of draw.gamma")
        _require(shape, "The shape of draw.gamma", _TINY)
        z, mean, shape = self._take(size, mean, shape)
        return _unless_negative(mean) / shape * gamma_quantile(shape, _normal_cdf(-z))

    def student_t(
        self, df: Numbers, location: Numbers = 0.0, scale: Numbers = 1.0, size: Size = None
    ) -> Tensor:
        """A normal over the root of an independent χ²/`df`."""
        _require(df, "The df of draw.student_t", _TINY)
        z, df, location, scale = self._take(size, df, location, scale)
        return location + scale * z / torch.sqrt(self.gamma(1.0, df / 2, z.shape))

    def poisson(self, mean: Numbers, size: Size = None) -> Tensor:
        _require(mean, "The mean of draw.poisson")
        z, mean = self._take(size, mean)
        return count_quantile(_normal_cdf(z), mean, tensor(0.0))

    def binomial(self, n: Numbers, probability: Numbers, size: Size = None) -> Tensor:
        """The successes in `n` trials, which are rounded to a whole number."""
        _require(n, "The n of draw.binomial")
        _require(probability, "The probability of draw.binomial", 0, 1)
        z, n, probability = self._take(size, n, probability)
        trials = torch.round(n)
        return count_quantile(_normal_cdf(z), trials * probability, -1 / trials)

    def negative_binomial(self, mean: Numbers, dispersion: Numbers, size: Size = None) -> Tensor:
        """A count whose variance is mean + mean²/`dispersion`."""
        _require(mean, "The mean of draw.negative_binomial")
        _require(dispersion, "The dispersion of draw.negative_binomial", _TINY)
        z, mean, dispersion = self._take(size, mean, dispersion)
        excess = torch.where(dispersion > 0, 1 / dispersion, math.nan)
        return count_quantile(_normal_cdf(z), mean, excess)

    def bernoulli(self, probability: Numbers, size: Size = None) -> Tensor:
        """1 with this `probability`, and otherwise 0."""
        _require(probability, "The probability of draw.bernoulli", 0, 1)
        z, probability = self._take(size, probability)
        chances = probability.expand(z.shape).reshape(-1)
        found = [
            self._class(z_i, torch.stack([1 - p, p]))
            for z_i, p in zip(z.reshape(-1), chances, strict=True)
        ]
        return torch.cat(found).reshape(z.shape)

    def choice(self, rows: Numbers, weights: Numbers | None = None) -> Tensor:
        """One of `rows` (numbers, or rows of numbers), with chances in proportion to the `weights`.

        Both may depend on parameters and covariates. By default all rows are equally likely.
        """
        if not self._varies([rows, weights]):
            return self._from_table(rows, weights)
        table = tensor(rows)
        chances = torch.ones(table.shape[:1]) if weights is None else tensor(weights)
        _check_choice(table.shape, chances.shape)
        beyond, found = self._class(self._take(None)[0], chances / chances.sum()), table[0]
        for is_beyond, row in zip(beyond, table[1:], strict=True):
            found = torch.where(is_beyond > 0.5, row, found)
        return found

    def _class(self, z: Tensor, weights: Tensor) -> Tensor:
        """For each class but the last, 1 if a later one is drawn, and otherwise 0."""
        later = weights.flip(0).cumsum(0).flip(0)[1:]
        beyond = torch.floor(_normal_cdf(z) + later)
        self.classes.append((beyond, weights))
        return beyond

    def _from_table(self, rows: Numbers, weights: Numbers | None) -> Tensor:
        """Constant rows are looked up beforehand, so there may be thousands."""
        table = as_array(rows, "The rows of draw.choice")
        chances = (
            np.ones(table.shape[:1])
            if weights is None
            else as_array(weights, "The weights of draw.choice")
        )
        _check_choice(table.shape, chances.shape)
        if not (np.isfinite(table).all() and chances.min() >= 0 and 0 < chances.sum() < np.inf):
            raise ValueError("draw.choice needs only finite numbers, and weights of at least 0.")
        flat = table.reshape(len(table), -1)
        order = np.argsort(flat[:, 0], kind="stable")
        self.choices.append(Table(self.count, flat[order], chances[order].cumsum() / chances.sum()))
        return self._take(table.shape[1:])[0]  # the batch puts a row in place of these normals


def _check_choice(rows: Sequence[int], weights: Sequence[int]) -> None:
    """From the shapes of its arguments."""
    if not rows or not math.prod(rows):
        raise ValueError("draw.choice needs a list of at least one row, such as [0, 1, 2].")
    if tuple(weights) != (rows[0],):
        raise ValueError(
            f"draw.choice has {rows[0]} rows, so it needs as many weights, not shape {tuple(weights)}."
        )
