"""A population that the user's own function simulates."""

import copy
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike

from . import engine
from .draws import Draw
from .engine import BlackBox, CovariateLayout, Designs
from .equations import Names
from .errors import as_array
from .parameters import Space
from .population import Noise, Population


class Simulator(Population):
    """Any simulator: Gillespie's algorithm, a delay equation, or another program's model.

    `fit` and `load` take it in place of a `Model`. Derivatives come from differences, on common
    random numbers.

    Parameters
    ----------
    function : ``function(p, times, n, rng)`` is an array (n, times, outputs) of `n` independent
        individuals. ``p`` holds parameters and covariates as NumPy values, `times` ascend, and `rng`
        is a NumPy generator, from which all random numbers must come. The last axis may be left out
        for one output. NaN says that these parameters cannot be simulated, and a fit avoids them.
    params : as for a `Model`, but without networks.
    t0 : the time at which individuals start.

    Examples
    --------
    >>> import mmdode_lib as md
    >>> def deaths(p, times, n, rng):
    ...     lives = rng.exponential(1 / p.rate, (n, 100, 1))
    ...     return (lives > times).sum(1)
    >>> md.Simulator(deaths, {"rate": md.Positive(0.5)}).simulate([0, 1], n=3).shape
    torch.Size([3, 2, 1])
    """

    is_costly = True

    def __init__(
        self, function: Callable[..., ArrayLike], params: Mapping[str, object], *, t0: float = 0.0
    ) -> None:
        if not callable(function):
            raise ValueError(f"`function` must be function(p, times, n, rng), not {function!r}.")
        super().__init__(params, t0)
        if self.space.networks:
            raise ValueError("An md.Simulator cannot fit a network's weights. Use an md.Model.")
        self.function = function
        self._noise: Noise | None = None

    def simulator(
        self,
        designs: Designs,
        theta: np.ndarray,
        active: np.ndarray,
        device: torch.device,
        sample_size: int,
        dt: float | None = None,
    ) -> engine.Simulator:
        layout = designs.layout
        if clash := self.space.declared.keys() & set(layout.covariates):
            raise ValueError(f"{clash.pop()!r} is both a parameter and a covariate.")
        if what := "a covariate that changes" if layout.changing else layout.beyond_pairs():
            raise ValueError(f"The data have {what}, which only an md.Model can take.")
        call, describe = partial(self._call, layout), partial(self._describe, layout)
        return BlackBox.probed(call, describe, designs, theta)

    def with_noise(self, noise: Noise, params: Mapping[str, object]) -> Simulator:
        found = copy.copy(self)
        found.space, found._noise = Space({**self.space.declared, **params}), noise
        return found

    def _values(self, layout: CovariateLayout, theta: np.ndarray, row: np.ndarray) -> dict:
        values = self.space.named(theta)
        scalars = {k: np.float64(v) for k, v in values.items() if isinstance(v, float)}
        return values | scalars | layout.named(row)

    def _describe(self, layout: CovariateLayout, theta: np.ndarray, row: np.ndarray) -> str:
        shown = partial(np.array2string, separator=", ", formatter={"float": "{:.6g}".format})
        values = self._values(layout, theta, row).items()
        return ", ".join(f"{name} = {shown(np.asarray(value))}" for name, value in values)

    def _call(
        self,
        layout: CovariateLayout,
        theta: np.ndarray,
        row: np.ndarray,
        times: np.ndarray,
        n: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """An exception is a fault in the function, so no fit passes over it."""
        p = Names(self._values(layout, theta, row))
        try:
            y = as_array(self.function(p, times.copy(), n, rng), "What it returns")
        except Exception as error:
            raise ValueError(
                f"The simulator failed at {self._describe(layout, theta, row)}. "
                f"{type(error).__name__}: {error}"
            ) from error
        if y.ndim > 3 or y.shape[:2] != (n, len(times)) or not y.size:
            raise ValueError(
                f"The simulator returned the shape {y.shape} at {self._describe(layout, theta, row)}. "
                f"It must be (n, times, outputs), with n = {n} and {len(times)} times."
            )
        y = np.array(y).reshape(n, len(times), -1)  # a copy, as the function may reuse its array
        if self._noise:
            normals = rng.spawn(1)[0].standard_normal
            draw = Draw(lambda count: torch.from_numpy(normals(count)))
            with torch.device("cpu"):
                return self._noise(torch.from_numpy(y), p, draw).numpy()
        return y
