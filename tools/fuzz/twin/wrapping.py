"""Where an integer that has wrapped may go.

Integers wrap, but the compiler may assume that the sums and products that lead straight to an
address do not. For a huge tensor it also gives 64 bits to those behind masks, bounds and clamps.
So each block says how near it is to a wrap, and the twin refuses the kernels that could tell.
"""

from __future__ import annotations

import enum
from contextvars import ContextVar
from typing import Callable

import numpy as np

from fuzz.twin.holding import is_holding
from fuzz.twin.rounding import require

has_huge_tensor = ContextVar("has_huge_tensor", default=False)


class Wrap(enum.IntEnum):
    NONE = 0
    # A comparison, a division or a clamp has read a number that wrapped.
    READ = 1
    # Only sums, products and choices lie between a wrap and here.
    CHAIN = 2


def wrap_of(function: Callable, a: np.ndarray, b: np.ndarray) -> Wrap:
    """Compiled code keeps no signedness, so unsigned operands are read as signed too."""
    if a.itemsize < 4 or is_holding():
        return Wrap.NONE
    exact = function(*(x.astype(f"i{a.itemsize}").astype(np.float64) for x in (a, b)))
    limit = 2.0 ** (8 * a.itemsize - 1)
    return Wrap.NONE if -limit <= exact.min() and exact.max() < limit else Wrap.CHAIN


def steer_by(wrap: Wrap) -> None:
    """For a mask, a condition or a loop's bound."""
    if wrap:
        require(not has_huge_tensor.get(), "64-bit offsets would not wrap here")


def address_by(wrap: Wrap) -> None:
    require(wrap < Wrap.CHAIN, "an offset wraps")
    steer_by(wrap)
