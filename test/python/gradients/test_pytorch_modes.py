"""Derived gradients under PyTorch's modes and transformations, and for every kind of schema."""

from typing import List, Optional, Tuple

import pytest
import torch
from checking import check, operator, randn, times
from harness import DEVICE
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import tilewright as tw


@tw.torch.op("modes::product")
def product(x: Tensor, y: Tensor) -> Tensor:
    return times(x.contiguous(), y.contiguous())


@tw.torch.op("modes::several")
def several(
    xs: List[Optional[Tensor]],
    others: List[Tensor],
    sizes: List[int],
    bias: Optional[Tensor] = None,
    dtype: torch.dtype = torch.float32,
    label: str = "",
) -> List[Tensor]:
    return [times(x, x).view(sizes).to(dtype) for x in xs if x is not None]


@tw.torch.op("modes::with_a_count")
def with_a_count(x: Tensor, y: Tensor) -> Tuple[Tensor, int, Tensor]:
    return times(x, y), len(x), times(x, x)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_lists_and_optionals(backend):
    def model(x, y, z):
        first, _, third = several([x, y, z], [], [2, 4])
        return first * third

    model = torch.compile(model, fullgraph=True, backend=backend) if backend else model
    check(model, lambda x, y, z: (x * z).view(2, 4) ** 2, randn(8), randn(8), randn(8))


def test_an_output_that_is_unused_or_no_tensor():
    check(lambda x, y: with_a_count(x, y)[2], lambda x, y: x * x, randn(8), randn(8))


def test_an_unused_output_leaks_no_nan():
    @tw.torch.op("modes::with_a_root")
    def with_a_root(x: Tensor) -> Tuple[Tensor, Tensor]:
        out = times(x, x)
        return out, (-out).sqrt()

    check(lambda x: with_a_root(x)[0], torch.square, randn(8))


@pytest.mark.parametrize(
    "after", [lambda y: y.sum(0), lambda y: y.T.contiguous(), lambda y: y[1:, ::2], torch.sgn]
)
def test_a_seed_with_any_strides(after):
    check(lambda x, y: after(product(x, y)), lambda x, y: after(x * y), randn(4, 6), randn(6))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(use_reentrant):
    x, y = randn(8).requires_grad_(), randn(8).requires_grad_()
    out = checkpoint(lambda x: product(product(x, y).sin(), x), x, use_reentrant=use_reentrant)
    out.sum().backward()
    expected = torch.autograd.grad(((x * y).sin() * x).sum(), [x, y])
    torch.testing.assert_close((x.grad, y.grad), expected)


def test_saved_tensors_may_be_moved():
    def function(x, y):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            return product(x, y)

    check(function, torch.mul, randn(8), randn(8))


def test_an_input_that_changed_since_the_forward():
    x, y = randn(8).requires_grad_(), randn(8)
    out = product(x, y)
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_backward_in_inference_mode():
    x = randn(8).requires_grad_()
    total = product(x, x).sum()
    with torch.inference_mode():
        total.backward()
    torch.testing.assert_close(x.grad, 2 * x)


@pytest.mark.parametrize("forward_is_cast", [False, True])
def test_the_function_runs_again_under_the_forwards_autocast(forward_is_cast):
    seen = []

    def function(x, w):
        hidden = x.bfloat16() @ w if forward_is_cast else x @ w
        seen.append(hidden.dtype)
        return times(hidden, hidden)

    x, w = randn(4, 4).requires_grad_(), randn(4, 4).requires_grad_()
    with torch.autocast(DEVICE, torch.bfloat16, forward_is_cast):
        expected = torch.autograd.grad((x @ w).square().sum(), [x, w])
        total = operator(function)(x, w).sum()
    with torch.autocast(DEVICE, torch.bfloat16, not forward_is_cast):
        torch.testing.assert_close(
            torch.autograd.grad(total, [x, w]), expected, atol=0.1, rtol=0.02
        )
    assert len(set(seen)) == 1


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_dynamic_shapes(backend):
    def model(x, y):
        return product(x.T.sin(), y).cos().T

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    for rows, columns in ((3, 5), (7, 4)):
        check(
            compiled, lambda x, y: (x.sin() * y[:, None]).cos(), randn(rows, columns), randn(rows)
        )


def test_an_exported_model():
    class Model(torch.nn.Module):
        def forward(self, x, y):
            return product(x, y)

    exported = torch.export.export(Model(), (randn(8), randn(8))).module()
    check(exported, torch.mul, randn(8), randn(8))


@pytest.mark.parametrize("through_the_seed", [False, True])
def test_a_second_derivative_raises(through_the_seed):
    x, w = randn(8).requires_grad_(), randn(8).requires_grad_(through_the_seed)
    (first,) = torch.autograd.grad(product(x, x), x, w, create_graph=True)
    torch.testing.assert_close(first, 2 * x * w)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        torch.autograd.grad((first + x + w).sum(), w if through_the_seed else x)


def test_a_forward_mode_derivative_raises():
    x = randn(4)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: product(x, x), (x,), (x,))
    found = torch.func.jvp(lambda y: y * product(x, x), (x,), (x,))[1]
    torch.testing.assert_close(found, x**3)


def test_a_gradient_that_pytorch_drops_brings_a_warning(recwarn):
    @tw.torch.op("modes::into")
    def into(out: Tensor, x: Tensor) -> None:
        times(x, x, out)

    x = randn(8).requires_grad_()
    into(randn(8), x.detach())
    with torch.no_grad():
        into(randn(8), x)
    assert not [each for each in recwarn if "gradient" in str(each.message)]
    with pytest.warns(UserWarning, match="writes an argument"):
        into(randn(8), x)
    with pytest.warns(UserWarning, match="a list with None"):
        several([x, None], [], [8])


def test_one_launch_with_views_of_an_input_that_is_a_view():
    x, out, seed = randn(2, 8)[1], randn(7), randn(7)
    backward = tw.torch.backward(lambda: times(x[1:], x, out), inputs=[x], outputs=[out])
    leaf = x.clone().requires_grad_()
    torch.testing.assert_close(backward(seed), torch.autograd.grad(leaf[1:] * leaf[:7], leaf, seed))
