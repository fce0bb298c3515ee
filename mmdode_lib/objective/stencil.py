"""The steps of the central differences, for parameters in which simulations change abruptly.

A class, a count or an event has no derivative along a path, but the mean of any function f has one:

    ∂ E f(y)/∂θ · s ≈ (mean f(G(θ + s, u)) − mean f(G(θ − s, u)))/2,

with the same random numbers u on both sides. Noise falls as the step s grows, and bias rises. So
steps begin long, and are shortened only along the directions in which the population changes fast.

A *stencil* is a square matrix whose rows are the steps, in units of a large move of each parameter.
"""

import numpy as np

LONGEST = 0.35  # over which a difference of exp overstates its slope by 2%
SHIFT = 0.35  # of the population's spread: what one step should move it by, at most
_BEND = 0.25  # a second difference over a first; that of a normal law which moves by `SHIFT`
_TOO_LONG = 1.6  # times as long as it should be, from which a step is worth simulating again
_MOST_SHORTER = 4.0  # at once, as a step that is far too long says little about the right one


def first_stencil(parameters: int) -> np.ndarray:
    return LONGEST * np.eye(parameters)


def excess_of_bends(first: np.ndarray, second: np.ndarray, simulations: int) -> np.ndarray:
    """For each step, (its bend over that which is allowed)².

    The `first` and `second` differences of whitened means are (steps, 2 independent halves, means).
    What a stronger step could undo does not count: it is a bend of the parameters' scale, and harmless.
    Nor does a bend within the standard error of so many `simulations`, which one of them may have
    made by changing its class. A shorter step would then change none, and find no slope at all.
    """
    slopes, found = first.mean(1), []
    squares = np.vecdot(slopes, slopes)
    for square, halves in zip(squares, second, strict=True):
        stronger = np.linalg.qr(slopes[squares > square].T).Q
        a, b = halves - halves @ stronger @ stronger.T
        by_chance = np.sum((a - b) ** 2) * 1.5 / np.sqrt(len(a))  # three errors of a · b
        found.append(max(a @ b - by_chance, 0) / (_BEND**2 * square + 1 / simulations))
    return np.array(found)


def shortened(stencil: np.ndarray, excess: np.ndarray) -> np.ndarray | None:
    """A better stencil, if there is a need for one.

    For a combination c of the steps, cᵀ `excess` c is its squared length over that which is allowed.
    """
    values, vectors = np.linalg.eigh(excess)
    if not values.max() > _TOO_LONG**2:
        return None
    return vectors.T @ stencil / np.sqrt(values.clip(1, _MOST_SHORTER**2))[:, None]
