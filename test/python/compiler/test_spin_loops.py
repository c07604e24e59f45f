"""Only the first attempt of a spin loop is a release, unless a later one has more to publish."""

import pytest
import torch
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")
PROGRAMS = 12


@tw.jit
def add_under_lock(total, lock, waits, HOW: tl.constexpr):
    if HOW == "test":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
    elif HOW == "exchange":
        while tl.atomic_xchg(lock, 1):
            pass
    elif HOW == "flag":
        is_taken = 1
        while is_taken != 0:
            is_taken = tl.atomic_cas(lock, 0, 1)
    else:
        count = 0
        while tl.atomic_cas(lock, 0, 1) == 1:
            count += 1
            if HOW == "stores":
                tl.store(waits + tl.program_id(0), count)
        tl.store(waits + tl.program_id(0), count)
    at = total + tl.arange(0, 256)
    tl.store(at, tl.flip(tl.load(at), 0) + tl.arange(0, 256) % 2)
    tl.atomic_xchg(lock, 0, sem="release")


@pytest.mark.parametrize("how", ["test", "exchange", "flag", "counts", "stores"])
def test_a_lock_in_any_spelling(how):
    total, lock, waits = torch.zeros(3, 256, dtype=torch.int32, device=DEVICE)
    ptx = add_under_lock[(PROGRAMS,)](total, lock, waits, how).asm["ptx"]
    assert (total == PROGRAMS // 2).all() and lock[0] == 0 and (waits >= 0).all()
    assert ptx.count(".acq_rel") == 1 and ptx.count(".acquire") == (how != "stores")


@tw.jit
def hand_on(out, data, turn):
    """Each program publishes its row by taking its turn, and then reads the row before."""
    me, col = tl.program_id(0), tl.arange(0, 256)
    tl.store(data + (me + 1) * 256 + col, me + col)
    while tl.atomic_cas(turn, me, me + 1) != me:
        pass
    tl.store(out + me * 256 + col, tl.load(data + me * 256 + 255 - col))


def test_an_attempt_that_succeeds_late_still_publishes():
    out, data = torch.zeros(2, PROGRAMS + 1, 256, dtype=torch.int32, device=DEVICE)
    hand_on[(PROGRAMS,)](out, data, out.new_zeros(1))
    assert torch.equal(out[:-1], data[:-1].flip(1))
