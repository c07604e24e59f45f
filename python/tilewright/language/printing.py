"""Printing while a kernel runs.

A label that is followed only by values gives Triton's lines, one for each element. Anything else
reads as it would in Python: the simulator has Python format it, and a GPU comes as close as
`printf` does.
"""

from __future__ import annotations

import sys

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language import dtypes
from tilewright.language.conversion import cast
from tilewright.language.host_calls import call_host, is_simulated
from tilewright.language.text import Text, joined, shown
from tilewright.language.values import describe, effect_builder, tensor, to_tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

# A GPU's `printf` takes no more.
_MAX_FIELDS = 32
# Python's format specification. C has no fill, no centring and no grouping.
_STYLE = r"(?:.?([<>=^]))?([-+ ]?)z?(#?)(0?)(\d*)[,_]?(\.\d+)?(.?)"
# By the bytes of a float: the digits that it holds.
_DIGITS = {1: 4, 2: 4, 4: 7, 8: 16}


def device_print(prefix: Any = "", *args: Any, hex: bool = False) -> None:
    """Prints while the kernel runs: one line for each element, with its program and its index.

    That is for a label that is followed only by values, where `hex=True` shows their bits. Other
    arguments, and f-strings, print as in Python. So does `print`, which also takes `sep` and `end`.
    """
    effect_builder("tl.device_print")
    if isinstance(prefix, str) and all(isinstance(each, (tensor, int, float)) for each in args):
        _print_elements(prefix, [to_tensor(each) for each in args], hex)
    else:
        python_print(prefix, *args, hex=hex)


def python_print(
    *values: Any,
    sep: Any = None,
    end: Any = None,
    file: Any = None,
    flush: bool = False,
    hex: bool = False,
) -> None:
    """What `print` means in a kernel."""
    effect_builder("print")
    for name, given in (("sep", sep), ("end", end)):
        if not isinstance(given, (str, type(None))):
            raise CompilationError(f"{name} must be a compile-time string, found {describe(given)}")
    if file not in (None, sys.stdout, sys.stderr):
        raise CompilationError(f"a kernel prints to sys.stdout or sys.stderr, found {file!r}")
    kinds = [isinstance(value, (tensor, int, float)) for value in values[1:]]
    if kinds and all(kinds) and isinstance(values[0], str) and sep is end is file is None:
        device_print(*values, hex=hex)
        return

    separator = " " if sep is None else sep
    pieces = [piece for value in values for piece in (separator, shown(value, "#x" * hex))]
    text = joined([*pieces[1:], "\n" if end is None else end])
    if is_simulated():
        stream = "stderr" if file is sys.stderr else "stdout"
        call_host("print", text, lambda s: print(s, end="", file=getattr(sys, stream), flush=flush))
        return
    parts = text.parts if isinstance(text, Text) else (text,)
    if any(not isinstance(part, str) and part[0].shape for part in parts):
        _print_blocks(parts)
        return
    for first in range(0, len(parts), _MAX_FIELDS):
        _printf(parts[first : first + _MAX_FIELDS])


def _converted(value: tensor, style: str) -> tuple[tensor, str]:
    """The value as `printf` takes it, and the conversion that is closest to Python's `style`."""
    import re

    element = value.dtype
    if element.is_bool() and not style:
        return value, "%s"
    align, sign, alternate, zeros, width, precision, kind = re.match(_STYLE, style).groups("")  # type: ignore[union-attr]
    flags = f"%{'-' * (align == '<')}{sign.strip('-')}{alternate}{zeros}{width}"
    if element.is_ptr():
        value, kind, flags = cast(value, dtypes.uint64), kind or "x", flags if style else "%#"
    elif kind in ("x", "X"):
        bits = getattr(dtypes, f"uint{8 * element.itemsize}")
        value = value if element.is_bool() else cast(value, bits, bitcast=True)

    if kind in tuple("eEfFgG%") or value.dtype.is_floating():
        wide = cast(value, dtypes.float64)
        if kind == "%":
            return wide * 100, f"{flags}{precision}f%%"
        if kind in ("", "n"):
            kind, precision = "g", precision or f".{_DIGITS[element.itemsize]}"
        return wide, f"{flags}{precision}{kind}"
    is_signed = value.dtype.is_int_signed()
    kind = kind if kind in tuple("xXo") else "d" if is_signed else "u"
    return cast(value, dtypes.int64 if is_signed else dtypes.uint64), f"{flags}ll{kind}"


def _printf(parts: Sequence[Any]) -> None:
    template, values = "", []
    for part in parts:
        if isinstance(part, str):
            template += part.replace("%", "%%").replace("\0", "")
        else:
            value, conversion = _converted(*part)
            template += conversion
            values.append(value)
    ir.builder().operation("tile.printf", values, (), f"format = {ir.quote(template)}")


def _print_blocks(parts: Sequence[Any]) -> None:
    """No thread holds a whole block, so each element gets a line, with the text before it."""
    label = ""
    for part in parts:
        if isinstance(part, str):
            label = part.lstrip(", ").rstrip("\n")
            continue
        value, style = part
        value, conversion = _converted(value, style) if style else (value, None)
        _print_elements(label, [value], False, conversion)
        label = ""
    if label.strip(")]"):
        _print_elements(label, [], False)


def _print_elements(
    label: str, values: list[tensor], hex: bool, conversion: str | None = None
) -> None:
    # The line has a space of its own before the label, and a colon after it.
    label = label[label.startswith(" ") :]
    properties = f"prefix = {ir.quote(label.rstrip(' =(') if values else label)}"
    signs = ", ".join(str(value.dtype.is_int_signed()).lower() for value in values)
    properties += f", isSigned = array<i1{signs and ': '}{signs}>{', hex' if hex else ''}"
    properties += f", conversion = {ir.quote(conversion)}" if conversion else ""
    ir.builder().operation("tile.print", values, (), properties)
