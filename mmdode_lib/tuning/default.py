"""The tuning-free method: search under a wide kernel, then finish under a learned one."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from ..errors import SolverError
from ..kernels import MultiscaleGaussian
from ..method import Method, Minimum, Request, Run
from ..objective import (
    LEAST_PVALUE,
    Evaluation,
    KernelChoice,
    LearnedChoice,
    Problem,
    Sampler,
    distance_from_data,
    scatter_at,
    usual_draws,
)
from ..uncertainty import FAR, Diagnostics, rejects_gradient
from . import given_kernel, newton
from .labels import relabelled
from .learning import Learned, learn, learn_roughly
from .rivals import beyond_intervals, leads_to, rank
from .search import search
from .sharpening import credible_suspects

_WIDE = KernelChoice(MultiscaleGaussian(np.sqrt(0.5), 2), "adapted")
_GROSS = 1.0  # the blur under which outliers are sought if the model's detail cannot be trusted


class _Outcome(Protocol):
    @property
    def evaluation(self) -> Evaluation: ...


class TuningFree(Method):
    """The default for a model without networks. ``docs/method.md`` describes its stages."""

    uses_metric = True

    def minimise(self, request: Request) -> Minimum:
        small = request.problem.thinned(request.rng)
        ends = search(small, request)
        choice = KernelChoice(request.kernel) if request.kernel else _WIDE
        try:
            if request.kernel:
                return _under_pairwise_kernel(request.problem, ends, choice, request)
            return _under_learned_kernel(small, ends, request)
        except SolverError as error:
            return Minimum(ends[0], choice, Diagnostics.of_failure("near", error))

    def __repr__(self) -> str:
        return "tuning-free natural gradient"


def _under_pairwise_kernel(
    problem: Problem, ends: list[Run], choice: KernelChoice, request: Request
) -> Minimum:
    rng, runs = request.rng, [end.continued(request.progress) for end in ends]
    descend = partial(given_kernel.descend, problem, choice)
    (run, descent), *rivals = _best_first(
        {run: partial(descend, run.point, rng, run.recorder("finish")) for run in runs}
    )
    request.progress.latest = run
    run.point, diagnostics = given_kernel.finish(descent, rng, run.recorder("finish"))
    diagnostics.rivals = beyond_intervals([r.evaluation for _, r in rivals], run.point, diagnostics)
    return Minimum(run, choice, diagnostics)


def _under_learned_kernel(small: Problem, ends: list[Run], request: Request) -> Minimum:
    """Unless the model is plainly wrong, and that kernel then misleads."""
    problem, rng = request.problem, request.rng
    runs = [end.continued(request.progress) for end in ends]
    rough = dict(
        _best_first(
            {r: partial(learn_roughly, small, r.point, rng, r.recorder("sharpen")) for r in runs}
        )
    )
    minima: list[Learned] = []

    def to_its_minimum(run: Run) -> Learned:
        """Under jitter, the search cannot tell whether its runs lie in one valley."""
        start = relabelled(small, rough[run].point)
        for known in minima:
            if known.evaluation.is_abrupt and leads_to(known.evaluation, start, rng):
                return known
        minima.append(learn(problem, small, start, rng, run.recorder("finish")))
        return minima[-1]

    (run, found), *rivals = _best_first({r: partial(to_its_minimum, r) for r in runs if r in rough})
    request.progress.latest, is_wrong = run, found.blur or found.pvalue <= LEAST_PVALUE
    if is_wrong and _misleads(found, rng):
        return _for_a_wrong_model(ends, found.pvalue, request)
    for_profiles = usual_draws(found.evaluation.objective.problem, rng)
    last, record = found.evaluation.focused(), run.recorder("finish")
    point, diagnostics = newton.finish(last, record, for_profiles, rng)
    if is_wrong and not diagnostics.converged:
        return _for_a_wrong_model(ends, found.pvalue, request)
    size = problem.start.size
    run.point, diagnostics = problem.start.moved(point.free[:size]), diagnostics.restricted(size)
    diagnostics.pvalue = found.pvalue
    diagnostics.wrong_values, diagnostics.outliers = found.suspects
    diagnostics.rivals = beyond_intervals([r.evaluation for _, r in rivals], run.point, diagnostics)
    choice = LearnedChoice(scatter_at(point, len(problem.data.outputs)), found.blur)
    return Minimum(run, choice, diagnostics)


def _misleads(found: Learned, rng: np.random.Generator) -> bool:
    """Whether the wide kernel rejects this estimate, which it does not if the model is nearly right.

    Under a wrong model, a learned kernel may trade the main features of the data for the faintest.
    """
    problem, point = found.evaluation.objective.problem, found.evaluation.point
    wide = _WIDE.objective(problem, point, rng).evaluate(problem.final_draws(rng), point)
    return distance_from_data(wide.simulated) > FAR or rejects_gradient(wide)


def _for_a_wrong_model(ends: list[Run], pvalue: float, request: Request) -> Minimum:
    """The closest model under the wide kernel, once gross errors are set aside."""
    problem, point = request.problem, ends[0].point
    screen = Sampler(problem.near(point), request.rng).at(point, derivatives=False).screen()
    _, suspects = credible_suspects(screen, problem.data, _GROSS)
    found = _under_pairwise_kernel(
        problem.on(problem.data.without(*suspects)), ends, _WIDE, request
    )
    assert found.diagnostics
    found.diagnostics.pvalue = pvalue
    found.diagnostics.wrong_values, found.diagnostics.outliers = suspects
    return found


def _best_first[Outcome: _Outcome](
    stages: dict[Run, Callable[[], Outcome]],
) -> list[tuple[Run, Outcome]]:
    """Take each run through its stage: the chosen one, then those that the data do not rule out.

    Raises if none can be solved.
    """
    found = []
    for run, stage in stages.items():
        try:
            found.append((run, stage()))
        except SolverError as error:
            failure = error
    if not found:
        raise failure
    size = found[0][0].start.size
    return [found[i] for i in rank([outcome.evaluation for _, outcome in found], size)]
