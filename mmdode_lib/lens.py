"""The kernel and coordinates of a fit, in a form that can be saved and set up again."""

from typing import NamedTuple

import numpy as np

from .frames import adapted_frames, data_frames, raw_frames
from .kernels import Kernel
from .objective import Objective
from .parameters import Point
from .problem import Frame, Problem

PILOT = 1024  # simulations from which frames are taken


class Lens(NamedTuple):
    """`kernel` in the data's "own" coordinates, ones scaled by the "data", or "adapted" ones."""

    kernel: Kernel
    frames: str = "own"
    ridge: float = np.inf

    def coordinates(self, problem: Problem, point: Point, rng: np.random.Generator) -> list[Frame]:
        if self.frames == "own":
            return raw_frames(problem, centred=self.kernel.radial)
        if self.frames == "data":
            return data_frames(problem)
        return adapted_frames(problem.draw(PILOT, rng, 1), point, self.ridge).frames

    def objective(self, problem: Problem, point: Point, rng: np.random.Generator) -> Objective:
        return Objective(problem.stacks, self.coordinates(problem, point, rng), self.kernel)

    def __str__(self) -> str:
        whitened = f", whitened with ridge {self.ridge:g}" if np.isfinite(self.ridge) else ""
        scaled = "" if self.frames == "own" else " in units of the median distance"
        return f"{self.kernel!r}{scaled}{whitened}"
