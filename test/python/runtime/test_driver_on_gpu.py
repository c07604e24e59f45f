"""Contexts, streams, graphs and clusters on a GPU of compute capability 9.0.

Each test is a process of its own, as it changes the process's contexts and may hang.
"""

import ctypes
import gc
import os
import sys
import threading

import pytest
import torch
from processes import start as start_process
from small_kernels import softmax

import tilewright as tw
import tilewright.language as tl
from tilewright.language.extra.cuda import gdc_launch_dependents, gdc_wait, globaltimer, smid

pytestmark = pytest.mark.gpu

SKIPPED = 77
N = 1024
MILLISECOND = 1_000_000
# Green contexts, whose streams PyTorch does not destroy.
KEPT = []


def on_hopper(body):
    """Decorates a test, whose body then runs in a new process with an empty cache."""

    def test(tmp_path):
        if torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("needs a GPU of compute capability 9.0")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        env = {"CUDA_VISIBLE_DEVICES": visible, "TILEWRIGHT_CACHE_DIR": str(tmp_path)}
        process = start_process(body, **env)
        try:
            output, _ = process.communicate(timeout=180)
        finally:
            process.kill()
        if process.returncode == SKIPPED:
            pytest.skip(output.strip())
        assert process.returncode == 0, output

    test.body, test.__doc__ = body, body.__doc__
    return test


@tw.jit
def slow_fill(x, value, nanoseconds, EARLY: tl.constexpr):
    if EARLY:
        gdc_launch_dependents()
    start = globaltimer()
    while globaltimer() - start < nanoseconds:
        pass
    tl.store(x + tl.program_id(0) * 1024 + tl.arange(0, 1024), value)


@tw.jit
def copy(out, x):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, tl.load(x + at))


@tw.jit
def dependent_copy(out, x):
    gdc_wait()
    at = tl.arange(0, 1024)
    tl.store(out + at, tl.load(x + at))


@tw.jit
def where_it_ran(out):
    start = globaltimer()
    while globaltimer() - start < 20_000:
        pass
    tl.store(out + tl.program_id(0), smid())


@tw.jit
def gemm_kernel(out, a, b, M, N, K):
    m = (tl.program_id(0) // tl.cdiv(N, 256) * 128 + tl.arange(0, 128))[:, None]
    n = (tl.program_id(0) % tl.cdiv(N, 256) * 256 + tl.arange(0, 256))[None, :]
    acc = tl.zeros((128, 256), tl.float32)
    for start in range(0, K, 64):
        k = start + tl.arange(0, 64)
        x = tl.load(a + m * K + k[None, :], mask=(m < M) & (k[None, :] < K), other=0.0)
        y = tl.load(b + k[:, None] * N + n, mask=(k[:, None] < K) & (n < N), other=0.0)
        acc = tl.dot(x, y, acc)
    tl.store(out + m * N + n, acc, mask=(m < M) & (n < N))


@tw.jit
def gemm_then_meet(out, a, b, count, K):
    m, n, k = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, 128), tl.arange(0, 64)
    acc = tl.zeros((128, 128), tl.float32)
    for start in range(0, K, 64):
        x = tl.load(a + m[:, None] * K + (start + k)[None, :])
        acc = tl.dot(x, tl.load(b + (start + k)[:, None] * 128 + n[None, :]), acc)
    tl.store(out + m[:, None] * 128 + n[None, :], acc.to(tl.float16))
    tl.atomic_add(count, 1, sem="release")
    start = globaltimer()
    while (tl.atomic_add(count, 0, sem="acquire") < tl.num_programs(0)) & (
        tl.max(globaltimer() - start + tl.zeros((32,), tl.int64)) < 1_000_000_000
    ):
        pass


def skip(why):
    print(why)
    sys.exit(SKIPPED)


def zeros(count=1, size=N):
    return [torch.zeros(size, device="cuda") for _ in range(count)]


