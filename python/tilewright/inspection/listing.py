"""A compiled kernel's code at each level, made when it is asked for."""

from __future__ import annotations

import codecs
import functools
import linecache
import os
import re
from typing import Any, Callable, Iterator, Mapping, Sequence

PHASES = ("tile", "planned", "llvm")
_TRITON_NAMES = {"ttir": "tile", "ttgir": "planned", "llir": "llvm"}

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"', re.MULTILINE)
_LOCATION = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)\b")


def _unquote(text: str) -> str:
    return os.fsdecode(codecs.decode(text, "unicode_escape").encode("latin-1", "replace"))


def with_source_lines(ptx: str) -> str:
    """Puts the line of Python beside each `.loc` that moves to another line."""
    # In a checked build, the name of a helper's file goes on with the calls that led there.
    files = {n: _unquote(name).partition(", called from ")[0] for n, name in _FILE.findall(ptx)}
    lines, previous = [], None
    for line in ptx.split("\n"):
        found = _LOCATION.match(line)
        if found and found.groups() != previous:
            previous = found.groups()
            file, number = files.get(found[1], ""), int(found[2])
            if source := linecache.getline(file, number).strip():
                # PTX is ASCII, and nothing in the text may end the comment.
                comment = f"{os.path.basename(file)}:{number}: {source}"
                comment = "".join(c if " " <= c <= "~" else "?" for c in comment).rstrip("\\")
                line = f"{line.partition('//')[0].rstrip()}  // {comment}"
        lines.append(line)
    return "\n".join(lines)


class Listings(Mapping[str, Any]):
    """The `asm` of a compiled kernel."""

    def __init__(
        self,
        source: str,
        ptx: bytes,
        trace: Callable[[Sequence[str]], list[tuple[str, float, str]]],
        assemble: Callable[[], bytes],
        can_assemble: Callable[[], bool],
    ) -> None:
        self._source, self._plain_ptx, self._trace = source, ptx, trace
        self._assemble, self._can_assemble = assemble, can_assemble

    def __iter__(self) -> Iterator[str]:
        yield from ("source", *PHASES, "ptx")
        if self._can_assemble():
            yield "cubin"

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in _TRITON_NAMES or name in list(self)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"expected one of {', '.join(self)}, found {name!r}")
        if name == "source":
            return self._source
        if name == "ptx":
            return self._ptx
        if name == "cubin":
            return self._assemble()
        return self._phases[_TRITON_NAMES.get(name, name)]

    @functools.cached_property
    def _ptx(self) -> str:
        return with_source_lines(self._plain_ptx.decode(errors="replace"))

    @functools.cached_property
    def _phases(self) -> dict[str, str]:
        return {name: listing for name, _, listing in self._trace(PHASES)}
