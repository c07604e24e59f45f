"""The compiler against the fuzzer, and the fuzzer against kernels whose verdict is known."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fuzz import twin
from fuzz.campaign import Campaign
from fuzz.case import Buffer, Case
from fuzz.execute import PASSED, TOO_LARGE, WRONG, check, execute
from fuzz.generator import generate
from fuzz.sandbox import Sandbox
from fuzz.shrink import shrink

FOUND = sorted(Path(__file__).with_name("fuzzed").glob("*.py"))
SEEDS = 75


def case_of(*lines, dtype="float32", data="small", grid=(1,)):
    body = "".join(f"    {line}\n" for line in ("i = tl.arange(0, 64)", *lines))
    buffers = {"x": Buffer(dtype, data), "y": Buffer(dtype, data)}
    return Case(
        f"@tw.jit\ndef kernel(x, y):\n{body}", grid, buffers, {"x": ("x", 0), "y": ("y", 0)}
    )


@pytest.mark.parametrize("first_seed", range(0, 4 * SEEDS, SEEDS))
def test_random_kernels(first_seed, tmp_path):
    campaign = Campaign(tmp_path, first_seed, count=SEEDS, shrink_seconds=5, most_shrunk=1)
    campaign.run()
    assert not campaign.failures, campaign.failures[0].read_text()
    assert campaign.tally[PASSED] + campaign.tally[TOO_LARGE] == SEEDS
    assert campaign.tally[PASSED] >= 0.9 * SEEDS


@pytest.mark.parametrize(
    ("theme", "transformations"),
    [
        ("hopper", {"TMA ring with a producer", "chained dots", "TMA store", "persistent blocks"}),
        ("long_rows", {"row in a cluster", "prefetch for a later program"}),
        ("loose_rows", {"rotated row", "batched programs", "realigned stores"}),
    ],
)
def test_a_theme_reaches_its_transformations(theme, transformations):
    missing = set(transformations)
    for seed in range(100):
        outcome = execute(*generate(seed, theme), "cpu")
        assert not outcome.is_failure, outcome.message
        missing -= outcome.reached
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_kernel_that_once_failed(path):
    outcome = check(Case.from_text(path.read_text()), "cpu")
    assert outcome.kind == PASSED, outcome.message


def test_a_seed_names_one_kernel_which_survives_a_file():
    case, _ = generate(7)
    assert generate(7)[0] == case != generate(8)[0]
    assert Case.from_text(case.to_text("two\nlines")) == case


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("tl.store(y + i, tl.load(x + i))", "tl.store(y + i, tl.load(x + (i ^ 1)))"),
        ("tl.store(y + i, tl.load(x + i))", "tl.store(y + i, tl.load(x + i), mask=i != 40)"),
        ("tl.store(y + i, 1.0, mask=i != 9)", "tl.store(y + i, 1.0)"),
        ("tl.store(y, tl.exp(tl.load(x)))", "tl.store(y, tl.exp(tl.load(x)) * 1.00001)"),
    ],
)
def test_a_slightly_different_kernel_is_caught(right, wrong):
    expected = twin.run(case_of(right, data="any"))
    assert execute(case_of(right, data="any"), expected, "cpu").kind == PASSED
    assert execute(case_of(wrong, data="any"), expected, "cpu").kind == WRONG


def test_twin_is_exact_only_where_the_order_cannot_matter():
    line = "tl.store(y, tl.sum(tl.load(x + i)))"
    whole, fractions = twin.run(case_of(line)), twin.run(case_of(line, data="any"))
    assert (whole["y"].values[0], whole["y"].error[0]) == (whole["x"].initial[:64].sum(), 0)
    in_float32 = fractions["x"].initial[:64].astype(np.float32).cumsum()[-1]
    assert abs(in_float32 - fractions["y"].values[0]) <= fractions["y"].error[0] < 1e-3
    assert fractions["y"].error[0] > 0


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("tl.store(y + i, tl.program_id(0))", "race"),
        ("tl.store(y + i // 2, i)", "twice"),
        ("tl.load(x + i - 1)", "out of bounds"),
        ("i // (i - 3)", "by zero"),
        ("tl.argmax(tl.exp(tl.load(x + i)), 0)", "rounded"),
    ],
)
def test_twin_refuses_a_kernel_without_one_answer(line, reason):
    with pytest.raises(twin.Undefined, match=reason):
        twin.run(case_of(line, grid=(2,)))


def test_shrinking_keeps_only_the_cause():
    def fails(case):
        try:
            twin.run(case)
        except Exception:
            return False
        return "tl.cumsum(" in case.source

    cases = (generate(seed, "mixed")[0] for seed in range(100))
    case = next(case for case in cases if fails(case) and case.source.count("\n") > 30)
    small = shrink(replace(case, checked=True), fails)
    assert fails(small) and small.source.count("\n") <= 5
    assert not small.checked and not small.options and set(small.grid) == {1}


def crash(device):
    os.abort()


def hang(device):
    os.read(os.pipe()[0], 1)


def test_sandbox_outlives_a_crash_and_a_hang():
    with Sandbox("cpu", timeout=60) as sandbox:
        assert sandbox.run(crash).kind == "crash"
        assert sandbox.run(check, case_of("tl.store(y + i, 1.0)")).kind == PASSED
        sandbox.timeout = 0.2
        assert sandbox.run(hang).kind == "timeout"
