"""Launches a case with tilewright and holds the result against the twin's."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

import tilewright as tw
from fuzz import coverage, invariance, twin
from fuzz.case import Case
from fuzz.gradients import Gradients
from fuzz.launching import launch, to_tensor

# On a GPU, elements on each side of a buffer that must stay as they are. The simulator gets none,
# since it reports an access outside the allocation, even a read.
GUARD = 256

PASSED, TOO_LARGE, UNDEFINED = "passed", "too large for the GPU", "undefined"
WRONG, VARIES = "wrong value", "bits depend on the launch"
REFUSED = "no gradient"
# The manual's reasons for having none, as far as the generator can give cause for them.
REFUSALS = (
    "that memory is overwritten",
    "a float's bits",
    "the order in which programs ran",
    "programs wait for each other",
)


@dataclass(frozen=True)
class Outcome:
    # One of the words above, an exception's name, "crash" or "timeout".
    kind: str
    message: str = ""
    reached: frozenset[str] = frozenset()

    @property
    def is_failure(self) -> bool:
        return self.kind not in (PASSED, TOO_LARGE, UNDEFINED, REFUSED)

    @property
    def is_about_values(self) -> bool:
        return self.kind in (WRONG, VARIES)

    @property
    def signature(self) -> str:
        """What stays the same while a failing case shrinks."""
        if self.is_about_values:
            return self.kind
        line = self.message.strip().partition("\n")[0]
        line = re.sub(r"\S*\.py\S*|'.*'|<.*>|\(.*\)|\S*\d\S*", "", line)
        return " ".join([self.kind, *line.split()])[:120]


def surround(values: np.ndarray, memory: twin.Memory, guard: int) -> np.ndarray:
    """The whole allocation, with poison wherever the kernel has no business."""
    poison = np.nan if memory.dtype.is_float else np.array(0x5B).astype(values.dtype)
    touched, front = np.flatnonzero(memory.uses), guard + memory.buffer.skip
    length = int(touched.max(initial=memory.last_pointer)) + 1
    whole = np.full(front + length + guard, poison, values.dtype)
    whole[front + touched] = values[touched]
    return whole


def difference(memory: twin.Memory, tensor: Any, guard: int) -> str:
    """What is wrong with a buffer after the launch, or nothing."""
    found = (tensor.cpu().double() if memory.dtype.is_float else tensor.cpu()).numpy()
    expected = surround(memory.values, memory, guard)
    is_right = found == expected
    if memory.dtype.is_float:
        with np.errstate(invalid="ignore"):
            is_right |= np.abs(found - expected) <= surround(memory.error, memory, guard)
        is_right |= np.isnan(found) & np.isnan(expected)
        is_signed = surround(memory.is_strict & (memory.error == 0), memory, guard)
        is_right &= ~(is_signed & (expected == 0) & (np.signbit(found) != np.signbit(expected)))
    wrong = np.flatnonzero(~is_right)
    if not wrong.size:
        return ""
    first = wrong[:6]
    return (
        f"{memory.name}: {wrong.size} of {np.count_nonzero(memory.uses)} elements are wrong\n"
        f"at {(first - guard - memory.buffer.skip).tolist()}\n"
        f"expected {expected[first].tolist()}\nfound {found[first].tolist()}"
    )


def compare_gradients(
    case: Case, memories: dict[str, twin.Memory], tensors: dict[str, Any], guard: int
) -> Outcome:
    try:
        gradients = Gradients(case, memories)
        for name, found in gradients.derive(tensors, guard).items():
            if fault := gradients.difference(name, found, guard):
                return Outcome(WRONG, fault)
    except twin.Undefined as error:
        return Outcome(UNDEFINED, str(error))
    except tw.CompilationError as error:
        for reason in REFUSALS:
            if reason in str(error):
                return Outcome(REFUSED, reason)
        raise
    return Outcome(PASSED, reached=frozenset(gradients.reached))


def compare_values(
    case: Case, memories: dict[str, twin.Memory], tensors: dict[str, Any], guard: int, device: str
) -> Outcome:
    windows = {
        name: tensor[guard + case.buffers[name].skip : len(tensor) - guard]
        for name, tensor in tensors.items()
    }
    reached = coverage.reached(case, launch(case, windows))
    for name, memory in memories.items():
        if fault := difference(memory, tensors[name], guard):
            return Outcome(WRONG, fault)
    for placement in case.placements:
        fault, compiled = invariance.compare(case, placement, memories, windows, device)
        if fault:
            return Outcome(VARIES, fault)
        reached |= coverage.reached(case, compiled)
    return Outcome(PASSED, reached=reached)


def execute(case: Case, memories: dict[str, twin.Memory], device: str) -> Outcome:
    guard = 0 if device == "cpu" else GUARD
    tensors = {
        name: to_tensor(surround(memory.initial, memory, guard), memory.dtype, device)
        for name, memory in memories.items()
    }
    try:
        if case.gradient:
            return compare_gradients(case, memories, tensors, guard)
        return compare_values(case, memories, tensors, guard, device)
    except tw.OutOfResources:
        return Outcome(TOO_LARGE)
    except Exception as error:
        return Outcome(type(error).__name__, str(error))


def check(case: Case, device: str) -> Outcome:
    """For a case that may be ill-formed, as most of the shrinker's attempts are."""
    try:
        memories = twin.run(case)
        invariance.require_own_copies(case, memories)
    except Exception as error:
        return Outcome(UNDEFINED, repr(error))
    return execute(case, memories, device)
