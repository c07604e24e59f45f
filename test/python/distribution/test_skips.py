"""In CI, a test that is skipped for an unexpected reason fails."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

@pytest.mark.skip(reason="needs a real GPU")
def test_expected(): pass

@pytest.mark.xfail
def test_known_to_fail(): assert False

def test_unexpected(): pytest.skip("needs a tool")
"""


def test_unexpected_skips_fail(tmp_path):
    folder = tmp_path / "test" / "python"
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "conftest.py", folder)
    (folder / "test_some.py").write_text(TESTS)
    (folder / "test_whole.py").write_text("import pytest\npytest.importorskip('an_absent_package')")
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    environment = {**os.environ, "STRICT_SKIPS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert "1 failed, 1 skipped, 1 xfailed, 1 error" in done.stdout and done.returncode == 1
