"""Blocks that reach past a matrix's end still go by TMA, and hold what their masks say."""

import pytest
import torch
from schedules import remarks_of
from subject import DEVICE, tl, tw
from test_tensor_cores import (  # noqa: F401
    GUARD,
    MULTIPROCESSORS,
    ON_GPU,
    integers,
    product,
    pytestmark,
    unchecked,
)


@tw.jit
def clamped_rows(out, a, b, M, stored, K, HOW: tl.constexpr):
    m, k = 64 * tl.program_id(0) + tl.arange(0, 64), tl.arange(0, 64)
    row = tl.where(m < M, m, 0) if HOW == "where" else tl.minimum(m, M - 1)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        x = tl.load(a + row[:, None] * K + (start + k)[None, :])
        acc = tl.dot(x, tl.load(b + (start + k)[:, None] * 64 + k[None, :]), acc)
    limit = M if stored is None else stored
    tl.store(out + m[:, None] * 64 + k[None, :], acc, mask=m[:, None] < limit)


@pytest.mark.parametrize("how", ["where", "minimum"])
@pytest.mark.parametrize(
    ("rows", "stored", "uses_tma"), [(100, None, True), (128, 192, True), (100, 192, False)]
)
def test_clamped_rows_use_tma_unless_it_would_show(rows, stored, uses_tma, how):
    a, b = integers(rows, 128), integers(128, 64)
    out = torch.full((192, 64), GUARD, device=DEVICE)
    kernel = clamped_rows[(3,)](out, a, b, rows, stored, 128, how)
    expected = product(a, b)
    assert torch.equal(out[:rows].double(), expected)
    assert (out[rows:] == (expected[0 if how == "where" else -1] if stored else GUARD)).all()
    assert ("cp.async.cg" not in kernel.asm["ptx"]) == uses_tma


@tw.jit
def sequence_products(out, a, b, starts, HOW: tl.constexpr):
    """For each sequence of rows, a @ (a.T @ b) over its first 64 rows."""
    first = tl.load(starts + tl.program_id(0))
    length = tl.load(starts + tl.program_id(0) + 1) - first
    row, column = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, length, 64):
        if HOW == "mask":
            at, inside = (first + start + row) * 64 + column, start + row < length
            x, y = tl.load(a + at, inside, 0), tl.load(b + at, inside, 0)
        else:
            window: tl.constexpr = (64, 64), (1, 0)
            x = tl.make_block_ptr(a + first * 64, (length, 64), (64, 1), (start, 0), *window)
            y = tl.make_block_ptr(b + first * 64, (length, 64), (64, 1), (start, 0), *window)
            x, y = tl.load(x, boundary_check=(0, 1)), tl.load(y, boundary_check=(0, 1))
        acc = tl.dot(x.T, y, acc)
    at, inside = (first + row) * 64 + column, row < length
    tl.store(out + at, tl.dot(tl.load(a + at, inside, 0), acc.to(tl.float16)), inside)


@pytest.mark.parametrize("how", ["mask", "block pointer"])
@pytest.mark.parametrize("lengths", [(3, 0, 64, 1, 130, 63), (64,)], ids=len)
def test_rows_may_end_where_only_the_program_knows(lengths, how):
    starts = torch.tensor([0, *lengths]).cumsum(0).to(DEVICE, torch.int32)
    a, b = integers(2, sum(lengths), 64)
    out, expected = torch.full((2, *a.shape), GUARD, device=DEVICE)
    for x, y, rows in zip(a.split(lengths), b.split(lengths), expected.split(lengths)):
        rows[:64] = product(x[:64], product(x.T, y))
    ptx = sequence_products[(len(lengths),)](out, a, b, starts, how).asm["ptx"]
    assert torch.equal(out, expected)
    assert "tensor.4d.shared" in ptx and "tensor.4d.global" in ptx and "cp.async.c" not in ptx


@pytest.mark.skipif(ON_GPU, reason="the simulator counts the accesses")
def test_a_short_first_sequence_is_not_copied_piecemeal():
    a, b = integers(2, 3, 64)
    starts = torch.tensor([0, 3], dtype=torch.int32)
    kernel = sequence_products[(1,)](torch.empty(3, 64), a, b, starts, "mask")
    assert sum(line["global_requests"] for line in kernel.statistics) < 32


@tw.jit
def earlier_rows(out, a, b, M, K, BACK: tl.constexpr):
    """Each program but the first multiplies rows from `BACK` before its own."""
    m, k = 64 * tl.program_id(0) + tl.arange(0, 64), tl.arange(0, 64)
    if tl.program_id(0) > 0:
        acc = tl.zeros((64, 64), tl.float32)
        for start in range(0, K, 64):
            x = tl.load(a + (m - BACK)[:, None] * K + (start + k)[None, :], m[:, None] < M, 0)
            acc = tl.dot(x, tl.load(b + (start + k)[:, None] * 64 + k[None, :]), acc)
        tl.store(out + m[:, None] * 64 + k[None, :], acc)


