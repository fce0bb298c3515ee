"""Kinds of model with classes, counts or events. As in `kinds`, each is written twice."""

from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from scipy.linalg import expm

import mmdode_lib as md

from .kinds import Kind, Rng, additive, exponential, kind_of, lognormal, parameters, proportional

FULL_COUNT = 30
_MOST_MRNA = 80


def two_classes(weight: float = 0.3, counted: bool = False) -> Kind:
    """A fast and a slow class on their way to 1, seen with noise or as Poisson counts."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        rate = np.where(rng.random((len(t), 1)) < weight, 2, 0.2) * lognormal(rng, t, 1, 0.2)
        level = 1 - np.exp(-rate * t)
        return rng.poisson(FULL_COUNT * level) if counted else rng.normal(level, 0.05)

    def effects(p: Any, draw: Any) -> dict:
        is_fast = draw.bernoulli(p.weight)
        return {"k": draw.lognormal(is_fast * p.fast + (1 - is_fast) * p.slow, p.spread)}

    def count(t: Any, x: Any, p: Any, draw: Any) -> Any:
        return draw.poisson(FULL_COUNT * x)

    truth = {"fast": 2.0, "slow": 0.2, "weight": weight, "spread": 0.2}
    return kind_of(
        truth | ({} if counted else {"noise": 0.05}), (0.5, 1, 2, 4), sample,
        lambda t, x, p: p.k * (1 - x), lambda p, draw: 0,
        effects=effects, observe=count if counted else additive,
    )  # fmt: skip


def slow_minority() -> Kind:
    """Decay, in which one individual in twenty has a tenth of the rate."""
    usual = exponential(spreads=(0.2, 0.2))

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        return usual.sample(rng, np.where(rng.random((len(t), 1)) < 0.05, t / 10, t))

    def effects(p: Any, draw: Any) -> dict:
        factor = draw.choice([1, p.ratio], [1 - p.weight, p.weight])
        return {"own_k": draw.lognormal(factor * p.k, p.k_sd)}

    return kind_of(
        usual.truth | {"weight": 0.05, "ratio": 0.1}, usual.times, sample,
        lambda t, x, p: -p.own_k * x, lambda p, draw: draw.lognormal(p.x0, p.x0_sd),
        effects=effects, observe=proportional,
    )  # fmt: skip


def onset(decay: float, noise: float) -> Kind:
    """The observed state jumps from 0 at a random time."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        since = t - lognormal(rng, t, 4, 0.35)
        return rng.normal(2 * np.exp(-decay * since) * (since >= 0), noise)

    truth = {"onset": 4.0, "onset_sd": 0.35, "height": 2.0, "noise": noise}
    return kind_of(
        truth | ({"decay": decay} if decay else {}), range(1, 9), sample,
        lambda t, x, p: -p.decay * x if decay else 0, lambda p, draw: 0,
        effects=lambda p, draw: {"when": draw.lognormal(p.onset, p.onset_sd)},
        jumps=lambda p: [(p.when, p.height)], observe=additive,
    )  # fmt: skip


def sparse_counts() -> Kind:
    """Decay, seen as Poisson counts of which over nine in ten are 0."""
    return kind_of(
        {"level": 0.1, "k": 0.3}, (0.5, 1, 2, 4, 6),
        lambda rng, t: rng.poisson(0.1 * np.exp(-0.3 * t)),
        lambda t, x, p: -p.k * x, lambda p, draw: p.level,
        observe=lambda t, x, p, draw: draw.poisson(x),
    )  # fmt: skip


@numba.njit
def _gillespie(rates: tuple, times: np.ndarray, n: int, rng: Rng) -> np.ndarray:
    on, off, make, decay = rates
    counts = np.empty((n, len(times)))
    for cell in range(n):
        t, is_on, mrna, seen = 0.0, False, 0, 0
        while seen < len(times):
            switching, making = (off, make) if is_on else (on, 0.0)
            total = switching + making + decay * mrna
            t += rng.standard_exponential() / total
            while seen < len(times) and times[seen] < t:
                counts[cell, seen], seen = mrna, seen + 1
            reaction = rng.random() * total
            if reaction < switching:
                is_on = not is_on
            else:
                mrna += 1 if reaction < switching + making else -1
    return counts


def simulate_gene(p: Any, times: np.ndarray, n: int, rng: Rng) -> np.ndarray:
    return _gillespie((p["on"], p["off"], p["make"], p["decay"]), times, n, rng)


