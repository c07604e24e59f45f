"""The exceptions that compiling or running a kernel raises. All can be pickled."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

__all__ = [
    "AssemblerError",
    "CompilationError",
    "DriverError",
    "KernelFault",
    "OutOfResources",
    "SimulatorWarning",
    "SourcePosition",
    "StaticAssertionError",
    "TilewrightError",
]


class TilewrightError(Exception):
    """The base of every exception that is tilewright's own."""


class SourcePosition:
    """A place in the user's source, with the text of its line.

    Lines and columns count from 1, and column 0 means the whole line. `width` is the number of
    characters to underline. Without `text`, the line is read from the file.
    """

    def __init__(
        self,
        file: str,
        line: int,
        column: int = 0,
        width: int = 1,
        function: str = "",
        text: str | None = None,
    ) -> None:
        if text is None:
            import linecache

            text = linecache.getline(file, line)
        self.file, self.line, self.column, self.width = file, line, column, width
        self.function = function
        self.text = text.rstrip()

    def __repr__(self) -> str:
        return f"SourcePosition({self.file!r}, {self.line}, {self.column})"

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")
        lines = [f"{place}, in {self.function}" if self.function else place]
        code = self.text.lstrip()
        if code:
            lines.append(f"    {code}")
            start = self.column - 1 - (len(self.text) - len(code))
            if 0 <= start < len(code):
                lines.append(f"    {' ' * start}{'^' * max(1, min(self.width, len(code) - start))}")
        return "\n".join(lines)


def _position(place: Any) -> SourcePosition:
    if isinstance(place, SourcePosition):
        return place
    if isinstance(place, (tuple, list)):
        return SourcePosition(*place)
    return SourcePosition(place.file, place.line, place.column)


def _describe_calls(lead: str, calls: Iterable[SourcePosition]) -> list[str]:
    # Recursion repeats its calls, and each is worth showing once.
    places = dict.fromkeys(str(place) for place in calls)
    return [f"  {a} {b}" for a, b in zip([lead] + ["called from"] * len(places), places)]


class _LocatedError(TilewrightError):
    """An error at a line of a kernel.

    `calls` holds the innermost position first, then each caller. A position may be given as a
    `(file, line, column)` tuple or as any object with those attributes.
    """

    def __init__(self, message: str, calls: Iterable[Any] = ()) -> None:
        self.message = message
        self.calls = tuple(_position(place) for place in calls)
        super().__init__(message, self.calls)

    @property
    def file(self) -> str | None:
        """The file of the innermost position, if it is known."""
        return self.calls[0].file if self.calls else None

    @property
    def line(self) -> int | None:
        """The line of the innermost position, if it is known."""
        return self.calls[0].line if self.calls else None

    def __str__(self) -> str:
        return "\n".join([self.message, *_describe_calls("at", self.calls)])


class CompilationError(_LocatedError):
    """A kernel breaks a rule of the language. Shows the line and the calls that led to it."""


class StaticAssertionError(CompilationError):
    """A `tl.static_assert` failed. The autotuner skips a configuration that raises this."""


class KernelFault(_LocatedError):
    """A running kernel did something illegal, such as reading out of bounds.

    `kind` names the fault, `program` is the program's id, and `argument` and `offset` say which
    element it touched, whose coordinates are `index`. A race, a deadlock or a NaN has another
    side: `other_program` at `other_calls`.
    """

    kind = ""
    program: tuple[int, ...] = ()
    argument: str | None = None
    offset: int | None = None
    index: tuple[int, ...] | None = None
    other_program: tuple[int, ...] = ()
    other_calls: tuple[SourcePosition, ...] = ()

    def __str__(self) -> str:
        if not self.other_calls:
            return super().__str__()
        lead = f"and program {self.other_program} at"
        return "\n".join([super().__str__(), *_describe_calls(lead, self.other_calls)])


class OutOfResources(TilewrightError):
    """A kernel needs more of something, such as shared memory, than the GPU has."""

    def __init__(self, required: int, limit: int, name: str) -> None:
        super().__init__(required, limit, name)
        self.required, self.limit, self.name = required, limit, name

    def __str__(self) -> str:
        return (
            f"the kernel needs too much {self.name}: {self.required}, where the limit is "
            f"{self.limit}. Use smaller blocks or a lower num_stages."
        )


class DriverError(TilewrightError, RuntimeError):
    """The NVIDIA driver is missing, is too old, or reported an error."""


class AssemblerError(TilewrightError):
    """The driver, `ptxas` or the simulator refused a kernel's PTX."""


class SimulatorWarning(UserWarning):
    """A check that is set to warn has failed, or a launch went to the simulator beside a GPU."""
