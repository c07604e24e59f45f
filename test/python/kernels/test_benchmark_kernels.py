"""The benchmark's kernels at small, awkward sizes: on the GPU, or else on the CPU."""

import kernels_idioms as idioms
import kernels_matrix as matrix
import kernels_memory as memory
import pytest
import torch
import torch.nn.functional as F
from subject import DEVICE, tw

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
TOLERANCE = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 6e-3}
GUARD = 64

on_each_target = pytest.mark.usefixtures("each_target")


def randn(*shape, dtype=torch.float32, skip=0):
    """`skip` elements into its allocation, which takes away the 16-byte alignment."""
    flat = torch.randn(torch.Size(shape).numel() + skip).to(DEVICE, dtype)
    return flat[skip:].view(shape)


def attention_reference(q, k, v, causal):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


def check(launcher, reference, inputs, tolerance=None, **config):
    """The output is right, and nothing beside it was written."""
    floating = lambda x: torch.is_tensor(x) and x.is_floating_point()  # noqa: E731
    on_cpu = [x.cpu() if torch.is_tensor(x) else x for x in inputs]
    expected = reference(*(x.double() if floating(x) else x for x in on_cpu))
    dtype = inputs[0].dtype if expected.is_floating_point() else expected.dtype
    padded = torch.full((expected.numel() + 2 * GUARD,), 99, dtype=dtype, device=DEVICE)
    out = padded[GUARD:-GUARD].view(expected.shape)
    launcher(out, *inputs, **config)
    error = (out.cpu().double() - expected).norm() / expected.double().norm()
    assert error <= (tolerance or TOLERANCE.get(dtype, 0))
    assert (padded[:GUARD] == 99).all() and (padded[-GUARD:] == 99).all()


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("n", "skip"), [(1, 0), (1023, 0), (4096, 0), (4096, 1), (9001, 3)])
def test_tutorial_add(n, skip, dtype):
    inputs = (randn(n, dtype=dtype, skip=skip), randn(n, dtype=dtype))
    check(memory.add, torch.add, inputs, BLOCK=1024)


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("block", "warps"), [(16, 4), (1024, 4), (1024, 1), (4096, 16)])
def test_tutorial_gelu(block, warps, dtype):
    reference = lambda x: F.gelu(x, approximate="tanh")  # noqa: E731
    check(memory.gelu, reference, (randn(1500, dtype=dtype),), BLOCK=block, num_warps=warps)


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("cols", "warps"), [(1, 4), (7, 4), (128, 1), (781, 4), (5000, 8)])
def test_tutorial_softmax(cols, warps, dtype):
    check(memory.softmax, lambda x: x.softmax(1), (randn(5, cols, dtype=dtype),), num_warps=warps)


@on_each_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
@pytest.mark.parametrize(
    ("m", "n", "k", "tile", "warps", "stages"),
    [
        (128, 128, 256, (64, 64, 32), 4, 3),
        (136, 264, 200, (128, 128, 32), 8, 4),
        (33, 50, 17, (16, 32, 16), 2, 1),
        (1, 72, 40, (64, 64, 64), 4, 4),
    ],
)
def test_tutorial_gemm(m, n, k, tile, warps, stages, transposed, dtype):
    a = randn(k, m, dtype=dtype).T if "a" in transposed else randn(m, k, dtype=dtype)
    b = randn(n, k, dtype=dtype).T if "b" in transposed else randn(k, n, dtype=dtype)
    config = dict(zip(("BM", "BN", "BK"), tile), num_warps=warps, num_stages=stages)
    tf32 = 2e-3 if dtype == torch.float32 else None
    check(matrix.gemm, torch.matmul, (a, b), tf32, **config)


@on_each_target
def test_tutorial_ptx_has_128_bit_accesses():
    x = randn(4096)
    ptx = memory.gelu(torch.empty_like(x), x, BLOCK=1024).asm["ptx"].splitlines()
    for access in ("ld.global", "st.global"):
        assert sum(access in line and ".v4." in line for line in ptx) >= 2


@on_each_target
def test_gemm_with_epilogue():
    inputs = tuple(randn(*shape, dtype=torch.float16) for shape in ((70, 96), (96, 80), (80,)))
    check(matrix.gemm, lambda a, b, bias: F.silu(a @ b + bias), inputs, BM=64, BN=64, BK=32)


@on_each_target
def test_descriptor_gemm():
    inputs = (randn(200, 136, dtype=torch.float16), randn(152, 136, dtype=torch.float16).T)
    check(matrix.descriptor_gemm, torch.matmul, inputs, BM=64, BN=64, BK=64)


