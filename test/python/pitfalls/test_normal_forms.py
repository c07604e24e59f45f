"""Loops of dots that look like a form which the compiler rewrites, and are not quite that form."""

import pytest
import torch
from exact import UNWRITTEN, blank, check, f64, given, tile, whole
from subject import tl, tw

pytestmark = pytest.mark.usefixtures("each_target", "unchecked")


def operands(blocks):
    a, b = whole(2, blocks, 64, 64, dtype=torch.half)
    return a, b, f64(a) @ f64(b)


@tw.jit
def step(a, b, i, acc):
    at = i * 4096 + tile(64, 64)
    return tl.dot(tl.load(a + at), tl.load(b + at), acc)


def test_loop_changes_the_flag_that_ends_it():
    @tw.jit
    def kernel(out, a, b, goes_on):
        acc, i = tl.zeros((64, 64), tl.float32), 0
        while tl.load(goes_on + i) != 0:
            acc = step(a, b, i, acc)
            i += 1
            tl.store(goes_on + i, i < 3)
            tl.debug_barrier()
        tl.store(out + tile(64, 64), acc)

    (a, b, terms), out = operands(6), blank(64, 64)
    kernel[(1,)](out, a, b, given([1, 1, 1, 1, 1, 0]))
    check(out, terms[:3].sum(0))


def test_loop_changes_its_own_guard():
    @tw.jit
    def kernel(out, a, b, wanted, n):
        acc = tl.zeros((64, 64), tl.float32)
        for i in range(n):
            if tl.load(wanted + i) != 0:
                acc = step(a, b, i, acc)
                tl.store(wanted + i + 1, 0)
                tl.debug_barrier()
        tl.store(out + tile(64, 64), acc)

    (a, b, terms), out = operands(6), blank(64, 64)
    kernel[(1,)](out, a, b, given([1] * 7), 6)
    check(out, terms[::2].sum(0))


@pytest.mark.parametrize("wanted", [[0, 0, 0, 0], [1, 0, 0, 1], [0, 1, 1, 0]])
def test_skipped_iterations_still_count(wanted):
    @tw.jit
    def kernel(out, a, b, wanted, n):
        acc, seen = tl.zeros((64, 64), tl.float32), 0
        for i in range(n):
            if tl.load(wanted + i) != 0:
                acc = step(a, b, seen, acc)
            seen += 1
        tl.store(out + tile(64, 64), acc + seen)

    (a, b, terms), out = operands(4), blank(64, 64)
    kernel[(1,)](out, a, b, given(wanted), 4)
    check(out, terms[torch.tensor(wanted).bool()].sum(0) + 4)


@pytest.mark.parametrize("last", [0, 2, 9])
def test_work_on_both_sides_of_a_break(last):
    @tw.jit
    def kernel(out, visited, a, b, last, n):
        acc = tl.zeros((64, 64), tl.float32)
        for i in range(n):
            tl.store(visited + i, i)
            acc += 1
            if i == last:
                break
            acc = step(a, b, i, acc)
        tl.store(out + tile(64, 64), acc)

    (a, b, terms), out, visited = operands(4), blank(64, 64), blank(4, dtype=torch.int32)
    kernel[(1,)](out, visited, a, b, last, 4)
    check(out, terms[:last].sum(0) + min(last + 1, 4))
    assert visited.tolist() == [i if i <= last else UNWRITTEN for i in range(4)]


@pytest.mark.parametrize("first", [0, 4])
def test_first_block_of_a_pipeline_by_hand_is_another(first):
    @tw.jit
    def kernel(out, a, b, first, n):
        acc, x = tl.zeros((64, 64), tl.float32), tl.load(a + first * 4096 + tile(64, 64))
        for i in range(n):
            acc = tl.dot(x, tl.load(b + i * 4096 + tile(64, 64)), acc)
            x = tl.load(a + (i + 1) * 4096 + tile(64, 64))
        tl.store(out + tile(64, 64), acc)

    (a, b, terms), out = operands(5), blank(64, 64)
    kernel[(1,)](out, a, b, first, 3)
    check(out, f64(a[first]) @ f64(b[0]) + terms[1:3].sum(0))


def test_block_that_was_loaded_by_hand_is_overwritten():
    @tw.jit
    def kernel(out, a, b, n):
        acc, x = tl.zeros((64, 64), tl.float32), tl.load(a + tile(64, 64))
        for i in range(n):
            acc = tl.dot(x, tl.load(b + i * 4096 + tile(64, 64)), acc)
            x = tl.load(a + (i + 1) * 4096 + tile(64, 64))
            tl.debug_barrier()
            tl.store(a + (i + 1) * 4096 + tile(64, 64), 0)
        tl.store(out + tile(64, 64), acc)

    (a, b, terms), out = operands(4), blank(64, 64)
    kernel[(1,)](out, a, b, 3)
    check(out, terms[:3].sum(0))


@pytest.mark.parametrize("origin", [0, 100, 2**31 - 32, -(2**31) + 32])
@pytest.mark.parametrize("sign", [1, -1])
def test_mask_wraps_within_a_block(origin, sign):
    """The corners of such a block say nothing of its middle."""

    @tw.jit
    def kernel(out, a, b, origin, n, SIGN: tl.constexpr):
        rows, total = origin + SIGN * tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for i in range(n):
            columns = i * 64 + tl.arange(0, 64)
            term = step(a, b, i, tl.zeros((64, 64), tl.float32))
            total += tl.where(rows[:, None] >= columns[None, :], term, 7.0)
        tl.store(out + tile(64, 64), total)

    (a, b, terms), out = operands(3), blank(64, 64)
    kernel[(1,)](out, a, b, origin, 3, sign)
    rows = (origin + sign * torch.arange(64)).int()
    check(out, terms.where(rows[:, None] >= torch.arange(192).view(3, 1, 64), 7.0).sum(0))


@pytest.mark.parametrize("grid", [(3, 50, 1), (5, 7, 4), (1, 1, 140), (2, 67, 1)])
def test_programs_of_unequal_length_each_run_once(grid):
    @tw.jit
    def kernel(out, a, b):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        acc = tl.zeros((64, 64), tl.float32)
        for i in range(x + 1):
            acc = step(a, b, i, acc)
        me = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
        at = out + me * 4096 + tile(64, 64)
        tl.store(at, tl.load(at) + acc)

    (a, b, terms), out = operands(grid[0]), blank(*grid[::-1], 64, 64).zero_()
    kernel[grid](out, a, b)
    check(out, terms.cumsum(0).expand(out.shape))
