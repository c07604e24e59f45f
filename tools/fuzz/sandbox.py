"""A child process for kernels, so that a crash or a hang is an outcome like any other."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import signal
import tempfile
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Callable

from fuzz.execute import Outcome

# The server imports PyTorch once, and each child starts as a copy of it.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["fuzz.execute", "fuzz.generator"])


def serve(connection: Connection, log: str) -> None:
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        connection.send(function(*arguments))


class Sandbox:
    def __init__(self, device: str, timeout: float) -> None:
        self.device, self.timeout = device, timeout
        self._child: BaseProcess | None = None
        self._log = tempfile.NamedTemporaryFile("w+", errors="replace")  # noqa: SIM115

    def run(self, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
        """Calls `function(*arguments, device)` in the child."""
        if self._child is None:
            self._connection, theirs = CONTEXT.Pipe()
            self._child = CONTEXT.Process(target=serve, args=(theirs, self._log.name), daemon=True)
            self._child.start()
            theirs.close()
        self._log.truncate(0)
        self._connection.send((function, (*arguments, self.device)))
        if not self._connection.poll(self.timeout):
            self.stop()
            return Outcome("timeout")
        try:
            outcome = self._connection.recv()
        except (EOFError, ConnectionError):
            self.stop()
            self._log.seek(0)
            return Outcome("crash", self._log.read(2000))
        # After a fault, the driver refuses all further work from the process.
        if self.device != "cpu" and outcome.is_failure and not outcome.is_about_values:
            self.stop()
        return outcome

    def stop(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.join()
            self._connection.close()
            self._child = None

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._log.close()
