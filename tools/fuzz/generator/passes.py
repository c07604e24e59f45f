"""Several loops over one row, which often fits in a single block."""

from __future__ import annotations

from fuzz.dtypes import F32, I32
from fuzz.generator.builder import Builder


def row_in_passes(k: Builder) -> None:
    block, dtype = k.odd(k.one_of(16, 64, 512, 2048)), k.one_of(I32, F32)
    length = k.one_of(block, block, block - 1, block // 2 + 3, 2, block + 1, 2 * block - 8, 0)
    n, stride = k.argument(length), k.number(2 * block + k.one_of(0, 0, 1, 4))
    row = k.programs[0].name
    for program in k.programs[1:]:
        row = f"({row}) * {program.count} + {program.name}"
    source, other = (k.pointer(dtype, "small", 0) for _ in range(2))
    x = k.let("p", f"{source} + ({row}) * {stride}")
    total = k.define(f"tl.full((), 1, {dtype})", dtype, ())
    for _ in range(k.random.randint(2, 4)):
        size, step = k.one_of(block, block, block, 16), k.name("i")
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
                place = f"{target} + ({row}) * {stride} + {col}"
                k.emit(f"tl.store({place}, {v} + tl.minimum({total.name}, 3), {col} < {n})")
