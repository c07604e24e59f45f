"""Operators: the types that they give, and their values."""

import operator

import numpy as np
import pytest
from harness import (
    INF,
    NAN,
    Raw,
    block,
    check,
    check_each,
    extension,
    refused,
    run,
    uniform,
    whole,
)

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]


@pytest.mark.parametrize(
    ("left", "right", "added", "divided"),
    [
        ("float64", "float32", "float64", "float64"),
        ("float32", "float16", "float32", "float32"),
        ("float16", "float16", "float16", "float32"),
        ("float16", "bfloat16", "float16", "float32"),
        ("float16", "int64", "float16", "float32"),
        ("bfloat16", "bfloat16", "bfloat16", "float32"),
        ("bfloat16", "int8", "float32", "float32"),
        pytest.param("float8e4nv", "float8e5", "float16", "float32", marks=extension),
        ("int8", "int8", "int8", "float32"),
        ("int16", "int64", "int64", "float32"),
        ("uint8", "uint32", "uint32", "float32"),
    ],
)
def test_common_type(left, right, added, divided):
    x, y = block([6, 8], left), block([2, 4], right)
    cases = {"x + y": block([8, 12], added), "y * x": block([12, 32], added)}
    check_each({**cases, "x / y": block([3, 2], divided)}, x=x, y=y)


@pytest.mark.parametrize(
    ("left", "right", "common"),
    [
        ("int32", "uint32", "uint32"),
        ("int64", "uint32", "int64"),
        ("int8", "uint16", "uint16"),
        ("int8", "int1", "int8"),
    ],
)
def test_mixed_signedness(left, right, common):
    inputs = {"x": block([-3, 5], left), "y": block([1, 1], right)}
    check("x + y", block([-2, 6], common), **inputs)
    for symbol in ("/", "//", "%"):
        refused(f"x {symbol} y", "one signedness", **inputs)


def test_adding_masks_wraps():
    x, y = block([0, 0, 1, 1], "int1"), block([0, 1, 0, 1], "int1")
    check_each({"x + y": x ^ y, "x * y": x & y, "x < y": ~x & y, "~x": ~x}, x=x, y=y)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators(dtype):
    info = np.iinfo(dtype)
    x = block([info.max, info.min + 1, -7, 7, 100, -100, 0, 1], dtype)
    y, shifts = block([2, 3, 2, -2, 100, -7, 5, info.max], dtype), block(range(8), dtype)
    a, b = np.array(x.tolist(), dtype=object), np.array(y.tolist(), dtype=object)
    quotient = abs(a) // abs(b) * np.where((a < 0) == (b < 0), 1, -1)
    values = {
        "x + y": a + b,
        "x - y": a - b,
        "x * y": a * b,
        "x // y": quotient,
        "x % y": a - quotient * b,
        "x & y": a & b,
        "x | y": a | b,
        "x ^ y": a ^ b,
        "x << s": a * 2 ** np.arange(8).astype(object),
        "x >> s": a // 2 ** np.arange(8).astype(object),
        "-x": -a,
        "~x": -1 - a,
        "tl.abs(x)": abs(a),
        "tl.add(x, y) + tl.sub(x, y) + tl.mul(x, y)": 2 * a + a * b,
        "tl.minimum(x, y)": np.minimum(a, b),
        "tl.maximum(x, y)": np.maximum(a, b),
    }
    cases = {expression: block(value, dtype) for expression, value in values.items()}
    check_each({**cases, **comparisons(a, b)}, x=x, y=y, s=shifts)


def comparisons(a, b):
    names = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
    return {
        f"x {symbol} y": block([getattr(operator, name)(*pair) for pair in zip(a, b)], "int1")
        for symbol, name in names.items()
    }


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_float_operators(dtype):
    x = block([1.1, -2.3, NAN, INF, 5.5, -5.5, 0, 3], dtype)
    y = block([2.7, -2.3, 1, 1, 2, 2, NAN, -INF], dtype)
    cases = {"x + y": x + y, "x - y": x - y, "x * y": x * y, "-x": -x, "tl.abs(x)": x.abs()}
    check_each({**cases, **comparisons(x.tolist(), y.tolist())}, x=x, y=y)


def test_float_remainder_has_the_sign_of_the_dividend():
    x, y = block([5.5, -5.5, 5.5, -5.5], "float16"), block([2, 2, -2, -2], "float16")
    check("x % y", block([1.5, -1.5, 1.5, -1.5], "float32"), x=x, y=y)


@pytest.mark.parametrize("dtype", ["float8e5", "float16", "bfloat16", "float32", "float64"])
def test_negation_flips_the_sign_of_zero(dtype, each_target):
    x = block([0.0, -0.0, 2.0, -INF], dtype)
    got, literal = run(f"-x, tl.full([], -0.0, tl.{dtype})", x, x[0], x=x)
    assert repr(got.double().tolist()) == "[-0.0, 0.0, -2.0, inf]"
    assert literal.double().signbit()


