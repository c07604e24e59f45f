"""Launching kernels: from `kernel[grid](...)` to a GPU or the simulator.

A launch that was made before runs wholly in `tilewright._runtime`. The modules here do what happens
once: they run the frontend and the compiler, and keep the results on disk.
"""

from tilewright import _runtime
from tilewright.errors import AssemblerError, DriverError, OutOfResources, SimulatorWarning
from tilewright.ir.function import KernelFunction
from tilewright.language import target_info
from tilewright.language.constants import constexpr
from tilewright.runtime import arrays, devices, extents, launches
from tilewright.runtime.arrays import MockTensor, TensorWrapper, reinterpret
from tilewright.runtime.compiled import CompiledKernel
from tilewright.runtime.descriptor import TensorDescriptor
from tilewright.runtime.devices import set_allocator
from tilewright.runtime.function import JITFunction, jit
from tilewright.runtime.interface import KernelInterface
from tilewright.runtime.simulator import checks, reachable

# fmt: off
__all__ = [
    "jit", "JITFunction", "KernelInterface", "CompiledKernel",
    "MockTensor", "TensorWrapper", "reinterpret", "set_allocator", "checks", "reachable",
    "AssemblerError", "DriverError", "OutOfResources", "SimulatorWarning",
]
# fmt: on

_runtime.connect(
    constexpr_type=constexpr,
    kernel_type=KernelFunction,
    descriptor_type=TensorDescriptor,
    exchange_api_of=arrays.exchange_api_of,
    describe=extents.describe_with_storage,
    default_place=devices.default_place,
    call_untraced=launches.call_untraced,
)
target_info.capability_of_launches = lambda: (
    devices.target_for(devices.default_place()[0], None).capability
)
