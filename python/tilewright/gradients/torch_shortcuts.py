"""Gradients without autograd, for a function that only allocates, takes views and launches once.

A replay takes the host longer than most kernels take the GPU, so the backward that it finds is kept
and used again. The function may depend on Python's state. It therefore still runs each time, with
its launch left out, to show that it would make the same one.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Hashable, Sequence

import torch

from tilewright.gradients.kernels import arguments_of, array_of
from tilewright.gradients.torch_calls import Call
from tilewright.gradients.torch_replay import gradients_of
from tilewright.gradients.torch_saved import Saved
from tilewright.gradients.torch_step import Step
from tilewright.gradients.torch_views import root_of
from tilewright.runtime import launches
from tilewright.runtime.launches import Launch

_MOST_KEPT = 256

Tensors = Sequence[torch.Tensor]
Gradients = Sequence["torch.Tensor | None"]
Function = Callable[[Tensors], Sequence[Any]]


class _Computes(BaseException):
    """Ends a run before it reads what the launch has not written, past any `except Exception`."""


class _ComputingNothing(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call.of(func, args, kwargs)
        if not call.computes_nothing:
            raise _Computes
        return call.run()


def _outline_of(launch: Launch, inputs: Tensors, results: Sequence[Any]) -> Any:
    """Equal for runs that differ only in where their storages lie, and in what those hold."""
    numbers: dict[int, int] = {}

    def place_of(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return None
        storage = x.untyped_storage()
        number = numbers.setdefault(storage._cdata, len(numbers))
        return number, storage.nbytes(), x.storage_offset(), x.shape, x.stride(), x.dtype

    places = list(map(place_of, inputs))
    values: list[Any] = list(launch.values)
    for each in launch.tensors:
        values[each.position] = place_of(array_of(each))
    return launch.specialization, launch.grid, values, places, list(map(place_of, results))


def _is_reshaped(view: torch.Tensor, base: torch.Tensor) -> bool:
    is_whole = (view.numel(), view.dtype) == (base.numel(), base.dtype)
    return view is base or (is_whole and view.is_contiguous() and base.is_contiguous())


def _place_of(wanted: Any, among: Sequence[Any]) -> int | None:
    return next((at for at, each in enumerate(among) if each is wanted), None)


class _Shortcut:
    """`sources` has, for each of the step's tensors, the place of the result that it is, if any."""

    def __init__(
        self, step: Step, leaves: Tensors, results: Sequence[Any], sources: Sequence[int | None]
    ) -> None:
        self._outline = _outline_of(step.launch, leaves, results)
        self._has_saved = step.saved is not None
        self._sources = [(at, x.shape) for at, x in zip(sources, step.tensors)]
        self._targets = [_place_of(leaf, step.tensors) for leaf in leaves]
        self._backward = step.backward(
            [at in self._targets for at in range(len(sources))], [x is not None for x in sources]
        )
        # Their memory can hold the gradients.
        self._nothings = {
            each.position: step.tensors[at].new_empty(0)
            for at in step.unneeded
            for each in step.arguments[at]
        }

    @staticmethod
    def of(
        step: Step, leaves: Tensors, results: Sequence[Any], seeds: Gradients
    ) -> _Shortcut | None:
        """None unless autograd's graph leads from the leaves to the results by the launch alone."""
        sources: list[int | None] = [None] * len(step.tensors)
        for number, (result, seed) in enumerate(zip(results, seeds)):
            if seed is None or not result.requires_grad:
                continue
            at = _place_of(root_of(result), step.tensors)
            if at is None or at not in step.outputs or sources[at] is not None:
                return None
            if not (_is_reshaped(result, step.tensors[at]) and step.follows_leaves(at)):
                return None
            sources[at] = number
        has_seed = any(each is not None for each in sources)
        return _Shortcut(step, leaves, results, sources) if has_seed else None

    def take(
        self, call: Function, inputs: Tensors, seeds: Gradients, saved: Saved
    ) -> Gradients | None:
        """None if the function now does something else."""
        made = self._launch_of(call, inputs, saved)
        if made is None or (made[1] is not None) != self._has_saved:
            return None
        given = [None if at is None else _as_shape(seeds[at], shape) for at, shape in self._sources]
        found = self._backward(given, *made)
        return [None if at is None else found[at] for at in self._targets]

    def _launch_of(
        self, call: Function, inputs: Tensors, saved: Saved
    ) -> tuple[list[Any], torch.Tensor | None] | None:
        """Its arguments, and what it saved."""
        results: list[Any] = []
        nodes = torch.autograd._get_sequence_nr()
        try:
            with _ComputingNothing():
                made = launches.record(lambda: results.extend(call(inputs)))
        except _Computes:
            return None
        # An `autograd.Function` may compute nothing and still change the gradient. It is the only
        # thing that makes a node of the graph from detached inputs.
        if torch.autograd._get_sequence_nr() != nodes:
            return None
        if len(made) != 1 or _outline_of(made[0], inputs, results) != self._outline:
            return None
        arguments = arguments_of(made[0])
        # The inputs are detached, so this is a parameter that the function captures.
        if any(getattr(each, "requires_grad", False) for each in arguments):
            return None
        arguments = [self._nothings.get(at, each) for at, each in enumerate(arguments)]
        return arguments, saved.of(made[0])


def _as_shape(seed: Any, shape: torch.Size) -> torch.Tensor:
    return seed if seed.shape == shape else seed.reshape(shape)


class Shortcuts:
    """The gradients of one operator's `function`."""

    def __init__(self, function: Any) -> None:
        self._function = function

        @functools.lru_cache(_MOST_KEPT)
        def slot_for(key: Hashable) -> list[_Shortcut | None]:
            return [None]

        self._slot_for = slot_for

    def gradients_of(
        self, call: Function, inputs: Tensors, seeds: Gradients, saved: Saved, constants: Hashable
    ) -> Gradients:
        """As the replay's. `constants` has all else that the operator was given, but tensors."""
        layouts = tuple((x.shape, x.stride(), x.dtype, x.device) for x in inputs)
        has_saved = bool(saved.entries)
        slot = self._slot_for((constants, layouts, tuple(x is None for x in seeds), has_saved))
        shortcut = slot[0]
        if shortcut and (found := shortcut.take(call, inputs, seeds, saved)) is not None:
            return found

        def learn(step: Step, leaves: Tensors, results: Sequence[Any]) -> None:
            slot[0] = _Shortcut.of(step, leaves, results, seeds)

        slot[0] = None
        return gradients_of(call, inputs, seeds, saved, self._function, learn)
