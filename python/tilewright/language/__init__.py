"""The language that kernels are written in, usually imported as `tl`.

Each function checks its arguments, and writes IR into the kernel that its thread is compiling.
"""

from __future__ import annotations

from builtins import slice, tuple

from tilewright.language import extra, indexing, math, matmul, operators, target_info
from tilewright.language.aggregates import aggregate_replace
from tilewright.language.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_poll,
    atomic_store,
    atomic_xchg,
    atomic_xor,
)
from tilewright.language.combining import associative_scan, reduce
from tilewright.language.constants import constexpr, constexpr_type
from tilewright.language.conversion import cast
from tilewright.language.creation import arange, full, num_programs, program_id, zeros, zeros_like
from tilewright.language.debugging import device_assert, static_assert, static_print
from tilewright.language.descriptors import (
    load_tensor_descriptor,
    make_tensor_descriptor,
    store_tensor_descriptor,
    tensor_descriptor,
)
from tilewright.language.dtypes import (
    bfloat16,
    block_type,
    const,
    dtype,
    float8e4b8,
    float8e4b15,
    float8e4nv,
    float8e5,
    float8e5b16,
    float16,
    float32,
    float64,
    get_int_dtype,
    int1,
    int8,
    int16,
    int32,
    int64,
    pi32_t,
    pointer_type,
    str_to_ty,
    tuple_type,
    uint8,
    uint16,
    uint32,
    uint64,
    void,
)
from tilewright.language.dtypes import descriptor_type as tensor_descriptor_type
from tilewright.language.elementwise import inline_asm_elementwise, map_elementwise
from tilewright.language.hints import (
    assume,
    expect_zero,
    max_constancy,
    max_contiguous,
    multiple_of,
)
from tilewright.language.library import cdiv, sigmoid, softmax, swizzle2d
from tilewright.language.loops import condition, range, static_range
from tilewright.language.math import (
    acos,
    asin,
    atan,
    atan2,
    ceil,
    cos,
    cosh,
    div_rn,
    erf,
    exp,
    exp2,
    expm1,
    fdiv,
    floor,
    fma,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    pow,
    rint,
    rsqrt,
    sin,
    sinh,
    sqrt,
    sqrt_rn,
    tan,
    tanh,
    trunc,
    umulhi,
)
from tilewright.language.matmul import dot
from tilewright.language.memory import debug_barrier, load, store
from tilewright.language.microscaling import dot_scaled
from tilewright.language.operators import (
    PropagateNan,
    abs,
    add,
    clamp,
    logical_and,
    logical_or,
    maximum,
    minimum,
    mul,
    sub,
    where,
)
from tilewright.language.printing import device_print
from tilewright.language.random import (
    pair_uniform_to_normal,
    philox,
    philox_impl,
    rand,
    rand4x,
    randint,
    randint4x,
    randn,
    randn4x,
    uint_to_uniform_float,
)
from tilewright.language.reductions import (
    argmax,
    argmin,
    cumprod,
    cumsum,
    histogram,
    max,
    min,
    reduce_or,
    sum,
    xor_sum,
)
from tilewright.language.shapes import (
    broadcast,
    broadcast_to,
    cat,
    expand_dims,
    flip,
    gather,
    interleave,
    item,
    join,
    permute,
    ravel,
    reshape,
    split,
    squeeze,
    trans,
    unsqueeze,
    view,
)
from tilewright.language.sorting import bitonic_merge, sort, topk
from tilewright.language.values import TRITON_MAX_TENSOR_NUMEL, tensor, to_tensor
from tilewright.language.windows import advance, make_block_ptr

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

