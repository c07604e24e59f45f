"""Axes whose positions are looked up in a table, or repeat."""

from __future__ import annotations

import math
from dataclasses import replace

from fuzz.dtypes import I32, I64
from fuzz.generator.builder import Axis, Builder, padded


def page_table(k: Builder, pages: int, spare: int) -> str:
    """Page numbers below `pages + spare`, which are all different or drawn freely."""
    numbers = range(pages + spare)
    draw = k.random.sample if k.chance(0.7) else lambda pool, count: k.random.choices(pool, k=count)
    return k.table(draw(numbers, min(pages, 64)), k.one_of(I32, I32, I32, I64))


def by_element(k: Builder, axis: Axis) -> Axis:
    """`table[at // page] * page + at % page`. With pages of one, that gathers rows."""
    page = k.choose({1: 4, 2: 0.5, 4: 1, 12: 0.5, 16: 5, 32: 1, 128: 1})
    pages, at = math.ceil(axis.extent / page) or 1, axis.index
    size = k.number(page) if k.chance(0.3) else page
    which, within = f"{at} // {size}", f"{at} % {size}"
    if page == padded(page) and k.chance(0.3):
        which, within = f"({at} >> {page.bit_length() - 1})", f"({at} & {page - 1})"
    mask = f", mask={at} < {axis.bound}, other=0" if k.chance(0.5) else ""
    index = f"tl.load({page_table(k, pages, 2)} + {at if page == 1 else which}{mask})"
    if page > 1:
        index = f"{index} * {size} + {within}"
    run = min(page, axis.size)
    if run > 1 and page == padded(page) and axis.size == padded(axis.size) and k.chance(0.2):
        index = f"tl.max_contiguous(tl.multiple_of({index}, {run}), {run})"
    return looked_up(k, axis, index, "", (pages + 2) * page)


def by_tile(k: Builder, axis: Axis) -> Axis:
    """One page number for the whole block. In a loop, each page may name the next."""
    pages = axis.moves_with.count if axis.moves_with else 1
    table, which = page_table(k, pages or 1, 2), axis.moves_with.times(1) if axis.moves_with else 0
    page = f"tl.load({table} + {which}).to({I32})"
    if k.scope.iteration and k.scope.is_steady and k.chance(0.25):
        page = k.name("i")
        k.scope.prologue.append(f"{page} = tl.load({table}).to({I32})")
        k.scope.epilogue.append(f"{page} = tl.load({table} + {page}).to({I32})")
    start = k.let("i", f"{page} * {axis.size}")
    index = f"{start} + tl.arange(0, {axis.size})"
    return looked_up(k, axis, index, start, (pages + 3) * axis.size)


def looked_up(k: Builder, axis: Axis, index: str, start: str, extent: int) -> Axis:
    name, bound = k.let("i", index), k.number(extent)
    return Axis(name, start, axis.size, extent, bound, False, axis.moves_with, logical=axis)


def repeated(k: Builder, axis: Axis) -> Axis:
    """Several lanes come to one position, which is within the same block."""
    row, few = f"tl.arange(0, {axis.size})", k.number(k.random.randint(1, axis.size))
    factor = k.number(k.one_of(2, 3, 4, 32, 128))
    forms = {
        f"tl.minimum({axis.index}, {axis.bound} - 1)": 3,
        f"{axis.start} + tl.minimum({row}, {few} - 1)": 2,
        f"{axis.start} + tl.maximum({row} - {few}, 0)": 1,
        f"{axis.start} + tl.where({row} < {few}, {row}, 0)": 1,
        f"{axis.start} + {row} // {factor}": 2,
        f"{axis.start} + {row} % {few}": 2,
        f"{axis.start} + ({row} & {k.number(k.one_of(1, 7, 31, -2, -33))})": 1,
        f"{axis.start} + {row} * {k.number(0)}": 1,
    }
    return replace(axis, index=k.let("i", k.choose(forms)), start="")


def for_reading(k: Builder, axes: list[Axis]) -> list[Axis]:
    """The axes, of which one may now be indirect. Any program may read what they lead to."""
    if not axes or not k.chance(k.gather_share):
        return axes
    weights = {dim: 4 if axis.moves_with in k.iterations else 1 for dim, axis in enumerate(axes)}
    dim = k.choose(weights)
    if axes[dim].lead:
        return axes
    indirect = k.choose({by_element: 6, by_tile: 3, repeated: 1})(k, axes[dim])
    return [*axes[:dim], indirect, *axes[dim + 1 :]]
