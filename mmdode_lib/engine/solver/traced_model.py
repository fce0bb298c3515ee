"""Trace a model's functions into one graph."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import chain

import numpy as np
import torch

from ..compiler.autodiff import mark_unbounded
from ..compiler.graph import Node, ancestors, evaluate, named
from ..compiler.smoothness import discontinuities
from ..compiler.trace import Tracer
from ..interface import CLOCK_ORIGIN, CovariateLayout, Equations
from .abrupt import abrupt_parameters
from .agenda import COVARIATES
from .classes import Classes
from .control import MAX_FORCED_STEPS, MAX_STEPS
from .schedule import Schedule, TracedRoute
from .white_noise import Column, with_white_noise

_MOST_WEIGHTS = 1500  # beyond this, PyTorch's matrix products beat scalar code
_FEWEST_FORCED_STEPS = 32  # so that a polynomial in t, which has no switch, is sampled all along
_HINTS = {
    "float.*double|double.*float": ". Models run in float64, so call .double() on a tensor from outside.",
    "bitwise_xor": ". A power is written x**2.",
    "positional argument": ". The forms are rhs(t, x, p), initial(p, draw), effects(p, draw), "
    "observe(t, x, p, draw), jumps(p), change(x) for a jump, dosing(p) and diffusion(t, x, p).",
    "boolean tensor": ". A class is a number, so write torch.where(c > 0, a, b).",
    "used as indices": ". To pick a class's value, write draw.choice(values, weights).",
    "__round__": ". Write torch.round(10 * x) / 10 for one decimal.",
    "attribute name must be": ". Read `p` by name, as p.k.",
    "the noise has": " Give one number for each state, or a matrix (states, noises).",
}


class TracedModel:
    """A model as nodes, over the leaves theta, given (covariates), u, e and w (draws), t and x.

    Its `field` is the ODE that is solved, which for an SDE comes from `white_noise`. The user's
    own `states` come first, and then those that the `schedule` adds.
    """

    values: list[Node]  # an individual's parameters, covariates and effects
    effects: dict[str, Node]
    start: list[Node]
    observed: list[Node]
    jumps: list[list[Node]]  # each as its time, then its change, which may read the state
    routes: list[TracedRoute | None] | None
    classes: list[Classes]

    def __init__(self, equations: Equations, theta: torch.Tensor, layout: CovariateLayout) -> None:
        self.layout, self.device = layout, theta.device
        with torch.inference_mode(False):
            self.equations = equations.on(self.device)
        tracer = Tracer()
        if equations.weights > _MOST_WEIGHTS and not equations.has_jumps_or_noise:
            tracer.obstacle = f"its networks have over {_MOST_WEIGHTS:,} weights"
        with tracer.recording(self.device):
            drift, noise, columns = self._trace(tracer, theta)
        self.graph, self.obstacle, self.assigns = tracer.graph, tracer.obstacle, tracer.assigns
        self.schedule = Schedule(self.graph, layout, equations.t0)
        self.schedule.add_events(self.routes, self.start, drift)
        added = [self.graph.zero] * (len(self.start) - self.states)
        self.jumps = [jump + added for jump in self.jumps]
        t, x = self.graph.leaf("t"), self.graph.leaves("x", len(self.start))
        if any(discontinuities(drift + noise, [t], may_wrap=True)):
            raise ValueError(
                "`rhs` or `diffusion` switches abruptly at a value of t, which has no derivative in "
                "that time. Make the switch a state with rate 0, and change it in `jumps`."
            )
        forced = t in ancestors(drift + noise)
        self.fewest_steps = _FEWEST_FORCED_STEPS if forced else 1
        self.most_steps = MAX_FORCED_STEPS if forced else MAX_STEPS

        self.as_written = [*self.start, *drift, *noise, *self.observed, *chain(*self.jumps)]
        self.as_written += [n for route in self.routes or () if route for n in route[1:] if n]
        self.jumps = self.schedule.absorb(self.jumps)
        self.events = self.jumps + [template.jump for template in self.schedule.templates]
        self.wiener = len(columns)
        self.has_root_noise = any(node.op == "sqrt" for node in ancestors(noise))
        self.field = mark_unbounded(with_white_noise(drift, columns), [t, *x])
        self.observed = mark_unbounded(self.observed, [t, *x])
        self._as_solved = [*self.start, *self.field, *self.observed, *chain(*self.events)]
        used = named(ancestors(self._as_solved + list(self.effects.values())), "given")
        reads_list = any(leaf.value[1] >= len(layout.covariates) for leaf in used)
        self.uses_doses = reads_list or self.schedule.gives_doses
        self.given = layout.size if reads_list or self.obstacle else len(layout.covariates)

    def _trace(
        self, tracer: Tracer, theta: torch.Tensor
    ) -> tuple[list[Node], list[Node], list[Column]]:
        """Call each function once. Sets the lists above, and returns f, g as written, and its columns."""
        equations = self.equations

        def source(name: str) -> Callable[[int], torch.Tensor]:
            return lambda count: tracer.input(name, torch.full((count,), 0.3, dtype=torch.float64))

        self.once, self.each_time = (equations.new_draw(source(s), tracer.reaches) for s in "ue")
        parameters = equations.parameters(tracer.input("theta", theta))
        covariates = self.layout.named(source("given")(self.layout.size))
        if clash := parameters.keys() & covariates.keys():
            raise ValueError(f"{clash.pop()!r} is both a parameter and a covariate.")
        known = parameters | covariates
        with _inside("effects"):
            first = equations.individual(known, self.once)
            values = equations.values(first)
            self.values = [node for value in values.values() for node in tracer.nodes(value)]
        self.effects = _entries(tracer, {k: v for k, v in values.items() if v is not known.get(k)})

        def with_changes(current: torch.Tensor) -> object:
            pairs = zip(self.layout.changing, current, strict=True)
            return equations.updated(first, {k: v for k, v in pairs if values[k] is known[k]})

        with _inside("initial"):
            start = equations.start(first, self.once)
            self.start, self.states = tracer.nodes(start), len(start)
        t, x = source("t")(1)[0], tracer.input("x", start)
        changing = [self.layout.covariates.index(name) for name in self.layout.changing]
        self.start += [tracer.graph.leaf("given", row) for row in changing]
        p = with_changes(source("x")(len(changing))) if changing else first
        if CLOCK_ORIGIN in self.layout.changing:
            t = t - equations.values(p)[CLOCK_ORIGIN]
        with _inside("rhs"):
            drift = tracer.nodes(equations.rate(t, x, p)) + [tracer.graph.zero] * len(changing)
        with _inside("diffusion"):
            g = equations.noise(t, x, p)
            noise = tracer.nodes(g)
        with _inside("observe"):
            self.observed = tracer.nodes(equations.measure(t, x, p, self.each_time))
        with _inside("jumps"):
            self.jumps = [tracer.nodes(event) for event in equations.events(first, x)]
        self.routes = None
        if equations.has_routes:
            at_dose = with_changes(source("record")(COVARIATES + len(changing))[COVARIATES:])
            with _inside("dosing"):
                self.routes = [
                    route and TracedRoute(route[0], *tracer.nodes(route[1]))
                    for route in equations.routes(at_dose, self.states)
                ]
        drawn = self.once.classes + self.each_time.classes
        self.classes = [Classes(*map(tracer.nodes, each)) for each in drawn]
        return drift, noise, _columns(noise, g.shape)

    def structure(self) -> tuple:
        """Equal for two traces that compile to the same code."""
        order = ancestors(self._as_solved)
        return (
            tuple((n.index, n.op, n.value, *[a.index for a in n.args]) for n in order),
            tuple(n.index for n in self._as_solved + self.values),
            (len(self.start), len(self.observed), self.once.count, self.each_time.count),
            tuple(template.cleared for template in self.schedule.templates),
            (self.fewest_steps, self.equations.size, self.equations.t0, self.layout),
        )

    def sample(self, theta: np.ndarray, covariates: np.ndarray, t: float) -> np.ndarray:
        """What the model's functions give at one fixed state and draw; NaN where unknown."""
        order = ancestors(self.as_written)
        tables = {"theta": theta, "given": covariates, "t": np.array([t])}
        known = {
            leaf: 0.6 + 0.3 * np.cos(leaf.value[1])
            for leaf in named(order, "x", "u", "e", "record")
        }
        known |= {leaf: tables[leaf.value[0]][leaf.value[1]] for leaf in named(order, *tables)}
        values = evaluate(order, known)
        return np.array([values[node] for node in self.as_written])

    @cached_property
    def abrupt(self) -> dict[int, str]:
        return abrupt_parameters(self)


def _entries(tracer: Tracer, tensors: dict[str, torch.Tensor]) -> dict[str, Node]:
    """Each number of the `tensors`, under a name such as k or k[1]."""
    return {
        name + (str(list(index)) if index else ""): node
        for name, value in tensors.items()
        for index, node in zip(np.ndindex(value.shape), tracer.nodes(value), strict=True)
    }


def _columns(noise: list[Node], shape: tuple[int, ...]) -> list[Column]:
    """Those that are not 0, of a diffusion that is given as a matrix or as its diagonal."""
    if len(shape) == 1:
        found = [{i: entry} for i, entry in enumerate(noise)]
    else:
        found = [dict(enumerate(noise[k :: shape[1]])) for k in range(shape[1])]
    found = [{i: g for i, g in column.items() if g is not g.graph.zero} for column in found]
    return [column for column in found if column]


@contextmanager
def _inside(function: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, AttributeError, IndexError, TypeError, RuntimeError) as error:
        hints = (
            hint for sign, hint in _HINTS.items() if re.search(sign, str(error), re.IGNORECASE)
        )
        raise ValueError(f"In `{function}`: {error}{next(hints, '')}") from error
