"""The GPU's path through the runtime, on a mock of the driver."""

import gc
import os
import resource
import shutil
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import (
    Context,
    GpuArray,
    allocate,
    finish,
    mock,
    mock_directory,
    on_mock_gpu,
    run_on_mock,
    start,
)
from small_kernels import fresh, increment, put, scale

import tilewright as tw
import tilewright.language as tl
from tilewright.language.extra.cuda import gdc_wait
from tilewright.runtime import devices


def ones(**where):
    return GpuArray(np.ones(64, np.float32), **where)


@on_mock_gpu
def test_a_launch_goes_to_its_tensors_device_and_stream():
    for device, stream, handle in [(1, None, 0), (0, 1, 0), (1, 4096, 4096)]:
        x = ones(device=device, stream=stream)
        compiled = increment[(1,)](x, 64)
        assert (mock.device, mock.stream) == (device, handle) and (x.host == 2).all()
    assert (compiled.n_regs, compiled.n_spills, mock.modules) == (40, 2, 2)
    assert ".version 8.3" in compiled.asm["ptx"] and "__assertfail" not in compiled.asm["ptx"]
    mock.early = 0
    increment[(1,)](x, 64, stream=8192, launch_cooperative_grid=True, launch_pdl=True)
    assert (mock.stream, mock.cooperative, mock.early, mock.waits) == (8192, 1, 1, 0)


@on_mock_gpu
def test_a_kernel_starts_early_only_if_it_waits_and_loads_coherently():
    @tw.jit
    def load_after_store(x, out):
        tl.store(out, 0)
        tl.store(out + 1, tl.load(x))

    def launch(kernel, *args, **options):
        before = mock.early
        ptx = kernel[(1,)](ones(), ones(), *args, **options).asm["ptx"]
        return mock.early - before, "griddepcontrol.wait" in ptx, "ld.global.nc" in ptx

    assert launch(scale, 64, 2.0) == (1, True, False)
    assert launch(scale, 64, 2.0, target="sm_80") == launch(load_after_store) == (0, False, True)
    mock.capturing = 4096
    assert launch(scale, 64, 2.0, stream=4096) == (0, True, False)
    assert launch(scale, 64, 2.0, launch_cooperative_grid=True) == (0, True, False)


@on_mock_gpu
def test_only_the_default_stream_gets_early_starts_unasked():
    def starts_early(**options):
        before = mock.early
        increment[(1,)](ones(), 64, **options)
        return mock.early > before

    per_thread, made = 2, Context.primary().stream()
    assert starts_early() and starts_early(stream=made, launch_pdl=True)
    assert not starts_early(stream=made) and not starts_early(stream=per_thread)
    with Context.green():
        assert not starts_early()


@tw.jit
def dependent(out, x, WAITS: tl.constexpr):
    tl.store(out + 1, 0)
    if WAITS:
        gdc_wait()
    tl.store(out, tl.load(x))


def print_early_starts(waits, options):
    mock.capturing = 4096
    ptx = dependent[(1,)](ones(), ones(), waits, launch_pdl=True, **options).asm["ptx"]
    assert "griddepcontrol.wait" in ptx or not mock.early, "starts early and never waits"
    print(mock.early)


@pytest.mark.parametrize(
    "waits, options, env, early",
    [
        (True, {}, {}, 1),
        (False, {}, {}, 0),
        (True, {"target": "sm_80"}, {}, 0),
        (True, {}, {"TILEWRIGHT_TARGET": "sm_80"}, 0),
        (True, {}, {"MOCK_CUDA_VERSION": "11080"}, 0),
        (True, {"stream": 4096}, {}, 1),
        (True, {"stream": 4096}, {"MOCK_CUDA_VERSION": "12020"}, 0),
    ],
)
def test_launch_pdl_needs_a_wait_and_a_driver_that_has_it(waits, options, env, early):
    assert int(run_on_mock(print_early_starts, waits, options, **env)) == early


@on_mock_gpu
def test_a_cupy_array_brings_the_stream_of_its_own_device():
    """CuPy's interface names the stream of the current device, whichever has the array."""

    class Array(GpuArray):
        @property
        def data(self):
            block = types.SimpleNamespace(ptr=self.host.ctypes.data, size=self.host.nbytes)
            return types.SimpleNamespace(mem=block)

    def stream_of(device):
        return types.SimpleNamespace(ptr=[4096, 8192][device])

    cuda = types.SimpleNamespace(get_current_stream=stream_of)
    sys.modules["cupy"] = types.SimpleNamespace(ndarray=Array, cuda=cuda)
    increment[(1,)](Array(np.ones(64, np.float32), device=1, stream=4096), 64)
    assert (mock.device, mock.stream) == (1, 8192)


