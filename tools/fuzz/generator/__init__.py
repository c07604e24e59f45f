"""Writes random, well-typed kernels.

A kernel has a grid, a theme that opens it, and some random statements. Each module of statements
has a table of weights: to fuzz a new feature, add a function there and teach the twin its meaning.
"""

from __future__ import annotations

import itertools
import random
from contextlib import contextmanager, nullcontext
from typing import Iterator

from fuzz import twin
from fuzz.case import Case
from fuzz.generator import (
    addresses,
    arithmetic,
    blocks,
    control,
    dots,
    floats,
    layers,
    memory,
    operands,
)
from fuzz.generator import gradients as differentiable
from fuzz.generator.builder import Builder, Counting
from fuzz.generator.counters import counting_loop
from fuzz.generator.epilogues import wide_gemm
from fuzz.generator.passes import row_in_passes, rows_in_turn
from fuzz.generator.placements import with_placements
from fuzz.generator.quantised import layer
from fuzz.generator.spellings import respelt
from fuzz.twin.slopes import Slopes

SIMPLE = {
    **memory.STATEMENTS,
    **arithmetic.STATEMENTS,
    **blocks.STATEMENTS,
    **dots.STATEMENTS,
    **floats.STATEMENTS,
}
MOST_SCOPES = 3


def statements(k: Builder, most: int = 3) -> None:
    for _ in range(k.random.randint(1, most)):
        if len(k.scopes) < MOST_SCOPES and k.chance(0.12):
            k.choose(control.STATEMENTS)(k, statements)
        else:
            weights = {**SIMPLE, **blocks.EXTENSIONS} if k.extensions else SIMPLE
            k.choose({**weights, **differentiable.STATEMENTS} if k.has_gradient else weights)(k)


@contextmanager
def open_grid(k: Builder, counts: list[int]) -> Iterator[tuple[int, ...]]:
    """Numbers the pieces of work: by the grid's axes, or by dividing one number."""
    if len(counts) != 2 or k.chance(0.5):
        axes = k.shuffled(range(len(counts)))
        k.programs = [Counting(k.let("g", f"tl.program_id({a})"), counts[a]) for a in axes]
        yield tuple(counts)
        return
    (rows, columns), tile = counts, k.let("g", "tl.program_id(0)")
    tiles, is_persistent = rows * columns, k.chance(0.35)
    header = f"for tile in range({tile}, {k.number(tiles)}, tl.num_programs(0))"
    with k.block(header) if is_persistent else nullcontext():
        tile, width = "tile" if is_persistent else tile, k.number(columns)
        row, column = f"{tile} // {width}", f"{tile} % {width}"
        if k.chance(0.5):
            first = k.let("g", f"{tile} // (2 * {width}) * 2")
            height = k.let("g", f"min({k.number(rows)} - {first}, 2)")
            within = k.let("g", f"{tile} % (2 * {width})")
            row, column = f"{first} + {within} % {height}", f"{within} // {height}"
        k.programs = [Counting(k.let("g", row), rows), Counting(k.let("g", column), columns)]
        yield (k.random.randint(1, tiles) if is_persistent else tiles,)


@contextmanager
def one_program(k: Builder) -> Iterator[tuple[int, ...]]:
    """Nothing that the kernel computes depends on its place in the grid."""
    k.programs = [Counting(k.let("g", k.argument(0)), 1)]
    yield (1,)


def mixed(k: Builder) -> None:
    statements(k, 9)


def rows(k: Builder, size: int) -> None:
    """The shape of softmax and the norms: a row, its reductions, and the row again."""
    size = k.odd(size)
    k.sizes = [size, size, k.one_of(1, 2)]
    dtype = operands.some_dtype(k, lambda dtype: dtype.bits in (16, 32))
    addresses.new_axis(k, size, k.programs[0] if k.chance(0.25) else None)
    row = operands.load_new(k, dtype, (size,))
    for _ in range(k.one_of(0, 1, 1, 2)):
        k.choose({blocks.reduction: 5, blocks.scan: 1, arithmetic.approximate: 1})(k)
        row = k.define(arithmetic.combination(k, row.name, dtype, row.shape), dtype, row.shape)
    if k.chance(0.3):
        k.one_of(memory.store_again, memory.load_again, arithmetic.binary)(k)


def long_rows(k: Builder) -> None:
    k.warps = k.one_of(4, 8, 16, 32, 32)
    rows(k, 32 * k.warps * k.choose({8: 2, 16: 2, 32: 3, 64: 3, 128: 2}))


def tiny_rows(k: Builder) -> None:
    rows(k, k.one_of(1, 4, 16, 32, 64, 128, 256))
    if k.chance(0.4):
        statements(k)


