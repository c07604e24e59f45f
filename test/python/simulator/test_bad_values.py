"""The checks `nan` and `unwritten`, which lead from a spoilt result back to its cause."""

import pytest
import torch
from small_kernels import gemm, scale

import tilewright as tw
import tilewright.language as tl
from tilewright.runtime import simulator

pytestmark = pytest.mark.filterwarnings("ignore:a kernel got CPU arrays")
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.fixture
def empty(monkeypatch):
    """`torch.empty` as `tilewright simulate` has it."""
    monkeypatch.setattr(simulator, "_has_marked_memory", False)

    def make(*shape, dtype=torch.float32):
        tensor = torch.empty(shape, dtype=dtype)
        simulator.mark_unwritten(tensor.data_ptr(), tensor.numel() * tensor.element_size())
        return tensor

    return make


def fault_of(launch, **levels):
    with tw.checks(**levels), pytest.raises(tw.KernelFault) as caught:
        launch()
    return caught.value


def line_of(fault):
    return fault.calls[0].text.strip()


def test_the_first_nan_is_traced_to_its_line():
    @tw.jit
    def kernel(x, out):
        scores = tl.load(x + tl.arange(0, 4))
        shifted = scores - tl.max(scores)
        tl.store(out + tl.arange(0, 4), tl.exp(shifted))

    x, out = torch.full((4,), -torch.inf), torch.zeros(4)
    kernel[(1,)](x, out)
    with tw.checks(all="error"):
        kernel[(1,)](x, out)
    with tw.checks(nan="error"), pytest.raises(tw.KernelFault, match="shifted = "):
        kernel[(1,)](x, out)


@tw.jit
def ratios(out, x, y):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    a, b = tl.load(x + at), tl.load(y + at)
    dropped = (a - a) * float("inf")
    kept = a * b
    tl.store(out + at, tl.where(a > 100, dropped, tl.sum(kept.to(tl.float32))))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_nan_that_is_dropped_is_not_blamed(dtype):
    x, y, out = torch.ones(3, 1024, dtype=dtype)
    with tw.checks(nan="error"):
        ratios[(4,)](out, x, y)
    x[700], y[700] = 0, torch.inf
    fault = fault_of(lambda: ratios[(4,)](out.zero_(), x, y), nan="error")
    assert (fault.kind, line_of(fault), fault.program) == ("nan", "kept = a * b", (2, 0, 0))
    assert "reaches out[" in str(fault) and "tl.store" in fault.other_calls[0].text
    assert (out[:512] == 256).all() and not out[512:].any()


def test_a_warning_leaves_the_real_result(capsys):
    @tw.jit
    def kernel(x):
        print("once")
        print("twice", tl.load(x + 1))
        tl.store(x + tl.arange(0, 2), tl.sqrt(tl.load(x + tl.arange(0, 2))))

    x = torch.tensor([-1.0, 16.0])
    with tw.checks(nan="warn"), pytest.warns(tw.SimulatorWarning, match="a NaN is made"):
        kernel[(1,)](x)
    assert x[0].isnan() and x[1] == 4 and len(capsys.readouterr().out.splitlines()) == 2


def test_a_nan_in_a_product(each_target):
    a, b, out = torch.ones(200, 128).half(), torch.ones(128, 64).half(), torch.zeros(200, 64).half()

    def launch():
        gemm[(2, 1)](out, a, b, 200, 64, 128, 1.0)

    a[150, 70] = torch.nan
    fault = fault_of(launch, nan="error")
    assert (fault.argument, fault.index) == ("a", (150, 70)) and "x = tl.load" in line_of(fault)
    a[150, 70], b[70, 9] = torch.inf, 0
    fault = fault_of(launch, nan="error")
    assert "tl.dot" in line_of(fault) and f"reaches out[{150 * 64 + 9}]" in str(fault)


def test_a_constant_nan_is_blamed_on_its_store():
    @tw.jit
    def kernel(out):
        tl.store(out, float("nan"))

    assert "constant" in str(fault_of(lambda: kernel[(1,)](torch.zeros(1)), nan="error"))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.int16, torch.int32, torch.int64])
def test_a_result_from_unwritten_memory(empty, dtype):
    x, out = empty(300, dtype=dtype), empty(300, dtype=dtype)
    x[:200] = 1
    scale[(4,)](x, out, 200, 2)
    assert (out[:200] == 2).all()
    fault = fault_of(lambda: scale[(5,)](x, out, 300, 2))
    assert (fault.kind, fault.argument, fault.program) == ("unwritten", "x", (3, 0, 0))
    assert fault.offset == 200 + (
        4 // x.element_size() if dtype in (torch.int8, torch.int16) else 0
    )


@tw.jit
def reduce_first(out, x, n, HOW: tl.constexpr):
    at = tl.arange(0, 64)
    padded = tl.load(x + 64 + at)
    values = tl.load(x + at)
    values = tl.where(at < n, values, -1) + tl.where(at < 0, padded, 0)
    tl.store(out, tl.max(values) if HOW == "max" else tl.min(values))


@pytest.mark.parametrize(("how", "value"), [("max", 5), ("min", -5)])
def test_only_what_reaches_the_result_counts(empty, how, value):
    x, out = empty(128), torch.zeros(1)
    x[:40] = value
    reduce_first[(1,)](out, x, 40, how)
    assert out == value
    x[41] = value
    fault = fault_of(lambda: reduce_first[(1,)](out, x, 42, how))
    assert (fault.offset, line_of(fault)) == (40, "values = tl.load(x + at)")


def test_an_atomic_sum_needs_a_start(empty):
    @tw.jit
    def kernel(total, flag):
        tl.atomic_xchg(flag, 1)
        tl.atomic_add(total, 1.0)

    total = torch.zeros(1)
    kernel[(3,)](total, empty(1, dtype=torch.int32))
    assert total == 3
    assert fault_of(lambda: kernel[(3,)](empty(1), empty(1, dtype=torch.int32))).argument == "total"


def test_an_unwritten_index_or_bound(empty):
    @tw.jit
    def kernel(x, index, n):
        tl.load(x + tl.load(index), volatile=True)
        for _ in range(tl.load(n)):
            tl.load(x, volatile=True)

    x, zero = torch.zeros(4), torch.zeros(1, dtype=torch.int32)
    fault = fault_of(lambda: kernel[(1,)](x, empty(1, dtype=torch.int32), zero))
    assert fault.argument == "index" and "out-of-bounds load from x[-1]" in str(fault)
    fault = fault_of(lambda: kernel[(1,)](x, zero, empty(1, dtype=torch.int32)))
    assert fault.argument == "n" and "how long a loop runs" in str(fault)


def test_unwritten_operands_of_a_product(empty, each_target):
    a, b = empty(128, 128, dtype=torch.half), torch.ones(128, 64).half()
    a[:100], out = 1, empty(128, 64, dtype=torch.half)
    gemm[(1, 1)](out, a, b, 100, 64, 128, 1.0)
    fault = fault_of(lambda: gemm[(1, 1)](out, a, b, 101, 64, 128, 1.0))
    assert fault.argument == "a" and fault.index[0] == 100
    with tw.checks(unwritten="off"):
        gemm[(1, 1)](out, a, b, 101, 64, 128, 1.0)
    assert (out[:100] == 128).all() and out[100].isnan().all()
