"""Derived gradients as PyTorch sees them."""

import gc
import weakref
from typing import Optional, Tuple

import pytest
import torch
from checking import check, gradients, multiply, operator, randn, times
from torch import Tensor

import tilewright as tw
import tilewright.language as tl
from tilewright.runtime import simulator


@tw.torch.op("derived::mixed")
def mixed(
    x: Tensor, y: Optional[Tensor], power: int, *, shift: float = 0.0
) -> Tuple[Tensor, Tensor]:
    x = x.contiguous()
    product = times(x, x if y is None else y) + shift
    return times(product**power, product).view(-1), x.argmax()


def reference(x, y, power=2, shift=0.5):
    return ((x * y + shift) ** (power + 1)).flatten()


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_launches_among_other_operations(backend):
    def model(x, y):
        return mixed(x.T, y, 2, shift=0.5)[0]

    model = torch.compile(model, fullgraph=True, backend=backend) if backend else model
    for rows in (5, 7, 9):
        check(model, lambda x, y: reference(x.T, y), randn(4, rows), randn(4))


def test_one_tensor_in_two_places():
    check(lambda x: mixed(x, None, 2, shift=0.5)[0], lambda x: reference(x, x), randn(40))
    check(lambda x: mixed(x, x, 2, shift=0.5)[0], lambda x: reference(x, x), randn(40))


def test_opcheck():
    args = randn(5, 4).requires_grad_(), randn(4).requires_grad_(), 2
    torch.library.opcheck(mixed.operator_for(*args), args, {"shift": 1.0})


def test_a_registered_formula_wins():
    @tw.torch.op("derived::overruled")
    def overruled(x: Tensor) -> Tensor:
        return times(x, x)

    x = randn(3)
    overruled(x)
    overruled.register_autograd(lambda ctx, gradient: 7 * gradient)
    _, seed, (found,) = gradients(overruled, [x])
    assert torch.equal(found, 7 * seed)


def test_a_tuned_kernel_counts_once():
    configs = [tw.Config({"BLOCK": size}) for size in (16, 32)]
    tuned = tw.autotune(configs, key=["n"])(multiply)
    check(operator(lambda x, y: times(x, y, kernel=tuned)), torch.mul, randn(50), randn(50))


def test_no_elements():
    function = operator(times)
    check(function, torch.mul, randn(0, 4), randn(4))
    check(lambda x, y: function(x[2:2], y), lambda x, y: x[2:2] * y, randn(3, 4), randn(4))


def test_the_last_launch_is_made_again_only_the_first_time(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    result = operator(lambda x: times(times(x, x), x).view(2, 2))(randn(4).requires_grad_())
    names, simulate = [], simulator.simulate
    monkeypatch.setattr(
        simulator, "simulate", lambda each: (names.append(each.compiled.name), simulate(each))
    )
    for repeated in (2, 1):
        names.clear()
        result.sum().backward(retain_graph=True)
        assert names == repeated * ["multiply"] + 2 * ["multiply_backward"]


def test_the_backward_keeps_no_tensor():
    made = []

    def function(x):
        made.append(weakref.ref(middle := times(x, x)))
        return times(middle, x)

    gc.disable()
    try:
        gradients(operator(function), [randn(4)])
        assert len(made) > 1 and made[-1]() is None
    finally:
        gc.enable()


def test_deterministic_algorithms():
    @tw.jit
    def square(out, x):
        value = tl.load(x + tl.program_id(0))
        tl.store(out + tl.program_id(0), value * value)

    def squared(x):
        square[(len(x),)](out := torch.empty_like(x), x)
        return out

    torch.use_deterministic_algorithms(True)
    try:
        check(operator(squared), torch.square, randn(8))
        with pytest.raises(RuntimeError, match="deterministic"):
            gradients(operator(times), [randn(8, 4), randn(4)])
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_backward_of_one_launch():
    x, y, out, seed = randn(8, 4), randn(4), randn(8, 4), randn(8, 4)
    before = out.clone()
    backward = tw.torch.backward(lambda: times(x, y, out), inputs=[y, x], outputs=[out])
    torch.testing.assert_close(backward(seed), ((seed * x).sum(0), seed * y))
    assert torch.equal(out, before)
    with pytest.raises(ValueError, match="shapes"):
        backward(seed[0])
    with pytest.raises(ValueError, match=r"inputs\[0\] is not a tensor that the launch only reads"):
        tw.torch.backward(lambda: times(x, y, out), inputs=[seed], outputs=[out])
