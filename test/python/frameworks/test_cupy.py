"""CuPy's arrays and streams."""

import pytest
import torch
from small_kernels import increment, scale, slow_increment

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint32"])
def test_a_kernel_writes_through_a_view(cupy, dtype):
    x = cupy.zeros(100, dtype)
    increment[(2,)](x[3:], 70)
    assert x.tolist() == [0] * 3 + [1] * 70 + [0] * 27


def test_a_launch_joins_the_current_stream(cupy):
    x = cupy.zeros(1, "float32")
    slow_increment[(1,)](x, 2)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        slow_increment[(1,)](x, 200_000)
        assert not side.done and cupy.cuda.Stream.null.done
        assert x.item() == 2


def test_two_frameworks_streams_are_ordered(cupy):
    x, out = cupy.zeros(1, "float32"), torch.zeros(1, device="cuda")
    slow_increment[(1,)](x, 2)
    scale[(1,)](out, x, 0, 1.0)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        slow_increment[(1,)](out, 200_000)
        scale[(1,)](x, out, 0, 1.0)
        scale[(1,)](out, x, 1, 5.0)
        assert x.item() == 5


@tw.jit
def delayed_increment(x, n, DELAY: tl.constexpr):
    for _ in range(DELAY):
        tl.load(x + tl.program_id(0) * 1024, volatile=True)
    increment(x, n, 1024)


def test_tuning_in_place(cupy):
    configs = [tw.Config({"DELAY": delay}) for delay in (5000, 1)]
    kernel, x = tw.autotune(configs, key=["n"])(delayed_increment), cupy.zeros(1 << 22, "float32")
    kernel[(x.size // 1024,)](x, x.size)
    assert kernel.best_config is configs[1] and x.min() == x.max() == 1


def test_a_hook_of_a_trial_gets_an_array_over_the_copy(cupy):
    def add_ten(named):
        named["x"][...] += 10

    configs = [tw.Config({"BLOCK": size}, pre_hook=add_ten) for size in (32, 64)]
    kernel, x = tw.autotune(configs, key=["n"], cache_results=False)(increment), cupy.zeros(8, "f")
    kernel[(1,)](x[2:4], 4)
    assert x.tolist() == [0, 0, 11, 11, 1, 1, 0, 0] and kernel.cache
