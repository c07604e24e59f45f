"""Several loops over one row, and one loop over several rows."""

from __future__ import annotations

from fuzz.dtypes import F32, I32
from fuzz.generator.builder import Builder


def row_in_passes(k: Builder, is_long: bool) -> None:
    """The row often fits in a single block, or if it is long, in shared memory."""
    dtype, (row, _) = k.one_of(I32, F32), k.program_number()
    if is_long:
        block = small = k.one_of(1024, 2048, 4096)
        length = room = k.one_of(8193, 12288, k.random.randint(8000, 20_000), 33_000)
    else:
        block, small = k.odd(k.one_of(16, 64, 512, 2048)), 16
        length = k.one_of(block, block, block - 1, block // 2 + 3, 2, block + 1, 2 * block - 8, 0)
        room = 2 * block
    n, stride = k.argument(length), k.number(room + k.one_of(0, 0, 1, 4))
    source, other = (k.pointer(dtype, "small", 0) for _ in range(2))
    x = k.let("p", f"{source} + {row} * {stride}")
    total = k.define(f"tl.full((), 1, {dtype})", dtype, ())
    for _ in range(k.random.randint(2, 4)):
        size, step = k.one_of(block, block, block, small), k.name("i")
        counts = k.chance(0.3)
        bounds = f"tl.cdiv({n}, {size})" if counts else f"0, {n}, {size}"
        with k.block(f"for {step} in range({bounds})"):
            col = k.let("i", f"{step} * {size if counts else 1} + tl.arange(0, {size})")
            v = k.let("x", f"tl.load({x} + {col}, {col} < {n}, {k.one_of(0, 0, 1, -2)})")
            action = k.choose({"sum": 2, "max": 2, "store": 2, "update": 1})
            if action == "sum":
                k.assign(total, f"{total.name} + tl.sum({v})")
            elif action == "max":
                k.assign(total, f"tl.maximum({total.name}, tl.max({v}))")
            else:
                # An alias is the same row under another name.
                target = other if action == "store" else k.one_of(source, k.alias(source, 0))
                place = f"{target} + {row} * {stride} + {col}"
                k.emit(f"tl.store({place}, {v} + tl.minimum({total.name}, 3), {col} < {n})")


def rows_in_turn(k: Builder) -> None:
    """Each program reduces its rows one after another, as a norm's backward does."""
    block, dtype = 32 * k.warps * k.one_of(4, 8, 8), k.one_of(I32, F32)
    if k.chance(0.3):
        k.warps, block = 8, 4096
    length = k.one_of(block, block - 16, 16 * k.random.randint(block // 32, block // 16), block - 3)
    number, programs = k.program_number()
    share = k.random.randint(1, 5)
    n, stride = k.argument(length), k.number(k.one_of(length, block))
    rows = k.argument(programs * share - k.one_of(0, 0, 1))
    source, second, other = (k.pointer(dtype, "small", 0) for _ in range(3))
    col = k.let("i", f"tl.arange(0, {block})")
    total = k.define(f"tl.zeros(({block},), {dtype})", dtype, (block,))
    shift = k.define(f"tl.full((), {k.one_of(0, 16, -5)}, {I32})", I32, ())
    first, row = f"{number} * {share}", k.name("i")
    bounds = k.one_of(f"{first}, min({first} + {share}, {rows})", f"{number}, {rows}, {programs}")
    with k.block(f"for {row} in range({bounds})"):
        at = k.let("i", f"{row} * {stride} + {col}")
        v, w = (
            k.let("x", f"tl.load({each} + {at}, {col} < {n}, {k.one_of(0, 0, 1, -2)})")
            for each in (source, k.one_of(source, second))
        )
        for _ in range(k.random.randint(1, 3)):
            reduction = k.one_of("tl.sum", "tl.sum", "tl.max")
            terms = [f"{reduction}({each})" for each in (v, w)[: k.one_of(1, 2)]]
            v = k.let("x", f"{w} + tl.minimum(tl.maximum({' - '.join(terms)}, -4), 4)")
            if k.chance(0.1):
                v = k.let("x", f"{v} + tl.minimum({total.name}, 1)")
        if k.chance(0.4):
            # In the first iteration alone, the ranges of its sides would decide this.
            v = k.let("x", f"tl.where({shift.name} + {col} < {k.one_of(n, block + 16)}, {v}, 1)")
            k.assign(shift, f"{shift.name} * 2 + {block // 8}")
        target = k.choose({other: 6, source: 1, k.alias(source, 0): 1})
        k.emit(f"tl.store({target} + {at}, {v}, {col} < {n})")
        k.assign(total, f"{total.name} + {k.one_of(v, w)}")
