"""Keep the record of each run, and show how far a fit has come."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import SolverError
from ..objective import Evaluation
from ..parameters import Point
from .conditions import fitting_conditions

Record = Callable[[Any], None]  # takes the evaluation of each step
_PATIENCE = 2.0  # seconds before a bar appears unasked


class Run:
    """The steps from one start.

    Attributes
    ----------
    point : the latest parameters.
    score : what compares this run with others; infinite if it ended in a `failure`.
    rows, stages : for each step, MMD² and each scalar parameter; and the name of its stage.
    """

    def __init__(self, start: Point, progress: Progress) -> None:
        self.start = self.point = start
        self.score, self.failure = np.inf, ""
        self.stages: list[str] = []
        self.rows: list[list[float]] = []
        self._shown = np.array(list(start.space.labels().values()), int)
        self._progress: Progress | None = progress
        progress.latest = self

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_progress": None}

    def continued(self, progress: Progress) -> Run:
        """A copy that can go on, and leaves this one as it ended."""
        run = Run(self.start, progress)
        run.point, run.stages, run.rows = self.point, list(self.stages), list(self.rows)
        return run

    def recorder(self, stage: str) -> Record:
        def record(evaluation: Evaluation) -> None:
            self.point = evaluation.point
            if self.point.size > self.start.size:  # the rest belong to scatter that a fit has added
                self.point = self.start.moved(evaluation.free[: self.start.size])
            self.rows.append([evaluation.mmd2, *self.point.theta[self._shown].tolist()])
            self.stages.append(stage)
            if self._progress:
                self._progress.tick(1)
            if self._progress and self._progress.callback:
                self._progress.callback(self.point.space.named(self.point.theta))

        return record


def best_of(runs: list[Run]) -> Run:
    """The one with the lowest score. Raises if none could be solved."""
    run = min(runs, key=lambda run: run.score)
    if run.score == np.inf:
        starts = f"any of the {len(runs)} starts" if runs[1:] else "the start"
        raise SolverError(f"The model cannot be solved from {starts}. {run.failure}")
    return run


class Progress:
    """A progress bar, the user's `callback`, and the runs that an interrupted fit can give back.

    `show` is True, False, or None for a bar that appears once the fit has taken a while.
    """

    def __init__(
        self,
        show: bool | None = False,
        total: int | None = None,
        callback: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        self.callback = callback
        self.latest: Run | None = None
        self.finished: list[Run] = []
        self._show, self._total, self.count, self._bar = show, total, 0, None
        self._due = time.monotonic() + {True: 0, None: _PATIENCE, False: np.inf}[show]

    def tick(self, count: int) -> None:
        self.count += count
        if self._bar is not None:
            self._bar.update(count)
        elif time.monotonic() >= self._due:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                total=self._total,
                initial=self.count,
                desc="mmdode",
                unit="step",
                leave=bool(self._show),
                disable=False if self._show else None,
            )

    @contextmanager
    def fitting(self) -> Iterator[Progress]:
        """The `fitting_conditions`, with the bar closed at their end."""
        try:
            with fitting_conditions():
                yield self
        finally:
            if self._bar is not None:
                self._bar.close()