@cache
def gene_law(time: float, on: float, off: float, make: float, decay: float) -> np.ndarray:
    """The chance of each count of mRNA, from the master equation."""
    counts, same = np.arange(_MOST_MRNA), np.eye(_MOST_MRNA)
    rates = np.kron([[0, on], [off, 0]], same) + np.kron(np.eye(2), np.diag(decay * counts[1:], -1))
    rates += np.kron([[0, 0], [0, make]], np.eye(_MOST_MRNA, k=1))
    chances = expm(time * (rates - np.diag(rates.sum(1))))[0].reshape(2, -1).sum(0).clip(0)
    return chances / chances.sum()


def gene() -> Kind:
    """A gene that switches on and off, and makes mRNA while it is on."""
    truth = {"on": 0.5, "off": 1.5, "make": 20.0, "decay": 1.0}

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        counts = np.empty(t.shape)
        for time in np.unique(t):
            law = gene_law(time, **truth)
            counts[t == time] = rng.choice(_MOST_MRNA, (t == time).sum(), p=law)
        return counts

    model = md.Simulator(simulate_gene, parameters(truth))
    return Kind(model, truth, np.array([0.5, 1, 2, 4, 8]), sample)


def parasites() -> Kind:
    """A burden with a gamma law clears under treatment, and is counted with extra dispersion."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        mean = rng.gamma(3, 80 / 3, (len(t), 1)) * np.exp(-0.5 * t)
        return rng.negative_binomial(6, 6 / (6 + mean))

    return kind_of(
        {"burden": 80.0, "shape": 3.0, "clearance": 0.5, "dispersion": 6.0}, (0, 1, 2, 4, 7), sample,
        lambda t, x, p: -p.clearance * x, lambda p, draw: draw.gamma(p.burden, p.shape),
        observe=lambda t, x, p, draw: draw.negative_binomial(x, p.dispersion),
    )  # fmt: skip


def division() -> Kind:
    """A cell grows, and halves at a random time. Its size is seen with heavy-tailed noise."""

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        size = lognormal(rng, t, 1, 0.15) * np.exp(0.2 * t) / (1 + (t >= lognormal(rng, t, 3, 0.3)))
        return size * np.exp(0.05 * rng.standard_t(5, t.shape))

    return kind_of(
        {"size": 1.0, "size_sd": 0.15, "growth": 0.2, "cycle": 3.0, "cycle_sd": 0.3, "noise": 0.05},
        range(1, 7), sample,
        lambda t, x, p: p.growth * x, lambda p, draw: draw.lognormal(p.size, p.size_sd),
        effects=lambda p, draw: {"when": draw.lognormal(p.cycle, p.cycle_sd)},
        jumps=lambda p: [(p.when, lambda x: -x / 2)],
        observe=lambda t, x, p, draw: x * torch.exp(draw.student_t(5, 0, p.noise)),
    )  # fmt: skip


def _simulate_colonies(p: Any, times: np.ndarray, n: int, rng: Rng) -> np.ndarray:
    """From one time to the next, by the exact law of births and deaths (Kendall, 1948)."""
    size, found = rng.poisson(p.founders, n), []
    for gap in np.diff(times, prepend=0):
        net = p.birth - p.death
        scale = np.expm1(net * gap) / net if net else gap
        if not (1 + p.birth * scale) * size.max() < 1e15:
            return np.full((n, len(times)), np.nan)
        dies_out = min(p.death * scale / (1 + p.birth * scale), 1)  # rounding can pass 1
        lineages = rng.binomial(size, 1 - dies_out)
        size = lineages + rng.poisson(rng.gamma(lineages, p.birth * scale))
        found.append(size)
    return np.transpose(found)


def colonies() -> Kind:
    """Small colonies of cells that divide and die. The data come event by event."""
    truth = {"founders": 4.0, "birth": 0.8, "death": 0.5}

    def sample(rng: Rng, t: np.ndarray) -> np.ndarray:
        size, now, found = rng.poisson(4, (len(t), 1)), np.zeros((len(t), 1)), np.zeros(t.shape)
        while (now <= t).any():
            later = now + rng.exponential(size=now.shape) / (1.3 * size + 1e-9)
            found += size * ((now <= t) & (t < later))
            size, now = (
                (size + np.where(rng.random(now.shape) < 0.8 / 1.3, 1, -1)) * (size > 0),
                later,
            )
        return found

    return Kind(
        md.Simulator(_simulate_colonies, parameters(truth)), truth, np.arange(1.0, 5), sample
    )
