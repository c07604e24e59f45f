"""Tuning applies each launch's update once and undoes no other writer, on a mock driver."""

import os
import sys
import types

import numpy as np
from processes import GpuArray, mock, on_mock_gpu

import tilewright as tw
import tilewright.language as tl
from tilewright import _runtime
from tilewright.tuning import trials


@tw.jit
def add_one(out, x, n, COST: tl.constexpr):
    tl.static_assert(COST != 13)
    at = tl.arange(0, 4)
    tl.store(out + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)
    for _ in range(COST):
        tl.load(x, volatile=True)


@tw.jit
def in_place(x, n, COST: tl.constexpr):
    add_one(x, x, n, COST)


@tw.jit
def through_a_table(table, n, COST: tl.constexpr):
    in_place(tl.load(table).to(tl.pointer_type(tl.float32)), n, COST)


def tuned(kernel, hook=None, **settings):
    configs = [tw.Config({"COST": cost}, pre_hook=hook) for cost in (13, 60, 5, 30)]
    return tw.autotune(configs, ["n"], **{"cache_results": False, **settings})(kernel)


def zeros(*shape):
    return GpuArray(np.zeros(shape or 4, np.float32))


def address(x):
    return x.host.ctypes.data


class View:
    def __init__(self, host):
        self.dtype, self.__cuda_array_interface__ = host.dtype, host.__array_interface__


class BarePointer:
    dtype = tl.float32

    def __init__(self, x):
        self.data_ptr = lambda: address(x)


def assert_tried(kernel, x, *args):
    """The first launch searches, and adds 1 once."""
    kernel[(1,)](*args, 4)
    assert x.host.tolist() == [1] * 4 and kernel.best_config.kwargs == {"COST": 5} and kernel.cache


def assert_raced_live(kernel, x, *args):
    """Each launch runs the kernel once, and the best config is found along the way."""
    before = mock.launches
    for count in range(1, 12):
        kernel[(1,)](*args, 4)
        assert (x.host == count).all() and mock.launches == before + count
    assert [config.kwargs for config in kernel.cache.values()] == [{"COST": 5}]


@on_mock_gpu
def test_bare_pointers_and_short_views():
    assert_tried(tuned(add_one), x := zeros(), BarePointer(x), BarePointer(x))
    assert_tried(tuned(add_one), x := zeros(), x, BarePointer(x))
    assert_tried(tuned(in_place, restore_value=["x"]), x := zeros(), BarePointer(x))
    assert_tried(tuned(in_place, reset_to_zero=["x"]), x := zeros(), BarePointer(x))
    assert_tried(tuned(in_place), x := zeros(), View(x.host[:1]))
    assert_tried(tuned(in_place), x := zeros(), tw.reinterpret(x, tl.float32))


@on_mock_gpu
def test_a_tensor_that_a_heuristic_supplies():
    x = zeros()
    kernel = tuned(tw.heuristics({"x": lambda named: x})(in_place))
    kernel[(1,)](n=4)
    assert x.host.tolist() == [1] * 4 and kernel.cache


@on_mock_gpu
def test_an_array_without_a_way_to_zero_itself():
    x = GpuArray(np.full(4, 7, np.float32))
    assert_tried(tuned(in_place, reset_to_zero=["x"]), x, View(x.host))


@on_mock_gpu
def test_trials_run_the_code_that_the_launch_runs():
    x, kernel = zeros(16), tuned(tw.jit(add_one.fn))
    kernel[(1,)](View(x.host[5:]), View(x.host[1:]), 4)
    assert np.flatnonzero(x.host).tolist() == [5, 6, 7, 8]
    assert [len(each._variants) for each in kernel.fn._specializations.values()] == [1] * 3


@on_mock_gpu
def test_only_parts_of_one_allocation_may_overlap():
    def are_disjoint(out, x):
        return _runtime.unpack_facts(add_one.warmup(out, x, 4, 1).facts)["disjoint"]

    x = zeros(16)
    assert are_disjoint(x, zeros()) and are_disjoint(BarePointer(x), BarePointer(zeros()))
    assert not are_disjoint(View(x.host[:4]), View(x.host[8:]))


