"""What Python's built-in functions mean in a kernel."""

from __future__ import annotations

import functools
from typing import Any, Callable

from tilewright import language as tl
from tilewright.errors import CompilationError
from tilewright.frontend.limits import counted
from tilewright.language.printing import python_print
from tilewright.language.values import describe


def _extreme(of_constants: Callable[..., Any], of_values: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*values: Any, **options: Any) -> Any:
        values = tuple(counted(values[0])) if len(values) == 1 else values
        if not any(isinstance(value, tl.tensor) for value in values):
            options.pop("propagate_nan", None)
            return of_constants(values, **options)
        return functools.reduce(lambda a, b: of_values(a, b, **options), values)

    return extreme


def _is_instance(value: Any, kinds: Any) -> bool:
    kinds = kinds if isinstance(kinds, tuple) else (kinds,)
    return isinstance(value, tuple(tuple if kind is list else kind for kind in kinds))


def check_conversion(function: Any, arguments: list[Any]) -> None:
    if function in (int, float, bool) and arguments and isinstance(arguments[0], tl.tensor):
        raise CompilationError(
            f"{function.__name__}() needs a compile-time value, found {describe(arguments[0])}; "
            "convert it with .to(dtype)"
        )


_AS_IN_PYTHON = (
    abs, all, any, bool, enumerate, float, getattr, hasattr, int, len, list, pow, reversed, round,
    slice, str, sum, tuple, zip,
)  # fmt: skip

BUILTINS: dict[str, Any] = {
    **{function.__name__: function for function in _AS_IN_PYTHON},
    "isinstance": _is_instance,
    "max": _extreme(max, tl.maximum),
    "min": _extreme(min, tl.minimum),
    "print": python_print,
    "range": tl.range,
}
