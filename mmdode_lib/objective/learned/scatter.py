"""Give a model the scatter that it lacks: each measurement y becomes y · exp(b ε₁) + a ε₂.

The sizes a and b are two more parameters for each output, which come after the user's own.
"""

import numpy as np
import torch

from ...draws import Draw, tensor
from ...equations import Names
from ...parameters import Point, Positive
from ..problem import Problem
from .objective import LearnedObjective

_SIZES, _FACTORS = "sizes of the added scatter", "factors of the added scatter"
_MOST_APART = 4  # outputs; any more share one factor for a and one for b


def factor_of(sizes: np.ndarray) -> np.ndarray:
    """For `sizes` (2, outputs), a then b: the number of the parameter that scales each, or −1."""
    apart = sizes.shape[1] <= _MOST_APART
    labels = np.arange(sizes.size).reshape(sizes.shape) if apart else np.indices(sizes.shape)[0]
    return np.where(sizes > 0, np.searchsorted(np.unique(labels[sizes > 0]), labels), -1)


def with_scatter(problem: Problem, point: Point, sizes: np.ndarray) -> tuple[Problem, Point]:
    """The problem and the point with the scatter of these `sizes`. A size of 0 stays 0."""
    if not sizes.any():
        return problem, point
    places = factor_of(sizes)
    count = places.max() + 1

    def noise(y: torch.Tensor, p: Names, draw: Draw) -> torch.Tensor:
        factors = tensor([[p[_FACTORS][j] for j in row] for row in places.tolist()])
        a, b = tensor(p[_SIZES]) * factors
        return draw.normal(y * draw.lognormal(1.0, b, y.shape), a)

    model = problem.model.with_noise(noise, {_SIZES: sizes, _FACTORS: Positive(np.ones(count))})
    start, point = (
        Point(
            model.space,
            np.concatenate([each.theta, sizes.ravel(), np.ones(count)]),
            np.concatenate([each.free, np.zeros(count)]),
        )
        for each in (problem.start, point)
    )
    extended = Problem(
        model, problem.data, start, problem.device, problem.gradient, problem.options
    )
    return extended.near(point), point


def scatter_at(point: Point, outputs: int) -> np.ndarray:
    """The sizes (2, outputs) at a point of any problem; 0 if it has no added scatter."""
    if _SIZES not in point.space.declared:
        return np.zeros((2, outputs))
    values = point.space.named(point.theta)
    return values[_SIZES] * values[_FACTORS][factor_of(values[_SIZES])]


def first_sizes(objective: LearnedObjective) -> np.ndarray:
    """A guess (2, outputs): each kind gives a quarter of the typical value's variance, given the others."""
    problem, laws = objective.problem, [kernel.features.law for kernel in objective.kernels]
    outputs, spreads, levels = [], [], []
    for groups, law in zip(problem.groups, laws, strict=True):
        level, real = law.knee * np.sinh(law.centre), groups.real[:, None]
        outputs.append(problem.times_and_outputs(groups)[1][groups.real])
        spreads.append((law.precision_diagonal() ** -0.5 / law.slope(level))[real])
        levels.append(abs(level)[real])
    output, spread, level = map(np.concatenate, (outputs, spreads, levels))
    sizes = np.zeros((2, len(problem.data.outputs)))
    for o in np.unique(output):
        own = output == o
        sizes[:, o] = np.median([spread[own], spread[own] / (level + spread)[own]], 1) / 2
    return sizes
