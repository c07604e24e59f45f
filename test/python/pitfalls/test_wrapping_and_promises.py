"""Integers that wrap or are negative, addresses that repeat, and promises that say too much."""

import pytest
import torch
from exact import blank, check, given, tile, whole
from subject import DEVICE, tl, tw

INT_MAX = 2**31 - 1


def count(start, end, dtype=torch.int32):
    return torch.arange(start, end, device=DEVICE).to(dtype)


@pytest.mark.parametrize("how", ["shifts", "product and quotient"])
def test_index_that_is_cut_to_a_signed_byte(how):
    @tw.jit
    def kernel(table, out, HOW: tl.constexpr):
        i = tl.arange(0, 1024)
        byte = (i << 24) >> 24 if HOW == "shifts" else i * 2**24 // 2**24
        tl.store(out + i, tl.load(table + 128 + byte))

    out = blank(1024, dtype=torch.int32)
    kernel[(1,)](count(-128, 2048), out, how)
    check(out, count(0, 1024).to(torch.int8))


@pytest.mark.parametrize("dtype", [tl.int32, tl.int64])
def test_mask_that_wraps_within_a_vector(dtype):
    @tw.jit
    def kernel(out, start, DTYPE: tl.constexpr):
        i = tl.arange(0, 1024)
        tl.store(out + i, 1, mask=(start + i).to(DTYPE) > 0)

    out = torch.zeros(1024, dtype=torch.int32, device=DEVICE)
    kernel[(1,)](out, INT_MAX - 1, dtype)
    assert out.nonzero().flatten().tolist() == [0, 1]


@pytest.mark.parametrize("is_loaded", [False, True])
def test_mask_of_a_dots_operand_that_wraps(each_target, unchecked, is_loaded):
    @tw.jit
    def kernel(a, b, out, first, firsts, end, steps, IS_LOADED: tl.constexpr):
        rows = tl.arange(0, 64) + (tl.load(firsts) if IS_LOADED else first)
        acc = tl.zeros((64, 64), tl.float32)
        for step in range(steps):
            x = tl.load(a + step * 4096 + tile(64, 64), mask=rows[:, None] < end, other=0.0)
            acc = tl.dot(x, tl.load(b + tile(64, 64)), acc)
        tl.store(out + tile(64, 64), acc)

    a, b = whole(2, 64, 64, dtype=torch.float16), whole(64, 64, dtype=torch.float16)
    out, first = blank(64, 64), INT_MAX - 9
    kernel[(1,)](a, b, out, first, given([first]), INT_MAX - 4, 2, is_loaded)
    a[:, 5:10] = 0
    check(out, a.float().sum(0) @ b.float())


@pytest.mark.parametrize("pad", [0, 3, 12])
def test_remainder_of_negative_rows(each_target, pad):
    @tw.jit
    def kernel(a, b, out, M, pad, steps):
        rows, cols = tl.arange(0, 64) - pad, tl.arange(0, 64)[None, :]
        acc = tl.zeros((64, 64), tl.float32)
        for step in range(steps):
            x = tl.load(a + (rows % M + M)[:, None] * 128 + step * 64 + cols)
            acc = tl.dot(x, tl.load(b + tile(64, 64)), acc)
        tl.store(out + (rows + pad)[:, None] * 64 + cols, acc, mask=rows[:, None] < M)

    a, b = whole(10, 2, 64, dtype=torch.float16), whole(64, 64, dtype=torch.float16)
    out = blank(5 + pad, 64)
    kernel[(1,)](a, b, out, 5, pad, 2)
    check(out, a[torch.fmod(count(-pad, 5), 5).long() + 5].float().sum(1) @ b.float())


@pytest.mark.parametrize("how", ["clamp", "quotient", "remainder", "stride"])
def test_update_in_place_where_addresses_repeat(how):
    """Several threads hold one address, and all must load before any stores."""

    @tw.jit
    def kernel(x, n, zero, HOW: tl.constexpr):
        i = tl.arange(0, 512)
        if HOW == "clamp":
            i = tl.minimum(i, n - 1)
        elif HOW == "quotient":
            i = i * n // 512
        elif HOW == "remainder":
            i = i % n
        else:
            i = tl.arange(0, 128)[None, :] + tl.arange(0, 8)[:, None] * zero
        tl.store(x + i, tl.load(x + i) + 1)

    x = torch.zeros(128, dtype=torch.int32, device=DEVICE)
    kernel[(1,)](x, 128, 0, how)
    assert (x == 1).all()


def test_offset_from_one_tensor_to_another(unchecked):
    @tw.jit
    def kernel(x, y, out):
        i = tl.arange(0, 512)
        distance = (y.to(tl.int64) - x.to(tl.int64)) // 4
        tl.store(x + distance + i, i)
        tl.store(out + i, tl.load(y + 511 - i))

    x, y, out = (blank(512, dtype=torch.int32) for _ in range(3))
    kernel[(1,)](x, y, out)
    check(out, count(0, 512).flip(0))


def test_multiple_of_speaks_only_of_where_runs_start():
    @tw.jit
    def kernel(x, out, starts):
        i, j = tl.arange(0, 512), tl.arange(0, 4)
        start = tl.multiple_of(tl.load(starts + i), 16)
        tl.store(out + tile(512, 4), tl.load(x + start[:, None] + j[None, :]))

    x, out = count(0, 600, torch.float32), blank(512, 4)
    kernel[(1,)](x, out, count(16, 528))
    check(out, x[16:531].unfold(0, 4, 1))


