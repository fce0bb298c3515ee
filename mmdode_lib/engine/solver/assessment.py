"""All that step control asks about one step, as nodes. Both routes compile the same ones."""

from collections.abc import Sequence

from ..compiler.graph import Node
from ..compiler.instructions import LANES
from ..compiler.program import Place
from .control import CONTROLS, END
from .dependence import Dependence
from .steppers import Step
from .switches import Switches
from .tolerances import Tolerances, largest


def control_places(pointer: int, states: int) -> dict[str, Place]:
    """The rows of `control`, and after them each state's peak and absolute tolerance."""
    places = {name: Place(pointer, row) for row, name in enumerate(CONTROLS)}
    first = END // LANES
    return places | {"peak": Place(pointer, first), "atol": Place(pointer, first + states)}


class Assessment:
    """The rows that ``control.judge`` reads after a `step`, by name."""

    def __init__(self, dependence: Dependence, observed: Sequence[Node], step: Step) -> None:
        self._dependence, self._step = dependence, step
        self._tolerances = Tolerances(dependence, observed, step)

    def of_state(self) -> dict[str, Sequence[Node]]:
        step, tolerances = self._step, self._tolerances
        switches = Switches(self._dependence, step)
        weights = [1 / allowed for allowed in tolerances.allowed]
        ratios = [
            abs(error) * weight + (new - new)  # NaN if the new state is not finite
            for error, weight, new in zip(step.error, weights, step.state, strict=True)
        ]
        return {
            "ratio": [largest([*ratios, switches.error_ratio()])],
            "cut": [switches.cut()],
            "stiffness": [step.stiffness(weights)],
            "peak": tolerances.peaks,
            "again": [tolerances.needs_depots],
        }

    def of_sensitivity(
        self, before: Sequence[Node], after: Sequence[Node], errors: Sequence[Node]
    ) -> dict[str, Sequence[Node]]:
        """For one direction. The row keeps the worst ratio over all of them."""
        ratios = self._tolerances.sensitivity_ratios(before, after, errors)
        return {"worst": [largest([*ratios, self._dependence.graph.leaf("worst")])]}
