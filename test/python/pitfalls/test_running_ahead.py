"""Loads that run ahead of their loop must still see what the program's own order shows them."""

import pytest
import torch
from exact import blank, check, f64, given, tile, whole
from subject import tl, tw

pytestmark = pytest.mark.usefixtures("each_target", "unchecked")

MORE_THAN_A_WAVE = 300


def halves(*shape):
    return whole(*shape, low=-1, high=2, dtype=torch.half)


@tw.jit
def product(a, b, first, stop):
    """The sum of a[i] @ b[i], for square blocks."""
    acc = tl.zeros((64, 64), tl.float32)
    for i in range(first, stop):
        at = i * 4096 + tile(64, 64)
        acc = tl.dot(tl.load(a + at), tl.load(b + at), acc)
    return acc


def test_second_loop_reads_what_the_first_wrote():
    @tw.jit
    def kernel(out, hidden, a, b, n):
        for i in range(n):
            tl.store(hidden + i * 4096 + tile(64, 64), product(a, b, i, i + 1))
        tl.debug_barrier()
        tl.store(out + tile(64, 64), product(hidden, b, 0, n))

    a, b, hidden, out = halves(5, 64, 64), halves(5, 64, 64), halves(5, 64, 64), blank(64, 64)
    kernel[(1,)](out, hidden, a, b, 5)
    check(out, (f64(a) @ f64(b) @ f64(b)).sum(0))


def test_iteration_reads_what_the_one_before_wrote():
    @tw.jit
    def kernel(x, b, n):
        for i in range(n):
            at = x + i * 4096 + tile(64, 64)
            tl.store(at + 4096, tl.dot(tl.load(at), tl.load(b + tile(64, 64))))
            tl.debug_barrier()

    x, shift = halves(6, 64, 64), torch.eye(64).roll(1, 1).to(halves(1))
    kernel[(1,)](x, shift, 5)
    check(x[5], x[0].roll(5, 1))


def test_product_in_place():
    @tw.jit
    def kernel(out, a, b, n):
        mine = tl.program_id(0) * n * 4096
        tl.store(out + mine + tile(64, 64), product(a + mine, b, 0, n))

    a, b = halves(MORE_THAN_A_WAVE, 2, 64, 64), halves(2, 64, 64)
    want = (f64(a) @ f64(b)).sum(1)
    kernel[(MORE_THAN_A_WAVE,)](a, a, b, 2)
    check(a[:, 0], want)


def test_only_the_outputs_share_a_storage():
    @tw.jit
    def kernel(first, second, a, b, n):
        acc = product(a, b, 0, n)
        tl.store(first + tile(64, 64), acc)
        tl.debug_barrier()
        tl.store(second + tile(64, 64), tl.load(second + tile(64, 64)).T + acc)

    a, b, out = halves(3, 64, 64), halves(3, 64, 64), blank(64, 64)
    kernel[(1,)](out, out, a, b, 3)
    want = (f64(a) @ f64(b)).sum(0)
    check(out, want.T + want)


def test_tickets_of_a_queue():
    @tw.jit
    def kernel(out, a, b, queue, tiles, n):
        ticket = tl.atomic_add(queue, 1)
        while ticket < tiles:
            tl.store(out + ticket * 4096 + tile(64, 64), product(a + ticket * n * 4096, b, 0, n))
            ticket = tl.atomic_add(queue, 1)

    a, b, out, queue = halves(7, 3, 64, 64), halves(3, 64, 64), blank(7, 64, 64), given([0])
    kernel[(3,)](out, a, b, queue, 7, 3)
    check(out, (f64(a) @ f64(b)).sum(1))
    assert queue.item() == 7 + 3


def test_parts_are_added_under_a_lock():
    @tw.jit
    def kernel(out, a, b, lock, n):
        acc = product(a, b, tl.program_id(0) * n, tl.program_id(0) * n + n)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(out + tile(64, 64), tl.load(out + tile(64, 64)) + acc)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)

    a, b, out = halves(12, 64, 64), halves(12, 64, 64), blank(64, 64).zero_()
    kernel[(4,)](out, a, b, given([0]), 3)
    check(out, (f64(a) @ f64(b)).sum(0))


def test_operand_comes_from_the_program_before():
    @tw.jit(do_not_specialize=["n"])
    def kernel(x, b, done, n):
        me = tl.program_id(0)
        while tl.atomic_add(done, 0) < me:
            pass
        acc = product(x + me * 4096, b, 0, n)
        tl.store(x + (me + 1) * 4096 + tile(64, 64), acc)
        tl.debug_barrier()
        tl.atomic_add(done, 1)

    x, shift = halves(5, 64, 64), torch.eye(64).roll(1, 1).to(halves(1))
    kernel[(4,)](x, shift, given([0]), 1)
    check(x[4], x[0].roll(4, 1))


def test_page_table_is_written_first():
    @tw.jit
    def kernel(out, a, b, table, n):
        tl.store(table + tl.arange(0, 16), 15 - tl.arange(0, 16))
        tl.debug_barrier()
        acc = tl.zeros((64, 64), tl.float32)
        for i in range(n):
            at = i * 64 + tl.arange(0, 64)
            rows = tl.load(table + at // 16) * 16 + at % 16
            y = tl.load(b + rows[:, None] * 64 + tl.arange(0, 64)[None, :])
            acc = tl.dot(tl.load(a + i * 4096 + tile(64, 64)), y, acc)
        tl.store(out + tile(64, 64), acc)

    a, b, out = halves(4, 64, 64), halves(16, 16, 64), blank(64, 64)
    kernel[(1,)](out, a, b, given([0] * 16), 4)
    check(out, (f64(a) @ f64(b).flip(0).view(4, 64, 64)).sum(0))


@pytest.mark.parametrize("start, stride", [(0, 64), (1, 64), (0, 67), (3, 65)])
def test_loaded_base_and_stride_are_not_aligned(start, stride):
    @tw.jit
    def kernel(out, b, table, n):
        a, pitch = tl.load(table).to(tl.pointer_type(tl.float16)), tl.load(table + 1)
        acc = tl.zeros((64, 64), tl.float32)
        for i in range(n):
            rows = i * 64 + tl.arange(0, 64)
            x = tl.load(a + rows[:, None] * pitch + tl.arange(0, 64)[None, :])
            acc = tl.dot(x, tl.load(b + i * 4096 + tile(64, 64)), acc)
        tl.store(out + tile(64, 64), acc)

    a = halves(192 * stride + start)[start:].view(3, 64, stride)
    b, out = halves(3, 64, 64), blank(64, 64)
    with tw.reachable(a):
        kernel[(1,)](out, b, given([a.data_ptr(), stride], torch.int64), 3)
    check(out, (f64(a[..., :64]) @ f64(b)).sum(0))
