"""`torch.compile` with tilewright as Triton, against eager mode. test_libraries.py runs these."""

import copy
import logging
import pickle
import sys

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from subject import DEVICE
from torch import nn
from torch._higher_order_ops import triton_kernel_wrap
from torch._inductor import config, utils
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.compiler import ASTSource
from triton.language.extra.libdevice import tanh

from tilewright.compat import compiler

# On the CPU, Inductor would otherwise write C++.
config.cpu_backend = "triton"
config.compile_threads = 1
config.triton.autotune_pointwise = False
torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The kernels that Inductor has given to tilewright, of which there must be some."""
    kernels = []

    def compile(*args, **kwargs):
        kernels.append(compiler.compile(*args, **kwargs))
        return kernels[-1]

    monkeypatch.setattr(triton, "compile", compile)
    torch.manual_seed(0)
    yield kernels
    assert kernels


class ResidualBlock(nn.Sequential):
    def __init__(self, width):
        def half():
            return nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)

        super().__init__(*half(), nn.ReLU(), *half())

    def forward(self, x):
        return F.relu(x + super().forward(x))


class TransformerBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, 50)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        scores = (q @ k.mT).masked_fill(torch.ones(12, 12, device=x.device).triu(1) > 0, -1e9)
        logits = self.out(x + scores.softmax(-1) @ v)
        return F.cross_entropy(logits.flatten(0, 1), tokens.roll(1).flatten())


MODELS = {
    "mlp": lambda: (
        nn.Sequential(nn.Linear(8, 40), nn.GELU(), nn.Linear(40, 3)),
        torch.randn(5, 8),
    ),
    "resnet": lambda: (ResidualBlock(4), torch.randn(2, 4, 6, 6)),
    "transformer": lambda: (TransformerBlock(16), torch.randint(50, (2, 12))),
}


@pytest.mark.parametrize("name", MODELS)
def test_forward_and_backward(name):
    model, x = (each.to(DEVICE) for each in MODELS[name]())
    twin = copy.deepcopy(model)
    got, want = torch.compile(model, fullgraph=True)(x), twin(x)
    for result in (got, want):
        result.square().sum().backward()
    gradients = [[each.grad for each in m.parameters()] for m in (model, twin)]
    torch.testing.assert_close((got, gradients[0]), (want, gradients[1]), rtol=1e-3, atol=1e-4)


def test_inductors_helpers_with_dynamic_sizes():
    def many(x, edges):
        return x.argmax(1), x.cumsum(1), x.var(1), torch.bucketize(x, edges), x.long() // -3

    fast, edges = torch.compile(many, dynamic=True), torch.linspace(-9, 9, 7, device=DEVICE)
    for shape in ((3, 32), (5, 21)):
        x = 5 * torch.randn(shape, device=DEVICE)
        torch.testing.assert_close(fast(x, edges), many(x, edges), rtol=1e-4, atol=1e-4)


OFFSET: tl.constexpr = tl.constexpr(1)


@triton.constexpr_function
def doubled(n):
    return 2 * n


@triton.autotune([triton.Config({"BLOCK": 16})], key=["n"])
@triton.jit
def squash(x, n, absent, target, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if n > 4 and absent is None:
        tl.store(target + at, tanh(tl.load(x + at, at < n).to(WIDE)) + doubled(OFFSET), at < n)


def test_users_kernel_is_part_of_the_graph(caplog):
    def model(x):
        out = torch.empty_like(x)
        squash[lambda named: (triton.cdiv(x.numel(), named["BLOCK"]),)](
            x, x.numel(), None, out, tl.float64
        )
        return out * x

    x = torch.randn(40, device=DEVICE)
    triton_kernel_wrap.log.addHandler(caplog.handler)
    got, [code] = utils.run_and_get_code(torch.compile(model, fullgraph=True, dynamic=True), x)
    torch.testing.assert_close(got, (x.tanh() + 2) * x)
    # If the analysis failed, PyTorch would warn, and take `x` for written too.
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "'mutated_arg_names': ['x'" not in code


def test_kernel_comes_back_from_a_compiling_process(monkeypatch):
    """Does in this process what Inductor's pool of processes does, by default, on a GPU."""
    precompile, returned = CachingAutotuner.precompile, []

    def by_way_of_a_pickle(self, *args, **kwargs):
        precompile(self, warm_cache_only=True)
        self.prepare_for_pickle()
        returned.append(pickle.loads(pickle.dumps(self)))
        vars(self).update(vars(returned[-1]))
        precompile(self, *args, **kwargs)

    monkeypatch.setattr(CachingAutotuner, "precompile", by_way_of_a_pickle)
    x = torch.randn(8, device=DEVICE)
    torch.testing.assert_close(torch.compile(lambda x: x.sin() + 1)(x), x.sin() + 1)
    assert returned


def test_compile_fixes_the_types():
    @triton.jit
    def square(out, n, SHIFT: tl.constexpr):
        tl.store(out, n * n + SHIFT)

    signature = {"out": "*i64", "n": "i64", "SHIFT": "constexpr"}
    kernel = triton.compile(ASTSource(square, signature, {(2,): 5}))
    out = torch.zeros(1, dtype=torch.int64, device=DEVICE)
    kernel[(1,)](out, 2**20)
    assert out.item() == 2**40 + 5
    with pytest.raises(NotImplementedError, match="AOTInductor and cpp_wrapper are not supported"):
        kernel.asm["cubin"]


@pytest.mark.parametrize(("name", "step"), [("float8_e8m0fnu", 1), ("float4_e2m1fn_x2", 2)])
def test_mx_tensors_are_passed_as_bytes(name, step):
    codes, kind = torch.arange(64, dtype=torch.uint8, device=DEVICE), getattr(torch, name)
    result = torch.compile(lambda x: (x.view(torch.uint8) + step).view(kind))(codes.view(kind))
    assert torch.equal(result.view(torch.uint8), codes + step)


@pytest.mark.parametrize("capability", [88, 103, 110, 121, 130])
def test_compile_for_any_gpu_and_without_flushing(capability):
    @triton.jit
    def root(x):
        tl.store(x, tl.sqrt(tl.load(x)))

    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    kernel = triton.compile(ASTSource(root, {"x": "*fp32"}), target, {"enable_reflect_ftz": False})
    assert "sqrt" in kernel.asm["ptx"] and ".ftz" not in kernel.asm["ptx"]


def test_launch_parameters_can_be_dumped(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_DUMP_LAUNCH_PARAMS", "1")
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "program")])
    x = torch.randn(8, device=DEVICE)
    torch.testing.assert_close(torch.compile(lambda x: x.cos() + 5)(x), x.cos() + 5)
    assert (tmp_path / "program.launch_params").read_text()


def test_a_newer_pytorch_gets_a_warning_and_an_older_one_is_refused(monkeypatch):
    x = torch.zeros(8, device=DEVICE)
    torch.compile(lambda x: x + 2)(x)
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.warns(UserWarning, match="in PyTorch 2.11 to 2.16, and this is 2.99.0"):
        assert torch.equal(torch.compile(lambda x: x + 4)(x), x + 4)
    monkeypatch.setattr(torch, "__version__", "2.5.1")
    with pytest.raises(Exception, match="does not support torch.compile in PyTorch 2.5.1"):
        torch.compile(lambda x: x + 3)(torch.zeros(8, device=DEVICE))
