"""Turns families of libdevice symbols into functions that choose one by their arguments' types."""

from __future__ import annotations

from typing import Any, Callable, Tuple

from tilewright.errors import CompilationError
from tilewright.language import dtypes
from tilewright.language.conversion import cast, coerce, common_shape
from tilewright.language.values import emit, literal_type, tensor

Function = Callable[..., tensor]
Rounded = Tuple[Function, Function, Function, Function]

_TYPES = {
    "f": dtypes.float32,
    "d": dtypes.float64,
    "i": dtypes.int32,
    "u": dtypes.uint32,
    "l": dtypes.int64,
    "q": dtypes.uint64,
    "b": dtypes.int1,
}
_ROUNDINGS = {"rn": "to the nearest even", "rz": "toward zero", "rd": "down", "ru": "up"}


def _converts_exactly(value: Any, target: dtypes.dtype) -> bool:
    if not isinstance(value, tensor):
        return literal_type(value).kind() <= target.kind()
    widens = value.dtype.primitive_bitwidth <= target.primitive_bitwidth
    return value.dtype is target or (value.dtype.is_floating() and target.is_floating() and widens)


def overloaded(doc: str, **symbols: str) -> Function:
    """`powif="fi>f"` says that `__nv_powif` takes a float32 and an int32, and gives a float32."""

    def function(*args: Any) -> tensor:
        given = [x.dtype if isinstance(x, tensor) else literal_type(x) for x in args]
        options = [
            (symbol, [_TYPES[letter] for letter in signature[:-2]], _TYPES[signature[-1]])
            for symbol, signature in symbols.items()
        ]
        matches = [option for option in options if option[1] == given] or [
            option
            for option in options
            if len(option[1]) == len(args) and all(map(_converts_exactly, args, option[1]))
        ]
        if not matches:
            expected = " or ".join(f"({', '.join(map(str, option[1]))})" for option in options)
            raise CompilationError(
                f"this libdevice function takes {expected}, found ({', '.join(map(str, given))})"
            )
        (symbol, parameters, result), shape = matches[0], common_shape(*args)
        operands = [coerce(x, element, shape) for x, element in zip(args, parameters)]
        returned = dtypes.int32 if result is dtypes.int1 else result
        value = emit("tile.libdevice", operands, returned, shape, f'symbol = "__nv_{symbol}"')
        floats = {x.dtype for x in args if isinstance(x, tensor) and x.dtype.is_floating()}
        if result is dtypes.float32 and len(floats) == 1 and dtypes.float64 not in floats:
            result = floats.pop()
        return cast(value, result)

    function.__doc__ = doc
    function.symbols = symbols  # type: ignore[attr-defined]
    return function


def real(name: str, doc: str, signature: str = "x>x") -> Function:
    """A function of float32 or float64, for which `x` stands, named as in C."""
    single, double = signature.replace("x", "f"), signature.replace("x", "d")
    return overloaded(doc, **{f"{name}f": single, name: double})


def rounded(doc: str, **symbols: str) -> Rounded:
    """The forms that round to the nearest even, toward zero, down and up."""
    nearest, zero, down, up = (
        overloaded(f"{doc}, rounded {how}.", **{f"{s}_{mode}": t for s, t in symbols.items()})
        for mode, how in _ROUNDINGS.items()
    )
    return nearest, zero, down, up
