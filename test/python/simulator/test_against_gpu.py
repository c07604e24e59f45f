"""The same PTX gives the same bits on the simulator and on an H100."""

import ctypes
import itertools

import instruction_forms as forms
import numpy as np
import pytest
import torch
from raw_ptx import simulate

import tilewright as tw
import tilewright.language as tl
from tilewright import _runtime

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def needs_hopper():
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the PTX is for sm_90a")


def call(name, *arguments):
    status = getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)
    assert status == 0, f"{name} failed with {status}"


def run_on_gpu(ptx, entry, blocks, threads, arguments, shared=0):
    """An argument is a tensor on the GPU, or its own bytes."""
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), ptx.encode())
    call("cuModuleGetFunction", ctypes.byref(function), module, entry.encode())
    values = [
        ctypes.c_uint64(x.data_ptr()) if torch.is_tensor(x) else ctypes.create_string_buffer(x)
        for x in arguments
    ]
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, shared, None, pointers, None)
    torch.cuda.synchronize()
    call("cuModuleUnload", module)


def run_on_both(ptx, entry, blocks, threads, tensors, shared=0):
    """The last tensor, as the simulator and as the GPU leave it."""
    copies = [tensor.cuda() for tensor in tensors]
    run_on_gpu(ptx, entry, blocks, threads, copies, shared)
    simulate(ptx, entry, [blocks], threads, tensors, shared=shared)
    return tensors[-1].numpy(), copies[-1].cpu().numpy()


