"""Arithmetic, comparison and selection, element by element."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language.conversion import (
    bits_of,
    cast,
    coerce,
    common_shape,
    expand,
    promote,
    promote_to_fit,
)
from tilewright.language.dtypes import float32, int1, int32, int64, uint64
from tilewright.language.values import constant, describe, emit, tensor, to_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence


def _variant(x: tensor, signed: Any, unsigned: Any, floating: Any) -> Any:
    return floating if x.dtype.is_floating() else signed if x.dtype.is_int_signed() else unsigned


def _apply(operands: Sequence[tensor], signed: str, unsigned: str, floating: str) -> tensor:
    x, y = operands
    if x.dtype.is_fp8():
        return cast(_apply((cast(x, float32), cast(y, float32)), "", "", floating), x.dtype)
    return emit(f"arith.{_variant(x, signed, unsigned, floating)}", (x, y), x.dtype, x.shape)


def is_pointer(value: Any) -> bool:
    return isinstance(value, tensor) and value.dtype.is_ptr()


def is_single_pointer(value: Any) -> bool:
    return is_pointer(value) and not value.shape


def _move_pointer(pointer: tensor, distance: Any, backward: bool = False) -> tensor:
    offset = to_tensor(distance)
    if not offset.dtype.is_int():
        raise CompilationError(f"a pointer moves by an integer, found {describe(distance)}")
    magnitude_bits = offset.dtype.primitive_bitwidth - offset.dtype.is_int_signed()
    offset = cast(offset, int32 if magnitude_bits < 32 else int64)
    if backward:
        offset = negate(offset)
    shape = common_shape(pointer, offset)
    return emit(
        "tile.addptr", (expand(pointer, shape), expand(offset, shape)), pointer.dtype, shape
    )


def add(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x + y`. Integers wrap, and a pointer moves by whole elements."""
    if is_pointer(x) or is_pointer(y):
        return _move_pointer(x, y) if is_pointer(x) else _move_pointer(y, x)
    return _apply(promote(x, y), "addi", "addi", "addf")


