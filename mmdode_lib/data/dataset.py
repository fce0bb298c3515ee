"""Measurements of a population, in one tidy form whatever their source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from ..engine import UNSTATED, Dose
from ..errors import as_array, one_of, unknown, whole_number
from .options import Reading, Source, listed

_HAIR = 1e-12  # of the last time: far above rounding, and far below anything that can be measured
_DOSE_COVARIATES = 1 + len(Dose)  # the first of their columns


class Rows(NamedTuple):
    """Measurements and doses, in the order in which they came. Snapshots have no `ids` or `owner`."""

    ids: np.ndarray | None  # (individuals,)
    owner: np.ndarray | None  # (rows,)
    time: np.ndarray  # (rows,)
    values: np.ndarray  # (rows, outputs)
    outputs: Sequence[str] | None
    covariate_values: Mapping[str, np.ndarray]  # one value for each individual
    dose: str | None = None
    doses: np.ndarray | None = None  # this and the next two as in `Data`
    changes: np.ndarray | None = None
    before: np.ndarray | None = None
    is_event: np.ndarray | None = None  # (rows,): whether it holds a dose, a reset or a change
    commented: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """What was measured of each individual. Build it with one of the five constructors.

    ``len(data)`` counts individuals. `dropped` counts the rows that held no measurement or were
    `commented` out.
    """

    ids: np.ndarray  # (individuals,), ascending
    covariate_values: np.ndarray  # (individuals, covariates): the first, if they change
    owner: np.ndarray  # (rows,): the individual of each row; rows ascend by owner, then time
    time: np.ndarray  # (rows,)
    values: np.ndarray  # (rows, outputs), NaN where missing
    before: np.ndarray  # (rows,): true for a sample that precedes a dose of the very same time
    doses: np.ndarray  # (doses, owner, `Dose` and the covariates of its own row), ascending
    # (changes, 3 + covariates), ascending: owner, time, 1 if its row is a dose's or below that, and
    # all covariates from then on
    changes: np.ndarray
    outputs: tuple[str, ...]
    covariates: tuple[str, ...] = ()
    dose: str | None = None
    dropped: int = 0
    commented: int = 0

    @classmethod
    def trajectories(
        cls,
        y: ArrayLike,
        times: ArrayLike,
        *,
        covariates: Mapping[str, ArrayLike] | None = None,
        outputs: Sequence[str] | None = None,
        time_unit: str | None = None,
    ) -> Data:
        """`y` is (individuals, times) or (individuals, times, outputs), with NaN for missing.

        `covariates` holds one number for each individual, and `outputs` names the outputs.
        `times` may be durations or dates if `time_unit` is "s", "min", "h" or "d".

        >>> Data.trajectories([[1.0, 0.5], [2.0, float("nan")]], times=[0, 1])
        Data(2 individuals, 3 measurements of y, 2 times from 0 to 1)
        """
        y, times = _measurements(y, "y"), _times(times, time_unit)
        if y.ndim not in (2, 3) or times.shape != y.shape[1:2] or not y.size:
            raise ValueError(
                "y must be (individuals, times) or (individuals, times, outputs), with one time "
                f"for each column; y has shape {y.shape} and times has shape {times.shape}."
            )
        n = len(y)
        owner, values = np.repeat(np.arange(n), len(times)), y.reshape(n * len(times), -1)
        covariate_values = _covariates(covariates or {}, n)
        data = cls._tidy(
            Rows(np.arange(n), owner, np.tile(times, n), values, outputs, covariate_values)
        )
        return replace(data, dropped=n - len(data))

    @classmethod
    def snapshots(
        cls,
        snapshots: Mapping[float, ArrayLike] | Sequence[tuple],
        *,
        outputs: Sequence[str] | None = None,
        time_unit: str | None = None,
    ) -> Data:
        """Other individuals at each time: ``{time: rows}``, or a list of (time, rows, covariates)."""
        items: list[Any] = list(snapshots.items() if isinstance(snapshots, Mapping) else snapshots)
        if not items or not all(isinstance(s, tuple | list) and len(s) in (2, 3) for s in items):
            raise ValueError("Give {time: rows}, or a list of (time, rows, covariates).")
        times, blocks, covariate_values = _times([item[0] for item in items], time_unit), [], []
        for time, rows, *rest in items:
            rows = _measurements(rows, f"The snapshot at time {time}")
            if rows.ndim not in (1, 2) or not rows.size:
                raise ValueError(f"The snapshot at time {time} has shape {rows.shape}, not rows.")
            blocks.append(rows.reshape(len(rows), -1))
            covariate_values.append(_covariates((rest and rest[0]) or {}, len(rows)))
            if (
                blocks[-1].shape[1] != blocks[0].shape[1]
                or covariate_values[-1].keys() != covariate_values[0].keys()
            ):
                raise ValueError(
                    f"The snapshot at time {time} has {blocks[-1].shape[1]} outputs and covariates "
                    f"{list(covariate_values[-1])}, but the first has {blocks[0].shape[1]} and "
                    f"{list(covariate_values[0])}."
                )
        joined = {
            name: np.concatenate([f[name] for f in covariate_values])
            for name in covariate_values[0]
        }
        times = np.repeat(times, [len(block) for block in blocks])
        return cls._tidy(Rows(None, None, times, np.vstack(blocks), outputs, joined))

    @classmethod
    def long(
        cls,
        table: Source,
        *,
        time: str,
        values: str | Sequence[str],
        id: str | Sequence[str] | None = None,
        covariates: str | Sequence[str] = (),
        dose: str | None = None,
        output: str | None = None,
        time_unit: str | None = None,
        ignore: str | Sequence[str] = (),
        **reading: object,
    ) -> Data:
        """A DataFrame, delimited text or Excel file with one row for each measurement.

        Parameters
        ----------
        values : one column for each output, or one for all of them if there is an `output`.
        id : one column or several. Without it, the rows are snapshots.
        dose : rows with an amount in this column reach the model as ``p.doses``. A sample in a row
            above a dose of the same time is taken before that dose.
        output : a column that says what each row measured. The outputs are its sorted values.
        time_unit : "s", "min", "h" or "d", to which clock times, durations and dates are converted.
        ignore : columns that are not to be read as marks, such as MDV, EVID or ADDL.
        reading : `sep`, `decimal`, `thousands`, `encoding`, `sheet`, `skiprows` or `na_values`.
        """
        from .long import Columns, read_long
        from .table import Table

        options, unit = Reading.of(reading, cls.long), _checked_unit(time_unit)
        names = Columns([time], *map(listed, (values, id, covariates, dose, output, ignore)))
        return cls._tidy(read_long(Table(table, sum(names, []), options), names, unit))

    @classmethod
    def nonmem(
        cls,
        table: Source,
        covariates: str | Sequence[str] = (),
        *,
        values: str | Sequence[str] = "DV",
        time_unit: str | None = None,
        ignore: str | Sequence[str] = (),
        **reading: object,
    ) -> Data:
        """Event records, as NONMEM and nlmixr2 take them.

        It reads ID, TIME, DV, AMT, EVID, MDV, CMT, RATE, ADDL, II, SS and DVID, in any letter case.
        A model takes their doses through its `dosing`. The options are as for `long`.
        """
        from .nonmem import read_nonmem

        options, unit = Reading.of(reading, cls.nonmem), _checked_unit(time_unit)
        names = listed(values), listed(covariates), listed(ignore)
        return cls._tidy(read_nonmem(table, *names, unit, options))

    @classmethod
    def wide(
        cls,
        table: Source,
        individuals: str = "rows",
        *,
        id: str | Sequence[str] | None = None,
        time: str | None = None,
        times: ArrayLike | None = None,
        covariates: str | Sequence[str] = (),
        output: str = "y",
        time_unit: str | None = None,
        ignore: str | Sequence[str] = (),
        **reading: object,
    ) -> Data:
        """A table of one output, with `individuals` in "rows" or "columns" and times across.

        In rows, the header holds the times, unless `times` gives them; `id` and `covariates` name
        the other columns. In columns, the first column or the one named `time` holds the times,
        and the header, if there is one, holds the ids. The columns in `ignore` are left out.
        `time_unit` and `reading` are as for `long`.
        """
        from .wide import read_columns, read_rows

        options, unit = Reading.of(reading, cls.wide), _checked_unit(time_unit)
        one_of(individuals, "individuals", "rows", "columns")
        ids, names, ignored = map(listed, (id, covariates, ignore))
        given = None if times is None else _times(times, unit)
        if individuals == "rows" and time is None:
            count = None if given is None else given.size
            found = read_rows(table, ids, names, ignored, count, unit, options)
        elif individuals == "columns" and not (ids or names):
            found = read_columns(table, time, ignored, given is None, unit, options)
        else:
            raise ValueError(
                "`id` and `covariates` go with individuals='rows', `time` with 'columns'."
            )
        if not found.y.size:
            raise ValueError("The table holds no measurement.")
        covariate_values = dict(zip(names, found.covariate_values.T, strict=True))
        stops: Any = found.times if given is None else given
        data = cls.trajectories(found.y, stops, covariates=covariate_values, outputs=[output])
        dropped = data.dropped + found.commented
        return replace(data, ids=found.ids[data.ids], dropped=dropped, commented=found.commented)

    @classmethod
    def _tidy(cls, given: Rows) -> Data:
        """Put rows in an order that does not depend on the one in which they came."""
        ids, owner, time, values, outputs, covariate_values, dose, *_, commented = given
        before = np.zeros(len(time), bool) if given.before is None else given.before
        width = values.shape[1]
        if outputs is None:
            outputs = ["y"] if width == 1 else [f"y{i + 1}" for i in range(width)]
        outputs = [outputs] if isinstance(outputs, str) else list(map(str, outputs))
        names = ["individual", "time", *outputs, *covariate_values, *([dose] if dose else [])]
        if len(outputs) != width or len(set(names)) < len(names) or "doses" in covariate_values:
            raise ValueError(
                f"Need {width} output names, and no name twice or called 'doses', among {names}."
            )
        if not np.isfinite(time).all():
            raise ValueError(f"Times must be finite, not {time[~np.isfinite(time)][0]}.")
        table = np.column_stack(
            [*covariate_values.values(), np.empty((len(time if ids is None else ids), 0))]
        )
        measured = ~np.isnan(values).all(1)
        if not measured.any():
            raise ValueError("The data hold no measurement: every value is missing.")
        idle = ~measured if given.is_event is None else ~(measured | given.is_event)
        doses = (
            np.empty((0, _DOSE_COVARIATES + table.shape[1])) if given.doses is None else given.doses
        )
        who, when = doses.T[:2]
        doses = doses[np.lexsort([*doses.T[:1:-1], -doses[:, 1 + Dose.RESET], when, who])]
        changes = np.empty((0, 3 + table.shape[1])) if given.changes is None else given.changes
        rows = np.flatnonzero(measured)
        if ids is None or owner is None:
            rows = rows[np.lexsort([*values[rows].T[::-1], time[rows], *table[rows].T[::-1]])]
            ids, table, owner = np.arange(len(rows)), table[rows], np.arange(len(rows))
        else:
            rows = rows[np.lexsort([time[rows], owner[rows]])]
            if ((np.diff(owner[rows]) == 0) & (np.diff(time[rows]) == 0)).any():
                keys = [*values[rows].T[::-1], ~before[rows], time[rows], owner[rows]]
                rows = rows[np.lexsort(keys)]
            owner = owner[rows]
        unmeasured = int((~np.isin(doses[:, 0], owner)).sum())
        data = cls(
            ids,
            table + 0.0,
            owner,
            time[rows] + 0.0,
            values[rows],
            before[rows],
            doses + 0.0,
            changes + 0.0,
            tuple(outputs),
            tuple(covariate_values),
            dose,
            int(idle.sum()) + unmeasured + commented,
            commented,
        )
        return data.keep(np.ones(len(rows), bool))

    def keep(self, rows: np.ndarray) -> Data:
        """The part where the mask `rows` is true."""
        present = np.bincount(self.owner[rows], minlength=len(self)) > 0
        number = np.cumsum(present) - 1
        doses, changes = (t[present[t[:, 0].astype(int)]] for t in (self.doses, self.changes))
        for table in doses, changes:
            table[:, 0] = number[table[:, 0].astype(int)]
        return replace(
            self,
            ids=self.ids[present],
            covariate_values=self.covariate_values[present],
            owner=number[self.owner[rows]],
            time=self.time[rows],
            values=self.values[rows],
            before=self.before[rows],
            doses=doses,
            changes=changes,
        )

    @property
    def changing(self) -> list[int]:
        """The places of the covariates that change within some individual."""
        found = np.zeros(len(self.covariates), bool)
        for table, at in (self.changes, 3), (self.doses, _DOSE_COVARIATES):
            found |= (table[:, at:] != self.covariate_values[table[:, 0].astype(int)]).any(0)
        return np.flatnonzero(found).tolist()

    def with_values(self, values: np.ndarray) -> Data:
        """With these in place of the values that are not missing, row by row."""
        found = self.values.copy()
        found[np.isfinite(found)] = values
        return replace(self, values=found)

    def first_values(self) -> np.ndarray:
        """Where each individual's values begin, among all that are not missing, row by row."""
        counts = np.bincount(self.owner, np.isfinite(self.values).sum(1), len(self)).astype(int)
        return np.cumsum(counts) - counts

    def without(self, values: np.ndarray, individuals: np.ndarray) -> Data:
        """With the `values`, counted as in `first_values`, missing, and without the `individuals`."""
        if not len(values) and not len(individuals):
            return self
        kept = self.values.copy()
        kept.flat[np.flatnonzero(np.isfinite(kept))[values]] = np.nan
        rows = np.isfinite(kept).any(1) & ~np.isin(self.owner, individuals)
        return replace(self, values=kept).keep(rows)

    def in_sequence(self) -> Data:
        """The same data, with what follows a trough sample at the same time moved a hair later.

        A solver takes a dose before a sample of the same time, so times must carry the order.
        """
        if not self.before.any():
            return self
        hair = _HAIR * (abs(self.time).max() or 1.0)
        samples = self.owner + 1j * self.time
        troughs, doses, changes = samples[self.before], self.doses.copy(), self.changes.copy()
        for table, is_late in (doses, 1), (changes, changes[:, 2]):
            table[:, 1] += hair * is_late * np.isin(table[:, 0] + 1j * table[:, 1], troughs)
        time = self.time + hair * (np.isin(samples, troughs) & ~self.before)
        return replace(
            self, time=time, doses=doses, changes=changes, before=np.zeros(len(time), bool)
        )

    def from_start(self, t0: float) -> Data:
        """With a covariate that changed before `t0` changing then."""
        changes = self.changes.copy()
        changes[:, 1] = changes[:, 1].clip(t0)
        return replace(self, changes=changes)

    def select(
        self,
        individuals: ArrayLike | None = None,
        times: ArrayLike | slice | None = None,
        outputs: str | Sequence[str] | None = None,
        **covariates: ArrayLike,
    ) -> Data:
        """The part with these ids, times, outputs and values of covariates.

        ``times=slice(a, b)`` keeps a ≤ t ≤ b. Doses stay with their individuals.
        """
        rows, data = np.ones(len(self.time), bool), self
        if individuals is not None:
            rows &= _among(self.ids, individuals, "individual")[self.owner]
        if isinstance(times, slice):
            rows &= self.time >= (-np.inf if times.start is None else times.start)
            rows &= self.time <= (np.inf if times.stop is None else times.stop)
        elif times is not None:
            rows &= _among(self.time, as_array(times, "times"), "time")
        for name, wanted in covariates.items():
            column = self.covariate_values[:, _position(name, self.covariates, "covariate")]
            rows &= _among(column, as_array(wanted, name), f"value of {name}")[self.owner]
        if outputs is not None:
            names = tuple(map(str, listed(outputs)))
            columns = [_position(name, self.outputs, "output") for name in names]
            data = replace(self, values=self.values[:, columns], outputs=names)
        rows &= ~np.isnan(data.values).all(1)
        if not rows.any():
            raise ValueError("No measurement meets all of those conditions.")
        return data.keep(rows)

    def split(self, n: int, seed: int = 0) -> tuple[Data, Data]:
        """`n` individuals drawn at random, to fit, and the rest, to hold out."""
        if whole_number(n, "n") >= len(self):
            raise ValueError(f"n must leave some of the {len(self)} individuals out, not be {n}.")
        chosen = (np.random.default_rng(seed).permutation(len(self)) < n)[self.owner]
        return self.keep(chosen), self.keep(~chosen)

    def covariates_of_rows(self) -> np.ndarray:
        """(rows, covariates): the values that hold at each measurement."""
        data, found = self.in_sequence(), self.covariate_values[self.owner]
        if len(changes := data.changes):
            moments = changes[:, 0] + 1j * changes[:, 1], data.owner + 1j * data.time
            latest = np.searchsorted(*moments, "right") - 1
            has_changed = (latest >= 0) & (changes[latest, 0] == data.owner)
            found[has_changed] = changes[latest[has_changed], 3:]
        return found

    def to_frame(self) -> pd.DataFrame:
        """The tidy table: individual, time, outputs and covariates. A dose has a row of its own.

        So has a change of covariates that no other row tells. Doses have NONMEM's columns
        CMT, RATE, SS, II and EVID where these tell something.
        """
        moments = self.changes[:, 0] + 1j * self.changes[:, 1]
        changes = self.changes[~np.isin(moments, self.owner + 1j * self.time)]
        if len(changes):
            told = set(map(tuple, np.delete(self.doses, range(2, _DOSE_COVARIATES), 1)))
            changes = changes[[tuple(row) not in told for row in np.delete(changes, 2, 1)]]
        parts = (  # the third column says which comes first at one time
            [self.owner, self.time, np.where(self.before, 0, 2), self.covariates_of_rows()],
            [self.doses[:, :2], np.ones(len(self.doses)), self.doses[:, _DOSE_COVARIATES:]],
            [changes[:, :2], np.full(len(changes), 3), changes[:, 3:]],
        )
        rows = np.vstack([np.column_stack(part) for part in parts])
        values = np.full((len(rows), len(self.outputs)), np.nan)
        values[: len(self.values)] = self.values
        columns = {"individual": self.ids[rows[:, 0].astype(int)], "time": rows[:, 1]}
        columns |= zip(self.outputs, values.T, strict=True)
        columns |= zip(self.covariates, rows[:, 3:].T, strict=True)
        frame = pd.DataFrame(columns)
        if self.dose:
            for name, cells in self._dose_columns().items():
                frame[name] = pd.Series(cells, len(self.values) + np.arange(len(self.doses)))
        return frame.take(np.lexsort(rows.T[2::-1])).reset_index(drop=True)

    def _dose_columns(self) -> dict[str, np.ndarray]:
        """As `nonmem` reads them, where they tell something."""
        _, amount, cmt, rate, period, resets = self.doses.T[1:_DOSE_COVARIATES]
        found = {str(self.dose): amount}
        found |= {"CMT": cmt} if (cmt != 1).any() else {}
        found |= {"RATE": rate} if (rate != UNSTATED).any() else {}
        found |= {"SS": np.sign(period), "II": period} if period.any() else {}
        found |= {"EVID": np.where(resets, 3 + (amount != 0), 1)} if resets.any() else {}
        return found

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        names = ", ".join(self.outputs) if len(self.outputs) < 7 else f"{len(self.outputs)} outputs"
        parts = [
            f"{len(self):,} individuals",
            f"{int(np.isfinite(self.values).sum()):,} measurements of {names}",
            f"{len(np.unique(self.time)):,} times from {self.time.min():g} to {self.time.max():g}",
            f"covariates {', '.join(self.covariates)}" if self.covariates else "",
            f"{np.count_nonzero(self.doses[:, 1 + Dose.AMOUNT]):,} doses" if self.dose else "",
            f"{empty:,} empty rows dropped" if (empty := self.dropped - self.commented) else "",
            f"{self.commented:,} commented rows dropped" if self.commented else "",
        ]
        return f"Data({', '.join(filter(None, parts))})"


