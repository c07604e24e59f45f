"""A launch tells in which range a row's length lies, and masks that the range decides are gone."""

import pytest
import torch
from harness import DEVICE, block

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")
BLOCK = 2048
GUARD = -7
AROUND_EIGHTHS = [BLOCK // 8 * part + past for part in range(4, 9) for past in (-1, 0, 1)]


def shift_row(out, x, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    if HOW == "mirrored":
        inside = n > col
    elif HOW == "inclusive":
        inside = col <= n - 1
    elif HOW == "wide":
        inside = col.to(tl.int64) < n
    elif HOW == "negated":
        inside = ~(col >= n)
    else:
        inside = col < n
    v = tl.load(x + col, inside, other=1)
    tl.store(out + col, v + tl.sum(v), inside)


shift = tw.jit(shift_row)


def check_shift(launch, n, *constants, skip=0):
    """The row's tensor ends where its mask does, so reading on would leave it."""
    length = min(max(n, 0), BLOCK)
    x = torch.randint(2, 50, (skip + max(length, 1),), dtype=torch.int32, device=DEVICE)[skip:]
    out = torch.full((BLOCK,), GUARD, dtype=torch.int32, device=DEVICE)
    kernel = launch(out, x, n, *constants)
    assert torch.equal(out[:length], x[:length] + x[:length].sum() + BLOCK - length)
    assert (out[length:] == GUARD).all()
    return kernel


def has_range(kernel):
    return "tile.range = " in kernel.asm["planned"]


@pytest.mark.parametrize("skip", [0, 1])
@pytest.mark.parametrize("how", ["plain", "mirrored", "inclusive", "wide", "negated"])
def test_lengths_on_both_sides_of_each_eighth(how, skip):
    for n in AROUND_EIGHTHS:
        kernel = check_shift(shift[(1,)], n, how, BLOCK, skip=skip)
    assert has_range(kernel) or how == "inclusive"


def test_a_shorter_row_has_fewer_loads():
    short, full = (check_shift(shift[(1,)], n, "plain", BLOCK).asm["ptx"] for n in (1024, 2048))
    assert 2 * short.count("ld.global") == full.count("ld.global")


@pytest.mark.parametrize("n", [-(2**40), -(2**31), -1, 0, 1, 2**31 - 1, 2**31, 2**32 + 5, 2**63])
def test_lengths_far_from_the_block(n):
    check_shift(shift[(1,)], 1100, "plain", BLOCK)
    assert has_range(check_shift(shift[(1,)], n, "plain", BLOCK)) == (0 < n < 2**63)


def test_a_length_that_is_not_specialised_has_one_variant():
    kernel = tw.jit(shift_row, do_not_specialize=["n"])
    variants = {check_shift(kernel[(1,)], n, "plain", BLOCK) for n in (-1, 5, 1100, 2048)}
    assert len(variants) == 1 and not has_range(variants.pop())


def test_a_compiled_kernel_takes_other_lengths():
    x, out = torch.empty(2, BLOCK, dtype=torch.int32, device=DEVICE)
    compiled = shift.warmup(out, x, 1104, "plain", BLOCK, grid=(1,))
    for n in (1104, 16, 2048, 0, 1296):
        check_shift(compiled[(1,)], n)


@pytest.mark.parametrize("n", [5, 1100, 2**31 - 1, 2**31 + 100, 2**32 - 1])
def test_an_unsigned_length_read_as_signed(n):
    @tw.jit
    def kernel(out, x, n: tl.uint32, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        v = tl.load(x + col, col < n, other=0)
        tl.store(out, tl.sum(v))
        tl.store(out + 1, tl.sum(tl.where(col < n.to(tl.int32), v, 0)))
        tl.store(out + 2, tl.sum(tl.where(col.to(tl.uint32) + 0x80000000 < n, v, 0)))

    out = torch.empty(3, dtype=torch.int32, device=DEVICE)
    kernel[(1,)](out, torch.ones(BLOCK, dtype=torch.int32, device=DEVICE), n, BLOCK)
    ends = n, block(n).item(), n - 2**31
    assert out.tolist() == [min(max(end, 0), BLOCK) for end in ends]


def test_each_length_keeps_its_own_range():
    @tw.jit
    def kernel(out, unused, one, x, lengths, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        for i in tl.static_range(2):
            tl.store(out + i * one, tl.sum(tl.load(x + col, col < lengths[i], other=0)))

    x = torch.ones(BLOCK, dtype=torch.int32, device=DEVICE)
    out = torch.empty(2, dtype=torch.int32, device=DEVICE)
    for lengths in [(3, 2000), (2000, 3), (1280, 1281), (1281, 1280)]:
        assert has_range(kernel[(1,)](out, None, 1, x, lengths, BLOCK))
        assert tuple(out.tolist()) == lengths


@pytest.mark.parametrize("n", [1, 1023, 1024, 1025, 1280, 1281, 2048, 2049, 4097])
def test_other_comparisons_with_the_length(n):
    @tw.jit
    def kernel(out, x, n, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        total = tl.sum(tl.load(x + col, col < n, other=0))
        tests = (col == n, col != n, col > n, col <= n, col - 1024 < n, -col < n, col * 2 >= n)
        for i in tl.static_range(len(tests)):
            total = total * 2 + tests[i]
        tl.store(out + col, total)

    col = torch.arange(BLOCK, device=DEVICE)
    out = torch.empty_like(col)
    assert has_range(kernel[(1,)](out, torch.ones_like(col), n, BLOCK))
    expected = min(n, BLOCK)
    for test in (col == n, col != n, col > n, col <= n, col - 1024 < n, -col < n, col * 2 >= n):
        expected = expected * 2 + test
    assert torch.equal(out, expected)


@tw.jit
def segment_sums(out, x, lengths, count, n, BLOCK: tl.constexpr):
    col, start = tl.arange(0, BLOCK), 0
    for i in range(count):
        v = tl.load(x + col, col < n, other=0)
        tl.store(out + 2 * i, tl.sum(v * (start + col < n)))
        tl.store(out + 2 * i + 1, tl.sum(v * (start + col < 2100)))
        start += tl.load(lengths + i)


def test_a_carried_start_is_not_taken_for_its_first_value():
    x, out = (torch.ones(n, dtype=torch.int32, device=DEVICE) for n in (1904, 6))
    segment_sums[(1,)](out, x, 500 * x, 3, len(x), BLOCK)
    assert out.tolist() == [1904, 1904, 1404, 1600, 904, 1100]
