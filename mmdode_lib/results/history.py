"""How a fit went."""

from typing import NamedTuple

import numpy as np

from ..method import Run


class History(NamedTuple):
    """`steps` and `ends` have MMD², then each scalar parameter, in their rows."""

    method: str
    stages: np.ndarray  # the name of each step's stage
    steps: np.ndarray  # of the run that won
    ends: np.ndarray  # of all runs

    @classmethod
    def of(cls, method: str, run: Run, runs: list[Run]) -> History:
        shown = list(run.point.space.labels().values())
        steps = np.array(run.rows).reshape(-1, 1 + len(shown))
        ends = np.reshape([[r.score, *r.point.theta[shown]] for r in runs], (-1, 1 + len(shown)))
        return cls(method, np.array(run.stages[: len(steps)], str), steps, ends)