def _checked_unit(unit: str | None) -> str | None:
    if unit is not None:
        one_of(unit, "time_unit", "s", "min", "h", "d")
    return unit


def _times(times: ArrayLike, unit: str | None) -> np.ndarray:
    """Numbers as they are, and durations or dates in the `unit`."""
    _checked_unit(unit)
    try:
        return as_array(times, "times")
    except ValueError:
        from .times import listed_times

        if (found := listed_times(times, unit, "times")) is None:
            raise
        return found


def _measurements(values: ArrayLike, what: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    array = as_array(values, what)
    for position in np.argwhere(np.isinf(array))[:1]:
        raise ValueError(f"{what} is infinite at {position.tolist()}. Use NaN for a missing value.")
    return array


def _covariates(covariates: Mapping[str, Any], n: int) -> dict[str, np.ndarray]:
    covariate_values = {}
    for name, value in covariates.items():
        array = as_array(value, f"Covariate {name!r} (give each category a column of 0 and 1)")
        if array.shape not in ((), (n,)) or not np.isfinite(array).all():
            raise ValueError(f"Covariate {name!r} needs 1 or {n} finite numbers, not {value}.")
        covariate_values[name] = np.broadcast_to(array, n)
    return covariate_values


def _position(name: str, names: tuple[str, ...], what: str) -> int:
    if name not in names:
        raise ValueError(unknown(name, names, what))
    return names.index(name)


def _among(column: np.ndarray, wanted: ArrayLike, what: str) -> np.ndarray:
    wanted, known = np.atleast_1d(wanted), np.unique(column)
    if known.dtype.kind == "f":  # 0.3 finds 0.1 + 0.2
        nearest = known[np.searchsorted((known[1:] + known[:-1]) / 2, wanted)]
        wanted = np.where(np.isclose(nearest, wanted, rtol=1e-9, atol=0), nearest, wanted)
    for absent in wanted[~np.isin(wanted, known)][:1].tolist():
        raise ValueError(f"The data have no {what} {absent!r}; they begin {known[:8].tolist()}.")
    return np.isin(column, wanted)
