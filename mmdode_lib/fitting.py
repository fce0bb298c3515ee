"""`fit`: check the request, let a method find the minimum, check the solver, and build the result."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .data import Data
from .engine import TIGHTEST, Options
from .errors import check_rtol, whole_number
from .gradients import check_gradient
from .kernels import Kernel, check_kernel
from .method import Method, Progress, Request, Run
from .objective import KernelChoice, Problem
from .parameters import Point
from .population import Population
from .results import Fit, History
from .tuning import default_method, scattered
from .uncertainty import Diagnostics, Lazy, assess, solver_suffices

Values = Mapping[str, object]  # of parameters, by name


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `fit`. The progress so far is this exception's `fit`, and ``Interrupted.fit``."""

    fit: ClassVar[Fit | None] = None


def fit(
    model: Population,
    data: Data,
    *,
    start: Values | None = None,
    method: Method | None = None,
    kernel: Kernel | None = None,
    gradient: str = "auto",
    starts: int | Sequence[Values] | None = None,
    rtol: float | None = None,
    n_jobs: int = 1,
    seed: int | None = 0,
    progress: bool | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> Fit:
    """Find the parameters under which the model's population is closest to the data in MMD (2.1).

    Parameters
    ----------
    start : values, on their natural scale, that replace the model's own starts.
    method : `SGD`, `NaturalSGD`, `Adam` or another `Method`; by default, the tuning-free one.
    kernel : used as it is, on the data's own coordinates; by default, chosen from the problem.
    gradient : "forward" (sensitivity equations), "adjoint" or "auto".
    starts : how many, scattered around `start`, or a list of dicts. The tuning-free method makes
        4 to 48 by itself, or one for a network. The others make one.
    rtol : the solver's tolerance to begin with; by default 10⁻⁶. If the solver's error would move
        an estimate by over a tenth of a standard error, the fit tightens it and runs again.
    n_jobs : joblib's workers, for the starts and a `Simulator`. The result does not depend on it.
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
    _check_types(model, data, method)
    method = method or default_method(model.space)
    _check_choices(model, method, kernel, gradient)
    options = (Options() if rtol is None else Options(check_rtol(rtol)))._replace(n_jobs=n_jobs)
    rng = np.random.default_rng(seed)
    points = _starts(model, start or {}, starts, rng)
    problem = Problem(model, data, points[0], model.device(start), gradient, options)
    bar = Progress(progress, method.steps and method.steps * len(points), callback)
    request = Request(problem, None if starts is None else points, kernel, rng, n_jobs, bar)
    try:
        with bar.fitting():
            return _minimise(method, request)
    except KeyboardInterrupt:
        run = bar.latest or min(bar.finished, key=lambda r: r.score, default=Run(points[0], bar))
        history = History.of(repr(method), run, bar.finished)
        stopped = Lazy(partial(Diagnostics, False, "it was interrupted"))
        Interrupted.fit = Fit(problem, run.point, method.kernel_choice(kernel), history, stopped)
        raise Interrupted("The progress so far is in mmdode_lib.Interrupted.fit.") from None


def _minimise(method: Method, request: Request) -> Fit:
    """Run the method, and again with a tighter solver for as long as that one's error matters."""
    while True:
        problem, (run, choice, known) = request.problem, method.minimise(request)
        seed = int(request.rng.integers(2**62))
        work = None
        if isinstance(choice, KernelChoice):
            work = partial(assess, problem, run.point, choice, seed)
        diagnostics = Lazy(work, known)
        if problem.options.rtol <= TIGHTEST or solver_suffices(problem, run.point, diagnostics):
            history = History.of(repr(method), run, request.progress.finished)
            return Fit(problem, run.point, choice, history, diagnostics)
        request = request._replace(problem=problem.tightened())
        request.progress.finished.clear()


def _starts(
    model: Population,
    start: Values,
    starts: int | Sequence[Values] | None,
    rng: np.random.Generator,
) -> list[Point]:
    if not isinstance(starts, Sequence):
        first = model.space.point(start)
        more = 0 if starts is None else whole_number(starts, "starts") - 1
        return [first, *(scattered(first, first, 1, rng) for _ in range(more))]
    if not (starts and all(isinstance(each, Mapping) for each in starts)):
        raise ValueError(f"starts must be a number, or a list of dicts of values, not {starts!r}.")
    return [model.space.point({**start, **each}) for each in starts]


def _check_types(model: object, data: object, method: object) -> None:
    if not isinstance(model, Population):
        raise ValueError(
            f"model must be an md.Model or an md.Simulator, not {type(model).__name__}."
        )
    if not isinstance(data, Data):
        raise ValueError(
            f"data must be an md.Data, not {type(data).__name__}. Build one with "
            "md.Data.trajectories, snapshots, long or wide."
        )
    if not (method is None or isinstance(method, Method)):
        raise ValueError(
            f"method must be None, or one such as md.Adam(0.01, 1000, 100), not {method!r}."
        )


def _check_choices(model: Population, method: Method, kernel: Kernel | None, gradient: str) -> None:
    check_gradient(gradient)
    if not model.space.free_size:
        raise ValueError("The model has nothing to fit. Wrap a start in md.Positive or md.Real.")
    if kernel is not None:
        check_kernel(kernel)
        if method.uses_metric and not kernel.smooth:
            raise ValueError(
                f"{kernel!r} has no metric at zero distance, so it has no natural gradient. Use a "
                "smooth kernel, or method=md.Adam(...)."
            )
