"""A model under the designs of a data set, and random numbers for them."""

import copy
from typing import NamedTuple

import numpy as np
import torch

from ..data import Data
from ..data.groups import PaddedGroups, own_simulations, thinned
from ..engine import Batch, Options, random_normals, sobol_normals
from ..gradients import Adjoint, ForwardSensitivities, Path, Simulations, choose_path
from ..parameters import Point
from ..population import Population
from ..study import Study
from .simulated import Simulated
from .stencil import first_stencil

FINAL_DRAWS = 1024  # of a large group, where an estimate is finished or judged
SCRAMBLES = 8  # of those draws; their disagreement is the error of simulation
_FEWEST = 16  # simulations for one group
_LOOSEST = 1e-4  # the rtol beyond which no slack is taken


class DrawSize(NamedTuple):
    """The simulations of a large group, and of a small one."""

    n: int
    fewest: int

    def portion(self, fraction: float) -> int:
        return max(int(self.n * fraction), min(self.n, self.fewest))


class Problem(Study):
    """`start` holds the fixed values too. `gradient` is the user's path, and `options` the solver's.

    `abrupt` has the places of the unconstrained parameters that need differences: see `stencil`.
    """

    def __init__(
        self,
        model: Population,
        data: Data,
        start: Point,
        device: torch.device,
        gradient: str,
        options: Options,
    ) -> None:
        super().__init__(model, data, start.theta, model.space.active, device)
        self.start, self.gradient, self.options = start, gradient, options
        self._picks: dict[DrawSize, list[np.ndarray]] = {}
        causes = {place: why for each in self.simulators for place, why in each.abrupt.items()}
        self.abrupt = model.space.moving(causes)
        if model.space.weights[self.abrupt].any():
            raise ValueError(
                f"The model switches abruptly as a network's weights move, through {[*causes.values()][0]}. "
                "So many weights need a gradient: use a smooth law, such as draw.normal, in its place."
            )

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_picks": {}}

    def on(self, data: Data) -> Problem:
        """The same problem for a part of the data."""
        if data is self.data:
            return self
        return Problem(self.model, data, self.start, self.device, self.gradient, self.options)

    def thinned(self, rng: np.random.Generator) -> Problem:
        """The same problem for a random part of large data, which is enough to search on."""
        return self.on(thinned(self.data, self.groups, rng))

    def near(self, point: Point) -> Problem:
        """The same problem, with an SDE's noise resolved for parameters near `point`."""
        simulators = [simulator.near(point.theta) for simulator in self.simulators]
        if all(new is old for new, old in zip(simulators, self.simulators, strict=True)):
            return self
        problem = copy.copy(self)
        problem.simulators = simulators
        return problem

    def tightened(self) -> Problem:
        """The same problem, solved much more accurately."""
        problem = copy.copy(self)
        problem.options = self.options.tightened()
        return problem

    def path(self, with_metric: bool) -> Path:
        """The cheapest way to the gradient, or to the metric too, that the user allows."""
        if self.abrupt.size:  # differences complete a Jacobian, but not products with one
            return ForwardSensitivities
        values = max(each.times.shape[1] for each in self.design_sets) * len(self.data.outputs)
        metric_of = values if with_metric else None
        return choose_path(self.gradient, self.simulators[0], self.start.size, metric_of)

    def jacobian_path(self) -> Path:
        """The cheapest way to the whole Jacobian."""
        path = self.path(with_metric=True)
        return ForwardSensitivities if path is Adjoint else path

    def signature(self, point: Point) -> np.ndarray:
        """A few numbers that change if the model's functions do."""
        return self.simulators[0].signature(point.theta)

    def classes(self, point: Point) -> list[np.ndarray]:
        """As `engine.Simulator` describes them."""
        return self.simulators[0].classes(point.theta)

    def draw(
        self,
        n: int,
        rng: np.random.Generator,
        scrambles: int = 0,
        slack: float = 1.0,
        fewest: int = _FEWEST,
    ) -> Draws:
        """`n` simulations for a large group, down to the `fewest` for a small one.

        They come in Sobol `scrambles` or none, and are solved to `slack` times the tolerance.
        """
        normals = sobol_normals(rng, scrambles) if scrambles else random_normals(rng)
        size = DrawSize(n, fewest)
        pairs = zip(self.simulators, self.design_sets, strict=True)
        batches = [
            simulator.draw(size.portion(each.fraction), normals) for simulator, each in pairs
        ]
        if size not in self._picks:
            self._picks[size] = [_pick(groups, size, batches) for groups in self.groups]
        stencil = first_stencil(len(self.abrupt))
        draws = Draws(self, batches, self._picks[size], size, scrambles, self.options, stencil)
        return draws.slackened(slack)

    def final_draws(self, rng: np.random.Generator) -> Draws:
        return self.draw(FINAL_DRAWS, rng, SCRAMBLES)

    def replicate(self, point: Point, rng: np.random.Generator) -> list[PaddedGroups]:
        """A data set simulated at `point`, under the designs of the real one."""
        picks, counts = own_simulations(self.design_sets, self.groups)
        pairs = zip(self.simulators, counts, strict=True)
        batches = [simulator.draw(count, random_normals(rng)) for simulator, count in pairs]
        for groups, rows in zip(self.groups, picks, strict=True):
            rows += batches[groups.design_set].per_design * groups.design[:, None]
        draws = Draws(self, batches, picks, DrawSize(1, 1), 0, self.options, first_stencil(0))
        raw = draws.simulate(point).raw()
        return [groups._replace(rows=rows) for groups, rows in zip(self.groups, raw, strict=True)]

    def times_and_outputs(self, groups: PaddedGroups) -> tuple[np.ndarray, np.ndarray]:
        """Those of each of the (groups, columns)."""
        stop, output = np.divmod(groups.cells, len(self.data.outputs))
        return self.design_sets[groups.design_set].times[groups.design[:, None], stop], output


class Draws(NamedTuple):
    """A batch of random numbers for each set of designs, and the simulations that each group uses."""

    problem: Problem
    batches: list[Batch]
    picks: list[np.ndarray]  # for each `PaddedGroups`, (groups, simulations): rows of its batch
    size: DrawSize
    scrambles: int
    options: Options
    stencil: np.ndarray

    def simulate(self, point: Point, path: Path = Simulations) -> Simulated:
        pairs = zip(self.problem.simulators, self.batches, strict=True)
        solved = [path(simulator, batch, point, self.options) for simulator, batch in pairs]
        return Simulated(self, point, path, solved)

    def slackened(self, slack: float) -> Draws:
        """The same random numbers, to be solved to `slack` times the tolerance."""
        rtol = min(slack * self.options.rtol, max(self.options.rtol, _LOOSEST))
        return self._replace(options=self.options._replace(rtol=rtol))

    def tightened(self) -> Draws:
        """The same random numbers, to be solved much more accurately."""
        return self._replace(options=self.options.tightened())


def _pick(groups: PaddedGroups, size: DrawSize, batches: list[Batch]) -> np.ndarray:
    """Consecutive simulations of each group's design. They wrap round if its groups need more."""
    count, available = size.portion(groups.fraction), batches[groups.design_set].per_design
    first = (groups.offset * count / groups.fraction).astype(int) // count * count
    return (first[:, None] + np.arange(count)) % available + available * groups.design[:, None]
