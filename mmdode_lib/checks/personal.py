"""Each individual's most likely draws, given their own data. No density is needed.

An individual is y = G(u, e): the standard normals u make their effects and initial state, and e is
all later noise. There are two ways from y back to u.

* Where many individuals share a design and have a value or two each, as in snapshots, take the
  simulations that are nearest to an individual. That copes with any law, such as one of two classes.
* Otherwise, hold a normal law N(m, LLᵀ) for u, at first the population's. Simulate at u = m ± Lξ, and
  regress: y ≈ b + Bᵀξ, with the scatter Ω. Bayes's rule for that linear model gives a new m and L,
  and this repeats until m stays. It is Gauss and Newton's method with slopes from simulation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from ..data.groups import PaddedGroups, value_places
from ..engine import Designs, sobol_normals
from ..objective import Problem
from .whitening import Whitening, knee_of

_MANY, _FEW_VALUES = 32, 2  # individuals of a group, and values of each, for the first way
_POOL, _NEAREST = 8192, 64  # simulations; the median of these errs by a sixth of its own spread
_PAIRS = 32  # of simulations ± ξ, or four for each draw if that is more
_MOST_ROUNDS, _STAYS = 15, 0.1  # a move, in the spread of an individual's own law
_LONGEST = 2.0  # a move of one draw in a round, beyond which the regression is no guide
_EXACT = 1e-5  # the least scatter of a value, on the scale of its log
_CHUNK = 2**22  # simulated values that are held at once


class Personal(NamedTuple):
    draws: np.ndarray  # (individuals, u)
    effects: dict[str, np.ndarray]  # (individuals,) each
    values: np.ndarray  # (values,): at those draws, and without noise


class Cohort(NamedTuple):
    """Some `designs` of a fitted `problem`, to be simulated at draws of one's choice."""

    problem: Problem
    theta: np.ndarray
    designs: Designs

    def solve(self, u: np.ndarray, noise: np.ndarray | None = None) -> tuple[np.ndarray, dict]:
        """Observations (designs, simulations, cells) and effects, for u (designs, simulations, draws).

        `noise` has a seed for each simulation's e, which is otherwise 0. A failure gives NaN.
        """
        count, drawn = u.shape[1:]

        def normals(designs: int, n: int, size: int) -> np.ndarray:
            z = np.zeros((designs, n, size))
            z[:, :count, :drawn] = u
            if noise is not None:
                z[:, :count, drawn:] = _standardised(noise.max() + 1, size - drawn)[noise]
            return z

        simulator = self.problem.simulator_for(self.designs, self.theta)
        batch, options = simulator.draw(count, normals), self.problem.options._replace(strict=False)
        y = simulator.jvp(self.theta, batch, np.empty((0, len(self.theta))), options)[0]
        shape = len(u), batch.per_design
        effects = simulator.effects(self.theta, batch).items()
        return y.reshape(*shape, -1)[:, :count], {
            k: v.reshape(shape)[:, :count] for k, v in effects
        }


def _standardised(rows: int, columns: int) -> np.ndarray:
    """The same normals each time, with a mean of exactly 0 and a spread of exactly 1."""
    z = np.random.default_rng(1).standard_normal((rows, columns))
    return (z - z.mean(0)) / z.std(0)


class _Part(NamedTuple):
    """A `Personal` for some `individuals`. Its values are (individuals, columns), with padding."""

    individuals: np.ndarray
    places: np.ndarray  # of those among the data's values; padding repeats the last
    found: Personal


