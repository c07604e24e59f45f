"""What servers use to tell which of their warm-ups would compile the same kernel."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from tilewright.compat import accesses
from tilewright.compat.accesses import Path
from tilewright.language.constants import like
from tilewright.language.dtypes import dtype_from_name
from tilewright.runtime import arrays
from tilewright.tools import TensorDescriptor

# A variant may depend on any power of two up to this that divides an integer.
_LARGEST_DIVISOR = 128
_ALIGNMENT = 16
# No memory lies below this address, so an object that gives one only describes a tensor.
_FIRST_ADDRESS = 4096


class _Placeholder(arrays.MockTensor):
    def __init__(self, dtype: Any, offset: int) -> None:
        super().__init__(dtype)
        self._offset = offset

    def data_ptr(self) -> int:
        return self._offset


def for_warmup(value: Any) -> Any:
    """A `MockTensor` for a library's own kind of one, and for a tensor without memory."""
    if type(value) is tuple:
        return tuple(map(for_warmup, value))
    if isinstance(value, type) or not (hasattr(value, "data_ptr") and hasattr(value, "dtype")):
        return value
    if arrays.has_no_memory(type(value)) or getattr(value, "is_meta", False):
        return _Placeholder(value.dtype, value.storage_offset() * value.element_size() % _ALIGNMENT)
    is_real = hasattr(value, "untyped_storage") or value.data_ptr() >= _FIRST_ADDRESS
    return value if is_real else _Placeholder(value.dtype, value.data_ptr())


def _class_of(value: Any, parameter: Any) -> Any:
    """Equal for two arguments only if each variant that suits one suits the other."""
    if isinstance(value, tuple) and not parameter.is_constexpr:
        return tuple(_class_of(item, parameter) for item in value)
    kind = "constexpr" if parameter.is_constexpr else accesses.mangle_type(value)
    if kind == "constexpr":
        return kind, value
    if parameter.do_not_specialize or kind in ("u1", "fp32"):
        return kind, None
    if isinstance(value, int):
        divisor = 1 if parameter.do_not_specialize_on_alignment else value | _LARGEST_DIVISOR
        return kind, "1" if value == 1 else f"{'-' * (value < 0)}{divisor & -divisor}n"
    tensor = value.base if isinstance(value, TensorDescriptor) else value
    is_aligned = arrays.address_and_dtype(tensor)[0] % _ALIGNMENT == 0
    return kind, "D" * (is_aligned and not parameter.do_not_specialize_on_alignment)


def binder_of(function: Any) -> Callable[..., tuple[dict[str, Any], list[Any], dict[str, Any]]]:
    """A function from a launch's arguments to them by name, their classes, and the options."""

    def bind(*args: Any, **kwargs: Any) -> tuple[dict[str, Any], list[Any], dict[str, Any]]:
        own = {name: kwargs.pop(name) for name in function.arg_names if name in kwargs}
        bound = function.signature.bind(*args, **own)
        bound.apply_defaults()
        named = dict(bound.arguments)
        return named, [_class_of(named[each.name], each) for each in function.params], kwargs

    return bind


def describe_arguments(
    function: Any, named: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[Path, Any], dict[Path, str]]:
    """An `ASTSource`'s signature and constants for these arguments, and the alignment of each."""
    constants: dict[Path, Any] = {}
    alignments: dict[Path, str] = {}

    def type_of(value: Any, parameter: Any, path: Path) -> Any:
        if isinstance(value, tuple) and not parameter.is_constexpr:
            items = (type_of(item, parameter, (*path, at)) for at, item in enumerate(value))
            return like(value, items)
        kind, known = _class_of(value, parameter)
        if kind == "constexpr" or known == "1":
            constants[path] = value
            return "constexpr"
        is_multiple = str(known).endswith("n") and int(known[:-1]) % _ALIGNMENT == 0
        alignments[path] = "D" * (is_multiple or known == "D")
        return parameter.annotation if dtype_from_name(parameter.annotation) else kind

    types = {each.name: type_of(named[each.name], each, (each.num,)) for each in function.params}
    return types, constants, alignments


def compute_cache_key(kernel_key_cache: Any, specialization: list[Any], options: Any) -> str:
    def describe(value: Any) -> Any:
        if isinstance(value, (tuple, list)):
            return [describe(item) for item in value]
        return getattr(value, "cache_key", value)

    return f"{describe(specialization)}{options}"
