"""Gives one of PyTorch's custom operators the formula that its function implies."""

from __future__ import annotations

import contextlib
import functools
import warnings
from contextvars import ContextVar
from typing import Any, Callable, Iterator, Sequence

import torch
from torch.autograd import forward_ad

from tilewright.gradients.torch_saved import Saved, can_save_from

# Stands for a tensor that autograd keeps.
_SAVED = object()
_is_replaying = ContextVar("is_replaying", default=False)
_being_saved: ContextVar[Saved | None] = ContextVar("being_saved", default=None)


def _leaves_of(values: Sequence[Any]) -> list[Any]:
    """A schema nests lists one deep at most, and PyTorch's trees are slow."""
    return [x for each in values for x in (each if isinstance(each, (list, tuple)) else [each])]


def _mapped(change: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    return [list(map(change, x)) if isinstance(x, (list, tuple)) else change(x) for x in values]


def _replaced(values: Sequence[Any], replacements: Iterator[Any]) -> list[Any]:
    """`values`, with the next replacement in place of each tensor."""
    return _mapped(lambda x: next(replacements) if isinstance(x, torch.Tensor) else x, values)


def _tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    return [x for x in _leaves_of(values) if isinstance(x, torch.Tensor)]


def _constants_in(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(_SAVED if isinstance(x, torch.Tensor) else x for x in _leaves_of(values))


def _like(tensor: torch.Tensor, gradient: torch.Tensor | None, others: Sequence[Any]) -> Any:
    """An operator's results have the strides that its fake says, and share no memory."""
    if gradient is None:
        return torch.zeros_like(tensor)
    strides = tensor.stride() if tensor.is_contiguous() else None
    is_shared = any(x is not None and torch._C._is_alias_of(x, gradient) for x in others)
    if gradient.stride() == strides and not gradient.storage_offset() and not is_shared:
        return gradient
    return torch.empty_like(tensor).copy_(gradient)


def _autocast_of(tensor: torch.Tensor) -> torch.dtype | None:
    kind = tensor.device.type
    is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_on else None


def _autocasting(tensor: torch.Tensor, dtype: torch.dtype | None) -> Any:
    if dtype is None and _autocast_of(tensor) is None:
        return contextlib.nullcontext()
    return torch.autocast(tensor.device.type, dtype, dtype is not None, cache_enabled=False)


def is_seen_through(operator: Any) -> bool:
    """One that writes an argument has no formula, so its launches count as its caller's."""
    return _is_replaying.get() and operator._opoverload._schema.is_mutable


def check_call(name: str, operator: Any, values: Sequence[Any]) -> None:
    """Objects where PyTorch would drop a derivative without a word."""
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(each).tangent is not None for each in _tensors_in(values)
    ):
        raise NotImplementedError(f"{name} has no forward-mode derivative")
    if not torch.is_grad_enabled():
        return
    # Only a warning, as the caller may never ask for a gradient.
    if operator._opoverload._schema.is_mutable and _wants_gradient(values):
        warnings.warn(
            f"{name} writes an argument, so no gradient passes through it. Call it from an "
            "operator that returns a new tensor, or under torch.no_grad().",
            stacklevel=2,
        )
    for items in (value for value in values if isinstance(value, (list, tuple))):
        if any(each is None for each in items) and _wants_gradient(items):
            warnings.warn(
                f"{name} is given a list with None in it, whose tensors PyTorch gives no gradient.",
                stacklevel=2,
            )


def _wants_gradient(values: Sequence[Any]) -> bool:
    return any(
        _wants_gradient(x) if isinstance(x, (list, tuple)) else getattr(x, "requires_grad", False)
        for x in values
    )


def call_saving(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls an operator with a derived formula, for which its launches may then save something."""
    tensors = _tensors_in([*args, *kwargs.values()]) if torch.is_grad_enabled() else []
    if not (tensors and _wants_gradient(tensors) and can_save_from(tensors)):
        return operator(*args, **kwargs)
    saved = Saved(tensors)
    token = _being_saved.set(saved)
    try:
        return saved.during(lambda: operator(*args, **kwargs))
    finally:
        _being_saved.reset(token)


def _entries_for(tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    """What the call with these inputs, which is just returning, has saved."""
    saved = _being_saved.get()
    is_own = saved is not None and list(map(id, saved.inputs)) == list(map(id, tensors))
    return saved.entries if saved and is_own else {}


def derive_formula(operator: Any, name: str, fn: Callable[..., Any], schema: str) -> None:
    """The backward is an operator too, so that `torch.compile` need not look into it."""

    @functools.lru_cache(maxsize=None)
    def shortcuts() -> Any:
        # The compiler's library is large, and many programs never ask for a gradient.
        from tilewright.gradients.torch_shortcuts import Shortcuts

        return Shortcuts(fn)

    def run(
        seeds: Any, wanted: list[bool], cast: Any, keys: str, kept: Any, /, *args: Any,
        **kwargs: Any,
    ) -> list[Any]:  # fmt: skip
        tensors = [each.detach() for each in _tensors_in(args)]

        def call(leaves: Sequence[torch.Tensor]) -> list[Any]:
            varied = iter(leaves)
            chosen = (next(varied) if is_wanted else x for x, is_wanted in zip(tensors, wanted))
            token = _is_replaying.set(True)
            try:
                with _autocasting(tensors[0], cast):
                    results = fn(*_replaced(args, chosen), **kwargs)
                return _leaves_of(results if isinstance(results, tuple) else [results])
            finally:
                _is_replaying.reset(token)

        inputs = [x for x, is_wanted in zip(tensors, wanted) if is_wanted]
        results: list[torch.Tensor] = []
        constants = tuple(kwargs), _constants_in([wanted, cast, *args, *kwargs.values()])
        saved = Saved(tensors, zip(keys.splitlines(), kept))
        found = shortcuts().gradients_of(call, inputs, seeds, saved, constants)
        for tensor, gradient in zip(inputs, found):
            results.append(_like(tensor, gradient, [*seeds, *tensors, *results]))
        return results

    def fake(
        seeds: Any, wanted: list[bool], cast: Any, keys: str, kept: Any, /, *args: Any,
        **kwargs: Any,
    ) -> list[Any]:  # fmt: skip
        return [torch.empty_like(x) for x, is_wanted in zip(_tensors_in(args), wanted) if is_wanted]

    own = "Tensor?[] _seeds, bool[] _wanted, ScalarType? _cast, str _keys, Tensor[] _kept"
    parameters = schema[1 : schema.rindex(") ->")]
    derived = torch.library.custom_op(
        f"{name}_derived_backward",
        run,
        mutates_args=(),
        schema=f"({own}, {parameters}) -> Tensor[]",
    )
    derived.register_fake(fake)

    def setup_context(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        tensors = _tensors_in(inputs)
        ctx.save_for_backward(*tensors)
        ctx.wanted = [each.requires_grad for each in tensors]
        ctx.autocast = _autocast_of(tensors[0])
        entries = _entries_for(tensors)
        ctx.keys, ctx.kept = "\n".join(entries), list(entries.values())
        ctx.set_materialize_grads(False)
        ctx.keywords = keyword_only_inputs or {}
        ctx.inputs = _replaced(inputs, iter([_SAVED] * len(tensors)))

    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        saved = iter(ctx.saved_tensors)
        args = _mapped(lambda x: next(saved) if x is _SAVED else x, ctx.inputs)
        own = _leaves_of(seeds), ctx.wanted, ctx.autocast, ctx.keys, ctx.kept
        gradients = iter(derived(*own, *args, **ctx.keywords))
        flat = (next(gradients) if is_wanted else None for is_wanted in ctx.wanted)
        found = _mapped(lambda x: next(flat) if x is _SAVED else None, ctx.inputs)
        # PyTorch wants a list only for a list of tensors, which an empty one may be.
        return tuple(
            gradient if need == [] or any(x is _SAVED for x in _leaves_of([given])) else None
            for gradient, given, need in zip(found, ctx.inputs, ctx.needs_input_grad)
        )

    operator.register_autograd(backward, setup_context=setup_context)
