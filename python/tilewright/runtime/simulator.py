"""Launches on the simulator: which checks stop them, and how their faults are reported."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import warnings

from tilewright import _runtime
from tilewright.errors import KernelFault, SimulatorWarning, SourcePosition
from tilewright.runtime import arrays, devices, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable, Iterator, Sequence

    from tilewright.runtime.launches import Launch
    from tilewright.runtime.regions import Region

_LEVELS = ("error", "warn", "off")
_OFF_BY_DEFAULT = ("nan", "views")
_LAUNCHING_MODULES = ("tilewright.", "torch._dynamo.")

_levels: contextvars.ContextVar[dict[str, str]] = contextvars.ContextVar("levels")
_declared: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("declared")

_has_marked_memory = False
addressed_tensors: Callable[[], Iterable[Any]] = tuple
"""Gives the tensors whose addresses the program took, where that is known."""


def _resolve(levels: dict[str, str]) -> dict[str, str]:
    for name, level in levels.items():
        if name not in ("all", *_runtime.CHECKS):
            raise ValueError(f"the checks are all, {', '.join(_runtime.CHECKS)}; found {name!r}")
        if level not in _LEVELS:
            raise ValueError(f"a check is set to error, warn or off; found {name}={level!r}")
    covered = [n for n in _runtime.CHECKS if n not in _OFF_BY_DEFAULT or levels.get("all") == "off"]
    resolved = dict.fromkeys(covered, levels["all"]) if "all" in levels else {}
    return {**resolved, **{name: level for name, level in levels.items() if name != "all"}}


def _current_levels() -> dict[str, str]:
    entries = (
        entry.partition("=") for entry in settings.text("SIMULATOR_CHECKS").split(",") if entry
    )
    given = {name.strip(): level.strip() for name, _, level in entries}
    levels = {"unwritten": "error", **_resolve(given), **_levels.get({})}
    # The check costs time, and can find nothing yet.
    return levels if _has_marked_memory else {**levels, "unwritten": "off"}


def mark_unwritten(address: int, size: int) -> None:
    """Fills fresh host memory with a pattern. A result that depends on it is then a fault."""
    global _has_marked_memory
    _has_marked_memory = True
    _runtime.mark_unwritten(address, size)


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

    The checks are `bounds`, `alignment`, `races`, `synchronization`, `assertions`, `overflow` and
    `unwritten`, and `all` sets those that are not named. Two more, `nan` and `views`, are off until
    they are named. TILEWRIGHT_SIMULATOR_CHECKS does the same for a process.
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


def reachable_tensors(launch: Launch) -> tuple[Any, ...]:
    follows_addresses = launch.reads_elsewhere or launch.writes_elsewhere
    return (*_declared.get(()), *(addressed_tensors() if follows_addresses else ()))


def simulate(launch: Launch) -> None:
    from tilewright.runtime.regions import HostCopies, regions_of

    if not settings.interprets():
        _warn_once_beside_a_gpu()
    compiled, regions = launch.compiled, regions_of(launch, reachable_tensors(launch))
    compiled._last_grid = launch.grid

    def call_host(number: int, bits: list[bytes]) -> None:
        from tilewright.runtime.pointers import pointers_into

        calls = launch.specialization.options.host_calls or ()
        calls[number].run(bits, functools.partial(pointers_into, regions))

    levels, copies = _current_levels(), HostCopies(each for each in regions if each.place >= 0)
    placed = [each.for_simulator(copies.offset_of(each)) for each in regions]
    try:
        faults, compiled.statistics, _ = compiled._kernel.simulate(
            launch.values, launch.grid, placed, levels, call_host, "traffic"
        )
    except KernelFault as fault:
        _describe_element(fault, regions)
        raise
    finally:
        copies.write_back()
    for each in faults:
        _describe_element(each, regions)
        _warn(str(each))


def _describe_element(fault: KernelFault, regions: Sequence[Region]) -> None:
    """Adds what the simulator does not know: the coordinates, and a likely cause."""
    region = next((each for each in regions if each.name == fault.argument), None)
    if region is None or region.shape is None or fault.offset is None:
        return
    name, shape = region.name, tuple(region.shape)
    fault.index = region.index_of(fault.offset)
    if fault.index is not None and fault.index != (fault.offset,):
        fault.message += f"\n  {name}[{fault.offset}] is {list(fault.index)} in its shape {shape}."
    if not region.is_contiguous:
        strides = tuple(stride // region.element_bytes for stride in region.strides or ())
        fault.message += (
            f"\n  {name} is not contiguous: its strides are {strides}. "
            "Index it by them, or pass a contiguous copy."
        )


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
