"""Python that runs in the middle of a simulated program, and sees its values as NumPy's."""

from __future__ import annotations

from tilewright import ir
from tilewright.language import dtypes
from tilewright.language.constants import like
from tilewright.language.conversion import cast
from tilewright.language.text import Text
from tilewright.language.values import Composite, effect_builder, padded_shape, tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    # Turns a block of addresses into what the user is shown.
    Pointers = Callable[[Any, int], Any]


class HostCall:
    """Calls `action` with `value`, in which each run-time value has become an array or a scalar."""

    def __init__(self, value: Any, action: Callable[[Any], Any]) -> None:
        self.tensors: list[tensor] = []
        self._rebuild, self._action = self._capture(value), action

    def run(self, bits: Sequence[bytes], pointers: Pointers) -> None:
        """`bits` has eight bytes for each element of each of `tensors`."""
        arrays = [_decode(*each, pointers) for each in zip(self.tensors, bits)]
        self._action(self._rebuild(arrays))

    def _capture(self, value: Any) -> Callable[[list[Any]], Any]:
        if isinstance(value, tensor):
            number, is_float = len(self.tensors), value.dtype.is_floating()
            numpy_lacks_it = is_float and value.dtype.itemsize < 4 and not value.dtype.is_fp16()
            self.tensors.append(cast(value, dtypes.float32) if numpy_lacks_it else value)
            return lambda arrays: arrays[number]
        if isinstance(value, Text):
            parts = self._capture(value.parts)
            return lambda arrays: "".join(
                part if isinstance(part, str) else _format(*part) for part in parts(arrays)
            )
        if isinstance(value, Composite):
            return self._capture(value.parts)
        if isinstance(value, tuple):
            items = [self._capture(item) for item in value]
            return lambda arrays: like(value, [item(arrays) for item in items])
        return lambda _: value


def is_simulated() -> bool:
    return ir.builder().options.host_calls is not None


def call_host(what: str, value: Any, action: Callable[[Any], Any]) -> None:
    """Makes each program that gets here wait for a `HostCall`. `what` names it in errors."""
    builder = effect_builder(what)
    calls, call = builder.options.host_calls, HostCall(value, action)
    assert calls is not None
    builder.operation("tile.call_host", call.tensors, (), f"number = {len(calls)} : i32")
    calls.append(call)


def _decode(value: tensor, bits: bytes, pointers: Pointers) -> Any:
    import numpy

    element = value.dtype
    words = numpy.frombuffer(bits, numpy.uint64).reshape(padded_shape(value.shape))
    words = words[(*map(slice, value.shape), ...)]
    if isinstance(element, dtypes.pointer_type):
        return pointers(words, element.element_ty.itemsize)
    kind = "f" if element.is_floating() else "i" if element.is_int_signed() else "u"
    array = words.astype(f"u{element.itemsize}")
    array = array.view(bool if element.is_bool() else f"{kind}{element.itemsize}")
    # The kernel would not see a change.
    array.flags.writeable = False
    return array[()]


def _format(value: Any, style: str) -> str:
    """A format applies to each element of a block. `x` shows a float's bits."""
    import numpy

    if not style:
        return str(value)
    value = numpy.asarray(value)
    if value.dtype.kind == "f" and style.endswith(("x", "X")):
        value = value.view(f"u{value.itemsize}")
    return numpy.array2string(value, formatter={"all": lambda each: format(each.item(), style)})
