"""Which devices there are, and what to compile for them.

A *place* is a GPU's ordinal, `HOST` for the simulator, or `NOWHERE` when only compiling.
"""

from __future__ import annotations

import functools
import os
import sys

from tilewright import _runtime
from tilewright._runtime import HOST, NOWHERE
from tilewright.errors import DriverError
from tilewright.runtime import cache, settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["HOST", "NOWHERE", "default_place", "device_at", "gpu_count", "target_for"]

# WSL has no such device. Its /dev/dxg serves every maker's GPUs, but only NVIDIA's brings libcuda.
_SIGNS_OF_A_GPU = ("/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1")


@functools.lru_cache(maxsize=None)
def gpu_count() -> int:
    """Starts the driver, if there is one."""
    try:
        return _runtime.CudaDevice.count()
    except DriverError:
        return 0


def seems_to_have_gpu() -> bool:
    """Does not start the driver, which would make CUDA unusable in forked processes."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(map(os.path.exists, _SIGNS_OF_A_GPU))


@functools.lru_cache(maxsize=None)
def driver_build() -> bytes:
    """Differs between releases of the driver, of which several serve one version of CUDA."""
    path = os.path.realpath(os.fsdecode(_runtime.CudaDevice.driver_path()))
    name = os.fsencode(os.path.basename(path))
    try:
        return name + cache.build_id(path)
    except OSError:
        # An update has removed the library since this process loaded it.
        return name


def device_at(place: int) -> _runtime.Device:
    return _runtime.CudaDevice.get(place) if place >= 0 else _runtime.simulated_device()


def current_stream(place: int) -> int:
    """The stream that PyTorch or else CuPy is using on a GPU, or the default stream."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and torch.cuda.is_initialized():
        return int(torch._C._cuda_getCurrentRawStream(place))
    return int(cupy.cuda.get_current_stream(place).ptr) if cupy is not None else 0


def exported_stream(array: Any, place: int, named: int | None) -> int:
    """The stream of an array whose CUDA Array Interface has `named` one."""
    cupy = sys.modules.get("cupy")
    # CuPy names the stream of its current device, which need not be the array's.
    if cupy is not None and place >= 0 and isinstance(array, cupy.ndarray):
        return int(cupy.cuda.get_current_stream(place).ptr)
    return named or 0


def default_place() -> tuple[int, int]:
    """The place and the stream of a launch that has no tensor."""
    if gpu_count() == 0:
        return HOST, 0
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        place = torch.cuda.current_device()
    else:
        place = _runtime.CudaDevice.current() or 0
    return place, current_stream(place)


def target_for(place: int, name: str | None) -> _runtime.Target:
    """The target `name`, or else that of TILEWRIGHT_TARGET, or else the device's own."""
    device = device_at(place)
    name = name or settings.text("TARGET")
    if not name:
        return _runtime.Target(device.capability, device.driver_version)

    digits = name[3:-1] if name.endswith("a") else name[3:]
    is_named = name.startswith("sm_") and digits.isdecimal() and len(digits) <= 3
    target = _runtime.Target(int(digits) if is_named else 0, device.driver_version)
    # From sm_100 on, each generation has several GPUs, which run the code of an earlier one.
    if not is_named or (target.capability != int(digits) and not 100 < int(digits) < 200):
        known = (_runtime.Target(each, device.driver_version).capability for each in range(200))
        names = ", ".join(f"sm_{each}" for each in sorted(set(known)))
        raise ValueError(f"the target must be one of {names} or a later GPU, found {name!r}")
    # Code for a target with the suffix "a" runs on no later GPU.
    newest = target.capability if target.name.endswith("a") else device.capability
    if place >= 0 and not target.capability <= device.capability <= newest:
        raise ValueError(f"{device.name} is sm_{device.capability} and cannot run code for {name}")
    return target


def set_allocator(allocator: Any) -> None:
    """Accepts the allocator that Triton needs for descriptors made in a kernel.

    Those need no memory here, so it is never called.
    """
    if not callable(allocator):
        raise TypeError(f"an allocator is a function, found {allocator!r}")
