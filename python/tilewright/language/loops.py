"""What a `for` or a `while` can loop over."""

from __future__ import annotations

import builtins

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language.values import expect_int

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator


class range:
    """Python's `range` as a run-time loop, with hints for the compiler.

    `num_stages` is the number of iterations whose loads may be in flight at once. The compiler
    decides for itself what the other options ask for. The index has the common type of the
    bounds and the step.
    """

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: int | None = None,
        loop_unroll_factor: int | None = None,
        disallow_acc_multi_buffer: bool = False,
        flatten: bool = False,
        warp_specialize: bool = False,
        disable_licm: bool = False,
    ) -> None:
        self.start = 0 if arg2 is None else arg1
        self.end = arg1 if arg2 is None else arg2
        self.step = 1 if step is None else step
        self.num_stages = None if num_stages is None else expect_int(num_stages, "num_stages")
        if not 0 <= (self.num_stages or 0) < 2**31:
            raise CompilationError(f"num_stages must be a small count, found {num_stages}")
        if isinstance(self.step, int) and self.step == 0:
            raise CompilationError("the step of a range must not be zero")

    def __iter__(self) -> Iterator[Any]:
        bounds = (self.start, self.end, self.step)
        for index in builtins.range(*(expect_int(x, "each bound of this range") for x in bounds)):
            ir.builder().spend()
            yield index


class static_range(range):
    """A loop that is unrolled, and whose index is a compile-time integer."""

    def __init__(self, arg1: int, arg2: int | None = None, step: int | None = None) -> None:
        super().__init__(arg1, arg2, step)


def condition(arg1: Any, disable_licm: bool = False) -> Any:
    """The condition of a `while`. The compiler decides for itself what to move out of the loop."""
    return arg1
