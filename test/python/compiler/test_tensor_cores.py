"""Each fast form of a loop with dots is reached, and gives exact results on small integers."""

import kernels_idioms as idioms
import kernels_matrix as matrix
import pytest
import torch
import torch.nn.functional as F
from schedules import remarks_of, schedule_of
from subject import DEVICE, tl, tw

GUARD = 99.0
TMA_LOAD, TMA_STORE = "tensor.2d.shared::cluster.global", "tensor.2d.global.shared::cta"
TILE = {"BM": 64, "BN": 64, "BK": 64}
ON_GPU = DEVICE == "cuda"
MULTIPROCESSORS = torch.cuda.get_device_properties(0).multi_processor_count if ON_GPU else 4

pytestmark = pytest.mark.skipif(
    ON_GPU and torch.cuda.get_device_capability() != (9, 0), reason="needs Hopper"
)


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """The GPU's own build."""
    monkeypatch.setenv("TILEWRIGHT_CHECKED", "0")


def integers(*shape, dtype=torch.float16):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-2, 3, shape, generator=generator).to(DEVICE, dtype)


def product(a, b):
    return a.double() @ b.double()


def multiply(a, b, launcher=matrix.gemm, **config):
    dtype = torch.float32 if a.dtype == torch.float32 else torch.float16
    out = torch.full((*a.shape[:-1], b.shape[-1]), GUARD, dtype=dtype, device=DEVICE)
    kernel = launcher(out, a, b, **{**TILE, **config})
    assert torch.equal(out.double(), product(a, b))
    return kernel


def stages_of(kernel):
    return int(kernel.asm["planned"].split("!tile.ring<")[1].split(",")[0])


@pytest.mark.parametrize(
    "launcher",
    [matrix.gemm, idioms.wrapping_gemm, idioms.block_pointer_gemm],
    ids=lambda f: f.__name__,
)
@pytest.mark.parametrize("columns", [128, 136])
def test_rows_of_16_bytes_are_enough_for_tma(launcher, columns):
    ptx = multiply(integers(100, 72), integers(72, columns), launcher).asm["ptx"]
    assert ptx.count(TMA_LOAD) >= 2 and TMA_STORE in ptx and "cp.async.c" not in ptx


@pytest.mark.parametrize("depth", [68, 70])
def test_narrower_rows_are_still_prefetched(depth):
    assert "cp.async.ca" in multiply(integers(64, depth), integers(depth, 64)).asm["ptx"]


@pytest.mark.parametrize("stages", [2, 3, 4])
@pytest.mark.parametrize(("rows", "warps"), [(64, 4), (128, 8)])
def test_occupancy_thread_blocks_run_many_programs(rows, warps, stages):
    a, b = integers(rows * (MULTIPROCESSORS + 1) - 9, 200), integers(200, 328)
    kernel = multiply(a, b, BM=rows, BN=128, num_warps=warps, num_stages=stages)
    assert "tile.get_scalars" in kernel.asm["planned"]


def test_a_programs_own_loop_over_tiles_gets_them_from_the_producer():
    a, b = integers(64 * (MULTIPROCESSORS + 1), 136), integers(200, 136).T
    assert "tile.get_scalars" in multiply(a, b, matrix.descriptor_gemm).asm["planned"]


def test_a_single_wave_has_each_multiprocessor_to_itself():
    few, more = (
        multiply(integers(64 * (MULTIPROCESSORS + n), 64), integers(64, 64)) for n in (0, 1)
    )
    assert "persistent" not in schedule_of(few) and stages_of(few) == 8
    assert "persistent" in schedule_of(more) and stages_of(more) == 6


def test_stages_that_do_not_fit_are_dropped():
    kernel = multiply(integers(128, 128), integers(128, 256), BM=128, BN=256, num_stages=9)
    assert stages_of(kernel) == 4


def test_a_store_that_tma_would_overrun_stops_at_its_mask():
    a, b = integers(64, 64), integers(64, 24)
    out = torch.full((64, 24), GUARD, dtype=a.dtype, device=DEVICE)
    idioms.wrapping_gemm(out[:, :20], a, b[:, :20], **TILE)
    assert torch.equal(out[:, :20].double(), product(a, b[:, :20])) and (out[:, 20:] == GUARD).all()


@tw.jit
def update_rows(c, a, b, rows, K, N: tl.constexpr, BM: tl.constexpr, BK: tl.constexpr):
    m, n, k = tl.arange(0, BM), tl.arange(0, N), tl.arange(0, BK)
    acc = tl.zeros((BM, N), tl.float32)
    for start in range(0, K, BK):
        x = tl.load(a + m[:, None] * K + (start + k)[None, :])
        acc = tl.dot(x, tl.load(b + (start + k)[:, None] * N + n[None, :]), acc)
    at = c + tl.load(rows + m)[:, None] * N + n[None, :]
    tl.store(at, acc + tl.load(at))


