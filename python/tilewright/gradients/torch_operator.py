"""Gives one of PyTorch's custom operators the formula that its function implies."""

from __future__ import annotations

from typing import Any, Callable, Iterator, Sequence

import torch
from torch.utils._pytree import tree_leaves, tree_map

# Stands for a tensor that autograd keeps.
_SAVED = object()


def _replaced(values: Any, replacements: Iterator[Any]) -> Any:
    """`values`, with the next replacement in place of each tensor."""
    return tree_map(lambda x: next(replacements) if torch.is_tensor(x) else x, values)


def _tensors_in(values: Any) -> list[torch.Tensor]:
    return list(filter(torch.is_tensor, tree_leaves(values)))


def _like(tensor: torch.Tensor, gradient: torch.Tensor | None, others: Sequence[Any]) -> Any:
    """An operator's results have the strides that its fake says, and share no memory."""
    if gradient is None:
        return torch.zeros_like(tensor)
    strides = tensor.stride() if tensor.is_contiguous() else None
    is_shared = any(x is not None and torch._C._is_alias_of(x, gradient) for x in others)
    if gradient.stride() == strides and not gradient.storage_offset() and not is_shared:
        return gradient
    return torch.empty_like(tensor).copy_(gradient)


def derive_formula(operator: Any, name: str, fn: Callable[..., Any], schema: str) -> None:
    """The backward is an operator too, so that `torch.compile` need not look into it."""

    def run(seeds: list[Any], wanted: list[bool], *args: Any, **kwargs: Any) -> list[Any]:
        # The compiler's library is large, and many programs never ask for a gradient.
        from tilewright.gradients.torch_replay import gradients_of

        tensors = [each.detach() for each in _tensors_in(args)]

        def call(leaves: list[torch.Tensor]) -> list[Any]:
            varied = iter(leaves)
            chosen = (next(varied) if is_wanted else x for x, is_wanted in zip(tensors, wanted))
            return tree_leaves(fn(*_replaced(args, chosen), **kwargs))

        inputs = [x for x, is_wanted in zip(tensors, wanted) if is_wanted]
        results: list[torch.Tensor] = []
        for tensor, gradient in zip(inputs, gradients_of(call, inputs, seeds)):
            results.append(_like(tensor, gradient, [*seeds, *tensors, *results]))
        return results

    def fake(seeds: list[Any], wanted: list[bool], *args: Any, **kwargs: Any) -> list[Any]:
        return [torch.empty_like(x) for x, is_wanted in zip(_tensors_in(args), wanted) if is_wanted]

    parameters = schema[1 : schema.rindex(") ->")]
    derived = torch.library.custom_op(
        f"{name}_derived_backward",
        run,
        mutates_args=(),
        schema=f"(Tensor?[] _seeds, bool[] _wanted, {parameters}) -> Tensor[]",
    )
    derived.register_fake(fake)

    def setup_context(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        tensors = _tensors_in(inputs)
        ctx.save_for_backward(*tensors)
        ctx.wanted = [each.requires_grad for each in tensors]
        ctx.keywords = keyword_only_inputs or {}
        ctx.inputs = _replaced(inputs, iter([_SAVED] * len(tensors)))

    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        saved = iter(ctx.saved_tensors)
        args = tree_map(lambda x: next(saved) if x is _SAVED else x, ctx.inputs)
        floats = [
            x if x is not None and x.is_floating_point() else None for x in tree_leaves(seeds)
        ]
        gradients = iter(derived(floats, ctx.wanted, *args, **ctx.keywords))
        flat = (next(gradients) if is_wanted else None for is_wanted in ctx.wanted)
        return tuple(
            tree_map(lambda x: next(flat) if x is _SAVED else None, each)
            if any(x is _SAVED for x in tree_leaves(each))
            else None
            for each in ctx.inputs
        )

    operator.register_autograd(backward, setup_context=setup_context)
