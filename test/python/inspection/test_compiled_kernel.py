"""What a launch or `warmup` returns."""

import shutil

import numpy as np
import pytest
import torch
from small_kernels import gemm, increment, scale
from subject import DEVICE

import tilewright as tw
import tilewright.language as tl


def test_metadata():
    compiled = scale.warmup(torch.half, torch.half, 64, 2.0, grid=(1,), num_warps=2, num_stages=1)
    compiled._init_handles()
    metadata = compiled.metadata
    assert (compiled.name, len(compiled.hash)) == ("scale", 64)
    assert (metadata.num_warps, metadata.num_stages, metadata.num_ctas) == (2, 1, 1)
    assert metadata.shared == 0 and 0 < compiled.n_regs <= 255 and compiled.n_spills == 0


def test_dtypes_stand_for_tensors():
    compiled = scale.warmup(torch.float32, np.float32, 64, 2.0)
    assert scale.warmup(tl.float32, out=np.dtype("f4"), n=64, factor=2.0) is compiled
    x = torch.ones(64, device=DEVICE)
    assert scale[(1,)](x, x.clone(), 64, 2.0) is compiled


def test_dtypes_stand_for_tensors_that_tma_may_load(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHECKED", "0")
    tensors = [torch.zeros(256, 256, dtype=torch.half, device=DEVICE) for _ in range(3)]
    compiled = gemm.warmup(*[torch.half] * 3, 256, 256, 256, 1.0, grid=(2, 4))
    assert gemm[(2, 4)](*tensors, 256, 256, 256, 1.0) is compiled


@pytest.mark.parametrize("target", ["sm_75", "sm_90a", "sm_120"])
def test_compiling_for_a_gpu_that_is_not_there(target):
    compiled = scale.warmup(tl.float16, tl.float16, 64, 2.0, target=target)
    assert f".target {target}" in compiled.asm["ptx"] and "__assertfail" not in compiled.asm["ptx"]


def test_listings():
    asm = scale.warmup(tl.float16, tl.float16, 64, 2.0, target="sm_80").asm
    assert list(asm)[:5] == ["source", "tile", "planned", "llvm", "ptx"]
    assert "tile.load" in asm["source"] and "tile.load" in asm["ttir"] and "define" in asm["llvm"]
    located = [line for line in asm["ptx"].splitlines() if ".loc" in line]
    assert any("// small_kernels.py:10: tl.store(out + at" in line for line in located)
    with pytest.raises(KeyError, match="expected one of source"):
        asm["sass"]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_the_annotated_ptx_assembles_whatever_the_source_holds():
    from tilewright.inspection import ptxas

    source = "@tw.jit\ndef kernel(out):\n    tl.store(out, 1)  # é \x0c */ \\"
    compiled = tw.from_source(source, globals()).kernel.warmup(tl.int32, target="sm_80")
    assert "tl.store(out, 1)" in compiled.asm["ptx"]
    assert ptxas.assemble(compiled.asm["ptx"].encode("ascii"), "sm_80").registers > 0
    assert compiled.asm["cubin"].startswith(b"\x7fELF")


def test_a_compiled_kernel_launches_with_or_without_its_constexprs():
    x = torch.zeros(600, device=DEVICE)
    compiled = increment.warmup(x, 512, BLOCK=256, num_warps=2)
    assert compiled[(2, 1, 1)](x, 512, 256) is compiled
    assert compiled[(2, 1, 1)](x, 512) is compiled
    compiled[(2, 1, 1)](x[1:], 3)
    assert x[:5].tolist() == [2, 3, 3, 3, 2] and x.sum() == 1027


def test_the_same_source_gives_the_same_ptx(monkeypatch):
    def greet(x):
        tl.device_print("hello", tl.load(x))

    monkeypatch.setenv("TILEWRIGHT_CACHE_SIZE", "0")
    first, second = (tw.jit(greet).warmup(torch.half).asm["ptx"] for _ in range(2))
    assert "vprintf" in first and first == second
