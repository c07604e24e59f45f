"""How far a kernel may go from an array: through all of the storage that it is a view of."""

from __future__ import annotations

import sys

from tilewright import _runtime
from tilewright.runtime import arrays, devices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator, Tuple

    # The first address, and the one past the last.
    Extent = Tuple[int, int]

UNKNOWN = 0, 2**64 - 1
# The types of these modules have memory of their own. JAX makes no views.
_OWNING_MODULES = ("builtins", "array", "mmap", "jax", "jaxlib")
_BORROWED_BY_CUPY = ("UnownedMemory", "DLPackMemory")


def _bases(value: Any) -> Iterator[Any]:
    """The array, what it is a view of, and so on."""
    while value is not None:
        yield value
        value = value.obj if isinstance(value, memoryview) else getattr(value, "base", None)


def _torch_storage(value: Any) -> Extent | None:
    storage: Any = value.untyped_storage() if hasattr(value, "untyped_storage") else None
    # A bare pointer may pose as a tensor, with itself for a storage.
    if not hasattr(storage, "nbytes"):
        return None
    begin = storage.data_ptr()
    return begin, begin + storage.nbytes()


def storage_of(value: Any) -> Extent | None:
    """The widest array that this one is known to be a view of, which may be itself."""
    widest = None
    for base in _bases(value):
        if storage := _torch_storage(base):
            return storage
        memory = arrays.describe(base)
        if memory is not None and memory[3] is not None:
            begin, end = arrays.span_of(memory)
            if widest is None or (begin <= widest[0] and widest[1] <= end):
                widest = begin, end
    return widest


def _owns_memory(value: Any) -> bool:
    if hasattr(value, "flags"):
        return bool(getattr(value.flags, "owndata", False))
    module = type(value).__module__.partition(".")[0]
    return module in _OWNING_MODULES or isinstance(value, arrays.WholeBuffer)


def _whole_storage(value: Any, memory: arrays.Memory) -> Extent | None:
    """None if the array may be a part of something that its framework does not show."""
    cupy = sys.modules.get("cupy")
    for base in _bases(value):
        if storage := _torch_storage(base):
            return storage
        if cupy is not None and isinstance(base, cupy.ndarray):
            block = base.data.mem
            is_borrowed = type(block).__name__ in _BORROWED_BY_CUPY
            return None if is_borrowed else (block.ptr, block.ptr + block.size)
        if not isinstance(base, memoryview) and _owns_memory(base):
            whole = memory if base is value else arrays.describe(base)
            return arrays.span_of(whole) if whole else None
    return None


def mapping_around(address: int) -> Extent | None:
    """As far as the process can write around an address on the host."""
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, access = line.split()[:2]
            begin, end = (int(bound, 16) for bound in span.split(b"-"))
            if begin <= address < end and access.startswith(b"rw"):
                return begin, end
    return None


def reach_of(value: Any, memory: arrays.Memory) -> Extent:
    """The array's whole storage or, if that is not shown, the allocation in which it must lie."""
    address, _, place = memory[:3]
    if place == devices.NOWHERE or not address:
        return address, address
    extent = _whole_storage(value, memory)
    if extent is None and place >= 0:
        extent = _runtime.CudaDevice.get(place).allocation_around(address)
    elif extent is None:
        extent = mapping_around(address)
    return extent or UNKNOWN


def describe_with_storage(value: Any, name: str) -> tuple[Any, ...] | None:
    """For the launcher: `arrays.describe`, followed by `reach_of`."""
    memory = arrays.describe(value, name)
    return None if memory is None else (*memory, *reach_of(value, memory))
