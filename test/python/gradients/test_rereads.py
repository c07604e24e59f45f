"""Inputs that a program loads more than once, and whose gradient it still stores once."""

import pytest
import torch
import torch.nn.functional as F
from checking import check_launch, gradients, launching, randn
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl

STORED, SUMMED = "the gradient of x is stored directly", "the gradient of x is summed atomically"
ROWS, COLS = 5, 50


@tw.jit
def two_passes(out, x, n, FORM: tl.constexpr):
    row = tl.program_id(0) * n
    squares = tl.zeros((16,), tl.float32)
    for start in range(0, n, 16):
        col = start + tl.arange(0, 16)
        v = tl.load(x + row + col, mask=col < n, other=0)
        squares += v * v
    factor = tl.sum(squares)
    if FORM == "bumped":
        source = x + row + tl.arange(0, 16)
    for start in range(0, n - 16 if FORM == "shorter" else n, 16):
        col = start + tl.arange(0, 16)
        if FORM == "bumped":
            v = tl.load(source, mask=col < n)
            source += 16
        elif FORM == "mirrored":
            v = tl.load(x + row + (n - 1 - col), mask=col < n)
        else:
            v = tl.load(x + row + col, mask=col < n, other=0)
        if FORM == "twice":
            tl.store(out + row + col, v, mask=col < n)
            v = tl.load(x + row + col, mask=col < n, other=1)
        tl.store(out + row + col, v * factor, mask=col < n)
        if FORM == "growing":
            factor *= 2


def scaled(x):
    return x * x.square().sum(1, keepdim=True)


COLUMNS = torch.arange(COLS, device=DEVICE)


