"""Kernels. Each is one formula in the squared distance and the inner product of two rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .engine import ZERO_DISTANCE, float64_device
from .errors import as_array

__all__ = [
    "Energy",
    "Gaussian",
    "InverseMultiquadric",
    "Kernel",
    "Matern",
    "Polynomial",
    "median_lengthscale",
]
Numbers = Sequence[float] | Tensor  # a kernel's `numbers`, which are a tensor while it is compiled


class Kernel:
    """The base of all kernels. ``kernel(x, y)`` is the matrix of its values on two sets of rows.

    A new kernel defines `formula`, and sets whichever of these attributes differ.

    Attributes
    ----------
    numbers : the constants that `formula` takes. They can change without another compilation.
    arguments : those of the constructor, in order. They are shown, and saved with a fit.
    radial : whether it depends on the distance alone, and not on the inner product.
    smooth : whether it has a metric (2.8) at zero distance.
    definite : whether it is positive definite, and not only conditionally so.
    """

    numbers: tuple[float, ...] = ()
    arguments: tuple[Any, ...] = ()
    radial = smooth = definite = True

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        """k(x, y) in torch arithmetic, from `squared` = ‖x − y‖², `inner` = ⟨x, y⟩ and `numbers`."""
        raise NotImplementedError

    def __call__(self, x: ArrayLike | Tensor, y: ArrayLike | Tensor) -> Tensor:
        x, y = as_samples(x, y)
        if self.radial:
            centre = y.detach().median(0).values
            x, y = x - centre, y - centre
        inner, total = x @ y.T, (x * x).sum(1)[:, None] + (y * y).sum(1)
        squared = total - 2 * inner
        squared = torch.where(squared > ZERO_DISTANCE * total, squared, 0.0)
        return self.formula(squared, inner, self.numbers)

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        return Product(self, other if isinstance(other, Kernel) else Polynomial([other]))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        shown = (f"{a:.4g}" if isinstance(a, float) else repr(a) for a in self.arguments)
        return f"{type(self).__name__}({', '.join(shown)})"


class _Scaled(Kernel):
    """A kernel with a lengthscale ℓ. Its first number is 1/ℓ²."""

    def __init__(self, lengthscale: float) -> None:
        if getattr(lengthscale, "requires_grad", False):
            raise ValueError("A lengthscale has no gradient. Divide the rows by it instead.")
        length = as_array(lengthscale, "lengthscale")
        if length.ndim or not 1e-150 < length < 1e150:
            raise ValueError(f"lengthscale must be one positive number, not {lengthscale}.")
        self.arguments, self.numbers = (float(length),), (float(length) ** -2,)

    @property
    def lengthscale(self) -> float:
        return self.arguments[0]


class Gaussian(_Scaled):
    """exp(−‖x − y‖²/2ℓ²). The thesis's σ in equation 4.3 is 1/2ℓ²."""

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        return torch.exp(squared * (-0.5 * numbers[0]))


class MultiscaleGaussian(_Scaled):
    """The mean of `scales` Gaussians with lengthscales ℓ, ℓ/2, ℓ/4 …, for the price of one."""

    def __init__(self, lengthscale: float, scales: int) -> None:
        super().__init__(lengthscale)
        self.scales, self.arguments = scales, (self.lengthscale, scales)

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        total = term = torch.exp(squared * (-0.5 * numbers[0]))
        for _ in range(self.scales - 1):
            term = term.clamp(min=1e-60) ** 4  # subnormal numbers are slow
            total = total + term
        return total / self.scales


class InverseMultiquadric(_Scaled):
    """1/√(1 + ‖x − y‖²/ℓ²)."""

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        return torch.rsqrt(1 + squared * numbers[0])


class Matern(_Scaled):
    """e⁻ˢ, (1 + s) e⁻ˢ or (1 + s + s²/3) e⁻ˢ for `nu` = ½, 3/2 or 5/2, with s = √(2ν) ‖x − y‖/ℓ."""

    def __init__(self, lengthscale: float, nu: float = 2.5) -> None:
        super().__init__(lengthscale)
        if nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5, not {nu!r}.")
        self.nu, self.smooth, self.arguments = nu, nu > 1, (self.lengthscale, float(nu))

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        # The root has no derivative at 0 even where the kernel has two; 1e-12 restores them.
        s = torch.sqrt(squared * (2 * self.nu * numbers[0]) + 1e-12 * self.smooth)
        return (1 + (self.nu > 1) * s + (self.nu > 2) / 3 * s * s) * torch.exp(-s)


