"""What the corpus holds. A case is a name, and a function that launches one or more kernels."""

from __future__ import annotations

from functools import lru_cache, partial
from importlib import import_module
from typing import Any, Callable, Iterator, Tuple
from unittest import mock

import torch

Case = Tuple[str, Callable[[], Any]]

WORKLOAD_MODULES = (
    "workloads",
    "workloads_layers",
    "workloads_serving",
    "workloads_spellings",
    "head_sizes",
)


def _find(name: str) -> Any:
    module, attribute = name.split(".")
    return getattr(import_module(module), attribute)


def _label(config: dict[str, Any]) -> str:
    return ",".join(f"{name.replace('num_', '')}={value}" for name, value in config.items())


def _configurations(workload: Any) -> Iterator[Case]:
    @lru_cache(maxsize=None)
    def arguments() -> tuple[Any, ...]:
        inputs = workload.inputs()
        return workload.empty_output(inputs), *inputs

    def launch(config: dict[str, Any]) -> None:
        _find(workload.launcher)(*arguments(), **config)

    for config in workload.configs:
        yield f"{workload.name}/{_label(config)}", partial(launch, config)


def _example(function: str, *shapes: tuple[int, ...], dtype: Any = None, **rest: Any) -> None:
    """Calls an example's function and, if it has one, its backward pass."""
    inputs = [torch.empty(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    out = _find(function)(*inputs, **rest)
    if out.requires_grad:
        torch.autograd.grad(out, inputs, torch.empty_like(out))


def _gemm_example(config: Any) -> None:
    with mock.patch.object(_find("gemm.gemm_kernel"), "configs", [config]):
        _example("gemm.gemm", (4096, 4096), (4096, 4096), dtype=torch.float16)


def _examples() -> Iterator[Case]:
    """At the sizes at which they time themselves on a GPU."""
    vector, heads, labels = (2**26,), (2, 16, 8192, 128), torch.zeros(4096, dtype=torch.int64)
    half, bfloat = (partial(_example, dtype=dtype) for dtype in (torch.float16, torch.bfloat16))
    yield "add", lambda: _example("add.add", vector, vector)
    yield "gelu", lambda: _example("gelu.gelu", vector)
    yield "dropout", lambda: _example("dropout.dropout", vector, p=0.25, seed=123)
    yield "softmax", lambda: _example("softmax.softmax", (16384, 4096))
    yield "softmax-long", lambda: _example("softmax.softmax", (2048, 50257))
    yield "layer-norm", lambda: bfloat("layer_norm.layer_norm", (32768, 4096), (4096,), (4096,))
    yield "loss", lambda: bfloat("cross_entropy.cross_entropy", (4096, 50257), labels=labels)
    yield "attention", lambda: half("attention.attention", heads, heads, heads)
    yield "attention-causal", lambda: half("attention.attention", heads, heads, heads, causal=True)
    for config in _find("gemm.CONFIGS"):
        label = _label({**config.kwargs, "num_warps": config.num_warps})
        yield f"gemm/{label}", partial(_gemm_example, config)


def cases() -> Iterator[Case]:
    # The examples choose their grids by this when they are imported.
    vars(import_module("common")).update(ON_GPU=True)
    for module in WORKLOAD_MODULES:
        for workload in import_module(module).WORKLOADS:
            yield from _configurations(workload)
    for name, launch in _examples():
        yield f"example/{name}", launch
