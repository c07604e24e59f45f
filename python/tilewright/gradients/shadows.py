"""Chooses how each array's gradient is read or written in one launch."""

from __future__ import annotations

import enum
from typing import Collection, NamedTuple, Sequence

from tilewright.gradients.survey import Footprint, Product, Survey
from tilewright.language import dtypes
from tilewright.runtime.launches import TensorArgument

# At worst, each program's pick is compared with every other's. That may take this many steps for
# each element of the gradient.
_MOST_COMPARISONS = 64


class Kind(enum.IntEnum):
    """`Shadow` in Gradient.h, and a product's factor, which the backward kernel leaves alone."""

    NONE, STORED, SUMMED, LOADED, CONSUMED, PATCHED, MULTIPLIED = range(7)


DESCRIPTIONS = {
    Kind.STORED: "is stored directly",
    Kind.SUMMED: "is summed atomically, as its addresses may repeat",
    Kind.LOADED: "is read directly",
    Kind.CONSUMED: "is copied, and taken atomically, as its stores may overwrite others",
    Kind.PATCHED: "is stored directly, with that of the element that each program picks",
    Kind.MULTIPLIED: "is a matrix product of its own",
}


class Array(NamedTuple):
    """One of the framework's arrays, with the arguments that point into it."""

    arguments: list[TensorArgument]
    # Whether the gradient of what it held before the launch is wanted.
    is_varied: bool
    # Whether what it holds afterwards has a gradient.
    has_seed: bool


class Shadow(NamedTuple):
    """Memory for an array's gradient, which the framework provides."""

    kind: Kind
    arguments: list[TensorArgument]
    footprints: list[Footprint]

    @property
    def element(self) -> dtypes.dtype:
        return element_of(self.arguments[0].type.element_ty, self.kind)

    @property
    def is_seed(self) -> bool:
        return self.kind in (Kind.LOADED, Kind.CONSUMED)

    @property
    def is_distinct(self) -> bool:
        return len(self.footprints) == 1 and self.footprints[0].is_distinct

    @property
    def addresses(self) -> range | None:
        """In the array's memory, all that the kernel may touch."""
        return None if any(each.has_pick for each in self.footprints) else self._surveyed

    def fills(self, addresses: range) -> bool:
        """Whether each element there gets written, if any does, so that none must start as zero."""
        is_stored = self.kind in (Kind.STORED, Kind.PATCHED, Kind.MULTIPLIED)
        return is_stored and self.footprints[0].is_dense and self._surveyed == addresses

    @property
    def _surveyed(self) -> range | None:
        ends = []
        for argument, footprint in zip(self.arguments, self.footprints):
            if footprint.elements is None:
                return None
            size = argument.type.element_ty.itemsize
            ends += [argument.address + size * offset for offset in footprint.elements]
        return range(min(ends), max(ends))


def element_of(own: dtypes.dtype, kind: Kind) -> dtypes.dtype:
    is_widened = kind in (Kind.SUMMED, Kind.CONSUMED) and not own.is_fp64()
    return dtypes.float32 if is_widened else own


def _shadow_of(array: Array, footprints: Sequence[Footprint]) -> Shadow | None:
    """That of an input is yet to be improved on."""
    written = [each for each in array.arguments if each.is_written]
    used = written or [each for each in array.arguments if each.is_read]
    if not (used and (array.has_seed if written else array.is_varied)):
        return None
    shadow = Shadow(Kind.SUMMED, used, [footprints[each.position] for each in used])
    if not written:
        return shadow
    is_only_added_to = all(each.is_only_added_to for each in shadow.footprints)
    is_loaded = is_only_added_to or (shadow.is_distinct and not array.is_varied)
    return shadow._replace(kind=Kind.LOADED if is_loaded else Kind.CONSUMED)


def _stored_if_possible(shadow: Shadow, programs: int, can_reread: bool) -> Shadow:
    footprint = shadow.footprints[0]
    if not shadow.is_distinct or (footprint.is_reread and not can_reread):
        return shadow
    if not footprint.has_pick:
        return shadow._replace(kind=Kind.STORED)
    is_cheap = programs**2 <= _MOST_COMPARISONS * len(range(*(footprint.elements or (0, 0))))
    return shadow._replace(kind=Kind.PATCHED) if is_cheap else shadow


def _factors_of(
    product: Product, shadows: Sequence[Shadow | None], stale: Collection[int]
) -> dict[int, Shadow]:
    """By their places in `shadows`, those that are matrix products."""
    places = {a.position: at for at, s in enumerate(shadows) if s for a in s.arguments}
    output = shadows[places[product.c.position]] if product.c.position in places else None
    if not output or output.kind != Kind.LOADED or product.c.offset or not output.is_distinct:
        return {}
    if not output.footprints[0].is_dense or {product.a.position, product.b.position} & {*stale}:
        return {}
    factors = {}
    for matrix in (product.a, product.b):
        shadow = shadows[places[matrix.position]] if matrix.position in places else None
        if shadow and len(shadow.arguments) == 1 and matrix.footprint.is_distinct:
            own = Shadow(Kind.MULTIPLIED, shadow.arguments, [matrix.footprint])
            factors[places[matrix.position]] = own
    return factors


def shadows_of(
    arrays: Sequence[Array], survey: Survey, stale: Collection[int], programs: int
) -> list[Shadow | None]:
    """None for an array that needs no memory. `stale` has the positions of arguments."""
    shadows = [_shadow_of(array, survey.footprints) for array in arrays]
    can_reread = not any(each and each.kind == Kind.CONSUMED for each in shadows)
    factors = _factors_of(survey.product, shadows, stale) if survey.product else {}
    for at, shadow in enumerate(shadows):
        if shadow and not shadow.is_seed:
            shadows[at] = factors.get(at) or _stored_if_possible(shadow, programs, can_reread)
    return shadows
