"""Launches a case with tilewright and holds the result against the twin's."""

from __future__ import annotations

import os
import re
import tempfile
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch

import tilewright as tw
from fuzz import coverage, twin
from fuzz.case import Case
from fuzz.dtypes import DType
from tilewright import _runtime
from tilewright.runtime.specialization import Specialization

# On a GPU, elements on each side of a buffer that must stay as they are. The simulator gets none,
# since it reports an access outside the allocation, even a read.
GUARD = 256
TORCH_NAMES = {"int1": "bool", "float8e4nv": "float8_e4m3fn", "float8e5": "float8_e5m2"}

PASSED, TOO_LARGE, UNDEFINED = "passed", "too large for the GPU", "undefined"
WRONG = "wrong value"


@dataclass(frozen=True)
class Outcome:
    # One of the words above, an exception's name, "crash" or "timeout".
    kind: str
    message: str = ""
    reached: frozenset[str] = frozenset()

    @property
    def is_failure(self) -> bool:
        return self.kind not in (PASSED, TOO_LARGE, UNDEFINED)

    @property
    def signature(self) -> str:
        """What stays the same while a failing case shrinks."""
        if self.kind == WRONG:
            return WRONG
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


def to_tensor(values: np.ndarray, dtype: DType, device: str) -> Any:
    element = getattr(torch, TORCH_NAMES.get(dtype.name, dtype.name))
    return torch.from_numpy(values).to(element, copy=True).to(device)


def difference(memory: twin.Memory, tensor: Any, guard: int) -> str:
    """What is wrong with a buffer after the launch, or nothing."""
    found = (tensor.cpu().double() if memory.dtype.is_float else tensor.cpu()).numpy()
    expected = surround(memory.values, memory, guard)
    is_right = found == expected
    if memory.dtype.is_float:
        with np.errstate(invalid="ignore"):
            is_right |= np.abs(found - expected) <= surround(memory.error, memory, guard)
        is_right |= np.isnan(found) & np.isnan(expected)
    wrong = np.flatnonzero(~is_right)
    if not wrong.size:
        return ""
    first = wrong[:6]
    return (
        f"{memory.name}: {wrong.size} of {np.count_nonzero(memory.uses)} elements are wrong\n"
        f"at {(first - guard - memory.buffer.skip).tolist()}\n"
        f"expected {expected[first].tolist()}\nfound {found[first].tolist()}"
    )


def pretending(case: Case) -> Any:
    """Adds facts that only a launch too large for the twin would have."""
    variant = Specialization.variant

    def with_flags(specialization: Specialization, facts: bytes) -> Any:
        known = _runtime.unpack_facts(facts)
        flags = {
            "fits_one_wave": known["fits_one_wave"] and not case.as_many_programs,
            "has_huge_tensor": case.as_huge_tensor,
            "has_many_programs": case.as_many_programs,
        }
        # They are the last bytes but one.
        changed = facts[:-4] + bytes(flags.values()) + facts[-1:]
        assert _runtime.unpack_facts(changed) == {**known, **flags}
        return variant(specialization, changed)

    return mock.patch.object(Specialization, "variant", with_flags)


def launch(case: Case, arguments: dict[str, Any]) -> Any:
    settings = {"TILEWRIGHT_TARGET": case.target, "TILEWRIGHT_CHECKED": str(int(case.checked))}
    with mock.patch.dict(os.environ, settings), pretending(case), tempfile.NamedTemporaryFile(
        "w", suffix=".py"
    ) as file:
        file.write(case.to_text())
        file.flush()
        names: dict[str, Any] = {"__name__": "fuzzed"}
        exec(compile(case.to_text(), file.name, "exec"), names)
        return names["kernel"][case.grid](**arguments, **case.options)


def execute(case: Case, memories: dict[str, twin.Memory], device: str) -> Outcome:
    guard = 0 if device == "cpu" else GUARD
    tensors = {
        name: to_tensor(surround(memory.initial, memory, guard), memory.dtype, device)
        for name, memory in memories.items()
    }
    arguments: dict[str, Any] = dict(case.arguments)
    for name, value in case.arguments.items():
        if isinstance(value, tuple):
            tensor, start = tensors[value[0]], guard + case.buffers[value[0]].skip + value[1]
            arguments[name] = tensor[start : len(tensor) - guard]
    try:
        compiled = launch(case, arguments)
        faults = [difference(memories[name], tensors[name], guard) for name in memories]
    except tw.OutOfResources:
        return Outcome(TOO_LARGE)
    except Exception as error:
        return Outcome(type(error).__name__, str(error))
    if any(faults):
        return Outcome(WRONG, next(filter(None, faults)))
    return Outcome(PASSED, reached=coverage.reached(case, compiled))


def check(case: Case, device: str) -> Outcome:
    """For a case that may be ill-formed, as most of the shrinker's attempts are."""
    try:
        memories = twin.run(case)
    except Exception as error:
        return Outcome(UNDEFINED, repr(error))
    return execute(case, memories, device)
