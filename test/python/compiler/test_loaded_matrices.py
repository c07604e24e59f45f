"""Matrices whose addresses, strides and sizes come from a table still reach TMA."""

from itertools import chain

import pytest
import torch
from schedules import remarks_of
from subject import DEVICE, tl, tw
from test_tensor_cores import (  # noqa: F401
    GUARD,
    MULTIPROCESSORS,
    integers,
    product,
    pytestmark,
    unchecked,
)


@tw.jit
def tile_of_product(out, a, b, M, K, a_stride, b_stride, first, FORM: tl.constexpr):
    """64 rows of a @ b.T, which has 64 columns."""
    i = tl.arange(0, 64)
    rows, acc = first + i, tl.zeros((64, 64), tl.float32)
    left = tl.make_tensor_descriptor(a, [M, K], [a_stride, 1], [64, 64])
    right = tl.make_tensor_descriptor(b, [64, K], [b_stride, 1], [64, 64])
    a, b = tl.multiple_of(a, 16), tl.multiple_of(b, 16)
    a_stride, b_stride = tl.multiple_of(a_stride, 8), tl.multiple_of(b_stride, 8)
    for k in range(0, tl.maximum(K, 64), 64):
        if FORM == "descriptors":
            x, y = left.load([first, k]), right.load([0, k])
        else:
            inside = (k + i)[None, :] < K
            x = tl.load(a + rows[:, None] * a_stride + (k + i), inside & (rows < M)[:, None], 0)
            y = tl.load(b + i[:, None] * b_stride + (k + i), inside, 0)
        acc = tl.dot(x, y.T, acc)
    tl.store(out + rows[:, None] * 64 + i, acc, rows[:, None] < M)


@tw.jit
def grouped_product(out, table, groups, FORM: tl.constexpr):
    """A row of the table has the addresses of a and b, M, K, and the two strides."""
    for group in range(tl.program_id(0), groups, tl.num_programs(0)):
        row = table + 6 * group
        a = tl.load(row).to(tl.pointer_type(tl.float16))
        b = tl.load(row + 1).to(tl.pointer_type(tl.float16))
        M, K = tl.load(row + 2).to(tl.int32), tl.load(row + 3).to(tl.int32)
        a_stride, b_stride = tl.load(row + 4), tl.load(row + 5)
        for first in range(0, M, 64):
            tile_of_product(out + group * 128 * 64, a, b, M, K, a_stride, b_stride, first, FORM)


def multiply_groups(pairs, form, programs, strides=None, skip=0):
    rows = [
        [a.data_ptr(), b.data_ptr(), *a.shape, *(strides or (a.stride(0), b.stride(0)))]
        for a, b in pairs
    ]
    table = torch.tensor([0] * skip + [*chain(*rows)], device=DEVICE)[skip:]
    out = torch.full((len(pairs), 128, 64), GUARD, device=DEVICE)
    with tw.reachable(*chain(*pairs)):
        kernel = grouped_product[(programs,)](out, table, len(pairs), form)
    return out.double(), remarks_of(kernel)


def check(pairs, form, programs, **rest):
    out, remarks = multiply_groups(pairs, form, programs, **rest)
    for found, (a, b) in zip(out, pairs):
        assert torch.equal(found[: len(a)], product(a, b.T))
        assert (found[len(a) :] == GUARD).all()
    return remarks


def pair(rows, depth, stride):
    return integers(rows, stride)[:, :depth], integers(64, stride + 8)[:, :depth]


