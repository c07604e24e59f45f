"""Finds the memory of any framework's arrays.

The launcher reads PyTorch's tensors itself where they have DLPack's C exchange API, as from 2.11
on. Every other object comes to `describe`, by way of extents.py.
"""

from __future__ import annotations

import functools
import sys

from tilewright import _runtime
from tilewright.language import dtypes
from tilewright.runtime import devices
from tilewright.runtime.devices import HOST, NOWHERE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Optional, Sequence, Tuple

    # (address, type of an element, place, shape or None if it is unknown,
    #  strides in bytes or None if it is dense, is read-only, stream)
    Memory = Tuple[int, str, int, Optional[Sequence[int]], Optional[Sequence[int]], bool, int]

# DLPack and the CUDA Array Interface call the default stream 1, to leave no doubt about 0.
_LEGACY_STREAM = 1
_PLACEHOLDER_ADDRESS = 4096
_DLPACK_GPUS = (2, 13)
_KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}
_BUFFER_KINDS = {"?": "b", **dict.fromkeys("bhilqn", "i"), **dict.fromkeys("BHILQN", "u")}
_BUFFER_KINDS.update(dict.fromkeys("efd", "f"))


class MockTensor:
    """Stands for an aligned tensor that overlaps no other, when a kernel is only compiled."""

    def __init__(self, dtype: Any, shape: Sequence[int] | None = None) -> None:
        self.dtype, self.shape = dtype, (1,) if shape is None else tuple(shape)

    @staticmethod
    def wrap_dtype(arg: Any) -> Any:
        """A mock for a dtype, and anything else as it is."""
        dtype = to_dtype(arg)
        if dtype is None:
            return arg
        return MockTensor(dtype.element_ty if dtype.is_ptr() else arg)

    def data_ptr(self) -> int:
        return 0

    def stride(self) -> tuple[int, ...]:
        return tuple(dtypes.element_count(self.shape[at + 1 :]) for at in range(len(self.shape)))


class WholeBuffer:
    """An array that is a view of nothing larger."""

    def moved_to(self, address: int) -> WholeBuffer:
        """An array like this one, at another address."""
        raise NotImplementedError


class TensorWrapper:
    """The memory of `base`, with elements of another type. See `reinterpret`."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base, self.dtype = base, dtype

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "stride", "device", "data", "data_ptr", "element_size"):
            raise AttributeError(f"a TensorWrapper has no attribute {name!r}; use its `base`")
        return getattr(self.base, name)

    def clone(self) -> TensorWrapper:
        return TensorWrapper(self.base.clone(), self.dtype)

    def cpu(self) -> TensorWrapper:
        return self.to("cpu")

    def to(self, device: Any) -> TensorWrapper:
        return TensorWrapper(self.base.to(device=device), self.dtype)

    def new_empty(self, sizes: Sequence[int]) -> TensorWrapper:
        return TensorWrapper(self.base.new_empty(sizes), self.dtype)

    def copy_(self, other: TensorWrapper) -> TensorWrapper:
        self.base.copy_(other.base)
        return self

    def __repr__(self) -> str:
        return f"TensorWrapper[{self.dtype}]({self.base!r})"


def reinterpret(tensor: Any, dtype: Any) -> TensorWrapper:
    """Makes a kernel see a tensor's bytes as `dtype`, which its framework need not have."""
    return TensorWrapper(tensor.base if isinstance(tensor, TensorWrapper) else tensor, dtype)


def to_dtype(value: Any) -> dtypes.dtype | None:
    """The kernel's dtype for a dtype of this language, PyTorch, NumPy or JAX."""
    if isinstance(value, dtypes.dtype):
        return value
    if isinstance(value, type):
        is_numeric = value.__module__.partition(".")[0] in ("numpy", "ml_dtypes", "jax")
        return dtypes.dtype_from_name(value.__name__) if is_numeric else None
    is_dtype = any(base.__name__ == "dtype" for base in type(value).__mro__)
    return dtypes.dtype_from_name(str(value)) if is_dtype else None


@functools.lru_cache(maxsize=256)
def _element_name(dtype: Any) -> str:
    """The launcher's name for a type, or else the type's own name, for an error."""
    element = dtypes.dtype_from_name(dtype) if isinstance(dtype, str) else to_dtype(dtype)
    return element.short_name if element else str(dtype)


