"""Every function of libdevice, held to PyTorch or to exact arithmetic."""

import math
import struct
from fractions import Fraction

import numpy as np
import pytest
import torch
from harness import INF, NAN, block, check_each, extension, refused, uniform
from subject import NAME
from torch import special

MODES = ["rn", "rz", "rd", "ru"]


def bessel(kind, order):
    """By the integral forms, since PyTorch's own are accurate only to about 1e-7."""
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(200))

    def integral(function, end):
        return (function((nodes + 1) * end / 2) * weights).sum(-1) * end / 2 / math.pi

    def function(x):
        x = x[:, None]
        if kind == "j":
            return integral(lambda t: (order * t - x * t.sin()).cos(), math.pi)
        tail = integral(
            lambda t: (
                ((order * t).exp() + (-1) ** order * (-order * t).exp()) / (x * t.sinh()).exp()
            ),
            7,
        )
        return integral(lambda t: (x * t.sin() - order * t).sin(), math.pi) - tail

    return function


def norm(*parts):
    return torch.stack(parts).norm(dim=0)


NAMED_AS_IN_TORCH = """floor ceil trunc sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan
    asin acos atan sinh cosh tanh asinh atanh erf erfc erfinv lgamma abs""".split()
J0, J1, J2, Y0, Y1, Y2 = (bessel(kind, order) for kind in "jy" for order in range(3))
SMOOTH = {
    **{f"{name}(x)": lambda x, y, name=name: getattr(x, name)() for name in NAMED_AS_IN_TORCH},
    "acosh(x + 1)": lambda x, y: (x + 1).acosh(),
    "exp10(x)": lambda x, y: 10**x,
    "cbrt(x)": lambda x, y: x ** (1 / 3),
    "rcbrt(x)": lambda x, y: x ** (-1 / 3),
    "sinpi(x)": lambda x, y: (math.pi * x).sin(),
    "cospi(x)": lambda x, y: (math.pi * x).cos(),
    "erfcx(x)": lambda x, y: special.erfcx(x),
    "erfcinv(x)": lambda x, y: (1 - x).erfinv(),
    "normcdf(x)": lambda x, y: special.ndtr(x),
    "normcdfinv(x)": lambda x, y: special.ndtri(x),
    "tgamma(x)": lambda x, y: x.lgamma().exp(),
    "j0(x)": lambda x, y: J0(x),
    "j1(x)": lambda x, y: J1(x),
    "jn(two, x)": lambda x, y: J2(x),
    "y0(x)": lambda x, y: Y0(x),
    "y1(x)": lambda x, y: Y1(x),
    "yn(two, x)": lambda x, y: Y2(x),
    "cyl_bessel_i0(x)": lambda x, y: special.i0(x),
    "cyl_bessel_i1(x)": lambda x, y: special.i1(x),
    "pow(x, y)": lambda x, y: x**y,
    "pow(x, two)": lambda x, y: x**2,
    "atan2(x, y)": torch.atan2,
    "fmod(y, x)": lambda x, y: y.fmod(x),
    "remainder(y, x)": lambda x, y: y - x * (y / x).round(),
    "fdim(x, y)": lambda x, y: (x - y).clamp(min=0),
    "fma(x, y, x)": lambda x, y: x * y + x,
    "hypot(x, y)": norm,
    "rhypot(x, y)": lambda x, y: 1 / norm(x, y),
    "norm3d(x, y, x)": lambda x, y: norm(x, y, x),
    "rnorm3d(x, y, x)": lambda x, y: 1 / norm(x, y, x),
    "norm4d(x, y, x, y)": lambda x, y: norm(x, y, x, y),
    "rnorm4d(x, y, x, y)": lambda x, y: 1 / norm(x, y, x, y),
    "ldexp(x, two)": lambda x, y: x * 4,
    "scalbn(x, two)": lambda x, y: x * 4,
    "logb(x)": lambda x, y: x.log2().floor(),
    "copysign(x, y)": torch.copysign,
}
FAST = {
    **{f"fast_{name}f(x)": SMOOTH[f"{name}(x)"] for name in "sin cos tan tanh exp exp10".split()},
    **{f"fast_{name}f(x)": SMOOTH[f"{name}(x)"] for name in "log log2 log10".split()},
    "fast_powf(x, y)": lambda x, y: x**y,
    "fast_dividef(x, y)": lambda x, y: x / y,
    "rsqrt_rn(x)": lambda x, y: x.rsqrt(),
    "saturatef(y)": lambda x, y: y.clamp(0, 1),
}


