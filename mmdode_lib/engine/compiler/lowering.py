"""What each PyTorch (ATen) operation means in scalars.

A rule takes the operation's arguments, with every tensor as a NumPy array of nodes. An operation
with no rule is decomposed by PyTorch into ones that have.
"""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from .graph import OPERATIONS, Graph

Nodes = np.ndarray  # of nodes, in the shape of a tensor; a Python number stands for a constant
Rule = Callable[..., Nodes]

# These only move numbers about, so PyTorch itself runs them on the indices of the nodes.
MOVES = frozenset(
    "cat stack clone copy roll flip repeat index index_select gather tril triu diag_embed "
    "_unsafe_view reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d "
    "constant_pad_nd index_put lift_fresh_copy".split()
)
# These read only the shape of their tensor.
CREATORS = frozenset(
    "zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty".split()
)


def rules(graph: Graph) -> dict[str, Rule]:
    """The rules, by the name of the ATen operation, building their nodes in `graph`."""

    def each(op: str) -> Rule:
        arity = 3 if op in ("where", "count_quantile") else getattr(OPERATIONS[op], "nin", 1)
        return np.frompyfunc(lambda *args: graph.apply(op, *args), arity, 1)

    f = {op: each(op) for op in OPERATIONS}

    def fold(op: str) -> Rule:
        def rule(
            a: np.ndarray,
            dim: int | list[int] | None = None,
            keepdim: bool = False,
            dtype: object = None,
        ) -> Nodes:
            axes = np.atleast_1d(range(a.ndim) if dim in (None, []) else dim).astype(int)
            a = np.moveaxis(a, axes, range(len(axes))) if a.ndim else a
            rows = a.reshape(math.prod(a.shape[: len(axes)]), math.prod(a.shape[len(axes) :]))
            if not len(rows):
                return np.full(rows.shape[1], graph.one if op == "mul" else graph.zero)
            return reduce(f[op], rows)

        return rule

    def divide(a: Nodes, b: Nodes, rounding_mode: str | None = None) -> Nodes:
        if rounding_mode == "trunc":
            raise NotImplementedError
        return f["floor"](f["div"](a, b)) if rounding_mode else f["div"](a, b)

    def nearest(a: Nodes, decimals: int = 0) -> Nodes:
        if decimals:
            return np.true_divide(nearest(f["mul"](a, 10.0**decimals)), 10.0**decimals)
        up = f["floor"](f["add"](a, 0.5))
        even = f["mul"](f["floor"](f["mul"](up, 0.5)), 2)
        return f["where"](f["eq"](f["sub"](up, a), 0.5), even, up)

    def clamp(a: Nodes, min: Nodes | None = None, max: Nodes | None = None) -> Nodes:
        a = a if min is None else f["max"](a, min)
        return a if max is None else f["min"](a, max)

    def softplus(a: Nodes, beta: float = 1, threshold: float = 20) -> Nodes:
        z = f["mul"](a, beta)
        smooth = f["log1p"](f["exp"](f["min"](z, threshold)))
        return f["div"](f["max"](z, smooth), beta)

    def addmm(c: Nodes, a: Nodes, b: Nodes, beta: float = 1, alpha: float = 1) -> Nodes:
        return f["add"](f["mul"](c, beta), f["mul"](a @ b, alpha))

    def extreme(op: str) -> Rule:
        return lambda a, other=None: fold(op)(a) if other is None else f[op](a, other)

    def mean(a: np.ndarray, *args: object, **kwargs: object) -> Nodes:
        total = fold("add")(a, *args, **kwargs)
        return f["div"](total, a.size / total.size)

    def negate(a: Nodes) -> Nodes:
        return f["eq"](a, 0)

    def truth(a: Nodes) -> Nodes:
        return f["where"](a, 1, 0)

    return {
        **{
            op: f[op]
            for op in OPERATIONS
            if op not in ("ndtri", "gammaln", "periods", "unbounded", "opaque")
        },
        **dict.fromkeys(("mm", "mv", "dot", "bmm"), np.matmul),
        **dict.fromkeys(("addmm", "addmv"), addmm),
        **dict.fromkeys(("logical_not", "bitwise_not"), negate),
        **dict.fromkeys(("logical_and", "bitwise_and"), lambda a, b: f["where"](a, truth(b), 0)),
        **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: f["where"](a, 1, truth(b))),
        "add": lambda a, b, alpha=1: f["add"](a, f["mul"](b, alpha)),
        "sub": lambda a, b, alpha=1: f["sub"](a, f["mul"](b, alpha)),
        "rsub": lambda a, b, alpha=1: f["sub"](b, f["mul"](a, alpha)),
        "div": divide,
        "remainder": lambda a, b: f["sub"](a, f["mul"](f["periods"](f["div"](a, b)), b)),
        "reciprocal": lambda a: f["div"](1, a),
        "rsqrt": lambda a: f["pow"](a, -0.5),
        "exp2": lambda a: f["pow"](2, a),
        "log2": lambda a: f["div"](f["log"](a), math.log(2)),
        "log10": lambda a: f["div"](f["log"](a), math.log(10)),
        "sigmoid": lambda a: f["div"](1, f["add"](1, f["exp"](f["min"](f["neg"](a), 500)))),
        "softplus": softplus,
        "special_ndtri": f["ndtri"],
        "lgamma": f["gammaln"],
        "relu": lambda a: f["max"](0, a),
        "sign": lambda a: f["sub"](f["lt"](0, a), f["lt"](a, 0)),
        "ceil": lambda a: f["neg"](f["floor"](f["neg"](a))),
        "trunc": lambda a: f["copysign"](f["floor"](f["abs"](a)), a),
        "round": nearest,
        "clamp": clamp,
        "clamp_min": f["max"],
        "clamp_max": f["min"],
        "maximum": f["max"],
        "minimum": f["min"],
        "max": extreme("max"),
        "min": extreme("min"),
        "gt": lambda a, b: f["lt"](b, a),
        "ge": lambda a, b: f["le"](b, a),
        "ne": lambda a, b: negate(f["eq"](a, b)),
        "fill": lambda a, value: np.full(a.shape, f["add"](value, 0)),
        "zero": lambda a: np.full(a.shape, graph.zero),
        "_to_copy": lambda a, **options: a,
        "sum": fold("add"),
        "prod": fold("mul"),
        "amax": fold("max"),
        "amin": fold("min"),
        "mean": mean,
        "cumsum": lambda a, dim, dtype=None: np.cumsum(a, dim),
        "linalg_vector_norm": lambda a, order=2, *args, **kwargs: _norm(f, fold, a, order, *args),
    }


def _norm(f: dict, fold: Callable[[str], Rule], a: Nodes, order: float, *args: object) -> Nodes:
    if order == 0 or math.isinf(order):
        raise NotImplementedError
    return f["pow"](fold("add")(f["pow"](f["abs"](a), order), *args), 1 / order)
