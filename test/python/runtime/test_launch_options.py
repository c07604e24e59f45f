"""The options, hooks and settings of a launch that come from Triton."""

import shutil

import pytest
import torch
from small_kernels import fresh, put
from subject import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright.runtime import cache
from tilewright.tools import TensorDescriptor


def zeros(size=1, dtype=torch.float32):
    return torch.zeros(size, dtype=dtype, device=DEVICE)


@pytest.mark.parametrize(
    "option",
    [{"arch": None}, {"extern_libs": {}}, {"enable_reflect_ftz": False}, {"ptx_options": None}],
    ids=lambda option: next(iter(option)),
)
def test_an_option_is_taken(option):
    out = zeros()
    put[(1,)](out, 1, **option)
    assert out.item() == 1


@pytest.mark.parametrize(
    ("option", "error", "message"),
    [
        ({"arch": "gfx942"}, ValueError, 'arch must be a name such as "sm80"'),
        ({"ptx_options": "--fmad=false"}, ValueError, "ptx_options must be None"),
        ({"extern_libs": {"mine": "mine.bc"}}, ValueError, "no library but libdevice"),
        ({"extern_libs": "libdevice"}, TypeError, "must map names to paths"),
        ({"extern_libs": {"libdevice": "absent.bc"}}, FileNotFoundError, "absent.bc"),
        ({"target": "sm_81"}, ValueError, "must be one of sm_70"),
    ],
)
def test_an_option_is_refused(option, error, message):
    with pytest.raises(error, match=message):
        put[(1,)](zeros(), 1, **option)


@pytest.mark.parametrize(
    ("option", "runs"),
    [({"target": "sm_103"}, "sm_10"), ({"target": "sm_121"}, "sm_12")],
)
def test_a_later_gpu_as_a_target(option, runs):
    assert put.warmup(torch.float32, 1, grid=(1,), **option).metadata.target.startswith(runs)


def test_arch_names_the_target():
    assert put[(1,)](zeros(), 1, arch="sm70").metadata.target == "sm_70"


@tw.jit
def through(x, FUNCTION: tl.constexpr):
    tl.store(x, FUNCTION(tl.load(x)))


@pytest.mark.parametrize(
    ("function", "x", "kept", "flushed"),
    [
        (tl.sqrt, 2.0**-140, 2.0**-70, 0),
        (tl.exp2, -140, 2.0**-140, 0),
        (tl.ceil, 2.0**-140, 1, 0),
        (tl.extra.libdevice.floor, -(2.0**-140), -1, 0),
    ],
)
def test_denormals_are_kept_on_request(function, x, kept, flushed):
    for option, expected in (({}, flushed), ({"enable_reflect_ftz": False}, kept)):
        held = torch.tensor([x], dtype=torch.float32, device=DEVICE)
        through[(1,)](held, function, **option)
        assert held.item() == pytest.approx(expected, rel=1e-6, abs=0)


def test_another_libdevice_is_linked_and_known_by_its_contents(tmp_path):
    path, x = tmp_path / "libdevice.bc", zeros()
    shutil.copy(cache.LIBDEVICE, path)
    through[(1,)](x, tl.cos, extern_libs={"libdevice": path})
    assert x.item() == 1
    path.write_text("no bitcode")
    with pytest.raises(tw.CompilationError, match="cannot read libdevice"):
        fresh(through)[(1,)](x, tl.cos, extern_libs={"libdevice": path})


def test_a_parameter_may_have_the_name_of_an_option():
    @tw.jit
    def count(out, num_ctas, arch, num_warps: tl.constexpr):
        tl.store(out, num_ctas + arch + num_warps)

    out = zeros()
    assert count[(1,)](out, 132, 1000, 3).metadata.num_warps == 4 and out.item() == 1135
    assert count[(1,)](out, num_ctas=7, arch=0, num_warps=8).metadata.num_warps == 8


def test_a_hook_is_called_before_each_launch():
    kernel, seen, out = fresh(put), [], zeros()
    kernel[(1,)](out, 1)
    kernel.add_pre_run_hook(lambda out, value: seen.append((out.item(), value)))
    kernel[(1,)](out, value=2)
    kernel.pre_run_hooks = []
    kernel[(1,)](out, 3)
    assert seen == [(1, 2)]


def test_a_kernel_is_named_by_its_repr():
    @tw.jit(repr=lambda it: f"put {it.signature['out'][1:]};{it.constants['N']}")
    def kernel(out, N: tl.constexpr):
        tl.store(out, N)

    out = zeros()
    assert kernel[(1,)](out, 2).name == "put_20fp32_3b2" and out.item() == 2


def test_an_annotated_pointer_takes_any_type_of_its_size():
    @tw.jit
    def as_bytes(out: tl.pointer_type(tl.uint8), wide: tl.pointer_type(tl.int16)):
        tl.store(out, 200)

    out = zeros(2, torch.uint8)
    codes = out.view(torch.bits8)
    as_bytes[(1,)](codes, None)
    assert out.tolist() == [200, 0]
    for launch in (lambda: as_bytes[(1,)](codes, codes), lambda: put[(1,)](codes, 1)):
        with pytest.raises(TypeError, match="which kernels cannot use"):
            launch()


@pytest.mark.parametrize("name", ["float8_e8m0fnu", "float4_e2m1fn_x2"])
def test_a_microscaling_format_is_passed_as_bytes(name):
    out = zeros(1, torch.uint8)
    put[(1,)](out.view(getattr(torch, name, torch.uint8)), 200)
    assert out.item() == 200


def test_a_reinterpreted_tensor_can_be_copied_and_moved():
    wrapped = tw.reinterpret(torch.arange(4, dtype=torch.int16, device=DEVICE), tl.uint16)
    copies = wrapped.clone(), wrapped.cpu().to(DEVICE), wrapped.new_empty([4]).copy_(wrapped)
    for each in copies:
        assert each.dtype == tl.uint16 and each.data.tolist() == [0, 1, 2, 3]
    assert copies[0].data_ptr() != wrapped.data_ptr()


def test_a_descriptor_rounds_to_tf32_on_request():
    @tw.jit
    def copy(out, source):
        tl.store(out + tl.arange(0, 4), source.load([0]))

    x, out = zeros(4) + (1 + 2**-11 + 2**-20), zeros(4)
    for rounds, expected in ((False, x[0].item()), (True, 1 + 2**-10)):
        copy[(1,)](out, TensorDescriptor.from_tensor(x, [4], round_f32_to_tf32=rounds))
        assert out[0].item() == expected
    with pytest.raises(ValueError, match="float32 to round to TF32"):
        TensorDescriptor.from_tensor(zeros(8, torch.float16), [8], round_f32_to_tf32=True)
