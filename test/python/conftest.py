"""Every test runs with the IR verified after each pass, and with a cache of its run's own."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch

# One for each way of doing `dot`: FMA, the mma.sync of Turing, Ampere and Ada, and wgmma.
TARGETS = ("sm_70", "sm_75", "sm_80", "sm_89", "sm_90")
PACKAGE_PARENT = Path(__file__).resolve().parents[2] / "python"
# All that may be skipped on a machine that has the CUDA toolkit, no GPU, and a new `.venv`.
EXPECTED_SKIPS = (
    "needs a real GPU",
    "needs OLD_JAX_PATH",
    "this ptxas has dropped sm_70",
    "could not import 'cupy'",
    "could not import 'triton'",
    "needs Triton 3.6",
)


def pytest_configure(config):
    cache = tempfile.mkdtemp(prefix="tilewright-tests-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ["TILEWRIGHT_CACHE_DIR"] = cache
    os.environ["TILEWRIGHT_VERIFY"] = "1"
    # For the processes that tests start.
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([str(PACKAGE_PARENT), *inherited])
    # The tensors are small, and the tests already run in parallel.
    torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a real GPU")


def fail_if_skipped_unexpectedly(report):
    """With STRICT_SKIPS, as in CI, a missing tool or package cannot quietly take tests away."""
    if report.skipped and os.environ.get("STRICT_SKIPS") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(expected in reason for expected in EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"This is not in EXPECTED_SKIPS: {reason}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    fail_if_skipped_unexpectedly((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_if_skipped_unexpectedly((yield).get_result())


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def unchecked(monkeypatch):
    """Makes the simulator run the very code that a GPU gets."""
    monkeypatch.setenv("TILEWRIGHT_CHECKED", "0")


@pytest.fixture(params=TARGETS)
def each_target(request, monkeypatch):
    """Runs the test once for each target, and gives its name."""
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        device = f"sm_{major}{minor}"
        # Code for sm_90 uses instructions that later GPUs dropped.
        if int(request.param[3:]) > int(device[3:]) or request.param == "sm_90" != device:
            pytest.skip(f"{device} cannot run code for {request.param}")
    monkeypatch.setenv("TILEWRIGHT_TARGET", request.param)
    return request.param
