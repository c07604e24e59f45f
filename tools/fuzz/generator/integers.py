"""Arithmetic on positions, which is what the compiler reasons about. All of it gives `int32`."""

from __future__ import annotations

from fuzz.dtypes import I8, I16, I32, I64, INTEGERS, U8, U16, U32, U64
from fuzz.generator.builder import Builder, Shape, along, padded

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LEAST, MOST = -(2**31), 2**31 - 1


def extreme(k: Builder) -> int:
    """A number within a block's length, or so, of where some type wraps."""
    end = k.choose({2**31: 8, 0: 3, 2**30: 1, 2**16: 1, 2**15: 1, 2**8: 1, 2**7: 1})
    distance = k.one_of(0, 1, 2, 3, 5, 8, 16, 17, 64, 100) * k.one_of(1, -1, -1)
    return (end + distance - LEAST) % 2**32 + LEAST


def index(k: Builder, shape: Shape, depth: int) -> str:
    """A block with every axis, whose elements are small enough to be offsets."""
    if depth == 0:
        terms = [position(k, size) + along(dim, len(shape)) for dim, size in enumerate(shape)]
        weights = [k.one_of("", "", " * 2", f" * {k.number(size)}") for size in (*shape[1:], 1)]
        return f"({' + '.join(term + weight for term, weight in zip(terms, weights))})"
    x, small = index(k, shape, depth - 1), k.one_of(1, 2, 3, 4, 5, 8, 12, 16, 24, 64, 100)
    if k.extreme_integers and k.chance(0.6):
        return tamed(k, wild(k, x) if k.chance(0.7) else x)
    n = k.number(small)
    counting = k.one_of(*k.programs, *k.iterations).name
    forms = {
        f"({x} + {n})": 2,
        f"({x} - {n})": 3,
        f"({n} - {x})": 1,
        f"({x} * {k.number(k.one_of(-1, 0, 1, 2, 3, 4))})": 2,
        f"({x} + {counting} * {n})": 2,
        f"({x} // {n})": 3,
        f"({x} % {n})": 3,
        f"({x} // {n} * {small + k.one_of(0, 1, 8)} + {x} % {n})": 3,
        f"({x} {k.one_of('&', '|', '^')} {n})": 2,
        f"({x} {k.one_of('<<', '>>')} {k.one_of(1, 2, 3)})": 1,
        f"tl.{k.one_of('minimum', 'maximum')}({x}, {n})": 1,
        f"tl.where({x} < {n}, {x}, {k.one_of(0, small)})": 1,
        f"{x}.to({k.one_of(*INTEGERS)}).to({I32})": 0.5,
    }
    return k.choose(forms)


def wild(k: Builder, x: str) -> str:
    """Takes `x` below zero or to the ends of its type, where it may well wrap."""
    counting, far = k.one_of(*k.programs, *k.iterations).name, k.number(extreme(k))
    factor = k.one_of(-1, -4, 2**16, 2**24, 2**28, 2**30, 2**30 + 1, LEAST, MOST, 1664525)
    forms = {
        f"({x} + {far})": 6.0,
        f"({x} - {far})": 2,
        f"({far} - {x})": 2,
        f"({x} + {counting} * {far})": 2,
        f"({x} * {k.number(factor)})": 2,
        f"({x} << {k.random.randint(20, 31)})": 2,
        f"({x} {k.one_of('|', '^', '&')} {far})": 1,
        f"(~{x})": 0.5,
        f"({x}.to({I64}) + {far}).to({I32})": 0.5,
    }
    x = k.choose(forms)
    if k.chance(0.15):
        x = k.one_of(f"tl.abs({x})", f"(-{x})", f"tl.{k.one_of('minimum', 'maximum')}({x}, {far})")
    return wild(k, x) if k.chance(0.2) else x


def tamed(k: Builder, x: str) -> str:
    """Brings any number back to the size of an offset."""
    span, bits = k.one_of(3, 4, 16, 48, 64, 256, 1024), k.one_of(18, 20, 24, 24, 26, 28, 31)
    narrow, sign = k.one_of(I8, I8, U8, U8, I16, U16), k.one_of(1, 1, -1)
    low = k.one_of(0, 0, -span)
    forms = {
        f"({x} & {padded(span) - 1})": 2.0,
        f"({x} % {k.number(sign * span)})": 3,
        f"({x} // {k.number(sign * span)} % 512)": 2,
        f"({x} // {sign * 2 ** min(bits, 30)})": 1,
        f"({x} >> {bits})": 1,
        f"(({x} << {bits}) >> {k.one_of(bits, bits, bits - 2)})": 4,
        f"(({x}.to({U32}) << {bits}) >> {bits}).to({I32})": 1.5,
        f"(({x}.to({I64}) << {bits + 32}) >> {bits + 32}).to({I32})": 1,
        f"({x}.to({k.one_of(U32, U64)}) % {span}).to({I32})": 1.5,
        f"{x}.to({narrow}).to({I32})": 2,
        f"({x}.to({narrow}) {k.one_of('+', '-', '*')} {k.one_of(2, 100, 127)}).to({I32})": 2,
        f"tl.minimum(tl.maximum({x}, {low}), {k.number(span)})": 2,
        f"tl.maximum(tl.minimum({x}, {span}), {k.number(low)})": 1,
    }
    return k.choose(forms)


def position(k: Builder, size: int) -> str:
    axes = [axis for axis in k.axes if axis.size == size]
    if k.chance(k.gather_share / 2):
        return promised_runs(k, size)
    if axes and k.chance(0.5):
        return f"{k.one_of(*axes).index}.to({I32})"
    first = k.one_of(0, 0, 0, size, 3)
    return f"tl.arange({first}, {first + size})"


def promised_runs(k: Builder, size: int) -> str:
    """Loaded positions with true promises. Only the start of a run is a multiple of anything."""
    multiple, group = k.one_of(2, 4, 16, 16, 64), k.one_of(1, 1, 2, 4, 16)
    group = group if size % group == 0 else 1
    step = k.one_of(1, 1, 1, 0)
    values: list[int] = []
    while len(values) < min(size, 64):
        start, length = multiple * k.random.randrange(8), group * k.one_of(1, 1, 2, 3, 16)
        values += [start + step * place for place in range(length)]
    text = f"tl.load({k.table(values)} + tl.arange(0, {size}))"
    promises = [("multiple_of", multiple), ("max_contiguous" if step else "max_constancy", group)]
    for promise, amount in k.shuffled(promises):
        if amount > 1 and k.chance(0.8):
            text = f"tl.{promise}({text}, {amount})"
    return k.let("i", text)


def mask(k: Builder, shape: Shape) -> str:
    comparison = k.one_of(*COMPARISONS[:4], *COMPARISONS)
    if k.extreme_integers and k.chance(0.8):
        dim = k.random.randrange(len(shape))
        row = position(k, shape[dim]) + along(dim, len(shape))
        x, limit = (
            wild(k, row if k.chance(0.6) else index(k, shape, 0)),
            k.number(k.one_of(0, extreme(k))),
        )
        if k.chance(0.25):
            dtype = k.one_of(U32, U32, I64, U64, I16, U8)
            x, limit = f"{x}.to({dtype})", f"tl.cast({limit}, {I32}).to({dtype})"
        return f"({x} {comparison} {limit})"
    limit = index(k, shape, 0) if k.chance(0.3) else k.number(k.one_of(0, 1, 7, 8, 16, 33, 96))
    return f"({index(k, shape, k.one_of(0, 1, 2))} {comparison} {limit})"
