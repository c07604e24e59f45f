"""Index chains are checked for overflow on the simulator, and have 64 bits for huge tensors."""

import re

import kernels_matrix
import kernels_memory
import numpy as np
import pytest
import torch
from subject import DEVICE

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.filterwarnings("ignore:a kernel got CPU arrays")
HUGE = 3 * 10**9
BLOCK = tl.constexpr(128)


@tw.jit
def fill_rows(out, rows, stride):
    i, j = tl.arange(0, 16)[:, None], tl.arange(0, 8)[None, :]
    tl.store(out + i * stride + j, 1, mask=i < rows)


def test_only_a_live_lane_overflows():
    out = np.zeros(8, np.int32)
    fill_rows[(1,)](out, 1, 2**30)
    assert (out == 1).all()
    with pytest.raises(tw.KernelFault, match="offset from out overflows 32 bits") as caught:
        fill_rows[(1,)](out, 3, 2**30)
    assert caught.value.kind == "overflow"


@tw.jit
def wrap_to_the_start(out, big, FORM: tl.constexpr):
    """With `big` at 2^16, each address is 2^32 too low, and so in bounds."""
    at = tl.arange(0, 32)
    if FORM == "scalar":
        tl.store(out + big * big, 1)
    elif FORM == "shift":
        tl.store(out + ((big << 16) + at), 1)
    elif FORM == "converted late":
        tl.store(out + (big * big + at).to(tl.int64), 1)
    elif FORM == "gather":
        tl.store(out + (tl.load(out + at) + big) * big + at, 1)
    elif FORM == "selected":
        tl.store(tl.where(at == 7, out + big * big, out) + at, 1)
    elif FORM == "atomic":
        tl.atomic_cas(out + big * big, 0, 1)
    elif FORM == "bumped pointer":
        pointer = out + (big * big + at)
        for _ in range(big // 2**15):
            tl.store(pointer, 1)
            pointer += 32
    elif FORM == "carried offset":
        for step in range(big // 2**13):
            tl.store(out + at, 1, mask=step == 4)
            at += big * 2**14


FORMS = ["scalar", "shift", "converted late", "gather", "selected", "atomic"]


@pytest.mark.parametrize("form", [*FORMS, "bumped pointer", "carried offset"])
def test_overflow_that_stays_in_bounds(form):
    out = np.zeros(64, np.int32)
    with pytest.raises(tw.KernelFault, match="overflows 32 bits"):
        wrap_to_the_start[(1,)](out, 2**16, form)
    assert not out.any()
    with tw.checks(overflow="off"):
        wrap_to_the_start[(1,)](out, 2**16, form)
    assert out[0] == 1


@tw.jit
def overflow(out, big):
    at = tl.arange(0, 32)
    tl.store(out + (((at + 1) * 1664525 * big) & 31), 1, mask=at == 0)
    tl.store(out + (big * big + at - big * big) + 32, 2)
    tl.store(tl.where(at < 0, out + big * big, out) + 64 + at, 3)
    tl.device_assert(big < 2**17, "too big")


def test_wraps_that_reach_no_address_are_no_fault():
    out = np.zeros(96, np.int32)
    overflow[(1,)](out, 2**16)
    assert out.tolist() == [1] + [0] * 31 + [2] * 32 + [3] * 32
    # The kernel's name does not make its assertions overflows.
    with tw.checks(overflow="off"), pytest.raises(tw.KernelFault, match="too big"):
        overflow[(1,)](out, 2**17)


DIVIDENDS = {
    "sum": lambda at, seed: at + seed,
    "two sums": lambda at, seed: at + seed // 32 * 16 + seed // 32 * 16,
    "product": lambda at, seed: (at + seed % 2**20) * 2048 + at,
    "hash": lambda at, seed: (at + seed % 2**20) * 1664525,
    "shift": lambda at, seed: (at // 512 + 1 << 30) + at,
}


@tw.jit
def look_up(out, table, seed, FORM: tl.constexpr, BY_REMAINDER: tl.constexpr):
    at = tl.arange(0, 1024)
    if FORM == "sum":
        x = at + seed
    elif FORM == "two sums":
        x = at + seed // 32 * 16 + seed // 32 * 16
    elif FORM == "product":
        x = (at + seed % 2**20) * 2048 + at
    elif FORM == "hash":
        x = (at + seed % 2**20) * 1664525
    else:
        x = (at // 512 + 1 << 30) + at
    tl.store(out + at, tl.load(table + (x % 256 + 256 if BY_REMAINDER else x // 8 & 511)))


@pytest.mark.parametrize("seed", [16, 2**30 - 16, 2**31 - 16])
@pytest.mark.parametrize("by_remainder", [False, True])
@pytest.mark.parametrize("form", DIVIDENDS)
def test_a_dividend_that_wraps_rounds_toward_zero(form, by_remainder, seed, unchecked):
    table = torch.arange(512, dtype=torch.int32, device=DEVICE)
    out = table.new_empty(1024)
    look_up[(1,)](out, table, seed, form, by_remainder)
    x = DIVIDENDS[form](torch.arange(1024, device=DEVICE), seed).int()
    expected = x.fmod(256) + 256 if by_remainder else x.div(8, rounding_mode="trunc") & 511
    assert torch.equal(out, expected)


@tw.jit
def sum_part_of_a_channel(out, x, SIZE: tl.constexpr):
    """As TorchInductor splits the sums of a batch normalisation."""
    slot = tl.program_id(0) * 2 + tl.arange(0, 2)[:, None]
    total = tl.zeros((2, 1024), tl.float32)
    for start in range(0, 2 * SIZE, 1024):
        within = start + tl.arange(0, 1024)[None, :]
        at = within + 2 * SIZE * (slot // 4)
        total += tl.load(x + (at // SIZE * 4 + slot % 4) * SIZE + at % SIZE, within < 2 * SIZE, 0)
    tl.store(out + slot, tl.sum(total, 1)[:, None])


def test_a_small_grid_keeps_the_sign_of_a_product(unchecked):
    x = torch.arange(6 * 4 * 784.0, device=DEVICE).reshape(3, 2, 4, 784) % 11
    out = x.new_empty(3, 4)
    ptx = sum_part_of_a_channel[(6,)](out, x, 784).asm["ptx"]
    assert torch.equal(out, x.sum((1, 3)))
    assert all(".v4." in load for load in re.findall(r"ld\.global\S*", ptx))


@tw.jit
def promise(out, start, trips, FORM: tl.constexpr):
    at = tl.arange(0, 16)
    for _ in range(trips):
        if FORM == "run":
            tl.store(out + tl.max_contiguous(tl.multiple_of((start + at) % 48, 16), 16), 1)
        elif FORM == "pointer":
            tl.store(tl.multiple_of(out + start, 32) + at, 1)
        else:
            rows = tl.arange(0, 2)[:, None] * start + at[None, :]
            tl.store(out + tl.multiple_of(rows, (1, 16)), 1)


@pytest.mark.parametrize("form", ["run", "pointer", "rows"])
def test_multiple_of_is_checked_where_it_runs(form):
    out = torch.zeros(64, dtype=torch.int32)
    promise[(1,)](out, 20, 0, form)
    promise[(1,)](out, 16, 2, form)
    assert (out[16:32] == 1).all()
    with pytest.raises(tw.KernelFault, match="tl.multiple_of is false"):
        promise[(1,)](out, 20, 2, form)


def launch_gemm():
    a, b, out = torch.ones(3, 128, 128).half()
    return kernels_matrix.gemm(out, a, b, BM=64, BN=64, BK=32)


def launch_attention():
    out, q, k, v = torch.ones(4, 1, 1, 128, 64).half()
    return kernels_matrix.attention(out, q, k, v, True, BM=64, BN=64)


def launch_softmax():
    return kernels_memory.softmax(*torch.ones(2, 4, 1001))


@pytest.mark.parametrize("launch", [launch_gemm, launch_attention, launch_softmax])
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_checks_leave_the_kinds_of_access_alone(launch, target, monkeypatch):
    def accesses(checked):
        monkeypatch.setenv("TILEWRIGHT_CHECKED", checked)
        ptx = launch().asm["ptx"]
        assert ("__assertfail" in ptx) == (checked == "1")
        return set(re.findall(r"\b(?:ld\.global|st\.global|cp\.async)\S*", ptx))

    monkeypatch.setenv("TILEWRIGHT_TARGET", target)
    assert accesses("1") == accesses("0")


@pytest.fixture
def huge():
    """The system gives it pages only where a test touches it."""
    return np.zeros(HUGE, np.int8)


@tw.jit
def mark(out, first, n, FORM: tl.constexpr):
    """Sets the elements of two blocks from block `first` on, as far as `n`."""
    start = (first + tl.program_id(0)) * BLOCK
    lane = tl.arange(0, BLOCK)
    at = start + lane
    if FORM == "plain":
        tl.store(out + at, 1, mask=at < n)
    elif FORM == "moved pointer":
        tl.store(out + start + lane, 1, mask=start + lane + 1 <= n)
    elif FORM == "what is left":
        tl.store(out + start + lane, 1, mask=lane < n - start)
    elif FORM == "for":
        for i in range(start, tl.minimum(start + BLOCK, n), 32):
            part = i + tl.arange(0, 32)
            tl.store(out + part, 1, mask=part < n)
    elif FORM == "narrow for":
        for i in range(start - 64, start + BLOCK):
            if i >= start and i < n:
                tl.store(out + i, 1)
    elif FORM == "while":
        i = start
        while i < start + BLOCK and i < n:
            tl.store(out + i, 1)
            i += 1
    elif FORM == "branch":
        if tl.program_id(0) == 1:
            at = start + (BLOCK - 1 - lane)
            tl.debug_barrier()
        tl.store(out + at, 1, mask=at < n)
    elif FORM == "rows":
        tl.store(out + at, 2, mask=at < n)
        tl.store(out + at // 1000 * 1000 + at % 1000, 1, mask=at < n)


@pytest.mark.parametrize(
    "form",
    ["plain", "moved pointer", "what is left", "for", "narrow for", "while", "branch", "rows"],
)
@pytest.mark.parametrize("start", [2**31 - 128, HUGE - 256])
def test_offsets_into_a_huge_tensor_do_not_wrap(huge, start, form):
    mark[(2,)](huge, start // 128, start + 200, form)
    assert huge[start - 64 : start + 256].tolist() == [0] * 64 + [1] * 200 + [0] * 56


@tw.jit
def hash_offsets(out, x, first):
    lane = tl.arange(0, BLOCK)
    at = first * BLOCK + lane
    hashed = (at * 1664525 + tl.load(x + at)) >> 20
    tl.store(out + lane, hashed + tl.load(x + (at * 69069 + 1) % 97, mask=at * 69069 + 1 > 0))


def test_hashes_of_a_huge_offset_still_wrap(huge):
    huge[:97] = np.arange(97)
    out, at = np.zeros(128, np.int64), np.arange(HUGE - 128, HUGE).astype(np.int32)
    hash_offsets[(1,)](out, huge, HUGE // 128 - 1)
    key = at * 69069 + 1
    np.testing.assert_array_equal(out, (at * 1664525 >> 20) + np.where(key > 0, key % 97, 0))


def test_a_matrix_in_a_huge_tensor_keeps_its_kinds_of_access(each_target):
    def kinds(compiled):
        return set(re.findall(r"\bcp\.async\S*", compiled.asm["ptx"]))

    # The rows lie so far apart that the last third is past 2^31.
    stride = 3 * 2**24
    a = torch.from_numpy(np.zeros(64 * stride, np.float16)).view(64, stride)[:, :64]
    small, b = torch.randint(-3, 4, (2, 64, 64)).half()
    out, tile = torch.empty_like(b), {"BM": 64, "BN": 64, "BK": 32}
    expected = kinds(kernels_matrix.gemm(out, small, b, **tile))
    assert kinds(kernels_matrix.gemm(out.zero_(), a.copy_(small), b, **tile)) == expected
    assert torch.equal(out, small @ b)


@pytest.mark.gpu
def test_add_of_three_billion_elements():
    @tw.jit
    def add(out, x, y, n):
        at = tl.program_id(0) * 4096 + tl.arange(0, 4096)
        tl.store(out + at, tl.load(x + at, mask=at < n) + tl.load(y + at, mask=at < n), mask=at < n)

    x, y = (torch.randint(-50, 50, (HUGE,), dtype=torch.int8, device="cuda") for _ in range(2))
    out = torch.zeros_like(x)
    add[(tw.cdiv(HUGE, 4096),)](out, x, y, HUGE)
    assert torch.equal(out, x.add_(y))
