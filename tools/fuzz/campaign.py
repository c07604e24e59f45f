"""Runs many seeds in several sandboxes, and writes each failure to a file."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from fuzz.case import Case
from fuzz.execute import Outcome, check, execute
from fuzz.generator import generate
from fuzz.sandbox import Sandbox
from fuzz.shrink import shrink


def run_seed(seed: int, theme: str | None, target: str | None, device: str) -> Outcome:
    return execute(*generate(seed, theme, target), device)


def shrunk(case: Case, outcome: Outcome, sandbox: Sandbox, seconds: float) -> tuple[Case, Outcome]:
    deadline, outcomes = time.monotonic() + seconds, [outcome]

    def still_fails(attempt: Case) -> bool:
        if time.monotonic() > deadline:
            return False
        new = sandbox.run(check, attempt)
        if new.signature == outcome.signature:
            outcomes.append(new)
        return new is outcomes[-1]

    return shrink(case, still_fails), outcomes[-1]


def describe(outcome: Outcome) -> str:
    return f"{outcome.kind}: {outcome.message}".rstrip(": \n")


@dataclass
class Campaign:
    output: Path
    first_seed: int = 0
    count: int | None = None
    seconds: float = math.inf
    theme: str | None = None
    target: str | None = None
    device: str = "cpu"
    jobs: int = 1
    # For one kernel.
    timeout: float = 120
    # For each of the first few failures with one signature.
    shrink_seconds: float = 60
    most_shrunk: int = 2
    tally: Counter[str] = field(default_factory=Counter)
    # How many of the kernels that passed went through each transformation.
    reached: Counter[str] = field(default_factory=Counter)
    failures: list[Path] = field(default_factory=list)

    def run(self) -> None:
        self._deadline = time.monotonic() + self.seconds
        self._seeds = itertools.islice(itertools.count(self.first_seed), self.count)
        self._lock = threading.Lock()
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                for job in [pool.submit(self._work) for _ in range(self.jobs)]:
                    job.result()
            finally:
                self._deadline = 0

    def _next_seed(self) -> int | None:
        with self._lock:
            return next(self._seeds, None) if time.monotonic() < self._deadline else None

    def _work(self) -> None:
        with Sandbox(self.device, self.timeout) as sandbox:
            while (seed := self._next_seed()) is not None:
                outcome = sandbox.run(run_seed, seed, self.theme, self.target)
                with self._lock:
                    self.tally[outcome.signature] += 1
                    self.reached.update(outcome.reached)
                    is_new = self.tally[outcome.signature] <= self.most_shrunk
                if outcome.is_failure:
                    self._report(seed, outcome, sandbox, self.shrink_seconds if is_new else 0)

    def _report(self, seed: int, outcome: Outcome, sandbox: Sandbox, seconds: float) -> None:
        case, _ = generate(seed, self.theme, self.target)
        if seconds and outcome.kind != "timeout":
            case, outcome = shrunk(case, outcome, sandbox, seconds)
        path = self.output / f"seed_{seed}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(case.to_text(describe(outcome)))
        self.failures.append(path)
        print(f"{path}: {outcome.signature}", flush=True)
