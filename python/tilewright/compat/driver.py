"""`triton.runtime.driver`: what libraries ask about the device. Without a GPU, the simulator."""

from __future__ import annotations

import sys
import time
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple

from tilewright.runtime import devices

WARP_SIZE = 32
_REGISTERS_PER_BLOCK = 1 << 16


class GPUTarget(NamedTuple):
    """`backend` is "cuda", or "cpu" for the simulator, and `arch` a compute capability."""

    backend: str
    arch: Any
    warp_size: int


def _place(device: int | None = None) -> int:
    if devices.gpu_count() == 0:
        return devices.HOST
    torch = sys.modules.get("torch")
    if device is None and torch is not None and torch.cuda.is_available():
        return int(torch.cuda.current_device())
    return devices.default_place()[0] if device is None else device


class NullAllocator:
    """What programs give `set_allocator` to take their own away."""

    def __call__(self, size: int, alignment: int, stream: int | None) -> Any:
        raise RuntimeError("there is no allocator; give one to triton.set_allocator")


_allocator: ContextVar[Any] = ContextVar("allocator", default=NullAllocator())  # noqa: B039


def set_allocator(allocator: Any) -> None:
    """See `tilewright.set_allocator`. It is kept for libraries that save and restore it."""
    devices.set_allocator(allocator)
    _allocator.set(allocator)


class HostEvent:
    """Simulated launches are over when they return, so this is the host's clock."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    synchronize = wait = __init__

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: HostEvent) -> float:
        return 1e3 * (end._seconds - self._seconds)


class _HostInterface:
    """`torch.cpu`, with events that can time a kernel."""

    Event = HostEvent

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["torch"].cpu, name)


class Driver:
    @staticmethod
    def is_active() -> bool:
        return True

    @property
    def utils(self) -> Driver:
        return self

    def get_current_target(self) -> GPUTarget:
        place = _place()
        capability = devices.target_for(place, None).capability
        return GPUTarget("cpu" if place == devices.HOST else "cuda", capability, WARP_SIZE)

    def get_current_device(self) -> int:
        return max(_place(), 0)

    def get_current_stream(self, device: int | None = None) -> int:
        place = _place(device)
        return 0 if place == devices.HOST else devices.current_stream(place)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return divmod(devices.target_for(_place(device), None).capability, 10)

    def get_device_properties(self, device: int) -> dict[str, int]:
        gpu = devices.device_at(_place(device))
        return {
            "max_shared_mem": gpu.max_shared_bytes,
            "max_num_regs": _REGISTERS_PER_BLOCK,
            "multiprocessor_count": gpu.multiprocessors,
            "warpSize": WARP_SIZE,
            "sm_clock_rate": gpu.clock_khz,
            "mem_clock_rate": gpu.memory_clock_khz,
            "mem_bus_width": gpu.memory_bus_bits,
        }

    def get_active_torch_device(self) -> Any:
        import torch

        place = _place()
        return torch.device("cpu") if place == devices.HOST else torch.device("cuda", place)

    def get_device_interface(self) -> Any:
        import torch

        return _HostInterface() if _place() == devices.HOST else torch.cuda

    def get_benchmarker(self) -> Any:
        from tilewright.testing import do_bench

        return do_bench

    def get_empty_cache_for_benchmark(self) -> Any:
        """A tensor whose clearing empties the L2 cache."""
        import torch

        size = 4 * devices.device_at(_place()).l2_bytes
        return torch.empty(size, dtype=torch.int8, device=self.get_active_torch_device())

    def clear_cache(self, cache: Any) -> None:
        cache.zero_()

    def set_current_device(self, device: int) -> None:
        # A program without PyTorch must not need it to stay where it is.
        if "torch" in sys.modules or device != self.get_current_device():
            self.get_device_interface().set_device(device)


active = default = Driver()

# With a "cpu" entry, Inductor compiles kernels for CPU tensors too, which run on the simulator.
BACKENDS = {name: SimpleNamespace(driver=Driver) for name in ("nvidia", "cpu")}


def set_active(driver: Any) -> None:
    if not isinstance(driver, Driver):
        raise ValueError(f"tilewright runs on NVIDIA GPUs and on its simulator, found {driver!r}")


def reset_active() -> None:
    """There is only the one driver."""
