"""Seeded properties of random models, samples, tables and fits."""

import numpy as np
import pytest
import torch
import torch.nn.functional as functional
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pandas.testing import assert_frame_equal
from pytest import approx

import mmdode_lib as md

pytestmark = pytest.mark.slow

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("seeded")


def assigned(a, b):
    out = torch.zeros(2)
    out[0], out[1:] = a[1] * b[0], b[:1]
    return out.add_(a)


# Each takes two vectors in (−1, 1)². Between them they use every derivative of the compiler.
SMOOTH = [
    *(lambda a, b, f=getattr(torch, name): f(0.9 * a) + b for name in
      "exp expm1 log1p sin cos tan asin acos atan sinh cosh tanh erf erfc sigmoid exp2 neg square".split()),
    *(lambda a, b, f=getattr(torch, name): f(1.5 + a) * b for name in "sqrt rsqrt log log2 log10 reciprocal".split()),
    *(lambda a, b, f=getattr(functional, name): f(a) - b for name in "softplus silu gelu".split()),
    lambda a, b: (2 + a) ** b + 1.7**a + (2 + b) ** 2.6 - a**3 + (2 + a) ** -1.5,
    lambda a, b: torch.atan2(a, 2 + b) + a / (2 - b) + torch.special.ndtri(0.5 + 0.4 * a),
    lambda a, b: torch.outer(a, b) @ a + a @ b + functional.linear(a, torch.stack([a, b]), b),
    lambda a, b: a.sum() * b.prod() + a.mean() + b.cumsum(0) + (2 + a).norm() + a.softmax(0),
    lambda a, b: a.roll(1) * b.flip(0) + torch.cat([a, b])[[3, 0]] + torch.diff(functional.pad(a, (1, 0), value=0.3)),
    assigned,
]  # fmt: skip
KINKED = [
    lambda a, b: torch.maximum(a, b) + 2 * torch.minimum(a, -b) + a.amax() - b.min(),
    lambda a, b: a.abs() + b.relu() + a.clamp(-0.2, 0.3) + functional.elu(b),
    lambda a, b: torch.where(a > b, a - b, (a - b) ** 2),
]


def random_model(operations, eager):
    def rhs(t, x, p):
        a, b = x.tanh(), (p.k * (1 + t)).sin()
        for operation in operations:
            a, b = (a + operation(a, b) / 4).sin(), a
        return a - 0.3 * x + (0 * torch.special.i0(a) if eager else 0)

    return md.Model(rhs, lambda p, draw: draw.normal(p.k, 0.5), {"k": md.Real([0.3, -0.6])})


def outcome(operations, eager, gradient, rtol):
    model, k = random_model(operations, eager), torch.tensor([0.3, -0.6]).double().requires_grad_()
    assert (model.route() == "compiled") != eager
    y = model.simulate([0.3], 3, params={"k": k}, seed=0, gradient=gradient, rtol=rtol)
    return np.concatenate([y.detach().ravel(), torch.autograd.grad((y**2).sum(), k)[0]])


@settings(max_examples=6)
@given(st.lists(st.sampled_from(SMOOTH + KINKED), min_size=1, max_size=3))
@example(SMOOTH[:12])
@example(SMOOTH[12:27])
@example(SMOOTH[27:])
@example(KINKED)
def test_compiled_and_eager_agree_by_both_paths(operations):
    found = [
        outcome(operations, eager, path, 1e-8)
        for eager in (False, True)
        for path in ("forward", "adjoint")
    ]
    for other in found[1:]:
        assert other == approx(found[0], rel=1e-5, abs=1e-6)


@given(arrays(float, 8, elements=st.floats(-700, 700)))
def test_the_vector_functions_are_exact_to_rounding(values):
    def functions(x):
        return torch.stack([x.exp(), x.tanh(), (x.abs() + 1e-300).log()])

    model = md.Model(lambda t, x, p: 0 * x, lambda p, draw: functions(p.x), {})
    found = model.simulate([0], 8, covariates={"x": values})[:, 0]
    assert found.numpy() == approx(functions(torch.tensor(values)).T.numpy(), rel=2e-14, abs=1e-300)


samples = arrays(
    float,
    st.tuples(st.integers(2, 40), st.just(3)),
    elements=st.integers(-40, 40).map(lambda i: i / 8),
)
kernels = st.sampled_from([
    md.Gaussian(2.0), md.Matern(2.0, 0.5), md.Matern(2.0, 1.5), md.InverseMultiquadric(1.0), md.Energy(),
    md.Polynomial([1, 0.1, 0.01]), md.Gaussian(1.0) * md.Matern(3.0) + md.Energy(),
])  # fmt: skip


@given(samples, samples, kernels, st.floats(-1e3, 1e3))
def test_the_symmetries_of_mmd(x, y, kernel, shift):
    value = approx(md.mmd2(x, y, kernel).item(), abs=1e-9)
    assert md.mmd2(y, x, kernel).item() == value
    assert md.mmd2(x[::-1], np.roll(y, 1, 0), kernel).item() == value
    assert not kernel.radial or md.mmd2(x + shift, y + shift, kernel).item() == value
    assert md.mmd2(x, y, kernel, unbiased=False) >= 0


numbers = st.floats(-1e12, 1e12)
ids = st.text("ab0 7,;\"'=µ", min_size=1, max_size=4).map(lambda text: f"{text}x".strip())


@given(
    rows=st.lists(st.tuples(ids, numbers, numbers, numbers | st.just(np.nan)), min_size=1),
    sep=st.sampled_from(",;\t"),
)
def test_a_table_survives_a_round_trip(tmp_path_factory, rows, sep):
    import pandas as pd

    names, path = (
        {"id": "individual", "time": "time", "values": ["a", "b"]},
        tmp_path_factory.mktemp("t") / "t.csv",
    )
    frame = md.Data.long(
        pd.DataFrame(rows, columns=["individual", "time", "a", "b"]), **names
    ).to_frame()
    frame[::-1].to_csv(path, sep=sep, index=False)
    assert len(frame) == len(rows)
    assert_frame_equal(md.Data.long(path, **names).to_frame(), frame, check_exact=True)


@settings(max_examples=8)
@given(name=st.text(min_size=1, max_size=5), seed=st.integers(0, 100), kernel=kernels)
def test_a_fit_survives_a_round_trip(tmp_path_factory, name, seed, kernel):
    model = md.Model(
        lambda t, x, p: 0, lambda p, draw: draw.normal(p["k" + name]), {"k" + name: md.Real(0.0)}
    )
    data = md.Data.snapshots({0: np.random.default_rng(seed).normal(size=20)}, outputs=["y" + name])
    fit, path = (
        md.fit(model, data, method=md.Adam(0.05, 10, 20), kernel=kernel),
        tmp_path_factory.mktemp("f") / "f",
    )
    fit.save(path)
    loaded = md.load(path, model)
    assert (loaded.params, repr(loaded)) == (fit.params, repr(fit))
