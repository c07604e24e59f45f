"""The shapes of a model's layers, whose backward is derived in ways of its own, and near misses."""

from __future__ import annotations

from contextlib import contextmanager, nullcontext
from typing import Iterator

from fuzz.dtypes import BF16, F16, F32, F64, I32
from fuzz.generator.builder import Builder


class _Row:
    """Each program's row of one tensor, which it may pass over several times."""

    def __init__(self, k: Builder) -> None:
        self.k, (self.number, self.rows) = k, k.program_number()
        self.dtype = k.one_of(F32, F32, F64, *[BF16, F16] * k.has_narrow_floats)
        self.wide = F64 if self.dtype is F64 else F32
        self.block, self.is_looped = k.one_of(8, 64, 1024, 2048), k.chance(0.7)
        blocks = k.one_of(1, 2, 3, 9 if self.block < 1024 else 2) if self.is_looped else 1
        self.length = blocks * self.block - k.one_of(0, 0, 3)
        self.bound = k.number(self.length)
        # Rows may share an element.
        stride = k.number(self.length - k.chance(0.1))
        self.start = k.let(
            "x", f"{k.pointer(self.dtype, 'quarters', 0)} + {self.number} * {stride}"
        )

    @contextmanager
    def visit(self, other: str) -> Iterator[tuple[str, str, str]]:
        """Gives the columns, their mask and their values."""
        k, start = self.k, self.k.name("k")
        bound = f"{self.bound} - 2" if k.chance(0.05) else self.bound
        header = f"for {start} in range(0, {bound}, {self.block})"
        with k.block(header) if self.is_looped else nullcontext():
            first = f"{start} + " * self.is_looped
            column = k.let("i", f"{first}tl.arange(0, {self.block})")
            inside = k.let("x", f"{column} < {bound}")
            load = f"tl.load({self.start} + {column}, mask={inside}, other={other})"
            yield column, inside, k.let("x", f"{load}.to({self.wide})")

    def variable(self, value: str, shape: tuple[int, ...] = ()) -> str:
        return self.k.let("x", f"tl.full({shape}, {value}, {self.wide})")

    def output(self) -> str:
        return f"{self.k.pointer(self.dtype, 'small', 0)} + {self.number} * {self.length}"

    def pick(self) -> str:
        """Mostly from the program's own row."""
        k, reach = self.k, self.length if self.k.chance(0.7) else 2 * self.length
        shared = k.random.randrange(self.length)
        labels = [k.random.randrange(reach) for _ in range(self.rows)]
        if k.chance(0.2):
            labels = [shared - row * self.length for row in range(self.rows)]
        label = k.let("x", f"tl.load({k.table(labels, I32)} + {self.number})")
        mask = k.one_of("", "", f", mask={label} % 3 != 0, other=1")
        load = f"tl.load({self.start} + {label}{mask})"
        if k.chance(0.7):
            return k.let("x", f"{load}.to({self.wide})")
        picked = self.variable("0")
        with k.block(f"if {label} % 2 == 0"):
            k.emit(f"{picked} = {load}.to({self.wide})")
        return picked


def _slip(k: Builder, right: str, *wrong: str) -> str:
    return k.one_of(*wrong) if k.chance(0.08) else right


def softmax(k: Builder) -> None:
    """Its maximum cancels, unless something slips."""
    row = _Row(k)
    exp, per_unit = k.one_of(("tl.exp", "1"), ("tl.exp2", "1.4426950408889634"))
    scale = k.one_of("", "", " * 0.5", f" * {k.argument(0.75)}")
    picked = row.pick() if k.chance(0.25) else ""
    top, total = row.variable("-float('inf')"), row.variable(k.one_of("0", "0", "1"))
    is_online = k.chance(0.6)
    if not is_online:
        with row.visit("-float('inf')") as (_, _, v):
            k.emit(f"{top} = tl.maximum({top}, tl.max({v}))")
    with row.visit("-float('inf')") as (column, inside, v):
        new = k.let("x", f"tl.maximum({top}, tl.max({v}))") if is_online else top
        shift = _slip(k, new, f"{new} * 0.5", f"tl.where({column} == 1, 0, {new})")
        terms = k.let("x", f"{exp}(({v} - {shift}){scale})")
        terms = k.one_of(terms, f"tl.where({inside}, {terms}, {_slip(k, '0', '1')})")
        fade = _slip(k, f" * {exp}(({top} - {new}){scale})", "", " * 0.5") if is_online else ""
        with (
            k.block(f"if {k.number(1)} > tl.min({column}) % 3") if k.chance(0.15) else nullcontext()
        ):
            k.emit(f"{total} = {total}{fade} + tl.sum({terms})")
            k.emit(f"{top} = {new}")
    if k.chance(0.5):
        with row.visit("0") as (column, inside, v):
            share = f"{exp}(({v} - {top}){scale}) / {_slip(k, total, f'({total} + 1)', '2')}"
            k.emit(f"tl.store({row.output()} + {column}, {share}, mask={inside})")
        if not picked and k.chance(0.7):
            return
    picked = picked or (row.pick() if k.chance(0.7) else "0")
    logarithm = f"tl.log({total}) * {_slip(k, per_unit, '1', '1.25')}"
    k.emit(f"tl.store({row.output()}, {_slip(k, f'{top}{scale}', '0')} + {logarithm} - {picked})")


