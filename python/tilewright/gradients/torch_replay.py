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
from torch.utils._pytree import tree_leaves

from tilewright import _runtime
from tilewright.gradients import kernels
from tilewright.gradients.backward import Array, refusal
from tilewright.gradients.torch_launch import (
    LaunchBackward,
    base_of,
    overlaps_itself,
    require_own_type,
    span_of,
    tensor_of,
)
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
_DETACH = (torch.detach, torch.Tensor.detach, torch.Tensor.data.__get__)
_AUTOGRAD_KEYS = ("AutogradFunctionality", "ADInplaceOrView")


def _storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _as_memory(base: torch.Tensor) -> torch.Tensor:
    """Real numbers, each at an address of its own. Autograd knows how `base` shares them."""
    real = torch.view_as_real(base) if base.is_complex() else base
    return real.as_strided((span_of(real),), (1,)) if overlaps_itself(real) else real


class _Step:
    """A launch, with the tensors that its arguments are views of."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        groups: dict[int, tuple[torch.Tensor, list[TensorArgument]]] = {}
        for each in launch.tensors:
            if each.is_read or each.is_written:
                base = base_of(tensor_of(launch, each))
                groups.setdefault(id(base), (base, []))[1].append(each)
        self.bases = [base for base, _ in groups.values()]
        self.arguments = [arguments for _, arguments in groups.values()]
        self.tensors = list(map(_as_memory, self.bases))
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
        if any(each.requires_grad for each in self.tensors):
            for at in self.written:
                require_own_type(launch, self.tensors[at], self.arguments[at])
            if self.outputs:
                _Launched.apply(self, *self.tensors)
        self._versions = list(map(_version_of, self.tensors))

    def backward(self, are_varied: Sequence[bool], have_seeds: Sequence[bool]) -> LaunchBackward:
        now = zip(self.tensors, self._versions, self.arguments)
        stale = [each for x, version, group in now if _version_of(x) != version for each in group]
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


def _state_of_generators() -> Any:
    numpy, gpus = sys.modules.get("numpy.random"), torch.cuda.default_generators
    # While a graph is captured, its generator cannot be asked.
    has_gpu = gpus and not torch.cuda.is_current_stream_capturing()
    return (
        random.getstate(),
        numpy and (numpy.get_state()[2], numpy.get_state()[1][0]),
        torch.get_rng_state().tolist(),
        has_gpu and gpus[torch.cuda.current_device()].get_offset(),
    )


def _has_its_own_formula() -> bool:
    """Whether this is the forward of an `autograd.Function`, which turns off both kinds of mode."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


class _Replay(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._steps: list[_Step] = []
        self._pending: list[Launch] = []
        # By their storages, the tensors to which a launch gave a gradient.
        self._outputs: dict[int, torch.Tensor] = {}
        # Their aliases that are meant to have none.
        self._detached: list[torch.Tensor] = []

    def on_launch(self, *fields: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._catch_up()
            step = _Step(Launch(*fields))
            self._steps.append(step)
            self._pending.append(step.launch)
            self._count_writes(step)
            if _has_its_own_formula():
                # That formula may need what the launch writes.
                self._catch_up()
                return
            if step.outputs and not torch.is_grad_enabled():
                raise refusal(step.launch, "it is launched under `no_grad`. To mean that, `detach`")
            for at, base in enumerate(step.bases):
                self.check_alias(base, is_written=at in step.written)
            step.note()
            for base in (step.bases[at] for at in step.outputs):
                if base.requires_grad:
                    self._outputs[_storage_of(base)] = base

    def _count_writes(self, step: _Step) -> None:
        """Also in the aliases that earlier launches read, which may have versions of their own."""
        storages = {_storage_of(step.bases[at]) for at in step.written}
        for base in (base for each in self._steps for base in each.bases):
            if _storage_of(base) in storages and not base.is_inference():
                torch.autograd.graph.increment_version(base)

    def check_alias(self, tensor: torch.Tensor, is_written: bool = False) -> None:
        """Autograd follows only views."""
        if not self._outputs or tensor.layout != torch.strided:
            return
        base = base_of(tensor)
        allowed = [
            self._outputs.get(_storage_of(base), base),
            *(() if is_written else self._detached),
        ]
        if not any(base is each for each in allowed):
            raise refusal(
                None, "a launch's output is also used through `detach`, `data` or another type"
            )

    def _catch_up(self) -> None:
        while self._pending:
            _runtime.with_launches(functools.partial(kernels.repeat, self._pending.pop()))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        operands = tree_leaves((args, kwargs))
        if any(isinstance(each, torch.Generator) for each in operands):
            raise _not_repeatable()
        reinterprets = name == "view" and any(
            isinstance(each, torch.dtype) and each != args[0].dtype for each in operands
        )
        is_followed = torch.is_grad_enabled()
        if is_followed and (reinterprets or name in _LEAVE_AUTOGRAD) and args[0].requires_grad:
            raise refusal(None, f"`{name}` loses a tensor's gradient. To mean that, `detach` first")
        if name not in _READ_NO_ELEMENT and not (name == "reshape" and args[0].is_contiguous()):
            self._catch_up()
            for tensor in filter(torch.is_tensor, operands if is_followed else ()):
                self.check_alias(tensor)
        # Another operator has a gradient of its own.
        result = _runtime.with_launches(lambda: func(*args, **kwargs))
        if func in _DETACH and args[0].requires_grad:
            self._detached.append(result)
        return result

    def release(self) -> None:
        # One that the function keeps, as a workspace, must not lead the next run into this graph.
        for base in self._outputs.values():
            base.detach_()
        # An output holds its step through autograd's graph, where the collector cannot see it.
        for step in self._steps:
            vars(step).clear()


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
            for result, _ in pairs:
                replay.check_alias(result)
            outputs = [y for y, _ in pairs if y.requires_grad]
            _check_leaves(outputs, leaves)
            if not outputs:
                return [None] * len(leaves)
            given = [seed for y, seed in pairs if y.requires_grad]
            return torch.autograd.grad(outputs, leaves, given, allow_unused=True)
        finally:
            replay.release()
