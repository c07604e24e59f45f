"""The backward of the launches that one call of JAX makes."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import jax
import jax.numpy as jnp

from tilewright.gradients.backward import Backward, refusal
from tilewright.gradients.kernels import arguments_of, array_of
from tilewright.gradients.shadows import Array
from tilewright.language import dtypes
from tilewright.runtime.launches import Launch, TensorArgument

# Runs a function that launches. Gives the arrays that it writes, by their places in its arguments.
Apply = Callable[..., "dict[int, Any]"]


def is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def _arguments_by_array(launch: Launch) -> dict[int, list[TensorArgument]]:
    groups: dict[int, list[TensorArgument]] = {}
    for each in launch.tensors:
        groups.setdefault(array_of(each).index, []).append(each)
    return groups


def _written_by(made: Sequence[Launch]) -> set[int]:
    return {array_of(each).index for launch in made for each in launch.tensors if each.is_written}


def _run(apply: Apply, launch: Launch, backward: Backward, values: Any, memories: Any) -> Any:
    """`values` and `memories` hold arrays and their shadows by index. Gives the shadows after."""
    own = {
        name: jax.ShapeDtypeStruct((n or 1,), jnp.dtype(element.codegen_name()))
        for name, (n, element) in backward.buffers.items()
    }
    indices = {each.position: array_of(each).index for each in launch.tensors}
    shadowed = [a.position for shadow in filter(None, backward.shadows) for a in shadow.arguments]

    def launch_backward(memories: Any, values: Any, own: Any) -> None:
        given = enumerate(arguments_of(launch))
        arguments = [values[indices[at]] if at in indices else each for at, each in given]
        backward.run(arguments, {at: memories[indices[at]] for at in shadowed}, own)

    # Calls that make the same launches are then known to be the same.
    launch_backward.kernel = Backward  # type: ignore[attr-defined]
    after = apply(launch_backward, memories, {i: values[i] for i in indices.values()}, own)
    return {index: after.get(at, memories[index]) for at, index in enumerate(sorted(memories))}


def _pull_back(
    apply: Apply, launch: Launch, values: Any, varied: set[int], stale: set[int], gradients: Any
) -> None:
    """Takes `gradients` from after the launch to before it."""
    groups = _arguments_by_array(launch)
    arrays = [Array(group, index in varied, index in gradients) for index, group in groups.items()]
    for index, group in groups.items():
        element = dtypes.dtype_from_name(values[index].dtype.name)
        for each in group if index in varied or index in gradients else ():
            if each.type.element_ty != element:
                raise refusal(launch, f"{each.name!r} takes an array's bits for another type")
    overwritten = [each for index in stale & groups.keys() for each in groups[index]]
    backward = Backward(launch, arrays, overwritten, max(values[index].size for index in groups))
    shadows = {index: shadow for index, shadow in zip(groups, backward.shadows) if shadow}
    memories = {}
    for index, shadow in shadows.items():
        like, start = values[index], shadow.arguments[0].address
        dtype = jnp.float32 if shadow.element == dtypes.float32 else like.dtype
        if shadow.is_seed:
            memories[index] = gradients[index].astype(dtype)
        elif backward.fills(shadow, range(start, start + like.nbytes)):
            memories[index] = jax.ShapeDtypeStruct(like.shape, dtype)
        else:
            memories[index] = jnp.zeros(like.shape, dtype)
    for index, memory in _run(apply, launch, backward, values, memories).items():
        gradient = memory.astype(values[index].dtype)
        if not shadows[index].is_seed and index in gradients:
            gradient += gradients[index]
        gradients[index] = gradient


def pull_back(
    apply: Apply,
    made: Sequence[Launch],
    values: dict[int, Any],
    varied: set[int],
    seeds: dict[int, Any],
) -> dict[int, Any]:
    """The gradients of what the arrays held before the launches. Arrays go by their indices.

    `values` has what they hold afterwards, and `varied` those whose gradients are wanted.
    """
    varied_before = []
    for launch in made:
        varied_before.append(varied)
        if varied & _arguments_by_array(launch).keys():
            varied = varied | {index for index in _written_by([launch]) if is_float(values[index])}
    gradients = dict(seeds)
    for at, launch in reversed(list(enumerate(made))):
        if _written_by([launch]) & gradients.keys():
            _pull_back(apply, launch, values, varied_before[at], _written_by(made[at:]), gradients)
    return gradients
