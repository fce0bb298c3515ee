"""Kinds of parameter, and the flat vectors in which the solver and the methods see them."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from .engine import float64_device
from .errors import as_array, unknown

_ROUNDED_WEIGHTS = 0.02  # by which their sum may miss 1, as that of 0.33, 0.33 and 0.33 does


class Real:
    """A parameter to fit, scalar or array, that may take any value."""

    low: float | np.ndarray = -np.inf
    high: float | np.ndarray = np.inf
    has_units = True  # its unconstrained numbers are in the user's own units

    def __init__(self, start: ArrayLike) -> None:
        self.start = as_array(start, "start").copy()
        self.check(self.start, f"The start of {type(self).__name__}")

    def check(self, value: np.ndarray, what: str) -> None:
        if not np.all((self.low < value) & (value < self.high)):
            raise ValueError(
                f"{what} must lie strictly between {self.low} and {self.high}, not at {value}."
            )

    def logs(self) -> np.ndarray:
        """Which of its unconstrained numbers are logs or logits."""
        return np.full(self.start.size, not self.has_units)

    def to_free(self, value: np.ndarray) -> np.ndarray:
        """The flat, unconstrained numbers that stand for `value`."""
        return value.ravel()

    def from_free(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The flat value, and its derivative: one slope each, or a matrix (free, value)."""
        return free, np.ones(len(free))


