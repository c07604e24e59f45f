"""What the compiler can tell of one launch from its numbers. Gradient.h describes each field."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, Sequence

from tilewright import _compiler
from tilewright.runtime.launches import Launch
from tilewright.runtime.specialization import Specialization

_HUGE_ELEMENTS = 2**31


class Footprint(NamedTuple):
    elements: tuple[int, int] | None = None
    is_distinct: bool = False
    is_dense: bool = False
    is_only_added_to: bool = False
    is_reread: bool = False
    has_pick: bool = False


class Matrix(NamedTuple):
    """A batch of matrices. `position` is that of its argument."""

    position: int
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]

    @property
    def transposed(self) -> Matrix:
        (batches, rows, columns), (between, down, across) = self.sizes, self.strides
        return self._replace(sizes=(batches, columns, rows), strides=(between, across, down))

    @property
    def footprint(self) -> Footprint:
        reach, is_distinct = 1, True
        for stride, size in sorted(zip(self.strides, self.sizes)):
            is_distinct &= size == 1 or stride >= reach
            reach += stride * (size - 1)
        is_dense = is_distinct and reach == math.prod(self.sizes)
        return Footprint((self.offset, self.offset + reach), is_distinct, is_dense)


class Product(NamedTuple):
    a: Matrix
    b: Matrix
    c: Matrix
    precision: str
    is_plain: bool


class Survey(NamedTuple):
    footprints: Sequence[Footprint]
    most_iterations: float = math.inf
    iterations: Sequence[int] = ()
    always_holds: Sequence[bool] = ()
    product: Product | None = None


def survey_of(launch: Launch, most_elements: int) -> Survey:
    """`most_elements` is the size of its largest storage."""
    if not math.prod(launch.grid) or most_elements >= _HUGE_ELEMENTS:
        return Survey([Footprint()] * len(launch.values))
    kinds = (kind for _, kind in launch.specialization.arguments)
    integers = tuple(v if kind.is_int() else 0 for v, kind in zip(launch.values, kinds))
    return _survey(launch.specialization, integers, launch.grid)


@functools.lru_cache(maxsize=4096)
def _survey(forward: Specialization, integers: tuple[int, ...], grid: tuple[int, ...]) -> Survey:
    found, most, iterations, always_holds, shape = _compiler.survey(forward.ir, integers, grid)
    footprints, product = [Footprint(*each) for each in found], None
    if shape:
        a, b, c, precision, is_plain = shape
        product = Product(Matrix(*a), Matrix(*b), Matrix(*c), precision, is_plain)
        footprints[product.c.position] = product.c.footprint
    return Survey(footprints, most, iterations, always_holds, product)
