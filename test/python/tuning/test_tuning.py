"""The autotuner's search, on a mock driver whose clock counts memory requests."""

import copy
import io
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import GpuArray, mock, on_mock_gpu, run_on_mock

import tilewright as tw
import tilewright.language as tl
from tilewright.runtime import cache
from tilewright.tuning import progress, search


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


def winner(kernel, *args, **kwargs):
    """Launches twice, the second time by the launcher's shortcut, and gives the cost that ran."""
    for _ in range(2):
        total, marks = arguments()
        kernel[(1,)](total, marks, 1, *args, **kwargs)
        assert total.host[0] == 101
    (cost,) = np.flatnonzero(marks.host)
    return cost


@on_mock_gpu
def test_an_edit_of_the_configs_starts_a_new_search():
    kernel = tuned(20, 40)
    assert winner(kernel) == 20
    kernel.configs[0].kwargs["COST"] = 80
    assert winner(kernel) == 40
    kernel.configs[0].kwargs = {"COST": 30}
    assert winner(kernel) == 30
    kernel.configs.append(tw.Config({"COST": 10}))
    assert winner(kernel) == 10
    kernel.configs[2] = tw.Config({"COST": 90})
    assert winner(kernel) == 30
    kernel.configs = [tw.Config({"COST": cost}) for cost in (70, 60)]
    assert winner(kernel) == 60
    twin = copy.copy(kernel)
    twin.configs = [tw.Config({"COST": cost}) for cost in (5, 50)]
    assert (winner(twin), winner(kernel)) == (5, 60)


@on_mock_gpu
def test_an_edit_that_changes_nothing_starts_no_search():
    kernel = tuned(20, 40, cache_results=False)
    winner(kernel)
    kernel.configs, before = [tw.Config({"COST": cost}) for cost in (20, 40)], mock.launches
    assert winner(kernel) == 20 and mock.launches == before + 2


@on_mock_gpu
def test_an_edit_of_the_pruning_or_the_key_starts_a_new_search():
    kernel = tuned(20, 40, 60)
    assert winner(kernel) == 20
    kernel.early_config_prune = lambda configs, *_, **__: configs[1:]
    assert winner(kernel) == 40
    kernel.perf_model, kernel.configs_top_k = lambda COST, **_: -COST, 1
    assert winner(kernel) == 60
    kernel.keys = []
    winner(kernel)
    kernel.keys.append("n")
    kernel[(1,)](*arguments(), 2)
    winner(kernel)
    assert sorted(key[0] for key in kernel.cache) == [1, 2]


@on_mock_gpu
def test_pruning_that_edits_the_configs_does_not_undo_its_search():
    def prune(configs, named, **_):
        configs[0].num_stages += 1
        return configs

    kernel = tuned(20, 40, prune_configs_by={"early_config_prune": prune})
    assert winner(kernel) == winner(kernel) == 20 and kernel.configs[0].num_stages == 4


@tw.jit
def weighed(total, marks, n, SIDE: tl.constexpr, COST: tl.constexpr):
    work(total, marks, n, COST)


COSTS = (20, 40)


@on_mock_gpu
def test_an_edit_of_a_heuristic_outdates_the_choice_in_memory_and_on_disk():
    def make(rule):
        configs = [tw.Config({"SIDE": side}) for side in (0, 1)]
        return tw.autotune(configs, key=["n"])(tw.heuristics({"COST": rule})(weighed))

    kernel = make(lambda named: COSTS[named["SIDE"]])
    assert winner(kernel) == 20
    kernel.fn.values["COST"] = lambda named: 50 - 20 * named["SIDE"]
    assert winner(kernel) == 30
    globals()["COSTS"] = 60, 10
    assert winner(make(lambda named: COSTS[named["SIDE"]])) == 10


@tw.jit
def limited(total, marks, n, LEAST: tl.constexpr, COST: tl.constexpr):
    tl.static_assert(COST >= LEAST)
    work(total, marks, n, COST)


@on_mock_gpu
def test_a_choice_that_no_longer_fits_is_made_again():
    inner = tw.heuristics({"num_stages": lambda named: 2})(limited)
    configs = [tw.Config({"COST": cost}, num_stages=None) for cost in (20, 80, 50)]
    kernel = tw.heuristics({})(tw.autotune(configs, key=["n"])(inner))
    assert [winner(kernel, least) for least in (0, 30, 60)] == [20, 50, 80]
    with pytest.raises(tw.StaticAssertionError):
        winner(kernel, 100)
    assert winner(kernel, 0) == 20


@on_mock_gpu
def test_no_entry_on_disk_fails_a_launch():
    names, stored = [], search.Search._stored
    search.Search._stored = lambda self: (names.append(self._name_on_disk), stored(self))[1]
    assert winner(tuned(13, 40, 20)) == 20
    unfit_first = b"[[1, 1, 1], [2, 2, 2], [3, 3, 3]]"
    for entry in (unfit_first, b"[[1, 1, 1]]", b"[[], [], []]", b"[1, 2, 3]", b"7", b"\xff{"):
        cache.disk_cache().put(names[0], entry)
        assert winner(tuned(13, 40, 20)) == 20
        before = mock.launches
        assert winner(tuned(13, 40, 20)) == 20 and mock.launches == before + 2


@on_mock_gpu
def test_dtypes_in_tuples_and_descriptors_are_part_of_the_key():
    @tw.autotune([tw.Config({}, num_warps=warps) for warps in (1, 2)], key=[])
    @tw.jit
    def kernel(pair, source):
        tl.store(pair[0], tl.sum(source.load([0])))

    for first, second in [("f4", "f4"), ("f4", "f4"), ("f2", "f4"), ("f4", "f2")]:
        source = tw.tools.TensorDescriptor(GpuArray(np.ones(16, second)), [16], [1], [16])
        kernel[(1,)]((GpuArray(np.zeros(1, first)), 3), source)
    assert len(kernel.cache) == 3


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
