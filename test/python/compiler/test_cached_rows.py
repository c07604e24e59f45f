"""A long row that several loops pass over waits in shared memory between them."""

import pytest
import torch
from harness import DEVICE
from schedules import remarks_of

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")
BLOCK = 2048


def rows_of(length, dtype=torch.int32, rows=3):
    return torch.randint(1, 50, (rows, length), device=DEVICE).to(dtype)


def shifted(x):
    return (x + x.sum(1, keepdim=True, dtype=torch.int64) % 7).to(x.dtype)


@tw.jit
def total_of(x, n, BLOCK: tl.constexpr):
    total = 0
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(x + col, mask=col < n, other=0).to(tl.int32))
    return total


@tw.jit
def shift(out, x, n, rows, HOW: tl.constexpr, BLOCK: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        source, target = x + row * n, out + row * n
        amount = total_of(source, n, BLOCK) % 7
        SIZE: tl.constexpr = BLOCK // 2 if HOW == "smaller" else BLOCK
        steps = tl.cdiv(n, SIZE)
        for step in range(steps):
            start = (steps - 1 - step if HOW == "backward" else step) * SIZE
            col = tl.arange(0, SIZE)
            inside = col < n - start
            tl.store(target + start + col, tl.load(source + start + col, inside) + amount, inside)


@pytest.mark.parametrize("how", ["forward", "backward", "smaller"])
@pytest.mark.parametrize("length", [8192, 8193, 12288, 16383, 20001])
def test_later_loops_in_any_order(how, length):
    x = rows_of(length)
    out = torch.empty_like(x)
    kernel = shift[(1,)](out, x, length, 3, how, BLOCK, num_warps=8)
    assert torch.equal(out, shifted(x))
    assert ("cached-row" in remarks_of(kernel)) == (length > 8192)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int64])
@pytest.mark.parametrize("past", [1, 5, 16, 35003])
def test_rows_at_any_address(dtype, past):
    length = 32768 // dtype.itemsize + past // dtype.itemsize + 1
    x = rows_of(length, dtype, rows=5)[1:]
    out = torch.empty_like(x)
    kernel = shift[(2,)](out, x, length, 4, "forward", BLOCK, num_warps=8)
    assert torch.equal(out, shifted(x))
    assert "cached-row" in remarks_of(kernel)


@tw.jit
def shift_in_place(x, n, AHEAD: tl.constexpr, BLOCK: tl.constexpr):
    x += tl.program_id(0) * n
    amount = total_of(x, n, BLOCK) % 7
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        tl.store(x + AHEAD + col, tl.load(x + col, col < n) + amount, col + AHEAD < n)


def test_each_block_is_written_back():
    x = rows_of(10001)
    expected = shifted(x)
    assert "cached-row" in remarks_of(shift_in_place[(3,)](x, 10001, 0, BLOCK))
    assert torch.equal(x, expected)


def test_a_loop_that_writes_ahead_reads_what_it_wrote():
    x = rows_of(5 * BLOCK, rows=1)
    steps = torch.arange(5, device=DEVICE)[:, None]
    expected = x[:, :BLOCK] + steps * (x.sum() % 7)
    assert "cached-row" not in remarks_of(shift_in_place[(1,)](x, 5 * BLOCK, BLOCK, BLOCK))
    assert torch.equal(x.view(5, BLOCK), expected.int())


@tw.jit
def block_at(x, n, start, HOW: tl.constexpr, BLOCK: tl.constexpr):
    if HOW == "block pointer":
        place = tl.make_block_ptr(x, (n,), (1,), (start,), (BLOCK,), (0,))
        return tl.load(place, boundary_check=(0,), padding_option="zero")
    if HOW == "descriptor":
        return tl.make_tensor_descriptor(x, [n], [1], [BLOCK]).load([start])
    col = start + tl.arange(0, BLOCK)
    return tl.load(x + col, ~((col < 0) | (col >= n)), other=0)


@tw.jit
def summed_twice(out, x, n, FIRST: tl.constexpr, HOW: tl.constexpr, BLOCK: tl.constexpr):
    x += tl.program_id(0) * n
    total = 0
    for start in range(0, n, BLOCK):
        total += tl.sum(block_at(x, n, FIRST + start, HOW, BLOCK))
    for start in range(0, n, BLOCK):
        total += tl.sum(block_at(x, n, FIRST + start, HOW, BLOCK) * (total % 3))
    tl.store(out + tl.program_id(0), total)


@pytest.mark.parametrize("first", [-64, 0, 64])
@pytest.mark.parametrize("how", ["block pointer", "descriptor", "negated"])
def test_masks_with_two_ends(how, first):
    """The tensor starts with its first row, so a copy from before that would leave it."""
    x, out = rows_of(10000), torch.empty(3, dtype=torch.int32, device=DEVICE)
    kernel = summed_twice[(3,)](out, x, 10000, first, how, BLOCK)
    sums = [x[:, max(at, 0) : at + BLOCK].sum(1) for at in range(first, first + 10000, BLOCK)]
    expected = sum(sums)
    for each in sums:
        expected += each * (expected % 3)
    assert torch.equal(out, expected.int())
    assert ("cached-row" in remarks_of(kernel)) == (first >= 0)


