"""Where a kernel's source may come from, how it may be saved, and what an edit of it does."""

import importlib.util
import linecache
import os
import re
import sys
import zipfile

import pytest
from harness import Raw, block, difference, load_module
from subject import tl, tw

pytestmark = difference

IMPORTS = "from subject import tl, tw\n"
SOURCE = "@tw.jit\ndef kernel(out):\n    tl.store(out, {})\n"


def stored_by(kernel):
    out = Raw(block(0))
    kernel[(1,)](out.value)
    return out.read().item()


def test_kernel_from_a_string():
    modules = [tw.from_source(SOURCE.format(value), {"tw": tw, "tl": tl}) for value in (3, 4, "z")]
    assert [stored_by(module.kernel) for module in modules[:2]] == [3, 4]
    with pytest.raises(tw.CompilationError, match=r"tl.store\(out, z\)"):
        stored_by(modules[2].kernel)


def test_kernel_from_a_notebook_cell(monkeypatch):
    """IPython keeps each cell in `linecache`, and a cell may be run again with new text."""
    namespace = {"tw": tw, "tl": tl, "__name__": "__main__"}
    for value in (3, 4):
        text = SOURCE.format(value)
        monkeypatch.setitem(linecache.cache, "<cell>", (0, None, text.splitlines(True), "<cell>"))
        exec(compile(text, "<cell>", "exec"), namespace)
        assert stored_by(namespace["kernel"]) == value


def test_kernel_without_source():
    namespace = {"tw": tw, "tl": tl}
    exec(SOURCE.format(3), namespace)
    with pytest.raises(tw.CompilationError, match="from_source"):
        stored_by(namespace["kernel"])


def test_file_edited_before_the_first_launch():
    module = load_module(SOURCE.format(31))
    with open(module.__file__, "w") as file:
        file.write(SOURCE.format(32))
    linecache.clearcache()
    assert stored_by(module.kernel) == 31


def test_odd_layout_and_names():
    text = (
        "if True:\n"
        "\t@tw.jit(\n\t)\n"
        "\tdef größe(\n\t\tout,\n\t):\n"
        '\t\t"""A docstring\nat the margin."""\n'
        "# a comment\n"
        "\t\ttl.store(out,\n5)\n"
        "\tafter = 1\n"
    )
    assert stored_by(tw.from_source(text, {"tw": tw, "tl": tl}).größe) == 5


def test_file_name_stays_text():
    file, namespace = 'a "b"\\\n).py', {"tw": tw, "tl": tl}
    linecache.cache[file] = (0, None, SOURCE.format(6).splitlines(True), file)
    exec(compile(SOURCE.format(6), file, "exec"), namespace)
    assert stored_by(namespace["kernel"]) == 6
    ptx = namespace["kernel"].warmup(tl.int32).asm["ptx"]
    assert [line.count('"') for line in ptx.splitlines() if ".file" in line] == [2]


def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


