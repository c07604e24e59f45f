"""The simulator is held to the hardware, not to our compiler: it must run other compilers' PTX."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import instruction_forms as forms
import numpy as np
import pytest
import torch
from raw_ptx import simulate

HERE = Path(__file__).parent
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


# Triton takes minutes over them all, so they are shared out by target.
@pytest.mark.parametrize("share", ["sm_75", "sm_80", "sm_89", "sm_90", "not sm_"])
def test_kernels_compiled_by_triton_give_right_results(share):
    # The plugin stands in for Triton's launcher, whose parameters change between releases.
    if not pytest.importorskip("triton").__version__.startswith("3.6."):
        pytest.skip("needs Triton 3.6")
    paths = os.pathsep.join([str(HERE), os.environ["PYTHONPATH"]])
    settings = {"SUBJECT": "triton", "PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": ""}
    tests = [str(HERE.parent / "kernels" / "test_benchmark_kernels.py"), "-qx", "-k", share]
    command = [sys.executable, "-m", "pytest", "-p", "triton_on_simulator", *tests]
    result = subprocess.run(command, env={**os.environ, **settings}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    path = tmp_path_factory.mktemp("nvcc") / "kernels.ptx"
    source = HERE / "kernels.cu"
    subprocess.run(["nvcc", "-ptx", "-lineinfo", "-arch=sm_90", source, "-o", path], check=True)
    return path.read_text()


@needs_nvcc
@pytest.mark.parametrize(("entry", "dtype"), [("floats", np.float32), ("doubles", np.float64)])
def test_math_library(ptx, entry, dtype):
    # The large arguments take the slow paths of sin and cos, with their tables and local memory.
    x = np.concatenate([np.linspace(0.01, 9, 120), 10.0 ** np.arange(5, 13)]).astype(dtype)
    out = np.zeros((8, 128), dtype)
    simulate(ptx, entry, [2], 64, [out, x])
    x = torch.from_numpy(x).double()
    expected = [x.sin(), x.cos(), (-x).exp(), x.log(), x.erf(), x**1.5, x.atan(), x.fmod(0.75)]
    np.testing.assert_allclose(out, torch.stack(expected), rtol=4 * np.finfo(dtype).eps, atol=1e-40)


@needs_nvcc
def test_scan_with_shuffles_and_static_shared_memory(ptx):
    x = np.random.default_rng(0).integers(-99, 99, (3, 256), dtype=np.int32)
    out = np.zeros_like(x)
    simulate(ptx, "scan", [3], 256, [out, x])
    np.testing.assert_array_equal(out, x.cumsum(1))


@needs_nvcc
def test_divergent_calls_and_shared_atomics(ptx):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    counts = np.zeros(16, np.int32)
    simulate(ptx, "collatz", [4], 96, [counts])
    np.testing.assert_array_equal(counts, np.bincount([steps(n) % 16 for n in range(1, 385)]))


@needs_nvcc
def test_last_block_adds_up_after_a_fence(ptx):
    partial, total = np.zeros(40, np.int32), np.zeros(1, np.int32)
    simulate(ptx, "lastBlockSums", [40], 32, [total, partial])
    assert total[0] == sum(block * block for block in range(40))


@needs_nvcc
def test_printf(ptx, capsys):
    simulate(ptx, "greet", [1], 2, [0.5])
    assert capsys.readouterr().out == "thread 0: 0.500 even\nthread 1: 1.500 odd\n"


@pytest.mark.parametrize(
    ("opcode", "operands", "result"),
    [
        ("sqrt.rn.f32", [0xC0800001], 0x7FFFFFFF),
        ("sqrt.approx.f32", [0xC0800001], 0x7FFFFFFF),
        ("sub.rn.f64", [0xFFFA698484CB8E4E, 0xFFF0000000000001], 0xFFF8000000000001),
        ("min.f64", [0x7FF945A400000000, 0x7FF0000000000001], 0x7FF8000000000001),
        ("fma.rn.f64", [2**63 - 1, 0x15ED7AD560857F, 0x7FFBDE0C19340000], 0x7FFBDE0C19340000),
        ("neg.f64", [0x7FF64EAE44895B88], 0x7FFE4EAE44895B88),
        ("abs.f64", [0xFFFEA7E000000000], 0xFFFEA7E000000000),
        ("mul.rn.ftz.f32", [0xBF000000, 0x00FFFFFF], 0x80000000),
        ("mul.rn.ftz.f16", [0x13FF, 0x2C00], 0),
        ("cvt.rm.f64.u32", [0], 0),
        ("cvt.rn.f16.f64", [0x7FF64EAE44895B88], 0x7F93),
        ("cvt.rz.bf16.f64", [0xFFF0000000000001], 0xFFC0),
        ("cvt.rp.f32.f64", [0xFFFF757999308000], 0xFFFBABCC),
        ("cvt.rna.tf32.f32", [0xFFBD94FA], 0xFFBD8000),
    ],
)
def test_corners_that_were_read_off_a_gpu(opcode, operands, result):
    (form,) = (each for each in (*forms.EXACT, *forms.APPROXIMATE) if each.opcode == opcode)
    inputs, results = np.repeat(np.array(operands, np.uint64), forms.COUNT), np.zeros(1, np.uint64)
    simulate(forms.ptx_of(form), "apply", [1], 1, [inputs.view(np.int64), results.view(np.int64)])
    assert results[0] == result


NUMPY_TYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
NUMPY_FUNCTIONS = {
    "add.rn": np.add,
    "sub.rn": np.subtract,
    "mul.rn": np.multiply,
    "div.rn": np.divide,
    "sqrt.rn": np.sqrt,
    **{f"cvt.rn.{name}": dtype for name, dtype in NUMPY_TYPES.items()},
}


@pytest.mark.parametrize(
    "form",
    [
        form
        for form in forms.EXACT
        if form.opcode.rpartition(".")[0] in NUMPY_FUNCTIONS and form.operands[0] in NUMPY_TYPES
    ],
    ids=lambda form: form.opcode,
)
def test_ieee_arithmetic_agrees_with_numpy(form):
    def as_floats(bits, kind):
        return bits.astype(f"u{forms.bits_of(kind) // 8}").view(NUMPY_TYPES[kind])

    inputs, results = forms.inputs_of(form), np.zeros(forms.COUNT, np.int64)
    simulate(forms.ptx_of(form), "apply", [forms.COUNT // 256], 256, [inputs, results])
    with np.errstate(all="ignore"):
        expected = NUMPY_FUNCTIONS[form.opcode.rpartition(".")[0]](
            *as_floats(inputs, form.operands[0])
        )
        np.testing.assert_array_equal(as_floats(results, form.result), expected)
