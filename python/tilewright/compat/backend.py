"""What libraries ask of Triton's compiler for a target."""

from __future__ import annotations

import dataclasses
import os
from typing import Any, Callable, Mapping

from tilewright import _runtime
from tilewright.compat import accesses, inductor, knobs, options
from tilewright.compat.driver import GPUTarget
from tilewright.runtime import devices
from tilewright.runtime.options import DEFAULT_STAGES, DEFAULT_WARPS

ALIGNMENT = 16
_DEFAULTS = {"num_warps": DEFAULT_WARPS, "num_stages": DEFAULT_STAGES, "num_ctas": 1}
# The bits along K of one instruction of the tensor cores.
_DOT_DEPTH_BITS = 256

# Libraries read its fields to learn which options a launch takes.
CUDAOptions: Any = dataclasses.make_dataclass(
    "CUDAOptions", [(name, Any, _DEFAULTS.get(name)) for name in options.NAMES]
)
CUDAOptions.__module__ = __name__


class Backend:
    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def hash(self) -> str:
        return f"{self.target.backend}-{self.target.arch}"

    def parse_options(self, given: Mapping[str, Any]) -> Any:
        return CUDAOptions(**{name: given[name] for name in options.NAMES if name in given})

    @staticmethod
    def parse_attr(desc: str) -> list[list[Any]]:
        """The entry in an `ASTSource`'s `attrs` for an argument, which "D" marks as aligned."""
        return [["tt.divisibility", ALIGNMENT]] if "D" in desc else []

    load_dialects = staticmethod(accesses.load_dialects)

    def get_codegen_implementation(self) -> None:
        pass


def make_backend(target: GPUTarget) -> Backend:
    inductor.prepare()
    return Backend(target)


def min_dot_size(target: GPUTarget) -> Callable[[Any, Any], tuple[int, int, int]]:
    """Gives the least M, N and K for two operand types. A smaller K works, but is padded."""
    return lambda a, b: (1, 1, _DOT_DEPTH_BITS // max(a.scalar.primitive_bitwidth, 8))


def get_ptxas(arch: int) -> knobs.NvidiaTool:
    return knobs.assembler_for(arch)


def ptx_get_version(cuda_version: str) -> int:
    """The PTX version of a CUDA release such as "12.8". 12.6 brought no new one."""
    major, minor = map(int, cuda_version.split(".")[:2])
    return 10 * (major - 4) + minor - (major == 12 and minor >= 6)


def libcuda_dirs() -> list[str]:
    if devices.gpu_count() == 0:
        return []
    return [os.path.dirname(os.fsdecode(_runtime.CudaDevice.driver_path()))]
