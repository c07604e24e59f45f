"""Values and functions that exist only while a kernel is compiled."""

from __future__ import annotations

import math
import operator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])


class constexpr:
    """A value that is known when the kernel is compiled.

    As the annotation of a parameter, it makes one kernel for each value passed. As the annotation
    of a local, it keeps the value at compile time, where plain assignment would make it a run-time
    scalar. `NAME = tl.constexpr(value)` makes a global that kernels may read.
    """

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, constexpr) else value

    @property
    def type(self) -> constexpr_type:
        return constexpr_type(self.value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value!r}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)


def _forward(name: str, reflect: bool = False) -> None:
    """Lets host code compute with a global constexpr."""
    apply = getattr(operator, f"__{name}__")
    setattr(constexpr, f"__{name}__", lambda *xs: constexpr(apply(*map(unwrap, xs))))
    if reflect:
        setattr(constexpr, f"__r{name}__", lambda b, a: constexpr(apply(unwrap(a), b.value)))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    _forward(_name, reflect=True)
for _name in ("and", "or", "xor", "lshift", "rshift"):
    _forward(_name, reflect=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert", "getitem"):
    _forward(_name)


class constexpr_type:
    """The `.type` of a compile-time value."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, constexpr_type) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"constexpr_type[{self.value!r}]"


def like(model: Any, items: Any) -> tuple[Any, ...]:
    """A tuple of `items`, which keeps the field names if `model` is a named tuple."""
    return model._make(items) if hasattr(model, "_fields") else tuple(items)


def unwrap(value: Any) -> Any:
    """`value` as kernels hold it: without `constexpr` boxes, and with tuples in place of lists."""
    if isinstance(value, constexpr):
        value = value.value
    if isinstance(value, (tuple, list)):
        return like(value, map(unwrap, value))
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        return value.item()
    return value


def must_use_result(x: Any, s: Any = True) -> Any:
    """Makes it an error for a kernel to call a function and drop what it returns.

    As `@must_use_result("...")`, it adds that text to the message.
    """
    if isinstance(x, str):
        return lambda fn: must_use_result(fn, x)
    x.result_must_be_used = s if isinstance(s, str) else ""
    return x


def constexpr_function(fn: Function) -> Function:
    """Lets kernels call a plain Python function on compile-time values, while they are compiled.

    The host can still call it as before.
    """
    fn.is_constexpr_function = True  # type: ignore[attr-defined]
    return fn


@constexpr_function
def cdiv(x: int, y: int) -> int:
    """`x / y`, rounded up."""
    return (x + y - 1) // y


@constexpr_function
def next_power_of_2(n: float) -> int:
    """The smallest power of two that is at least `n`, or 0 if `n` is not positive."""
    # `ceil` leaves one of PyTorch's symbolic sizes symbolic.
    return 1 << (int(math.ceil(n)) - 1).bit_length() if n > 0 else 0  # noqa: RUF046


for_builtins: dict[str, Any] = {"_semantic": None}
"""What a `tl.core.builtin` is given beside its arguments, if it has a parameter of that name."""
