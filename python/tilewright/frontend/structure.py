"""What a variable can hold, seen as a tree whose leaves are run-time values.

Tuples and composites are the branches. Everything else is compile-time, and cannot differ between
two paths that meet, except that a number can become a run-time value.
"""

from __future__ import annotations

from typing import Any, Callable

from tilewright.language.constants import like
from tilewright.language.values import Composite, constant, fits, literal_type, tensor, to_tensor


class Mismatch(Exception):
    """Two values that meet have different types."""


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float))


def at_run_time(value: Any) -> Any:
    """`value` after an assignment, which makes run-time scalars of numbers."""
    if isinstance(value, tuple):
        return like(value, map(at_run_time, value))
    return to_tensor(value) if is_number(value) else value


def leaves(value: Any) -> list[tensor]:
    if isinstance(value, tensor):
        return [value]
    if isinstance(value, Composite):
        value = value.parts
    # A table of constants may be long.
    if not isinstance(value, tuple) or set(map(type, value)) <= {int, float, str}:
        return []
    return [leaf for item in value for leaf in leaves(item)]


def map_leaves(value: Any, change: Callable[[tensor], tensor]) -> Any:
    if isinstance(value, tensor):
        return change(value)
    if isinstance(value, Composite):
        return value.with_parts(map_leaves(value.parts, change))
    if isinstance(value, tuple):
        return like(value, [map_leaves(item, change) for item in value])
    return value


def placeholder(value: Any) -> Any:
    """Something of the type of `value`, for a path on which it is never read."""
    return map_leaves(value, lambda leaf: constant(0, leaf.dtype, leaf.shape))


def _conformed(value: Any, other: Any) -> tensor:
    """`value` as a run-time value. A number takes the type of `other` if it can."""
    if is_number(value) and isinstance(other, tensor) and not other.dtype.is_ptr():
        element = other.dtype
        if literal_type(value).kind() <= element.kind() and (
            element.is_floating() or fits(value, element)
        ):
            return constant(value, element, other.shape)
    return to_tensor(value)


def _is_same_constant(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or isinstance(a, (tensor, tuple, Composite)):
        return False
    # The two zeros are equal, but not the same.
    return repr(a) == repr(b) if isinstance(a, float) else bool(a == b)


def combine(a: Any, b: Any, join: Callable[[tensor, tensor], tensor]) -> Any:
    """One value for `a` and `b`, with `join` of each two leaves that differ."""
    if a is b:
        return a
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return like(a, [combine(x, y, join) for x, y in zip(a, b)])
    if isinstance(a, Composite) and isinstance(b, Composite) and a.is_like(b):
        return a.with_parts(combine(a.parts, b.parts, join))
    if _is_same_constant(a, b):
        return a
    if all(is_number(each) or isinstance(each, tensor) for each in (a, b)):
        a, b = _conformed(a, b), _conformed(b, a)
        if a.dtype is b.dtype and a.shape == b.shape:
            return join(a, b)
    raise Mismatch
