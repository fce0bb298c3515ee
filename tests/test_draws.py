"""Classes, counts and other laws against SciPy, and the gradients that `simulate` gives or refuses."""

import numpy as np
import pytest
import torch
from helpers import leaf
from pytest import approx
from scipy import special, stats

import mmdode_lib as md
from mmdode_lib.engine.special import count_quantiles


def still(build, initial, params, **more):
    return build(lambda t, x, p: 0 * x, initial, params, **more)


@pytest.mark.parametrize("mean", [1e-3, 0.7, 12.0, 49.0, 51.0, 3e4])
def test_counts_are_the_quantiles_of_their_laws(mean):
    u, trials = np.random.default_rng(0).random(300), np.ceil(1.1 * mean)
    laws = {0.0: stats.poisson(mean)}
    laws |= {1 / r: stats.nbinom(r, r / (r + mean)) for r in (0.1, 3.0, 500.0)}
    laws |= {-1 / n: stats.binom(n, mean / n) for n in (trials, 10 * trials)}
    for excess, law in laws.items():
        assert (count_quantiles(u, mean, excess) == law.ppf(u)).all()


LAWS = {
    "exponential": ((2.0,), stats.expon(scale=2)),
    "gamma": ((2.0, 0.5), stats.gamma(0.5, scale=4)),
    "student_t": ((3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    "poisson": ((4.0,), stats.poisson(4)),
    "binomial": ((7.0, 0.8), stats.binom(7, 0.8)),
    "negative_binomial": ((6.0, 2.0), stats.nbinom(2, 0.25)),
    "bernoulli": ((0.3,), stats.bernoulli(0.3)),
}


@pytest.mark.parametrize("name", LAWS)
def test_each_law_matches_scipy(build, name):
    arguments, law = LAWS[name]
    model = still(
        build,
        lambda p, draw: getattr(draw, name)(*p.arguments, size=2),
        {"arguments": arguments},
        observe=lambda t, x, p, draw: (x, getattr(draw, name)(*p.arguments)),
    )
    y = model.simulate([1.0], 4000, seed=0)[:, 0].numpy()
    levels = law.ppf([0.05, 0.3, 0.6, 0.9])
    assert model.route().startswith(model.expected_route)
    assert (y[:, :, None] <= levels).mean(0) == approx(np.tile(law.cdf(levels), (3, 1)), abs=0.032)
    assert abs(stats.spearmanr(y).statistic - np.eye(3)).max() < 4 / np.sqrt(len(y))


@pytest.mark.parametrize("name", ["exponential", "gamma", "student_t"])
def test_continuous_laws_have_gradients(build, gradient, name):
    start = np.array(LAWS[name][0])
    model = still(build, lambda p, draw: getattr(draw, name)(*p.arguments), {"arguments": start})

    def total(arguments):
        options = {"params": {"arguments": arguments}, "seed": 0, "gradient": gradient}
        return model.simulate([1.0], 20, **options).sum()

    arguments, steps = leaf(start), 1e-5 * np.eye(len(start))
    differences = [(total(start + step) - total(start - step)).item() / 2e-5 for step in steps]
    assert torch.autograd.grad(total(arguments), arguments)[0].numpy() == approx(
        differences, rel=1e-5
    )


def test_lgamma_compiles_with_its_derivative(gradient):
    model = md.Model(lambda t, x, p: torch.lgamma(p.a), lambda p, draw: 0, {"a": 1.0})
    a = leaf(3.5)
    y = model.simulate([1.0], 1, params={"a": a}, gradient=gradient).sum()
    assert model.route() == "compiled"
    assert y.item() == approx(special.gammaln(3.5))
    assert torch.autograd.grad(y, a)[0].item() == approx(special.digamma(3.5))


@pytest.mark.parametrize("fitted", [False, True])
def test_choice_follows_its_weights(build, fitted):
    rows, weights = [[3.0, 30], [1, 10], [2, 20]], [0.5, 0.1, 0.4]
    model = still(
        build,
        lambda p, draw: draw.choice(p.rows, p.weights) if fitted else draw.choice(rows, [5, 1, 4]),
        {"rows": md.Positive(rows), "weights": md.Simplex(weights)},
    )
    y = model.simulate([1.0], 4000, seed=0)[:, 0].numpy()
    assert (y[:, 1] == 10 * y[:, 0]).all()
    assert [np.mean(y[:, 0] == row[0]) for row in rows] == approx(weights, abs=0.032)


def test_a_simplex_has_the_derivative_of_its_weights():
    simplex = md.Simplex([0.1, 0.2, 0.3, 0.4])
    free = simplex.to_free(simplex.start)
    weights, slopes = simplex.from_free(free)
    moved = np.array([simplex.from_free(free + step)[0] for step in 1e-7 * np.eye(3)])
    assert weights == approx(simplex.start)
    assert slopes == approx((moved - weights) / 1e-7, abs=1e-6)
    with pytest.raises(ValueError, match="add up to 1"):
        md.Simplex([0.5, 0.6])


ABRUPT = {
    "draw.bernoulli": {"effects": lambda p, draw: {"gain": draw.bernoulli(p.a)}},
    "draw.choice": {"effects": lambda p, draw: {"gain": draw.choice([1, 2], [p.a, 1])}},
    "draw.poisson": {"effects": lambda p, draw: {"gain": draw.poisson(p.a)}},
    "round": {"effects": lambda p, draw: {"gain": draw.normal(p.a).round(decimals=1)}},
    "comparison": {"effects": lambda p, draw: {"gain": 1.0 * (draw.normal(p.a) > 0)}},
    "random time": {
        "effects": lambda p, draw: {"when": draw.exponential(p.a)},
        "jumps": lambda p: [(p.when, 1.0)],
    },
}


@pytest.mark.parametrize("cause", ABRUPT)
def test_only_the_gradient_that_would_be_wrong_is_refused(cause):
    params = {"a": 0.5, "b": 2.0, "gain": 1.0}
    model = md.Model(lambda t, x, p: p.b * p.gain, lambda p, draw: 0, params, **ABRUPT[cause])
    with pytest.raises(ValueError, match=f"no gradient in 'a'.*{cause}"):
        model.simulate([1.0], 5, params={"a": leaf(0.5)})
    b = leaf(2.0)
    y = model.simulate([1.0], 50, params={"b": b}, seed=0).sum()
    rise = model.simulate([1.0], 50, params={"b": 3.0}, seed=0).sum() - y
    assert torch.autograd.grad(y, b)[0].item() == approx(rise.item())


def test_a_count_of_a_state_has_no_gradient_in_what_shapes_that_state():
    model = md.Model(
        lambda t, x, p: (-p.k * x[0], x[0], p.other),
        lambda p, draw: (5, 0, 0),
        {"k": 1.0, "other": 1.0},
        observe=lambda t, x, p, draw: (draw.poisson(x[1]), x[2]),
    )
    assert model.simulate([1.0], 3, params={"other": leaf(1.0)}).requires_grad
    with pytest.raises(ValueError, match="no gradient in 'k'"):
        model.simulate([1.0], 3, params={"k": leaf(1.0)})


@pytest.mark.parametrize(
    "initial",
    [
        lambda p, draw: torch.where(draw.bernoulli(p.a) == 1, 1.0, 2.0),
        lambda p, draw: draw.choice([1, 2], [p.a, 1 - p.a]),
        lambda p, draw: draw.binomial(4, p.a),
        lambda p, draw: draw.poisson(1 - p.a),
        lambda p, draw: draw.negative_binomial(0.1, 1 - p.a),
    ],
)
def test_an_argument_out_of_range_is_an_error(initial):
    with pytest.raises(md.SolverError, match="out of range"):
        still(md.Model, initial, {"a": 1.5}).simulate([1.0], 3)


@pytest.mark.parametrize(
    ("initial", "message"),
    [
        (lambda p, draw: draw.bernoulli(30), "between 0 and 1"),
        (lambda p, draw: draw.gamma(1, 0), "shape of draw.gamma"),
        (lambda p, draw: draw.choice([p.a, 2], [1, 1, 1]), "2 rows"),
        (lambda p, draw: draw.choice([1, 2], [1, -1]), "at least 0"),
    ],
)
def test_a_bad_constant_is_named(initial, message):
    with pytest.raises(ValueError, match=message):
        still(md.Model, initial, {"a": 1.5}).simulate([1.0], 3)


def test_a_cast_to_whole_numbers_is_abrupt():
    model = md.Model(lambda t, x, p: 0, lambda p, draw: draw.normal(p.a, 0.1).long(), {"a": -2.5})
    assert model.route() == "compiled" and set(model.simulate([1], 50).ravel().tolist()) == {-2}
    with pytest.raises(ValueError, match="no gradient in 'a'"):
        model.simulate([1], 50, params={"a": leaf(2.5)})


@pytest.mark.parametrize("law", [lambda d, m: d.exponential(m), lambda d, m: d.gamma(m, 2)])
def test_a_negative_mean_gives_no_sample(law):
    with pytest.raises(md.SolverError):
        md.Model(lambda t, x, p: 0, lambda p, draw: law(draw, p.a), {"a": -1.0}).simulate([1], 5)
