"""The keywords that a launch takes beside the kernel's own arguments."""

from __future__ import annotations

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
)

# A parameter with one of these names is the option too. Any other hides the option.
SHARED_WITH_PARAMETERS = ("num_warps", "num_stages", "num_ctas")

DEFAULT_WARPS, DEFAULT_STAGES = 4, 3
MAX_STAGES = 64
MAX_REGISTERS = 255


def _integer(
    given: dict[str, Any], name: str, default: int, legal: Container[int], rule: str
) -> int:
    value = given.get(name, default)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, found {value!r}")
    if operator.index(value) not in legal:
        raise ValueError(f"{name} must be {rule}, found {value}")
    return operator.index(value)


def dot_precision() -> str | None:
    """The `input_precision` that the environment gives a float32 `tl.dot`."""
    # Programs that were written for Triton's interpreter expect its full precision.
    default = "ieee" if settings.interprets() else None
    return settings.text("F32_DEFAULT") or os.environ.get("TRITON_F32_DEFAULT") or default


class LaunchOptions:
    """One launch's options, checked and completed from the environment."""

    def __init__(self, given: dict[str, Any], place: int, debug: bool | None) -> None:
        self.given = given = {name: unwrap(v) for name, v in given.items() if v is not None}
        powers = (1, 2, 4, 8, 16, 32)
        self.num_warps = _integer(
            given, "num_warps", DEFAULT_WARPS, powers, "a power of two from 1 to 32"
        )
        self.num_stages = _integer(
            given, "num_stages", DEFAULT_STAGES, range(MAX_STAGES + 1), f"from 0 to {MAX_STAGES}"
        )
        self.num_ctas = _integer(given, "num_ctas", 1, powers[:-1], "a power of two from 1 to 16")
        self.max_registers = _integer(
            given, "maxnreg", 0, range(MAX_REGISTERS + 2), f"from 1 to {MAX_REGISTERS + 1}"
        )
        self.fuses = bool(given.get("enable_fp_fusion", True))
        self.is_cooperative = bool(given.get("launch_cooperative_grid"))
        self.may_start_early = bool(given.get("launch_pdl"))

        target = given.get("target")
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
        chosen.host_calls = self.host_calls
        chosen.runs_python = self.host_calls is not None and settings.interprets()
        return chosen

    def for_compiler(self) -> bytes:
        return _runtime.pack_options(
            self.target,
            num_warps=self.num_warps,
            num_stages=max(self.num_stages, 1),
            max_registers=min(self.max_registers, MAX_REGISTERS),
            cooperative=self.is_cooperative,
            fuses=self.fuses,
            checked=self.checked,
            verifies=settings.flag("VERIFY"),
            libdevice=os.fsencode(cache.LIBDEVICE),
        )
