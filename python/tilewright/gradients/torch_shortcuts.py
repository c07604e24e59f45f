"""Gradients without autograd, for a function that only allocates, takes views and launches once.

A replay takes the host longer than most kernels take the GPU, so the backward that it finds is kept
and used again. The function may depend on Python's state, so a later call must have the same
outline. An eager forward notes its own. Otherwise the function runs again, without its launch.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any, Callable, Hashable, Sequence

import torch

from tilewright.gradients.kernels import arguments_of
from tilewright.gradients.torch_outline import Outline, Position, Watch, positions_of
from tilewright.gradients.torch_replay import gradients_of
from tilewright.gradients.torch_saved import Saved
from tilewright.gradients.torch_step import Step
from tilewright.gradients.torch_views import root_of
from tilewright.runtime import launches

_MOST_KEPT = 256

Tensors = Sequence[torch.Tensor]
Gradients = Sequence["torch.Tensor | None"]
Function = Callable[[Tensors], Sequence[Any]]


class _Computes(BaseException):
    """Ends a run before it reads what the launch has not written, past any `except Exception`."""


def _stop() -> None:
    raise _Computes


def _is_reshaped(view: torch.Tensor, base: torch.Tensor) -> bool:
    is_whole = (view.numel(), view.dtype) == (base.numel(), base.dtype)
    return view is base or (is_whole and view.is_contiguous() and base.is_contiguous())


def _place_of(wanted: Any, among: Sequence[Any]) -> int | None:
    return next((at for at, each in enumerate(among) if each is wanted), None)


def _sources_of(step: Step, results: Sequence[Any], seeds: Gradients) -> list[int | None] | None:
    """For each of the step's tensors, the place of the result that it is, if any.

    None unless autograd's graph leads from the leaves to the results by the launch alone.
    """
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
    return sources if any(each is not None for each in sources) else None


class _Shortcut:
    def __init__(
        self, step: Step, leaves: Tensors, outline: Outline, sources: Sequence[int | None]
    ) -> None:
        self.outline, self._has_saved = outline, step.saved is not None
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
        numbers = (None if torch.is_tensor(x) else x for x in arguments_of(step.launch))
        self._constants = [self._nothings.get(at, x) for at, x in enumerate(numbers)]
        # For each other argument, an input in whose storage it lies, and where.
        self._views: list[tuple[int, Any, Position]] = [
            (at, outline.input_under(outline.arguments[at]), outline.arguments[at])
            for at, constant in enumerate(self._constants)
            if constant is None
        ]

    @property
    def needs_only_inputs(self) -> bool:
        return all(number is not None for _, number, _ in self._views)

    def take_from(self, inputs: Tensors, seeds: Gradients, kept: Any) -> Gradients | None:
        """After a forward with this outline. None if the inputs have since been laid out anew."""
        positions = positions_of(inputs)
        if positions != self.outline.inputs:
            return None
        arguments = list(self._constants)
        for at, number, own in self._views:
            arguments[at] = _view_at(own, inputs[number], positions[number])
        return self._run(seeds, arguments, kept)

    def take(
        self, call: Function, varied: Tensors, seeds: Gradients, saved: Saved
    ) -> Gradients | None:
        """None if the function now does something else."""
        results: list[Any] = []
        try:
            with Watch(_stop) as watch:
                made = launches.record(lambda: results.extend(call(varied)))
        except _Computes:
            return None
        if not watch.saw_nothing or len(made) != 1:
            return None
        if Outline.of(made[0], saved.inputs, results) != self.outline:
            return None
        arguments, kept = arguments_of(made[0]), saved.of(made[0])
        # The inputs are detached, so this is a parameter that the function captures.
        if any(getattr(each, "requires_grad", False) for each in arguments):
            return None
        arguments = [self._nothings.get(at, each) for at, each in enumerate(arguments)]
        # Nothing else holds the outputs.
        del made[:], results[:]
        return self._run(seeds, arguments, kept)

    def _run(self, seeds: Gradients, arguments: list[Any], kept: Any) -> Gradients | None:
        if (kept is not None) != self._has_saved:
            return None
        given = [None if at is None else _as_shape(seeds[at], shape) for at, shape in self._sources]
        found = self._backward(given, arguments, kept)
        return [None if at is None else found[at] for at in self._targets]


def _view_at(wanted: Position, tensor: torch.Tensor, own: Position | None) -> torch.Tensor:
    is_same = wanted == own
    return tensor if is_same else tensor.as_strided(wanted.shape, wanted.strides, wanted.offset)


def _absent(seeds: Gradients) -> tuple[bool, ...]:
    return tuple(x is None for x in seeds)


def _as_shape(seed: Any, shape: torch.Size) -> torch.Tensor:
    return seed if seed.shape == shape else seed.reshape(shape)


class Shortcuts:
    """The gradients of one operator's `function`.

    `wanted` says which of its tensors are varied, and `constants` has all else that it was given.
    """

    def __init__(self, function: Any) -> None:
        self._function = function
        # Whether a forward's outline could be of any use.
        self.takes_outlines = False

        @functools.lru_cache(_MOST_KEPT)
        def slot_for(*key: Hashable) -> list[_Shortcut | None]:
            return [None]

        self._slot_for = slot_for

    def after(
        self, outline: Outline, inputs: Tensors, wanted: tuple[bool, ...], constants: Hashable,
        seeds: Gradients, kept: Any,
    ) -> Gradients | None:  # fmt: skip
        """None unless a replay had this outline. `kept` is what its launch saved, or None."""
        (shortcut,) = self._slot_for(outline, wanted, constants, _absent(seeds), kept is None)
        return shortcut.take_from(inputs, seeds, kept) if shortcut else None

    def gradients_of(
        self, call: Function, saved: Saved, wanted: tuple[bool, ...], constants: Hashable,
        seeds: Gradients,
    ) -> tuple[Gradients, Outline | None]:  # fmt: skip
        """As the replay's, and the outline of the function's run if it has a shortcut."""
        varied = list(itertools.compress(saved.inputs, wanted))
        layouts = tuple((x.shape, x.stride(), x.dtype, x.device) for x in varied)
        key = wanted, constants, _absent(seeds)
        slot = self._slot_for(layouts, *key, not saved.entries)
        (shortcut,) = slot
        if shortcut and (found := shortcut.take(call, varied, seeds, saved)) is not None:
            return found, shortcut.outline
        shortcut = None

        def learn(step: Step, leaves: Tensors, results: Sequence[Any]) -> None:
            nonlocal shortcut
            outline = Outline.of(step.launch, saved.inputs, results)
            if outline.tells_inputs_apart and (sources := _sources_of(step, results, seeds)):
                shortcut = _Shortcut(step, leaves, outline, sources)
                if shortcut.needs_only_inputs:
                    self._slot_for(outline, *key, step.saved is None)[0] = shortcut
                    self.takes_outlines = True

        found = gradients_of(call, varied, seeds, saved, self._function, learn)
        slot[0] = shortcut
        return found, shortcut and shortcut.outline
