"""The gradients of a function that mixes launches and PyTorch's operations.

The function runs again under autograd, to which each launch is an operation that changes its
outputs in place. A launch is made only once something may read them, so the last one is not.
"""

from __future__ import annotations

import contextlib
import functools
import random
import sys
from typing import Any, Callable, Iterator, Sequence

import torch

from tilewright import _runtime
from tilewright.gradients import kernels
from tilewright.gradients.backward import Array, refusal
from tilewright.gradients.torch_launch import LaunchBackward, overlaps_itself, span_of, tensor_of
from tilewright.runtime.launches import Launch, TensorArgument

_READ_NO_ELEMENT = [
    "__get__",
    "__len__",
    "dim",
    "element_size",
    "is_contiguous",
    "numel",
    "permute",
    "size",
    "squeeze",
    "stride",
    "transpose",
    "unsqueeze",
    "view",
    "view_as",
]
_LEAVE_AUTOGRAD = ("item", "tolist", "__float__")
_AUTOGRAD_KEYS = ("AutogradFunctionality", "ADInplaceOrView")


class _Step:
    """A launch, with the tensors that its arguments are views of."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        groups: dict[int, tuple[torch.Tensor, list[TensorArgument]]] = {}
        for each in launch.tensors:
            if each.is_read or each.is_written:
                tensor = tensor_of(launch, each)
                base = tensor if tensor._base is None else tensor._base
                groups.setdefault(id(base), (base, []))[1].append(each)
        self.arguments = [arguments for _, arguments in groups.values()]
        self.is_written = [any(each.is_written for each in group) for group in self.arguments]
        # Autograd knows how elements that share an address share its gradient.
        self.tensors = [
            base.as_strided((span_of(base),), (1,)) if overlaps_itself(base) else base
            for base, _ in groups.values()
        ]
        self.outputs = [
            at for at, x in enumerate(self.tensors) if self.is_written[at] and x.is_floating_point()
        ]

    def note(self) -> None:
        """Tells autograd of the launch."""
        launch = self.launch
        if launch.reads_elsewhere or launch.writes_elsewhere:
            # No argument shows whether such an access is to a tensor that has a gradient.
            self._versions = [each._version for each in self.tensors]
            count = len(self.tensors)
            self.backward([False] * count, [at in self.outputs for at in range(count)])
        for tensor, is_written in zip(self.tensors, self.is_written):
            if is_written:
                torch.autograd.graph.increment_version(tensor)
        if self.outputs and any(each.requires_grad for each in self.tensors):
            _Launched.apply(self, *self.tensors)
        self._versions = [each._version for each in self.tensors]

    def backward(self, are_varied: Sequence[bool], have_seeds: Sequence[bool]) -> LaunchBackward:
        now = zip(self.tensors, self._versions, self.arguments)
        stale = [each for x, version, group in now if x._version != version for each in group]
        described = list(map(Array, self.arguments, are_varied, have_seeds))
        return LaunchBackward(self.launch, self.tensors, described, stale)


class _Launched(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, step: _Step, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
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
        return (None, *backward(seeds))


@functools.lru_cache(maxsize=None)
def _draws_random_numbers(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None) if not name.startswith("__") else None
    overloads = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else ()
    return any(torch.Tag.nondeterministic_seeded in getattr(packet, x).tags for x in overloads)


def _state_of_generators() -> Any:
    numpy = sys.modules.get("numpy.random")
    return random.getstate(), numpy and (numpy.get_state()[2], numpy.get_state()[1][0])


class _Replay(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[_Step] = []
        self._pending: list[Launch] = []

    def on_launch(self, *fields: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._catch_up()
            self.steps.append(_Step(Launch(*fields)))
            self.steps[-1].note()
            self._pending.append(self.steps[-1].launch)

    def _catch_up(self) -> None:
        while self._pending:
            _runtime.with_launches(functools.partial(kernels.repeat, self._pending.pop()))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if _draws_random_numbers(name):
            raise _not_repeatable()
        reinterprets = name == "view" and any(
            isinstance(each, torch.dtype) and each != args[0].dtype
            for each in (*args, *kwargs.values())
        )
        if (reinterprets or name in _LEAVE_AUTOGRAD) and args[0].requires_grad:
            raise refusal(None, f"`{name}` loses a tensor's gradient. To mean that, `detach` first")
        if name not in _READ_NO_ELEMENT and not (name == "reshape" and args[0].is_contiguous()):
            self._catch_up()
        # Another operator has a gradient of its own.
        return _runtime.with_launches(lambda: func(*args, **kwargs))


def _not_repeatable() -> Exception:
    return refusal(
        None,
        "the function draws random numbers, which would differ when it runs again. Pass it the "
        "seed as an argument",
    )


@contextlib.contextmanager
def _with_autograd() -> Iterator[None]:
    """An operator's body runs below autograd."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        for key in _AUTOGRAD_KEYS:
            guard = torch._C._SetExcludeDispatchKeyGuard(getattr(torch._C.DispatchKey, key), False)
            stack.enter_context(guard)
        stack.enter_context(torch.enable_grad())
        yield


def _check_leaves(results: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> None:
    pending, seen = [each.grad_fn for each in results], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += (before for before, _ in node.next_functions)
            if hasattr(node, "variable") and not any(node.variable is each for each in inputs):
                raise refusal(None, "a tensor that wants one is no argument of the operator")


def _check_aliases(results: Sequence[torch.Tensor], steps: Sequence[_Step]) -> None:
    def storage_of(tensor: torch.Tensor) -> int:
        return tensor.untyped_storage()._cdata

    for step in steps:
        for output in (step.tensors[at] for at in step.outputs):
            others = [*results, *(tensor for each in steps for tensor in each.tensors)]
            if output.requires_grad and any(
                storage_of(each) == storage_of(output) and not each.requires_grad for each in others
            ):
                raise refusal(step.launch, "its output is also used through `detach` or `data`")


def gradients_of(
    call: Callable[[list[torch.Tensor]], Sequence[Any]],
    inputs: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor | None],
) -> Sequence[torch.Tensor | None]:
    """`call` takes stand-ins for `inputs`, and gives a result for each seed."""
    with _with_autograd():
        leaves = [each.detach().requires_grad_() for each in inputs]
        replay, generators = _Replay(), _state_of_generators()
        try:
            with replay:
                results = _runtime.intercept(lambda: call(leaves), replay.on_launch, True)
            if _state_of_generators() != generators:
                raise _not_repeatable()
            pairs = [(y, seed) for y, seed in zip(results, seeds) if seed is not None]
            _check_aliases([y for y, _ in pairs], replay.steps)
            outputs = [y for y, _ in pairs if y.requires_grad]
            _check_leaves(outputs, leaves)
            if not outputs:
                return [None] * len(leaves)
            given = [seed for y, seed in pairs if y.requires_grad]
            return torch.autograd.grad(outputs, leaves, given, allow_unused=True)
        finally:
            # An output holds its step through autograd's graph, where the collector cannot see it.
            for step in replay.steps:
                vars(step).clear()
