"""A kernel being written: its lines, its arguments, and what each scope has defined."""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Callable, Iterator, Mapping, Sequence, Tuple, TypeVar

from fuzz.case import Argument, Buffer, Data
from fuzz.dtypes import I32, DType

T = TypeVar("T")
Shape = Tuple[int, ...]
TARGETS = {"sm_90": 12, "sm_80": 4, "sm_89": 1.5, "sm_75": 1.5, "sm_120": 1.5, "sm_70": 1}


@dataclass(eq=False)
class Value:
    name: str
    dtype: DType
    shape: Shape
    # No approximate function went into it, so a comparison may probably depend on it.
    is_exact: bool = True
    is_used: bool = False


@dataclass(eq=False)
class Counting:
    """A scalar that tells programs or iterations apart: `count` multiples of `unit`."""

    name: str
    count: int
    unit: int = 1
    # For a loop that steps through a tensor: its length, and how the source spells that.
    step: int = 0
    extent: int = 0
    bound: str = ""

    def times(self, factor: int | str) -> str:
        """0 for the first program or iteration, `factor` for the second, and so on."""
        if factor == self.unit:
            return self.name
        number = self.name if self.unit == 1 else f"{self.name} // {self.unit}"
        return f"{number} * {factor}"


@dataclass(eq=False)
class Axis:
    """One block's stretch of a tensor's axis: the variable `index` is `start + arange(size)`."""

    index: str
    start: str
    size: int
    extent: int
    bound: str
    is_ragged: bool
    moves_with: Counting | None
    # How far below zero `index` starts.
    lead: int = 0
    # Where `index` was looked up in a table: the axis that was, which the masks speak of.
    logical: Axis | None = None


@dataclass(eq=False)
class View:
    """One block's place in a tensor."""

    pointer: str
    dtype: DType
    axes: list[Axis]
    strides: list[str]
    # The strides of the programs and iterations with which no axis moves.
    outer_strides: dict[Counting, str]
    # No other program touches it.
    is_private: bool
    suits_descriptor: bool
    # The scalars that are added to `pointer`.
    offsets: tuple[str, ...] = ()
    # The elements from here to the next iteration's block, if there is room for that.
    ahead: int = 0
    is_output: bool = False


@dataclass
class Scope:
    # Lines before the header, after it, and at the very end.
    prologue: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    epilogue: list[str] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    axes: list[Axis] = field(default_factory=list)
    views: list[View] = field(default_factory=list)
    iteration: Counting | None = None
    # The loop counts up in whole blocks, so pointers may walk along.
    is_steady: bool = False
    # For a branch: whether each of the programs that this tells apart takes it.
    takers: tuple[Counting, list[bool]] | None = None


