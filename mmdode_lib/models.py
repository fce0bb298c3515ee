"""The thesis's two models, ready to use."""

import torch

from .equations import Names
from .errors import whole_number
from .model import Model
from .parameters import Positive


def schnakenberg() -> Model:
    """Equation 4.1: x₁′ = θ₁x₁²x₂ + θ₂ − θ₃x₁ and x₂′ = θ₄ − θ₁x₁²x₂.

    Both states start from N(1, 0.5²), truncated to positive values. `theta1` to `theta4` start at 1.
    """

    def rhs(t: torch.Tensor, x: torch.Tensor, p: Names) -> tuple:
        reaction = p.theta1 * x[0] ** 2 * x[1]
        return reaction + p.theta2 - p.theta3 * x[0], p.theta4 - reaction

    return Model(
        rhs,
        lambda p, draw: draw.truncated_normal(1, 0.5, low=0, size=2),
        {f"theta{i}": Positive(1.0) for i in (1, 2, 3, 4)},
    )


def neural_ode(states: int, hidden: int = 10, observed: int = 1, seed: int = 0) -> Model:
    """x′ = W₂ tanh(W₁x + b₁) + b₂ from x(0) ~ N(1, 0.5²), seen in its first `observed` states.

    The network is the parameter `net`, and `seed` draws its N(0, 1) starting weights.
    """
    if whole_number(observed, "observed") > whole_number(states, "states"):
        raise ValueError(f"observed is {observed}, but there are only {states} states.")
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        layers = torch.nn.Linear(states, hidden), torch.nn.Tanh(), torch.nn.Linear(hidden, states)
    net, generator = torch.nn.Sequential(*layers).double(), torch.Generator().manual_seed(seed)
    for weight in net.parameters():
        torch.nn.init.normal_(weight, generator=generator)
    return Model(
        lambda t, x, p: p.net(x),
        lambda p, draw: draw.normal(1, 0.5, size=states),
        {"net": net},
        observe=lambda t, x, p, draw: x[:observed],
    )
