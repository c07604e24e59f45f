"""The addresses and masks of `cp.async`, where only the running kernel knows them."""

import pytest
import torch
from subject import DEVICE, tl, tw
from test_tensor_cores import integers, product, pytestmark, unchecked  # noqa: F401


@tw.jit
def described_in_memory(out, a, b, numbers, rounds, HOW: tl.constexpr):
    first, stride = tl.load(numbers), tl.load(numbers + 1)
    rows, depth = tl.load(numbers + 2), tl.load(numbers + 3)
    m, k = tl.arange(0, 128)[:, None], tl.arange(0, 64)
    for turn in range(rounds):
        total = tl.zeros((128, 64), tl.float32)
        walking = a + first + m * stride + k[None, :]
        for start in range(0, depth, 64):
            inside = (m < rows) & (start + k[None, :] < depth)
            if HOW == "walking":
                x = tl.load(walking, inside, 0)
                walking += 64
            elif HOW == "wide":
                x = tl.load(a + first + m.to(tl.int64) * stride + (start + k)[None, :], inside, 0)
            else:
                x = tl.load(a + (first + start + stride * m + k[None, :]), inside, 0)
            at = start + k[:, None]
            total = tl.dot(x, tl.load(b + at * 64 + k[None, :], at < depth, 0), total)
        tl.store(out + (turn * 128 + m) * 64 + k[None, :], total)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("how", ["walking", "wide", "summed"])
@pytest.mark.parametrize(
    ("first", "stride", "rows", "depth"),
    [
        (0, 336, 128, 320),
        (0, 336, 100, 301),
        (127 * 336, -336, 128, 64),
        (8, 0, 77, 136),
        (0, 333, 128, 192),
        (4, 336, 128, 192),
        (0, 336, 128, 0),
    ],
)
def test_rows_of_any_stride_and_length(target, how, first, stride, rows, depth):
    a, b = integers(128 * 336), integers(max(depth, 1), 64)
    numbers = torch.tensor([first, stride, rows, depth], dtype=torch.int32, device=DEVICE)
    out = torch.empty(2, 128, 64, device=DEVICE)
    kernel = described_in_memory[(1,)](out, a, b, numbers, 2, how, target=target, num_stages=4)
    m, k = torch.arange(128, device=DEVICE)[:, None], torch.arange(depth, device=DEVICE)
    expected = product(a[first + m * stride + k] * (m < rows), b[:depth])
    assert torch.equal(out.double(), expected.expand_as(out))
    copies = [line for line in kernel.asm["ptx"].splitlines() if "cp.async.cg" in line]
    assert any(", 16, %p" in line for line in copies)


def test_the_copies_of_a_gemm_need_no_branch_and_land_before_it_ends():
    half, numbers = torch.half, torch.int32
    kernel = described_in_memory.warmup(
        torch.float32, half, half, numbers, 2, "walking", grid=(1,), target="sm_80"
    )
    loop = kernel.asm["planned"].partition("tile.mma")[2].partition("tile.wait_copies 0")[0]
    assert loop.count("tile.put") == 2 and "scf.if" not in loop


@tw.jit
def padded_above(out, a, b, padding, stride, depth):
    row, k = tl.arange(0, 128)[:, None] - padding, tl.arange(0, 64)
    total = tl.zeros((128, 64), tl.float32)
    for start in range(0, depth, 64):
        x = tl.load(a + row * stride + (start + k)[None, :], row >= 0, 0)
        total = tl.dot(x, tl.load(b + (start + k)[:, None] * 64 + k[None, :]), total)
    tl.store(out + tl.arange(0, 128)[:, None] * 64 + k[None, :], total)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_the_index_of_a_row_that_is_masked_off_may_wrap(target):
    a, b = torch.ones(2**25 + 128, dtype=torch.half, device=DEVICE), integers(128, 64)
    out = torch.empty(128, 64, device=DEVICE)
    padded_above[(1,)](out, a, b, 126, 2**25, 128, target=target)
    assert not out[:126].any() and torch.equal(out[126:], b.float().sum(0).expand(2, 64))
