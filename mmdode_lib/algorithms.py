"""Algorithms 1, 2 and 4 of Papandreou (2019), and the one loop that runs them.

Each step simulates n fresh individuals, estimates the gradient ĝ of MMD² from them (2.4), and moves
the unconstrained parameters θ. An algorithm is only its rule for that move. Algorithm 3 is a way to
get ĝ, and is `gradients.Adjoint`.
"""

from collections.abc import Callable

import numpy as np

from .errors import SolverError, whole_number
from .method import Evaluation, Method, Record, Run, StochasticObjective, capped, metric_spectrum
from .objective import FreshDraws, KernelChoice, Problem

__all__ = ["SGD", "Adam", "NaturalSGD", "StochasticDescent"]

StepSize = float | Callable[[int], float]
Update = Callable[[Evaluation, float], np.ndarray]  # from an evaluation and a step size to the move
_PHASES = (
    5  # of a run: the objective adapts before each, and the estimate is the mean over the last
)
_MOST_FAILURES = 40  # halvings of one step, by which nothing is left of it


class StochasticDescent(Method):
    """The loop of all three algorithms. A subclass defines `updater`.

    Parameters
    ----------
    step_size : a number, or a function of the step, which counts from 0.
    steps : how many to take.
    n : the simulations in each.
    """

    steps: int

    def __init__(self, step_size: StepSize, steps: int, n: int) -> None:
        if not callable(step_size) and not 0 < step_size < np.inf:
            raise ValueError(
                f"step_size must be positive, or a function of the step, not {step_size}."
            )
        self.step_size = step_size
        self.steps, self.n = whole_number(steps, "steps"), whole_number(n, "n", 2)

    def updater(self) -> Update:
        """The rule for the move, with whatever it remembers between the steps of one run."""
        raise NotImplementedError

    def descend(
        self, objective: StochasticObjective, start: np.ndarray, record: Record
    ) -> np.ndarray:
        """Take the steps. A single iterate is as noisy as ĝ, so return the mean of the last ones."""
        update, averaged = self.updater(), max(1, self.steps // _PHASES)
        free, previous, total = start, None, np.zeros(len(start))
        for step in range(self.steps):
            evaluation, move = self._step(objective, update, step, free, previous)
            record(evaluation)
            previous, free = evaluation.free, evaluation.free + move
            if step >= self.steps - averaged:
                total += free
        return total / averaged

    def _step(
        self,
        objective: StochasticObjective,
        update: Update,
        step: int,
        free: np.ndarray,
        previous: np.ndarray | None,
    ) -> tuple[Evaluation, np.ndarray]:
        """Where the model cannot be solved at `free`, go halfway back to the `previous` iterate."""
        size = self.step_size(step) if callable(self.step_size) else self.step_size
        if not 0 <= size < np.inf:
            raise ValueError(f"step_size({step}) must be a number of at least 0, not {size}.")
        failures = 0
        while True:
            try:
                if step % max(1, self.steps // _PHASES) == 0:
                    objective.adapt(free)
                evaluation = objective(free)
                return evaluation, update(evaluation, size)
            except SolverError:
                if previous is None or (failures := failures + 1) > _MOST_FAILURES:
                    raise
                free = previous + np.nan_to_num(free - previous).clip(-100, 100) / 2

    def improve(
        self, run: Run, problem: Problem, choice: KernelChoice, rng: np.random.Generator
    ) -> None:
        objective = choice.objective(problem, run.start, rng)
        fresh = FreshDraws(objective, self.n, rng, self.uses_metric)
        run.point = run.start.moved(self.descend(fresh, run.start.free, run.recorder("")))


class SGD(StochasticDescent):
    """Algorithm 1: θ ← θ − η ĝ. With `momentum` μ, the step is along v ← μ v + ĝ."""

    def __init__(self, step_size: StepSize, steps: int, n: int, momentum: float = 0.0) -> None:
        super().__init__(step_size, steps, n)
        self.momentum = _decay_rate(momentum, "momentum")

    def updater(self) -> Update:
        v = np.zeros(1)

        def update(evaluation: Evaluation, eta: float) -> np.ndarray:
            nonlocal v
            v = self.momentum * v + evaluation.gradient
            return -eta * v

        return update


class NaturalSGD(StochasticDescent):
    """Algorithm 2: θ ← θ − η F⁻¹ ĝ, with the unbiased estimate F of the metric (2.8).

    Two safeguards are on by default. Sampling can make F indefinite, so the step inverts
    √(F² + λ²), with λ = `damping` · ‖Fĝ‖/‖ĝ‖. And no parameter moves by more than `max_step`.
    ``damping=0, max_step=None`` is the algorithm as printed. With ``gradient="adjoint"``, or by
    default over 200 parameters, the step comes from conjugate gradients and F is never formed.
    """

    uses_metric = True

    def __init__(
        self,
        step_size: StepSize,
        steps: int,
        n: int,
        damping: float | None = 1e-3,
        max_step: float | None = 0.5,
    ) -> None:
        super().__init__(step_size, steps, n)
        self.damping, self.max_step = damping or 0.0, np.inf if max_step is None else max_step
        if not (0 <= self.damping < np.inf and self.max_step > 0):
            raise ValueError(f"Need damping ≥ 0 and max_step > 0, not {damping} and {max_step}.")

    def updater(self) -> Update:
        def update(evaluation: Evaluation, eta: float) -> np.ndarray:
            g = evaluation.gradient
            F = metric_spectrum(evaluation, self.damping)
            return capped(-eta * F.solve(g, self.damping), self.max_step)

        return update


class Adam(StochasticDescent):
    """Algorithm 4: θ ← θ − α m̂/(√v̂ + ε), with running means m̂ of ĝ and v̂ of ĝ², and ε = 10⁻⁸."""

    def __init__(
        self, step_size: StepSize, steps: int, n: int, betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        super().__init__(step_size, steps, n)
        self.betas = _decay_rate(betas[0], "betas[0]"), _decay_rate(betas[1], "betas[1]")

    def updater(self) -> Update:
        (beta1, beta2), m, v, t = self.betas, np.zeros(1), np.zeros(1), 0

        def update(evaluation: Evaluation, alpha: float) -> np.ndarray:
            nonlocal m, v, t
            g, t = evaluation.gradient, t + 1
            m = beta1 * m + (1 - beta1) * g
            v = beta2 * v + (1 - beta2) * g**2
            m_hat, v_hat = m / (1 - beta1**t), v / (1 - beta2**t)
            return -alpha * m_hat / (np.sqrt(v_hat) + 1e-8)

        return update


def _decay_rate(value: float, name: str) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}.")
    return value
