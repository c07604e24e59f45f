"""The package needs nothing but Python, glibc and, for a GPU, the driver.

A wheel's modules are built as these are, but on an older glibc, which `tools/dev wheel` checks.
"""

import importlib.util
import os
import re
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

import tilewright

ROOT = Path(__file__).resolve().parents[3]
PACKAGE = Path(tilewright.__file__).parent
PARTS_OF_GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread))\.so\.\d+")


@pytest.fixture(params=["_compiler", "_runtime"])
def module(request):
    return Path(importlib.util.find_spec(f"tilewright.{request.param}").origin)


def read_elf(option, path):
    return subprocess.check_output(["readelf", "--wide", option, path], text=True)


def run_alone(*arguments, cache):
    """Run Python with no program on its PATH and no setting but the package's place."""
    environment = {"PATH": "", "PYTHONPATH": str(PACKAGE.parent), "TILEWRIGHT_CACHE_DIR": cache}
    if "LD_LIBRARY_PATH" in os.environ:
        environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


def test_needs_only_glibc(module):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", read_elf("--dynamic", module))
    assert "libc.so.6" in needed
    assert [name for name in needed if not PARTS_OF_GLIBC.fullmatch(name)] == []


def test_exports_only_its_entry_point(module):
    rows = (line.split() for line in read_elf("--dyn-syms", module).splitlines()[3:])
    exported = [row[7] for row in rows if row[6] != "UND"]
    assert exported == [f"PyInit_{module.name.split('.')[0]}"]


def test_fits_in_a_small_wheel(tmp_path):
    files = [path for path in PACKAGE.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    size = 0
    for path in files:
        if path.suffix == ".so":
            subprocess.check_call(["strip", path, "-o", tmp_path / "stripped"])
            path = tmp_path / "stripped"
        size += len(zlib.compress(path.read_bytes()))
    assert size <= 25 * 2**20


def test_libdevice_comes_with_its_notice():
    assert (PACKAGE / "libdevice" / "libdevice.10.bc").read_bytes().startswith(b"BC\xc0\xde")
    assert "NVIDIA" in (PACKAGE / "libdevice" / "NOTICE.txt").read_text()


def test_import_loads_no_framework_and_no_driver(tmp_path):
    script = (
        "import sys, tilewright, tilewright.language\n"
        "print(*sys.modules)\n"
        "print(open('/proc/self/maps').read())"
    )
    modules, libraries = run_alone("-c", script, cache=tmp_path).split("\n", 1)
    assert "tilewright.language" in modules.split()
    assert not {"torch", "numpy", "jax", "cupy"} & set(modules.split())
    assert "libcuda" not in libraries


def test_example_runs_with_an_empty_path(tmp_path):
    assert "matches PyTorch" in run_alone(ROOT / "examples" / "gelu.py", cache=tmp_path)


def test_no_file_has_a_name_that_wheels_leave_out():
    assert list(PACKAGE.rglob("*.dist-info")) == []


def test_the_changelog_has_this_version():
    assert f"\n## {tilewright.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
