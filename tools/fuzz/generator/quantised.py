"""A product with packed weights, zero points and scales in groups, as quantised models have."""

from __future__ import annotations

from fuzz.dtypes import BF16, E4M3, E5M2, F16, F32, I32, U8, DType
from fuzz.generator.builder import Builder

# How far into their buffers the scales start, so that negative groups exist.
ROOM_BEFORE = 1024


class Layer:
    def __init__(self, k: Builder) -> None:
        self.k = k
        self.m = k.one_of(16, 32, 64, 64) if k.warps < 8 else k.one_of(16, 64, 128)
        self.n = k.one_of(16, 32, 64, 128) if k.warps > 1 else k.one_of(16, 32)
        self.step, self.blocks = k.one_of(32, 64), k.random.randint(1, 6)
        self.dtype = k.choose({F16: 4, BF16: 3, E4M3: 2, E5M2: 0.5})
        row, column = k.programs
        self.width = column.count * self.n
        self.depth = self.blocks * self.step
        # Columns may start below zero, where quotients round the other way.
        self.origin = k.choose({0: 6, -self.n: 1, -8: 0.5, 8: 0.5})
        self.limit = k.number(self.width + self.origin - k.one_of(0, 0, 1, 8, self.n // 2))
        self.rows = k.let("i", f"{row.name} * {self.m} + tl.arange(0, {self.m})")
        first = f"{column.name} * {self.n} + {k.number(self.origin)}"
        self.columns = k.let("i", f"({first}) + tl.arange(0, {self.n})")
        self.along = k.let("i", f"tl.arange(0, {self.step})")

    def column_load(self, dtype: DType, start: str, group: int) -> str:
        """One number for each `group` columns, and for each block or group along K."""
        k = self.k
        columns, mask = self.columns, ""
        edge = k.one_of("mask", "mask", "wrap", "none")
        if edge == "wrap":
            columns = f"({columns} % {self.limit})"
        elif edge == "mask":
            mask = f", {self.columns} < {self.limit}, {k.one_of(0, 0, 1)}"
        place = f"{columns} // {k.number(group)}" if group > 1 else columns
        base = k.pointer(dtype, "small", 0, ROOM_BEFORE)
        line = f"{start} // {k.number(self.step * k.one_of(1, 2))} * {self.width}"
        return k.let("x", f"tl.load({base} + {line} + {place}{mask})")

    def unpacked(self, start: str) -> str:
        k = self.k
        dtype, bits = k.one_of((I32, 4), (I32, 2), (U8, 4), (I32, 8))
        fields = dtype.bits // bits
        at = k.let("i", f"({start} + {self.along})[:, None]")
        word = k.one_of(
            f"{at} // {fields}",
            f"({at} >> {fields.bit_length() - 1})",
            f"({start} // {fields} + {self.along}[:, None] // {fields})",
        )
        columns = f"({self.columns} - {self.origin})[None, :]"
        place = k.one_of(
            f"{word} * {self.width} + {columns}", f"{word} + {columns} * {self.depth // fields}"
        )
        mask = k.one_of("", f", {self.columns}[None, :] < {self.limit}, 0")
        words = k.let("x", f"tl.load({k.pointer(dtype, 'any', 0)} + {place}{mask})")
        levels = f"(({words} >> ({at} % {fields} * {bits})) & {min(2**bits - 1, 15)})"
        zero = k.choose({"": 1, " - 8": 3, " + 3": 1, "loaded": 2})
        if zero == "loaded":
            zero = f" - ({self.column_load(I32, start, k.one_of(1, 8))} & 7)[None, :]"
        weights = f"({levels}{zero}).to({self.dtype})"
        if k.chance(0.7):
            weights += f" * {self.column_load(self.dtype, start, k.one_of(1, 1, 16))}[None, :]"
        return k.let("x", weights)

    def dense(self, start: str) -> str:
        """Contiguous along K, and now and then masked in only one arm of a branch."""
        k = self.k
        at = k.let("i", f"({start} + {self.along})[:, None]")
        columns = f"({self.columns} - {self.origin})[None, :]"
        base = k.pointer(self.dtype, "small", 0)
        pointers = k.let("i", f"{base} + {at} + {columns} * {self.depth}")
        if self.dtype.is_fp8 or k.chance(0.4):
            return k.let("x", f"tl.load({pointers})")
        end, block = k.number(self.depth - k.one_of(0, 8, 40)), k.name("x")
        # The test may be wrong about which blocks are whole.
        arms = [f"tl.load({pointers}, {at} < {end}, {k.one_of(0, 1)})", f"tl.load({pointers})"]
        for header, load in zip((f"if {start} + {self.step} > {end}", "else"), k.shuffled(arms)):
            with k.block(header):
                k.emit(f"{block} = {load}")
        return block

    def write(self) -> None:
        k = self.k
        total, index = k.let("x", f"tl.zeros({(self.m, self.n)}, {F32})"), k.name("k")
        in_blocks = k.chance(0.5)
        bounds = f"0, {k.number(self.depth)}, {self.step}"
        with k.block(f"for {index} in range({k.number(self.blocks) if in_blocks else bounds})"):
            start = k.let("i", f"{index} * {self.step}") if in_blocks else index
            place = f"{self.rows}[:, None] * {self.depth} + ({start} + {self.along})[None, :]"
            left = k.let("x", f"tl.load({k.pointer(self.dtype, 'small', 0)} + {place})")
            is_dense = self.dtype.is_fp8 or k.chance(0.25)
            product = f"tl.dot({left}, {self.dense(start) if is_dense else self.unpacked(start)})"
            if is_dense:
                group = k.one_of(8, 16, 32, 128, 24)
                product += f" * {self.column_load(F32, start, group)}[None, :]"
            if is_dense and k.chance(0.6):
                place = f"{self.rows} * {self.blocks} + {start} // {self.step}"
                product += f" * tl.load({k.pointer(F32, 'small', 0)} + {place})[:, None]"
            k.emit(f"{total} += {product}")
        if k.chance(0.3):
            k.emit(f"{total} *= tl.load({k.pointer(F32, 'small', 0)} + {self.rows})[:, None]")
        # A store that keeps the columns past the limit shows what was loaded for them.
        end = k.choose({self.limit: 4, f"{self.limit} + 4": 1, "2**20": 1})
        place = f"{self.rows}[:, None] * {self.width} + ({self.columns} - {self.origin})[None, :]"
        out = k.pointer(F32, "small", 0)
        k.emit(f"tl.store({out} + {place}, {total}, {self.columns}[None, :] < {end})")


def layer(k: Builder) -> None:
    Layer(k).write()
