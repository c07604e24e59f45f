"""Training a small transformer with our layer norm, GeLU and cross-entropy kernels.

Only their forward kernels are used: as operators, they get their gradients from the compiler.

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

VOCABULARY, WIDTH, HEADS, LAYERS = (1000, 256, 4, 4) if ON_GPU else (20, 48, 2, 1)
BATCH, LENGTH, STEPS = (16, 128, 60) if ON_GPU else (4, 8, 12)


@tw.torch.op("examples::gelu")
def gelu_op(x: torch.Tensor) -> torch.Tensor:
    return gelu.gelu(x)


@tw.torch.op("examples::layer_norm")
def layer_norm_op(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    x, cols = x.contiguous(), x.shape[-1]
    out, rows = torch.empty_like(x), x.numel() // cols
    means, scales = (x.new_empty(rows, dtype=torch.float32) for _ in range(2))
    options = layer_norm.launch_options(cols)
    layer_norm.forward_kernel[(rows,)](out, means, scales, x, weight, bias, cols, 1e-5, **options)
    return out


@tw.torch.op("examples::cross_entropy")
def cross_entropy_op(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    logits, labels, (rows, cols) = logits.contiguous(), labels.contiguous(), logits.shape
    losses, log_totals = (logits.new_empty(rows, dtype=torch.float32) for _ in range(2))
    cross_entropy.forward_kernel[(rows,)](losses, log_totals, logits, labels, cols, BLOCK=1024)
    return losses


class Operators(NamedTuple):
    norm: Callable
    activation: Callable
    loss: Callable


OURS = Operators(layer_norm_op, gelu_op, cross_entropy_op)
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
