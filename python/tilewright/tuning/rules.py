"""`@heuristics`: arguments that are computed from the others."""

from __future__ import annotations

from tilewright import _runtime
from tilewright.runtime.interface import KernelInterface

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Sequence

    Rule = Callable[[Dict[str, Any]], Any]


def arg_names_of(kernel: Any, decorator: str) -> list[str]:
    if not hasattr(kernel, "arg_names"):
        raise TypeError(f"@{decorator} goes above @jit, but it was put on {kernel!r}")
    return kernel.arg_names


class Heuristics(KernelInterface):
    """The kernel `fn`, with some of its arguments or options given by the rules in `values`."""

    def __init__(self, fn: Any, arg_names: Sequence[str], values: dict[str, Rule]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values
        _runtime.attach_heuristics(self)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        named = {**dict(zip(self.arg_names, args)), **kwargs}
        for name, rule in self.values.items():
            named[name] = kwargs[name] = rule(named)
        return self.fn.run(*args, grid=grid, warmup=warmup, **kwargs)

    _plain_run = run


def heuristics(values: dict[str, Rule]) -> Callable[[Any], Heuristics]:
    """Computes arguments or launch options before each launch.

    `values` maps each name to a function of a dict of the arguments. The functions run in order,
    and see earlier results but not the parameters' defaults.
    """
    return lambda fn: Heuristics(fn, arg_names_of(fn, "heuristics"), values)
