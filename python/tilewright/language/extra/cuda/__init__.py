"""What the hardware knows about a running program."""

from __future__ import annotations

from tilewright import ir
from tilewright.language.dtypes import int32, int64
from tilewright.language.elementwise import inline_asm_elementwise
from tilewright.language.extra.cuda import libdevice
from tilewright.language.values import emit, tensor

__all__ = [
    "num_warps",
    "num_threads",
    "smid",
    "globaltimer",
    "gdc_wait",
    "gdc_launch_dependents",
    "libdevice",
]


def num_warps() -> tensor:
    """The number of warps that compute this program, which the compiler chooses."""
    return emit("tile.num_warps", (), int32, ())


def num_threads() -> tensor:
    """The number of threads that compute this program."""
    return num_warps() * 32


def smid() -> tensor:
    """The int32 number of the multiprocessor that runs this program."""
    return inline_asm_elementwise("mov.u32 $0, %smid;", "=r", (), int32, is_pure=False, pack=1)


def globaltimer() -> tensor:
    """The GPU's clock in nanoseconds, as int64."""
    text = "mov.u64 $0, %globaltimer;"
    return inline_asm_elementwise(text, "=l", (), int64, is_pure=False, pack=1)


def _control_grids(action: str) -> None:
    # Older GPUs run one kernel after another, which is all that these ask for.
    if ir.builder().options.capability >= 90:
        inline_asm_elementwise(f"griddepcontrol.{action};", "=r", (), int32, is_pure=False, pack=1)


def gdc_wait() -> None:
    """Waits until the kernels that this one depends on have finished and their writes show."""
    _control_grids("wait")


def gdc_launch_dependents() -> None:
    """Tells the GPU that the kernels that depend on this one may start."""
    _control_grids("launch_dependents")
