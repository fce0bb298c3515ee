"""The `Simulator` of a function that we can only call, such as Gillespie's algorithm."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import joblib
import numpy as np

from ..errors import SolverError, check_memory
from .interface import Batch, Designs, Normals, Options

# From (theta, a row of covariates, times, n, rng) to checked observations (n, times, outputs).
Call = Callable[[np.ndarray, np.ndarray, np.ndarray, int, np.random.Generator], np.ndarray]
_CHUNK = 1024  # individuals in one call, whatever the number of workers, so that results agree
_PROBE = 8  # individuals, for a first look at the function
_SEED_NUMBERS = 2  # normals, whose bits make a seed


class BlackBox(NamedTuple):
    """`describe` puts theta and a row of covariates into words, for a message."""

    call: Call
    describe: Callable[[np.ndarray, np.ndarray], str]
    designs: Designs
    outputs: int
    size: int  # of theta

    @classmethod
    def probed(
        cls,
        call: Call,
        describe: Callable[[np.ndarray, np.ndarray], str],
        designs: Designs,
        theta: np.ndarray,
    ) -> BlackBox:
        """Once a few calls at `theta` have shown that its randomness comes from `rng` alone."""
        box = cls(call, describe, designs, 0, len(theta))
        rng = np.random.default_rng(0)
        unused = repr(rng.bit_generator.state), 0
        first = box._probe(theta, rng)
        if not np.array_equal(first, box._probe(theta, np.random.default_rng(0)), equal_nan=True):
            raise ValueError(
                "The simulator gives other numbers each time for the same `rng`. Take all random "
                "numbers from `rng`, or seed your own generator with rng.integers(2**31)."
            )
        spawned = rng.bit_generator.seed_seq.n_children_spawned  # type: ignore[attr-defined]
        if (repr(rng.bit_generator.state), spawned) == unused and np.isfinite(first).all():
            raise ValueError(
                "The simulator never uses `rng`, so every call would give the same individuals. "
                "Take all random numbers from `rng`."
            )
        return box._replace(outputs=first.shape[2])

    def _probe(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.call(theta, self.designs.covariates[0, 0], self._times(0), _PROBE, rng)

    def _times(self, design: int) -> np.ndarray:
        lengths = self.designs.lengths
        return self.designs.times[design, : None if lengths is None else lengths[design]]

    @property
    def reads_doses(self) -> bool:
        return True  # for all we can tell

    @property
    def abrupt(self) -> dict[int, str]:
        return dict.fromkeys(range(self.size), "a function of which only its outcomes are known")

    @property
    def drawn_once(self) -> int:
        return 0  # that we know of

    def effects(self, theta: np.ndarray, batch: Batch) -> dict[str, np.ndarray]:
        return {}

    @property
    def adjoint_cost(self) -> int:
        return self.size

    @property
    def has_adjoint_jacobian(self) -> bool:
        return False

    def near(self, theta: np.ndarray) -> BlackBox:
        return self

    def draw(self, n: int, normals: Normals) -> Batch:
        """Each individual's inputs are their covariates, and their `e` seeds a call that they lead."""
        times, count = self.designs.times, len(self.designs.times)
        check_memory(count * n * times.shape[1] * self.outputs, "This simulation")
        known = np.broadcast_to(self.designs.covariates, (count, n, self.designs.layout.size))
        seeds = normals(count, n, _SEED_NUMBERS).reshape(count * n, 1, -1)
        inputs, nothing = known.reshape(count * n, 1, known.shape[2]), np.empty((count * n, 0, 0))
        return Batch(inputs, times, np.ones(times.shape, int), seeds, nothing, nothing)

    def jvp(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        """All changes are 0, as every parameter is `abrupt`."""
        chunks, tasks = _chunks(batch), []
        for rows in chunks:
            first, seed = rows.start, batch.e[rows.start, 0].view(np.uint64)
            where = batch.inputs[first, 0], self._times(first // batch.per_design)
            tasks.append((theta, *where, rows.stop - first, np.random.default_rng(seed)))
        y = np.empty((len(batch.inputs), batch.times.shape[1], self.outputs))
        for rows, found in zip(chunks, _shared_out(self.call, tasks, options.n_jobs), strict=True):
            failed = ~np.isfinite(found).all((1, 2))
            if found.shape[2] != self.outputs or (failed.any() and options.strict):
                self._refuse(found, self.describe(theta, batch.inputs[rows.start, 0]))
            y[rows] = found[:, np.arange(y.shape[1]).clip(max=found.shape[1] - 1)]
            y[rows][failed] = np.nan
        return y, np.broadcast_to(0.0, (len(y), len(directions), *y.shape[1:]))

    def _refuse(self, found: np.ndarray, where: str) -> NoReturn:
        if found.shape[2] != self.outputs:
            raise ValueError(
                f"The simulator returned {found.shape[2]} outputs at {where}, but {self.outputs} before."
            )
        kind = "NaN" if np.isnan(found).any() else "an infinite value"
        raise SolverError(f"The simulator returned {kind} at {where}.")

    def vjp(self, theta: np.ndarray, batch: Batch, options: Options) -> NoReturn:
        raise NotImplementedError("Every parameter is abrupt, so nothing asks for an adjoint.")

    def signature(self, theta: np.ndarray) -> np.ndarray:
        return self._probe(theta, np.random.default_rng(0)).mean(1).ravel()

    def classes(self, theta: np.ndarray) -> list[np.ndarray]:
        return []


def _chunks(batch: Batch) -> list[slice]:
    """Runs of at most `_CHUNK` individuals who share their times and covariates."""
    index, known = np.arange(len(batch.inputs)), batch.inputs[:, 0]
    begins = index % batch.per_design % _CHUNK == 0
    begins[1:] |= (known[1:] != known[:-1]).any(1)
    ends = [*np.flatnonzero(begins).tolist(), len(index)]
    return [slice(first, last) for first, last in zip(ends, ends[1:], strict=False)]


def _shared_out(call: Call, tasks: list[tuple], n_jobs: int | None) -> list[np.ndarray]:
    """A worker keeps its tasks: joblib would give them to threads, which few simulators survive."""
    in_worker = joblib.parallel.get_active_backend()[0].nesting_level > 0
    if in_worker or len(tasks) == 1 or joblib.effective_n_jobs(n_jobs) == 1:
        return [call(*task) for task in tasks]
    portable = joblib.delayed(joblib.wrap_non_picklable_objects(call, keep_wrapper=False))
    return joblib.Parallel(n_jobs, max_nbytes=None)(portable(*task) for task in tasks)
