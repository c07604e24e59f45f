"""The manual's code runs and prints what the manual says, and the manual lacks no public name.

A page's Python blocks run in order in one namespace, each as a file `example.py`. A block of text
right after one is its whole output, with its warnings and the exception that ends it.
"""

import importlib.util
import re
import shlex
import sys
import warnings
from pathlib import Path

import language_reference
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright import cli
from tilewright.runtime import options

ROOT = Path(__file__).resolve().parents[3]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [
    "README.md",
    # The code on switching would make tilewright stand in for Triton in all later tests.
    *(f"docs/guide/{x.name}" for x in MANUAL if x.parent.name == "guide" and x.stem != "switching"),
    "docs/reference/gradients.md",
    "docs/reference/programming-model.md",
    "docs/reference/tools.md",
]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)
# These lines of `explain` depend on which assembler is installed.
REGISTERS = re.compile(r"^(?:registers|occupancy): .*", re.MULTILINE)


def blocks_of(page):
    """Each Python block, with the output that the page shows for it."""
    blocks = BLOCK.findall((ROOT / page).read_text())
    assert blocks
    return blocks


class Reader:
    """Runs blocks one after another, as a reader would."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.names = folder, capsys, {"__name__": "example"}

    def run(self, code, may_fail=False):
        """Gives the block's output."""
        path = self.folder / str(len(list(self.folder.iterdir()))) / "example.py"
        path.parent.mkdir()
        path.write_text(code)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", tw.SimulatorWarning)
            warnings.filterwarnings("ignore", "a kernel got CPU arrays")
            try:
                exec(compile(code, str(path), "exec"), self.names)
            except tw.TilewrightError as error:
                if not may_fail:
                    raise
                print(f"{type(error).__name__}: {error}")
        for warning in caught:
            print(f"{warning.category.__name__}: {warning.message}")
        return re.sub(rf"{re.escape(str(self.folder))}/\d+/", "", self.capsys.readouterr().out)


@pytest.fixture
def reader(tmp_path, capsys):
    return Reader(tmp_path, capsys)


@pytest.mark.parametrize("page", PAGES)
def test_code_prints_what_the_page_says(page, reader):
    for code, expected in blocks_of(page):
        printed = reader.run(code, may_fail=True)
        assert REGISTERS.sub("", printed) == REGISTERS.sub("", expected), code


@pytest.mark.parametrize("name", ["torch", "jax", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_frameworks(name, reader, monkeypatch):
    """The page's blocks assert their own results."""
    if not importlib.util.find_spec(name):
        pytest.skip(f"needs {name}")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    kernel, *uses = (code for code, _ in blocks_of("docs/reference/frameworks.md"))
    (use,) = (each for each in uses if each.startswith(f"import {name}\n"))
    assert "assert " in use
    reader.run(kernel)
    reader.run(use)


def test_tuning(reader):
    chosen, table = (reader.run(code) for code, _ in blocks_of("docs/reference/autotuning.md"))
    assert chosen.startswith("BLOCK: ") and "tilewright (ms)  PyTorch (ms)" in table


def test_language(reader):
    for code, _ in blocks_of("docs/reference/language.md"):
        reader.run(code)
    out, x = np.zeros(3, np.int32), np.arange(20, dtype=np.float32).reshape(4, 5)
    reader.names["module"].fill[(1,)](out, 3)
    reader.names["find_row"][(1,)](out, x, 4, 30.0, 5)
    reader.names["find_row"][(1,)](out[1:], x, 4, 99.0, 5)
    assert out.tolist() == [2, -1, 7]


def test_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    page = (ROOT / "docs/reference/tools.md").read_text()
    script = re.search(r"^```sh\n(.*?)^```", page, re.S | re.M)
    for line in script[1].splitlines():
        assert cli.main(shlex.split(line)[1:]) == 0
    assert "CUresult add_launch(const add_kernel *kernel" in (tmp_path / "add.h").read_text()


def test_reference_matches_the_docstrings():
    written = language_reference.PAGE.read_text()
    assert written == language_reference.page(), "run tools/language_reference.py"


def test_reference_shows_no_private_helper():
    assert re.findall(r"`\.?_[a-z]\w*", language_reference.page()) == []


def test_every_option_and_variable_is_listed():
    page = (ROOT / "docs/reference/launching.md").read_text()
    code = "".join(path.read_text() for path in (ROOT / "python" / "tilewright").rglob("*.py"))
    variables = {
        f"TILEWRIGHT_{name}" for name in re.findall(r'\b(?:text|flag)\("([A-Z\d_]+)', code)
    }
    assert variables == set(re.findall(r"^\| `(TILEWRIGHT_\w+)`", page, re.MULTILINE))
    assert [name for name in options.OPTION_NAMES if f"`{name}`" not in page] == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *MANUAL], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (file or page.name)
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{file}#{anchor}"


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {index.parent / file for file in re.findall(r"\]\(([^)#]+)\)", index.read_text())}
    assert set(MANUAL) - listed == {index}


def test_the_code_names_only_pages_that_exist():
    folders = ["cmake", "include", "lib", "python", "test", "tools"]
    suffixes = {".cmake", ".cpp", ".h", ".py", ".sh"}
    files = [x for name in folders for x in (ROOT / name).rglob("*") if x.suffix in suffixes]
    named = {page for x in files for page in re.findall(r"\bdocs/[\w/-]+\.md", x.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize(
    "module", [tw, tl, tw.testing, tw.tools], ids=lambda module: module.__name__
)
def test_every_export_is_in_the_manual(module):
    manual = "".join(page.read_text() for page in MANUAL)
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", manual)] == []
