"""The manual's terminal sessions, typed into a real terminal.

A `py` block is a file, which its first line names. The `console` block after it has a command, and
all that the terminal then shows. A line of three dots stands for any lines.
"""

import contextlib
import os
import pty
import re
import select
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = Path(__file__).resolve().parents[3] / "docs/guide/debugging.md"
SESSION = re.compile(r"^```py\n(# (\S+)\n.*?)^```\n\n```console\n\$ (.*?)\n(.*?)^```", re.S | re.M)
SESSIONS = SESSION.findall(PAGE.read_text())
PROMPT = "(Pdb) "


def converse(command, folder, answers):
    """What the terminal shows, when each prompt gets the next answer."""
    terminal, inside = pty.openpty()
    env = {**os.environ, "TERM": "dumb", "PYTHONBREAKPOINT": "pdb.set_trace"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], inside)
    process = subprocess.Popen(f"exec env {command}", shell=True, cwd=folder, env=env, **streams)
    os.close(inside)
    shown = ""
    try:
        # Reading fails once the process has closed its side.
        with contextlib.suppress(OSError):
            while select.select([terminal], [], [], 240)[0]:
                shown += os.read(terminal, 4096).decode()
                if shown.endswith(PROMPT):
                    os.write(terminal, f"{answers.pop(0)}\n".encode())
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
    return shown.replace("\r", "").replace(f"{folder}/", "")


def test_every_session_is_found():
    assert len(SESSIONS) == PAGE.read_text().count("```console") > 0


@pytest.mark.parametrize(
    ("code", "name", "command", "expected"), SESSIONS, ids=[s[1] for s in SESSIONS]
)
def test_session(code, name, command, expected, tmp_path):
    (tmp_path / name).write_text(code)
    python = shlex.quote(sys.executable)
    command = command.replace("python ", f"{python} ")
    command = re.sub("^tilewright ", f"{python} -m tilewright ", command)
    answers = [line[len(PROMPT) :] for line in expected.splitlines() if line.startswith(PROMPT)]
    shown = converse(command, tmp_path, answers)
    assert re.fullmatch("(?s:.*)".join(map(re.escape, expected.split("...\n"))), shown), shown
