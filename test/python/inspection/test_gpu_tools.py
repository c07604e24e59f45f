"""NVIDIA's tools show the lines of Python."""

import shutil
import subprocess
import sys

import pytest
from processes import HERE

pytestmark = pytest.mark.gpu

# Under these tools, PyTorch takes long to start.
LAUNCH = """
from types import SimpleNamespace
from small_kernels import increment, tl, tw
device = tw._runtime.CudaDevice.get(0)
memory = tw._runtime.Scratch(device, 256)
increment[({programs},)](SimpleNamespace(data_ptr=lambda: memory.address, dtype=tl.float32), 2**30)
device.synchronize(0)
"""


def run(tool, *options, programs):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    command = [tool, *options, sys.executable, "-c", LAUNCH.format(programs=programs)]
    return subprocess.run(command, cwd=HERE, capture_output=True, text=True, timeout=240).stdout


def test_compute_sanitizer_names_the_line_of_a_bad_access():
    report = run("compute-sanitizer", "--print-limit=1", "--show-backtrace=no", programs=2)
    assert "Invalid __global__ read" in report and "small_kernels.py:16" in report, report


def test_nsight_compute_puts_the_source_beside_the_instructions():
    options = ["--kernel-name=increment", "--clock-control=none", "--section=SourceCounters"]
    options += ["--import-source=yes", "--page=source", "--print-source=cuda,sass"]
    report = run("ncu", *options, programs=1)
    assert "small_kernels.py" in report and "tl.store(x + at" in report, report
