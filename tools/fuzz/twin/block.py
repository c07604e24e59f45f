"""Blocks and scalars, and their operators."""

from __future__ import annotations

import operator
from typing import Any, Callable, Union

import numpy as np

from fuzz.dtypes import BOOL, F32, DType
from fuzz.twin.holding import held
from fuzz.twin.rounding import finite_part, nearest, require, rounded_by, settle
from fuzz.twin.wrapping import Wrap, steer_by, wrap_of

Operand = Union["Block", int, float]


class Block:
    """The kernel's value lies within `error` of `values`."""

    wrap = Wrap.NONE
    is_shifted_left = False
    # It comes from loads and literals by operations that IEEE 754 defines to the last bit. So its
    # zeros have signs, and no dot or reduction can take in what is added to it.
    is_strict = False

    def __init__(self, values: Any, dtype: DType, error: Any = 0.0) -> None:
        self.values: np.ndarray = np.asarray(values, dtype.storage)
        self.error: np.ndarray = np.asarray(error)
        if self.error.shape != self.values.shape:
            self.error = np.broadcast_to(error, self.values.shape)
        self.dtype = dtype

    @staticmethod
    def of(value: Operand, dtype: DType) -> Block:
        """A block of that type already, or a literal that takes it."""
        if isinstance(value, Block):
            require(value.dtype is dtype, f"expected {dtype}, found {value.dtype}")
            return value
        if dtype.is_float:
            return Block.rounded(np.float64(value), 0.0, dtype).strict_if(True)
        require(
            isinstance(value, int) and np.array(value).astype(dtype.storage) == value, "literal"
        )
        return Block(value, dtype)

    @staticmethod
    def rounded(values: Any, error: Any, dtype: DType) -> Block:
        values, error = settle(values, error, dtype)
        return Block(values, dtype, error)

    def strict_if(self, condition: object) -> Block:
        self.is_strict = bool(condition)
        return self

    def made_from(self, *operands: Block, at_most: Wrap = Wrap.CHAIN) -> Block:
        """Passes on what is known of the operands.

        An operation that changed nothing may be folded away, and then it ends no chain.
        """
        for x in operands:
            if x.wrap:
                is_kept = x.wrap <= at_most or np.array_equal(x.values, self.values)
                self.wrap = max(self.wrap, x.wrap if is_kept else at_most)
        return self.strict_if(all(x.is_strict or not x.dtype.is_float for x in operands))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def certain(self) -> np.ndarray:
        """The values, for a use in which the least error could change everything."""
        require(not self.error.any(), "a decision rests on a rounded value")
        return self.values

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> Block:
        return Block(move(self.values), self.dtype, move(self.error)).made_from(self)

    def __getitem__(self, key: Any) -> Block:
        entries = key if isinstance(key, tuple) else (key,)
        plain = tuple(int(at.values) if isinstance(at, Block) else at for at in entries)
        return self.rearranged(lambda array: array[plain])

    @property
    def T(self) -> Block:
        return self.rearranged(lambda array: array.swapaxes(-1, -2))

    def __bool__(self) -> bool:
        require(self.shape == (), "a condition is no scalar")
        steer_by(self.wrap)
        return bool(self.certain)

    def to(self, dtype: DType) -> Block:
        if dtype is self.dtype:
            return self
        if dtype is BOOL:
            return self != 0
        is_link = dtype.is_integer and min(dtype.bits, self.dtype.bits) >= 32
        return self._converted(dtype).made_from(self, at_most=Wrap.CHAIN if is_link else Wrap.READ)

    def _converted(self, dtype: DType) -> Block:
        if not self.dtype.is_float:
            if dtype.is_float:
                return Block.rounded(self.values.astype(np.float64), 0.0, dtype)
            return Block(self.values.astype(dtype.storage), dtype)
        if not dtype.is_float:
            whole, limits = held(np.trunc(self.certain)), np.iinfo(dtype.storage)
            require((whole >= limits.min) & (whole < limits.max), "a float does not fit")
            return Block(whole.astype(dtype.storage), dtype)
        values = self.values
        if dtype.is_fp8:
            values = rounded_by(lambda x: np.clip(x, -dtype.largest, dtype.largest), values)
        # Unlike arithmetic, a cast has no freedom in how it rounds.
        return Block.rounded(
            np.where(self.error, values, nearest(values, dtype)), self.error, dtype
        )

    def __neg__(self) -> Block:
        return self * -1.0 if self.dtype.is_float else 0 - self

    def __invert__(self) -> Block:
        # `~x` is `-1 - x`.
        return Block(~self.values, self.dtype).made_from(self)

    def __add__(self, other: Operand) -> Block:
        return add(operator.add, self, other) if is_operand(other) else NotImplemented

    def __sub__(self, other: Operand) -> Block:
        return add(operator.sub, self, other)

    def __rsub__(self, other: Operand) -> Block:
        return add(operator.sub, other, self)

    def __mul__(self, other: Operand) -> Block:
        a, b = unify(self, other)
        require(a.dtype is not BOOL and not a.dtype.is_fp8, "no arithmetic in this type")
        if not a.dtype.is_float:
            return link(operator.mul, a, b)
        lacks_sign = [(x.error > 0) & (np.abs(x.values) <= x.error) for x in (a, b)]
        is_doubtful = lacks_sign[0] | lacks_sign[1]
        values = a.values * b.values
        require(np.isfinite(values) | ~is_doubtful, "an infinity meets what may be zero")
        result = Block.rounded(values, product_error(np.multiply, a, b), a.dtype)
        return result.strict_if(a.is_strict and b.is_strict and not is_doubtful.any())

    def __pow__(self, exponent: int) -> Block:
        require(exponent == 2, "only squares are made")
        return self * self

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Block:
        a, b = unify(self, other)
        require(a.dtype.is_float and a.dtype.bits >= 32, "/ would change the type")
        least = np.abs(b.values) - b.error
        require((least > 1e-30) & (np.abs(b.values) < 1e30), "a divisor is extreme")
        size = np.abs(finite_part(a.values / b.values))
        error = (a.error + size * b.error) / least + size * 2.0 ** (2 - a.dtype.precision)
        return Block.rounded(a.values / b.values, error, a.dtype)

    def __mod__(self, other: Operand) -> Block:
        a, b = unify(self, other)
        require(a.dtype.is_integer and b.values != 0, "a division by zero, or of floats")
        if a.dtype.kind == "int":
            require((a.values != np.iinfo(a.dtype.storage).min) | (b.values != -1), "overflow")
        return Block(np.fmod(a.values, b.values), a.dtype).made_from(a, b, at_most=Wrap.READ)

    def __rmod__(self, other: Operand) -> Block:
        return operator.mod(*unify(other, self))

    def __rfloordiv__(self, other: Operand) -> Block:
        return operator.floordiv(*unify(other, self))

    def __floordiv__(self, other: Operand) -> Block:
        a, b = unify(self, other)
        quotient = (a.values - (a % b).values) // b.values
        # Dividing by -1 negates.
        at_most = Wrap.CHAIN if (b.values == -1).all() else Wrap.READ
        return Block(quotient, a.dtype).made_from(a, b, at_most=at_most)

    def __lshift__(self, other: Operand) -> Block:
        a, b = unify(self, other)
        result = shift(operator.lshift, a, b)
        result.wrap = max(result.wrap, wrap_of(lambda x, by: x * 2**by, a.values, b.values))
        return result.made_from(a)

    def __rshift__(self, other: Operand) -> Block:
        return shift(operator.rshift, self, other)

    def __and__(self, other: Operand) -> Block:
        return bitwise(operator.and_, self, other)

    def __or__(self, other: Operand) -> Block:
        return bitwise(operator.or_, self, other)

    def __xor__(self, other: Operand) -> Block:
        return bitwise(operator.xor, self, other)

    def __lt__(self, other: Operand) -> Block:
        return compare(operator.lt, self, other)

    def __le__(self, other: Operand) -> Block:
        return compare(operator.le, self, other)

    def __gt__(self, other: Operand) -> Block:
        return compare(operator.gt, self, other)

    def __ge__(self, other: Operand) -> Block:
        return compare(operator.ge, self, other)

    def __eq__(self, other: Operand) -> Block:  # type: ignore[override]
        return compare(operator.eq, self, other)

    def __ne__(self, other: Operand) -> Block:  # type: ignore[override]
        return compare(operator.ne, self, other)


