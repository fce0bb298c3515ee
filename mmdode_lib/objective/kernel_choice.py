"""The kernel of a fit, in a form that can be saved and set up again."""

from typing import NamedTuple

import numpy as np

from ..kernels import Gaussian, Kernel
from ..parameters import Point
from .coordinates import adapted_coordinates, median_coordinates, own_coordinates
from .evaluation import Objective
from .learned.sampling import Sampler
from .learned.scatter import with_scatter
from .pairwise import PairwiseObjective
from .problem import Problem

_PILOT = 1024  # simulations from which adapted coordinates are taken


class KernelChoice(NamedTuple):
    """`kernel` in the data's "own" coordinates, in ones scaled by the "data", or in "adapted" ones.

    Adapted coordinates follow the model too.
    """

    kernel: Kernel
    scaling: str = "own"

    @classmethod
    def given_or_median(cls, kernel: Kernel | None) -> KernelChoice:
        """A user's `kernel` as it is, or else exp(−d²), with d in units of the median distance."""
        return cls(kernel) if kernel else cls(Gaussian(np.sqrt(0.5)), "data")

    def objective(
        self, problem: Problem, point: Point, rng: np.random.Generator
    ) -> PairwiseObjective:
        if self.scaling == "own":
            coordinates = own_coordinates(problem, centred=self.kernel.radial)
        elif self.scaling == "data":
            coordinates = median_coordinates(problem)
        else:
            coordinates = adapted_coordinates(problem.draw(_PILOT, rng, 1), point)
        return PairwiseObjective(problem, self.kernel, coordinates)

    def set_up(
        self, problem: Problem, point: Point, rng: np.random.Generator
    ) -> tuple[Objective, Point]:
        """The objective for refits, and the estimate among its parameters."""
        return self.objective(problem, point, rng), point

    def __str__(self) -> str:
        scaled = "" if self.scaling == "own" else " in units of the median distance"
        return f"{self.kernel!r}{scaled}"


class LearnedChoice(NamedTuple):
    """The kernel that is learned at the estimate, from the model with this added `scatter`."""

    scatter: np.ndarray  # (2, outputs): the additive and the proportional standard deviation
    blur: float

    def set_up(
        self, problem: Problem, point: Point, rng: np.random.Generator
    ) -> tuple[Objective, Point]:
        problem, point = with_scatter(problem, point, self.scatter)
        return Sampler(problem, rng).at(point).evaluation(self.blur).objective, point

    def __str__(self) -> str:
        return "learned from the model"


Choice = KernelChoice | LearnedChoice
