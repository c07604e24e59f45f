"""The autotuner's search, on a mock driver whose clock counts memory requests."""

import io
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import GpuArray, mock, on_mock_gpu, run_on_mock
from small_kernels import over, scale

import tilewright as tw
import tilewright.language as tl
from tilewright.runtime import cache, progress


@tw.jit
def work(total, marks, n, COST: tl.constexpr):
    """Adds 1 to the total, marks its own cost, and takes that many steps."""
    tl.static_assert(COST != 13)
    tl.store(total, tl.load(total) + 1)
    tl.store(marks + COST, 1)
    for _ in range(COST):
        tl.load(total + 1, volatile=True)


def tuned(*costs, **settings):
    return tw.autotune([tw.Config({"COST": cost}) for cost in costs], key=["n"], **settings)(work)


def arguments(dtype=np.int32):
    return GpuArray(np.array([100, 0], dtype)), GpuArray(np.zeros(128, np.int32))


@on_mock_gpu
def test_the_fastest_wins_and_trials_leave_no_trace():
    kernel, (total, marks) = tuned(90, 13, 41, 40, 50), arguments()
    kernel[(1,)](total, marks, 1)
    assert kernel.best_config.kwargs == {"COST": 40} and kernel.cache == {
        (1, "int32", "int32"): kernel.best_config
    }
    assert total.host[0] == 101 and np.flatnonzero(marks.host).tolist() == [40]
    medians = [times[0] for times in kernel.configs_timings.values()]
    assert medians[1] == float("inf") and medians[3] < medians[2] < medians[4] < medians[0]
    assert (mock.allocations, mock.events) == (2, 0)


@on_mock_gpu
def test_clear_losers_are_dropped_early():
    runs = []
    kernel = tuned(100, 51, 50, pre_hook=lambda named, **_: runs.append(named["COST"]))
    kernel[(1,)](*arguments(), 1)
    assert runs.count(100) == 2 and runs.count(51) > 10


@on_mock_gpu
def test_configs_with_the_same_code_are_assembled_once():
    cached, assembled = cache.cached, []

    def watched(kind, key, make):
        def slowly():
            assembled.extend([key] * (kind == "image"))
            time.sleep(0.1)
            return make()

        return cached(kind, key, slowly)

    cache.cached = watched
    configs = [tw.Config({"COST": c}, num_stages=s) for c in (90, 40) for s in (2, 3, 4)]
    kernel = tw.autotune(configs, key=[])(work)
    kernel[(1,)](*arguments(), 1)
    assert len(assembled) == 2 and kernel.best_config.kwargs == {"COST": 40}


@on_mock_gpu
def test_each_key_and_dtype_is_tuned_once():
    kernel = tuned(2, 1)

    def launches(*args):
        before = mock.launches
        kernel[(1,)](*args)
        return mock.launches - before

    for args in [(*arguments(), 1), (*arguments(), 2), (*arguments(np.int64), 2)]:
        assert launches(*args) > 2 and launches(*args) == launches(*args) == 1
    assert len(kernel.cache) == 3


@on_mock_gpu
def test_a_call_in_place_is_restored_even_when_the_gpu_is_full():
    x = GpuArray(np.ones(200, np.float32))
    mock.full = 1
    kernel = tw.autotune([tw.Config({"BLOCK": size}) for size in (32, 256)], key=["n"])(scale)
    kernel[over(200)](x, x, 200, 3.0)
    assert (x.host == 3).all() and mock.launches > 2


@on_mock_gpu
def test_reset_to_zero_applies_only_around_tuning():
    kernel, (total, marks) = tuned(2, 1, reset_to_zero=["total"]), arguments()
    kernel[(1,)](total, marks, 1)
    kernel[(1,)](total, marks, 1)
    assert total.host[0] == 2


