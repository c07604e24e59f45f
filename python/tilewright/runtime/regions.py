"""The memory that a simulated launch may touch, in the simulator's terms and in the user's."""

from __future__ import annotations

import mmap

from tilewright import _runtime
from tilewright.language import dtypes
from tilewright.runtime import arrays, devices, extents
from tilewright.runtime.descriptor import TensorDescriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable, Sequence

    from tilewright.runtime.launches import Launch


class Region:
    """An array, and all the storage that it is a view of.

    `shape` and `strides`, which count bytes, are None for a bare pointer.
    """

    def __init__(self, name: str, value: Any, address: int, element: dtypes.dtype) -> None:
        value = value.base if isinstance(value, TensorDescriptor) else value
        memory = arrays.describe(value) or (address, "", devices.HOST, None, None, False, 0)
        _, described, self.place, self.shape, strides, self.is_read_only, self.stream = memory
        self.name, self.address, self.element = name, address, element
        self.is_written = not self.is_read_only
        # An annotation may give the kernel's pointer another type than the array has.
        self.element_bytes = (dtypes.dtype_from_name(described) or element).itemsize
        self.is_contiguous = strides is None or self.shape is None
        self.strides = None if self.shape is None else strides or self._dense_strides()
        extent = extents.storage_of(value) or extents.reach_of(value, memory)
        self.is_bare_address = extent == extents.UNKNOWN
        self.begin, self.end = (address, address) if self.is_bare_address else extent

    def _dense_strides(self) -> list[int]:
        shape = tuple(self.shape or ())
        axes = range(len(shape))
        return [self.element_bytes * dtypes.element_count(shape[axis + 1 :]) for axis in axes]

    def for_simulator(self, host_offset: int) -> _runtime.Region:
        size, axes = self.element.itemsize, None
        if self.shape is not None and self.strides is not None:
            axes = [*zip(self.shape, self.strides), (max(self.element_bytes // size, 1), size)]
        return _runtime.Region(
            self.name,
            self.begin,
            self.end - self.begin,
            self.address,
            size,
            self.is_read_only,
            self.element.short_name,
            axes,
            host_offset,
        )

    def index_of(self, offset: int) -> tuple[int, ...] | None:
        """The coordinates that lead to an offset, which may lie outside the shape."""
        if not self.shape or self.strides is None or self.element_bytes != self.element.itemsize:
            return None
        shape, strides = self.shape, self.strides
        axes = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]] or [0]
        # An axis that runs backward is counted from its far end.
        backward = [axis for axis in axes if strides[axis] < 0]
        rest = offset * self.element_bytes - sum((shape[a] - 1) * strides[a] for a in backward)
        index = [0] * len(shape)
        for axis in sorted(axes, key=lambda axis: -abs(strides[axis])):
            steps, rest = divmod(rest, abs(strides[axis])) if strides[axis] else (0, rest)
            index[axis] = shape[axis] - 1 - steps if axis in backward else steps
        return None if rest else tuple(index)


def regions_of(launch: Launch, reachable: Sequence[Any]) -> list[Region]:
    regions = []
    for each in launch.tensors:
        regions.append(Region(each.name, each.value, each.address, each.type.element_ty))
        regions[-1].is_written &= each.is_written or launch.writes_elsewhere
    for number, tensor in enumerate(reachable):
        region = Region(f"reachable[{number}]", tensor, *arrays.address_and_dtype(tensor))
        # A GPU's memory is copied in only for a launch that is on that GPU.
        if region.place == devices.HOST or any(each.place == region.place for each in regions):
            for bare in regions:
                if bare.is_bare_address and region.begin <= bare.address < region.end:
                    bare.begin, bare.end = region.begin, region.end
            regions.append(region)
    return regions


class HostCopies:
    """Copies of storages, on which the simulator works in place of the originals."""

    def __init__(self, regions: Iterable[Region]) -> None:
        self._spans: list[_Copy] = []
        for region in sorted(regions, key=lambda each: each.begin):
            if self._spans and region.begin < self._spans[-1].end:
                self._spans[-1].end = max(self._spans[-1].end, region.end)
                self._spans[-1].is_written |= region.is_written
            elif region.begin < region.end:
                self._spans.append(_Copy(region))
        for span in self._spans:
            span.read()

    def offset_of(self, region: Region) -> int:
        """From the region's addresses to those of its copy, or zero if it has none."""
        return next((s.offset for s in self._spans if s.begin <= region.begin < s.end), 0)

    def write_back(self) -> None:
        for span in self._spans:
            if span.is_written:
                span.transfer(span.begin, span.begin + span.offset)


class _Copy:
    def __init__(self, region: Region) -> None:
        self.begin, self.end, self.is_written = region.begin, region.end, region.is_written
        self._place, self._stream, self.offset = region.place, region.stream, 0

    def read(self) -> None:
        # The copy has the same place in its page, and so the same alignment.
        skipped = self.begin % mmap.PAGESIZE
        self._memory = mmap.mmap(-1, skipped + self.end - self.begin)
        self.offset = _runtime.buffer_address(self._memory) + skipped - self.begin
        self.transfer(self.begin + self.offset, self.begin)

    def transfer(self, target: int, source: int) -> None:
        if self._place == devices.HOST:
            import ctypes

            ctypes.memmove(target, source, self.end - self.begin)
            return
        device = _runtime.CudaDevice.get(self._place)
        device.copy(target, source, self.end - self.begin, self._stream)
        device.synchronize(self._stream)