@pytest.mark.parametrize(
    "files, seems",
    [
        (["/dev/nvidiactl"], True),
        (["/dev/dxg", "/usr/lib/wsl/lib/libcuda.so.1"], True),
        (["/dev/dxg"], False),
    ],
)
def test_a_gpu_is_noticed_without_the_driver(monkeypatch, files, seems):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", files.__contains__)
        found = devices.seems_to_have_gpu()
    assert found == seems


@on_mock_gpu
def test_other_streams_are_ordered_before_and_after():
    scale[(1,)](ones(stream=4096), ones(stream=8192), 64, 2.0)
    assert (mock.stream, mock.waits, mock.events) == (4096, 2, 0)


@on_mock_gpu
def test_tensors_must_be_on_one_device():
    with pytest.raises(ValueError, match="'out' is on GPU 1, but argument 'x' is on GPU 0"):
        scale[(1,)](ones(), ones(device=1), 64, 2.0)
    with pytest.raises(ValueError, match="'x' is on the CPU, but argument 'out' is on GPU 0"):
        scale[(1,)](np.ones(64, np.float32), ones(), 64, 2.0)
    assert mock.launches == 0

    out = ones()
    scale[(1,)](allocate(np.full(64, 3, np.float32), function="cuMemAllocHost_v2"), out, 64, 2.0)
    scale[(1,)](np.ones(0, np.float32), out, 0, 2.0)
    assert (out.host == 6).all() and mock.launches == 2


@on_mock_gpu
def test_a_kernel_without_tensors_runs_on_the_gpu():
    @tw.jit
    def kernel(address: tl.pointer_type(tl.float32)):
        tl.store(address, 9)

    x = ones()
    kernel[(1,)](x.host.ctypes.data)
    assert (mock.launches, x.host[0]) == (1, 9)


@on_mock_gpu
def test_new_threads_get_a_context_and_share_one_kernel():
    arrays, barrier = [ones() for _ in range(8)], threading.Barrier(8, timeout=60)

    def launch(x):
        barrier.wait()
        return [increment[(1,)](x, 64) for _ in range(20)]

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        compiled = {each for launched in pool.map(launch, arrays) for each in launched}
    assert len(compiled) == mock.modules == 1 and all((x.host == 21).all() for x in arrays)


@on_mock_gpu
def test_a_fault_says_what_to_do():
    x = ones()
    increment[(100,)](x, 6400)
    with pytest.raises(tw.DriverError, match="while launching a kernel.*on CPU arrays"):
        increment[(1,)](x, 64)


def print_driver_error():
    class Claimed:
        __cuda_array_interface__ = np.ones(1).__array_interface__

    with pytest.raises(tw.DriverError) as caught:
        put[(1,)](Claimed(), 1)
    print(caught.value)
    out = np.zeros(1)
    put[(1,)](out, 1)
    assert out[0] == 1


@pytest.mark.parametrize(
    "env, advice",
    [
        ({"MOCK_CUDA_VERSION": "10020"}, "for CUDA 10.2. Update it"),
        ({"MOCK_CUDA_INIT_ERROR": "100"}, "Check nvidia-smi"),
        ({"MOCK_CUDA_INIT_ERROR": "803"}, "reboot"),
    ],
)
def test_an_unusable_driver_says_what_to_do(env, advice):
    assert advice in run_on_mock(print_driver_error, **env)


def test_a_missing_driver_says_what_to_do(tmp_path):
    (tmp_path / "libcuda.so.1").write_text("no library")
    output = finish(start(print_driver_error, LD_LIBRARY_PATH=str(tmp_path)))
    assert "No NVIDIA driver was found" in output and "CPU arrays" in output


@on_mock_gpu(MOCK_CUDA_CAPABILITY="61")
def test_an_old_gpu_is_refused():
    with pytest.raises(tw.DriverError, match="Mock GPU has compute capability 6.1"):
        increment[(1,)](ones(), 64)


@on_mock_gpu(MOCK_CUDA_CAPABILITY="86", MOCK_CUDA_VERSION="11020")
def test_the_code_suits_the_gpu_and_its_driver():
    ptx = increment[(1,)](ones(), 64).asm["ptx"]
    assert ".version 7.2" in ptx and ".target sm_86" in ptx
    with pytest.raises(ValueError, match="sm_90"):
        increment[(1,)](ones(), 64, target="sm_90")


