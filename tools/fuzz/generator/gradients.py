"""What kernels with a gradient have more of, and which gradients are asked for."""

from __future__ import annotations

import random
from dataclasses import replace

from fuzz import twin
from fuzz.case import Case, Gradient
from fuzz.dtypes import BOOL, F32, F64, I32
from fuzz.generator import addresses, blocks, control, floats, integers, memory, operands
from fuzz.generator.builder import Builder
from fuzz.generator.operands import operand, some_dtype, some_value, whole_operand

# The sum, and the sum of the products of all pairs. It is associative, and commutes.
SUM_AND_PAIRS = """\
def sum_and_pairs(sum_a, pairs_a, sum_b, pairs_b):
    return sum_a + sum_b, pairs_a + pairs_b + sum_a * sum_b
"""


def add_atomically(k: Builder) -> None:
    """To cells that lanes and programs share, or over an earlier store."""
    views = [view for view in k.views if view.is_output and view.dtype in (F32, F64)]
    if views and k.chance(0.4):
        view = addresses.disguised(k, k.one_of(*views))
        place, dtype, shape = addresses.pointers(k, view), view.dtype, memory.shape_of(view)
    else:
        dtype, shape = some_dtype(k, lambda dtype: dtype in (F32, F64)), some_value(k).shape
        cells = f"({whole_operand(k, I32, shape)} & {k.one_of(0, 3, 63)})"
        if shape and k.chance(0.5):
            cells = integers.index(k, shape, 0)
        mask = operand(k, BOOL, shape) if k.chance(0.5) else ""
        place = addresses.Access(f"{k.pointer(dtype, 'small', 0)} + {cells}", mask)
    value = whole_operand(k, dtype, shape, exact=True)
    k.emit(f"tl.atomic_add({place.pointer}, {value}{addresses.keywords(place)})")


def combine_floats(k: Builder) -> None:
    x = some_value(k, lambda dtype: dtype in (F32, F64), 1, exact=True)
    axis, other = k.random.randrange(len(x.shape)), whole_operand(k, x.dtype, x.shape, exact=True)
    if k.chance(0.5):
        k.helpers.add(SUM_AND_PAIRS)
        text = f"tl.reduce(({x.name}, {other}), {axis}, sum_and_pairs)"
        k.define_all(text, [x.dtype] * 2, blocks.replaced(x.shape, axis))
        return
    k.helpers.add(blocks.COMPOSE)
    gain, reverse = f"tl.minimum(tl.maximum({x.name}, -1.0), 1.0)", k.chance(0.3)
    text = f"tl.associative_scan(({gain}, {other}), {axis}, compose, reverse={reverse})"
    k.define_all(text, [x.dtype] * 2, x.shape)


def drop_lanes(k: Builder) -> None:
    """What a `where` drops is infinite or NaN, and so are its partial derivatives."""
    x = some_value(k, lambda dtype: dtype.is_float)
    keeps, y = k.let("x", operand(k, BOOL, x.shape)), operand(k, x.dtype, x.shape)
    spoilt = f"tl.where({keeps}, {y}, float({k.one_of('nan', 'inf', '-inf')!r}))"
    product = k.one_of("{0} * {1}", "({0} + {1}) * {0}").format(x.name, spoilt)
    k.define(f"tl.where({keeps}, {product}, {x.name})", x.dtype, x.shape)


def load_from_either(k: Builder) -> None:
    dtype, shape = some_dtype(k, lambda dtype: dtype.is_float), k.shape(1)
    first, second = (k.pointer(dtype, "quarters", k.one_of(0, 1)) for _ in range(2))
    pointer = k.let("x", f"{first} if {control.condition(k)} else {second}")
    k.define(f"tl.load({pointer} + {integers.index(k, shape, 0)})", dtype, shape)


def recurrence(k: Builder, body: control.Body) -> None:
    """A loop whose backward needs what it carries."""
    first = some_value(k, lambda dtype: dtype.is_float)
    dtype, shape = F64 if first.dtype is F64 else F32, first.shape
    state = k.define(operands.convert(k, first.name, first.dtype, dtype), dtype, shape)

    def step(k: Builder) -> None:
        x, y, z = state.name, operand(k, dtype, shape), operand(k, dtype, shape)
        exact = [f"{x} * {y} + {z}", f"tl.maximum({x}, {y}) - {z}", f"tl.abs({x} - {y})"]
        text = k.one_of(*exact, f"tl.sigmoid({x}) * {y} + {z}", f"({x} + {y}) / ({x} * {x} + 2.0)")
        k.assign(state, text)
        state.is_exact &= text in exact
        if k.chance(0.6):
            body(k)

    control.loop(k, step)
    state.is_used = False


STATEMENTS = {
    add_atomically: 3,
    combine_floats: 1.5,
    drop_lanes: 2,
    load_from_either: 1,
    blocks.gather: 3,
    # These are refused, or leave no digits for a difference.
    memory.update_repeated_places: 0.1,
    blocks.reorder: 0.5,
    floats.cancellation: 0,
    # Its tree decides the shares of values that tie.
    blocks.reduction_of_pairs: 0,
}


def with_gradient(case: Case, memories: dict[str, twin.Memory], draw: random.Random) -> Case:
    """An output may be an input too, for what it held before."""
    # The gradient of 8-bit floats has too few bits to tell anything.
    chosen = [x for x in memories.values() if x.dtype.is_float and not x.dtype.is_fp8]
    inputs = [x.name for x in chosen if draw.random() < (0.25 if x.is_written else 0.85)]
    outputs = [x.name for x in chosen if x.is_written and draw.random() < 0.9]
    if not outputs or all(memories[name].is_written for name in inputs):
        raise twin.Undefined("no gradient passes through the kernel")
    tape_bytes = draw.choice([1, 2 ** draw.randint(6, 16), 2**29])
    is_crowded, saves = draw.random() < 0.6, draw.random() < 0.7
    gradient = Gradient(tuple(inputs), tuple(outputs), tape_bytes, is_crowded, saves)
    return replace(case, gradient=gradient)
