"""Turn a fit into the entries of its file, and back. ``docs/api.md`` describes the format.

The file's names are its own. Renaming an attribute changes only the tables here, while a new entry
needs a new format, with a migration in `archive`.
"""

import os
from typing import Any, NamedTuple

import numpy as np

from .. import kernels
from ..data import Data
from ..engine import Options
from ..kernels import Kernel
from ..objective import Choice, KernelChoice, LearnedChoice, Problem
from ..parameters import Point, Space
from ..population import Population
from ..uncertainty import Diagnostics
from .archive import Entries, read_entries, write_entries
from .history import History

# From the name of an entry to the attribute that holds it.
_DATA = {
    "data.ids": "ids",
    "data.facts": "covariate_values",
    "data.owner": "owner",
    "data.time": "time",
    "data.values": "values",
    "data.before": "before",
    "data.doses": "doses",
    "data.changes": "changes",
    "data.outputs": "outputs",
    "data.covariates": "covariates",
    "data.dose": "dose",
    "data.dropped": "dropped",
    "data.commented": "commented",
}
_HISTORY = {
    "trail.method": "method",
    "trail.stages": "stages",
    "trail.steps": "steps",
    "trail.ends": "ends",
}
_DIAGNOSTICS = {
    "verdict.converged": "converged",
    "verdict.reason": "reason",
    "verdict.mmd2": "mmd2",
    "verdict.misfit": "misfit",
    "verdict.pvalue": "pvalue",
    "verdict.covariance": "covariance",
    "verdict.simulation": "simulation",
    "verdict.blind": "null_space",
    "verdict.units": "units",
    "verdict.held": "held",
    "verdict.freedom": "freedom",
    "verdict.profiles": "profiles",
    "verdict.outliers": "outliers",
    "verdict.wrong_values": "wrong_values",
    "verdict.rivals": "rivals",
    "verdict.solver_error": "solver_error",
}
_OTHERS = (
    "fit.parameters fit.gradient fit.theta fit.free fit.start fit.replicates fit.sample fit.rtol "
    "fit.fewest_steps lens.kernel lens.frames lens.scatter lens.blur"
).split()
_KERNELS = {
    name: kind
    for name, kind in vars(kernels).items()
    if isinstance(kind, type) and issubclass(kind, Kernel)
}
_CHANGED = "the model's functions have changed since it was saved. Fit again, with start=fit.params"


class Saved(NamedTuple):
    problem: Problem
    point: Point
    choice: Choice
    history: History
    diagnostics: Diagnostics
    replicates: np.ndarray


def write(path: str | os.PathLike, fit: Saved) -> None:
    problem, point = fit.problem, fit.point
    entries = {
        "fit.parameters": _layout(point.space),
        "fit.gradient": problem.gradient,
        "fit.theta": point.theta,
        "fit.free": point.free,
        "fit.start": problem.start.free,
        "fit.replicates": fit.replicates,
        "fit.sample": problem.signature(point),
        "fit.rtol": problem.options.rtol,
        "fit.fewest_steps": problem.options.fewest_steps,
        **_choice_entries(fit.choice),
    }
    for table, source in (
        (_DATA, problem.data),
        (_HISTORY, fit.history),
        (_DIAGNOSTICS, fit.diagnostics),
    ):
        entries |= {key: getattr(source, attribute) for key, attribute in table.items()}
    write_entries(path, entries)


