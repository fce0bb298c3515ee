"""Keep the record of a run, show progress, and share runs between joblib's workers."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

from .descent import Record
from .errors import SolverError
from .objective import Evaluation
from .parameters import Point

_PATIENCE = 2.0  # seconds before a bar appears unasked


class Run:
    """The steps from one start. `score` compares it with other runs, and `point` is the latest."""

    def __init__(self, start: Point, watch: "Watch") -> None:
        self.start = self.point = start
        self.score, self.failure = np.inf, ""
        self.stages: list[str] = []
        self.rows: list[list[float]] = []
        self._shown = np.array(list(start.space.labels().values()), int)
        self._watch: Watch | None = watch
        watch.latest = self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_watch": None}

    def continued(self, watch: "Watch") -> "Run":
        run = Run(self.start, watch)
        run.point, run.stages, run.rows = self.point, list(self.stages), list(self.rows)
        return run

    def recorder(self, stage: str) -> Record:
        def record(evaluation: Evaluation) -> None:
            self.point = evaluation.point
            self.rows.append([evaluation.mmd2, *self.point.theta[self._shown].tolist()])
            self.stages.append(stage)
            if self._watch:
                self._watch.tick(1)
            if self._watch and self._watch.callback:
                self._watch.callback(self.point.space.named(self.point.theta))

        return record


class Watch:
    """A progress bar, and the runs that an interrupted fit can give back."""

    def __init__(
        self,
        show: bool | None = False,
        total: int | None = None,
        callback: Callable[..., Any] | None = None,
    ) -> None:
        self.callback = callback
        self.latest: Run | None = None
        self.finished: list[Run] = []
        self._show, self._total, self._count, self._bar = show, total, 0, None
        self._due = time.monotonic() + {True: 0, None: _PATIENCE, False: np.inf}[show]

    def best(self) -> Run:
        run = min(self.finished, key=lambda run: run.score)
        if run.score == np.inf:
            starts = f"any of the {len(self.finished)} starts" if self.finished[1:] else "the start"
            raise SolverError(f"The model cannot be solved from {starts}. {run.failure}")
        return run

    def tick(self, count: int) -> None:
        self._count += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() >= self._due:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=self._total, initial=self._count, desc="mmdode", unit="step",
                leave=bool(self._show), disable=False if self._show else None,
            )  # fmt: skip

    @contextmanager
    def watching(self) -> Iterator["Watch"]:
        try:
            with fitting_conditions():
                yield self
        finally:
            if self._bar is not None:
                self._bar.close()


class _OneBlasThread:
    """A limit on the whole process, which the last of several overlapping fits lifts."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, ExitStack()

    @cached_property
    def _pools(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(self._pools.limit(limits=1, user_api="blas"))
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.close()


_ONE_BLAS_THREAD = _OneBlasThread()


@contextmanager
def fitting_conditions() -> Iterator[None]:
    """One BLAS thread, and no warnings from the overflows of a step that is then rejected.

    An idle BLAS pool spins against our own threads, and its size changes the last digits.
    """
    with _ONE_BLAS_THREAD, np.errstate(all="ignore"):
        yield


def _in_worker(function: Callable[..., Any], task: tuple) -> Any:
    with fitting_conditions():
        return function(*task, Watch())


def share(
    function: Callable[..., Any], tasks: Sequence[tuple], n_jobs: int, watch: Watch
) -> Iterator[Any]:
    """``function(*task, watch)`` for each task in order, on joblib's current backend."""
    if len(tasks) == 1 or watch.callback or joblib.effective_n_jobs(n_jobs) == 1:
        yield from (function(*task, watch) for task in tasks)
        return
    jobs = (partial(_in_worker, function, task) for task in tasks)
    return_as = "generator"
    if not joblib.parallel.get_active_backend()[0].supports_return_generator:
        # This is the multiprocessing backend, which cannot pickle a lambda by itself either.
        jobs, return_as = (joblib.wrap_non_picklable_objects(job, False) for job in jobs), "list"
    calls = (joblib.delayed(job)() for job in jobs)
    for result in joblib.Parallel(n_jobs, return_as=return_as, max_nbytes=None)(calls):
        watch.tick(len(getattr(result, "rows", result)))
        yield result
