"""`tilewright selftest`."""

import contextlib
import io

import pytest
from processes import on_mock_gpu

import tilewright as tw
import tilewright.language as tl
from tilewright import cli
from tilewright.cli import selftest_kernels


def report():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = cli.main(["selftest", "--size", "128"])
    return status, printed.getvalue()


@pytest.mark.parametrize(("target", "unit"), [("sm_75", "mma.sync"), ("sm_90", "wgmma")])
def test_every_case_is_right(target, unit, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", target)
    status, text = report()
    assert status == 0 and text.count(" right") == 11 and unit in text


@on_mock_gpu
def test_a_gpu_is_timed():
    status, text = report()
    assert status == 0 and (text.count("TB/s"), text.count("TFLOP/s")) == (5, 6)


def test_one_wrong_element_is_found(monkeypatch):
    square = selftest_kernels.square

    @tw.jit
    def spoilt(out, x, columns, BLOCK: tl.constexpr):
        square(out, x, columns, BLOCK)
        if tl.program_id(0) == 100:
            tl.store(out + 100 * columns + 77, float("nan"))

    monkeypatch.setattr(selftest_kernels, "square", spoilt)
    status, text = report()
    assert status == 1 and text.count("WRONG") == 1
