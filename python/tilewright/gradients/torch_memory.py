"""Where PyTorch's tensors lie, and the memory for their shadows."""

from __future__ import annotations

import torch

from tilewright.gradients.backward import Backward
from tilewright.gradients.shadows import Kind, Shadow
from tilewright.language import dtypes

# A shadow is aligned as its tensor is, up to this many elements.
_ALIGNMENT = 64


def overlaps_itself(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def span_of(tensor: torch.Tensor) -> int:
    """The elements from its first to its last."""
    steps = zip(tensor.stride(), tensor.shape)
    return tensor.numel() and 1 + sum(stride * (size - 1) for stride, size in steps)


class Place:
    """Where a tensor lies. Unlike the tensor, it does not keep that memory in use.

    If it `is_part` of a larger one, a gradient beyond its elements would be lost.
    """

    def __init__(self, tensor: torch.Tensor, is_part: bool = False) -> None:
        self.is_part = is_part
        self.shape, self.strides = tensor.shape, tensor.stride()
        self.dtype, self.device, self.size = tensor.dtype, tensor.device, tensor.element_size()
        storage = tensor.untyped_storage()
        self.storage = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())
        self.span = range(tensor.data_ptr(), tensor.data_ptr() + span_of(tensor) * self.size)

    def holds_as(self, seed: torch.Tensor) -> bool:
        """Autograd may also give zeros with no memory, and negate only by a flag."""
        is_plain = not (seed._is_zerotensor() or seed.is_neg())
        return is_plain and (seed.stride(), seed.dtype) == (self.strides, self.dtype)


class ShadowMemory:
    """Makes tensors with `place`'s strides, whose storage reaches wherever the kernel may go."""

    def __init__(self, backward: Backward, shadow: Shadow, place: Place) -> None:
        self._place, self._kind = place, shadow.kind
        self._dtype = torch.float32 if shadow.element == dtypes.float32 else place.dtype
        size, whole, own = place.size, place.storage, place.span
        touched = whole if shadow.addresses is None else shadow.addresses
        # A tensor with no elements has a null address, even as a view.
        passed = {each.position: each.address or own.start for each in shadow.arguments}
        begin = min(own.start, max(touched.start, whole.start), *passed.values())
        end = max(own.stop, min(touched.stop, whole.stop), max(passed.values()) + size)
        self._is_whole = range(begin, end) == own and len(own) == place.shape.numel() * size
        begin -= (begin - whole.start) % (_ALIGNMENT * size)
        self._length, self._start = (end - begin) // size, (own.start - begin) // size
        self._offsets = {at: (address - own.start) // size for at, address in passed.items()}
        self._make = torch.zeros if shadow.is_seed and not self._is_whole else torch.empty
        self._is_filled = shadow.is_seed or backward.fills(shadow, own)

    def allocate(self, seed: torch.Tensor | None, to_zero: list[torch.Tensor]) -> torch.Tensor:
        """If it is an input's and must start as zeros, all its storage is added to `to_zero`."""
        place = self._place
        if not place.span:
            return torch.empty(place.shape, dtype=self._dtype, device=place.device)
        is_read = self._kind == Kind.LOADED and self._is_whole
        if seed is not None and is_read and place.holds_as(seed):
            return seed
        if self._is_whole and not self._start:
            flat = memory = torch.empty_strided(
                place.shape, place.strides, dtype=self._dtype, device=place.device
            )
        else:
            flat = self._make(self._length, dtype=self._dtype, device=place.device)
            memory = flat.as_strided(place.shape, place.strides, self._start)
        if not self._is_filled or (place.is_part and seed is None):
            to_zero.append(flat)
        return memory if seed is None else memory.copy_(seed)

    def pointers_into(self, memory: torch.Tensor) -> dict[int, torch.Tensor]:
        """By the positions of the forward's arguments, their counterparts in what was allocated."""
        return {
            at: memory.as_strided((1,), (1,), memory.storage_offset() + offset)
            if offset
            else memory
            for at, offset in self._offsets.items()
        }
