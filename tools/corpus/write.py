"""Compiles the cases, runs none, and writes down what the compiler made."""

from __future__ import annotations

import linecache
import os
import re
import shutil
from collections import Counter
from pathlib import Path
from typing import Any, Callable, Iterator
from unittest import mock

from corpus.cases import cases
from corpus.unfilled import Unfilled
from tilewright import OutOfResources
from tilewright.runtime import CompiledKernel, launches
from tilewright.runtime.specialization import Specialization

H100_MULTIPROCESSORS = 132
_OPERANDS = {"constant": "", "argument": "arg", "grid": "grid"}


def _as_on_h100() -> Any:
    """Whether a grid fits in one wave chooses the variant, and the simulator's GPU is tiny."""
    return mock.patch.object(Specialization, "multiprocessors", H100_MULTIPROCESSORS)


def _brief(value: Any) -> str:
    """A part of a launch plan. Its expressions are in postfix order."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {_brief(part)}" for name, part in value.items())
    if isinstance(value, list):
        return f"[{' '.join(map(_brief, value))}]"
    if isinstance(value, tuple) and isinstance(value[0], str):
        step, operand = value
        return f"{_OPERANDS[step]}{operand}" if step in _OPERANDS else step
    return str(value)


def _summary(compiled: CompiledKernel) -> Iterator[str]:
    yield compiled.asm["planned"].partition("#tile.schedule<")[2].partition(">")[0]
    for name, value in compiled._kernel.plan.items():
        for item in value if isinstance(value, list) else [value]:
            yield f"{name}: {_brief(item)}"
    # A line's text stays the same when lines are added above it, and its number does not.
    for file, line, name, text in compiled.remarks:
        yield f"{name}: {text}  @ {linecache.getline(file, line).strip()}".rstrip(" @")


def _files(launch: Callable[[], Any]) -> dict[str, str]:
    with Unfilled(), _as_on_h100():
        kernels = dict.fromkeys(each.compiled for each in launches.record(launch))
    files = {}
    seen: Counter[str] = Counter()
    for compiled in kernels:
        seen[compiled.name] += 1
        name = compiled.name + (f"-{seen[compiled.name]}" if seen[compiled.name] > 1 else "")
        files[f"{name}.schedule"] = "".join(f"{line}\n" for line in _summary(compiled))
        files[f"{name}.ptx"] = compiled.asm["ptx"]
    return files


def write(folder: Path, targets: list[str], only: str) -> int:
    """Gives the exit status. A configuration that does not fit its target is no failure."""
    tally: Counter[str] = Counter(kernels=0)
    for case, launch in cases():
        for target in targets:
            name = f"{target}/{case}"
            if not re.search(only, name):
                continue
            os.environ["TILEWRIGHT_TARGET"] = target
            try:
                files = _files(launch)
                tally["kernels"] += len(files) // 2
            except Exception as error:
                # A compilation error opens with a path, which differs between checkouts.
                reason = f"{type(error).__name__}: {getattr(error, 'message', error)}"
                files = {"failed.schedule": f"{reason}\n"}
                is_refused = isinstance(error, OutOfResources)
                tally["too large" if is_refused else "failed"] += 1
                if not is_refused:
                    print(f"{name}: {reason}", flush=True)
            shutil.rmtree(folder / name, ignore_errors=True)
            (folder / name).mkdir(parents=True)
            for file, text in files.items():
                (folder / name / file).write_text(text)
    print(f"{folder}:", ", ".join(f"{count} {what}" for what, count in tally.items()))
    return int(tally["failed"] > 0 or tally["kernels"] == 0)