def check_calls(cases, **options):
    check_each({f"libdevice.{call}": want for call, want in cases.items()}, **options)


@pytest.mark.parametrize(("dtype", "tol"), [("float32", 3e-6), ("float64", 1e-12)])
@pytest.mark.parametrize("part", range(4))
def test_smooth_functions(dtype, tol, part):
    x, y = (
        uniform(8, low=0.1, high=0.9, dtype=dtype),
        uniform(8, low=-2, high=2, dtype=dtype, seed=1),
    )
    functions = list({**SMOOTH, **(FAST if dtype == "float32" else {})}.items())[part::4]
    cases = {call: function(x.double(), y.double()).to(x.dtype) for call, function in functions}
    check_calls(cases, tol=tol, x=x, y=y, two=block(2))


def exact_cases(dtype):
    x = block([0.5, 1.5, -2.5, 40.75], dtype)
    return x, {
        "round(x)": block([1, 2, -3, 41], dtype),
        "llround(x)": block([1, 2, -3, 41], "int64"),
        "rint(x)": x.round(),
        "nearbyint(x)": x.round(),
        "llrint(x)": x.round().long(),
        "ilogb(x)": block([-1, 0, 1, 5]),
        "nextafter(x, x * 2)": x.nextafter(x * 2),
        "signbit(x) != 0": x < 0,
        "isnan(odd)": block([1, 0, 0, 0], "int1"),
        "isinf(odd)": block([0, 1, 1, 0], "int1"),
        ("finitef(odd)" if dtype == "float32" else "isfinited(odd)"): block([0, 0, 0, 1], "int1"),
    }


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exact_functions(dtype):
    x, cases = exact_cases(dtype)
    check_calls(cases, x=x, odd=block([NAN, INF, -INF, 1], dtype))


ONE = struct.unpack("<q", struct.pack("<d", 1.5))[0]
ON_BITS = {
    "clz(i)": block(24),
    "clz(l)": block(56),
    "popc(i)": block(2),
    "ffs(l)": block(4),
    "brev(i)": block(0x11000000),
    "brev(l)": block(0x11 << 56, "int64"),
    "abs(-l)": block(136, "int64"),
    "byte_perm(i, -i, i * 0 + 0x0145)": block(0x880078FF),
    "mulhi(-i, i)": block(-1),
    "mulhi(u, u)": block(2**32 - 2, "uint32"),
    "mul24(i, i + 2**24)": block(136 * 136),
    "sad(i, -i, u)": block(271),
    "hadd(u, u - 1)": block(2**32 - 2, "uint32"),
    "rhadd(i, i + 1)": block(137),
    "float_as_int(f)": block(0x3FC00000),
    "float_as_uint(f)": block(0x3FC00000),
    "int_as_float(i << 23)": block(512, "float32"),
    "uint_as_float(u >> 25 << 23)": block(1, "float32"),
    "double_as_longlong(d)": block(ONE, "int64"),
    "longlong_as_double(l * 8 << 52)": block(2.0**65, "float64"),
    "double2hiint(d)": block(ONE >> 32),
    "double2loint(d)": block(0),
    "hiloint2double(i * 8 << 20, i)": block(2.0**65 + 136 * 2.0**13, "float64"),
    "int2double_rn(i)": block(136, "float64"),
    "uint2double_rn(u)": block(2**32 - 1, "float64"),
    "rcp64h(d + 0.5)": block(0.5, "float64"),
}


def test_functions_of_bits():
    numbers = {"i": block(136), "l": block(136, "int64"), "u": block(2**32 - 1, "uint32")}
    check_calls(ON_BITS, **numbers, f=block(1.5, "float32"), d=block(1.5, "float64"))


