"""Sums and dots, whose terms the compiler may add in any order.

It may also regroup them with what is added to their result, in two cases only: `Product` and
`Total`. Any other addition happens where the kernel says.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any, Callable

import numpy as np

from fuzz.dtypes import F32, F64, I8, I32, DType
from fuzz.twin.block import Block, Operand, product_error
from fuzz.twin.holding import is_holding, is_repeating
from fuzz.twin.rounding import finite_part, grain, require, summation_error

# Hopper keeps about 14 bits of a sum of products of 8-bit floats, and cuts off the rest.
NARROW_PRECISION = 12


def add_up(x: Block, total: Callable[[np.ndarray], Any], terms: int) -> Block:
    if not x.dtype.is_float:
        return Block(total(x.values).astype(x.dtype.storage), x.dtype)
    mass = total(np.abs(finite_part(x.values)) + x.error)
    require(mass <= x.dtype.largest, "a sum may overflow")
    unit = 0.0 if x.error.any() else grain(x.values, most=x.dtype.largest)
    error = total(x.error) + summation_error(mass, unit, terms, x.dtype.precision)
    result = Block.rounded(total(x.values), error, x.dtype)
    has_both_signs = (x.values < 0).any() and (x.values > 0).any()
    return result if has_both_signs or is_holding() else Total(result, unit, terms)


class Total(Block):
    """A sum of terms of one sign, all multiples of `unit`.

    Nothing cancels in it, so each thread may keep its own part while a loop adds to it.
    """

    def __init__(self, whole: Block, unit: float, terms: int) -> None:
        super().__init__(whole.values, whole.dtype, whole.error)
        self.unit, self.terms = unit, terms

    def _regrouped(self, whole: Block, unit: float, terms: int) -> Total:
        mass = np.abs(finite_part(whole.values)) + whole.error
        error = whole.error + summation_error(mass, unit, terms, self.dtype.precision)
        return Total(Block(whole.values, self.dtype, error), unit, terms)

    def __add__(self, other: Operand) -> Block:
        if isinstance(other, Product):
            return other + self
        whole, term = super().__add__(other), Block.of(other, self.dtype)
        if (self.values * term.values < 0).any():
            return whole
        if isinstance(term, Total):
            return self._regrouped(whole, min(self.unit, term.unit), max(self.terms, term.terms))
        return self._regrouped(whole, min(self.unit, exact_grain(term)), self.terms)

    def __mul__(self, other: Operand) -> Block:
        whole, fade = super().__mul__(other), Block.of(other, self.dtype)
        if (fade.values < 0).any():
            return whole
        return self._regrouped(whole, self.unit * exact_grain(fade), self.terms)

    def __radd__(self, other: Operand) -> Block:
        return self + other

    def __rmul__(self, other: Operand) -> Block:
        return self * other


def exact_grain(x: Block) -> float:
    return 0.0 if x.error.any() else grain(x.values)


class Product(Block):
    """A dot from zero. What is added to it may become its accumulator, if that has 32 bits."""

    def __init__(self, alone: Block, starting_from: Callable[[Block], Block]) -> None:
        super().__init__(alone.values, alone.dtype, alone.error)
        self.starting_from = starting_from

    def __add__(self, other: Operand) -> Block:
        apart = super().__add__(other)
        if apart is NotImplemented or apart.shape != self.shape:
            return apart
        fused = self.starting_from(Block.of(other, self.dtype))
        error = np.maximum(
            apart.error, fused.error + np.abs(finite_part(fused.values - apart.values))
        )
        return Block(apart.values, self.dtype, error)

    def __radd__(self, other: Operand) -> Block:
        return self + other


def dot(
    a: Block, b: Block, acc: Block | None = None, input_precision: str = "tf32", **_out_dtype: DType
) -> Block:
    if a.dtype is I8:
        product = Block(a.values.astype(np.float64) @ b.values.astype(np.float64), I32)
        return product if acc is None else Block.of(acc, I32) + product
    if not (np.isfinite(a.values).all() and np.isfinite(b.values).all()):
        require(not a.dtype.is_fp8 and input_precision != "tf32x3", "a dot of infinities")
        require(not (a.error.any() or b.error.any()), "an infinity meets a rounded value")
    if a.dtype is F32 and input_precision != "ieee":
        # Tensor cores cut their operands short, where `rounded` would round.
        bits = 11 if input_precision == "tf32" else 20
        cut = [Block.rounded(x.values, x.error, replace(F32, precision=bits)) for x in (a, b)]
        a, b = (Block(x.values, F32, 2 * x.error) for x in cut)
    start = Block.of(0 if acc is None else acc, F64 if a.dtype is F64 else F32)
    result = accumulate(a, b, start, is_start_narrow=True)
    if start.values.any() or is_holding():
        return result
    return Product(result, functools.partial(accumulate, a, b))


def magnitudes(x: Block) -> np.ndarray:
    """Tensor cores line their terms up by exponents, and a subnormal has the least normal one."""
    sizes = np.abs(finite_part(x.values))
    return np.where(sizes, np.maximum(sizes, 2.0**x.dtype.least_exponent), 0.0)


def accumulate(a: Block, b: Block, start: Block, is_start_narrow: bool = False) -> Block:
    """`is_start_narrow` says that `start` may share the narrow sum of 8-bit floats."""
    if is_repeating():
        return Block.rounded(a.values @ b.values + start.values, 0.0, start.dtype)
    error = product_error(np.matmul, a, b) + start.error
    mass = magnitudes(a) @ magnitudes(b) + error
    unit = 0.0 if error.any() else grain(a.values) * grain(b.values)
    whole = mass + np.abs(finite_part(start.values)), min(unit, grain(start.values))
    terms = a.shape[-1] + 1
    # Tensor cores truncate while they add, which costs two bits.
    error = error + summation_error(*whole, terms, start.dtype.precision - 2)
    if a.dtype.is_fp8:
        narrow = whole if is_start_narrow else (mass, unit)
        error = error + summation_error(*narrow, terms, NARROW_PRECISION)
    return Block.rounded(a.values @ b.values + start.values, error, start.dtype)
