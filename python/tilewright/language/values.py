"""Run-time values, and the checks that turn the user's arguments into them."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.ir.function import HasJitMethods
from tilewright.language import dtypes
from tilewright.language.constants import constexpr, like
from tilewright.language.dtypes import block_type, dtype, element_count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Mapping, NoReturn, Sequence, Tuple, TypeVar

    Shape = Tuple[int, ...]
    T = TypeVar("T")

TRITON_MAX_TENSOR_NUMEL = 1 << 20
"""The most elements in one block, counted with each size rounded up to a power of two."""
_MAX_RANK = 64


class tensor(ir.Value, HasJitMethods):
    """A run-time value: a scalar, whose `shape` is `()`, or a block of elements of one `dtype`.

    Operators work element by element and broadcast as in NumPy, and `a @ b` is `tl.dot(a, b)`.
    Indexing takes `None`, `...`, slices with compile-time bounds, and integers, which may be
    run-time scalars. Most functions of one block are also methods, as in `x.sum(0)`.
    """

    __slots__ = ("dtype", "known", "shape")

    def __init__(self, handle: str, element: dtypes.dtype, shape: Shape = ()) -> None:
        self.handle, self.dtype, self.shape = handle, element, shape
        self.ir_type = ir_type_of(element, shape)
        self.known: float | None = None
        """The literal that every element was made from, if there is one."""

    @property
    def type(self) -> dtypes.dtype:
        """The dtype of a scalar, or the `block_type` of a block."""
        return block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        """The number of elements."""
        return element_count(self.shape)

    @property
    def T(self) -> tensor:
        """The block with its last two axes swapped."""
        return self.trans()

    def __repr__(self) -> str:
        return str(self.type)

    def __bool__(self) -> NoReturn:
        raise CompilationError(f"expected a compile-time condition, found {describe(self)}")

    def __index__(self) -> NoReturn:
        raise CompilationError(f"expected a compile-time number, found {describe(self)}")

    def __iter__(self) -> NoReturn:
        advice = "; index it, or reduce it with a function such as tl.sum" if self.shape else ""
        raise CompilationError(f"expected a tuple, found {describe(self)}{advice}")

    # The package's `__init__` binds each of these to the function of the same name.
    abs: Callable[..., tensor]
    argmax: Callable[..., tensor]
    argmin: Callable[..., tensor]
    associative_scan: Callable[..., tensor]
    atomic_add: Callable[..., tensor]
    atomic_and: Callable[..., tensor]
    atomic_cas: Callable[..., tensor]
    atomic_load: Callable[..., tensor]
    atomic_max: Callable[..., tensor]
    atomic_min: Callable[..., tensor]
    atomic_or: Callable[..., tensor]
    atomic_poll: Callable[..., tensor]
    atomic_store: Callable[..., None]
    atomic_xchg: Callable[..., tensor]
    atomic_xor: Callable[..., tensor]
    broadcast_to: Callable[..., tensor]
    cast: Callable[..., tensor]
    cdiv: Callable[..., tensor]
    ceil: Callable[..., tensor]
    cos: Callable[..., tensor]
    cumprod: Callable[..., tensor]
    cumsum: Callable[..., tensor]
    erf: Callable[..., tensor]
    exp: Callable[..., tensor]
    exp2: Callable[..., tensor]
    expand_dims: Callable[..., tensor]
    flip: Callable[..., tensor]
    floor: Callable[..., tensor]
    gather: Callable[..., tensor]
    histogram: Callable[..., tensor]
    item: Callable[..., tensor]
    log: Callable[..., tensor]
    log2: Callable[..., tensor]
    logical_and: Callable[..., tensor]
    logical_or: Callable[..., tensor]
    max: Callable[..., Any]
    min: Callable[..., Any]
    permute: Callable[..., tensor]
    ravel: Callable[..., tensor]
    reduce: Callable[..., tensor]
    reduce_or: Callable[..., tensor]
    reshape: Callable[..., tensor]
    rsqrt: Callable[..., tensor]
    sigmoid: Callable[..., tensor]
    sin: Callable[..., tensor]
    softmax: Callable[..., tensor]
    sort: Callable[..., tensor]
    split: Callable[..., tuple[tensor, tensor]]
    sqrt: Callable[..., tensor]
    sqrt_rn: Callable[..., tensor]
    squeeze: Callable[..., tensor]
    store: Callable[..., None]
    sum: Callable[..., tensor]
    tanh: Callable[..., tensor]
    to: Callable[..., tensor]
    trans: Callable[..., tensor]
    unsqueeze: Callable[..., tensor]
    view: Callable[..., tensor]
    xor_sum: Callable[..., tensor]

    if TYPE_CHECKING:

        def _unary(self) -> tensor: ...
        def _binary(self, other: Any) -> tensor: ...

        __neg__ = __pos__ = __invert__ = __abs__ = _unary
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _binary
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _binary
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __matmul__ = __getitem__ = _binary
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __rpow__ = _binary
        __lt__ = __le__ = __gt__ = __ge__ = _binary

        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...


class Composite:
    """An object that holds run-time values, and can pass through loops and branches.

    `parts` is a tuple of them, which may nest. Two objects have one type if their parts do and
    one `is_like` the other.
    """

    parts: tuple[Any, ...]

    def is_like(self, other: Composite) -> bool:
        return repr(self) == repr(other)

    def with_parts(self, parts: tuple[Any, ...]) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), parts=parts)
        return twin


def boxed(value: Any) -> Any:
    """`value` with each compile-time part in a `constexpr`, as Triton gives it to plain Python."""
    if isinstance(value, tuple):
        return like(value, map(boxed, value))
    return value if isinstance(value, (tensor, Composite)) else constexpr(value)


def type_of(value: Any) -> Any:
    """What `value.type` is in a kernel."""
    if isinstance(value, tuple):
        return dtypes.tuple_type([*map(type_of, value)], getattr(value, "_fields", None))
    return boxed(value).type


def padded_shape(shape: Shape) -> Shape:
    return tuple([1 << (size - 1).bit_length() for size in shape])


_ir_types: dict[tuple[dtype, Shape], str] = {}


def ir_type_of(element: dtype, shape: Shape) -> str:
    text = _ir_types.get((element, shape))
    if text is None:
        if len(shape) > _MAX_RANK:
            raise CompilationError(
                f"a block with {len(shape)} axes is too large: the limit is {_MAX_RANK}"
            )
        sizes = padded_shape(shape)
        if element_count(sizes) > TRITON_MAX_TENSOR_NUMEL:
            raise CompilationError(
                f"a block of shape {list(shape)} is too large: it takes {element_count(sizes)} "
                f"elements, where the limit is {TRITON_MAX_TENSOR_NUMEL}"
            )
        text = f"tensor<{'x'.join(map(str, shape))}x{element.ir}>" if shape else element.ir
        _ir_types[element, shape] = text
    return text


def emit(
    name: str, operands: Sequence[tensor], element: dtype, shape: Shape, properties: str = ""
) -> tensor:
    """Writes an operation with one result."""
    builder = ir.builder()
    result = tensor("", element, shape)
    if shape and builder.scalars_only:
        return result  # It can be asked for its type. `operation` refuses to compute with it.
    [result.handle] = builder.operation(name, operands, (result.ir_type,), properties)
    return result


def effect_builder(what: str) -> ir.Builder:
    """The builder, for an operation that must run exactly once."""
    builder = ir.builder()
    if builder.scalars_only:
        raise CompilationError(f"a function of single elements cannot use {what}")
    return builder


def retyped(x: tensor, element: dtype) -> tensor:
    """The same IR value, seen with another signedness."""
    return tensor(x.handle, element, x.shape)


def describe(value: Any) -> str:
    """What an error message says was found."""
    if isinstance(value, tensor):
        return f"a block of type {value}" if value.shape else f"a run-time {value} scalar"
    if isinstance(value, tuple):
        return f"({', '.join(map(repr, value))}{',' * (len(value) == 1)})"
    return repr(value)


# Literals

_LITERAL_TYPES = (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64)
_FLOAT32_NORMAL_RANGE = (2.0**-126, (2 - 2.0**-23) * 2.0**127)
_INFINITY = float("inf")


def fits(value: float, element: dtype) -> bool:
    return element.get_int_min_value() <= value <= element.get_int_max_value()


def literal_type(value: Any) -> dtype:
    """The type that a Python number takes when nothing else decides it."""
    if isinstance(value, bool):
        return dtypes.int1
    if isinstance(value, int):
        for element in _LITERAL_TYPES:
            if fits(value, element):
                return element
        raise CompilationError(f"an integer of {value.bit_length()} bits does not fit in 64 bits")
    if isinstance(value, float):
        smallest, largest = _FLOAT32_NORMAL_RANGE
        is_extreme = 0 < abs(value) < smallest or largest < abs(value) < _INFINITY
        return dtypes.float64 if is_extreme else dtypes.float32
    raise CompilationError(f"expected a number or a block, found {describe(value)}")


def _float_literal(value: float, element: dtype) -> str:
    if abs(value) < _INFINITY:
        digits, _, exponent = repr(value).partition("e")
        return digits + ("" if "." in digits else ".0") + (exponent and f"e{exponent}")
    sign, mantissa = 1 << element.primitive_bitwidth - 1, 1 << element.fp_mantissa_width
    infinity = sign - mantissa
    return f"0x{infinity | (mantissa >> 1 if value != value else sign if value < 0 else 0):X}"


def constant(value: float, element: dtype, shape: Shape = ()) -> tensor:
    """`value` in every element. In an integer type, an integer wraps and a float saturates."""
    if element.is_ptr():
        result = emit("tile.cast_pointer", [constant(value, dtypes.int64)], element, ())
    elif element is dtypes.float8e4b15 or (element.is_fp8() and value != 0):
        result = constant(value, dtypes.float32).to(element)
    elif element.is_floating():
        literal = _float_literal(float(value), element)
        result = tensor(ir.builder().constant(literal, element.ir), element)
    else:
        half = 1 << element.primitive_bitwidth - 1
        if isinstance(value, float) and half > 1:
            lowest, highest = element.get_int_min_value(), element.get_int_max_value()
            value = min(max(value, lowest), highest) if value == value else 0
        number = int(value != 0) if half == 1 else (int(value) + half) % (2 * half) - half
        result = tensor(ir.builder().constant(str(number), element.ir), element)
        value = number if element.is_int_signed() else number % (2 * half)
    if shape:
        result = emit("tile.splat", [result], element, shape)
    result.known = value
    return result


def to_tensor(x: Any) -> tensor:
    """A number as a run-time scalar. A scalar or a block stays as it is.

    An integer becomes the first of int32, uint32, int64 and uint64 that holds it. A float becomes
    float32, or float64 if it is outside float32's normal range.
    """
    if isinstance(x, tensor):
        return x
    x = x.value if isinstance(x, constexpr) else x
    return constant(x, literal_type(x))


# Checks of arguments


def expect_block(value: Any, what: str) -> tensor:
    if not isinstance(value, tensor) or not value.shape:
        raise CompilationError(f"{what} must be a block, found {describe(value)}")
    return value


def expect_integers(value: Any, what: str) -> tensor:
    result = to_tensor(value)
    if not result.dtype.is_int():
        raise CompilationError(f"{what} must have an integer type, found {describe(value)}")
    return result


def expect_scalar_integer(value: Any, what: str) -> tensor:
    result = expect_integers(value, what)
    if result.shape:
        raise CompilationError(f"{what} must be a scalar, found {describe(value)}")
    return result


def expect_int(value: Any, what: str) -> int:
    if isinstance(value, tensor):
        raise CompilationError(
            f"{what} must be a compile-time integer, found {describe(value)}. "
            "A parameter or a local stays compile-time only if it is annotated tl.constexpr."
        )
    if not isinstance(value, int):
        raise CompilationError(f"{what} must be a compile-time integer, found {describe(value)}")
    return int(value)


def expect_axis(value: Any, rank: int) -> int:
    axis = expect_int(value, "an axis")
    if not -rank <= axis < rank:
        raise CompilationError(f"axis {axis} is out of range for a value with {rank} axes")
    return axis % rank


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def expect_shape(value: Any) -> Shape:
    shape = tuple([expect_int(size, "each size in a shape") for size in as_tuple(value)])
    if shape and min(shape) < 1:
        raise CompilationError(f"each size in a shape must be at least 1, found {list(shape)}")
    return shape


def expect_dtype(value: Any) -> dtype:
    if not isinstance(value, dtype):
        raise CompilationError(f"expected a dtype such as tl.float32, found {describe(value)}")
    return value.scalar


def expect_choice(value: Any, choices: Mapping[Any, T], what: str) -> T:
    """What `choices` has for `value`. None and the empty string both stand for the default."""
    key = None if isinstance(value, str) and not value else value
    if (key is None or isinstance(key, str)) and key in choices:
        return choices[key]
    names = ", ".join(repr(name) for name in choices if name)
    raise CompilationError(f"{what} must be one of {names}, found {describe(value)}")
