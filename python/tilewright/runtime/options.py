"""The keywords that a launch takes beside the kernel's own arguments."""

from __future__ import annotations

import numbers
import operator
import os

from tilewright import _runtime, ir
from tilewright.language.constants import unwrap
from tilewright.runtime import cache, devices, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Container

# The launcher reads the first two itself.
OPTION_NAMES = (
    "stream",
    "target",
    "num_warps",
    "num_stages",
    "num_ctas",
    "maxnreg",
    "enable_fp_fusion",
    "debug",
    "launch_cooperative_grid",
    "launch_pdl",
    "sanitize_overflow",
    "arch",
    "enable_reflect_ftz",
    "extern_libs",
    "ptx_options",
)

DEFAULT_WARPS, DEFAULT_STAGES = 4, 3
MAX_STAGES = 64
MAX_REGISTERS = 255

_WARPS, _STAGES, _CTAS = (1, 2, 4, 8, 16, 32), range(MAX_STAGES + 1), (1, 2, 4, 8, 16)
_HINTS = {"num_warps": _WARPS, "num_stages": _STAGES, "num_ctas": _CTAS}


def is_also_option(parameter: str, value: Any) -> bool:
    """A parameter hides the option of its name, unless that is a hint and can take its value."""
    value = unwrap(value)
    is_integer = parameter in _HINTS and isinstance(value, numbers.Integral)
    return is_integer and not isinstance(value, bool) and value in _HINTS[parameter]


def _integer(
    given: dict[str, Any], name: str, default: int, legal: Container[int], rule: str
) -> int:
    value = given.get(name, default)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, found {value!r}")
    if operator.index(value) not in legal:
        raise ValueError(f"{name} must be {rule}, found {value}")
    return operator.index(value)


def _target_of_arch(arch: Any) -> str | None:
    if arch is None:
        return None
    if not (isinstance(arch, str) and arch.startswith("sm") and arch[2:3].isdecimal()):
        raise ValueError(f'arch must be a name such as "sm80", found {arch!r}')
    return f"sm_{arch[2:]}"


def _libdevice(extern_libs: Any) -> str:
    """The path of the math library to link."""
    try:
        paths = {name: path and os.path.abspath(path) for name, path in dict(extern_libs).items()}
    except (TypeError, ValueError):
        raise TypeError(f"extern_libs must map names to paths, found {extern_libs!r}") from None
    path = paths.pop("libdevice", None) or cache.LIBDEVICE
    if paths:
        raise ValueError(
            f"kernels can call into no library but libdevice, and extern_libs has {list(paths)}. "
            "Use tl.inline_asm_elementwise or a jit function."
        )
    return str(path)


def dot_precision() -> str | None:
    """The `input_precision` that the environment gives a float32 `tl.dot`."""
    # Programs that were written for Triton's interpreter expect its full precision.
    default = "ieee" if settings.interprets() else None
    return settings.text("F32_DEFAULT") or os.environ.get("TRITON_F32_DEFAULT") or default


class LaunchOptions:
    """One launch's options, checked and completed from the environment."""

    def __init__(self, given: dict[str, Any], place: int, debug: bool | None) -> None:
        self.given = given = {name: unwrap(v) for name, v in given.items() if v is not None}
        self.num_warps = _integer(
            given, "num_warps", DEFAULT_WARPS, _WARPS, "a power of two from 1 to 32"
        )
        self.num_stages = _integer(
            given, "num_stages", DEFAULT_STAGES, _STAGES, f"from 0 to {MAX_STAGES}"
        )
        self.num_ctas = _integer(given, "num_ctas", 1, _CTAS, "a power of two from 1 to 16")
        self.max_registers = _integer(
            given, "maxnreg", 0, range(MAX_REGISTERS + 2), f"from 1 to {MAX_REGISTERS + 1}"
        )
        self.fuses = bool(given.get("enable_fp_fusion", True))
        self.flushes = bool(given.get("enable_reflect_ftz", True))
        self.libdevice = _libdevice(given.get("extern_libs", {}))
        if given.get("ptx_options"):
            raise ValueError(
                f"the driver assembles kernels, so ptx_options must be None, found "
                f"{given['ptx_options']!r}. See the options maxnreg and enable_fp_fusion."
            )
        self.is_cooperative = bool(given.get("launch_cooperative_grid"))
        self.may_start_early = bool(given.get("launch_pdl"))

        target = given.get("target", _target_of_arch(given.get("arch")))
        if not isinstance(target, (str, type(None))):
            raise TypeError(f'target must be a name such as "sm_80", found {target!r}')
        self.target = devices.target_for(place, target)
        self.place = place = min(place, devices.HOST) if settings.interprets() else place
        self.host_calls: list[Any] | None = [] if place == devices.HOST else None
        self.checked = settings.flag("CHECKED", default=place == devices.HOST)
        self.asks_for_debug = bool(given.get("debug", debug) or settings.flag("DEBUG"))
        self.debug = self.asks_for_debug or self.checked

    def for_frontend(self) -> ir.Options:
        chosen = ir.Options(
            debug=self.debug,
            capability=self.target.capability,
            dot_precision=dot_precision(),
        )
        chosen.host_calls, chosen.num_warps = self.host_calls, self.num_warps
        chosen.runs_python = self.host_calls is not None and settings.interprets()
        return chosen

    def for_compiler(self, has_assembly: bool) -> bytes:
        target = self.target
        if has_assembly and self.place >= 0:
            device = devices.device_at(self.place)
            target = target.for_assembly(device.capability, device.driver_version)
        elif has_assembly:
            target = target.for_assembly(target.capability, 0)
        return _runtime.pack_options(
            target,
            num_warps=self.num_warps,
            num_stages=max(self.num_stages, 1),
            max_registers=min(self.max_registers, MAX_REGISTERS),
            cooperative=self.is_cooperative,
            fuses=self.fuses,
            flushes=self.flushes,
            checked=self.checked,
            verifies=settings.flag("VERIFY"),
            libdevice=os.fsencode(self.libdevice),
        )

    def libdevice_contents(self) -> bytes:
        """For the cache's keys. The bundled library is a part of the compiler's build."""
        if self.libdevice == cache.LIBDEVICE:
            return b""
        with open(self.libdevice, "rb") as file:
            return file.read()
