"""A program's bits depend neither on the grid, nor on its place in it, nor on alignment."""

import pytest
import torch
from subject import DEVICE, tl, tw

pytestmark = pytest.mark.usefixtures("unchecked")


@tw.jit
def weighted_mean(mean_a, weight_a, mean_b, weight_b):
    weight = weight_a + weight_b
    return mean_a + (mean_b - mean_a) * (weight_b / weight), weight


@tw.jit
def rows(x, out, stride, n, BLOCK: tl.constexpr, HOW: tl.constexpr):
    col = tl.arange(0, BLOCK)
    x += tl.program_id(0) * stride
    out += tl.program_id(0) * stride
    if HOW == "online":
        top, total = -float("inf"), 0.0
        for start in range(0, n, BLOCK):
            v = tl.load(x + start + col, mask=start + col < n, other=-float("inf")).to(tl.float32)
            new_top = tl.maximum(top, tl.max(v))
            total = total * tl.exp(top - new_top) + tl.sum(tl.exp(v - new_top))
            top = new_top
        tl.store(out, total)
    else:
        v = tl.load(x + col, mask=col < n, other=0.0).to(tl.float32)
        if HOW == "norm":
            result = v / tl.sum(v * v) * 3.7 + tl.sum(v)
        elif HOW == "scan":
            result = tl.cumsum(v) * 0.3 + tl.cumsum(v * v, reverse=True)
        else:
            result = v - tl.reduce((v, tl.abs(v) + 1), 0, weighted_mean)[0]
        tl.store(out + col, result, mask=col < n)


def results(row, how, block, programs, stride, offset=0, **options):
    """What each of some programs gives for one and the same row."""
    n = len(row)
    x = torch.zeros(programs * stride + offset, dtype=row.dtype, device=DEVICE)[offset:]
    x.view(programs, stride)[:, :n] = row
    out = torch.zeros(programs * stride + offset, device=DEVICE)[offset:]
    rows[(programs,)](x, out, stride, n, block, how, **options)
    return out.view(programs, stride)[:, :n]


def assert_all_equal(*batches):
    together = torch.cat(batches)
    assert together[0, 0].isfinite() and together[0, 0] != 0
    assert (together == together[0]).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("how", ["norm", "scan", "combiner", "online"])
@pytest.mark.parametrize(("n", "warps"), [(1001, 4), (3001, 16)])
def test_alignment(how, dtype, n, warps):
    row, block = torch.randn(n).to(DEVICE, dtype), 512 if how == "online" else tw.next_power_of_2(n)
    aligned = results(row, how, block, 1, 4096, num_warps=warps)
    assert_all_equal(aligned, results(row, how, block, 8, n, 1, num_warps=warps))


@pytest.mark.parametrize("how", ["norm", "scan", "combiner", "online"])
@pytest.mark.parametrize("n", [49, 128])
def test_number_of_programs(how, n):
    row, block = torch.randn(n).to(DEVICE), 32 if how == "online" else tw.next_power_of_2(n)
    assert_all_equal(results(row, how, block, 3, 128), results(row, how, block, 4099, n))


@pytest.mark.parametrize(("how", "n", "block"), [("norm", 30001, 32768), ("online", 70001, 65536)])
def test_rows_that_are_spread_over_a_cluster(how, n, block):
    row = torch.randn(n).to(DEVICE)
    assert_all_equal(results(row, how, block, 1, n + 15), results(row, how, block, 3, n, 1))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(4, 512), (64, 32), (256, 8)])
def test_sums_along_either_axis(shape, axis):
    """The order is that of the manual, whatever the layout."""

    @tw.jit
    def kernel(x, out, stride, ROWS: tl.constexpr, COLS: tl.constexpr, AXIS: tl.constexpr):
        at = tl.arange(0, ROWS)[:, None] * stride + tl.arange(0, COLS)[None, :]
        total = tl.sum(tl.load(x + at), AXIS)
        tl.store(out + tl.arange(0, total.shape[0]), total)

    want = values = torch.randn(shape, device=DEVICE)
    while want.shape[axis] > 1:
        want = torch.add(*want.chunk(2, axis))
    for padding, warps in ((0, 8), (1, 4), (2, 1)):
        x = torch.nn.functional.pad(values, (0, padding))
        out = torch.zeros(shape[1 - axis], device=DEVICE)
        kernel[(1,)](x, out, x.stride(0), *shape, axis, num_warps=warps)
        assert torch.equal(out, want.flatten())
