"""No fast path is lost in silence, and the manual explains every name."""

import re
from pathlib import Path

import pytest
from schedules import remarks_of

import tilewright as tw
import tilewright.language as tl

ROOT = Path(__file__).parents[3]

pytestmark = pytest.mark.usefixtures("unchecked")


@tw.jit
def step(a, b, k, acc):
    at = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)[None, :]
    return tl.dot(tl.load(a + k * 16384 + at), tl.load(b + k * 16384 + at), acc)


@tw.jit
def product(c, a, b, lengths, steps, HOW: tl.constexpr):
    a += tl.program_id(0) * 1048576
    acc = tl.zeros((128, 128), tl.float32)
    if HOW == "loaded bound":
        steps = tl.load(lengths + tl.program_id(0))
    if HOW == "while" or HOW == "until large":
        while steps > 0:
            acc = step(a, b, steps, acc)
            steps = steps // 2 if HOW == "while" else (tl.max(acc) < 100).to(tl.int32)
    else:
        for k in range(2 if HOW == "short" else steps):
            if HOW != "branch" or tl.load(lengths + k) > 0:
                acc = step(a, b, k, acc)
            if HOW == "feedback":
                tl.store(a + k * 16384 + 16384 + tl.arange(0, 16384).reshape(128, 128), acc)
            if HOW == "three dots":
                acc = step(a, b, k, step(a, b, k, acc * 0.5) * 0.5)
    at = c + tl.program_id(0) * 16384 + tl.arange(0, 16384).reshape(128, 128)
    if HOW == "atomic":
        tl.atomic_add(lengths, 1)
    tl.store(at, acc)


def remarks(how, **options):
    types = tl.float32, tl.float16, tl.float16, tl.int32
    options = {"grid": (1000,), "target": "sm_90", "num_warps": 8, **options}
    return remarks_of(product.warmup(*types, 64, how, **options))


def test_the_plain_product_meets_no_refusal():
    assert remarks("plain") == {"dot", "tma-load", "tma-store", "stream-k"}


@pytest.mark.parametrize(
    ("how", "options", "refusal"),
    [
        ("until large", {}, "no-pipeline"),
        ("feedback", {}, "no-pipeline"),
        ("plain", {"num_warps": 32}, "no-producer"),
        ("loaded bound", {}, "no-persistence"),
        ("feedback", {}, "no-tma"),
        ("short", {}, "no-stream-k"),
        ("three dots", {}, "no-pipelined-dots"),
    ],
)
def test_a_refusal_has_its_name(how, options, refusal):
    assert refusal in remarks(how, **options)


@pytest.mark.parametrize(
    ("how", "options"),
    [("while", {}), ("branch", {}), ("atomic", {}), ("plain", {"num_stages": 1})],
)
def test_other_spellings_keep_the_producer(how, options):
    assert "tma-load" in remarks(how, **options)


def test_the_manual_lists_the_names_that_the_compiler_uses():
    sources = "".join(path.read_text() for path in (ROOT / "lib").rglob("*.cpp"))
    used = set(re.findall(r'\bremark\([^"]*"([a-z-]+)"\)', sources))
    page = (ROOT / "docs/reference/remarks.md").read_text()
    cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    assert used == set(re.findall(r"`([a-z-]+)`", "".join(cells)))
