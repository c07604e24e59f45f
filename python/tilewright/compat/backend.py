"""What libraries ask of Triton's compiler for a target."""

from __future__ import annotations

import os
from types import SimpleNamespace
from typing import Any, Mapping

from tilewright import _runtime
from tilewright.compat import accesses, inductor, knobs, options
from tilewright.compat.driver import GPUTarget
from tilewright.runtime import devices
from tilewright.runtime.options import DEFAULT_STAGES, DEFAULT_WARPS


class Backend:
    def __init__(self, target: GPUTarget) -> None:
        self.target = target

    def hash(self) -> str:
        return f"{self.target.backend}-{self.target.arch}"

    def parse_options(self, given: Mapping[str, Any]) -> SimpleNamespace:
        defaults = {"num_warps": DEFAULT_WARPS, "num_stages": DEFAULT_STAGES, "num_ctas": 1}
        return SimpleNamespace(**{**dict.fromkeys(options.NAMES), **defaults, **given})

    load_dialects = staticmethod(accesses.load_dialects)

    def get_codegen_implementation(self) -> None:
        pass


def make_backend(target: GPUTarget) -> Backend:
    inductor.prepare()
    return Backend(target)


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