def multiprocessors():
    return torch.cuda.get_device_properties(0).multi_processor_count


def green_context(count):
    try:
        return torch.cuda.green_contexts.GreenContext.create(count, 0)
    except (AttributeError, RuntimeError) as error:
        skip(f"no green contexts: {error}")


def green_stream(context):
    return torch.cuda.ExternalStream(context.Stream().cuda_stream)


def driver(name, *arguments):
    result = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert result == 0, f"{name} gave {result}"


class Gemm:
    """A few more programs than one wave, so that the launch uses stream-K. Sums are exact."""

    def __init__(self, depth=4096):
        self.shape = m, n, k = 128 * (multiprocessors() // 8 + 1), 2048, depth
        self.a, self.b = (torch.randint(-1, 2, s, device="cuda").half() for s in ((m, k), (k, n)))
        self.expected = (self.a.double() @ self.b.double()).half()

    def new(self):
        return torch.full_like(self.expected, float("nan"))

    def __call__(self, out, **options):
        m, n, k = self.shape
        grid = (m // 128 * (n // 256),)
        gemm_kernel[grid](out, self.a, self.b, m, n, k, num_warps=8, **options)
        return out


@on_hopper
def test_long_rows_in_a_green_context():
    x = torch.randn(8, 131072, device="cuda")
    failures, kept = [], []
    for count in (8, 16, 32, 64):
        kept.append(green_context(count))
        stream = green_stream(kept[-1])
        for block in (32768, 65536, 131072):
            rows = x.view(-1, block)
            out = torch.zeros_like(rows)
            torch.cuda.synchronize()
            try:
                softmax[(len(rows),)](out, rows, block, stream=stream)
                stream.synchronize()
                torch.testing.assert_close(out, rows.softmax(1))
            except tw.DriverError as error:
                failures.append(f"{count} SMs, {block} columns: {error}")
    assert not failures, "\n".join(failures)


@on_hopper
def test_order_in_a_current_green_context():
    x, out = zeros(2)
    copy[(1,)](out, x)
    torch.cuda._sleep(1)
    x.fill_(0)
    torch.cuda.synchronize()
    context = green_context(16)
    context.set_context()
    try:
        stale = 0
        for value in range(1, 11):
            torch.cuda._sleep(20_000_000)
            x.fill_(value)
            copy[(1,)](out, x)
            torch.cuda.current_stream().synchronize()
            tw._runtime.CudaDevice.get(0).synchronize(0)
            stale += bool((out != value).any())
    finally:
        context.pop_context()
    assert stale == 0, f"{stale} of 10 launches ran before PyTorch's write"


@on_hopper
def test_confinement_to_a_current_green_context():
    places = torch.zeros(4096, dtype=torch.int32, device="cuda")
    where_it_ran[(4096,)](places)
    torch.cuda.synchronize()
    context = green_context(16)
    context.set_context()
    try:
        where_it_ran[(4096,)](places)
        torch.cuda.current_stream().synchronize()
    finally:
        context.pop_context()
    torch.cuda.synchronize()
    assert len(places.unique()) <= 18, f"ran on {len(places.unique())} SMs, of 16 given"


@on_hopper
def test_a_stream_of_the_programs_own_context():
    """As PyCUDA makes. The memory is pinned and portable, so no context can fault on it."""
    context, stream, host = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    driver("cuInit", 0)
    driver("cuCtxCreate_v2", ctypes.byref(context), 0, 0)
    driver("cuStreamCreate", ctypes.byref(stream), 1)
    driver("cuMemHostAlloc", ctypes.byref(host), ctypes.c_size_t(8 * N), 3)
    values = (ctypes.c_float * (2 * N)).from_address(host.value)
    values[:] = [0.0] * N + [1.0] * N

    class Array:
        def __init__(self, offset):
            self.__cuda_array_interface__ = {
                "shape": (N,), "typestr": "<f4", "data": (host.value + offset, False),
                "version": 3, "stream": stream.value,
            }  # fmt: skip

    copy[(1,)](Array(0), Array(4 * N))
    driver("cuStreamSynchronize", stream)
    assert values[0] == 1


@on_hopper
def test_launch_pdl_with_an_older_target():
    x, out = zeros(2)
    stale = {"sm_90": 0, "sm_80": 0}
    for value in range(1, 41):
        target = "sm_90" if value % 2 else "sm_80"
        slow_fill[(1,)](x, float(value), 2 * MILLISECOND, True)
        dependent_copy[(1,)](out, x, launch_pdl=True, target=target)
        stale[target] += bool((out != value).any())
    assert stale == {"sm_90": 0, "sm_80": 0}, f"stale reads of 20: {stale}"


@on_hopper
def test_a_cooperative_grid_that_fits_on_triton():
    programs = 2 * multiprocessors()
    a, b = (torch.zeros(s, device="cuda").half() for s in ((programs * 128, 256), (256, 128)))
    out, count = a.new_empty(programs * 128, 128), torch.zeros(1, dtype=torch.int32, device="cuda")
    options = {"num_warps": 8, "num_stages": 3, "launch_cooperative_grid": True}
    gemm_then_meet[(programs,)](out, a, b, count, 256, **options)
    assert count.item() == programs


@on_hopper
def test_this_drivers_assembler_knows_volta():
    """If not, a V100's kernels are loaded as PTX, and the cache has no cubins for them."""
    try:
        library = ctypes.CDLL("libnvidia-ptxjitcompiler.so.1")
    except OSError as error:
        skip(str(error))
    major, minor, compiler = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_void_p()
    library.nvPTXCompilerGetVersion(ctypes.byref(major), ctypes.byref(minor))
    if (major.value, minor.value) > (13, 0):
        skip("this driver no longer runs a V100")
    ptx = b".version 8.3\n.target sm_70\n.address_size 64\n.visible .entry k() { ret; }\n"
    library.nvPTXCompilerCreate(ctypes.byref(compiler), ctypes.c_size_t(len(ptx)), ptx)
    result = library.nvPTXCompilerCompile(compiler, 1, (ctypes.c_char_p * 1)(b"--gpu-name=sm_70"))
    log = ctypes.create_string_buffer(4096)
    library.nvPTXCompilerGetErrorLog(compiler, log)
    assert result == 0, f"CUDA {major.value}.{minor.value}: {log.value}"


def capture_around(work):
    """Does `work` on another stream while one is being captured in PyTorch's default mode."""
    [x], side, graph = zeros(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    x.add_(0)
    with torch.cuda.graph(graph):
        x.add_(1)
        work(side)
    graph.replay()
    torch.cuda.synchronize()
    assert (x == 1).all()


@on_hopper
def test_the_first_workspace_during_another_streams_capture():
    gemm = Gemm()
    out = gemm(gemm.new())
    capture_around(lambda side: gemm(out, stream=side))
    assert torch.equal(out, gemm.expected)


@on_hopper
def test_unloading_during_another_streams_capture():
    x, out = zeros(2)
    first, second = tw.jit(copy.fn), tw.jit(copy.fn)
    first[(1,)](out, x)
    second.warmup(out, x, grid=(1,)).load()
    del first
    gc.collect()
    capture_around(lambda side: second[(1,)](out, x, stream=side))


@on_hopper
def test_stream_k_and_multicast_in_a_small_green_context():
    """Thread blocks that wait for one another, on 8 or 16 multiprocessors."""
    for gemm in (Gemm(), Gemm(4104)):
        for count in (8, 16):
            context = green_context(count)
            stream, out = green_stream(context), gemm(gemm.new())
            for _ in range(5):
                out.fill_(float("nan"))
                torch.cuda.synchronize()
                gemm(out, stream=stream)
                stream.synchronize()
                assert torch.equal(out, gemm.expected)
            KEPT.append(context)


@on_hopper
def test_stream_k_beside_other_kernels():
    gemms, [hog] = (Gemm(), Gemm(4104)), zeros(1, 64 * N)
    streams = [torch.cuda.Stream(priority=-(number % 2)) for number in range(12)]
    slow_fill[(64,)](hog, 0.0, 1, False, num_warps=32)
    for round_ in range(10):
        outs = [gemms[number % 2].new() for number in range(len(streams))]
        torch.cuda.synchronize()
        slow_fill[(64,)](hog, 0.0, round_ * MILLISECOND // 4, False, num_warps=32)
        for _ in range(4):
            for number, stream in enumerate(streams):
                gemms[number % 2](outs[number], stream=stream)
        torch.cuda.synchronize()
        assert all(torch.equal(out, gemms[n % 2].expected) for n, out in enumerate(outs))


@on_hopper
def test_stream_k_on_per_thread_and_destroyed_streams():
    gemm, per_thread, errors = Gemm(), 2, []
    outs = [gemm(gemm.new()).fill_(0) for _ in range(7)]
    torch.cuda.synchronize()

    def work(out):
        try:
            for _ in range(50):
                gemm(out, stream=per_thread)
            tw._runtime.CudaDevice.get(0).synchronize(per_thread)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=work, args=(out,)) for out in outs[:3]]
    for thread in threads:
        thread.start()
    for out in outs[3:]:
        stream = ctypes.c_void_p()
        driver("cuStreamCreate", ctypes.byref(stream), 1)
        for _ in range(20):
            gemm(out, stream=stream.value)
        driver("cuStreamDestroy_v2", stream)
    for thread in threads:
        thread.join()
    torch.cuda.synchronize()
    assert not errors and all(torch.equal(out, gemm.expected) for out in outs)


@on_hopper
def test_default_early_start_keeps_stream_order():
    """After a kernel that lets its dependents start at once and writes a millisecond later."""
    x, y, z, other, unrelated = zeros(5)
    host, side, blocking = torch.zeros(N).pin_memory(), torch.cuda.Stream(), ctypes.c_void_p()
    driver("cuStreamCreate", ctypes.byref(blocking), 0)
    assert "griddepcontrol.wait" in copy[(1,)](y, x).asm["ptx"]

    def write(value, **options):
        slow_fill[(1,)](x, value, MILLISECOND, True, **options)

    def chain(value):
        write(value), copy[(1,)](y, x), copy[(1,)](z, y)

    def past_an_unrelated_kernel(value):
        write(value), copy[(1,)](other, unrelated), copy[(1,)](z, x)

    def then_one_that_never_waits(value):
        write(value), copy[(1,)](other, unrelated)
        copy[(1,)](z, x, launch_pdl=True, target="sm_80")

    def past_a_memcpy(value):
        write(value), host.copy_(x, non_blocking=True), y.copy_(host, non_blocking=True)
        copy[(1,)](z, y)

    def past_an_event(value):
        write(value, stream=side)
        slow_fill[(1,)](other, 0.0, 1000, True)
        torch.cuda.current_stream().wait_stream(side)
        copy[(1,)](z, x)

    def after_a_blocking_stream(value):
        assert torch.cuda.current_stream().cuda_stream == 0
        write(value, stream=blocking.value), copy[(1,)](z, x)

    def after_a_graph(value):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            write(value)
        graph.replay(), copy[(1,)](z, x), torch.cuda.synchronize()

    value, stale = 0.0, []
    for case in (
        chain, past_an_unrelated_kernel, then_one_that_never_waits, past_a_memcpy, past_an_event,
        after_a_blocking_stream, after_a_graph,
    ):  # fmt: skip
        for _ in range(20):
            value += 1
            copy[(1,)](other, x)  # Leaves the old value in the caches.
            torch.cuda.synchronize()
            case(value)
            torch.cuda.synchronize()
            if (z != value).any():
                stale.append(case.__name__)
    assert not stale, {name: stale.count(name) for name in stale}


@on_hopper
def test_tma_loads_after_an_early_start():
    gemm = Gemm()
    out = gemm(gemm.new())
    for value in (1.0, -1.0) * 5:
        slow_fill[(4,)](gemm.a, value, MILLISECOND, True)  # The first row.
        gemm(out)
        assert torch.equal(out[0].double(), value * gemm.b.double().sum(0))


@on_hopper
def test_a_dropped_kernel_still_runs_from_a_queue_and_a_graph():
    x, y, z = zeros(3)
    queued, captured, later = tw.jit(slow_fill.fn), tw.jit(copy.fn), tw.jit(copy.fn)
    captured[(1,)](y, x)
    later.warmup(z, y, grid=(1,)).load()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured[(1,)](y, x)
    for value in (1.0, 2.0):
        queued[(1,)](x, value, 500 * MILLISECOND, False)
    del queued, captured
    gc.collect()
    later[(1,)](z, y)
    graph.replay()
    assert (y == 2).all()


@on_hopper
def test_an_array_interface_on_a_thread_without_a_context():
    x, out = zeros(2)
    x += 1
    torch.cuda.synchronize()
    kind = type("Array", (), {})
    arrays = [kind(), kind()]
    for array, tensor in zip(arrays, (out, x)):
        array.__cuda_array_interface__ = tensor.__cuda_array_interface__
    thread = threading.Thread(target=lambda: copy[(1,)](*arrays))
    thread.start()
    thread.join()
    assert (out == 1).all()


@on_hopper
def test_tensors_on_the_second_gpu():
    if torch.cuda.device_count() < 2:
        skip("one GPU")
    x = torch.ones(N, device="cuda:1")
    out = torch.zeros_like(x)
    torch.zeros(1, device="cuda:0")
    copy[(1,)](out, x)
    assert (out == 1).all() and torch.cuda.current_device() == 0


@on_hopper
def test_long_rows_in_a_graph_of_a_green_context():
    x = torch.randn(8, 131072, device="cuda")
    out, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
    whole = softmax[(8,)](torch.empty_like(x), x, 131072)
    KEPT.append(green_context(16))
    with torch.cuda.graph(graph, stream=green_stream(KEPT[-1])):
        part = softmax[(8,)](out, x, 131072)
    graph.replay()
    torch.cuda.synchronize()
    torch.testing.assert_close(out, x.softmax(1))
    assert part.metadata.cluster_size < whole.metadata.cluster_size == 16
    assert softmax[(8,)](out, x, 131072) is whole


@on_hopper
def test_tuning_in_a_green_context():
    x, out = zeros(2)
    x += 1
    torch.cuda.synchronize()
    configs = [tw.Config({}, num_warps=warps) for warps in (2, 4)]
    KEPT.append(green_context(16))
    stream = green_stream(KEPT[-1])
    tw.autotune(configs, key=[], cache_results=False)(copy)[(1,)](out, x, stream=stream)
    stream.synchronize()
    assert (out == 1).all()


@on_hopper
def test_contexts_that_come_and_go():
    """The driver is likely to give each the handle of the one before."""
    driver("cuInit", 0)
    for value in (1.0, 2.0, 3.0):
        context, address, read = ctypes.c_void_p(), ctypes.c_uint64(), (ctypes.c_float * N)()
        driver("cuCtxCreate_v2", ctypes.byref(context), 0, 0)
        driver("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(4 * N))
        interface = {"shape": (N,), "typestr": "<f4", "data": (address.value, False), "version": 3}
        slow_fill[(1,)](
            type("Array", (), {"__cuda_array_interface__": interface})(), value, 2, False
        )
        driver("cuMemcpyDtoH_v2", read, address, ctypes.c_size_t(4 * N))
        assert set(read) == {value}
        driver("cuCtxDestroy_v2", context)
