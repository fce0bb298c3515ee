"""`fit`: check the request, run a method from each start, and build the result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .auto import FINAL_DRAWS, fit_automatically
from .data import Data
from .errors import SolverError, one_of, whole_number
from .inference import Verdict, examine
from .kernels import Gaussian, Kernel, check_kernel
from .lens import Lens
from .methods import Method
from .model import Model, device_of
from .networks import judge_network, network_lens, train
from .objective import Evaluation
from .parameters import Point
from .problem import Problem
from .result import Fit, Trail
from .runs import Run, Watch, fitting_conditions, share
from .scores import SCRAMBLES
from .search import scattered
from .solver.engine import TIGHTEST, Options
from .solver_check import NEGLIGIBLE, simulation_error

_MEDIAN_GAUSSIAN = Lens(Gaussian(np.sqrt(0.5)), "data")


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `fit`. The progress so far is this exception's `fit`, and ``Interrupted.fit``."""

    fit: ClassVar[Fit | None] = None


def fit(
    model: Model,
    data: Data,
    *,
    start: Mapping[str, Any] | None = None,
    method: Method | None = None,
    kernel: Kernel | None = None,
    gradient: str = "auto",
    starts: int | Sequence[Mapping[str, Any]] | None = None,
    rtol: float | None = None,
    n_jobs: int = 1,
    seed: int | None = 0,
    progress: bool | None = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
) -> Fit:
    """Find the parameters under which the model's population is closest to the data in MMD.

    Parameters
    ----------
    start : values, on their natural scale, that replace the model's own starts.
    method : `SGD`, `NaturalSGD` or `Adam`; by default, the tuning-free method.
    kernel : used as it is, on the data's own coordinates; by default, chosen from the problem.
    gradient : "forward" (sensitivity equations), "adjoint" or "auto".
    starts : how many, scattered around `start`, or a list of dicts. The tuning-free method makes
        4 to 48 by itself, and the others make one.
    rtol : the solver's tolerance to begin with; by default 10⁻⁶. If the solver's error would move
        an estimate by over a tenth of a standard error, the fit tightens it and runs again.
    n_jobs : joblib's workers for the starts. The result does not depend on it.
    progress : whether to show a bar; by default, one appears after two seconds.
    callback : called with the parameters at each step. It keeps all starts in this process.

    Examples
    --------
    >>> import mmdode_lib as md
    >>> model, times = md.models.schnakenberg(), [0.25, 0.5, 0.75, 1]
    >>> y = model.simulate(times, 500, params={"theta4": 4}, seed=1)
    >>> round(md.fit(model, md.Data.trajectories(y, times)).params["theta4"], 1)
    4.0
    """
    _check(model, data, method, kernel, gradient)
    if not (rtol is None or 1e-14 <= rtol < 1):
        raise ValueError(f"Need 1e-14 ≤ rtol < 1, not {rtol}.")
    options = Options() if rtol is None else Options(float(rtol))
    rng, space = np.random.default_rng(seed), model.space
    if isinstance(starts, Sequence) and not (
        starts and all(isinstance(s, Mapping) for s in starts)
    ):
        raise ValueError(f"starts must be a number, or a list of dicts of values, not {starts!r}.")
    listed = starts if isinstance(starts, Sequence) else [{}]
    values = [space.gather({**(start or {}), **each}) for each in listed]
    points = [Point(space, theta, space.to_free(theta)) for theta in map(space.flatten, values)]
    problem = Problem(model, data, points[0], device_of(values[0]), gradient, options)
    if starts is not None and not isinstance(starts, Sequence):
        points += [
            scattered(problem, points[0], 1, rng) for _ in range(whole_number(starts, "starts") - 1)
        ]

    lens = Lens(kernel) if kernel else _MEDIAN_GAUSSIAN
    name = repr(method) if method else "tuning-free natural gradient"
    watch = Watch(progress, method.steps * len(points) if method else None, callback)
    try:
        with watch.watching():
            while True:
                if method or space.weights.any():
                    lens = lens if method else network_lens(kernel)
                    run, verdict = _run(problem, points, method, kernel, lens, rng, n_jobs, watch)
                else:
                    chosen = None if starts is None else points
                    run, lens, verdict = fit_automatically(
                        problem, chosen, kernel, rng, n_jobs, watch
                    )
                if problem.options.rtol <= TIGHTEST or _solver_suffices(
                    problem, run.point, verdict
                ):
                    break
                problem = problem.tightened()
                watch.finished.clear()
    except KeyboardInterrupt:
        run = watch.latest or min(
            watch.finished, key=lambda r: r.score, default=Run(points[0], watch)
        )
        stopped = Verdict(False, "it was interrupted")
        Interrupted.fit = Fit(
            problem, run.point, lens, Trail.of(name, run, watch.finished), stopped
        )
        raise Interrupted("The progress so far is in mmdode_lib.Interrupted.fit.") from None
    return Fit(problem, run.point, lens, Trail.of(name, run, watch.finished), verdict)


