"""`triton.tools.mxfp`: the microscaling formats E2M1 and E8M0 in PyTorch, one code to a byte."""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch

_E2M1_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_E2M1_SIGN = 8
_E8M0_BIAS, _E8M0_NAN = 127, 255


class _Codes:
    """Holds in `data` the codes of the floats `data`, or else a `size` for `random` to fill."""

    def __init__(self, data: Any = None, size: Any = None, device: Any = None) -> None:
        if data is not None:
            if not isinstance(data, torch.Tensor):
                raise TypeError(f"data must be a tensor of PyTorch, found {type(data).__name__}")
            self.data = self._from_float(data)
            size, device = tuple(data.shape), data.device
        elif size is None:
            raise ValueError(f"{type(self).__name__} needs data or a size")
        self.size, self.device = size if isinstance(size, tuple) else (size,), device

    def _from_float(self, values: Any) -> Any:
        raise NotImplementedError

    def _draw(self, low: int, high: int) -> Any:
        self.data = torch.randint(low, high + 1, self.size, dtype=torch.uint8, device=self.device)
        return self


class MXFP4Tensor(_Codes):
    """Elements in E2M1. A float becomes the nearest, the even one of two, and at most 6."""

    def _from_float(self, values: Any) -> Any:
        magnitudes = torch.tensor(_E2M1_MAGNITUDES, dtype=torch.float64, device=values.device)
        halfway = (magnitudes[:-1] + magnitudes[1:]) / 2
        size = values.double().abs().nan_to_num(nan=math.inf).contiguous()
        down, up = (torch.bucketize(size, halfway, right=right) for right in (False, True))
        return (torch.where(down % 2 == 0, down, up) + _E2M1_SIGN * values.signbit()).byte()

    def random(self) -> MXFP4Tensor:
        return self._draw(0, 2 * _E2M1_SIGN - 1)

    def to(self, dtype: Any) -> Any:
        table = [*_E2M1_MAGNITUDES, *(-each for each in _E2M1_MAGNITUDES)]
        return torch.tensor(table, device=self.data.device)[self.data.long() & 15].to(dtype)

    def to_packed_tensor(self, dim: int) -> Any:
        """Two neighbours along `dim` in each byte, the first in the low half."""
        codes = self.data.movedim(dim, -1)
        codes = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
        return (codes[..., ::2] | codes[..., 1::2] << 4).movedim(-1, dim).contiguous()

    def unpack_packed_tensor(
        self, packed_tensor: Any, dim: int, original_shape: Sequence[int]
    ) -> Any:
        pairs = packed_tensor.movedim(dim, -1)
        codes = torch.stack((pairs & 15, pairs >> 4 & 15), -1).flatten(-2)
        return codes[..., : original_shape[dim]].movedim(-1, dim).contiguous().byte()


def fp8e8m0_to_float32(scale: Any) -> Any:
    powers = [math.ldexp(1, code - _E8M0_BIAS) for code in range(_E8M0_NAN)]
    table = torch.tensor([*powers, math.nan], dtype=torch.float32, device=scale.device)
    return table[scale.view(torch.uint8).long()]


class MXScaleTensor(_Codes):
    """Scales in E8M0. A float is rounded down to a power of two, or is NaN if it has none."""

    def _from_float(self, values: Any) -> Any:
        codes = (values.double().frexp().exponent - 1 + _E8M0_BIAS).clamp(0, _E8M0_NAN - 1)
        return torch.where(values.isfinite() & (values > 0), codes, _E8M0_NAN).byte()

    def random(self, low: float | None = None, high: float | None = None) -> MXScaleTensor:
        def code(bound: float | None, otherwise: int) -> int:
            unclamped = otherwise if bound is None else int(math.log2(bound)) + _E8M0_BIAS
            return min(max(unclamped, 0), _E8M0_NAN - 1)

        first, last = code(low, 0), code(high, _E8M0_NAN)
        if first > last:
            raise ValueError(f"low must not be above high, found {low} and {high}")
        return self._draw(first, last)

    def to(self, dtype: Any) -> Any:
        return fp8e8m0_to_float32(self.data).to(dtype)
