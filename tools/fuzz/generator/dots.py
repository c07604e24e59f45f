"""Matrix products: single ones, the loop of a GEMM, and the chain of attention."""

from __future__ import annotations

import math
from dataclasses import dataclass

from fuzz.dtypes import BF16, E4M3, E5M2, F16, F32, F64, I8, I32, DType
from fuzz.generator import addresses, control, gathers, memory, operands
from fuzz.generator.builder import Axis, Builder, Value, View

STREAM_K_BYTES = 2048


@dataclass
class Product:
    dtype: DType
    keywords: str
    on_tensor_cores: bool

    @staticmethod
    def choose(k: Builder) -> Product:
        dtype = k.choose({F16: 10, BF16: 4, F32: 4, I8: 2, E4M3: 1.5, E5M2: 0.5, F64: 0.5})
        if k.suits_hopper and k.chance(0.7):
            dtype = k.one_of(F16, BF16)
        precision = k.choose({"": 4, "ieee": 2, "tf32x3": 1}) if dtype is F32 else ""
        on_tensor_cores = k.target != "sm_70" and dtype is not F64 and precision != "ieee"
        return Product(dtype, precision and f", input_precision={precision!r}", on_tensor_cores)

    @property
    def result(self) -> DType:
        return {I8: I32, F64: F64}.get(self.dtype, F32)

    def sizes(self, k: Builder) -> tuple[int, int, int]:
        """M, N and K, within what the threads hold and what compiles quickly."""
        least_depth = 32 if self.dtype.bits == 8 else 16
        while True:
            m = k.choose({1: 0.3, 4: 0.3, 16: 2, 32: 2, 64: 6, 128: 5, 256: 0.5})
            n = k.choose({1: 0.2, 8: 0.7, 16: 2, 32: 3, 64: 5, 128: 3, 256: 1})
            depth = max(k.choose({16: 2, 32: 4, 64: 5, 128: 1}), least_depth)
            if k.suits_hopper:
                m, n = 16 * k.warps * k.one_of(1, 1, 2), max(n, 16)
            is_quick = k.fits((m, n, depth), 8192 if self.on_tensor_cores else 1024)
            if is_quick and k.fits((m, n), 128) and k.fits((m + n, depth), 128):
                return k.odd(m), k.odd(n), k.odd(depth)

    def text(self, a: str, b: str, accumulator: str = "") -> str:
        wide = f", out_dtype={F64}" if self.dtype is F64 else ""
        return f"tl.dot({a}, {b}{accumulator and f', {accumulator}'}{self.keywords}{wide})"

    def accumulate(self, k: Builder, total: Value, a: str, b: str) -> None:
        forms = {self.text(a, b, total.name): 3.0, f"{total.name} + {self.text(a, b)}": 1.5}
        # Only the last iteration's product is used.
        forms[self.text(a, b)] = 0.3 + 5 * k.dead_share
        if k.extensions and not self.keywords and self.dtype is not F64:
            forms[f"{total.name} + {a} @ {b}"] = 2
        k.assign(total, k.choose(forms))


def load_operand(k: Builder, dtype: DType, rows: Axis, columns: Axis) -> str:
    """Stored either way round, and now and then converted or changed on the way in."""
    is_turned = k.chance(0.3)
    stored = k.one_of(I8, F32, E4M3) if dtype in (F16, BF16) and k.chance(0.1) else dtype
    direct = [columns, rows] if is_turned else [rows, columns]
    axes = gathers.for_reading(k, direct)
    is_private = axes == direct and k.chance(0.5 if k.has_short_views else 0.1)
    data = "stray" if k.extreme_floats and stored.is_float and k.chance(0.3) else "small"
    view = addresses.new_view(k, stored, axes, is_private=is_private, data=data, tidy=0.8)
    other = "" if stored.is_fp8 else k.choose({"": 5, "0": 10, "1": 1})
    text = addresses.load_text(k, addresses.access(k, view, may_wrap=not view.is_private), other)
    if stored is not dtype:
        text = f"{text}.to({dtype})"
    if dtype.is_fp8:
        name = k.let("x", text)
    else:
        name = k.define(text, dtype, (axes[0].size, axes[1].size)).name
        if k.chance(0.07):
            name = f"({name} * 2 - 1)"
    if view.ahead and not stored.is_fp8 and k.chance(0.6):
        memory.store_ahead(k, view)
    return name + ".T" * is_turned


