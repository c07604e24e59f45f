"""NVIDIA's assembler accepts the PTX, also for GPUs that the tests cannot run on."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import kernels_matrix as matrix
import kernels_memory as memory
import pytest
from stand_in import retargeted
from subject import tl, tw

F16, BF16, F32 = tl.float16, tl.bfloat16, tl.float32
TILE = {"BM": 64, "BN": 64}


@tw.jit
def flags_kernel(flag, data, halves, timeout):
    i = tl.arange(0, 512)
    tl.atomic_poll(flag, 1)
    seen = tl.atomic_poll(flag + i, 1, sem="relaxed", scope="sys", timeout_ns=timeout)
    x = tl.atomic_load(data + i, mask=seen)
    tl.atomic_store(data + i, tl.maximum(-x, x * x))
    tl.atomic_store(data, tl.atomic_load(data + 1, scope="cta"))
    tl.atomic_max(halves + i, x)


# A dtype stands for a tensor.
KERNELS = {
    "add": (memory.add_kernel, (BF16, BF16, BF16, 1000), {"BLOCK": 1024}),
    "gelu": (memory.gelu_kernel, (F32, F32, 1000), {"BLOCK": 1024}),
    "softmax": (memory.softmax_kernel, (F16, F16, 781, 781), {"BLOCK": 1024}),
    "cross-entropy": (memory.cross_entropy_kernel, (F32, BF16, tl.int64, 999), {"BLOCK": 512}),
    "gemm": (
        matrix.gemm_kernel,
        (BF16, BF16, BF16, None, 256, 256, 256, 256, 1, 256, 1),
        {**TILE, "BK": 16},
    ),
    "gemm of 8-bit floats": (
        matrix.gemm_kernel,
        (F16, tl.float8e4nv, tl.float8e5, None, 256, 256, 256, 256, 1, 1, 256),
        {**TILE, "BK": 64},
    ),
    "attention": (matrix.attention_kernel, (F16, F16, F16, F16, 256, 1.0, 16, True), TILE),
    "flags of bytes": (flags_kernel, (tl.int16, tl.int8, F16, 100), {}),
    "flags of halves": (flags_kernel, (tl.int64, BF16, BF16, 100), {}),
}


@pytest.fixture(scope="module")
def ptxas():
    """That of NVIDIA's Python package if it is there, since it still knows sm_70."""
    nvidia = importlib.util.find_spec("nvidia")
    folders = nvidia.submodule_search_locations if nvidia else []
    packaged = [Path(folder, "cuda_nvcc", "bin", "ptxas") for folder in folders]
    found = next(filter(Path.exists, packaged), None) or shutil.which("ptxas")
    assert found, "no ptxas: install a CUDA toolkit or the package nvidia-cuda-nvcc-cu12"
    return found


def assemble(ptxas, ptx, folder):
    """Returns the assembler's report."""
    target = re.search(r"^\.target (\w+)", ptx, re.MULTILINE)[1]
    source = folder / "kernel.ptx"
    source.write_text(ptx)
    command = [ptxas, "-v", f"-arch={target}", source, "-o", folder / "kernel.cubin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize("target", [f"sm_{n}" for n in (70, 75, 80, 89, 90, 100, 103, 120, 121)])
@pytest.mark.parametrize("name", KERNELS)
def test_ptxas_accepts(name, target, ptxas, tmp_path):
    if target == "sm_70" and "'sm_70'" not in subprocess.check_output([ptxas, "-h"], text=True):
        pytest.skip("this ptxas has dropped sm_70")
    kernel, arguments, constants = KERNELS[name]
    ptx = kernel.warmup(*arguments, **constants, grid=(1,), target=target).asm["ptx"]
    assert re.search(rf"^\.target {target}a?\b", ptx, re.MULTILINE)
    assemble(ptxas, ptx, tmp_path)


@tw.jit
def accumulate_kernel(c, a, b, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m, n, k = tl.arange(0, BM)[:, None], tl.arange(0, BN)[None, :], tl.arange(0, BK)
    acc = tl.load(c + m * BN + n)
    for start in range(0, K, BK):
        x = tl.load(a + m * K + (start + k)[None, :])
        acc = tl.dot(x, tl.load(b + (start + k)[:, None] * BN + n), acc)
    tl.store(c + m * BN + n, acc)


LARGE = {"BM": 128, "BN": 256, "BK": 64, "num_warps": 8}
FULL_SIZE = {
    "gemm": (matrix.gemm_kernel, (BF16, BF16, BF16, None, 256, 256, 256, 264, 1, 256, 1), LARGE),
    "accumulate": (accumulate_kernel, (F32, F16, F16, 256), LARGE),
    "attention": (
        matrix.attention_kernel,
        (F16, F16, F16, F16, 256, 1.0, 128, True),
        {"BM": 128, "BN": 128, "num_warps": 8},
    ),
    "attention, two to a multiprocessor": (
        matrix.attention_kernel,
        (F16, F16, F16, F16, 256, 1.0, 64, True),
        {"BM": 128, "BN": 64, "num_warps": 8},
    ),
}


@pytest.mark.parametrize("name", FULL_SIZE)
@pytest.mark.parametrize("programs", [1, 1024])
def test_dots_stay_asynchronous_and_in_registers(name, programs, ptxas, tmp_path, unchecked):
    kernel, arguments, constants = FULL_SIZE[name]
    ptx = kernel.warmup(*arguments, **constants, grid=(programs,), target="sm_90").asm["ptx"]
    report = assemble(ptxas, ptx, tmp_path)
    assert "wgmma" in ptx and "serialized" not in report
    # The producer has 40 registers, and may keep two words of a program's bounds on the stack.
    assert int(re.search(r"(\d+) bytes spill stores", report)[1]) <= 8


@pytest.mark.parametrize(
    ("rows", "options"),
    [(64, {"num_warps": 4}), (256, {"num_warps": 16}), (128, {"num_stages": 1, "maxnreg": 128})],
)
def test_a_wide_dot_fits_the_registers_that_a_thread_starts_with(rows, options, ptxas, tmp_path):
    arguments = BF16, BF16, BF16, None, 4096, 4096, 4096, 4096, 1, 4096, 1
    options = {"BM": rows, "BN": 256, "BK": 32, **options}
    compiled = matrix.gemm_kernel.warmup(*arguments, **options, grid=(1024,), target="sm_90")
    assert "wgmma" in compiled.asm["ptx"]
    assemble(ptxas, compiled.asm["ptx"], tmp_path)


@tw.jit
def mixed_sums_kernel(out, x):
    at = tl.arange(0, 128)
    wide, narrow = tl.load(out + at), tl.load(x + at).to(tl.float32)
    tl.store(out + at, tl.fma(narrow, narrow, narrow - (narrow + wide)))


def test_a_stand_in_can_assemble_sums_of_mixed_types(ptxas, tmp_path):
    ptx = mixed_sums_kernel.warmup(F32, F16, grid=(1,), target="sm_120").asm["ptx"]
    assert "add.rn.f32.f16" in ptx
    assemble(ptxas, retargeted(ptx.encode(), 90).decode(), tmp_path)
