"""All that a function did, if it only allocated, took views and launched once."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence

import torch

from tilewright.gradients.kernels import array_of
from tilewright.gradients.torch_calls import Call
from tilewright.runtime.launches import Launch
from tilewright.runtime.specialization import Specialization

# The simulator asks for these at each launch.
_ADDRESSES = (torch.Tensor.data_ptr, torch.Tensor.untyped_storage)


class Position(NamedTuple):
    """Where a tensor lies. Storages are numbered as they are met, the inputs' first."""

    storage: int
    storage_bytes: int
    offset: int
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @property
    def start(self) -> tuple[int, int, torch.dtype]:
        return self.storage, self.offset, self.dtype


def positions_of(values: Sequence[Any]) -> tuple[Position | None, ...]:
    numbers: dict[int, int] = {}

    def position_of(x: Any) -> Position | None:
        if not isinstance(x, torch.Tensor) or x.layout != torch.strided:
            return None
        storage = x.untyped_storage()
        number = numbers.setdefault(storage._cdata, len(numbers))
        return Position(
            number, storage.nbytes(), x.storage_offset(), x.shape, x.stride(), x.dtype, x.device
        )

    return tuple(map(position_of, values))


class Outline(NamedTuple):
    """Equal for runs that differ only in where their storages lie, and in what those hold."""

    kernel: Specialization
    grid: tuple[int, ...]
    # A position for each tensor.
    arguments: tuple[Any, ...]
    inputs: tuple[Position | None, ...]
    results: tuple[Position | None, ...]

    @staticmethod
    def of(launch: Launch, inputs: Sequence[torch.Tensor], results: Sequence[Any]) -> Outline:
        found = positions_of([*inputs, *results, *map(array_of, launch.tensors)])
        arguments: list[Any] = list(launch.values)
        first, end = len(inputs), len(inputs) + len(results)
        for each, position in zip(launch.tensors, found[end:]):
            arguments[each.position] = position
        return Outline(
            launch.specialization, launch.grid, tuple(arguments), found[:first], found[first:end]
        )

    @property
    def tells_inputs_apart(self) -> bool:
        """The views that it allows start where their input does."""
        starts = [each.start for each in self.inputs if each]
        return len(set(starts)) == len(starts)

    def input_under(self, view: Position) -> int | None:
        starts = [each and each.start for each in self.inputs]
        return starts.index(view.start) if view.start in starts else None


class Watch(torch.overrides.TorchFunctionMode):
    """Tells `on_computing` before each of PyTorch's operations but allocations and views."""

    def __init__(self, on_computing: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._on_computing, self._has_computed = on_computing, False
        self._first_node = torch.autograd._get_sequence_nr()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_known = self._has_computed or func in _ADDRESSES
        if not (is_known or Call.of(func, args, kwargs).computes_nothing):
            self._has_computed = True
            self._on_computing()
        return func(*args, **kwargs or {})

    @property
    def saw_nothing(self) -> bool:
        # An `autograd.Function` may compute nothing and still change the gradient. It is the only
        # thing that makes a node of the graph in an operator's body.
        return not self._has_computed and torch.autograd._get_sequence_nr() == self._first_node
