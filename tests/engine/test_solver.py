"""The solver and both gradient paths, against closed forms and SciPy."""

import math

import numpy as np
import pytest
import torch
from helpers import leaf, slope
from pytest import approx
from scipy.integrate import solve_ivp

import mmdode_lib as md
from benchmarks import problems


def test_each_route_is_taken_and_visible(build):
    model = build(lambda t, x, p: -x, lambda p, draw: 1.0, {})
    assert model.route().startswith(model.expected_route)


def test_blow_up_names_its_time(build):
    with pytest.raises(md.SolverError, match=r"t ≈ (1\b|0\.999)"):
        build(lambda t, x, p: x**2, lambda p, draw: 1.0, {}).simulate([2.0], 1)


def test_only_the_failed_row_holds_nan(gradient):
    model = md.Model(lambda t, x, p: p.a * x**2, lambda p, draw: p.x0, {"a": 1.0})
    starts, a = np.where(np.arange(64) == 20, 2.0, 0.1), leaf(1.0)
    y = model.simulate(
        [1.0], 64, params={"a": a}, covariates={"x0": starts}, on_failure="nan", gradient=gradient
    )
    assert y.isnan().ravel().tolist() == (starts == 2).tolist()
    assert y[starts < 1].detach().numpy() == approx(1 / 9, rel=1e-6)
    assert torch.autograd.grad(y.nansum(), a)[0].item() == approx(63 / 81, rel=1e-5)


def test_one_fast_individual_is_as_accurate_as_alone(build):
    model = build(lambda t, x, p: (x[1], -(p.w**2) * x[0]), lambda p, draw: (1, 0), {})
    w = np.where(np.arange(10_000) == 4321, 20.0, 0.0)
    together = model.simulate([5.0], 10_000, covariates={"w": w})[4321, 0, 0].item()
    alone = model.simulate([5.0], 1, covariates={"w": 20.0})[0, 0, 0].item()
    assert together == approx(0.862319, abs=5e-5)
    assert abs(together - math.cos(100)) <= 2 * abs(alone - math.cos(100))


def test_a_closed_over_tensor_is_refused(build, gradient):
    k = leaf(0.5)
    with pytest.raises(ValueError, match="requires grad but is not a parameter"):
        build(lambda t, x, p: -k * x, lambda p, draw: 2.0, {}).simulate([2.0], 1, gradient=gradient)


def test_a_dissipative_system(build, gradient):
    model = build(lambda t, x, p: 10 * (p.a - x**3), lambda p, draw: 2.0, {"a": 1.0})
    assert slope(model, [3.0], "a", 1.0, gradient) == approx((1, 1 / 3), rel=1e-5)


def test_a_state_that_never_moves(build, gradient):
    model = build(lambda t, x, p: 0.5 * (1 - x), lambda p, draw: p.x0, {"x0": 1.0})
    assert slope(model, [2.0], "x0", 1.0, gradient) == approx((1, 0.367879), rel=1e-5)


@pytest.mark.parametrize("times", [(0, 0), (0, 1, 1, 2), (2, 1, 3)])
def test_times_in_the_callers_order(build, gradient, times):
    model, x0 = build(lambda t, x, p: -x, lambda p, draw: p.x0, {"x0": 1.0}), leaf(1.0)
    y = model.simulate(times, 1, params={"x0": x0}, gradient=gradient).ravel()
    expected, weights = np.exp(-np.array(times)), torch.arange(1.0, len(times) + 1).double()
    assert y.tolist() == approx(expected, rel=1e-5)
    assert torch.autograd.grad(y @ weights, x0)[0].item() == approx(
        expected @ weights.numpy(), rel=1e-5
    )


def test_a_switch_in_time_points_to_jumps(gradient):
    def rhs(t, x, p):
        return -0.1 * x + torch.where((t > 5) & (t < 5.01), 100.0, 0.0)

    with pytest.raises(ValueError, match="`jumps`"):
        md.Model(rhs, lambda p, draw: 0.0, {}).simulate([10.0], 1)
    infusion = md.Model(
        lambda t, x, p: (-0.1 * x[0] + x[1], 0), lambda p, draw: (0, 0), {"rate": 100.0},
        jumps=lambda p: [(5, (0, p.rate)), (5.01, (0, -p.rate))],
    )  # fmt: skip
    found = slope(infusion, [10.0], "rate", 100.0, gradient)
    assert found == approx((0.606834, 0.00606834), rel=1e-5)