def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x - y`. Integers wrap, and a pointer moves by whole elements."""
    if is_pointer(x):
        return _move_pointer(x, y, backward=True)
    return _apply(promote(x, y), "subi", "subi", "subf")


def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x * y`. Integers wrap."""
    x, y = promote(x, y)
    product, positive = _apply((x, y), "muli", "muli", "mulf"), ir.builder().positive
    if not x.shape and all(each.handle in positive or (each.known or 0) > 0 for each in (x, y)):
        positive.add(product.handle)
    return product


def true_divide(x: Any, y: Any) -> tensor:
    x, y = promote(x, y, dividing=True)
    if x.dtype.is_int():
        x, y = cast(x, float32), cast(y, float32)
    return _apply((x, y), "", "", "divf")


def _integers(x: Any, y: Any, symbol: str) -> tuple[tensor, tensor]:
    a, b = promote(x, y, dividing=symbol == "//")
    if not a.dtype.is_int():
        raise CompilationError(f"{symbol} needs integers, found {describe(x)} and {describe(y)}")
    return a, b


def truncating_divide(x: Any, y: Any) -> tensor:
    return _apply(_integers(x, y, "//"), "divsi", "divui", "")


def remainder(x: Any, y: Any) -> tensor:
    return _apply(promote(x, y, dividing=True), "remsi", "remui", "remf")


def bitwise_and(x: Any, y: Any) -> tensor:
    return _apply(_integers(x, y, "&"), "andi", "andi", "")


def bitwise_or(x: Any, y: Any) -> tensor:
    return _apply(_integers(x, y, "|"), "ori", "ori", "")


def bitwise_xor(x: Any, y: Any) -> tensor:
    return _apply(_integers(x, y, "^"), "xori", "xori", "")


def shift_left(x: Any, y: Any) -> tensor:
    return _apply(_integers(x, y, "<<"), "shli", "shli", "")


def shift_right(x: Any, y: Any) -> tensor:
    a, b = _integers(x, y, ">>")
    is_signed = (x if isinstance(x, tensor) else a).dtype.is_int_signed()
    return emit("arith.shrsi" if is_signed else "arith.shrui", (a, b), a.dtype, a.shape)


def negate(x: tensor) -> tensor:
    if x.dtype.is_ptr():
        raise CompilationError(f"expected a number to negate, found {describe(x)}")
    if x.dtype.is_fp8():
        return cast(bitwise_xor(bits_of(x), -0x80), x.dtype, bitcast=True)
    if x.dtype.is_floating():
        return emit("arith.negf", [x], x.dtype, x.shape)
    if x.known is not None:
        return constant(-x.known, x.dtype, x.shape)
    return sub(constant(0, x.dtype, x.shape), x)


def invert(x: tensor) -> tensor:
    if not x.dtype.is_int():
        raise CompilationError(f"~ needs an integer or a bool, found {describe(x)}")
    return bitwise_xor(x, constant(-1, x.dtype, x.shape))


def expect_bools(value: Any, what: str) -> tensor:
    result = to_tensor(value)
    if result.dtype is not int1:
        raise CompilationError(
            f"{what} must have type int1, found {describe(value)}; compare it with zero"
        )
    return result


def logical_and(x: Any, y: Any) -> tensor:
    """Whether both bools are true, element by element."""
    return bitwise_and(*(expect_bools(each, "an operand of `and`") for each in (x, y)))


def logical_or(x: Any, y: Any) -> tensor:
    """Whether either bool is true, element by element."""
    return bitwise_or(*(expect_bools(each, "an operand of `or`") for each in (x, y)))


def _comparable(x: Any, y: Any) -> list[tensor]:
    """Pointers compare as addresses: with one another, and with a literal zero."""
    numbers = [each for each in (x, y) if not is_pointer(each)]
    if len(numbers) == 1 and (isinstance(numbers[0], tensor) or numbers[0] != 0):
        raise CompilationError(
            f"cannot compare {describe(x)} with {describe(y)}. A tensor argument is a pointer: "
            "read its value with tl.load, or pass a number"
        )
    return promote_to_fit(_as_compared(x), _as_compared(y))


def _as_compared(value: Any) -> Any:
    if is_pointer(value):
        return cast(value, uint64)
    # As an 8-bit float, a large literal would saturate and compare equal to the largest value.
    return cast(value, float32) if isinstance(value, tensor) and value.dtype.is_fp8() else value


def _comparison(signed: int, unsigned: int, floating: int) -> Callable[[Any, Any], tensor]:
    """Makes an operator from its predicates, as `arith.cmpi` and `arith.cmpf` number them."""

    def compare(x: Any, y: Any) -> tensor:
        x, y = _comparable(x, y)
        name = "arith.cmpf" if x.dtype.is_floating() else "arith.cmpi"
        predicate = _variant(x, signed, unsigned, floating)
        return emit(name, (x, y), int1, x.shape, f"predicate = {predicate} : i64")

    return compare


equal, not_equal = _comparison(0, 0, 1), _comparison(1, 1, 13)
less, less_equal = _comparison(2, 6, 4), _comparison(3, 7, 5)
greater, greater_equal = _comparison(4, 8, 2), _comparison(5, 9, 3)


def where(condition: Any, x: Any, y: Any) -> tensor:
    """`x` where `condition` is non-zero and `y` elsewhere.

    Both are always computed, so guard a load with its `mask`. They may be pointers of one type.
    """
    condition = cast(condition, int1)
    if not (is_pointer(x) and is_pointer(y) and x.dtype is y.dtype):
        x, y = promote(x, y)
    shape = common_shape(condition, x, y)
    return emit("arith.select", [expand(each, shape) for each in (condition, x, y)], x.dtype, shape)


class PropagateNan:
    """What `minimum`, `maximum` and `clamp` do with a NaN: `NONE` skips it and `ALL` returns it."""

    NONE: PropagateNan
    ALL: PropagateNan

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"tl.PropagateNan.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (PropagateNan, self.name)


PropagateNan.NONE, PropagateNan.ALL = PropagateNan("NONE"), PropagateNan("ALL")


def extreme(which: str, x: tensor, y: tensor, propagate_nan: Any = PropagateNan.NONE) -> tensor:
    """The "min" or the "max" of two values of one type and shape."""
    if not isinstance(propagate_nan, PropagateNan):
        raise CompilationError(
            f"propagate_nan must be tl.PropagateNan.NONE or ALL, found {describe(propagate_nan)}"
        )
    floating = f"{which}imumf" if propagate_nan is PropagateNan.ALL else f"{which}numf"
    return _apply((x, y), f"{which}si", f"{which}ui", floating)


def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The smaller of each pair."""
    x, y = promote_to_fit(x, y)
    return extreme("min", x, y, propagate_nan)


def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The larger of each pair."""
    x, y = promote_to_fit(x, y)
    return extreme("max", x, y, propagate_nan)


def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """`minimum(maximum(x, min), max)`, in the common type of all three."""
    x, min, max = promote_to_fit(x, min, max)
    return extreme("min", extreme("max", x, min, propagate_nan), max, propagate_nan)


def abs(x: Any) -> tensor:
    """The magnitude of each element. The lowest signed integer stays as it is."""
    x = to_tensor(x)
    if x.dtype.is_ptr():
        raise CompilationError(f"abs needs a number, found {describe(x)}")
    if x.dtype.is_fp8():
        return cast(bitwise_and(bits_of(x), 0x7F), x.dtype, bitcast=True)
    name = _variant(x, "math.absi", None, "math.absf")
    return emit(name, [x], x.dtype, x.shape) if name else x


def integer_power(base: tensor, exponent: Any) -> tensor:
    """`base ** exponent` by squaring, for a compile-time exponent >= 0 or two integers."""
    if not isinstance(exponent, tensor):
        if exponent < 2:
            return base if exponent else constant(1, base.dtype, base.shape)
        even = integer_power(base * base, exponent // 2)
        return even * base if exponent % 2 else even
    base, count = promote(base, exponent)
    result, square = coerce(1, base.dtype, base.shape), base
    for bit in range(exponent.dtype.primitive_bitwidth):
        result = where((count >> bit) & 1, result * square, result)
        square = square * square
    return where((exponent < 0) & (abs(base) != 1), 0, result)
