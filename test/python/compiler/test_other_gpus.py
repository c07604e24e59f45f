"""What GPUs other than the H100 get."""

import kernels_matrix
import pytest
import torch
from harness import DEVICE
from schedules import remarks_of

import tilewright as tw
import tilewright.language as tl
from tilewright import _runtime

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@tw.jit
def product(out, a, b, K):
    m, k = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    acc = tl.zeros((64, 64), out.dtype.element_ty)
    for start in range(0, K, 64):
        at, inside = m * K + start + k, start + k < K
        x, y = tl.load(a + at, mask=inside, other=0), tl.load(b + at, mask=inside, other=0)
        acc = tl.dot(x, y.T, acc, out_dtype=acc.dtype)
    tl.store(out + m * 64 + k, acc)


@pytest.mark.parametrize("depth", [0, 48, 208])
@pytest.mark.parametrize(
    ("target", "first", "second", "instruction"),
    [
        ("sm_75", torch.half, torch.half, "m16n8k8.row.col.f32.f16.f16"),
        ("sm_75", torch.int8, torch.int8, "m8n8k16.row.col.s32.s8.s8"),
        ("sm_75", E4M3, E4M3, "m16n8k8.row.col.f32.f16.f16"),
        ("sm_75", torch.bfloat16, torch.bfloat16, "fma.rn.f32"),
        ("sm_89", E4M3, E5M2, "m16n8k32.row.col.f32.e4m3.e5m2"),
    ],
)
def test_a_loop_of_dots(target, first, second, instruction, depth):
    a, b = (torch.randint(-4, 5, (64, depth), device=DEVICE).float() for _ in range(2))
    out = a.new_empty(64, 64, dtype=torch.int32 if first == torch.int8 else torch.float32)
    compiled = product[(1,)](out, a.to(first), b.to(second), depth, target=target)
    assert torch.equal(out.float(), a @ b.T) and instruction in compiled.asm["ptx"]
    assert target != "sm_75" or "loaded-ahead" in remarks_of(compiled)


def test_a_long_product_of_8_bit_floats_loses_no_small_term_on_ada():
    a = torch.full((64, 2048), 0.125, device=DEVICE)
    a[:, :32] = 16
    out = a.new_empty(64, 64)
    product[(1,)](out, a.to(E4M3), a.to(E4M3), 2048, target="sm_89")
    assert (out == 32 * 256 + 2016 / 64).all()


@pytest.mark.parametrize("target", ["sm_75", "sm_89"])
@pytest.mark.parametrize("dtype", [torch.half, torch.int8, E4M3])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (8, 8), (16, 1), (2, 32)])
def test_a_result_that_is_smaller_than_a_tile(rows, columns, dtype, target):
    @tw.jit
    def kernel(out, a, b, M: tl.constexpr, N: tl.constexpr):
        m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, 64)
        x, y = tl.load(a + m * 64 + k[None, :]), tl.load(b + n * 64 + k[:, None])
        tl.store(out + m * N + n, tl.dot(x, y))

    a, b = (torch.randint(-4, 5, (size, 64), device=DEVICE).float() for size in (rows, columns))
    out = a.new_empty(rows, columns)
    kernel[(1,)](out, a.to(dtype), b.to(dtype), rows, columns, target=target)
    assert torch.equal(out, a @ b.T)


@tw.jit
def with_assembly(out):
    tl.store(out, tl.inline_asm_elementwise("mov.b32 $0, 1;", "=r", [], tl.int32, True, 1))


@pytest.mark.parametrize("target", ["sm_100", "sm_103", "sm_110", "sm_120", "sm_121"])
def test_only_a_kernel_with_assembly_is_tied_to_one_gpu(target):
    half = torch.half
    plain = product.warmup(torch.float32, half, half, 64, grid=(1,), target=target)
    assert f".target {target}\n" in plain.asm["ptx"]
    tied = with_assembly.warmup(torch.int32, grid=(1,), target=target)
    assert f".target {target}a\n" in tied.asm["ptx"]


