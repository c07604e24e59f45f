"""The backward of one launch on PyTorch's tensors."""

from __future__ import annotations

import warnings
from typing import Any, Sequence

import torch

from tilewright.gradients.backward import Backward, refusal
from tilewright.gradients.kernels import arguments_of, array_of
from tilewright.gradients.shadows import Array
from tilewright.gradients.torch_memory import Place, ShadowMemory, overlaps_itself
from tilewright.runtime import arrays, launches
from tilewright.runtime.launches import Launch, TensorArgument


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
        has_saved: bool = False,
    ) -> None:
        self.launch, self._places = launch, places
        for place, array in zip(places, described):
            if array.is_varied or array.has_seed:
                require_own_type(launch, place.dtype, array.arguments)
        written = [each for each in launch.tensors if each.is_written]
        overwritten = [each for each in launch.tensors if any(map(each.may_overlap, written))]
        most = max(len(x.storage or ()) // x.type.element_ty.itemsize for x in launch.tensors)
        backward = Backward(launch, described, [*stale, *overwritten], most, has_saved)
        self._backward = backward
        self._memories = [
            shadow and ShadowMemory(backward, shadow, place)
            for shadow, place in zip(backward.shadows, places)
        ]
        self._have_gradients = [
            array.is_varied and shadow and (shadow.is_seed or backward.is_used(shadow))
            for array, shadow in zip(described, backward.shadows)
        ]

    def __call__(
        self,
        seeds: Sequence[torch.Tensor | None],
        arguments: Sequence[Any] = (),
        saved: torch.Tensor | None = None,
    ) -> list[torch.Tensor | None]:
        """From the gradient of each tensor after the launch to that before it. None is zero.

        `arguments` are those of a later launch that differs only in where its storages lie.
        """
        if torch.are_deterministic_algorithms_enabled() and not self._backward.is_deterministic:
            self._object_to_order()
        arguments = arguments or arguments_of(self.launch)
        memories = self._run(seeds, arguments if saved is None else [*arguments, saved])
        gradients = [x if has_one else None for x, has_one in zip(memories, self._have_gradients)]
        for place, gradient in zip(self._places, gradients):
            if place.is_part and gradient is not None and _has_more_around(gradient):
                raise refusal(
                    self.launch,
                    "it reads past a view that has a gradient of its own making. Pass it the whole",
                )
        return _narrowed(gradients, self._places)

    def explain(self) -> None:
        seeds, arguments = [None] * len(self._places), arguments_of(self.launch)
        for launch in launches.record(lambda: self._run(seeds, arguments))[:1]:
            launch.compiled.explain()
        print(*self._backward.describe(), sep="\n")

    def _run(self, seeds: Sequence[torch.Tensor | None], arguments: Sequence[Any]) -> list[Any]:
        backward = self._backward
        memories: list[Any] = []
        pointers: dict[int, torch.Tensor] = {}
        to_zero: list[torch.Tensor] = []
        for memory, seed in zip(self._memories, seeds):
            memories.append(memory and memory.allocate(seed, to_zero))
            if memory:
                pointers.update(memory.pointers_into(memories[-1]))
        # One kernel for all, as a small backward takes no longer than a few launches.
        if to_zero:
            torch._foreach_zero_(to_zero)
        own = {
            name: torch.empty(
                n, dtype=getattr(torch, element.codegen_name()), device=self._places[0].device
            )
            for name, (n, element) in backward.buffers.items()
        }
        backward.run(arguments, pointers, own)
        return memories

    def _object_to_order(self) -> None:
        message = (
            f"The derived backward of {self.launch.specialization.function.__name__} adds "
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
