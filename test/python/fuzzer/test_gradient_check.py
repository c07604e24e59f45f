"""Derived gradients against the twin's finite differences, and that check on planted faults."""

from dataclasses import replace

import pytest
from fuzz.campaign import Campaign
from fuzz.case import Gradient
from fuzz.execute import PASSED, REFUSED, WRONG, check
from fuzz_cases import case_of

from tilewright import _compiler
from tilewright.gradients import backward
from tilewright.gradients.survey import Footprint, Survey
from tilewright.runtime import cache

SEEDS = 60


def with_gradient(*lines, **settings):
    return replace(case_of(*lines, **settings), gradient=Gradient(("x",), ("y",), 2**20))


def test_random_gradients(tmp_path):
    campaign = Campaign(tmp_path, count=SEEDS, theme="gradients", shrink_seconds=5, most_shrunk=1)
    campaign.run()
    assert not campaign.failures, campaign.failures[0].read_text()
    assert campaign.tally[PASSED] >= 0.9 * SEEDS and campaign.reached["gradient"] >= 0.7 * SEEDS
    shadows = {f"{kind}-shadow" for kind in ("stored", "summed", "loaded", "consumed")}
    assert campaign.reached.keys() >= {*shadows, "tape", "short-tape", "scratch", "folded", "saved"}


@pytest.mark.parametrize(
    "value",
    [
        "tl.maximum(v, 0.0) + tl.abs(v) * tl.max(v)",
        "tl.where(v > 0, v * v, v) * tl.floor(v)",
        "v.to(tl.float8e5).to(tl.float32) * v.to(tl.int32).to(tl.float32)",
    ],
)
def test_ties_steps_and_roundings_have_the_manuals_slopes(value):
    case = with_gradient("v = tl.load(x + i)", f"tl.store(y + i, {value})", data="quarters")
    outcome = check(case, "cpu")
    assert outcome.kind == PASSED and "gradient" in outcome.reached, outcome.message


def test_a_refusal_is_counted_apart():
    outcome = check(with_gradient("tl.store(y + i, tl.load(x + i) * tl.load(y + i))"), "cpu")
    assert outcome.kind == REFUSED and not outcome.is_failure


def test_a_wrong_rule_is_caught(monkeypatch):
    def misread(ir, *request, differentiate=_compiler.differentiate):
        assert "arith.subf" in ir
        return differentiate(ir.replace("arith.subf", "arith.addf"), *request)

    value = "tl.where(i == 7, v * v - v * 0.0078125, v)"
    case = with_gradient("v = tl.load(x + i)", f"tl.store(y + i, {value})")
    assert check(case, "cpu").kind == PASSED
    monkeypatch.setattr(_compiler, "differentiate", misread)
    monkeypatch.setattr(cache, "cached", lambda _kind, _key, make: make())
    assert check(case, "cpu").kind == WRONG


@pytest.mark.parametrize(
    ("load", "claim"),
    [
        ("x + tl.minimum(i, 62)", Footprint((0, 63), is_distinct=True)),
        ("x + i, mask=i != 9", Footprint((0, 64), is_distinct=True, is_dense=True)),
    ],
)
def test_a_false_claim_about_addresses_is_caught(load, claim, monkeypatch):
    case = with_gradient(f"tl.store(y + i, tl.load({load}))")
    assert check(case, "cpu").kind == PASSED
    monkeypatch.setattr(backward, "survey_of", lambda *_: Survey([claim, Footprint()]))
    assert check(case, "cpu").is_failure