@pytest.mark.parametrize(
    ("capability", "driver", "name", "version"),
    [
        (80, 12020, "sm_80", 82),
        (90, 12040, "sm_90a", 84),
        (120, 13010, "sm_120a", 90),
        (107, 13020, "sm_103", 90),
        (130, 14000, "sm_121", 90),
    ],
)
def test_assembly_may_use_what_the_device_and_its_driver_have(capability, driver, name, version):
    target = _runtime.Target(capability, driver).for_assembly(capability, driver)
    assert (target.name, target.ptx_version) == (name, version)


def test_queries_move_to_registers_where_shared_memory_is_short():
    q, k, v = torch.randn(3, 1, 1, 256, 128, device=DEVICE).half()
    out, tiles = torch.empty_like(q), {"BM": 256, "BN": 64, "num_warps": 16}
    compiled = kernels_matrix.attention(out, q, k, v, True, **tiles, target="sm_75")
    assert compiled.metadata.shared <= 65536
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    torch.testing.assert_close(out, expected, atol=2e-3, rtol=2e-3)


@tw.jit
def one_dot(out, a, b, K: tl.constexpr, TRANSPOSED: tl.constexpr):
    m, k = tl.arange(0, 128)[:, None], tl.arange(0, K)
    right = tl.load(b + m * K + k).T if TRANSPOSED else tl.load(b + k[:, None] * 128 + m.T)
    tl.store(out + m * 128 + m.T, tl.dot(tl.load(a + m * K + k), right))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("target", "depth"), [("sm_75", 256), ("sm_75", 328), ("sm_86", 256)])
def test_operands_that_do_not_fit_pass_through_shared_memory_in_parts(target, depth, transposed):
    a, b = torch.randint(-4, 5, (2, 128, depth), device=DEVICE).half()
    out, right = torch.empty(128, 128, device=DEVICE), b if transposed else b.T.contiguous()
    compiled = one_dot[(1,)](out, a, right, depth, transposed, num_warps=8, target=target)
    assert torch.equal(out.double(), a.double() @ b.double().T)
    assert "staged-in-parts" in remarks_of(compiled)


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_90"])
def test_operands_that_fit_no_gpu_are_refused(target):
    a, out = torch.empty(128, 1024).half(), torch.empty(128, 128)
    with pytest.raises(tw.OutOfResources, match="shared memory"):
        one_dot[(1,)](out, a, a, 1024, True, num_warps=8, target=target)


@pytest.mark.parametrize("target", ["sm_100", "sm_120"])
@pytest.mark.parametrize(
    ("columns", "warps", "has_producer"), [(128, 4, True), (128, 8, True), (256, 8, False)]
)
def test_blackwell_loads_with_tma_where_the_dots_keep_their_registers(
    target, columns, warps, has_producer
):
    a, b = (torch.randint(-4, 5, shape).half() for shape in ((700, 200), (200, 264)))
    out, tiles = torch.empty(700, 264), {"BM": 128, "BN": columns, "BK": 32, "num_warps": warps}
    compiled = kernels_matrix.gemm(out, a, b, **tiles, target=target)
    assert torch.equal(out, a.float() @ b.float())
    ptx = compiled.asm["ptx"]
    assert ("tma-load" if has_producer else "async-copy") in remarks_of(compiled)
    assert "mma.sync" in ptx and "setmaxnreg" not in ptx and "shared::cluster" not in ptx


def test_stages_that_do_not_fit_beside_a_producer_leave_a_remark():
    a, out = torch.empty(256, 256).half(), torch.empty(256, 256)
    tiles = {"BM": 128, "BN": 256, "BK": 128, "num_warps": 8, "target": "sm_90"}
    assert "fewer-stages" in remarks_of(kernels_matrix.gemm(out, a, a, **tiles, num_stages=4))
    assert "fewer-stages" not in remarks_of(kernels_matrix.gemm(out, a, a, **tiles, num_stages=2))
