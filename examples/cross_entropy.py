"""Cross-entropy, forward and backward: streaming rows that are as long as a vocabulary.

The probabilities are never stored. The forward pass keeps one number for each row, the logarithm
of the sum of its exponentials, from which the backward pass makes them again.
"""

import torch
import torch.nn.functional as F
from common import DEVICE, ON_GPU, check, compare_speed

import tilewright as tw
import tilewright.language as tl

BLOCK_SIZE = 4096


@tw.jit
def forward_kernel(losses, log_totals, logits, labels, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    logits += row * cols
    # Finite, so that a first block of nothing but -inf gives 0 and not NaN.
    top = -3.4028234e38
    total = 0.0
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        v = tl.load(logits + col, mask=col < cols, other=-float("inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(v))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(v - new_top))
        top = new_top
    log_total = top + tl.log(total)
    label = tl.load(labels + row)
    picked = tl.load(logits + label, mask=(label >= 0) & (label < cols), other=float("nan"))
    tl.store(losses + row, tl.where(label < 0, 0.0, log_total - picked.to(tl.float32)))
    tl.store(log_totals + row, log_total)


@tw.jit
def backward_kernel(dlogits, dlosses, log_totals, logits, labels, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = row * cols + col
    v = tl.load(logits + at, mask=col < cols).to(tl.float32)
    label = tl.load(labels + row)
    slope = tl.exp(v - tl.load(log_totals + row)) - tl.where(col == label, 1.0, 0.0)
    scale = tl.where(label < 0, 0.0, tl.load(dlosses + row))
    tl.store(dlogits + at, slope * scale, mask=col < cols)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context, logits, labels):
        logits, labels = logits.contiguous(), labels.contiguous()
        rows, cols = logits.shape
        losses, log_totals = (logits.new_empty(rows, dtype=torch.float32) for _ in range(2))
        forward_kernel[(rows,)](losses, log_totals, logits, labels, cols, BLOCK=BLOCK_SIZE)
        context.save_for_backward(log_totals, logits, labels)
        return losses

    @staticmethod
    def backward(context, dlosses):
        log_totals, logits, labels = context.saved_tensors
        rows, cols = logits.shape
        dlogits = torch.empty_like(logits)
        backward_kernel[rows, tw.cdiv(cols, BLOCK_SIZE)](
            dlogits, dlosses.contiguous(), log_totals, logits, labels, cols, BLOCK=BLOCK_SIZE
        )
        return dlogits, None


def cross_entropy(logits, labels):
    """The float32 loss of each row: 0 for a negative label, NaN for one that is too large."""
    if labels.shape != logits.shape[:1]:
        raise ValueError(f"expected {logits.shape[0]} labels, found shape {tuple(labels.shape)}")
    return CrossEntropy.apply(logits, labels)


def reference(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


def main():
    logits = (10 * torch.randn(5, 10_007, device=DEVICE)).requires_grad_()
    labels = torch.tensor([0, 10_006, -100, 4096, 77], device=DEVICE)
    ours, theirs = cross_entropy(logits, labels), reference(logits, labels)
    check("cross-entropy", ours, theirs)
    gradients = (torch.autograd.grad(losses.mean(), logits)[0] for losses in (ours, theirs))
    check("cross-entropy, gradient", *gradients)

    if ON_GPU:
        logits = torch.randn(4096, 50_257, device=DEVICE, dtype=torch.bfloat16)
        labels = torch.randint(50_257, (4096,), device=DEVICE)
        compare_speed(
            "cross-entropy, 4096 x 50257 bfloat16",
            lambda: cross_entropy(logits, labels),
            lambda: reference(logits, labels),
            moved=logits.nbytes,
        )


if __name__ == "__main__":
    main()
