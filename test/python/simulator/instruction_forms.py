"""Instruction forms with inputs that reach their edge cases, and a kernel that applies one."""

import itertools
from typing import NamedTuple

import numpy as np

INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]
HALVES = ["f16", "f16x2", "bf16", "bf16x2"]
ROUNDINGS = ["rn", "rz", "rm", "rp"]
COUNT = 8192


class Form(NamedTuple):
    opcode: str
    result: str
    operands: tuple
    # What follows the register operands.
    suffix: str = ""


def same(opcode, kind, count):
    return Form(f"{opcode}.{kind}", kind, (kind,) * count)


def integer_forms():
    for kind in INTEGERS:
        for opcode in ["add", "sub", "mul.lo", "mul.hi", "div", "rem", "min", "max"]:
            yield same(opcode, kind, 2)
        yield from (same(opcode, kind, 3) for opcode in ["mad.lo", "mad.hi", "sad"])
        yield Form(f"shr.{kind}", kind, (kind, "count"))
        yield from (Form(f"setp.{how}.{kind}", "pred", (kind, kind)) for how in ["lt", "ge"])
    for bits in (32, 64):
        kind = f"b{bits}"
        yield from (same(opcode, f"s{bits}", 1) for opcode in ["abs", "neg"])
        yield same("brev", kind, 1)
        yield Form(f"shl.{kind}", kind, (kind, "count"))
        yield Form(f"bfi.{kind}", kind, (kind, kind, "count"), ", 11")
        yield from (Form(f"{opcode}.{kind}", "u32", (kind,)) for opcode in ["popc", "clz"])
        for sign in "su":
            yield Form(f"bfe.{sign}{bits}", kind, (kind, "count", "count"))
            yield Form(f"bfind.{sign}{bits}", "u32", (kind,))
            yield Form(f"bfind.shiftamt.{sign}{bits}", "u32", (kind,))
            yield Form(f"mul.wide.{sign}{bits // 2}", kind, (f"b{bits // 2}",) * 2)
    for mode in ["", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16"]:
        yield Form(f"prmt.b32{mode}", "b32", ("b32",) * 3)
    for limit in ["clamp", "wrap"]:
        yield from (Form(f"shf.{to}.{limit}.b32", "b32", ("b32", "b32", "count")) for to in "lr")
        yield Form(f"szext.{limit}.s32", "b32", ("b32", "count"))
        yield Form(f"bmsk.{limit}.b32", "b32", ("count", "count"))
    yield Form("lop3.b32", "b32", ("b32",) * 3, ", 0x6A")
    yield from (same(op, "s32", 2) for op in ["add.sat", "sub.sat", "mul24.lo", "mul24.hi"])
    yield from (same(opcode, "s32", 3) for opcode in ["dp4a.u32", "dp2a.hi.s32"])
    yield from (same(opcode, "s16x2", 2) for opcode in ["add", "min", "max.relu"])


def float_forms():
    for kind, rounding in itertools.product(["f32", "f64"], ROUNDINGS):
        for opcode, count in dict(add=2, sub=2, mul=2, div=2, fma=3, sqrt=1, rcp=1).items():
            yield same(f"{opcode}.{rounding}", kind, count)
    for kind in ["f32", "f64", *HALVES]:
        yield from (same(opcode, kind, 2) for opcode in ["min", "max"])
        yield from (same(opcode, kind, 1) for opcode in ["neg", "abs"])
    for kind in ["f32", *HALVES]:
        yield same("max.NaN", kind, 2)
        yield from (same(f"{opcode}.xorsign.abs", kind, 2) for opcode in ["min", "max.NaN"])
    for kind in HALVES:
        yield from (same(opcode, kind, 2) for opcode in ["add.rn", "sub.rn", "mul.rn"])
        yield from (same(opcode, kind, 3) for opcode in ["fma.rn", "fma.rn.relu"])
    for kind, mode in itertools.product(["f32", "f16"], ["ftz", "sat"]):
        yield from (same(f"{opcode}.rn.{mode}", kind, 2) for opcode in ["add", "mul"])
        yield same(f"fma.rn.{mode}", kind, 3)
    for kind in ["f32", "f64", "f16", "bf16"]:
        for how in ["lt", "ne", "equ", "geu", "nan"]:
            yield Form(f"setp.{how}.{kind}", "pred", (kind, kind))
    yield from (same("copysign", kind, 2) for kind in ["f32", "f64"])
    yield from (Form(f"testp.{test}.f32", "pred", ("f32",)) for test in ["normal", "subnormal"])


def conversion_forms():
    def convert(modifiers, to, *sources):
        return Form(f"cvt{modifiers}.{to}.{sources[0]}", to, sources)

    for to, source in itertools.permutations(["s8", "u8", *INTEGERS], 2):
        yield convert("", to, source)
    for to, source in [("u8", "s32"), ("s16", "u64"), ("s32", "s64"), ("u64", "s16")]:
        yield convert(".sat", to, source)
    for integer, real in itertools.product(INTEGERS, ["f16", "bf16", "f32", "f64"]):
        yield from (convert(f".{how}", integer, real) for how in ["rzi", "rni"])
        yield from (convert(f".{how}", real, integer) for how in ["rn", "rm"])
    for rounding in ROUNDINGS:
        for to, source in [("f32", "f64"), ("f16", "f64"), ("bf16", "f64")]:
            yield convert(f".{rounding}", to, source)
        yield from (convert(f".{rounding}", to, "f32") for to in ["f16", "bf16"])
        yield from (convert(f".{rounding}i", kind, kind) for kind in ["f16", "f32", "f64"])
    for to, source in itertools.product(["f32", "f64"], ["f16", "bf16"]):
        yield convert("", to, source)
    yield from [convert("", "f64", "f32"), convert(".sat", "f32", "f32")]
    yield from [convert(".ftz", "f32", "f32"), convert(".rn.ftz", "f32", "f64")]
    yield from [convert(".rn", "f16", "bf16"), convert(".rn", "bf16", "f16")]
    yield from (convert(f".{how}", "tf32", "f32") for how in ["rna", "rn", "rz"])
    for to, how in itertools.product(["f16x2", "bf16x2"], [".rn", ".rz.relu", ".rn.satfinite"]):
        yield convert(how, to, "f32", "f32")
    for fp8 in ["e4m3x2", "e5m2x2"]:
        yield convert(".rn.satfinite", fp8, "f32", "f32")
        yield convert(".rn.satfinite", fp8, "f16x2")
        yield convert(".rn", "f16x2", fp8)


EXACT = [*integer_forms(), *float_forms(), *conversion_forms()]
APPROXIMATE = [
    *(same(f"{op}.approx", "f32", 1) for op in ["ex2", "rcp", "sqrt", "rsqrt"]),
    *(same(f"{op}.approx.ftz", "f32", 1) for op in ["ex2", "rcp", "sqrt", "rsqrt"]),
    same("div.full", "f32", 2),
]


def bits_of(kind):
    """The width of the register that holds a value."""
    if kind in ("count", "pred", "tf32") or kind.endswith("16x2"):
        return 32
    return 16 if kind.endswith("x2") else max(16, int(kind.lstrip("bsuf")))


def float_values(rng, exponent_bits, mantissa_bits):
    """Bit patterns, with edge values and short mantissas far commoner than by chance."""
    top, one = 2**exponent_bits - 1, 2 ** (exponent_bits - 1) - 1
    near_one = np.clip(one + rng.integers(-26, 66, COUNT), 0, top)
    edges = rng.choice([0, 0, 1, one - 1, one, top - 1, top], COUNT)
    exponent = np.choose(rng.integers(0, 3, COUNT), [rng.integers(0, top, COUNT), near_one, edges])
    mantissa = rng.integers(0, 2**mantissa_bits, COUNT)
    dropped = rng.integers(0, mantissa_bits + 1, COUNT)
    cuts = [mantissa, mantissa >> dropped << dropped, 0, 2**mantissa_bits - 1, 1]
    mantissa = np.choose(rng.choice([0, 0, 1, 1, 1, 2, 2, 3, 4], COUNT), cuts)
    sign = rng.integers(0, 2, COUNT) << exponent_bits
    return (sign | exponent).astype(np.uint64) << np.uint64(mantissa_bits) | mantissa.astype("u8")


def values_of(rng, kind):
    fields = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}
    if kind in fields:
        return float_values(rng, *fields[kind])
    if kind in ("f16x2", "bf16x2"):
        return values_of(rng, kind[:-2]) | values_of(rng, kind[:-2]) << np.uint64(16)
    if kind == "count":
        return rng.integers(0, 70, COUNT).astype(np.uint64)
    bits = bits_of(kind)
    random = rng.integers(-(2**63), 2**63 - 1, COUNT) >> rng.integers(0, 64, COUNT)
    edges = rng.choice([0, 1, -1, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1], COUNT)
    return np.where(rng.random(COUNT) < 0.2, edges, random).astype(np.uint64)


