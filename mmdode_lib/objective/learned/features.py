"""The features of a row, whose means the learned kernel compares.

They are chosen so that their span nearly holds the score, ∇θ log p(y). With z the whitened row:

| features | why |
| --- | --- |
| ṁᵀz and zᵀĊz, where a parameter changes the mean by ṁ and the covariance by Ċ | the score of a normal law |
| the squared radius r² | the noise in directions that have no axis |
| the leading z, softened to v, and their products | a law that is skewed or lies on a curved surface |
| bumps, or for an abrupt model its modes: see `shapes` | any other shape |

Each row has a weight, the *taper* w = 1/(1 + (r²/edge)⁴). Means are weighted by it, in data and
simulations alike, so a row far outside the population has no pull at all.

Rows are (groups, rows, columns), and their changes (groups, rows, parameters, columns).
"""

from typing import NamedTuple

import numpy as np

from ..simulated import Simulated
from .normal import NormalLaw, tolerance
from .shapes import Bumps, Modes, outer_sums, soften, softened_changes

_EDGE = 2.0  # times the squared radius that holds the usual simulations
_USUAL, _USUAL_OF_ABRUPT = 0.99, 0.998  # their share; a rare class or count is no tail to cut off
_TAPER_POWER = 4  # so that it is flat within the population, where it would cost precision
_SIMULATIONS_FOR_ONE = 128  # features beyond the normal law's grow as the square of the simulations
_MOST_LEADING, _MOST_FACTORS = 16, 8  # coordinates v, and those of them that are multiplied


class Rows(NamedTuple):
    """Rows x, with what the features need of them."""

    taper: np.ndarray  # (groups, rows)
    features: np.ndarray  # (groups, rows, features)
    z: np.ndarray
    times_precision: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        """Σwf/Σw, as (groups, features)."""
        return (self.taper[:, None] @ self.features)[:, 0] / self.taper.sum(1)[:, None]


