"""`breakpoint()` in a kernel, and plain Python under TRITON_INTERPRET=1."""

import sys
import traceback

import numpy as np
import pytest
import torch

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.filterwarnings("ignore:a kernel got CPU arrays")


@pytest.fixture
def stops(monkeypatch):
    """The variables at each breakpoint that was reached."""
    seen = []
    monkeypatch.setattr("sys.breakpointhook", lambda: seen.append(dict(sys._getframe(1).f_locals)))
    return seen


def test_breakpoint_shows_the_variables_as_arrays(stops):
    @tw.jit
    def kernel(x):
        row = tl.program_id(0)
        doubled = 2 * tl.load(x + row * 4 + tl.arange(0, 4))
        if row == 1:
            breakpoint()
        tl.store(x + row * 4 + tl.arange(0, 4), doubled)

    x = torch.arange(8.0)
    kernel[(2,)](x)
    assert [(int(s["row"]), s["doubled"].tolist()) for s in stops] == [(1, [8, 10, 12, 14])]
    assert torch.equal(x, 2 * torch.arange(8.0))


@pytest.mark.parametrize(
    "dtype",
    "bool int8 uint8 int16 int32 int64 float8_e4m3fn float16 bfloat16 float32 float64".split(),
)
def test_every_type_and_size_arrives(stops, dtype):
    @tw.jit
    def kernel(x, ROWS: tl.constexpr):
        pointers = x + tl.arange(0, ROWS)[:, None] * 50 + tl.arange(0, 50)
        values = tl.load(pointers)
        pair = (tl.load(x + 1), values.dtype)
        breakpoint()

    x = torch.randint(-9, 9, (3, 50)).to(getattr(torch, dtype))
    kernel[(1,)](x, 3)
    [seen] = stops
    assert list(seen) == ["x", "ROWS", "pointers", "values", "pair"] and seen["ROWS"] == 3
    assert seen["values"].tolist() == x.double().tolist() and not seen["values"].flags.writeable
    assert seen["pair"][0] == x.double()[0, 1] and isinstance(seen["pair"][1], tl.dtype)
    assert seen["pointers"].offsets.tolist() == np.arange(150).reshape(3, 50).tolist()
    assert (repr(seen["x"]), int(seen["x"])) == ("x + 0", x.data_ptr())


@pytest.mark.parametrize("warps", [4, 8])
def test_breakpoint_in_a_pipelined_loop(stops, each_target, warps):
    @tw.jit
    def kernel(out, a, b, K):
        m, k = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None], tl.arange(0, 32)
        total = tl.zeros((128, 32), tl.float32)
        for start in range(0, K, 32):
            total += tl.dot(
                tl.load(a + m * K + start + k), tl.load(b + (start + k[:, None]) * 32 + k)
            )
            breakpoint()
        tl.store(out + m * 32 + k, total)

    a, b = (torch.randint(-3, 4, shape).half() for shape in ((640, 96), (96, 32)))
    out = torch.zeros(640, 32)
    kernel[(5,)](out, a, b, 96, num_warps=warps)
    assert len(stops) == 15 and torch.equal(out, a.float() @ b.float())
    for seen in stops:
        rows, end = seen["m"][:, 0].tolist(), int(seen["start"]) + 32
        assert seen["total"].tolist() == (a[rows, :end].float() @ b[:end].float()).tolist()


@tw.jit
def stop_with(value):
    breakpoint(header="here")


def test_the_frames_are_the_kernels(monkeypatch):
    @tw.jit
    def kernel(out):
        tl.store(out + tl.arange(0, 256), 1)
        stop_with(tl.program_id(0))
        tl.store(out + tl.arange(0, 256), 2)

    def hook(header):
        frames = traceback.extract_stack(sys._getframe(1))[-2:]
        seen.append((header, out.sum(), [(frame.name, frame.line) for frame in frames]))

    seen, out = [], np.zeros(256, np.int32)
    monkeypatch.setattr("sys.breakpointhook", hook)
    kernel[(1,)](out)
    calls = [("kernel", "stop_with(tl.program_id(0))"), ("stop_with", 'breakpoint(header="here")')]
    assert seen == [("here", 256, calls)]


def test_an_exception_from_the_debugger_ends_the_launch(monkeypatch):
    monkeypatch.setattr("sys.breakpointhook", lambda header: sys.exit(header))
    with pytest.raises(SystemExit, match="here"):
        stop_with[(4,)](np.zeros(1))


def test_breakpoint_for_a_gpu_says_how_to_reach_the_simulator():
    with pytest.raises(tw.CompilationError, match=r"TRITON_INTERPRET=1.*tilewright simulate"):
        stop_with.warmup(tl.float32, target="sm_90")


NOTED = []


def note(*values):
    NOTED.append(values)
    return 1


def test_the_interpreter_variable_lets_plain_python_look(monkeypatch):
    @tw.jit
    def kernel(out):
        me = tl.program_id(0)
        note(me, f"at {me * 2 + tl.arange(0, 2)}")
        NOTED.append("next")
        tl.store(out + me, 1)

    monkeypatch.setitem(globals(), "NOTED", [])
    with pytest.raises(tw.CompilationError, match="plain Python function note"):
        kernel[(2,)](np.zeros(2))
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    kernel[(2,)](np.zeros(2))
    assert NOTED == [(0, "at [0 1]"), "next", (1, "at [2 3]"), "next"]

    monkeypatch.setitem(globals(), "note", lambda *_: NOTED.clear())
    kernel[(1,)](np.zeros(2))
    assert NOTED == ["next"]


WIDTH = 2


def test_the_interpreter_variable_lets_a_kernel_read_any_global(monkeypatch):
    @tw.jit
    def kernel(out):
        tl.store(out + tl.arange(0, WIDTH), WIDTH)

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    out = np.zeros(4)
    for width in (2, 4):
        monkeypatch.setitem(globals(), "WIDTH", width)
        kernel[(1,)](out)
        assert out.sum() == width**2


def test_the_interpreter_variable_multiplies_floats_in_full(monkeypatch):
    @tw.jit
    def kernel(x):
        at = x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
        tl.store(at, tl.dot(tl.load(at), tl.full((16, 16), 1, tl.float32)))

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    x = np.eye(16, dtype=np.float32) * 4097
    kernel[(1,)](x)
    assert (x == 4097).all()


def test_a_result_from_plain_python_is_explained(monkeypatch):
    @tw.jit
    def kernel(out):
        tl.store(out, note(tl.program_id(0)))

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    with pytest.raises(tw.CompilationError, match=r"decorate it with @jit.*TRITON_INTERPRET=1"):
        kernel[(1,)](np.zeros(1))
