"""What programs that write and tune kernels, such as Helion, take from Triton's insides."""

import contextvars
import dataclasses
import sys

import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl
from tilewright.compat import modules

triton = modules.stand_in("triton")
nvidia = triton.backends.nvidia.compiler


def scale(out, sources, n, stride, absent, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    x, (factor, unit) = sources
    tl.store(out + at * stride, tl.load(x + at * unit, at < n) * factor, at < n)


def test_a_launch_can_be_taken_apart_to_compile_it_elsewhere():
    kernel = triton.jit(scale)
    out, x = np.zeros(32, np.float32), np.arange(32, dtype=np.float32)
    args, kwargs = (out, (x, (2.0, 1)), 32, 1, None), {"BLOCK": 32, "num_warps": 2}
    _, _, target, backend, binder = kernel.device_caches[0]
    options, signature, constants, attrs = kernel._pack_args(
        backend, kwargs, *binder(*args, **kwargs)
    )
    assert signature["sources"] == ("*fp32", ("fp32", "constexpr"))
    assert constants == {(1, 1, 1): 1, (3,): 1, (4,): None, (5,): 32}
    assert attrs[2,] == [["tt.divisibility", 16]]
    source = kernel.ASTSource(kernel, signature, constants, attrs)
    named = target._replace(backend="cuda")
    compiled = kernel.compile(source, target=named, options=vars(options))
    assert compiled.metadata.num_warps == 2
    compiled[(1,)](*args, 32)
    assert (out == 2 * x).all()


def test_the_options_are_the_fields_of_a_dataclass():
    fields = {each.name for each in dataclasses.fields(nvidia.CUDAOptions)}
    assert {"num_warps", "maxnreg", "launch_pdl"} <= fields
    backend = triton.compiler.make_backend(triton.runtime.driver.active.get_current_target())
    assert backend.parse_options({"num_warps": 8, "BLOCK": 4}) == nvidia.CUDAOptions(num_warps=8)


@pytest.mark.parametrize(("dtype", "k"), [(tl.int8, 32), (tl.bfloat16, 16), (tl.float32, 8)])
def test_the_least_dot_is_one_instruction_deep(dtype, k):
    target = triton.runtime.driver.active.get_current_target()
    assert nvidia.min_dot_size(target)(dtype, dtype) == (1, 1, k)


def test_paths_lead_to_the_chosen_leaves():
    jit, values = triton.runtime.jit, ["a", (0, ["b"]), None]
    paths = jit.find_paths_if(values, lambda _, leaf: isinstance(leaf, str))
    assert [jit.get_iterable_path(values, path) for path in paths] == ["a", "b"]


def test_times_of_ones_own_are_summarized_as_by_do_bench():
    summarize = triton.testing._summarize_statistics
    assert summarize([3.0, 1.0, 8.0], None, "mean") == 4
    assert summarize([3.0, 1.0, 8.0], [0, 0.5], "mean") == [1, 3]
    assert triton.testing.runtime.driver.active is triton.runtime.driver.active


def test_the_allocator_can_be_read_back():
    def check():
        allocation = triton.runtime._allocation
        triton.set_allocator(print)
        assert allocation._allocator.get() is print

    contextvars.copy_context().run(check)


def test_a_tool_is_asked_for_its_release(tmp_path):
    tool, from_path = tmp_path / "ptxas", triton.knobs.NvidiaTool.from_path
    assert from_path(str(tool)) is None
    assert from_path(sys.executable) is None
    tool.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 13.1, V13.1.80'\n")
    tool.chmod(0o755)
    assert from_path(str(tool)) == (str(tool), "13.1")


@tl.core.builtin
def stop(message, _semantic=None):
    _semantic.builder.create_assert(_semantic.to_tensor(False).handle, message.value)


@tl.core.builtin
def negate(x, _semantic=None):
    return _semantic.minus(x)


def test_a_builtin_can_stop_a_kernel_that_has_no_assertions(monkeypatch):
    @triton.jit
    def kernel(out, n):
        if n < 0:
            stop("n is negative")
        tl.store(out, n)

    monkeypatch.setenv("TILEWRIGHT_CHECKED", "0")
    kernel[(1,)](out := np.zeros(1, np.int32), 3)
    assert out == 3
    with pytest.raises(tw.KernelFault, match="n is negative"):
        kernel[(1,)](out, -3)


def test_a_builtin_is_told_what_it_cannot_build():
    @triton.jit
    def kernel(out):
        tl.store(out, negate(tl.load(out)))

    with pytest.raises(tw.CompilationError, match=r"no _semantic\.minus.*as a jit function"):
        kernel[(1,)](np.zeros(1, np.int32))
