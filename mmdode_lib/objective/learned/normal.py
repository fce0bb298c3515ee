"""The normal law that is nearest to each group's simulations.

It is no model of the data. It only says where to look: which directions vary, how far out a row
lies, and what its other values predict for one of them.

Rows y become x = (asinh(y/knee) − centre) · scale + blur · ε, with uniform noise ε of variance 1.
Data and simulations are blurred alike, so blur costs precision but causes no bias. Shapes are
(groups, rows, columns) unless stated.
"""

from typing import NamedTuple

import numpy as np

from ..coordinates import output_spreads
from ..problem import Problem
from .rounding import Rounding, rounding_of

_LEAST_BLUR = 1e-3  # of a column's spread: no real measurement follows a model more closely
_SOLVER_ERROR = 3e-6  # relative, with a margin
_FEW_STEPS = 3  # of rounding, in a standard deviation
_NARROWEST = 0.1  # of its output's usual spread: the least that a column's spread counts as
_SIMULATIONS_PER_AXIS, _MOST_AXES = 16, 96  # weaker axes are mostly noise, and share one variance
_SMALL_SAMPLE = 24  # individuals, at which the `tolerance` is 2
_SEEDING = 16  # rows, whose order is as good as random
_FARTHEST = 1e20  # of a coordinate, so that high powers of a radius are finite


