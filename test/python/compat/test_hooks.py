"""`triton.knobs`, its hooks, and the ways in which servers warm up and launch their kernels."""

import contextlib
import dataclasses
import functools
import gc
import inspect
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import GpuArray, on_mock_gpu
from small_kernels import gemm, small_dots

import tilewright as tw
import tilewright.language as tl
from tilewright.compat import modules

triton = modules.stand_in("triton")
knobs = triton.knobs


@pytest.fixture(autouse=True)
def scoped_knobs():
    groups = knobs.runtime, knobs.compilation, knobs.language, knobs.nvidia, knobs.autotuning
    with contextlib.ExitStack() as stack:
        for group in groups:
            stack.enter_context(group.scope())
        yield


def fill(out, n, VALUE: tl.constexpr = 1):
    tl.static_assert(VALUE >= 0)
    at = tl.program_id(0) * 4 + tl.arange(0, 4)
    tl.store(out + at, VALUE, at < n)


@pytest.fixture
def kernel():
    return triton.jit(fill)


@pytest.fixture
def out():
    return np.zeros(4, np.int32)


@pytest.fixture
def compilations():
    heard = []
    knobs.runtime.jit_post_compile_hook = lambda **about: heard.append(about)
    return heard


def test_a_server_hears_of_each_compilation(kernel, out, compilations):
    kernel.warmup(out, 4, 1, grid=(1,))
    for value in (1, 1, 2):
        kernel[(1,)](out, 4, value)
    kernel[(1,)](out, 3, 2)
    assert [about["is_manual_warmup"] for about in compilations] == [True, False, False]
    about = compilations[1]
    assert (about["fn"].name, about["fn"].jit_function) == ("fill", kernel)
    assert about["compile"]["constants"] == {(2,): 2}
    assert about["compile"]["signature"] == {"out": "*i32", "n": "i32", "VALUE": "constexpr"}
    assert len(kernel.device_caches[0][0]) == 3


def test_a_hook_can_decline_a_compilation(kernel, out):
    kernel[(1,)](out, 4, 1)
    knobs.runtime.jit_cache_hook = lambda **about: True
    assert kernel[(1,)](out, 4, 2) is None and out[0] == 1
    knobs.runtime.jit_cache_hook = None
    assert kernel[(1,)](out, 4, 2) and out[0] == 2


def test_the_listener_tells_the_disk_from_the_compiler(kernel, out):
    heard = []
    knobs.compilation.listener = lambda src, times, cache_hit, **_: heard.append(
        (src.name, cache_hit, times.total_lowering > 0)
    )
    kernel[(1,)](out, 4, 7001)
    kernel.device_caches.clear()
    kernel[(1,)](out, 4, 7001)
    assert heard == [("fill", False, True), ("fill", True, False)]


@pytest.mark.parametrize("is_tuned", [False, True])
def test_launch_hooks_are_called_around_a_launch_that_was_made_before(out, is_tuned):
    kernel = triton.jit(fill, launch_metadata=lambda grid, _, named: {"work": grid[0] * named["n"]})
    if is_tuned:
        kernel = triton.autotune([triton.Config({"VALUE": 1})], key=[])(kernel)
    launch, heard = kernel[lambda named: (named["VALUE"] + 1,)], []
    launch(out, 3)
    out[:] = 0

    def hook(metadata):
        heard.append((metadata.get()["name"], metadata.get()["work"], out[0]))

    knobs.runtime.launch_enter_hook.add(hook)
    try:
        with knobs.runtime.scope():
            knobs.runtime.launch_exit_hook = hook
            launch(out, 3)
    finally:
        knobs.runtime.launch_enter_hook.remove(hook)
    launch(out, 3)
    assert heard == [("fill", 6, 0), ("fill", 6, 1)]
    assert not any(knobs.HOOK_LISTS)


