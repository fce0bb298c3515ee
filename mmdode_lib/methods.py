"""The thesis's three algorithms. Each makes `steps` steps, with `n` fresh simulations in each."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .descent import capped, choose_path, dense, krylov
from .errors import SolverError, whole_number
from .lens import Lens
from .objective import Evaluation
from .parameters import Point
from .problem import Problem
from .runs import Run, Watch

StepSize = float | Callable[[int], float]
Update = Callable[[Evaluation, float], np.ndarray]
_MOST_FAILURES = 40  # in a row


class Method:
    """`step_size` is a number, or a function of the step, which counts from 0.

    Steps are taken on the unconstrained scale. The estimate is the mean of the last fifth of the
    iterates, and a step to where the model cannot be solved is halved.
    """

    natural = False

    def __init__(self, step_size: StepSize, steps: int, n: int) -> None:
        if not callable(step_size) and not 0 < step_size < np.inf:
            raise ValueError(
                f"step_size must be positive, or a function of the step, not {step_size}."
            )
        self.step_size = step_size
        self.steps, self.n = whole_number(steps, "steps"), whole_number(n, "n", 2)

    def updater(self) -> Update:
        """A function from an evaluation and a step size to the move, with any memory it needs."""
        raise NotImplementedError

    def run(self, problem: Problem, start: Point, lens: Lens, seed: int, watch: Watch) -> Run:
        run, rng = Run(start, watch), np.random.default_rng(seed)
        objective, path = lens.objective(problem, start, rng), choose_path(problem, self.natural)
        update, record, point = self.updater(), run.recorder(""), start
        slack = 0.1 if self.natural and path == "adjoint" else 1.0  # CG needs consistent products
        averaged, total = max(1, self.steps // 5), np.zeros(len(start.free))
        for step in range(self.steps):
            size = self.step_size(step) if callable(self.step_size) else self.step_size
            if not 0 <= size < np.inf:
                raise ValueError(f"step_size({step}) must be a number of at least 0, not {size}.")
            for failures in range(_MOST_FAILURES + 1):
                try:
                    if step % averaged == 0:
                        problem = problem.near(point)
                    evaluation = Evaluation(
                        objective, problem.draw(self.n, rng, 0, slack), point, path
                    )
                    move = update(evaluation, size)
                    break
                except SolverError as error:
                    if failures == _MOST_FAILURES or not step:
                        run.failure = str(error)
                        return run
                    gap = np.nan_to_num(point.free - run.point.free).clip(-100, 100)
                    point = point.moved(run.point.free + gap / 2)
            record(evaluation)
            point = point.moved(point.free + move)
            if step >= self.steps - averaged:
                total += point.free
        run.point, run.score = point.moved(total / averaged), 0.0
        return run

    def __repr__(self) -> str:
        settings = (f"{k}={getattr(v, '__name__', v)}" for k, v in vars(self).items())
        return f"{type(self).__name__}({', '.join(settings)})"


def _share(value: float, name: str) -> float:
    if not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, not {value}.")
    return value


class SGD(Method):
    """Algorithm 1: θ ← θ − η v, where v ← `momentum` · v + ĝ."""

    def __init__(self, step_size: StepSize, steps: int, n: int, momentum: float = 0.0) -> None:
        super().__init__(step_size, steps, n)
        self.momentum = _share(momentum, "momentum")

    def updater(self) -> Update:
        velocity = np.zeros(1)

        def update(evaluation: Evaluation, size: float) -> np.ndarray:
            nonlocal velocity
            velocity = self.momentum * velocity + evaluation.gradient
            return -size * velocity

        return update


class Adam(Method):
    """Algorithm 4: θ ← θ − η m/(√v + 10⁻⁸), with running means m of ĝ and v of ĝ²."""

    def __init__(
        self, step_size: StepSize, steps: int, n: int, betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        super().__init__(step_size, steps, n)
        self.betas = _share(betas[0], "betas[0]"), _share(betas[1], "betas[1]")

    def updater(self) -> Update:
        (first, second), mean, square, count = self.betas, np.zeros(1), np.zeros(1), 0

        def update(evaluation: Evaluation, size: float) -> np.ndarray:
            nonlocal mean, square, count
            gradient, count = evaluation.gradient, count + 1
            mean = first * mean + (1 - first) * gradient
            square = second * square + (1 - second) * (gradient * gradient)
            root = (1 - second**count) ** 0.5  # both means start at zero, which this undoes
            return (-size * root / (1 - first**count)) * mean / (np.sqrt(square) + 1e-8 * root)

        return update


class NaturalSGD(Method):
    """Algorithm 2: θ ← θ − η F⁻¹ ĝ, with the metric F of equation 2.8.

    Two safeguards are on by default. Sampling can make F indefinite, so the step inverts
    √(F² + λ²), with λ = `damping` · ‖Fĝ‖/‖ĝ‖. And no parameter moves by more than `max_step`.
    ``damping=0, max_step=None`` is the algorithm as printed. With ``gradient="adjoint"``, or over
    200 parameters, the step comes from conjugate gradients and F is never formed.
    """

    natural = True

    def __init__(
        self, step_size: StepSize, steps: int, n: int, damping: float | None = 1e-3,
        max_step: float | None = 0.5,
    ) -> None:  # fmt: skip
        super().__init__(step_size, steps, n)
        self.damping, self.max_step = damping or 0.0, max_step or np.inf
        if not (0 <= self.damping < np.inf and self.max_step > 0):
            raise ValueError(f"damping and max_step cannot be negative: {damping}, {max_step}.")

    def updater(self) -> Update:
        def update(evaluation: Evaluation, size: float) -> np.ndarray:
            gradient = evaluation.gradient
            ones = np.ones(len(gradient))
            if evaluation.path == "adjoint":
                product = partial(evaluation.times_metric, unbiased=True)
                values, vectors, _ = krylov(product, gradient, ones, self.damping, 1e-7, 200)
            else:
                values, vectors, _ = dense(evaluation.metric(unbiased=True), ones)
            slopes = gradient @ vectors
            along = np.linalg.norm(slopes * values) / (np.linalg.norm(slopes) + 1e-300)
            damped = np.hypot(values, self.damping * along) if self.damping else values
            move = -2 * size * vectors @ (slopes / (damped + 1e-12 * along + 1e-300))
            return capped(move, self.max_step)

        return update
