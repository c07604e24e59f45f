"""Finds which inputs a function of PyTorch's tensors writes, by running it without data."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, NamedTuple

import torch
from torch._subclasses import fake_tensor

from tilewright.runtime import arrays, launches

# Far apart, and above every real address.
_FIRST_ADDRESS, _ADDRESS_STEP = 2**60, 2**44
# Stands for a size that is not known while tracing. PyTorch treats 0 and 1 as special.
_SOME_SIZE = 2
_NEEDS_DATA = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


class _TrialMode(fake_tensor.FakeTensorMode):
    # Without a GPU, PyTorch 2.11 would give the whole process a stand-in device that is freed with
    # the trial's thread, and the next `backward` would crash.
    avoid_device_init = False


class _Likeness(NamedTuple):
    """What a function can see of a tensor without reading it."""

    shape: list[int]
    strides: list[int]
    dtype: Any
    device: Any


def present_value(value: Any) -> Any:
    """Reads a symbolic number without making the trace depend on it."""
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return _SOME_SIZE if value.node.hint is None else value.node.hint
    return value


def _likeness(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _Likeness(
            _likeness(value.shape), _likeness(value.stride()), value.dtype, value.device
        )
    return (
        [_likeness(each) for each in value]
        if isinstance(value, (list, tuple))
        else present_value(value)
    )


def _imitate(value: Any, made: list[torch.Tensor]) -> Any:
    if isinstance(value, _Likeness):
        shape, strides, dtype, device = value
        made.append(torch.empty_strided(shape, strides, dtype=dtype, device=device))
        return made[-1]
    return [_imitate(each, made) for each in value] if isinstance(value, list) else value


def _storage_of(value: Any) -> int | None:
    value = value.base if isinstance(value, arrays.TensorWrapper) else value
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None


class MadeUpAddresses(torch.overrides.TorchFunctionMode):
    """Lets a function take the address of a tensor that has no memory, and notes whose it took."""

    def __init__(self) -> None:
        super().__init__()
        # Holds on to each tensor, so that no other storage gets its number.
        self.taken: dict[int | None, torch.Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.data_ptr or not fake_tensor.is_fake(args[0]):
            return func(*args, **(kwargs or {}))
        storage = _storage_of(args[0])
        self.taken.setdefault(storage, args[0])
        offset = present_value(args[0].storage_offset()) * args[0].element_size()
        return _FIRST_ADDRESS + list(self.taken).index(storage) * _ADDRESS_STEP + offset

    def storage_at(self, address: int) -> int | None:
        return dict(enumerate(self.taken)).get((address - _FIRST_ADDRESS) // _ADDRESS_STEP)


class Writes(NamedTuple):
    """What a function does with its inputs, which are given by name."""

    written: tuple[str, ...]
    # Those with a tensor that it neither passes to a kernel, nor writes, nor takes the address of.
    unused: tuple[str, ...]
    # Whether it writes at an address that cannot be traced to a tensor.
    is_untraceable: bool
    # Whether it writes, and yet has no result.
    is_only_for_effect: bool


def _may_follow_any_address(launch: launches.Launch) -> bool:
    """Assembly stays with the tensors that it is given, unless it can come by another address."""
    if not launch.writes_elsewhere:
        return False
    types = [getattr(kind, "element_ty", kind) for _, kind in launch.specialization.arguments]
    return (
        not launch.has_operation("tile.inline_asm")
        or launch.has_operation("tile.cast_pointer")
        or any(kind.is_ptr() or kind.short_name in ("i64", "u64") for kind in types)
    )


def _try(fn: Callable[..., Any], likenesses: dict[str, Any]) -> Writes:
    tensors: dict[str, list[torch.Tensor]] = {name: [] for name in likenesses}
    results, addresses = [], MadeUpAddresses()
    with _TrialMode(allow_non_fake_inputs=True), addresses:
        named = {name: _imitate(value, tensors[name]) for name, value in likenesses.items()}
        try:
            made = launches.record(lambda: results.append(fn(**named)), compiles=False)
        except _NEEDS_DATA as error:
            raise TypeError(
                f"{fn.__name__} reads its tensors' values, so it cannot be tried without them. "
                "Name the inputs that it writes in mutates_args."
            ) from error

    passed = [
        (_storage_of(tensor.value) or addresses.storage_at(tensor.address), tensor.is_written)
        for launch in made
        for tensor in launch.tensors
    ]
    written = {storage for storage, is_written in passed if is_written}
    used = {*(storage for storage, _ in passed), *addresses.taken}

    def is_in(storages: set[int | None], tensor: torch.Tensor) -> bool:
        # PyTorch's own operators count their writes in `_version`.
        return bool(tensor._version) or _storage_of(tensor) in storages

    return Writes(
        tuple(name for name, group in tensors.items() if any(is_in(written, t) for t in group)),
        tuple(name for name, group in tensors.items() if not all(is_in(used, t) for t in group)),
        None in written or any(map(_may_follow_any_address, made)),
        results[0] is None and bool(written or any(launch.writes_elsewhere for launch in made)),
    )


def find_writes(fn: Callable[..., Any], named: dict[str, Any]) -> Writes:
    """Calls `fn` on tensors like these, and asks the compiler what each launch writes."""
    likenesses = {name: _likeness(value) for name, value in named.items()}
    # A new thread is free of the modes in which PyTorch may be tracing this one.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(_try, fn, likenesses).result()
