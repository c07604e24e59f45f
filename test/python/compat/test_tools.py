"""Triton's tools, and the parts of it that only import: Gluon and Proton."""

import math

import pytest
import torch
from subject import DEVICE

import tilewright.language as tl
from tilewright.compat import modules, ragged
from tilewright.compat.ragged import atomic_add_ragged, load_ragged, store_ragged, to_ragged_indices
from tilewright.runtime import devices

triton = modules.stand_in("triton")
mxfp = triton.tools.mxfp


@triton.jit
def move_slice(target, source, seen, start, size, HOW: tl.constexpr):
    if HOW == "indices":
        first, second, row = to_ragged_indices(start, size, 0)
        block = source.load([first, second, 1, row, 0]).reshape(1, 8, 4)
    else:
        block = load_ragged(source, start, size, [1, 0, 0], ragged_dim=1)
    tl.store(seen + tl.arange(0, 32).reshape(1, 8, 4), block)
    if HOW == "add":
        atomic_add_ragged(target, start, size, [1, 0, 0], block, ragged_dim=1)
    else:
        store_ragged(target, start, size, [1, 0, 0], block, ragged_dim=1)


@pytest.mark.parametrize("how", ["store", "add", "indices"])
@pytest.mark.parametrize(("start", "size"), [(3, 5), (12, 0), (2, 9)])
def test_ragged_accesses_stay_within_their_slice(how, start, size):
    x = torch.arange(96.0, device=DEVICE).reshape(2, 12, 4)
    y, seen = torch.ones_like(x), torch.ones(8, 4, device=DEVICE)
    described = [ragged.create_ragged_descriptor(each, [1, 8, 4], -2) for each in (y, x)]
    move_slice[(1,)](*described, seen, start, size, how)
    count, expected = min(size, 8), torch.ones_like(x)
    rows = x[1, start : start + count]
    expected[1, start : start + count] = rows + (how == "add")
    assert torch.equal(y, expected)
    assert torch.equal(seen[:count], rows) and not seen[count:].any()


def test_the_last_axis_cannot_be_ragged():
    with pytest.raises(ValueError, match="an axis other than the last, found -1"):
        ragged.create_ragged_descriptor(torch.zeros(4, 4), [4, 4], -1)


def test_e2m1_rounds_to_even_and_saturates():
    values = torch.tensor([0.25, 0.26, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 5.1, 99, math.inf])
    nearest = torch.tensor([0, 0.5, 1, 1, 2, 2, 4, 4, 6, 6, 6])
    for sign in (1, -1):
        assert torch.equal(mxfp.MXFP4Tensor(sign * values).to(torch.float32), sign * nearest)
    drawn = mxfp.MXFP4Tensor(size=500).random()
    assert drawn.data.unique().tolist() == list(range(16))
    assert torch.equal(mxfp.MXFP4Tensor(drawn.to(torch.float32)).data, drawn.data)


def test_e2m1_is_packed_low_half_first():
    codes = mxfp.MXFP4Tensor(torch.tensor([[0.5, 1, -6], [2, 3, 4]]))
    for dim, packed in enumerate([[[0x41, 0x52, 0x6F]], [[0x21, 0x0F], [0x54, 0x06]]]):
        assert codes.to_packed_tensor(dim).tolist() == packed
        unpacked = codes.unpack_packed_tensor(codes.to_packed_tensor(dim), dim, (2, 3))
        assert torch.equal(unpacked, codes.data)


def test_e8m0_rounds_down():
    scales = mxfp.MXScaleTensor(torch.tensor([1, 1.99, 0.3, 2.0**-140, 3e38, 0, -1, math.inf]))
    assert scales.data.tolist() == [127, 127, 125, 0, 254, 255, 255, 255]
    assert scales.to(torch.float32)[:5].tolist() == [1, 1, 0.25, 2.0**-127, 2.0**127]
    assert scales.to(torch.float32)[5:].isnan().all()
    drawn = mxfp.MXScaleTensor(size=(99,)).random(low=0.5, high=4).to(torch.float32)
    assert drawn.unique().tolist() == [0.5, 1, 2, 4]


