"""A GEMM whose accumulator takes most of the registers, and what is then done with its result."""

from __future__ import annotations

from fuzz.dtypes import BF16, F16, F32
from fuzz.generator import addresses, control, dots, gathers, memory, operands
from fuzz.generator.builder import Axis, Builder, View, along


class _Epilogue:
    def __init__(self, k: Builder, total: str, axes: list[Axis]) -> None:
        self.k, self.total, self.axes = k, total, axes
        self.shape = tuple(axis.size for axis in axes)
        self.outputs: list[View] = []

    def loaded(self, axes: list[Axis]) -> str:
        k, dtype = self.k, self.k.one_of(F16, F16, BF16, F32)
        read = gathers.for_reading(k, axes)
        view = addresses.new_view(k, dtype, read, is_private=read == axes, data="small", tidy=1)
        if read == self.axes and k.chance(0.15):
            self.outputs.append(view)
        return f"{operands.load(k, view).name}.to({F32})"

    def combine(self, other: str) -> None:
        total = self.total
        forms = f"{total} + {other}", f"{total} * {other}", f"tl.maximum({total}, {other})"
        self.total = self.k.define(self.k.one_of(*forms), F32, self.shape).name

    def tile(self) -> None:
        self.combine(self.loaded(self.axes))

    def vector(self) -> None:
        axis = self.k.one_of(0, 1, 1)
        self.combine(self.loaded([self.axes[axis]]) + along(axis, 2))

    def diagonal(self) -> None:
        rows, columns = self.axes
        self.combine(f"({rows.index}[:, None] >= {columns.index}[None, :]).to({F32})")

    def summary(self) -> None:
        """Of the columns, or now and then of the rows, which need the whole tile."""
        k, kept = self.k, self.k.choose({1: 6, 0: 1})
        text = f"tl.{k.one_of('sum', 'max')}({self.total}, {1 - kept})"
        line = k.define(text, F32, (self.shape[kept],)).name
        if k.chance(0.2):
            self.combine(line + along(kept, 2))
            return
        view = addresses.new_view(k, F32, [self.axes[kept]], is_private=True, data="small", tidy=1)
        k.one_of(dots.add_to, memory.write)(k, view, line)

    def store(self) -> None:
        """Now and then in place, or over an earlier store."""
        k = self.k
        if self.outputs and k.chance(0.5):
            view = addresses.disguised(k, k.one_of(*self.outputs))
        else:
            dtype = k.one_of(F16, BF16, F32)
            view = addresses.new_view(k, dtype, self.axes, is_private=True, data="small", tidy=1)
            self.outputs.append(view)
        is_turned = memory.shape_of(view) != self.shape
        memory.write(k, view, f"{self.total}{'.T' * is_turned}.to({view.dtype})")


def wide_gemm(k: Builder, body: control.Body) -> None:
    product = dots.Product(k.one_of(F16, BF16), "", True)
    m, n = k.choose({(16 * k.warps, 256): 3, (32 * k.warps, 128): 1})
    n, depth = k.odd(n), k.one_of(16, 32)
    k.sizes = [m, n, depth]
    rows, columns = dots.program_axis(k, m, 0), dots.program_axis(k, n, 1)
    total = k.define(f"tl.zeros({(m, n)}, {F32})", F32, (m, n))
    epilogue = _Epilogue(k, total.name, [rows, columns])
    early = epilogue.loaded([columns]) if k.chance(0.2) else ""
    with control.stepping_loop(k, depth, k.choose({0: 0.3, 1: 2, 3: 2, 8: 1})) as iteration:
        inner = addresses.new_axis(k, depth, iteration)
        a = dots.load_operand(k, product.dtype, rows, inner)
        product.accumulate(k, total, a, dots.load_operand(k, product.dtype, inner, columns))
    if early:
        epilogue.combine(early + along(1, 2))
    steps = {
        epilogue.tile: 5,
        epilogue.vector: 2,
        epilogue.summary: 3,
        epilogue.diagonal: 0.7,
        epilogue.store: 1,
        lambda: memory.barrier(k): 0.2,
        lambda: body(k): 0.3,
    }
    for _ in range(k.random.randint(2, 5)):
        k.choose(steps)()
    epilogue.store()
