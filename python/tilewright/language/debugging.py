"""Printing while a kernel is compiled, and asserting."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError, StaticAssertionError
from tilewright.language.conversion import cast
from tilewright.language.dtypes import int1
from tilewright.language.operators import expect_bools
from tilewright.language.values import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def static_print(
    *values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False
) -> None:
    """Prints while the kernel is compiled. A run-time value prints as its type."""
    print(*values, sep=sep, end=end, file=file, flush=flush)


def static_assert(cond: Any, msg: str = "") -> None:
    """Stops the compilation if the compile-time `cond` is false.

    The autotuner skips a configuration for which it is.
    """
    if not cond:
        raise StaticAssertionError(f"static assertion failed{f': {msg}' if msg else ''}")


def _expect_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise CompilationError(f"{what} must be a compile-time string, found {describe(value)}")
    return ir.quote(value)


def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    """Stops the kernel if `cond` is false anywhere that `mask` is true.

    Python's `assert` does the same. Both act only on the simulator and in debug mode.
    """
    builder, message = ir.builder(), _expect_text(msg, "an assertion's message")
    if builder.options.debug:
        holds = cast(cond, int1)
        if mask is not None:
            holds = holds | ~expect_bools(mask, "a mask")
        builder.operation("tile.assert", [holds], (), f"message = {message}")
