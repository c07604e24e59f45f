"""Gradients through loops and branches, and the tape."""

import re
from unittest import mock

import pytest
import torch
from checking import check, launching, randn
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright.gradients import backward, derived


@tw.jit
def step(state, x, w):
    return tl.sin(state) * w + x


@tw.jit
def with_for(out, x, w, n):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    state, weight = tl.load(x + at), tl.load(w + at)
    for i in range(n):
        state = step(state, tl.load(x + i * 24 + at), weight)
        tl.store(out + i * 24 + at, state)


@tw.jit
def with_while(out, x, w, n):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    state, left = tl.load(x + at), 1 << n
    x, out = x + at, out + at
    while left > 1:
        state = step(state, tl.load(x), tl.load(w + at))
        tl.store(out, state)
        x, out, left = x + 24, out + 24, left // 2


@tw.jit
def with_break(out, x, w, n):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    state = tl.load(x + at)
    for i in range(1000, -1000, -1):
        if 1000 - i == n:
            break
        state = step(state, tl.load(x + (1000 - i) * 24 + at), tl.load(w + at))
        tl.store(out + (1000 - i) * 24 + at, state)


@tw.jit
def nested(out, x, w, n):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    state, weight = tl.load(x + at), tl.load(w + at)
    for first in range(0, n, 3):
        for i in range(first, first + 3):
            if i < n:
                state = step(state, tl.load(x + i * 24 + at), weight)
                tl.store(out + i * 24 + at, state)


def recurrence(n):
    def reference(x, w):
        states = [x[0]]
        for row in x[:n]:
            states.append(states[-1].sin() * w + row)
        return torch.stack([*states[1:], *(0 * x[n:])])

    return reference


@pytest.mark.parametrize("tape_bytes", [1, 300, 2**20])
@pytest.mark.parametrize("n", [0, 1, 7])
@pytest.mark.parametrize("kernel", [with_for, with_while, with_break, nested])
def test_a_recurrence_on_a_tape_of_any_size(kernel, n, tape_bytes, monkeypatch):
    monkeypatch.setattr(backward, "MOST_TAPE_BYTES", tape_bytes)
    check(launching(kernel, grid=(3,), extra=[n]), recurrence(n), randn(8, 24), randn(24))


def test_programs_of_three_axes_take_turns_at_the_tape(monkeypatch):
    @tw.jit
    def kernel(out, x):
        place = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0)
        at = place + tl.program_id(0)
        value = tl.load(x + at)
        for _ in range(tl.program_id(1) + 1):
            value = tl.sin(value)
        tl.store(out + at, value)

    def reference(x):
        return torch.stack([x[:, 0].sin(), x[:, 1].sin().sin(), x[:, 2].sin().sin().sin()], 1)

    monkeypatch.setattr(backward, "MOST_TAPE_BYTES", 80)
    check(launching(kernel, grid=(4, 3, 2)), reference, randn(2, 3, 4))


def test_a_loop_that_ends_on_a_float():
    @tw.jit
    def kernel(out, x):
        target = tl.load(x + tl.program_id(0))
        root = target
        while tl.abs(root * root - target) > 1e-13:
            root = 0.5 * (root + target / root)
        tl.store(out + tl.program_id(0), root)

    check(launching(kernel, grid=(5,)), torch.sqrt, 2 + randn(5, dtype=torch.float64).abs())


def test_branches_and_an_early_return():
    @tw.jit
    def kernel(out, x, y):
        at = tl.program_id(0)
        if at == 3:
            return
        value = tl.load(x + at)
        source = x if at % 2 else y
        if value > 0:
            value = tl.sqrt(value) * tl.load(source + at)
        tl.store(out + at, value)

    def reference(x, y):
        at = torch.arange(16, device=DEVICE)
        taken = x.abs().sqrt() * torch.where(at % 2 == 1, x, y)
        return torch.where(x > 0, taken, x) * (at != 3)

    check(launching(kernel, grid=(16,)), reference, randn(16), randn(16))


def test_a_pointer_that_moves_in_a_loop_with_a_return():
    @tw.jit
    def kernel(out, x):
        for at in range(16):
            if at == 12:
                return
            tl.store(out + at, tl.exp(tl.load(x)))
            x += 1

    def reference(x):
        return x.exp() * (torch.arange(16, device=DEVICE) < 12)

    check(launching(kernel, grid=(1,)), reference, randn(16))


def test_a_loop_that_may_start_far_below_zero_is_counted_in_64_bits(monkeypatch):
    @tw.jit
    def kernel(out, x, bounds):
        value = tl.load(x)
        for at in range(tl.load(bounds), tl.load(bounds + 1)):
            value = value * tl.load(x + 3 + at)
        tl.store(out, value)

    made = mock.Mock(wraps=derived.Program)
    monkeypatch.setattr(derived, "Program", made)
    x, out = randn(8), randn(1)
    bounds = torch.tensor([-2, 3], dtype=torch.int32, device=DEVICE)
    backward = tw.torch.backward(lambda: kernel[(1,)](out, x, bounds), inputs=[x], outputs=[out])
    leaf = x.clone().requires_grad_()
    expected = torch.autograd.grad(leaf[:6].prod(), leaf)
    torch.testing.assert_close(tuple(backward(torch.ones_like(out))), expected)
    # The simulator would take minutes over the 2^31 iterations that need this.
    indices = re.findall(r'"scf.for".*\n *\^bb0\(%\w+: (\w+)', made.call_args.args[1])
    assert set(indices) == {"i64"}


def explained(kernel, capsys, n):
    out, x, w = randn(3, n, 24).unbind()
    out = out.clone()
    tw.torch.backward(lambda: kernel[(3,)](out, x, w, n), inputs=[x, w], outputs=[out]).explain()
    return capsys.readouterr().out


def test_only_a_loop_that_does_more_than_accumulate_has_a_tape(capsys):
    @tw.jit
    def accumulating(out, x, w, n):
        at = tl.program_id(0) * 8 + tl.arange(0, 8)
        total, x = tl.zeros((8,), tl.float32), x + at
        for _ in range(n):
            total += tl.exp(tl.load(x)) * tl.load(w + at)
            x += 24
        tl.store(out + at, total * total)

    assert "tape: none" in explained(accumulating, capsys, 5)
    assert "tape: 480 bytes, for 5 iterations of 3 programs" in explained(with_for, capsys, 5)