def test_load_hooks(out):
    heard = []
    gc.collect()
    for name in ("load_start", "load_end", "unload"):
        hook = lambda *about, name=name: heard.append((name, about[2]))  # noqa: E731
        setattr(knobs.runtime, f"kernel_{name}_hook", hook)
    kernel = triton.jit(fill)
    for _ in range(2):
        kernel[(1,)](out, 4)
    del kernel
    gc.collect()
    assert heard == [("load_start", "fill"), ("load_end", "fill"), ("unload", "fill")]


@on_mock_gpu
def test_the_autotuners_listener():
    heard = []
    knobs.autotuning.listener = lambda **about: heard.append(about)
    configs, kernel = [triton.Config({"VALUE": value}) for value in (1, 2)], triton.jit(fill)
    for _ in range(2):
        tuned = triton.autotune(configs, key=["n"])(kernel)
        for _ in range(2):
            tuned[(1,)](GpuArray(np.zeros(4, np.int32)), 4)
    first, second = heard
    assert (first["fn"], first["key"][0], first["best_config"]) == (kernel, 4, tuned.best_config)
    assert first["duration"] > 0 and not first["cache_hit"]
    assert second["duration"] is None and second["cache_hit"]
    pruning = {"early_config_prune": lambda configs, *_, **__: configs[:1]}
    pruned = triton.autotune(configs, key=["n"], prune_configs_by=pruning)(kernel)
    pruned[(1,)](GpuArray(np.zeros(8, np.int32)), 8)
    assert len(heard) == 2


def arithmetic(x):
    tl.device_assert(tl.load(x) > 0, "must be positive")
    tl.store(x, tl.load(x) * tl.load(x + 1) + tl.load(x + 2))


@pytest.mark.parametrize(
    ("group", "name", "value", "text", "is_in"),
    [
        ("language", "default_fp_fusion", False, "fma.rn", False),
        ("language", "force_disable_fp_fusion", True, "fma.rn", False),
        ("runtime", "debug", True, "__assertfail", True),
        ("runtime", "override_arch", "sm80", ".target sm_80", True),
    ],
)
def test_a_knob_reaches_a_kernel_that_has_run(unchecked, group, name, value, text, is_in):
    launch, x = triton.jit(arithmetic)[(1,)], np.ones(3, np.float32)
    assert (text in launch(x).asm["ptx"]) != is_in
    with getattr(knobs, group).scope():
        setattr(getattr(knobs, group), name, value)
        assert (text in launch(x).asm["ptx"]) == is_in
    assert (text in launch(x).asm["ptx"]) != is_in


def test_the_libdevice_knob_is_obeyed(tmp_path):
    @triton.jit
    def sine(x):
        tl.store(x, tl.sin(tl.load(x)))

    knobs.nvidia.libdevice_path = None
    sine[(1,)](np.ones(1, np.float32))
    (tmp_path / "other.bc").write_text("no bitcode")
    knobs.nvidia.libdevice_path = str(tmp_path / "other.bc")
    with pytest.raises(tw.CompilationError, match="cannot read libdevice at .*other.bc"):
        sine[(1,)](np.ones(1, np.float32))


