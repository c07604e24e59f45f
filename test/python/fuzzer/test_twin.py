"""What the twin accepts, what it refuses, and how closely it holds the compiler."""

from dataclasses import replace

import numpy as np
import pytest
from fuzz import twin
from fuzz.case import Buffer
from fuzz.execute import PASSED, WRONG, execute
from fuzz_cases import case_of

MOST = 2**31 - 1
SPIKE = 2**23 - 2**15
ROW = f"tl.load(x + k * 64 + i) + ((i == 0).to(tl.float32) - (i == 40).to(tl.float32)) * {SPIKE}"


@pytest.mark.parametrize(
    ("data", "right", "wrong"),
    [
        ("any", "tl.load(x + i)", "tl.load(x + (i ^ 1))"),
        ("any", "tl.load(x + i)", "tl.load(x + i), mask=i != 40"),
        ("any", "1.0, mask=i != 9", "1.0"),
        ("any", "tl.exp(tl.load(x + i))", "tl.exp(tl.load(x + i)) * 1.00001"),
        ("any", "tl.load(x + i) + 4096.0 - 4096.0", "tl.load(x + i)"),
        ("large", "tl.load(x + i) - tl.load(x + i) + 1.0", "tl.load(x + i) + 1.0 - tl.load(x + i)"),
        ("extreme", "tl.load(x + i) + 0.0", "tl.load(x + i)"),
        ("extreme", "tl.load(x + i) - tl.load(x + i)", "0.0"),
    ],
)
def test_a_slightly_different_kernel_is_caught(data, right, wrong):
    right, wrong = (case_of(f"tl.store(y + i, {value})", data=data) for value in (right, wrong))
    expected = twin.run(right)
    assert execute(right, expected, "cpu").kind == PASSED
    assert execute(wrong, expected, "cpu").kind == WRONG


def test_twin_is_exact_only_where_the_order_cannot_matter():
    line = "tl.store(y, tl.sum(tl.load(x + i)))"
    whole, fractions = twin.run(case_of(line)), twin.run(case_of(line, data="any"))
    assert (whole["y"].values[0], whole["y"].error[0]) == (whole["x"].initial[:64].sum(), 0)
    in_float32 = fractions["x"].initial[:64].astype(np.float32).cumsum()[-1]
    assert abs(in_float32 - fractions["y"].values[0]) <= fractions["y"].error[0] < 1e-3
    assert fractions["y"].error[0] > 0


def running_total(start, update, result):
    loop = "for k in range(9):", f"    total = total + {update}"
    return case_of(f"total = tl.zeros({start}, tl.float32)", *loop, f"tl.store(y, {result})")


def test_a_total_of_rows_that_cancel_may_not_be_added_up_by_columns():
    expected = twin.run(running_total((), f"tl.sum({ROW})", "total"))
    assert expected["y"].error[0] == 0
    by_columns = running_total((64,), f"({ROW})", "tl.sum(total)")
    assert execute(by_columns, expected, "cpu").kind == WRONG


def test_a_total_of_terms_of_one_sign_may_be_added_up_by_columns():
    expected = twin.run(running_total((), f"tl.sum(tl.abs({ROW}))", "total"))
    by_columns = running_total((64,), f"tl.abs({ROW})", "tl.sum(total)")
    assert execute(by_columns, expected, "cpu").kind == PASSED


@pytest.mark.parametrize(
    ("total", "is_exact"), [("start + tl.dot(a, a)", True), ("tl.dot(a, a, start)", False)]
)
def test_only_the_accumulator_of_an_fp8_dot_may_be_narrow(total, is_exact):
    case = case_of(
        "at = i[:, None] * 64 + i[None, :]",
        "a, start = tl.load(x + at), tl.full((64, 64), 262144.0, tl.float32)",
        f"tl.store(y + at, {total})",
    )
    case = replace(case, buffers={**case.buffers, "x": Buffer("float8e4nv")})
    assert twin.run(case)["y"].error.any() != is_exact


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("tl.store(y + i, tl.program_id(0))", "race"),
        ("tl.store(y + i // 2, i)", "different values"),
        ("tl.atomic_xchg(y + i // 2, tl.load(x))", "exchange"),
        ("tl.load(x + i - 1)", "out of bounds"),
        ("i // (i - 3)", "by zero"),
        ("tl.argmax(tl.exp(tl.load(x + i)), 0)", "rounded"),
        (f"tl.load(x + (i + {MOST} + {MOST} + 2))", "offset wraps"),
        ("tl.load(x + (i * 65536 * 65536).to(tl.int64))", "offset wraps"),
        ("tl.load(x + tl.where(i > 0, i << 16 << 16, i) // 1)", "offset wraps"),
        ("tl.multiple_of(i % 24 + 8, 16)", "promise"),
        ("tl.max_contiguous(i % 24, 16)", "promise"),
        ("for k in range(0, 5, i[0]): pass", "step of zero"),
        ("while i[0] < 1: pass", "too long"),
    ],
)
def test_twin_refuses_a_kernel_without_one_answer(line, reason):
    with pytest.raises(twin.Undefined, match=reason):
        twin.run(case_of(line, grid=(2,)))


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        ("(i << 28 >> 28) + 8", {*range(16)}),
        (f"tl.maximum(i + {MOST}, 0) % 5", {0, MOST % 5}),
        ("tl.max_contiguous(tl.multiple_of(i % 32 + 16, 16), 32)", {*range(16, 48)}),
    ],
)
def test_twin_accepts_a_wrap_that_ends_before_the_address_and_a_true_promise(offsets, expected):
    memories = twin.run(case_of(f"tl.store(y + ({offsets}), 1.0)"))
    assert {*np.flatnonzero(memories["y"].uses)} == expected


def test_a_mask_may_wrap_unless_a_tensor_is_huge():
    case = case_of(f"tl.store(y + i, 1.0, mask=i + {MOST - 1} > 0)")
    assert np.flatnonzero(twin.run(case)["y"].uses).tolist() == [0, 1]
    with pytest.raises(twin.Undefined, match="64-bit"):
        twin.run(replace(case, as_huge_tensor=True))