def loose_rows(k: Builder) -> None:
    """Rows of tensors that are aligned themselves, but whose strides are odd."""
    k.has_loose_rows = True
    k.one_of(tiny_rows, tiny_rows, long_rows, running_totals)(k)


def running_totals(k: Builder) -> None:
    k.extreme_floats |= k.chance(0.2)
    floats.running_totals(k)


def passes(k: Builder) -> None:
    row_in_passes(k, is_long=False)


def long_passes(k: Builder) -> None:
    k.aim_at({"sm_90": 6, "sm_120": 1})
    k.warps = k.one_of(4, 8, 16, 32)
    row_in_passes(k, is_long=True)


def loops_of_rows(k: Builder) -> None:
    k.warps = k.one_of(2, 4, 8, 16)
    rows_in_turn(k)


def counters(k: Builder) -> None:
    counting_loop(k)


def streaming(k: Builder) -> None:
    control.loop(k, lambda k: k.one_of(blocks.reduction, arithmetic.binary, statements)(k))


def gemm(k: Builder) -> None:
    k.warps = k.choose({1: 1, 2: 1, 4: 10, 8: 6, 16: 0.5})
    k.choose({dots.gemm: 3, dots.attention: 1, dots.chain: 0.3})(k, statements)
    if k.chance(0.5):
        statements(k, 2)


def hopper(k: Builder) -> None:
    """Loops of dots that get TMA, a producer and persistent thread blocks."""
    k.suits_hopper, k.warps = True, k.one_of(4, 8)
    k.hidden_share = k.one_of(0, 0, 0.4)
    k.aim_at({"sm_90": 6, "sm_120": 1, "sm_100": 0.3})
    k.one_of(dots.gemm, dots.attention)(k, statements)


def chains(k: Builder) -> None:
    """Several products in each step, whose operands all suit the producer."""
    k.suits_hopper, k.warps = True, k.one_of(4, 8)
    k.gather_share = k.odd_mask_share = 0
    k.aim_at({"sm_90": 8, "sm_80": 1})
    dots.chain(k, statements)


def additions(k: Builder) -> None:
    """Products that are added to memory, in the loop or after it."""
    k.suits_hopper, k.warps = True, k.one_of(4, 8)
    k.aim_at({"sm_90": 6, "sm_120": 1})
    dots.gemm(k, statements, add_share=1)


def epilogues(k: Builder) -> None:
    k.suits_hopper, k.warps, k.dead_share = True, k.one_of(4, 8, 8), 0
    k.aim_at({"sm_90": 1})
    wide_gemm(k, statements)


def paged(k: Builder) -> None:
    """Loops of dots whose operands, bounds and bases come from tables."""
    k.gather_share, k.loaded_share = k.one_of(0.4, 0.8), k.one_of(0, 0.1, 0.3)
    k.one_of(gemm, hopper)(k)


def spellings(k: Builder) -> None:
    k.aim_at({"sm_90": 2, "sm_80": 1, "sm_120": 0.3})
    k.warps = k.one_of(4, 8)
    k.extensions, k.dead_share = False, 0
    respelt(k)


def quantised(k: Builder) -> None:
    k.warps, k.extensions = k.one_of(1, 2, 4, 4, 4, 8), False
    layer(k)


def dead_dots(k: Builder) -> None:
    k.dead_share = 0.4
    k.one_of(gemm, hopper, hopper)(k)


def integers(k: Builder) -> None:
    """One place at a time gets the extreme numbers, so that its fast paths are still taken."""
    k.extreme_integers, k.negative_share, k.odd_mask_share = True, 0, 0
    place = k.choose({"offsets": 4, "masks": 3, "axes": 2, "loops": 2})
    if place == "loops":
        control.loop(k, k.one_of(lambda k: statements(k, 1), arithmetic.scalar_quotient))
        return
    if place == "offsets":
        k.gather_share = k.one_of(0, 0, 0.8)
    elif place == "masks":
        k.odd_mask_share = 0.7
    else:
        k.negative_share = 0.7
    for _ in range(k.random.randint(1, 3)):
        (memory.load_at_odd_places if place == "offsets" else memory.load)(k)
    if k.chance(0.3):
        k.one_of(arithmetic.positions, arithmetic.unary, arithmetic.binary)(k)


def overlaps(k: Builder) -> None:
    """Accesses that meet: within a block, and through views that seem apart."""
    k.has_short_views = True
    meetings = {
        memory.update_repeated_places: 3,
        memory.load_again: 1,
        memory.store_again: 1,
        memory.store_ahead: 2 if k.chance(0.5) else 0,
    }

    def meet(k: Builder) -> None:
        memory.load(k)
        for _ in range(k.random.randint(1, 3)):
            k.choose(meetings)(k)

    if k.chance(0.3):
        gemm(k)
    elif meetings[memory.store_ahead]:
        control.loop(k, meet)
    else:
        meet(k)


