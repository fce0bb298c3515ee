"""The file of a fit: a NumPy ``.npz`` archive without pickle. ``docs/api.md`` gives the format."""

import json
import os
import uuid
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from . import kernels
from .data import Data
from .inference import Verdict
from .kernels import Kernel
from .lens import Lens
from .model import Model, device_of
from .parameters import Point, Space
from .problem import Problem
from .solver.engine import Options

FORMAT = 3
_FIELDS = {
    "fit": "parameters gradient theta free start replicates sample rtol fewest_steps",
    "data": "ids facts owner time values before doses outputs covariates dose dropped commented",
    "trail": "method stages steps ends",
    "lens": "kernel frames ridge",
    "verdict": "converged reason mmd2 misfit covariance simulation blind units held freedom "
    "profiles outliers rivals solver_error",
}
_DAMAGE = BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zlib.error
_KERNELS = {
    name: kind
    for name, kind in vars(kernels).items()
    if isinstance(kind, type) and issubclass(kind, Kernel)
}


def write(
    path: str | os.PathLike, problem: Problem, point: Point, lens: Lens, trail: dict[str, Any],
    verdict: Verdict, replicates: np.ndarray,
) -> None:  # fmt: skip
    """The old file, if any, is replaced only once the new one is whole."""
    fit = {
        "parameters": _layout(point.space), "gradient": problem.gradient, "theta": point.theta,
        "free": point.free, "start": problem.start.free, "replicates": replicates,
        "sample": _sample(problem, point), "rtol": problem.options.rtol,
        "fewest_steps": problem.options.fewest_steps,
    }  # fmt: skip
    sections = {
        "fit": fit, "data": vars(problem.data), "trail": trail, "verdict": vars(verdict),
        "lens": lens._asdict() | {"kernel": _describe(lens.kernel)},
    }  # fmt: skip
    entries = {f"{name}.{key}": v for name, part in sections.items() for key, v in part.items()}
    arrays: Any = {key: v for key, v in entries.items() if isinstance(v, np.ndarray)}
    header = {"mmdode": FORMAT} | {key: v for key, v in entries.items() if key not in arrays}
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to save {target.name} in.")
    temporary = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            np.savez(file, header=json.dumps(header), **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _from_format_1(entries: dict[str, Any]) -> dict[str, Any]:
    return entries | {"fit.sample": None, "verdict.rivals": np.empty((0, 0))}


def _from_format_2(entries: dict[str, Any]) -> dict[str, Any]:
    """Its samples all came after the doses of their time, and its solver was not checked."""
    return entries | {
        "data.before": np.zeros(len(entries["data.time"]), bool),
        "data.commented": 0,
        "fit.rtol": 1e-6,
        "fit.fewest_steps": 1,
        "verdict.solver_error": 0.0,
    }


_MIGRATIONS = _from_format_1, _from_format_2  # each to the next format


def _sections(path: str | os.PathLike) -> dict[str, Any]:
    """Every one of `_FIELDS`, by section, from a file of any format."""
    with open(path, "rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                entries = dict(archive)
            entries |= json.loads(entries.pop("header").item())
            if (version := int(entries["mmdode"])) <= FORMAT:
                for migrate in _MIGRATIONS[version - 1 :]:
                    entries = migrate(entries)
                return {
                    section: {name: entries[f"{section}.{name}"] for name in names.split()}
                    for section, names in _FIELDS.items()
                }
        except _DAMAGE as error:
            cause = "it is not an archive of arrays" if "pickle" in str(error) else repr(error)
            cause = f"it lacks {error}" if isinstance(error, KeyError) else cause
            raise ValueError(f"{path} is damaged, or is not a saved fit: {cause}.") from None
    raise ValueError(
        f"{path} has format {version}, newer than {FORMAT}. Upgrade mmdode to read it."
    )


def read(path: str | os.PathLike, model: Model, kernel: Kernel | None) -> tuple:
    """The arguments of `write`, again."""
    sections = _sections(path)
    fit, trail, verdict = sections["fit"], sections["trail"], Verdict(**sections["verdict"])
    names = {key: tuple(sections["data"][key]) for key in ("outputs", "covariates")}
    data = Data(**sections["data"] | names)
    space = model.space
    if fit["parameters"] != _layout(space):
        raise ValueError(
            f"{path} is the fit of another model. Its parameters are {fit['parameters']}, but this "
            f"model's are {_layout(space)}."
        )
    start, point = (Point(space, fit["theta"], fit[key]) for key in ("start", "free"))
    point.theta = fit["theta"]
    options = Options(fit["rtol"], fewest_steps=fit["fewest_steps"])
    problem = Problem(model, data, start, device_of(space.gather(None)), fit["gradient"], options)
    lens = Lens(**sections["lens"] | {"kernel": kernel or _rebuild(sections["lens"]["kernel"])})
    if fit["sample"] is not None and _differ(fit["sample"], _sample(problem, point)):
        reason = "the model's functions have changed since it was saved. Fit again, with start=fit.params"
        return problem, point, lens, trail, Verdict(False, reason), fit["replicates"][:0]
    return problem, point, lens, trail, verdict, fit["replicates"]


def _sample(problem: Problem, point: Point) -> np.ndarray:
    plan = problem.plans[0]
    return problem.solver(plan)[0].sample(point.theta, plan.facts[0, 0], plan.times[0].mean())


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


def _describe(item: Any) -> Any:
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