def inputs_of(form):
    rng = np.random.default_rng(0)
    return np.stack([values_of(rng, kind) for kind in form.operands]).view(np.int64)


def ptx_of(form):
    """Entry `apply(inputs, results)`, in which each value has 8 bytes."""
    lines = []
    for index, kind in enumerate(form.operands):
        width = f"b{bits_of(kind)}"
        lines += [
            f".reg .{width} x{index};",
            f"ld.global.{width} x{index}, [a+{8 * COUNT * index}];",
        ]
    operands = ", ".join(f"x{index}" for index in range(len(form.operands))) + form.suffix
    width = f"b{bits_of(form.result)}"
    lines.append(f".reg .{width} y;")
    if form.result == "pred":
        lines += [".reg .pred p;", f"{form.opcode} p, {operands};", "selp.b32 y, 1, 0, p;"]
    else:
        lines.append(f"{form.opcode} y, {operands};")
    body = "\n".join(lines)
    return f"""
.version 8.3
.target sm_90a
.address_size 64
.visible .entry apply(.param .u64 inputs, .param .u64 results) {{
.reg .b64 a, b;
.reg .b32 i, block;
ld.param.u64 a, [inputs];
ld.param.u64 b, [results];
mov.u32 i, %tid.x;
mov.u32 block, %ctaid.x;
mad.lo.u32 i, block, 256, i;
mad.wide.u32 a, i, 8, a;
mad.wide.u32 b, i, 8, b;
{body}
st.global.{width} [b], y;
}}
"""
