"""The attributes of Triton's exceptions, which importing this adds to tilewright's.

A subclass could not do that, since `except` must also catch what a plain `tilewright.jit` raises.
"""

from __future__ import annotations

import ast
import functools
import linecache
from typing import Any, Callable

from tilewright.errors import AssemblerError, CompilationError, SourcePosition, TilewrightError
from tilewright.ir.source import Definition
from tilewright.tuning.config import AutotunerError


class InterpreterError(TilewrightError):
    """Is never raised: the simulator raises `KernelFault`."""


def _source(error: CompilationError) -> str | None:
    """The text of the function that holds the fault, unless its file has changed or gone."""
    definition = _definition_around(error.calls[0]) if error.calls else None
    return definition.text if definition else None


def _node(error: CompilationError) -> ast.AST | None:
    """The part of `src` that is at fault, whose lines and columns count within `src`."""
    definition = _definition_around(error.calls[0]) if error.calls else None
    if definition is None:
        return None
    place = error.calls[0]
    start = max(place.column - 1, 0)
    begin, end = (len(place.text[:at].encode()) for at in (start, start + place.width))
    indent, line = definition.tree.col_offset, place.line - definition.tree.lineno + 1
    function = ast.parse(definition.text).body[0]
    parts: list[Any] = [part for part in ast.walk(function) if hasattr(part, "lineno")]
    there = [part for part in parts if (part.lineno, part.col_offset) == (line, begin - indent)]
    exact = [
        part for part in there if (part.end_lineno, part.end_col_offset) == (line, end - indent)
    ]
    # A statement may be just an expression, which is then the better answer.
    return (exact or there or [function])[-1]


def _definition_around(place: SourcePosition) -> Definition | None:
    # An error holds only positions, so that it can be pickled.
    lines = linecache.getlines(place.file)
    if "".join(lines[place.line - 1 : place.line]).rstrip() != place.text:
        return None
    try:
        module = ast.parse("".join(lines))
    except SyntaxError:
        return None
    around = [
        part
        for part in ast.walk(module)
        if isinstance(part, ast.FunctionDef) and part.lineno <= place.line <= (part.end_lineno or 0)
    ]
    return Definition(around[-1], lines) if around else None


def _add(kind: type, name: str, compute: Callable[[Any], Any]) -> None:
    # Unlike a property, this can be assigned to, as a subclass's constructor may do.
    attribute = functools.cached_property(compute)
    attribute.__set_name__(kind, name)
    setattr(kind, name, attribute)


_add(CompilationError, "error_message", lambda error: error.message)
_add(CompilationError, "src", _source)
_add(CompilationError, "node", _node)
for _kind in (AssemblerError, AutotunerError, InterpreterError):
    _add(_kind, "error_message", str)
