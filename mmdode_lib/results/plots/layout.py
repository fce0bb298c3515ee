"""Which outputs, individuals and times go into each panel of a figure."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data import Data
from ...data.groups import conditions
from ...engine import Dose
from ...errors import unknown

ENOUGH = 20  # values for a histogram or for quantiles; times with fewer are pooled
_MOST_OUTPUTS, _MOST_LEVELS = 4, 8
_WITHIN_A_CLUSTER = 0.15  # a cut that gains so little beside the last lies within a nominal time
_THIRDS = 0, 1 / 3, 2 / 3  # where the parts of a covariate with more levels begin
_WIDE = 15  # times: positive values that span more get a log axis


class Part(NamedTuple):
    title: str
    individuals: np.ndarray  # a mask


def shown_outputs(data: Data, outputs: Sequence[str] | None) -> list[int]:
    chosen = (
        data.outputs[:_MOST_OUTPUTS] if outputs is None else data.select(outputs=outputs).outputs
    )
    return [data.outputs.index(name) for name in chosen]


def attributes(data: Data) -> dict[str, np.ndarray]:
    """Each individual's first covariates and, under the name of the doses, the sum of those."""
    found = dict(zip(data.covariates, data.covariate_values.T, strict=True))
    if data.dose:
        owner, amount = data.doses[:, 0].astype(int), data.doses[:, 1 + Dose.AMOUNT]
        found[data.dose] = np.bincount(owner, amount, len(data))
    return found


def attribute(data: Data, name: str) -> np.ndarray:
    if name not in (known := attributes(data)):
        raise ValueError(unknown(name, known, "covariate"))
    return known[name]


def label(data: Data, name: str) -> str:
    return f"total {name}" if name == data.dose else name


def split_by(data: Data, name: str | None) -> list[Part]:
    """One part for each value of a covariate, or for each third of the individuals if it has many."""
    if name is None:
        return [Part("", np.ones(len(data), bool))]
    values = attribute(data, name)
    firsts = np.unique(values)
    if len(firsts) > _MOST_LEVELS:
        firsts = np.unique(np.quantile(values, _THIRDS, method="lower"))
    number = np.searchsorted(firsts, values, "right") - 1
    masks = (number == i for i in range(len(firsts)))
    return [Part(f"{label(data, name)} = {span(*extremes(values[mask]))}", mask) for mask in masks]


def split_by_condition(data: Data, among: np.ndarray, most: int, fewest: int) -> list[Part]:
    """One part for each condition `among` some individuals, or for them all if that gives too many.

    A part must have the `fewest` individuals on average.
    """
    condition = conditions(data)
    numbers = np.unique(condition[among])
    if len(numbers) > min(most, among.sum() / fewest):
        return [Part("", among)]
    varying = {label(data, k): v for k, v in attributes(data).items() if np.ptp(v)}
    masks = [among & (condition == number) for number in numbers]
    masks.sort(key=lambda mask: [values[mask.argmax()] for values in varying.values()])
    return [
        Part(", ".join(f"{k} = {v[m.argmax()]:g}" for k, v in varying.items()), m) for m in masks
    ]


def spans(times: np.ndarray, most: int) -> list[tuple[float, float]]:
    """Each time if many share it, and otherwise at `most` stretches, which keep clusters together."""
    distinct = np.unique(times)
    if len(times) >= ENOUGH * len(distinct):
        return [(t, t) for t in distinct]
    fewest, parts = max(ENOUGH // 2, len(times) // (3 * most)), [np.sort(times)]
    needed = 0.0
    while len(parts) < most:
        gains, cuts = zip(*(_best_cut(part, fewest) for part in parts), strict=True)
        if gains[i := int(np.argmax(gains))] <= needed:
            break
        parts[i : i + 1], needed = np.split(parts[i], [cuts[i]]), _WITHIN_A_CLUSTER * gains[i]
    return [extremes(part) for part in parts]


def _best_cut(ascending: np.ndarray, fewest: int) -> tuple[float, int]:
    """The widest gap, weighted towards the middle, and how many come before it."""
    n = len(ascending)
    before = np.arange(1, n + 1)
    gains = np.diff(ascending, append=ascending[-1]) * before * (n - before) / n
    gains *= np.minimum(before, n - before) >= fewest
    return gains.max(), int(before[gains.argmax()])


def edges(spans: list[tuple[float, float]]) -> np.ndarray:
    """Of bins that touch, halfway between the `spans`."""
    firsts, lasts = np.transpose(spans)
    between = (firsts[1:] + lasts[:-1]) / 2
    margins = (between[0] - lasts[0], firsts[-1] - between[-1]) if len(between) else (0.5, 0.5)
    return np.concatenate([firsts[:1] - margins[0], between, lasts[-1:] + margins[1]])


def extremes(values: np.ndarray) -> tuple[float, float]:
    return values.min(), values.max()


def span(first: float, last: float) -> str:
    return f"{first:.4g}" + (f" to {last:.4g}" if last > first else "")


def needs_log(values: np.ndarray) -> bool:
    low, high = np.quantile(values, [0.02, 0.98])
    return bool(values.min() > 0 and high > _WIDE * low)


def curve_times(data: Data, individual: int, first: float, last: float) -> np.ndarray:
    """Many from `first` to `last`, with both sides of each dose of this individual."""
    doses = data.doses[data.doses[:, 0] == individual, 1]
    samples = np.unique(data.time[data.owner == individual])
    marks = [doses[:200], doses[:200] - 1e-6 * (last - first), samples[:: 1 + len(samples) // 100]]
    times = np.unique(np.concatenate([np.linspace(first, last, 200), *marks]))
    return times[(first <= times) & (times <= last)]
