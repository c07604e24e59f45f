"""Reductions, scans, sorts and histograms."""

import numpy as np
import pytest
import torch
from harness import (
    DTYPES,
    INF,
    NAN,
    block,
    check,
    check_each,
    difference,
    extension,
    refused,
    uniform,
    whole,
)

COMBINERS = """
    @tw.jit
    def lower_and_total(low_a, sum_a, low_b, sum_b):
        return tl.minimum(low_a, low_b), sum_a + sum_b

    @tw.jit
    def larger(a, b):
        if a > b:
            return a
        return b

    @tw.jit
    def last_non_zero(a, b):
        return tl.where(b != 0, b, a)
"""


@pytest.mark.parametrize(
    ("dtype", "summed", "compared"),
    [
        ("int1", "uint32", "int32"),
        ("int8", "int32", "int32"),
        ("uint16", "uint32", "int32"),
        ("uint32", "uint32", "uint32"),
        ("int64", "int64", "int64"),
        ("float16", "float16", "float32"),
        ("bfloat16", "bfloat16", "float32"),
        ("float64", "float64", "float64"),
    ],
)
def test_result_types(dtype, summed, compared):
    x = whole(4, 16, low=0 if dtype[0] == "u" else -4, high=5, dtype=dtype)
    exact = x.double()
    cases = {
        "tl.sum(x)": block(exact.sum(), summed),
        "x.sum(1, dtype=tl.float64)": exact.sum(1),
        "tl.cumsum(x)": block(exact.cumsum(0), summed),
        "tl.cumprod(x)": block(exact.cumprod(0), summed),
        "tl.max(x, 1)": block(exact.amax(1), compared),
        "tl.min(x, 0)": block(exact.amin(0), compared),
    }
    check_each(cases, x=x)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_each_axis(axis):
    x = whole(2, 8, 32, dtype="int32")
    cases = {
        f"tl.sum(x, {axis}, keep_dims=True)": x.sum(axis, keepdim=True).int(),
        f"x.max({axis})": x.amax(axis),
        f"x.min({axis}, keep_dims=True)": x.amin(axis, keepdim=True),
        f"x.argmax({axis})": x.argmax(axis).int(),
        f"tl.argmin(x, {axis}, keep_dims=True)": x.argmin(axis, keepdim=True).int(),
        f"x.xor_sum({axis})": block(np.bitwise_xor.reduce(x.numpy(), axis)),
        f"x.reduce_or({axis})": block(np.bitwise_or.reduce(x.numpy(), axis)),
        f"tl.xor_sum(x, {axis})": block(np.bitwise_xor.reduce(x.numpy(), axis)),
        f"tl.reduce_or(x, {axis})": block(np.bitwise_or.reduce(x.numpy(), axis)),
        f"x.cumsum({axis}, reverse=True)": x.flip(axis).cumsum(axis).flip(axis).int(),
        f"tl.cumprod(x | 1, {axis})": (x | 1).cumprod(axis).int(),
    }
    check_each(cases, x=x)


def test_all_axes():
    x = whole(4, 8, high=99)
    cases = {"tl.max(x)": x.max(), "tl.sum(x, keep_dims=True)": x.sum().view(1, 1)}
    check_each(cases, x=x)
    refused("tl.sum(x, 2)", "axis 2 is out of range", x=x)


def test_max_and_min_skip_nan():
    x = block([[NAN, 1, 2, NAN], [NAN] * 4], "float32")
    check(
        "tl.max(x, 1), tl.min(x, 1)", (block([2, NAN], "float32"), block([1, NAN], "float32")), x=x
    )


def test_indices_are_the_first_of_a_tie():
    x = block([[1, 5, 5, 1], [-INF] * 4], "float16")
    want = (block([5, -INF], "float16"), block([1, 0]))
    check("tl.max(x, 1, return_indices=True)", want, x=x)
    check("tl.min(x, 1, return_indices=True)", (block([1, -INF], "float16"), block([0, 0])), x=x)
    check("tl.argmax(x, 1), x.argmin(1)", (block([1, 0]), block([0, 0])), x=x)


@difference
def test_indices_skip_nan():
    x = block([[NAN, 1, 2, NAN], [NAN] * 4], "float32")
    check(
        "tl.argmax(x, 1), tl.argmin(x, 1), tl.argmax(x, None)",
        (block([2, 0]), block([1, 0]), block(2)),
        x=x,
    )


def test_softmax_defaults_to_the_first_axis():
    x = uniform(8, 16, low=-5, high=90)
    cases = {"tl.softmax(x)": x.softmax(0), "x.softmax(1, keep_dims=True)": x.softmax(1)}
    check_each(cases, tol=2e-5, x=x)


@difference
def test_softmax_along_the_last_axis_of_a_square():
    x = uniform(8, 8)
    check("tl.softmax(x, 1)", x.softmax(1), tol=1e-5, x=x)


