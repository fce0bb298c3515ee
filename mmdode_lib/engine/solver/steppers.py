"""One step of each method, as nodes. A step of length zero changes nothing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...errors import TooLarge
from ..compiler.autodiff import jacobian, tangents
from ..compiler.graph import Node

Field = Callable[[Node, Sequence[Node]], list[Node]]
MAX_FACTOR_OPERATIONS = 20_000

# Tsitouras (2011), Computers & Mathematics with Applications 62:770. The last row is the step.
_TSIT5 = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
     -0.028269050394068383),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774),
)  # fmt: skip
_TSIT5_ERROR = (
    -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 1 / 66,
)  # fmt: skip

# Hairer and Wanner (1996), Solving Ordinary Differential Equations II, section VI.4.
# Each stage has its time, its share of ∂f/∂t, and its rows of a and c.
_GAMMA = 0.25
_LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_RODAS4 = (
    (0.0, 0.25, (), ()),
    (0.386, -0.1043, (1.544,), (-5.6688,)),
    (0.21, 0.1035, (0.9466785280815826, 0.2557011698983284),
     (-2.430093356833875, -0.2063599157091915)),
    (0.63, -0.0362, (3.314825187068521, 2.896124015972201, 0.9986419139977817),
     (-0.1073529058151375, -9.594562251023355, -20.47028614809616)),
    (1.0, 0.0, _LAST,
     (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160)),
    (1.0, 0.0, (*_LAST, 1.0),
     (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
      -6.058818238834054)),
)  # fmt: skip
# Its dense output is x + s Δ + s (1 − s)(b₀ + s b₁) for s from 0 to 1. These rows give b₀ and b₁.
_RODAS4_DENSE = (
    (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823,
     1.025137723295662),
    (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386,
     -6.594389125716872),
)  # fmt: skip


class Step(NamedTuple):
    """The new `state`, its estimated `error`, and h · dx/dt at both ends of the step."""

    state: list[Node]
    error: list[Node]
    start_slope: list[Node]
    end_slope: list[Node]
    stiffness: Callable[[list[Node]], Node]  # h · spectral radius, given a weight for each state


def _combine(x: Sequence[Any], weights: Sequence[float], rows: list[list[Any]]) -> list[Any]:
    pairs = list(zip(weights, rows, strict=True))
    return [sum((weight * row[i] for weight, row in pairs), first) for i, first in enumerate(x)]


def tsit5_stages(
    field: Callable[..., list], t: Any, h: Any, x: list, rates: list
) -> tuple[list[list], list[list]]:
    """Tsitouras's seven points, of which the last is the new state, and h · f at the first six.

    `rates` is f at `x`. This is plain arithmetic, which serves nodes and tensors alike.
    """
    points, changes = [x], [[h * f for f in rates]]
    for row in _TSIT5[:-1]:
        points.append(_combine(x, row, changes))
        changes.append([h * f for f in field(t + round(sum(row), 14) * h, points[-1])])
    return [*points, _combine(x, _TSIT5[-1], changes)], changes


def tsit5_error(changes: list[list]) -> list:
    """The difference between the orders 5 and 4, from h · f at all seven points."""
    return _combine([0.0] * len(changes[0]), _TSIT5_ERROR, changes)


def explicit(field: Field, t: Node, h: Node, x: list[Node]) -> Step:
    """Tsitouras's Runge–Kutta pair of orders 5 and 4."""
    graph = t.graph
    points, changes = tsit5_stages(field, t, h, x, field(t, x))
    changes.append([h * f for f in field(t + h, points[-1])])

    def stiffness(weights: list[Node]) -> Node:
        # The last two stages are taken at the same time, so they differ only through the state.
        rise, run = (
            graph.total(abs(b - a) * w for a, b, w in zip(*rows[-2:], weights, strict=True))
            for rows in (changes, points)
        )
        return rise / (run + 1e-300)

    return Step(points[-1], tsit5_error(changes), changes[0], changes[-1], stiffness)


def implicit(field: Field, t: Node, h: Node, x: list[Node]) -> Step:
    """Rodas4, a stiffly accurate Rosenbrock pair of orders 4 and 3, on the sparse Jacobian."""
    graph = t.graph
    slopes, drift = jacobian(field(t, x), x), tangents(field(t, x), {t: h})
    matrix = [{j: (-_GAMMA * h) * slope for j, slope in row.items()} for row in slopes]
    for i, row in enumerate(matrix):
        row[i] = row.get(i, graph.zero) + 1
    solve = _factor(matrix)
    stages: list[list[Node]] = []
    for time, share, a, c in _RODAS4:
        point = _combine(x, a, stages)
        rates = _combine(field(t + time * h, point), [share], [drift])
        right = _combine([(_GAMMA * h) * f for f in rates], [_GAMMA * v for v in c], stages)
        stages.append(solve(right))

    def stiffness(weights: list[Node]) -> Node:
        # Products of opposite entries do not depend on the units of the states.
        loops = (s * slopes[j].get(i, 0.0) for i, row in enumerate(slopes) for j, s in row.items())
        return h * graph.total(map(abs, loops)).then("sqrt")

    # On a stiff problem h · f magnifies the least error, so the slopes are the dense output's.
    change = _combine(stages[-1], [*_LAST, 1.0], stages[:-1])
    first, second = (_combine([graph.zero] * len(x), row, stages[:-1]) for row in _RODAS4_DENSE)
    slopes_at_ends = _combine(change, [1.0], [first]), _combine(change, [-1, -1], [first, second])
    return Step(_combine(point, [1.0], stages[-1:]), stages[-1], *slopes_at_ends, stiffness)


def _factor(matrix: list[dict[int, Node]]) -> Callable[[list[Node]], list[Node]]:
    """Gaussian elimination on the diagonal, sparsest row first. A bad pivot fails the step."""
    left, pivots, operations = set(range(len(matrix))), [], 0
    while left:
        k = min(left, key=lambda i: (len(matrix[i]), i))
        left.remove(k)
        inverse = 1 / matrix[k].pop(k)
        factors = {i: matrix[i].pop(k) * inverse for i in sorted(left) if k in matrix[i]}
        operations += len(factors) * len(matrix[k])
        if operations > MAX_FACTOR_OPERATIONS:
            raise TooLarge("The Jacobian is too large and dense for the implicit method.")
        for i, factor in factors.items():
            for j, entry in matrix[k].items():
                matrix[i][j] = matrix[i].get(j, entry.graph.zero) - factor * entry
        pivots.append((k, inverse, factors))

    def solve(b: list[Node]) -> list[Node]:
        for k, _, factors in pivots:
            for i, factor in factors.items():
                b[i] -= factor * b[k]
        for k, inverse, _ in reversed(pivots):
            for j, entry in matrix[k].items():
                b[k] -= entry * b[j]
            b[k] *= inverse
        return b

    return solve