__all__ = [
    # Types
    "constexpr", "tensor", "dtype", "pointer_type", "block_type", "constexpr_type", "tuple_type",
    "tensor_descriptor_type", "const", "get_int_dtype", "str_to_ty", "aggregate_replace",
    "tuple", "slice", "void", "int1", "int8", "int16", "int32", "int64", "uint8",
    "uint16", "uint32", "uint64", "float8e4nv", "float8e5", "float8e4b15", "float8e4b8",
    "float8e5b16", "float16", "bfloat16", "float32", "float64", "pi32_t", "TRITON_MAX_TENSOR_NUMEL",
    # The grid
    "program_id", "num_programs", "swizzle2d",
    # Making blocks
    "arange", "full", "zeros", "zeros_like", "to_tensor", "cast",
    # Shapes
    "broadcast", "broadcast_to", "expand_dims", "unsqueeze", "squeeze", "reshape", "view", "ravel",
    "item", "trans", "permute", "join", "split", "interleave", "cat", "flip", "gather",
    # Memory
    "load", "store", "debug_barrier", "make_block_ptr", "advance", "make_tensor_descriptor",
    "tensor_descriptor", "load_tensor_descriptor", "store_tensor_descriptor",
    # Atomics
    "atomic_add", "atomic_max", "atomic_min", "atomic_and", "atomic_or", "atomic_xor",
    "atomic_xchg", "atomic_cas", "atomic_load", "atomic_store", "atomic_poll",
    # Arithmetic
    "add", "sub", "mul", "cdiv", "fdiv", "div_rn", "fma", "umulhi", "pow", "abs", "minimum",
    "maximum", "clamp", "PropagateNan", "where", "logical_and", "logical_or",
    # Mathematical functions
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "sqrt_rn", "rsqrt", "sin",
    "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "erf", "sigmoid",
    "floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite",
    # Matrix products
    "dot", "dot_scaled",
    # Reductions
    "sum", "max", "min", "argmax", "argmin", "xor_sum", "reduce_or", "reduce", "softmax",
    "histogram",
    # Scans and sorting
    "cumsum", "cumprod", "associative_scan", "sort", "topk", "bitonic_merge",
    # Random numbers
    "rand", "randn", "randint", "rand4x", "randn4x", "randint4x", "philox", "philox_impl",
    "uint_to_uniform_float", "pair_uniform_to_normal",
    # Loops
    "range", "static_range", "condition",
    # Promises
    "multiple_of", "max_contiguous", "max_constancy", "assume",
    # Your own operations
    "map_elementwise", "inline_asm_elementwise",
    # Debugging
    "static_print", "static_assert", "device_print", "device_assert", "expect_zero",
    # Modules
    "math", "extra", "target_info",
]  # fmt: skip


def _reflected(function: Callable[[Any, Any], tensor]) -> Callable[[Any, Any], tensor]:
    return lambda right, left: function(left, right)


def _give_tensors_their_methods() -> None:
    binary: dict[str, Callable[[Any, Any], tensor]] = {
        "add": add,
        "sub": sub,
        "mul": mul,
        "truediv": operators.true_divide,
        "floordiv": operators.truncating_divide,
        "mod": operators.remainder,
        "pow": pow,
        "matmul": matmul.matmul,
        "and": operators.bitwise_and,
        "or": operators.bitwise_or,
        "xor": operators.bitwise_xor,
        "lshift": operators.shift_left,
        "rshift": operators.shift_right,
    }
    special: dict[str, Callable[..., tensor]] = {
        **binary,
        **{f"r{name}": _reflected(function) for name, function in binary.items()},
        "eq": operators.equal,
        "ne": operators.not_equal,
        "lt": operators.less,
        "le": operators.less_equal,
        "gt": operators.greater,
        "ge": operators.greater_equal,
        "neg": operators.negate,
        "pos": to_tensor,
        "invert": operators.invert,
        "abs": abs,
        "getitem": indexing.subscript,
    }
    for name, function in special.items():
        setattr(tensor, f"__{name}__", function)
    for name in tensor.__annotations__:
        setattr(tensor, name, cast if name == "to" else globals()[name])


_give_tensors_their_methods()


def __getattr__(name: str) -> Any:
    if name in ("core", "standard"):
        import importlib

        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
