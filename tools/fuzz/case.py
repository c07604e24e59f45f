"""A kernel with all that is needed to launch it, and the Python file that holds both."""

from __future__ import annotations

import ast
from dataclasses import asdict, dataclass, field
from typing import Any, Tuple, Union

FORMAT = 1
# From so many programs on, the launcher tells the compiler that the grid is long.
LONG_GRID = 4096
# An offset of so many elements keeps any alignment that the compiler looks for.
ALIGNED = 128

# A number, or a pointer: the name of a buffer, an offset into it, and perhaps the length of the
# view that is passed. The kernel may go on past that, within the buffer.
Argument = Union[int, float, Tuple[str, int], Tuple[str, int, int]]
# One of the kinds in `twin/data.py`, or the very values, which repeat.
Data = Union[str, Tuple[int, ...]]


@dataclass(frozen=True)
class Buffer:
    """An allocation. Its size is whatever the twin finds that the kernel needs."""

    dtype: str
    data: Data = "small"
    # Elements before the start, which take away its alignment.
    skip: int = 0


@dataclass(frozen=True)
class Placement:
    """Another launch of a one-program kernel, in which every program must give the same bits."""

    programs: int
    # For each buffer that is not aligned: the elements by which it starts late, and those by which
    # the distance between the programs' copies of it is too long.
    misalignments: dict[str, tuple[int, int]] = field(default_factory=dict)
    # Compile as if no stride or length were a multiple of anything.
    as_odd_numbers: bool = False


@dataclass(frozen=True)
class Gradient:
    """Of the buffers `outputs` after the launch, by the buffers `inputs` before it."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The most that the tape may have.
    tape_bytes: int
    # Whether the backward is planned for a GPU so small that programs must do the work of several.
    is_crowded: bool = False
    # Whether the forward launch saves the results of its reductions, however small they are.
    saves: bool = False


def pitch_name(buffer: str) -> str:
    """The argument that says how far apart the programs' copies of a buffer are."""
    return f"pitch_{buffer}"


def own_copy_line(pointer: str, buffer: str) -> str:
    return f"{pointer} += tl.program_id(0) * {pitch_name(buffer)}"


@dataclass(frozen=True)
class Case:
    # The function `kernel` and its helpers.
    source: str
    grid: tuple[int, ...]
    buffers: dict[str, Buffer]
    arguments: dict[str, Argument]
    # Keywords of the launch.
    options: dict[str, Any] = field(default_factory=dict)
    target: str = "sm_90"
    checked: bool = False
    # Compile as if the grid were long, or a tensor huge. Both variants are right for any launch.
    as_many_programs: bool = False
    as_huge_tensor: bool = False
    placements: tuple[Placement, ...] = ()
    # What is checked in place of the kernel's own results.
    gradient: Gradient | None = None

    def to_text(self, title: str = "A fuzzed kernel.") -> str:
        """A module that defines the kernel, for `python -m fuzz --replay`."""
        launch = {"format": FORMAT, **asdict(self)}
        del launch["source"]
        comment = "".join(f"# {line}\n" for line in title.splitlines())
        entries = "".join(f"    {key!r}: {value!r},\n" for key, value in launch.items())
        imports = "import tilewright as tw\nimport tilewright.language as tl\n"
        return f"{comment}\n{imports}\nLAUNCH = {{\n{entries}}}\n\n\n{self.source}"

    @staticmethod
    def from_text(text: str) -> Case:
        assignment = next(node for node in ast.parse(text).body if isinstance(node, ast.Assign))
        launch = ast.literal_eval(assignment.value)
        if launch.pop("format") != FORMAT:
            raise ValueError(f"expected a case of format {FORMAT}")
        launch["buffers"] = {name: Buffer(**entry) for name, entry in launch["buffers"].items()}
        launch["placements"] = tuple(Placement(**entry) for entry in launch.get("placements", ()))
        launch["gradient"] = launch.get("gradient") and Gradient(**launch["gradient"])
        source = "".join(text.splitlines(keepends=True)[assignment.end_lineno :]).lstrip()
        return Case(source, **launch)
