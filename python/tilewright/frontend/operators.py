"""What Python's operators mean in a kernel."""

from __future__ import annotations

import ast
import operator
from typing import Any, Callable, Iterator

from tilewright import language as tl
from tilewright.errors import CompilationError
from tilewright.frontend import limits
from tilewright.frontend.structure import leaves
from tilewright.language import tensor
from tilewright.language.aggregates import Aggregate
from tilewright.language.constants import unwrap
from tilewright.language.operators import expect_bools
from tilewright.language.values import describe

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def _overloaded(method: str, reflected: str, left: Any, right: Any) -> Any:
    """An operator beside an aggregate. Only that is asked, since a block would refuse it."""
    attempts = [(left, method, right), (right, reflected, left)]
    if isinstance(right, type(left)) and type(right) is not type(left):
        attempts.reverse()
    for owner, name, other in attempts:
        if isinstance(owner, Aggregate) and hasattr(owner, name):
            result = getattr(owner, name)(other)
            if result is not NotImplemented:
                return result
    raise CompilationError(f"there is no {method} for {describe(left)} and {describe(right)}")


def apply(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Applies one of `BINARY` or `COMPARISONS`."""
    if isinstance(left, Aggregate) or isinstance(right, Aggregate):
        name = operation.__name__.strip("_")
        if operation in BINARY.values() or name in _MIRRORED:
            reflected = _MIRRORED.get(name, f"r{name}")
            return unwrap(_overloaded(f"__{name}__", f"__{reflected}__", left, right))
    return operation(left, right)


BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}


def _not(value: Any) -> Any:
    if isinstance(value, Aggregate):
        return value.__not__()  # type: ignore[attr-defined]
    return ~expect_bools(value, "the operand of `not`") if isinstance(value, tensor) else not value


def _contains(value: Any, values: Any) -> Any:
    if hasattr(values, "__next__"):
        values = limits.counted(values)
    if not leaves((value, values)):
        return value in values
    return connect(False, (value == each for each in values))


def _is(left: Any, right: Any) -> Any:
    """A bool that an assignment or an argument has made a run-time value is still that bool."""
    for value, other in ((left, right), (right, left)):
        if isinstance(value, tensor) and value.type is tl.int1 and isinstance(other, bool):
            return value == other
    return left is right


def connect(is_and: bool, operands: Iterator[Any]) -> Any:
    """`and` or `or`. Only a compile-time operand can cut the evaluation short."""
    value: Any = is_and
    pending = []
    for value in operands:
        if isinstance(value, (tensor, Aggregate)):
            pending.append(value)
        elif bool(value) != is_and:
            return value
    if not pending:
        return value
    value, name = pending[0], "logical_and" if is_and else "logical_or"
    for other in pending[1:]:
        if isinstance(value, Aggregate) or isinstance(other, Aggregate):
            value = _overloaded(name, name, value, other)
        else:
            value = getattr(tl, name)(value, other)
    return value


UNARY: dict[type, Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: _not,
}

COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: _is,
    ast.IsNot: lambda left, right: _not(_is(left, right)),
    ast.In: _contains,
    ast.NotIn: lambda value, values: _not(_contains(value, values)),
}
