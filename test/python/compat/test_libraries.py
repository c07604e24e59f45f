"""Other people's code on tilewright. It runs in a process of its own, where `triton` is ours."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tilewright.compat.inductor import SUPPORTED_RELEASES


def run_as_triton(checks, tmp_path):
    command = ["-m", "tilewright.compat", "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    done = subprocess.run(
        [sys.executable, *command],
        cwd=Path(__file__).parent,
        env={**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def test_liger_kernel(tmp_path):
    if importlib.util.find_spec("liger_kernel") is None:
        pytest.skip("needs the liger-kernel package")
    run_as_triton("liger_checks.py", tmp_path)


def test_torch_compile(tmp_path):
    if ".".join(torch.__version__.split(".")[:2]) not in SUPPORTED_RELEASES:
        pytest.skip(f"needs one of the PyTorch releases {', '.join(SUPPORTED_RELEASES)}")
    run_as_triton("inductor_checks.py", tmp_path)
