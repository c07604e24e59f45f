"""A kernel's source with, beside each line, what the compiler did and what the line cost."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections import defaultdict
from typing import Any, Iterable, Iterator, NamedTuple

from tilewright import _runtime
from tilewright.inspection import cures
from tilewright.inspection.resources import size_of
from tilewright.ir.function import KernelFunction

_CURE = "cure: "
_WIDTH = 100


class Remark(NamedTuple):
    """What the compiler did with a line, or why it could not do better. Only `name` is stable."""

    file: str
    line: int
    name: str
    text: str


def remarks_of(kernel: _runtime.Kernel) -> list[Remark]:
    return [Remark(*fields) for fields in dict.fromkeys(kernel.remarks)]


def _traffic(line: dict[str, Any]) -> str:
    parts = [
        f"{size_of(line[f'bytes_{how}'])} {how}"
        for how in ("loaded", "stored")
        if line[f"bytes_{how}"]
    ]
    if line["uncoalesced_requests"]:
        parts.append(
            f"{line['uncoalesced_requests']} of {line['global_requests']} accesses uncoalesced"
        )
    if line["bank_conflicts"]:
        parts.append(
            f"{line['bank_conflicts']} bank conflicts in {line['shared_requests']} shared accesses"
        )
    return ", ".join(parts)


def _notes(
    kernel: _runtime.Kernel, statistics: list[dict[str, Any]]
) -> dict[tuple[str, int], list[str]]:
    notes = defaultdict(list)
    for file, line, name, text in remarks_of(kernel):
        # The manual has more on each refusal under its name.
        notes[file, line].append(f"{text} [{name}]" if name.startswith("no-") else text)
        if cure := cures.cure_for(name, text):
            notes[file, line].append(_CURE + cure)
    for entry in statistics:
        beside = notes[entry["file"], entry["line"]]
        has_cure = any(note.startswith(_CURE) for note in beside)
        if text := _traffic(entry):
            beside.append(f"last run: {text}")
        if entry["uncoalesced_requests"] and not has_cure:
            beside.append(_CURE + cures.UNCOALESCED)
    return {place: texts for place, texts in notes.items() if texts}


def _annotated(number: int, source: str, notes: list[str]) -> Iterator[str]:
    yield f"{number:5}  {source}".rstrip()
    indent = " " * (7 + len(source) - len(source.lstrip()))
    for note in notes:
        lead = indent + ("  " if note.startswith(_CURE) else "^ ")
        width = max(_WIDTH, len(indent) + _WIDTH // 2)
        yield from textwrap.wrap(
            note,
            width,
            initial_indent=lead,
            subsequent_indent=indent + "  ",
            break_on_hyphens=False,
        )


def _assumptions(names: list[str], facts: dict[str, Any]) -> Iterator[str]:
    for name, known in zip(names, facts["arguments"]):
        divisor, is_one, _, least, most = known
        if is_one:
            yield f"{name} == 1"
        elif divisor > 1:
            yield f"{name} % {divisor} == 0"
        if least and not is_one:
            yield f"{least - 1} < {name}" + (f" <= {most}" if most else "")
    if facts["disjoint"]:
        yield "written tensors overlap no others"
    if facts["has_huge_tensor"]:
        yield "a tensor that needs 64-bit offsets"
    if facts["has_many_programs"] or facts["is_crowded"]:
        yield "a large grid"
    if facts["fits_one_wave"]:
        yield "a grid that fits the GPU at once"


def explain(
    function: KernelFunction,
    kernel: _runtime.Kernel,
    *,
    target: str,
    is_checked: bool,
    names: list[str],
    facts: bytes,
    statistics: list[dict[str, Any]],
    resources: Iterable[str],
) -> str:
    """`names` are the run-time arguments'. `resources` are the last lines."""
    notes = _notes(kernel, statistics)
    build = ", checked build" if is_checked else ""
    lines = [f"{function.__name__} for {target}{build}"]
    known = _runtime.unpack_facts(facts)
    if assumed := ", ".join(_assumptions(names, known)):
        lines.append(f"compiled for: {assumed}")
    if not known["allows_conditions"]:
        lines.append(cures.FAILED_CONDITIONS)
    lines.append("")
    for number, source in enumerate(function.src.rstrip("\n").split("\n"), function.line):
        lines += _annotated(number, source, notes.pop((function.file, number), []))

    # What is left is in helpers, or belongs to no line.
    general = [note for (_, number), texts in notes.items() if not number for note in texts]
    shown = None
    for file, number in sorted(place for place in notes if place[1]):
        if file != shown:
            lines += ["", f"in {os.path.basename(file)}:"]
            shown = file
        lines += _annotated(number, linecache.getline(file, number).rstrip(), notes[file, number])
    return "\n".join([*lines, "", *general, *resources])