@on_mock_gpu
def test_other_writers_are_not_undone():
    @tw.jit
    def kernel(column, n, COST: tl.constexpr):
        at = column + 2 * tl.arange(0, 2)
        tl.store(at, tl.load(at) + 1)

    def measure(run, quantiles):
        run()
        x.host[:2, 1] += 1
        in_place[(1,)](View(x.host[2]), 2, 0)
        run()
        return [1.0] * len(quantiles)

    x = zeros(3, 2)
    tuned(kernel, do_bench=measure, restore_value=["column"])[(1,)](View(x.host[:2, 0]), 4)
    assert x.host.tolist() == [[1, 4], [1, 4], [4, 4]]


@on_mock_gpu
def test_every_trial_starts_from_the_launchs_own_input():
    @tw.jit
    def kernel(x, n, COST: tl.constexpr):
        tl.device_assert(tl.load(x) == 0, "an earlier trial shows")
        in_place(x, n, COST)

    def twice(run, quantiles):
        run(), run()
        return [1.0] * len(quantiles)

    os.environ["TILEWRIGHT_DEBUG"] = "1"
    assert_tried(tuned(kernel), x := zeros(), x)
    tuned(kernel, do_bench=twice)[(1,)](x := zeros(), 4)
    assert x.host.tolist() == [1] * 4


class FakeCupy(types.ModuleType):
    """As much of CuPy as tilewright uses, over the mock's memory."""

    class ndarray:
        device = types.SimpleNamespace(id=0)

        def __init__(self, shape, dtype, memptr, strides):
            self.shape, self.dtype, self.data, self.strides = shape, dtype, memptr, strides
            self.__cuda_array_interface__ = {
                "shape": shape,
                "typestr": dtype.str,
                "data": (memptr.mem.ptr + memptr.offset, False),
                "strides": strides,
                "version": 3,
            }
            self.host = np.asarray(
                types.SimpleNamespace(__array_interface__=self.__cuda_array_interface__)
            )

    class cuda:
        class UnownedMemory:
            def __init__(self, ptr, size, owner, device_id):
                self.ptr, self.size, self.owner = ptr, size, owner

        @staticmethod
        def MemoryPointer(mem, offset):
            return types.SimpleNamespace(mem=mem, offset=offset)

        @staticmethod
        def get_current_stream(device):
            return types.SimpleNamespace(ptr=0)


def pooled(count):
    """CuPy's arrays, from one allocation of the driver's."""
    cupy, pool = sys.modules.setdefault("cupy", FakeCupy("cupy")), zeros(count, 64)
    blocks = (types.SimpleNamespace(ptr=row.ctypes.data, size=row.nbytes) for row in pool.host)
    return [cupy.ndarray((4,), pool.dtype, cupy.cuda.MemoryPointer(b, 16), (4,)) for b in blocks]


@on_mock_gpu
def test_arrays_of_one_pool_are_disjoint():
    out, x = pooled(2)
    assert _runtime.unpack_facts(add_one.warmup(out, x, 4, 1).facts)["disjoint"]


@on_mock_gpu
def test_hooks_get_the_copies():
    def count(named):
        named["x"].host[...] += 10

    def undo(named, exception):
        seen.add(named["out"].host[0])
        named["out"].host[...] -= 1

    seen, (out, x) = set(), pooled(2)
    kernel = tuned(add_one, hook=count, post_hook=undo)
    kernel[(1,)](out, x=x, n=4)
    assert (out.host[0], x.host[0]) == (11, 10) and 11 in seen and kernel.cache


@on_mock_gpu
def test_a_trial_sees_what_a_hook_did_to_an_array_of_another_kind():
    @tw.jit
    def kernel(x, n, COST: tl.constexpr):
        tl.device_assert(tl.load(x) == 0, "the hook's write is missing")
        in_place(x, n, COST)

    os.environ["TILEWRIGHT_DEBUG"] = "1"
    x = GpuArray(np.ones(4, np.float32))
    assert_tried(tuned(kernel, pre_hook=lambda named, **_: named["x"].zero_()), x, x)


@on_mock_gpu
def test_a_table_of_pointers():
    x = zeros()
    assert_raced_live(tuned(through_a_table), x, GpuArray([address(x)]))
    x = zeros()
    unused = tuned(through_a_table, do_bench=lambda *_, **__: sys.exit("would run it again"))
    assert_raced_live(unused, x, GpuArray([address(x)]))
    assert mock.events == 0


