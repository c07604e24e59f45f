"""What makes memory-bound kernels fast must not change what they compute, or touch."""

import re

import pytest
import torch
from schedules import remarks_of
from subject import DEVICE, tl, tw

MANY = 4096 + 3
GUARD = 99.0

# A checked build keeps programs apart.
pytestmark = pytest.mark.usefixtures("unchecked")


def random(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).to(DEVICE, dtype)


def is_batched(kernel):
    return "batch" in remarks_of(kernel)


def is_rotated(kernel):
    return "rotated-row" in remarks_of(kernel)


@tw.jit
def softmax(out, x, out_stride, x_stride, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    v = tl.load(x + row * x_stride + col, mask=col < cols, other=-float("inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v))
    tl.store(out + row * out_stride + col, e / tl.sum(e), mask=col < cols)


def run_softmax(rows, cols, dtype, x_stride, out_stride, **options):
    """Each row is followed by NaNs that must not be read and by guards that must stay."""
    x = torch.full((rows, x_stride), float("nan"), dtype=dtype, device=DEVICE)
    x[:, :cols] = random(rows, cols)
    out = torch.full((rows + 1, out_stride), GUARD, dtype=dtype, device=DEVICE)
    block = tw.next_power_of_2(cols)
    kernel = softmax[(rows,)](out, x, out_stride, x_stride, cols, BLOCK=block, **options)
    expected = torch.full_like(out, GUARD)
    expected[:rows, :cols] = x[:, :cols].float().softmax(1)
    torch.testing.assert_close(out, expected, atol=0, rtol=1e-5 if dtype.itemsize == 4 else 1e-2)
    return kernel


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("cols", [65, 121, 127, 128, 781, 2047])
def test_rows_that_start_anywhere_are_rotated(cols, dtype):
    stride = cols + 1 + cols % 2
    kernel = run_softmax(9, cols, dtype, stride, stride)
    assert is_rotated(kernel)


def test_a_wrong_guess_about_alignment_only_costs_time():
    assert is_rotated(run_softmax(9, 250, torch.bfloat16, 251, 253, num_warps=1))


def test_rows_that_are_aligned_differently_are_not_rotated():
    assert not is_rotated(run_softmax(9, 250, torch.bfloat16, 251, 256))


def test_a_rotated_row_keeps_its_indices_through_a_loop():
    @tw.jit
    def weighted(sums, places, x, cols, BLOCK: tl.constexpr):
        row = tl.program_id(0)
        total = tl.zeros((BLOCK,), tl.int32)
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            total += col * tl.load(x + row * cols + col, mask=col < cols).to(tl.int32)
        tl.store(sums + row, tl.sum(total))
        tl.store(places + row, tl.argmax(total, 0))

    x = (random(17, 1001) * 20).to(torch.int8)
    sums, places = torch.empty(2, 17, dtype=torch.int32, device=DEVICE)
    kernel = weighted[(17,)](sums, places, x, 1001, BLOCK=256)
    products = torch.nn.functional.pad(x * torch.arange(1001, device=DEVICE), (0, 23))
    totals = products.view(17, 4, 256).sum(1)
    assert sums.tolist() == totals.sum(1).tolist()
    assert places.tolist() == totals.argmax(1).tolist()
    assert is_rotated(kernel)


@pytest.mark.parametrize("cols", [1, 16, 25, 97, 128])
def test_tiny_programs_share_a_thread_block(cols):
    assert is_batched(run_softmax(MANY, cols, torch.bfloat16, cols, cols))


def test_few_programs_do_not():
    assert not is_batched(run_softmax(100, 16, torch.bfloat16, 16, 16))


def test_batched_programs_branch_and_loop_by_themselves():
    @tw.jit
    def kernel(out, sizes, x, table, rows, steps):
        row = tl.program_id(0)
        col = tl.arange(0, 4)
        pick = tl.load(table + row, mask=row < rows, other=0)
        total = tl.zeros((4,), tl.float32)
        for step in range(steps):
            total += tl.load(x + (pick + step) * 4 + col) * tl.load(x + col)
        if row >= rows:
            return
        if pick % 2 == 0:
            total = tl.cumsum(total, 0) + tl.program_id(1)
        else:
            tl.store(sizes + row, tl.num_programs(0))
        tl.store(out + (tl.program_id(1) * rows + row) * 4 + col, total)

    rows = MANY - 10
    x = random(12, 4)
    table = torch.arange(rows, device=DEVICE) * 7 % 9
    out = torch.empty(2, rows, 4, device=DEVICE)
    sizes = torch.zeros(rows, dtype=torch.int32, device=DEVICE)
    assert is_batched(kernel[(MANY, 2)](out, sizes, x, table, rows, 3))
    total = (x[table] + x[table + 1] + x[table + 2]) * x[0]
    for plane in range(2):
        expected = torch.where(table[:, None] % 2 == 0, total.cumsum(1) + plane, total)
        torch.testing.assert_close(out[plane], expected)
    assert sizes.tolist() == (table % 2 * MANY).tolist()


def test_batched_programs_rearrange_their_own_blocks():
    @tw.jit
    def kernel(out, x):
        at = tl.program_id(0) * 8 + tl.arange(0, 8)
        even, odd = tl.split(tl.load(x + at).reshape(4, 2))
        pairs = tl.join(odd, tl.gather(even, 3 - tl.arange(0, 4), 0))
        tl.store(out + at, (pairs.T + tl.sum(pairs, 0)[:, None]).reshape(8))

    x = random(MANY, 4, 2)
    out = torch.empty(MANY, 2, 4, device=DEVICE)
    assert is_batched(kernel[(MANY,)](out, x))
    pairs = torch.stack([x[..., 1], x[..., 0].flip(1)], 1)
    torch.testing.assert_close(out, pairs + pairs.sum(2, keepdim=True))


def test_programs_whose_loops_differ_stay_apart():
    @tw.jit
    def kernel(out):
        total = 0
        for step in range(tl.program_id(0) % 3):
            total += step * step + 1
        tl.store(out + tl.program_id(0), total)

    out = torch.empty(MANY, dtype=torch.int32, device=DEVICE)
    assert not is_batched(kernel[(MANY,)](out))
    assert out.tolist() == [(0, 1, 3)[row % 3] for row in range(MANY)]


@pytest.mark.parametrize("cols", [32768, 50257])
def test_a_huge_row_is_spread_over_a_cluster(cols, each_target):
    kernel = run_softmax(2, cols, torch.bfloat16, cols + 8, cols + 8)
    assert ("barrier.cluster" in kernel.asm["ptx"]) == (each_target == "sm_90")


def test_a_cluster_reduces_in_a_loop_and_sees_its_own_stores():
    @tw.jit
    def kernel(x, totals, cols, BLOCK: tl.constexpr):
        total = 0
        for start in range(0, cols, BLOCK):
            col = start + tl.arange(0, BLOCK)
            total += tl.sum(tl.load(x + col, mask=col < cols))
            tl.store(x + col, total + col, mask=col < cols)
        tl.store(totals + tl.program_id(0), tl.load(x + cols - 1))

    cols = 65536 + 30000
    x = torch.ones(cols, dtype=torch.int32, device=DEVICE)
    totals = torch.empty(1, dtype=torch.int32, device=DEVICE)
    kernel[(1,)](x, totals, cols, BLOCK=65536)
    assert totals.item() == 2 * cols - 1
    assert x[:65536].tolist() == list(range(65536, 131072))


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float64])
def test_ragged_vectors_follow_any_mask(dtype):
    @tw.jit
    def kernel(out, x, keep, low, high, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        v = tl.load(x + at, mask=(at >= low) & (at < high), other=(at % 5).to(x.dtype.element_ty))
        tl.store(out + at, v, mask=tl.load(keep + at) != 0)

    x = (random(2048) * 20).to(dtype)
    keep = random(2048) > -1
    out = torch.full_like(x, GUARD)
    kernel[(1,)](out, x, keep, 3, 1501, BLOCK=2048, num_warps=1)
    at = torch.arange(2048, device=DEVICE)
    loaded = torch.where((at >= 3) & (at < 1501), x, (at % 5).to(dtype))
    assert torch.equal(out, torch.where(keep, loaded, out.new_tensor(GUARD)))


@tw.jit
def transpose(out, x, rows, cols, out_stride, TILE: tl.constexpr):
    r = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    c = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    inside = (r < rows) & (c < cols)
    tl.store(out + c * out_stride + r, tl.load(x + r * cols + c, mask=inside), mask=inside)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("tile", [64, 128])
def test_narrow_stores_are_realigned_at_every_offset(tile, dtype):
    rows, cols = 2 * tile + 41, tile + 3
    x = (random(rows, cols) * 20).to(dtype)
    out = torch.full((cols + 1, rows + 2), GUARD, dtype=dtype, device=DEVICE)
    expected = out.clone()
    expected[:cols, :rows] = x.T
    kernel = transpose[(2, 3)](out, x, rows, cols, rows + 2, TILE=tile)
    assert torch.equal(out, expected)
    assert "swapped-grid" in remarks_of(kernel)


@pytest.mark.parametrize(("rows", "is_swapped"), [(5, True), (65536, False)])
def test_programs_keep_their_ids_in_a_swapped_grid(rows, is_swapped):
    @tw.jit
    def kernel(out, stride, BLOCK: tl.constexpr):
        at = tl.program_id(0) * stride + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        sizes = tl.num_programs(0) * 100 + tl.num_programs(1) * 10
        tl.store(out + at, sizes + tl.program_id(1), mask=tl.program_id(0) < 5)

    out = torch.zeros(5, 2, 512, dtype=torch.int32, device=DEVICE)
    compiled = kernel[(rows, 2 if is_swapped else 1)](out, 1024, BLOCK=512, num_warps=1)
    expected = [rows * 100 + 20, rows * 100 + 21] if is_swapped else [rows * 100 + 10, 0]
    assert torch.equal(out, out.new_tensor(expected)[:, None].expand_as(out))
    assert ("swapped-grid" in remarks_of(compiled)) == is_swapped


def test_the_longest_rows_prefetch_for_a_later_program():
    kernel = run_softmax(5, 196609, torch.bfloat16, 196611, 196611)
    if kernel.metadata.target == "sm_90a":
        assert kernel.metadata.cluster_size == 16
        assert "prefetch.global" in kernel.asm["ptx"]


def test_the_exponential_is_accurate_down_to_denormals():
    @tw.jit
    def kernel(out, x):
        at = tl.arange(0, 4096)
        tl.store(out + at, tl.exp(tl.load(x + at)))

    x = torch.linspace(-103, 88.7, 4096, device=DEVICE)
    x[:4] = x.new_tensor([0, float("-inf"), float("inf"), 89])
    out = torch.empty_like(x)
    kernel[(1,)](out, x)
    assert out[:4].tolist() == [1, 0, float("inf"), float("inf")]
    exact = x[4:].double().exp()
    assert ((out[4:] - exact).abs() <= (4 + x[4:].abs()) * 2**-23 * exact + 2**-149).all()


@tw.jit
def scale_channels(out, x, scales, n, SIZE: tl.constexpr, STEP: tl.constexpr):
    at = tl.program_id(0) * STEP + tl.arange(0, 1024)
    scale = tl.load(scales + at // SIZE % 4)
    slot = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + slot, scale * tl.load(x + slot, slot < n), slot < n)


def run_scale_channels(size, step):
    x, scales = random(5000, dtype=torch.float16), random(7)
    out = torch.empty_like(x)
    kernel = scale_channels[(5,)](out, x, scales[3:], len(x), size, step)
    slot = torch.arange(len(x), device=DEVICE)
    at = (slot // 1024 * step + slot % 1024).int()
    channels = at.div(size, rounding_mode="trunc").fmod(4)
    assert torch.equal(out, (scales[3 + channels] * x).half())
    return len(re.findall(r"ld\.global\S*\.b32 %r", kernel.asm["ptx"]))


@pytest.mark.parametrize(("size", "loads"), [(3136, 1), (12, 2), (49, 8)])
def test_neighbours_with_one_quotient_share_a_load(size, loads):
    assert run_scale_channels(size, step=1024) == loads


def test_offsets_that_wrap_share_no_load():
    """The third program starts at -2^31, and negative neighbours round the other way."""
    assert run_scale_channels(16, step=2**30) == 8


@pytest.mark.parametrize("start", [0, 4, -4096, 2**31 - 2048])
@pytest.mark.parametrize("size", [6, 24, 1536])
def test_quotients_of_neighbours(size, start):
    @tw.jit
    def kernel(out, start, SIZE: tl.constexpr):
        slot = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(out + slot, (start + slot) // SIZE)
        tl.store(out + 4096 + slot, slot % (4 * SIZE) // SIZE)

    out = torch.zeros(2, 4096, dtype=torch.int32, device=DEVICE)
    kernel[(4,)](out, start, size)
    slot = torch.arange(4096, device=DEVICE)
    assert torch.equal(out[0], (start + slot).int().div(size, rounding_mode="trunc"))
    assert torch.equal(out[1].long(), slot % (4 * size) // size)


@tw.jit
def mix(out, x, HOW: tl.constexpr, PARTS: tl.constexpr):
    row, part, column = tl.arange(0, 32), tl.arange(0, PARTS), tl.arange(0, 256)
    at = (row[:, None, None] * PARTS + part[None, :, None]) * 256 + column[None, None, :]
    if HOW == "first axis":
        mixed = tl.sum(tl.load(x + at.permute(1, 0, 2)), 0)
    elif HOW == "maximum":
        mixed = tl.max(tl.load(x + at), 1)
    else:
        mixed = tl.sum(tl.load(x + at), 1)
    tl.store(out + row[:, None] * 256 + column[None, :], mixed)


@pytest.mark.parametrize("parts", [2, 8])
@pytest.mark.parametrize("how", ["sum", "maximum", "first axis"])
def test_a_short_axis_is_reduced_within_each_thread(how, parts):
    x, out = random(32, parts, 256).round(), torch.empty(32, 256, device=DEVICE)
    kernel = mix[(1,)](out, x, how, parts)
    assert torch.equal(out, x.amax(1) if how == "maximum" else x.sum(1))
    assert kernel.metadata.shared == 0 and "shfl" not in kernel.asm["ptx"]


@tw.jit
def update_then_gather(out, x, steps):
    at = tl.arange(0, 8192)
    for step in range(steps):
        tl.store(x + step * 8192 + at, tl.load(x + step * 8192 + at) + 1)
    wide = tl.arange(0, 32768)
    tl.store(out, tl.sum(tl.gather(wide % 7, wide * 129 % 32768, 0)))


def test_a_wish_for_a_second_thread_block_yields_to_shared_memory():
    x, out = torch.zeros(2, 8192, device=DEVICE), torch.empty(1, device=DEVICE)
    kernel = update_then_gather[(1,)](out, x, 2)
    assert out.item() == sum(at % 7 for at in range(32768)) and (x == 1).all()
    assert kernel.metadata.shared >= 2**17


@tw.jit
def many_sorts(x, COUNT: tl.constexpr):
    block = tl.load(x + tl.arange(0, 2048))
    for step in tl.static_range(COUNT):
        block = tl.sort(block ^ step)
    tl.store(x + tl.arange(0, 2048), block)


def test_a_kernel_too_long_for_its_warps_gets_more():
    assert many_sorts.warmup(torch.int32, 12, num_warps=1).metadata.threads > 32
