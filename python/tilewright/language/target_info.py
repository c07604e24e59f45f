"""Facts about the GPU that a kernel is compiled for, or on the host, that a launch would use."""

from __future__ import annotations

from tilewright.ir import writing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

# The runtime, which lies above the language, sets this.
capability_of_launches: Callable[[], int]


class Target:
    """The `backend`, the compute capability as `arch`, and the `warp_size`."""

    backend = "cuda"
    warp_size = 32

    def __init__(self, arch: int) -> None:
        self.arch = arch


def current_target() -> Target:
    """The target, with its `backend`, `arch` and `warp_size`."""
    if writing.is_compiling():
        return Target(writing.builder().options.capability)
    return Target(capability_of_launches())  # noqa: F821


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    """Whether the target's compute capability is at least `major.minor`."""
    return current_target().arch >= major * 10 + minor


def is_cuda() -> bool:
    """True: every target is an NVIDIA GPU."""
    return True


def is_hip() -> bool:
    """False: no target is an AMD GPU."""
    return False


is_hip_cdna3 = is_hip_cdna4 = is_hip_gfx1250 = is_hip
