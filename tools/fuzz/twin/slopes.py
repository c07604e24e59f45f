"""Central differences of a whole launch."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np

from fuzz import twin
from fuzz.case import Case
from fuzz.twin.holding import noting, repeating


class Slopes:
    """Raises `Undefined` if the kernel has more than one right gradient."""

    def __init__(self, case: Case, memories: Mapping[str, twin.Memory]) -> None:
        self._case, self._initial = case, {name: each.initial for name, each in memories.items()}
        self._notes: list[Any] = []
        with noting(self._notes):
            twin.run(case, self._initial)

    def along(self, name: str, direction: np.ndarray, step: float) -> dict[str, np.ndarray]:
        """How fast each buffer's floats change as those that one starts with move that way."""
        ends = []
        for side in (step, -step):
            moved = {**self._initial, name: self._initial[name] + side * direction}
            with repeating(self._notes):
                ends.append(twin.run(self._case, moved))
        return {
            name: (memory.values - ends[1][name].values) / (2 * step)
            for name, memory in ends[0].items()
            if memory.dtype.is_float
        }