def program_axis(k: Builder, size: int, number: int) -> Axis:
    return addresses.new_axis(k, size, k.programs[number] if number < len(k.programs) else None)


def dot(k: Builder) -> None:
    """A product of whatever is at hand."""
    product = Product.choose(k)
    m, n, depth = product.sizes(k)
    least = 32 if product.dtype.bits == 8 else 16
    left = k.pick(lambda value: len(value.shape) == 2 and least <= value.shape[1] <= 128)
    if left and k.fits((left.shape[0], n), 64) and (product.on_tensor_cores or n <= 16):
        m, depth = left.shape
    batch = (k.one_of(1, 2, 4),) if k.fits((m + n, max(n, depth)), 8) and k.chance(0.5) else ()

    def operand(*shape: int) -> str:
        whole = operands.whole_operand(k, F16 if product.dtype.is_fp8 else product.dtype, shape)
        return f"{whole}.to({product.dtype})" if product.dtype.is_fp8 else whole

    a, b, shape = operand(*batch, m, depth), operand(*batch, depth, n), (*batch, m, n)
    start = operands.whole_operand(k, product.result, shape) if k.chance(0.3) else ""
    k.define(product.text(a, b, start), product.result, shape)


def program_count(k: Builder) -> int:
    return math.prod(axis.count for axis in k.programs)


def trip_count(k: Builder) -> int:
    count = k.choose({0: 0.3, 1: 1, 2: 2, 3: 3, 4: 2, 6: 2, 9: 1, 12: 2 * k.suits_hopper})
    # The twin would take many seconds over long loops in hundreds of programs.
    return min(count, 3) if program_count(k) > 100 else count


def matrix_of_sums(k: Builder, rows: Axis, columns: Axis) -> View:
    """Later statements may read or overwrite it, unless programs share it."""
    dtype, is_private = k.choose({F32: 5, F16: 1}), k.chance(0.6)
    view = addresses.new_view(
        k, dtype, [rows, columns], is_private=is_private, data="small", tidy=0.8
    )
    if not is_private:
        k.scope.views.remove(view)
    return view


def add_to(k: Builder, sums: View, value: str) -> None:
    place = addresses.pointers(k, sums)
    keywords = addresses.keywords(place) + k.choose({", sem='relaxed'": 8, "": 1})
    k.emit(f"tl.atomic_add({place.pointer}, {value}.to({sums.dtype}){keywords})")


def gemm(k: Builder, body: control.Body, add_share: float = 0.1) -> None:
    product = Product.choose(k)
    m, n, depth = product.sizes(k)
    k.sizes = [m, n, depth]
    rows, columns = program_axis(k, m, 0), program_axis(k, n, 1)
    # A sum that is too narrow would lose the products beside a large start.
    large = f"tl.full({(m, n)}, {2**18}, {product.result})"
    zeros = f"tl.zeros({(m, n)}, {product.result})"
    start = k.choose({zeros: 9, large: 6 if product.dtype.is_fp8 else 0.5, "": 1})
    total = k.define(
        start or operands.whole_operand(k, product.result, (m, n)), product.result, (m, n)
    )
    count, steps_to_split = trip_count(k), STREAM_K_BYTES // (depth * product.dtype.size)
    # Only a long loop gets stream-K, and only among more programs than the simulator holds at once.
    has_waves = 4 < program_count(k) < 10 or (k.compares_bits and k.chance(0.3))
    if k.suits_hopper and has_waves and steps_to_split <= 16:
        count = steps_to_split + k.random.randint(1, 6)
    may_add = product.result is F32 and not k.compares_bits and k.chance(add_share)
    sums = matrix_of_sums(k, rows, columns) if may_add else None
    with control.stepping_loop(k, depth, count) as iteration:
        inner = addresses.new_axis(k, depth, iteration)
        a = load_operand(k, product.dtype, rows, inner)
        for _ in range(k.choose({1: 9, 2: 1})):
            with control.perhaps_branch(k, 0.06):
                product.accumulate(k, total, a, load_operand(k, product.dtype, inner, columns))
        if sums and k.chance(0.6):
            add_to(k, sums, product.text(a, load_operand(k, product.dtype, inner, columns)))
        if k.chance(0.2):
            body(k)
        control.accumulate_unused(k)
    if sums and k.chance(0.6):
        add_to(k, sums, total.name)
    if sums and sums.is_private and k.chance(0.4):
        operands.load(k, sums)


