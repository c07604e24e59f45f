"""The simulator on copies of a GPU's arrays: for TRITON_INTERPRET=1, and for a roofline."""

import sys

import numpy as np
import pytest
from processes import GpuArray, mock, on_mock_gpu
from small_kernels import increment, over, scale

import tilewright as tw
import tilewright.language as tl


@tw.jit
def stop(x):
    first = tl.load(x)
    breakpoint()


@on_mock_gpu(TRITON_INTERPRET="1")
def test_the_interpreter_variable_is_obeyed():
    x, out = GpuArray(np.arange(100.0)), GpuArray(np.zeros(100))
    scale[(2,)](x, out, 100, 2.0)
    scale[(2,)](out, out, 100, 2.0)
    tuned = tw.autotune([tw.Config({"BLOCK": 32}), tw.Config({"BLOCK": 64})], key=[])(increment)
    tuned[over(100)](out, 100)
    assert out.host.tolist() == list(range(1, 400, 4))
    with pytest.raises(tw.KernelFault, match=r"load from x\[100\]"):
        scale[(2,)](x, out, 128, 2.0)
    seen = []
    sys.breakpointhook = lambda: seen.append(sys._getframe(1).f_locals["first"])
    stop[(1,)](out)
    assert len(seen) == 1 and seen[0] == out.host[0] and mock.launches == 0


@on_mock_gpu
def test_breakpoint_on_a_gpu_is_an_error():
    with pytest.raises(tw.CompilationError, match="only on the simulator"):
        stop[(1,)](GpuArray(np.zeros(1)))


@on_mock_gpu
def test_roofline_times_the_gpu():
    x, out = GpuArray(np.ones(4096, np.float32)), GpuArray(np.zeros(4096, np.float32))
    found = tw.testing.roofline(lambda: scale[(64,)](x, out, 4096, 2.0), warmup=1, rep=1)
    assert (found.bytes_loaded, found.bytes_stored) == (16384, 16384)
    assert found.bounds["memory"] == pytest.approx(32768 / tw.testing.get_dram_gbps() / 1e6)
    assert found.share == found.bounds[found.limit] / found.milliseconds
    assert "% of the roofline" in str(found)
