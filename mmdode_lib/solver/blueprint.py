"""Trace a model's functions into one graph."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from ..compiler.autodiff import mark_unbounded, tangents
from ..compiler.graph import Node, ancestors, evaluate, named
from ..compiler.smoothness import is_continuous
from ..compiler.trace import Tracer
from ..draws import Draw
from ..individual import Equations, Names
from .control import MAX_FORCED_STEPS, MAX_STEPS

_MOST_WEIGHTS = 1500  # beyond this, PyTorch's matrix products beat scalar code
_FEWEST_FORCED_STEPS = 32  # so that a polynomial in t, which has no switch, is sampled all along
_HINTS = {
    "float.*double|double.*float": ". Models run in float64, so call .double() on a tensor from outside.",
    "bitwise_xor": ". A power is written x**2.",
    "positional argument": ". The forms are rhs(t, x, p), initial(p, draw), effects(p, draw), "
    "observe(t, x, p, draw), jumps(p) and diffusion(t, x, p).",
    "attribute name must be": ". Read `p` by name, as p.k.",
    "the noise has": " Give one number for each state: each has its own, independent noise.",
}


class Given(NamedTuple):
    """What is known of each individual: covariates by name, then `doses` (time, amount) pairs."""

    covariates: tuple[str, ...] = ()
    doses: int | None = None

    @property
    def size(self) -> int:
        return len(self.covariates) + 2 * (self.doses or 0)

    def named(self, row: torch.Tensor) -> dict[str, Any]:
        values: dict[str, Any] = {name: row[i] for i, name in enumerate(self.covariates)}
        if self.doses is not None:
            pairs = range(len(self.covariates), self.size, 2)
            values["doses"] = [(row[i], row[i + 1]) for i in pairs]
        return values


class Blueprint:
    """A model as nodes, over the leaves theta, given, u, e and w (draws), t and x.

    An SDE becomes the ODE x′ = f − g ∂g/2 + g (w₁ + √5 s w₂)/√h on each piece of length h, along
    which s falls from 1 to −1. It tends to Itô's solution as h shrinks (Wong and Zakai, 1965). The
    slope √5 gives the integral of the noise the mean square, over the piece, that a Brownian path
    has. That makes the error of a mean O(h²) for one process or additive noise, instead of O(h).
    """

    def __init__(self, equations: Equations, theta: torch.Tensor, given: Given) -> None:
        self.given, self.device = given, theta.device
        with torch.inference_mode(False):
            self.equations = equations = equations.on(self.device)
        tracer = Tracer()
        self.graph = tracer.graph

        def source(name: str) -> Callable[[int], torch.Tensor]:
            return lambda count: tracer.input(name, torch.full((count,), 0.3, dtype=torch.float64))

        self.once, self.each_time = Draw(source("u")), Draw(source("e"))
        large = equations.space.weights.sum() > _MOST_WEIGHTS
        if large and not (equations.jumps or equations.diffusion):
            tracer.obstacle = f"its networks have over {_MOST_WEIGHTS:,} weights"
        with tracer.recording(self.device):
            known = equations.parameters(tracer.input("theta", theta))
            facts = given.named(source("given")(given.size))
            if clash := known.keys() & facts.keys():
                raise ValueError(f"{clash.pop()!r} is both a parameter and a covariate.")
            with _inside("effects"):
                effects = equations.draw_effects(known | facts, self.once)
            p = Names(known | facts | effects)
            with _inside("initial"):
                start = equations.start(p, self.once)
                self.start = tracer.nodes(start)
            t, x = source("t")(1)[0], tracer.input("x", start)
            with _inside("rhs"):
                self.field = tracer.nodes(equations.rate(t, x, p))
            with _inside("diffusion"):
                noise = tracer.nodes(equations.noise(t, x, p))
            with _inside("observe"):
                self.observed = tracer.nodes(equations.measure(t, x, p, self.each_time))
            with _inside("jumps"):
                self.jumps = [tracer.nodes(event) for event in equations.events(p, len(x))]
        self.obstacle, self.assigns = tracer.obstacle, tracer.assigns
        self._varying = self.field + noise
        if not is_continuous(self._varying, [self.graph.leaf("t")], may_wrap=True):
            raise ValueError(
                "`rhs` or `diffusion` switches abruptly at a value of t, which has no derivative in "
                "that time. Make the switch a state with rate 0, and change it in `jumps`."
            )
        forced = self.graph.leaf("t") in ancestors(self._varying)
        self.fewest_steps = _FEWEST_FORCED_STEPS if forced else 1
        self.most_steps = MAX_FORCED_STEPS if forced else MAX_STEPS
        self.wiener, root = 0, self.graph.leaf("root")  # 1/√h
        ramp = 2 * 5**0.5 * root * root * (self.graph.leaf("middle") - self.graph.leaf("t"))
        for i, g in enumerate(noise):
            if g is not self.graph.zero:
                (correction,) = tangents([g], {self.graph.leaf("x", i): g})
                level, slope = (root * self.graph.leaf("w", 2 * self.wiener + j) for j in (0, 1))
                self.field[i] += g * (level + ramp * slope) - 0.5 * correction
                self.wiener += 1
        inputs = [self.graph.leaf("t"), *self.graph.leaves("x", len(self.start))]
        self.field, self.observed = (mark_unbounded(n, inputs) for n in (self.field, self.observed))
        self.outputs = [*self.start, *self.field, *self.observed, *sum(self.jumps, [])]
        used = named(ancestors(self.outputs), "given")
        self.uses_doses = any(leaf.value[1] >= len(given.covariates) for leaf in used)

    def signature(self) -> tuple:
        """Equal for two blueprints that compile to the same code."""
        order = ancestors(self.outputs)
        return (
            tuple((n.index, n.op, n.value, *[a.index for a in n.args]) for n in order),
            tuple(n.index for n in self.outputs),
            (len(self.start), len(self.observed), self.once.count, self.each_time.count),
            (self.fewest_steps, self.equations.space.size, self.equations.t0, self.given),
        )

    def sample(self, theta: np.ndarray, given: np.ndarray, t: float) -> np.ndarray:
        """What the model's functions give at one fixed state and draw; NaN where unknown."""
        outputs = [*self.start, *self._varying, *self.observed, *sum(self.jumps, [])]
        order = ancestors(outputs)
        tables: dict[str, Any] = {"theta": theta, "given": given, "t": [t]}
        known = {leaf: 0.6 + 0.3 * np.cos(leaf.value[1]) for leaf in named(order, "x", "u", "e")}
        known |= {leaf: tables[leaf.value[0]][leaf.value[1]] for leaf in named(order, *tables)}
        values = evaluate(order, known)
        return np.array([values[node] for node in outputs])

    def differentiated(self, active: np.ndarray) -> list[Node]:
        """The leaves of the `active` parameters, if the model has a derivative in them."""
        leaves = [self.graph.leaf("theta", int(i)) for i in np.flatnonzero(active)]
        parts = [*self.start, *self._varying, *self.observed, *sum(self.jumps, [])]
        if leaves and not is_continuous(parts, leaves + self.graph.leaves("x", len(self.start))):
            raise ValueError(
                "The model switches abruptly on a state or a fitted parameter (a comparison, "
                "floor or sign), and its gradient would miss the switch. Use torch.sigmoid for a "
                "smooth step, torch.clamp for a limit, or `jumps` for an event in time."
            )
        return leaves


@contextmanager
def _inside(function: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, AttributeError, IndexError, TypeError, RuntimeError) as error:
        hints = (
            hint for sign, hint in _HINTS.items() if re.search(sign, str(error), re.IGNORECASE)
        )
        raise ValueError(f"In `{function}`: {error}{next(hints, '')}") from error
