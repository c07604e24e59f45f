"""Vector addition: programs, blocks and masks.

A launch starts one *program* for each point of a grid. Each program here adds one *block* of
elements, and a *mask* keeps the last one inside the arrays.
"""

import torch
from common import DEVICE, ON_GPU, check, compare_speed

import tilewright as tw
import tilewright.language as tl


@tw.jit
def add_kernel(out, x, y, n, BLOCK: tl.constexpr):
    # A tensor arrives as a pointer to its first element. A constexpr is known while compiling.
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    total = tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside)
    tl.store(out + at, total, mask=inside)


def add(x, y):
    # The kernel knows no strides, so any other arrangement is copied first.
    x, y = (operand.contiguous() for operand in torch.broadcast_tensors(x, y))
    out = torch.empty_like(x, dtype=torch.result_type(x, y))
    n = out.numel()
    add_kernel[(tw.cdiv(n, 1024),)](out, x, y, n, BLOCK=1024)
    return out


def main():
    x, y = torch.randn(2, 98_431, device=DEVICE)
    check("add", add(x, y), x + y)
    x, y = torch.randn(30, 50, device=DEVICE).T, torch.randn(30, device=DEVICE)
    check("add, transposed and broadcast", add(x, y), x + y)
    if ON_GPU:
        x, y = torch.randn(2, 2**26, device=DEVICE)
        compare_speed("add, 2^26 float32", lambda: add(x, y), lambda: x + y, moved=3 * x.nbytes)


if __name__ == "__main__":
    main()
