"""PyTorch without the arithmetic, so that inputs of real sizes cost neither time nor memory."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# Tables of lengths and indices are no larger, and later shapes depend on what they hold.
MOST_COMPUTED_ELEMENTS = 2**20
# A view that does not declare itself one, and `item()`.
_NEED_MEMORY = torch.ops.aten._unsafe_view.default, torch.ops.aten._local_scalar_dense.default


def _is_large(values: Any) -> bool:
    tensors = filter(torch.is_tensor, tree_leaves(values))
    return any(tensor.numel() > MOST_COMPUTED_ELEMENTS for tensor in tensors)


def _on(device: str) -> Callable[[Any], Any]:
    return lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)


class Unfilled(TorchDispatchMode):
    """An operation on large tensors only allocates its results, whose pages are never touched.

    Meta tensors would not do: a launch looks at addresses, for alignment and for overlaps.
    """

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view or func in _NEED_MEMORY or torch.Tag.dynamic_output_shape in func.tags:
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return args[0] if _is_large(args) else func(*args, **kwargs)
        shapes, options = tree_map_only(torch.Tensor, _on("meta"), (args, kwargs))
        if "device" in options:
            options["device"] = "meta"
        results = func(*shapes, **options)
        if _is_large((args, results)):
            return tree_map_only(torch.Tensor, _on("cpu"), results)
        return func(*args, **kwargs)
