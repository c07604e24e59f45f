"""A kernel's source with, beside each line, what the compiler did and what the line cost."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from typing import Any, Callable, Iterator, NamedTuple

from tilewright import _runtime
from tilewright.errors import AssemblerError
from tilewright.ir.function import KernelFunction

_WARP_SIZE = 32


class Remark(NamedTuple):
    """What the compiler did with a line, or why it could not do better. Only `name` is stable."""

    file: str
    line: int
    name: str
    text: str


def remarks_of(kernel: _runtime.Kernel) -> list[Remark]:
    return [Remark(*fields) for fields in dict.fromkeys(kernel.remarks)]


def _size(count: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{count / unit:.4g} {name}"
    return f"{count} bytes"


def _traffic(line: dict[str, Any]) -> str:
    parts = [
        f"{_size(line[f'bytes_{how}'])} {how}"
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
        # The manual lists a cure under the name of each refusal.
        notes[file, line].append(f"{text} [{name}]" if name.startswith("no-") else text)
    for entry in statistics:
        if text := _traffic(entry):
            notes[entry["file"], entry["line"]].append(f"last run: {text}")
    return notes


def _annotated(number: int, source: str, notes: list[str]) -> Iterator[str]:
    yield f"{number:5}  {source}".rstrip()
    indent = " " * (len(source) - len(source.lstrip()))
    for note in notes:
        yield f"{'':5}  {indent}^ {note}"


def _assumptions(names: list[str], facts: dict[str, Any]) -> Iterator[str]:
    for name, known in zip(names, facts["arguments"]):
        divisor, is_one, _ = known
        if is_one:
            yield f"{name} == 1"
        elif divisor > 1:
            yield f"{name} % {divisor} == 0"
    if facts["disjoint"]:
        yield "written tensors overlap no others"
    if facts["has_huge_tensor"]:
        yield "a tensor that needs 64-bit offsets"
    if facts["has_many_programs"]:
        yield "a large grid"
    if facts["fits_one_wave"]:
        yield "a grid that fits the GPU at once"


def _resources(
    plan: dict[str, Any], registers: Callable[[], tuple[int, int]] | None
) -> Iterator[str]:
    cluster = f", in clusters of {plan['cluster_size']}" if plan["cluster_size"] > 1 else ""
    yield f"thread block: {plan['threads'] // _WARP_SIZE} warps{cluster}"
    yield f"shared memory: {_size(plan['shared_bytes'])}"
    if registers is None:
        yield "registers: unknown without a GPU or ptxas"
        return
    try:
        count, spills = registers()
        # The assembler counts spills together with the arrays of `sin` and `printf`.
        local = f"{spills} spilled or in arrays" if spills else "0 spilled"
        yield f"registers: {count} per thread, {local}"
    except AssemblerError as error:
        yield f"registers: unknown, as ptxas said: {error}"


def explain(
    function: KernelFunction,
    kernel: _runtime.Kernel,
    *,
    target: str,
    is_checked: bool,
    names: list[str],
    facts: bytes,
    statistics: list[dict[str, Any]],
    registers: Callable[[], tuple[int, int]] | None,
) -> str:
    """`names` are the run-time arguments'. `registers` gives those used, and the words spilled."""
    notes = _notes(kernel, statistics)
    build = ", checked build" if is_checked else ""
    lines = [f"{function.__name__} for {target}{build}"]
    if assumed := ", ".join(_assumptions(names, _runtime.unpack_facts(facts))):
        lines.append(f"compiled for: {assumed}")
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
    return "\n".join([*lines, "", *general, *_resources(kernel.plan, registers)])
