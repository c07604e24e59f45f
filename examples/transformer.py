"""Training a small transformer with our layer norm, GeLU and cross-entropy kernels.

A twin made of PyTorch's own operators trains on the same batches, and the two losses must stay
together. With `torchrun --nproc-per-node 2 examples/transformer.py`, both train under
DistributedDataParallel, one rank for each GPU or, without any, on the simulator.
"""

import os
from typing import Callable, NamedTuple

import cross_entropy
import gelu
import layer_norm
import torch
import torch.distributed as dist
import torch.nn.functional as F
from common import DEVICE, ON_GPU, check
from torch import nn

import tilewright as tw
import tilewright.language as tl

VOCABULARY, WIDTH, HEADS, LAYERS = (1000, 256, 4, 4) if ON_GPU else (20, 48, 2, 1)
BATCH, LENGTH, STEPS = (16, 128, 60) if ON_GPU else (4, 8, 12)


@tw.jit
def gelu_backward_kernel(dx, dy, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    v = tl.load(x + at, mask=inside).to(tl.float32)
    gate = tl.sigmoid(1.5957691216 * (v + 0.044715 * v * v * v))
    slope = gate + v * gate * (1 - gate) * 1.5957691216 * (1 + 3 * 0.044715 * v * v)
    tl.store(dx + at, tl.load(dy + at, mask=inside) * slope, mask=inside)


# As operators, the two work under autograd, torch.compile and export.
@tw.torch.op("examples::gelu")
def gelu_op(x: torch.Tensor) -> torch.Tensor:
    return gelu.gelu(x)


@tw.torch.op("examples::gelu_backward")
def gelu_backward_op(dy: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    dy, x = dy.contiguous(), x.contiguous()
    dx, n = torch.empty_like(x), x.numel()
    gelu_backward_kernel[(tw.cdiv(n, 1024),)](dx, dy, x, n, BLOCK=1024)
    return dx


gelu_op.register_autograd(
    lambda ctx, dy: gelu_backward_op(dy, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


class Operators(NamedTuple):
    norm: Callable
    activation: Callable
    loss: Callable


OURS = Operators(layer_norm.layer_norm, gelu_op, cross_entropy.cross_entropy)
PYTORCH = Operators(layer_norm.reference, gelu.reference, cross_entropy.reference)


class Norm(nn.LayerNorm):
    def __init__(self, operators):
        super().__init__(WIDTH)
        self.operators = operators

    def forward(self, x):
        return self.operators.norm(x, self.weight, self.bias)


class Layer(nn.Module):
    def __init__(self, operators):
        super().__init__()
        self.operators = operators
        self.attention_norm, self.mlp_norm = Norm(operators), Norm(operators)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1))
        heads = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        return x + self.down(self.operators.activation(self.up(self.mlp_norm(x))))


class Transformer(nn.Module):
    """Gives the loss of predicting each next token."""

    def __init__(self, operators):
        super().__init__()
        self.operators = operators
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.Sequential(*(Layer(operators) for _ in range(LAYERS)), Norm(operators))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, text):
        logits = self.head(self.layers(self.tokens(text[:, :-1]) + self.positions.weight))
        return self.operators.loss(logits.flatten(0, 1), text[:, 1:].flatten()).mean()


def batches(seed):
    """Text that counts up in threes, from anywhere."""
    generator = torch.Generator().manual_seed(seed)
    for _ in range(STEPS):
        first = torch.randint(VOCABULARY, (BATCH, 1), generator=generator)
        yield ((first + 3 * torch.arange(LENGTH + 1)) % VOCABULARY).to(DEVICE)


def train(operators, rank):
    """This rank's loss at each step."""
    torch.manual_seed(0)
    model = Transformer(operators).to(DEVICE)
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.25 / WIDTH)
    losses = []
    for text in batches(seed=rank):
        optimizer.zero_grad()
        loss = model(text)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def main():
    rank = int(os.environ.get("RANK", 0))
    if dist.is_torchelastic_launched():
        if ON_GPU:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if ON_GPU else "gloo")
    ours, theirs = train(OURS, rank), train(PYTORCH, rank)
    check(f"rank {rank}, loss from {ours[0]:.3f} to {ours[-1]:.3f}", ours, theirs, 1e-3)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
