"""The tuning-free method: search under a wide kernel, then finish under a learned one."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import SolverError
from ..kernels import MultiscaleGaussian
from ..method import Method, Minimum, Record, Request, Run
from ..objective import (
    FINAL_DRAWS,
    LEAST_PVALUE,
    Choice,
    Evaluation,
    KernelChoice,
    LearnedChoice,
    Problem,
    Sampler,
    scatter_at,
)
from ..parameters import Point
from ..uncertainty import Diagnostics
from . import given_kernel, newton
from .learning import Learned, learn, learn_roughly
from .rivals import beyond_intervals, rank
from .search import search
from .sharpening import credible_suspects
from .trust_region import gauss_newton

_WIDE = KernelChoice(MultiscaleGaussian(np.sqrt(0.5), 2), "adapted")
_DISAGREEMENT = 6  # resolutions that the wide kernel may still gain under a right model
_GROSS = 1.0  # the blur under which outliers are sought if the model's detail cannot be trusted

Finished = tuple[Choice, Point, Diagnostics]


class _Candidate(NamedTuple):
    """A minimum on the way to being finished. `advance` takes it one stage further."""

    run: Run
    evaluation: Evaluation
    advance: Callable[[], Any]


class TuningFree(Method):
    """The default for a model without networks. ``docs/method.md`` describes its stages."""

    uses_metric = True

    def minimise(self, request: Request) -> Minimum:
        small = request.problem.thinned(request.rng)
        runs = [each.continued(request.progress) for each in search(small, request)]
        try:
            if request.kernel:
                choice, first_stage = KernelChoice(request.kernel), _under_given_kernel
                candidates = _best_first(
                    [partial(first_stage, run, choice, request) for run in runs]
                )
            else:
                rough = _best_first([partial(_roughly, run, small, request) for run in runs])
                nearest_first = sorted(rough, key=lambda each: runs.index(each.run))
                candidates = _best_first([each.advance for each in nearest_first])
            request.progress.latest = run = candidates[0].run
            found, run.point, diagnostics = candidates[0].advance()
        except SolverError as error:
            failure = Diagnostics.of_failure("near", error)
            return Minimum(
                runs[0], KernelChoice(request.kernel) if request.kernel else _WIDE, failure
            )
        rivals = [each.evaluation.free[: run.point.size] for each in candidates[1:]]
        diagnostics.rivals = beyond_intervals(rivals, run.point, diagnostics)
        return Minimum(run, found, diagnostics)

    def __repr__(self) -> str:
        return "tuning-free natural gradient"


def _best_first(stages: list[Callable[[], _Candidate]]) -> list[_Candidate]:
    """The chosen candidate, then those that the data do not rule out. Raises if all stages fail."""
    found = []
    for stage in stages:
        try:
            found.append(stage())
        except SolverError as error:
            failure = error
    if not found:
        raise failure
    return [found[i] for i in rank([each.evaluation for each in found], found[0].run.start.size)]


def _under_given_kernel(run: Run, choice: KernelChoice, request: Request) -> _Candidate:
    rng, record = request.rng, run.recorder("finish")
    descent = given_kernel.descend(request.problem, choice, run.point, rng, record)
    return _Candidate(
        run, descent.evaluation, lambda: (choice, *given_kernel.finish(descent, rng, record))
    )


def _roughly(run: Run, small: Problem, request: Request) -> _Candidate:
    problem, rng, searched = request.problem, request.rng, run.point
    rough = learn_roughly(small, searched, rng, run.recorder("sharpen"))

    def on_all_data() -> _Candidate:
        record = run.recorder("finish")
        found = learn(problem, small, rough, rng, record)
        finish = partial(_finish, problem, found, searched, rng, record)
        return _Candidate(run, found.sharpened.evaluation, finish)

    return _Candidate(run, rough.evaluation, on_all_data)


def _finish(
    problem: Problem, found: Learned, searched: Point, rng: np.random.Generator, record: Record
) -> Finished:
    """Under the learned kernel, unless the model is plainly wrong and that kernel misleads."""
    evaluation, _, suspects, blur = found.sharpened
    choice: Choice
    if (blur or found.pvalue <= LEAST_PVALUE) and not _agrees_with_wide(evaluation, rng):
        screen = Sampler(problem.near(searched), rng).at(searched, derivatives=False).screen()
        choice, (_, suspects) = _WIDE, credible_suspects(screen, problem.data, _GROSS)
        kept = problem.on(problem.data.without(*suspects))
        descent = given_kernel.descend(kept, _WIDE, searched, rng, record)
        point, diagnostics = given_kernel.finish(descent, rng, record)
    else:
        point, diagnostics = newton.finish(evaluation.focused(), record, None, rng)
        choice = LearnedChoice(scatter_at(point, len(problem.data.outputs)), blur)
    diagnostics = diagnostics.restricted(searched.size)
    diagnostics.wrong_values, diagnostics.outliers = suspects
    diagnostics.pvalue = found.pvalue
    return choice, searched.moved(point.free[: searched.size]), diagnostics


def _agrees_with_wide(learned: Evaluation, rng: np.random.Generator) -> bool:
    """Whether the wide kernel would leave this estimate alone, as it does if the model is right.

    Under a wrong model, a learned kernel may trade the main features of the data for the faintest.
    """
    problem, point = learned.objective.problem, learned.point
    wide = _WIDE.objective(problem, point, rng).evaluate(problem.final_draws(rng), point)
    gain = gauss_newton(wide).step(wide.gradient, 1.0, 1e-10)[1]
    with_simulation = 1 + wide.objective.individuals / FINAL_DRAWS
    return gain < _DISAGREEMENT * wide.resolution * with_simulation
