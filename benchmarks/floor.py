"""The time of the arithmetic that a gradient step cannot avoid, at the speed of the machine's BLAS."""

from functools import cache

import numpy as np
import torch

import mmdode_lib as md
from mmdode_lib.engine import CPU, CovariateLayout, Designs
from mmdode_lib.engine.compiler.graph import ancestors
from mmdode_lib.engine.compiler.instructions import LANES
from mmdode_lib.engine.solver.driver import TAPE_ROWS

from .study import seconds
from .workloads import Workload

_COSTS = {"exp": 15, "tanh": 20, "log": 20, "pow": 35, "div": 4, "sqrt": 8}  # in multiply-adds


@cache
def multiply_add() -> float:
    """The seconds of one multiply-add in the machine's fastest matrix product."""
    a = np.random.default_rng(0).normal(size=(2000, 2000))
    b, tensor = a.copy(), torch.tensor(a)
    return min(seconds(lambda: a @ b), seconds(lambda: tensor @ tensor)) / 2000**3


def of_step(work: Workload, model: md.Model, n: int, rows: int) -> float:
    """Each pair takes two products and an exponential, and each Runge–Kutta step six stages.

    A solve with its gradient counts as three solves.
    """
    designs = Designs(CovariateLayout(), np.empty((1, 1, 0)), work.times[None])
    _, integrator = model.simulator(designs, work.theta, model.space.active, CPU, n).solver.parts
    states = integrator.maps.states
    theta, steps = torch.tensor(work.theta, requires_grad=True), []
    for seed in range(20):
        model.simulate(work.times, 1, params={"theta": theta}, seed=seed, gradient="adjoint")
        steps.append(integrator.longest_tape / ((states + TAPE_ROWS) * LANES) - len(work.times))
    rate = sum(_COSTS.get(node.op, 0.5) for node in ancestors(integrator.maps.rates) if node.args)
    solver = 3 * n * np.mean(steps) * 6 * (rate + 4 * states)
    pairs = n * (n / 2 + rows) * (_COSTS["exp"] + len(work.times) * work.observed)
    return (solver + pairs + n * (n + rows) * len(work.times) * work.observed) * multiply_add()
