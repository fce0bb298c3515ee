"""What Numba loops need to drive compiled programs: a disk cache, raw calls and a tile product."""

import contextlib
import hashlib
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, codegen, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from .compiler.instructions import LANES

Intrinsic = tuple[Signature, Callable[..., ir.Value]]  # its types, and what generates its code
TILE = 4 * LANES
_WORD = ir.IntType(64)
_SOURCES = sorted(Path(__file__).parent.rglob("*.py"))  # a loop holds code from any of these
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).digest()
_DAMAGE = (OSError, EOFError, pickle.UnpicklingError, ValueError, RuntimeError)


def cpu_features() -> str:
    """As LLVM writes them. Numba's version also works where LLVM cannot tell, as on some Macs."""
    return codegen.get_host_cpu_features()


class _CheckedFiles(caching.IndexDataCacheFile):
    """An index and its data files, each of which says what it was compiled from.

    Numba writes the index first and reuses the names of data files. If the second write fails, a
    new index would otherwise point to the code of an older version.
    """

    def save(self, key: object, data: object) -> None:
        super().save(key, (self._origin(key), data))

    def load(self, key: object) -> Any:
        stored = super().load(key)
        return stored[1] if stored and stored[0] == self._origin(key) else None

    def _origin(self, key: object) -> tuple:
        return key, self._source_stamp, self._version


class _Cache(caching.FunctionCache):
    """Numba's disk cache, which also watches the files that loops call into, and survives damage."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp(), _DIGEST
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Signature, target_context: BaseContext) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except _DAMAGE:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Signature, data: object) -> None:
        with contextlib.suppress(*_DAMAGE):  # such as a full disk
            super().save_overload(sig, data)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile with Numba, without the GIL, and cache on disk wherever a folder can be written."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with contextlib.suppress(RuntimeError):
        compiled._cache = _Cache(function)
    return compiled


def borrowing(function: Callable[..., Any]) -> Any:
    """`jit` for a function that makes no array. It skips reference counts, which threads fight over."""
    return jit(function, _nrt=False)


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


def _keep(context: object, arrays: types.Type) -> Intrinsic:
    """Keep `arrays` allocated up to here. Numba frees one after its last use by name."""
    return types.void(arrays), lambda context, *_: context.get_dummy_value()


def _call(context: object, function: types.Type, pointers: types.Type) -> Intrinsic:
    """Call the native function at address `function` with a tuple of addresses."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(_WORD, [_WORD] * len(values))
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int64(function, pointers), generate


def _entry_point(context: Any, function: Any, arguments: Any) -> Intrinsic:
    """Two addresses with which any thread can `call` the jitted `function` on `arguments`.

    That call returns 1 if the function raises. They hold until the caller returns.
    """
    inner = function.get_call_type(context, tuple(arguments), {})

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        compiled = function.dispatcher.overloads[inner.args]
        context.add_linking_libs([compiled.library])
        packed = cgutils.alloca_once_value(builder, args[1])
        entry = ir.Function(builder.module, ir.FunctionType(_WORD, [_WORD]), "entry")
        entry.linkage, body = "internal", ir.IRBuilder(entry.append_basic_block())
        values = cgutils.unpack_tuple(body, body.load(body.inttoptr(entry.args[0], packed.type)))
        status, _ = context.call_internal_no_propagate(body, compiled.fndesc, inner, values)
        body.ret(body.zext(status.is_error, _WORD))
        found = [builder.ptrtoint(pointer, _WORD) for pointer in (entry, packed)]
        return context.make_tuple(builder, signature.return_type, found)

    return types.UniTuple(types.int64, 2)(function, arguments), generate


def _atomic(
    context: object,
    op: types.StringLiteral,
    array: types.Type,
    index: types.Type,
    value: types.Type,
) -> Intrinsic:
    """``array[index]`` as it was before an indivisible "add", "max" or "xchg", or a mere "load"."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        at = builder.gep(context.make_array(array)(context, builder, args[1]).data, [args[2]])
        if op.literal_value == "load":
            return builder.load_atomic(at, "seq_cst", 8)
        return builder.atomic_rmw(op.literal_value, at, args[3], "seq_cst")

    return types.int64(op, array, types.int64, types.int64), generate


def _strip_product(rows: int) -> Any:
    """Rows of `product`, with every sum held in a register. BLAS has no call this small."""
    vector = ir.VectorType(ir.DoubleType(), LANES)
    across = TILE // LANES if "+avx512f" in cpu_features() else 1

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        c, c_row, a, a_row, a_step, b, b_row, depth, add = cgutils.unpack_tuple(builder, args[0])

        def at(base: ir.Value, kind: ir.Type, *terms: tuple[ir.Value, ir.Value | int]) -> ir.Value:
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
entry_point: Any = intrinsic(_entry_point)
atomic: Any = intrinsic(prefer_literal=True)(_atomic)
_four_rows, _one_row = _strip_product(4), _strip_product(1)


@jit
def product(
    c: int,
    c_row: int,
    a: int,
    a_row: int,
    a_step: int,
    b: int,
    b_row: int,
    rows: int,
    depth: int,
    add: int,
) -> None:
    """C = A B, or C += A B, for A of (rows, depth) and B of (depth, TILE).

    `c`, `a` and `b` are addresses, and their strides are in bytes.
    """
    for r in range(0, rows - 3, 4):
        _four_rows((c + r * c_row, c_row, a + r * a_row, a_row, a_step, b, b_row, depth, add))
    for r in range(rows - rows % 4, rows):
        _one_row((c + r * c_row, c_row, a + r * a_row, a_row, a_step, b, b_row, depth, add))
