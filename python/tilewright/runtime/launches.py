"""Launches as data, for code that needs to know what a launch would do."""

from __future__ import annotations

import functools
import sys

from tilewright import _runtime
from tilewright.runtime import extents

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from tilewright.runtime.compiled import CompiledKernel
    from tilewright.runtime.specialization import Specialization


def _addresses(begin: int, end: int) -> range | None:
    return None if (begin, end) == extents.UNKNOWN else range(begin, end)


class TensorArgument:
    """A tensor in a launch. `position` counts the kernel's run-time arguments.

    `span` is the addresses of its elements, and `storage` those of all that the kernel may reach
    from it. Either is None if it is unknown.
    """

    def __init__(self, launch: Launch, position: int, value: Any, *memory: Any) -> None:
        self.position, self.value = position, value
        self.address = launch.values[position]
        self.span, self.storage = _addresses(*memory[:2]), _addresses(*memory[2:4])
        self.is_read_only: bool = memory[4]
        self.name, self.type = launch.specialization.arguments[position]
        self.is_read, self.is_written = launch.specialization.uses[position]

    def may_overlap(self, other: TensorArgument) -> bool:
        ours, theirs = self.storage, other.storage
        if ours is None or theirs is None:
            return True
        return max(ours.start, theirs.start) < min(ours.stop, theirs.stop)


class Launch:
    """`values` has the address, the integer or the float's bits of each run-time argument.

    `reads_elsewhere` and `writes_elsewhere` concern memory that no argument names, which a kernel
    reaches by an address that it loads or makes from an integer, or by assembly.
    """

    def __init__(
        self,
        specialization: Specialization,
        compiled: CompiledKernel,
        values: list[int],
        tensors: list[Any],
        grid: tuple[int, int, int],
        stream: int,
    ) -> None:
        self.specialization, self.compiled = specialization, compiled
        self.values, self.grid, self.stream = values, grid, stream
        self.tensors = [TensorArgument(self, *fields) for fields in tensors]

    @property
    def reads_elsewhere(self) -> bool:
        return _runtime.accesses_elsewhere(self.specialization.interface)[0]

    @property
    def writes_elsewhere(self) -> bool:
        return _runtime.accesses_elsewhere(self.specialization.interface)[1]

    def has_operation(self, name: str) -> bool:
        """Whether the kernel's tile IR has an operation whose name starts so."""
        return f'"{name}' in self.specialization.ir


def record(body: Callable[[], Any], compiles: bool = True) -> list[Launch]:
    """Calls `body`, and gives the launches that it makes on this thread in place of running them.

    Without `compiles`, a launch's `compiled` is None.
    """
    launches = []

    def keep(*fields: Any) -> Any:
        launches.append(Launch(*fields))
        return launches[-1].compiled

    _runtime.intercept(body, keep, compiles)
    return launches


@functools.lru_cache(maxsize=None)
def _untraced_caller() -> Callable[..., Any]:
    return sys.modules["torch"].compiler.disable(lambda body: body())


def call_untraced(body: Callable[[], Any]) -> Any:
    """Calls `body` out of `torch.compile`'s sight, which passes over frames that hold no tensor."""
    return _untraced_caller()(body) if "torch._dynamo" in sys.modules else body()
