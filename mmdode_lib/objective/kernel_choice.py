"""The kernel and coordinates of a fit, in a form that can be saved and set up again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..kernels import Gaussian, Kernel
from ..parameters import Point
from .coordinates import UNWHITENED, adapted_coordinates, median_coordinates, own_coordinates
from .evaluation import Objective
from .problem import Problem

PILOT = 1024  # simulations from which adapted coordinates are taken


class KernelChoice(NamedTuple):
    """`kernel` in the data's "own" coordinates, in ones scaled by the "data", or in "adapted" ones.

    Adapted coordinates follow the model too, and are whitened unless the `ridge` is infinite.
    """

    kernel: Kernel
    scaling: str = "own"
    ridge: float = UNWHITENED

    @classmethod
    def given_or_median(cls, kernel: Kernel | None) -> KernelChoice:
        """A user's `kernel` as it is, or else exp(−d²), with d in units of the median distance."""
        return cls(kernel) if kernel else cls(Gaussian(np.sqrt(0.5)), "data")

    def objective(self, problem: Problem, point: Point, rng: np.random.Generator) -> Objective:
        if self.scaling == "own":
            coordinates = own_coordinates(problem, centred=self.kernel.radial)
        elif self.scaling == "data":
            coordinates = median_coordinates(problem)
        else:
            coordinates = adapted_coordinates(problem.draw(PILOT, rng, 1), point, self.ridge).maps
        return Objective(problem, self.kernel, coordinates)

    def __str__(self) -> str:
        whitened = f", whitened with ridge {self.ridge:g}" if np.isfinite(self.ridge) else ""
        scaled = "" if self.scaling == "own" else " in units of the median distance"
        return f"{self.kernel!r}{scaled}{whitened}"
