"""The functions of `tl` that the generator uses. Their names hide some of Python's own."""

from __future__ import annotations

import builtins
import functools
from dataclasses import replace
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from fuzz.dtypes import BOOL, F32, I32, I64, DType
from fuzz.twin.block import Block, Operand, unify
from fuzz.twin.holding import held, is_holding
from fuzz.twin.memory import Pointer, Use, Window, to_int
from fuzz.twin.rounding import finite_part, require
from fuzz.twin.sums import add_up, dot
from fuzz.twin.wrapping import Wrap

MOST_ITERATIONS = 1000

# Making blocks


def arange(start: int, end: int) -> Block:
    return Block(np.arange(start, end), I32)


def full(shape: Sequence[int], value: Operand, dtype: DType) -> Block:
    return broadcast_to(Block.of(value, dtype), shape)


def zeros(shape: Sequence[int], dtype: DType) -> Block:
    return full(shape, 0, dtype)


def cast(value: Operand, dtype: DType) -> Block:
    if isinstance(value, Block):
        return value.to(dtype)
    return Block.of(value, I32 if isinstance(value, int) else dtype).to(dtype)


# Loops and hints


def range(*bounds: Operand, **_hints: object) -> Iterator[Block]:
    numbers = [to_int(bound) for bound in bounds]
    require(numbers[2:] != [0], "a loop has a step of zero")
    steps = builtins.range(*numbers)
    require(not steps[MOST_ITERATIONS:], "a loop is too long")
    typed = [bound if isinstance(bound, Block) else Block.of(bound, I32) for bound in bounds]
    require([bound.dtype in (I32, I64) for bound in typed], "a narrow or unsigned loop")
    dtype = I64 if any(bound.dtype is I64 for bound in typed) else I32
    return (Block(step, dtype).made_from(*typed) for step in steps)


static_range = builtins.range


def cdiv(a: Any, b: Any) -> Block:
    return (cast(a, I32) + b - 1) // b


def multiple_of(x: Block, divisor: int) -> Block:
    require(len(x.shape) <= 1, "only promises about rows are made")
    row = x.values.astype(np.int64).ravel()
    starts_run = np.concatenate([[True], np.diff(row) != 1])
    require(row[starts_run] % divisor == 0, "a promise is broken")
    return x


def _promise_groups(step: int, x: Block, size: int) -> Block:
    require(len(x.shape) == 1 and x.shape[0] % size == 0, "only whole groups are promised")
    require(np.diff(x.values.astype(np.int64).reshape(-1, size)) == step, "a promise is broken")
    return x


max_contiguous = functools.partial(_promise_groups, 1)
max_constancy = functools.partial(_promise_groups, 0)


def debug_barrier() -> None:
    """The twin runs a program's accesses in order anyway."""


# Element by element


def where(condition: Block, if_true: Operand, if_false: Operand) -> Block:
    a, b = unify(if_true, if_false)
    lanes = Block.of(condition, BOOL).values
    result = Block(np.where(lanes, a.values, b.values), a.dtype, np.where(lanes, a.error, b.error))
    return result.made_from(a, b, condition)


def _shared_extreme(choose: np.ufunc, x: Block, axis: int | None, keep_dims: bool) -> Block:
    """The mean of the values that tie, each of which so has an equal share of the gradient."""
    error = np.max(x.error, axis, keepdims=True)
    distance = np.abs(x.values - choose.reduce(x.values, axis, keepdims=True))
    wins = distance <= 2 * error
    require((wins.sum(axis, keepdims=True) == 1) | (error == 0), "rounded values may tie")
    wins = held(wins)
    mean = np.where(wins, x.values, 0).sum(axis, keepdims=keep_dims)
    mean = mean / wins.sum(axis, keepdims=keep_dims)
    return Block(mean, x.dtype, error.reshape(np.shape(mean)))


def _extremum(choose: np.ufunc, left: Operand, right: Operand) -> Block:
    a, b = unify(left, right)
    if a.dtype.is_float and is_holding():
        return _shared_extreme(choose, join(a, b), -1, False)
    result = Block(choose(a.values, b.values), a.dtype, np.maximum(a.error, b.error))
    # Either zero may be the larger.
    return result.made_from(a, b, at_most=Wrap.READ).strict_if(False)


maximum = functools.partial(_extremum, np.fmax)
minimum = functools.partial(_extremum, np.fmin)


