"""What a call into PyTorch does to its tensors, as far as a gradient is concerned."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

_READ_NO_ELEMENT = {
    "__get__", "__len__", "dim", "element_size", "get_device", "is_contiguous", "is_floating_point",
    "numel", "permute", "size", "squeeze", "stride", "transpose", "unsqueeze", "view", "view_as",
}  # fmt: skip
_COPY_UNLESS_CONTIGUOUS = {"contiguous", "flatten", "reshape"}
_ALLOCATE = {
    "empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "new_zeros", "zeros",
    "zeros_like",
}  # fmt: skip
_LEAVE_AUTOGRAD = {"data", "item", "tolist", "__float__"}
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)


class Call(NamedTuple):
    """As a `TorchFunctionMode` sees it."""

    func: Any
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @staticmethod
    def of(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Call:
        name = "data" if func == torch.Tensor.data.__get__ else getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if not args and "input" in kwargs:
            kwargs = dict(kwargs)
            args = (kwargs.pop("input"),)
        return Call(func, name, args, kwargs)

    def run(self) -> Any:
        return self.func(*self.args, **self.kwargs)

    @property
    def is_view(self) -> bool:
        """Or a question about a tensor's shape."""
        if isinstance(self.func, _OPERATORS):
            return False
        if self.name in _COPY_UNLESS_CONTIGUOUS:
            return "memory_format" not in self.kwargs and self.args[0].is_contiguous()
        return self.name in _READ_NO_ELEMENT and not self._reinterprets

    @property
    def computes_nothing(self) -> bool:
        is_fresh = not isinstance(self.func, _OPERATORS) and "out" not in self.kwargs
        return self.is_view or (is_fresh and self.name in _ALLOCATE)

    @property
    def loses_gradient(self) -> bool:
        return self.name in _LEAVE_AUTOGRAD or self._reinterprets or self._is_opaque_write

    @property
    def _reinterprets(self) -> bool:
        return self.name == "view" and any(
            isinstance(each, torch.dtype) and each != self.args[0].dtype
            for each in (*self.args, *self.kwargs.values())
        )

    @property
    def _is_opaque_write(self) -> bool:
        """Whether it is a custom operator that writes an argument, which can have no formula."""
        is_packet = isinstance(self.func, torch._ops.OpOverloadPacket)
        operator = getattr(self.func, "default", None) if is_packet else self.func
        if not isinstance(operator, torch._ops.OpOverload):
            return False
        return operator.namespace != "aten" and operator._schema.is_mutable
