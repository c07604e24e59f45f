"""Runs a kernel's source as ordinary Python, with NumPy behind `tl`.

It shares no code with the compiler. It is stricter than the language: it has no implicit
conversions, and it raises `Undefined` for a kernel with more than one right answer.
"""

from __future__ import annotations

import functools
import itertools
import re
import types
from typing import Iterator, Mapping

import numpy as np

from fuzz.case import Case
from fuzz.dtypes import BY_NAME, F32, I32
from fuzz.twin import language
from fuzz.twin.block import Block
from fuzz.twin.memory import Memory, Pointer, Program
from fuzz.twin.rounding import Undefined, require
from fuzz.twin.wrapping import has_huge_tensor

__all__ = ["Memory", "Undefined", "run"]


def goes_on(tests: Iterator[int], condition: Block) -> Block:
    require(next(tests) <= language.MOST_ITERATIONS, "a loop is too long")
    return condition


def run(case: Case, initial: Mapping[str, np.ndarray] | None = None) -> dict[str, Memory]:
    """What each buffer holds before and after the launch. `initial` replaces its usual data."""
    memories = {name: Memory(name, buffer) for name, buffer in case.buffers.items()}
    for name, values in (initial or {}).items():
        memories[name].grow_to(values)
    tl = types.SimpleNamespace(**vars(language), **BY_NAME)
    tw = types.SimpleNamespace(jit=lambda function: function)
    names = {"tl": tl, "tw": tw, "range": language.range, "min": tl.minimum, "max": tl.maximum}
    # Shrinking may leave a `while` without an end.
    source = re.sub(r"while (.*):", r"while goes_on(\1):", case.source)
    exec(compile(source, "<kernel>", "exec"), names)
    has_huge_tensor.set(case.as_huge_tensor)

    grid = (*case.grid, 1, 1)[:3]
    tl.num_programs = lambda axis: Block.of(grid[axis], I32)
    for number, position in enumerate(itertools.product(*map(range, grid))):
        tl.program_id = lambda axis, position=position: Block.of(position[axis], I32)
        names["goes_on"] = functools.partial(goes_on, itertools.count())
        arguments: dict[str, Block | Pointer] = {}
        for name, value in case.arguments.items():
            if isinstance(value, tuple):
                memory, offset = memories[value[0]], value[1]
                memory.last_pointer = max(memory.last_pointer, offset)
                arguments[name] = Pointer(memory, Program(number), np.array(offset))
            else:
                arguments[name] = Block.of(value, F32 if isinstance(value, float) else I32)
        with np.errstate(all="ignore"):
            names["kernel"](**arguments)
    for memory in memories.values():
        memory.refuse_races()
    return memories