def test_a_jump_and_its_gradients(gradient):
    model = md.Model(
        lambda t, x, p: -0.5 * x, lambda p, draw: 1.0, {"time": 1.0, "size": 2.0},
        jumps=lambda p: [(p.time, p.size)],
    )  # fmt: skip
    assert model.simulate([1, 2], 1).ravel().tolist() == approx([2.606531, 1.580941], rel=1e-6)
    assert slope(model, [2.0], "size", 2.0, gradient)[1] == approx(math.exp(-0.5), rel=1e-5)
    assert slope(model, [2.0], "time", 1.0, gradient)[1] == approx(math.exp(-0.5), rel=1e-5)


def test_jumps_at_individual_times_match_finite_differences(gradient):
    model = md.Model(
        lambda t, x, p: (-x[0] * x[1], x[0] - 0.3 * x[1] * t), lambda p, draw: (1, 1), {"lag": 0.7},
        effects=lambda p, draw: {"onset": p.lag * p.delay},
        jumps=lambda p: [(2 * p.onset, (p.onset, 0)), (p.onset, (1, -0.2))],
    )  # fmt: skip

    def total(lag):
        own = {"params": {"lag": lag}, "covariates": {"delay": np.geomspace(0.3, 3, 20)}}
        return model.simulate([1, 2, 4], 20, **own, rtol=1e-10, gradient=gradient).sum()

    lag = leaf(0.7)
    expected = (total(0.7 + 1e-6) - total(0.7 - 1e-6)).item() / 2e-6
    assert torch.autograd.grad(total(lag), lag)[0].item() == approx(expected, rel=1e-6)


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e9])
def test_accuracy_does_not_depend_on_scale(build, gradient, size):
    model = build(
        lambda t, x, p: (p.k * x[1] - 0.3 * x[0], -p.k * x[1]),
        lambda p, draw: (0, size),
        {"k": 2.0},
    )
    k = leaf(2.0)
    exact = size * k / (k - 0.3) * (math.exp(-0.3 * 3) - torch.exp(-k * 3))
    expected = exact.item(), torch.autograd.grad(exact, k)[0].item()
    assert slope(model, [3.0], "k", 2.0, gradient) == approx(expected, rel=2e-5, abs=0)


@pytest.mark.parametrize(
    ("rhs", "remedy"),
    [
        (lambda t, x, p: -x if x[0] > 0.5 else x, "torch.where"),
        (lambda t, x, p: -max(x[0], 0.5), "torch.maximum"),
        (lambda t, x, p: math.exp(-x[0]), "torch.exp"),
        (lambda t, x, p: np.exp(-x), "torch.exp"),
        (lambda t, x, p: torch.tensor([-x[0]]), "torch.stack"),
        (lambda t, x, p: torch.randn(1) - x, "`draw`"),
    ],
)
def test_python_that_cannot_be_followed_names_the_remedy(rhs, remedy):
    with pytest.raises(ValueError, match=remedy):
        md.Model(rhs, lambda p, draw: 1.0, {}).simulate([1.0], 1)


def test_a_changed_global_is_used(gradient):
    cell = {"RATE": 1.0, "TABLE": np.ones(1)}
    rhs = eval("lambda t, x, p: -RATE * TABLE[0] * p.k * x", cell)
    model = md.Model(rhs, lambda p, draw: 1.0, {"k": 1.0})
    for cell["RATE"], cell["TABLE"][0], rate in (1.0, 1, 1), (2.0, 1, 2), (2.0, 0.25, 0.5):
        expected = math.exp(-rate), -rate * math.exp(-rate)
        assert slope(model, [1.0], "k", 1.0, gradient) == approx(expected, rel=1e-5)


def forced_hill(t, x, k, lib):
    return k[0] * x[1] ** k[2] / (1 + x[1] ** k[2]) - x[0] * lib.exp(-t), lib.sin(k[1] * t) * x[
        0
    ] - 0.2 * x[1] + 1


def predator_prey(t, x, k, lib):
    return x[0] * (k[0] - x[1]), x[1] * (k[1] * x[0] - k[2])


def schnakenberg(t, x, k, lib):
    return k[0] * x[0] ** 2 * x[1] + k[1] - k[2] * x[0], 4 - k[0] * x[0] ** 2 * x[1]


