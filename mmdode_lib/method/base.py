"""`Method`: a way to the minimum of MMD² from some starts."""

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..errors import SolverError
from ..gradients import Simulations
from ..kernels import Kernel
from ..objective import Choice, KernelChoice, Problem
from ..parameters import Point
from .progress import Progress, Run, best_of
from .workers import in_parallel

if TYPE_CHECKING:
    from ..uncertainty import Diagnostics


class Request(NamedTuple):
    """What `fit` asks of a method."""

    problem: Problem
    starts: list[Point] | None  # None leaves them to the method; ``problem.start`` is the first
    kernel: Kernel | None  # the user's own
    rng: np.random.Generator
    n_jobs: int
    progress: Progress


class Minimum(NamedTuple):
    """The best `run`, the kernel that it minimised, and `diagnostics` if they were a by-product."""

    run: Run
    choice: Choice
    diagnostics: Diagnostics | None = None


class Method:
    """The base of everything that `fit` takes as `method`.

    A subclass defines `improve`, for one start, or else the whole of `minimise`. For a rule that
    only turns gradients into moves, derive from `StochasticDescent` instead.
    """

    steps: int | None = None  # of one run, if they are known in advance
    uses_metric = False

    def kernel_choice(self, kernel: Kernel | None) -> KernelChoice:
        """The user's `kernel` as it is, or else a Gaussian of the data's median distance."""
        return KernelChoice.given_or_median(kernel)

    def improve(
        self, run: Run, problem: Problem, choice: KernelChoice, rng: np.random.Generator
    ) -> None:
        """Move ``run.point`` from its start to a minimum, or raise a `SolverError`."""
        raise NotImplementedError

    def minimise(self, request: Request) -> Minimum:
        """Improve each start, and keep the best."""
        problem, starts, kernel, rng, n_jobs, progress = request
        choice = self.kernel_choice(kernel)
        tasks = [(problem, s, choice, int(rng.integers(2**62))) for s in starts or [problem.start]]
        progress.finished.extend(in_parallel(self._run, tasks, n_jobs, progress))
        if len(tasks) > 1:
            _score(progress.finished, problem, KernelChoice.given_or_median(kernel), rng)
        return Minimum(best_of(progress.finished), choice)

    def _run(
        self, problem: Problem, start: Point, choice: KernelChoice, seed: int, progress: Progress
    ) -> Run:
        run = Run(start, progress)
        try:
            self.improve(run, problem, choice, np.random.default_rng(seed))
            run.score = 0.0
        except SolverError as error:
            run.failure = str(error)
        return run

    def __repr__(self) -> str:
        settings = (f"{k}={getattr(v, '__name__', v)}" for k, v in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"


def _score(
    runs: list[Run], problem: Problem, choice: KernelChoice, rng: np.random.Generator
) -> None:
    """Score the runs on common draws: the lowest of their own values would be the luckiest."""
    solved = [run for run in runs if not run.failure]
    objective = choice.objective(problem, problem.start, rng)
    with suppress(SolverError):  # the noise of an SDE must be resolved for where the runs ended
        problem = problem.near(solved[0].point) if solved else problem
    draws = problem.final_draws(rng)
    for run in solved:
        run.score, run.failure = np.inf, "Its last iterates cannot be solved."
        with suppress(SolverError):
            run.score = objective.evaluate(draws, run.point, Simulations).mmd2