def abs(x: Block) -> Block:
    if x.dtype.is_float and is_holding():
        return maximum(x, -x)
    return Block(np.abs(x.values), x.dtype, x.error).made_from(x, at_most=Wrap.READ)


def floor(x: Block) -> Block:
    return Block(held(np.floor(x.certain)), x.dtype)


def ceil(x: Block) -> Block:
    return Block(held(np.ceil(x.certain)), x.dtype)


def fma(a: Block, b: Block, c: Block) -> Block:
    return a * b + c


def _approximate(function: Callable, x: Block) -> Block:
    """A monotonic function, right to a few bits from the end; exponentials lose more with size."""
    values = function(x.values)
    require(np.isfinite(values), "a function overflows")
    drift = np.maximum(*(np.abs(function(x.values + side * x.error) - values) for side in (-1, 1)))
    slack = (8 + 2 * np.abs(finite_part(x.values)).clip(max=100)) * 2.0**-x.dtype.precision
    return Block.rounded(values, drift + (np.abs(values) + drift) * slack + 2.0**-126, x.dtype)


exp = functools.partial(_approximate, np.exp)
exp2 = functools.partial(_approximate, np.exp2)
log = functools.partial(_approximate, np.log)
tanh = functools.partial(_approximate, np.tanh)
sqrt = functools.partial(_approximate, np.sqrt)
rsqrt = functools.partial(_approximate, lambda x: 1 / np.sqrt(x))
sigmoid = functools.partial(_approximate, lambda x: 1 / (1 + np.exp(-x)))

# Rearranging


def broadcast_to(x: Block, shape: Sequence[int]) -> Block:
    return x.rearranged(lambda array: np.broadcast_to(array, shape))


def reshape(x: Block, shape: Sequence[int]) -> Block:
    return x.rearranged(lambda array: array.reshape(shape))


def permute(x: Block, order: Sequence[int]) -> Block:
    return x.rearranged(lambda array: array.transpose(order))


def trans(x: Block) -> Block:
    return x.T


def flip(x: Block, axis: int) -> Block:
    return x.rearranged(lambda array: np.flip(array, axis))


def join(first: Block, second: Block) -> Block:
    a, b = first, Block.of(second, first.dtype)
    values, error = np.broadcast_arrays(a.values, b.values), np.broadcast_arrays(a.error, b.error)
    return Block(np.stack(values, -1), a.dtype, np.stack(error, -1)).made_from(a, b)


def cat(first: Block, second: Block, dim: int) -> Block:
    a, b = first, Block.of(second, first.dtype)
    values, error = (a.values, b.values), (a.error, b.error)
    return Block(np.concatenate(values, dim), a.dtype, np.concatenate(error, dim)).made_from(a, b)


def split(x: Block) -> tuple[Block, Block]:
    require(x.shape[-1] == 2, "only pairs split")
    return x[..., 0], x[..., 1]


def interleave(a: Block, b: Block) -> Block:
    return reshape(join(a, b), (*a.shape[:-1], -1))


def gather(x: Block, index: Block, axis: int) -> Block:
    require((index.values >= 0) & (index.values < x.shape[axis]), "an index is out of range")
    return x.rearranged(lambda array: np.take_along_axis(array, index.values, axis))


def sort(x: Block, descending: bool = False) -> Block:
    ordered = Block(np.sort(x.certain), x.dtype)
    return flip(ordered, -1) if descending else ordered


def histogram(x: Block, bins: int) -> Block:
    require((x.values >= 0) & (x.values < bins), "a value has no bin")
    return Block(np.bincount(x.values, minlength=bins), I32)


# Reductions and scans


def _add_up(x: Block, total: Callable[[np.ndarray], Any], terms: int) -> Block:
    """Narrow floats are added in float32."""
    x = x.to(x.dtype.sum_type)
    is_narrow = x.dtype.is_float and x.dtype.bits < 32
    return add_up(x.to(F32) if is_narrow else x, total, terms).to(x.dtype)


def sum(x: Block, axis: int | None = None, keep_dims: bool = False) -> Block:
    terms = x.values.size if axis is None else x.shape[axis]
    return _add_up(x, lambda a: a.sum(axis, keepdims=keep_dims), terms)


def cumsum(x: Block, axis: int, reverse: bool = False) -> Block:
    if reverse:
        return flip(cumsum(flip(x, axis), axis), axis)
    return _add_up(x, lambda a: a.cumsum(axis), x.shape[axis])


