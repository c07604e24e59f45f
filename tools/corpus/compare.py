"""Tells how two folders of compiled kernels differ."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from pathlib import Path
from typing import Iterator

from tilewright.inspection import ptxas

PARTS = ("schedule", "ptx")

# What says only where the code came from: comments, line tables and the labels that those use.
_ORIGINS = re.compile(
    r"//.*|^\s*\.(loc|file)\s.*|^\$L__(tmp|func_begin|func_end)\d+:|^\s*\.section\s+\.debug[^}]*}",
    re.MULTILINE,
)


def _kernels(folder: Path, only: str) -> set[str]:
    paths = (path.relative_to(folder) for path in folder.rglob("*.schedule"))
    return {str(path.with_suffix("")) for path in paths if re.search(only, str(path.parent))}


def _lines(folder: Path, kernel: str, part: str) -> list[str]:
    path = folder / f"{kernel}.{part}"
    text = path.read_text() if path.exists() else ""
    if part == "ptx":
        text = _ORIGINS.sub("", text)
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def _instructions(ptx: list[str]) -> Counter[str]:
    found = (re.match(r"\s*(?:@\S+\s+)?([a-z][\w.:]*).*;", line) for line in ptx)
    return Counter(match[1] for match in found if match)


def _ptx_change(old: list[str], new: list[str]) -> str:
    before, after = _instructions(old), _instructions(new)
    if before == after:
        return "same" if old == new else "same opcodes"
    return f"{sum(before.values())} -> {sum(after.values())}"


def _resources(folder: Path, kernel: str) -> str:
    path = folder / f"{kernel}.ptx"
    target = re.search(r"\.target (\w+)", path.read_text()) if path.exists() else None
    if target is None:
        return "-"
    assembled = ptxas.assemble(path.read_bytes(), target[1])
    return f"{assembled.registers}+{assembled.local_bytes}B"


def _table(rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def compare(old: Path, new: Path, only: str, full: str | None, assembles: bool) -> int:
    """Prints a row for each kernel that differs, and gives the exit status."""
    before, after = _kernels(old, only), _kernels(new, only)
    rows = []
    for kernel in sorted(before | after):
        texts = {part: (_lines(old, kernel, part), _lines(new, kernel, part)) for part in PARTS}
        changed = [part for part, (first, second) in texts.items() if first != second]
        if not changed:
            continue
        status = "differs" if "schedule" in changed else "same"
        status = "new" if kernel not in before else "gone" if kernel not in after else status
        row = [status, _ptx_change(*texts["ptx"])]
        if assembles:
            row.append(f"{_resources(old, kernel)} -> {_resources(new, kernel)}")
        rows.append([*row, kernel])
        for part in changed:
            if full in (part, "both"):
                source, target = (f"{folder}/{kernel}.{part}" for folder in (old, new))
                print(*difflib.unified_diff(*texts[part], source, target, lineterm=""), sep="\n")
    if rows:
        heading = ["schedule", "instructions", *["registers+spills"] * assembles, "kernel"]
        print(*_table([heading, *rows]), sep="\n")
    print(f"{len(rows)} of {len(before | after)} kernels differ")
    return int(bool(rows) or not before)
