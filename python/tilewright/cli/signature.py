"""Compiles a kernel from a description of its arguments, where there are no arguments."""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright import _runtime
from tilewright.language import dtypes
from tilewright.runtime import devices

if TYPE_CHECKING:
    from tilewright.ir.function import Parameter
    from tilewright.runtime import CompiledKernel, JITFunction

SYNTAX = """\
A signature has an entry for each parameter without a default, in order or as NAME=ENTRY:
  *fp16      a pointer that is aligned to 16 bytes; *fp16:2 is aligned to 2
  i32        an integer that is not negative; i32:16 is a multiple of 16; i32:any may be any
  fp32       a float
  1, 4096    for a run-time parameter, an integer like this one
  None       no tensor
  128, 0.5, True, 'relu', tl.float16, (16, 32)    a constexpr's value
"""

_ALIGNMENT = 16
# Values for which no fact holds but the sign.
_ODD, _NEGATIVE = 3, -3

# A comma or an equals sign in brackets or quotes belongs to the value.
_ENTRY = re.compile(r"""(?:'[^']*'|"[^"]*"|\((?:[^()]|\([^()]*\))*\)|[^,])+""")
_NAMED = re.compile(r"(\w+)\s*=(.*)", re.DOTALL)


class _Argument(NamedTuple):
    """`kind` is the name of a run-time type, and `value` then an example for its facts."""

    kind: str | None
    value: Any


def _literal(text: str) -> Any:
    if text.startswith("tl.") and dtypes.dtype_from_name(text):
        return dtypes.dtype_from_name(text)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError(f"expected a type such as *fp32 or a value, found {text!r}") from None


def _from_value(parameter: Parameter, value: Any) -> _Argument:
    if parameter.is_constexpr or value is None:
        return _Argument(None, value)
    if not isinstance(value, (int, float)) or (isinstance(value, int) and abs(value) >= 2**63):
        raise ValueError(f"{parameter.name} is no constexpr, so it cannot be {value!r}")
    if isinstance(value, (bool, float)):
        kind, value = "u1" if isinstance(value, bool) else "fp32", _NEGATIVE
    else:
        kind = "i32" if -(2**31) <= value < 2**31 else "i64"
    annotated = dtypes.dtype_from_name(parameter.annotation)
    return _Argument(annotated.short_name if annotated else kind, value)


def _from_text(parameter: Parameter, text: str) -> _Argument:
    name, _, hint = text.partition(":")
    dtype = None if parameter.is_constexpr or text[:1].isdigit() else dtypes.dtype_from_name(name)
    if dtype is None:
        return _from_value(parameter, _literal(text))
    if hint not in ("", "any") and not (hint.isdecimal() and 0 < int(hint) < 2**31):
        raise ValueError(f"expected a divisor or 'any' after the colon, found {text!r}")
    if dtype.is_ptr():
        default = dtype.element_ty.itemsize if hint else _ALIGNMENT
        return _Argument(dtype.short_name, int(hint) if hint.isdecimal() else default)
    if hint == "any" or dtype.is_floating() or dtype.is_bool():
        return _Argument(dtype.short_name, _NEGATIVE)
    return _Argument(dtype.short_name, _ODD * int(hint or 1))


def _parse(function: JITFunction, text: str) -> list[_Argument]:
    entries: dict[str, str] = {}
    for position, entry in enumerate(filter(None, map(str.strip, _ENTRY.findall(text)))):
        named = _NAMED.fullmatch(entry)
        if not named and position >= len(function.params):
            raise ValueError(f"{function.__name__} has only {len(function.params)} parameters")
        name, entry = named.groups() if named else (function.arg_names[position], entry)
        if name in entries or name not in function.arg_names:
            raise ValueError(f"{name!r} is given twice, or is no parameter of {function.__name__}")
        entries[name] = entry.strip()
    if missing := [p.name for p in function.params if p.name not in entries and not p.has_default]:
        raise ValueError(f"the signature lacks {', '.join(missing)}")
    return [
        _from_text(p, entries[p.name]) if p.name in entries else _from_value(p, p.default)
        for p in function.params
    ]


class Request:
    """A kernel with its signature and its launch options."""

    def __init__(self, function: JITFunction, signature: str, options: dict[str, Any]) -> None:
        arguments = _parse(function, signature)
        self._examples = [argument.value for argument in arguments if argument.kind]
        self.specialization, _ = function.specialize(
            [argument.kind for argument in arguments],
            [argument.value for argument in arguments],
            options,
            devices.NOWHERE,
        )

    def compile(self, disjoint: bool, **restrictions: Any) -> CompiledKernel:
        """`restrictions` are those of `restrict_facts`."""
        facts = _runtime.facts_for(self.specialization.interface, self._examples, disjoint)
        return self.specialization.variant(_runtime.restrict_facts(facts, **restrictions))
