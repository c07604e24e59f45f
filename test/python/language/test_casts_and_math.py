"""Casts, mathematical functions, and the user's own element-wise code."""

import pytest
import torch
from harness import (
    DTYPES,
    INF,
    NAN,
    OURS,
    Raw,
    block,
    check,
    check_each,
    difference,
    extension,
    refused,
    run,
    uniform,
    whole,
)

import tilewright as tw
import tilewright.language as tl


@pytest.mark.parametrize("source", [name for name in DTYPES if "float8" not in name])
def test_cast_between_all_types(source):
    x = block([0, 1, 2, 96], source)
    reaches_float8 = "float" in source and (OURS or source != "float64")
    targets = [name for name in DTYPES if "float8" not in name or reaches_float8]
    check_each({f"x.to(tl.{name})": block(x.tolist(), name) for name in targets}, x=x)


def test_casts_to_integers():
    cases = {
        "x.to(tl.int32)": block([1, -1, 0, 100]),
        "tl.cast(x, tl.float16).cast(tl.int8)": block([1, -1, 0, 100], "int8"),
        "x.to(tl.int1)": block([1, 1, 1, 1], "int1"),
        "i.to(tl.int8)": block([0, -1, -128, 1], "int8"),
        "i.to(tl.int1)": block([1, 1, 1, 1], "int1"),
        "i.to(tl.uint64)": block([256, -1, 128, 257], "uint64"),
        "i.to(tl.uint32).to(tl.int64)": block([256, 2**32 - 1, 128, 257], "int64"),
        "i.to(tl.uint32).to(tl.float64)": block([256, 2**32 - 1, 128, 257], "float64"),
    }
    check_each(cases, x=block([1.9, -1.9, 0.5, 100.5], "float32"), i=block([256, -1, 128, 257]))


def test_rounding_of_narrowing_casts():
    x = block([1 + 2**-11, 1 + 3 * 2**-11, -1 - 7 * 2**-13, 1e6], "float32")
    cases = {
        "x.to(tl.float16)": x.half(),
        "x.to(tl.float16, fp_downcast_rounding='rtne')": x.half(),
        "x.to(tl.float16, fp_downcast_rounding='rtz')": block(
            [1, 1 + 2**-10, -1, 65504], "float16"
        ),
        "x.to(tl.bfloat16, fp_downcast_rounding='rtz')": block([1, 1, -1, 999424], "bfloat16"),
    }
    check_each(cases, x=x)
    refused("x.to(tl.float64, fp_downcast_rounding='rtz')", "narrower float", x=x)


def test_casts_to_eight_bits_saturate():
    cases = {
        "x.to(tl.float8e4nv)": block([448, -448, NAN, 448], "float8e4nv"),
        "x.to(tl.float8e5)": block([57344, -57344, NAN, 512], "float8e5"),
    }
    check_each(cases, x=block([1e9, -INF, NAN, 500], "float32"))


@difference
@pytest.mark.parametrize("name", ["tl.float8e4b8", "tl.float8e5b16"])
def test_other_vendors_floats_are_refused_by_name(name):
    refused(f"x.to({name})", name.replace("tl.float", "fp"), x=whole(4))


def test_bitcast():
    x = uniform(8)
    cases = {
        "x.to(tl.int32, bitcast=True)": x.view(torch.int32),
        "x.to(tl.float16).to(tl.bfloat16, bitcast=True)": x.half().view(torch.bfloat16),
    }
    check_each(cases, x=x)
    refused("x.to(tl.int16, bitcast=True)", "one width", x=x)


COMMON = ["exp", "exp2", "log", "log2", "sin", "cos", "sqrt", "rsqrt", "erf", "floor", "ceil"]
ADDED = ["expm1", "log10", "log1p", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "trunc"]


@pytest.mark.parametrize(("dtype", "tol"), [("float32", 1e-6), ("float64", 1e-14)])
def test_common_functions(dtype, tol):
    x = uniform(64, low=0.1, high=4, dtype=dtype)
    cases = {f"tl.{name}(x)": getattr(x, name)() for name in [*COMMON, "sigmoid"]}
    cases.update({f"x.{name}()": getattr(x, name)() for name in [*COMMON, "sigmoid", "abs"]})
    cases.update({f"tl.math.{name}(x)": getattr(x, name)() for name in COMMON})
    check_each(cases, tol=tol, x=x)