class NormalLaw(NamedTuple):
    """For each group, x ~ N(0, A diag(variances) Aᵀ + rest · (I − AAᵀ) + extra² I).

    The `axes` A are orthonormal, strongest first. With fewer axes than columns this is
    probabilistic PCA (Tipping and Bishop, 1999).
    """

    rounding: Rounding
    knee: np.ndarray  # (groups, 1, columns), as are the next three
    centre: np.ndarray
    scale: np.ndarray  # 0 for padding
    least_blur: np.ndarray
    axes: np.ndarray  # (groups, columns, axes)
    variances: np.ndarray  # (groups, axes); infinite for an axis of padding
    rest: np.ndarray  # (groups,); infinite if the axes span everything
    extra: float = 0.0  # blur beyond the least

    @property
    def width(self) -> np.ndarray:
        """(groups, 1): the number of columns that are not padding."""
        return (self.scale > 0).sum(2)

    def sharp(self, y: np.ndarray) -> np.ndarray:
        """x without its blur."""
        x = (np.arcsinh(y / self.knee) - self.centre) * self.scale
        return x.clip(-_FARTHEST, _FARTHEST, out=x)

    def slope(self, y: np.ndarray) -> np.ndarray:
        """dx/dy."""
        return self.scale / np.sqrt(y * y + self.knee**2)

    def measured(self, y: np.ndarray) -> np.ndarray:
        """x for simulations `y`, which are first rounded as the data are."""
        return self.sharp(self.rounding.apply(y)) + self._blur(y)

    def observed(self, y: np.ndarray) -> np.ndarray:
        """x for rows of data."""
        return self.sharp(y) + self._blur(y)

    def _blur(self, y: np.ndarray) -> np.ndarray:
        """blur · ε. The order of some of the values seeds ε, so that no seed or unit changes it."""
        order = np.argsort(y[:_SEEDING, :_SEEDING, -1], None, kind="stable")
        rng = np.random.default_rng([*y.shape, *order[:_SEEDING]])
        size = np.hypot(self.least_blur, self.extra) * (self.scale > 0)
        return np.sqrt(12) * size * (rng.random(y.shape, np.float32) - 0.5)

    def whitening(self) -> np.ndarray:
        """(groups, columns, axes): x times this is z, which is standard normal along each axis."""
        return self.axes / np.sqrt(self.variances + self.extra**2)[:, None]

    def times_precision(self, x: np.ndarray) -> np.ndarray:
        """Px, where P is the inverse of the covariance. The squared radius is xᵀPx."""
        along, across = self._precisions()
        return (x @ self.axes * along) @ self.axes.swapaxes(1, 2) + across * x

    def precision_diagonal(self) -> np.ndarray:
        """(groups, 1, columns): 1 over each value's variance, given the others."""
        along, across = self._precisions()
        diagonal = along @ (self.axes**2).swapaxes(1, 2) + across
        return np.where(self.scale > 0, diagonal, np.inf)

    def covariance_of(self, sums: np.ndarray) -> np.ndarray:
        """That of x @ `sums`, where `sums` is (groups, columns, count)."""
        along, rest = sums.swapaxes(1, 2) @ self.axes, np.nan_to_num(self.rest, posinf=0)
        excess = np.nan_to_num(self.variances, posinf=0) - rest[:, None]
        everywhere = (rest + self.extra**2)[:, None, None] * sums.swapaxes(1, 2) @ sums
        return along * excess[:, None] @ along.swapaxes(1, 2) + everywhere

    def including(self, directions: np.ndarray) -> NormalLaw:
        """The same law, with more axes if its own do not span the (groups, count, columns)."""
        columns, count = self.axes.shape[1:]
        if count == columns:
            return self
        more = np.linalg.qr(np.concatenate([self.axes, directions.swapaxes(1, 2)], 2)).Q[
            ..., count:
        ]
        variances = np.hstack([self.variances, np.repeat(self.rest[:, None], more.shape[2], 1)])
        return self._replace(axes=np.concatenate([self.axes, more], 2), variances=variances)

    def blurred(self, x: np.ndarray, blur: np.ndarray) -> NormalLaw:
        """The law of its own simulations `x`, with this `blur` more in each column."""
        shrink = 1 / np.sqrt(1 + blur**2)
        least = np.hypot(self.least_blur, blur) * shrink
        axes, variances, rest = _principal_axes(x * shrink, least)
        return self._replace(
            scale=self.scale * shrink, least_blur=least, axes=axes, variances=variances, rest=rest
        )

    def precision_columns(self, group: np.ndarray, column: np.ndarray) -> np.ndarray:
        """(pairs, columns): the `column` of P in each `group`."""
        along, across = self._precisions()
        found = np.empty((len(group), self.axes.shape[1]))
        for g in np.unique(group):
            found[group == g] = self.axes[g, column[group == g]] * along[g] @ self.axes[g].T
        found[np.arange(len(group)), column] += across[group, 0, 0]
        return found

    def _precisions(self) -> tuple[np.ndarray, np.ndarray]:
        """P = A diag(along) Aᵀ + across · I."""
        across = 1 / (self.rest + self.extra**2)[:, None, None]
        return 1 / (self.variances + self.extra**2)[:, None] - across, across


def tolerance(individuals: int) -> float:
    """How many times farther, squared, a row may lie because the law was fitted to so few.

    Without it, a small sample could shed its tails and shrink to its core.
    """
    return 1 + _SMALL_SAMPLE / individuals


def normal_laws(
    problem: Problem, simulations: list[np.ndarray], knees: np.ndarray
) -> list[NormalLaw]:
    """One for each `PaddedGroups`, from its raw `simulations`. The `knees` are by output."""
    outputs = [problem.times_and_outputs(groups)[1] for groups in problem.groups]
    needed = rounding_of(problem).unless_simulated(problem, simulations)
    roundings = [needed.of_columns(output) for output in outputs]
    rounded = [rounding.apply(y) for rounding, y in zip(roundings, simulations, strict=True)]
    bent = [np.arcsinh(y / knees[o][:, None]) for y, o in zip(rounded, outputs, strict=True)]
    variances = [x.var(1, keepdims=True) for x in bent]
    usual = _mean_by_output(problem, variances, outputs)
    laws = []
    for i, groups in enumerate(problem.groups):
        knee, centre = knees[outputs[i]][:, None], bent[i].mean(1, keepdims=True)
        level = knee * np.sinh(centre)
        slope = 1 / np.hypot(level, knee)
        shared = slope * _shared_error(problem, i, level, simulations[i], roundings[i])
        error = np.hypot(shared, _dither(slope * roundings[i].quantum(level), variances[i]))
        spread = np.sqrt(variances[i] + _NARROWEST**2 * usual[outputs[i]][:, None] + error**2)
        scale = groups.real[:, None] / spread
        blur = np.hypot(error * scale, _LEAST_BLUR) * groups.real[:, None]
        axes = _principal_axes((bent[i] - centre) * scale, blur)
        laws.append(NormalLaw(roundings[i], knee, centre, scale, blur, *axes))
    return laws


