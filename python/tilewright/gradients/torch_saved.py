"""What the launches of one call of an operator save for their backward.

A launch saves only what follows from the operator's own inputs, which it cannot write and autograd
keeps unchanged. So its key, which names its numbers and its places in those inputs, decides the
values. A launch of the backward's replay that finds no entry works them out again.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterable, Sequence

import torch

from tilewright import _runtime
from tilewright.errors import OutOfResources
from tilewright.gradients.kernels import array_of
from tilewright.gradients.saving import Saving
from tilewright.runtime.launches import Launch


def can_save_from(inputs: Sequence[torch.Tensor]) -> bool:
    """A tracer would not see the launch that saves, and would take its results for constants."""
    is_traced = torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    return not is_traced and all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in inputs)


def _current_stream(device: torch.device) -> int:
    return torch._C._cuda_getCurrentRawStream(device.index) if device.type == "cuda" else 0


class Saved:
    def __init__(
        self, inputs: Sequence[torch.Tensor], entries: Iterable[tuple[str, torch.Tensor]] = ()
    ) -> None:
        self.inputs, self.entries = inputs, dict(entries)

    def during(self, body: Callable[[], Any]) -> Any:
        """Calls `body`, whose launches add the entries."""
        return _runtime.offer_launches(body, self.launch_saving)

    def of(self, launch: Launch) -> torch.Tensor | None:
        saving = Saving.of(launch.specialization) if self.entries else None
        return self.entries.get(self._key_of(launch, saving)) if saving else None

    def launch_saving(self, *fields: Any) -> bool:
        """Whether it has made the launch, in the form that saves."""
        saving = Saving.of(fields[0])
        if saving is None:
            return False
        launch = Launch(*fields)
        key = self._key_of(launch, saving)
        tensors = [array_of(each) for each in launch.tensors]
        if not key or not all(isinstance(each, torch.Tensor) for each in tensors):
            return False
        # PyTorch's allocator counts on its memory being used in the current stream.
        if launch.stream != _current_stream(tensors[0].device):
            return False
        saved = tensors[0].new_empty(saving.elements_for(launch), dtype=torch.float32)
        with contextlib.suppress(OutOfResources):
            _runtime.with_launches(lambda: saving.run(launch, saved))
            self.entries[key] = saved
            return True
        return False

    def _key_of(self, launch: Launch, saving: Saving) -> str:
        """Empty if what it saves depends on other memory than the inputs'."""
        values: list[Any] = list(launch.values)
        for each in launch.tensors:
            values[each.position] = None
            if each.position in saving.sources:
                values[each.position] = self._place_of(each.storage, each.address)
        is_known = saving.sources and all(values[at] is not None for at in saving.sources)
        return f"{saving.name} {launch.grid} {values}" if is_known else ""

    def _place_of(self, storage: range | None, address: int) -> tuple[Any, ...] | None:
        for number, each in enumerate(self.inputs):
            is_dense = each.layout == torch.strided
            if storage and is_dense and each.untyped_storage().data_ptr() == storage.start:
                return number, address - each.data_ptr(), each.stride()
        return None
