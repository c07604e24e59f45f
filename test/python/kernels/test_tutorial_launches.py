"""The launch protocol that Triton's tutorials teach."""

import kernels_memory as memory
import pytest
import torch
import torch.nn.functional as F
from subject import DEVICE, tl, tw

pytestmark = pytest.mark.usefixtures("each_target")


@tw.jit
def fill(out, value, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, value, mask=at < n)


def test_tutorial_grid_function_sees_every_argument():
    out, seen = torch.zeros(100, device=DEVICE), {}

    def grid(meta):
        seen.update(meta)
        return (tw.cdiv(meta["n"], meta["BLOCK"]),)

    fill[grid](out, 2.5, 100, BLOCK=32)
    assert seen["out"] is out and (seen["value"], seen["n"], seen["BLOCK"]) == (2.5, 100, 32)
    assert (out == 2.5).all()


def test_tutorial_grid_with_three_axes():
    @tw.jit
    def kernel(out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(axis=2)
        tl.store(out + (x * tl.num_programs(1) + y) * tl.num_programs(2) + z, x * 100 + y * 10 + z)

    out = torch.zeros(2, 3, 4, dtype=torch.int32, device=DEVICE)
    kernel[2, 3, 4](out)
    expected = [[[x * 100 + y * 10 + z for z in range(4)] for y in range(3)] for x in range(2)]
    assert out.tolist() == expected


def test_tutorial_only_constexprs_and_types_recompile():
    out = torch.zeros(256, device=DEVICE)
    first = fill[(2,)](out, 1.0, 128, BLOCK=64)
    assert fill[(4,)](out.clone(), 7.0, 256, BLOCK=64) is first
    assert fill[(1,)](out, 1.0, 128, BLOCK=128) is not first
    assert fill[(2,)](out.half(), 1.0, 128, BLOCK=64) is not first
    assert fill[(2,)](out, 1.0, 128, BLOCK=64, num_warps=2) is not first


def test_tutorial_warmup_compiles_without_running():
    out = torch.zeros(64, device=DEVICE)
    compiled = fill.warmup(out, 3.0, 64, BLOCK=64, grid=(1,))
    assert ".entry fill" in compiled.asm["ptx"] and not out.any()
    assert fill[(1,)](out, 3.0, 64, BLOCK=64) is compiled
    assert (out == 3).all()


def test_tutorial_autotune():
    configs = [tw.Config({"BLOCK": 64}, num_warps=2), tw.Config({"BLOCK": 256}, num_warps=4)]
    tuned = tw.autotune(configs=configs, key=["n"])(fill)
    for n in (100, 1000):
        out = torch.zeros(n, device=DEVICE)
        tuned[lambda meta: (tw.cdiv(meta["n"], meta["BLOCK"]),)](out, 4.0, n)
        assert (out == 4).all() and tuned.best_config in configs


def test_tutorial_softmax_patched_into_a_model(monkeypatch):
    model = torch.nn.Sequential(torch.nn.Linear(8, 100), torch.nn.Softmax(1)).to(DEVICE)
    x, calls = torch.randn(6, 8, device=DEVICE), []

    def softmax(logits, *_, **__):
        out = torch.empty_like(logits)
        calls.append(memory.softmax(out, logits))
        return out

    expected = model(x)
    monkeypatch.setattr(F, "softmax", softmax)
    torch.testing.assert_close(model(x), expected)
    assert len(calls) == 1
