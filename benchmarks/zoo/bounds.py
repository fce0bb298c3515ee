"""Cramér–Rao bounds for the problems that have a likelihood, as relative standard errors."""

from collections.abc import Callable

import numpy as np
from scipy import special, stats

from . import abrupt, kinds
from .studies import Study

Law = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
_NUDGE = 1e-5


def bound(study: Study) -> np.ndarray:
    truth = np.array([*study.kind().truth.values()])
    if study.kind is kinds.oral:
        information = study.size * _oral_information(study)
    elif "fast" in study.kind().truth:
        information = study.size * _mixture_information(truth, study.kind().times)
    else:
        law = _ornstein_uhlenbeck if study.kind is kinds.ornstein_uhlenbeck else _log_growth
        information = _normal_information(law, truth, study.times(np.random.default_rng(0)))
    return np.sqrt(np.diag(np.linalg.inv(information)))


def _log_growth(theta: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    r, r_sd, x0, x0_sd, noise = [*theta, 0.1][:5]
    covariance = x0_sd**2 + r_sd**2 * t[:, :, None] * t[:, None] + noise**2 * np.eye(t.shape[1])
    return np.log(x0) + r * t, covariance


def _ornstein_uhlenbeck(theta: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    (rate, mean, noise), s, u = theta, t[:, :, None], t[:, None]
    covariance = noise**2 / (2 * rate) * (np.exp(-rate * abs(s - u)) - np.exp(-rate * (s + u)))
    return mean * (1 - np.exp(-rate * t)), covariance


def _normal_information(law: Law, truth: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Σ ṁᵀC⁻¹ṁ + ½ tr(C⁻¹ĊC⁻¹Ċ), in the logs of the parameters."""
    mean, covariance = law(truth, t)
    moved = [law(truth * np.exp(step), t) for step in _NUDGE * np.eye(len(truth))]
    of_mean = np.array([(m - mean) / _NUDGE for m, _ in moved])
    precision = np.linalg.inv(covariance)
    of_covariance = np.array([precision @ (c - covariance) / _NUDGE for _, c in moved])
    first = np.einsum("pni,nij,qnj->pq", of_mean, precision, of_mean)
    return first + np.einsum("pnij,qnji->pq", of_covariance, of_covariance) / 2


def _mixture_information(truth: np.ndarray, times: np.ndarray) -> np.ndarray:
    """That of one cell of `abrupt.two_classes`, by quadrature over its rate and over what it shows."""
    nodes, weights = special.roots_hermitenorm(80)

    def chances(theta: np.ndarray) -> np.ndarray:
        fast, slow, weight, spread, *noise = theta
        levels = 1 - np.exp(
            -np.outer([fast, slow], np.exp(spread * nodes)).reshape(-1, 1, 1) * times
        )
        if noise:
            y = np.linspace(-0.5, 1.5, 1001)[:, None]
            given = stats.norm.pdf(y, levels, *noise) * (y[1] - y[0])
        else:
            given = stats.poisson.pmf(np.arange(100)[:, None], abrupt.FULL_COUNT * levels)
        return np.tensordot(
            np.outer([weight, 1 - weight], weights / weights.sum()).ravel(), given, 1
        )

    here = chances(truth)
    slopes = (
        np.array([chances(truth * np.exp(s)) - here for s in _NUDGE * np.eye(len(truth))]) / _NUDGE
    )
    return np.einsum("pyt,qyt->pq", slopes / (here + 1e-300), slopes) / len(times)


def _oral_information(study: Study, people: int = 4000, draws: int = 200_000) -> np.ndarray:
    """The variance of the score, which is the mean of the complete data's score given y.

    That mean is taken by importance sampling from the law of the effects.
    """
    kind, rng = study.kind(), np.random.default_rng(0)
    *effects, noise = kind.truth.values()
    medians, spreads = np.reshape(effects, (2, 3))
    u = rng.standard_normal((draws, 3))
    curves = np.log(kinds.oral_curve(*(medians * np.exp(spreads * u)).T[..., None], kind.times))
    scores = []
    for y in np.array_split(np.log(kind.sample(rng, np.tile(kind.times, (people, 1)))), 100):
        squares = (y**2).sum(1)[:, None] - 2 * y @ curves.T + (curves**2).sum(1)
        weights = special.softmax(-squares / (2 * noise**2), 1)
        of_noise = np.vecdot(weights, squares) / noise**2 - len(kind.times)
        scores.append(np.column_stack([weights @ u / spreads, weights @ (u**2 - 1), of_noise]))
    return np.cov(np.concatenate(scores).T)
