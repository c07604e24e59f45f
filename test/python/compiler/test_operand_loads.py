"""How the operands of dots reach the chip when they are spelt in less usual ways."""

import numpy as np
import pytest
import torch
from subject import DEVICE, tl, tw
from test_tensor_cores import integers, product, pytestmark, unchecked  # noqa: F401


def names_of(kernel):
    return [remark.name for remark in kernel.remarks]


@tw.jit
def routed(out, a, weights, choice, k):
    r, depth = tl.arange(0, 64), tl.arange(0, 64)
    expert = tl.load(choice)
    total = tl.zeros((64, 64), tl.float32)
    for at in range(0, k, 64):
        right = weights.load([expert, 0, at]).reshape((64, 64))
        total += tl.dot(tl.load(a + r[:, None] * k + at + depth[None, :]), right.T)
    tl.store(out + r[:, None] * 64 + depth[None, :], total)


@pytest.mark.parametrize("expert", [-1, 2, 3])
def test_descriptor_of_three_axes_is_loaded_by_tma_and_is_zero_outside(expert):
    a, weights, out = integers(64, 192), integers(3, 64, 192), torch.empty(64, 64, device=DEVICE)
    descriptor = tw.tools.TensorDescriptor.from_tensor(weights, [1, 64, 64])
    kernel = routed[(1,)](out, a, descriptor, torch.tensor([expert], device=DEVICE).int(), 192)
    assert torch.equal(out.double(), product(a, weights[2].T) * (expert == 2))
    assert names_of(kernel).count("tma-load") == 2


@tw.jit
def short_product(out, a, b, k):
    r, columns, depth = tl.arange(0, 16), tl.arange(0, 64), tl.arange(0, 128)
    total = tl.zeros((16, 64), tl.float32)
    for at in range(0, k, 128):
        left = tl.load(a + r[:, None] * k + at + depth[None, :])
        total += tl.dot(left, tl.load(b + columns[None, :] * k + at + depth[:, None]))
    tl.store(out + r[:, None] * 64 + columns[None, :], total)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("right", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_bytes_are_widened_after_ldmatrix(target, right):
    a, b, out = integers(16, 384), integers(64, 384), torch.empty(16, 64, device=DEVICE)
    kernel = short_product[(1,)](out, a.to(torch.float8_e4m3fn), b.to(right), 384, target=target)
    assert torch.equal(out.double(), product(a, b.T))
    assert "ldmatrix" in kernel.asm["ptx"] and "ld.shared" not in kernel.asm["ptx"]


@tw.jit
def masked_at_the_end(out, a, b, k, slack, FIRST: tl.constexpr):
    r = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for at in range(0, k, 64):
        rows = (at + r)[:, None]
        if FIRST:
            if at + 64 > k + slack:
                right = tl.load(b + rows * 64 + r[None, :], mask=rows < k, other=0)
            else:
                right = tl.load(b + rows * 64 + r[None, :])
        elif at + 64 <= k + slack:
            right = tl.load(b + rows * 64 + r[None, :])
        else:
            right = tl.load(b + rows * 64 + r[None, :], mask=rows < k, other=0)
        total += tl.dot(tl.load(a + r[:, None] * 192 + at + r[None, :]), right)
    tl.store(out + r[:, None] * 64 + r[None, :], total)


@pytest.mark.parametrize("is_masked_first", [True, False])
@pytest.mark.parametrize(("slack", "used"), [(0, 150), (64, 192)])
def test_load_that_only_one_arm_masks_is_one_load(is_masked_first, slack, used):
    a, b, out = integers(64, 192), integers(192, 64), torch.empty(64, 64, device=DEVICE)
    kernel = masked_at_the_end[(1,)](out, a, b, 150, slack, is_masked_first)
    assert torch.equal(out.double(), product(a[:, :used], b[:used]))
    assert "tile.from_shared" not in kernel.asm["planned"]


@tw.jit
def shifted(out, image, weights, width, row_stride, plane_stride):
    pixels, planes = tl.arange(0, 128), tl.arange(0, 32)
    total = tl.zeros((128, 32), tl.float32)
    for shift in range(3):
        at = pixels // width * row_stride + pixels % width + shift
        patch = tl.load(image + at[:, None] + planes[None, :] * plane_stride)
        total += tl.dot(patch, tl.load(weights + planes[:, None] * 32 + planes[None, :]))
    tl.store(out + pixels[:, None] * 32 + planes[None, :], total)


def test_lanes_follow_the_axis_that_is_likely_to_be_contiguous():
    out, image = np.zeros((128, 32), np.float32), np.ones((32, 8, 59), np.float16)
    kernel = shifted[(1,)](out, image, np.ones((32, 32), np.float16), 57, 59, 8 * 59)
    busiest = max(kernel.statistics, key=lambda line: line["global_requests"])
    assert (out == 96).all()
    assert busiest["uncoalesced_requests"] < busiest["global_requests"] / 2


@tw.jit
def gated(out, a, b, gates, k, REWRITES: tl.constexpr):
    r = tl.arange(0, 64)
    total = tl.zeros((64, 64), tl.float32)
    for at in range(0, k, 64):
        left = tl.load(a + r[:, None] * k + at + r[None, :])
        total += tl.dot(left, tl.load(b + (at + r)[:, None] * 64 + r[None, :]))
    if REWRITES:
        tl.store(gates + r, 3.0)
    tl.store(out + r[:, None] * 64 + r[None, :], total * tl.load(gates + r)[:, None])


@pytest.mark.parametrize("rewrites", [False, True])
def test_gates_are_loaded_before_the_loop_unless_the_kernel_writes_them(rewrites):
    a, b, gates = integers(64, 192), integers(192, 64), integers(64, 1).float()
    out = torch.empty(64, 64, device=DEVICE)
    kernel = gated[(1,)](out, a, b, gates, 192, rewrites)
    assert torch.equal(out.double(), product(a, b) * gates)
    planned = kernel.asm["planned"]
    assert (planned.index("tile.load") < planned.index("tile.mma")) != rewrites
