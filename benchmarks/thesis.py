"""The thesis's own recipes on experiments 1 and 2, over many seeds."""

from typing import Any

import numpy as np

import mmdode_lib as md

from . import problems
from .study import each, main


def worst_error(
    seed: int, method: md.Method, start: dict | None, points: int = 10, gradient: str = "auto"
) -> float:
    case = problems.schnakenberg(points=points)
    y = case.simulate(seed if start else 0)
    fit = md.fit(
        case.model, md.Data.trajectories(y, case.times), start=start or problems.thesis_start(seed),
        method=method, kernel=problems.thesis_kernel(y), gradient=gradient, seed=seed, progress=False,
    )  # fmt: skip
    return abs(case.errors(fit)).max()


def _algorithms(steps: int) -> dict[str, md.Method]:
    return {
        "Algorithm 1": md.SGD(0.1, steps, 100),
        "Algorithm 2 as printed": md.NaturalSGD(0.1, steps, 100, damping=0, max_step=None),
        "Algorithm 2 safeguarded": md.NaturalSGD(0.1, steps, 100),
    }


def _within(errors: list[float], limit: float) -> str:
    count = sum(error < limit for error in errors)
    return f"{count} of {len(errors)} within {limit:.0%}; median {np.median(errors):.1%}"


def thirty_starts() -> dict[str, Any]:
    return {
        name: _within(each(worst_error, 30, m, None), 0.05) for name, m in _algorithms(4000).items()
    }


def figure_4_1() -> dict[str, Any]:
    start = problems.FIGURE_4_1_START
    return {
        name: _within(each(worst_error, 40, m, start), 0.05)
        for name, m in _algorithms(1000).items()
    }


def figure_4_3() -> dict[str, Any]:
    errors = each(
        worst_error, 40, md.Adam(0.01, 1000, 100), problems.FIGURE_4_3_START, 20, "adjoint"
    )
    return {"Adam": _within(errors, 0.03)}


if __name__ == "__main__":
    main(thirty_starts, figure_4_1, figure_4_3)
