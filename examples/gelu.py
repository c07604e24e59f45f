"""GeLU: fusing a formula into one pass over memory, and reading the PTX that comes out."""

import torch
import torch.nn.functional as F
from common import DEVICE, ON_GPU, check, compare_speed

import tilewright as tw
import tilewright.language as tl

BLOCK_SIZE = 1024


@tw.jit
def gelu_kernel(out, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    v = tl.load(x + at, mask=inside).to(tl.float32)
    u = 0.7978845608 * (v + 0.044715 * v * v * v)
    # (1 + tanh(u)) / 2 is sigmoid(2u). Spelt with (e - 1) / (e + 1), it is NaN once e overflows.
    tl.store(out + at, v * tl.sigmoid(2 * u), mask=inside)


def gelu(x):
    x = x.contiguous()
    out, n = torch.empty_like(x), x.numel()
    gelu_kernel[(tw.cdiv(n, BLOCK_SIZE),)](out, x, n, BLOCK=BLOCK_SIZE)
    return out


def reference(x):
    return F.gelu(x, approximate="tanh")


def show_ptx(x):
    """A launch returns the compiled kernel, and so does `warmup`, which runs nothing."""
    compiled = gelu_kernel.warmup(x, x, x.numel(), BLOCK=BLOCK_SIZE, grid=(1,))
    print("stages in .asm:", ", ".join(compiled.asm))
    # The source has no threads. The compiler gave each one eight elements, as two runs of four
    # that are 128 bits wide, and neighbouring threads neighbouring runs.
    print("128-bit accesses in the PTX:")
    for line in compiled.asm["ptx"].splitlines():
        if ".global" in line and ".v4." in line:
            print("   ", " ".join(line.split()))


def main():
    x = torch.randn(100, 333, device=DEVICE).T
    check("gelu", gelu(x), reference(x))
    x = torch.linspace(-1000, 1000, 4096, device=DEVICE)
    check("gelu of large values", gelu(x), reference(x))
    show_ptx(x)
    if ON_GPU:
        x = torch.randn(2**26, device=DEVICE)
        compare_speed(
            "gelu, 2^26 float32", lambda: gelu(x), lambda: reference(x), moved=2 * x.nbytes
        )


if __name__ == "__main__":
    main()
