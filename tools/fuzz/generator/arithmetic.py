"""Statements that work element by element."""

from __future__ import annotations

from fuzz.dtypes import BOOL, F32, F64, I32, DType
from fuzz.generator import integers, operands
from fuzz.generator.builder import Builder, Shape
from fuzz.generator.integers import COMPARISONS
from fuzz.generator.operands import literal, operand, some_dtype, some_value


def combination(k: Builder, x: str, dtype: DType, shape: Shape, y: str = "") -> str:
    """`x` and another operand, with x's type and shape."""
    y = y or operand(k, dtype, shape)
    if k.chance(0.15):
        return f"tl.where({operand(k, BOOL, shape)}, {x}, {y})"
    if dtype is BOOL:
        return f"{x} {k.one_of('&', '|', '^')} {y}"
    forms = {f"{x} + {y}": 5.0, f"{x} - {y}": 2, f"{y} - {x}": 1, f"{x} * {y}": 2}
    forms[f"{x} * {literal(k, dtype)} + {y}"] = 2
    if dtype.is_float:
        # Either product may be the one that is fused.
        forms[f"{x} * {x} {k.one_of('+', '-')} {y} * {y}"] = 5 if k.compares_bits else 0.5
        forms[f"{x} * {y} {k.one_of('+', '-')} {x}"] = 5 if k.compares_bits else 0.5
    forms[f"tl.{k.one_of('maximum', 'minimum')}({x}, {y})"] = 2
    if dtype.is_integer:
        forms[f"{x} {k.one_of('&', '|', '^')} {y}"] = 3
        forms[f"{x} {k.one_of('<<', '>>')} ({y} & {dtype.bits - 1})"] = 1
        forms[f"{x} {k.one_of('//', '%')} ({y} & 62 | 1)"] = 1
        if k.extreme_integers:
            forms[f"{x} {k.one_of('//', '%')} ({y} | 1)"] = 3
    return k.choose(forms)


def binary(k: Builder) -> None:
    x = some_value(k)
    k.define(combination(k, x.name, x.dtype, x.shape), x.dtype, x.shape)


def scalar_quotient(k: Builder) -> None:
    """By a divisor that stays the same, of a dividend that may fold to a constant."""
    dividend = k.one_of(f"({k.one_of(-100, -7, 0, 7)})", operand(k, I32, ()))
    divisor = k.argument(k.one_of(-5, 3, 48, integers.extreme(k) or 2))
    k.define(f"{dividend} {k.one_of('//', '%')} {divisor}", I32, ())


def outer(k: Builder) -> None:
    """Two operands that broadcast against each other."""
    x, size, axis = some_value(k, least_rank=1), k.one_of(*k.sizes), k.one_of(0, -1)
    shape = (size, *x.shape) if axis == 0 else (*x.shape, size)
    if len(shape) <= 3 and k.fits(shape):
        row = operands.whole_operand(k, x.dtype, (size,))
        row += operands.subscripts((size,), shape)[axis]
        block = x.name + operands.subscripts(x.shape, shape)[-1 - axis].replace(".T", "")
        k.define(combination(k, block, x.dtype, shape, row), x.dtype, shape)


def unary(k: Builder) -> None:
    x = some_value(k)
    dtype = x.dtype
    if dtype is BOOL:
        k.define(f"~{x.name}", BOOL, x.shape)
        return
    forms = ["-{}", "tl.abs({})", f"{{}} {k.one_of('+', '*')} {literal(k, dtype)}"]
    if dtype.is_integer:
        divisor = k.one_of(1, 2, 3, 7, 8, 10, 64, 127) * (k.one_of(1, 1, -1) if dtype is I32 else 1)
        if dtype is I32 and k.extreme_integers and k.chance(0.5):
            divisor = integers.extreme(k) or 1
        text = f"({k.number(divisor)})" if dtype is I32 else divisor
        forms += ["~{}", f"{{}} // {text}", f"{{}} % {text}", f"{{}} >> {k.one_of(1, 3, 7)}"]
    if dtype in (F32, F64) and x.is_exact:
        forms += ["tl.floor({})", "tl.ceil({})"]
    if k.extensions and dtype in (I32, F32):
        forms += ["{} ** 2", "abs({})"]
    if dtype is F32:
        forms.append(f"{{}} * {k.argument(k.one_of(0.5, 1.0, -2.0))}")
    k.define(k.one_of(*forms).format(x.name), dtype, x.shape)


def approximate(k: Builder) -> None:
    x = some_value(k, lambda dtype: dtype.is_float)
    dtype = F64 if x.dtype is F64 else F32
    text = operands.convert(k, x.name, x.dtype, dtype)
    forms = (
        f"tl.{k.one_of('exp', 'exp2')}(tl.minimum({text}, 3.0))",
        f"tl.{k.one_of('log', 'sqrt', 'rsqrt')}(tl.abs({text}) + 1.0)",
        f"tl.sigmoid({text})",
        f"{operand(k, dtype, x.shape)} / (tl.abs({text}) + 1.0)",
    )
    hyperbolic = [f"tl.tanh({text})"] * k.extensions
    k.define(k.one_of(*forms, *hyperbolic), dtype, x.shape, is_exact=False)


def comparison(k: Builder) -> None:
    x = some_value(k, lambda dtype: dtype is not BOOL, exact=True)
    y = operand(k, x.dtype, x.shape, exact=True)
    k.define(f"{x.name} {k.one_of(*COMPARISONS)} {y}", BOOL, x.shape)


def cast(k: Builder) -> None:
    dtype = some_dtype(k)
    x = some_value(k, exact=not dtype.is_float)
    k.define(operands.convert(k, x.name, x.dtype, dtype), dtype, x.shape)


def positions(k: Builder) -> None:
    shape = k.shape(1)
    text = integers.index(k, shape, k.random.randint(0, 3))
    k.define(integers.wild(k, text) if k.extreme_integers and k.chance(0.5) else text, I32, shape)


STATEMENTS = {
    binary: 10,
    outer: 2,
    unary: 3,
    approximate: 2,
    comparison: 1.5,
    cast: 3,
    positions: 1,
}