FORMS = ["descriptors", "pointers"]
SIZES = [(128, 256, 256), (70, 100, 104), (0, 64, 64), (1, 7, 8), (64, 0, 8), (100, 640, 648)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("programs", [1, 2, 6])
def test_each_group_has_its_own_sizes(form, programs):
    remarks = check([pair(*sizes) for sizes in SIZES], form, programs)
    assert "resized-map" in remarks and "gathered-load" not in remarks


def test_places_for_maps_are_given_back():
    pairs = [pair(*sizes) for sizes in SIZES[1:4]] * MULTIPROCESSORS * 3
    for _ in range(3):
        assert "resized-map" in check(pairs, "descriptors", len(pairs))


def test_a_stride_of_zero_repeats_a_row():
    a, b = (matrix[:1].expand(64, 64) for matrix in pair(64, 64, 64))
    assert "resized-map" in check([(a, b)], "pointers", 1)


def test_a_negative_stride_walks_back():
    a, b = integers(64, 128), integers(64, 128).flip(1)
    last_rows = a[63:].expand(64, 128), b[63:].expand(64, 128)
    out, remarks = multiply_groups([last_rows], "pointers", 1, strides=(-128, -128))
    assert torch.equal(out[0, :64], product(a.flip(0), b.flip(0).T))
    assert "resized-map" in remarks


def test_a_table_that_is_not_aligned():
    check([pair(*sizes) for sizes in SIZES[:2]], "descriptors", 2, skip=1)


@pytest.mark.parametrize("target", ["sm_90", "sm_120"])
def test_a_loaded_address_alone_needs_no_resizing(target):
    @tw.jit
    def kernel(out, table, K):
        a = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float16))
        tile_of_product(out + tl.program_id(0) * 4096, a, a, 64, K, K, K, 0, "descriptors")

    if DEVICE == "cuda" and target != "sm_90":
        pytest.skip("needs the simulator")
    matrices = [integers(64, 200), integers(65, 200)[1:]]
    table = torch.tensor([a.data_ptr() for a in matrices], device=DEVICE)
    out = torch.empty(2, 64, 64, device=DEVICE)
    with tw.reachable(*matrices):
        remarks = remarks_of(kernel[(2,)](out, table, 200, target=target))
    assert all(torch.equal(found.double(), product(a, a.T)) for found, a in zip(out, matrices))
    assert "tma-load" in remarks and "resized-map" not in remarks


def test_a_width_that_is_worked_out_inside_the_loop():
    @tw.jit
    def kernel(out, a, b, strides, K, groups, steps):
        i, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        stride = tl.multiple_of(tl.load(strides), 8)
        for step in range(steps):
            k = step * 64 + i
            x = tl.load(a + i[:, None] * 512 + k)
            y = tl.load(b + i[:, None] * stride + k, k[None, :] < K // groups, 0)
            acc = tl.dot(x, y.T, acc)
        tl.store(out + i[:, None] * 64 + i, acc)

    (a, b), out = integers(2, 64, 512), torch.empty(64, 64, device=DEVICE)
    kernel[(1,)](out, a, b, torch.tensor([512], device=DEVICE), 600, 3, 4)
    assert torch.equal(out.double(), product(a[:, :200], b[:, :200].T))


def test_a_launch_may_find_the_maps_of_the_one_before():
    same, other = [pair(64, 64, 128) for _ in range(3)], [pair(64, 64, 72)]
    for pairs in (same, same, other, same[:1] + other + same[1:], same):
        assert "resized-map" in check(pairs, "descriptors", 1)


@pytest.mark.gpu
def test_launches_in_several_streams_hand_their_maps_on():
    """Those with no rows resize their maps, and leave their places without a load."""
    shapes = [(64, 128, 128), (0, 72, 72), (64, 200, 208), (64, 128, 136)]
    groups = [[pair(*shape)] * 150 for shape in shapes]
    streams, results = [torch.cuda.Stream() for _ in shapes], []
    torch.cuda.synchronize()
    for stream, pairs in [*zip(streams, groups)] * 10:
        with torch.cuda.stream(stream):
            results.append((multiply_groups(pairs, "descriptors", len(pairs))[0], *pairs[0]))
    torch.cuda.synchronize()
    for found, a, b in results:
        assert (found[:, : len(a)] == product(a, b.T)).all()