@pytest.mark.parametrize(
    ("group", "name", "value", "message"),
    [
        ("compilation", "override", True, "unset TRITON_KERNEL_OVERRIDE"),
        ("compilation", "instrumentation_mode", "fpsan", "instrumentation_mode must be ''"),
        ("nvidia", "ptxas_options", "--fmad=false", "ptx_options must be None"),
        ("runtime", "add_stages_inspection_hook", print, "takes no add_stages_inspection_hook"),
    ],
)
def test_a_knob_that_cannot_be_obeyed_is_refused(kernel, out, group, name, value, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        setattr(getattr(knobs, group), name, value)
        kernel[(1,)](out, 4)


def test_tritons_further_options(kernel, out):
    kernel[(1,)](out, 4, warp_size=32, ir_override=None, sched4reg=True, instrumentation_mode="")
    assert out[0] == 1
    with pytest.raises(ValueError, match="default_dot_input_precision must be 'tf32'"):
        kernel[(1,)](out, 4, default_dot_input_precision="ieee")


def test_warming_up_in_threads(kernel, out, compilations):
    with ThreadPoolExecutor(2) as pool, triton.AsyncCompileMode(pool):
        futures = [kernel.warmup(out, 4, value, grid=(1,)) for value in (1, 2, 3, 1)]
        assert futures[0] is futures[3] and isinstance(futures[0], triton.FutureKernel)
        assert compilations == []
        assert kernel[(1,)](out, 4, 2) is futures[1].result() and out[0] == 2
    assert len(compilations) == 3
    futures[2][(1,)](out, 4)
    assert out[0] == 3 and futures[2].name == "fill" and len(compilations) == 3


def test_an_error_in_a_threaded_warm_up_comes_at_its_end(kernel, out, compilations):
    with ThreadPoolExecutor(1) as pool:
        with triton.AsyncCompileMode(pool, ignore_errors=True):
            kernel.warmup(out, 4, -1, grid=(1,))
        with pytest.raises(tw.StaticAssertionError), triton.AsyncCompileMode(pool):
            kernel.warmup(out, 4, -1, grid=(1,))
            kernel.warmup(out, 4, 5, grid=(1,))
    assert len(compilations) == 1
    assert isinstance(kernel.warmup(out, 4, 6, grid=(1,)), triton.compiler.CompiledKernel)


@dataclasses.dataclass
class Described:
    """As a server describes a tensor that it has not yet made."""

    dtype: tl.dtype
    address: int = 0

    def data_ptr(self):
        return self.address


@on_mock_gpu
def test_a_warm_up_from_descriptions_serves_every_grid():
    kernel, heard = triton.jit(fill), []
    with ThreadPoolExecutor(1) as pool, triton.AsyncCompileMode(pool):
        kernel.warmup(Described(tl.int32), 16, grid=(1,))
    kernel.warmup(Described(tl.int32, 1), 16, grid=(1,))
    knobs.runtime.jit_post_compile_hook = lambda **about: heard.append(about)
    out, variants = GpuArray(np.zeros(4 * 5000 + 1, np.int32)), set()
    for start in (0, 4):
        out.__cuda_array_interface__["data"] = out.host.ctypes.data + start, False
        variants |= {kernel[(programs,)](out, 4 * programs) for programs in (1, 5000)}
    assert len(variants) == 4 and heard == [] and out.host.all()


def test_a_warm_up_of_a_gemm_serves_one_wave_and_several(unchecked, compilations):
    kernel, halves = triton.jit(gemm.fn), [tl.float16] * 3
    kernel.warmup(*halves, 128, 64, 256, 1.0, grid=(1,))
    found = [
        tw._runtime.launch(kernel, grid, True, (*map(tw.MockTensor, halves), 128, 64, 256, 1.0), {})
        for grid in ((1,), (900,))
    ]
    assert found[0] is not found[1] and len(compilations) == 1


def test_a_warm_up_of_small_dots_serves_grids_between_one_wave_and_a_crowd(unchecked, compilations):
    kernel = triton.jit(small_dots.fn)
    kernel.warmup(tl.float16, 5, grid=(1,))
    for programs in (2, 8, 100, 5000):
        tw._runtime.launch(kernel, (programs,), True, (tw.MockTensor(tl.float16), 5), {})
    assert len(compilations) == 1


def test_keys_tell_apart_the_warm_ups_that_need_other_variants(kernel):
    _, keys, _, _, binder = kernel.device_caches[0]

    def key(*args, **kwargs):
        return triton.runtime.jit.compute_cache_key(keys, *binder(*args, **kwargs)[1:])

    aligned = Described(tl.int32)
    assert key(aligned, 3) == key(n=5, out=aligned, VALUE=1)
    others = key(Described(tl.int32, 4), 3), key(aligned, 3, 2), key(aligned, 3, num_warps=8)
    assert len({*others, *(key(aligned, n) for n in (1, 3, 4, 16, -16, 2**40))}) == 9


def test_a_compiled_kernel_can_be_run_as_tritons_launcher_is(kernel):
    out = np.zeros(8, np.int32)
    compiled = kernel.warmup(out, 8, 9, grid=(1,))
    assert len(compiled.src.signature) == 3
    handles = compiled.function, compiled.packed_metadata, None, None, None
    compiled.run(2, 1, 1, 0, *handles, out[1:], 5, "ignored")
    assert out.tolist() == [0, 9, 9, 9, 9, 9, 0, 0]
    with pytest.raises(TypeError, match="fill takes 3 arguments, but got 1"):
        compiled.run(1, 1, 1, 0, *handles, out)


def test_what_decorators_read_of_a_kernel(kernel):
    assert list(kernel.signature.parameters) == kernel.arg_names
    assert [each.default for each in kernel.params] == [inspect.Parameter.empty] * 2 + [1]
    assert kernel.get_capture_scope()["tl"] is tl and kernel.pre_run_hooks == []
    assert (kernel.raw_src, kernel.starting_line_number) == inspect.getsourcelines(fill)
    assert kernel.parse().body[0].name == "fill"
    assert "repr" in inspect.signature(triton.JITFunction.__init__).parameters


def test_a_rewritten_source_reaches_the_kernels_that_call_it(out):
    @triton.constexpr_function
    def eleven():
        return 11

    @triton.jit
    def helper():
        return eleven() + 100

    @triton.jit
    def put(out):
        tl.store(out, helper() + 1000)

    edits = (put, "1000", "2000"), (helper, "100", "200"), (eleven, "11", "22")
    put[(1,)](out)
    for (function, old, new), expected in zip(edits, (2111, 2211, 2222)):
        key = put.cache_key
        function._unsafe_update_src(function.src.replace(old, new))
        put[(1,)](out)
        assert out[0] == expected and put.cache_key != key


def test_a_rewritten_source_may_have_other_parameters(kernel, out):
    kernel._unsafe_update_src("@triton.jit\ndef other(at, N: tl.constexpr):\n    tl.store(at, N)")
    kernel[(1,)](N=5, at=out)
    assert out[0] == 5 and kernel.constexprs == [1]


def test_a_source_is_rewritten_before_its_closure_is_complete(out):
    early = tl.constexpr(3)

    @triton.jit
    def put(out):
        tl.store(out, early + late)

    put._unsafe_update_src(put.src.replace("+ late", "* 2"))
    late = tl.constexpr(4)
    put[(1,)](out)
    assert out[0] == 6


def test_a_kernel_and_what_wraps_it_have_a_signature(kernel):
    wrapper = functools.wraps(kernel)(lambda: None)
    assert str(inspect.signature(kernel)) == str(inspect.signature(wrapper)) == "(*args, **kwargs)"


def test_a_config_with_too_many_warps_is_skipped(kernel, out):
    configs = [triton.Config({"VALUE": warps}, num_warps=warps) for warps in (64, 4)]
    triton.autotune(configs, key=[])(kernel)[(1,)](out, 4)
    assert out.tolist() == [4] * 4


def test_each_stage_of_a_compiled_source_can_be_read(kernel):
    source = triton.compiler.ASTSource(kernel, {"out": "*i32", "n": "i32"}, {"VALUE": 77})
    asm = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 80, 32)).asm
    assert "77" in asm["ttir"] and "@fill" in asm["llir"] and ".target sm_80" in asm["ptx"]


def test_a_program_without_pytorch_can_choose_its_current_device(monkeypatch):
    driver = triton.runtime.driver.active
    device = driver.get_current_device()
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    driver.set_current_device(device)
    assert driver.get_current_device() == device and "torch" not in sys.modules


def test_a_hook_hears_the_name_that_a_generated_kernel_was_given(kernel, out, compilations):
    kernel._unsafe_update_src(kernel.src)
    kernel.fn.__module__, kernel.fn.__qualname__ = "library", "made"
    kernel[(1,)](out, 4)
    assert compilations[0]["fn"][:2] == ("library", "made")
