"""The special functions that `draw` needs beyond PyTorch's, for NumPy, native code and PyTorch."""

import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
import torch
from numba.extending import get_cython_function_address
from scipy import special
from torch import Tensor
lazy from scipy.special import cython_special

from .native import jit

_SUMMED = 50.0  # a mean below which adding up probabilities is faster than a distribution function
_WHOLE = 2.0**52  # beyond this, a float cannot count
_NUDGE = 1e-7  # relative, for a quantile's derivative in its shape
# The symbols by which native code calls SciPy.
_FROM_SCIPY = {
    "ndtri": "ndtri",
    "gammainccinv": "gammainccinv",
    "gammaincc": "gammaincc",
    "betainc": "betainc",
    "gammaln": "gammaln",
    "digamma": "psi",
}


def _external(name: str, arguments: int) -> Any:
    return numba.types.ExternalFunction(name, numba.float64(*[numba.float64] * arguments))


_ndtri, _betainc = _external("ndtri", 1), _external("betainc", 3)
_gammaincc, _gammainccinv = _external("gammaincc", 2), _external("gammainccinv", 2)


@jit
def _count(u: float, mean: float, excess: float) -> float:
    """The `u` quantile of a count whose variance is mean + `excess` · mean².

    That is Poisson's law for an excess of 0, the negative binomial for 1/dispersion, and the
    binomial for −1/trials. All three have P(k + 1)/P(k) = (1 + excess · k) · mean / ((k + 1) · fano),
    where fano is the variance over the mean.
    """
    fano = 1 + excess * mean
    if mean == 0:
        return 0.0
    if not (0 < mean < np.inf and -1e-15 < fano < np.inf):
        return np.nan
    if fano < 1e-15:  # every trial succeeds
        return np.rint(mean)
    if mean > _SUMMED or fano < 0.5:
        return _count_from_guess(u, mean, excess, fano)
    chance = math.exp(-math.log1p(excess * mean) / excess if excess else -mean)
    k, total = 0.0, chance
    while total < u and (k < mean or chance > 1e-17):
        chance *= (1 + excess * k) * mean / ((k + 1) * fano)
        k, total = k + 1, total + chance
    return k


@jit
def _count_from_guess(u: float, mean: float, excess: float, fano: float) -> float:
    """The guess is a gamma law's quantile if the tail is long, and else Cornish and Fisher's."""
    u = min(max(u, 1e-15), 1 - 1e-15)
    if fano > 2:
        guess = fano * _gammainccinv(mean / fano, 1 - u)
    else:
        z = _ndtri(u)
        guess = mean + math.sqrt(mean * fano) * z + (2 * fano - 1) * (z * z - 1) / 6
    k = max(np.rint(guess), 0.0)
    while k < _WHOLE and _at_most(k, mean, excess, fano) < u:
        k += 1
    while 0 < k < _WHOLE and k <= guess + 0.5 and _at_most(k - 1, mean, excess, fano) >= u:
        k -= 1
    return k


@jit
def _at_most(k: float, mean: float, excess: float, fano: float) -> float:
    if abs(fano - 1) < 1e-9:
        return _gammaincc(k + 1, mean)
    if excess > 0:
        return _betainc(1 / excess, k + 1, 1 / fano)
    failures = np.rint(-1 / excess) - k
    return _betainc(failures, k + 1, fano) if failures > 0 else 1.0


@cache
def _link_scipy() -> None:
    exported = cython_special.__pyx_capi__
    for symbol, name in _FROM_SCIPY.items():
        versions = (key for key in exported if re.fullmatch(rf"(__pyx_fuse_\d)?{name}", key))
        in_float64 = next(key for key in versions if '"double (double' in repr(exported[key]))
        llvm.add_symbol(symbol, get_cython_function_address(cython_special.__name__, in_float64))


@cache
def _link_count() -> object:
    """The result must be kept, as its code is freed with it."""
    _link_scipy()
    entry = numba.cfunc("float64(float64, float64, float64)")(lambda u, m, e: _count(u, m, e))
    llvm.add_symbol("count_quantile", entry.address)
    return entry


def link(source: str) -> None:
    """Make the symbols known that this LLVM `source` may call."""
    _link_count() if "@count_quantile" in source else _link_scipy()


def count_quantiles(u: np.ndarray, mean: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """`_count`, for arrays that broadcast."""
    _link_scipy()
    with np.errstate(all="ignore"):  # compiled code also works out the branch that it does not take
        return np.vectorize(_count, [float])(*(np.asarray(a, float) for a in (u, mean, excess)))


_operations = torch.library.Library("mmdode", "FRAGMENT")


def _operation(name: str, arguments: int, function: Callable[..., Any]) -> Callable[..., Tensor]:
    """A torch operation without a derivative, which the tracer sees under this `name`."""

    def on_tensors(*tensors: Tensor) -> Tensor:
        found = function(*(each.cpu().numpy() for each in tensors))
        return torch.from_numpy(np.array(found, float)).to(tensors[0].device)

    def on_batches(info: Any, axes: tuple, *tensors: Tensor) -> tuple[Tensor, int]:
        pairs = zip(tensors, axes, strict=True)
        return operation(*(t[None] if a is None else t.movedim(a, 0) for t, a in pairs)), 0

    _operations.define(f"{name}({', '.join(f'Tensor a{i}' for i in range(arguments))}) -> Tensor")
    _operations.impl(name, on_tensors, "CompositeExplicitAutograd")
    torch.library.register_vmap(f"mmdode::{name}", on_batches, lib=_operations)
    operation = getattr(torch.ops.mmdode, name)
    return lambda *tensors: operation(*(t.detach() for t in torch.broadcast_tensors(*tensors)))


count_quantile = _operation("count_quantile", 3, count_quantiles)
_upper_gamma_quantile = _operation("gammainccinv", 2, special.gammainccinv)
_hold = _operation("hold", 1, lambda value: value)


def gamma_quantile(shape: Tensor, beyond: Tensor) -> Tensor:
    """The value of the gamma law of scale 1 that has this chance `beyond` it.

    Its derivative in the `shape` has no closed form, so it is a difference.
    """
    held = _hold(shape)
    value = _upper_gamma_quantile(held, beyond)
    slope = (_upper_gamma_quantile(held * (1 + _NUDGE), beyond) - value) / (held * _NUDGE)
    return value + slope * (shape - held)
