"""A kernel that was compiled, tuned or captured is reused only where it is right."""

import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from exact import blank, check, f64, given, increment, whole
from subject import tl, tw


def test_equal_constants_of_different_types():
    """1 and 1.0 are equal in Python but make different kernels."""

    @tw.jit
    def kernel(x, out, FACTOR: tl.constexpr):
        tl.store(out, tl.load(x) * FACTOR)

    x = given([2**24 + 1])
    for factor in (1.0, 1):
        out = blank(1, dtype=torch.float64)
        kernel[(1,)](x, out, factor)
        check(out, x.cpu() * factor)


EDITED_MODULE = """
from subject import tw, tl

SCALE = tl.constexpr({scale})

@tw.jit
def helper(v):
    return v * SCALE + {shift}

@tw.jit
def kernel(x, out):
    i = tl.arange(0, 16)
    tl.store(out + i, helper(tl.load(x + i)))
"""


def test_edited_helper_or_global_is_recompiled(tmp_path):
    """The kernel's own text is unchanged while what it depends on is edited."""
    x = whole(16, low=1, high=99)
    for scale, shift in [(2, 1), (3, 1), (3, 5)]:
        path = tmp_path / f"{scale}_{shift}" / "edited.py"
        path.parent.mkdir()
        path.write_text(EDITED_MODULE.format(scale=scale, shift=shift))
        spec = importlib.util.spec_from_file_location("edited", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        out = blank(16)
        module.kernel[(1,)](x, out)
        check(out, f64(x) * scale + shift)


def test_autotuned_kernel_that_updates_in_place():
    """With restore_value, trial runs leave no trace in the result."""

    def run_twice(launch, quantiles):
        launch()
        launch()
        return [1.0 for _ in quantiles]

    configs = [tw.Config({"BLOCK": 32}), tw.Config({"BLOCK": 128})]
    tuned = tw.autotune(configs, key=["n"], restore_value=["out"], do_bench=run_twice)(increment)
    x = whole(100)
    want = f64(x) + 2
    for _ in range(2):
        tuned[lambda meta: (tw.cdiv(100, meta["BLOCK"]),)](x, x, 100)
    check(x, want)


def test_first_launch_from_several_threads():
    """Fresh threads race to compile and launch one kernel."""

    @tw.jit
    def kernel(x, out, shift):
        i = tl.arange(0, 64)
        tl.store(out + i, tl.load(x + i) + shift)

    x, out, start = whole(64), blank(4, 64), threading.Barrier(4, timeout=30)

    def launch(row):
        start.wait()
        kernel[(1,)](x, out[row], row + 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(launch, range(4)))
    check(out, f64(x) + torch.arange(2, 6)[:, None])


@pytest.mark.gpu
def test_cuda_graph_replays_on_new_data():
    """Launches go to the capturing stream and each keeps its own arguments."""
    x, middle, out = whole(300), blank(300), blank(300)
    increment[(3,)](x, middle, 300, BLOCK=128)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        increment[(3,)](x, middle, 300, BLOCK=128)
        increment[(3,)](middle, out, 300, BLOCK=128)
    for _ in range(2):
        x.copy_(whole(300, high=99))
        graph.replay()
        check(out, f64(x) + 2)
