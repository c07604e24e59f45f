"""What a jit function and the decorators around one have in common."""

from __future__ import annotations

import sys

from tilewright import _runtime
from tilewright.ir.function import KernelFunction
from tilewright.language.constants import like
from tilewright.runtime import arrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def innermost(kernel: Any) -> Any:
    """The jit function inside any decorators, which chain through `fn`."""
    while not isinstance(kernel, KernelFunction) and hasattr(kernel, "fn"):
        kernel = kernel.fn
    return kernel


def _find(module: str, name: str) -> Any:
    __import__(module)
    found: Any = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _blank(kind: Any) -> Any:
    return kind.__new__(kind)


def _mock(value: Any) -> Any:
    if isinstance(value, tuple):
        return like(value, map(_mock, value))
    return arrays.MockTensor.wrap_dtype(value)


class KernelInterface(_runtime.Launchable):
    """Something that can be launched.

    `kernel[grid](*args, **kwargs)` means `kernel.run(*args, grid=grid, warmup=False, **kwargs)`.
    The grid is a tuple of one to three sizes, or a function that makes one from a dict of all the
    kernel's arguments.
    """

    def __class_getitem__(cls, _: Any) -> type:
        return cls

    def __copy__(self) -> KernelInterface:
        """A decorator's copy may be given other settings."""
        if isinstance(self, KernelFunction):
            return self
        twin = _blank(type(self))
        vars(twin).update(vars(self))
        return twin

    # A model may hold a kernel. Like a function, it is shared by deep copies and pickled by name.
    def __deepcopy__(self, _: Any) -> KernelInterface:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        own: Any = self
        if hasattr(own, "__setstate__"):  # A subclass that says how it is pickled.
            return _blank, (type(self),), own.__getstate__()
        function = innermost(self)
        name = function.__module__, getattr(function, "__qualname__", "")
        if name[0] not in sys.modules or _find(*name) is not self:
            raise TypeError(f"a kernel is pickled by name, and this one is not {'.'.join(name)}")
        return _find, name

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define run")

    def warmup(self, *args: Any, grid: Any = None, **kwargs: Any) -> Any:
        """Compiles the kernel for these arguments without running it.

        A dtype may stand for a tensor. With dtypes alone, `target="sm_80"` compiles what a GPU of
        that kind would run, and needs none.
        """
        parameters = getattr(innermost(self), "params", ())
        run_time = {parameter.name for parameter in parameters if not parameter.is_constexpr}
        names = dict(enumerate(parameter.name for parameter in parameters))
        args = tuple(_mock(v) if names.get(at) in run_time else v for at, v in enumerate(args))
        kwargs = {name: _mock(v) if name in run_time else v for name, v in kwargs.items()}
        return self.run(*args, grid=grid, warmup=True, **kwargs)