@on_each_target
@pytest.mark.parametrize(("length", "causal"), [(128, False), (192, True), (100, True)])
@pytest.mark.parametrize(("d", "bm", "bn"), [(64, 64, 32), (128, 128, 64), (16, 32, 16)])
def test_attention(length, causal, d, bm, bn):
    inputs = (*(randn(1, 2, length, d, dtype=torch.float16) for _ in range(3)), causal)
    check(matrix.attention, attention_reference, inputs, BM=bm, BN=bn)


@pytest.mark.parametrize(("length", "causal"), [(128, False), (100, True)])
def test_block_pointer_attention(length, causal):
    inputs = (*(randn(1, 2, length, 64, dtype=torch.float16) for _ in range(3)), causal)
    check(idioms.block_pointer_attention, attention_reference, inputs, BM=64, BN=64)


@pytest.mark.parametrize(("m", "n", "k"), [(128, 128, 192), (72, 136, 200), (33, 50, 17)])
class TestGemmIdioms:
    @pytest.mark.parametrize("launcher", [idioms.wrapping_gemm, idioms.block_pointer_gemm])
    def test_plain(self, launcher, m, n, k):
        inputs = (randn(m, k, dtype=torch.float16), randn(k, n, dtype=torch.float16))
        check(launcher, torch.matmul, inputs, BM=64, BN=64, BK=64)

    def test_batched(self, m, n, k):
        inputs = (randn(2, m, k, dtype=torch.float16), randn(2, k, n, dtype=torch.float16))
        check(idioms.batched_gemm, torch.matmul, inputs, BM=64, BN=64, BK=64)

    def test_persistent(self, m, n, k):
        inputs = (randn(m, k, dtype=torch.float16), randn(n, k, dtype=torch.float16).T)
        check(idioms.persistent_gemm, torch.matmul, inputs, BM=64, BN=64, BK=64)

    def test_block_scales(self, m, n, k):
        def reference(a, b, a_scales, b_scales):
            row, step = torch.arange(n) // 64, torch.arange(k) // 64
            return (a * a_scales[:, step]) @ (b * b_scales[row][:, step].T)

        a, b = randn(m, k, dtype=torch.float16), randn(n, k, dtype=torch.float16).T
        scales = randn(m, tw.cdiv(k, 64)), randn(tw.cdiv(n, 64), tw.cdiv(k, 64))
        check(idioms.scaled_gemm, reference, (a, b, *scales), BM=64, BN=64, BK=64)

    def test_int8_weights(self, m, n, k):
        weight = torch.randint(-128, 128, (n, k), dtype=torch.int8).to(DEVICE)
        inputs = (randn(m, k, dtype=torch.float16), weight, randn(n, dtype=torch.float16))
        reference = lambda x, w, scale: x @ w.double().T * scale  # noqa: E731
        check(idioms.int8_linear, reference, inputs, BM=64, BN=64, BK=64)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("cols", [24, 1024, 3001])
class TestRows:
    def test_layer_norm(self, cols, dtype):
        inputs = tuple(randn(*shape, dtype=dtype) for shape in ((3, cols), (cols,), (cols,)))
        check(memory.layer_norm, lambda x, w, b: F.layer_norm(x, (cols,), w, b), inputs)

    def test_cross_entropy(self, cols, dtype):
        inputs = (randn(3, cols, dtype=dtype), torch.randint(cols, (3,)).to(DEVICE))
        reference = lambda x, y: F.cross_entropy(x, y, reduction="none")  # noqa: E731
        check(memory.cross_entropy, reference, inputs, BLOCK=512)

    def test_transpose(self, cols, dtype):
        check(memory.transpose, lambda x: x.T, (randn(40, cols, dtype=dtype),), TILE=64)

    def test_column_sum(self, cols, dtype):
        inputs = (randn(70, cols, dtype=dtype),)
        check(memory.column_sum, lambda x: x.sum(0), inputs, ROWS=32, COLS=128)

    def test_bias_scale(self, cols, dtype):
        inputs = (randn(3, cols, dtype=dtype), randn(cols, dtype=dtype))
        check(memory.bias_scale, lambda x, bias: 0.5 * (x + bias), inputs, BLOCK=1024)

    def test_argmax(self, cols, dtype):
        check(memory.argmax, lambda x: x.argmax(1), (randn(3, cols, dtype=dtype),))


@pytest.mark.parametrize("cols", [24, 1024, 3001])
def test_cumsum(cols):
    check(memory.cumsum, lambda x: x.cumsum(1), (randn(3, cols),))
