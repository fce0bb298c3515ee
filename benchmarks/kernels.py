"""`mmd2` with its gradient in x, beside jitted JAX and geomloss."""

from collections.abc import Callable
from functools import partial
from typing import Any

import geomloss
import jax
import jax.numpy as jnp
import numpy as np
import torch

import mmdode_lib as md

from .floor import multiply_add
from .peers import jax_mean_kernel
from .study import row, seconds


def _root(squared: Any) -> Any:
    return jnp.sqrt(squared.clip(1e-30))


def _matern(squared: Any, inner: Any) -> Any:
    s = _root(5 * squared)
    return (1 + s + s * s / 3) * jnp.exp(-s)


# Ours, the same formula in JAX, and geomloss's name for it.
KERNELS: list[tuple[md.Kernel, Callable[..., Any], str | None]] = [
    (md.Gaussian(1.0), lambda squared, inner: jnp.exp(-0.5 * squared), "gaussian"),
    (md.Matern(1.0, 2.5), _matern, None),
    (md.InverseMultiquadric(1.0), lambda squared, inner: jax.lax.rsqrt(1 + squared), None),
    (md.Energy(), lambda squared, inner: -_root(squared), "energy"),
    (md.Polynomial([1, 1, 1]), lambda squared, inner: 1 + inner * (1 + inner), None),
]
SHAPES = [(100, 20), (1000, 2), (1000, 20), (5000, 20), (2000, 2000), (50_000, 20)]


def _with_jax(formula: Callable[..., Any], x: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    """Whole matrices while they are small, and then blocks of rows."""

    def loss(x: Any, y: Any) -> Any:
        mean = partial(jax_mean_kernel, formula)
        return mean(x, x, True) - 2 * mean(x, y, False) + mean(y, y, True)

    def in_blocks(x: Any, y: Any) -> Any:
        def block(pair: Any) -> Any:
            mean = partial(jax_mean_kernel, formula, skip=False)
            return jax.value_and_grad(lambda a: mean(a, x) - mean(a, y))(pair[0]), mean(pair[1], y)

        return jax.lax.map(block, (x.reshape(-1, 20, x.shape[1]), y.reshape(-1, 20, x.shape[1])))

    blocks = len(x) > 2000 or (len(x) >= 1000 and x.shape[1] < 100)
    run, pair = (
        jax.jit(in_blocks if blocks else jax.value_and_grad(loss)),
        (jnp.asarray(x), jnp.asarray(y)),
    )
    return lambda: jax.block_until_ready(run(*pair))


def _with_torch(loss: Callable[..., Any], x: np.ndarray, y: np.ndarray) -> Callable[[], Any]:
    pair = torch.tensor(x, requires_grad=True), torch.tensor(y)
    return lambda: torch.autograd.grad(loss(*pair), pair[0])


if __name__ == "__main__":
    floor = multiply_add()
    row("rows × columns", "kernel", "ours", "JAX", "geomloss", "ratio", "floor", header=True)
    for n, width in SHAPES:
        x, y = np.random.default_rng(0).normal(size=(2, n, width)) / np.sqrt(width)
        for kernel, formula, name in KERNELS[: 1 if n > 5000 else None]:
            ours = seconds(_with_torch(partial(md.mmd2, kernel=kernel), x, y))
            peers = [seconds(_with_jax(formula, x, y))]
            if name and n <= 5000:
                peers.append(
                    seconds(
                        _with_torch(
                            geomloss.SamplesLoss(name, blur=1.0, backend="tensorized"), x, y
                        )
                    )
                )
            # Inner products of x·x and y·y by symmetry, of x·y, and two products for the gradient.
            row(
                f"{n:,} × {width:,}", type(kernel).__name__, 1e3 * ours, 1e3 * peers[0],
                1e3 * peers[1] if peers[1:] else "", f"**{min(peers) / ours:.1f}×**", 4e3 * n * n * width * floor,
            )  # fmt: skip
