"""Doses through routes, against the closed form of a one-compartment model."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import leaf, problem_of, shared
from pytest import approx
from scipy.integrate import solve_ivp

import mmdode_lib as md
from mmdode_lib.gradients import Adjoint, ForwardSensitivities

K, TIMES = 0.11, np.array([0, 0.7, 3.1, 9.3, 14.2, 26.6, 33.3, 51.9, 70.1])
ROUTE = {"lag": 0.0, "fraction": 1.0, "duration": 5.0}


def decay(params=None, **options):
    return md.Model(
        lambda t, x, p: -p.k * x,
        lambda p, draw: 0,
        params or {"k": K} | ROUTE,
        **{"dosing": lambda p: [md.Route(0, p.lag, p.fraction, p.duration)]} | options,
    )


def records(*doses, times=TIMES, covariates=()):
    rows = [{"TIME": 0, "AMT": 100, "EVID": 1, "RATE": 0} | dose for dose in doses]
    rows += [{"TIME": t, "DV": 1, "EVID": 0} for t in times]
    table = pd.DataFrame(rows).assign(ID=1).sort_values("TIME", kind="stable")
    return md.Data.nonmem(table, covariates)


def exact(starts, amount=100.0, duration=0.0, times=TIMES):
    """Boluses, or infusions of that `duration`, add up."""
    since = times[:, None] - np.asarray(starts, float)
    if not duration:
        return (amount * np.exp(-K * since.clip(0)) * (since >= 0)).sum(1)
    ran = since.clip(0, duration)
    return (amount / duration / K * -np.expm1(-K * ran) * np.exp(-K * (since - ran).clip(0))).sum(1)


def solved(data, **params):
    return decay().simulate_like(data, params=params).values[:, 0]


@pytest.mark.parametrize("steady", [0, 1])
@pytest.mark.parametrize("lag", [0, 2.5, 17])
@pytest.mark.parametrize(
    ("rate", "duration"), [(0, 0), (20, 0.8 * 5), (2.5, 0.8 * 40), (-2, 5)], ids=str
)
def test_repeats_lags_fractions_infusions_and_steady_states(rate, duration, lag, steady):
    data = records({"RATE": rate, "ADDL": 3, "II": 12, "SS": steady})
    expected = exact(lag + 12 * np.arange(-60 * steady, 4), 80, duration)
    assert solved(data, lag=lag, fraction=0.8) == approx(expected, rel=2e-5)


@pytest.mark.parametrize(
    ("later", "starts"),
    [
        ({"EVID": 3, "AMT": 0}, []),
        ({"EVID": 4}, [30]),
        ({"SS": 1, "II": 8}, 30 - 8 * np.arange(80)),
    ],
)
def test_a_reset_cancels_what_is_running_lagged_or_still_to_come(later, starts):
    data = records({"RATE": 4, "ADDL": 9, "II": 14}, {"TIME": 30} | later)
    before, after = exact([3, 17], 100, 25), exact(np.add(starts, 3))
    assert solved(data, lag=3) == approx(np.where(TIMES < 30, before, after), rel=2e-5)


def test_individuals_with_unlike_records_are_solved_together():
    rows = [(1, 0, None, 100, 0), (1, 4, 1, 0, 0), (2, 0, None, 100, 50), (2, 4, 1, 0, 0)]
    table = pd.DataFrame(rows, columns=["ID", "TIME", "DV", "AMT", "RATE"])
    data = md.Data.nonmem(table.assign(SS=table.AMT // 100, II=12))
    expected = [
        exact(-12 * np.arange(60), 100, duration, np.array([4])).item() for duration in (0, 2)
    ]
    assert solved(data) == approx(expected, rel=2e-5)


def test_the_model_sees_the_clock_start_again():
    model = md.Model(
        lambda t, x, p: -K * (1 + torch.sin(t)) * x,
        lambda p, draw: 0,
        {},
        observe=lambda t, x, p, draw: x + t,
        dosing=lambda p: [md.Route(0)],
    )
    rows = 2 * [(1, 0, None, 100, 4), (1, 4, 1, 0, 0)]
    data = md.Data.nonmem(pd.DataFrame(rows, columns=["ID", "TIME", "DV", "AMT", "EVID"]))
    expected = 4 + 100 * np.exp(-K * (5 - np.cos(4)))
    assert model.simulate_like(data).values.ravel() == approx([expected] * 2, rel=1e-5)


def test_a_reset_counts_without_any_dose():
    model = md.Model(lambda t, x, p: 1, lambda p, draw: 5, {}, dosing=lambda p: [md.Route(0)])
    data = records({"TIME": 30, "EVID": 3, "AMT": 0})
    assert model.simulate_like(data).values[:, 0] == approx(5 + TIMES - 30 * (TIMES > 30))


def test_a_reset_at_the_start_changes_nothing():
    found = decay(jumps=lambda p: [(0, 10)]).simulate_like(records({"EVID": 4})).values[:, 0]
    assert found == approx(exact([0], 110), rel=1e-5)


def test_data_whose_doses_were_not_read_are_refused():
    with pytest.raises(ValueError, match="the data have no doses"):
        decay().simulate_like(md.Data.trajectories([[1, 2]], [1, 2]))


def test_a_steady_state_of_saturated_elimination():
    def rhs(t, x, p=None):
        return -12 * x / (40 + x)

    state = [0.0]
    for _ in range(100):
        state = solve_ivp(rhs, (0, 12), [state[0] + 100], rtol=1e-10).y[:, -1]
    model = md.Model(rhs, lambda p, draw: 0, {}, dosing=lambda p: md.Route(0))
    found = model.simulate_like(records({"SS": 1, "II": 12}, times=[0])).values.item()
    assert found == approx(state[0] + 100, rel=1e-5)


def test_a_state_that_only_accumulates_has_no_steady_state():
    with pytest.raises(md.SolverError, match="no steady state"):
        solved(records({"SS": 1, "II": 12}), k=0)


@pytest.mark.parametrize("path", [ForwardSensitivities, Adjoint])
@pytest.mark.parametrize("rate", [0, 3, -2])
def test_gradients_match_finite_differences(rate, path):
    """Each individual has their own lag, fraction and duration. Only the effect is observed."""
    starts = {"k": 0.2, "lag": 2.0, "fraction": 0.8, "duration": 15.0, "sd": 0.3, "base": 4.0}
    model = md.Model(
        lambda t, x, p: (-p.k * x[0], x[0] / (30 + x[0]) - 0.3 * x[1]),
        lambda p, draw: (0, p.base),
        {name: md.Positive(start) for name, start in starts.items()},
        effects=lambda p, draw: {"own": draw.lognormal([p.lag, p.fraction, p.duration], p.sd)},
        observe=lambda t, x, p, draw: x[1],
        dosing=lambda p: [md.Route(0, *p.own)],
    )
    data = records({"RATE": rate, "SS": 1, "II": 12, "ADDL": 2}, {"TIME": 50, "EVID": 4})
    problem = problem_of(model, data, rtol=1e-11)
    (simulator,), point = problem.simulators, problem.start
    (batch,) = problem.draw(20, np.random.default_rng(0)).batches

    def total(free):
        return path(simulator, batch, point.moved(free), problem.options).y.sum()

    expected = [(total(point.free + h) - total(point.free - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    found = path(simulator, batch, point, problem.options)
    assert not problem.abrupt.size
    assert found.pullback(np.ones(found.y.shape)) == approx(expected, rel=1e-4)


def test_simulate_takes_routes_and_rates(gradient):
    doses, fraction = [(0, 100, 1, 0), (10, 100, 1, -2)], leaf(0.5)
    options = {"params": {"fraction": fraction}, "gradient": gradient}
    y = decay().simulate(TIMES, 1, covariates={"doses": doses}, **options)
    whole = exact([0]) + exact([10], 100, 5)
    assert y.detach().ravel().numpy() == approx(whole / 2, rel=1e-5)
    assert torch.autograd.grad(y.sum(), fraction)[0].item() == approx(whole.sum(), rel=1e-5)


def test_without_rates_a_routes_duration_counts():
    y = decay().simulate(TIMES, 1, covariates={"doses": [(0, 100)]})
    assert y.ravel().numpy() == approx(exact([0], 100, 5), rel=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"dosing": None, "jumps": lambda p: [(t + p.lag, a) for t, a in p.doses]}]
)
def test_the_compiled_code_does_not_grow_with_the_doses(options):
    model, sizes = decay(**options), set()
    for count in 50, 1000:
        data = records({"ADDL": count - 1, "II": 70 / count})
        found = model.simulate_like(data, params={"lag": 0.01}).values[:, 0]
        assert found == approx(exact(0.01 + 70 / count * np.arange(count)), rel=1e-5)
        simulator = problem_of(model, data).simulators[0]
        sizes.add(len(simulator.solver.parts[1].maps.setup))
    assert len(sizes) == 1


def test_a_covariate_that_changes():
    """`rhs` and `observe` see its last value, a dose that of its row, and `effects` the first."""
    model = md.Model(
        lambda t, x, p: -K * p.weight * x,
        lambda p, draw: p.weight,
        {},
        effects=lambda p, draw: {"first": p.weight},
        observe=lambda t, x, p, draw: (x[0], p.weight + 10 * p.first),
        dosing=lambda p: [md.Route(0, fraction=p.weight)],
    )
    rows = [(0, None, 100, 1), (2, 1, 0, None), (4, 1, 0, 2), (4, None, 100, 3), (6, 1, 0, None)]
    table = pd.DataFrame(rows, columns=["t", "y", "dose", "weight"]).assign(id=1, z=lambda t: t.y)
    data = md.Data.long(
        table, id="id", time="t", values=["y", "z"], dose="dose", covariates="weight"
    )
    amount, seen = model.simulate_like(data).values.T
    trough = 101 * np.exp(-4 * K)
    assert amount == approx(
        [101 * np.exp(-2 * K), trough, (trough + 300) * np.exp(-6 * K)], rel=1e-5
    )
    assert seen.tolist() == [11, 12, 13]


def test_doses_into_an_sde():
    model = decay(diffusion=lambda t, x, p: 2)
    y = model.simulate(TIMES[1:], 4000, covariates={"doses": [(0, 100), (12, 100)]}, seed=0)
    assert y.mean(0).ravel().numpy() == approx(exact([0, 12], 100, 5)[1:], abs=0.3)
    with pytest.raises(ValueError, match="no steady state"):
        model.simulate_like(records({"SS": 1, "II": 12}))


@pytest.mark.parametrize(
    ("options", "dose", "message"),
    [
        ({}, {"CMT": 2}, "CMT = 2, but `dosing` has no md.Route"),
        ({"dosing": lambda p: [md.Route(0)]}, {"RATE": -2}, "needs a duration"),
        ({"dosing": lambda p: [md.Route(1)]}, {}, "index from 0 to 0"),
        ({"dosing": lambda p: [(0, 1)]}, {}, "list of md.Route"),
        ({"dosing": None, "jumps": lambda p: p.doses}, {"RATE": 5}, "an infusion.*`dosing`"),
        ({"dosing": None, "jumps": lambda p: p.doses}, {"EVID": 4}, "a reset.*`dosing`"),
    ],
)
def test_a_model_that_cannot_take_the_doses_says_so(options, dose, message):
    with pytest.raises(ValueError, match=message):
        decay(**options).simulate_like(records(dose))


def test_a_negative_lag_is_a_failure():
    with pytest.raises(md.SolverError, match="negative lag"):
        solved(records({"TIME": 5}), lag=-1)


def test_nonmems_own_scenarios():
    table = pd.read_csv(shared("nmtest.csv"))
    model = md.Model(
        lambda t, x, p: (-1.5 * x[0], 1.5 * x[0] - 1.1 / 20 * x[1]),
        lambda p, draw: (0, 0),
        {},
        observe=lambda t, x, p, draw: 1000 * x[1] / 20,
        dosing=lambda p: [md.Route(0), md.Route(1, p.lagt, p.bioav, p.dur2)],
    )
    data = md.Data.nonmem(table[table.id < 25], ["lagt", "bioav", "dur2"], values="cp")
    errors = pd.Series(abs(model.simulate_like(data).values - data.values)[:, 0]).groupby(
        data.owner
    )
    peaks = pd.Series(data.values[:, 0]).groupby(data.owner).max()
    assert len(peaks) == 14 and (errors.max() < 1e-4 * peaks).all()
