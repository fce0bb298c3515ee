"""What Numba loops need to drive compiled programs: a disk cache, raw calls and a tile product."""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import caching, cgutils, types
from numba.extending import intrinsic

from .instructions import LANES

TILE = 4 * LANES


class _Cache(caching.FunctionCache):
    """Numba's disk cache, except that a damaged entry is compiled again instead of raising."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (pickle.UnpicklingError, EOFError, ValueError, RuntimeError):
            self.flush()
            return None


def jit(function: Callable[..., Any]) -> Any:
    """Compile with Numba, without the GIL, and cache on disk wherever a folder can be written."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


inline: Any = numba.njit(inline="always", error_model="numpy")


@inline
def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line, where vector loads are fastest."""
    raw = np.zeros(size + LANES)
    skip = (-np.int64(raw.ctypes.data) // 8) % LANES
    return raw[skip : skip + size]


@inline
def address(array: np.ndarray) -> np.int64:
    return np.int64(array.ctypes.data)


def _keep(context: Any, arrays: Any) -> Any:
    """Keep `arrays` allocated up to here. Numba frees one after its last use by name."""
    return types.void(arrays), lambda context, *_: context.get_dummy_value()


def _call(context: Any, function: Any, pointers: Any) -> Any:
    """Call the native function at address `function` with a tuple of addresses."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = ir.DoubleType().as_pointer()
        values = [builder.inttoptr(p, pointer) for p in cgutils.unpack_tuple(builder, args[1])]
        kind = ir.FunctionType(ir.VoidType(), [pointer] * len(values))
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)
        return context.get_dummy_value()

    return types.void(function, pointers), generate


def _strip_product(rows: int) -> Any:
    """Rows of `product`, with every sum held in a register. BLAS has no call this small."""
    vector = ir.VectorType(ir.DoubleType(), LANES)
    wide = binding.get_host_cpu_features().get("avx512f", False)
    across = TILE // LANES if wide else 1

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        c, c_row, a, a_row, a_step, b, b_row, depth, add = cgutils.unpack_tuple(builder, args[0])

        def at(base: Any, kind: Any, *terms: tuple[Any, Any]) -> Any:
            for stride, count in terms:
                count = base.type(count) if isinstance(count, int) else count
                base = builder.add(base, builder.mul(stride, count))
            return builder.inttoptr(base, kind.as_pointer())

        width = c.type(8 * LANES)
        adding = builder.icmp_signed("!=", add, add.type(0))
        spread = ir.VectorType(ir.IntType(32), LANES)(None)
        for first in range(0, TILE // LANES, across):
            columns = range(first, first + across)
            out = {
                (r, v): at(c, vector, (c_row, r), (width, v)) for r in range(rows) for v in columns
            }
            sums = {
                key: cgutils.alloca_once_value(
                    builder, builder.select(adding, builder.load(p, align=8), vector(None))
                )
                for key, p in out.items()
            }
            with cgutils.for_range(builder, depth) as loop:
                k = loop.index
                right = {
                    v: builder.load(at(b, vector, (b_row, k), (width, v)), align=8) for v in columns
                }
                for r in range(rows):
                    left = builder.load(at(a, ir.DoubleType(), (a_row, r), (a_step, k)))
                    left = builder.insert_element(vector(None), left, ir.IntType(32)(0))
                    left = builder.shuffle_vector(left, left, spread)
                    for v in columns:
                        term = builder.fmul(left, right[v], flags=["contract"])
                        total = builder.fadd(builder.load(sums[r, v]), term, flags=["contract"])
                        builder.store(total, sums[r, v])
            for key, p in out.items():
                builder.store(builder.load(sums[key]), p, align=8)
        return context.get_dummy_value()

    return intrinsic(lambda context, arguments: (types.void(arguments), generate))


keep: Any = intrinsic(_keep)
call: Any = intrinsic(_call)
_four_rows, _one_row = _strip_product(4), _strip_product(1)


@jit
def product(
    c: int, c_row: int, a: int, a_row: int, a_step: int, b: int, b_row: int,
    rows: int, depth: int, add: int,
) -> None:  # fmt: skip
    """C = A B, or C += A B, for A of (rows, depth) and B of (depth, TILE).

    `c`, `a` and `b` are addresses, and their strides are in bytes.
    """
    for r in range(0, rows - 3, 4):
        _four_rows((c + r * c_row, c_row, a + r * a_row, a_row, a_step, b, b_row, depth, add))
    for r in range(rows - rows % 4, rows):
        _one_row((c + r * c_row, c_row, a + r * a_row, a_row, a_step, b, b_row, depth, add))
