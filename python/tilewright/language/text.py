"""Strings with run-time values in them."""

from __future__ import annotations

from tilewright.errors import CompilationError
from tilewright.language.values import Composite, describe, tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Iterator, NoReturn

_MAX_WIDTH = 999


class Text(Composite):
    """An f-string that holds run-time values, and so is good only for printing.

    `parts` has its strings and its values in order. A value is a pair of a tensor and its format,
    such as ".3f".
    """

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self.parts = parts

    def __repr__(self) -> str:
        return "a string with run-time values, which only print can show"

    def __str__(self) -> str:
        """With each value as its type."""
        return "".join(part if isinstance(part, str) else str(part[0]) for part in self.parts)

    def __add__(self, other: Any) -> Any:
        return joined([self, other]) if isinstance(other, (str, Text)) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return joined([other, self]) if isinstance(other, str) else NotImplemented

    def __eq__(self, other: object) -> NoReturn:
        raise CompilationError(f"cannot compare {describe(self)}")


def joined(pieces: Iterable[str | Text]) -> str | Text:
    parts: list[Any] = []
    for piece in pieces:
        for part in piece.parts if isinstance(piece, Text) else [piece]:
            is_more_text = parts and isinstance(part, str) and isinstance(parts[-1], str)
            parts.append(parts.pop() + part if is_more_text else part)
    return "".join(parts) if all(isinstance(part, str) for part in parts) else Text(tuple(parts))


def shown(value: Any, style: str = "") -> str | Text:
    """What `print` makes of a value, or an f-string with the format `style`."""
    return joined(_pieces(value, style))


def _pieces(value: Any, style: str) -> Iterator[str | Text]:
    if isinstance(value, tensor):
        _check_style(value, style)
        yield Text(((value, style),))
    elif isinstance(value, tuple) and holds_values(value):
        for at, item in enumerate(value):
            yield ", " if at else "("
            yield from _pieces(item, style)
        yield ",)" if len(value) == 1 else ")"
    else:
        yield value if isinstance(value, Text) else str(value)


def _check_style(value: tensor, style: Any) -> None:
    if not isinstance(style, str):
        raise CompilationError(f"a format must be known while compiling, found {describe(style)}")
    digits = "".join(c if c.isdecimal() else " " for c in style).split()
    if any(int(number) > _MAX_WIDTH for number in digits):
        raise CompilationError(f"a width or a precision is at most {_MAX_WIDTH}, found {style!r}")
    # Python says what is wrong with it.
    format(0.0 if value.dtype.is_floating() and not style.endswith(("x", "X")) else 0, style)


def holds_values(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(holds_values, value))
    return isinstance(value, (tensor, Text))
