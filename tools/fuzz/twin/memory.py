"""Global memory and the three ways of pointing into it."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any, NewType, Sequence

import numpy as np

from fuzz.case import Buffer
from fuzz.dtypes import BOOL, BY_NAME, DType
from fuzz.twin.block import Block, Operand
from fuzz.twin.data import make_data
from fuzz.twin.holding import is_repeating
from fuzz.twin.rounding import grain, require
from fuzz.twin.wrapping import address_by, steer_by

MOST_ELEMENTS = 2**22
Program = NewType("Program", int)
NOBODY, SEVERAL = -1, -2


class Use(enum.IntFlag):
    READ = enum.auto()
    WRITE = enum.auto()
    # Atomic updates of one kind commute.
    ADD = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    MAX = enum.auto()
    MIN = enum.auto()


UPDATES = {
    Use.ADD: np.add,
    Use.AND: np.bitwise_and,
    Use.OR: np.bitwise_or,
    Use.XOR: np.bitwise_xor,
    Use.MAX: np.maximum,
    Use.MIN: np.minimum,
}


class Memory:
    """One buffer, which grows to hold whatever is accessed."""

    def __init__(self, name: str, buffer: Buffer) -> None:
        self.name, self.buffer, self.dtype = name, buffer, BY_NAME[buffer.dtype]
        self.initial = self.values = np.zeros(0, self.dtype.storage)
        self.error = np.zeros(0)
        self.is_strict = np.zeros(0, bool)
        self.uses = np.zeros(0, np.uint8)
        self.users = np.zeros(0, np.int32)
        # The furthest offset at which an argument points.
        self.last_pointer = 0
        # What atomic additions of floats may add up to, and the least bit of any of them.
        self.mass, self.unit = 0.0, 1.0

    @property
    def is_written(self) -> bool:
        return bool((self.uses > Use.READ).any())

    def reserve(self, count: int) -> None:
        if count > len(self.values):
            require(count <= MOST_ELEMENTS, "an access is far out of bounds")
            self.grow_to(make_data(self.name, self.buffer, max(count, 2 * len(self.values))))

    def grow_to(self, initial: np.ndarray) -> None:
        self.initial, old = initial, len(self.values)
        more = len(initial) - old
        self.values = np.concatenate([self.values, self.initial[old:]])
        self.error = np.concatenate([self.error, np.zeros(more)])
        self.is_strict = np.concatenate([self.is_strict, np.ones(more, bool)])
        self.uses = np.concatenate([self.uses, np.zeros(more, np.uint8)])
        self.users = np.concatenate([self.users, np.full(more, NOBODY, np.int32)])

    def touch(self, at: np.ndarray, program: Program, use: Use) -> None:
        require(at >= 0, "an access is out of bounds")
        self.reserve(int(at.max(initial=0)) + 1)
        self.uses[at] |= np.uint8(use)
        users = self.users[at]
        self.users[at] = np.where((users == NOBODY) | (users == program), program, SEVERAL)

    def refuse_races(self) -> None:
        harmless = [int(use) for use in Use if use is not Use.WRITE]
        require(np.isin(self.uses[self.users == SEVERAL], harmless), "programs race")


def are_distinct(at: np.ndarray) -> bool:
    return bool(np.diff(np.sort(at)).all())


@dataclass(frozen=True)
class Pointer:
    memory: Memory
    program: Program
    offsets: np.ndarray

    @property
    def element(self) -> DType:
        return self.memory.dtype

    def __add__(self, offset: Operand) -> Pointer:
        steps = np.asarray(offset.values if isinstance(offset, Block) else offset)
        require(steps.dtype.kind in "iu", "an offset is no integer")
        if isinstance(offset, Block):
            address_by(offset.wrap)
        return replace(self, offsets=self.offsets + steps.astype(np.int64))

    __radd__ = __add__

    def __sub__(self, offset: Operand) -> Pointer:
        return self + -offset

    def __getitem__(self, key: Any) -> Pointer:
        return replace(self, offsets=self.offsets[key])

    def live(self, mask: Block | None) -> np.ndarray:
        lanes = Block.of(True if mask is None else mask, BOOL)
        steer_by(lanes.wrap)
        return np.broadcast_to(lanes.values, self.offsets.shape)

    def spread(self, value: Operand) -> Block:
        block = (
            value.to(self.element) if isinstance(value, Block) else Block.of(value, self.element)
        )
        return block.rearranged(lambda array: np.broadcast_to(array, self.offsets.shape))

    def load(self, mask: Block | None, other: Operand = 0) -> Block:
        live, fill = self.live(mask), self.spread(other)
        at = self.offsets[live]
        self.memory.touch(at, self.program, Use.READ)
        values, error = fill.values.copy(), fill.error.copy()
        values[live], error[live] = self.memory.values[at], self.memory.error[at]
        is_strict = fill.is_strict and self.memory.is_strict[at].all()
        return Block(values, self.element, error).strict_if(is_strict)

    def store(self, value: Operand, mask: Block | None) -> None:
        live, block = self.live(mask), self.spread(value)
        memory, at = self.memory, self.offsets[live]
        memory.touch(at, self.program, Use.WRITE)
        memory.is_strict[at] = block.is_strict
        for cells, lanes in ((memory.values, block.values), (memory.error, block.error)):
            cells[at] = lanes[live]
            # Bytes tell the two zeros apart, and let a NaN equal itself.
            require(cells[at].tobytes() == lanes[live].tobytes(), "lanes store different values")

    def exchange(self, value: Block, mask: Block | None) -> Block:
        require(are_distinct(self.offsets[self.live(mask)]), "lanes race to exchange")
        old = self.load(mask)
        self.store(value, mask)
        return old

    def update(self, use: Use, value: Operand, mask: Block | None) -> Block | None:
        """The old values, or None if they depend on the order of lanes or programs."""
        memory, live = self.memory, self.live(mask)
        at, operands = self.offsets[live], self.spread(value).certain[live]
        memory.touch(at, self.program, use)
        require(memory.error[at] == 0, "an atomic updates a rounded value")
        old = np.zeros(self.offsets.shape, self.element.storage)
        old[live] = memory.values[at]
        if self.element.is_float and use is Use.ADD and at.size and not is_repeating():
            memory.mass += np.bincount(at, np.abs(operands)).max()
            memory.unit = min(memory.unit, grain(operands, old))
            most = memory.mass + np.abs(old).max()
            require(most <= memory.unit * 2**self.element.precision, "atomic additions round")
        UPDATES[use].at(memory.values, at, operands)
        memory.is_strict[at] = False
        is_ordered = are_distinct(at) and (memory.users[at] == self.program).all()
        return Block(old, self.element) if is_ordered else None


def to_int(value: Operand) -> int:
    if isinstance(value, Block):
        require(value.dtype.is_integer and value.shape == (), "expected an integer scalar")
        steer_by(value.wrap)
        return int(value.values)
    require(isinstance(value, int), "expected an integer")
    return int(value)


@dataclass(frozen=True)
class Window:
    """A block pointer or a tensor descriptor."""

    base: Pointer
    shape: Sequence[Operand]
    strides: Sequence[Operand]
    starts: Sequence[Operand]
    block_shape: Sequence[int]

    def lanes(self, checked_axes: Sequence[int]) -> tuple[Pointer, Block]:
        offsets, inside = self.base.offsets, np.ones(self.block_shape, bool)
        for axis, index in enumerate(np.indices(self.block_shape, sparse=True)):
            index = index + to_int(self.starts[axis])
            offsets = offsets + index * to_int(self.strides[axis])
            if axis in checked_axes:
                inside &= (index >= 0) & (index < to_int(self.shape[axis]))
        return replace(self.base, offsets=offsets), Block(inside, BOOL)

    def descriptor_lanes(self, starts: Sequence[Operand]) -> tuple[Pointer, Block]:
        *strides, last = map(to_int, self.strides)
        start = int(self.base.offsets) + self.base.memory.buffer.skip
        counts = np.array([start, *strides, self.block_shape[-1], to_int(starts[-1])])
        require(
            last == 1 and counts * self.base.element.size % 16 == 0, "a descriptor is misaligned"
        )
        return replace(self, starts=starts).lanes(range(len(starts)))

    def load(self, starts: Sequence[Operand]) -> Block:
        pointer, inside = self.descriptor_lanes(starts)
        return pointer.load(inside)

    def store(self, starts: Sequence[Operand], value: Block) -> None:
        pointer, inside = self.descriptor_lanes(starts)
        pointer.store(value, inside)
