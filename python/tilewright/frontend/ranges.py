"""A `range` as a signed counter that goes up, which is all that `scf.for` has.

The counter visits what Python's `range` would for any bounds, the ends of the integers included.
It is divisible by whatever divides the index, since vector widths depend on that.
"""

from __future__ import annotations

from typing import Any

from tilewright import ir
from tilewright import language as tl
from tilewright.errors import CompilationError
from tilewright.language import tensor
from tilewright.language.conversion import common_type
from tilewright.language.values import constant, expect_scalar_integer


class Counter:
    """Runs from `lower` to below `upper` in steps of `stride`, which is unsigned.

    `first` is the index of the first iteration.
    """

    def __init__(self, bounds: tl.range) -> None:
        given = (bounds.start, bounds.end, bounds.step)
        start, end, step = (expect_scalar_integer(each, "each bound of a range") for each in given)
        if step.known == 0:
            raise CompilationError("the step of a range must not be zero")
        self.index_type = common_type(common_type(start.dtype, end.dtype), step.dtype)
        if self.index_type.is_int_unsigned() and (start.known or 0) < 0:
            self.index_type = tl.int64
        self._element = tl.int32 if self.index_type.get_int_max_value() < 2**31 else tl.int64
        self._lowest = constant(self._element.get_int_min_value(), self._element)
        self.first = tl.cast(start, self.index_type)

        self._origin: Any = None
        if tl.uint64 in (start.dtype, end.dtype):
            signed = [each for each in (start, end) if _may_be_negative(each)]
            self._origin = tl.minimum(tl.cast(signed[0], tl.int64), 0) if signed else 0
        self.lower, self.upper = self._ordered(start), self._ordered(end)
        self.stride = tl.cast(step, self._element)
        self._sign: Any = 1
        self._shift: Any = 0
        if step.known is None and step.handle not in ir.builder().positive:
            self._follow_sign(step)
        elif (step.known or 0) < 0:
            self._sign = -1
            self._shift, self.upper = self._mirrored_end()
            self.lower, self.stride = -self._shift - self.lower, -self.stride

    def index(self, counter: tensor) -> tensor:
        if isinstance(self._sign, tensor):
            counter = (counter + self._shift) * self._sign
        elif self._sign < 0:
            counter = -self._shift - counter
        if self._origin is not None:
            counter = (counter ^ self._lowest) + self._origin
        return tl.cast(counter, self.index_type)

    def last_safe_value(self) -> tensor | None:
        """A bound past which one more step would leave the range, if such a step might wrap."""
        stride, upper = self.stride.known, self.upper.known
        largest = self._element.get_int_max_value()
        if stride and stride > 0 and (largest if upper is None else upper) + stride - 1 <= largest:
            return None
        return tl.maximum(self.upper, self._lowest + self.stride) - self.stride

    def _ordered(self, bound: tensor) -> tensor:
        """`bound` as a signed number. No type holds every uint64, so those are moved down."""
        bound = tl.cast(bound, self._element)
        return bound if self._origin is None else (bound - self._origin) ^ self._lowest

    def _mirrored_end(self) -> tuple[Any, tensor]:
        """For a range that goes down: the `shift` in `counter = -shift - index`, and `upper`.

        `-1 - index` never wraps, but is odd for an even index. `-index` wraps for the lowest
        integer, which can be a bound but is never visited.
        """
        start, end, step, lowest = self.lower, self.upper, self.stride, self._lowest
        if (step.known or 0) % 2:
            return 1, -1 - end
        shift: Any = 0
        if end.known in (None, lowest.known):
            # With an even start and step, the lowest integer but one is not visited either.
            # Unlike `either & 1`, this shows the compiler that it keeps the divisors of both.
            either = start | step
            shift = either - (either & -2)
            end = tl.maximum(end, lowest + 1 - shift)
        upper = -shift - end
        if start.known in (None, lowest.known):
            upper = tl.where(start == lowest, lowest, upper)
        return shift, upper

    def _follow_sign(self, step: tensor) -> None:
        """For a run-time step. One of zero gives no iterations, where Python would raise."""
        if ir.builder().options.debug:
            is_empty = self.lower >= self.upper
            tl.device_assert((step != 0) | is_empty, "the step of a range must not be zero")
        upper = tl.where(step == 0, self._lowest, self.upper)
        if step.dtype.is_int_signed():
            goes_down = step < 0
            shift, mirrored = self._mirrored_end()
            self._sign = tl.where(goes_down, constant(-1, self._element), 1)
            self._shift = tl.where(goes_down, shift, 0) if isinstance(shift, tensor) else 0
            self.lower = self.lower * self._sign - self._shift
            self.stride = self.stride * self._sign
            upper = tl.where(goes_down, mirrored, upper)
        self.upper = upper


def _may_be_negative(value: tensor) -> bool:
    return value.dtype.is_int_signed() and (value.known is None or value.known < 0)
