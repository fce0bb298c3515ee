"""Each rule of the compiler against the PyTorch operation that it stands for."""

import numpy as np
import pytest
import torch
from pytest import approx

from mmdode_lib.engine import CPU, count_quantile, gamma_quantile
from mmdode_lib.engine.compiler import lowering
from mmdode_lib.engine.compiler.graph import Graph, ancestors, evaluate, named
from mmdode_lib.engine.compiler.trace import Tracer

aten = torch.ops.aten
A, B = np.array([[0.3, 0.85], [0.55, 0.1]]), np.array([[1.5, 0.85], [-2.5, 0.7]])
OF_A = (
    "sqrt rsqrt log log1p log2 log10 asin acos special_ndtri reciprocal zero_ sum prod mean max min "
    "lgamma digamma"
)
OF_B = (
    "neg abs exp expm1 exp2 sin cos tan atan sinh cosh tanh erf erfc floor ceil trunc round sign "
    "relu sigmoid softplus linalg_vector_norm"
)
OF_BOTH = "add sub rsub mul div pow atan2 copysign remainder maximum minimum lt le gt ge eq ne mm"
OF_TRUTHS = "logical_and logical_or bitwise_and bitwise_or"
CASES = {
    **{n.rstrip("_"): lambda a, b, f=getattr(aten, n): f(a.clone()) for n in OF_A.split()},
    **{n: lambda a, b, f=getattr(aten, n): f(b) for n in OF_B.split()},
    **{n: getattr(aten, n) for n in OF_BOTH.split()},
    **{n: lambda a, b, f=getattr(aten, n): f(a > 0.5, b > 0) for n in OF_TRUTHS.split()},
    "count_quantile": lambda a, b: count_quantile(a, 9 * b.abs(), a / 2),
    "gammainccinv": lambda a, b: gamma_quantile(b.abs(), a),
    "hold": lambda a, b: gamma_quantile(b.abs(), a),
    "logical_not": lambda a, b: aten.logical_not(a > b),
    "bitwise_not": lambda a, b: ~(a > b),
    "where": lambda a, b: torch.where(a > b, a, b),
    "clamp": lambda a, b: b.clamp(0, 1),
    "clamp_min": lambda a, b: aten.clamp_min(b, 0.8),
    "clamp_max": lambda a, b: aten.clamp_max(b, 0.8),
    "fill": lambda a, b: a.clone().fill_(b[0, 0]),
    "_to_copy": lambda a, b: (a > b).double(),
    "amax": lambda a, b: b.amax(0),
    "amin": lambda a, b: b.amin(1),
    "cumsum": lambda a, b: b.cumsum(1),
    "mv": lambda a, b: torch.mv(a, b[0]),
    "dot": lambda a, b: torch.dot(a[0], b[1]),
    "bmm": lambda a, b: torch.bmm(a[None], b[None]),
    "addmm": lambda a, b: torch.addmm(a, a, b, beta=0.5, alpha=2),
    "addmv": lambda a, b: torch.addmv(a[0], b, a[1], beta=3),
}


def test_every_rule_has_a_case():
    assert set(lowering.rules(Graph())) == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_gives_what_pytorch_does(name):
    tracer, used = Tracer(), []
    rule = tracer._rules[name]
    tracer._rules[name] = lambda *args, **kwargs: used.append(name) or rule(*args, **kwargs)
    with tracer.recording(CPU):  # on other numbers than the graph is then evaluated at
        a, b = (tracer.input(label, torch.full((2, 2), 0.5)) for label in "ab")
        nodes = tracer.nodes(CASES[name](a, b))
    order, tables = ancestors(nodes), {"a": A.ravel(), "b": B.ravel()}
    known = {leaf: tables[leaf.value[0]][leaf.value[1]] for leaf in named(order, "a", "b")}
    values = evaluate(order, known)
    expected = CASES[name](torch.tensor(A), torch.tensor(B)).double().ravel().tolist()
    assert used and not tracer.obstacle
    assert [float(values[node]) for node in nodes] == approx(expected, rel=1e-12)
