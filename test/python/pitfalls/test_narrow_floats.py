"""Rounding to floats of 8 and 16 bits, and widening from them."""

import pytest
import torch
from exact import blank, check
from subject import DEVICE, tl, tw


@tw.jit
def convert(x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.load(x + i).to(out.dtype.element_ty))


@pytest.mark.parametrize(
    "dtype", [torch.half, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2], ids=str
)
def test_narrowing_rounds_once_to_nearest_even(dtype):
    """float32 values on, just below and just above each tie, subnormals included."""
    bits = torch.int8 if dtype.itemsize == 1 else torch.int16
    largest = torch.tensor(torch.finfo(dtype).max).to(dtype).view(bits).item()
    codes = torch.linspace(0, largest - 1, 128).round().to(bits)
    lower, upper = codes.view(dtype).float(), (codes + 1).view(dtype).float()
    ties = lower + (upper - lower) / 2
    x = torch.cat([ties, -ties, ties.nextafter(lower), ties.nextafter(upper)])
    out = torch.zeros(512, dtype=bits, device=DEVICE).view(dtype)
    convert[(1,)](x.to(DEVICE), out, 512)
    check(out, x.to(dtype))


@pytest.mark.parametrize("wide", [torch.half, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_every_finite_fp8_value_widens_exactly(dtype, wide):
    """All finite fp8 bit patterns, subnormals included."""
    codes = torch.arange(256).to(torch.uint8)
    x = (codes * codes.view(dtype).float().isfinite()).view(dtype)
    out = blank(256, dtype=wide)
    convert[(1,)](x.to(DEVICE), out, 256)
    check(out, x)
