"""Whiten centred simulations (groups, simulations, columns), in at most so many directions."""

import numpy as np


def whitening(rows: np.ndarray, ridge: float, sharpest: float) -> tuple[np.ndarray, np.ndarray]:
    """For each group, a matrix that scales each principal axis by √(ridge / (s + ridge)).

    Here s is that axis's share of the total variance. An axis counts as s / (s + ridge) of a
    direction, and the second result is how many more there would be under the `sharpest` ridge.
    """
    variances, axes = np.linalg.eigh(rows.swapaxes(1, 2) @ rows / rows.shape[1])
    total = variances.sum(1, keepdims=True)
    shares = variances.clip(0) / np.where(total > 1e-16, total, 1.0)
    more = (shares / (shares + sharpest) - shares / (shares + ridge)).sum(1)
    return axes * np.sqrt(ridge / (shares + ridge))[:, None], more


def informative_directions(
    rows: np.ndarray, jacobians: np.ndarray | None, count: int
) -> np.ndarray:
    """An orthonormal basis (groups, columns, `count`) for rows that have too many columns.

    It holds the directions in which the parameters move the mean, those in which the rows vary
    most, and those in which the parameters move the rows about their mean. The `jacobians` are
    (groups, simulations, parameters, columns); without them there is only the second kind.
    """
    if jacobians is None:
        return _leading_directions(rows, count)
    of_mean = jacobians.mean(1, keepdims=True)
    known = np.concatenate([of_mean[:, 0].swapaxes(1, 2), _leading_directions(rows, count // 3)], 2)
    known, moves = np.linalg.qr(known[:, :, : count - 1]).Q, jacobians - of_mean
    moves /= np.linalg.norm(moves, axis=(1, 3), keepdims=True) + 1e-300
    moves = moves.reshape(len(rows), -1, rows.shape[2])
    rest = _leading_directions(moves - moves @ known @ known.swapaxes(1, 2), count - known.shape[2])
    return np.linalg.qr(np.concatenate([known, rest], 2)).Q


def _leading_directions(rows: np.ndarray, count: int) -> np.ndarray:
    """Nearly the first principal axes, by a randomised power step (Halko, Martinsson and Tropp)."""
    columns = rows.swapaxes(1, 2)
    basis = columns @ np.random.default_rng(0).standard_normal((rows.shape[1], count))
    return np.linalg.qr(columns @ (rows @ np.linalg.qr(basis).Q)).Q
