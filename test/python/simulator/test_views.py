"""The check `views`, and what a fault says of the tensor that it is about."""

import itertools

import numpy as np
import pytest
import torch
from small_kernels import gemm

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.filterwarnings("ignore:a kernel got CPU arrays")


@tw.jit
def copy(x, out, N: tl.constexpr):
    tl.store(out + tl.arange(0, N), tl.load(x + tl.arange(0, N)))


def test_a_read_can_be_held_to_its_view():
    fused, out = torch.zeros(2, 8), torch.zeros(8)
    copy[(1,)](fused[:, :4], out, 8)
    with tw.checks(views="error"):
        copy[(1,)](fused[0], out, 8)
        with pytest.raises(tw.KernelFault) as caught:
            copy[(1,)](fused[:, :4], out, 8)
    assert (caught.value.kind, caught.value.index) == ("out-of-view", (0, 4))


def test_another_argument_does_not_excuse_an_access():
    fused = torch.zeros(12)
    with tw.checks(views="error"), pytest.raises(tw.KernelFault, match=r"store to out\[4\]"):
        copy[(1,)](fused[4:], fused[:4], 8)


@tw.jit
def touch(x, offset):
    tl.load(x + offset, volatile=True)


@pytest.mark.parametrize("seed", range(12))
def test_views_against_their_elements(seed):
    random, storage = np.random.default_rng(seed), np.zeros(120, np.int16)
    shape, strides = random.integers(1, 4, 3), random.integers(-9, 10, 3)
    view = np.lib.stride_tricks.as_strided(storage[60:], shape, 2 * strides)
    elements = {int(np.dot(index, strides)) for index in itertools.product(*map(range, shape))}
    allowed = set()
    for offset in range(-60, 60):
        try:
            with tw.checks(views="error"):
                touch[(1,)](view, offset)
            allowed.add(offset)
        except tw.KernelFault as fault:
            assert fault.kind == "out-of-view"
            assert fault.index is None or np.dot(fault.index, strides) == offset
    assert allowed == elements


def test_copies_of_whole_tiles_are_held_too(each_target):
    a, b, out = torch.ones(128, 128).half(), torch.ones(128, 64).half(), torch.zeros(128, 64).half()
    with tw.checks(views="error"):
        gemm[(1, 1)](out[:100], a[:100], b, 100, 64, 128, 1.0)
        with pytest.raises(tw.KernelFault, match="load from a"):
            gemm[(1, 1)](out, a[:100], b, 101, 64, 128, 1.0)
        with pytest.raises(tw.KernelFault, match="store to out"):
            gemm[(1, 1)](out[:100], a, b, 101, 64, 128, 1.0)


@tw.jit
def put(at, value):
    tl.store(at, value)


@tw.jit
def put_twice(at):
    put(at - 8, 1.0)
    put(at, 2.0)


def test_a_fault_names_the_row_and_the_caller():
    @tw.jit
    def kernel(out):
        put(out + 3 * 10 + 7, 1.0)

    with pytest.raises(tw.KernelFault) as fault:
        kernel[(1,)](torch.zeros(3, 10))
    assert "[3, 7]" in str(fault.value) and "put(out + 3 * 10 + 7" in str(fault.value)


def test_a_fault_has_the_whole_chain_of_calls():
    @tw.jit
    def kernel(out):
        put_twice(out + 9)
        put_twice(out + 10)

    with pytest.raises(tw.KernelFault) as fault:
        kernel[(1,)](torch.zeros(10))
    lines = [call.text.strip() for call in fault.value.calls]
    assert lines == ["tl.store(at, value)", "put(at, 2.0)", "put_twice(out + 10)"]


def test_an_expanded_gradient_that_is_read_as_dense_is_explained():
    with pytest.raises(
        tw.KernelFault, match=r"(?s)out-of-bounds.*not contiguous.*strides are \(0,\)"
    ):
        copy[(1,)](torch.ones(()).expand(64), torch.zeros(64), 64)


@tw.jit
def sum_rows(x, out, ALIGNMENT: tl.constexpr):
    row = tl.multiple_of(x + tl.program_id(0) * 256 + tl.arange(0, 256), ALIGNMENT)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(row)))


def test_alignment_is_judged_as_on_a_gpu():
    # A CPU's allocator aligns to only 64 bytes.
    for x in [torch.randint(-3, 4, (3, 256)).float() for _ in range(16)]:
        out = torch.zeros(2)
        sum_rows[(2,)](x, out, 256)
        assert torch.equal(out, x[:2].sum(1))
        for view, alignment in ((x[0, 16:], 256), (x, 4096)):
            with pytest.raises(tw.KernelFault, match=f"no multiple of {alignment}"):
                sum_rows[(2,)](view, out, alignment)
