"""A block-level GPU kernel language in Python, with a JIT compiler to PTX."""

from __future__ import annotations

from tilewright import language, runtime, tuning
from tilewright.errors import (
    AssemblerError,
    CompilationError,
    DriverError,
    KernelFault,
    OutOfResources,
    SimulatorWarning,
    StaticAssertionError,
    TilewrightError,
)
from tilewright.ir.source import from_source
from tilewright.language.aggregates import aggregate
from tilewright.language.constants import cdiv, constexpr_function, next_power_of_2
from tilewright.runtime import (
    CompiledKernel,
    JITFunction,
    KernelInterface,
    MockTensor,
    TensorWrapper,
    checks,
    jit,
    reachable,
    reinterpret,
    set_allocator,
)
from tilewright.tuning import Config, autotune, heuristics

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tilewright import testing, tools

__version__ = "0.2.0"

# fmt: off
__all__ = [
    "jit", "autotune", "heuristics", "Config", "constexpr_function", "aggregate", "from_source",
    "cdiv", "next_power_of_2", "reinterpret", "set_allocator", "checks", "reachable",
    "JITFunction", "KernelInterface", "CompiledKernel", "MockTensor", "TensorWrapper",
    "TilewrightError", "CompilationError", "StaticAssertionError", "OutOfResources",
    "KernelFault", "DriverError", "AssemblerError", "SimulatorWarning",
    "language", "runtime", "testing", "tools", "tuning",
]
# fmt: on


def __getattr__(name: str) -> Any:
    """Loads the modules that a launch does not need when they are first named."""
    if name not in ("compat", "jax", "testing", "tools", "torch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return importlib.import_module(f"{__name__}.{name}")
