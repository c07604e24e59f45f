"""What this folder's tests share. They are valid programs that GPU compilers tend to get wrong.

Most inputs are small whole numbers, so that results are exact in any order of summation.
"""

import torch
from subject import DEVICE, tl, tw

UNWRITTEN = -77


def whole(*shape, low=-3, high=4, dtype=torch.float32):
    return torch.randint(low, high, shape).to(dtype).to(DEVICE)


def given(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def blank(*shape, dtype=torch.float32):
    return torch.full(shape, UNWRITTEN, dtype=dtype, device=DEVICE)


def f64(tensor):
    return tensor.cpu().double()


def check(got, want, tol=0.0):
    torch.testing.assert_close(f64(got), f64(want), rtol=tol, atol=tol, equal_nan=True)


@tw.jit
def tile(ROWS: tl.constexpr, COLS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]


@tw.jit
def increment(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)
