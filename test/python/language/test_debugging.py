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


@pytest.fixture(params=["simulator", "GPU"])
def printer(request, monkeypatch):
    """Runs a test again with the code that prints on a GPU, also where there is none."""
    if request.param == "GPU":
        monkeypatch.setattr("tilewright.language.printing.is_simulated", lambda: False)
    elif DEVICE != "cpu":
        pytest.skip("needs the simulator")
    return request.param


@difference
@pytest.mark.parametrize(
    "body",
    [
        "print(f'first = {n}')",
        "print('first', n, 'sum', n + 34)",
        "print('done')\nprint()\nprint(n)",
        "print(f'{N} of 100%s: {n:.2f}, next {n + 1:x} done')",
        "print(f'{f:.3e}|{f:8.2f}|{f:<+8.1f}|{f:.1%}|{f}|{-n:06d}|{n:>7}|{n:#X}|{n:o}|{n = }')",
        "print(f'at {(n, -n)}', (n,), n > 0, n < 0, None)",
        "print('a', n, sep='', end='!')\nprint(n, f, sep=', ', flush=True)",
        "s = f'{n}'\nif n > 0:\n    s = f'{n + 1}'\nprint('s ' + s)",
        f"print({', '.join(f'n + {i}' for i in range(40))})",
    ],
)
def test_scalars_print_as_in_python(capfd, printer, body):
    exec(body, {"n": 1234, "f": 0.375, "N": 4})
    expected = capfd.readouterr().out.splitlines()
    assert printed(capfd, body, n=Raw(1234), f=Raw(0.375), N=4) == expected


@difference
@pytest.mark.parametrize(
    ("body", "array", "elements"),
    [
        ("print(x)", ["[-7  8]"], ["idx (0): -7", "idx (1): 8"]),
        ("print(x[:, None])", ["[[-7]", " [ 8]]"], ["idx (0, 0): -7", "idx (1, 0): 8"]),
        ("print(f'h={x / 2:.2f}')", ["h=[-3.50 4.00]"], ["idx (0) h: -3.50", "idx (1) h: 4.00"]),
        ("tl.device_print('a', x[:1], x.dtype)", ["a [-7] int32"], ["idx (0) a: -7", "int32"]),
    ],
)  # fmt: skip
def test_blocks_print_as_arrays_or_by_element(capfd, printer, body, array, elements):
    shown = printed(capfd, body, x=block([-7, 8]))
    if printer == "simulator":
        assert shown == array
    else:
        assert sorted(shown) == sorted(f"pid (0, 0, 0) {line}" for line in elements)


def test_a_label_before_values_keeps_tritons_format(capfd):
    shown = printed(capfd, "print('x', x)", x=block([-7, 8]))
    assert sorted(shown) == ["pid (0, 0, 0) idx (0) x: -7", "pid (0, 0, 0) idx (1) x: 8"]


@difference
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("print(f'{n:s}')", "Unknown format code 's'"),
        ("print(f'{n:{n}}')", "a format must be known while compiling"),
        ("print(f'{n:99999999}')", "at most 999"),
        ("print(n, n, sep=n)", "sep must be a compile-time string"),
        ("print(n, file='log')", "sys.stdout or sys.stderr"),
    ],
)
def test_print_refuses_what_python_would(body, message):
    with pytest.raises(tw.CompilationError, match=message):
        run(body, n=Raw(1234))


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
