"""Trace a model's functions into one graph."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from ..compiler.autodiff import mark_unbounded, tangents
from ..compiler.graph import Node, ancestors, evaluate, named
from ..compiler.smoothness import is_continuous
from ..compiler.trace import Tracer
from ..interface import CovariateLayout, Equations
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


class TracedModel:
    """A model as nodes, over the leaves theta, given (covariates), u, e and w (draws), t and x.

    An SDE becomes the ODE x′ = f − g ∂g/2 + g (w₁ + √5 s w₂)/√h on each piece of length h, along
    which s falls from 1 to −1. It tends to Itô's solution as h shrinks (Wong and Zakai, 1965). The
    slope √5 gives the integral of the noise the mean square, over the piece, that a Brownian path
    has. That makes the error of a mean O(h²) for one process or additive noise, instead of O(h).
    """

    values: list[Node]  # an individual's parameters, covariates and effects
    start: list[Node]
    observed: list[Node]
    jumps: list[list[Node]]  # each as its time, then its change of state

    def __init__(self, equations: Equations, theta: torch.Tensor, layout: CovariateLayout) -> None:
        self.layout, self.device = layout, theta.device
        with torch.inference_mode(False):
            self.equations = equations.on(self.device)
        tracer = Tracer()
        if equations.weights > _MOST_WEIGHTS and not equations.has_jumps_or_noise:
            tracer.obstacle = f"its networks have over {_MOST_WEIGHTS:,} weights"
        with tracer.recording(self.device):
            drift, noise = self._trace(tracer, theta)
        self.graph, self.obstacle, self.assigns = tracer.graph, tracer.obstacle, tracer.assigns
        t, x = self.graph.leaf("t"), self.graph.leaves("x", len(self.start))
        if not is_continuous(drift + noise, [t], may_wrap=True):
            raise ValueError(
                "`rhs` or `diffusion` switches abruptly at a value of t, which has no derivative in "
                "that time. Make the switch a state with rate 0, and change it in `jumps`."
            )
        forced = t in ancestors(drift + noise)
        self.fewest_steps = _FEWEST_FORCED_STEPS if forced else 1
        self.most_steps = MAX_FORCED_STEPS if forced else MAX_STEPS

        jumps = sum(self.jumps, [])
        self._as_written = [*self.start, *drift, *noise, *self.observed, *jumps]
        self.wiener = sum(g is not self.graph.zero for g in noise)
        self.field = mark_unbounded(self._with_noise(drift, noise), [t, *x])
        self.observed = mark_unbounded(self.observed, [t, *x])
        self._as_solved = [*self.start, *self.field, *self.observed, *jumps]
        used = named(ancestors(self._as_solved), "given")
        self.uses_doses = any(leaf.value[1] >= len(layout.covariates) for leaf in used)

    def _trace(self, tracer: Tracer, theta: torch.Tensor) -> tuple[list[Node], list[Node]]:
        """Call each function once. Sets the lists of nodes above, and returns f and g."""
        equations = self.equations

        def source(name: str) -> Callable[[int], torch.Tensor]:
            return lambda count: tracer.input(name, torch.full((count,), 0.3, dtype=torch.float64))

        self.once, self.each_time = equations.new_draw(source("u")), equations.new_draw(source("e"))
        parameters = equations.parameters(tracer.input("theta", theta))
        covariates = self.layout.named(source("given")(self.layout.size))
        if clash := parameters.keys() & covariates.keys():
            raise ValueError(f"{clash.pop()!r} is both a parameter and a covariate.")
        with _inside("effects"):
            p = equations.individual(parameters | covariates, self.once)
            self.values = [node for value in equations.values(p) for node in tracer.nodes(value)]
        with _inside("initial"):
            start = equations.start(p, self.once)
            self.start = tracer.nodes(start)
        t, x = source("t")(1)[0], tracer.input("x", start)
        with _inside("rhs"):
            drift = tracer.nodes(equations.rate(t, x, p))
        with _inside("diffusion"):
            noise = tracer.nodes(equations.noise(t, x, p))
        with _inside("observe"):
            self.observed = tracer.nodes(equations.measure(t, x, p, self.each_time))
        with _inside("jumps"):
            self.jumps = [tracer.nodes(event) for event in equations.events(p, len(x))]
        return drift, noise

    def _with_noise(self, drift: list[Node], noise: list[Node]) -> list[Node]:
        """The ODE that stands for the SDE on one piece, as in the class's formula."""
        graph, field = self.graph, list(drift)
        root = graph.leaf("root")  # 1/√h
        ramp = 2 * 5**0.5 * root * root * (graph.leaf("middle") - graph.leaf("t"))
        noisy = [i for i, g in enumerate(noise) if g is not graph.zero]
        for process, i in enumerate(noisy):
            (correction,) = tangents([noise[i]], {graph.leaf("x", i): noise[i]})
            level, slope = (root * graph.leaf("w", 2 * process + j) for j in (0, 1))
            field[i] += noise[i] * (level + ramp * slope) - 0.5 * correction
        return field

    def structure(self) -> tuple:
        """Equal for two traces that compile to the same code."""
        order = ancestors(self._as_solved)
        return (
            tuple((n.index, n.op, n.value, *[a.index for a in n.args]) for n in order),
            tuple(n.index for n in self._as_solved + self.values),
            (len(self.start), len(self.observed), self.once.count, self.each_time.count),
            (self.fewest_steps, self.equations.size, self.equations.t0, self.layout),
        )

    def sample(self, theta: np.ndarray, covariates: np.ndarray, t: float) -> np.ndarray:
        """What the model's functions give at one fixed state and draw; NaN where unknown."""
        order = ancestors(self._as_written)
        tables = {"theta": theta, "given": covariates, "t": np.array([t])}
        known = {leaf: 0.6 + 0.3 * np.cos(leaf.value[1]) for leaf in named(order, "x", "u", "e")}
        known |= {leaf: tables[leaf.value[0]][leaf.value[1]] for leaf in named(order, *tables)}
        values = evaluate(order, known)
        return np.array([values[node] for node in self._as_written])

    def differentiated(self, active: np.ndarray) -> list[Node]:
        """The leaves of the `active` parameters, if the model has a derivative in them."""
        leaves = [self.graph.leaf("theta", int(i)) for i in np.flatnonzero(active)]
        states = self.graph.leaves("x", len(self.start))
        if leaves and not is_continuous(self._as_written, leaves + states):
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
