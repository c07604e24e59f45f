"""Statements that move data between the elements of a block."""

from __future__ import annotations

import math

from fuzz.dtypes import BOOL, F32, I32, I64, U32
from fuzz.generator import integers
from fuzz.generator.builder import Builder, Shape, padded
from fuzz.generator.operands import some_value, whole_operand

# Composes two maps x -> gain * x + bias. It is associative, and does not commute.
COMPOSE = """\
def compose(gain_a, bias_a, gain_b, bias_b):
    return gain_a * gain_b, bias_a * gain_b + bias_b
"""
SUM_AND_LEAST = """\
def sum_and_least(sum_a, least_a, sum_b, least_b):
    return sum_a + sum_b, tl.minimum(least_a, least_b)
"""


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reduction(k: Builder) -> None:
    kind = k.choose({"sum": 8, "max": 3, "min": 2, "argmax": 1.5, "argmin": 1, "xor_sum": 0.5})
    if kind == "xor_sum":
        x = some_value(k, lambda dtype: dtype.is_integer, 1)
    else:
        x = some_value(k, lambda dtype: kind == "sum" or dtype is not BOOL, 1, "arg" in kind)
    dtype = {"sum": x.dtype.sum_type, "xor_sum": x.dtype}.get(kind, x.dtype.extremum_type)
    if "arg" not in kind and k.chance(0.2):
        k.define(f"tl.{kind}({x.name})", dtype, ())
        return
    axis, keeps = k.random.randrange(len(x.shape)), k.chance(0.25)
    text = f"tl.{kind}({x.name}, {axis}{', keep_dims=True' * keeps})"
    k.define(text, I32 if "arg" in kind else dtype, replaced(x.shape, axis, *[1] * keeps))


def reduction_of_pairs(k: Builder) -> None:
    x = some_value(k, lambda dtype: dtype.is_integer, 1)
    dtype, axis = k.one_of(I32, I64, F32), k.random.randrange(len(x.shape))
    k.helpers.add(SUM_AND_LEAST)
    pair = f"({x.name}, {whole_operand(k, dtype, x.shape, exact=True)})"
    text = f"tl.reduce({pair}, {axis}, sum_and_least)"
    k.define_all(text, [x.dtype, dtype], replaced(x.shape, axis))


def scan(k: Builder) -> None:
    x = some_value(k, lambda dtype: dtype is not BOOL, 1)
    axis, reverse = k.random.randrange(len(x.shape)), ", reverse=True" * k.chance(0.3)
    if x.dtype.is_integer and k.chance(0.6):
        k.helpers.add(COMPOSE)
        pair = f"({x.name} | 1, {whole_operand(k, x.dtype, x.shape)})"
        k.define_all(
            f"tl.associative_scan({pair}, {axis}, compose{reverse})", [x.dtype] * 2, x.shape
        )
    else:
        k.define(f"tl.cumsum({x.name}, {axis}{reverse})", x.dtype.sum_type, x.shape)


def reshape(k: Builder) -> None:
    x = some_value(k, least_rank=1)
    sizes = [math.prod(x.shape)]
    for _ in range(k.one_of(0, 1, 1, 2)):
        rest = sizes.pop()
        factor = k.one_of(*(size for size in range(1, rest + 1) if rest % size == 0))
        sizes += k.shuffled([factor, rest // factor])
    k.define(f"tl.reshape({x.name}, {sizes})", x.dtype, tuple(sizes))


def permute(k: Builder) -> None:
    x = some_value(k, least_rank=2)
    order = tuple(k.shuffled(range(len(x.shape)))) if len(x.shape) > 2 else (1, 0)
    k.define(f"tl.permute({x.name}, {order})", x.dtype, tuple(x.shape[dim] for dim in order))


def join(k: Builder) -> None:
    x = some_value(k, least_rank=1)
    if k.fits((*x.shape, 2)):
        y = whole_operand(k, x.dtype, x.shape)
        if len(x.shape) < 3 and k.chance(0.6):
            k.define(f"tl.join({x.name}, {y})", x.dtype, (*x.shape, 2))
        else:
            k.define(f"tl.interleave({x.name}, {y})", x.dtype, (*x.shape[:-1], 2 * x.shape[-1]))


def split(k: Builder) -> None:
    x = some_value(k, least_rank=1)
    *outer, last = x.shape
    if last == 2:
        k.define_all(f"tl.split({x.name})", [x.dtype] * 2, tuple(outer))
    elif last % 2 == 0:
        halves = (*outer, last // 2)
        k.define_all(f"tl.split(tl.reshape({x.name}, {(*halves, 2)}))", [x.dtype] * 2, halves)


def gather(k: Builder) -> None:
    x = some_value(k, least_rank=1)
    axis = k.random.randrange(len(x.shape))
    shape = replaced(x.shape, axis, k.one_of(x.shape[axis], *k.sizes))
    if k.fits(shape):
        picks = whole_operand(k, I32, shape) if k.chance(0.5) else integers.index(k, shape, 1)
        size = x.shape[axis]
        picks = f"{picks} & {size - 1}" if size == padded(size) else f"({picks} & 4095) % {size}"
        k.define(f"tl.gather({x.name}, {picks}, {axis})", x.dtype, shape)


def subscript(k: Builder) -> None:
    x = some_value(k, least_rank=1)
    axis = k.random.randrange(len(x.shape))
    size, before = x.shape[axis], ":, " * axis
    if k.chance(0.4):
        at = k.number(k.random.randrange(-size, size))
        k.define(f"{x.name}[{before}{at}]", x.dtype, replaced(x.shape, axis))
        return
    first, last = sorted(k.random.sample(range(size + 1), 2))
    parts = [(first, last, 1), (first, last, 2), (size // 2, size, 1), (last - 1, None, -1)]
    part = k.one_of(*parts)
    shape = replaced(x.shape, axis, len(range(size)[slice(*part)]))
    k.define(f"{x.name}[{before}{':'.join(map(str, part))}]", x.dtype, shape)


def concatenate(k: Builder) -> None:
    x = some_value(k, least_rank=1)
    axis = k.random.randrange(len(x.shape))
    size = k.one_of(x.shape[axis], *k.sizes)
    shape = replaced(x.shape, axis, x.shape[axis] + size)
    if k.fits(shape):
        y = whole_operand(k, x.dtype, replaced(x.shape, axis, size))
        k.define(f"tl.cat({x.name}, {y}, dim={axis})", x.dtype, shape)


def reorder(k: Builder) -> None:
    x = some_value(k, lambda dtype: dtype in (I32, U32, I64, F32), 1, exact=True)
    axis = k.random.randrange(len(x.shape))
    if 1 < x.shape[-1] <= 128 and k.fits(x.shape, 8) and k.chance(0.5):
        k.define(f"tl.sort({x.name}, descending={k.chance(0.5)})", x.dtype, x.shape)
    elif x.shape[axis] > 1:
        k.define(f"tl.flip({x.name}, {axis})", x.dtype, x.shape)


def histogram(k: Builder) -> None:
    bins, size = k.one_of(2, 16, 64, 256), k.one_of(*k.sizes)
    k.define(f"tl.histogram({whole_operand(k, I32, (size,))} & {bins - 1}, {bins})", I32, (bins,))


STATEMENTS = {
    reduction: 9,
    reduction_of_pairs: 0.7,
    scan: 3,
    reshape: 3,
    permute: 3,
    join: 1.5,
    split: 1.5,
    gather: 1.5,
    reorder: 1,
    histogram: 0.3,
}
EXTENSIONS = {subscript: 5, concatenate: 2}
