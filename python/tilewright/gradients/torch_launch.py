"""The backward of one launch on PyTorch's tensors."""

from __future__ import annotations

import warnings
from typing import Any, Sequence

import torch

from tilewright.gradients.backward import Backward, refusal
from tilewright.gradients.kernels import arguments_of, array_of
from tilewright.gradients.shadows import Array, Kind, Shadow
from tilewright.language import dtypes
from tilewright.runtime import arrays, launches
from tilewright.runtime.launches import Launch, TensorArgument

# A shadow is aligned as its tensor is, up to this many elements.
_ALIGNMENT = 64


def tensor_of(launch: Launch, argument: TensorArgument) -> torch.Tensor:
    tensor = array_of(argument)
    if not isinstance(tensor, torch.Tensor):
        raise refusal(launch, f"argument {argument.name!r} is not one of PyTorch's tensors")
    return tensor


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def require_own_type(
    launch: Launch, dtype: torch.dtype, arguments: Sequence[TensorArgument]
) -> None:
    own = arrays.to_dtype(dtype)
    for each in arguments:
        element = each.type.element_ty
        if element != own and (element.is_floating() or dtype.is_floating_point):
            raise refusal(launch, f"{each.name!r} takes a tensor's bits for another type")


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


def _memory_for(
    backward: Backward, shadow: Shadow, place: Place, seed: torch.Tensor | None, to_zero: list[Any]
) -> torch.Tensor:
    """A tensor with `place`'s strides, in a storage that reaches wherever the kernel may go.

    If it is an input's and must start as zeros, all that memory is added to `to_zero`.
    """
    dtype = torch.float32 if shadow.element == dtypes.float32 else place.dtype
    size, whole, own = place.size, place.storage, place.span
    # A tensor with no elements has a null address, even as a view.
    if not own:
        return torch.empty(place.shape, dtype=dtype, device=place.device)
    touched = whole if shadow.addresses is None else shadow.addresses
    passed = [each.address or own.start for each in shadow.arguments]
    begin = min(own.start, max(touched.start, whole.start), *passed)
    end = max(own.stop, min(touched.stop, whole.stop), max(passed) + size)
    is_whole = range(begin, end) == own and len(own) == place.shape.numel() * size
    if seed is not None and shadow.kind == Kind.LOADED and is_whole and place.holds_as(seed):
        return seed

    begin -= (begin - whole.start) % (_ALIGNMENT * size)
    make = torch.zeros if shadow.is_seed and not is_whole else torch.empty
    flat = make((end - begin) // size, dtype=dtype, device=place.device)
    if not (shadow.is_seed or backward.fills(shadow, own)) or (place.is_part and seed is None):
        to_zero.append(flat)
    memory = flat.as_strided(place.shape, place.strides, (own.start - begin) // size)
    return memory if seed is None else memory.copy_(seed)


def _pointer_into(memory: torch.Tensor, place: Place, address: int) -> torch.Tensor:
    offset = address and (address - place.span.start) // place.size
    return memory.as_strided((1,), (1,), memory.storage_offset() + offset) if offset else memory


def _has_more_around(memory: torch.Tensor) -> bool:
    """Whether its storage holds anything but zeros outside it."""
    length = memory.untyped_storage().nbytes() // memory.element_size()
    if length == memory.numel():
        return False
    return bool(memory.as_strided((length,), (1,), 0).count_nonzero() != memory.count_nonzero())


def _narrowed(gradients: list[Any], places: Sequence[Place]) -> list[torch.Tensor | None]:
    """Converts those that were summed in another type, all in one kernel."""
    results = [
        x if x is None or x.dtype == place.dtype else torch.empty_like(x, dtype=place.dtype)
        for x, place in zip(gradients, places)
    ]
    if pairs := [(y, x) for y, x in zip(results, gradients) if y is not x]:
        torch._foreach_copy_(*map(list, zip(*pairs)))
    return results


class LaunchBackward:
    """`described` speaks of the tensors at `places`, of which none overlaps itself."""

    def __init__(
        self,
        launch: Launch,
        places: Sequence[Place],
        described: Sequence[Array],
        stale: Sequence[TensorArgument] = (),
    ) -> None:
        self._launch, self._places, self._arrays = launch, places, described
        for place, array in zip(places, described):
            if array.is_varied or array.has_seed:
                require_own_type(launch, place.dtype, array.arguments)
        written = [each for each in launch.tensors if each.is_written]
        overwritten = [each for each in launch.tensors if any(map(each.may_overlap, written))]
        most = max(len(x.storage or ()) // x.type.element_ty.itemsize for x in launch.tensors)
        self._backward = Backward(launch, described, [*stale, *overwritten], most)

    def __call__(self, seeds: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """From the gradient of each tensor after the launch to that before it. None is zero."""
        backward = self._backward
        if torch.are_deterministic_algorithms_enabled() and not backward.is_deterministic:
            self._object_to_order()
        memories = self._run(seeds)
        gradients: list[torch.Tensor | None] = []
        for array, shadow, memory in zip(self._arrays, backward.shadows, memories):
            has_one = array.is_varied and shadow and (shadow.is_seed or backward.is_used(shadow))
            gradients.append(memory if has_one else None)
        for place, gradient in zip(self._places, gradients):
            if place.is_part and gradient is not None and _has_more_around(gradient):
                raise refusal(
                    self._launch,
                    "it reads past a view that has a gradient of its own making. Pass it the whole",
                )
        return _narrowed(gradients, self._places)

    def explain(self) -> None:
        for launch in launches.record(lambda: self._run([None] * len(self._places)))[:1]:
            launch.compiled.explain()
        print(*self._backward.describe(), sep="\n")

    def _run(self, seeds: Sequence[torch.Tensor | None]) -> list[Any]:
        backward = self._backward
        memories, pointers = [], {}
        to_zero: list[torch.Tensor] = []
        for place, shadow, seed in zip(self._places, backward.shadows, seeds):
            memories.append(shadow and _memory_for(backward, shadow, place, seed, to_zero))
            for each in shadow.arguments if shadow else ():
                pointers[each.position] = _pointer_into(memories[-1], place, each.address)
        # One kernel for all, as a small backward takes no longer than a few launches.
        if to_zero:
            torch._foreach_zero_(to_zero)
        own = {
            name: torch.empty(
                n, dtype=getattr(torch, element.codegen_name()), device=self._places[0].device
            )
            for name, (n, element) in backward.buffers.items()
        }
        backward.run(arguments_of(self._launch), pointers, own)
        return memories

    def _object_to_order(self) -> None:
        message = (
            f"The derived backward of {self._launch.specialization.function.__name__} adds "
            "atomically, in an order that may change, but PyTorch was asked for deterministic "
            "algorithms. Write the backward yourself, and register it."
        )
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)


def _is_view_into(tensor: torch.Tensor, view: Any) -> bool:
    """Whether they have one base, and the view starts at one of the tensor's elements."""
    if not torch.is_tensor(view) or base_of(view) is not base_of(tensor):
        return False
    rest = view.storage_offset() - tensor.storage_offset()
    for stride, size in sorted(zip(tensor.stride(), tensor.shape), reverse=True):
        rest -= stride and stride * min(max(rest // stride, 0), size - 1)
    return rest == 0


def between(
    launch: Launch, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]
) -> LaunchBackward:
    """Its tensors are `inputs` and then `outputs`, each of which is passed itself or as views."""
    tensors = [*inputs, *outputs]
    groups: list[list[TensorArgument]] = [[] for _ in tensors]
    for argument in launch.tensors:
        passed = array_of(argument)
        places = [at for at, each in enumerate(tensors) if each is passed]
        places = places or [at for at, each in enumerate(tensors) if _is_view_into(each, passed)]
        if places:
            groups[places[-1]].append(argument)
    described = []
    for at, (tensor, group) in enumerate(zip(tensors, groups)):
        is_output = at >= len(inputs)
        subject = f"outputs[{at - len(inputs)}]" if is_output else f"inputs[{at}]"
        if not group or any(each.is_written for each in group) != is_output:
            verb = "writes" if is_output else "only reads"
            raise ValueError(f"{subject} is not a tensor that the launch {verb}")
        if not tensor.is_floating_point() or overlaps_itself(tensor):
            raise ValueError(f"{subject} must hold floats, each at an address of its own")
        described.append(Array(group, not is_output, is_output))
    return LaunchBackward(launch, list(map(Place, tensors)), described)