def branches(k: Builder) -> None:
    """Tiny programs, which may share a thread block, that take different paths."""
    k.sizes = [k.one_of(1, 4, 16), k.one_of(4, 16, 32)]
    k.choose({control.guarded_loop: 3, control.branch: 1})(k, lambda k: statements(k, 1))


def invariance(k: Builder) -> None:
    """Inexact arithmetic in one program, which `with_placements` will copy."""
    k.compares_bits = True
    k.extreme_floats = k.extreme_integers = False
    k.dead_share = k.odd_mask_share = 0
    k.choose({row_sums: 6, long_rows: 1, running_totals: 2, mixed: 2, gemm: 1.5, hopper: 1.5})(k)


def row_sums(k: Builder) -> None:
    rows(k, k.one_of(16, 64, 128, 128, 256, 512, 1024))
    k.choose({blocks.reduction: 4, blocks.scan: 1, arithmetic.binary: 1})(k)


def recurrences(k: Builder) -> None:
    is_nested = len(k.scopes) == 1 and k.chance(0.3)
    differentiable.recurrence(k, recurrences if is_nested else statements)


def gradients(k: Builder) -> None:
    """Half have no floats of 16 bits, whose roundings could hide a small mistake."""
    k.has_gradient, k.has_narrow_floats, k.extreme_floats = True, k.chance(0.5), False
    others = {streaming: 1.5, tiny_rows: 1, branches: 1, integers: 0.5, gemm: 1, paged: 0.3}
    shaped = {layers.softmax: 3, layers.norm: 2, layers.product: 2}
    k.choose({mixed: 6, recurrences: 4, **others, **shaped})(k)


THEMES = {
    mixed: 8,
    gemm: 3,
    hopper: 2,
    chains: 1,
    additions: 1,
    epilogues: 0.7,
    paged: 2,
    spellings: 2,
    quantised: 2,
    dead_dots: 1,
    streaming: 2,
    tiny_rows: 2,
    long_rows: 1.5,
    loose_rows: 2,
    running_totals: 1.5,
    passes: 1,
    long_passes: 1,
    loops_of_rows: 1,
    counters: 1,
    integers: 4,
    overlaps: 2,
    branches: 1.5,
    invariance: 2.5,
}
# `gradients` checks something else, so it runs only when it is named.
NAMED_THEMES = {theme.__name__: theme for theme in (*THEMES, gradients)}
THEME_NAMES = list(NAMED_THEMES)


def write(k: Builder, theme: control.Body) -> Case:
    is_tiny = theme in (tiny_rows, branches)
    counts = [k.one_of(1, 2, 2, 3) for _ in range(k.choose({1: 5, 2: 5, 3: 0.7}))]
    if theme is loose_rows:
        counts = [k.random.randint(2, 5)]
    if is_tiny:
        counts[0] = k.random.randint(3, 24 // len(counts))
    if theme in (hopper, chains, additions, paged, spellings, quantised, dead_dots):
        # A persistent thread block must get a second program, on a real GPU too.
        counts = [17, 16] if k.chance(0.015) else [k.random.randint(1, 4) for _ in range(2)]
    if theme is epilogues:
        counts = [k.one_of(1, 2, 3), k.one_of(1, 2)]
    if theme in (long_rows, long_passes):
        counts = counts[:1]
    with one_program(k) if theme is invariance else open_grid(k, counts) as grid:
        with control.guard(k) if k.chance(0.03) else nullcontext():
            theme(k)
        control.store_unused(k)
    options = {"num_warps": k.warps, "num_stages": k.one_of(1, 2, 3, 3, 4, 5)}
    if k.chance(0.05):
        options["enable_fp_fusion"] = False
    return Case(
        k.source(),
        grid,
        k.buffers,
        k.arguments,
        options,
        k.target,
        checked=k.chance(0.25),
        as_many_programs=theme is not invariance and k.chance(0.9 if is_tiny else 0.4),
        as_huge_tensor=k.chance(0.08),
    )


def generate(
    seed: int, theme_name: str | None = None, target: str | None = None
) -> tuple[Case, dict[str, twin.Memory]]:
    """The first kernel for this seed that has one right answer, and that answer."""
    # The theme stays through all attempts, or the easy ones would crowd out the rest.
    theme = NAMED_THEMES[theme_name] if theme_name else Builder(str(seed)).choose(THEMES)
    for attempt in itertools.count():
        case = write(Builder(f"{seed}/{attempt}", target), theme)
        try:
            memories = twin.run(case)
            if theme is gradients:
                draw = random.Random(f"{seed}/{attempt}")
                case = differentiable.with_gradient(case, memories, draw)
                Slopes(case, memories)
        except twin.Undefined:
            continue
        if theme is invariance:
            case = with_placements(case, memories, random.Random(seed))
        return case, memories
    raise AssertionError("unreachable")
