"""Promises to the compiler, which only the simulator checks."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language.conversion import cast
from tilewright.language.debugging import device_assert
from tilewright.language.dtypes import int1
from tilewright.language.values import as_tuple, emit, expect_int, tensor, to_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _promise(kind: str, input: Any, values: Any) -> Any:
    amounts = [expect_int(value, "each amount") for value in as_tuple(values)]
    if not isinstance(input, tensor):
        return to_tensor(input)
    if len(amounts) != max(1, len(input.shape)) or min(amounts) < 1:
        raise CompilationError(
            f"expected a positive amount for each axis of {input.type}, found {amounts}"
        )
    if input.known is not None or (input.dtype.is_floating() and kind != "constant"):
        return input
    listed = ", ".join(str(min(amount & -amount, 1 << 30)) for amount in amounts)
    properties = f"kind = #tile.promise<{kind}>, amounts = array<i64: {listed}>"
    result = emit("tile.promise", [input], input.dtype, input.shape, properties)
    ir.builder().region.rename(input, result.handle)
    return result


def multiple_of(input: Any, values: Any) -> tensor:
    """Promises that each run of consecutive values in `input` starts at a multiple of `values`.

    There is one amount for each axis, in bytes for pointers. Like the other promises, this also
    marks `input` itself.
    """
    return _promise("multiple", input, values)


def max_contiguous(input: Any, values: Any) -> tensor:
    """Promises that along each axis, aligned groups of `values` elements count up by one."""
    return _promise("contiguous", input, values)


def max_constancy(input: Any, values: Any) -> tensor:
    """Promises that along each axis, aligned groups of `values` elements are equal."""
    return _promise("constant", input, values)


def assume(cond: Any) -> None:
    """Promises that `cond` is true."""
    ir.builder().operation("tile.assume", [cast(cond, int1)])


def expect_zero(x: Any, mask: Any) -> Any:
    """Gives `x`, and asserts as `device_assert` does that it is zero where `mask` is true."""
    if ir.builder().options.debug:
        device_assert(to_tensor(x) == 0, "expect_zero found a value that is not zero", mask)
    return x
