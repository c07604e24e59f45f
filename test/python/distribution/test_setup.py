"""What the build does on systems other than this one. Shell functions stand in for the system."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
# Nothing is installed, and what would run as root is only written down.
SYSTEM = """
source tools/dev help >/dev/null
os_release() { echo "${!1}"; }
as_root() { echo "$*" >>"$LOG"; [[ $1 != tee ]] || cat >>"$LOG"; }
dpkg-query() { return 1; }
apt-cache() { echo "$IN_ARCHIVE"; }
curl() { [[ $* == *llvm-toolchain-@(jammy|noble)-22/Release ]]; }
install_toolchain
"""
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "MLIR_ROOT"}


@pytest.fixture
def set_up(tmp_path):
    def run(system, release="", in_archive="", **variables):
        """Gives the message of a refusal, and what ran as root."""
        log = tmp_path / "log"
        log.touch()
        variables.update(ID=system, PRETTY_NAME=system, VERSION_CODENAME=release)
        variables.update(IN_ARCHIVE=in_archive, LOG=str(log))
        done = subprocess.run(
            ["bash", "-c", SYSTEM, ROOT / "tools/dev"],
            cwd=ROOT,
            env={**ENVIRONMENT, **variables},
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == bool(done.stderr)
        return done.stderr, log.read_text()

    return run


def fake_mlir(prefix, major=22, rtti="ON", targets="X86;NVPTX"):
    folder = prefix / "lib/cmake/mlir"
    folder.mkdir(parents=True)
    (folder / "MLIRConfig.cmake").write_text(
        f"set(LLVM_VERSION_MAJOR {major})\nset(LLVM_PACKAGE_VERSION {major}.1.0)\n"
        f"set(LLVM_ENABLE_RTTI {rtti})\nset(LLVM_TARGETS_TO_BUILD {targets})\n"
    )


def test_an_archive_with_mlir_needs_no_other(set_up):
    refusal, commands = set_up("debian", "bookworm", in_archive="1:22.1.8")
    assert not refusal and "libmlir-22-dev" in commands and "apt.llvm.org" not in commands


@pytest.mark.parametrize("release", ["jammy", "noble"])
def test_ubuntu_gets_llvms_own_packages(set_up, release):
    refusal, commands = set_up("ubuntu", release)
    added = commands.index(f"https://apt.llvm.org/{release}/ llvm-toolchain-{release}-22 main")
    assert not refusal and added < commands.index("update", added) < commands.index("libmlir-22")


def test_no_source_is_added_for_a_release_that_llvm_lacks(set_up):
    refusal, commands = set_up("ubuntu", "bionic")
    assert "export MLIR_ROOT=" in refusal and "sources.list" not in commands


def test_another_system_is_told_what_to_install(set_up):
    refusal, commands = set_up("rocky")
    assert "on rocky" in refusal and "export MLIR_ROOT=" in refusal and not commands


def test_a_named_mlir_is_checked_and_nothing_is_installed(set_up, tmp_path):
    refusal, commands = set_up("rocky", MLIR_ROOT=str(tmp_path))
    assert "has no lib/cmake/mlir" in refusal and not commands
    fake_mlir(tmp_path)
    assert set_up("rocky", MLIR_ROOT=str(tmp_path)) == ("", "")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (None, "There is no MLIR in"),
        ({"major": 21}, "is release 21.1.0"),
        ({"rtti": "OFF"}, "without RTTI"),
        ({"targets": "X86"}, "without NVPTX"),
    ],
)
def test_cmake_refuses_an_unfit_mlir(settings, message, tmp_path):
    if settings:
        fake_mlir(tmp_path, **settings)
    done = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja"],
        env={**ENVIRONMENT, "MLIR_ROOT": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode and message in " ".join(done.stderr.split())
