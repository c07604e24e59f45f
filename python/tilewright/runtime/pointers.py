"""How a simulated kernel's pointers look to `print` and in a debugger."""

from __future__ import annotations

from typing import Any, Sequence

import numpy

from tilewright.runtime.regions import Region


class Pointers(numpy.ndarray):
    """Addresses, which are shown as an argument and the `offsets` of elements from it."""

    argument = ""
    offsets: Any = None

    def __repr__(self) -> str:
        if not self.argument:
            return numpy.array2string(numpy.asarray(self), formatter={"int": hex})
        lead = f"{self.argument} + "
        return lead + numpy.array2string(self.offsets, prefix=lead)

    __str__ = __repr__


def pointers_into(regions: Sequence[Region], addresses: Any, element_bytes: int) -> Pointers:
    """They are counted from the nearest argument whose storage holds the first of them."""
    pointers, first = addresses.view(Pointers), int(addresses.flat[0])

    def distance(region: Region) -> tuple[int, bool, int]:
        outside = max(region.begin - first, first + 1 - region.end, 0)
        return outside, first < region.address, abs(first - region.address)

    if regions:
        nearest = min(regions, key=distance)
        distances = addresses.astype(numpy.int64) - nearest.address
        pointers.argument, pointers.offsets = (
            nearest.name,
            numpy.asarray(distances // element_bytes),
        )
    return pointers
