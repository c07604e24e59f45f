"""Launching, devices and the disk cache. Addresses and streams are integers."""

from typing import Any, Callable, Sequence, TypeVar

from tilewright.errors import KernelFault

_T = TypeVar("_T")

HOST: int
NOWHERE: int
MANY_PROGRAMS: int
CHECKS: tuple[str, ...]

def connect(
    constexpr_type: type,
    kernel_type: type,
    descriptor_type: type,
    exchange_api_of: Callable[[type], Any],
    describe: Callable[[Any, str], Any],
    default_place: Callable[[], tuple[int, int]],
    call_untraced: Callable[[Callable[[], Any]], Any],
) -> None: ...

# Launching

class Launchable:
    def __getitem__(self, grid: Any) -> BoundLaunch: ...

class BoundLaunch:
    kernel: Any
    grid: Any
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def attach_launcher(
    kernel: Launchable,
    parameters: tuple[Any, ...],
    positional: int,
    options: tuple[str, ...],
    hooks: Sequence[list[Any]],
) -> None: ...
def attach_heuristics(kernel: Launchable, /) -> None: ...
def attach_tuner(kernel: Launchable, /) -> None: ...
def remember_config(
    kernel: Launchable,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    key: Any,
    config: Any,
    watch: object,
    /,
) -> None: ...
def watch(state: dict[str, Any], names: tuple[str, ...], dicts: tuple[Any, ...], /) -> object: ...
def is_unchanged(watch: object, state: dict[str, Any], /) -> bool: ...
def launch(
    kernel: Launchable, grid: Any, warmup: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any: ...
def intercept(body: Callable[[], _T], callback: Callable[..., Any], compiles: bool) -> _T: ...
def with_launches(body: Callable[[], _T], /) -> _T: ...
def without_launches(body: Callable[[], _T], /) -> _T: ...
def forbid_writes(body: Callable[[], _T], spans: list[tuple[int, int]], /) -> _T: ...
def offer_launches(body: Callable[[], _T], substitute: Callable[..., bool], /) -> _T: ...
def relocate(body: Callable[[], _T], copies: list[tuple[int, int, int]], /) -> _T: ...
def is_inspecting() -> bool: ...
def is_intercepting() -> bool: ...
def stream_handle(stream: Any, /) -> int: ...
def xla_handlers(run: Callable[..., Any], /) -> dict[str, Any]: ...

# Arrays

def read_capsule(capsule: Any) -> tuple[int, str | None, int, list[int], Any, bool]: ...
def buffer_address(buffer: Any, /) -> int: ...
def span_of(
    address: int, size: int, shape: Sequence[int] | None, strides: Sequence[int] | None, /
) -> tuple[int, int]: ...

# The compiler's inputs and products

class Target:
    has_tensor_maps: bool
    capability: int
    ptx_version: int
    name: str
    max_shared_bytes: int
    def __init__(self, capability: int, driver_version: int) -> None: ...
    def for_assembly(self, device_capability: int, driver_version: int) -> Target: ...

def pack_options(
    target: Target,
    num_warps: int,
    num_stages: int,
    max_registers: int,
    cooperative: bool,
    fuses: bool,
    flushes: bool,
    checked: bool,
    verifies: bool,
    libdevice: bytes,
) -> bytes: ...
def unpack_interface(interface: bytes, /) -> list[tuple[bool, bool]]: ...
def accesses_elsewhere(interface: bytes, /) -> tuple[bool, bool]: ...
def facts_for(interface: bytes, values: Sequence[int], disjoint: bool) -> bytes: ...
def narrow_facts(facts: bytes, interface: bytes) -> bytes: ...
def asks_for_ones(interface: bytes, /) -> bool: ...
def restrict_facts(
    facts: bytes, allows_conditions: bool = True, cluster_limit: int = 16
) -> bytes: ...
def unpack_facts(facts: bytes, /) -> dict[str, Any]: ...

class DiskCache:
    def __init__(self, directory: bytes, capacity: int) -> None: ...
    def get(self, key: str, /) -> bytes | None: ...
    def put(self, key: str, value: bytes, /) -> bool: ...
    def trim(self, size: int, /) -> None: ...
    def usage(self) -> tuple[int, int]: ...

# Devices

class Device:
    name: str
    capability: int
    driver_version: int
    multiprocessors: int
    max_shared_bytes: int
    l2_bytes: int
    memory_clock_khz: int
    memory_bus_bits: int
    clock_khz: int
    def assemble(self, ptx: bytes, /) -> bytes: ...

def simulated_device() -> Device: ...

class CudaDevice(Device):
    @staticmethod
    def count() -> int: ...
    @staticmethod
    def driver_path() -> bytes: ...
    @staticmethod
    def get(ordinal: int, /) -> CudaDevice: ...
    @staticmethod
    def current() -> int | None: ...
    @staticmethod
    def locate(address: int, /) -> int | None: ...
    def allocation_around(self, address: int, /) -> tuple[int, int] | None: ...
    def is_capturing(self, stream: int, /) -> bool: ...
    def synchronize(self, stream: int, /) -> None: ...
    def copy(self, target: int, source: int, size: int, stream: int, /) -> None: ...
    def zero(self, target: int, size: int, stream: int, /) -> None: ...

class Scratch:
    address: int
    is_on_device: bool
    def __init__(self, device: CudaDevice, size: int, stream: int = 0) -> None: ...

class Event:
    def __init__(self, device: CudaDevice, /) -> None: ...
    def record(self, stream: int, /) -> None: ...
    def milliseconds_since(self, start: Event, /) -> float: ...
    def poll_milliseconds_since(self, start: Event, /) -> float | None: ...

class Kernel:
    entry: str
    ptx: bytes
    plan: dict[str, Any]
    remarks: list[tuple[str, int, str, str]]
    is_loaded: bool
    def __init__(self, code: bytes, device: Device, /) -> None: ...
    def load(self, image: bytes, /) -> None: ...
    def resource_use(self) -> tuple[int, int]: ...
    def simulate(
        self,
        arguments: Sequence[int],
        grid: Sequence[int],
        regions: Sequence[Region],
        checks: dict[str, str],
        call_host: Callable[[int, list[bytes]], None],
        measures: str,
        /,
    ) -> tuple[list[KernelFault], list[dict[str, Any]], dict[str, Any]]: ...

# The simulator on any PTX

class Region:
    def __init__(
        self,
        name: str,
        begin: int,
        size: int,
        address: int,
        element_bytes: int,
        is_read_only: bool = False,
        dtype: str = "",
        axes: Sequence[tuple[int, int]] | None = None,
        host_offset: int = 0,
    ) -> None: ...

def mark_unwritten(address: int, size: int, /) -> None: ...
def facts_on_device(
    facts: bytes, interface: bytes, grid: Sequence[int], multiprocessors: int, counts_waves: bool
) -> bytes: ...
def simulate(
    ptx: str | bytes,
    entry: str,
    blocks: Sequence[int],
    threads: int,
    shared: int,
    params: Sequence[bytes],
    regions: Sequence[Region],
    cluster: int = 1,
    checks: dict[str, str] = ...,
) -> tuple[list[KernelFault], list[dict[str, Any]]]: ...
def encode_tensor_map(
    base: int,
    element_bytes: int,
    extents: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
) -> bytes: ...