@pytest.mark.parametrize("back", [64, 1, 0, -3])
def test_a_matrix_may_start_before_its_tensor(back):
    rows = 150
    a, b = integers(rows - back, 128), integers(128, 64)
    out, expected = torch.zeros(2, 192, 64, device=DEVICE)
    kernel = earlier_rows[(3,)](out, a, b, rows, 128, back)
    expected[64:rows] = product(a[64 - back :], b)
    assert torch.equal(out, expected)
    assert "cp.async.c" not in kernel.asm["ptx"]
    assert "tensor.4d" in kernel.asm["ptx"]


@tw.jit
def whole_tiles(out, a, b, ends, M, N, K, a_m, a_k, b_k, b_n):
    """Stores the rows and columns past the end too. Each program finds its slots dirty."""
    tile = tl.program_id(0)
    m, n, k = tile % 2 * 64 + tl.arange(0, 64), tl.arange(0, 128), tl.arange(0, 64)
    n += tile // 2 % 2 * 128
    rows = M if ends is None else tl.load(ends + tile)
    acc = tl.zeros((64, 128), tl.float32)
    for start in range(0, K, 64):
        x = tl.load(a + m[:, None] * a_m + (start + k)[None, :] * a_k, m[:, None] < rows, 0)
        y = tl.load(b + (start + k)[:, None] * b_k + n[None, :] * b_n, n[None, :] < N, 0)
        acc = tl.dot(x, y, acc)
    tl.store(out + (64 * tile + k)[:, None] * 128 + tl.arange(0, 128)[None, :], acc)


@pytest.mark.parametrize("is_loaded", [False, True], ids=["argument", "loaded"])
@pytest.mark.parametrize("pitch", [1280, 1288], ids=["alone", "multicast"])
@pytest.mark.parametrize("is_column_major", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(65, 136), (96, 192), (113, 200), (7, 8)])
def test_slots_keep_their_zeros(rows, columns, is_column_major, pitch, is_loaded):
    depth, tiles = 1280, 4 * MULTIPROCESSORS + 2
    a = integers(128, pitch)[:, :depth]
    b = integers(256, pitch)[:, :depth].T if is_column_major else integers(depth, 256)
    ends = (rows + 21 * is_loaded * torch.arange(tiles, device=DEVICE).int()) % 129
    out = torch.empty(tiles, 64, 128, device=DEVICE)
    sizes = rows, columns, depth, *a.stride(), *b.stride()
    kernel = whole_tiles[(tiles,)](out, a, b, ends if is_loaded else None, *sizes)

    full = product(a, b) * (torch.arange(256, device=DEVICE) < columns)
    expected = full * (torch.arange(128, device=DEVICE)[:, None] < ends[:, None, None])
    tile = torch.arange(tiles, device=DEVICE)
    assert torch.equal(
        out.double(), expected.view(-1, 2, 64, 2, 128)[tile, tile % 2, :, tile // 2 % 2]
    )
    assert kernel.asm["planned"].count("partMap") == 2


@tw.jit
def chosen_stride(out, a, b, K, first, second, HOW: tl.constexpr):
    if HOW == "where":
        stride = tl.where(tl.program_id(0) == 0, first, second)
    elif HOW == "narrowed":
        stride = first.to(tl.int64).to(tl.int32)
    elif tl.program_id(0) == 0:
        stride = first
    else:
        stride = second
    n, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        x = tl.load(a + n[:, None] * K + (start + n)[None, :] * stride)
        acc = tl.dot(x, tl.load(b + (start + n)[:, None] * 64 + n[None, :]), acc)
    tl.store(out + tl.program_id(0) * 4096 + n[:, None] * 64 + n[None, :], acc)


@pytest.mark.parametrize("how", ["where", "if", "narrowed"])
@pytest.mark.parametrize("second", [1, 0])
def test_a_stride_of_one_may_be_chosen_among_arguments(how, second):
    a, b, out = integers(64, 128), integers(128, 64), torch.empty(2, 64, 64, device=DEVICE)
    kernel = chosen_stride[(2,)](out, a, b, 128, 1, second, how)
    is_one = second == 1 or how == "narrowed"
    assert torch.equal(out[0].double(), product(a, b))
    assert torch.equal(out[1].double(), product(a if is_one else a[:, :1].expand_as(a), b))
    assert ("no-tma" not in remarks_of(kernel)) == is_one
