"""The language's element types, described apart from the compiler's own account of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DType:
    # As in `tl.NAME`.
    name: str
    # "bool", "int", "uint" or "float".
    kind: str
    bits: int
    # For floats: significant bits, the exponent of the least normal number, the largest number.
    precision: int = 0
    least_exponent: int = 0
    largest: float = 0

    def __str__(self) -> str:
        return f"tl.{self.name}"

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_fp8(self) -> bool:
        return self.is_float and self.bits == 8

    @property
    def size(self) -> int:
        return max(self.bits // 8, 1)

    @property
    def storage(self) -> np.dtype:
        """How the twin holds it."""
        return np.dtype({"bool": "bool", "float": "float64"}.get(self.kind, self.name))

    @property
    def sum_type(self) -> DType:
        if self.is_float or self.bits >= 32:
            return self
        return I32 if self.kind == "int" else U32

    @property
    def extremum_type(self) -> DType:
        if self.bits >= 32:
            return self
        return F32 if self.is_float else I32


BOOL = DType("int1", "bool", 1)
I8, I16, I32, I64 = (DType(f"int{bits}", "int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (DType(f"uint{bits}", "uint", bits) for bits in (8, 16, 32, 64))
E4M3 = DType("float8e4nv", "float", 8, 4, -6, 448)
E5M2 = DType("float8e5", "float", 8, 3, -14, 57344)
F16 = DType("float16", "float", 16, 11, -14, 65504)
BF16 = DType("bfloat16", "float", 16, 8, -126, 3e38)
F32 = DType("float32", "float", 32, 24, -126, 3e38)
# The twin computes in float64, so it can vouch for fewer bits than the type has.
F64 = DType("float64", "float", 64, 44, -900, 1e150)

INTEGERS = (I8, I16, I32, I64, U8, U16, U32, U64)
FLOATS = (F16, BF16, F32, F64)
BY_NAME = {dtype.name: dtype for dtype in (BOOL, *INTEGERS, *FLOATS, E4M3, E5M2)}