def attention(k: Builder, body: control.Body) -> None:
    product = Product.choose(k)
    while product.dtype not in (F16, BF16, F32):
        product = Product.choose(k)
    m, n, depth = product.sizes(k)
    n = max(n, 16)
    k.sizes = [m, n, depth]
    rows, head = program_axis(k, m, 0), addresses.new_axis(k, depth, None)
    query = load_operand(k, product.dtype, rows, head)
    total = k.define(f"tl.zeros({(m, depth)}, {F32})", F32, (m, depth))
    top = k.define(f"tl.full({(m,)}, -100.0, {F32})", F32, (m,))
    weights = k.define(f"tl.zeros({(m,)}, {F32})", F32, (m,))
    with control.stepping_loop(k, n, trip_count(k)) as iteration:
        keys = addresses.new_axis(k, n, iteration)
        key = load_operand(k, product.dtype, head, keys)
        score = k.define(product.text(query, key), F32, (m, n)).name
        if k.chance(0.4):
            is_seen = f"{rows.index}[:, None] >= {keys.index}[None, :]"
            score = k.let("x", f"tl.where({is_seen}, {score}, -128.0)")
        new_top = k.let("x", f"tl.maximum({top.name}, tl.max({score}, 1))")
        if k.chance(0.5) or k.compares_bits:
            weight = k.define(
                f"tl.exp2(({score} - {new_top}[:, None]) * 0.125)", F32, (m, n), False
            )
            fade = k.define(f"tl.exp2(({top.name} - {new_top}) * 0.125)", F32, (m,), False)
        else:
            # The same flow of data, with every result exact.
            weight = k.define(f"tl.maximum({score} - {new_top}[:, None], -32.0)", F32, (m, n))
            fade = k.define(f"1.0 - 2 * ({new_top} > {top.name}).to({F32})", F32, (m,))
        k.assign(weights, f"{weights.name} * {fade.name} + tl.sum({weight.name}, 1)")
        k.assign(total, f"{total.name} * {fade.name}[:, None]")
        value = load_operand(k, product.dtype, keys, head)
        product.accumulate(k, total, f"{weight.name}.to({product.dtype})", value)
        k.assign(top, new_top)
        if k.chance(0.1):
            body(k)
        control.accumulate_unused(k)


def chain(k: Builder, body: control.Body) -> None:
    """Loops as in attention's backward pass: products feed further ones, which only add up."""
    product = Product(k.choose({F16: 5, BF16: 4, F32: 1}), "", k.target != "sm_70")
    m, n, depth = product.sizes(k)
    m, n, depth = min(m, 16 * k.warps), k.one_of(16, 32, min(n, 64), 64), min(depth, 64)
    k.sizes = [m, n, depth]
    rows, head = program_axis(k, m, 0), addresses.new_axis(k, depth, None)
    kept = [load_operand(k, product.dtype, rows, head) for _ in range(2)]
    totals = [k.define(f"tl.zeros({(m, depth)}, {F32})", F32, (m, depth)) for _ in range(2)]
    for _ in range(k.one_of(1, 1, 2)):
        with control.stepping_loop(k, n, min(trip_count(k), 6)) as iteration:
            steps = addresses.new_axis(k, n, iteration)
            for first, total in list(zip(kept, totals))[: k.one_of(1, 2, 2)]:
                second = load_operand(k, product.dtype, steps, head)
                weight = f"tl.minimum(tl.abs({product.text(first, second + '.T')}), 3.0)"
                if k.chance(0.3):
                    # Some words of the operand are then the same in each iteration.
                    half = f"tl.arange(0, {n})[None, :] % 16 < 8"
                    weight = f"tl.where({half}, {weight}, ({rows.index} % 3)[:, None])"
                weight = k.define(weight, F32, (m, n)).name
                product.accumulate(k, total, f"{weight}.to({product.dtype})", second)
            if k.chance(0.1):
                body(k)
            control.accumulate_unused(k)


STATEMENTS = {dot: 2}
