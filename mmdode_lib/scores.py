"""How much the gradient of MMD² varies with the individuals sampled, and with the simulations."""

from typing import NamedTuple

import numpy as np

from .objective import Evaluation
from .pairs import Rows, pair_sums
from .problem import remembered

SCRAMBLES = 8
LARGE_GROUP = 10  # a group this large is a stratum, whose size is fixed by design


class Variances(NamedTuple):
    sampling: np.ndarray
    simulation: np.ndarray
    freedom: np.ndarray  # the degrees of freedom of each


def gradient_by_scramble(evaluation: Evaluation) -> np.ndarray:
    """Each scramble's own version of the gradient, (scrambles, parameters); their mean is exact."""
    total = np.zeros((SCRAMBLES, len(evaluation.point.free)))
    for i, (part, weights) in enumerate(
        zip(evaluation.parts, evaluation.objective.weights, strict=True)
    ):
        terms = np.vecdot(evaluation.moves(i), (part.own_pull - part.cross_pull)[:, :, None])
        total += 2 * np.tensordot(weights, terms.reshape(len(terms), -1, *total.shape).mean(1), 1)
    return total


@remembered
def gradient_variances(evaluation: Evaluation) -> Variances:
    """From each individual's score, and each scramble's influence. Needs `SCRAMBLES` of them."""
    objective, problem = evaluation.objective, evaluation.draws.problem
    count, total = len(evaluation.point.free), objective.individuals
    measured = sum(stack.counts.sum(1) @ stack.real.sum(1) for stack in objective.stacks)
    sampling = np.zeros((count, count))
    influence = [np.zeros((len(plan.times), SCRAMBLES, count)) for plan in problem.plans]
    for i, (stack, part) in enumerate(zip(objective.stacks, evaluation.parts, strict=True)):
        moves, n = evaluation.moves(i), part.rows.points.shape[1]
        counts, size = stack.counts[..., None], objective.sizes[i].clip(1)[:, None, None]
        own = np.vecdot(moves, part.own_pull[:, :, None])
        simulated = Rows(part.rows.points, 1 / n)
        slopes = pair_sums(objective.kernel, objective.rows[i], simulated, moves=moves).slopes
        scores, large = 2 * (own.mean(1, keepdims=True) - slopes), size >= LARGE_GROUP
        scores -= np.where(
            large, (scores * counts).sum(1, keepdims=True) / size, evaluation.gradient
        )
        lost = np.where(
            large, 1 / size, min(1 / total + count / measured, 0.5)
        )  # to centring or to fitting
        scores = (scores * np.sqrt(counts / (1 - lost))).reshape(-1, count)
        sampling += scores.T @ scores / total**2

        own += pair_sums(objective.kernel, part.rows, part.rows, moves=moves).slopes
        own -= np.vecdot(moves, part.cross_pull[:, :, None])
        terms = own.reshape(len(own), -1, SCRAMBLES, count).sum(1)
        terms *= 2 / n * objective.weights[i][:, None, None]
        np.add.at(influence[stack.plan], stack.design, terms)
    terms = np.concatenate(influence)
    terms = (terms - terms.mean(1, keepdims=True)).reshape(-1, count)
    freedom = np.array([total - 1, len(terms) * (1 - 1 / SCRAMBLES)])
    return Variances(sampling, terms.T @ terms * SCRAMBLES / (SCRAMBLES - 1), freedom)