def read(path: str | os.PathLike, model: Population, kernel: Kernel | None) -> Saved:
    entries, space = read_entries(path, [*_DATA, *_HISTORY, *_DIAGNOSTICS, *_OTHERS]), model.space
    if entries["fit.parameters"] != _layout(space):
        raise ValueError(
            f"{path} is the fit of another model. Its parameters are {entries['fit.parameters']}, "
            f"but this model's are {_layout(space)}."
        )
    entries |= {key: tuple(entries[key]) for key in ("data.outputs", "data.covariates")}
    data, theta = Data(**_attributes(entries, _DATA)), entries["fit.theta"]
    start, point = (Point(space, theta, entries[key]) for key in ("fit.start", "fit.free"))
    point.theta = theta  # to the last digit, whatever this machine's exp gives
    options = Options(entries["fit.rtol"], fewest_steps=entries["fit.fewest_steps"])
    problem = Problem(model, data, start, model.device(), entries["fit.gradient"], options)
    choice = _read_choice(path, entries, kernel)
    history = History(**_attributes(entries, _HISTORY))
    diagnostics = Diagnostics(**_attributes(entries, _DIAGNOSTICS))
    replicates, signature = entries["fit.replicates"], entries["fit.sample"]
    if signature is not None and _differ(signature, problem.signature(point)):
        diagnostics, replicates = Diagnostics(False, _CHANGED), replicates[:0]
    return Saved(problem, point, choice, history, diagnostics, replicates)


def _choice_entries(choice: Choice) -> Entries:
    if isinstance(choice, LearnedChoice):
        kernel, scaling, (scatter, blur) = None, "learned", choice
    else:
        (kernel, scaling), scatter, blur = choice, None, None
        if _is_built_in(kernel) and not _same(kernel, _rebuild(_describe(kernel))):
            raise ValueError(f"{kernel!r} cannot be saved: its `arguments` do not build it again.")
    return {
        "lens.kernel": _describe(kernel),
        "lens.frames": scaling,
        "lens.scatter": scatter,
        "lens.blur": blur,
    }


def _read_choice(path: str | os.PathLike, entries: Entries, kernel: Kernel | None) -> Choice:
    saved = entries["lens.kernel"]
    if kernel and _describe(kernel) != saved and (saved is None or saved["kind"] in _KERNELS):
        raise ValueError(
            f"{path} was fitted with another kernel than {kernel!r}. Leave `kernel` out."
        )
    if saved is None:
        return LearnedChoice(entries["lens.scatter"], entries["lens.blur"])
    return KernelChoice(kernel or _rebuild(saved), entries["lens.frames"])


def _attributes(entries: Entries, table: dict[str, str]) -> Entries:
    return {attribute: entries[key] for key, attribute in table.items()}


def _differ(saved: np.ndarray, now: np.ndarray) -> bool:
    return saved.shape != now.shape or bool(
        (abs(saved - now) > 1e-6 * abs(saved) + 1e-14 * abs(np.nan_to_num(saved)).max()).any()
    )


def _layout(space: Space) -> list[str]:
    """Each entry's name, kind, shape and bounds."""
    return [
        ".".join(filter(None, (entry.name, entry.weight)))
        + f": {type(entry.kind).__name__ if entry.kind else 'fixed'} {list(entry.shape)}"
        + (
            f" in {np.ravel(entry.kind.low).tolist()}, {np.ravel(entry.kind.high).tolist()}"
            if entry.kind
            else ""
        )
        for entry in space.entries
    ]


def _is_built_in(kernel: Kernel) -> bool:
    parts = (part for part in kernel.arguments if isinstance(part, Kernel))
    return type(kernel) in _KERNELS.values() and all(map(_is_built_in, parts))


def _same(kernel: Kernel, other: Kernel) -> bool:
    return vars(kernel) | {"arguments": ()} == vars(other) | {"arguments": ()}


def _describe(item: object) -> object:
    if not isinstance(item, Kernel):
        return item
    own = type(item) in _KERNELS.values()
    name = type(item).__name__ if own else f"{type(item).__module__}.{type(item).__name__}"
    return {"kind": name, "arguments": [_describe(a) for a in item.arguments] if own else []}


def _rebuild(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    if item["kind"] not in _KERNELS:
        raise ValueError(
            f"This fit used your kernel {item['kind']}. Pass it as load(..., kernel=)."
        )
    return _KERNELS[item["kind"]](*map(_rebuild, item["arguments"]))