def norm(k: Builder) -> None:
    """Each row is scaled by its own sums, and by weights that all programs load."""
    row, factor = _Row(k), "1"
    for _ in range(k.one_of(1, 2)):
        shape = k.one_of((), (row.block,))
        total = row.variable("0", shape)
        with row.visit("0") as (_, inside, v):
            term = k.one_of(f"{v} * {v}", f"tl.where({inside}, tl.abs({v}) * {factor}, 0)")
            earlier = _slip(k, total, f"{total} * 0.5")
            k.emit(f"{total} = {earlier} + {term if shape else f'tl.sum({term})'}")
        factor = k.let(
            "x", f"tl.rsqrt({f'tl.sum({total})' if shape else total} / {row.length} + 1)"
        )
    branch = k.block(f"if {row.number} != 1") if k.chance(0.2) else nullcontext()
    with branch, row.visit("0") as (column, inside, v):
        place = k.one_of(column, column, f"{column} % 4", f"{column} + {k.programs[0].name}")
        mask = k.one_of(inside, inside, f"{inside} & ({column} != {row.number})")
        weight = f"tl.load({k.pointer(row.dtype, 'quarters', 0)} + {place}, mask={mask}, other=1)"
        value = k.let("x", f"{v} * {factor} * {weight}")
        if k.chance(0.3):
            # Without its guards, the backward gets a NaN from what this drops.
            value = f"tl.where({v} > 0, tl.sqrt(tl.where({v} > 0, {v}, 0)) * {value}, {value})"
        k.emit(f"tl.store({row.output()} + {column}, {value}, mask={inside})")


def product(k: Builder) -> None:
    """The programs' tiles make up whole matrices, unless something slips."""
    dtype = k.one_of(BF16, F16, F32) if k.has_narrow_floats else F32
    height, width, step = (k.one_of(16, 32) for _ in range(3))
    down, across, batch = [*((p.name, p.count) for p in k.programs), ("0", 1), ("0", 1)][:3]
    m, n = (
        count * size - k.one_of(0, 0, 5) for (_, count), size in ((down, height), (across, width))
    )
    depth = k.one_of(1, 2, 3) * step - k.one_of(0, 0, 3)
    rows = k.let("i", f"{down[0]} * {height} + tl.arange(0, {height})")
    columns = k.let("i", f"{across[0]} * {width} + tl.arange(0, {width})")
    M, N, K = map(k.number, (m, n, depth))

    def place(first: str, second: str, sizes: tuple[int, int], may_overlap: bool = True) -> str:
        gap = k.one_of(0, 0, 0, 0, 0, 3, -1 if may_overlap else 0)
        strides = k.one_of((sizes[1] + gap, 1), (1, sizes[0] + gap))
        between = 0 if may_overlap and k.chance(0.1) else max(strides) * sizes[strides[0] == 1]
        start = f"{k.pointer(dtype, 'quarters', 0)} + {batch[0]} * {between}"
        a, b = map(k.number, strides)
        return f"{start} + ({first})[:, None] * {a} + ({second})[None, :] * {b}"

    total, start = k.let("x", f"tl.zeros(({height}, {width}), {F32})"), k.name("k")
    with k.block(f"for {start} in range({_slip(k, '0', str(step))}, {K}, {step})"):
        inner = k.let("i", f"{start} + tl.arange(0, {step})")
        inside = _slip(k, f"({inner} < {K})", f"({inner} < {K} - 1)", f"({inner} != 2)")
        wraps, mask = k.chance(0.3), f"({rows} < {_slip(k, M, f'{M} - 1')})[:, None] & "
        at = place(f"{rows} % {M}" if wraps else rows, inner, (m, depth))
        a = k.let("x", f"tl.load({at}, mask={mask * (not wraps)}{inside}[None, :], other=0)")
        mask = f"({inner} < {K})[:, None] & ({columns} < {N})[None, :]"
        b = f"tl.load({place(inner, columns, (depth, n))}, mask={mask}, other={_slip(k, '0', '1')})"
        if k.chance(0.3):
            b = f"tl.load({place(columns, inner, (n, depth))}, mask=({mask}).T, other=0).T"
        earlier = _slip(k, total, f"{total} * 0.5")
        k.emit(f"{total} = tl.dot({a}, {b}, {earlier}, input_precision='ieee')")
    bias = f"tl.load({k.pointer(dtype, 'quarters', 0)} + {columns}, mask={columns} < {N})[None, :]"
    value = k.one_of(total, total, f"{total} * {total}", f"tl.maximum({total} + {bias}, 0)")
    value = _slip(k, value, f"{total} - tl.sum({total}, 0)[None, :]", f"({total} > 0) + {bias}")
    mask = f"({rows} < {M})[:, None] & ({columns} < {_slip(k, N, f'{N} - 1')})[None, :]"
    k.emit(f"tl.store({place(rows, columns, (m, n), False)}, {value}, mask={mask})")
