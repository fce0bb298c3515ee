"""A model under the designs of a data set: the same individuals, times, doses and covariates."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from .data import Data
from .data.groups import PaddedGroups, arrange, own_simulations, value_places
from .engine import Designs, Dose, Options, Simulator, random_normals

if TYPE_CHECKING:
    from .population import Population


class Study:
    """There is one of the `simulators` for each of the `design_sets`, which the `groups` refer to."""

    def __init__(
        self,
        model: Population,
        data: Data,
        theta: np.ndarray,
        active: np.ndarray,
        device: torch.device,
    ) -> None:
        self.model, self.data, self.device = model, data, device
        model.check_times(np.concatenate([data.time, data.doses[:, 1]]))
        self.design_sets, self.groups = arrange(data.in_sequence().from_start(model.t0))
        if model.is_costly:  # then the groups of one design share their simulations
            self.design_sets = [s._replace(fraction=min(s.fraction, 1)) for s in self.design_sets]
        self.simulators = [
            model.simulator(each.designs, theta, active, device, len(data))
            for each in self.design_sets
        ]
        self._check_model_reads_data()

    def _check_model_reads_data(self) -> None:
        for simulator in self.simulators:
            if simulator.outputs != len(self.data.outputs):
                raise ValueError(
                    f"The data have {len(self.data.outputs)} outputs, but the model has "
                    f"{simulator.outputs}. Choose what is measured with `observe`."
                )
        if self.model.has_dosing and not self.data.dose:
            raise ValueError(
                "The model has `dosing`, but the data have no doses. Name their column as `dose=` in "
                "Data.long, or call it AMT for Data.nonmem."
            )
        is_dosed = self.data.doses[:, 1 + Dose.AMOUNT].any()
        if is_dosed and not any(each.reads_doses for each in self.simulators):
            raise ValueError(
                "The data have doses, but the model never reads `p.doses`, and has no `dosing`."
            )

    def simulator_for(self, designs: Designs, theta: np.ndarray) -> Simulator:
        """For other `designs`, without derivatives."""
        none = np.zeros(len(theta), bool)
        return self.model.simulator(designs, theta, none, self.device, len(self.data))

    def design_of(self, individual: int, times: np.ndarray) -> Designs:
        """That individual's covariates and doses, with other `times`."""
        groups = next(each for each in self.groups if individual in each.members)
        design = groups.design[(groups.members == individual).any(1)]
        return (
            self.design_sets[groups.design_set]
            .designs.take(design)
            ._replace(times=times[None], lengths=None)
        )

    def simulate_values(
        self, theta: np.ndarray, options: Options, rng: np.random.Generator, copies: int = 1
    ) -> np.ndarray:
        """(copies, values): whole studies, in the order of the data's values that are not missing."""
        picks, counts = own_simulations(self.design_sets, self.groups)
        no_directions, solved = np.empty((0, len(theta))), []
        for simulator, count in zip(self.simulators, counts, strict=True):
            batch = simulator.draw(copies * count, random_normals(rng))
            y = simulator.jvp(theta, batch, no_directions, options)[0]
            by_design = y.reshape(len(batch.times), batch.per_design, -1)[:, : copies * count]
            solved.append(by_design.reshape(len(by_design), count, copies, -1))

        def of_groups(index: int, groups: PaddedGroups) -> np.ndarray:
            where = groups.design[:, None, None], picks[index][:, :, None]
            return solved[groups.design_set][*where, :, groups.cells[:, None]]

        return self.by_value(of_groups).T

    def by_value(self, function: Callable[[int, PaddedGroups], np.ndarray]) -> np.ndarray:
        """(values, …), from the `function`'s (groups, rows, columns, …) for each `PaddedGroups`."""
        first, places, parts = self.data.first_values(), [], []
        for index, groups in enumerate(self.groups):
            place, real = value_places(groups, first)
            found = function(index, groups)
            parts.append(np.broadcast_to(found, real.shape + found.shape[3:])[real])
            places.append(place[real])
        return np.concatenate(parts)[np.concatenate(places).argsort()]