@on_mock_gpu
def test_hooks_and_a_measure_of_the_users_own():
    log = []

    def measure(run, quantiles):
        run()
        return [-len(log)] * len(quantiles)

    configs = [tw.Config({"COST": n}, pre_hook=lambda named: log.append("config")) for n in (1, 50)]
    kernel = tw.autotune(
        configs,
        key=["n"],
        pre_hook=lambda named, reset_only=False: log.append(("pre", named["COST"], reset_only)),
        post_hook=lambda named, exception: log.append(("post", exception)),
        do_bench=measure,
    )(work)
    total, marks = arguments()
    kernel[(1,)](total, marks, 1)
    trials = [["config", ("pre", cost, False), ("post", None)] for cost in (1, 50)]
    assert log[2:] == [*trials[0], *trials[1], ("pre", 50, True), "config"]
    assert kernel.best_config is configs[1] and total.host[0] == 101


@on_mock_gpu
def test_errors_other_than_not_fitting_propagate_and_lose_nothing():
    def interrupt(named, exception):
        raise KeyboardInterrupt

    total, marks = arguments()
    with pytest.raises(tw.CompilationError):
        tuned(1, "text")[(1,)](total, marks, 1)
    with pytest.raises(KeyboardInterrupt):
        tuned(1, 2, post_hook=interrupt)[(1,)](total, marks, 1)
    assert mock.launches == 1 and total.host[0] == 100 and not marks.host.any()


@on_mock_gpu
def test_memory_of_unknown_size_is_not_put_at_risk():
    total, marks = arguments()

    class Pointer:
        dtype = tl.int32
        data_ptr = staticmethod(lambda: total.host.ctypes.data)

    with pytest.raises(ValueError, match="updates 'total', whose size is unknown"):
        tuned(2, 1)[(1,)](Pointer(), marks, 1)


@on_mock_gpu
def test_nothing_is_timed_or_stored_during_capture():
    kernel, (_, marks) = tuned(13, 9, 1), arguments()
    mock.capturing = 4096
    kernel[(1,)](GpuArray(np.zeros(2, np.int32), stream=4096), marks, 1)
    assert (kernel.best_config.kwargs, kernel.cache, mock.launches) == ({"COST": 9}, {}, 1)


@on_mock_gpu
def test_threads_tune_at_once():
    kernel, each = tuned(30, 1, 60), [arguments() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda pair: kernel[(1,)](*pair, 1), each))
    assert [total.host[0] for total, _ in each] == [101] * 4 and mock.launches == 4 + 3 * 2


@on_mock_gpu
def test_a_terminal_shows_progress():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    progress._QUIET_SECONDS = 0
    for n, stream in enumerate((io.StringIO(), Terminal())):
        sys.stderr = stream
        tuned(2, 1)[(1,)](*arguments(), n)
        assert ("tuning work: compiled 1 of 2" in stream.getvalue()) == stream.isatty()


def print_launches(*costs):
    kernel = tuned(*costs)
    kernel[(1,)](*arguments(), 1)
    print(kernel.best_config.kwargs["COST"], mock.launches, "tilewright._compiler" in sys.modules)


def test_a_new_process_neither_tunes_nor_compiles(tmp_path):
    def run(*costs):
        return run_on_mock(print_launches, *costs, TILEWRIGHT_CACHE_DIR=str(tmp_path)).split()

    assert run(50, 13, 5) == ["5", "5", "True"]
    assert run(50, 13, 5) == ["5", "1", "False"]
    assert run(5, 50) == ["5", "5", "False"]


@on_mock_gpu
def test_do_bench_reads_the_gpus_clock():
    total, marks = arguments()
    times = tw.testing.do_bench(lambda: work[(1,)](total, marks, 1, 20), 0, 1, return_mode="all")
    before = mock.microseconds
    work[(1,)](total, marks, 1, 20)
    assert len(times) > 5 and times == pytest.approx(
        [(mock.microseconds - before) / 1e3] * len(times)
    )
    assert (mock.allocations, mock.events, tw.testing.get_dram_gbps()) == (2, 0, 1024)
