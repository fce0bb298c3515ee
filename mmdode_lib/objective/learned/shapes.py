"""Features for the shapes of a law that no polynomial follows: `Bumps`, or the `Modes` of a mixture.

Both take whitened rows z as (groups, rows, axes), and their changes with parameters before the axes.
`changes` is Σ over rows of w · df, for weights w, as (groups, parameters, features).
"""

from typing import NamedTuple

import numpy as np

_SOFT = 2.0  # v = 2 asinh(z/2), so that long tails do not swamp a product
_CANDIDATES = 256  # simulations on which a bump or a mode may be centred
_BUMP_AXES, _BUMPS_PER_AXIS = 3, 10  # in more dimensions, so few bumps would cover nothing
_BUMP_WIDTH = 0.5  # times the square root of the number of axes, so that neighbours overlap
_MODE_AXES, _MOST_MODES = 6, 8  # a few classes, each of which may take two or three modes
_ROUNDS, _MOST_ROWS = 12, 2048  # of EM; the modes need only be roughly right
_UNSEEN = 3  # rows: a mode that holds no more is a chance of the pilot, and gets little weight
_BACKGROUND = 3.0  # in z: the flat background is as high as one row that is spread so widely
_NARROWEST = 0.02  # standard deviation of a mode, in z


def soften(z: np.ndarray) -> np.ndarray:
    return _SOFT * np.arcsinh(z / _SOFT)


def softened_changes(z: np.ndarray, dz: np.ndarray) -> np.ndarray:
    return dz / np.sqrt(1 + (z / _SOFT) ** 2)[:, :, None]