class Positive(Real):
    """A parameter above zero, fitted on the log scale."""

    low, has_units = 0.0, False

    def to_free(self, value: np.ndarray) -> np.ndarray:
        return np.log(value.ravel())

    def from_free(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value = np.exp(free)
        return value, value


class Between(Real):
    """A parameter between the finite bounds `low` and `high`, fitted on the logit scale."""

    has_units = False

    def __init__(self, start: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        self.low, self.high = as_array(low, "low"), as_array(high, "high")
        if not np.isfinite(self.high - self.low).all():
            raise ValueError(
                f"Between needs finite bounds, not {low!r} and {high!r}. See Positive."
            )
        super().__init__(start)
        if np.broadcast(self.start, self.low, self.high).shape != self.start.shape:
            raise ValueError(f"Between needs one start for each of its bounds, not {start!r}.")

    def to_free(self, value: np.ndarray) -> np.ndarray:
        return np.log((value - self.low) / (self.high - value)).ravel()

    def from_free(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share = np.exp(-np.logaddexp(0, -free)).reshape(self.start.shape)
        part = (self.high - self.low) * share
        return np.ravel(self.low + part), np.ravel(part * (1 - share))


class Covariance(Real):
    """A positive definite matrix.

    It is fitted as its Cholesky factor, in units of the starting standard deviations: the logs of
    the diagonal, then the entries below it.
    """

    has_units = False

    def logs(self) -> np.ndarray:
        size = len(self.start)
        return np.arange(size * (size + 1) // 2) < size

    def check(self, value: np.ndarray, what: str) -> None:
        square = value.ndim == 2 and len(value) == len(value.T) and np.isfinite(value).all()
        if not (
            square and np.allclose(value, value.T, atol=0) and min(np.linalg.eigvalsh(value)) > 0
        ):
            raise ValueError(f"{what} must be a symmetric, positive definite matrix, not {value}.")

    def to_free(self, value: np.ndarray) -> np.ndarray:
        root = np.linalg.cholesky(value) / np.sqrt(np.diag(self.start))[:, None]
        return np.concatenate([np.log(np.diag(root)), root[np.tril_indices(len(root), -1)]])

    def from_free(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size, scale = len(self.start), np.sqrt(np.diag(self.start))
        rows, columns = np.hstack([np.diag_indices(size), np.tril_indices(size, -1)])
        root, changes = np.zeros((size, size)), np.zeros((len(free), size, size))
        root[rows, columns] = np.concatenate([np.exp(free[:size]), free[size:]]) * scale[rows]
        changes[range(len(free)), rows, columns] = np.where(
            rows == columns, root[rows, rows], scale[rows]
        )
        changes = changes @ root.T
        return (root @ root.T).ravel(), (changes + changes.swapaxes(1, 2)).reshape(len(free), -1)


class Simplex(Real):
    """Weights above 0 that add up to 1, such as those of the classes in ``draw.choice``.

    It is fitted by breaking a stick: as the logit of each weight's share of what the earlier ones left.
    """

    low, high, has_units = 0.0, 1.0, False

    def __init__(self, start: ArrayLike) -> None:
        super().__init__(start)
        self.start /= self.start.sum()

    def logs(self) -> np.ndarray:
        return np.ones(len(self.start) - 1, bool)

    def check(self, value: np.ndarray, what: str) -> None:
        are_weights = value.ndim == 1 and len(value) > 1 and (value > 0).all()
        if not (are_weights and abs(value.sum() - 1) <= _ROUNDED_WEIGHTS):
            raise ValueError(
                f"{what} must be two or more weights above 0 that add up to 1, not {value}."
            )

    def to_free(self, value: np.ndarray) -> np.ndarray:
        later = value[::-1].cumsum()[::-1][1:]
        return np.log(value[:-1] / later)

    def from_free(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share, rest = np.exp(-np.logaddexp(0, [-free, free]))
        weights = np.append(share, 1) * np.append(1, rest.cumprod())
        slopes = np.triu(-share[:, None] * weights, 1)
        np.fill_diagonal(slopes, rest * weights[:-1])
        return weights, slopes


class Entry(NamedTuple):
    """One array of parameters: a declared name, or one `weight` tensor of a network."""

    name: str
    weight: str | None
    kind: Real | None  # None if it is held fixed
    shape: tuple[int, ...]
    values: slice  # its place in the vector of natural values
    free: slice  # and in the unconstrained vector


class Space:
    """Lays out `params` as `theta`, all natural values, and `free`, the unconstrained ones."""

    def __init__(self, params: Mapping[str, object]) -> None:
        self.declared = dict(params)
        self.networks = {k: v for k, v in params.items() if isinstance(v, torch.nn.Module)}
        self.entries: list[Entry] = []
        self.size = self.free_size = 0
        for name, value in params.items():
            if not isinstance(name, str):
                raise ValueError(f"Parameter names must be text, not {name!r}.")
            if name in self.networks:
                for weight, tensor in self.networks[name].named_parameters():
                    start = as_array(tensor, name)
                    self._add(name, weight, Real(start) if tensor.requires_grad else None, start)
            elif isinstance(value, Real):
                self._add(name, None, value, value.start)
            else:
                self._add(name, None, None, as_array(value, f"Parameter {name!r}"))
        self.fitted = [(entry, entry.kind) for entry in self.entries if entry.kind]
        self.active = np.zeros(self.size, bool)
        self.linear = np.zeros(self.free_size, bool)  # free numbers that carry the user's units
        self.bounded = np.zeros(self.free_size, bool)  # and those that are logs or logits
        self.weights = np.zeros(self.free_size, bool)
        for entry, kind in self.fitted:
            self.active[entry.values] = True
            self.linear[entry.free] = kind.has_units and not entry.weight
            self.bounded[entry.free] = kind.logs()
            self.weights[entry.free] = bool(entry.weight)

    def _add(self, name: str, weight: str | None, kind: Real | None, start: np.ndarray) -> None:
        values = slice(self.size, self.size + start.size)
        free = slice(self.free_size, self.free_size + (len(kind.to_free(start)) if kind else 0))
        self.entries.append(Entry(name, weight, kind, start.shape, values, free))
        self.size, self.free_size = values.stop, free.stop

    def gather(self, overrides: Mapping[str, object] | None) -> list[object]:
        """The value of each entry as the user gave it, which may be a tensor with a gradient."""
        for name in overrides or ():
            if name not in self.declared:
                raise ValueError(unknown(name, self.declared, "parameter"))
        given = {**self.declared, **(overrides or {})}
        values = []
        for entry in self.entries:
            value = given[entry.name]
            if entry.weight:
                if not isinstance(value, torch.nn.Module):
                    raise ValueError(f"{entry.name!r} is a network, so its value must be one too.")
                value = value.get_parameter(entry.weight)
            values.append(value.start if isinstance(value, Real) else value)
        return values

    def flatten(self, values: list[object]) -> np.ndarray:
        theta = np.empty(self.size)
        for entry, value in zip(self.entries, values, strict=True):
            array = as_array(value, f"Parameter {entry.name!r}")
            if array.shape != entry.shape:
                raise ValueError(f"{entry.name!r} has shape {entry.shape}, not {array.shape}.")
            theta[entry.values] = array.ravel()
        if np.isnan(theta).any():
            name = next(e.name for e in self.entries if np.isnan(theta[e.values]).any())
            raise ValueError(f"Parameter {name!r} is NaN.")
        return theta

    def to_free(self, theta: np.ndarray) -> np.ndarray:
        free = np.empty(self.free_size)
        for entry, kind in self.fitted:
            value = theta[entry.values].reshape(entry.shape)
            kind.check(value, f"The start of {entry.name!r}")
            free[entry.free] = kind.to_free(value)
        return free

    def point(self, overrides: Mapping[str, object] | None = None) -> Point:
        """The declared starts, but for these values."""
        theta = self.flatten(self.gather(overrides))
        return Point(self, theta, self.to_free(theta))

    def named(self, theta: np.ndarray) -> dict[str, Any]:
        """Natural values by name: floats, arrays, and frozen copies of the networks."""
        values: dict[str, Any] = copy.deepcopy(self.networks)
        for network in values.values():
            for weight in list(network.parameters())[:1]:
                network.to(float64_device(weight.device))
            network.double().requires_grad_(False)
        for entry in self.entries:
            value = theta[entry.values].reshape(entry.shape).copy()
            if entry.weight:
                values[entry.name].get_parameter(entry.weight).copy_(torch.from_numpy(value))
            else:
                values[entry.name] = value if entry.shape else float(value)
        return {name: values[name] for name in self.declared}

    def moving(self, places: Iterable[int]) -> np.ndarray:
        """The places in `free` of the numbers that move any of these `places` in `theta`."""
        chosen, found = np.isin(np.arange(self.size), list(places)), np.zeros(self.free_size, bool)
        for entry, kind in self.fitted:
            own = chosen[entry.values]
            found[entry.free] = own.any() if isinstance(kind, Covariance | Simplex) else own
        return np.flatnonzero(found)

    def bounds(self) -> np.ndarray:
        """The least and the greatest value of each number in `theta`."""
        bounds = np.full((2, self.size), [[-np.inf], [np.inf]])
        for entry, kind in self.fitted:
            for side, bound in zip(bounds, (kind.low, kind.high), strict=True):
                side[entry.values] = np.broadcast_to(bound, entry.shape).ravel()
            if isinstance(kind, Covariance):
                bounds[0, entry.values][:: entry.shape[0] + 1] = 0.0
        return bounds

    def labels(self) -> dict[str, int]:
        """The place in `theta` of each fitted number that is not a weight, such as ``k[0]``."""
        labels = {}
        for entry, kind in self.fitted:
            for i, at in enumerate(() if entry.weight else np.ndindex(entry.shape)):
                if not (isinstance(kind, Covariance) and at[1] > at[0]):
                    labels[entry.name + (str(list(at)) if at else "")] = entry.values.start + i
        return labels


class Point:
    """The natural values `theta` at `free`, and the chain rule between the two.

    Fixed values are taken from `base`.
    """

    def __init__(self, space: Space, base: np.ndarray, free: np.ndarray) -> None:
        self.space, self.free, self.size, self.theta = space, free, len(free), base.copy()
        self._slopes = []
        for entry, kind in space.fitted:
            self.theta[entry.values], slope = kind.from_free(free[entry.free])
            self._slopes.append((entry, slope))

    def moved(self, free: np.ndarray) -> Point:
        return Point(self.space, self.theta, free)

    def scales(self, start: Point) -> np.ndarray:
        """A large move of each unconstrained number: 1, or the size of a `Real` here or at `start`."""
        at_start = abs(start.free) + (start.free == 0)
        return np.where(self.space.linear, np.maximum(abs(self.free), at_start), 1.0)

    def push(self, directions: np.ndarray) -> np.ndarray:
        """Rows of changes in `free`, as changes in `theta`."""
        out = np.zeros((len(directions), self.space.size))
        for entry, slope in self._slopes:
            part = directions[:, entry.free]
            out[:, entry.values] = part * slope if slope.ndim == 1 else part @ slope
        return out

    def pull(self, gradients: np.ndarray) -> np.ndarray:
        """Gradients in `theta` along the last axis, as gradients in `free`."""
        out = np.empty((*gradients.shape[:-1], len(self.free)))
        for entry, slope in self._slopes:
            part = gradients[..., entry.values]
            out[..., entry.free] = part * slope if slope.ndim == 1 else part @ slope.T
        return out