def test_peak_speeds():
    count = triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"]
    # An A100 has 108 multiprocessors at 1.41 GHz, and these speeds in NVIDIA's data sheet.
    for estimate, dtype, tflops in (
        (triton.testing.get_max_tensorcore_tflops, torch.bfloat16, 312),
        (triton.testing.get_max_tensorcore_tflops, torch.float32, 156),
        (triton.testing.get_max_simd_tflops, torch.float32, 19.5),
    ):
        assert estimate(dtype, 1.41e6) * 108 / count == pytest.approx(tflops, rel=0.01)


def test_a_model_of_speed_has_figures_without_a_gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 0)
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sm_80")
    assert triton.testing.nvsmi(["clocks.max.sm"]) == [1410]
    assert triton.testing.get_dram_gbps(0) == 2039


def test_the_device_interface_has_events_that_tell_the_time():
    interface = triton.runtime.driver.active.get_device_interface()
    start, end = (interface.Event(enable_timing=True) for _ in range(2))
    start.record()
    end.record()
    interface.synchronize()
    assert start.elapsed_time(end) >= 0


def test_nvsmi(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\n[ "$2" = --query-gpu=a,b ] && echo "1980, 7"')
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert triton.testing.nvsmi(["a", "b"]) == [1980, 7]


def test_cublas_takes_a_transposed_operand():
    a, b, c = torch.randn(3, 4, 4, device=DEVICE).round()
    out = torch.empty_like(c)
    triton.testing.cublas().matmul(a, b, out)
    assert torch.equal(out, a @ b.T)
    triton._C.libtriton.nvidia.cublas.CublasLt(None).gemm(a, b, c, out, 2, 3)
    assert torch.equal(out, 2 * a @ b.T + 3 * c)


def test_cublas_rounds_a_product_of_8_bit_floats_once():
    # Just above 17, the tie of 16 and 18, which is where float16 would put it.
    a, b = torch.zeros(2, 16, 16, device=DEVICE)
    a[:, :3], b[:, :3] = torch.tensor([16, 1, 2**-8]), 1
    out = torch.empty(16, 16, dtype=torch.float8_e4m3fn, device=DEVICE)
    triton.testing.cublas().matmul(a.to(out.dtype), b.to(out.dtype), out)
    assert out.float().unique().tolist() == [18]


@pytest.mark.parametrize("capability", [80, 90, 100, 120])
def test_the_assemblers_release_is_that_of_the_ptx(capability):
    @triton.jit
    def nothing():
        pass

    compiler = triton.backends.nvidia.compiler
    major, minor = divmod(compiler.ptx_get_version(compiler.get_ptxas(capability).version), 10)
    assert f".version {major}.{minor}" in nothing.warmup(target=f"sm_{capability}").asm["ptx"]


def test_a_gluon_kernel_can_be_defined_and_says_why_it_cannot_run():
    gluon = triton.experimental.gluon
    gl = gluon.language
    layout = gl.constexpr(gl.BlockedLayout([1], [32], [4], [0]))

    @triton.autotune([triton.Config({"N": 4})], key=[])
    @gluon.jit(do_not_specialize=["x"])
    def kernel(x: gl.nvidia.hopper.tma.tensor_descriptor, N: gl.constexpr):
        gl.store(x + gl.arange(0, N, layout), 0)

    with pytest.raises(NotImplementedError, match=r"kernel is written in Gluon.*install\(only"):
        kernel[(1,)](torch.zeros(4, device=DEVICE))


def test_a_program_that_uses_proton_runs_and_is_warned():
    proton = triton.profiler
    with pytest.warns(UserWarning, match="records nothing. Use torch.profiler"):
        session = proton.start("name", hook="triton")
    with proton.scope("step", {"flops": 1}):
        assert proton.scope("inner")(abs)(-2) == 2
    proton.finalize(session)
    with pytest.raises(NotImplementedError, match="records nothing"):
        proton.viewer.read("name.hatchet")
