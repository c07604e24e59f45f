"""Tells a waiting user how far the autotuner is."""

from __future__ import annotations

import sys
import time

_QUIET_SECONDS = 1


class Progress:
    """One line on a terminal, once the wait is long enough to notice."""

    def __init__(self, name: str) -> None:
        self._name, self._start, self._is_shown = name, time.monotonic(), False

    def show(self, text: str) -> None:
        is_long = time.monotonic() - self._start >= _QUIET_SECONDS
        if is_long and sys.stderr is not None and sys.stderr.isatty():
            print(f"\r\x1b[Ktuning {self._name}: {text}", end="", file=sys.stderr, flush=True)
            self._is_shown = True

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
