"""Named entries in a NumPy ``.npz`` archive without pickle, and the formats that a fit has had.

Arrays are members of the archive. Everything else is in one JSON text, the member `header`.
"""

import json
import os
import uuid
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

Entries = dict[str, Any]
_DAMAGE = BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zlib.error


def _from_format_1(entries: Entries) -> Entries:
    return entries | {"fit.sample": None, "verdict.rivals": np.empty((0, 0))}


def _from_format_2(entries: Entries) -> Entries:
    """Its samples all came after the doses of their time, and its solver was not checked.

    Its default kernel acted on whitened coordinates, and its refits use that kernel unwhitened.
    """
    kernel, ridge = entries["lens.kernel"], entries["lens.ridge"]
    whitened = f", whitened with ridge {ridge:g}" if np.isfinite(ridge) else ""
    return entries | {
        "trail.method": entries["trail.method"] + whitened,
        "lens.scatter": None,
        "lens.blur": None,
        "verdict.pvalue": np.nan,
        "verdict.wrong_values": np.empty(0, int),
        "data.before": np.zeros(len(entries["data.time"]), bool),
        "data.commented": 0,
        "fit.rtol": 1e-6,
        "fit.fewest_steps": 1,
        "verdict.solver_error": 0.0,
        "lens.kernel": kernel | {"kind": "MultiscaleGaussian"}
        if kernel["kind"] == "Ladder"
        else kernel,
    }


def _from_format_3(entries: Entries) -> Entries:
    """Its doses had only a time and an amount, and its covariates never changed."""
    doses = entries["data.doses"]
    plain = np.tile([1, -3, 0, 0], (len(doses), 1))  # CMT, a RATE that is not stated, PERIOD, RESET
    changes = np.empty((0, 3 + len(entries["data.covariates"])))
    covariates = entries["data.facts"][doses[:, 0].astype(int)]
    return entries | {"data.doses": np.hstack([doses, plain, covariates]), "data.changes": changes}


# Each takes a format to the next.
_MIGRATIONS: list[Callable[[Entries], Entries]] = [_from_format_1, _from_format_2, _from_format_3]
FORMAT = 1 + len(_MIGRATIONS)


def write_entries(path: str | os.PathLike, entries: Entries) -> None:
    """The old file, if any, is replaced only once the new one is whole."""
    arrays: Entries = {key: v for key, v in entries.items() if isinstance(v, np.ndarray)}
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


def read_entries(path: str | os.PathLike, keys: Iterable[str]) -> Entries:
    """Every one of the `keys`, from a file of any format."""
    with open(path, "rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                entries = dict(archive)
            entries |= json.loads(entries.pop("header").item())
            if (version := int(entries["mmdode"])) <= FORMAT:
                for migrate in _MIGRATIONS[version - 1 :]:
                    entries = migrate(entries)
                return {key: entries[key] for key in keys}
        except _DAMAGE as error:
            cause = "it is not an archive of arrays" if "pickle" in str(error) else repr(error)
            cause = f"it lacks {error}" if isinstance(error, KeyError) else cause
            raise ValueError(f"{path} is damaged, or is not a saved fit: {cause}.") from None
    raise ValueError(
        f"{path} has format {version}, newer than {FORMAT}. Upgrade mmdode to read it."
    )
