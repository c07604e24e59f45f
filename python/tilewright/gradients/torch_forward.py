"""What an operator's eager forward leaves for its derived backward."""

from __future__ import annotations

import functools
from contextvars import ContextVar
from typing import Any, Callable, Sequence

import torch

from tilewright import _runtime
from tilewright.gradients.torch_outline import Outline, Watch
from tilewright.gradients.torch_saved import Saved
from tilewright.runtime.launches import Launch

_current: ContextVar[Forward | None] = ContextVar("forward", default=None)


def leaves_of(values: Sequence[Any]) -> list[Any]:
    """A schema nests lists one deep at most, and PyTorch's trees are slow."""
    return [x for each in values for x in (each if isinstance(each, (list, tuple)) else [each])]


def tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    return [x for x in leaves_of(values) if isinstance(x, torch.Tensor)]


def results_in(returned: Any) -> list[Any]:
    return leaves_of(returned if isinstance(returned, tuple) else [returned])


class Forward:
    """One call with these `inputs`. If it `is_watched`, it may find its `outline`."""

    def __init__(self, inputs: Sequence[torch.Tensor], is_watched: bool) -> None:
        self.saved, self.is_watched = Saved(inputs), is_watched
        self.outline: Outline | None = None

    @staticmethod
    def with_inputs(tensors: Sequence[torch.Tensor]) -> Forward | None:
        """The current one, unless these are another operator's, or copies that PyTorch made."""
        forward = _current.get()
        is_own = forward and list(map(id, forward.saved.inputs)) == list(map(id, tensors))
        return forward if is_own else None

    def during(self, call: Callable[[], Any]) -> Any:
        token = _current.set(self)
        try:
            return self.saved.during(call)
        finally:
            _current.reset(token)

    def watch(self, body: Callable[[], Any]) -> Any:
        made: list[Launch | None] = []

        def on_launch(*fields: Any) -> bool:
            made.append(None if made else Launch(*fields))
            with torch._C.DisableTorchFunction():
                return self.saved.launch_saving(*fields)

        # The body may call another operator with the same tensors.
        self.is_watched = False
        with Watch() as watch:
            returned = _runtime.offer_launches(body, on_launch)
        if watch.saw_nothing and made and (only := made[-1]):
            self.outline = Outline.of(only, self.saved.inputs, results_in(returned))
        return returned


def watchable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """An operator's body. A mode from outside would see only the call of the operator."""

    @functools.wraps(fn)
    def body(*args: Any, **kwargs: Any) -> Any:
        forward = _current.get()
        if forward and forward.is_watched and Forward.with_inputs(tensors_in(args)):
            return forward.watch(lambda: fn(*args, **kwargs))
        return fn(*args, **kwargs)

    return body
