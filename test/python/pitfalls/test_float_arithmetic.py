"""The compiler does the arithmetic that the user wrote, or arithmetic that is as exact."""

import math

import pytest
import torch
from exact import blank, check, given, whole
from schedules import remarks_of
from subject import DEVICE, tl, tw


@tw.jit
def running_total(x, out, rows, start, HOW: tl.constexpr):
    total = tl.abs(start)
    for row in range(rows):
        values = tl.load(x + row * 128 + tl.arange(0, 128))
        if HOW == "plain":
            total += tl.sum(values)
        elif HOW == "halving":
            total = total * 0.5 + tl.sum(values)
        elif HOW == "magnitudes":
            total = tl.sum(tl.abs(values)) + total
        elif HOW == "fading squares":
            total = total * 0.5 + tl.sum(values * values)
        else:
            total = total * tl.exp(tl.load(x + row * 128)) + tl.sum(tl.abs(values))
    tl.store(out, total)


@pytest.mark.parametrize(("how", "want"), [("plain", 1000), ("halving", 2)])
def test_row_sums_that_cancel(how, want):
    """Each row adds up to exactly 1, so every value that the kernel names is exact."""
    x, out = torch.zeros(1000, 128, device=DEVICE), blank(1)
    x[:, 0], x[:, 100] = 100_001, -100_000
    running_total[(1,)](x, out, 1000, 0.0, how)
    assert out.item() == want


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("how", ["magnitudes", "fading squares"])
def test_terms_of_one_sign_are_deferred(how, rows):
    x, out, want = whole(3, 128), blank(1), 5.0
    assert "deferred-reduction" in remarks_of(running_total[(1,)](x, out, rows, 5.0, how))
    for row in x[:rows]:
        want = want + row.abs().sum() if how == "magnitudes" else want / 2 + (row * row).sum()
    assert out.item() == want


def test_total_that_grows_by_an_infinite_factor():
    """A part that is zero would become NaN."""
    x, out = torch.zeros(2, 128, device=DEVICE), blank(1)
    x[0, 5], x[1, 0] = 1, 1000
    running_total[(1,)](x, out, 2, 0.0, "any factor")
    assert out.item() == math.inf


@tw.jit
def fp8_product(
    a, b, c, K, BK: tl.constexpr, BN: tl.constexpr, HOW: tl.constexpr, TERMS: tl.constexpr
):
    m, n, k = tl.arange(0, 64), tl.arange(0, BN), tl.arange(0, BK)
    acc = tl.zeros((64, BN), tl.float32)
    for start in range(0, K, BK):
        x = tl.load(a + m[:, None] * K + (start + k)[None, :])
        y = tl.load(b + n[None, :] * K + (start + k)[:, None])
        if HOW == "plus":
            acc += tl.dot(x, y, max_num_imprecise_acc=TERMS)
        else:
            acc = tl.dot(x, y, acc, max_num_imprecise_acc=TERMS)
    tl.store(c + m[:, None] * BN + n[None, :], acc)


def fp8_error(how, terms, depth=128, columns=64, length=16384):
    a, b = (torch.rand(n, length, device=DEVICE).to(torch.float8_e4m3fn) for n in (64, columns))
    c = blank(64, columns)
    fp8_product[(1,)](a, b, c, length, depth, columns, how, terms)
    want = a.float().double() @ b.float().double().T
    return ((c - want).abs() / want).max().item()


@pytest.mark.parametrize(
    ("how", "terms", "bound"),
    [
        ("accumulator", None, 3e-3),
        ("accumulator", 32, 1e-3),
        ("accumulator", 1024, 3e-3),
        ("plus", None, 3e-3),
        ("plus", 1 << 30, 3e-3),
    ],
)
def test_long_fp8_product_keeps_its_sum(how, terms, bound):
    assert fp8_error(how, terms) < bound


@pytest.mark.parametrize(("depth", "columns"), [(512, 16), (64, 256), (96, 48)])
def test_fp8_product_keeps_its_sum_in_any_tile(depth, columns):
    assert fp8_error("accumulator", None, depth, columns, length=1536) < 3e-3


@tw.jit
def fp8_onto(a, b, c, K, steps, HOW: tl.constexpr):
    m, n, k = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 256), tl.arange(0, 128)
    at = c + m[:, None] * 256 + n[None, :]
    acc = tl.load(at)
    for step in range(steps):
        x = tl.load(a + m[:, None] * K + (step * 128 + k)[None, :])
        y = tl.load(b + n[None, :] * K + (step * 128 + k)[:, None])
        if HOW == "halved":
            acc *= 0.5
        acc = tl.dot(x, y, acc)
        if HOW == "twice":
            acc = tl.dot(x, y, acc)
        if HOW == "watched":
            tl.store(at, acc)
    if HOW != "watched":
        tl.store(at, acc)


@pytest.mark.parametrize("steps", [0, 1, 5])
@pytest.mark.parametrize("how", ["plain", "halved", "twice", "watched"])
def test_every_partial_fp8_sum_is_added_once_and_in_time(how, steps):
    a, b, c = (
        torch.randint(-2, 3, s, device=DEVICE).float() for s in [(128, 640), (256, 640), (128, 256)]
    )
    want = c.clone()
    for x, y in list(zip(a.split(128, 1), b.split(128, 1)))[:steps]:
        want = want * (0.5 if how == "halved" else 1) + x @ y.T * (2 if how == "twice" else 1)
    kernel = fp8_onto[(2,)](
        a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn), c, 640, steps, how
    )
    assert torch.equal(c, want)
    if "wgmma" in kernel.asm["ptx"]:
        assert ("async" in kernel.asm["planned"]) == (how in ("plain", "halved"))


def test_narrow_fp8_sum_on_request():
    """It loses a quarter on an H100, and so it does on the simulator."""
    if DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    assert 0.2 < fp8_error("accumulator", 1 << 30) < 0.3


def test_product_is_not_fused_for_only_some_of_its_users():
    """The largest element less itself would be a rounding error, with an infinite exponential."""

    @tw.jit
    def kernel(x, out, scale):
        i = tl.arange(0, 64)
        scaled = tl.load(x + i) * scale
        tl.store(out, tl.max(scaled - tl.max(scaled)))

    out = blank(1)
    kernel[(1,)](torch.rand(64, device=DEVICE) * 1e12, out, 0.7)
    assert out.item() == 0


def test_extremes_with_infinite_constants_skip_nans():
    @tw.jit
    def kernel(x, out):
        value = tl.load(x)
        tl.store(out, tl.maximum(value, -float("inf")))
        tl.store(out + 1, tl.minimum(value, float("inf")))

    out = blank(2)
    kernel[(1,)](given([math.nan], torch.float32), out)
    check(out, given([-math.inf, math.inf], torch.float32))