class Builder:
    def __init__(self, seed: str, target: str | None = None) -> None:
        self.given_target = target
        self.random = random.Random(seed)
        # Whether to use what Triton's language lacks.
        self.extensions = self.chance(0.2)
        self.aim_at(TARGETS)
        self.warps = self.choose({1: 2, 2: 2, 4: 8, 8: 4, 16: 1, 32: 0.3})
        # Few sizes, so that shapes often match.
        self.sizes = [
            self.odd(2 ** self.random.randint(*bits)) for bits in ((0, 4), (2, 6), (4, 10))
        ]
        # Whether all tensors start aligned, and are dense but for odd strides between programs.
        self.has_loose_rows = False
        # Whether all tensors are aligned and dense, and all products suit an H100's tensor cores.
        self.suits_hopper = False
        # Whether integers go below zero and to the ends of their types.
        self.extreme_integers = self.chance(0.12)
        # The shares of the axes that start below zero, and of the accesses with a further mask.
        self.negative_share = self.odd_mask_share = 0.25 * self.extreme_integers
        # Whether floats may be infinite, NaN, -0 or large.
        self.extreme_floats = self.chance(0.12)
        # Whether floats are preferred and have all their bits, and any tensor may be moved.
        self.compares_bits = False
        # Whether floats are preferred, and hardly any tensor is both read and written.
        self.has_gradient = False
        self.has_narrow_floats = True
        # Whether arguments are short views, past whose ends the kernel goes on.
        self.has_short_views = self.chance(0.15)
        # The shares of the loads that are indirect, of the numbers that come from memory, and of
        # the results that nothing uses.
        self.gather_share = self.choose({0.0: 6, 0.1: 3, 0.5: 1})
        self.loaded_share = self.choose({0.0: 7, 0.1: 2, 0.4: 1})
        self.dead_share = self.choose({0.0: 6, 0.3: 1})
        # The share of the strides and bounds that the launcher cannot work out.
        self.hidden_share = 0.0
        self.arguments: dict[str, Argument] = {}
        self.buffers: dict[str, Buffer] = {}
        self.helpers: set[str] = set()
        self.programs: list[Counting] = []
        self.scopes = [Scope()]
        self._names: Counter[str] = Counter()
        # The numbers that the kernel loads, which share a buffer, and the pointer to them.
        self._numbers: list[int] = []
        self._numbers_pointer = ""
        self._runtime_share = self.random.choice([0.1, 0.6, 0.9])

    # Chance

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def aim_at(self, targets: dict[str, float]) -> None:
        self.target = self.given_target or self.choose(targets)

    def choose(self, weights: Mapping[T, float]) -> T:
        return self.random.choices(list(weights), list(weights.values()))[0]

    def one_of(self, *options: T) -> T:
        return self.random.choice(options)

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.random.sample(items, len(items))

    def odd(self, size: int) -> int:
        """The size, or now and then one that is padded to it."""
        if self.extensions and size > 2 and self.chance(0.4):
            return self.one_of(size * 3 // 4, self.random.randint(size // 2 + 1, size))
        return size

    def fits(self, shape: Sequence[int], per_thread: int = 32) -> bool:
        """Compile time grows with each thread's elements."""
        return math.prod(map(padded, shape)) <= per_thread * 32 * self.warps

    def shape(self, least_rank: int = 0) -> Shape:
        rank = max(self.choose({0: 1, 1: 6, 2: 8, 3: 2}), least_rank)
        shape = [self.one_of(*self.sizes) for _ in range(rank)]
        while not self.fits(shape):
            shape[shape.index(max(shape))] //= 2
        return tuple(shape)

    def pick(self, suits: Callable[[Value], object]) -> Value | None:
        """A visible value, most likely one that nothing uses yet."""
        weights = {value: 1 if value.is_used else 8 for value in self.values if suits(value)}
        return self.choose(weights) if weights else None

    # What is visible

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def values(self) -> list[Value]:
        return [value for scope in self.scopes for value in scope.values]

    @property
    def axes(self) -> list[Axis]:
        return [axis for scope in self.scopes for axis in scope.axes]

    @property
    def views(self) -> list[View]:
        return [view for scope in self.scopes for view in scope.views]

    @property
    def iterations(self) -> list[Counting]:
        return [scope.iteration for scope in self.scopes if scope.iteration]

    @property
    def may_be_skipped(self) -> bool:
        return any(scope.takers for scope in self.scopes)

    # Arguments

    def name(self, prefix: str) -> str:
        self._names[prefix] += 1
        return f"{prefix}{self._names[prefix]}"

    def argument(self, value: Argument) -> str:
        name = self.name("p" if isinstance(value, tuple) else "n")
        self.arguments[name] = value
        return name

    def number(self, value: int) -> str:
        """A literal, an argument or a loaded scalar with that value."""
        # A stride of one that the compiler cannot see would hide all its fast paths.
        if self.chance(self.loaded_share / (5 if value == 1 else 1)):
            text = f"tl.load({self._store_numbers([value])})"
            if value % 16 == 0 and self.chance(0.6):
                text = f"tl.multiple_of({text}, 16)"
            if self.chance(0.2):
                return text
            name = self.name("m")
            self.scopes[0].prologue.append(f"{name} = {text}")
            return name
        return self.argument(value) if self.chance(self._runtime_share) else str(value)

    def varying(self, program: Counting, values: Sequence[int]) -> str:
        """A load that gives each program its own number."""
        return f"tl.load({self._store_numbers(values)} + {program.name})"

    def unless_skipped(self, value: int, harmful: int) -> str:
        """A number that is `harmful` in the programs that never get here."""
        takers = [scope.takers for scope in self.scopes if scope.takers]
        if not takers:
            return self.number(value)
        program, takes = takers[-1]
        if not any(takes) and self.chance(0.8):
            return self.argument(harmful)
        return self.varying(program, [value if is_taken else harmful for is_taken in takes])

    def _store_numbers(self, values: Sequence[int]) -> str:
        self._numbers_pointer = self._numbers_pointer or self.argument(("numbers", 0))
        self._numbers += values
        self.buffers["numbers"] = Buffer(I32.name, tuple(self._numbers))
        return f"{self._numbers_pointer} + {len(self._numbers) - len(values)}"

    def table(self, values: Sequence[int], dtype: DType = I32) -> str:
        return self.pointer(dtype, tuple(values), 0)

    def pointer(self, dtype: DType, data: Data, skip: int, offset: int = 0) -> str:
        """An argument that points into a new buffer."""
        name = self.name("buffer")
        is_inexact = self.compares_bits and dtype.is_float
        self.buffers[name] = Buffer(dtype.name, "any" if is_inexact else data, skip)
        return self._view_argument(name, offset)

    def alias(self, pointer: str, distance: int) -> str:
        """Another argument, which points so many elements further into the same buffer."""
        first = self.arguments[pointer]
        assert isinstance(first, tuple)
        return self._view_argument(first[0], first[1] + distance)

    def _view_argument(self, buffer: str, offset: int) -> str:
        if self.has_short_views:
            return self.argument((buffer, offset, self.one_of(1, 16)))
        return self.argument((buffer, offset))

    # Lines

    def mentioned(self, text: str) -> list[Value]:
        names = set(re.findall(r"\w+", text))
        return [value for value in self.values if value.name in names]

    def emit(self, line: str) -> None:
        for value in self.mentioned(line):
            value.is_used = True
        self.scope.body.append(line)

    def let(self, prefix: str, text: str) -> str:
        """Names something that is not for later statements to pick."""
        name = self.name(prefix)
        self.emit(f"{name} = {text}")
        return name

    def program_number(self) -> tuple[str, int]:
        """A name for the program's place among all, and how many there are."""
        text, count = "0", 1
        for program in self.programs:
            text, count = f"{text} + {program.name} * {count}", count * program.count
        return self.let("g", text), count

    def define(self, text: str, dtype: DType, shape: Shape, is_exact: bool = True) -> Value:
        return self.define_all(text, [dtype], shape, is_exact)[0]

    def define_all(
        self, text: str, dtypes: Sequence[DType], shape: Shape, is_exact: bool = True
    ) -> list[Value]:
        is_exact &= all(value.is_exact for value in self.mentioned(text))
        values = [Value(self.name("v"), d, shape, is_exact or not d.is_float) for d in dtypes]
        self.emit(f"{', '.join(value.name for value in values)} = {text}")
        self.scope.values += values
        return values

    def assign(self, variable: Value, text: str) -> None:
        """Gives a variable of an outer scope a new value, which is yet to be used."""
        sources = self.mentioned(text)
        variable.is_exact &= not variable.dtype.is_float or all(v.is_exact for v in sources)
        self.emit(f"{variable.name} = {text}")
        variable.is_used = False

    @contextmanager
    def block(self, header: str, scope: Scope | None = None) -> Iterator[Scope]:
        self.emit(f"{header}:")
        position, scope = len(self.scope.body) - 1, scope or Scope()
        self.scopes.append(scope)
        yield scope
        self.scopes.pop()
        self.scope.body[position:position] = scope.prologue
        self.scope.body += [f"    {line}" for line in scope.body + scope.epilogue or ["pass"]]

    def source(self) -> str:
        body = "".join(f"    {line}\n" for line in self.scope.prologue + self.scope.body)
        kernel = f"def kernel({', '.join(self.arguments)}):\n{body}"
        return "\n\n".join(f"@tw.jit\n{text}" for text in (*sorted(self.helpers), kernel))


def padded(size: int) -> int:
    return 1 << (size - 1).bit_length()


def listed(items: Sequence[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def along(axis: int, rank: int) -> str:
    """The subscript that lays a row of numbers along one axis of a block."""
    return listed([":" if other == axis else None for other in range(rank)]) if rank > 1 else ""