def test_reduce_with_a_combiner():
    x, i = whole(8, 64), whole(8, 64, dtype="int64", seed=1)
    want = (x.amin(1), i.sum(1))
    check("tl.reduce((x, i), 1, lower_and_total)", want, x=x, i=i, helpers=COMBINERS)
    check("x.reduce(None, larger)", x.max(), x=x, helpers=COMBINERS)


def test_combiner_may_make_a_block_to_ask_for_its_type():
    helpers = """
        @tw.jit
        def by_kind(a, b):
            return a + b if (a + tl.zeros((1,), tl.int1)).dtype.is_floating() else a | b
    """
    body = "tl.reduce(x, 0, by_kind), tl.reduce(x.to(tl.float32), 0, by_kind)"
    check(body, (block(7), block(10, "float32")), x=block([1, 2, 3, 4]), helpers=helpers)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_keeps_the_order_of_operands(reverse):
    x = whole(256, low=1, dtype="int32") * (whole(256, seed=1) > 4)
    want, last = x.clone(), 0
    for at in sorted(range(256), reverse=reverse):
        want[at] = last = x[at].item() or last
    body = f"tl.associative_scan(x, 0, last_non_zero, {reverse}), x.associative_scan(0, larger)"
    check(body, (want, x.cummax(0).values), x=x, helpers=COMBINERS)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "float16", "float32"])
def test_sort(dtype):
    x = whole(4, 64, low=-99, high=99, dtype=dtype)
    ascending = block([sorted(row) for row in x.tolist()], dtype)
    descending = block([sorted(row, reverse=True) for row in x.tolist()], dtype)
    check_each({"tl.sort(x)": ascending, "tl.sort(x, descending=True)": descending}, x=x)


@pytest.mark.parametrize("k", [2, 8, 128])
def test_topk(k):
    x = uniform(2, 128)
    check(f"tl.topk(x, {k})", x.topk(k).values, x=x)


def test_bitonic_merge():
    x = block([1, 4, 6, 9, 8, 5, 3, 0])
    want = x.sort().values
    check("tl.bitonic_merge(x), tl.bitonic_merge(x, descending=True)", (want, want.flip(0)), x=x)


@difference
def test_sort_along_any_axis_with_nan_last():
    x = block([[2, NAN], [NAN, -INF], [INF, 0], [-1, -0.5]], "float32")
    x[1, 0] = -x[1, 0]
    cases = {
        "x.sort(0)": x.sort(0).values,
        "tl.topk(x, 1, 0)": x.topk(1, 0).values,
        "tl.sort(x > 0, 0)": (x > 0).sort(0).values,
    }
    check_each(cases, x=x)


def test_histogram():
    x = whole(512, low=0, high=16, dtype="int32")
    cases = {
        "tl.histogram(x, 32)": x.bincount(minlength=32).int(),
        "x.histogram(32, mask=x % 3 == 0)": x[x % 3 == 0].bincount(minlength=32).int(),
    }
    check_each(cases, x=x)


@extension
def test_histogram_ignores_values_out_of_range():
    x = block([[0, 1, -1, 4], [2**32, 3, 3, 2**32 + 1]], "int64")
    check("tl.histogram(x, 4)", torch.tensor([1, 1, 0, 2]).int(), x=x)


@pytest.mark.parametrize("shape", [(64, 64), (128, 4), (8, 16, 32)], ids=str)
def test_scan_across_rows(shape):
    x = whole(*shape, dtype="float16")
    cases = {
        "tl.cumsum(x.to(tl.float32), 0)": x.float().cumsum(0),
        "tl.cumsum(x, 0, reverse=True)": x.flip(0).cumsum(0).flip(0),
    }
    check_each(cases, x=x)


def test_a_running_sum_of_negative_zeros_is_negative():
    x = torch.full((512,), -0.0)
    check_each({"1 / tl.cumsum(x, 0)": 1 / x, "1 / tl.cumsum(x, 0, reverse=True)": 1 / x}, x=x)


@difference
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_added_in_float32(dtype):
    x = uniform(512, low=0, high=8).mul(16).round().div(16).to(DTYPES[dtype])
    cases = {
        "tl.sum(x)": block(x.double().sum(), dtype),
        "tl.cumsum(x, 0)": block(x.double().cumsum(0), dtype),
        f"tl.sum(x.to(tl.float32), dtype=tl.{dtype})": block(x.double().sum(), dtype),
    }
    check_each(cases, x=x)


def test_running_product_in_a_chosen_type():
    x = block(range(8, 0, -1), "int8")
    cases = {f"tl.cumprod(x, 0, dtype=tl.{t})": block(x.cumprod(0), t) for t in ("int8", "int64")}
    check_each(cases, x=x)


def test_extreme_with_its_index_keeps_its_type():
    x = block([1, 7, -2, 7], "bfloat16")
    check("tl.max(x, 0, return_indices=True)", (x[1], block(1)), x=x)


@pytest.mark.parametrize("k", [1, 4, 32])
def test_topk_of_the_smallest(k):
    x = whole(2, 32, low=-99, high=99)
    check(f"tl.topk(x, {k}, descending=False)", x.sort().values[:, :k], x=x)