def personal(problem: Problem, theta: np.ndarray, counts: np.ndarray) -> Personal:
    """Only the values for which `counts` is true are evidence."""
    n, parts = len(problem.data), list[_Part]()
    for groups in problem.groups:
        is_few = groups.sizes.min() >= _MANY and groups.cells.shape[1] <= _FEW_VALUES
        parts += (_by_neighbours if is_few else _by_regression)(problem, theta, groups, counts)
    draws, effects, _ = parts[0].found
    whole = Personal(np.empty((n, draws.shape[1])), {k: np.empty(n) for k in effects}, 1.0 * counts)
    for individuals, places, found in parts:
        whole.draws[individuals], whole.values[places] = found.draws, found.values
        for name, values in found.effects.items():
            whole.effects[name][individuals] = values
    return whole


def _by_neighbours(
    problem: Problem, theta: np.ndarray, groups: PaddedGroups, counts: np.ndarray
) -> Iterator[_Part]:
    """The median of each quantity over the nearest simulations."""
    drawn, designs = (
        problem.simulators[0].drawn_once,
        problem.design_sets[groups.design_set].designs,
    )
    u = sobol_normals(np.random.default_rng(0), 1)(1, _POOL, drawn)
    places = value_places(groups, problem.data.first_values())[0]
    for g, (design, cells) in enumerate(zip(groups.design, groups.cells, strict=True)):
        cohort = Cohort(problem, theta, designs.take(design[None]))
        noisy, (quiet, effects) = cohort.solve(u, np.arange(_POOL))[0], cohort.solve(u)
        solved = np.flatnonzero(np.isfinite(noisy + quiet).all((0, 2)))
        pool = noisy[:, solved][..., cells]
        whitening = Whitening.of(pool)
        tree, rows = KDTree(whitening.apply(pool)[0]), np.flatnonzero(groups.counts[g])
        for chunk in np.array_split(rows, 1 + len(rows) * _NEAREST * (1 + drawn) // _CHUNK):
            nearest = solved[tree.query(whitening.apply(groups.rows[g, chunk])[0], _NEAREST)[1]]
            medians = {name: np.median(each[0, nearest], 1) for name, each in effects.items()}
            draws, values = (np.median(each[nearest], 1) for each in (u[0], quiet[0][:, cells]))
            yield _Part(
                groups.members[g, chunk], places[g, chunk], Personal(draws, medians, values)
            )


def _by_regression(
    problem: Problem, theta: np.ndarray, groups: PaddedGroups, counts: np.ndarray
) -> Iterator[_Part]:
    drawn, designs = (
        problem.simulators[0].drawn_once,
        problem.design_sets[groups.design_set].designs,
    )
    places, real = value_places(groups, problem.data.first_values())
    pairs, people = max(_PAIRS, 4 * drawn), np.argwhere(groups.counts > 0)
    each = 2 * pairs * max(2 * pairs, designs.times.shape[1] * len(problem.data.outputs))
    for chunk in np.array_split(people, min(len(people), 1 + len(people) * each // _CHUNK)):
        g, row = chunk.T
        cohort, cells = Cohort(problem, theta, designs.take(groups.design[g])), groups.cells[g]
        evidence = real[g, row] & counts[places[g, row]]
        draws = _most_likely(cohort, cells, groups.rows[g, row], evidence, pairs, drawn)
        y, effects = cohort.solve(draws[:, None])
        values = np.take_along_axis(y[:, 0], cells, 1)
        found = Personal(draws, {name: own[:, 0] for name, own in effects.items()}, values)
        yield _Part(groups.members[g, row], places[g, row], found)


def _most_likely(
    cohort: Cohort, cells: np.ndarray, y: np.ndarray, evidence: np.ndarray, pairs: int, drawn: int
) -> np.ndarray:
    """m, as (individuals, draws). The two simulations of a pair share their noise, which so cancels."""
    m, root = np.zeros((len(y), drawn)), np.tile(np.eye(drawn), (len(y), 1, 1))
    xi = np.linalg.qr(np.random.default_rng(0).standard_normal((pairs, drawn))).Q * np.sqrt(pairs)
    moving, last_move, caution = np.arange(len(y) if drawn else 0), 0 * m, np.ones((len(y), 1))
    for _ in range(_MOST_ROUNDS):
        if not len(moving):
            break
        own = root[moving]
        u = m[moving, None] + np.vstack([xi, -xi]) @ own.mT
        some = cohort._replace(designs=cohort.designs.take(moving))
        simulated = some.solve(u, np.tile(np.arange(pairs), 2))[0]
        simulated = np.take_along_axis(simulated, cells[moving, None], 2)
        information, pull = _regress(simulated, xi, y[moving], evidence[moving])
        covariance = np.linalg.inv(own.mT @ own + information)
        step = np.matvec(covariance, pull - np.vecmat(m[moving], own))
        move = np.matvec(own, step)
        move /= (abs(move).max(1, keepdims=True) / _LONGEST).clip(1)
        overshot = np.vecdot(move, last_move[moving])[:, None] < 0
        caution[moving] = (caution[moving] * np.where(overshot, 0.5, 1.5)).clip(max=1)
        m[moving], last_move[moving] = m[moving] + caution[moving] * move, move
        root[moving] = own @ np.linalg.cholesky((covariance + covariance.mT) / 2)
        # A law that has just shrunk was regressed over too wide a range.
        has_shrunk = np.diagonal(covariance, axis1=1, axis2=2).min(1) < 0.25
        moving = moving[(abs(step).max(1) > _STAYS) | has_shrunk]
    return m


def _regress(
    simulated: np.ndarray, xi: np.ndarray, y: np.ndarray, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """B Ω⁻¹ Bᵀ and B Ω⁻¹ (y − b), for values on the scale of their logs. Failed pairs count as 0."""
    knee, pairs = knee_of(simulated), len(xi)
    ahead, behind = np.split(np.arcsinh(simulated / knee), 2, 1)
    middle, half = (ahead + behind) / 2, np.nan_to_num(ahead - behind) / 2
    solved = np.isfinite(middle)
    level = np.nan_to_num(middle).sum(1, keepdims=True) / solved.sum(1, keepdims=True).clip(1)
    slopes = xi.T @ half / pairs
    scatter = np.concatenate([np.nan_to_num(middle - level), half - xi @ slopes], 1) / np.sqrt(
        pairs
    )
    weights = evidence[:, None] / np.sqrt((scatter**2).sum(1, keepdims=True) + _EXACT**2)
    slopes, gap = slopes * weights, (np.arcsinh(y[:, None] / knee) - level) * weights
    both, values = np.concatenate([slopes, gap], 1), evidence.sum(1)
    products = _over_correlations(both, scatter * weights, values, pairs) @ both.mT
    information, pull, total = products[:, :-1, :-1], products[:, :-1, -1], products[:, -1, -1]
    # What no u can explain, beyond chance, is scatter that the model lacks for this individual.
    left = total - np.vecdot(pull, np.matvec(np.linalg.pinv(information, hermitian=True), pull))
    excess = (left / (values + 3 * np.sqrt(2 * values)).clip(1)).clip(1)
    return information / excess[:, None, None], pull / excess[:, None]


def _over_correlations(
    vectors: np.ndarray, scatter: np.ndarray, values: np.ndarray, pairs: int
) -> np.ndarray:
    """vᵀC⁻¹, where C = λ + (1 − λ) RᵀR for the standardised `scatter` R, by Woodbury's identity.

    λ is the share of the squared correlations that chance explains. It is near 1 for independent
    noise, and small for an SDE's.
    """
    gram = scatter @ scatter.mT
    found = (gram**2).sum((1, 2)) - ((scatter**2).sum(1) ** 2).sum(1)
    by_chance = (values**2 - values).clip(1) / pairs
    share = (by_chance / np.maximum(found, by_chance))[:, None, None]
    ratio = (1 - share) / share
    inner = np.linalg.solve(np.eye(gram.shape[1]) + ratio * gram, scatter @ vectors.mT)
    return (vectors - ratio * inner.mT @ scatter) / share
