"""The language again, with the extra names that libraries reach through `tl.core`."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language import *  # noqa: F403
from tilewright.language import elementwise
from tilewright.language.aggregates import aggregate
from tilewright.language.constants import constexpr, must_use_result, unwrap  # noqa: F401
from tilewright.language.conversion import common_shape, expand
from tilewright.language.descriptors import tensor_descriptor
from tilewright.language.values import emit, expect_dtype, tensor, to_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Mapping, Sequence

    from tilewright.language.constants import Function

CONSTEXPR_0 = constexpr(0)
tensor_descriptor_base = tensor_descriptor
_aggregate = aggregate
_unwrap_if_constexpr = unwrap


def builtin(fn: Function) -> Function:
    """Lets kernels call a plain Python function, which gets each constant as a `constexpr`."""
    fn.__triton_builtin__ = True  # type: ignore[attr-defined]
    return fn


extern = builtin


def inline_asm_elementwise(  # type: ignore[no-redef]
    asm: Any,
    constraints: Any,
    args: Any,
    dtype: Any,
    is_pure: Any,
    pack: Any,
    _semantic: Any = None,
) -> Any:
    """`tl.inline_asm_elementwise`, as a `builtin` calls it."""
    return elementwise.inline_asm_elementwise(
        *unwrap((asm, constraints, args, dtype, is_pure, pack))
    )


def extern_elementwise(
    lib_name: str,
    lib_path: str,
    args: Sequence[Any],
    arg_type_symbol_dict: Mapping[Any, Any],
    is_pure: bool,
    _semantic: Any = None,
) -> tensor:
    """Calls a function of libdevice, the only library there is, on each element of `args`.

    `arg_type_symbol_dict` leads from the arguments' dtypes to a symbol and its result's dtype.
    """
    operands = [to_tensor(each) for each in args]
    found = tuple(each.dtype for each in operands)
    if found not in arg_type_symbol_dict:
        expected = " or ".join(map(str, arg_type_symbol_dict))
        raise CompilationError(f"this external function takes {expected}, found {found}")
    symbol, result = arg_type_symbol_dict[found]
    if not (symbol.startswith("__nv_") and symbol.isascii() and symbol.isidentifier()):
        raise CompilationError(
            f"only libdevice can be linked, whose names start with __nv_, found {symbol!r}; "
            "write the function with tl.inline_asm_elementwise"
        )
    shape = common_shape(*operands)
    operands = [expand(each, shape) for each in operands]
    return emit("tile.libdevice", operands, expect_dtype(result), shape, f'symbol = "{symbol}"')