@pytest.mark.parametrize("field", [forced_hill, predator_prey, schnakenberg])
def test_gradients_match_scipys_finite_differences(build, gradient, field):
    times, values, weights = [0.4, 1.1, 2.0], np.array([1.3, 0.8, 1.7]), np.array([1.0, -2.0, 0.7])

    def cost(k):
        solved = solve_ivp(
            field, (0, 2), [k[1], 1.0], "DOP853", times, args=(k, np), rtol=1e-13, atol=1e-13
        )
        return weights @ (solved.y[0] * k[0]) ** 2

    model = build(
        lambda t, x, p: field(t, x, p.k, torch), lambda p, draw: (p.k[1], 1), {"k": md.Positive(values)},
        observe=lambda t, x, p, draw: x[0] * p.k[0],
    )  # fmt: skip
    k = leaf(values)
    found = model.simulate(
        times, 1, params={"k": k}, gradient=gradient, rtol=1e-9
    ).ravel() ** 2 @ torch.tensor(weights)
    assert found.item() == approx(cost(values), rel=1e-7)
    expected = [(cost(values + h) - cost(values - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    assert torch.autograd.grad(found, k)[0].tolist() == approx(expected, rel=1e-6)


def test_error_falls_with_the_tolerance():
    model = md.Model(lambda t, x, p: (x[1], -x[0]), lambda p, draw: (1, 0), {})
    for rtol in 1e-4, 1e-7, 1e-10:
        assert abs(model.simulate([10.0], 1, rtol=rtol)[0, 0, 0] - math.cos(10)) < 3 * rtol


def robertson(t, x, k):
    a, b, c = k * x[0], 3e7 * x[1] ** 2, 1e4 * x[1] * x[2]
    return c - a, a - b - c, b


def van_der_pol(t, x, k):
    return x[1], k * (1 - x[0] ** 2) * x[1] - x[0]


@pytest.mark.parametrize(
    ("field", "k", "start", "times"),
    [
        (robertson, 0.04, (1, 0, 0), np.geomspace(1e-3, 1e5, 9)),
        (van_der_pol, 1000.0, (2, 0), [500, 1200, 2000, 3000]),
    ],
)
@pytest.mark.slow
def test_stiff_systems_match_radau(gradient, field, k, start, times):
    def radau(k):
        return solve_ivp(
            field, (0, times[-1]), start, "Radau", times, args=(k,), rtol=1e-9, atol=1e-15
        ).y.T

    model = md.Model(lambda t, x, p: field(t, x, p.k), lambda p, draw: start, {"k": k})
    assert model.simulate(times, 1)[0].numpy() == approx(radau(k), rel=1e-4, abs=0)
    expected = (radau(k * 1.0001) - radau(k * 0.9999))[-1, 0] / (2e-4 * k)
    assert slope(model, times, "k", k, gradient)[1] == approx(expected, rel=1e-3)


def test_the_pytorch_route_refuses_jumps_by_name():
    model = md.Model(
        lambda t, x, p: torch.special.i0(x), lambda p, draw: 0.0, {}, jumps=lambda p: [(1, 1)]
    )
    with pytest.raises(ValueError, match="`jumps` needs the compiled solver.*i0"):
        model.simulate([0.1], 1)


def test_geometric_brownian_motion_has_itos_moments(gradient):
    model = md.Model(
        lambda t, x, p: 0.3 * x, lambda p, draw: 1.0, {"s": 0.5}, diffusion=lambda t, x, p: p.s * x
    )
    s, n = leaf(0.5), 20_000
    logs = model.simulate([1.0, 2.0], n, params={"s": s}, seed=0, gradient=gradient)[:, 1, 0].log()
    error = 4 * math.sqrt(2 / n)
    assert logs.mean().item() == approx(2 * (0.3 - 0.125), abs=0.5 * error)
    assert logs.std().item() == approx(0.5 * math.sqrt(2), abs=0.5 * error)
    assert torch.autograd.grad(logs.mean(), s)[0].item() == approx(-1.0, abs=error)


def test_the_default_noise_step_leaves_no_visible_bias():
    y, t = (
        problems.ornstein_uhlenbeck().simulate(0, 40_000)[..., 0],
        problems.ornstein_uhlenbeck().times,
    )
    sd = np.sqrt(0.25 / 3 * (1 - np.exp(-3 * t)))
    assert (abs(y.mean(0) - 2 * (1 - np.exp(-1.5 * t))) < 4 * sd / 200).all()
    assert y.std(0) == approx(sd, rel=4 / math.sqrt(80_000))


def test_a_nonlinear_sde_reaches_its_stationary_law_at_a_coarse_step():
    """Noise that is constant on each piece leaves this variance 3% too large."""
    model = md.Model(
        lambda t, x, p: -(x**3), lambda p, draw: 0.0, {}, diffusion=lambda t, x, p: 0.5**0.5
    )
    y = model.simulate(np.arange(6.0, 46.0, 2), 10_000, seed=0, dt=0.2)
    assert (y**2).mean().item() == approx(math.gamma(0.75) / math.gamma(0.25), rel=0.012)


def test_the_adjoint_is_the_same_whether_its_steps_are_kept_or_not():
    """The first call has no tape, the second does, and the third outgrows it and the spare one."""
    model = md.Model(lambda t, x, p: (x[1], -(p.w**2) * x[0]), lambda p, draw: (1, 0), {"w": 1.0})
    first, second = (slope(model, [2.0], "w", 1.5, "adjoint") for _ in range(2))
    assert first == second == approx((math.cos(3), -2 * math.sin(3)), rel=1e-5)
    assert slope(model, [2.0], "w", 400.0, "adjoint", rtol=1e-8) == approx(
        (math.cos(800), -2 * math.sin(800)), rel=1e-4
    )


def test_a_second_derivative_is_refused_instead_of_being_zero(gradient):
    k = leaf(0.5)
    model = md.Model(lambda t, x, p: -p.k * x, lambda p, draw: 1.0, {"k": 1.0})
    solved = model.simulate([1.0], 1, params={"k": k * k}, gradient=gradient).sum()
    for loss in solved, md.mmd2(torch.stack([k, k * k]), [0, 1], md.Gaussian(1.0)):
        with pytest.raises(RuntimeError, match="no second derivative"):
            torch.autograd.grad(loss, k, create_graph=True)


def test_network_gradients_agree_between_paths():
    model, found = md.models.neural_ode(2), []
    weights = list(model.space.networks["net"].parameters())
    for path in "forward", "adjoint":
        y = model.simulate([1.0], 10, seed=0, gradient=path, rtol=1e-9)
        found.append(torch.cat([g.ravel() for g in torch.autograd.grad((y**2).sum(), weights)]))
    assert len(found[0]) == 52
    assert found[0].numpy() == approx(found[1].numpy(), rel=1e-5, abs=1e-6)


def test_a_switch_on_the_state_has_no_gradient_but_a_kink_has(gradient):
    def model(rhs):
        return md.Model(rhs, lambda p, draw: 2.0, {"k": 1.0})

    with pytest.raises(ValueError, match="switches abruptly"):
        slope(model(lambda t, x, p: torch.where(x > 1, -p.k, -0.1)), [2.0], "k", 1.0, gradient)
    kinked = model(lambda t, x, p: -p.k * torch.where(x > 1, 1.0, x))
    assert slope(kinked, [2.0], "k", 1.0, gradient, rtol=1e-9) == approx(
        (1 / math.e, -2 / math.e), rel=1e-5
    )


def test_runaway_requests_are_refused():
    model = md.Model(lambda t, x, p: (x[1], -1e12 * x[0]), lambda p, draw: (1, 0), {})
    with pytest.raises(md.SolverError, match="limit of 100,000 steps"):
        model.simulate([1e3], 1)
    with pytest.raises(md.TooLarge, match="GiB"):
        model.simulate(np.arange(1000), 10**8)
    huge = md.Model(
        lambda t, x, p: -torch.ones(300, 300) @ x.sin(), lambda p, draw: torch.ones(300), {}
    )
    assert "scalar operations" in huge.route()


def test_names_never_become_code():
    name = 'k"; ret void } \n'
    model = md.Model(lambda t, x, p: -p[name] * x, lambda p, draw: 1.0, {name: 1.0})
    assert model.simulate([1.0], 1).item() == approx(1 / math.e, rel=1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_matches_the_processor(gradient):
    found = []
    for device in "cpu", "cuda":
        model = md.models.neural_ode(2)
        net = model.space.networks["net"].to(device)
        y = model.simulate([1.0], 50, seed=0, gradient=gradient, rtol=1e-8)
        loss = md.mmd2(y, np.linspace(0, 3, 40), md.Gaussian(1.0))
        assert loss.device.type == device
        found.append(torch.autograd.grad(loss, net[0].weight)[0].cpu().numpy())
    assert found[1] == approx(found[0], rel=1e-4, abs=1e-7)
