"""The form of a forward kernel that saves the results of its reductions for the backward."""

from __future__ import annotations

import copy
import json
import math
from typing import Any

from tilewright.frontend.program import Program
from tilewright.gradients.kernels import FlatKernel, arguments_of
from tilewright.language import dtypes
from tilewright.runtime import cache
from tilewright.runtime.launches import Launch
from tilewright.runtime.specialization import Specialization

# Of a reduction's operand to its result. It keeps what is saved to a small part of the inputs.
LEAST_RATIO = 512


class Saving:
    """`Saving` in Gradient.h describes it."""

    def __init__(self, forward: Specialization, ir: str, elements: int, sources: list[int]) -> None:
        self._elements, self.sources = elements, sources
        arguments = [*forward.arguments, ("saved", dtypes.pointer_type(dtypes.float32))]
        program = Program(forward.function.__name__, ir, arguments, ())
        self._family = Specialization(forward.function, program, forward.constants, forward.options)
        self._kernel = FlatKernel(program.name, arguments, lambda *_: self._family)
        self.name = cache.digest(ir)

    @staticmethod
    def of(forward: Specialization) -> Saving | None:
        """None if the kernel has nothing to save."""

        def derive() -> bytes:
            # The compiler's library is large, and a warm cache has no need of it.
            from tilewright import _compiler

            return json.dumps(_compiler.with_saving(forward.ir, LEAST_RATIO)).encode()

        if "saving" not in forward.derived:
            key = cache.digest(forward.ir, str(LEAST_RATIO))
            ir, elements, sources = json.loads(cache.cached("saving", key, derive))
            # All of a cooperative launch's programs must fit, which more registers could prevent.
            saves = elements and not forward.is_cooperative
            forward.derived["saving"] = Saving(forward, ir, elements, sources) if saves else None
        return forward.derived["saving"]

    def elements_for(self, launch: Launch) -> int:
        return self._elements * math.prod(launch.grid)

    def run(self, launch: Launch, saved: Any) -> None:
        """Does all that the launch does, and fills the array `saved`."""
        self._kernel[launch.grid](*arguments_of(launch), saved)

    def as_made(self, launch: Launch) -> Launch:
        """The launch that `run` makes, but for the address of what it saves."""
        made = copy.copy(launch)
        made.specialization, made.values = self._family, [*launch.values, 0]
        return made
