"""What the hardware knows about a running program."""

from __future__ import annotations

from tilewright.ir import writing
from tilewright.language.dtypes import int32, int64
from tilewright.language.elementwise import inline_asm_elementwise
from tilewright.language.extra.cuda import libdevice
from tilewright.language.values import effect_builder, tensor

__all__ = [
    "num_warps",
    "num_threads",
    "smid",
    "globaltimer",
    "gdc_wait",
    "gdc_launch_dependents",
    "libdevice",
]


def num_warps() -> int:
    """The launch's `num_warps`, as a constexpr. A kernel that asks for it gets just that many."""
    builder = writing.builder()
    builder.counts_its_warps = True
    return builder.options.num_warps


def num_threads() -> int:
    """The number of threads that compute this program, as a constexpr."""
    return num_warps() * 32


def smid() -> tensor:
    """The int32 number of the multiprocessor that runs this program."""
    return inline_asm_elementwise("mov.u32 $0, %smid;", "=r", (), int32, is_pure=False, pack=1)


def globaltimer() -> tensor:
    """The GPU's clock in nanoseconds, as int64."""
    text = "mov.u64 $0, %globaltimer;"
    return inline_asm_elementwise(text, "=l", (), int64, is_pure=False, pack=1)


def gdc_wait() -> None:
    """Waits until the kernels that this one depends on have finished and their writes show."""
    effect_builder("gdc_wait").operation("tile.grid_wait", ())


def gdc_launch_dependents() -> None:
    """Tells the GPU that the kernels that depend on this one may start."""
    effect_builder("gdc_launch_dependents").operation("tile.launch_dependents", ())
