"""What is measured. Every compiler gets the same source and the same list of configurations."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

F32, F16, BF16, FP8 = torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Workload:
    name: str  # "group/what"
    launcher: str  # "module.function"
    inputs: Callable[[], tuple]
    library: Callable  # PyTorch's answer (ATen, cuBLAS, cuDNN) to the same inputs
    configs: list[dict]
    flops: float = 0  # 0: memory-bound, and the bytes of inputs and output are counted
    reference: Callable | None = None  # on float32 copies of the inputs; default: library
    prepare: Callable | None = None  # from the inputs to the library's arguments; not timed
    shape: tuple | None = None  # of the output, with `dtype`; default: both are the library's
    dtype: torch.dtype | None = None
    moved: int = 0  # the bytes that must move, where not all of the inputs are read
    tolerance: float = 0  # 0: that of the dtype
    least_scale: float = 0  # what errors are measured against in a row that should be all zeros

    def library_call(self, inputs: tuple) -> Callable:
        return partial(self.library, *(self.prepare(*inputs) if self.prepare else inputs))

    def expected(self, inputs: tuple) -> torch.Tensor:
        wide = [x.float() if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]
        return (self.reference or self.library)(*wide).float()

    def empty_output(self, inputs: tuple) -> torch.Tensor:
        like = self if self.shape else self.library_call(inputs)()
        return torch.empty(like.shape, dtype=like.dtype, device=DEVICE)


def randn(*shape, dtype=F32):
    return torch.randn(shape, device=DEVICE).to(dtype)


def memory(name, launcher, inputs, library, configs):
    return Workload(name, f"kernels_memory.{launcher}", inputs, library, configs)


def warps(*counts):
    return [{"num_warps": count} for count in counts]


def blocks(*pairs):
    return [{"BLOCK": block, "num_warps": count} for block, count in pairs]


def add(name, n, dtype):
    inputs = lambda: (randn(n, dtype=dtype), randn(n, dtype=dtype))  # noqa: E731
    return memory(name, "add", inputs, torch.add, blocks((1024, 4), (4096, 8)))


def gelu(name, n, dtype):
    library = lambda x: F.gelu(x, approximate="tanh")  # noqa: E731
    configs = blocks((1024, 4), (4096, 8))
    return memory(name, "gelu", lambda: (randn(n, dtype=dtype),), library, configs)


def softmax(name, rows, cols, dtype, counts):
    inputs = lambda: (randn(rows, cols, dtype=dtype),)  # noqa: E731
    return memory(name, "softmax", inputs, lambda x: x.softmax(1), warps(*counts))


def layer_norm(name, rows, cols):
    return memory(
        name,
        "layer_norm",
        lambda: tuple(randn(*shape, dtype=BF16) for shape in ((rows, cols), (cols,), (cols,))),
        lambda x, weight, bias: F.layer_norm(x, (cols,), weight, bias),
        warps(4, 8),
    )


def cross_entropy(name, rows, cols):
    return memory(
        name,
        "cross_entropy",
        lambda: (randn(rows, cols, dtype=BF16), torch.randint(cols, (rows,), device=DEVICE)),
        lambda logits, labels: F.cross_entropy(logits, labels, reduction="none"),
        blocks((2048, 4), (8192, 8)),
    )


def transpose(name, rows, cols):
    inputs = lambda: (randn(rows, cols, dtype=BF16),)  # noqa: E731
    configs = [{"TILE": 64, "num_warps": 4}, {"TILE": 128, "num_warps": 8}]
    return memory(name, "transpose", inputs, lambda x: x.T.contiguous(), configs)


def tiles(*rows):
    return [dict(zip(("BM", "BN", "BK", "num_warps", "num_stages"), row)) for row in rows]


LARGE = tiles((128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (128, 128, 64, 4, 4))
SMALL = tiles((128, 128, 64, 8, 4), (64, 128, 64, 4, 5), (64, 128, 128, 4, 4))
SKINNY = tiles((16, 64, 256, 4, 4), (16, 32, 256, 2, 5), (16, 128, 128, 4, 5))


def gemm(
    name, m, n, k, dtype=BF16, configs=LARGE, column_major=False, launcher="kernels_matrix.gemm"
):
    def inputs():
        b = randn(n, k, dtype=dtype).T if column_major else randn(k, n, dtype=dtype)
        return randn(m, k, dtype=dtype), b

    def library(a, b):
        if dtype == FP8:
            return torch._scaled_mm(a, b, one(), one(), out_dtype=BF16)
        torch.backends.cuda.matmul.allow_tf32 = True
        return a @ b

    return Workload(name, launcher, inputs, library, configs, 2 * m * n * k, exact_matmul)


@lru_cache(maxsize=None)
def one():
    return torch.ones((), device=DEVICE)


def exact_matmul(a, b):
    return (a.double() @ b.double()).float()


def fused_gemm(name, m, n, k):
    return Workload(
        name,
        "kernels_matrix.gemm",
        lambda: (randn(m, k, dtype=BF16), randn(n, k, dtype=BF16).T, randn(n, dtype=BF16)),
        lambda a, b, bias: F.silu(torch.addmm(bias, a, b)),
        LARGE,
        2 * m * n * k,
        lambda a, b, bias: F.silu(exact_matmul(a, b) + bias),
    )


def batched_gemm(name, batches, m, n, k):
    return Workload(
        name,
        "kernels_idioms.batched_gemm",
        lambda: (randn(batches, m, k, dtype=BF16), randn(batches, k, n, dtype=BF16)),
        torch.bmm,
        LARGE,
        2 * batches * m * n * k,
        exact_matmul,
    )


def int8_linear(name, m, n, k, configs):
    def inputs():
        weight = torch.randint(-127, 128, (n, k), dtype=torch.int8, device=DEVICE)
        return randn(m, k, dtype=BF16), weight, randn(n, dtype=BF16) / 128

    def prepare(x, weight, scale):
        """PyTorch is timed on weights that are bf16 already."""
        return x, weight * scale[:, None]

    return Workload(
        name,
        "kernels_idioms.int8_linear",
        inputs,
        F.linear,
        configs,
        2 * m * n * k,
        lambda x, weight, scale: exact_matmul(x, weight.T) * scale,
        prepare,
    )


def scaled_gemm(name, m, n, k, group=128):
    """PyTorch is timed without the scales."""
    plain = gemm(name, m, n, k, FP8, column_major=True)

    def reference(a, b, a_scales, b_scales):
        spread = b_scales.repeat_interleave(group, 0).repeat_interleave(group, 1).T
        return exact_matmul(a * a_scales.repeat_interleave(group, 1), b * spread)

    return Workload(
        name,
        "kernels_idioms.scaled_gemm",
        lambda: (*plain.inputs(), randn(m, k // group), randn(n // group, k // group)),
        lambda a, b, *_scales: plain.library(a, b),
        tiles((128, 128, group, 8, 3), (64, 128, group, 4, 3)),
        plain.flops,
        reference,
    )


def sdpa(backend, q, k, v, causal):
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


def attention(name, batch, heads, length, d, causal, launcher="kernels_matrix.attention"):
    shapes = ((128, 128, 8, 2), (128, 128, 8, 3), (128, 64, 8, 3), (64, 64, 4, 3))
    return Workload(
        name,
        launcher,
        lambda: (*(randn(batch, heads, length, d, dtype=BF16) for _ in range(3)), causal),
        partial(sdpa, SDPBackend.CUDNN_ATTENTION),
        [dict(zip(("BM", "BN", "num_warps", "num_stages"), shape)) for shape in shapes],
        4 * batch * heads * length * length * d / (2 if causal else 1),
        partial(sdpa, SDPBackend.EFFICIENT_ATTENTION),
        shape=(batch, heads, length, d),
        dtype=BF16,
    )


def attention_backward(name, batch, heads, length, d, causal):
    """The backward pass of examples/attention.py. Its output is the three gradients, stacked.

    Rows are checked 64 at a time, since a causal head's first query has no gradient but noise.
    """

    gradients = partial(torch.autograd.grad, retain_graph=True)
    stacked = (3, batch * heads * length // 64, 64 * d)

    def reference(*inputs):
        return torch.stack(gradients(*prepare(SDPBackend.EFFICIENT_ATTENTION, *inputs))).view(
            stacked
        )

    def inputs():
        dout, q, k, v = (randn(batch, heads, length, d, dtype=BF16) for _ in range(4))
        out, log_totals = torch.ops.aten._scaled_dot_product_flash_attention(q, k, v, 0, causal)[:2]
        return dout, out.contiguous(), log_totals * math.log2(math.e), q, k, v, causal

    def prepare(backend, dout, _out, _log_totals, q, k, v, causal):
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        return sdpa(backend, *leaves, causal), leaves, dout

    shapes = ((128, 64, 8, 2), (128, 64, 8, 3), (128, 32, 8, 4), (64, 64, 4, 2), (64, 32, 4, 3))
    return Workload(
        name,
        "attention.backward",
        inputs,
        gradients,
        [dict(zip(("tile", "step", "num_warps", "num_stages"), shape)) for shape in shapes],
        10 * batch * heads * length * length * d / (2 if causal else 1),
        reference,
        partial(prepare, SDPBackend.CUDNN_ATTENTION),
        shape=stacked,
        dtype=BF16,
    )


WORKLOADS = [
    add("tutorial/add-f32", 2**26, F32),
    add("tutorial/add-bf16", 2**27, BF16),
    gelu("tutorial/gelu-f32", 2**26, F32),
    softmax("tutorial/softmax-f32-4096", 16384, 4096, F32, (4, 8)),
    gemm("tutorial/gemm-f16-4096", 4096, 4096, 4096, F16),
    gelu("aligned/gelu-bf16", 2**27, BF16),
    softmax("aligned/softmax-bf16-128", 2**20, 128, BF16, (1, 4)),
    softmax("aligned/softmax-bf16-32768", 4096, 32768, BF16, (8, 16, 32)),
    softmax("aligned/softmax-bf16-131072", 1024, 131072, BF16, (32,)),
    layer_norm("aligned/layer-norm-5120", 32768, 5120),
    cross_entropy("aligned/cross-entropy-128256", 2048, 128256),
    transpose("aligned/transpose-8192", 8192, 16384),
    memory(
        "aligned/column-sum",
        "column_sum",
        lambda: (randn(32768, 8192, dtype=BF16),),
        lambda x: x.sum(0),
        [{"ROWS": r, "COLS": c, "num_warps": 8} for r, c in ((128, 64), (512, 32), (512, 64))],
    ),
    memory("aligned/cumsum", "cumsum", lambda: (randn(16384, 4096),), lambda x: x.cumsum(1),
           warps(4, 8)),
    memory("aligned/argmax", "argmax", lambda: (randn(32768, 4096),), lambda x: x.argmax(1),
           warps(4, 8)),
    add("odd/add-bf16", 2**27 + 3, BF16),
    gelu("odd/gelu-bf16", 2**27 - 5, BF16),
    softmax("odd/softmax-bf16-781", 131072, 781, BF16, (1, 2, 4)),
    softmax("odd/softmax-bf16-50257", 2048, 50257, BF16, (16, 32)),
    layer_norm("odd/layer-norm-3000", 32768, 3000),
    cross_entropy("odd/cross-entropy-50257", 4096, 50257),
    transpose("odd/transpose-9001", 9001, 12007),
    memory(
        "odd/bias-scale-1000",
        "bias_scale",
        lambda: (randn(131071, 1000, dtype=BF16), randn(1000, dtype=BF16)),
        lambda x, bias: 0.5 * (x + bias),
        blocks((1024, 4), (4096, 8)),
    ),
    gemm("gemm/bf16-1024", 1024, 1024, 1024, configs=SMALL),
    gemm("gemm/bf16-2048", 2048, 2048, 2048),
    gemm("gemm/bf16-8192", 8192, 8192, 8192),
    gemm("gemm/linear-8192x14336x4096", 8192, 14336, 4096, column_major=True),
    gemm("gemm/short-k-8192x8192x512", 8192, 8192, 512, column_major=True),
    gemm("gemm/decode-16x14336x4096", 16, 14336, 4096, configs=SKINNY, column_major=True),
    gemm("gemm/ragged-4100x4104x4104", 4100, 4104, 4104),
    gemm("gemm/tf32-4096", 4096, 4096, 4096, F32,
         tiles((128, 256, 32, 8, 4), (128, 128, 32, 4, 4)), column_major=True),
    gemm("gemm/fp8-8192", 8192, 8192, 8192, FP8,
         tiles((128, 256, 128, 8, 4), (256, 128, 128, 8, 4)), column_major=True),
    fused_gemm("gemm/bias-silu-8192x4096x1024", 8192, 4096, 1024),
    gemm("gemm/descriptor-8192x14336x4096", 8192, 14336, 4096, column_major=True,
         launcher="kernels_matrix.descriptor_gemm"),
    attention("attention/d128-8192", 2, 16, 8192, 128, False),
    attention("attention/d128-8192-causal", 2, 16, 8192, 128, True),
    attention("attention/d64-4096", 4, 32, 4096, 64, False),
    attention("attention/d64-4096-causal", 4, 32, 4096, 64, True),
    attention_backward("backward/attention-d128-4096", 2, 16, 4096, 128, False),
    attention_backward("backward/attention-d64-4096-causal", 4, 32, 4096, 64, True),
    gemm("idiom/wrapping-4096", 4096, 4096, 4096, F16, launcher="kernels_idioms.wrapping_gemm"),
    gemm("idiom/wrapping-4000x4200x4096", 4000, 4200, 4096,
         launcher="kernels_idioms.wrapping_gemm"),
    gemm("idiom/block-pointer-8192x4096x4096", 8192, 4096, 4096, column_major=True,
         launcher="kernels_idioms.block_pointer_gemm"),
    batched_gemm("idiom/batched-16x2048x2048x1024", 16, 2048, 2048, 1024),
    gemm("idiom/persistent-4096", 4096, 4096, 4096, column_major=True,
         launcher="kernels_idioms.persistent_gemm"),
    gemm("idiom/row-major-tf32-4096", 4096, 4096, 4096, F32,
         tiles((256, 128, 32, 8, 4), (128, 128, 32, 4, 4))),
    scaled_gemm("idiom/fp8-block-scales-4096", 4096, 4096, 4096),
    int8_linear("idiom/int8-weights-4096", 4096, 4096, 4096, LARGE),
    int8_linear("idiom/int8-weights-16x14336x4096", 16, 14336, 4096, SKINNY),
    attention("idiom/block-pointer-attention", 2, 16, 8192, 128, True,
              "kernels_idioms.block_pointer_attention"),
]  # fmt: skip