@extension
@pytest.mark.parametrize(
    ("dtype", "tol"), [("float16", 1e-3), ("bfloat16", 8e-3), ("float32", 1e-6), ("float64", 1e-14)]
)
def test_added_functions_and_narrow_floats(dtype, tol):
    x = uniform(16, low=0.1, high=0.9, dtype=dtype)
    cases = {f"tl.{name}(x)": getattr(x, name)() for name in [*COMMON, *ADDED, "sigmoid"]}
    cases.update({"tl.atan2(x, -2)": x.atan2(block(-2, dtype)), "tl.rint(x)": x.round()})
    check_each({**cases, "x.tanh()": x.tanh()}, tol=tol, x=x)


@extension
def test_classification():
    x = block([NAN, INF, -INF, 1], "float16")
    cases = {"tl.isnan(x)": x.isnan(), "tl.isinf(x)": x.isinf(), "tl.isfinite(x)": x.isfinite()}
    check_each(cases, x=x)


def test_correctly_rounded_and_approximate_forms():
    x, y = uniform(256, low=0.1, high=9), uniform(256, low=0.1, high=9, seed=1)
    quotient, root = (x.double() / y).float(), x.double().sqrt().float()
    check_each({"tl.div_rn(x, y)": quotient, "tl.sqrt_rn(x)": root, "x.sqrt_rn()": root}, x=x, y=y)
    check_each({"x / y": quotient, "tl.fdiv(x, y)": quotient}, tol=3e-7, atol=0, x=x, y=y)


@difference
def test_fdiv_honours_ieee_rounding():
    x, y = uniform(256, low=0.1, high=9), uniform(256, low=0.1, high=9, seed=1)
    check("tl.fdiv(x, y, ieee_rounding=True)", (x.double() / y).float(), x=x, y=y)


def test_arithmetic_keeps_subnormals_and_library_calls_flush_them():
    tiny = block([2**-140, -(2**-140)], "float32")
    cases = {"x + x": tiny * 2, "x * 0.5": tiny / 2, "tl.floor(x)": tiny * 0}
    check_each({**cases, "tl.sqrt(tl.abs(x))": tiny * 0}, x=tiny)


def test_swizzle2d():
    body = "i, j = tl.swizzle2d(at // 4, at % 4, 4, 4, 3)\ni * 4 + j"
    order = [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 12, 13, 14, 15]
    check(body, block(order), at=block(range(16)))


def test_inline_assembly():
    x, y = whole(256, dtype="int32"), whole(256, dtype="int32", seed=1)
    body = """
        text: tl.constexpr = "{.reg .s32 t; mul.lo.s32 t, $2, $3; add.s32 $0, t, 1; mov.b32 $1, t;}"
        tl.inline_asm_elementwise(text, "=r,=r,r,r", [x, y], (tl.int32, tl.int32), True, 1)
    """
    check(body, (x * y + 1, x * y), x=x, y=y)


def test_inline_assembly_packs_narrow_elements():
    x, h = whole(512, low=0, high=256, dtype="uint8"), whole(512, dtype="float16")
    call = "tl.inline_asm_elementwise({!r}, {!r}, [{}], tl.{}, True, {})".format
    cases = {
        call("not.b32 $0, $1;", "=r,r", "x", "uint8", 4): ~x,
        call("add.f16x2 $0, $1, $1;", "=r,r", "h", "float16", 2): 2 * h,
        call("cvt.f32.f16 $0, $1;", "=f,h", "h", "float32", 1): h.float(),
    }
    check_each(cases, x=x, h=h)


def test_inline_assembly_takes_many_operands():
    x, operands = whole(128, dtype="int32"), ", ".join(f"x + {at}" for at in range(16))
    text, constraints = "add.s32 $0, $2, $16;", "=r" + ",r" * 16
    body = f"tl.inline_asm_elementwise({text!r}, {constraints!r}, [{operands}], tl.int32, True, 1)"
    check(body, 2 * x + 16, x=x)


@pytest.mark.parametrize("pack", [1, 2])
def test_map_elementwise(pack):
    helpers = """
        @tw.jit
        def step(a, b):
            if a > b:
                return a - b, 1
            return b - a, 0

        @tw.jit
        def two_steps(a0, a1, b0, b1):
            gap0, side0 = step(a0, b0)
            gap1, side1 = step(a1, b1)
            return gap0, gap1, side0, side1
    """
    x, y = whole(16, 32), whole(32, seed=1)
    body = f"tl.map_elementwise({'step' if pack == 1 else 'two_steps'}, x, y, pack={pack})"
    check(body, ((x - y).abs(), (x > y).int()), x=x, y=y, helpers=helpers)


def test_hardware_facts():
    body = """
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
        start = tl.extra.cuda.globaltimer()
        threads = tl.extra.cuda.num_threads() // tl.extra.cuda.num_warps()
        threads, tl.extra.cuda.smid() < 1024, tl.extra.cuda.globaltimer() >= start
    """
    check(body, (block(32), block(1, "int1"), block(1, "int1")))


