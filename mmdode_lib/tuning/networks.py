"""The tuning-free method for a model with network weights.

So many parameters would learn one fixed set of draws by heart, so the draws are renewed every few
steps, and progress is judged on each new set before it has been used.
"""

from typing import NamedTuple

import numpy as np

from ..kernels import Kernel, MultiscaleGaussian
from ..method import Method, Run
from ..objective import KernelChoice, Problem
from .trust_region import TrustRegion


class _Stage(NamedTuple):
    scales: int  # of the kernel; each is half as wide as the last
    draws: int
    rounds: int  # the most sets of draws
    patience: int  # rounds that may pass without progress


_STAGES = (
    _Stage(scales=2, draws=256, rounds=6, patience=1),
    _Stage(scales=3, draws=256, rounds=8, patience=1),
    _Stage(scales=4, draws=512, rounds=40, patience=1),
    _Stage(scales=5, draws=1024, rounds=10, patience=2),
    _Stage(scales=5, draws=2048, rounds=3, patience=2),
)
_ROUND = TrustRegion(tolerance=1e-3, steps=5, damping=1e-8, longest=2.0)
_RADII = 0.05, 1.0  # a round begins with twice the last radius, kept between these
_PROGRESS = 0.1  # of MMD² and its resolution
_SLACK = 10  # times the solver's tolerance


def _multiscale(scales: int) -> KernelChoice:
    return KernelChoice(MultiscaleGaussian(np.sqrt(0.5), scales), "adapted")


class NetworkTraining(Method):
    """Natural-gradient steps under ever finer kernels. A user's kernel takes over after the first."""

    uses_metric = True

    def kernel_choice(self, kernel: Kernel | None) -> KernelChoice:
        return KernelChoice(kernel) if kernel else _multiscale(_STAGES[-1].scales)

    def improve(
        self, run: Run, problem: Problem, choice: KernelChoice, rng: np.random.Generator
    ) -> None:
        radius = _RADII[1]
        for number, stage in enumerate(_STAGES):
            problem = problem.near(run.point)
            own = choice if number and choice.scaling == "own" else _multiscale(stage.scales)
            objective, record = (
                own.objective(problem, run.point, rng),
                run.recorder(f"stage {number}"),
            )
            best, idle = np.inf, 0
            for _ in range(stage.rounds):
                fresh = objective.evaluate(problem.draw(stage.draws, rng, 1, _SLACK), run.point)
                better = fresh.value < best - _PROGRESS * (fresh.resolution + abs(fresh.mmd2))
                best, idle = (fresh.value, 0) if better else (best, idle + 1)
                if idle > stage.patience:
                    break
                descent = _ROUND.descend(fresh, record, radius=2 * radius)
                radius = float(np.clip(descent.radius, *_RADII))

    def __repr__(self) -> str:
        return "tuning-free natural gradient"
