"""Kernels inside `jax.jit`, through XLA's foreign function interface."""

from __future__ import annotations

import ctypes
import math
import threading
from typing import Any, Callable, Sequence

import jax
import numpy

from tilewright import _runtime
from tilewright.runtime import arrays, launches

__all__ = ["call"]

_TARGET = "tilewright"

if not hasattr(jax, "ffi"):
    raise ImportError(f"tilewright.jax needs JAX 0.5 or later, found {jax.__version__}")


class _Array:
    """What a launch gets in place of a JAX array: a dense, row-major buffer of XLA's."""

    def __init__(self, index: int, like: Any) -> None:
        self.index, self.shape, self.dtype = index, tuple(like.shape), numpy.dtype(like.dtype)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.itemsize = self.dtype.itemsize

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(math.prod(self.shape[at + 1 :]) for at in range(self.ndim))
        return strides if axis is None else strides[axis]


class _Traced(_Array, arrays.MockTensor):
    """While JAX traces, a buffer has no address."""

    was_zeroed = False

    def zero_(self) -> None:
        self.was_zeroed = True


class _Placed(_Array, arrays.WholeBuffer):
    """A buffer on a GPU if there is a stream, and otherwise on the host."""

    def __init__(self, like: _Array, address: int, stream: int | None) -> None:
        super().__init__(like.index, like)
        self._address, self._stream = address, stream
        self.was_zeroed = False
        interface = {"shape": self.shape, "typestr": self.dtype.str, "data": (address, False)}
        if stream is None:
            self.__array_interface__ = {**interface, "version": 3}
        else:
            self.__cuda_array_interface__ = {**interface, "version": 3, "stream": stream or None}

    def moved_to(self, address: int) -> _Placed:
        return _Placed(self, address, self._stream)

    def zero_(self) -> None:
        """For the autotuner's hooks."""
        self.was_zeroed, size = True, self.size * self.itemsize
        if self._stream is None:
            ctypes.memset(self._address, 0, size)
        elif size and not _runtime.is_intercepting():
            device = _runtime.CudaDevice.get(_runtime.CudaDevice.locate(self._address) or 0)
            device.zero(self._address, size, self._stream)


def _buffer_of(tensor: launches.TensorArgument) -> _Array:
    value = tensor.value.base if isinstance(tensor.value, arrays.TensorWrapper) else tensor.value
    if not isinstance(value, _Array):
        raise TypeError(f"argument {tensor.name!r} must be one of the arrays passed to `call`")
    return value