class Features(NamedTuple):
    law: NormalLaw
    mean_moves: np.ndarray  # (groups, parameters, axes): ṁ
    linear: np.ndarray  # (groups, axes, count): an orthonormal basis of those
    quadratic: np.ndarray  # (groups, count, axes, axes): an orthonormal basis of the Ċ
    leading: int
    factors: int
    shape: Bumps | Modes
    edge: np.ndarray  # (groups, 1)

    @classmethod
    def learned(cls, law: NormalLaw, pilot: Simulated, index: int, dx: np.ndarray) -> Features:
        """From the `pilot` simulations of one `PaddedGroups`, and their pathwise derivatives `dx`."""
        x = law.measured(pilot.raw_rows(index))
        around = pilot.around(lambda moved: law.measured(moved.raw_rows(index)))
        law, mean_moves, moves = _moves(law, pilot, x, dx, around)
        z = x @ law.whitening()
        count, n, axes = z.shape
        moves = moves.reshape(count, -1, axes**2)
        quadratic = _orthonormal(moves)[:, :, : axes * (axes + 1) // 2].swapaxes(1, 2)
        leading, factors, left = _budget(n, axes)
        is_mixed = pilot.problem.abrupt.size and Modes.affordable(leading, left) > 1
        radii = np.vecdot(x, law.times_precision(x))
        usual = _USUAL_OF_ABRUPT if pilot.problem.abrupt.size else _USUAL
        edge = (
            _EDGE * tolerance(len(pilot.problem.data)) * np.quantile(radii, usual, 1, keepdims=True)
        )
        return cls(
            law,
            mean_moves,
            _orthonormal(mean_moves),
            quadratic.reshape(count, -1, axes, axes),
            leading,
            factors,
            (Modes if is_mixed else Bumps).learned(z[:, :, :leading], left),
            edge,
        )

    @property
    def normal_count(self) -> int:
        """How many features, the first ones, belong to the normal law."""
        return self.linear.shape[2] + self.quadratic.shape[1] + 1

    def of(self, x: np.ndarray) -> Rows:
        z, times_precision = x @ self.law.whitening(), self.law.times_precision(x)
        radius, v = np.vecdot(x, times_precision), soften(z[:, :, : self.leading])
        stacked = self.quadratic.reshape(len(z), -1, z.shape[2]).swapaxes(1, 2)
        forms = (z @ stacked).reshape(*z.shape[:2], -1, z.shape[2])
        first, second = np.triu_indices(self.factors)
        parts = [
            z @ self.linear,
            np.vecdot(forms, z[:, :, None]),
            radius[:, :, None],
            v,
            v[:, :, first] * v[:, :, second],
            self.shape.of(z),
        ]
        taper = 1 / (1 + (radius / self.edge) ** _TAPER_POWER)
        return Rows(taper, np.concatenate(parts, 2), z, times_precision)

    def mean_and_changes(self, rows: Rows, dx: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """μ = Σwf/Σw as (groups, features), and D = ∂μ/∂θ as (groups, parameters, features).

        By the quotient rule, D = (Σ w df + Σ (f − μ) dw)/Σw.
        """
        w, f = rows.taper / rows.taper.sum(1, keepdims=True), rows.features
        mean = (w[:, None] @ f)[:, 0]
        of_radius = 2 * np.vecdot(dx, rows.times_precision[:, :, None])
        radius = f[:, :, self.normal_count - 1] + 1e-300
        of_taper = of_radius * (-_TAPER_POWER * w * (1 - rows.taper) / radius)[:, :, None]
        dz = _times(dx, self.law.whitening())
        moments = outer_sums(w[:, :, None] * rows.z, dz)
        moments = (moments + moments.swapaxes(2, 3)).reshape(*moments.shape[:2], -1)
        parts = [
            _weighted_sum(w, dz) @ self.linear,
            moments @ self.quadratic.reshape(len(w), -1, moments.shape[2]).swapaxes(1, 2),
            of_radius.swapaxes(1, 2) @ w[:, :, None],
            *self._changes_of_shape(rows, w, dz),
        ]
        of_weights = of_taper.swapaxes(1, 2) @ f - of_taper.sum(1)[:, :, None] * mean[:, None]
        return mean, np.concatenate(parts, 2) + of_weights

    def _changes_of_shape(self, rows: Rows, w: np.ndarray, dz: np.ndarray) -> list[np.ndarray]:
        """Σ w df for the features v, their products and the `shape`."""
        z = rows.z[:, :, : self.leading]
        v, dv = soften(z), softened_changes(z, dz[..., : self.leading])
        products = outer_sums(w[:, :, None] * v[:, :, : self.factors], dv[..., : self.factors])
        first, second = np.triu_indices(self.factors)
        of_shape = rows.features[:, :, rows.features.shape[2] - self.shape.size :]
        return [
            _weighted_sum(w, dv),
            products[:, :, first, second] + products[:, :, second, first],
            self.shape.changes(w, rows.z, dz, of_shape),
        ]


def _moves(
    law: NormalLaw, pilot: Simulated, x: np.ndarray, dx: np.ndarray, around: np.ndarray
) -> tuple[NormalLaw, np.ndarray, np.ndarray]:
    """The `law` with an axis for each move of the mean; and ṁ and Ċ in its z.

    Those of abrupt parameters come from the rows `around`, at the ends of the stencil.
    """
    around = around.reshape(-1, 2, *x.shape)
    mean_moves = pilot.completed(dx.mean(1), around.mean(3), axis=1)
    law = law.including(mean_moves)
    whitening = law.whitening()
    z, z_around = (_centred(rows @ whitening) for rows in (x, around))
    moves = outer_sums(z, _times(dx, whitening))
    moves = pilot.completed(moves + moves.mT, z_around.mT @ z_around, axis=1)
    return law, mean_moves @ whitening, moves


def _centred(rows: np.ndarray) -> np.ndarray:
    return rows - rows.mean(-2, keepdims=True)


def _budget(n: int, axes: int) -> tuple[int, int, int]:
    """As many leading coordinates, factors and other features as `n` simulations can weigh."""
    left = (n // _SIMULATIONS_FOR_ONE) ** 2
    leading = min(axes, _MOST_LEADING, max(left // 3, 2))
    left = max(left - leading, 1)
    factors = min(leading, _MOST_FACTORS, int((np.sqrt(8 * left + 1) - 1) / 2))
    left -= factors * (factors + 1) // 2
    return leading, factors, left


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """Columns that span each group's `rows`."""
    return np.linalg.qr(rows.swapaxes(1, 2)).Q


def _times(changes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    flat = changes.reshape(len(changes), -1, changes.shape[3])
    return (flat @ matrix).reshape(*changes.shape[:3], -1)


def _weighted_sum(w: np.ndarray, changes: np.ndarray) -> np.ndarray:
    return outer_sums(w[:, :, None], changes)[:, :, 0]
