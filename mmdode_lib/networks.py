"""The tuning-free method for a model with network weights.

So many parameters would learn one fixed set of draws by heart, so the draws are renewed every few
steps, and progress is judged on each new set before it has been used.
"""

import numpy as np

from .descent import descend, evaluate
from .errors import SolverError
from .frames import PLAIN
from .inference import PLAIN_MISFIT, Verdict, judge
from .kernels import Kernel, Ladder
from .lens import Lens
from .objective import Evaluation
from .parameters import Point
from .problem import Problem
from .runs import Run, Watch
from .scores import SCRAMBLES

# Each stage has its rungs, draws, most rounds, and rounds that may pass without progress.
_STAGES = ((2, 256, 6, 1), (3, 256, 8, 1), (4, 512, 40, 1), (5, 1024, 10, 2), (5, 2048, 3, 2))
_STEPS, _DAMPING = 5, 1e-8


def network_lens(kernel: Kernel | None, rungs: int = _STAGES[-1][0]) -> Lens:
    return Lens(kernel) if kernel else Lens(Ladder(np.sqrt(0.5), rungs), "adapted", PLAIN)


def train(problem: Problem, start: Point, kernel: Kernel | None, seed: int, watch: Watch) -> Run:
    run, rng = Run(start, watch), np.random.default_rng(seed)
    radius = 1.0
    try:
        for stage, (rungs, n, rounds, patience) in enumerate(_STAGES):
            problem = problem.near(run.point)
            lens = network_lens(kernel if stage else None, rungs)
            objective = lens.objective(problem, run.point, rng)
            record = run.recorder(f"stage {stage}")
            best, idle = np.inf, 0
            for _ in range(rounds):
                fresh = evaluate(objective, problem.draw(n, rng, 1, slack=10), run.point)
                better = fresh.value < best - 0.1 * (fresh.resolution + abs(fresh.mmd2))
                best, idle = (fresh.value, 0) if better else (best, idle + 1)
                if idle > patience:
                    break
                found = descend(fresh, 1e-3, _STEPS, record, _DAMPING, None, 2 * radius, 2.0)
                radius = float(np.clip(found.radius, 0.05, 1.0))
        run.score = 0.0
    except SolverError as error:
        run.failure = str(error)
    return run


def judge_network(problem: Problem, point: Point, lens: Lens, rng: np.random.Generator) -> Verdict:
    """Weights have no single minimum to be near, so a network has converged once it fits."""
    draws = problem.draw(2048, rng, SCRAMBLES)
    evaluation = Evaluation(lens.objective(problem, point, rng), draws, point, "none")
    if evaluation.misfit() < PLAIN_MISFIT:
        return judge(evaluation, True, "MMD² is down to the level of sampling noise")
    return judge(
        evaluation, False, "MMD² stayed above sampling noise. Try more starts or a larger network"
    )
