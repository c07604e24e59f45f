"""The manual's code runs, and prints what the manual says.

A page's Python blocks run in order in one namespace, each as a file `example.py`. A block of text
right after one is its whole output, with its warnings and the exception that ends it.
"""

import re
import warnings
from pathlib import Path

import pytest

import tilewright as tw

ROOT = Path(__file__).resolve().parents[3]
PAGES = ["README.md", "docs/programming-model.md", "docs/debugging.md"]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```$)?", re.DOTALL | re.MULTILINE)


def run(code, path, namespace):
    path.parent.mkdir()
    path.write_text(code)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tw.SimulatorWarning)
        warnings.filterwarnings("ignore", "a kernel got CPU arrays")
        try:
            exec(compile(code, str(path), "exec"), namespace)
        except tw.TilewrightError as error:
            print(f"{type(error).__name__}: {error}")
    for warning in caught:
        print(f"{warning.category.__name__}: {warning.message}")


@pytest.mark.parametrize("page", PAGES)
def test_code_prints_what_the_page_says(page, tmp_path, capsys):
    blocks, namespace = BLOCK.findall((ROOT / page).read_text()), {"__name__": "example"}
    assert blocks
    for number, (code, expected) in enumerate(blocks):
        run(code, tmp_path / str(number) / "example.py", namespace)
        printed = re.sub(rf"{re.escape(str(tmp_path))}/\d+/", "", capsys.readouterr().out)
        assert printed == expected, code


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / (file or page.name)
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{file}#{anchor}"


@pytest.mark.parametrize("module", [tw, tw.testing, tw.tools], ids=lambda module: module.__name__)
def test_every_export_is_in_the_manual(module):
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", manual)] == []
