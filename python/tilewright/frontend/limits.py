"""Keeps Python's own computing, while a kernel is compiled, within the language's limits.

What could take minutes or gigabytes in one step is refused beforehand, from an estimate of its
size. Every result is then measured, and counts toward the kernel's work.
"""

from __future__ import annotations

from types import (
    BuiltinFunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, Callable, Iterable, Iterator

from tilewright import ir
from tilewright.errors import CompilationError

MAX_CONSTANT_SIZE = 1 << 16
# Making this many items, characters or bits takes about as long as writing one operation.
_ITEMS_IN_AN_OPERATION, _CHARACTERS_IN_AN_OPERATION, _BITS_IN_AN_OPERATION = 16, 1024, 256
_ITEMS_READ_IN_AN_OPERATION = 256
_SEQUENCES = (tuple, list, str, bytes)
_BUILTIN_KINDS = (
    BuiltinFunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    WrapperDescriptorType,
)


def _check(size: float) -> None:
    if size > MAX_CONSTANT_SIZE:
        raise CompilationError(
            f"this constant is too large: the limit is {MAX_CONSTANT_SIZE} bits or items"
        )


def measured(value: Any) -> Any:
    """`value`, which has just been computed. The items of nested tuples count together."""
    pending, items, work = [value], 0, 0
    while pending:
        each = pending.pop()
        if isinstance(each, (tuple, list)):
            items += len(each)
            _check(items)
            pending += each
        elif isinstance(each, int):
            _check(each.bit_length())
            work += each.bit_length() // _BITS_IN_AN_OPERATION
        elif isinstance(each, (str, bytes)):
            _check(len(each))
            work += len(each) // _CHARACTERS_IN_AN_OPERATION
    ir.builder().spend(work + items // _ITEMS_IN_AN_OPERATION)
    return value


def charge_for_reading(*operands: Any) -> None:
    """Counts the time that Python takes to go through large operands, whatever it makes of them."""
    for each in operands:
        if isinstance(each, tuple):
            ir.builder().spend(len(each) // _ITEMS_READ_IN_AN_OPERATION)
        elif isinstance(each, int):
            ir.builder().spend(each.bit_length() // _BITS_IN_AN_OPERATION)


def _power(base: int, exponent: int, modulus: int | None = None) -> int:
    if modulus is None:
        return (base.bit_length() - 1) * exponent if abs(base) > 1 else 0
    # The result is small, but each bit of the exponent takes a product and a remainder.
    ir.builder().spend(exponent.bit_length() * modulus.bit_length() ** 2 >> 22)
    return 0


def _product(left: Any, right: Any) -> int:
    items, count = (left, right) if isinstance(left, _SEQUENCES) else (right, left)
    return len(items) * count if isinstance(items, _SEQUENCES) else 0


def _widths(template: Any, *values: Any, **named: Any) -> int:
    """The longest that formatting can make one field."""
    import re

    text = template.decode("latin-1") if isinstance(template, bytes) else template
    if not isinstance(text, str):
        return 0
    fields = re.findall(r"%[-+ #\d.*]+|\{[^{}]*:[^}]*", text)
    widths = [int(digits[:20]) for field in fields for digits in re.findall(r"\d+", field)]
    if any("*" in field or "{" in field[1:] for field in fields):
        given = [*values, *named.values()]
        given += [item for value in given if isinstance(value, tuple) for item in value]
        widths += [abs(value) for value in given if isinstance(value, int)]
    return max(widths, default=0)


def _choices(n: int, k: int | None = None) -> float:
    k = n if k is None else k
    return k * max(n.bit_length() - 3, 1) if 0 <= k <= n else 0


def _combinations(n: int, k: int) -> float:
    k = min(k, n - k)
    return k * max((n // k).bit_length() - 1, 1) if k > 0 else 0


def _total_bits(numbers: Iterable[Any], start: Any = 1) -> int:
    numbers = [start, *numbers]
    return sum(n.bit_length() - 1 for n in numbers if isinstance(n, int))


def _total_items(parts: Iterable[Any], start: Any = 0) -> int:
    return sum(len(part) for part in parts if isinstance(part, _SEQUENCES))


# By the name of an operator, a function or a method: no more than the size of its result.
_ESTIMATES: dict[str, Callable[..., float]] = {
    "pow": lambda base, exp, mod=None: _power(base, exp, mod),
    "lshift": lambda value, count: count if value else 0,
    "mul": _product,
    "mod": _widths,
    "round": lambda number, ndigits=0: -ndigits if isinstance(number, int) else 0,
    "factorial": _choices,
    "perm": _choices,
    "comb": _combinations,
    "prod": _total_bits,
    "lcm": lambda *numbers: _total_bits({n for n in numbers if n.bit_length() > 64}),
    "sum": _total_items,
    "format": _widths,
    "join": lambda glue, parts: len(glue) * (len(parts) - 1) + _total_items(parts),
    "replace": lambda text, old, new, *_: text.count(old) * (len(new) - len(old)),
    "expandtabs": lambda text, tabsize=8: tabsize * ("\t" in text),
    "to_bytes": lambda value, length=1, *_, **__: length,
    **dict.fromkeys(("center", "ljust", "rjust", "zfill"), lambda text, width, *_: width),
}


def check_operation(name: str, *operands: Any, **options: Any) -> None:
    """Refuses Python's operation of that name if its result would be too large."""
    estimate = _ESTIMATES.get(name)
    try:
        size = estimate(*operands, **options) if estimate else 0
    except (TypeError, AttributeError):
        return  # These are other operands, such as floats, or ones that Python will refuse.
    if isinstance(size, int):
        _check(size)


def counted(values: Iterable[Any]) -> Iterator[Any]:
    """Goes through `values` at the cost of one operation each."""
    for value in values:
        ir.builder().spend()
        yield value


def call(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Calls plain Python. One of Python's own functions cannot be stopped once it has started."""
    if not (isinstance(function, _BUILTIN_KINDS) or function in (tuple, list)):
        return function(*args, **kwargs)
    name = getattr(function, "__name__", "").strip("_")
    if name in ("sum", "prod") and args:
        args = [args[0] if isinstance(args[0], tuple) else tuple(counted(args[0])), *args[1:]]
    args = [counted(each) if hasattr(each, "__next__") else each for each in args]
    owner = getattr(function, "__self__", None)
    operands = args if owner is None or isinstance(owner, ModuleType) else [owner, *args]
    if name not in ("len", "isinstance"):
        charge_for_reading(*operands)
        _check(max((len(r[: MAX_CONSTANT_SIZE + 1]) for r in args if type(r) is range), default=0))
    if name not in _ESTIMATES and name[1:] in _ESTIMATES:  # As `__rpow__` and `ipow`.
        name, operands = name[1:], operands[::-1] if name[0] == "r" else operands
    check_operation(name, *operands, **kwargs)
    return function(*args, **kwargs)
