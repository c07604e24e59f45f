"""Gives one of PyTorch's custom operators the formula that its function implies."""

from __future__ import annotations

import contextlib
import itertools
import threading
import warnings
from contextvars import ContextVar
from typing import Any, Callable, Iterable, Iterator, Sequence

import torch
from torch._library.utils import fill_defaults
from torch.autograd import forward_ad

from tilewright.gradients.torch_forward import Forward, leaves_of, results_in, tensors_in
from tilewright.gradients.torch_saved import Saved, can_save_from
from tilewright.runtime.launches import call_untraced

# Stands for a tensor that autograd keeps.
_SAVED = object()
_is_replaying = ContextVar("is_replaying", default=False)


def _mapped(change: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    return [list(map(change, x)) if isinstance(x, (list, tuple)) else change(x) for x in values]


def _replaced(values: Sequence[Any], replacements: Iterator[Any]) -> list[Any]:
    """`values`, with the next replacement in place of each tensor."""
    return _mapped(lambda x: next(replacements) if isinstance(x, torch.Tensor) else x, values)


def _constants_in(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(
        _constants_in(x) if isinstance(x, (list, tuple)) else _SAVED if torch.is_tensor(x) else x
        for x in values
    )


def _stands_for_tensors(value: Any) -> bool:
    return value is _SAVED or (isinstance(value, list) and any(x is _SAVED for x in value))


def _like(tensor: torch.Tensor, gradient: torch.Tensor | None, others: Sequence[Any] = ()) -> Any:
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
        forward_ad.unpack_dual(each).tangent is not None for each in tensors_in(values)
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


def _is_plain_backward(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether nothing would record, trace or transform an operator on these tensors."""
    is_followed = torch.is_grad_enabled() or forward_ad._current_level >= 0
    has_own_elements = all(torch._C._has_storage(x) and not x.is_neg() for x in tensors)
    return not is_followed and has_own_elements and can_save_from(tensors)


class DerivedFormula:
    """The backward is an operator too, so that `torch.compile` need not look into it."""

    def __init__(self, operator: Any, name: str, fn: Callable[..., Any], schema: str) -> None:
        self._operator, self._fn = operator, fn
        self._shortcuts: Any = None
        self._latest = threading.local()
        own = "Tensor?[] _seeds, bool[] _wanted, ScalarType? _cast, str _keys, Tensor[] _kept"
        parameters = schema[1 : schema.rindex(") ->")]
        self._derived = torch.library.custom_op(
            f"{name}_derived_backward",
            self._run,
            mutates_args=(),
            schema=f"({own}, {parameters}) -> Tensor[]",
        )
        self._derived.register_fake(self._fake)
        operator.register_autograd(self._backward, setup_context=self._setup_context)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls the operator, which may then leave something for its backward."""
        tensors = tensors_in([*args, *kwargs.values()]) if torch.is_grad_enabled() else []
        if not (tensors and _wants_gradient(tensors) and can_save_from(tensors)):
            return self._operator(*args, **kwargs)
        forward = Forward(tensors, bool(self._shortcuts and self._shortcuts.takes_outlines))
        return forward.during(lambda: self._operator(*args, **kwargs))

    def _run(
        self, seeds: Any, wanted: list[bool], cast: Any, keys: str, kept: Any, /, *args: Any,
        **kwargs: Any,
    ) -> list[Any]:  # fmt: skip
        # The compiler's library is large, and many programs never ask for a gradient.
        from tilewright.gradients.torch_shortcuts import Shortcuts

        tensors = [each.detach() for each in tensors_in(args)]

        def call(leaves: Sequence[torch.Tensor]) -> list[Any]:
            varied = iter(leaves)
            chosen = (next(varied) if is_wanted else x for x, is_wanted in zip(tensors, wanted))
            token = _is_replaying.set(True)
            try:
                with _autocasting(tensors[0], cast):
                    return results_in(self._fn(*_replaced(args, chosen), **kwargs))
            finally:
                _is_replaying.reset(token)

        self._shortcuts = self._shortcuts or Shortcuts(self._fn)
        # PyTorch fills the defaults in for `_setup_context`, and leaves them out here.
        inputs, keywords = fill_defaults(self._operator._opoverload._schema, args, kwargs)
        constants = _constants_in([cast, *inputs, *keywords.values()])
        saved = Saved(tensors, zip(keys.splitlines(), kept))
        found, self._latest.outline = self._shortcuts.gradients_of(
            call, saved, tuple(wanted), constants, seeds
        )
        results: list[torch.Tensor] = []
        for tensor, gradient in zip(itertools.compress(tensors, wanted), found):
            results.append(_like(tensor, gradient, [*seeds, *tensors, *results]))
        return results

    @staticmethod
    def _fake(
        seeds: Any, wanted: list[bool], cast: Any, keys: str, kept: Any, /, *args: Any,
        **kwargs: Any,
    ) -> list[Any]:  # fmt: skip
        return list(map(torch.empty_like, itertools.compress(tensors_in(args), wanted)))

    @staticmethod
    def _setup_context(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        tensors = tensors_in(inputs)
        ctx.save_for_backward(*tensors)
        ctx.wanted = [each.requires_grad for each in tensors]
        ctx.autocast = _autocast_of(tensors[0])
        forward = Forward.with_inputs(tensors)
        entries, ctx.outline = (forward.saved.entries, forward.outline) if forward else ({}, None)
        ctx.keys, ctx.kept = "\n".join(entries), list(entries.values())
        ctx.set_materialize_grads(False)
        ctx.keywords = keyword_only_inputs or {}
        ctx.inputs = _replaced(inputs, iter([_SAVED] * len(tensors)))

    def _backward(self, ctx: Any, *of_results: Any) -> tuple[Any, ...]:
        tensors, seeds = ctx.saved_tensors, leaves_of(of_results)
        present = [*tensors, *(x for x in seeds if x is not None)]
        if not torch.compiler.is_compiling() and _is_plain_backward(present):
            results = call_untraced(lambda: self._by_outline(ctx, tensors, seeds))
        else:
            results = self._by_operator(ctx, tensors, seeds)
        gradients = iter(results)
        flat = (next(gradients) if is_wanted else None for is_wanted in ctx.wanted)
        found = _mapped(lambda x: next(flat) if x is _SAVED else None, ctx.inputs)
        # PyTorch wants a list only for a list of tensors, which an empty one may be.
        return tuple(
            gradient if need == [] or _stands_for_tensors(given) else None
            for gradient, given, need in zip(found, ctx.inputs, ctx.needs_input_grad)
        )

    def _by_operator(self, ctx: Any, tensors: Any, seeds: list[Any]) -> list[Any]:
        saved = iter(tensors)
        args = _mapped(lambda x: next(saved) if x is _SAVED else x, ctx.inputs)
        seeds = [x.to_dense() if x is not None and x.is_sparse else x for x in seeds]
        own = seeds, ctx.wanted, ctx.autocast, ctx.keys, ctx.kept
        return self._derived(*own, *args, **ctx.keywords)

    def _by_outline(self, ctx: Any, tensors: Any, seeds: list[Any]) -> list[Any]:
        if ctx.outline:
            constants = _constants_in([ctx.autocast, *ctx.inputs, *ctx.keywords.values()])
            kept = ctx.kept[0] if ctx.kept else None
            call = ctx.outline, tensors, tuple(ctx.wanted), constants, seeds, kept
            if found := self._shortcuts.after(*call):
                return list(map(_like, itertools.compress(tensors, ctx.wanted), found))
        self._latest.outline = None
        results = self._by_operator(ctx, tensors, seeds)
        # For a graph that is kept, and whose forward came before any backward.
        ctx.outline = ctx.outline or self._latest.outline
        return results