@pytest.mark.parametrize(
    ("form", "reference", "how"),
    [
        ("plain", scaled, STORED),
        ("bumped", scaled, SUMMED),
        ("shorter", lambda x: scaled(x) * (COLUMNS < 48), SUMMED),
        ("mirrored", lambda x: scaled(x).flip(1), SUMMED),
        ("growing", lambda x: scaled(x) * 2 ** (COLUMNS // 16), SUMMED),
        # An output that is stored twice has its gradient taken, so that it cannot be read again.
        ("twice", scaled, SUMMED),
    ],
)
def test_two_passes(form, reference, how):
    def launch(out, x):
        two_passes[(ROWS,)](out, x, COLS, form)

    assert how in check_launch(launch, reference, randn(ROWS, COLS))


@pytest.mark.parametrize("block", [16, 64])
def test_three_passes_of_which_the_first_has_no_gradient(block):
    @tw.jit
    def kernel(out, x, n, BLOCK: tl.constexpr):
        at, top, total = tl.program_id(0) * n + tl.arange(0, BLOCK), -float("inf"), 0.0
        for k in range(tl.cdiv(n, BLOCK)):
            inside = tl.arange(0, BLOCK) < n - k * BLOCK
            top = tl.maximum(top, tl.max(tl.load(x + at + k * BLOCK, inside, -float("inf"))))
        for k in range(tl.cdiv(n, BLOCK)):
            inside = tl.arange(0, BLOCK) < n - k * BLOCK
            total += tl.sum(tl.exp(tl.load(x + at + k * BLOCK, inside, -float("inf")) - top))
        for k in range(tl.cdiv(n, BLOCK)):
            inside = tl.arange(0, BLOCK) < n - k * BLOCK
            v = tl.load(x + at + k * BLOCK, inside)
            tl.store(out + at + k * BLOCK, tl.exp(v - top) / total, inside)

    plan = check_launch(
        lambda out, x: kernel[(ROWS,)](out, x, COLS, block),
        lambda x: x.softmax(1),
        randn(ROWS, COLS),
    )
    assert STORED in plan and "tape: none" in plan


@tw.jit
def loss(out, x, labels, n, FORM: tl.constexpr):
    row = tl.program_id(0)
    label, x = tl.load(labels + row), x + row * n
    picked = 0.0
    if FORM == "first" or FORM == "needed":
        picked = tl.load(x + label).to(tl.float32)
    total = 0.0
    for start in range(0, n, 16):
        col = start + tl.arange(0, 16)
        v = tl.load(x + col, mask=col < n, other=-float("inf")).to(tl.float32)
        total += tl.sum(tl.exp(v - picked if FORM == "needed" else v))
    if FORM == "last":
        picked = tl.load(x + label).to(tl.float32)
    elif FORM == "masked":
        picked = tl.load(x + label, mask=label != 7, other=0).to(tl.float32)
    elif FORM == "in a branch":
        if label != 7:
            picked = tl.load(x + label).to(tl.float32)
    tl.store(out + row, tl.log(total) - (0.0 if FORM == "needed" else picked))


@pytest.mark.parametrize("form", ["first", "last", "masked", "in a branch", "needed"])
@pytest.mark.parametrize(
    "labels",
    [[0, 49, 7, 16, 15], [50, -1, 7, 63, -200], [60, 10, -40, -90, -140]],
    ids=["own", "of other rows", "all the same element"],
)
def test_a_picked_element(form, labels):
    def reference(x, labels):
        picked = x.flatten()[torch.arange(ROWS, device=DEVICE) * COLS + labels]
        return x.logsumexp(1) - picked * ((labels != 7) | (form not in ("masked", "in a branch")))

    inputs = randn(ROWS, COLS), torch.tensor(labels, device=DEVICE)
    plan = check_launch(lambda *tensors: loss[(ROWS,)](*tensors, COLS, form), reference, *inputs)
    assert f"{STORED}, with that of the element" in plan


@pytest.mark.parametrize("form", ["first", "last", "in a branch"])
def test_a_likely_label_is_rounded_only_after_its_terms_cancel(form):
    labels = torch.tensor([0, 49, 8, 16, 15], device=DEVICE)
    x = (randn(ROWS, COLS) + 11 * F.one_hot(labels, COLS)).bfloat16()
    seed = torch.ones(ROWS, device=DEVICE)
    (found,) = gradients(launching(loss, (ROWS,), (ROWS,), [COLS, form]), [x, labels], seed)[2]
    expected = x.double().softmax(1) - F.one_hot(labels, COLS)
    torch.testing.assert_close(found.double(), expected, rtol=0.01, atol=0)


def test_many_programs_that_pick_one_element_are_summed_before_it_is_rounded():
    rows = 300
    x = torch.zeros(rows, 16, dtype=torch.bfloat16, device=DEVICE)
    labels, seed = -16 * torch.arange(rows, device=DEVICE), torch.ones(rows, device=DEVICE)
    (found,) = gradients(launching(loss, (rows,), (rows,), [16, "last"]), [x, labels], seed)[2]
    assert found[0, 0] == -rows and (found.flatten()[1:] == 1 / 16).all()


@pytest.mark.parametrize("as_other", [False, True])
def test_a_pick_that_only_the_first_of_two_passes_needs(as_other):
    @tw.jit
    def kernel(out, x, n, AS_OTHER: tl.constexpr):
        x += tl.program_id(0) * n
        picked, total = tl.load(x + 2), 0.0
        for start in range(0, n, 16):
            col = start + tl.arange(0, 16)
            v = tl.load(x + col, mask=col < n, other=picked if AS_OTHER else 0.0)
            total += tl.sum(v if AS_OTHER else v * picked)
        squares = 0.0
        for start in range(0, n, 16):
            col = start + tl.arange(0, 16)
            v = tl.load(x + col, mask=col < n, other=0)
            squares += tl.sum(v * v)
        tl.store(out + tl.program_id(0), total + squares)

    def reference(x):
        total = x.sum(1) + (-COLS % 16) * x[:, 2] if as_other else x.sum(1) * x[:, 2]
        return total + x.square().sum(1)

    check_launch(
        lambda *tensors: kernel[(ROWS,)](*tensors, COLS, as_other), reference, randn(ROWS, COLS)
    )


def test_a_pick_beside_a_pass_that_has_no_gradient():
    @tw.jit
    def kernel(out, x):
        x += tl.program_id(0) * 16
        tl.store(out + tl.program_id(0), tl.load(x + tl.argmax(tl.load(x + tl.arange(0, 16)), 0)))

    check_launch(kernel[(ROWS,)], lambda x: x.amax(1), randn(ROWS, 16))