def is_operand(value: object) -> bool:
    return isinstance(value, (Block, int, float))


def unify(a: Operand, b: Operand) -> tuple[Block, Block]:
    """Both in one type. A literal takes the other's, and a signed integer may widen."""
    if not isinstance(a, Block):
        require(isinstance(b, Block), "neither operand has a type")
        return unify(b, a)[::-1]
    if isinstance(b, Block) and a.dtype.kind == b.dtype.kind == "int":
        wider = max(a.dtype, b.dtype, key=lambda dtype: dtype.bits)
        return a.to(wider), b.to(wider)
    return a, Block.of(b, a.dtype)


def add(function: Callable, left: Operand, right: Operand) -> Block:
    a, b = unify(left, right)
    require(a.dtype is not BOOL and not a.dtype.is_fp8, "no arithmetic in this type")
    if not a.dtype.is_float:
        return link(function, a, b)
    values, error = function(a.values, b.values), a.error + b.error
    if a.dtype is F32 and held(a.is_strict and b.is_strict):
        # Fusing changes nothing where the operands are exact, so the sum is correctly rounded.
        values = np.where(error, values, nearest(values, F32))
    return Block.rounded(values, error, a.dtype).made_from(a, b)


def link(function: Callable, a: Block, b: Block) -> Block:
    """A sum or a product of integers."""
    result = Block(function(a.values, b.values), a.dtype)
    result.wrap = wrap_of(function, a.values, b.values)
    return result.made_from(a, b)


def product_error(multiply: Callable, a: Block, b: Block) -> Any:
    if not (a.error.any() or b.error.any()):
        return 0.0
    x, y = np.abs(finite_part(a.values)), np.abs(finite_part(b.values))
    return multiply(x + a.error, b.error) + multiply(a.error, y)


def bitwise(function: Callable, left: Operand, right: Operand) -> Block:
    a, b = unify(left, right)
    at_most = Wrap.READ if a.dtype is BOOL else Wrap.NONE
    return Block(function(a.values, b.values), a.dtype).made_from(a, b, at_most=at_most)


def shift(function: Callable, left: Operand, right: Operand) -> Block:
    a, b = unify(left, right)
    require((b.values >= 0) & (b.values < a.dtype.bits), "a shift is out of range")
    result = Block(function(a.values, b.values), a.dtype)
    result.is_shifted_left = function is operator.lshift
    # A right shift is a quotient, unless it ends a pair of shifts, which is a hash.
    is_quotient = not result.is_shifted_left and not a.is_shifted_left
    return result.made_from(a, b, at_most=Wrap.READ if is_quotient else Wrap.NONE)


def compare(function: Callable, left: Operand, right: Operand) -> Block:
    a, b = unify(left, right)
    if a.dtype.is_float:
        doubt = a.error + b.error
        is_close = (doubt > 0) & (np.abs(a.values - b.values) <= doubt)
        require(~is_close, "a comparison is too close")
    return Block(held(function(a.values, b.values)), BOOL).made_from(a, b, at_most=Wrap.READ)
