"""A kind of model under a design, with some untidiness; and many fits to such data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mmdode_lib as md

from ..study import each
from .kinds import Kind, Rng

Change = Callable[[np.ndarray, Rng], np.ndarray]  # of values (individuals, times, outputs)
FAR = 4.5  # standard errors


def decimals(count: int) -> Change:
    return lambda y, rng: y.round(count)


def digits(count: int) -> Change:
    return lambda y, rng: np.char.mod(f"%.{count}g", y).astype(float)


def missing(share: float) -> Change:
    return lambda y, rng: np.where(rng.random(y.shape) < share, np.nan, y)


def wrong_values(share: float, factor: float) -> Change:
    return lambda y, rng: np.where(rng.random(y.shape) < share, factor * y, y)


def junk_rows(share: float) -> Change:
    def change(y: np.ndarray, rng: Rng) -> np.ndarray:
        junk = rng.uniform(0, 3 * np.nanmax(y), y.shape)
        return np.where(rng.random((len(y), 1, 1)) < share, junk, y)

    return change


def drop_out(limit: float) -> Change:
    """An individual is removed after their first value above the `limit`."""

    def change(y: np.ndarray, rng: Rng) -> np.ndarray:
        above = (y > limit).any(2, keepdims=True)
        return np.where(above.cumsum(1) - above > 0, np.nan, y)

    return change


class Study(NamedTuple):
    """`design` is "grid", "snapshots" (of `size` in all), "own times" or "three own times"."""

    kind: Callable[[], Kind]
    size: int
    design: str = "grid"
    changes: tuple[Change, ...] = ()

    def times(self, rng: Rng) -> np.ndarray:
        grid = self.kind().times
        if self.design == "snapshots":
            return grid[np.arange(self.size) % len(grid), None]
        if self.design == "own times":
            return np.sort(grid * rng.uniform(0.8, 1.2, (self.size, len(grid))))
        if self.design == "three own times":
            return np.sort(rng.uniform(0, grid[-1], (self.size, 3)))
        return np.tile(grid, (self.size, 1))

    def data(self, seed: int) -> md.Data:
        rng = np.random.default_rng([seed, self.size])
        t = self.times(rng)
        y = self.kind().sample(rng, t).reshape(*t.shape, -1)
        for change in self.changes:
            y = change(y, rng)
        table = pd.DataFrame(y.reshape(t.size, -1)).add_prefix("y")
        long = table.assign(id=np.arange(t.size) // t.shape[1], t=t.ravel())
        return md.Data.long(long, id="id", time="t", values=list(table))

    def fit(self, seed: int, fit_seed: int | None = None) -> md.Fit:
        """From a start that has each parameter twice too large or too small."""
        kind = self.kind()
        factors = np.random.default_rng(seed).choice([0.5, 2], len(kind.truth))
        start = dict(zip(kind.truth, factors * [*kind.truth.values()], strict=True))
        fit_seed = seed if fit_seed is None else fit_seed
        return md.fit(kind.model, self.data(seed), start=start, seed=fit_seed, progress=False)

    def outcome(self, seed: int) -> pd.DataFrame:
        """One row for each parameter. An interval without an upper end counts as a miss."""
        summary = (fit := self.fit(seed)).summary()
        table, truth = summary.table, pd.Series(self.kind().truth)
        return pd.DataFrame(
            {
                "seed": seed,
                "covered": (table.low <= truth) & (truth <= table.high) & (table.high < np.inf),
                "z": np.log(table.estimate / truth) * table.estimate / table.stderr,
                "error": np.log(table.estimate / truth),
                "stderr": table.stderr / table.estimate,
                "clean": summary.headline.startswith("Converged") and not summary.remarks,
                "converged": fit.converged,
                "pvalue": fit.pvalue,
            }
        ).rename_axis("parameter")

    def outcomes(self, count: int) -> pd.DataFrame:
        return pd.concat(each(self.outcome, count))


def tally(outcomes: pd.DataFrame) -> dict[str, Any]:
    """Of one problem, or of several that the index's level "problem" tells apart."""
    table = outcomes.reset_index()
    fit = [name for name in ("problem", "seed") if name in table]
    by_fit, by_parameter = table.groupby(fit).first(), table.groupby([*fit[:-1], "parameter"])
    far_off = table[table.clean & (abs(table.z) > FAR)]
    return {
        "coverage": outcomes.covered.mean(),
        "least": by_parameter.covered.mean().min(),
        "RMS z": float(np.sqrt((outcomes.z**2).mean())),
        "converged": by_fit.converged.mean(),
        "clean": by_fit.clean.mean(),
        "clean but far off": far_off.groupby(fit).ngroups,
        "p ≤ 0.05": (by_fit.pvalue <= 0.05).mean(),
    }
