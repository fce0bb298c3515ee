"""The grouped objective, its gradient and its metric, against sums written out in PyTorch."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import problem_of
from pytest import approx

import mmdode_lib as md
from benchmarks import problems
from mmdode_lib.gradients import Adjoint, ForwardSensitivities
from mmdode_lib.objective import KernelChoice


def evaluate(model, data, choice, gradient, n=24):
    problem, rng = problem_of(model, data, rtol=1e-10), np.random.default_rng(0)
    path = ForwardSensitivities if gradient == "forward" else Adjoint
    objective = choice.objective(problem, problem.start, rng)
    return objective.evaluate(problem.draw(n, rng), problem.start, path)


@pytest.mark.parametrize(
    "kernel",
    [md.Gaussian(2.0), md.Matern(2.0, 1.5), md.Gaussian(3.0) + md.Polynomial([0, 0.1, 0.01])],
)
def test_the_value_gradient_and_metric_are_those_of_the_thesis(experiment, gradient, kernel):
    found = evaluate(experiment.model, experiment.data(0, 30), KernelChoice(kernel), gradient, n=8)
    y, jacobians = found.simulated.raw()[0][0], found.jacobians(0)[0]
    rows = torch.tensor(y, requires_grad=True)
    expected = md.mmd2(rows, experiment.simulate(0, 30), kernel)
    assert found.mmd2 == approx(expected.item(), rel=1e-8)
    pull = torch.autograd.grad(expected, rows)[0].numpy()
    assert found.gradient == approx(np.einsum("nkc,nc->k", jacobians, pull), rel=1e-6)

    def pair(i, j):
        def k(a, b):
            return kernel(
                (rows[i] + a @ torch.tensor(jacobians[i]))[None],
                (rows[j] + b @ torch.tensor(jacobians[j]))[None],
            ).sum()

        zero = torch.zeros(4, dtype=torch.float64)
        return torch.autograd.functional.hessian(k, (zero, zero))[0][1].numpy()

    metric = np.mean([pair(i, j) for i in range(8) for j in range(8) if i != j], 0)
    assert found.metric(unbiased=True) == approx(metric, rel=1e-6)
    assert found.times_metric(np.arange(4.0), unbiased=True) == approx(
        metric @ np.arange(4), rel=1e-6
    )


@pytest.mark.parametrize("design", ["effects", "snapshots", "missing", "own doses"])
def test_every_design_has_the_gradient_of_its_value(gradient, design):
    data, choice = (
        problems.population(design, 0, 20),
        KernelChoice(md.Gaussian(1.0), "adapted"),
    )
    found = evaluate(problems.oral_drug().model, data, choice, gradient)
    free = found.point.free
    expected = [
        (found.at(free + h).value - found.at(free - h).value) / 2e-5 for h in 1e-5 * np.eye(6)
    ]
    assert found.gradient == approx(expected, rel=1e-4, abs=1e-8)


def test_each_measurement_meets_the_model_under_its_own_design():
    """The data are exact, so a single misplaced cell, dose or covariate would show."""
    rng, rows = np.random.default_rng(0), []
    for person in range(200):
        gain, doses = rng.integers(1, 4), [(t, rng.integers(1, 3)) for t in range(rng.integers(3))]
        rows += [(person, t, np.nan, np.nan, gain, amount) for t, amount in doses]
        for t in rng.choice([0.5, 1, 2, 3, rng.uniform(0, 4)], rng.integers(1, 6)):
            level = gain * sum(amount * np.exp(time - t) for time, amount in doses if time <= t)
            rows.append(
                (person, t, *np.where(rng.random(2) < 0.3, np.nan, (level, t)), gain, np.nan)
            )
    table = pd.DataFrame(rows, columns=["id", "t", "level", "clock", "gain", "amount"])
    data = md.Data.long(
        table, id="id", time="t", values=["level", "clock"], covariates="gain", dose="amount"
    )
    model = md.Model(
        lambda t, x, p: -p.k * x, lambda p, draw: 0, {"k": md.Positive(1.0)}, jumps=lambda p: p.doses,
        observe=lambda t, x, p, draw: (p.gain * x, t),
    )  # fmt: skip
    found = evaluate(model, data, KernelChoice(md.Gaussian(0.01)), "forward")
    assert found.mmd2 == approx(0, abs=1e-9)
    assert (
        sum(s.counts.sum(1) @ s.real.sum(1) for s in found.objective.groups)
        == np.isfinite(data.values).sum()
    )


def test_the_step_by_conjugate_gradients_equals_the_dense_one():
    model, data = (
        md.models.neural_ode(4, observed=2),
        md.Data.snapshots({2: problems.circles(0, 300)}),
    )
    start, steps = model.space.flatten(model.space.gather(None)), []
    for path in "forward", "adjoint", "auto":
        fit = md.fit(
            model, data, method=md.NaturalSGD(0.1, 1, 100), kernel=md.Gaussian(5.0), gradient=path
        )
        steps.append(
            torch.nn.utils.parameters_to_vector(fit.params["net"].parameters()).numpy() - start
        )
    assert len(start) == 94
    for step in steps[1:]:
        assert np.linalg.norm(step - steps[0]) < 1e-5 * np.linalg.norm(steps[0])
