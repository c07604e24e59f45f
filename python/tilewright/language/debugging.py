"""Printing and asserting, while a kernel is compiled and while it runs."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError, StaticAssertionError
from tilewright.language.conversion import cast
from tilewright.language.dtypes import int1
from tilewright.language.operators import expect_bools
from tilewright.language.padding import fill_padding, padded_axes
from tilewright.language.text import Text, joined, shown
from tilewright.language.values import describe, effect_builder, tensor, to_tensor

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


def device_print(prefix: Any = "", *args: Any, hex: bool = False) -> None:
    """Prints while the kernel runs: one line for each element, with its program and its index.

    Python's `print` does the same. The text before a value is its label, also in an f-string,
    where a format such as `.3f` has no effect. `hex=True` and the format `x` show the bits.
    """
    effect_builder("tl.device_print")
    items = [
        to_tensor(each) if isinstance(each, (int, float)) else each for each in (prefix, *args)
    ]
    text = joined(piece for item in items for piece in (" ", shown(item, hex)))
    parts: tuple[Any, ...] = text.parts if isinstance(text, Text) else (text,)
    values: list[tensor] = []
    label, is_hex = "", hex
    for part in parts:
        is_text = isinstance(part, str)
        # Values with only punctuation between them share a label.
        if is_text and values and not part.strip(" ,()[]"):
            continue
        if values and (is_text or part[1] != is_hex):
            _print(label, values, is_hex)
            label, values = "", []
        if is_text:
            label = part[part.startswith(", ") :]
        else:
            values, is_hex = [*values, part[0]], part[1]
    _print(label, values, is_hex)


def _print(label: str, values: list[tensor], hex: bool) -> None:
    # The line has a space of its own before the label, and a colon after it.
    label = label[label.startswith(" ") :]
    properties = f"prefix = {ir.quote(label.rstrip(' =(') if values else label)}"
    signs = ", ".join(str(value.dtype.is_int_signed()).lower() for value in values)
    properties += f", isSigned = array<i1{signs and ': '}{signs}>{', hex' if hex else ''}"
    attributes = ""
    if any(padded_axes(value.shape) for value in values):
        shapes = [", ".join(map(str, value.shape)) for value in values]
        listed = ", ".join(f"array<i64{shape and ': '}{shape}>" for shape in shapes)
        attributes = f"tile.extents = [{listed}]"
    ir.builder().operation("tile.print", values, (), properties, attributes=attributes)


def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    """Stops the kernel if `cond` is false anywhere that `mask` is true.

    Python's `assert` does the same. Both act only on the simulator and in debug mode.
    """
    builder, message = ir.builder(), _expect_text(msg, "an assertion's message")
    if builder.options.debug:
        holds = cast(cond, int1)
        if mask is not None:
            holds = holds | ~expect_bools(mask, "a mask")
        builder.operation("tile.assert", [fill_padding(holds, True)], (), f"message = {message}")