def apply(form):
    inputs = forms.inputs_of(form)
    tensors = [torch.from_numpy(inputs), torch.zeros(forms.COUNT, dtype=torch.int64)]
    return inputs, *run_on_both(forms.ptx_of(form), "apply", forms.COUNT // 256, 256, tensors)


def describe(wrong, inputs, simulated, real):
    def show(values):
        return " ".join(f"{int(value) % 2**64:x}" for value in values)

    cases = [
        f"{show(inputs[:, i])} -> {show([simulated[i]])}, GPU {show([real[i]])}"
        for i in np.flatnonzero(wrong)[:6]
    ]
    return f"{wrong.sum()} differ: " + "; ".join(cases)


@pytest.mark.parametrize("form", forms.EXACT, ids=lambda form: form.opcode)
def test_exact_instruction(form):
    inputs, simulated, real = apply(form)
    wrong = simulated != real
    assert not wrong.any(), describe(wrong, inputs, simulated, real)


@pytest.mark.parametrize("form", forms.APPROXIMATE, ids=lambda form: form.opcode)
def test_approximate_instruction_is_within_two_units(form):
    inputs, simulated, real = apply(form)
    wrong = abs(simulated - real) > 2
    assert not wrong.any(), describe(wrong, inputs, simulated, real)


@pytest.mark.parametrize(
    ("opcode", "low", "high", "absolute", "relative"),
    [
        ("sin", -np.pi, np.pi, 2**-20, 0),
        ("cos", -np.pi, np.pi, 2**-20, 0),
        ("lg2", 2**-10, 4, 2**-22, 2**-22),
        ("tanh", -9, 9, 0, 2**-11),
    ],
)
def test_coarse_instruction_is_within_its_bound(opcode, low, high, absolute, relative):
    bits = np.linspace(low, high, forms.COUNT, dtype=np.float32).view(np.uint32).astype(np.int64)
    tensors = [torch.from_numpy(bits), torch.zeros(forms.COUNT, dtype=torch.int64)]
    ptx = forms.ptx_of(forms.same(f"{opcode}.approx", "f32", 1))
    results = run_on_both(ptx, "apply", forms.COUNT // 256, 256, tensors)
    simulated, real = (result.astype(np.uint32).view(np.float32) for result in results)
    np.testing.assert_allclose(simulated, real, rtol=relative, atol=absolute)


@tw.jit
def multiply(out, a, b, K: tl.constexpr):
    i, k = tl.arange(0, 64), tl.arange(0, K)
    product = tl.dot(tl.load(a + i[:, None] * K + k), tl.load(b + k[:, None] + i * K))
    tl.store(out + i[:, None] * 64 + i, product)


@pytest.mark.filterwarnings("ignore:a kernel got CPU arrays")
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("depth", [32, 128])
@pytest.mark.parametrize(
    "dtype", [torch.half, torch.bfloat16, torch.float, torch.float8_e5m2], ids=str
)
def test_tensor_cores_are_within_their_bound(dtype, depth, target):
    """The bound is one unit of the sum of the products' magnitudes, for each product."""
    a, b = torch.rand(2, 64, depth, generator=torch.Generator().manual_seed(0)).to(dtype)
    simulated, real = torch.zeros(64, 64), torch.zeros(64, 64, device="cuda")
    multiply[(1,)](simulated, a, b, K=depth, target=target)
    multiply[(1,)](real, a.cuda(), b.cuda(), K=depth, target=target)
    torch.testing.assert_close(simulated, real.cpu(), rtol=depth * 2**-23, atol=0)


@pytest.mark.filterwarnings("ignore:a kernel got CPU arrays")
@pytest.mark.parametrize("depth", [32, 128])
@pytest.mark.parametrize("spread", [0, 6])
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_narrow_sum_of_fp8_products_has_the_same_bits(dtype, spread, depth):
    """With a spread, many operands are subnormal or zero."""
    scales = 2.0 ** (-2 * torch.randint(0, spread + 1, (2, 64, depth)))
    a, b = (torch.randn(2, 64, depth) * scales).to(dtype)
    simulated, real = torch.zeros(64, 64), torch.zeros(64, 64, device="cuda")
    multiply[(1,)](simulated, a, b, K=depth)
    multiply[(1,)](real, a.cuda(), b.cuda(), K=depth)
    torch.testing.assert_close(simulated, real.cpu(), rtol=0, atol=0)


SHARED_BYTES = 32768


def kernel(parameters, body):
    """`body` sees the parameters as registers, and `smem` at a multiple of 1024 bytes."""
    declared = ", ".join(f".param .u64 {name}_" for name in parameters)
    loads = "".join(f".reg .b64 {name}; ld.param.u64 {name}, [{name}_];" for name in parameters)
    return f"""
.version 8.3
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
.visible .entry k({declared}) {{
.reg .b32 t, smem, at, r<40>; .reg .b64 d<4>; .reg .pred p;
{loads}
mov.u32 t, %tid.x; mov.u32 smem, dynamic;
{body}
}}
"""


def copy_words(load, store):
    """A loop in which `at` and `d0` walk over shared memory and the tensor `data` together."""
    return f"""{{
mov.u32 r0, t;
next: mad.lo.u32 at, r0, 4, smem; mad.wide.u32 d0, r0, 4, data;
{load}; {store};
add.u32 r0, r0, 128; setp.lt.u32 p, r0, {SHARED_BYTES // 4}; @p bra next;
fence.proxy.async; bar.sync 0;
}}"""


FILL_SHARED = copy_words("ld.global.b32 r1, [d0]", "st.shared.b32 [at], r1")
DUMP_SHARED = copy_words("ld.shared.b32 r1, [at]", "st.global.b32 [d0], r1")


def wgmma_kernel(mode, transposes, start, base_offset):
    def descriptor(register, offset):
        fields = mode << 62 | base_offset << 49 | (1024 >> 4) << 32 | (8192 >> 4) << 16
        return f"""add.u32 r0, smem, {offset}; shr.u32 r0, r0, 4; and.b32 r0, r0, 0x3FFF;
            cvt.u64.u32 {register}, r0; or.b64 {register}, {register}, {fields};"""

    results = [f"r{8 + i}" for i in range(16)]
    stores = "".join(f"st.global.b32 [d0+{4 * i}], {name};" for i, name in enumerate(results))
    body = f"""{FILL_SHARED} {descriptor("d1", start)} {descriptor("d2", 2048 + start)}
setp.ne.u32 p, t, t; wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {{{",".join(results)}}}, d1, d2, p, -1, 1,
    0, {transposes};
setp.eq.u32 p, t, t;
wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {{{",".join(results)}}}, d2, d1, p, 1, 1,
    {transposes if mode == 1 or mode == 0 else 0}, 0;
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
mad.wide.u32 d0, t, 64, out; {stores}"""
    return kernel(["data", "out"], body)


@pytest.mark.parametrize(
    ("mode", "transposes", "place"),
    list(itertools.product(range(4), range(2), [(0, 0), (32, 0), (128, 0), (384, 3), (0, 1)])),
    ids=str,
)
def test_wgmma_descriptor(mode, transposes, place):
    data = torch.randint(-4, 5, (SHARED_BYTES // 2,), generator=torch.Generator().manual_seed(0))
    tensors = [data.half(), torch.zeros(128 * 16)]
    ptx = wgmma_kernel(mode, transposes, *place)
    simulated, real = run_on_both(ptx, "k", 1, 128, tensors, SHARED_BYTES)
    assert (simulated == real).all()


def encode_on_gpu(base, extents, strides, box, swizzle):
    room = ctypes.create_string_buffer(256)
    aligned = -ctypes.addressof(room) % 64
    uint16, rank = 1, len(extents)
    arrays = [(ctypes.c_uint64 * rank)(*values) for values in (extents, strides)]
    arrays += [(ctypes.c_uint32 * rank)(*values) for values in (box, [1] * rank)]
    mode = (0, 32, 64, 128).index(swizzle)
    where = ctypes.byref(room, aligned)
    call(
        "cuTensorMapEncodeTiled", where, uint16, rank, ctypes.c_void_p(base), *arrays, 0, mode, 0, 0
    )
    return room.raw[aligned : aligned + 128]


def as_tensor(tensor_map):
    return torch.frombuffer(bytearray(tensor_map), dtype=torch.uint8).clone()


def tensor_copy_kernel(box_bytes, offset, corner):
    body = f"""{FILL_SHARED}
add.u32 r2, smem, {offset}; add.u32 r3, smem, {SHARED_BYTES}; setp.eq.u32 p, t, 0;
@p mbarrier.init.shared.b64 [r3], 1; fence.proxy.async; bar.sync 0;
@p mbarrier.arrive.expect_tx.shared.b64 _, [r3], {box_bytes};
@p cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes
    [r2], [map, {{{str(corner)[1:-1]}}}], [r3];
wait: mbarrier.try_wait.parity.shared.b64 p, [r3], 0; @!p bra wait;
{DUMP_SHARED}"""
    return kernel(["map", "data"], body)


@pytest.mark.parametrize(("swizzle", "width"), [(0, 24), (32, 16), (64, 32), (128, 64)])
@pytest.mark.parametrize("offset", [0, 384])
@pytest.mark.parametrize("corner", [(0, 0, 0), (-8, -3, 1), (56, 15, 2)], ids=str)
def test_tensor_load(swizzle, width, offset, corner):
    source = torch.arange(1, 8193, dtype=torch.int16)
    # The outer axis overlaps the others, and the inner extent is no multiple of 16 bytes.
    layout = ([77, 20, 3], [160, 16], [width, 9, 2], swizzle)
    ptx = tensor_copy_kernel(2 * width * 9 * 2, offset, corner)

    on_gpu, real = source.cuda(), torch.full((SHARED_BYTES // 2,), -7, dtype=torch.int16).cuda()
    simulated = real.cpu()
    tensor_map = as_tensor(encode_on_gpu(on_gpu.data_ptr(), *layout)).cuda()
    run_on_gpu(ptx, "k", 1, 128, [tensor_map, real], SHARED_BYTES + 8)
    tensor_map = as_tensor(_runtime.encode_tensor_map(source.data_ptr(), 2, *layout))
    simulate(
        ptx, "k", [1], 128, [tensor_map, simulated], shared=SHARED_BYTES + 8, reachable=[source]
    )
    assert torch.equal(simulated, real.cpu())


@pytest.mark.parametrize("corner", [(0, 0), (16, 7)], ids=str)
def test_tensor_store_clips_a_row_only_to_16_bytes(corner):
    layout = ([20, 10], [64], [32, 8], 0)
    body = f"""{FILL_SHARED}
setp.eq.u32 p, t, 0;
@p cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {{{str(corner)[1:-1]}}}], [smem];
cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    ptx = kernel(["map", "data"], body)
    data = torch.arange(1, SHARED_BYTES // 2 + 1, dtype=torch.int16)
    simulated = torch.zeros(16, 32, dtype=torch.int16)
    real = simulated.cuda()

    tensor_map = as_tensor(encode_on_gpu(real.data_ptr(), *layout)).cuda()
    run_on_gpu(ptx, "k", 1, 128, [tensor_map, data.cuda()], SHARED_BYTES)
    tensor_map = as_tensor(_runtime.encode_tensor_map(simulated.data_ptr(), 2, *layout))
    simulate(ptx, "k", [1], 128, [tensor_map, data], shared=SHARED_BYTES, reachable=[simulated])
    assert torch.equal(simulated, real.cpu()) and simulated[7, 23] and not simulated[7, 24]
