"""Makes PyTorch on the CPU look to a program like PyTorch with one GPU.

Every tensor is made on the CPU, and tells the program that it is on `cuda:0`. PyTorch and
tilewright themselves are told the truth, so they take their paths for the CPU.
docs/guide/debugging.md lists what is not imitated.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from types import SimpleNamespace
from typing import Any, Callable, Iterator

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _device

from tilewright.compat.driver import HostEvent
from tilewright.inspection.gpus import WARP_SIZE, architecture_of
from tilewright.runtime import devices, simulator

_GPU = torch.device("cuda", 0)
_TOLD_THE_TRUTH = ("torch", "tilewright")
_FACTORIES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted
    empty_strided eye full full_like hamming_window hann_window kaiser_window linspace logspace
    normal ones ones_like rand rand_like randint randint_like randn randn_like randperm
    scalar_tensor tensor tril_indices triu_indices zeros zeros_like
"""
_METHODS = "new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
# Marking touches every page, which a cache that is sized for a GPU's memory could not afford.
_MAX_MARKED_BYTES = 1 << 30
_REGISTERS, _SHARED_BYTES_BY_DEFAULT = 1 << 16, 48 << 10


def _names_gpu(device: Any) -> bool:
    if isinstance(device, (str, torch.device)):
        return torch.device(device).type == "cuda"
    return type(device) is int


def _has_host_memory(tensor: Any) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return (
        is_plain
        and tensor.is_cpu
        and tensor.layout == torch.strided
        and torch._C._has_storage(tensor)
    )


def _moved_to_gpu(tensor: torch.Tensor) -> torch.Tensor:
    """Notes that moving it to the GPU again would make no copy."""
    if _has_host_memory(tensor):
        vars(tensor.untyped_storage())["is_on_imitated_gpu"] = True
    return tensor


def _factory(make: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make)
    def on_cpu(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)
        is_for_gpu = _names_gpu(kwargs.get("device"))
        tensor = make(*args, **({**kwargs, "device": "cpu"} if is_for_gpu else kwargs))
        if "empty" in make.__name__ and "out" not in kwargs and _has_host_memory(tensor):
            storage = tensor.untyped_storage()
            if storage.nbytes() <= _MAX_MARKED_BYTES:
                simulator.mark_unwritten(storage.data_ptr(), storage.nbytes())
        return _moved_to_gpu(tensor) if is_for_gpu else tensor

    return on_cpu