def test_negative_zero_stays_apart_from_zero():
    helpers = """
        @tw.jit
        def zero(n):
            if n > 0:
                return 0.0
            return -0.0
    """
    body = "zero(n), zero(n + 1), tl.load(p, mask=n > 0, other=-0.0), tl.to_tensor(Z)"
    for constant in (0.0, -0.0):
        inputs = {"n": Raw(0), "p": Raw(block([1], "float32")), "Z": constant}
        got = run(body, *[block(0, "float32")] * 4, helpers=helpers, **inputs)
        assert repr([each.item() for each in got]) == repr([-0.0, 0.0, -0.0, constant])


def test_literal_is_weak():
    cases = {
        "i + 100": block([-56, 101], "int8"),
        "100 - i": block([0, 99], "int8"),
        "i * C": block([-56, 2], "int8"),
        "i * 0.5": block([50, 0.5], "float32"),
        "b * 0.5": block([1, 2], "bfloat16"),
        "b + 1": block([3, 5], "bfloat16"),
        "b / 2": block([1, 2], "float32"),
        "(i > 1) + 1": block([2, 1]),
        "d * 0.1": block([0.1, 0.2], "float64"),
        "tl.where(i > 1, b, 0.5)": block([2, 0.5], "bfloat16"),
    }
    inputs = {"i": block([100, 1], "int8"), "b": block([2, 4], "bfloat16")}
    check_each(cases, **inputs, d=block([1, 2], "float64"), C=2)


@pytest.mark.parametrize(
    ("dtype", "expression"),
    [("int32", "x * 2**32"), ("int32", "x & 0xFFFFFFFF"), ("uint8", "x + -1"), ("int8", "128 - x")],
)
def test_literal_must_fit(dtype, expression):
    refused(expression, f"does not fit in {dtype}", x=block([1, 2], dtype))


def test_weakness_is_lost():
    want = (block([1, 2], "float32"),) * 2
    check("half = 0.5\nb * half, b * f", want, b=block([2, 4], "bfloat16"), f=Raw(0.5))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_literal_is_weak_in_comparisons_and_functions(dtype, each_target):
    cases = {
        "x == 0.1": block([0, 1, 0], "int1"),
        "0.1 < x": block([0, 0, 1], "int1"),
        "tl.maximum(x, 0.0)": block([0, 0.1, 3], dtype),
        "min(2, x)": block([-1, 0.1, 2], dtype),
        "tl.minimum(x, -x)": block([-1, -0.1, -3], dtype),
        "tl.clamp(x, 0, 1.0)": block([0, 0.1, 1], dtype),
        "tl.fma(x, 2.0, 0)": block([-2, 0.2, 6], dtype),
    }
    check_each(cases, x=block([-1, 0.1, 3], dtype))


def test_three_operands_get_one_type():
    cases = {
        "tl.clamp(h, 0.1, f)": block([0.1, 2], "float32"),
        "tl.fma(h, 0.1, f)": block([2, 2.4], "float32"),
        "tl.clamp(i, -1, 5)": block([-1, 5], "int8"),
        "tl.clamp(i, -1, 5.5)": block([-1, 5.5], "float32"),
    }
    check_each(cases, h=block([0, 4], "float16"), i=block([-9, 9], "int8"), f=Raw(2.0))


@extension
def test_literal_that_does_not_fit_widens_a_comparison_or_a_bound():
    cases = {
        "u < 256": block([1, 1], "int1"),
        "u > -1": block([1, 1], "int1"),
        "tl.maximum(u, -1)": block([0, 255]),
        "tl.clamp(u, -1, 200)": block([0, 200]),
        "e < 1000.0": block([1, 1], "int1"),
    }
    check_each(cases, u=block([0, 255], "uint8"), e=block([1, 448], "float8e4nv"))


def test_types_of_literals():
    literals = {
        2**31 - 1: "int32",
        2**31: "uint32",
        2**32: "int64",
        -(2**31) - 1: "int64",
        2**63: "uint64",
        True: "int1",
        0.1: "float32",
        1e-45: "float64",
        1e39: "float64",
    }
    check_each({repr(value): block(value, dtype) for value, dtype in literals.items()})
    check_each({"tl.core.to_tensor(3).to(tl.int8)": block(3, "int8")})


def test_constants_divide_as_in_python_and_values_as_in_c():
    check("-7 // 2, -7 % 2, x // 2, x % 2", tuple(map(block, (-4, 1, -3, -1))), x=Raw(-7))
    refused("x // 2.0", "// needs integers", x=block([1, 2], "float32"))


