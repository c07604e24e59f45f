"""What a buffer holds before the launch.

small       whole numbers up to 3
quarters    quarters up to 4, or integers up to 15
any         any integer, or a float up to 4 with all its bits
large       small numbers, scaled until adding 1 to them changes nothing
extreme     small numbers, with the ends of an integer type, or infinities, NaNs and -0, among them
stray       the same, with so few of those that most rows have none
"""

from __future__ import annotations

import zlib

import numpy as np

from fuzz.case import Buffer
from fuzz.dtypes import BOOL, BY_NAME, F32, F64, DType
from fuzz.twin.rounding import nearest

# One element in so many is extreme.
RARITY = {"extreme": 4, "stray": 300}


def extremes(dtype: DType) -> np.ndarray:
    if dtype.is_float:
        return np.array([-0.0] if dtype.is_fp8 else [np.inf, -np.inf, np.nan, -0.0, -0.0])
    limits = np.iinfo(dtype.storage)
    middle = limits.max // 2
    ends = [limits.min, limits.min + 1, middle, middle + 1, limits.max - 1, limits.max]
    return np.array(ends, dtype.storage)


def make_data(name: str, buffer: Buffer, count: int) -> np.ndarray:
    """A longer buffer starts with the same elements."""
    dtype, kind = BY_NAME[buffer.dtype], buffer.data
    if not isinstance(kind, str):
        return np.resize(np.array(kind, dtype.storage), count)
    bits = np.random.PCG64(zlib.crc32(name.encode())).random_raw(count)
    if dtype is BOOL:
        return bits % np.uint64(3) != 0
    if kind == "any" and dtype.is_integer:
        return bits.astype(dtype.storage)
    if kind == "any":
        return nearest(bits / 2.0**61 - 4, F32 if dtype is F64 else dtype)
    reach = 15 if kind == "quarters" else 3
    whole = (bits % np.uint64(2 * reach + 1)).astype(np.int64) - reach * (dtype.kind != "uint")
    values = whole.astype(dtype.storage)
    if dtype.is_float:
        scales = {"quarters": 0.25, "large": 2.0 ** (54 if dtype is F64 else dtype.precision + 1)}
        values = nearest(values * scales.get(kind, 1), dtype)
    if kind in RARITY:
        choices, lots = extremes(dtype), (bits >> np.uint64(32)).astype(np.int64)
        is_extreme = lots // len(choices) % RARITY[kind] == 0
        values = np.where(is_extreme, choices[lots % len(choices)], values)
    return values