def _imitate_transfers() -> None:
    """A transfer makes a copy, so that a kernel's writes do not show in the original."""
    convert = torch.Tensor.to

    def to(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device", args[0] if args else None)
        is_for_gpu = _names_gpu(device)
        if is_for_gpu:
            kwargs.update({"device": "cpu"} if "device" in kwargs else {})
            args = args if "device" in kwargs else ("cpu", *args[1:])
        result = convert(tensor, *args, **kwargs)
        if (
            result is tensor
            and isinstance(device, (str, torch.device, int))
            and _has_host_memory(tensor)
        ):
            is_on_gpu = hasattr(tensor.untyped_storage(), "is_on_imitated_gpu")
            if not (is_for_gpu and is_on_gpu) and (is_for_gpu or _is_called_by_program()):
                result = tensor.clone()
        return _moved_to_gpu(result) if is_for_gpu else result

    _replace(
        torch.Tensor,
        to=to,
        cuda=lambda self, device=None, non_blocking=False, **how: to(self, _GPU, **how),
        cpu=lambda self, **how: convert(self, "cpu", copy=_is_called_by_program(), **how),
        pin_memory=lambda self, *_: self.clone(),
    )


def _watch_addresses() -> None:
    """A program for a GPU fills its tables of pointers from `data_ptr`, and declares no tensor."""
    taken: dict[StorageWeakRef, torch.dtype] = {}
    address_of = torch.Tensor.data_ptr

    def data_ptr(tensor: torch.Tensor) -> int:
        if _is_called_by_program() and _has_host_memory(tensor):
            taken[StorageWeakRef(tensor.untyped_storage())] = tensor.dtype
        return address_of(tensor)

    def living() -> Iterator[torch.Tensor]:
        for reference, dtype in list(taken.items()):
            storage = torch.UntypedStorage._new_with_weak_ptr(reference.cdata)
            if storage is None:
                taken.pop(reference, None)
            else:
                yield torch.tensor([], dtype=dtype, device="cpu").set_(storage)

    _replace(torch.Tensor, data_ptr=data_ptr)
    simulator.addressed_tensors = living


def _is_called_by_program() -> bool:
    """Whether the caller's caller is neither PyTorch nor tilewright."""
    return str(sys._getframe(2).f_globals.get("__name__")).partition(".")[0] not in _TOLD_THE_TRUTH


def _pretend(owner: Any, name: str, imitation: Any) -> None:
    real = getattr(owner, name)

    @functools.wraps(real)
    def choose(*args: Any, **kwargs: Any) -> Any:
        return (imitation if _is_called_by_program() else real)(*args, **kwargs)

    setattr(owner, name, choose)


def _pretend_attribute(name: str, value: Any) -> None:
    real = getattr(torch.Tensor, name).__get__

    def read(tensor: Any) -> Any:
        return value if _is_called_by_program() and not tensor.is_meta else real(tensor)

    setattr(torch.Tensor, name, property(read))


def _replace(owner: Any, **members: Any) -> None:
    for name, member in members.items():
        setattr(owner, name, member)


def _nothing(*_: Any, **__: Any) -> None:
    pass


class _Stream(contextlib.nullcontext):
    cuda_stream, device = 0, _GPU
    synchronize = wait_stream = wait_event = _nothing

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(self)

    def record_event(self, event: HostEvent | None = None) -> HostEvent:
        event = event or HostEvent()
        event.record(self)
        return event


class _Device(contextlib.nullcontext):
    idx = _GPU.index

    def __init__(self, device: Any) -> None:
        super().__init__()


def _memory(device: Any = None) -> tuple[int, int]:
    """The host's free and total bytes."""
    page = os.sysconf("SC_PAGE_SIZE")
    return page * os.sysconf("SC_AVPHYS_PAGES"), page * os.sysconf("SC_PHYS_PAGES")


def _properties(device: Any = None) -> SimpleNamespace:
    simulated, target = devices.device_at(devices.HOST), devices.target_for(devices.HOST, None)
    gpu = architecture_of(target.capability)
    return SimpleNamespace(
        name=f"tilewright's simulator of {target.name}",
        major=target.capability // 10,
        minor=target.capability % 10,
        multi_processor_count=simulated.multiprocessors,
        max_threads_per_multi_processor=WARP_SIZE * gpu.warps,
        regs_per_multiprocessor=_REGISTERS,
        shared_memory_per_block=_SHARED_BYTES_BY_DEFAULT,
        shared_memory_per_block_optin=target.max_shared_bytes,
        shared_memory_per_multiprocessor=target.max_shared_bytes + gpu.reserved_shared_bytes,
        L2_cache_size=simulated.l2_bytes,
        total_memory=_memory()[1],
        is_integrated=0,
        warp_size=WARP_SIZE,
    )


def _capability(device: Any = None) -> tuple[int, int]:
    return divmod(devices.target_for(devices.HOST, None).capability, 10)


def _imitate_cuda_module() -> None:
    imitations: dict[str, Any] = {
        **dict.fromkeys(["is_available", "is_bf16_supported"], lambda *_, **__: True),
        **dict.fromkeys(["synchronize", "empty_cache", "reset_peak_memory_stats"], _nothing),
        **dict.fromkeys(["set_device", "set_device_index", "set_stream"], _nothing),
        **dict.fromkeys(["current_stream", "default_stream", "stream"], _Stream),
        **dict.fromkeys(["current_device", "current_device_index"], lambda: _GPU.index),
        **dict.fromkeys(["mem_get_info", "get_memory_info"], _memory),
        "device_count": lambda: 1,
        "device_index": _Device,
        "current_accelerator": lambda check_available=False: torch.device(_GPU.type),
        "is_current_stream_capturing": lambda: False,
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: _properties().name,
    }
    # `torch.accelerator` asks the same of any maker's device, partly under other names.
    for module in filter(None, (torch.cuda, getattr(torch, "accelerator", None))):
        for name in imitations.keys() & vars(module).keys():
            _pretend(module, name, imitations[name])
    _pretend(torch.cuda, "get_device_capability", _capability)
    _replace(torch.cuda, Event=HostEvent, Stream=_Stream, device=_Device, _DeviceGuard=_Device)
    # Programs that launch a compiled kernel themselves take the stream from here.
    _replace(torch._C, _cuda_getCurrentRawStream=lambda device: _Stream.cuda_stream)


def install() -> None:
    # This list of PyTorch's must hold the real functions, and is made only once.
    _device._device_constructors()
    for owner, names in ((torch, _FACTORIES), (torch.Tensor, _METHODS)):
        _replace(owner, **{name: _factory(getattr(owner, name)) for name in names.split()})
    _imitate_transfers()
    _watch_addresses()
    _pretend_attribute("is_cuda", True)
    _pretend_attribute("device", _GPU)
    _imitate_cuda_module()

    # Behind `set_default_device` and `with torch.device(...)`.
    enter = _device.DeviceContext.__init__
    _replace(
        _device.DeviceContext,
        __init__=lambda self, device: enter(self, "cpu" if _names_gpu(device) else device),
    )
    generator = torch.Generator

    class Generator(generator):  # type: ignore[misc, valid-type]
        def __new__(cls, device: Any = "cpu") -> Any:
            return super().__new__(cls)

    _replace(torch, Generator=Generator)

    driver = importlib.import_module("triton.runtime.driver").active
    target = driver.get_current_target
    _replace(
        driver,
        get_active_torch_device=lambda: _GPU,
        get_current_target=lambda: type(target())("cuda", target().arch, WARP_SIZE),
    )
