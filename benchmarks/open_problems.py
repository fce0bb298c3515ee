"""The open problems of the thesis's section 5.3: large networks, stiffness, SDEs and PDEs."""

import resource
import time
from typing import Any

import numpy as np
import torch

import mmdode_lib as md

from . import problems
from .inference import distances, fit_case, tally
from .study import each, main


def stiff(count: int = 20) -> dict[str, Any]:
    case = problems.robertson()
    return tally(
        each(lambda seed: fit_case(case, case.data(seed, 300), case.start(seed), seed), count)
    )


def sde(count: int = 100) -> dict[str, Any]:
    case = problems.ornstein_uhlenbeck()
    return tally(each(lambda seed: fit_case(case, case.data(seed), case.start(seed), seed), count))


def pde(count: int = 6) -> dict[str, Any]:
    case = problems.reaction_diffusion()
    return tally(
        each(lambda seed: fit_case(case, case.data(seed, 500), case.start(seed, 2), seed), count)
    )


def dimension(count: int = 6) -> dict[str, Any]:
    """RMS error over the four parameters, by the number of observed coordinates."""

    def errors(seed: int, times: int, seen: int) -> list[np.ndarray]:
        case = problems.reaction_diffusion(times=np.linspace(0, 2, times + 1)[1:], seen=seen)
        y = case.simulate(seed, 200)
        data, kernels = (
            md.Data.trajectories(y, case.times),
            (None, md.Gaussian(md.median_lengthscale(y))),
        )
        return [
            case.errors(md.fit(case.model, data, kernel=k, starts=1, seed=seed)) for k in kernels
        ]

    found = {}
    for times, seen in (2, 5), (5, 20), (20, 50):
        default, plain = np.sqrt((np.array(each(errors, count, times, seen)) ** 2).mean((0, 2)))
        found[f"{2 * times * seen} coordinates"] = {"default": default, "plain Gaussian": plain}
    return found


def large_network() -> dict[str, Any]:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(4, 68), torch.nn.Tanh(), torch.nn.Linear(68, 68), torch.nn.Tanh()]
    net = torch.nn.Sequential(*layers, torch.nn.Linear(68, 4))
    model = md.Model(
        lambda t, x, p: p.net(x), lambda p, draw: draw.normal(size=4), {"net": net},
        observe=lambda t, x, p, draw: x[:2],
    )  # fmt: skip
    y, fresh, began = problems.circles(0, 1000), problems.circles(1, 4000), time.perf_counter()
    fit = md.fit(model, md.Data.snapshots({1: y}), progress=False)
    return {
        "weights": model.space.free_size,
        "steps": len(fit.history),
        "seconds": time.perf_counter() - began,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "converged": fit.converged,
        "distances of radius and angle": distances(
            fit.simulate([1], 4000, seed=0)[:, 0].numpy(), fresh
        ),
        "the data's own": distances(y, fresh),
    }


if __name__ == "__main__":
    main(stiff, sde, pde, dimension, large_network)
