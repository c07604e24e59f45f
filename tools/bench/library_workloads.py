"""Other people's Triton code, for libraries.py. Each workload makes a step, which gives tensors."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any, Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[], Sequence[Tensor]]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Llama 3's sizes.
TOKENS, HIDDEN, INNER, VOCABULARY = 16384, 4096, 14336, 128256
# Batch, time, heads and the size of a head.
SEQUENCES = 8, 2048, 16, 128


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


def both_ways(forward: Callable[..., Any], *inputs: Tensor) -> Step:
    """A step that gives the results of `forward`, and the gradient of each input."""
    leaves = [each.requires_grad_() for each in inputs]
    seeds: list[Tensor] = []

    def step() -> Sequence[Tensor]:
        results = forward(*leaves)
        results = [results] if torch.is_tensor(results) else [r for r in results if r is not None]
        if not seeds:
            seeds.extend(torch.randn_like(r) if r.dim() else torch.ones_like(r) for r in results)
        return *results, *torch.autograd.grad(results, leaves, seeds)

    return step


def liger(name: str, *later: Any) -> Callable[..., Any]:
    function = getattr(importlib.import_module("liger_kernel.ops"), f"Liger{name}Function")
    return lambda *inputs: function.apply(*inputs, *later)


def rope() -> Step:
    q, k = (normal(4, TOKENS // 4, heads, 128).transpose(1, 2) for heads in (32, 8))
    angles = normal(1, TOKENS // 4, 128)
    return both_ways(liger("Rope", angles.cos(), angles.sin()), q, k)


def cross_entropy() -> Step:
    labels = torch.randint(VOCABULARY, (4096,), device=DEVICE)
    return both_ways(liger("CrossEntropy", labels, None), normal(4096, VOCABULARY))


def kl_div() -> Step:
    x, target = normal(2, 2048, VOCABULARY)
    return both_ways(liger("KLDivLoss", target.softmax(-1)), x.log_softmax(-1))


def group_norm() -> Step:
    channels, groups = 512, 32
    inputs = normal(512, channels, 256), normal(channels), normal(channels)
    return both_ways(liger("GroupNorm", channels, groups, 1e-6), *inputs)


def linear_attention(name: str, extra: Callable[[], Tensor] | None = None) -> Step:
    function = getattr(importlib.import_module("fla.ops"), name)
    q, k, v = (normal(*SEQUENCES) for _ in range(3))
    return both_ways(function, q, F.normalize(k, dim=-1), v, *([extra()] if extra else []))


def gate() -> Tensor:
    return F.logsigmoid(normal(*SEQUENCES)) / 16


def write_strength() -> Tensor:
    return normal(*SEQUENCES[:3]).sigmoid()


class ResidualBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        def half() -> tuple[nn.Module, nn.Module]:
            return nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)

        super().__init__(*half(), nn.ReLU(), *half())

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + super().forward(x))


def mlp() -> tuple[nn.Module, Tensor]:
    layers = nn.LayerNorm(1024), nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024), nn.SiLU()
    return nn.Sequential(*layers), normal(32768, 1024)


def transformer() -> tuple[nn.Module, Tensor]:
    layer = partial(nn.TransformerEncoderLayer, 512, 8, 2048, 0.0, "gelu", batch_first=True)
    return nn.Sequential(layer(), layer()), normal(64, 512, 512)


def resnet() -> tuple[nn.Module, Tensor]:
    return ResidualBlock(64), normal(256, 64, 56, 56)


def compiled(make: Callable[[], tuple[nn.Module, Tensor]], compile: Any = torch.compile) -> Step:
    model, x = make()
    model.to(DEVICE, torch.bfloat16)
    forward = compile(model)
    return both_ways(lambda x, *parameters: forward(x), x, *model.parameters())


def llama() -> Step:
    """Its step is 20 of training, and gives their losses."""
    from liger_kernel.transformers import apply_liger_kernel_to_llama
    from transformers import LlamaConfig, LlamaForCausalLM

    apply_liger_kernel_to_llama()
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 4}
    config = LlamaConfig(**sizes, num_attention_heads=8, num_key_value_heads=4)
    model = LlamaForCausalLM(config).to(DEVICE).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    starts = torch.randint(500, (20, 8, 1), device=DEVICE)

    def train(tokens: Tensor) -> Tensor:
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    batches = (starts + 7 * torch.arange(256, device=DEVICE)) % 500
    return lambda: [torch.stack([train(tokens) for tokens in batches])]


def matrices(count: int, columns: int) -> list[Tensor]:
    return [normal(TOKENS, columns) for _ in range(count)]


WORKLOADS: dict[str, Callable[[], Step]] = {
    "liger/rms_norm": lambda: both_ways(
        liger("RMSNorm", 1e-6), *matrices(1, HIDDEN), normal(HIDDEN)
    ),
    "liger/layer_norm": lambda: both_ways(
        liger("LayerNorm", 1e-6), *matrices(1, HIDDEN), normal(HIDDEN), normal(HIDDEN)
    ),
    "liger/rope": rope,
    "liger/swiglu": lambda: both_ways(liger("SiLUMul"), *matrices(2, INNER)),
    "liger/geglu": lambda: both_ways(liger("GELUMul"), *matrices(2, INNER)),
    "liger/cross_entropy": cross_entropy,
    "liger/kl_div": kl_div,
    "liger/group_norm": group_norm,
    "fla/chunk_gla": lambda: linear_attention("chunk_gla", gate),
    "fla/chunk_delta_rule": lambda: linear_attention("chunk_delta_rule", write_strength),
    "fla/chunk_retention": lambda: linear_attention("chunk_retention"),
    "fla/fused_recurrent_gla": lambda: linear_attention("fused_recurrent_gla", gate),
    "inductor/mlp": lambda: compiled(mlp),
    "inductor/transformer": lambda: compiled(transformer),
    "inductor/resnet": lambda: compiled(resnet),
    "training/llama": llama,
}

MODELS = [name for name in WORKLOADS if name.startswith(("inductor/", "training/"))]
LONG_TO_TUNE = [name for name in WORKLOADS if name.startswith("fla/chunk_")]
