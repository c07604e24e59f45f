"""A lone 16-bit float is added as half of a pair, and an atomic that changes nothing is a load."""

import pytest
import torch
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")
HALVES = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def bits_of(x):
    return x.view(torch.int16)


@tw.jit
def scatter_add(old, x, index, addends, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    found = tl.atomic_add(x + tl.load(index + i, i < n), tl.load(addends + i, i < n), i < n)
    if old is not None:
        tl.store(old + i, found, i < n)


def scatter(old, x, index, addends):
    return scatter_add[(tw.cdiv(len(index), 256),)](old, x, index, addends, len(index), 256)


@HALVES
@pytest.mark.parametrize("side", [0, 1])
def test_the_neighbour_keeps_any_bits(side, dtype):
    x = torch.full((2**16, 2), 3, dtype=dtype, device=DEVICE)
    patterns = torch.arange(-(2**15), 2**15, device=DEVICE).short()
    bits_of(x)[:, 1 - side] = patterns
    index, old = torch.arange(side, 2**17, 2, device=DEVICE), torch.empty_like(x[:, 0])
    scatter(old, x, index, torch.full_like(old, 2))
    assert torch.equal(bits_of(x)[:, 1 - side], patterns)
    assert (x[:, side] == 5).all() and (old == 3).all()


@HALVES
def test_special_values_are_added_as_usual(each_target, dtype):
    tiny = torch.finfo(dtype).smallest_normal / 4
    special = torch.tensor([0.0, -0.0, tiny, -tiny, 1, torch.inf, torch.nan], device=DEVICE)
    x, addends = torch.cartesian_prod(special, special).to(dtype).T.contiguous()
    x, before, old = x.clone(), x, torch.empty_like(x)
    kernel = scatter(old, x, torch.arange(len(x), device=DEVICE), addends)
    for found, expected in ((x, before + addends), (old, before)):
        same = bits_of(found) == bits_of(expected)
        assert (same | found.isnan() & expected.isnan()).all()
    assert ("f16x2" in kernel.asm["ptx"]) == (dtype == torch.float16 or each_target == "sm_90")


@HALVES
@pytest.mark.parametrize("skip", [0, 1])
@pytest.mark.parametrize("length", [1, 2, 5])
def test_many_threads_meet_at_the_ends_of_a_tensor(length, skip, dtype):
    whole = torch.zeros(skip + length, dtype=dtype, device=DEVICE)
    index = torch.randint(length, (250,), device=DEVICE)
    scatter(None, whole[skip:], index, torch.ones(250, dtype=dtype, device=DEVICE))
    assert torch.equal(whole.long(), torch.bincount(index + skip, minlength=len(whole)))


@tw.jit
def relay(data, flags, SEM: tl.constexpr):
    """Each program waits for the one before it."""
    me, col = tl.program_id(0), tl.arange(0, 256)
    while tl.atomic_add(flags + me, 0, sem=SEM) == 0:
        pass
    tl.store(data + (me + 1) * 256 + col, tl.load(data + me * 256 + 255 - col) + 1)
    tl.atomic_xchg(flags + me + 1, 1, sem="release")


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("sem", ["acquire", "acq_rel"])
def test_a_poll_that_releases_nothing_is_a_load(sem, dtype):
    data = torch.arange(256, device=DEVICE).repeat(5, 1)
    flags = torch.tensor([1, 0, 0, 0, 0], dtype=dtype, device=DEVICE)
    kernel = relay[(4,)](data, flags, sem)
    assert torch.equal(data[4], data[0] + 4)
    assert "ld.acquire" in kernel.asm["ptx"]
    assert (".acq_rel" in kernel.asm["ptx"]) == (sem == "acq_rel")


@pytest.mark.parametrize("update", ["add", "or", "xor", "and", "max", "min", "xchg"])
def test_only_some_updates_with_zero_change_nothing(update):
    @tw.jit
    def kernel(old, x, UPDATE: tl.constexpr):
        i = tl.arange(0, 512)
        tl.store(x + 511 - i, i - 256)
        tl.store(old + i, UPDATE(x + i, 0, i % 3 > 0, sem="relaxed"), i % 3 > 0)

    i = torch.arange(512, dtype=torch.int32, device=DEVICE)
    old, x, before = torch.zeros_like(i), torch.empty_like(i), 255 - i
    ptx = kernel[(1,)](old, x, getattr(tl, f"atomic_{update}")).asm["ptx"]
    changed = {"and": 0, "xchg": 0, "max": before.clamp(min=0), "min": before.clamp(max=0)}
    assert torch.equal(old, torch.where(i % 3 > 0, before, 0))
    assert torch.equal(x, torch.where(i % 3 > 0, changed.get(update, before), before))
    assert ("atom." in ptx) == (update in changed)


def test_adding_a_float_zero_clears_the_sign_of_zero():
    @tw.jit
    def kernel(old, x):
        tl.store(old, tl.atomic_add(x, 0.0, sem="relaxed"))

    old, x = torch.ones(1, device=DEVICE), torch.tensor([-0.0], device=DEVICE)
    kernel[(1,)](old, x)
    assert old.signbit() and not x.signbit()


@tw.jit
def add_beside_stores(x, rounds):
    at = x + tl.arange(0, 128) * 2 + tl.program_id(0)
    for i in range(rounds):
        if tl.program_id(0) == 0:
            tl.atomic_add(at, 1.0, sem="relaxed")
        else:
            tl.store(at.to(tl.pointer_type(tl.int16)), -1 - i)


def test_another_program_may_store_to_the_neighbour():
    x = torch.zeros(128, 2, dtype=torch.float16, device=DEVICE)
    add_beside_stores[(2,)](x, 50)
    assert (x[:, 0] == 50).all() and (bits_of(x)[:, 1] == -50).all()


@tw.jit
def add_again_and_again(x, rounds):
    at = x + (tl.program_id(0) * 128 + tl.arange(0, 128)) * 2
    for _ in range(rounds):
        tl.atomic_add(at, 0.0, sem="relaxed")


@pytest.mark.gpu
@HALVES
def test_another_stream_may_store_a_nan_to_the_neighbour(dtype):
    for _ in range(10):
        x, beside = torch.zeros(2**13, 2, dtype=dtype, device=DEVICE), torch.cuda.Stream()
        torch.cuda.synchronize()
        add_again_and_again[(len(x) // 128,)](x, 2000)
        with torch.cuda.stream(beside):
            bits_of(x)[:, 1] = -2
        torch.cuda.synchronize()
        assert (bits_of(x)[:, 1] == -2).all()