@pytest.mark.parametrize("distance", [1, 16])
def test_gathered_rows_of_a_dot_that_start_a_run(each_target, distance):
    @tw.jit
    def kernel(a, b, out, starts, steps):
        i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        start = tl.multiple_of(tl.load(starts + i), 16)
        for step in range(steps):
            x = tl.load(a + start[:, None] + step * 64 + i[None, :])
            acc = tl.dot(x, tl.load(b + tile(64, 64)), acc)
        tl.store(out + tile(64, 64), acc)

    a, b = whole(2048, dtype=torch.float16), whole(64, 64, dtype=torch.float16)
    out = blank(64, 64)
    kernel[(1,)](a, b, out, 16 + distance * count(0, 64), 2)
    check(out, a[16:].unfold(0, 128, distance)[:64].reshape(64, 2, 64).float().sum(1) @ b.float())


@pytest.mark.parametrize(("n", "block"), [(48, 1024), (3, 64)])
def test_overstated_run_is_trusted_only_within_a_vector(n, block):
    """A thread has several vectors in the first case, and less than one in the second."""

    @tw.jit
    def kernel(table, out, n, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        tl.store(out + i, tl.load(table + tl.max_contiguous(tl.multiple_of(i % n, BLOCK), BLOCK)))

    out = blank(block)
    kernel[(1,)](count(0, n, torch.float32), out, n, block)
    check(out, count(0, block) % n)


def test_overstated_alignment_under_a_ragged_mask(unchecked):
    @tw.jit
    def kernel(x, out, n):
        i = tl.arange(0, 1024)
        start = tl.multiple_of(tl.program_id(0) * n, 16)
        tl.store(out + start + i, tl.load(x + start + i, mask=i < n), mask=i < n)

    x, out = whole(3, 1001), blank(3, 1001)
    kernel[(3,)](x, out, 1001)
    check(out, x)


def test_overstated_start_of_a_dots_rows(each_target, unchecked):
    """The mask is not the same for each 16 rows, as the promise would have it."""

    @tw.jit
    def kernel(a, b, out, first, length):
        i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for start in range(first, length, 64):
            rows = (tl.multiple_of(start, 64) + i)[:, None]
            x = tl.load(a + rows * 64 + i[None, :], mask=rows < length, other=0.0)
            acc = tl.dot(x, tl.load(b + tile(64, 64)), acc)
        tl.store(out + tile(64, 64), acc)

    a, b = whole(133, 64, dtype=torch.float16), whole(64, 64, dtype=torch.float16)
    out = blank(64, 64)
    kernel[(1,)](a, b, out, 5, 96)
    a[96:] = 0
    check(out, a[5:].view(2, 64, 64).float().sum(0) @ b.float())


@pytest.mark.parametrize("is_transposed", [False, True])
def test_packed_assembly_gets_neighbours_in_memory(is_transposed):
    @tw.jit
    def kernel(packed, out, IS_TRANSPOSED: tl.constexpr):
        data = tl.load(packed + (tile(128, 64).T if IS_TRANSPOSED else tile(64, 128)))
        text: tl.constexpr = "prmt.b32 $0, $1, 0, 0x0123;"
        mirrored = tl.inline_asm_elementwise(text, "=r,r", [data], tl.uint8, True, 4)
        wider = tl.join(mirrored, data).reshape(64, 256)
        tl.store(out + (tile(64, 256) if IS_TRANSPOSED else tile(256, 64).T), wider)

    packed = whole(64 * 128, low=0, high=256, dtype=torch.uint8)
    out = torch.zeros(2 * len(packed), dtype=torch.uint8, device=DEVICE)
    kernel[(1,)](packed, out, is_transposed)
    mirrored = out.view(64, 256)[:, ::2].T if is_transposed else out.view(256, 64).T[:, ::2]
    check(mirrored.flatten(), packed.view(-1, 4).flip(1).flatten())


@pytest.mark.parametrize(("start", "size"), [(0, 20), (3, 20), (16, 21)])
def test_an_overstated_promise_beside_a_loaded_offset(start, size):
    @tw.jit
    def kernel(out, x, identity, bounds):
        rows = tl.arange(0, 128) % tl.load(bounds + 1)
        m, k = tl.max_contiguous(tl.multiple_of(rows, 128), 128), tl.arange(0, 64)
        block = tl.load(x + tl.load(bounds) + m[:, None] + k[None, :] * 320)
        product = tl.dot(block, tl.load(identity + k[:, None] * 64 + k[None, :]))
        tl.store(out + tl.arange(0, 128)[:, None] * 64 + k[None, :], product)

    x = (torch.arange(64 * 320, device=DEVICE) % 97).half().view(64, 320)
    out, bounds = torch.zeros(128, 64, device=DEVICE), torch.tensor([start, size], device=DEVICE)
    kernel[(1,)](out, x, torch.eye(64, device=DEVICE).half(), bounds.int())
    assert torch.equal(out, x.T[start + torch.arange(128, device=DEVICE) % size].float())