@on_mock_gpu
def test_integer_addresses():
    @tw.jit
    def cast(number, n, COST: tl.constexpr):
        in_place(number.to(tl.pointer_type(tl.float32)), n, COST)

    @tw.jit
    def annotated(x: tl.pointer_type(tl.float32), n, COST: tl.constexpr):
        in_place(x, n, COST)

    assert_raced_live(tuned(cast), x := zeros(), address(x))
    assert_raced_live(tuned(annotated), x := zeros(), address(x))


@on_mock_gpu
def test_assembly():
    @tw.jit
    def kernel(x, n, COST: tl.constexpr):
        text = "red.global.add.f32 [$1], 0f3F800000; mov.b32 $0, 0;"
        tl.inline_asm_elementwise(text, "=r,l", [x + tl.arange(0, 128)], tl.int32, False, 1)
        add_one(x, x, 0, COST)

    assert_raced_live(tuned(kernel), x := zeros(128), x)


@on_mock_gpu
def test_a_kernel_that_prints():
    @tw.jit
    def kernel(x, n, COST: tl.constexpr):
        tl.device_print("n", n)
        in_place(x, n, COST)

    assert_raced_live(tuned(kernel), x := zeros(), x)


@on_mock_gpu
def test_a_kernel_that_waits_for_a_flag():
    @tw.jit
    def kernel(flag, x, n, COST: tl.constexpr):
        while tl.atomic_add(flag, 0) == 0:
            pass
        in_place(x, n, COST)

    assert_raced_live(tuned(kernel), x := zeros(), GpuArray(np.ones(1, np.int32)), x)


@on_mock_gpu
def test_no_room_for_the_copies():
    x, (y,), hooked = zeros(), pooled(1), []
    mock.full = 1
    assert_raced_live(tuned(in_place), x, x)
    assert_raced_live(tuned(in_place, hook=lambda named: hooked.append(named["COST"])), y, y)
    assert len(hooked) == 11 + hooked.count(13)


@on_mock_gpu
def test_a_small_view_of_a_large_storage():
    trials._MOST_EXTRA_BYTES = 1024
    x = zeros(1024)
    x.host = x.host[:4]
    assert_raced_live(tuned(in_place), x, View(x.host))


@on_mock_gpu
def test_a_live_race_never_waits_for_the_gpu_and_keeps_its_choice_on_disk():
    x, kernel = zeros(), tuned(through_a_table, cache_results=True)
    table, mock.busy = GpuArray([address(x)]), 1
    for _ in range(20):
        kernel[(1,)](table, 4)
    assert not kernel.cache and mock.events == 12
    mock.busy = 0
    kernel[(1,)](table, 4)
    again = tuned(through_a_table, cache_results=True)
    again[(1,)](table, 4)
    assert kernel.cache == again.cache != {} and (x.host == 22).all()


@on_mock_gpu
def test_a_tuner_around_a_tuner():
    inner = tw.autotune([tw.Config({}, warps, None, None) for warps in (1, 2)], [])(in_place)
    outer = [tw.Config({"COST": cost}, None, None, None) for cost in (60, 5)]
    x, kernel = zeros(), tw.autotune(outer, [])(inner)
    for count in range(1, 70):
        kernel[(1,)](x, 4)
        assert (x.host == count).all()
    assert kernel.best_config is outer[1] and kernel.cache and inner.cache


class OwnSearch(tw.tuning.Autotuner):
    """Libraries replace `run`, and time with `_bench`."""

    def run(self, *args, **kwargs):
        self.best_config = min(self.configs, key=lambda c: self._bench(*args, config=c, **kwargs))
        return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())


class OwnMeasure(tw.tuning.Autotuner):
    def _bench(self, *args, config, **kwargs):
        for _ in range(2):
            self.fn.run(*args, **kwargs, **config.all_kwargs())
        return [config.kwargs["COST"]] * 3


@on_mock_gpu
def test_subclasses():
    def make(kind, kernel):
        return kind(kernel, kernel.arg_names, tuned(kernel).configs, ["n"], warmup=0, rep=1)

    assert_tried(make(OwnMeasure, in_place), x := zeros(), x)
    x, tried, untried = zeros(), make(OwnSearch, in_place), make(OwnSearch, through_a_table)
    tried[(1,)](x, 4)
    untried[(1,)](GpuArray([address(x)]), 4)
    assert (x.host == 2).all()
    assert (tried.best_config.kwargs, untried.best_config.kwargs) == ({"COST": 5}, {"COST": 60})
