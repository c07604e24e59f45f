"""What float arithmetic may give.

The compiler may fuse, reorder a reduction and approximate, so the twin keeps with each float a
bound on its distance from the kernel's. The generator prefers numbers with few bits, for which
every order gives the same result: there the bound stays zero and the comparison is exact. An
infinity or a NaN is always exact.
"""

from __future__ import annotations

from typing import Callable

import numpy as np

from fuzz.dtypes import DType
from fuzz.twin.holding import held, is_holding, is_repeating


class Undefined(Exception):
    """The kernel has no single right answer, or the twin cannot tell it."""


def require(condition: object, otherwise: str) -> None:
    if condition is not True and not np.asarray(condition).all():
        raise Undefined(otherwise)


def finite_part(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0.0)


def spacing(values: np.ndarray, dtype: DType) -> np.ndarray:
    """The distance between neighbouring numbers of the type, near each value."""
    exponents = np.where(values == 0, dtype.least_exponent, np.frexp(values)[1] - 1)
    return np.ldexp(1.0, np.maximum(exponents, dtype.least_exponent) + 1 - dtype.precision)


def rounded_by(function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    if is_repeating():
        return values + held(0.0)
    rounded = function(values)
    if is_holding():
        held(finite_part(rounded - values))
    return rounded


def nearest(values: np.ndarray, dtype: DType) -> np.ndarray:
    def to_nearest(values: np.ndarray) -> np.ndarray:
        step = spacing(values, dtype)
        return np.rint(values / step) * step

    return rounded_by(to_nearest, values)


def settle(values: np.ndarray, error: np.ndarray, dtype: DType) -> tuple[np.ndarray, np.ndarray]:
    """The value and bound of a result that the kernel may or may not have rounded yet."""
    rounded = nearest(values, dtype)
    if is_repeating():
        return rounded, np.zeros(())
    is_finite = np.isfinite(values)
    error = np.where(is_finite, error, 0.0)
    reach = np.abs(finite_part(values)) + error
    require(reach <= dtype.largest, "a float overflows")
    inexact = is_finite & (rounded != values) | (error > 0)
    if not inexact.any():
        return rounded, error
    return rounded, np.where(inexact, error + spacing(reach, dtype), 0.0)


def grain(*arrays: np.ndarray, most: float = 1.0) -> float:
    """The largest power of two that divides every value, or `most` if that is less."""
    least = most
    for values in arrays:
        fractions, exponents = np.frexp(finite_part(values))
        bits = np.ldexp(fractions, 53).astype(np.int64)
        lowest = np.ldexp((bits & -bits).astype(np.float64), exponents - 53)
        least = float(np.min(lowest, where=bits != 0, initial=least))
    return least


def summation_error(mass: np.ndarray, unit: float, terms: int, precision: int) -> np.ndarray:
    """A bound for any order of adding multiples of `unit` whose magnitudes add up to `mass`."""
    return np.where(mass <= unit * 2**precision, 0.0, mass * np.expm1(terms * 2.0**-precision))
