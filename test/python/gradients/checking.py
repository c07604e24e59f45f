"""Holds a derived gradient against PyTorch's of the same function, in float64."""

import contextlib
import io
import itertools
from typing import List

import torch
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl

_numbers = itertools.count()


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, device=DEVICE).to(dtype)


@tw.jit
def multiply(out, x, y, n, period, BLOCK: tl.constexpr = 16):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    factor = tl.load(y + at % period, mask=at < n)
    tl.store(out + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)


def times(x, y, out=None, kernel=multiply):
    out = torch.empty_like(x) if out is None else out
    kernel[lambda meta: (tw.cdiv(x.numel(), meta["BLOCK"]),)](out, x, y, x.numel(), y.numel())
    return out


def operator(function):
    """`function`, of any number of tensors, as an operator with no formula."""

    @tw.torch.op(f"derived::function_{next(_numbers)}")
    def wrapped(inputs: List[torch.Tensor]) -> torch.Tensor:
        return function(*inputs)

    return lambda *inputs: wrapped(list(inputs))


def launching(kernel, shape=None, grid=(1,), extra=(), **options):
    """An operator that passes a kernel an output of zeros, and then its inputs."""

    def launch(*inputs):
        out = inputs[0].new_zeros(inputs[0].shape if shape is None else shape)
        kernel[grid](out, *inputs, *extra, **options)
        return out

    return operator(launch)


def gradients(function, inputs, seed=None):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    result = function(*leaves)
    seed = torch.randn_like(result) if seed is None else seed.to(result.dtype)
    varied = [x for x in leaves if x.requires_grad]
    return result, seed, torch.autograd.grad(result, varied, seed, materialize_grads=True)


def check(function, reference, *inputs, tolerance=None):
    result, seed, found = gradients(function, inputs)
    wide = [x.double() if x.is_floating_point() else x for x in inputs]
    expected_result, _, expected = gradients(reference, wide, seed)
    tolerance = tolerance or {8: 1e-10, 4: 2e-5, 2: 1e-2}[result.element_size()]
    for ours, theirs in zip((result, *found), (expected_result, *expected)):
        scale = theirs.abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(ours.double(), theirs, rtol=0, atol=tolerance * scale)


def plan_of(launch, out, *inputs):
    """What `explain` says of the backward of `launch(out, *inputs)`."""
    varied = [x for x in inputs if x.is_floating_point()]
    backward = tw.torch.backward(lambda: launch(out, *inputs), inputs=varied, outputs=[out])
    with contextlib.redirect_stdout(io.StringIO()) as text:
        backward.explain()
    return text.getvalue()


def check_launch(launch, reference, *inputs, tolerance=None):
    """Checks `launch(out, *inputs)`, and gives its plan."""
    like = torch.zeros_like(reference(*inputs), memory_format=torch.contiguous_format)

    def function(*inputs):
        out = torch.zeros_like(like)
        launch(out, *inputs)
        return out

    check(operator(function), reference, *inputs, tolerance=tolerance)
    return plan_of(launch, like, *inputs)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, seed):
        return -seed
