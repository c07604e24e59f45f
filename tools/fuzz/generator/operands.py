"""Finds or makes a value of the type and shape that a statement needs."""

from __future__ import annotations

import itertools
from typing import Callable

from fuzz.dtypes import BF16, BOOL, E4M3, E5M2, F16, F32, F64, I32, I64, INTEGERS, DType
from fuzz.generator import addresses, gathers
from fuzz.generator.builder import Builder, Shape, Value, View, listed
from fuzz.generator.integers import COMPARISONS, index, mask

DTYPES = {**dict.fromkeys(INTEGERS, 1), I32: 5, I64: 2, F16: 5, BF16: 3, F32: 8, F64: 1, BOOL: 1}


def some_dtype(k: Builder, suits: Callable[[DType], object] = bool) -> DType:
    bias = 10 if k.has_gradient else 5 if k.compares_bits or k.extreme_floats else 1
    weights = {dtype: weight * (bias if dtype.is_float else 1) for dtype, weight in DTYPES.items()}
    if not k.has_narrow_floats:
        del weights[F16], weights[BF16]
    return k.choose({dtype: weight for dtype, weight in weights.items() if suits(dtype)})


def stored_as(k: Builder, dtype: DType) -> DType:
    """The type of a tensor for such values, which now and then has 8 bits."""
    return k.one_of(E4M3, E5M2) if dtype in (F16, BF16, F32) and k.chance(0.04) else dtype


def literal(k: Builder, dtype: DType) -> str:
    if dtype.is_float:
        return k.one_of("0.0", "1.0", "2.0", "0.5", "-1.0", "3.0", "-0.25")
    if dtype is BOOL:
        return k.one_of("True", "False")
    return str(k.random.randint(0 if dtype.kind == "uint" else -4, 9))


def convert(k: Builder, text: str, source: DType, target: DType) -> str:
    """A cast, by way of whatever keeps the value in range."""
    if source is target:
        return text
    if source.is_float and target.is_integer and target is not I64:
        text, source = f"{text}.to({I32})", I32
    elif source.is_integer and target.is_float and (target.bits < 32 or k.chance(0.7)):
        text = f"({text} % {k.one_of(3, 4, 7)})"
    if target.is_fp8 and source not in (F16, BF16, F32):
        text = f"{text}.to({F32})"
    return text if source is target else f"{text}.to({target})"


def load(k: Builder, view: View, *, is_first: bool = False) -> Value:
    place = addresses.access(k, view, may_wrap=is_first and not view.is_private)
    shape = tuple(axis.size for axis in view.axes)
    if not place.is_window and k.chance(0.07):
        place.mask = " & ".join(filter(None, [place.mask, operand(k, BOOL, shape)]))
    if view.dtype.is_fp8:
        dtype = k.one_of(F16, BF16, F32)
        return k.define(f"{addresses.load_text(k, place)}.to({dtype})", dtype, shape)
    other = k.one_of("", literal(k, view.dtype))
    if place.mask and k.chance(0.05):
        other = operand(k, view.dtype, shape)
    return k.define(addresses.load_text(k, place, other), view.dtype, shape)


def some_data(k: Builder, dtype: DType) -> str:
    if dtype.is_float and k.extreme_floats and k.chance(0.6):
        return k.choose({"extreme": 3, "stray": 2, "large": 1})
    if dtype.is_integer and k.extreme_integers and k.chance(0.4):
        return "extreme"
    return k.choose({"small": 6, "quarters": 2, "any": 0.5 if dtype.is_float else 3})


def load_new(k: Builder, dtype: DType, shape: Shape) -> Value:
    direct = addresses.choose_axes(k, shape)
    axes = gathers.for_reading(k, direct)
    is_private = axes == direct and k.chance(0.2 if k.negative_share else 0.5)
    data = some_data(k, dtype)
    view = addresses.new_view(k, dtype, axes, is_private=is_private, data=data, tidy=0.5)
    return load(k, view, is_first=True)


def some_value(
    k: Builder, suits: Callable[[DType], object] = bool, least_rank: int = 0, exact: bool = False
) -> Value:
    def is_candidate(value: Value) -> object:
        return suits(value.dtype) and len(value.shape) >= least_rank and value.is_exact >= exact

    return k.pick(is_candidate) or load_new(k, some_dtype(k, suits), k.shape(least_rank))


def subscripts(shape: Shape, target: Shape) -> list[str]:
    """What may follow a block of `shape` so that it broadcasts to `target`."""
    found = [".T"] if len(shape) == 2 and shape[::-1] == target else []
    for dims in itertools.combinations(range(len(target)), len(shape)):
        if all(size in (1, target[dim]) for size, dim in zip(shape, dims)):
            parts = [":" if dim in dims else None for dim in range(len(target))]
            found.append(listed(parts) if 0 < len(shape) < len(target) else "")
    return found


def operand(k: Builder, dtype: DType, shape: Shape, exact: bool = False) -> str:
    """An expression of that type, which broadcasts to `shape` and needs no brackets."""
    exact |= not dtype.is_float
    value = k.pick(lambda v: subscripts(v.shape, shape) and v.is_exact >= exact)
    if shape and k.chance(0.12):
        return convert(k, index(k, shape, 2), I32, dtype) if dtype is not BOOL else mask(k, shape)
    if value is None or k.chance(0.3 if value.is_used else 0.1):
        value = load_new(k, dtype, tuple(size for size in shape if k.chance(0.8)))
    text = value.name + k.one_of(*subscripts(value.shape, shape))
    if dtype is BOOL and value.dtype is not BOOL:
        return f"({text} {k.one_of(*COMPARISONS)} {literal(k, value.dtype)})"
    return convert(k, text, value.dtype, dtype)


def whole_operand(k: Builder, dtype: DType, shape: Shape, exact: bool = False) -> str:
    """Like `operand`, with exactly that shape."""
    value = k.pick(lambda v: v.shape == shape and v.is_exact >= (exact or not dtype.is_float))
    if value and k.chance(0.7):
        return convert(k, value.name, value.dtype, dtype)
    if shape and k.chance(0.3):
        return f"tl.broadcast_to({operand(k, dtype, shape, exact)}, {shape})"
    return load_new(k, dtype, shape).name