def _extreme(choose: np.ufunc, x: Block, axis: int | None = None, keep_dims: bool = False) -> Block:
    x = x.to(x.dtype.extremum_type)
    if x.dtype.is_float and is_holding():
        return _shared_extreme(choose, x, axis, keep_dims)
    error = np.max(x.error, axis, keepdims=keep_dims)
    return Block(choose.reduce(x.values, axis, keepdims=keep_dims), x.dtype, error)


def _position(choose: np.ufunc, x: Block, axis: int, keep_dims: bool = False) -> Block:
    is_best = x.certain == choose.reduce(x.values, axis, keepdims=True)
    require(is_best.any(axis), "a row has only NaNs")
    return Block(np.argmax(held(is_best), axis, keepdims=keep_dims), I32)


max = functools.partial(_extreme, np.fmax)
min = functools.partial(_extreme, np.fmin)
argmax = functools.partial(_position, np.fmax)
argmin = functools.partial(_position, np.fmin)


def xor_sum(x: Block, axis: int | None = None, keep_dims: bool = False) -> Block:
    return Block(np.bitwise_xor.reduce(x.values, axis, keepdims=keep_dims), x.dtype)


def associative_scan(
    sources: Sequence[Block], axis: int, combine: Callable, reverse: bool = False
) -> list[Block]:
    def turn(array: np.ndarray) -> np.ndarray:
        return np.flip(array, axis) if reverse else array

    blocks = [Block(turn(x.certain).swapaxes(0, axis).copy(), x.dtype) for x in sources]
    distance = 1
    while distance < blocks[0].shape[0]:
        combined = combine(*(x[:-distance] for x in blocks), *(x[distance:] for x in blocks))
        for block, new in zip(blocks, [x.certain.copy() for x in combined]):
            block.values[distance:] = new
        distance *= 2
    return [x.rearranged(lambda array: turn(array.swapaxes(0, axis))) for x in blocks]


def reduce(sources: Sequence[Block], axis: int, combine: Callable) -> list[Block]:
    scans = associative_scan(sources, axis, combine)
    return [x.rearranged(lambda array: array.take(-1, axis)) for x in scans]


# Operators that `block` cannot define, since this module imports it.
Block.__matmul__ = dot  # type: ignore[operator]
Block.__abs__ = abs  # type: ignore[attr-defined]

# Memory


def load(
    pointer: Pointer | Window,
    mask: Block | None = None,
    other: Operand = 0,
    boundary_check: Sequence[int] = (),
    **_hints: object,
) -> Block:
    if isinstance(pointer, Window):
        pointer, mask = pointer.lanes(boundary_check)
    return pointer.load(mask, other)


def store(
    pointer: Pointer | Window,
    value: Operand,
    mask: Block | None = None,
    boundary_check: Sequence[int] = (),
    **_hints: object,
) -> None:
    if isinstance(pointer, Window):
        pointer, mask = pointer.lanes(boundary_check)
    pointer.store(value, mask)


def make_block_ptr(
    base: Pointer, shape: Any, strides: Any, offsets: Any, block_shape: Any, _order: Any
) -> Window:
    return Window(base, shape, strides, offsets, block_shape)


def advance(window: Window, steps: Sequence[Operand]) -> Window:
    return replace(window, starts=[to_int(a) + to_int(b) for a, b in zip(window.starts, steps)])


def make_tensor_descriptor(base: Pointer, shape: Any, strides: Any, block_shape: Any) -> Window:
    require([to_int(size) > 0 for size in shape], "a descriptor is empty")
    return Window(base, shape, strides, (), block_shape)


def _atomic(
    use: Use, pointer: Pointer, value: Operand, mask: Block | None = None, **_order: str
) -> Block | None:
    return pointer.update(use, value, mask)


atomic_add = functools.partial(_atomic, Use.ADD)
atomic_and = functools.partial(_atomic, Use.AND)
atomic_or = functools.partial(_atomic, Use.OR)
atomic_xor = functools.partial(_atomic, Use.XOR)
atomic_max = functools.partial(_atomic, Use.MAX)
atomic_min = functools.partial(_atomic, Use.MIN)


def atomic_xchg(pointer: Pointer, value: Block, mask: Block | None = None, **_order: str) -> Block:
    return pointer.exchange(value, mask)


def atomic_cas(pointer: Pointer, expected: Block, value: Block, **_order: str) -> Block:
    old = pointer.load(None)
    return pointer.exchange(where(old == expected, value, old), None)
