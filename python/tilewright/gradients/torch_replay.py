"""The gradients of a function that mixes launches and PyTorch's operations.

The function runs again under autograd, to which each launch is an operation that changes its
outputs in place. The last launch need not be made if the function only returns what it writes. But
TorchScript and extensions read tensors unseen, so only an earlier run can tell which that is.
"""

from __future__ import annotations

import contextlib
import functools
import random
import sys
from typing import Any, Callable, Iterator, Sequence

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import TensorWeakRef

from tilewright import _runtime
from tilewright.gradients import kernels
from tilewright.gradients.backward import refusal
from tilewright.gradients.torch_calls import Call
from tilewright.gradients.torch_launch import base_of, require_own_type
from tilewright.gradients.torch_saved import Saved
from tilewright.gradients.torch_step import Step
from tilewright.gradients.torch_views import root_of
from tilewright.runtime.launches import Launch

_AUTOGRAD_KEYS = ("AutogradFunctionality", "ADInplaceOrView")
# For each function, how many launches of a run have been seen to be needed.
_needed_launches: dict[Any, int] = {}

# Takes the launch, the stand-ins for the inputs, and the results.
OneLaunchObserver = Callable[[Step, Sequence[torch.Tensor], Sequence[Any]], None]


def _storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _may_have_gradient(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _state_of_generators() -> Any:
    numpy, gpus = sys.modules.get("numpy.random"), torch.cuda.default_generators
    # While a graph is captured, its generator cannot be asked.
    has_gpu = gpus and not torch.cuda.is_current_stream_capturing()
    of_numpy = numpy and numpy.get_state()
    return (
        random.getstate(),
        of_numpy and (of_numpy[2], of_numpy[1][0]),
        torch.get_rng_state().view(torch.int64).tolist(),
        has_gpu and gpus[torch.cuda.current_device()].get_offset(),
    )


def _has_its_own_formula() -> bool:
    """Whether this is the forward of an `autograd.Function`, which turns off both kinds of mode."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


class _Replay(torch.overrides.TorchFunctionMode):
    """Holds back the launch that comes after `needed` others."""

    def __init__(self, needed: int | None, saved: Saved) -> None:
        super().__init__()
        self._held_back, self._saved = needed, saved
        # The launches after which something else has happened.
        self.needed = 0
        self._first_later_node = 0
        self._has_hooks = False
        self._steps: list[Step] = []
        self._pending: list[Launch] = []
        # By their storages, the tensors that a launch made from ones with gradients.
        self._outputs: dict[int, torch.Tensor] = {}
        self._forgotten: list[TensorWeakRef] = []
        # Their aliases that are meant to have none.
        self._detached: list[torch.Tensor] = []
        self._has_lent_memory = False
        self._computes_nothing = True

    def on_launch(self, *fields: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._catch_up()
            launch = Launch(*fields)
            step = Step(launch, self._saved.of(launch))
            self._steps.append(step)
            self._pending.append(step.launch)
            self._count_writes(step)
            if _has_its_own_formula():
                # That formula may need what the launch writes.
                self._catch_up()
                return
            if len(self._steps) - 1 != self._held_back:
                self._launch_pending()
            if step.outputs and not torch.is_grad_enabled():
                raise refusal(step.launch, "it is launched under `no_grad`. To mean that, `detach`")
            for at, base in enumerate(step.bases):
                self._check_alias(base, is_written=at in step.written)
                if _storage_of(base) in self._outputs:
                    require_own_type(step.launch, step.tensors[at].dtype, step.arguments[at])
            step.note()
            if any(base.requires_grad for base in step.bases):
                for at in step.written:
                    self._outputs[_storage_of(step.bases[at])] = step.bases[at]
            self._first_later_node = torch._C._autograd._get_sequence_nr()

    def _count_writes(self, step: Step) -> None:
        """Also in the aliases that earlier launches read, which may have versions of their own."""
        storages = {_storage_of(step.bases[at]) for at in step.written}
        for base in (base for each in self._steps for base in each.bases):
            if _storage_of(base) in storages and not base.is_inference():
                torch.autograd.graph.increment_version(base)

    def _check_alias(self, tensor: torch.Tensor, is_written: bool = False) -> None:
        """Autograd follows only views."""
        if not (self._outputs and _may_have_gradient(tensor) and tensor.layout == torch.strided):
            return
        base = base_of(tensor)
        is_meant = not is_written and any(base is each for each in self._detached)
        if self._outputs.get(_storage_of(base), base) is not base and not is_meant:
            raise refusal(
                None, "a launch's output is also used through `detach`, `data` or another type"
            )

    def _catch_up(self) -> None:
        self.needed = len(self._steps)
        self._launch_pending()

    def _launch_pending(self) -> None:
        while self._pending:
            _runtime.with_launches(functools.partial(kernels.repeat, self._pending.pop()))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call.of(func, args, kwargs)
        self._computes_nothing &= call.computes_nothing
        if call.name == "register_hook":
            self._note_hook(call.args[0])
        if not call.is_view:
            self._catch_up()
            self._check_operation(call)
        # Another operator has a gradient of its own.
        result = _runtime.with_launches(call.run)
        if call.name == "detach" and call.args[0].requires_grad:
            self._detached.append(result)
        return result

    def _note_hook(self, tensor: torch.Tensor) -> None:
        if tensor._base is not None:
            raise refusal(None, "a launch would bypass the hook of a view. `clone` the view first")
        # It may read anything.
        self._has_hooks = True

    def _check_operation(self, call: Call) -> None:
        operands = tree_leaves((call.args, call.kwargs))
        if any(isinstance(each, torch.Generator) for each in operands):
            raise _not_repeatable()
        if not torch.is_grad_enabled():
            return
        tensors = list(filter(torch.is_tensor, operands))
        for tensor in tensors:
            self._check_alias(tensor)
        if not any(each.requires_grad for each in tensors):
            return
        if call.loses_gradient:
            raise refusal(
                None, f"`{call.name}` loses a tensor's gradient. To mean that, `detach` first"
            )
        self._has_lent_memory |= call.name == "data_ptr"

    def check_result(self, result: torch.Tensor) -> None:
        self._check_alias(result)
        node = root_of(result).grad_fn
        if self._has_hooks or (node is not None and node._sequence_nr() >= self._first_later_node):
            self.needed = len(self._steps)
        if self._has_lent_memory and not result.requires_grad:
            raise refusal(None, "a result may come from another library's kernel, by `data_ptr`")

    @property
    def was_misled(self) -> bool:
        """Whether something may have read what the launch that was held back had yet to write."""
        return self._held_back is not None and self._held_back < self.needed

    @property
    def only_step(self) -> Step | None:
        """The launch, if there was one, and all else was allocations and views."""
        return self._steps[0] if len(self._steps) == 1 and self._computes_nothing else None

    def forget_outputs(self) -> None:
        """Their memory can then hold gradients, unless a later launch reads them."""
        self._forgotten += map(TensorWeakRef, self._outputs.values())
        self._outputs.clear()
        self._detached.clear()
        for step in self._steps:
            step.forget_outputs()

    def release(self) -> None:
        # One that the function keeps, as a workspace, must not lead the next run into this graph.
        for base in (*self._outputs.values(), *(each() for each in self._forgotten)):
            if base is not None and base.requires_grad:
                base.detach_()
        for step in self._steps:
            step.release()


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


class _Seeded(torch.autograd.Function):
    """One root for all the results, which gives each its seed and keeps none of them."""

    @staticmethod
    def forward(ctx: Any, seeds: list[torch.Tensor], *results: torch.Tensor) -> torch.Tensor:
        ctx.seeds = seeds
        return results[0].new_empty(())

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[Any, ...]:
        return (None, *ctx.seeds)


def _seeded_results(
    replay: _Replay,
    call: Callable[[], Sequence[Any]],
    leaves: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor | None],
    on_one_launch: OneLaunchObserver | None,
) -> torch.Tensor | None:
    """None if no result has a gradient."""
    generators = _state_of_generators()
    with replay:
        results = _runtime.intercept(call, replay.on_launch, True)
    if _state_of_generators() != generators:
        raise _not_repeatable()
    pairs = [(y, x) for y, x in zip(results, seeds) if x is not None and _may_have_gradient(x)]
    for result, _ in pairs:
        replay.check_result(result)
    outputs = [y for y, _ in pairs if y.requires_grad]
    _check_leaves(outputs, leaves)
    if on_one_launch and (step := replay.only_step) and not replay.was_misled:
        on_one_launch(step, leaves, results)
    given = [seed for y, seed in pairs if y.requires_grad]
    return _Seeded.apply(given, *outputs) if outputs else None


def gradients_of(
    call: Callable[[Sequence[torch.Tensor]], Sequence[Any]],
    inputs: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor | None],
    saved: Saved,
    function: Any = None,
    on_one_launch: OneLaunchObserver | None = None,
) -> Sequence[torch.Tensor | None]:
    """`call` takes stand-ins for `inputs`, and gives a result for each seed.

    Calls that name the same `function` learn from each other which launches they need.
    `on_one_launch` is told if all that the function computes is one launch.
    """
    with _with_autograd():
        leaves = [each.detach().requires_grad_() for each in inputs]
        replay = _Replay(_needed_launches.get(function), saved)
        try:
            root = _seeded_results(replay, lambda: call(leaves), leaves, seeds, on_one_launch)
            if function is not None:
                _needed_launches[function] = max(replay.needed, _needed_launches.get(function, 0))
            if not replay.was_misled:
                if root is None:
                    return [None] * len(leaves)
                replay.forget_outputs()
                return torch.autograd.grad(root, leaves, root.detach(), allow_unused=True)
        finally:
            replay.release()
    return gradients_of(call, inputs, seeds, saved)
