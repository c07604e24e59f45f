"""Functions that launch kernels, as PyTorch operators. Needs PyTorch 2.4 or later."""

from __future__ import annotations

import functools
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Iterable, Iterator, NamedTuple

import torch
from torch._library.infer_schema import infer_schema
from torch._subclasses import fake_tensor

from tilewright import _runtime
from tilewright.runtime import arrays, extents, launches

__all__ = ["op"]

# Stands for a size that is not known while tracing. PyTorch treats 0 and 1 as special.
_SOME_SIZE = 2
_NEEDS_DATA = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


class _TrialMode(fake_tensor.FakeTensorMode):
    # Without a GPU, PyTorch 2.11 would give the whole process a stand-in device that is freed with
    # the trial's thread, and the next `backward` would crash.
    avoid_device_init = False


class _Likeness(NamedTuple):
    """What a function can see of a tensor without reading it."""

    shape: list[int]
    strides: list[int]
    dtype: Any
    device: Any


def _likeness(value: Any) -> Any:
    """Takes the present value of each symbolic size, without making the trace depend on it."""
    if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
        return _SOME_SIZE if value.node.hint is None else value.node.hint
    if isinstance(value, torch.Tensor):
        return _Likeness(
            _likeness(value.shape), _likeness(value.stride()), value.dtype, value.device
        )
    return [_likeness(each) for each in value] if isinstance(value, (list, tuple)) else value


def _imitate(value: Any, made: list[torch.Tensor]) -> Any:
    if isinstance(value, _Likeness):
        shape, strides, dtype, device = value
        made.append(torch.empty_strided(shape, strides, dtype=dtype, device=device))
        return made[-1]
    return [_imitate(each, made) for each in value] if isinstance(value, list) else value


def _storage_of(value: Any) -> int | None:
    value = value.base if isinstance(value, arrays.TensorWrapper) else value
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None


def _find_written(fn: Callable[..., Any], likenesses: dict[str, Any]) -> tuple[str, ...]:
    """Calls `fn` on tensors without memory, and asks the compiler what each launch writes."""
    tensors: dict[str, list[torch.Tensor]] = {name: [] for name in likenesses}
    with _TrialMode(allow_non_fake_inputs=True):
        named = {name: _imitate(value, tensors[name]) for name, value in likenesses.items()}
        try:
            made = launches.record(lambda: fn(**named), compiles=False)
        except _NEEDS_DATA as error:
            raise TypeError(
                f"{fn.__name__} reads its tensors' values, so it cannot be tried without them. "
                "Name the inputs that it writes in mutates_args."
            ) from error
    written = {_storage_of(t.value) for launch in made for t in launch.tensors if t.is_written}
    # PyTorch's own operators count their writes in `_version`.
    return tuple(
        name
        for name, group in tensors.items()
        if any(tensor._version or _storage_of(tensor) in written for tensor in group)
    )


def _storage_spans(value: Any) -> Iterator[tuple[int, int]]:
    for each in value if isinstance(value, (list, tuple)) else (value,):
        is_dense = isinstance(each, torch.Tensor) and each.layout == torch.strided
        span = extents.storage_of(each) if is_dense else None
        if span:
            yield span