@tw.jit
def poked_between(out, x, n, BLOCK: tl.constexpr):
    x += tl.program_id(0) * n
    tl.store(x + 5, total_of(x, n, BLOCK))
    tl.store(out + tl.program_id(0), total_of(x, n, BLOCK))


def test_a_store_between_the_loops_is_seen():
    x, out = rows_of(10000), torch.empty(3, dtype=torch.int32, device=DEVICE)
    expected = 2 * x.sum(1) - x[:, 5]
    poked_between[(3,)](out, x, 10000, BLOCK)
    assert torch.equal(out, expected.int())


@tw.jit
def unequal_reaches(out, x, n, first, second, BLOCK: tl.constexpr):
    x += tl.program_id(0) * n
    total = 0
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(x + col, mask=col < first, other=0))
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        total += 2 * tl.sum(tl.load(x + col, mask=col < second, other=0))
    tl.store(out + tl.program_id(0), total)


@pytest.mark.parametrize("first", [-3, 0, 2, 4099, 10000])
@pytest.mark.parametrize("second", [3, 4100, 10000])
def test_only_what_the_first_loop_reads_is_copied(first, second):
    """The last row ends where the masks do, so reading on would leave the tensor."""
    x = rows_of(10000 + max(first, second), rows=1)[0]
    out = torch.empty(2, dtype=torch.int32, device=DEVICE)
    kernel = unequal_reaches[(2,)](out, x, 10000, first, second, BLOCK)
    assert "cached-row" in remarks_of(kernel)
    for total, row in zip(out, (x, x[10000:])):
        assert total == row[: max(first, 0)].sum() + 2 * row[:second].sum()


@pytest.mark.parametrize("offset", [-64, 64, 2 * BLOCK])
def test_a_later_loop_that_starts_elsewhere(offset):
    @tw.jit
    def kernel(out, x, n, OFFSET: tl.constexpr, BLOCK: tl.constexpr):
        x += tl.program_id(0) * n
        total = total_of(x, n, BLOCK)
        for start in range(0, n, BLOCK):
            col = start + tl.arange(0, BLOCK)
            v = tl.load(x + col + OFFSET, (col + OFFSET >= 0) & (col + OFFSET < n), other=0)
            tl.store(out + tl.program_id(0) * n + col, v + total, col < n)

    x = rows_of(10001)
    out = torch.empty_like(x)
    assert "cached-row" in remarks_of(kernel[(3,)](out, x, 10001, offset, BLOCK))
    moved = torch.nn.functional.pad(x, (-offset, offset))
    assert torch.equal(out, (moved + x.sum(1, keepdim=True)).int())


def test_rounds_that_skip_their_row():
    @tw.jit
    def kernel(out, x, n, rows, BLOCK: tl.constexpr):
        for row in range(tl.program_id(0), rows):
            if row % 3 != 1:
                total = total_of(x + row * n, n, BLOCK)
                if row != 3:
                    total += total_of(x + row * n, n, BLOCK // 2)
                tl.store(out + row, total)

    x, out = rows_of(9001, rows=7), torch.zeros(7, dtype=torch.int32, device=DEVICE)
    assert "cached-row" in remarks_of(kernel[(1,)](out, x, 9001, 7, BLOCK, num_warps=8))
    assert torch.equal(out.long(), x.sum(1) * out.new_tensor([2, 0, 2, 1, 0, 2, 2]))


@tw.jit
def all_pairs(out, x, n, BLOCK: tl.constexpr):
    x += tl.program_id(0) * n
    col, total = tl.arange(0, BLOCK), 0
    for i in range(0, n, BLOCK):
        v = tl.load(x + i + col, i + col < n, other=0)
        for j in range(0, n, BLOCK):
            total += tl.sum(v * tl.load(x + j + col, j + col < n, other=0))
    tl.store(out + tl.program_id(0), total)


def test_a_loop_within_the_first_reads_what_has_not_arrived():
    x = torch.randint(5, (2, 6, 2048), dtype=torch.int32, device=DEVICE)
    out = x.new_zeros(2)
    all_pairs[(2,)](out, x, 6 * 2048, 2048)
    assert torch.equal(out, x.sum(1).square().sum(1).int())


@tw.jit
def shift_while(out, x, n, BLOCK: tl.constexpr):
    first, col, total, start = tl.program_id(0) * n, tl.arange(0, BLOCK), 0, 0
    while start < n:
        total += tl.sum(tl.load(x + first + start + col, start + col < n, other=0))
        start += BLOCK
    start = 0
    while start < n:
        v = tl.load(x + first + start + col, start + col < n)
        tl.store(out + first + start + col, v + total, start + col < n)
        start += BLOCK


@pytest.mark.parametrize(("n", "remark"), [(2000, "kept-row"), (20_000, "cached-row")])
def test_loops_spelt_with_while(n, remark):
    x = torch.randint(9, (2, n), dtype=torch.int32, device=DEVICE)
    out = torch.empty_like(x)
    kernel = shift_while[(2,)](out, x, n, 2048, num_warps=16)
    assert torch.equal(out, x + x.sum(1, True).int()) and remark in remarks_of(kernel)
