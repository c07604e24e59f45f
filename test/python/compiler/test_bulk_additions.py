"""Products are added to memory by TMA, and are there when the program next looks."""

import pytest
import torch
from schedules import remarks_of
from subject import DEVICE, tl, tw
from test_tensor_cores import GUARD, integers, product, pytestmark, unchecked  # noqa: F401


@tw.jit
def split_product(out, a, b, M, N, K, stride, first, HOW: tl.constexpr):
    """Adds a @ b to the rows from `first` on. The second axis of the grid splits K."""
    m, n = 64 * tl.program_id(0) + tl.arange(0, 64), tl.arange(0, 64)
    at = out + (first + m)[:, None] * stride + n[None, :]
    inside = ((first + m)[:, None] >= 0) & ((first + m)[:, None] < M) & (n[None, :] < N)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(64 * tl.program_id(1), K, 64 * tl.num_programs(1)):
        x = tl.load(a + m[:, None] * K + (start + n)[None, :])
        y = tl.load(b + (start + n)[:, None] * 64 + n[None, :])
        if HOW == "each step":
            tl.atomic_add(at, tl.dot(x, y), inside, sem="relaxed")
        else:
            acc = tl.dot(x, y, acc)
    if HOW == "at the end":
        tl.atomic_add(at, acc, inside, sem="relaxed")
    elif HOW == "in halves":
        tl.atomic_add(at, acc * 2, inside, sem="relaxed")
        tl.atomic_add(at, -acc, inside, sem="relaxed")
    elif HOW == "ordered":
        tl.atomic_add(at, acc, inside)
    elif HOW == "across GPUs":
        tl.atomic_add(at, acc, inside, sem="relaxed", scope="sys")


def add(how, dtype=torch.float32, rows=128, columns=64, first=0):
    a, b = integers(128, 256).clamp(0, 1), integers(256, 64).clamp(-1, 1)
    out = torch.full((160, 96), GUARD, dtype=dtype, device=DEVICE)
    expected = out.double()
    expected[16 : 16 + rows, :columns] += product(a, b)[-first : rows - first, :columns]
    kernel = split_product[2, 2](out[16:], a, b, rows, columns, 256, 96, first, how)
    assert torch.equal(out.double(), expected)
    return remarks_of(kernel)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("how", ["each step", "at the end", "in halves"])
def test_sums_of_each_float(how, dtype):
    assert "tma-add" in add(how, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("edges", [(100, 48, 0), (100, 64, -8), (7, 16, 0)], ids=str)
def test_nothing_is_added_past_an_edge(edges, dtype):
    assert "tma-add" in add("each step", dtype, *edges)


def test_an_edge_within_16_bytes():
    add("at the end", columns=37)


@pytest.mark.parametrize("how", ["ordered", "across GPUs"])
def test_tma_gives_no_order_and_no_wider_scope(how):
    assert "tma-add" not in add(how)


@tw.jit
def write_then_read(totals, out, a, b, K, HOW: tl.constexpr):
    n = tl.arange(0, 64)
    at = n[:, None] * 64 + n[None, :]
    if HOW == "cleared first":
        tl.store(out + at, 0.0)
    for start in range(0, K, 64):
        x = tl.load(a + n[:, None] * K + (start + n)[None, :])
        z = tl.dot(x, tl.load(b + start * 64 + at))
        if HOW == "store":
            tl.store(out + at, z)
        else:
            tl.atomic_add(out + at, z, sem="relaxed")
        if HOW == "read at once":
            tl.store(totals + n, tl.sum(tl.load(out + at.T), 0))
    if HOW == "read by assembly":
        load: tl.constexpr = "ld.global.f32 $0, [$1];"
        seen = tl.inline_asm_elementwise(load, "=f,l", [out + at.T], tl.float32, True, 1)
        tl.store(totals + n, tl.sum(seen, 0))
    elif HOW != "read at once":
        tl.store(totals + n, tl.sum(tl.load(out + at.T), 0))


@pytest.mark.parametrize(
    ("how", "remark"),
    [
        ("add", "tma-add"),
        ("store", "tma-store"),
        ("read by assembly", "tma-add"),
        ("cleared first", "no-tma"),
        ("read at once", "no-tma"),
    ],
)
def test_a_program_sees_its_own_writes(how, remark):
    a, b = integers(64, 256), integers(256, 64)
    totals = torch.zeros(64, device=DEVICE)
    out = torch.full((64, 64), GUARD * (how == "cleared first"), device=DEVICE)
    kernel = write_then_read[(1,)](totals, out, a, b, 256, how)
    expected = product(a[:, -64:], b[-64:]) if how == "store" else product(a, b)
    assert torch.equal(out.double(), expected) and torch.equal(totals.double(), expected.sum(1))
    assert remark in remarks_of(kernel)


@tw.jit
def add_then_copy(sums, a, b, copy):
    m, n = tl.arange(0, 32), tl.program_id(0) * 32 + tl.arange(0, 32)
    acc = tl.zeros((32, 32), tl.float32)
    for start in range(0, 64, 32):
        x = tl.load(a + m[:, None] * 64 + (start + m)[None, :])
        acc = tl.dot(x, tl.load(b + (start + m)[:, None] + n[None, :] * 64), acc)
    at, inside = m[:, None] * 120 + n[None, :], n[None, :] < 116
    tl.atomic_add(sums + at, acc, inside)
    tl.store(copy + at, tl.load(sums + at, inside), inside)


def test_a_ragged_load_is_no_race_with_the_thread_blocks_next_program():
    a, b = integers(32, 64), integers(512, 64)
    sums, copy = torch.zeros(2, 32, 120, dtype=torch.float16, device=DEVICE)
    copy = copy.clone()
    add_then_copy[(16,)](sums, a, b, copy)
    assert torch.equal(copy, sums)
    assert torch.equal(sums[:, :116].double(), product(a, b[:116].T)) and not sums[:, 116:].any()
