"""Which tensor a launch on a view is an operation on, as autograd sees it.

A kernel may reach all of a view's base, so that is the tensor which gets its gradient. But a view
can have a gradient of its own making, as when an `autograd.Function` returns its argument. Such a
view is a *root*: it takes the base's place for itself and for the views that are made of it.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from tilewright.gradients.torch_launch import base_of

_ORDINARY = torch._C._autograd.CreationMeta.DEFAULT


class Roots:
    def __init__(self) -> None:
        # What each view that one of PyTorch's own operations made is a view of.
        self._sources = WeakTensorKeyDictionary()

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor._base is None or not tensor.requires_grad:
            return base_of(tensor)
        if tensor._backward_hooks:
            return tensor
        if tensor in self._sources:
            return self.of(self._sources[tensor])
        return (
            tensor._base if torch._C._autograd._get_creation_meta(tensor) == _ORDINARY else tensor
        )

    def note(self, source: Any, results: Any) -> None:
        """An operation has made `results` under autograd, and `source` was its first argument."""
        if not torch.is_tensor(source):
            return
        for result in filter(torch.is_tensor, tree_leaves(results)):
            if result._base is base_of(source) and result is not source:
                self._sources.setdefault(result, source)
