"""The tool that compares the code of two builds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from corpus.compare import compare

TOOLS = Path(__file__).resolve().parents[3] / "tools"
ADD = "sm_90/example/add/add_kernel"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    only = "example/add|sm_90/(gemm/bf16-(1024|8192)/BM=128|serving/moe-128.*BN=64)"
    path = os.pathsep.join([str(TOOLS), os.environ["PYTHONPATH"]])
    command = [sys.executable, "-m", "corpus", "write", folder, "-k", only]
    subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, check=True)
    return folder


@pytest.fixture
def new(old, tmp_path):
    return shutil.copytree(old, tmp_path / "new")


def edit(path, before, after):
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after))


def test_kernels_are_those_that_an_h100_gets(old):
    for target in ("sm_80", "sm_90"):
        ptx = (old / target / "example/add/add_kernel.ptx").read_text()
        assert f".target {target}" in ptx and ".v4." in ptx and "trap" not in ptx
    # 64 programs fit in one wave and 2,048 do not, so only the latter are persistent.
    small, large = (next(old.glob(f"sm_90/gemm/bf16-{n}/*/*.schedule")) for n in (1024, 8192))
    assert "multiprocessors minimum" in large.read_text()
    assert "multiprocessors minimum" not in small.read_text()


def test_line_tables_are_no_difference(old, new, capsys):
    edit(new / f"{ADD}.ptx", "add.py", "moved.py")
    edit(new / f"{ADD}.ptx", ".loc\t1 ", ".loc\t1 9")
    assert compare(old, new, "", None, False) == 0
    assert capsys.readouterr().out.startswith("0 of")


def test_changes_are_listed_shown_and_filtered(old, new, capsys):
    edit(new / f"{ADD}.ptx", "ret;", "membar.gl;\n\tret;")
    edit(new / f"{ADD}.schedule", "threads: ", "threads: 1")
    shutil.rmtree(new / "sm_80")
    assert compare(old, new, "", "ptx", False) == 1
    lines = capsys.readouterr().out.splitlines()
    rows = {line.split()[-1]: line.split() for line in lines[-3:-1]}
    status, before, _, after, _ = rows[ADD]
    assert (status, int(after) - int(before)) == ("differs", 1)
    assert rows[ADD.replace("90", "80")][0] == "gone"
    assert "+\tmembar.gl;" in lines and not any("threads: " in line for line in lines)
    assert compare(old, new, "gemm", None, False) == 0