STEPS = f"""{IMPORTS}
@tw.jit
def kernel(out):
    value = 1  # é
    value += 20
    tl.store(out, value + 300)
"""
SAVED = {
    "form feed before a statement": STEPS.replace("    value +=", "\f    value +="),
    "form feed within the indentation": STEPS.replace("    value +=", "  \f    value +="),
    "form feed on its own line": STEPS.replace("    value +=", "\f\n    value +="),
    "form feed before def": STEPS.replace("def", "\fdef"),
    "separators in a comment": STEPS.replace("é", "\f\x1c\x85\u2028"),
    "CRLF": STEPS.replace("\n", "\r\n"),
    "CR": STEPS.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + STEPS,
    "tabs": STEPS.replace("    ", "\t"),
    "no last newline": STEPS.rstrip(),
    "line joined at the margin": STEPS.replace("+= 20", "+= \\\n20"),
    "def split from its name": STEPS.replace("def ", "def\\\n "),
    "def in a decorator's text": STEPS.replace("jit", "jit(version='''\ndef kernel(): pass\n''')"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_ways_to_save_a_file(text, tmp_path):
    path = tmp_path / "saved.py"
    path.write_bytes(text.encode())
    assert stored_by(load(path).kernel) == 321
    assert stored_by(tw.from_source(text).kernel) == 321


def test_declared_encoding(tmp_path):
    path = tmp_path / "latin.py"
    path.write_bytes(f"# coding: latin-1\n{STEPS}".encode("latin-1"))
    assert stored_by(load(path).kernel) == 321


def test_module_in_an_archive(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "kernels.zip", "w") as archive:
        archive.writestr("zipped_kernels.py", SAVED["form feed before a statement"])
    monkeypatch.syspath_prepend(tmp_path / "kernels.zip")
    assert stored_by(importlib.import_module("zipped_kernels").kernel) == 321


FACTORY = (
    "def make_{}():\n    @tw.jit\n    def kernel(out):\n        tl.store(out, {})\n"
    "    return kernel\n"
)
FACTORIES = IMPORTS + FACTORY.format("one", 1) + FACTORY.format("two", 2)


def test_file_whose_lines_move_before_a_factory_makes_its_kernel(tmp_path):
    path = tmp_path / "factories.py"
    path.write_text(FACTORIES)
    module = load(path)
    path.write_text("# A comment.\n" * 5 + FACTORIES)
    assert [stored_by(module.make_one()), stored_by(module.make_two())] == [1, 2]


@pytest.mark.parametrize(
    "edited",
    [
        FACTORIES.replace("out, 2", "out, 3"),
        FACTORIES.replace("out, 2", "out, 2.0"),
        FACTORIES.replace("out, 2)", "out, 2"),
        FACTORIES.replace("out, 2)", "out, 2)\n        tl.store(out, 3)"),
        IMPORTS + FACTORY.format("one", 1),
    ],
)
def test_kernel_that_is_edited_before_its_factory_runs(edited, tmp_path):
    path = tmp_path / "factories.py"
    path.write_text(FACTORIES)
    module, before = load(path), path.stat()
    path.write_text(edited)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(tw.CompilationError, match="has changed since Python imported it"):
        stored_by(module.make_two())


@pytest.mark.skipif(sys.version_info < (3, 11), reason="the bytecode has no columns")
def test_edit_of_only_an_annotation(tmp_path):
    path = tmp_path / "annotated.py"
    text = IMPORTS + FACTORY.format("one", "n // 2").replace("tl.st", "n = -3; tl.st")
    path.write_text(text)
    module = load(path)
    path.write_text(text.replace("n =", "n: tl.constexpr ="))
    with pytest.raises(tw.CompilationError, match="has changed"):
        stored_by(module.make_one())


def test_factory_keeps_the_text_that_an_earlier_kernel_saw(tmp_path):
    path = tmp_path / "factories.py"
    path.write_text(FACTORIES)
    old = load(path)
    old.make_one()
    path.write_text(FACTORIES.replace("out, 2", "out, 2000"))
    new = load(path)
    assert [stored_by(new.make_two()), stored_by(old.make_two())] == [2000, 2]


def test_kernel_that_an_import_hook_rewrote():
    """pytest replaces each `assert` in this file."""

    @tw.jit
    def kernel(out):
        assert tl.program_id(0) == 0
        tl.store(out, 8)

    assert stored_by(kernel) == 8


@pytest.mark.parametrize(
    "name", ["function_name", "inlined_at", "A7", "WARP_SZ", "vprintf", "_", "π", "2d", "a.b"]
)
def test_kernel_named_like_a_word_of_ptx(name):
    """`ptxas` stops with a syntax error at `.entry function_name`."""

    def kernel(out):
        tl.store(out, 1)

    kernel.__name__ = name
    [entry] = re.findall(r"\.entry (\S+)\(", tw.jit(kernel).warmup(tl.int32).asm["ptx"])
    assert entry != name and re.fullmatch(r"[A-Za-z_]\w+", entry, re.ASCII)
    assert stored_by(tw.jit(kernel)) == 1
