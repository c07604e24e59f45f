"""The gradients of the benchmarks' kernels, which were written with no thought of one."""

import importlib

import pytest
import torch
import workloads
import workloads_layers as layers
import workloads_serving as serving
import workloads_spellings as spellings
from checking import gradients, operator
from workloads_serving import configs

TILE = workloads.tiles((64, 64, 32, 4, 3))
ATTENTION = configs("BM BN", (64, 32, 4))
CASES = [
    workloads.cross_entropy("cross-entropy", 3, 2100),
    layers.looping_norm(3, 1100),
    layers.norm_backward(5, 100),
    layers.looping_softmax(2, 33000),
    layers.striding_softmax(5, 77, torch.float32),
    layers.swiglu(3, 100),
    layers.rope(2, 3, 5, 16),
    layers.embedding(9, 130),
    layers.matrix_vector(11, 600),
    serving.paged_decode("paged-decode", [1, 77], 4, 2, 64, 16, configs("SPLITS BN", (4, 32))),
    serving.prefill("window-softcap", [70, 0, 9], 2, 1, 64, ATTENTION, 50, 2.0),
    serving.expert_gemm("moe", 13, 7, 2, 72, 80, workloads.tiles((16, 64, 32, 4, 3))),
    serving.int4_gemm("w4a16", 3, 72, 256, 128, workloads.tiles((16, 64, 128, 4, 3))),
    serving.split_gemm("split-k", 70, 72, 200, configs("SPLITS BM BN BK", (4, 64, 64, 32))),
    serving.convolution("conv3x3", 1, 5, 6, 64, 40, TILE),
    *(spellings.gemm(form, 72, 72, 104, TILE) for form in ("do-while", "bumped-ahead", "down")),
    spellings.attention("break", 1, 140, 64),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_workload(case):
    inputs, (module, name) = case.inputs(), case.launcher.split(".")
    like, tensors = case.empty_output(inputs), list(filter(torch.is_tensor, inputs))

    def arguments(tensors):
        remaining = iter(tensors)
        return [next(remaining) if torch.is_tensor(x) else x for x in inputs]

    def function(*tensors):
        out = tensors[0].new_empty(like.shape, dtype=like.dtype)
        getattr(importlib.import_module(module), name)(out, *arguments(tensors), **case.configs[0])
        return out

    _, seed, found = gradients(operator(function), tensors)
    wide = [x.float() if x.is_floating_point() else x for x in tensors]
    _, _, expected = gradients(lambda *wide: case.expected(arguments(wide)), wide, seed)
    for ours, theirs in zip(found, expected):
        assert (ours.float() - theirs).norm() <= 0.01 * theirs.norm()
