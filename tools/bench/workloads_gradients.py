"""What `gradients.py` measures: forward kernels, each with a backward that was written by hand."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, NamedTuple, Sequence

import attention as attention_example
import cross_entropy as cross_entropy_example
import gelu as gelu_example
import kernels_backward as by_hand
import kernels_layers
import kernels_matrix
import kernels_memory
import layer_norm as layer_norm_example
import torch
import torch.nn.functional as F
from subject import DEVICE, tw
from torch import Tensor

Run = Callable[[], Sequence[Tensor]]
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32


class Workload(NamedTuple):
    """`by_hand` takes the seed and the inputs, saves what it likes, and gives some runs to try."""

    name: str
    inputs: Callable[[], list[Tensor]]
    forward: Callable[..., Tensor]
    reference: Callable[..., Tensor]
    by_hand: Callable[..., list[Run]]


def randn(dtype: torch.dtype, *shapes: tuple[int, ...]) -> Callable[[], list[Tensor]]:
    return lambda: [torch.randn(shape, device=DEVICE, dtype=dtype) for shape in shapes]


def filling(launcher: Callable[..., Any], **config: Any) -> Callable[..., Tensor]:
    def forward(*inputs: Tensor) -> Tensor:
        out = torch.empty_like(inputs[0])
        launcher(out, *inputs, **config)
        return out

    return forward


def gelu(name: str, forward: Callable[..., Tensor], n: int, dtype: torch.dtype) -> Workload:
    def runs(dy: Tensor, x: Tensor) -> list[Run]:
        return [partial(by_hand.gelu, dy, x)]

    return Workload(f"gelu/{name}", randn(dtype, (n,)), forward, gelu_example.reference, runs)


def swiglu(rows: int, cols: int) -> Workload:
    return Workload(
        f"swiglu/{rows}x{cols}",
        randn(BF16, (rows, cols), (rows, cols)),
        filling(kernels_layers.swiglu, num_warps=16),
        lambda gate, up: F.silu(gate) * up,
        lambda *tensors: [partial(by_hand.swiglu, *tensors)],
    )


def softmax(rows: int, cols: int, dtype: torch.dtype, block: int = 0) -> Workload:
    """With `block`, the forward walks along each row twice."""

    def runs(dy: Tensor, x: Tensor) -> list[Run]:
        return [partial(by_hand.softmax, dy, x.softmax(1), warps) for warps in (4, 16)]

    looping = filling(kernels_layers.looping_softmax, BLOCK=block, num_warps=8)
    return Workload(
        f"softmax/{'looping-' * bool(block)}{rows}x{cols}{'-fp32' * (dtype == FP32)}",
        randn(dtype, (rows, cols)),
        looping if block else filling(kernels_memory.softmax),
        lambda x: x.softmax(1),
        runs,
    )


def program_counts(rows: int, warps: int) -> list[int]:
    """Of a norm's backward: enough for 16 or 32 warps on each multiprocessor."""
    processors = (
        torch.cuda.get_device_properties(0).multi_processor_count if DEVICE == "cuda" else 1
    )
    return [min(processors * resident // warps, rows) for resident in (16, 32)]


def layer_norm(rows: int, cols: int, block: int = 0) -> Workload:
    """With `block`, the forward walks along each row three times."""
    config = layer_norm_example.launch_options(cols)

    def run(dy: Tensor, x: Tensor, weight: Tensor, saved: Any, programs: int) -> Sequence[Tensor]:
        dx, sums = torch.empty_like(x), saved[0].new_empty(2, programs, cols)
        kernel = layer_norm_example.backward_kernel[(programs,)]
        kernel(dx, *sums, dy, x, weight, *saved, rows, cols, **config)
        return dx, *sums.sum(1).to(x.dtype)

    def runs(dy: Tensor, x: Tensor, weight: Tensor, _bias: Tensor) -> list[Run]:
        variance, mean = torch.var_mean(x.float(), 1, correction=0)
        saved = mean, (variance + 1e-5).rsqrt()
        counts = program_counts(rows, config["num_warps"])
        return [partial(run, dy, x, weight, saved, programs) for programs in counts]

    looping = filling(kernels_layers.looping_norm, BLOCK=block)
    return Workload(
        f"layer-norm/{f'looping-{block}-' * bool(block)}{rows}x{cols}",
        randn(BF16, (rows, cols), (cols,), (cols,)),
        looping if block else filling(kernels_memory.layer_norm),
        layer_norm_example.reference,
        runs,
    )


def rms_norm(rows: int, cols: int) -> Workload:
    config = layer_norm_example.launch_options(cols)

    def runs(dy: Tensor, x: Tensor, weight: Tensor) -> list[Run]:
        scales = (x.float().square().mean(1) + 1e-6).rsqrt()
        counts = program_counts(rows, config["num_warps"])
        return [partial(by_hand.rms_norm, dy, x, weight, scales, n, **config) for n in counts]

    return Workload(
        f"rms-norm/{rows}x{cols}",
        randn(BF16, (rows, cols), (cols,)),
        filling(kernels_layers.rms_norm),
        lambda x, weight: F.rms_norm(x, (cols,), weight, 1e-6),
        runs,
    )


def cross_entropy(rows: int, cols: int, block: int) -> Workload:
    def inputs() -> list[Tensor]:
        return [*randn(BF16, (rows, cols))(), torch.randint(cols, (rows,), device=DEVICE)]

    def forward(logits: Tensor, labels: Tensor) -> Tensor:
        out = logits.new_empty(rows, dtype=FP32)
        kernels_memory.cross_entropy(out, logits, labels, BLOCK=block, num_warps=8)
        return out

    def run(dy: Tensor, log_totals: Tensor, logits: Tensor, labels: Tensor) -> Sequence[Tensor]:
        dlogits, size = torch.empty_like(logits), cross_entropy_example.BLOCK_SIZE
        kernel = cross_entropy_example.backward_kernel[rows, tw.cdiv(cols, size)]
        kernel(dlogits, dy, log_totals, logits, labels, cols, BLOCK=size)
        return (dlogits,)

    def runs(dy: Tensor, logits: Tensor, labels: Tensor) -> list[Run]:
        return [partial(run, dy, logits.float().logsumexp(1), logits, labels)]

    name = f"cross-entropy/{rows}x{cols}-by-{block}"
    return Workload(name, inputs, forward, cross_entropy_example.reference, runs)


def gemm(m: int, n: int, k: int, dtype: torch.dtype, has_bias: bool = False) -> Workload:
    """Beside cuBLAS. With a bias, the forward ends with a SiLU, whose input PyTorch has saved."""

    def inputs() -> list[Tensor]:
        a, b, bias = randn(dtype, (m, k), (k, n), (n,))()
        return [a, b * k**-0.5, bias][: 2 + has_bias]

    def forward(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        out = a.new_empty(m, n)
        kernels_matrix.gemm(out, a, b, bias, BM=128, BN=256, BK=64, num_warps=8)
        return out

    def reference(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        return a @ b if bias is None else F.silu(a @ b + bias)

    def run(dy: Tensor, a: Tensor, b: Tensor, saved: Tensor | None) -> Sequence[Tensor]:
        if saved is None:
            return dy @ b.T, a.T @ dy
        dy = torch.ops.aten.silu_backward(dy, saved)
        return dy @ b.T, a.T @ dy, dy.sum(0)

    def runs(dy: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None) -> list[Run]:
        return [partial(run, dy, a, b, None if bias is None else torch.addmm(bias, a, b))]

    name = f"gemm/{'bias-silu-' * has_bias}{m}x{n}x{k}{'-fp16' * (dtype == FP16)}"
    return Workload(name, inputs, forward, reference, runs)


def attention(heads: int, length: int, d: int, causal: bool) -> Workload:
    def run(dy: Tensor, *saved: Tensor) -> Sequence[Tensor]:
        gradients = dy.new_empty(3, *dy.shape)
        attention_example.backward(gradients, dy, *saved, causal)
        return gradients.unbind()

    def runs(dy: Tensor, *inputs: Tensor) -> list[Run]:
        return [partial(run, dy, *attention_example.forward(*inputs, causal), *inputs)]

    return Workload(
        f"attention/{'causal-' * causal}{heads}x{length}x{d}",
        randn(FP16, *[(1, heads, length, d)] * 3),
        lambda *inputs: attention_example.forward(*inputs, causal)[0],
        lambda *inputs: attention_example.reference(*inputs, causal),
        runs,
    )


WORKLOADS = [
    gemm(4096, 4096, 4096, BF16),
    gemm(8192, 3072, 768, FP16),
    gemm(32768, 512, 512, BF16),
    gemm(4096, 4096, 4096, BF16, has_bias=True),
    gemm(4096, 4096, 4096, FP16, has_bias=True),
    gelu("sigmoid", gelu_example.gelu, 2**27, BF16),
    gelu("quotient", filling(kernels_memory.gelu, BLOCK=1024), 2**27, BF16),
    gelu("sigmoid-fp32", gelu_example.gelu, 2**26, FP32),
    swiglu(8192, 11008),
    swiglu(16384, 4096),
    softmax(32768, 4096, BF16),
    softmax(65536, 781, FP32),
    softmax(4096, 32768, BF16),
    softmax(4096, 32768, BF16, block=4096),
    layer_norm(32768, 4096),
    layer_norm(4096, 4096),
    layer_norm(65536, 768),
    layer_norm(16384, 8192),
    layer_norm(32768, 4096, block=4096),
    layer_norm(32768, 4096, block=1024),
    rms_norm(32768, 4096),
    rms_norm(16384, 5120),
    rms_norm(524288, 128),
    cross_entropy(8192, 32000, 4096),
    cross_entropy(8192, 32000, 32768),
    cross_entropy(4096, 50257, 4096),
    cross_entropy(2048, 128256, 8192),
    attention(32, 4096, 128, causal=True),
    attention(32, 4096, 64, causal=False),
]
