"""Liger, flash-linear-attention and torch.compile on tilewright and on Triton. Needs a GPU.

    python libraries.py [PATTERN ...] [--patience SECONDS] [--json FILE]

Each workload has a process of its own for each compiler. They all start at once and make their
inputs, and then take turns. Ratios above 1 mean that tilewright is faster.

An operator's first call is made with empty caches, while the other processes wait. Triton takes
minutes over those that have hundreds of configurations, so these run side by side, on a core each,
and are stopped after --patience. Their steps are timed in another process, which tunes in full but
has Triton's usual cache of compiled kernels.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Dict, Sequence

import numpy as np
from library_workloads import LONG_TO_TUNE, MODELS, WORKLOADS

OURS, THEIRS = "tilewright", "triton"
COMMANDS = {OURS: [sys.executable, "-m", "tilewright.compat"], THEIRS: [sys.executable]}
CACHES = ("TILEWRIGHT_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")
WORKER = str(Path(__file__).with_name("library_worker.py"))
TURNS = 3
# Liger's group_norm sums gradients with bfloat16 atomics, whose order moves them by some 4%.
TOLERANCE = 0.1

Row = Dict[str, Any]


class Worker:
    """A process of library_worker.py, which lasts no longer than `stack`."""

    def __init__(self, name: str, subject: str, is_cold: bool, stack: contextlib.ExitStack) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = subprocess.Popen(
            [*COMMANDS[subject], WORKER, name, str(theirs.fileno())],
            env={**os.environ, **dict.fromkeys(CACHES if is_cold else (), folder)},
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        theirs.close()
        stack.callback(self.stop)

    def begin(self, measure: str) -> None:
        self._pipe.send(measure)

    def answer(self, timeout: float | None = None) -> Any:
        return self._pipe.recv() if self._pipe.poll(timeout) else None

    def ask(self, measure: str) -> Any:
        self.begin(measure)
        return self.answer()

    def stop(self) -> None:
        """Also ends the assemblers and the compiling processes that it has started."""
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def first_calls_side_by_side(workers: Sequence[Worker], patience: float | None = None) -> list[Any]:
    """None stands for a call that has not ended in time."""
    for worker in workers:
        worker.begin("first_call")
    start = time.monotonic()
    return [w.answer(patience and max(start + patience - time.monotonic(), 0)) for w in workers]


def compare(name: str, pair: dict[str, Worker], firsts: dict[str, Any]) -> Row:
    """Times the steps in turns, so that both meet the same clocks."""
    samples = zip(*(firsts[subject].pop("samples") for subject in pair))
    gap = float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in samples]))
    row: Row = {"name": name, "gap": gap, "first": firsts, "step": {}, "kernels": {}}
    turns = [{s: worker.ask("step_times") for s, worker in pair.items()} for _ in range(TURNS)]
    for subject in pair:
        row["step"][subject] = statistics.median(ms for turn in turns for ms in turn[subject])
    for subject, worker in pair.items():
        row["kernels"][subject] = worker.ask("kernel_times")
        worker.stop()
    return row


def busy(row: Row) -> dict[str, float]:
    return {subject: sum(kernels.values()) for subject, kernels in row["kernels"].items()}


def ratio(times: dict[str, float]) -> float:
    return times[THEIRS] / times[OURS]


def columns(times: dict[str, float]) -> str:
    return f"{times[OURS]:8.3f} {times[THEIRS]:8.3f} {ratio(times):6.2f}x"


def print_speed(row: Row) -> None:
    verdict = "" if row["gap"] < TOLERANCE else "  WRONG"
    print(
        f"{row['name']:26}step, ms {columns(row['step'])}   kernels {columns(busy(row))}   "
        f"results differ by {row['gap']:.0e}{verdict}",
        flush=True,
    )


def print_first_call(row: Row) -> None:
    whole, launches = (
        {subject: first.get(part, math.nan) for subject, first in row["first"].items()}
        for part in ("seconds", "in_launches")
    )
    detail = "at least" if math.isnan(launches[THEIRS]) else f"in launches {columns(launches)}"
    print(f"{row['name']:26}first call, s {columns(whole)}   {detail}", flush=True)


def print_means(label: str, rows: list[Row]) -> None:
    for what, times in (("steps", [r["step"] for r in rows]), ("kernels", list(map(busy, rows)))):
        if ratios := list(map(ratio, times)):
            mean = statistics.geometric_mean(ratios)
            print(f"{len(rows)} {label}, {what}: mean {mean:.3f}, worst {min(ratios):.3f}")


def measure(names: list[str], patience: float, stack: contextlib.ExitStack) -> list[Row]:
    long = [name for name in names if name in LONG_TO_TUNE]
    pairs = {
        name: {s: Worker(name, s, s == OURS or name not in long, stack) for s in COMMANDS}
        for name in names
    }
    cold = [Worker(name, THEIRS, True, stack) for name in long]
    for worker in (*cold, *(each for pair in pairs.values() for each in pair.values())):
        worker.answer()

    # Dynamo and Inductor take most of a model's first call, which is therefore not compared.
    models = [worker for name in names if name in MODELS for worker in pairs[name].values()]
    warmed = dict(zip(models, first_calls_side_by_side(models)))
    rows = {}
    for name in sorted(names, key=lambda name: name not in MODELS):
        firsts = {s: warmed.get(w) or w.ask("first_call") for s, w in pairs[name].items()}
        rows[name] = compare(name, pairs[name], firsts)
        print_speed(rows[name])
        if name not in (*MODELS, *long):
            print_first_call(rows[name])
    for name, first in zip(long, first_calls_side_by_side(cold, patience)):
        rows[name]["first"][THEIRS] = first or {"seconds": patience}
        rows[name]["first"][THEIRS].pop("samples", None)
        print_first_call(rows[name])
    return [rows[name] for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of workload names")
    parser.add_argument("--patience", type=float, default=60, help="for Triton's long first calls")
    parser.add_argument("--json", type=Path, help="a file for all figures, each kernel's too")
    args = parser.parse_args()
    names = [name for name in WORKLOADS if any(part in name for part in args.patterns)]
    if not names:
        parser.error(f"no workload matches; there are {', '.join(WORKLOADS)}")
    with contextlib.ExitStack() as stack:
        rows = measure(names, args.patience, stack)
    if args.json:
        args.json.write_text(json.dumps(rows, indent=1))
    print_means("operators", [row for row in rows if row["name"] not in MODELS])
    print_means("compiled models", [row for row in rows if row["name"].startswith("inductor/")])
    sys.exit(not all(row["gap"] < TOLERANCE for row in rows))


if __name__ == "__main__":
    main()
