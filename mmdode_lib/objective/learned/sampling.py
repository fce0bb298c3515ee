"""The two sets of random numbers from which a kernel is learned and then used."""

from typing import NamedTuple

import numpy as np

from ...gradients import Simulations
from ...parameters import Point
from ..problem import SCRAMBLES, Draws, DrawSize, Problem
from ..simulated import Simulated
from .evaluation import LearnedEvaluation
from .knees import choose_knees
from .normal import NormalLaw, normal_laws
from .objective import LearnedObjective
from .screening import Screen

_IN_ALL = 4096  # simulations, unless there are many groups
_LOSS = 0.15  # the share of a variance that noise in D may add before they grow
_MOST_IN_ALL = 32_768
_FOR_EACH, _FEWEST = 256, 128  # for a small group
_MOST_NUMBERS = 2**24  # in their Jacobians, beyond which groups get fewer
_SLACK = 30  # times the solver's tolerance, for simulations that only steer
_PILOT_SEED = 2**64  # any would do: with one for all fits, no user's seed changes the kernel
_CALMING = 0.1, 0.4  # blurs that are tried against a noisy D
_NOTICEABLE = 0.1  # of information in one individual; a spread has up to 2
_ROUGH = 4  # times fewer, while the estimate is still far


class Sampler:
    """A `pilot` set, from which kernels are learned, and the `draws` on which they are used.

    There are `growth` times the usual number, or fewer for a `rough` estimate. `gentle` is as in
    `choose_knees`.
    """

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        rough: bool = False,
        gentle: bool = False,
        growth: int = 1,
    ) -> None:
        self.problem, self._rng = problem, rng
        self._rough, self._gentle, self._growth = rough, gentle, growth
        n, fewest = _size(problem, rough)
        more = 1 if problem.abrupt.size else growth  # differences make a pilot costly
        pilot_rng = np.random.default_rng(_PILOT_SEED)
        self.pilot = problem.draw(more * n, pilot_rng, 1, _SLACK, more * fewest)
        self.draws = problem.draw(
            growth * n, rng, SCRAMBLES, _SLACK if rough else 1, growth * fewest
        )

    def on(self, problem: Problem) -> Sampler:
        return Sampler(problem, self._rng, self._rough, self._gentle, self._growth)

    def grown(self, growth: int) -> Sampler:
        return Sampler(self.problem, self._rng, self._rough, self._gentle, self._growth * growth)

    def at(
        self,
        point: Point,
        knees: np.ndarray | None = None,
        derivatives: bool = True,
        stencil: np.ndarray | None = None,
    ) -> Sample:
        """The `knees` are chosen unless given. A screen alone needs no `derivatives`."""
        path = self.problem.jacobian_path() if derivatives else Simulations
        stencil = self.draws.stencil if stencil is None else stencil
        pilot, simulated = (
            draws._replace(stencil=stencil).simulate(point, path)
            for draws in (self.pilot, self.draws)
        )
        raw = pilot.raw()
        knees = choose_knees(self.problem, raw, self._gentle) if knees is None else knees
        laws = normal_laws(self.problem, raw, knees)
        return Sample(pilot, simulated, knees, laws)


class Sample(NamedTuple):
    """Both sets of a `Sampler`, solved at one point."""

    pilot: Simulated
    simulated: Simulated
    knees: np.ndarray
    laws: list[NormalLaw]

    def screen(self) -> Screen:
        return Screen(self.pilot.problem, self.laws, self.simulated.raw())

    def evaluation(self, blur: float) -> LearnedEvaluation:
        """MMD² here, under the kernel that is learned here with at least this `blur`.

        A few paths with huge derivatives can swamp D. More blur then makes the features gentler.
        """
        for level in blur, *(each for each in _CALMING if each > blur):
            laws = [law._replace(extra=level) for law in self.laws]
            objective = LearnedObjective.learned(self.pilot, laws, self.simulated.draws)
            if not _is_swamped(found := LearnedEvaluation(objective, self.simulated)):
                break
        found = found.resolved()
        objective.draws = found.simulated.draws
        return found


def usual_draws(problem: Problem, rng: np.random.Generator) -> Draws:
    """As many as a `Sampler` has before it grows, solved only well enough to steer."""
    n, fewest = _size(problem, rough=False)
    return problem.draw(n, rng, SCRAMBLES, _SLACK, fewest)


def wanted_growth(evaluation: LearnedEvaluation) -> int:
    """How many times the simulations it takes for the noise in D to cost little precision.

    That noise adds E to the metric F, and so F⁻¹EF⁻¹ to the variance F⁻¹. It matters most for
    a combination of parameters that the data hardly determine.
    """
    scales, signal = evaluation.scales, evaluation.metric(unbiased=True)
    noise = (evaluation.metric() - signal) * scales * scales[:, None]
    values, vectors = np.linalg.eigh(signal * scales * scales[:, None])
    inverse = vectors / (abs(values) + evaluation.resolution) @ vectors.T
    loss = (np.vecdot(inverse @ noise, inverse) / np.diag(inverse)).max()
    numbers = evaluation.simulated.values * (1 + len(scales))
    affordable = min(_MOST_NUMBERS / 2 / numbers, _MOST_IN_ALL / sum(evaluation.simulated.counts))
    return 2 ** int(np.log2(max(1, min(2 * loss / _LOSS, affordable))))


def _is_swamped(evaluation: LearnedEvaluation) -> bool:
    """Whether the noise in some parameter's information is most of it, and large in itself.

    Only derivatives along paths can be so; the noise of a difference is bounded.
    """
    signal = np.diag(evaluation.metric(unbiased=True))
    noise = np.diag(evaluation.metric()) - signal
    noise[evaluation.objective.problem.abrupt] = 0.0
    return bool((noise > np.maximum(signal, _NOTICEABLE / evaluation.scales**2)).any())


def _size(problem: Problem, rough: bool) -> DrawSize:
    """Powers of two, as the groups' fractions are."""
    solved = sum(each.fraction * len(each.times) for each in problem.design_sets)
    numbers = sum(groups.cells.size for groups in problem.groups) * (problem.start.size + 1)
    fewest = np.clip(_MOST_NUMBERS / numbers, _FEWEST, _FOR_EACH)
    n, fewest = np.array([max(_IN_ALL / solved, fewest), fewest]) / (_ROUGH if rough else 1)
    return DrawSize(*(2 ** round(np.log2(max(each, _FEWEST / 2))) for each in (n, fewest)))
