"""Choose the scale of each output, so that nobody has to take logs.

Values become asinh(y/s), which is linear well below the *knee* s and logarithmic well above it. As
Box and Cox (1964) choose a power, the knee is the one under which the simulations are most nearly
jointly normal: it maximises −½ log det C + Σ mean log |d asinh(y/s)/dy|, for their covariance C.
"""

import numpy as np

from ..coordinates import output_spreads
from ..memo import memoised
from ..problem import Problem
from .rounding import rounding_of

_GROUPS, _SIMULATIONS, _COLUMNS = 12, 256, 16  # the most that are looked at, for one output
_QUANTILES = [0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.9, 1]  # of |y|: the knees that are tried
_BEYOND = 30.0  # times the extremes of |y|: two more knees, as good as logarithmic and linear
_ZERO = 2  # the place in `_QUANTILES` of the size that an exact 0 counts as
_SMALL = 0.1  # the share of the data below a gentle knee
_RIDGE = 1e-4  # of the correlations: detail this fine is not to decide the scale
_SMALLEST = 1e-100  # of a knee, so that y/s has a finite square


def choose_knees(problem: Problem, simulations: list[np.ndarray], gentle: bool) -> np.ndarray:
    """One for each output, from the raw `simulations` of each `PaddedGroups`.

    None is below the step of rounding. A `gentle` one is not below the data's small values either,
    which suits a model whose tails are still far too long.
    """
    tables: list[list[np.ndarray]] = [[] for _ in problem.data.outputs]
    for index, group in _largest_groups(problem):
        groups, y = problem.groups[index], simulations[index][group, :_SIMULATIONS]
        output = problem.times_and_outputs(groups)[1][group]
        varies = groups.real[group] & (np.ptp(y, axis=0) > 0)
        for o in np.unique(output[varies]):
            columns = np.flatnonzero(varies & (output == o))
            most = min(_COLUMNS, len(y) // 4)
            tables[o].append(y[:, columns[:: -(-len(columns) // most)]])
    least = np.maximum(gentle * _small_sizes(problem), rounding_of(problem).step).clip(_SMALLEST)
    spreads = output_spreads(problem)  # for an output that the model never varies
    return np.array(
        [_best_knee(own, least[o]) if own else spreads[o] for o, own in enumerate(tables)]
    )


@memoised
def _small_sizes(problem: Problem) -> np.ndarray:
    """For each output, the `_SMALL` quantile of the data's |y| other than 0."""
    sizes = [abs(column[abs(column) > 0]) for column in problem.data.values.T]
    return np.array([np.quantile(own, _SMALL) if len(own) else 0.0 for own in sizes])


def _largest_groups(problem: Problem) -> list[tuple[int, int]]:
    places = [(i, g) for i, groups in enumerate(problem.groups) for g in range(len(groups.rows))]
    sizes = np.concatenate([groups.sizes for groups in problem.groups])
    return [places[i] for i in np.argsort(-sizes, kind="stable")[:_GROUPS]]


def _best_knee(tables: list[np.ndarray], least: float) -> float:
    sizes = abs(np.concatenate([table.ravel() for table in tables]))
    quantiles = np.quantile(sizes[sizes > 0], _QUANTILES).clip(least)
    logarithmic, linear = max(quantiles[0] / _BEYOND, least), quantiles[-1] * _BEYOND
    knees = np.reshape([logarithmic, *quantiles, linear], (-1, 1, 1))
    likelihood = np.zeros(len(knees))
    for y in tables:
        x = np.arcsinh(y / knees)
        x -= x.mean(1, keepdims=True)
        covariance = x.swapaxes(1, 2) @ x / len(y)
        covariance *= 1 + _RIDGE * np.eye(y.shape[1])
        slopes = -np.log(np.where(y == 0, quantiles[_ZERO], y) ** 2 + knees**2) / 2
        likelihood += slopes.mean(1).sum(1) - np.linalg.slogdet(covariance).logabsdet / 2
    return float(knees.ravel()[np.argmax(np.nan_to_num(likelihood, nan=-np.inf, posinf=-np.inf))])
