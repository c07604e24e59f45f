"""The compiler against the fuzzer, and the fuzzer's seeds, shrinker and sandbox."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from fuzz import twin
from fuzz.campaign import Campaign
from fuzz.case import Case
from fuzz.execute import PASSED, TOO_LARGE, check, execute
from fuzz.generator import THEME_NAMES, generate
from fuzz.sandbox import Sandbox
from fuzz.shrink import shrink
from fuzz_cases import case_of

FOUND = sorted(Path(__file__).with_name("fuzzed").glob("*.py"))
SEEDS = 75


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
        ("hopper", {"tma-load", "pipelined-dots", "tma-store", "persistent"}),
        ("chains", {"hoisted-dot", "pipelined-dots"}),
        ("additions", {"tma-add"}),
        ("epilogues", {"split-epilogue", "prefetch-under-dots"}),
        ("long_rows", {"cluster", "prefetch-ahead"}),
        ("loose_rows", {"rotated-row", "batch", "realigned-store"}),
        ("paged", {"async-copy", "tma-load", "gathered-load", "skipped-mask", "longest-first"}),
        ("spellings", {"counted-loop", "compacted-loop", "unpipelined-load", "guessed-alignment"}),
        ("quantised", {"shared-repeats", "fewer-warps", "dropped-wrap-around", "loaded-ahead"}),
        ("passes", {"kept-row"}),
        ("long_passes", {"cached-row"}),
        ("loops_of_rows", {"async-copy", "fewer-warps"}),
        ("dead_dots", {"ping-pong"}),
        ("branches", {"batch"}),
        ("invariance", {"batch", "realigned-store", "persistent"}),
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


@pytest.mark.parametrize("theme", THEME_NAMES)
def test_a_seed_names_one_kernel_which_survives_a_file(theme):
    case, _ = generate(7, theme)
    assert generate(7, theme)[0] == case != generate(8, theme)[0]
    assert Case.from_text(case.to_text("two\nlines")) == case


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
