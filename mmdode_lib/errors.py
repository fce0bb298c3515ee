"""The library's own exceptions, and checks of arguments. Bad input raises ``ValueError``."""

import difflib
from collections.abc import Iterable

import numpy as np
import torch


class SolverError(RuntimeError):
    """A trajectory could not be solved."""


class TooLarge(ValueError):
    """A request exceeds one of the limits in ``docs/api.md``."""


MAX_BYTES = 8 * 2**30


def check_memory(numbers: float, what: str) -> None:
    """Refuse to hold more than ``MAX_BYTES`` of float64 `numbers` for one request."""
    if 8 * numbers > MAX_BYTES:
        raise TooLarge(
            f"{what} would need {8 * numbers / 2**30:,.0f} GiB; the limit is "
            f"{MAX_BYTES / 2**30:.0f} GiB. Ask for fewer individuals or times at once."
        )


def check_first_derivative(what: str) -> None:
    """For a ``backward`` that autograd cannot see into, whose own derivative would count as zero."""
    if torch.is_grad_enabled():
        raise RuntimeError(f"{what} has no second derivative, so create_graph=True cannot be used.")


def unknown(name: object, known: Iterable[object], what: str) -> str:
    """A message for a name that is not among the `known` ones."""
    names = [str(k) for k in known]
    close = difflib.get_close_matches(str(name), names, 1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"There is no {what} {name!r}. There are: {', '.join(names) or 'none'}.{hint}"


def one_of(value: object, name: str, *allowed: str) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")


def as_array(value: object, what: str) -> np.ndarray:
    """A float64 array from a number, nested list, array or tensor."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().double().numpy()
    try:
        typed = np.asarray(value) if isinstance(value, list | tuple) else value
        if getattr(getattr(typed, "dtype", None), "kind", "f") in "mM":
            raise TypeError("durations and dates have no unit here. Divide them by one.")
        return np.asarray(typed, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be numbers of one shape: {error}") from None


def check_rtol(rtol: float) -> float:
    if not 1e-14 <= rtol < 1:
        raise ValueError(f"Need 1e-14 ≤ rtol < 1, not {rtol}.")
    return float(rtol)


def whole_number(value: object, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