def _mean_by_output(
    problem: Problem, of_columns: list[np.ndarray], outputs: list[np.ndarray]
) -> np.ndarray:
    count = len(problem.data.outputs)
    sums, totals = np.zeros((2, count))
    for groups, values, output in zip(problem.groups, of_columns, outputs, strict=True):
        weights = groups.real * groups.sizes[:, None]
        sums += np.bincount(output.ravel(), (weights * values[:, 0]).ravel(), count)
        totals += np.bincount(output.ravel(), weights.ravel(), count)
    return sums / totals.clip(1)


def _shared_error(
    problem: Problem, index: int, level: np.ndarray, y: np.ndarray, rounding: Rounding
) -> np.ndarray:
    """The noise in y that hides an error which N individuals share: √N times that error.

    One such error is the solver's. The other is rounding to a step q where many simulations round
    the same way, which shifts a mean by up to q/2 times their `alignment`.
    """
    groups = problem.groups[index]
    spread = output_spreads(problem)[problem.times_and_outputs(groups)[1]][:, None]
    of_solver = _SOLVER_ERROR * np.where(level == 0, spread, np.minimum(abs(level), spread))
    of_rounding = rounding.quantum(level) / 2 * rounding.alignment(y)
    sizes = groups.sizes[:, None, None]
    return np.hypot(np.sqrt(len(problem.data)) * of_solver, np.sqrt(sizes) * of_rounding)


def _dither(step: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The noise that fills the gaps between rounded values, where a column has only a few.

    Otherwise features could learn the gaps, across which a derivative along a path is wrong.
    """
    coarse = (_FEW_STEPS * step) ** 2
    return step / np.sqrt(12) * coarse / (coarse + variance + 1e-300)


def _principal_axes(x: np.ndarray, blur: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `axes`, `variances` and `rest` of centred rows `x` once they are blurred."""
    n, columns = x.shape[1:]
    count, width = min(columns, max(n // _SIMULATIONS_PER_AXIS, 1), _MOST_AXES), (blur > 0).sum(2)
    if columns > 2 * count:
        basis = _leading_directions(x, 2 * count)
    else:
        basis = np.broadcast_to(np.eye(columns), (len(x), columns, columns))
    inside = x @ basis if columns > 2 * count else x
    covariance = inside.swapaxes(1, 2) @ inside / (n - 1) + basis.swapaxes(1, 2) * blur**2 @ basis
    values, vectors = np.linalg.eigh(covariance)
    values, axes = values[:, ::-1][:, :count], basis @ vectors[:, :, ::-1][:, :, :count]
    total = np.vecdot(x, x).sum(1) / (n - 1) + (blur**2).sum((1, 2))
    left = width[:, 0] - count
    rest = np.where(left > 0, ((total - values.sum(1)) / left.clip(1)).clip(_LEAST_BLUR**2), np.inf)
    return axes, np.where(np.arange(count) < width, values, np.inf), rest


def _leading_directions(x: np.ndarray, count: int) -> np.ndarray:
    """Nearly the first principal axes, by a randomised power step (Halko, Martinsson and Tropp)."""
    columns = x.swapaxes(1, 2)
    basis = columns @ np.random.default_rng(0).standard_normal((x.shape[1], count))
    return np.linalg.qr(columns @ (x @ np.linalg.qr(basis).Q)).Q