@pytest.mark.parametrize(("columns", "warps", "stages"), [(128, 4, 6), (256, 8, 4)])
def test_an_epilogue_without_tma_leaves_the_rings_their_room(columns, warps, stages):
    a, b, c = integers(128, 128), integers(128, columns), integers(128, columns)
    rows = torch.arange(128, device=DEVICE).flip(0)
    expected = c + product(a, b).flip(0)
    kernel = update_rows[(1,)](c, a, b, rows, 128, columns, 128, 64, num_warps=warps, num_stages=4)
    assert torch.equal(c.double(), expected) and stages_of(kernel) == stages


@pytest.mark.parametrize("dtype", [torch.float32, torch.float8_e4m3fn], ids=str)
def test_a_second_operand_that_wgmma_cannot_turn_goes_first(dtype):
    kernel = multiply(integers(72, 96, dtype=dtype), integers(96, 144, dtype=dtype), BK=32)
    assert "wgmma" in kernel.asm["ptx"] and "tile.to_shared" not in kernel.asm["planned"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("byte", [torch.int8, torch.uint8], ids=str)
@pytest.mark.parametrize("rows", [16, 64])
def test_weights_are_converted_in_registers(rows, byte, dtype):
    weight = torch.arange(80 * 64, device=DEVICE).reshape(80, 64).to(byte)
    x, scale = torch.eye(rows, 64, device=DEVICE).to(dtype), torch.ones(80, device=DEVICE)
    out = torch.empty(rows, 80, device=DEVICE)
    kernel = idioms.int8_linear(out, x, weight, scale, BM=rows, BN=64, BK=32)
    assert torch.equal(out, weight.T[:rows].float())
    assert ("wgmma" in kernel.asm["ptx"]) == (rows == 64)
    assert "tile.to_shared" not in kernel.asm["planned"]


def is_stream_k(kernel):
    return "stream-k" in remarks_of(kernel)


@pytest.mark.parametrize(("depth", "cluster"), [(1024, 1), (1032, 2)], ids=["alone", "multicast"])
@pytest.mark.parametrize(("waves", "left"), [(1, 1), (1, 2), (2, 1), (3, 1), (3, 2), (1, 3)])
def test_stream_k_gives_the_bits_of_a_single_thread_block(waves, left, depth, cluster):
    tiles = waves * MULTIPROCESSORS + left
    a = torch.randn(128 * tiles, depth, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    a, b = a.half(), a[:16].half().T
    out, alone = torch.zeros(2, 128 * tiles, 16, device=DEVICE)
    config = {"BM": 128, "BN": 16, "BK": 128, "num_warps": 8}
    # The second launch finds the workspace as the first one left it.
    matrix.gemm(out, -a, b, **config)
    kernel = matrix.gemm(out, a, b, **config)
    for rows in torch.arange(128 * tiles).split(128 * MULTIPROCESSORS):
        part = slice(rows[0], rows[-1] + 1)
        matrix.gemm(alone[part], a[part], b, **config)
    assert is_stream_k(kernel) and kernel.metadata.cluster_size == cluster
    assert torch.equal(out, alone)
    torch.testing.assert_close(out.double(), product(a, b), atol=0.05, rtol=1e-4)


@pytest.mark.gpu
def test_stream_k_on_several_streams_and_in_a_graph():
    a, b = integers(128 * (2 * MULTIPROCESSORS + 5), 2048), integers(2048, 128)
    outs = torch.zeros(13, len(a), 128, device=DEVICE)
    config = {"BM": 128, "BN": 128, "BK": 64, "num_warps": 8}
    assert is_stream_k(matrix.gemm(outs[0], a, b, **config))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        matrix.gemm(outs[1], a, b, **config)
    for out in outs[2:]:
        with torch.cuda.stream(torch.cuda.Stream()):
            matrix.gemm(out, a, b, **config)
    graph.replay()
    torch.cuda.synchronize()
    assert (outs == product(a, b)).all()


@tw.jit
def causal_sums(out, a, b, stride):
    m, k = tl.arange(0, 64), tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for step in range(tl.program_id(0) + 1):
        x = tl.load(a + (64 * step + m)[:, None] * stride + k[None, :])
        acc = tl.dot(x, tl.load(b + (64 * step + k)[:, None] * stride + m[None, :]), acc)
    tl.store(out + (64 * tl.program_id(0) + m)[:, None] * 64 + k[None, :], acc)


def test_programs_of_different_lengths_are_left_to_the_hardware():
    a, b = integers(11, 64, 72), integers(11, 64, 72).flip(0)
    out = torch.empty(11, 64, 64, device=DEVICE)
    kernel = causal_sums[(11,)](out, a, b, 72)
    assert torch.equal(out.double(), product(a[..., :64], b[..., :64]).cumsum(0))
    assert "persistent" not in schedule_of(kernel) and kernel.metadata.cluster_size == 1


@tw.jit
def scaled_in_groups(out, a, b, scales, N, steps):
    m, n, k = tl.arange(0, 64), tl.arange(0, 128), tl.arange(0, 64)
    acc = tl.zeros((64, 128), tl.float32)
    for step in range(steps):
        x = tl.load(a + (64 * step + m)[:, None] * 64 + k[None, :])
        y = tl.load(b + (64 * step + k)[:, None] * 128 + n[None, :])
        acc += tl.dot(x, y) * tl.load(scales + n % N // 8 * steps + step)[None, :]
    tl.store(out + m[:, None] * 128 + n[None, :], acc)


def test_lanes_share_the_loads_of_scattered_scales():
    a, b, scales = integers(3, 64, 64), integers(3, 64, 128), integers(13, 3, dtype=torch.float32)
    out = torch.empty(64, 128, device=DEVICE)
    scaled_in_groups[(1,)](out, a, b, scales, 100, 3)
    factors = scales[torch.arange(128) % 100 // 8].T[:, None]
    assert torch.equal(out.double(), (product(a, b) * factors).sum(0))
    # Only without `cp.async` do the scales go through registers.
    ptx = scaled_in_groups.warmup(out, a, b, scales, 100, 3, target="sm_75").asm["ptx"]
    assert ptx.count("ld.global.nc.b32") + ptx.count("ld.global.b32") <= 4
    assert ptx.rindex("rem.s32") < ptx.index("mma.sync")


@tw.jit
def some_rows_of_the_grid(out, a, b, K):
    if tl.program_id(1) % 2 == 1:
        return
    tile = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    m, k = 64 * tile + tl.arange(0, 64), tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for start in range(0, K - 8, 64):
        x = tl.load(a + m[:, None] * K + (start + k)[None, :])
        acc = tl.dot(x, tl.load(b + (start + k)[:, None] * 64 + k[None, :]), acc)
    tl.store(out + m[:, None] * 64 + k[None, :], acc)


def test_programs_that_go_different_ways_do_not_multicast():
    """In a grid of odd width, neighbours differ in their second id too."""
    a, b = integers(3, 3 * 64, 648), integers(640, 64)
    out = torch.zeros(3, 3 * 64, 64, device=DEVICE)
    kernel = some_rows_of_the_grid[(3, 3)](out, a, b, 648)
    assert torch.equal(out[::2].double(), product(a[::2, :, :640], b)) and not out[1].any()
    assert "tile.put_box" in kernel.asm["planned"] and kernel.metadata.cluster_size == 1


@pytest.mark.parametrize("is_column_major", [False, True])
@pytest.mark.parametrize(("rows", "warps"), [(64, 4), (256, 16)])
def test_an_instruction_too_wide_for_the_registers_is_halved(rows, warps, is_column_major):
    a = integers(rows * (MULTIPROCESSORS + 1), 72)
    b = integers(248, 72).T if is_column_major else integers(72, 248)
    ptx = multiply(a, b, BM=rows, BN=256, BK=32, num_warps=warps).asm["ptx"]
    assert "m64n128k16" in ptx and "m64n256k16" not in ptx


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("head", "keys", "occupancy"), [(64, 64, 2), (64, 128, 1), (128, 32, 1)])
def test_chains_that_need_few_registers_share_a_multiprocessor(head, keys, occupancy, causal):
    q, k, v = integers(3, 1, MULTIPROCESSORS, 256, head)
    out = torch.empty_like(q)
    kernel = matrix.attention(out, q, k, v, causal, BM=128, BN=keys, num_warps=8)
    expected = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)
    torch.testing.assert_close(out.float(), expected, atol=4e-3, rtol=0)
    assert schedule_of(kernel).get("occupancy", 1) == occupancy
    assert ("ping-pong" in remarks_of(kernel)) == (occupancy == 1)


@pytest.mark.parametrize("initial", [0.0, 3.0])
@pytest.mark.parametrize(("rows", "warps"), [(64, 4), (128, 8)])
def test_partial_sums_of_loops_with_few_iterations(rows, warps, initial):
    @tw.jit
    def kernel(out, a, b, K, tiles, INITIAL: tl.constexpr, BM: tl.constexpr):
        n, k = tl.arange(0, 128), tl.arange(0, 128)
        for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
            m = tile * BM + tl.arange(0, BM)
            acc = tl.full((BM, 128), INITIAL, tl.float32)
            for start in range(128, tile * 128, 128):
                x = tl.load(a + m[:, None] * K + start + k)
                y = tl.load(b + n[:, None] * K + start + k)
                acc = tl.dot(x, y.T, acc, max_num_imprecise_acc=128)
            tl.store(out + m[:, None] * 128 + n, acc)

    a, b = (integers(count, 512, dtype=torch.float8_e4m3fn) for count in (5 * rows, 128))
    out = torch.empty(5 * rows, 128, device=DEVICE)
    compiled = kernel[(2,)](out, a, b, 512, 5, initial, rows, num_warps=warps)
    for tile, (found, x) in enumerate(zip(out.split(rows), a.split(rows))):
        used = slice(128, tile * 128)
        assert torch.equal(found.double(), product(x[:, used], b[:, used].T) + initial)
    # Four in the first iteration, and four in the loop.
    assert compiled.asm["ptx"].count("wgmma.mma_async") == 8
