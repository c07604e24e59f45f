"""The frontend's interface: a kernel and its arguments' types in, tile IR out."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from tilewright.frontend.dependencies import Guard
    from tilewright.frontend.function import KernelFunction
    from tilewright.language.dtypes import dtype


class Options:
    """What the IR depends on besides the kernel and its arguments.

    `debug` turns on `assert` and `tl.device_assert`. `capability` is the target's compute
    capability, such as 90. `dot_precision` is the `input_precision` of a float32 `tl.dot` that
    names none.
    """

    def __init__(
        self, debug: bool = False, capability: int = 90, dot_precision: str | None = None
    ) -> None:
        self.debug, self.capability, self.dot_precision = debug, capability, dot_precision


class Program:
    """One specialisation of a kernel.

    `ir_text` holds one function, called `name`. `arguments` has the name and the type of each of
    its arguments. The IR is out of date once one of the `guards` fails; see `dependencies`.
    """

    def __init__(
        self,
        name: str,
        ir_text: str,
        arguments: list[tuple[str, dtype]],
        guards: tuple[Guard, ...],
    ) -> None:
        self.name, self.ir_text, self.arguments, self.guards = name, ir_text, arguments, guards


def generate(
    function: KernelFunction, arguments: Sequence[Any], options: Options | None = None
) -> Program:
    """Writes the IR of `function`, or raises `CompilationError`. Threads may call this at once.

    `arguments` has one entry for each parameter: a `dtype` or `pointer_type` for a run-time value,
    a `descriptor_type`, `constexpr(value)` or None for a compile-time value, or a tuple of these.
    """
    from tilewright.frontend.kernel import write_kernel

    return write_kernel(function, arguments, options or Options())