def _writing_only(written: tuple[str, ...], fn: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a launch that writes another input raise, as compiled models would silently lose it."""
    names = list(inspect.signature(fn).parameters)

    @functools.wraps(fn)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        named = {**dict(zip(names, args)), **kwargs}
        spans = {span for value in named.values() for span in _storage_spans(value)}
        spans.difference_update(*(_storage_spans(named.get(name)) for name in written))
        return _runtime.forbid_writes(lambda: fn(*args, **kwargs), list(spans))

    return guarded


def _kind_of(value: Any) -> Any:
    """What commonly decides which kernels a function launches. Raises TypeError while tracing."""
    if isinstance(value, torch.Tensor):
        if arrays.has_no_memory(type(value)):
            raise TypeError
        return value.dtype
    if isinstance(value, (list, tuple)):
        return tuple(map(_kind_of, value))
    return type(value) if type(value) in (int, float) else value


class _Operators:
    """An operator for each set of arguments that the function was seen to write.

    PyTorch wants that set in the schema, and the compiler knows it only once it knows the types.
    """

    def __init__(self, name: str, fn: Callable[..., Any], mutates_args: Any) -> None:
        self._name, self._fn, self._signature = name, fn, inspect.signature(fn)
        self._declared = None if mutates_args is None else tuple(mutates_args)
        self._by_written: dict[tuple[str, ...], Any] = {}
        self._by_kind: dict[Any, Any] = {}
        self._registrations: list[Callable[[Any, tuple[str, ...]], Any]] = []
        self._lock = threading.RLock()
        self.register_fake(lambda *a, **k: _runtime.without_launches(lambda: fn(*a, **k)))
        if self._declared is not None:
            self._operator_writing(self._declared)

    def operator_for(self, *args: Any, **kwargs: Any) -> Any:
        """The `torch.library` operator that a call with these arguments runs."""
        if self._declared is not None:
            return self._by_written[self._declared]
        try:
            kind = _kind_of(args), tuple(kwargs), _kind_of(tuple(kwargs.values()))
            operator = self._by_kind.get(kind)
        except TypeError:
            return self._discover(args, kwargs)
        return operator or self._by_kind.setdefault(kind, self._discover(args, kwargs))

    def register_fake(self, fake: Callable[..., Any]) -> Callable[..., Any]:
        """Replaces the default, which is the function itself with its launches left out."""
        self._register(lambda operator, written: operator.register_fake(fake))
        return fake

    def register_autograd(self, backward: Any, /, *, setup_context: Any = None) -> None:
        """As `torch.library.register_autograd`, for the calls that write no argument."""
        self._register(
            lambda operator, written: (
                written or operator.register_autograd(backward, setup_context=setup_context)
            )
        )

    def _register(self, registration: Callable[[Any, tuple[str, ...]], Any]) -> None:
        with self._lock:
            self._registrations.append(registration)
            for written, operator in self._by_written.items():
                registration(operator, written)

    def _discover(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        bound = self._signature.bind(*args, **kwargs).arguments
        likenesses = {name: _likeness(value) for name, value in bound.items()}
        # A new thread is free of the modes in which PyTorch may be tracing this one.
        with ThreadPoolExecutor(1) as pool:
            written = pool.submit(_find_written, self._fn, likenesses).result()
        return self._operator_writing(written)

    def _operator_writing(self, written: tuple[str, ...]) -> Any:
        with self._lock:
            if written not in self._by_written:
                is_plain = not written or self._declared is not None
                name = self._name if is_plain else "_".join((self._name, "writing", *written))
                operator = torch.library.custom_op(
                    name,
                    _writing_only(written, self._fn),
                    mutates_args=written,
                    schema=infer_schema(self._fn, mutates_args=written),
                )
                for registration in self._registrations:
                    registration(operator, written)
                self._by_written[written] = operator
            return self._by_written[written]


def op(name: str, *, mutates_args: Iterable[str] | None = None) -> Callable[..., Any]:
    """Makes a function that launches kernels into the operator `name`, such as "mylib::add".

    It then works with autograd, `torch.compile(fullgraph=True)`, export and CUDA graphs. Its
    parameters and result need the annotations that `torch.library.custom_op` asks for.

    The compiler finds which arguments are written. `mutates_args` names them instead, for a
    function that cannot run on tensors without data, or in which a number or a size decides what is
    written. The result has the methods `register_autograd`, `register_fake` and `operator_for`.
    """

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        operators = _Operators(name, fn, mutates_args)

        @functools.wraps(fn)
        def call(*args: Any, **kwargs: Any) -> Any:
            return operators.operator_for(*args, **kwargs)(*args, **kwargs)

        for method in ("register_autograd", "register_fake", "operator_for"):
            setattr(call, method, getattr(operators, method))
        return torch.compiler.allow_in_graph(call)

    return decorate
