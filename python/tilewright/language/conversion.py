"""Casts, broadcasting, and the rules that find one type for two operands."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language import dtypes
from tilewright.language.dtypes import float8e4b15, float16, float32, float64, int1, int64
from tilewright.language.values import (
    constant,
    describe,
    emit,
    expect_choice,
    expect_dtype,
    fits,
    literal_type,
    retyped,
    tensor,
    to_tensor,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from tilewright.language.values import Shape

_ROUNDINGS = {None: "", "rtne": "", "rtz": "rounding = #tile.rounding<zero>"}
_INTEGER_NOT_EQUAL, _FLOAT_NOT_EQUAL = "predicate = 1 : i64", "predicate = 13 : i64"


def cast(
    input: Any,
    dtype: dtypes.dtype,
    fp_downcast_rounding: str | None = None,
    bitcast: bool = False,
) -> tensor:
    """Converts each element to `dtype`. Also written `x.to(dtype)`.

    Floats narrow to the nearest even value, or toward zero with `fp_downcast_rounding="rtz"`, and
    saturate when they become 8 bits wide. Floats become integers by truncation, integers narrow by
    wrapping, and a cast to `int1` tests for non-zero. Pointers convert to other pointers and to
    and from integers. `bitcast=True` keeps the bits, and needs types of one width.
    """
    x, target = to_tensor(input), expect_dtype(dtype)
    if x.dtype is target:
        return x
    if bitcast:
        return _reinterpret(x, target)
    if fp_downcast_rounding is not None:
        narrows = target.primitive_bitwidth < x.dtype.primitive_bitwidth
        if not (x.dtype.is_floating() and target.is_floating() and narrows):
            raise CompilationError(
                "fp_downcast_rounding applies only to a cast from a float to a narrower float, "
                f"found {x.dtype} to {target}"
            )
    rounding = expect_choice(fp_downcast_rounding, _ROUNDINGS, "fp_downcast_rounding")
    return _convert(x, target, rounding)


def _convert(x: tensor, target: dtypes.dtype, rounding: str) -> tensor:
    source, shape = x.dtype, x.shape
    if source.is_ptr() or target.is_ptr():
        if source.is_floating() or target.is_floating():
            raise CompilationError(f"cannot cast {source} to {target}")
        if source.is_int():
            return _reinterpret(cast(x, int64), target)
        return _reinterpret(x, target) if target.is_ptr() else cast(_reinterpret(x, int64), target)
    if source.is_floating():
        if source is float8e4b15:
            return cast(_from_e4b15(x), target)
        if target is float8e4b15:
            return _to_e4b15(x, rounds=not rounding)
        if target.is_floating():
            return emit("tile.cast_float", [x], target, shape, rounding)
        x = cast(x, float32) if source.primitive_bitwidth < 32 else x
        if target is int1:
            zero = constant(0, x.dtype, shape)
            return emit("arith.cmpf", [x, zero], int1, shape, _FLOAT_NOT_EQUAL)
        return emit(f"arith.fpto{_signedness(target)}i", [x], target, shape)
    if x.known is not None and target.is_int():
        return constant(x.known, target, shape)
    if target.is_fp8():
        return cast(cast(x, float32), target)
    if target.is_floating():
        return emit(f"arith.{_signedness(source)}itofp", [x], target, shape)
    if target is int1:
        return emit("arith.cmpi", [x, constant(0, source, shape)], int1, shape, _INTEGER_NOT_EQUAL)
    if target.primitive_bitwidth > source.primitive_bitwidth:
        return emit(f"arith.ext{_signedness(source)}i", [x], target, shape)
    if target.primitive_bitwidth < source.primitive_bitwidth:
        return emit("arith.trunci", [x], target, shape)
    return retyped(x, target)


def _from_e4b15(x: tensor) -> tensor:
    """It is a float16 without the top bit of the exponent and the low seven of the mantissa."""
    code = cast(_reinterpret(x, dtypes.uint8), dtypes.uint16)
    return _reinterpret((code & 0x80) << 8 | (code & 0x7F) << 7, float16)


def _to_e4b15(x: tensor, rounds: bool) -> tensor:
    """As in Triton, a tie goes away from zero, and large values and NaN become 1.75."""
    if x.dtype is not float16:
        x = cast(cast(x, float64 if x.dtype is float64 else float32), float16, "rtz")
    bits = _reinterpret(x, dtypes.uint16)
    operands = promote(bits & 0x7FFF, 0x3F00)
    magnitude = emit("arith.minui", operands, bits.dtype, bits.shape)
    code = (bits >> 8) & 0x80 | (magnitude + 0x40 * rounds) >> 7
    return _reinterpret(cast(code, dtypes.uint8), float8e4b15)


def _signedness(element: dtypes.dtype) -> str:
    return "s" if element.is_int_signed() else "u"


def _reinterpret(x: tensor, target: dtypes.dtype) -> tensor:
    source = x.dtype
    if source.primitive_bitwidth != target.primitive_bitwidth:
        raise CompilationError(
            f"a bitcast needs types of one width, found {source} ({source.primitive_bitwidth} "
            f"bits) and {target} ({target.primitive_bitwidth} bits)"
        )
    if source.ir == target.ir:
        return retyped(x, target)
    if not (source.is_ptr() or target.is_ptr()):
        return emit("arith.bitcast", [x], target, x.shape)
    if source.is_floating() or target.is_floating():
        return _reinterpret(_reinterpret(x, int64), target)
    return emit("tile.cast_pointer", [x], target, x.shape)


def bits_of(x: tensor) -> tensor:
    """The bits of each element, as a signed integer of the same width."""
    return cast(x, dtypes.get_int_dtype(x.dtype.primitive_bitwidth, signed=True), bitcast=True)


# Broadcasting


def common_shape(*values: Any) -> Shape:
    shape: Shape = ()
    for value in values:
        other = value.shape if isinstance(value, tensor) else ()
        if other == shape or not other:
            continue
        rank = max(len(shape), len(other))
        pairs = list(zip(_with_rank(shape, rank), _with_rank(other, rank)))
        if any(a != b and a != 1 and b != 1 for a, b in pairs):
            raise CompilationError(
                f"the shapes {list(shape)} and {list(other)} cannot be broadcast together: "
                "along each axis, the sizes must be equal or one must be 1"
            )
        shape = tuple([max(pair) for pair in pairs])
    return shape


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def expand(x: tensor, shape: Shape, what: str = "a value") -> tensor:
    """`x` broadcast to `shape`."""
    if x.shape == shape:
        return x
    if not x.shape:
        result = emit("tile.splat", [x], x.dtype, shape)
        result.known = x.known
        return result
    sizes = _with_rank(x.shape, len(shape))
    if len(sizes) > len(shape) or any(a != b and a != 1 for a, b in zip(sizes, shape)):
        raise CompilationError(
            f"cannot broadcast {what} of shape {list(x.shape)} to the shape {list(shape)}"
        )
    if sizes != x.shape:
        x = emit("tile.reshape", [x], x.dtype, sizes)
    return x if sizes == shape else emit("tile.broadcast", [x], x.dtype, shape)


def coerce(value: Any, element: dtypes.dtype, shape: Shape, what: str = "a value") -> tensor:
    """`value` cast to `element` and broadcast to `shape`. A literal is rounded only once."""
    if isinstance(value, tensor):
        return expand(cast(value, element), shape, what)
    literal_type(value)
    return constant(value, element, shape)


# Promotion


def common_type(a: dtypes.dtype, b: dtypes.dtype, dividing: bool = False) -> dtypes.dtype:
    """The type in which an operator works on run-time values of types `a` and `b`."""
    if a.is_int() and b.is_int():
        if dividing and a.is_int_signed() != b.is_int_signed():
            raise CompilationError(
                f"division needs integers of one signedness, found {a} and {b}; cast one of them"
            )
        return max(a, b, key=lambda each: (each.primitive_bitwidth, each.is_int_unsigned()))
    if a.is_ptr() or b.is_ptr():
        raise CompilationError(
            f"expected two numbers, found {a} and {b}; read a pointer's value with tl.load"
        )
    if float64 in (a, b):
        return float64
    if dividing or float32 in (a, b):
        return float32
    if float16 in (a, b) or a is b is dtypes.bfloat16:
        return a if a is b else float16
    if dtypes.bfloat16 in (a, b):
        return float32
    if a.is_fp8() and b.is_fp8():
        return a if a is b else float16
    raise CompilationError(f"{a} and {b} have no common type; cast one of them")


def _operator_type(operands: Sequence[Any], dividing: bool) -> dtypes.dtype:
    strong = weak = None
    for operand in operands:
        if not isinstance(operand, tensor):
            own = literal_type(operand)
            weak = own if weak is None else common_type(weak, own, dividing)
        elif strong is None:
            strong = operand.dtype
        elif strong is not operand.dtype:
            strong = common_type(strong, operand.dtype, dividing)
    if strong is None:
        strong = weak
    elif weak is not None and (weak.kind() > strong.kind() or strong.is_ptr()):
        strong = common_type(strong, weak, dividing)
    assert strong is not None
    return common_type(strong, strong, dividing) if dividing or strong.is_ptr() else strong


def _overflows(operand: Any, element: dtypes.dtype) -> bool:
    return not isinstance(operand, tensor) and element.is_int() and not fits(operand, element)


def promote(*operands: Any, dividing: bool = False) -> list[tensor]:
    """The operands with one type and one shape.

    A Python number is weak: it takes the others' type, unless it is of a higher kind.
    """
    element = _operator_type(operands, dividing)
    for operand in operands:
        if _overflows(operand, element):
            raise CompilationError(
                f"{describe(operand)} does not fit in {element}, the type of the other operand; "
                "cast that operand first"
            )
    shape = common_shape(*operands)
    return [coerce(operand, element, shape) for operand in operands]


def promote_to_fit(*operands: Any) -> list[tensor]:
    """Like `promote`, but an integer that the others' type cannot hold has a type of its own."""
    element = _operator_type(operands, dividing=False)
    return promote(*(to_tensor(x) if _overflows(x, element) else x for x in operands))
