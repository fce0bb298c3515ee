"""The user's functions for one individual, in the one form in which the engine calls them."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .draws import Draw, Numbers, checked, tensor
from .errors import unknown
from .parameters import Space


class Names:
    """The ``p`` argument: parameters, covariates and effects, by attribute or by key."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self.__dict__.update(values)

    def keys(self) -> Iterable[str]:
        """With this, ``{**p, "k": 2}`` works."""
        return vars(self).keys()

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(unknown(name, self.__dict__, "parameter, effect or covariate"))


class Route(NamedTuple):
    """The way by which doses enter the `state` with this index, counted from 0.

    A dose arrives `lag` after its time, and only its `fraction` does. It runs in over the `duration`
    if its RATE is -2, or if the data have no rates. All three may be parameters or effects.
    """

    state: int
    lag: Numbers = 0.0
    fraction: Numbers = 1.0
    duration: Numbers | None = None


def as_dict(params: Mapping[str, object] | Names | None) -> Mapping[str, object]:
    return vars(params) if isinstance(params, Names) else params or {}


def vector(value: Any, what: str, size: int | None = None) -> Tensor:
    """What a user's function returned, as one flat tensor."""
    parts = value if isinstance(value, tuple | list) else [value]
    if not parts or any(part is None for part in parts):
        raise ValueError(f"{what} must be a tensor, a number or a tuple of them, not {value!r}.")
    flat = torch.cat([tensor(part).reshape(-1) for part in parts])
    if size is not None and len(flat) != size:
        raise ValueError(f"{what} has {len(flat)} values, but `initial` gives {size} states.")
    return flat


@dataclass(eq=False)
class Equations:
    """The functions of a model, and the layout of its parameters. It is an `engine.interface.Equations`."""

    space: Space
    rhs: Callable[..., object]
    initial: Callable[..., object]
    effects: Callable[..., object] | None
    observe: Callable[..., object] | None
    jumps: Callable[..., Iterable[object]] | None
    diffusion: Callable[..., object] | None
    dosing: Callable[..., Any] | None
    t0: float
    networks: dict[str, torch.nn.Module] = field(default_factory=dict)

    @property
    def sources(self) -> list[object]:
        functions = self.rhs, self.initial, self.effects, self.observe, self.jumps, self.diffusion
        return [*functions, self.dosing, *self.space.networks.values()]

    @property
    def size(self) -> int:
        return self.space.size

    @property
    def weights(self) -> int:
        return int(self.space.weights.sum())

    @property
    def has_jumps_or_noise(self) -> bool:
        return bool(self.jumps or self.diffusion or self.dosing)

    @property
    def has_routes(self) -> bool:
        return self.dosing is not None

    def new_draw(self, source: Callable[[int], Tensor], varies: Callable[[object], bool]) -> Draw:
        return Draw(source, varies)

    def on(self, device: torch.device) -> Equations:
        """With copies of the networks. A call swaps their weights, which other threads would see."""
        copies = copy.deepcopy(self.space.networks)
        return replace(self, networks={k: net.to(device).double() for k, net in copies.items()})

    def parameters(self, theta: Tensor) -> dict[str, object]:
        values: dict[str, object] = {}
        weights: dict[str, dict[str, Tensor]] = {name: {} for name in self.space.networks}
        for entry in self.space.entries:
            value = theta[entry.values].reshape(entry.shape)
            (weights[entry.name] if entry.weight else values)[entry.weight or entry.name] = value
        for name, network in self.networks.items():
            values[name] = partial(_call_network, network, weights[name])
        return values

    def individual(self, known: Mapping[str, object], draw: object) -> Names:
        drawn = self.effects(Names(known), draw) if self.effects else {}
        if not isinstance(drawn, Mapping):
            raise ValueError(f"it must return a dict, not {type(drawn).__name__}.")
        return Names({**known, **{name: tensor(value) for name, value in drawn.items()}})

    def values(self, p: object) -> dict[str, Tensor]:
        return {name: value for name, value in vars(p).items() if isinstance(value, Tensor)}

    def updated(self, p: object, values: Mapping[str, Tensor]) -> Names:
        return Names({**vars(p), **values})

    def routes(self, p: object, states: int) -> list[tuple[int, Tensor] | None]:
        routes = self.dosing(p) if self.dosing else []
        routes = [routes] if isinstance(routes, Route) else routes
        if not isinstance(routes, tuple | list) or not all(
            isinstance(r, Route | None) for r in routes
        ):
            raise ValueError("it must return a list of md.Route, one for each CMT.")
        return [route and _checked_route(route, states) for route in routes]

    def start(self, p: object, draw: Any) -> Tensor:
        return checked(vector(self.initial(p, draw), "the initial state"), draw)

    def rate(self, t: Tensor, x: Tensor, p: object) -> Tensor:
        return vector(self.rhs(t.clone(), x.clone(), p), "dx/dt", len(x))

    def noise(self, t: Tensor, x: Tensor, p: object) -> Tensor:
        if not self.diffusion:
            return torch.zeros_like(x)
        g = self.diffusion(t.clone(), x.clone(), p)
        return _matrix(g, len(x)) if _is_matrix(g, len(x)) else vector(g, "the noise", len(x))

    def measure(self, t: Tensor, x: Tensor, p: object, draw: Any) -> Tensor:
        seen = self.observe(t.clone(), x.clone(), p, draw) if self.observe else x
        return checked(vector(seen, "the observation"), draw)

    def events(self, p: object, x: Tensor) -> list[Tensor]:
        """Each jump as its time followed by its change of the state `x`."""
        events: list[Any] = list(self.jumps(p)) if self.jumps else []
        if not all(isinstance(event, tuple | list) and len(event) == 2 for event in events):
            raise ValueError("it must return a list of (time, change of state) pairs.")
        found = []
        for time, change in events:
            change = change(x.clone()) if callable(change) else change
            found.append(torch.cat([tensor(time).reshape(1), vector(change, "a change", len(x))]))
        return found


def _checked_route(route: Route, states: int) -> tuple[int, Tensor]:
    state, *numbers = route if route.duration is not None else route[:-1]
    if not (isinstance(state, Integral) and 0 <= int(state) < states):
        raise ValueError(f"a route's state is an index from 0 to {states - 1}, not {state!r}.")
    values = vector(numbers, "a route's lag, fraction or duration")
    if len(values) != len(numbers):
        raise ValueError("a route's lag, fraction and duration are single numbers.")
    return int(state), values


def _is_matrix(g: Any, states: int) -> bool:
    """Whether a diffusion has a row for each state, as a 2-D array or as a list of rows."""
    if not isinstance(g, tuple | list):
        return getattr(g, "ndim", 0) == 2 and len(g) == states
    rows = (isinstance(row, tuple | list) or math.prod(getattr(row, "shape", ())) > 1 for row in g)
    return len(g) == states and all(rows)


def _matrix(g: Any, states: int) -> Tensor:
    rows = [vector(g[i], "a row of the noise") for i in range(states)]
    if len(lengths := sorted({len(row) for row in rows})) > 1:
        raise ValueError(f"each row needs one entry for each noise, but they have {lengths}.")
    return torch.stack(rows)


def _call_network(
    network: torch.nn.Module, weights: dict, *args: object, **kwargs: object
) -> object:
    return torch.func.functional_call(network, weights, args, kwargs)
