"""Printing and asserting at run time."""

import ctypes

import pytest
import torch
from harness import Raw, block, check, difference, extension, run
from subject import DEVICE, tw

on_the_simulator = pytest.mark.skipif(DEVICE != "cpu", reason="a failed assertion ends a context")


def printed(capfd, body, **inputs):
    run(body, **inputs)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    ctypes.CDLL(None).fflush(None)
    return capfd.readouterr().out.splitlines()


def test_print_shows_each_element(capfd):
    body = "tl.device_print('signed', x)\nprint('half', f)\ntl.device_print('bits', x, hex=True)"
    lines = printed(capfd, body, x=block([-7, 8]), f=Raw(0.5))
    for prefix, text in (("signed", "-7"), ("signed", "8"), ("half", "0.5"), ("bits", "fffffff9")):
        assert any(text in line.partition(prefix)[2] for line in lines), lines


@difference
def test_prefix_stays_text(capfd):
    prefix = '100%s %n "\\ \N{GREEK SMALL LETTER PI}'
    [line] = printed(capfd, f"tl.device_print({prefix!r})")
    assert prefix in line


@difference
@pytest.mark.parametrize(
    ("body", "lines"),
    [
        ("print(f'first = {n}')", ["idx () first: 1234"]),
        ("tl.device_print(f'{n}')", ["idx (): 1234"]),
        ("print(x)", ["idx (0): -7", "idx (1): 8"]),
        ("print(f'{N} of 100%s: {n:.2f}, next {n + 1:x} done')", [
            "idx () 4 of 100%s: 1234", "idx () next: 0x000004d3", "done"
        ]),
        ("print('a', n, 'b', n + 1, x.dtype)", ["idx () a: 1234", "idx () b: 1235", "int32"]),
        ("print(f'at {(n, -n)}')", ["idx () at: (operand 0) 1234", "idx () at: (operand 1) -1234"]),
        ("s = f'{n}'\nif n > 0:\n    s = f'{n + 1}'\nprint('s ' + s)", ["idx () s: 1235"]),
    ],
)  # fmt: skip
def test_print_of_values_within_text(capfd, body, lines):
    shown = printed(capfd, body, x=block([-7, 8]), n=Raw(1234), N=4)
    assert sorted(shown) == sorted(f"pid (0, 0, 0) {line}" for line in lines)


@difference
def test_static_print_formats_a_value_as_its_type(capsys):
    run("tl.static_print(f'a {x}', str(x), '%s' % x, '{}'.format(x))", x=block([1, 2]))
    assert capsys.readouterr().out == "a int32[2] int32[2] int32[2] int32[2]\n"


@extension
def test_print_hides_padding(capfd):
    assert len(printed(capfd, "print('x', tl.arange(0, 3)[:, None] + tl.arange(0, 5))")) == 15


@pytest.mark.gpu
def test_assertions_are_off_by_default():
    check("assert x > 1\ntl.device_assert(x > 1)\nx", block([1, 2]), x=block([1, 2]))


def test_assertions_that_hold():
    body = "assert x > 0, 'positive'\ntl.device_assert(x > 1, 'large', mask=x != 1)\nx"
    check(body, block([1, 2]), x=block([1, 2]), options={"debug": True})


@difference
@on_the_simulator
@pytest.mark.parametrize("line", ["assert x > 1, 'too low'", "tl.device_assert(x > 1, 'too low')"])
def test_assertion_that_fails(line):
    with pytest.raises(tw.KernelFault, match="too low"):
        run(line, x=block([1, 2]), options={"debug": True})
