"""The user's functions for one individual, in the one form in which the engine calls them."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .draws import Draw, tensor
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
    t0: float
    networks: dict[str, torch.nn.Module] = field(default_factory=dict)

    @property
    def sources(self) -> list[object]:
        functions = self.rhs, self.initial, self.effects, self.observe, self.jumps, self.diffusion
        return [*functions, *self.space.networks.values()]

    @property
    def size(self) -> int:
        return self.space.size

    @property
    def weights(self) -> int:
        return int(self.space.weights.sum())

    @property
    def has_jumps_or_noise(self) -> bool:
        return bool(self.jumps or self.diffusion)

    def new_draw(self, source: Callable[[int], Tensor]) -> Draw:
        return Draw(source)

    def on(self, device: torch.device) -> "Equations":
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

    def values(self, p: object) -> list[Tensor]:
        return [value for value in vars(p).values() if isinstance(value, Tensor)]

    def start(self, p: object, draw: object) -> Tensor:
        return vector(self.initial(p, draw), "the initial state")

    def rate(self, t: Tensor, x: Tensor, p: object) -> Tensor:
        return vector(self.rhs(t.clone(), x.clone(), p), "dx/dt", len(x))

    def noise(self, t: Tensor, x: Tensor, p: object) -> Tensor:
        if not self.diffusion:
            return torch.zeros_like(x)
        return vector(self.diffusion(t.clone(), x.clone(), p), "the noise", len(x))

    def measure(self, t: Tensor, x: Tensor, p: object, draw: object) -> Tensor:
        seen = self.observe(t.clone(), x.clone(), p, draw) if self.observe else x
        return vector(seen, "the observation")

    def events(self, p: object, states: int) -> list[Tensor]:
        """Each jump as its time followed by its change of state."""
        events: list[Any] = list(self.jumps(p)) if self.jumps else []
        if not all(isinstance(event, tuple | list) and len(event) == 2 for event in events):
            raise ValueError("it must return a list of (time, change of state) pairs.")
        return [torch.cat([tensor(t).reshape(1), vector(c, "a change", states)]) for t, c in events]


def _call_network(
    network: torch.nn.Module, weights: dict, *args: object, **kwargs: object
) -> object:
    return torch.func.functional_call(network, weights, args, kwargs)
