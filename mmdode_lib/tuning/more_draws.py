"""Simulate until the data, and not the random numbers, limit the estimate.

Under a learned kernel only the features' means need many simulations, and those need no derivative.
Each fresh batch gives the minimum one Newton step from the estimate so far, and these are averaged.
"""

import numpy as np

from ..errors import SolverError
from ..objective import SCRAMBLES, LearnedEvaluation, Variances
from ..uncertainty import Linearisation

_SHARE = 0.08  # of any variance, that simulation may give: a seed then moves it by 0.3 errors
_SETTLED = 0.7  # standard errors: a Newton step of this length errs by next to nothing
_BATCH = 2**20  # simulated values
_MOST_PER_INDIVIDUAL = 32  # simulations; about 12 independent ones give that share
_FEWEST_BATCHES = 8  # that are allowed, however few individuals there are


def with_more_draws(
    local: Linearisation, evaluation: LearnedEvaluation, rng: np.random.Generator
) -> tuple[Linearisation, np.ndarray]:
    """The step to the minimum; and `local` with the gradient and the variance that are left there."""
    inverse, step = local.inverse, local.newton_step
    if _is_enough(local):
        return local, step
    problem, simulated = evaluation.objective.problem, evaluation.simulated
    largest = max(1, _BATCH // simulated.values)
    growth = 2 ** int(np.log2(np.clip(_wanted_growth(local), 1, largest)))
    n, fewest = (growth * each for each in simulated.draws.size)
    allowed = _MOST_PER_INDIVIDUAL * len(problem.data) // (growth * sum(simulated.counts))
    steps, variances, freedom = [], [], 0.0
    for _ in range(max(_FEWEST_BATCHES, allowed)):
        point = evaluation.point.moved(evaluation.free + step)
        try:
            batch = problem.draw(n, rng, SCRAMBLES, fewest=fewest).simulate(point)
            fresh = evaluation.gradient_on(batch)
        except SolverError:  # so many draws may hold a rare one that the model cannot solve
            break
        steps.append(step - inverse @ fresh.gradient)
        variances.append(fresh.variance)
        step, freedom = np.mean(steps, 0), freedom + fresh.freedom
        sampling, _, (of_sampling, _) = local.variances
        simulation = np.mean(variances, 0) / len(steps)
        left = Variances(sampling, simulation, np.array([of_sampling, freedom]))
        local = local._replace(variances=left, gradient=fresh.gradient / len(steps))
        if _is_enough(local):
            break
    return local, step


def _wanted_growth(local: Linearisation) -> float:
    """How many times as many independent simulations would be enough."""
    inverse, (sampling, simulation, _) = local.inverse, local.variances
    of_sampling, of_simulation = (np.vecdot(inverse @ v, inverse) for v in (sampling, simulation))
    return float((of_simulation / (of_sampling + 1e-300)).max() * (1 - _SHARE) / _SHARE)


def _is_enough(local: Linearisation) -> bool:
    return local.distance < _SETTLED and not _wanted_growth(local) > 1