def _name_of_kind(kind: str, size: int) -> str:
    return _element_name("bool" if kind == "b" else f"{_KINDS.get(kind, kind)}{size * 8}")


def _placeholder(element: str, offset: int = 0) -> Memory:
    """Is empty, so it overlaps nothing. A null address would rule out TMA."""
    return _PLACEHOLDER_ADDRESS + offset, element, NOWHERE, (0,), None, False, 0


def has_no_memory(kind: type) -> bool:
    """Whether this is a tensor type, such as DTensor or FakeTensor, with no memory of its own."""
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(kind, torch.Tensor):
        return False
    return any(
        "__torch_dispatch__" in vars(base)
        for base in kind.__mro__[: kind.__mro__.index(torch.Tensor)]
    )


def exchange_api_of(kind: type) -> Any:
    return None if has_no_memory(kind) else getattr(kind, "__dlpack_c_exchange_api__", None)


def describe(value: Any, name: str = "tensor") -> Memory | None:
    """The memory of an array, or None for any other object. Errors name the argument `name`."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _from_torch(torch, value, name)
    if isinstance(value, MockTensor):
        return _placeholder(_element_name(value.dtype), value.data_ptr())
    if isinstance(value, TensorWrapper):
        return _from_wrapper(value, name)
    # NumPy's scalars, and its array type itself, have the attributes of arrays.
    if isinstance(value, (type, getattr(sys.modules.get("numpy"), "generic", type))):
        return None
    if "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer):
        raise TypeError(f"argument {name!r} is traced by JAX: launch with tilewright.jax.call")
    interface = _cuda_interface_of(value)
    if interface is not None:
        return _from_interface(value, interface, name, is_on_gpu=True)
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        return _from_pointer(value)
    if hasattr(value, "__array_interface__"):
        return _from_interface(value, value.__array_interface__, name, is_on_gpu=False)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    return _from_buffer(value)


def _cuda_interface_of(value: Any) -> dict[str, Any] | None:
    try:
        return getattr(value, "__cuda_array_interface__", None)
    except (RuntimeError, BufferError):
        # JAX has the attribute on every array, and raises for the types that it cannot name.
        if hasattr(value, "__dlpack__"):
            return None
        raise


def _from_torch(torch: Any, tensor: Any, name: str) -> Memory:
    element = _element_name(tensor.dtype)
    if _runtime.is_intercepting() and (tensor.is_meta or has_no_memory(type(tensor))):
        return _placeholder(element)
    is_on_gpu = tensor.is_cuda
    if not (is_on_gpu or tensor.device.type == "cpu") or tensor.layout != torch.strided:
        raise TypeError(
            f"argument {name!r} must be a dense tensor on the CPU or an NVIDIA GPU, "
            f"found a {tensor.layout} tensor on {tensor.device}"
        )
    address = tensor.data_ptr()
    if address == 0 and tensor.numel() > 0:
        raise TypeError(
            f"argument {name!r} is a {type(tensor).__name__} with no memory of its own. Pass the "
            "tensor inside it or, while PyTorch traces, launch from a tilewright.torch.op."
        )
    size = tensor.element_size()
    strides = None if tensor.is_contiguous() else [stride * size for stride in tensor.stride()]
    place = tensor.get_device() if is_on_gpu else HOST
    stream = devices.current_stream(place) if is_on_gpu else 0
    return address, element, place, tensor.shape, strides, False, stream


def _from_wrapper(wrapper: TensorWrapper, name: str) -> Memory | None:
    memory = describe(wrapper.base, name)
    if memory is None:
        return None
    address, _, place, _, _, is_read_only, stream = memory
    element, (begin, end) = to_dtype(wrapper.dtype), span_of(memory)
    if element is None or memory[3] is None or begin != address:
        return address, _element_name(wrapper.dtype), place, None, None, is_read_only, stream
    shape = ((end - begin) // element.itemsize,)
    return address, element.short_name, place, shape, None, is_read_only, stream


def _from_interface(value: Any, interface: dict[str, Any], name: str, is_on_gpu: bool) -> Memory:
    """From the CUDA Array Interface, or from NumPy's, after which that is modelled."""
    if not isinstance(interface.get("data"), tuple) or interface.get("mask") is not None:
        raise TypeError(f"argument {name!r} is an array that is masked or gives no address")
    address, is_read_only = interface["data"]
    order, kind, size = interface["typestr"][0], interface["typestr"][1], interface["typestr"][2:]
    if order != ">" and kind in "biu":
        element = _name_of_kind(kind, int(size))
    elif hasattr(value, "dtype"):
        # The interface has no names for bfloat16 and the 8-bit floats.
        element = _element_name(value.dtype)
    else:
        element = _name_of_kind(kind, int(size)) if order != ">" and size else interface["typestr"]

    place, stream = HOST, 0
    if is_on_gpu:
        found = _runtime.CudaDevice.locate(address) if address else NOWHERE
        if found is None:
            raise ValueError(f"argument {name!r} claims to be on a GPU, but no GPU has its address")
        place, stream = found, devices.exported_stream(value, found, interface.get("stream"))
    stream = 0 if stream == _LEGACY_STREAM else stream
    strides = interface.get("strides")
    return address, element, place, interface["shape"], strides, bool(is_read_only), stream


