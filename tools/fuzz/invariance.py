"""Holds a kernel against itself, bit for bit.

Within one configuration, a program's bits must not depend on the grid, on its place there, or on
the alignment of its rows. So a kernel first runs as one program, and then in each of its
placements, where every program has a copy of the same data and must leave the same bits in it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping

import numpy as np
import torch

from fuzz import twin
from fuzz.case import ALIGNED, LONG_GRID, Case, Placement, own_copy_line, pitch_name
from fuzz.launching import launch, to_tensor

# What one launch may cost, in elements of all programs' copies together.
BUDGET = {"cpu": 2**19, "cuda": 2**24}
# What a program costs by itself, and how many there may always be: more than the simulator holds.
PROGRAM_COST, LEAST_PROGRAMS = 64, 5


def own_buffers(case: Case) -> list[str]:
    return [name for name in case.buffers if pitch_name(name) in case.arguments]


def require_own_copies(case: Case, memories: Mapping[str, twin.Memory]) -> None:
    """Refuses a case that an edit has left with programs that differ or race."""
    if not case.placements:
        return
    rest, own = case.source.rpartition("def kernel(")[2].partition("):\n")[2], own_buffers(case)
    for name, value in case.arguments.items():
        if isinstance(value, tuple) and value[0] in own:
            before, line, after = rest.partition(f"    {own_copy_line(name, value[0])}\n")
            if not line:
                raise twin.Undefined(f"{name} does not move to the program's copy")
            rest = before + after
    if any(memory.is_written and name not in own for name, memory in memories.items()):
        raise twin.Undefined("programs would race")
    if case.grid != (1,) or any(
        word in rest for word in ("program_id(0)", "num_programs", "pitch_")
    ):
        raise twin.Undefined("a program can tell its place")


def as_bits(tensor: Any) -> Any:
    return tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))


class Copies:
    """One copy for each program of the stretch of a buffer that the kernel uses."""

    def __init__(self, memory: twin.Memory, skip: int, gap: int) -> None:
        used = np.flatnonzero(memory.uses)
        self.memory, self.skip = memory, memory.buffer.skip + skip
        self.first, self.end = (int(used[0]), int(used[-1]) + 1) if used.size else (0, 0)
        self.length = self.end - self.first
        self.pitch = self.length + -self.length % ALIGNED + gap

    def rows(self, tensor: Any, programs: int) -> Any:
        start = tensor.storage_offset() + self.first
        return as_bits(tensor).as_strided((programs, self.length), (self.pitch, 1), start)

    def make(self, programs: int, device: str) -> Any:
        first = to_tensor(self.memory.initial[self.first : self.end], self.memory.dtype, "cpu")
        size = max(self.end + (programs - 1) * self.pitch, self.memory.last_pointer + 1)
        bits = torch.zeros(self.skip + size, dtype=as_bits(first).dtype)
        self.rows(bits[self.skip :], programs).copy_(as_bits(first))
        return bits.to(device).view(first.dtype)[self.skip :]

    def difference(self, tensor: Any, alone: Any, programs: int) -> str:
        used = np.flatnonzero(self.memory.uses[self.first : self.end])
        found = self.rows(tensor.cpu(), programs).numpy()[:, used]
        expected = self.rows(alone.cpu(), 1).numpy()[0, used]
        if (found == expected).all():
            return ""
        program, place = np.argwhere(found != expected)[0]
        at = self.first + int(used[place])
        return (
            f"{self.memory.name}: {np.count_nonzero((found != expected).any(1))} programs differ\n"
            f"element {at} is {alone[at].cpu().item()!r} in one program alone, "
            f"and {tensor[at + int(program) * self.pitch].cpu().item()!r} in program {program}"
        )


def compare(
    case: Case,
    placement: Placement,
    memories: Mapping[str, twin.Memory],
    alone: Mapping[str, Any],
    device: str,
) -> tuple[str, Any]:
    """What differs from the tensors that one program left `alone`, and the compiled kernel.

    A grid that would cost too much is cut short, and compiled as the long one would be.
    """
    copies = {
        name: Copies(memories[name], *placement.misalignments.get(name, (0, 0)))
        for name in own_buffers(case)
    }
    cost = PROGRAM_COST + sum(each.length for each in copies.values())
    cost += sum(
        np.count_nonzero(each.uses) for name, each in memories.items() if name not in copies
    )
    programs = min(placement.programs, max(BUDGET[device] // int(cost), LEAST_PROGRAMS))
    tensors = {**alone, **{name: each.make(programs, device) for name, each in copies.items()}}
    pitches = {pitch_name(name): each.pitch for name, each in copies.items()}
    placed = replace(
        case,
        grid=(programs,),
        arguments={**case.arguments, **pitches},
        as_many_programs=programs < LONG_GRID <= placement.programs,
    )
    compiled = launch(placed, tensors, placement.as_odd_numbers)
    for name, each in copies.items():
        if fault := each.difference(tensors[name], alone[name], programs):
            return f"{fault}\nin a grid of {programs}, for {placement}", compiled
    return "", compiled
