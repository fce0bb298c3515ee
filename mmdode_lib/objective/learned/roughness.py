"""Find the measurements whose derivative along a path says nothing about the population.

Oscillators that have drifted out of phase are an example. A small change of a parameter scrambles
each late value, while their law stays as it was. The derivative of a mean is then mostly noise, and
MMD² on fixed random numbers has many false minima.
"""

import numpy as np

from ..simulated import AffineMap, Simulated

ROUGH = 50.0  # a roughness at which a hundred such values swamp the derivative of 5,000 simulations
_SIGNIFICANT = 3.0  # standard errors, by which an effect must stand out


def roughness(x: np.ndarray, dx: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """(groups, columns): the variance of ∂x/∂θ over the information on θ, for the worst parameter.

    The standardised simulations `x` are (groups, simulations, columns), and `dx` has parameters
    before the columns. The information is that in the mean and the variance of the best column, and
    at least that of a parameter whose large move, in `scales`, shifts x by 1. It is about 1 or
    less for most models.
    """
    n = x.shape[1]
    squares, of_mean = np.einsum("gnpc,gnpc->gpc", dx, dx) / n, dx.mean(1)
    noise, of_spread = squares - of_mean**2, np.einsum("gnc,gnpc->gpc", x, dx) / n
    shown = of_mean**2 + 2 * of_spread**2 - 3 * _SIGNIFICANT**2 * noise / n
    information = np.maximum(shown.max(2), 1 / scales**2)
    return (noise / information[:, :, None]).max(1)


def first_rough_time(simulated: Simulated) -> float:
    """The earliest time from which most measurements are `ROUGH`; infinite if there is none."""
    problem, times, rough = simulated.problem, [], []
    scales = simulated.point.scales(problem.start)
    for i, (groups, y) in enumerate(zip(problem.groups, simulated.raw(), strict=True)):
        into = AffineMap(y.mean(1), groups.real / (y.std(1) + 1e-300))
        dx = simulated.tangents(simulated.jacobians(), i, into)
        times.append(problem.times_and_outputs(groups)[0][groups.real])
        rough.append(roughness(into.apply(y), dx, scales)[groups.real] > ROUGH)
    time, is_rough = np.concatenate(times), np.concatenate(rough)
    order = np.argsort(time)
    surplus = np.cumsum(2 * is_rough[order[::-1]] - 1)  # of rough values, from each time on
    return time[order[::-1]][surplus.argmax()] if surplus.max() > 0 else np.inf
