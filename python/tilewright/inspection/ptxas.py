"""NVIDIA's assembler, where it is installed, to look at kernels without a GPU."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tilewright.errors import AssemblerError


class Assembled(NamedTuple):
    cubin: bytes
    registers: int
    local_bytes: int


def find() -> str | None:
    return shutil.which("ptxas")


def assemble(ptx: bytes, target: str) -> Assembled:
    program = find()
    if program is None:
        raise AssemblerError("a cubin needs a GPU, or NVIDIA's ptxas on the PATH")
    with tempfile.TemporaryDirectory() as directory:
        source, cubin = Path(directory, "kernel.ptx"), Path(directory, "kernel.cubin")
        source.write_bytes(ptx)
        command = [program, f"-arch={target}", "-v", "-lineinfo", str(source), "-o", str(cubin)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise AssemblerError(done.stderr.strip())

        def count(pattern: str) -> int:
            return max(map(int, re.findall(pattern, done.stdout + done.stderr)), default=0)

        registers, local_bytes = count(r"Used (\d+) registers"), count(r"(\d+) bytes stack frame")
        return Assembled(cubin.read_bytes(), registers, local_bytes)
