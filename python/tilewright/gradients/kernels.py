"""Kernels that exist only as tile IR, and the arguments of a launch that was recorded."""

from __future__ import annotations

import struct
from typing import Any, Callable, Sequence

from tilewright import _runtime
from tilewright.language.dtypes import dtype, pointer_type
from tilewright.runtime import arrays, options, simulator
from tilewright.runtime.compiled import CompiledKernel
from tilewright.runtime.descriptor import TensorDescriptor
from tilewright.runtime.interface import KernelInterface
from tilewright.runtime.launches import Launch, TensorArgument
from tilewright.runtime.specialization import Specialization

_FLOAT_FORMATS = {"fp16": "<e", "fp32": "<f", "fp64": "<d"}


class FlatKernel(KernelInterface):
    """Takes each run-time argument of its IR in turn, and no constexpr.

    `specialize` gets the launch's options and its place.
    """

    def __init__(
        self,
        name: str,
        arguments: Sequence[tuple[str, dtype]],
        specialize: Callable[[dict[str, Any], int], Specialization],
    ) -> None:
        self.__name__, self._specialize = name, specialize
        parameters = tuple(
            (f"argument {number} ({label})", (), False, _annotation_of(kind), True, True)
            for number, (label, kind) in enumerate(arguments)
        )
        _runtime.attach_launcher(self, parameters, len(parameters), options.OPTION_NAMES, [])

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> CompiledKernel:
        return _runtime.launch(self, grid, warmup, args, kwargs)

    _plain_run = run

    def _on_miss(self, kinds: list[Any], named: dict[str, Any], place: int) -> Any:
        given = {name: named[name] for name in options.OPTION_NAMES if name in named}
        return self._specialize(given, place), ()

    def _simulate(self, *fields: Any) -> None:
        simulator.simulate(Launch(*fields))


def _annotation_of(kind: dtype) -> str:
    return f"*{kind.element_ty.short_name}" if isinstance(kind, pointer_type) else kind.short_name


def _number_of(bits: int, kind: dtype) -> Any:
    if kind.is_bf16():
        return struct.unpack("<f", (bits << 16 & 0xFFFF0000).to_bytes(4, "little"))[0]
    if kind.is_floating():
        data = bits.to_bytes(8, "little", signed=True)
        return struct.unpack_from(_FLOAT_FORMATS[kind.short_name], data)[0]
    return bits if kind.is_int_signed() else bits % 2**kind.primitive_bitwidth


def array_of(tensor: TensorArgument) -> Any:
    """The framework's array behind a descriptor or a `reinterpret`."""
    value = tensor.value
    while isinstance(value, (TensorDescriptor, arrays.TensorWrapper)):
        value = value.base
    return value


def arguments_of(launch: Launch) -> list[Any]:
    """What a `FlatKernel` takes to make the same launch."""
    tensors = {tensor.position: array_of(tensor) for tensor in launch.tensors}
    kinds = (kind for _, kind in launch.specialization.arguments)
    return [
        tensors[at] if at in tensors else _number_of(bits, kind)
        for at, (bits, kind) in enumerate(zip(launch.values, kinds))
    ]


def repeat(launch: Launch) -> None:
    """Makes a launch that was only recorded."""
    family = launch.specialization
    if "flat" not in family.derived:
        name = family.function.__name__
        family.derived["flat"] = FlatKernel(name, family.arguments, lambda *_: family)
    family.derived["flat"][launch.grid](*arguments_of(launch))