class _Call:
    """A launch with holes for its arrays.

    XLA passes the operands, which are the arrays given, and then the results, which are the arrays
    that the kernel writes and the new ones.
    """

    def __init__(self, launch: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> None:
        self._launch = launch
        leaves, self._tree = jax.tree_util.tree_flatten((args, list(kwargs.values())))
        self._keywords = list(kwargs)
        kinds = (jax.Array, numpy.ndarray, jax.ShapeDtypeStruct)
        self._leaves = [
            _Traced(at, x) if isinstance(x, kinds) else x for at, x in enumerate(leaves)
        ]
        holes = [leaf for leaf in self._leaves if isinstance(leaf, _Traced)]

        made = launches.record(lambda: self._invoke(self._leaves), compiles=False)
        written = {_buffer_of(t).index for each in made for t in each.tensors if t.is_written}
        written |= {hole.index for hole in holes if hole.was_zeroed}
        # JAX drops a call whose results are unused, and merges equal ones, unless it is told this.
        self.has_side_effect = any(
            each.writes_elsewhere or each.has_operation("tile.print") for each in made
        )
        new = {at for at, leaf in enumerate(leaves) if isinstance(leaf, jax.ShapeDtypeStruct)}
        self.operands = [hole for hole in holes if hole.index not in new]
        self.results = [hole for hole in holes if hole.index in written | new]
        # Calls that would make the same launches on the same buffers are the same.
        self.identity = (
            getattr(launch, "kernel", launch),
            tuple((hole.index in new, hole.shape, hole.dtype) for hole in holes),
            tuple((each.specialization, tuple(each.values), each.grid) for each in made),
            tuple(_buffer_of(tensor).index for each in made for tensor in each.tensors),
        )

    def record(self) -> list[launches.Launch]:
        """With one configuration of a tuned kernel, where the constructor saw them all."""
        return launches.record(lambda: self._invoke(self._leaves))

    def _invoke(self, leaves: list[Any]) -> None:
        args, values = jax.tree_util.tree_unflatten(self._tree, leaves)
        self._launch(*args, **dict(zip(self._keywords, values)))

    def run(self, addresses: Sequence[int], stream: int | None) -> list[Any] | None:
        """On a GPU, also gives the launches for the handler to repeat."""
        # An array that is both an operand and a result is one buffer, under its later number.
        buffer_numbers = {hole.index: n for n, hole in enumerate((*self.operands, *self.results))}

        def placed() -> list[Any]:
            return [
                _Placed(leaf, addresses[buffer_numbers[at]], stream)
                if at in buffer_numbers
                else leaf
                for at, leaf in enumerate(self._leaves)
            ]

        self._invoke(placed())
        if stream is None:
            return None
        leaves = placed()
        made = launches.record(lambda: self._invoke(leaves))
        # A hook that zeroes a buffer does more than the launches show, so it must run every time.
        if any(leaves[at].was_zeroed for at in buffer_numbers):
            return None
        return [
            (
                each.compiled,
                each.values,
                [(t.position, buffer_numbers[_buffer_of(t).index]) for t in each.tensors],
                each.grid,
                each.specialization.is_cooperative,
                each.specialization.may_start_early,
            )
            for each in made
        ]


_calls: list[_Call] = []
_numbers: dict[Any, int] = {}
_registering = threading.Lock()


def _number_of(traced: _Call) -> int:
    with _registering:
        if traced.identity not in _numbers:
            _numbers[traced.identity] = len(_calls)
            _calls.append(traced)
        return _numbers[traced.identity]


def _run(number: int, addresses: Sequence[int], stream: int | None) -> list[Any] | None:
    return _calls[number].run(addresses, stream)


for _platform, _handler in _runtime.xla_handlers(_run).items():
    jax.ffi.register_ffi_target(_TARGET, _handler, platform=_platform)


def _results_of(traced: _Call, operands: Sequence[Any]) -> list[Any]:
    return jax.ffi.ffi_call(
        _TARGET,
        [jax.ShapeDtypeStruct(hole.shape, hole.dtype) for hole in traced.results],
        has_side_effect=traced.has_side_effect,
        vmap_method="sequential",
        input_output_aliases={
            number: traced.results.index(hole)
            for number, hole in enumerate(traced.operands)
            if hole in traced.results
        },
    )(*operands, call=numpy.int64(_number_of(traced)))


def _apply(launch: Callable[..., Any], *args: Any) -> dict[int, Any]:
    traced, leaves = _Call(launch, args, {}), jax.tree_util.tree_leaves(args)
    if not traced.results:
        return {}
    results = _results_of(traced, [leaves[hole.index] for hole in traced.operands])
    return {hole.index: result for hole, result in zip(traced.results, results)}


def _with_gradient(traced: _Call) -> Callable[..., Any]:
    made: list[launches.Launch] = []

    @jax.custom_vjp
    def function(*operands: Any) -> list[Any]:
        return _results_of(traced, operands)

    def forward(*operands: Any) -> tuple[list[Any], Any]:
        # By the time of the backward, what the function closes over may have changed.
        made[:] = traced.record()
        results = _results_of(traced, [each.value for each in operands])
        values = {hole.index: each.value for hole, each in zip(traced.operands, operands)}
        values.update((hole.index, result) for hole, result in zip(traced.results, results))
        varied = {hole.index: () for hole, each in zip(traced.operands, operands) if each.perturbed}
        return results, (values, varied)

    def backward(saved: Any, seeds: Sequence[Any]) -> tuple[Any, ...]:
        from tilewright.gradients.backward import refusal
        from tilewright.gradients.jax_launches import is_float, pull_back

        values, wanted = saved
        zeroed = {hole.index for hole in traced.results if hole.was_zeroed}
        if zeroed and len(made) > 1:
            raise refusal(None, "an array is zeroed among several launches. Make a call of each")
        given = {
            hole.index: seed
            for hole, seed in zip(traced.results, seeds)
            if is_float(hole) and not isinstance(seed, jax.custom_derivatives.SymbolicZero)
        }
        varied = wanted.keys() - zeroed
        found = pull_back(_apply, made, values, varied, given)
        return tuple(found.get(x.index) if x.index in varied else None for x in traced.operands)

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


def call(launch: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs `launch(*args, **kwargs)` on JAX arrays, inside `jax.jit` or outside it.

    `launch` is `kernel[grid]`, or a function that does nothing but launch kernels. An argument that
    is a `jax.ShapeDtypeStruct` becomes a new array. The result is each new array, and the new value
    of each array that a kernel writes, in the order of the arguments; a single one comes alone.
    Python's numbers are constants of the trace. Under `jax.vmap`, the call runs in a loop. Its
    gradient is derived from its kernels.
    """
    traced = _Call(launch, args, kwargs)
    if not traced.results and not traced.has_side_effect:
        raise ValueError("the kernel writes none of its arrays, so the call would have no result")
    leaves = jax.tree_util.tree_leaves((args, list(kwargs.values())))
    operands = [leaves[hole.index] for hole in traced.operands]
    # JAX allows no side effect in a function with a gradient of its own.
    if traced.has_side_effect:
        results = _results_of(traced, operands)
    else:
        results = _with_gradient(traced)(*operands)
    return results[0] if len(results) == 1 else tuple(results)
