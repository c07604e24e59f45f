"""Turns a kernel of one program into one that any number of programs run, each on a copy."""

from __future__ import annotations

import random
from dataclasses import replace

from fuzz import twin
from fuzz.case import LONG_GRID, Case, Placement, own_copy_line, pitch_name

# Within one wave, and past one, on the simulator and on an H100.
FEW, MANY = (2, 3, 4), (5, 7, 9, 140, 280)


def with_placements(case: Case, memories: dict[str, twin.Memory], draw: random.Random) -> Case:
    """Programs share some of what they only read, and all tables, so their loops agree."""
    own = [
        name
        for name, memory in memories.items()
        if memory.is_written or (isinstance(memory.buffer.data, str) and draw.random() < 0.85)
    ]
    lines = [
        f"    {own_copy_line(name, value[0])}\n"
        for name, value in case.arguments.items()
        if isinstance(value, tuple) and value[0] in own
    ]
    arguments = {**case.arguments, **{pitch_name(name): 0 for name in own}}
    helpers, _, kernel = case.source.rpartition("def kernel(")
    body = kernel.partition("\n")[2]
    source = f"{helpers}def kernel({', '.join(arguments)}):\n{''.join(lines)}{body}"

    def misalignments() -> dict[str, tuple[int, int]]:
        """Most often alike in all buffers, as in tensors of one shape."""
        amounts = draw.choice([0, 0, 1, 2, 4]), draw.choice([0, 1, 1, 1, 2, 3, 4])
        share = draw.choice([1, 1, 0.5])
        return {name: amounts for name in own if draw.random() < share}

    many = draw.choice([*MANY, *[LONG_GRID + draw.randrange(1000)] * 6])
    placements = (
        Placement(draw.choice([*FEW, *MANY]), misalignments(), draw.random() < 0.4),
        Placement(many, misalignments() if draw.random() < 0.3 else {}),
    )
    return replace(case, source=source, arguments=arguments, placements=placements)
