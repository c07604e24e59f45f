"""One product, spelt twice. The twin holds both spellings to the same values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

from fuzz.dtypes import F16, F32
from fuzz.generator.builder import Builder


@dataclass
class Product:
    """`a @ b` over the blocks of K that `wanted` marks, times a scale for each row and block."""

    m: int
    n: int
    step: int
    blocks: int
    depth: int
    wanted: list[bool]
    a: str
    b: str
    scales: str
    row_stride: int


class Spelling:
    def __init__(self, k: Builder, product: Product) -> None:
        self.k, self.p = k, product
        self.depth, self.stride = k.number(product.depth), k.number(product.row_stride)
        self.along = k.let("i", f"tl.arange(0, {product.step})")
        row, column = (each.name for each in k.programs)
        first = k.one_of(f"{row} * {product.m}", f"({row} << {product.m.bit_length() - 1})")
        rows = f"{first} + tl.arange(0, {product.m})"
        if k.chance(0.25):
            rows = f"tl.load({k.table(range(k.programs[0].count * product.m))} + {rows})"
        self.rows = k.let("i", f"({rows}).to(tl.uint32)" if k.chance(0.1) else rows)
        self.columns = k.let("i", f"{column} * {product.n} + tl.arange(0, {product.n})")
        self.pages = k.table(range(product.blocks * product.step // 16)) if k.chance(0.2) else ""
        self.unit = "None, " * k.chance(0.2)
        self.shape = (1,) * bool(self.unit) + (product.m, product.n)
        self.total = k.let("x", f"tl.zeros({self.shape}, {F32})")

    def loads(self, start: str, exists: str = "") -> tuple[str, str]:
        k, p = self.k, self.p
        at = k.let("i", f"{start} + {self.along}")
        inside = f"({at} < {self.depth}){exists and f' & ({exists})'}"
        inside, lines = k.let("x", inside), at
        if self.pages:
            lines = k.let("i", f"tl.load({self.pages} + {at} // 16, {inside}, 0) * 16 + {at} % 16")
        down, across = f"[{self.unit}:, None]", f"[{self.unit}None, :]"
        a = f"{p.a} + {self.rows}{down} * {self.stride} + {at}{across}"
        b = f"{p.b} + {lines}{down} * {p.n * k.programs[1].count} + {self.columns}{across}"
        return f"tl.load({a}, {inside}{across}, 0)", f"tl.load({b}, {inside}{down}, 0)"

    def add(self, start: str, operands: tuple[str, str] | None = None) -> None:
        k, p, total = self.k, self.p, self.total
        a, b = operands or self.loads(start)
        if p.scales:
            at = f"{self.rows} * {p.blocks} + ({start}) // {p.step}"
            scale = k.let("x", f"tl.load({p.scales} + {at})")
            k.emit(f"{total} += tl.dot({a}, {b}) * {scale}[{self.unit}:, None]")
        else:
            k.emit(k.one_of(f"{total} = tl.dot({a}, {b}, {total})", f"{total} += tl.dot({a}, {b})"))

    def guarded(self, start: str, may_continue: bool = False) -> None:
        k = self.k
        if all(self.p.wanted) and k.chance(0.8):
            self.add(start)
            return
        flag = (
            f"tl.load({k.table([int(each) for each in self.p.wanted])} + {start} // {self.p.step})"
        )
        if may_continue and k.chance(0.5):
            with k.block(f"if {flag} == 0"):
                k.emit("continue")
            self.add(start)
        else:
            with k.block(f"if {flag} > 0"):
                self.add(start)

    def counted(self) -> None:
        k, step = self.k, self.p.step
        last = f"({self.p.blocks - 1} * {k.number(step)})"
        start = k.name("k")
        bounds = k.one_of(f"0, {self.depth}, {step}", f"{last}, -1, -{step}")
        with k.block(f"for {start} in range({bounds})"):
            self.guarded(start, may_continue=True)

    def while_loop(self) -> None:
        k, p = self.k, self.p
        goes_down = k.chance(0.3)
        start = k.let("k", f"tl.full((), {(p.blocks - 1) * p.step * goes_down}, tl.int32)")
        up = (
            f"{start} < {self.depth}",
            f"{self.depth} - 1 >= {start}",
            f"{start} < tl.cast({self.depth}, tl.int64)",
            f"{start} != {k.number(p.blocks * p.step)}",
        )
        with k.block(
            f"while {k.one_of(f'{start} >= 0', f'{start} > -1') if goes_down else k.one_of(*up)}"
        ):
            self.guarded(start)
            k.emit(f"{start} {'-' if goes_down else '+'}= {k.number(p.step)}")

    def breaking(self) -> None:
        k = self.k
        start, tests_first = k.let("k", "tl.zeros((), tl.int32)"), k.chance(0.6)
        with k.block(k.one_of("while True", f"for _ in range({k.number(2**30)})")):
            for is_first in (True, False):
                if is_first == tests_first:
                    with k.block(f"if {start} >= {self.depth}"):
                        k.emit("break")
                if is_first:
                    self.guarded(start)
                    k.emit(f"{start} += {self.p.step}")

    def listed(self) -> None:
        k = self.k
        blocks = [block for block, is_wanted in enumerate(self.p.wanted) if is_wanted]
        table, index = k.table([*k.shuffled(blocks), 0]), k.name("k")
        with k.block(f"for {index} in range({k.number(len(blocks))})"):
            self.add(k.let("k", f"tl.load({table} + {index}) * {self.p.step}"))

    def ahead(self) -> None:
        k, step = self.k, self.p.step
        a, b = (k.let("x", each) for each in self.loads("0"))
        start = k.name("k")
        with k.block(f"for {start} in range(0, {self.depth}, {step})"):
            self.add(start, (a, b))
            exists = k.one_of("", f"{start} + {step} < {self.depth}")
            k.emit(f"{a}, {b} = {', '.join(self.loads(f'{start} + {step}', exists))}")

    def unrolled(self) -> None:
        k, step = self.k, self.p.step
        start = k.name("k")
        with k.block(f"for {start} in range(0, {self.depth}, {2 * step})"):
            self.add(start)
            self.add(f"{start} + {step}")

    def write(self) -> None:
        k, p = self.k, self.p
        loops: list[Callable[[], None]] = [
            self.counted,
            self.while_loop,
            self.breaking,
            self.listed,
        ]
        if all(p.wanted):
            loops += [self.ahead, self.ahead, self.unrolled]
        k.one_of(*loops)()
        k.define(f"tl.reshape({self.total}, {(p.m, p.n)})", F32, (p.m, p.n))


def respelt(k: Builder) -> None:
    step, blocks = k.one_of(32, 64), k.random.randint(1, 7)
    share = k.one_of(1, 1, 0.5)
    product = Product(
        m=16 * k.warps,
        n=k.one_of(16, 32, 64),
        step=step,
        blocks=blocks,
        depth=blocks * step - k.one_of(0, 0, 8, 16, 3),
        wanted=[k.chance(share) for _ in range(blocks)],
        a=k.pointer(F16, "small", 0),
        b=k.pointer(F16, "small", 0),
        scales=k.pointer(F32, "small", 0) if k.chance(0.25) else "",
        row_stride=blocks * step + k.one_of(0, 0, 0, 8, 1),
    )
    for _ in range(2):
        Spelling(k, product).write()
