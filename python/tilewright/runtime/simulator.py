"""Launches on CPU arrays: which memory a kernel may touch, and which checks stop it."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import warnings

from tilewright import _runtime
from tilewright.errors import KernelFault, SimulatorWarning, SourcePosition
from tilewright.runtime import arrays, devices, extents, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, Tuple

    from tilewright.runtime.launches import Launch

    # (name, begin, bytes, address, bytes of an element, is read-only)
    Region = Tuple[str, int, int, int, int, bool]

_LEVELS = ("error", "warn", "off")
_LAUNCHING_MODULES = ("tilewright.", "torch._dynamo.")

_levels: contextvars.ContextVar[dict[str, str]] = contextvars.ContextVar("levels")
_declared: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("declared")


def _resolve(levels: dict[str, str]) -> dict[str, str]:
    for name, level in levels.items():
        if name not in ("all", *_runtime.CHECKS):
            raise ValueError(f"the checks are all, {', '.join(_runtime.CHECKS)}; found {name!r}")
        if level not in _LEVELS:
            raise ValueError(f"a check is set to error, warn or off; found {name}={level!r}")
    resolved = dict.fromkeys(_runtime.CHECKS, levels["all"]) if "all" in levels else {}
    return {**resolved, **{name: level for name, level in levels.items() if name != "all"}}


def _current_levels() -> dict[str, str]:
    entries = (
        entry.partition("=") for entry in settings.text("SIMULATOR_CHECKS").split(",") if entry
    )
    given = {name.strip(): level.strip() for name, _, level in entries}
    return {**_resolve(given), **_levels.get({})}


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def checks(**levels: str) -> Iterator[None]:
    """Sets the simulator's checks to "error", "warn" or "off", for launches inside the `with`.

    The checks are `bounds`, `alignment`, `races`, `synchronization`, `assertions` and `overflow`;
    `all` sets those that are not named. TILEWRIGHT_SIMULATOR_CHECKS does the same for a process.
    """
    with _setting(_levels, {**_levels.get({}), **_resolve(levels)}):
        yield


@contextlib.contextmanager
def reachable(*tensors: Any) -> Iterator[None]:
    """Lets simulated kernels inside the `with` reach tensors that are not their arguments.

    That is for addresses loaded from a table or passed as integers. A GPU needs no such notice.
    """
    for tensor in tensors:
        if arrays.describe(tensor) is None:
            raise TypeError(f"expected tensors, found a {type(tensor).__name__}")
    with _setting(_declared, (*_declared.get(()), *tensors)):
        yield


def _region(name: str, tensor: Any, address: int, size: int, is_read_only: bool) -> Region:
    begin, end = extents.storage_of(tensor) or extents.mapping_around(address) or (address, address)
    return name, begin, end - begin, address, size, is_read_only


def _regions(launch: Launch) -> Iterator[Region]:
    for each in launch.tensors:
        size = each.type.element_ty.itemsize
        yield _region(each.name, each.value, each.address, size, each.is_read_only)
    for number, tensor in enumerate(_declared.get(())):
        memory = arrays.describe(tensor)
        if memory is not None and memory[2] == devices.HOST:
            address, element = arrays.address_and_dtype(tensor)
            yield _region(f"reachable[{number}]", tensor, address, element.itemsize, memory[5])


def _warn(message: str) -> None:
    """Blames the line that launched, whatever decorators and PyTorch have put in between."""
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_LAUNCHING_MODULES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SimulatorWarning, stacklevel=level)


@functools.lru_cache(maxsize=None)
def _warn_once_beside_a_gpu() -> None:
    if devices.seems_to_have_gpu():
        _warn(
            "a kernel got CPU arrays, so it runs on the simulator, which checks every access but "
            "is far slower than this machine's GPU. Move the arrays to the GPU to run it there."
        )


def simulate(launch: Launch) -> None:
    _warn_once_beside_a_gpu()
    compiled = launch.compiled
    faults, compiled.statistics = compiled._kernel.simulate(
        launch.values, launch.grid, list(_regions(launch)), _current_levels()
    )
    for fault in faults:
        _warn(str(fault))


def _program_of(site: dict[str, Any]) -> str:
    where = "" if site["lines"] else f", at line {site['ptx_line']} of the PTX"
    return f"in program {site['program']}{where}"


def make_fault(
    kind: str,
    message: str,
    site: dict[str, Any],
    other: dict[str, Any] | None,
    argument: str,
    offset: int | None,
) -> KernelFault:
    """The exception for one of the simulator's faults, with its parts as attributes."""
    if kind == "assertion":
        message = f"assertion failed: {message}" if message else "assertion failed"
    fault = KernelFault(f"{message}, {_program_of(site)}", site["lines"])
    fault.kind, fault.program = kind, site["program"]
    fault.argument, fault.offset = argument or None, offset
    if other is not None:
        fault.other_calls = tuple(SourcePosition(*line) for line in other["lines"])
        fault.other_program = other["program"]
    return fault
