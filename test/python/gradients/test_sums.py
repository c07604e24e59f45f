"""Gradients that many programs or iterations share, which are summed in registers first."""

import kernels_layers
import kernels_memory
import pytest
import torch
import torch.nn.functional as F
from checking import check_launch, randn
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright.gradients import backward

FOLDED = "each program does the work of several"


@pytest.fixture(autouse=True)
def small_gpu(monkeypatch):
    fold = backward.folded_grid
    monkeypatch.setattr(backward, "multiprocessors_for", lambda _: 1)
    monkeypatch.setattr(backward, "folded_grid", lambda grid, axis, _: fold(grid, axis, 4))


@pytest.mark.parametrize(
    "launch",
    [
        kernels_memory.layer_norm,
        lambda *tensors: kernels_layers.looping_norm(*tensors, BLOCK=512),
        lambda *tensors: kernels_layers.looping_norm(*tensors, BLOCK=128),
    ],
    ids=["one block", "loops of one", "loops of three"],
)
def test_a_layer_norm(launch):
    inputs = randn(11, 300), randn(300), randn(300)
    plan = check_launch(launch, lambda x, *others: F.layer_norm(x, (300,), *others), *inputs)
    assert FOLDED in plan and "the gradient of x is stored directly" in plan


@tw.jit
def weighted(out, x, w, rows, FORM: tl.constexpr):
    row, col = tl.program_id(0), tl.arange(0, 16)
    if FORM == "second axis":
        row, col = tl.program_id(1), tl.program_id(0) * 8 + tl.arange(0, 8)
    elif FORM == "backward":
        row = tl.num_programs(0) - 1 - row
    elif FORM == "early return":
        if row >= rows - 2:
            return
    if FORM == "own mask":
        weight = tl.load(w + col, mask=col <= row, other=0)
    elif FORM == "own address":
        weight = tl.load(w + (col + row) % 16)
    else:
        weight = tl.load(w + col)
    tl.store(out + row * 16 + col, tl.load(x + row * 16 + col) * weight)


ROW, COLUMN = torch.arange(9, device=DEVICE)[:, None], torch.arange(16, device=DEVICE)
FORMS = {
    "second axis": torch.mul,
    "backward": torch.mul,
    "early return": lambda x, w: x * w * (ROW < 7),
    "own mask": lambda x, w: x * w * (COLUMN <= ROW),
    "own address": lambda x, w: x * w[(COLUMN + ROW) % 16],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_weight(form):
    kernel = weighted[(2, 9) if form == "second axis" else (9,)]
    plan = check_launch(lambda *xs: kernel(*xs, 9, form), FORMS[form], randn(9, 16), randn(16))
    assert (FOLDED in plan) == (form != "own address")


def test_nothing_is_added_where_no_program_loads():
    @tw.jit
    def kernel(out, x, w, far, times):
        at = tl.program_id(0) * 16 + tl.arange(0, 16)
        v = tl.load(x + at) * tl.load(w + tl.arange(0, 16))
        if tl.program_id(0) > 100:
            v *= tl.load(w + far + tl.arange(0, 16))
        for _ in range(times):
            v += tl.load(w - far + tl.arange(0, 16))
        tl.store(out + at, v)

    inputs = randn(9, 16), randn(16)
    assert FOLDED in check_launch(lambda *xs: kernel[(9,)](*xs, 2**28, 0), torch.mul, *inputs)
