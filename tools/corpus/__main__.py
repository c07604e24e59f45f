"""Compile the benchmarks' and the examples' kernels with no GPU, or compare two builds' code."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/dev corpus", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    write = commands.add_parser("write", help="write each kernel's schedule and PTX")
    write.add_argument("folder", type=Path)
    write.add_argument("--targets", default="sm_80,sm_90")
    diff = commands.add_parser("diff", help="list the kernels that differ; exit with 1 if any do")
    diff.add_argument("old", type=Path)
    diff.add_argument("new", type=Path)
    diff.add_argument(
        "--full",
        nargs="?",
        const="both",
        choices=("schedule", "ptx", "both"),
        help="print the differences too",
    )
    diff.add_argument("--ptxas", action="store_true", help="add registers and spills")
    for command in (write, diff):
        command.add_argument(
            "-k",
            "--only",
            default="",
            metavar="REGEX",
            help="search for this in TARGET/CASE, such as sm_90/gemm/bf16-1024/BM=64,...",
        )
    arguments = parser.parse_args()
    if arguments.command == "diff":
        for folder in (arguments.old, arguments.new):
            if not any(folder.glob("sm_*")):
                parser.error(f"{folder} holds no corpus")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if arguments.command == "diff":
        from corpus.compare import compare

        return compare(
            arguments.old, arguments.new, arguments.only, arguments.full, arguments.ptxas
        )

    # CPU tensors, but the code that a GPU would get.
    os.environ.update(CUDA_VISIBLE_DEVICES="", TILEWRIGHT_CHECKED="0", SUBJECT="tilewright")
    sys.path += [str(ROOT / "tools" / "bench"), str(ROOT / "examples")]
    from corpus.write import write

    return write(arguments.folder, arguments.targets.split(","), arguments.only)


if __name__ == "__main__":
    sys.exit(main())