def _from_pointer(value: Any) -> Memory:
    address = value.data_ptr()
    place = _runtime.CudaDevice.locate(address) if devices.gpu_count() else None
    if place is None:
        return address, _element_name(value.dtype), HOST, None, None, False, 0
    stream = devices.current_stream(place)
    return address, _element_name(value.dtype), place, None, None, False, stream


def _from_dlpack(value: Any) -> Memory:
    kind, ordinal = value.__dlpack_device__()
    is_on_gpu = kind in _DLPACK_GPUS
    # The producer makes this stream wait for its own work.
    stream = devices.current_stream(ordinal) if is_on_gpu else 0
    asked = (stream or _LEGACY_STREAM) if is_on_gpu else None
    try:
        capsule = value.__dlpack__(stream=asked, max_version=(1, 0), copy=False)
    except TypeError:
        capsule = value.__dlpack__(stream=asked)
    address, element, place, shape, strides, is_read_only = _runtime.read_capsule(capsule)
    if place == NOWHERE:
        raise TypeError(
            f"expected an array on the CPU or an NVIDIA GPU, found DLPack device {kind}"
        )
    # JAX's arrays are immutable, which its capsules do not say.
    is_read_only = is_read_only or type(value).__module__.startswith("jax")
    element = element or str(getattr(value, "dtype", "unknown"))
    return address, element, place, shape, strides, is_read_only, stream


def _from_buffer(value: Any) -> Memory | None:
    try:
        view = memoryview(value)
    except TypeError:
        return None
    with view:
        kind = _BUFFER_KINDS.get(view.format.lstrip("@=<"))
        element = _name_of_kind(kind, view.itemsize) if kind else repr(view.format)
        address = _runtime.buffer_address(view)
        return address, element, HOST, view.shape, view.strides, view.readonly, 0


def span_of(memory: Memory) -> tuple[int, int]:
    """The address of the lowest element, and the end of the highest."""
    address, name, _, shape, strides, _, _ = memory
    element = dtypes.dtype_from_name(name)
    return _runtime.span_of(address, element.itemsize if element else 1, shape, strides)


def address_and_dtype(tensor: Any) -> tuple[int, dtypes.dtype]:
    """Also works on the tensors without memory that PyTorch traces with, whose address is 0."""
    if has_no_memory(type(tensor)):
        address, name = 0, _element_name(tensor.dtype)
    elif hasattr(tensor, "data_ptr") and hasattr(tensor, "dtype"):
        address, name = tensor.data_ptr(), _element_name(tensor.dtype)
    else:
        address, name = (describe(tensor) or (0, type(tensor).__name__))[:2]
    element = dtypes.dtype_from_name(name)
    if element is None:
        raise TypeError(f"expected a tensor of a type that kernels can use, found {name}")
    return address, element


def zero(array: Any) -> None:
    """Does nothing for a bare pointer, whose elements are unknown."""
    array = array.base if isinstance(array, TensorWrapper) else array
    if hasattr(array, "zero_"):
        array.zero_()
    elif hasattr(array, "__setitem__"):
        array[...] = 0
    elif (memory := describe(array)) and memory[2] >= 0 and memory[3] is not None:
        (begin, end), element = span_of(memory), dtypes.dtype_from_name(memory[1])
        if element is None or end - begin != dtypes.element_count(memory[3]) * element.itemsize:
            raise TypeError(f"a {type(array).__name__} with gaps between its rows cannot be zeroed")
        _runtime.CudaDevice.get(memory[2]).zero(begin, end - begin, memory[6])
