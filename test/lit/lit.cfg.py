"""Runs the .mlir tests: .venv/bin/lit test/lit [--param build=DIRECTORY]"""

# lit defines `config` and `lit_config`.
# ruff: noqa: F821

import os
from pathlib import Path

import lit.formats

here = Path(__file__).resolve().parent
build = Path(lit_config.params.get("build", here.parents[1] / "build" / "dev")).resolve()

config.name = "tilewright"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(here)
config.test_exec_root = str(build / "lit")
config.environment["PATH"] = os.pathsep.join(
    [
        str(build / "tools" / "tilewright-opt"),
        str(build / "test" / "lit"),
        config.environment["PATH"],
    ]
)
