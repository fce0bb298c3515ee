"""LLVM instructions for each operation of a graph, on vectors of numbers.

``exp``, ``log`` and their relatives are polynomials here, good to a few units in the last place,
because the C library's versions take one number at a time. Rarer functions do call it.
"""

import math
import struct
from typing import Any

from numpy.polynomial import Chebyshev, Polynomial

LANES = 8
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq"}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "copysign": "copysign"}
_INTRINSICS["periods"] = "floor"
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXPM1_OVER_R: Any = (  # Taylor's series, economised for |r| ≤ log(2)/2
    Polynomial([1 / math.factorial(k) for k in range(1, 16)])
    .convert((-0.3466, 0.3466), Chebyshev)
    .truncate(10)
    .convert(kind=Polynomial)
    .coef.tolist()
)


class Body:
    """The instructions of one function. Methods take and return the names of values."""

    def __init__(self, declarations: set[str], lanes: int) -> None:
        self._lanes = lanes
        self._vector, self._whole, self._mask = (
            f"<{lanes} x {k}>" for k in ("double", "i64", "i1")
        )
        self.lines: list[str] = []
        self._declarations = declarations
        self._masks: dict[str, str] = {}

    def _splat(self, element: str) -> str:
        return "<" + ", ".join([element] * self._lanes) + ">"

    def constant(self, value: float) -> str:
        return self._splat(f"double 0x{struct.pack('>d', value).hex()}")

    def _emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def _address(self, pointer: int, offset: int) -> str:
        return self._emit(f"getelementptr double, ptr %p{pointer}, i64 {offset}")

    def load(self, pointer: int, row: int) -> str:
        return self._emit(
            f"load {self._vector}, ptr {self._address(pointer, row * self._lanes)}, align 8"
        )

    def load_shared(self, pointer: int, row: int) -> str:
        number = self._emit(f"load double, ptr {self._address(pointer, row)}")
        first = self._emit(f"insertelement {self._vector} undef, double {number}, i32 0")
        return self._emit(
            f"shufflevector {self._vector} {first}, {self._vector} undef, <{self._lanes} x i32> zeroinitializer"
        )

    def store(self, value: str, pointer: int, row: int) -> None:
        address = self._address(pointer, row * self._lanes)
        self.lines.append(f"store {self._vector} {value}, ptr {address}, align 8")

    def apply(self, op: str, *operands: str | float) -> str:
        args = [a if isinstance(a, str) else self.constant(a) for a in operands]
        if op in _ARITHMETIC:
            return self._emit(f"{_ARITHMETIC[op]} contract {self._vector} {args[0]}, {args[1]}")
        if op in _COMPARISONS:
            mask = self._test(_COMPARISONS[op], *args)
            number = self._select(mask, 1.0, 0.0)
            self._masks[number] = mask
            return number
        if op in _INTRINSICS:
            return self._call(f"llvm.{_INTRINSICS[op]}.v{self._lanes}f64", self._vector, args)
        if hasattr(self, f"_op_{op}"):
            return getattr(self, f"_op_{op}")(*args)
        result = "undef"
        for lane in range(self._lanes):
            numbers = [self._emit(f"extractelement {self._vector} {a}, i32 {lane}") for a in args]
            number = self._call(op, "double", numbers)
            result = self._emit(
                f"insertelement {self._vector} {result}, double {number}, i32 {lane}"
            )
        return result

    def _call(self, function: str, kind: str, args: list[str]) -> str:
        self._declarations.add(f"declare {kind} @{function}({', '.join([kind] * len(args))})")
        return self._emit(f"call {kind} @{function}({', '.join(f'{kind} {a}' for a in args)})")

    def _test(self, predicate: str, a: str, b: str | float) -> str:
        return self._emit(
            f"fcmp {predicate} {self._vector} {a}, {b if isinstance(b, str) else self.constant(b)}"
        )

    def _select(self, mask: str, *branches: str | float) -> str:
        a, b = (v if isinstance(v, str) else self.constant(v) for v in branches)
        return self._emit(f"select {self._mask} {mask}, {self._vector} {a}, {self._vector} {b}")

    def _bits(self, value: str, *steps: tuple[str, int]) -> str:
        bits = self._emit(f"bitcast {self._vector} {value} to {self._whole}")
        for instruction, operand in steps:
            bits = self._emit(
                f"{instruction} {self._whole} {bits}, {self._splat(f'i64 {operand}')}"
            )
        return self._emit(f"bitcast {self._whole} {bits} to {self._vector}")

    def _fma(self, a: str, b: str | float, c: str | float) -> str:
        return self.apply("add", self.apply("mul", a, b), c)

    def _polynomial(self, x: str, coefficients: list[float]) -> str:
        """Estrin's scheme, whose chain of dependent operations is a third as long as Horner's."""
        terms = [self.constant(coefficient) for coefficient in coefficients]
        while len(terms) > 1:
            pairs = [self._fma(x, b, a) for a, b in zip(terms[::2], terms[1::2], strict=False)]
            terms = pairs + terms[2 * len(pairs) :]
            x = self.apply("mul", x, x) if len(terms) > 1 else x
        return terms[0]

    def _clamp(self, x: str, low: float, high: float) -> str:
        x = self._select(self._test("olt", x, low), low, x)
        return self._select(self._test("ogt", x, high), high, x)

    def _op_hold(self, a: str) -> str:
        return a

    _op_unbounded = _op_hold

    def _op_neg(self, a: str) -> str:
        return self._emit(f"fneg {self._vector} {a}")

    def _op_where(self, condition: str, a: str, b: str) -> str:
        return self._select(self._masks.get(condition) or self._test("une", condition, 0.0), a, b)

    def _op_max(self, a: str, b: str, predicate: str = "olt") -> str:
        chosen = self._select(self._test(predicate, a, b), b, a)
        return self._select(self._test("uno", b, b), b, chosen)

    def _op_min(self, a: str, b: str) -> str:
        return self._op_max(a, b, "ogt")

    def _exponential(self, x: str) -> tuple[str, str]:
        """2ⁿ and eʳ − 1, where x = n log 2 + r. The first is 0 or ∞ beyond float64's range."""
        x = self._clamp(x, -709.0, 710.0)
        rounded = self._fma(x, 1 / math.log(2), _ROUNDER)
        n = self.apply("sub", rounded, _ROUNDER)
        r = self._fma(n, -_LN2_LOW, self._fma(n, -_LN2_HIGH, x))
        series = self._polynomial(r, _EXPM1_OVER_R)
        return self._bits(rounded, ("add", 1023), ("shl", 52)), self.apply("mul", r, series)

    def _op_exp(self, x: str) -> str:
        scale, rest = self._exponential(x)
        return self.apply("mul", scale, self.apply("add", rest, 1.0))

    def _op_tanh(self, x: str) -> str:
        scale, rest = self._exponential(self.apply("mul", self.apply("abs", x), -2.0))
        expm1 = self._fma(scale, rest, self.apply("sub", scale, 1.0))
        return self.apply("copysign", self.apply("div", expm1, self.apply("add", expm1, 2.0)), x)

    def _op_log(self, x: str) -> str:
        """With x = 2ⁿ m and m within √2 of 1, log m = 2 atanh((m − 1)/(m + 1))."""
        one, root_half = 0x3FF0000000000000, 0x3FE6A09E667F3BCD
        shift = ("add", one - root_half)
        m = self._bits(x, shift, ("and", 2**52 - 1), ("add", root_half))
        n = self.apply("sub", self._bits(x, shift, ("lshr", 52), ("or", 0x433 << 52)), 2**52 + 1023)
        s = self.apply("div", self.apply("sub", m, 1.0), self.apply("add", m, 1.0))
        series = self._polynomial(self.apply("mul", s, s), [2 / k for k in range(1, 21, 2)])
        result = self._fma(n, math.log(2), self.apply("mul", s, series))
        result = self._select(self._test("olt", x, math.inf), result, x)
        result = self._select(self._test("oeq", x, 0.0), -math.inf, result)
        return self._select(self._test("olt", x, 0.0), math.nan, result)

    def _op_pow(self, a: str, b: str) -> str:
        size = self._op_exp(self.apply("mul", b, self._op_log(self.apply("abs", a))))
        parity = self._fma(self.apply("floor", self.apply("mul", b, 0.5)), -2.0, b)
        odd = self._select(self._test("oeq", parity, 1.0), self._op_neg(size), math.nan)
        negative = self._select(self._test("oeq", parity, 0.0), size, odd)
        result = self._select(self._test("olt", a, 0.0), negative, size)
        return self._select(self._test("oeq", b, 0.0), 1.0, result)