def _run(
    problem: Problem, starts: list[Point], method: Method | None, kernel: Kernel | None, lens: Lens,
    rng: np.random.Generator, n_jobs: int, watch: Watch,
) -> tuple[Run, Verdict | Callable[[], Verdict]]:  # fmt: skip
    """The best run of `method`, or of the networks' own. Its verdict waits until it is needed."""
    runner, setting = (method.run, lens) if method else (train, kernel)
    tasks = [(problem, start, setting, int(rng.integers(2**62))) for start in starts]
    watch.finished.extend(share(runner, tasks, n_jobs, watch))
    _compare(problem, watch.finished, kernel, rng)
    run = watch.best()
    return run, partial(_assess, problem, run.point, lens, int(rng.integers(2**62)))


def _solver_suffices(
    problem: Problem, point: Point, verdict: Verdict | Callable[[], Verdict]
) -> bool:
    """Standard errors decide where there are any. A cheap bound spares working them out."""
    if callable(verdict) or not verdict.covariance.size:
        if simulation_error(problem, point) <= NEGLIGIBLE:
            return True
        verdict = verdict() if callable(verdict) else verdict
    return bool(verdict.covariance.size) and not verdict.solver_error > NEGLIGIBLE


def _check(model: Any, data: Any, method: Any, kernel: Any, gradient: Any) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model must be an md.Model, not {type(model).__name__}.")
    if not isinstance(data, Data):
        raise ValueError(
            f"data must be an md.Data, not {type(data).__name__}. Build one with "
            "md.Data.trajectories, snapshots, long or wide."
        )
    if not (method is None or isinstance(method, Method)):
        raise ValueError(
            f"method must be None, or one such as md.Adam(0.01, 1000, 100), not {method!r}."
        )
    one_of(gradient, "gradient", "auto", "forward", "adjoint")
    if not model.space.free_size:
        raise ValueError("The model has nothing to fit. Wrap a start in md.Positive or md.Real.")
    if kernel is not None:
        check_kernel(kernel)
        if not kernel.smooth and (method is None or method.natural):
            raise ValueError(
                f"{kernel!r} has no metric at zero distance, so it has no natural gradient. Use a "
                "smooth kernel, or method=md.Adam(...)."
            )


def _compare(
    problem: Problem, runs: list[Run], kernel: Kernel | None, rng: np.random.Generator
) -> None:
    """Score the runs on common draws: the lowest of their own values would be the luckiest."""
    if len(runs) == 1:
        return
    objective = (Lens(kernel) if kernel else _MEDIAN_GAUSSIAN).objective(
        problem, problem.start, rng
    )
    draws = problem.draw(FINAL_DRAWS, rng, SCRAMBLES)
    for run in runs:
        if not run.failure:
            run.score, run.failure = np.inf, "Its last iterates cannot be solved."
            with suppress(SolverError):
                run.score = Evaluation(objective, draws, run.point, "none").mmd2


def _assess(problem: Problem, point: Point, lens: Lens, seed: int) -> Verdict:
    rng = np.random.default_rng(seed)
    try:
        with fitting_conditions():
            problem = problem.near(point)
            if point.space.weights.any():
                return judge_network(problem, point, lens, rng)
            draws = problem.draw(FINAL_DRAWS, rng, SCRAMBLES)
            return examine(
                Evaluation(lens.objective(problem, point, rng), draws, point, "forward"), None
            )[1]
    except SolverError as error:
        return Verdict(False, f"some individuals fail at the estimate. {error}"[:-1])