def print_assemblies():
    x = ones()
    compiled = increment[(1,)](x, 64)
    assert (x.host == 2).all()
    print(mock.assembled, compiled._image().startswith(b"\x7fELF"))


def test_the_cubin_is_cached_for_each_driver(tmp_path):
    def run(**env):
        return run_on_mock(print_assemblies, TILEWRIGHT_CACHE_DIR=str(tmp_path), **env).strip()

    assert [run(), run(), run(MOCK_CUDA_VERSION="12090")] == ["1 True", "0 True", "1 True"]


def test_an_update_within_one_version_of_cuda_assembles_again(tmp_path):
    def run(release):
        folder = tmp_path / release
        if not folder.exists():
            folder.mkdir()
            shutil.copy(f"{mock_directory()}/libcuda.so.1", folder / f"libcuda.so.{release}")
            for name in ("libcuda.so.1", "libnvidia-ptxjitcompiler.so.1"):
                (folder / name).symlink_to(f"libcuda.so.{release}")
        env = {"LD_LIBRARY_PATH": str(folder), "TILEWRIGHT_CACHE_DIR": str(tmp_path / "cache")}
        return finish(start(print_assemblies, **env)).strip()

    assert [run("580.65"), run("580.65"), run("580.95")] == ["1 True", "0 True", "1 True"]


@on_mock_gpu(MOCK_CUDA_CAPABILITY="70")
def test_the_driver_gets_the_ptx_that_its_assembler_refuses():
    x, mock.assembler_refuses = ones(), 1
    increment[(1,)](x, 64)
    assert (x.host == 2).all() and (mock.assembled, mock.modules) == (1, 1)


@on_mock_gpu(MOCK_ASSEMBLER_VERSION="12040")
def test_the_assembler_of_another_driver_is_not_used():
    x = ones()
    increment[(1,)](x, 64)
    assert (x.host == 2).all() and mock.assembled == 0


def print_refusal():
    @tw.jit
    def kernel(x):
        value = tl.inline_asm_elementwise("frob $0;", "=r", [], tl.int32, is_pure=True, pack=1)
        tl.store(x, value)

    with pytest.raises(tw.AssemblerError) as caught:
        kernel[(1,)](ones())
    print(caught.value)


@pytest.mark.parametrize("version", ["12080", "12040"])
def test_bad_assembly_gives_the_assemblers_log(version):
    assert "frob" in run_on_mock(print_refusal, MOCK_ASSEMBLER_VERSION=version)


def in_child(action):
    if (pid := os.fork()) == 0:
        try:
            action()
        except BaseException as error:
            print(repr(error), flush=True)
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


@on_mock_gpu
def test_fork():
    """A child can use the GPU unless the parent did, and is told so."""

    def launch():
        x = ones()
        increment[(1,)](x, 64)
        assert (x.host == 2).all()

    def refused():
        with pytest.raises(tw.DriverError, match="'spawn'"):
            increment[(1,)](x, 64)

    increment[(1,)](np.zeros(64), 64)
    in_child(launch)
    x = ones()
    increment[(1,)](x, 64)
    in_child(refused)


def resident_kib():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() // 1024


@on_mock_gpu
def test_a_million_launches_leak_nothing():
    class Tensor:
        """Cheaper than an array to read, so that the test is quick."""

        dtype, address = tl.float32, ones().host.ctypes.data

        def data_ptr(self):
            return self.address

    @tw.autotune([tw.Config({"BLOCK": 64}, pre_hook=len)], key=["n"])
    @tw.heuristics({"NAME": lambda named: "name"})
    @tw.jit
    def kernel(n, pair, NAME: tl.constexpr, BLOCK: tl.constexpr):
        pass

    def launch(count, pair):
        for _ in range(count):
            kernel[lambda meta: (meta["n"],)](300, pair)

    launch(1000, (Tensor(), 0.5))
    launch(1000, (1, 0.5))
    mock.skipping, before = 1, resident_kib()
    launch(100_000, (Tensor(), 0.5))
    launch(900_000, (1, 0.5))
    assert resident_kib() - before < 512


@on_mock_gpu
def test_a_thousand_dropped_kernels_leak_nothing():
    x = ones()

    def compile_and_drop(count):
        for number in range(count):
            fresh(put)[(1,)](x, 2.0)
            if number % 50 == 49:
                gc.collect()

    compile_and_drop(200)
    before = resident_kib()
    compile_and_drop(1000)
    put[(1,)](x, 2.0)
    assert mock.modules == 1 and resident_kib() - before < 1024