def outer_sums(values: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Σ over rows of values[a] · changes[p, b], as (groups, parameters, a, b)."""
    sums = values.swapaxes(1, 2) @ changes.reshape(*changes.shape[:2], -1)
    return sums.reshape(*sums.shape[:2], *changes.shape[2:]).swapaxes(1, 2)


class Bumps(NamedTuple):
    """Gaussians in the first few softened coordinates v, centred on simulations."""

    centres: np.ndarray  # (groups, bumps, axes)

    @classmethod
    def learned(cls, z: np.ndarray, most: int) -> Bumps:
        v = soften(z[:, :, :_BUMP_AXES])
        return cls(_spread_out(v, min(most, _BUMPS_PER_AXIS * v.shape[2])))

    @property
    def size(self) -> int:
        return self.centres.shape[1]

    @property
    def unseen(self) -> np.ndarray:
        """See `Modes`. A bump is wide, and holds many rows."""
        return np.zeros(self.size)

    def of(self, z: np.ndarray) -> np.ndarray:
        centres, axes = self.centres, self.centres.shape[2]
        return np.exp(
            _squared_distances(soften(z[:, :, :axes]), centres) / (-2 * _BUMP_WIDTH**2 * axes)
        )

    def changes(self, w: np.ndarray, z: np.ndarray, dz: np.ndarray, f: np.ndarray) -> np.ndarray:
        """A bump f at c changes by f (c − v) · dv / width²."""
        axes, bumps = self.centres.shape[2], w[:, :, None] * f
        v, dv = soften(z[:, :, :axes]), softened_changes(z[:, :, :axes], dz[..., :axes])
        towards = np.vecdot(outer_sums(bumps, dv), self.centres[:, None])
        away = np.vecdot(dv, v[:, :, None]).swapaxes(1, 2) @ bumps
        return (towards - away) / (_BUMP_WIDTH**2 * axes)


class Modes(NamedTuple):
    """A mixture of normal laws in the leading z, fitted to simulations by EM.

    With u a row's place within a mode, whitened, and r the chance that it belongs there, each mode
    gives the features r, r·u and r·‖u‖². These nearly span the score of a mixture of classes, however
    rare or narrow one is. A row far from every mode belongs to a flat background, which has no
    features, so all are bounded.
    """

    centres: np.ndarray  # (groups, modes, axes)
    whitening: np.ndarray  # (groups, modes, axes, axes)
    log_heights: np.ndarray  # (groups, modes): of each mode's peak, in rows

    @staticmethod
    def affordable(axes: int, most: int) -> int:
        """How many modes give at `most` so many features."""
        return min(most // (min(axes, _MODE_AXES) + 2), _MOST_MODES)

    @classmethod
    def learned(cls, z: np.ndarray, most: int) -> Modes:
        z = z[:, :_MOST_ROWS, :_MODE_AXES]
        count = cls.affordable(z.shape[2], most)
        nearest = _squared_distances(z, _spread_out(z, count)).argmin(2)
        modes = cls._fitted(z, np.eye(count)[nearest].swapaxes(1, 2))
        for _ in range(_ROUNDS):
            modes = cls._fitted(z, modes._memberships(z)[0])
        return modes

    @classmethod
    def _fitted(cls, z: np.ndarray, chances: np.ndarray) -> Modes:
        """A mode of few rows is widened, or it would learn them by heart."""
        sizes, identity = chances.sum(2, keepdims=True) + 1e-9, np.eye(z.shape[2])
        centres = chances @ z / sizes
        gaps = z[:, None] - centres[:, :, None]
        scatter = (gaps * chances[..., None]).mT @ gaps
        rows = (sizes + 1)[..., None]
        covariance = scatter / rows + identity * (rows**-1.5 + _NARROWEST**2)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).mT
        return cls(
            centres, whitening, np.log(sizes[..., 0]) + np.linalg.slogdet(whitening).logabsdet
        )

    @property
    def size(self) -> int:
        return self.centres.shape[1] * (self.centres.shape[2] + 2)

    @property
    def unseen(self) -> np.ndarray:
        """What a few more rows in each mode would add to the features' sums of squares.

        The rows from which a small mode was learned lie closer to it than new ones will.
        """
        _, modes, axes = self.centres.shape
        return _UNSEEN * np.tile([1] * (1 + axes) + [axes * (axes + 2)], modes)

    def _memberships(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """r, u and ‖u‖², each as (groups, modes, rows), and u with its axes after those."""
        u = (z[:, None, :, : self.centres.shape[2]] - self.centres[:, :, None]) @ self.whitening
        squares = np.einsum("gmna,gmna->gmn", u, u)
        logs = self.log_heights[..., None] - squares / 2
        heights, background = np.exp(logs), _BACKGROUND ** -u.shape[3]
        return heights / (heights.sum(1, keepdims=True) + background), u, squares

    def of(self, z: np.ndarray) -> np.ndarray:
        r, u, squares = self._memberships(z)
        terms = np.concatenate([r[..., None], r[..., None] * u, (r * squares)[..., None]], 3)
        return terms.swapaxes(1, 2).reshape(*z.shape[:2], -1)

    def changes(self, w: np.ndarray, z: np.ndarray, dz: np.ndarray, f: np.ndarray) -> np.ndarray:
        """With d = u · du, r changes by r (Σ r d − d), where the sum is over the modes."""
        (r, u, _), (groups, modes, axes) = self._memberships(z), self.centres.shape
        dz, r = dz[..., :axes], r.swapaxes(1, 2)
        d = dz @ (u @ self.whitening.mT).transpose(0, 2, 3, 1)  # (groups, rows, parameters, modes)
        of_log_r = (d @ r[..., None] - d) * w[:, :, None, None]
        found = of_log_r.transpose(0, 3, 2, 1) @ f.reshape(groups, -1, modes, axes + 2).swapaxes(
            1, 2
        )
        weights = w[:, :, None] * r
        found[..., 1:-1] += outer_sums(weights, dz).swapaxes(1, 2) @ self.whitening
        found[..., -1] += 2 * np.einsum("gnm,gnpm->gmp", weights, d)
        return found.swapaxes(1, 2).reshape(groups, dz.shape[2], -1)


def _squared_distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    squared = np.vecdot(rows, rows)[:, :, None] + np.vecdot(centres, centres)[:, None]
    squared -= 2 * rows @ centres.swapaxes(1, 2)
    return squared


def _spread_out(points: np.ndarray, count: int) -> np.ndarray:
    """So many of each group's `points`, each as far as can be from those before it."""
    points = points[:, :_CANDIDATES]
    chosen, nearest = np.empty((len(points), count, points.shape[2])), -np.vecdot(points, points)
    for i in range(count):
        chosen[:, i] = points[np.arange(len(points)), nearest.argmax(1)]
        gaps = points - chosen[:, i, None]
        nearest = np.minimum(nearest if i else np.inf, np.vecdot(gaps, gaps))
    return chosen
