"""Other people's code on tilewright. It runs in a process of its own, where `triton` is ours."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tilewright.compat.inductor import OLDEST_RELEASE, release_of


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


@pytest.mark.parametrize("checks", ["inductor_checks.py", "inductor_worker_checks.py"])
def test_torch_compile(tmp_path, checks):
    if release_of(torch.__version__) < OLDEST_RELEASE:
        pytest.skip("needs PyTorch {}.{} or later".format(*OLDEST_RELEASE))
    run_as_triton(checks, tmp_path)
