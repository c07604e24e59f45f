"""Layer norm, forward and backward: two kernels behind one `torch.autograd.Function`."""

import torch
import torch.nn.functional as F
from common import DEVICE, ON_GPU, check, compare_speed

import tilewright as tw
import tilewright.language as tl

# Programs of the backward kernel: a few for each multiprocessor, and few sums left to add up.
BACKWARD_PROGRAMS = 512 if ON_GPU else 4


@tw.jit
def forward_kernel(out, means, scales, x, weight, bias, cols, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    inside = col < cols
    v = tl.load(x + row * cols + col, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(v) / cols
    centred = tl.where(inside, v - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / cols + eps)
    y = centred * scale * tl.load(weight + col, mask=inside) + tl.load(bias + col, mask=inside)
    tl.store(out + row * cols + col, y, mask=inside)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)


@tw.jit
def backward_kernel(dx, dweights, dbiases, dy, x, weight, means, scales, rows, cols,
                    BLOCK: tl.constexpr):  # fmt: skip
    """Each program takes many rows, and leaves its own sums for the weight and the bias."""
    program = tl.program_id(0)
    col = tl.arange(0, BLOCK)
    inside = col < cols
    w = tl.load(weight + col, mask=inside, other=0.0).to(tl.float32)
    dweight = tl.zeros((BLOCK,), tl.float32)
    dbias = tl.zeros((BLOCK,), tl.float32)
    for row in range(program, rows, tl.num_programs(0)):
        at = row * cols + col
        g = tl.load(dy + at, mask=inside, other=0.0).to(tl.float32)
        v = tl.load(x + at, mask=inside, other=0.0).to(tl.float32)
        scale = tl.load(scales + row)
        normed = (v - tl.load(means + row)) * scale
        dnormed = g * w
        correction = (tl.sum(dnormed) + normed * tl.sum(dnormed * normed)) / cols
        tl.store(dx + at, (dnormed - correction) * scale, mask=inside)
        dweight += g * normed
        dbias += g
    tl.store(dweights + program * cols + col, dweight, mask=inside)
    tl.store(dbiases + program * cols + col, dbias, mask=inside)


def launch_options(cols):
    block = tw.next_power_of_2(cols)
    return {"BLOCK": block, "num_warps": min(max(block // 512, 1), 16)}


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias, eps):
        x, weight, bias = x.contiguous(), weight.contiguous(), bias.contiguous()
        cols = x.shape[-1]
        rows = x.numel() // cols
        out = torch.empty_like(x)
        means, scales = x.new_empty(2, rows, dtype=torch.float32)
        options = launch_options(cols)
        forward_kernel[(rows,)](out, means, scales, x, weight, bias, cols, eps, **options)
        context.save_for_backward(x, weight, means, scales)
        return out

    @staticmethod
    def backward(context, dy):
        x, weight, means, scales = context.saved_tensors
        rows, cols = means.numel(), x.shape[-1]
        programs = min(rows, BACKWARD_PROGRAMS)
        dx, sums = torch.empty_like(x), means.new_empty(2, programs, cols)
        backward_kernel[(programs,)](
            dx, *sums, dy.contiguous(), x, weight, means, scales, rows, cols, **launch_options(cols)
        )
        dweight, dbias = sums.sum(1).to(weight.dtype)
        return dx, dweight, dbias, None


def layer_norm(x, weight, bias, eps=1e-5):
    """Normalise along the last axis."""
    if not weight.shape == bias.shape == x.shape[-1:]:
        raise ValueError(f"the weight and the bias must have shape ({x.shape[-1]},)")
    return LayerNorm.apply(x, weight, bias, eps)


def reference(x, weight, bias):
    return F.layer_norm(x, weight.shape, weight, bias)


def make_inputs(rows, cols, dtype):
    shapes = (rows, cols), (cols,), (cols,)
    return [torch.randn(shape, device=DEVICE, dtype=dtype, requires_grad=True) for shape in shapes]


def main():
    inputs = make_inputs(19, 777, torch.float32)
    ours, theirs = layer_norm(*inputs), reference(*inputs)
    check("layer norm", ours, theirs)
    dy = torch.randn_like(ours)
    gradients = (torch.autograd.grad(y, inputs, dy) for y in (ours, theirs))
    for name, result, expected in zip(("x", "weight", "bias"), *gradients):
        check(f"layer norm, gradient of {name}", result, expected, 1e-4)

    if ON_GPU:
        inputs = make_inputs(32768, 4096, torch.bfloat16)
        ours, theirs = layer_norm(*inputs), reference(*inputs)
        dy = torch.randn_like(ours)
        compare_speed(
            "layer norm, 32768 x 4096 bfloat16",
            lambda: layer_norm(*inputs),
            lambda: reference(*inputs),
            moved=2 * dy.nbytes,
        )
        compare_speed(
            "its backward",
            lambda: torch.autograd.grad(ours, inputs, dy, retain_graph=True),
            lambda: torch.autograd.grad(theirs, inputs, dy, retain_graph=True),
            moved=3 * dy.nbytes,
        )


if __name__ == "__main__":
    main()
