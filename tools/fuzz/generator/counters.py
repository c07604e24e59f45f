"""A loop that carries flags and counters. Assemblers have got such loops wrong."""

from __future__ import annotations

from fuzz.dtypes import BOOL, I32, I64
from fuzz.generator import operands
from fuzz.generator.builder import Builder, Value


def _increment(k: Builder, flag: Value, count: Value) -> str:
    divisor, factor = k.argument(k.one_of(3, 7, -5)), k.argument(1234567891)
    return k.choose(
        {
            f"{flag.name}.to({I32})": 3,
            f"tl.where({flag.name}, {k.one_of('1, 0', '-1, 0', '0, 5')})": 3,
            f"{count.name} {k.one_of('%', '//')} {divisor}": 1,
            f"(({count.name}.to({I64}) * {factor}) >> 32).to({I32}) * {divisor}": 1,
        }
    )


def _turn(k: Builder, flag: Value, count: Value, step: str) -> None:
    """The flag is read, then changed, and only later is what it was added to the count."""
    increment = k.let("x", _increment(k, flag, count))
    test = f"(({count.name} + {step}) % {k.one_of(2, 3)} == 0)"
    k.assign(flag, k.one_of(f"~{flag.name}", test, f"{flag.name} {k.one_of(*'^|&')} {test}"))
    if count.shape and k.chance(0.5):
        k.assign(count, f"{count.name} + tl.max({count.name}) % 2")
    elif k.chance(0.7):
        k.emit("tl.debug_barrier()")
    k.assign(count, f"{count.name} {k.one_of(*'++-')} {increment}")


def counting_loop(k: Builder) -> None:
    pairs = []
    for _ in range(k.random.randint(1, 2)):
        first = operands.load_new(k, I32, k.one_of((), (k.odd(k.one_of(32, 256)),)))
        flag = k.define(f"{first.name} > 0", BOOL, first.shape)
        pairs.append((flag, k.define(first.name, I32, first.shape)))
    step = k.name("i")
    with k.block(f"for {step} in range({k.argument(k.random.randint(2, 5))})"):
        for flag, count in pairs:
            if k.chance(0.7):
                _turn(k, flag, count, step)
                continue
            with k.block(f"if {step} != {k.argument(1)}"):
                _turn(k, flag, count, step)