class Energy(Kernel):
    """−‖x − y‖, whose MMD² is the energy distance. It has no scale to choose."""

    smooth = definite = False

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        return -torch.sqrt(squared)


class Polynomial(Kernel):
    """Σ cᵢ ⟨x, y⟩ⁱ, from i = 0. It compares only as many moments as its degree."""

    def __init__(self, coefficients: ArrayLike) -> None:
        array = as_array(coefficients, "coefficients")
        if array.ndim != 1 or not array.size or not (np.isfinite(array) & (array >= 0)).all():
            raise ValueError(f"coefficients must be numbers of at least 0, not {coefficients!r}.")
        self.numbers, self.arguments = tuple(array.tolist()), (array.tolist(),)
        self.radial = len(array) == 1

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        total = 0 * inner
        for i in reversed(range(len(numbers))):
            total = total * inner + numbers[i]
        return total


class Sum(Kernel):
    """``first + second``."""

    def __init__(self, first: Kernel, second: Kernel) -> None:
        self.arguments, self.numbers = (first, second), first.numbers + second.numbers
        self.radial, self.smooth = first.radial and second.radial, first.smooth and second.smooth
        self.definite = first.definite and second.definite

    def _parts(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Sequence[Tensor]:
        first, second = self.arguments
        cut = len(first.numbers)
        return (
            first.formula(squared, inner, numbers[:cut]),
            second.formula(squared, inner, numbers[cut:]),
        )

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        return torch.add(*self._parts(squared, inner, numbers))


class Product(Sum):
    """``first * second``."""

    def __init__(self, first: Kernel, second: Kernel) -> None:
        super().__init__(first, second)
        has_constant = any(isinstance(k, Polynomial) and k.radial for k in (first, second))
        if not (self.definite or has_constant):
            raise ValueError("A product with Energy is not a kernel. Add the two instead.")

    def formula(self, squared: Tensor, inner: Tensor, numbers: Numbers) -> Tensor:
        return torch.mul(*self._parts(squared, inner, numbers))


def check_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel must be one such as md.Gaussian(1.0), not {kernel!r}.")


def as_rows(rows: ArrayLike | Tensor, name: str) -> Tensor:
    """A float64 matrix with one row for each entry along the first axis."""
    if not isinstance(rows, Tensor):
        rows = torch.from_numpy(as_array(rows, name).copy())
    if rows.ndim == 0 or not rows.numel():
        raise ValueError(f"{name} must hold rows of numbers, but has shape {tuple(rows.shape)}.")
    rows = rows.double() if rows.is_cpu else rows.to(float64_device(rows.device)).double()
    rows = rows if rows.ndim == 2 else rows.reshape(len(rows), -1)
    finite = np.isfinite(rows.detach().numpy()) if rows.is_cpu else rows.isfinite().cpu().numpy()
    if not finite.all():
        raise ValueError(f"Row {finite.all(1).argmin()} of {name} is not finite.")
    return rows


def as_samples(x: ArrayLike | Tensor, y: ArrayLike | Tensor) -> tuple[Tensor, Tensor]:
    x, y = as_rows(x, "x"), as_rows(y, "y")
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"Rows of x have {x.shape[1]} values, but rows of y have {y.shape[1]}.")
    return x, y


def median_lengthscale(rows: ArrayLike | Tensor) -> float:
    """The median distance between rows that differ, from at most 1,000 of them.

    >>> median_lengthscale([0, 0, 0, 0, 2])
    2.0
    """
    matrix = as_rows(rows, "rows").detach().cpu()
    chosen = np.random.default_rng(0).permutation(len(matrix))[:1000]
    distances = torch.pdist(matrix[chosen])
    if not distances.any():  # the sample may have missed the few rows that differ
        distances = (matrix - matrix[chosen[0]]).norm(dim=1)
    if not distances.any():
        raise ValueError("All rows are equal, so they have no distance to take a lengthscale from.")
    return float(np.median(distances[distances > 0].numpy()))
