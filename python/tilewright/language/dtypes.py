"""The types of values: numbers, pointers, blocks and descriptors."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language.constants import constexpr_type, unwrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

_BOOL, _INTEGER, _FLOAT, _OTHER = range(4)

# name: (IR type, bits of mantissa, exponent bias)
_FLOATS = {
    "fp8e4nv": ("f8E4M3FN", 3, 7),
    "fp8e5": ("f8E5M2", 2, 15),
    "fp8e4b15": ("i8", 3, 15),  # No GPU knows it, so `cast` works on its bits.
    "fp8e4b8": ("", 3, 8),
    "fp8e5b16": ("", 2, 16),
    "fp16": ("f16", 10, 15),
    "bf16": ("bf16", 7, 127),
    "fp32": ("f32", 23, 127),
    "fp64": ("f64", 52, 1023),
}


class dtype:
    """The type of one element, such as `tl.float32`.

    A dtype is a compile-time value. It can be compared with `==` or `is`, and asked
    `is_floating()`, `is_int()`, `is_int_signed()`, `is_fp16()`, `is_ptr()` and so on. Its size is
    `primitive_bitwidth` bits or `itemsize` bytes.
    """

    SINT_TYPES = ["int8", "int16", "int32", "int64"]  # noqa: RUF012
    UINT_TYPES = ["int1", "uint8", "uint16", "uint32", "uint64"]  # noqa: RUF012
    FP_TYPES = list(_FLOATS)  # noqa: RUF012
    STANDARD_FP_TYPES = ["fp16", "bf16", "fp32", "fp64"]  # noqa: RUF012
    OTHER_TYPES = ["void"]  # noqa: RUF012

    class KIND:
        BOOLEAN, INTEGRAL, FLOATING = _BOOL, _INTEGER, _FLOAT

    class SIGNEDNESS:
        SIGNED, UNSIGNED = range(2)

    name: str
    short_name: str
    """The spelling in a kernel's signature: `i32`, `u1`, `fp16`, `*fp32`."""
    primitive_bitwidth: int
    int_bitwidth: int
    int_signedness: int
    fp_mantissa_width: int
    exponent_bias: int
    _kind = _OTHER
    _ir = ""
    _instances: dict[Any, Any] = {}  # noqa: RUF012

    def __new__(cls, name: str) -> dtype:
        # Each type exists once, so that `is` compares types.
        if name in dtype._instances:
            return dtype._instances[name]
        self = super().__new__(cls)
        self.name = self.short_name = name
        if name in _FLOATS:
            self._kind = _FLOAT
            self._ir, self.fp_mantissa_width, self.exponent_bias = _FLOATS[name]
            self.primitive_bitwidth = 8 if name.startswith("fp8") else int(name[2:])
        elif name in cls.SINT_TYPES or name in cls.UINT_TYPES:
            bits = self.primitive_bitwidth = self.int_bitwidth = int(name.partition("int")[2])
            self._kind = _BOOL if bits == 1 else _INTEGER
            self.short_name = f"{'i' if name in cls.SINT_TYPES else 'u'}{bits}"
            self._ir = f"i{bits}"
            signs = cls.SIGNEDNESS
            self.int_signedness = signs.SIGNED if name in cls.SINT_TYPES else signs.UNSIGNED
        elif name in cls.OTHER_TYPES:
            self.primitive_bitwidth = 0
        else:
            raise ValueError(f"there is no dtype named {name!r}")
        return dtype._instances.setdefault(name, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"tl.{self.codegen_name()}"

    def codegen_name(self) -> str:
        """The name under which `tl` has this type."""
        return self.name.replace("fp", "float").replace("bf", "bfloat")

    @staticmethod
    def is_dtype(type_str: str) -> bool:
        """Whether `dtype(type_str)` exists."""
        return type_str in dtype.SINT_TYPES + dtype.UINT_TYPES + dtype.FP_TYPES + dtype.OTHER_TYPES

    def kind(self) -> int:
        """Orders bools before integers, and those before floats."""
        return self._kind

    def with_element_ty(self, element_ty: dtype) -> dtype:
        """The type of a value of the same shape that holds `element_ty`."""
        return element_ty

    @property
    def ir(self) -> str:
        """This type in tile IR."""
        if not self._ir:
            raise CompilationError(
                f"values of type {self} are not supported on NVIDIA GPUs"
                + ("; use tl.float8e4nv or tl.float8e5" if self._kind == _FLOAT else "")
            )
        return self._ir

    @property
    def scalar(self) -> dtype:
        """The type of one element."""
        return self

    @property
    def itemsize(self) -> int:
        """The bytes that one element takes in memory."""
        return (self.primitive_bitwidth + 7) // 8

    def get_int_min_value(self) -> int:
        return -(1 << self.int_bitwidth - 1) if self.is_int_signed() else 0

    def get_int_max_value(self) -> int:
        return (1 << self.int_bitwidth - self.is_int_signed()) - 1

    def is_floating(self) -> bool:
        return self._kind == _FLOAT

    def is_standard_floating(self) -> bool:
        return self._kind == _FLOAT and self.primitive_bitwidth > 8

    def is_fp8(self) -> bool:
        return self._kind == _FLOAT and self.primitive_bitwidth == 8

    def is_int(self) -> bool:
        return self._kind <= _INTEGER

    def is_int_signed(self) -> bool:
        return self.name in self.SINT_TYPES

    def is_int_unsigned(self) -> bool:
        return self.name in self.UINT_TYPES

    def is_bool(self) -> bool:
        return self._kind == _BOOL

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def is_const(self) -> bool:
        return isinstance(self, pointer_type) and self.const

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _add_test(name: str) -> None:
    setattr(dtype, f"is_{name}", lambda self: self.name == name)


for _name in (*dtype.SINT_TYPES, *dtype.UINT_TYPES, *dtype.FP_TYPES, "void"):
    _add_test(_name)


def _checked_element(element_ty: Any) -> dtype:
    element_ty = unwrap(element_ty)
    if not isinstance(element_ty, dtype):
        raise TypeError(f"expected a dtype such as tl.float32, found {element_ty!r}")
    return element_ty


class pointer_type(dtype):
    """The type of an address in global memory at which `element_ty` values lie.

    Nothing can be stored through a `const` pointer.
    """

    element_ty: dtype
    const: bool
    stored_ty: dtype
    """What memory holds: bools are bytes, and pointers are 64-bit integers."""
    address_space = "global"
    primitive_bitwidth = 64

    def __new__(
        cls, element_ty: dtype, address_space: str | int = "global", const: bool = False
    ) -> pointer_type:
        element_ty = _checked_element(element_ty)
        if address_space not in ("global", 1):
            raise ValueError(f"expected the address space 'global', found {address_space!r}")
        key = (element_ty, bool(const))
        if key in dtype._instances:
            return dtype._instances[key]
        self = object.__new__(cls)
        self.element_ty, self.const = key
        self.stored_ty = (
            int8 if element_ty is int1 else int64 if element_ty.is_ptr() else element_ty
        )
        self.name = f"{'const_' if const else ''}pointer<{element_ty}>"
        self.short_name = f"*{'k' if const else ''}{element_ty.short_name}"
        return dtype._instances.setdefault(key, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return pointer_type, (self.element_ty, self.address_space, self.const)

    def __repr__(self) -> str:
        return f"tl.pointer_type({self.element_ty!r}{', const=True' if self.const else ''})"

    @property
    def ir(self) -> str:
        return f"!tile.ptr<{self.stored_ty.ir}>"


class block_type(dtype):
    """The type of a block: `shape` elements of `element_ty`. This is a block's `.type`."""

    element_ty: dtype
    shape: tuple[int, ...]
    numel: int

    def __new__(cls, element_ty: dtype, shape: Sequence[int]) -> block_type:
        element_ty, shape = _checked_element(element_ty), tuple(map(int, shape))
        self = object.__new__(cls)
        self.element_ty, self.shape, self.numel = element_ty, shape, element_count(shape)
        self.name = self.short_name = f"{element_ty}{list(shape)}"
        return dtype._instances.setdefault(self.name, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return block_type, (self.element_ty, self.shape)

    def __repr__(self) -> str:
        return f"tl.block_type({self.element_ty!r}, {list(self.shape)})"

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    @property
    def nbytes(self) -> int:
        return self.numel * self.element_ty.itemsize

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape

    def with_element_ty(self, element_ty: dtype) -> block_type:
        return block_type(element_ty, self.shape)


class tuple_type:
    """The `.type` of a tuple: the `types` of its items, and the `fields` of a named one."""

    def __init__(self, types: Sequence[Any], fields: Sequence[str] | None = None) -> None:
        self.types, self.fields = tuple(types), None if fields is None else tuple(fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple_type) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.types, self.fields))

    def __getitem__(self, index: int) -> Any:
        return self.types[index]

    def __repr__(self) -> str:
        return f"tl.tuple_type({list(self.types)})"


class descriptor_type:
    """The `.type` of a tensor descriptor. `padding` is "zero" or "nan".

    A kernel receives one from the host as the base pointer, each size as `i32`, then each stride
    but the last as `i64`, in elements.
    """

    def __init__(
        self,
        element_ty: dtype,
        block_shape: Sequence[int],
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> None:
        self.element_ty, self.block_shape, self.padding = element_ty, tuple(block_shape), padding
        self.round_f32_to_tf32 = round_f32_to_tf32

    @property
    def block_type(self) -> block_type:
        return block_type(self.element_ty, self.block_shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, descriptor_type) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        padding = "" if self.padding == "zero" else f", {self.padding}"
        rounding = ", tf32" * self.round_f32_to_tf32
        return (
            f"tensordesc<{self.element_ty.short_name}{list(self.block_shape)}{padding}{rounding}>"
        )


class const:
    """Annotates a pointer parameter through which the kernel may not store."""


void = dtype("void")
int1 = dtype("int1")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = dtype("uint32")
uint64 = dtype("uint64")
float8e4nv = dtype("fp8e4nv")
float8e5 = dtype("fp8e5")
float8e4b15 = dtype("fp8e4b15")
float8e4b8 = dtype("fp8e4b8")
float8e5b16 = dtype("fp8e5b16")
float16 = dtype("fp16")
bfloat16 = dtype("bf16")
float32 = dtype("fp32")
float64 = dtype("fp64")

_BY_NAME = {
    spelling: each
    for each in dtype._instances.values()
    for spelling in (each.name, each.short_name, each.codegen_name())
}
_BY_NAME.update(
    bool=int1,
    i1=int1,
    int=int32,
    float=float32,
    half=float16,
    double=float64,
    float8_e4m3fn=float8e4nv,
    float8_e5m2=float8e5,
    float8_e4m3fnuz=float8e4b8,
    float8_e5m2fnuz=float8e5b16,
    # `dot_scaled` takes the microscaling formats as bytes.
    float8_e8m0fnu=uint8,
    float4_e2m1fn_x2=uint8,
)

pi32_t = pointer_type(int32)


def dtype_from_name(name: str) -> dtype | None:
    """The dtype spelled `fp32`, `float32`, `torch.float32`, `i64`, `*fp16` or the like, if any."""
    if name.startswith("*"):
        is_const = name.startswith("*k")
        element = dtype_from_name(name[1 + is_const :])
        return element and pointer_type(element, const=is_const)
    return _BY_NAME.get(name.rpartition(".")[2])


def str_to_ty(name: Any, c: Any = None) -> Any:
    """The type that a signature spells `name`, such as "*fp16". For "constexpr", that of `c`."""
    if isinstance(name, tuple):
        return tuple_type([str_to_ty(each, c) for each in name], getattr(name, "_fields", None))
    if name.startswith("constexpr"):
        return constexpr_type(c)
    if name.startswith("tensordesc<"):
        element, _, sizes = name[len("tensordesc<") :].partition("]")[0].partition("[")
        return descriptor_type(str_to_ty(element), [int(size) for size in sizes.split(",")])
    found = dtype_from_name(name)
    if found is None:
        raise ValueError(f"there is no type named {name!r}")
    return found


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    """The integer dtype with that many bits."""
    return dtype(f"{'int' if signed or bitwidth == 1 else 'uint'}{bitwidth}")


def element_count(shape: Sequence[int]) -> int:
    count = 1
    for size in shape:
        count *= size
    return count
