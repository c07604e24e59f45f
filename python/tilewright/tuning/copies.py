"""Private copies of storages, on which the autotuner's trials run in place of the user's."""

from __future__ import annotations

import copy
import operator
import sys
from typing import Any, Callable, Iterable, Iterator

from tilewright import _runtime
from tilewright.language.constants import like
from tilewright.runtime import arrays
from tilewright.runtime.descriptor import TensorDescriptor

# A copy's addresses equal its original's modulo this, so both get the same code and sectors.
_ALIGNMENT = 256


def _merged(storages: Iterable[range]) -> Iterator[range]:
    """Storages that overlap share a copy, so that they overlap there too."""
    current = None
    for storage in sorted(filter(None, storages), key=lambda storage: storage.start):
        if current and storage.start < current.stop:
            current = range(current.start, max(current.stop, storage.stop))
            continue
        if current:
            yield current
        current = storage
    if current:
        yield current


def bytes_to_copy(storages: Iterable[range]) -> int:
    return sum(map(len, _merged(storages)))


def rebuilt(value: Any, change: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """An argument with descriptors of its own, and with `change` applied to each array in it."""
    if isinstance(value, tuple):
        items = [rebuilt(each, change) for each in value]
        return value if all(map(operator.is_, items, value)) else like(value, items)
    if isinstance(value, TensorDescriptor):
        twin = copy.copy(value)
        twin.base = change(value.base)
        return twin
    return change(value)


def can_stand_in_for(array: Any) -> bool:
    """Whether a copy can be given the array's own type, as a hook needs."""
    if isinstance(array, arrays.TensorWrapper):
        return can_stand_in_for(array.base)
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(array, torch.Tensor):
        return array.is_cuda
    return isinstance(array, (arrays.WholeBuffer, getattr(cupy, "ndarray", ())))


class _Window:
    """Bytes of a copy, for a framework to adopt. Keeps their memory allocated."""

    def __init__(self, memory: _runtime.Scratch, address: int, size: int) -> None:
        self._memory = memory
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


class _Copy:
    def __init__(self, device: _runtime.CudaDevice, stream: int, source: range) -> None:
        self.source = source
        self.memory = _runtime.Scratch(device, len(source) + _ALIGNMENT, stream)
        if not self.memory.is_on_device:
            raise MemoryError("the GPU has no room for a copy")
        start = self.memory.address + (source.start - self.memory.address) % _ALIGNMENT
        self.target = range(start, start + len(source))

    def moved(self, address: int) -> int:
        return address - self.source.start + self.target.start

    def imitate(self, array: Any, address: int) -> Any:
        """An array like the one at `address`, in the copy."""
        if isinstance(array, arrays.TensorWrapper):
            return arrays.TensorWrapper(self.imitate(array.base, address), array.dtype)
        if isinstance(array, arrays.WholeBuffer):
            return array.moved_to(self.moved(address))
        if hasattr(array, "untyped_storage"):
            torch, storage = sys.modules["torch"], array.untyped_storage()
            window = _Window(self.memory, self.moved(storage.data_ptr()), storage.nbytes())
            adopted = torch.as_tensor(window, device=array.device).untyped_storage()
            blank = torch.empty(0, dtype=array.dtype, device=array.device)
            vars(blank).update(vars(array))  # A hook may read what a program has put there.
            return blank.set_(adopted, array.storage_offset(), array.shape, array.stride())
        cupy, start = sys.modules["cupy"], self.target.start
        block = cupy.cuda.UnownedMemory(start, len(self.target), self.memory, array.device.id)
        pointer = cupy.cuda.MemoryPointer(block, self.moved(address) - start)
        return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)


class PrivateCopies:
    """Raises MemoryError if the GPU has no room. The copies hold nothing until `refresh`."""

    def __init__(self, storages: Iterable[range], device: _runtime.CudaDevice, stream: int) -> None:
        self._device, self._stream = device, stream
        self._copies = [_Copy(device, stream, storage) for storage in _merged(storages)]

    def _holding(self, address: int) -> _Copy | None:
        return next((c for c in self._copies if address in c.source or address in c.target), None)

    def cover(self, storage: range) -> bool:
        """Whether a launch in `run` leaves this storage alone, or it is a copy's own."""
        held = self._holding(storage.start)
        return held is not None and (storage[-1] in held.source or storage.start in held.target)

    def refresh(self, addresses: Iterable[int] | None = None) -> None:
        """Copies the user's memory afresh: all, or the storages around some addresses."""
        chosen = self._copies if addresses is None else {*map(self._holding, addresses)}
        for each in filter(None, chosen):
            self._device.copy(each.target.start, each.source.start, len(each.source), self._stream)

    def run(self, body: Callable[[], Any]) -> Any:
        """Calls `body`, whose launches on this thread get the copies in place of the originals."""
        moves = [(c.source.start, c.source.stop, c.target.start) for c in self._copies]
        return _runtime.relocate(body, moves)

    def stand_in(self, value: Any) -> Any:
        """An argument, with each array in it replaced by its like in the copies."""
        return rebuilt(value, self._array_standing_in)

    def _array_standing_in(self, value: Any) -> Any:
        memory = arrays.describe(value) if can_stand_in_for(value) else None
        held = self._holding(memory[0]) if memory else None
        if memory is None or held is None or memory[0] in held.target:
            return value
        return held.imitate(value, memory[0])

    def release(self) -> None:
        self._device.synchronize(self._stream)
        self._copies = []