def rounded(exact, dtype, mode):
    """A fraction, rounded to an integer or a float type."""
    step = Fraction(1)
    if "float" in dtype:
        step = Fraction(2) ** (math.frexp(exact)[1] - (24 if dtype == "float32" else 53))
    whole = {"rn": round, "rz": math.trunc, "rd": math.floor, "ru": math.ceil}[mode](exact / step)
    return float(whole * step) if "float" in dtype else whole


ARITHMETIC = {
    "add_{}(x, y)": lambda x, y: x + y,
    "sub_{}(x, y)": lambda x, y: x - y,
    "mul_{}(x, y)": lambda x, y: x * y,
    "div_{}(x, y)": lambda x, y: x / y,
    "rcp_{}(x)": lambda x, y: 1 / x,
    "fma_{}(x, y, x)": lambda x, y: x * y + x,
    "sqrt_{}(y)": lambda x, y: Fraction(math.isqrt(int(y * 4**200)), 2**200),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", MODES)
def test_arithmetic_with_a_rounding(dtype, mode):
    x, y = (
        uniform(8, low=-9, high=9, dtype=dtype),
        uniform(8, low=0.01, high=0.1, dtype=dtype, seed=1),
    )
    pairs = [(Fraction(a), Fraction(b)) for a, b in zip(x.tolist(), y.tolist())]
    cases = {
        call.format(mode): block([rounded(function(*pair), dtype, mode) for pair in pairs], dtype)
        for call, function in ARITHMETIC.items()
    }
    check_calls(cases, x=x, y=y)


SOURCES = {
    "double": block([2.5, 3.1, 7.9, 1e6 + 0.3], "float64"),
    "float": block([2.5, 3.5, 7.9, 0.3], "float32"),
    "int": block([2**24 + 1, -(2**24) - 3, 2**30 + 65, 5]),
    "uint": block([2**24 + 1, 2**32 - 3, 2**30 + 65, 5], "uint32"),
    "ll": block([2**53 + 1, -(2**53) - 3, 2**60 + 129, 5], "int64"),
    "ull": block([2**53 + 1, 2**63 + 3, 2**60 + 129, 5], "uint64"),
}
TARGETS = {"double": "float64", "float": "float32", "int": "int32", "ll": "int64"}
CONVERSIONS = [f"{a}2{b}" for a in ("double", "float") for b in ("int", "uint", "ll", "ull")]
CONVERSIONS += [f"{a}2float" for a in ("double", "int", "uint", "ll", "ull")]
CONVERSIONS += ["ll2double", "ull2double"]


@pytest.mark.parametrize("mode", MODES)
def test_conversions_with_a_rounding(mode):
    cases = {}
    for name in CONVERSIONS:
        source, target = name.split("2")
        dtype = TARGETS[target.lstrip("u")]
        values = [rounded(Fraction(each), dtype, mode) for each in SOURCES[source].tolist()]
        cases[f"{name}_{mode}(from_{source})"] = block(values, dtype)
    check_calls(cases, **{f"from_{name}": values for name, values in SOURCES.items()})


def test_every_function_is_tested():
    module = pytest.importorskip(f"{NAME}.language.extra.cuda.libdevice")
    calls = [*SMOOTH, *FAST, *ON_BITS, *exact_cases("float32")[1], *exact_cases("float64")[1]]
    calls += [call.format(mode) for call in ARITHMETIC for mode in MODES]
    calls += [f"{name}_{mode}" for name in CONVERSIONS for mode in MODES]
    functions = {name for name, value in vars(module).items() if callable(value) and name[0] != "_"}
    assert functions == {call.partition("(")[0] for call in calls}


def test_wrong_type():
    refused("libdevice.popc(x)", r"takes \(int32\) or \(int64\), found \(fp32\)", x=uniform(4))


@extension
def test_narrow_floats_and_literals_adapt():
    x = uniform(8, low=0.1, high=2, dtype="float16")
    cases = {"tanh(x)": x.tanh(), "pow(x.to(tl.float64), 0.1)": x.double() ** 0.1}
    check_calls(cases, tol=1e-3, x=x)
