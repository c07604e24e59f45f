"""A launch as an operation of PyTorch's autograd, which changes its outputs in place."""

from __future__ import annotations

from typing import Any, Sequence

import torch

from tilewright.gradients.shadows import Array
from tilewright.gradients.torch_launch import LaunchBackward, tensor_of
from tilewright.gradients.torch_memory import Place, overlaps_itself, span_of
from tilewright.gradients.torch_views import root_of
from tilewright.runtime.launches import Launch, TensorArgument


def _version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _as_memory(base: torch.Tensor) -> torch.Tensor:
    """Real numbers, each at an address of its own. Autograd knows how `base` shares them."""
    real = torch.view_as_real(base) if base.is_complex() else base
    return real.as_strided((span_of(real),), (1,)) if overlaps_itself(real) else real


class Step:
    """A launch, with the tensors that its arguments are views of, and what its forward `saved`."""

    def __init__(self, launch: Launch, saved: torch.Tensor | None) -> None:
        self.launch, self.saved = launch, saved
        groups: dict[int, tuple[torch.Tensor, list[TensorArgument]]] = {}
        for each in launch.tensors:
            if each.is_read or each.is_written:
                base = root_of(tensor_of(launch, each))
                groups.setdefault(id(base), (base, []))[1].append(each)
        self.bases = [base for base, _ in groups.values()]
        self.arguments = [arguments for _, arguments in groups.values()]
        self.tensors = list(map(_as_memory, self.bases))
        self._places = [
            Place(x, base._base is not None) for x, base in zip(self.tensors, self.bases)
        ]
        self.written = [
            at for at, group in enumerate(self.arguments) if any(x.is_written for x in group)
        ]
        self.outputs = [at for at in self.written if self.tensors[at].is_floating_point()]

    def note(self) -> None:
        """Tells autograd of the launch."""
        launch, count = self.launch, len(self.tensors)
        self._versions = list(map(_version_of, self.tensors))
        if launch.reads_elsewhere or launch.writes_elsewhere:
            # No argument shows whether such an access is to a tensor that has a gradient.
            self.backward([False] * count, [at in self.outputs for at in range(count)])
        if self.outputs and any(each.requires_grad for each in self.tensors):
            _Launched.apply(self, *self.tensors)
        self._versions = list(map(_version_of, self.tensors))

    def follows_leaves(self, output: int) -> bool:
        """Whether the launch is all that autograd has between its leaves and this output."""
        node = self.tensors[output].grad_fn
        return getattr(node, "step", None) is self and all(
            before is None or hasattr(before, "variable") for before, _ in node.next_functions
        )

    @property
    def unneeded(self) -> list[int]:
        """The tensors that the launch only writes, which its backward never touches."""
        # Unless it makes numbers of their addresses.
        if self.launch.has_operation("tile.cast_pointer"):
            return []
        return [at for at, group in enumerate(self.arguments) if not any(x.is_read for x in group)]

    def forget_outputs(self) -> None:
        for at in self.unneeded:
            nothing = self.tensors[at].new_empty(0)
            self.bases[at] = self.tensors[at] = nothing
            for each in self.arguments[at]:
                each.value = nothing

    def release(self) -> None:
        """An output holds its step through autograd's graph, where the collector cannot see it."""
        for each in self.launch.tensors:
            each.value = None
        vars(self).clear()

    def backward(self, are_varied: Sequence[bool], have_seeds: Sequence[bool]) -> LaunchBackward:
        now = zip(self.tensors, self._versions, self.arguments)
        stale = [each for x, version, group in now if _version_of(x) != version for each in group]
        described = list(map(Array, self.arguments, are_varied, have_seeds))
        return LaunchBackward(self.launch, self._places, described, stale, self.saved is not None)


class _Launched(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: Step, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = tuple(tensors[at] for at in step.outputs)
        ctx.step = step
        ctx.mark_dirty(*outputs)
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *of_outputs: torch.Tensor | None) -> tuple[Any, ...]:
        by_position = dict(zip(ctx.step.outputs, of_outputs))
        seeds = [by_position.get(at) for at in range(len(ctx.step.tensors))]
        backward = ctx.step.backward(ctx.needs_input_grad[1:], [x is not None for x in seeds])
        return (None, *backward(seeds, saved=ctx.step.saved))
