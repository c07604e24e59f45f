"""Which tensor a launch on a view is an operation on, as autograd sees it.

A kernel may reach all of a view's base, so that is the tensor which gets its gradient. But a view
can have a gradient of its own making, as when an `autograd.Function` returns its argument. Such a
view is its own *root*.
"""

from __future__ import annotations

import torch
from torch.autograd.function import BackwardCFunction

from tilewright.gradients.torch_launch import base_of

_Origin = torch._C._autograd.CreationMeta


def _leads_plainly_to_base(view: torch.Tensor) -> bool:
    try:
        node = view.grad_fn
    except RuntimeError:
        return True  # One of several pieces of a tensor that a launch has since written.
    while node is not None and node is not base_of(view).grad_fn and node.next_functions:
        if isinstance(node, BackwardCFunction) or "CppNode" in node.name():
            return False
        node = node.next_functions[0][0]
    return node is not None


def root_of(tensor: torch.Tensor) -> torch.Tensor:
    if tensor._base is None or not tensor.requires_grad:
        return base_of(tensor)
    origin = torch._C._autograd._get_creation_meta(tensor)
    is_piece = origin == _Origin.MULTI_OUTPUT_NODE
    is_plain = _leads_plainly_to_base(tensor) if is_piece else origin == _Origin.DEFAULT
    return tensor._base if is_plain else tensor
