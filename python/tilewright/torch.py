"""Functions that launch kernels, as PyTorch operators. Needs PyTorch 2.4 or later."""

from __future__ import annotations

import functools
import inspect
import threading
from typing import Any, Callable, Iterable, Iterator, Sequence

import torch
from torch._library.infer_schema import infer_schema
from torch._subclasses.fake_tensor import is_fake
from torch._subclasses.functional_tensor import FunctionalTensor

from tilewright import _runtime
from tilewright.gradients.torch_forward import watchable
from tilewright.gradients.torch_operator import DerivedFormula, check_call, is_seen_through
from tilewright.runtime import arrays, extents, launches
from tilewright.runtime.torch_writes import MadeUpAddresses, Writes, find_writes, present_value

__all__ = ["backward", "op"]


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _storage_spans(value: Any) -> Iterator[tuple[int, int]]:
    for each in _items(value):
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


def _is_view_from_outside(value: Any) -> bool:
    """Whether a graph was given this view. One that it made has a base, and is copied with it."""
    if not isinstance(value, FunctionalTensor) or value._base is not None:
        return False
    own = present_value(value.numel()) * value.element_size()
    return present_value(value.untyped_storage().nbytes()) > own


def _at_home(written: tuple[str, ...], fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, with a first argument that holds the originals of the tensors that it writes.

    A compiled model may hand an operator a copy of an input, and copy the result back later. If the
    input is a view, that would lose what a kernel writes beyond it. So the kernel runs on the
    original, and the view's own elements then move to the copy, where the model expects them.
    """
    signature = inspect.signature(fn)

    def run(homes: list[Any], *args: Any, **kwargs: Any) -> Any:
        bound, remaining, moved = signature.bind(*args, **kwargs), iter(homes), []
        for name in written:
            items = _items(bound.arguments.get(name))
            for at, (tensor, home) in enumerate(zip(items, remaining)):
                if home is not None and home.data_ptr() != tensor.data_ptr():
                    moved.append((tensor, home, home.clone()))
                    items[at] = home
            if name in bound.arguments:
                is_list = isinstance(bound.arguments[name], (list, tuple))
                bound.arguments[name] = items if is_list else items[0]
        result = fn(*bound.args, **bound.kwargs)
        for tensor, home, _ in moved:
            tensor.copy_(home)
        for _, home, before in moved:
            home.data.copy_(before)
        return result

    return run


class _Operators:
    """An operator for each set of arguments that the function was seen to write.

    PyTorch wants that set in the schema, and the compiler knows it only once it knows the types.
    """

    def __init__(self, name: str, fn: Callable[..., Any], mutates_args: Any) -> None:
        self._name, self._fn, self._signature = name, fn, inspect.signature(fn)
        self._declared = None if mutates_args is None else tuple(mutates_args)
        self._by_written: dict[tuple[str, ...], Any] = {}
        self._with_homes: dict[tuple[str, ...], Any] = {}
        self._by_kind: dict[Any, Any] = {}
        self._gradient: Callable[[Any], Any] | None = None
        self._derived: DerivedFormula | None = None
        self._fake = self._without_launches
        self._lock = threading.RLock()
        if self._declared is not None:
            self._operator_writing(self._declared)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = (*args, *kwargs.values())
        values = (each for value in given for each in _items(value))
        if not any(arrays.has_no_memory(type(each)) and is_fake(each) for each in values):
            operator = self.operator_for(*args, **kwargs)
            if is_seen_through(operator):
                return self._fn(*args, **kwargs)
            check_call(self._name, operator, given)
            if self._derived and operator is self._by_written.get(()):
                return self._derived.call(args, kwargs)
            return operator(*args, **kwargs)

        named = self._signature.bind(*args, **kwargs).arguments
        written = self._written_in_a_graph(named)
        check_call(self._name, self._operator_writing(written), given)
        homes = [
            each if _is_view_from_outside(each) else None
            for name in written
            for each in _items(named.get(name))
        ]
        if any(each is not None for each in homes):
            return self._operator_with_homes(written)(homes, *args, **kwargs)
        return self._operator_writing(written)(*args, **kwargs)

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
        self._fake = fake
        return fake

    def register_autograd(self, backward: Any, /, *, setup_context: Any = None) -> None:
        """As `torch.library.register_autograd`, for the calls that write no argument."""
        with self._lock:
            self._gradient = lambda op: op.register_autograd(backward, setup_context=setup_context)
            self._derived = None
            if () in self._by_written:
                self._gradient(self._by_written[()])

    def _without_launches(self, *args: Any, **kwargs: Any) -> Any:
        with torch._C._EnableTorchFunction(), MadeUpAddresses():
            return _runtime.without_launches(lambda: self._fn(*args, **kwargs))

    def _discover(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        named = self._signature.bind(*args, **kwargs).arguments
        return self._operator_writing(find_writes(self._fn, named).written)

    def _written_in_a_graph(self, named: dict[str, Any]) -> tuple[str, ...]:
        """Raises if a graph could lose a write. Dynamo then breaks the graph, where it may."""
        # With `mutates_args` and a fake of its own, a function need not run without data.
        if self._declared is not None and self._fake != self._without_launches:
            return self._declared
        try:
            writes = find_writes(self._fn, named)
        except Exception:
            if self._declared is None:
                raise
            return self._declared
        if risk := self._risk_in_a_graph(writes):
            raise NotImplementedError(f"{self._name} cannot be a part of a graph: {risk}")
        return writes.written if self._declared is None else self._declared

    def _risk_in_a_graph(self, writes: Writes) -> str | None:
        if writes.is_untraceable and self._declared is None:
            return (
                "it writes through an address that may be any tensor's. Take the addresses inside "
                "the function, and name in mutates_args the inputs that are written, or none."
            )
        unused = [name for name in self._declared or () if name in writes.unused]
        if writes.is_untraceable and unused:
            return (
                f"it writes {unused[0]!r}, which is in mutates_args, through an address from "
                "outside, and a graph may pass it a copy. Take the addresses inside the function."
            )
        if writes.is_only_for_effect and not (self._declared or writes.written):
            return (
                "it has no result and writes none of its inputs, so it would be dropped. Pass it "
                "the tensors that it writes, and name them in mutates_args."
            )
        return None

    def _name_for(self, written: tuple[str, ...]) -> str:
        is_plain = not written or self._declared is not None
        return self._name if is_plain else "_".join((self._name, "writing", *written))

    def _operator_writing(self, written: tuple[str, ...]) -> Any:
        with self._lock:
            if written not in self._by_written:
                schema = infer_schema(self._fn, mutates_args=written)
                operator = torch.library.custom_op(
                    self._name_for(written),
                    _writing_only(written, watchable(self._fn)),
                    mutates_args=written,
                    schema=schema,
                )
                operator.register_fake(lambda *args, **kwargs: self._fake(*args, **kwargs))
                if not written and self._gradient:
                    self._gradient(operator)
                elif not written and all("Tensor" in part for part in schema.rsplit("->", 1)):
                    self._derived = DerivedFormula(operator, self._name, self._fn, schema)
                self._by_written[written] = operator
            return self._by_written[written]

    def _operator_with_homes(self, written: tuple[str, ...]) -> Any:
        with self._lock:
            if written not in self._with_homes:
                operator = torch.library.custom_op(
                    f"{self._name_for(written)}_at_home",
                    _at_home(written, _writing_only(written, self._fn)),
                    mutates_args=written,
                    schema="(Tensor?[] _homes, " + infer_schema(self._fn, mutates_args=written)[1:],
                )
                operator.register_fake(lambda homes, *args, **kwargs: self._fake(*args, **kwargs))
                self._with_homes[written] = operator
            return self._with_homes[written]


def op(name: str, *, mutates_args: Iterable[str] | None = None) -> Callable[..., Any]:
    """Makes a function that launches kernels into the operator `name`, such as "mylib::add".

    It then works with autograd, `torch.compile(fullgraph=True)`, export and CUDA graphs. Its
    parameters and result need the annotations that `torch.library.custom_op` asks for. Unless a
    formula is registered, its gradient is derived from its kernels.

    The compiler finds which arguments are written. `mutates_args` names them instead, for a
    function that cannot run on tensors without data, in which a number or a size decides what is
    written, or that writes through a table of pointers. The result has the methods
    `register_autograd`, `register_fake` and `operator_for`.
    """

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        operators = _Operators(name, fn, mutates_args)
        untraced = torch.compiler.disable(operators.call)

        @torch.compiler.allow_in_graph
        @functools.wraps(fn)
        def node(*args: Any, **kwargs: Any) -> Any:
            return untraced(args, kwargs)

        # `torch.compile` traces the function that it is given, even one that is allowed in graphs.
        @functools.wraps(fn)
        def call(*args: Any, **kwargs: Any) -> Any:
            return node(*args, **kwargs)

        # It also limits how often one code object is compiled, so no two operators share one.
        call.__code__ = call.__code__.replace()  # type: ignore[attr-defined]
        for method in ("register_autograd", "register_fake", "operator_for"):
            setattr(call, method, getattr(operators, method))
        return call

    return decorate


class backward:
    """The derived backward of the one launch that `launch()` would make. It makes none itself.

    `inputs` are tensors that the launch reads, and `outputs` ones that it writes. Called with a
    gradient for each output, this gives a tuple with that of each input.
    """

    def __init__(
        self,
        launch: Callable[[], Any],
        *,
        inputs: Sequence[torch.Tensor],
        outputs: Sequence[torch.Tensor],
    ) -> None:
        from tilewright.gradients.torch_launch import between

        made = launches.record(launch)
        if len(made) != 1:
            raise ValueError(f"expected a function that makes one launch, found {len(made)}")
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._backward = between(made[0], self._inputs, self._outputs)

    def __call__(self, *gradients: torch.Tensor) -> tuple[torch.Tensor, ...]:
        expected, found = ([tuple(x.shape) for x in each] for each in (self._outputs, gradients))
        if found != expected:
            raise ValueError(f"expected gradients of the shapes {expected}, found {found}")
        with torch.no_grad():
            results = self._backward([*(None for _ in self._inputs), *gradients])
        return tuple(torch.zeros_like(x) if y is None else y for x, y in zip(self._inputs, results))

    def explain(self) -> None:
        """Prints what the compiler did with each line, how gradients travel, and any tape."""
        self._backward.explain()
