"""Valid kernels compile, and run to their end. A hang stays on the simulator, which reports it."""

import re
import time

import pytest
import torch
from subject import tl, tw

pytestmark = [
    pytest.mark.usefixtures("unchecked"),
    pytest.mark.filterwarnings("ignore:a kernel got CPU arrays"),
]


def whole(*shape):
    return torch.randint(-3, 4, shape).half()


@tw.jit
def square():
    return tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("first", [None, 7, -21])
def test_page_table_in_a_loop_of_dots(first, target):
    @tw.jit
    def kernel(out, q, k, table, firsts, end):
        n, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        query = tl.load(q + square())
        for start in range(0 if firsts is None else tl.load(firsts), end, 64):
            at = start + n
            rows = tl.load(table + 2 + at // 16) * 16 + at % 16
            acc = tl.dot(query, tl.load(k + rows[:, None] * 64 + n[None, :]), acc)
        tl.store(out + square(), acc)

    q, k, out = whole(64, 64), whole(17 * 16, 64), torch.zeros(64, 64)
    table, start = torch.randperm(16, dtype=torch.int32) + 1, first or 0
    firsts = None if first is None else torch.tensor([first], dtype=torch.int32)
    compiled = kernel[(1,)](out, q, k, table, firsts, start + 192, target=target)
    at = torch.arange(start, start + 192)
    rows = table[2 + at.div(16, rounding_mode="trunc")] * 16 + at.fmod(16)
    assert torch.equal(out, q.float() @ k[rows].view(3, 64, 64).float().sum(0))
    assert "cp.async.cg" in compiled.asm["ptx"]


def test_loop_that_keeps_only_its_last_product():
    """The delayed dot is dead code, but must still pass the turn on."""

    @tw.jit
    def kernel(q, k, v, out, n):
        rows = tl.arange(0, 128)[:, None] * 64 + tl.arange(0, 64)[None, :]
        query, last = tl.load(q + rows), tl.zeros((128, 64), tl.float32)
        for t in range(n):
            scores = tl.dot(query, tl.load(k + t * 4096 + square()))
            signs = tl.where(scores > 0, 1.0, -1.0).to(tl.float16)
            last = tl.dot(signs, tl.load(v + t * 4096 + square()))
        tl.store(out + rows, last)

    q, (k, v), out = whole(128, 64), whole(2, 3, 64, 64), torch.zeros(128, 64)
    kernel[(1,)](q, k, v, out, 3, num_warps=8)
    assert torch.equal(out, torch.where(q.float() @ k[2].float() > 0, 1.0, -1.0) @ v[2].float())


def test_loop_with_one_stage_beside_one_with_several():
    """The second loop's ring has one slot, which a dot must give back before the next is taken."""

    @tw.jit
    def kernel(a, b, out, n):
        acc = tl.zeros((64, 64), tl.float32)
        for t in range(n):
            acc = tl.dot(tl.load(a + t * 4096 + square()), tl.load(b + t * 4096 + square()), acc)
        for t in tl.range(n, num_stages=1):
            acc = tl.dot(tl.load(b + t * 4096 + square()), tl.load(a + t * 4096 + square()), acc)
        tl.store(out + square(), acc)

    (a, b), out = whole(2, 3, 64, 64), torch.zeros(64, 64)
    kernel[(1,)](a, b, out, 3)
    assert torch.equal(out, (a.float() @ b.float() + b.float() @ a.float()).sum(0))


def test_pipelined_loop_whose_steps_are_huge():
    """Two steps ahead, the index wraps to a number that is within the bounds."""

    @tw.jit
    def kernel(a, out, first, end, step):
        acc = tl.zeros((64, 64), tl.float32)
        for t in range(first, end, step):
            x = tl.load(a + (t - first) % 7 * 4096 + square())
            acc = tl.dot(x, x, acc)
        tl.store(out + square(), acc)

    a, out = whole(1, 64, 64), torch.zeros(64, 64)
    kernel[(1,)](a, out, 0, 2**30, 1_431_655_767, target="sm_80", num_stages=4)
    assert torch.equal(out, a[0].float() @ a[0].float())


def test_loop_in_a_branch_that_no_program_takes():
    @tw.jit
    def kernel(flags, out, n, step):
        total = 1
        if tl.load(flags + tl.program_id(0)) > 0:
            for i in range(0, n, step):
                total += tl.load(flags + i)
        tl.store(out + tl.program_id(0), total)

    flags, out = torch.zeros(2, 4096, dtype=torch.int32)
    kernel[(4096,)](flags, out, 5, 0)
    assert (out == 1).all()


@tw.jit
def many(x, out, n, COUNT: tl.constexpr, WHAT: tl.constexpr):
    i = tl.arange(0, 128)
    for j in tl.static_range(COUNT):
        if WHAT == "atomics":
            tl.atomic_add(out + j * 128 + i, tl.load(x + j + i))
        elif WHAT == "stores":
            tl.store(out + j * 128 + i, tl.load(x + j + i))
        else:
            x += n
            tl.store(out, tl.load(x))


@pytest.mark.parametrize("what", ["atomics", "stores", "bumps"])
def test_compile_time_grows_linearly(monkeypatch, what):
    monkeypatch.setenv("TILEWRIGHT_CACHE_SIZE", "0")

    def seconds(count):
        start = time.process_time()
        many.warmup(tl.float32, tl.float32, 3, count, what, grid=(1,), target="sm_90")
        return time.process_time() - start

    seconds(1)
    assert seconds(1200) < 16 * seconds(150)


def test_index_arithmetic_counts_toward_the_limit_on_values():
    @tw.jit
    def kernel(out, n):
        at = tl.arange(0, 1024)[:, None] * 1024 + tl.arange(0, 1024)[None, :]
        for j in tl.static_range(200):
            tl.store(out + at + n * j, (at * n + j) // (at + n) % (at + j + 1))

    with pytest.raises(tw.CompilationError, match="too large"):
        kernel.warmup(tl.int32, 3, grid=(1,), target="sm_90")


def test_combiners_count_toward_the_limit_on_values():
    @tw.jit
    def mix(a, b):
        for _ in tl.static_range(400):
            a = a * b + b
        return a

    @tw.jit
    def kernel(x, out):
        tl.store(out, tl.reduce(tl.load(x + tl.arange(0, 2**20)), 0, mix))

    with pytest.raises(tw.CompilationError, match="too large"):
        kernel.warmup(tl.float32, tl.float32, grid=(1,), target="sm_80")


@pytest.mark.parametrize("registers", [96, 200])
def test_maxnreg_caps_a_kernel_with_a_producer(registers):
    @tw.jit
    def kernel(a, out, n):
        rows = tl.arange(0, 128)[:, None] * 64 + tl.arange(0, 64)[None, :]
        acc = tl.zeros((128, 64), tl.float32)
        for t in range(n):
            acc = tl.dot(tl.load(a + t * 8192 + rows), tl.load(a + t * 8192 + square()), acc)
        tl.store(out + rows, acc)

    a, out = whole(2, 128, 64), torch.zeros(128, 64)
    ptx = kernel[(1,)](a, out, 2, num_warps=8, maxnreg=registers).asm["ptx"]
    limits = re.findall(r"(?:\.maxnreg|setmaxnreg\S*) (\d+)", ptx)
    assert "cp.async.bulk.tensor" in ptx and max(map(int, limits)) == registers
    assert torch.equal(out, (a.float() @ a[:, :64].float()).sum(0))


@pytest.mark.parametrize("order", ["acquire", "relaxed"])
def test_programs_that_meet_take_no_more_stages_than_asked_for(order):
    @tw.jit
    def kernel(a, out, count, n, ORDER: tl.constexpr):
        acc = tl.zeros((64, 64), tl.float32)
        for t in range(n):
            acc = tl.dot(tl.load(a + t * 8192 + square()), tl.load(a + t * 4096 + square()), acc)
        tl.store(out + square(), acc)
        while tl.atomic_add(count, 0, sem=ORDER) < tl.num_programs(0):
            pass

    types = tl.float16, tl.float32, tl.int32
    compiled = kernel.warmup(*types, 8, order, grid=(528,), target="sm_90", num_stages=3)
    assert compiled.metadata.shared <= 3 * 2 * 8192 + 64


@pytest.mark.parametrize("count", [4, 400])
def test_a_very_long_loop_works_out_its_addresses_anew(count):
    @tw.jit
    def kernel(out, x, rounds, COUNT: tl.constexpr):
        i = tl.arange(0, 512)
        for turn in range(rounds):
            if turn % 2:
                total = tl.zeros((512,), tl.int32)
                for j in tl.static_range(COUNT):
                    total = total // 2 + tl.load(x + (i ^ j) + turn, i != j, other=0)
                tl.store(out + i, total)

    x, out = torch.randint(100, (2, 520), dtype=torch.int32)
    compiled = kernel[(1,)](out, x, 4, count)
    i, expected = torch.arange(512), 0
    for j in range(count):
        expected = expected // 2 + x[(i ^ j) + 3] * (i != j)
    assert torch.equal(out[:512], expected)
    from_first_label = re.split(r"BB\d+_\d+:", compiled.asm["ptx"], maxsplit=1)[1]
    assert ("%tid.x" in from_first_label) == (count > 100)


def test_maxnreg_gives_no_more_registers_than_the_threads_can_have():
    @tw.jit
    def kernel(x):
        tl.store(x + tl.arange(0, 4096), 1.0)

    x = torch.zeros(4096)
    assert ".maxnreg 64" in kernel[(1,)](x, num_warps=32, maxnreg=128).asm["ptx"] and x.all()