@pytest.mark.parametrize("warps", [1, 8])
def test_a_kernel_that_counts_its_threads_gets_the_warps_that_it_asked_for(warps):
    @tw.jit
    def kernel(out, x):
        WARPS: tl.constexpr = tl.extra.cuda.num_warps()
        slots = tl.full([tl.extra.cuda.num_threads()], WARPS, tl.int32)
        tl.store(out, tl.sum(slots) + tl.sum(tl.load(x + tl.arange(0, 8192))))

    out = block([0])
    compiled = kernel[(1,)](out, block([0] * 8192), num_warps=warps)
    assert out.item() == 32 * warps * warps and compiled.metadata.threads == 32 * warps


def test_fdiv_follows_the_operator_and_may_be_rough():
    x = block([1, 3, 8, -6], "float16")
    cases = {"tl.fdiv(x, 2.0)": x.float() / 2, "tl.fdiv(x, 4.0, approx=True)": x.float() / 4}
    check_each(cases, x=x)
    refused("tl.fdiv(x, x, True, True)", "not both", x=x)
    refused("tl.fdiv(x, x, approx=True)", "needs float32", x=x.double())


EXTERNAL = """
    @tl.core.extern
    def scaled(x, n, symbol, _semantic=None):
        symbols = {(tl.float32, tl.int32): (symbol.value, tl.float32)}
        return tl.core.extern_elementwise("", "", [x, n], symbols, True, _semantic=_semantic)

    @tl.core.builtin
    def plus(x, n, *, _semantic):
        text = f"add.s32 $0, $1, {n.value};"
        return tl.core.inline_asm_elementwise(
            text, "=r,r", [x], tl.constexpr(tl.int32), True, 1, _semantic=_semantic
        )
"""


def test_builtins_written_in_plain_python():
    x = block([1, 2], "float32")
    cases = {"scaled(x, 3, '__nv_ldexpf')": x * 8, "plus(x.to(tl.int32), n=5)": block([6, 7])}
    check_each(cases, helpers=EXTERNAL, x=x)


@difference
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("x, 3, 'mine'", "only libdevice"),
        ("x, 3, '__nv_a\"}'", "only libdevice"),
        ("x, 3, '__nv_missing'", "no function __nv_missing"),
        ("x, 3, '__nv_powf'", "other types"),
        ("x, x, '__nv_ldexpf'", "takes"),
    ],
)
def test_external_function_must_be_in_libdevice(arguments, message):
    inputs = {"x": block([1, 2], "float32"), "p": Raw(block([0], "float32"))}
    refused(f"tl.store(p, tl.sum(scaled({arguments})))", message, helpers=EXTERNAL, **inputs)


def e4b15_values():
    """The values of the codes from 0 to 127."""
    code = torch.arange(128, dtype=torch.float64)
    exponent, mantissa = code // 8, code % 8
    return torch.where(exponent > 0, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 18)


def test_every_float8e4b15(each_target):
    values, codes = torch.cat([e4b15_values(), -e4b15_values()]), block(range(256), "uint8")
    body = "x = codes.to(tl.float8e4b15, bitcast=True)\nx.to(tl.float16), x.to(tl.float32)"
    check(body, (values.half(), values.float()), codes=codes)
    stored = Raw(codes.clone())
    body = "tl.store(p.to(tl.pointer_type(tl.float8e4b15)) + tl.arange(0, 256), x)"
    run(body, p=stored, x=values.float())
    # The largest code, 1.875, is never made.
    assert stored.read().tolist() == [code - (code % 128 == 127) for code in range(256)]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_rounding_to_float8e4b15(dtype):
    x = block([1.0625, 1.0546875, -1.1875, 100, -INF, INF, 2.0**-18, 2.0**-19], dtype)
    want = block([1.125, 1, -1.25, 1.75, -1.75, 1.75, 2.0**-17, 0], "float32")
    check("x.to(tl.float8e4b15).to(tl.float32)", want, x=x)


@extension
def test_float8e4b15_is_a_float_like_the_others():
    x = whole(16, 16, low=-2, high=3) / 4
    cases = {
        "(-y + 0.25).to(tl.float32)": 0.25 - x,
        "tl.where(y > 0, y, 0.0).to(tl.float32)": x.relu(),
        "tl.dot(y, y)": x @ x,
        "tl.max(y, 1)": x.amax(1),
        "(x.to(tl.float64) * 2.4).to(tl.float8e4b15, 'rtz').to(tl.float32)": x * 2.25,
    }
    check("y = x.to(tl.float8e4b15)\n" + ", ".join(cases), tuple(cases.values()), x=x)