def test_index_arithmetic_wraps_at_32_bits():
    cases = {
        "(tl.arange(0, 2) + 1 + tl.program_id(0)) * 2**30": block([2**30, -(2**31)]),
        "tl.cdiv(x, 4)": block([2, 2, 3, -1]),
        "x.cdiv(4)": block([2, 2, 3, -1]),
    }
    check_each(cases, x=block([5, 8, 9, -9]))


def test_pointer_offsets_extend_by_their_signedness():
    distance = "({}).to(tl.int64) - p.to(tl.int64)".format
    cases = {
        distance("p + s"): block([-4, 4], "int64"),
        distance("s + p"): block([-4, 4], "int64"),
        distance("p - s"): block([4, -4], "int64"),
        distance("p + s.to(tl.uint8)"): block([255 * 4, 4], "int64"),
        distance("p + s.to(tl.uint32)"): block([(2**32 - 1) * 4, 4], "int64"),
    }
    check_each(cases, p=Raw(block([0])), s=block([-1, 1], "int8"))


def test_minimum_and_maximum_prefer_a_number():
    x, y = block([NAN, 1, 2, NAN], "float32"), block([0, NAN, 3, NAN], "float32")
    cases = {
        "tl.maximum(x, y)": x.fmax(y),
        "tl.minimum(x, y)": x.fmin(y),
        "tl.maximum(x, y, tl.PropagateNan.ALL)": x.maximum(y),
        "tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)": x.minimum(y),
        "tl.clamp(x, 1.25, 1.5, tl.PropagateNan.ALL)": x.clamp(1.25, 1.5),
        "tl.clamp(x, 1.25, 1.5)": block([1.25, 1.25, 1.5, 1.25], "float32"),
        "tl.maximum(x.to(tl.bfloat16), y.to(tl.bfloat16))": x.fmax(y).bfloat16(),
        "tl.maximum(x.to(tl.float16), y.to(tl.float16))": x.fmax(y).half(),
    }
    check_each(cases, x=x, y=y)


def test_where_broadcasts_all_three():
    c, x, y = whole(4, 1, low=0, high=2, dtype="int1"), whole(8), whole(2, 1, 1, dtype="int32")
    check("tl.where(c, x, y)", x.where(c, y.float()), c=c, x=x, y=y)


def test_umulhi():
    for dtype, bits in (("uint32", 32), ("uint64", 64)):
        values = [2**bits - 1, 2 ** (bits - 1) + 12345]
        want = block([value * value >> bits for value in values], dtype)
        check("tl.umulhi(x, x)", want, x=block(values, dtype))


@extension
def test_powers():
    x, i = uniform(8, low=0.5, high=3), block([-3, -1, 0, 1, 2, 3, 5, 7])
    n = block([3, -3, 0, -2, 31, -1, 20, 1])
    cases = {
        "x ** 0": x**0,
        "x ** 5": x**5,
        "x ** -2": x**-2,
        "tl.pow(x, 0.3)": x**0.3,
        "2 ** x": 2**x,
        "x ** i": x**i,
        "x.to(tl.float16) ** 2": x.half() ** 2,
        "i ** 3": i**3,
        "i ** n": block([-27, -1, 1, 1, 2**31, 0, 5**20, 7]),
    }
    check_each(cases, tol=2e-6, x=x, i=i, n=n)


@extension
def test_chained_comparisons_and_membership():
    x = block(range(8))
    cases = {
        "1 < x <= 5": (x > 1) & (x <= 5),
        "0 < 1 < x != 3": (x > 1) & (x != 3),
        "x in (1, 6)": (x == 1) | (x == 6),
        "x not in (1, 6)": (x != 1) & (x != 6),
        "'a' in ('a', 'b')": block(True, "int1"),
        "2 < 1 < never_read": block(False, "int1"),
        "abs(x - 4)": (x - 4).abs(),
    }
    check_each(cases, x=x)


@extension
def test_arithmetic_on_eight_bit_floats():
    x = block([1.5, -2, 256, 0], "float8e4nv")
    cases = {
        "x + x": block([3, -4, 448, 0], "float8e4nv"),
        "x < x * 0": block([0, 1, 0, 0], "int1"),
        "tl.abs(x)": block([1.5, 2, 256, 0], "float8e4nv"),
    }
    check_each(cases, x=x)


def test_fused_multiply_add():
    x = block([1 + 2**-12] * 2, "float32")
    inputs = {"x": x, "z": block([-1, -1], "float32")}
    fused, apart = block([2**-11 + 2**-24] * 2, "float32"), block([2**-11] * 2, "float32")
    check("tl.fma(x, x, z)", fused, **inputs, options={"enable_fp_fusion": False})
    check("x * x + z", fused, **inputs)
    [got] = run("x * x + z", apart, **inputs, options={"enable_fp_fusion": False})
    assert got.tolist() == apart.tolist()
