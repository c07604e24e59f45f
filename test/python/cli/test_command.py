"""The `tilewright` command, and the C launchers that it writes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import HERE, mock_directory
from small_kernels import scale

import tilewright as tw
import tilewright.language as tl
from tilewright import cli

KERNELS = str(HERE / "small_kernels.py")
GEMM = "*fp32, *fp16, *fp16, i32, i32:8, i32:8, fp32"
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


@pytest.fixture
def command(capsys, monkeypatch):
    """Gives the output, or the message of a failure that is expected."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words, status=0):
        assert cli.main([str(word) for word in words]) == status, capsys.readouterr().err
        return capsys.readouterr()[status]

    return run


def test_a_signature_gives_the_code_of_such_a_launch(command):
    ptx = command("compile", KERNELS, "scale", "*fp16, *fp16, 4096, fp32, BLOCK=1024")
    compiled = scale.warmup(tl.float16, tl.float16, 4096, 2.0, BLOCK=1024, target="sm_90")
    assert ptx == compiled.asm["ptx"]


@pytest.mark.parametrize(
    "level, mark",
    [("source", '"tile.load"'), ("tile", "tile.load"), ("planned", "layout"), ("llvm", "define")],
)
def test_each_stage_can_be_written(command, tmp_path, level, mark):
    file = tmp_path / "code"
    command("compile", KERNELS, "increment", "*i32, i32", "--emit", level, "-o", file)
    assert mark in file.read_text()


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
def test_a_cubin_can_be_written(command, tmp_path):
    command("compile", KERNELS, "put", "*i32, 7", "--emit", "cubin", "-o", tmp_path / "cubin")
    assert (tmp_path / "cubin").read_bytes().startswith(b"\x7fELF")


def test_passes_are_timed_and_any_can_be_printed(command):
    shown = command("passes", KERNELS, "gemm", GEMM, "--print-after", "select-dots")
    before, _, after = shown.partition("select-dots\n")
    assert "ms  simplify" in before and "func.func" not in before
    assert "tile.mma" in after and "tile.ring" not in after and "ms  ptx" in after
    assert "stream-k" in command("passes", KERNELS, "gemm", GEMM, "--print-after", "k", status=1)


def test_explain_follows_the_signature_and_the_target(command):
    hopper = command("explain", KERNELS, "gemm", GEMM)
    assert "gemm for sm_90a" in hopper and "with TMA" in hopper and "wgmma" in hopper
    assert "no TMA: " in command("explain", KERNELS, "gemm", GEMM.replace(":8", ""))
    ampere = command("explain", KERNELS, "gemm", GEMM, "--target=sm_80", "--num-stages=4")
    assert "cp.async, in 4 stages" in ampere and "mma.sync" in ampere


@pytest.mark.parametrize(
    "kernel, signature, message",
    [
        ("sclae", "", "has no kernel 'sclae'; it has: scale, increment"),
        ("scale", "*fp32, *fp32", "the signature lacks n, factor"),
        ("put", "*fp32, 1, 2", "put has only 2 parameters"),
        ("put", "*fp33, 1", "expected a type such as *fp32 or a value, found '*fp33'"),
        ("put", "*fp32, i32:x", "expected a divisor or 'any'"),
        ("put", "*fp32, 'text'", "value is no constexpr"),
        ("put", "*fp32, out=1", "'out' is given twice"),
        ("increment", "i32, i32", "small_kernels.py:16"),
    ],
)
def test_mistakes(command, kernel, signature, message):
    assert message in command("explain", KERNELS, kernel, signature, status=1)


def test_the_cache_is_shown_and_cleared(command, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes").write_text("not an entry")
    command("compile", KERNELS, "put", "*i32, 7")
    assert f"directory: {tmp_path}\nentries: 2\n" in command("cache")
    assert "entries: 0\n" in command("cache", "clear") and (tmp_path / "notes").exists()


def test_info():
    def info(libraries):
        env = {**os.environ, "LD_LIBRARY_PATH": libraries}
        command = [sys.executable, "-m", "tilewright", "info"]
        return subprocess.check_output(command, env=env, text=True)

    shown = info(mock_directory())
    assert f"tilewright: {tw.__version__}" in shown and "driver: CUDA 12.8" in shown
    assert "GPU 1: Mock GPU, 4 multiprocessors, target sm_90a with PTX 8.3" in shown


needs_cuda_h = pytest.mark.skipif(not (CUDA / "include" / "cuda.h").exists(), reason="needs cuda.h")


def build_program(folder, kernel, libraries):
    """Makes `main` from the kernel's launcher, and the file here that calls it."""
    sources = [Path(__file__).with_name(f"launch_{kernel}.c"), folder / f"{kernel}.c"]
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{folder}", f"-I{CUDA}/include", f"-L{libraries}"]
    subprocess.run(["cc", *sources, *flags, "-lcuda", "-o", folder / "main"], check=True)


@needs_cuda_h
@pytest.mark.parametrize(
    "driver", ["mock", "mock without maps", pytest.param("real", marks=pytest.mark.gpu)]
)
def test_a_c_program_launches_a_gemm(command, tmp_path, driver):
    target, env = "sm_90", dict(os.environ)
    if driver == "real":
        target = "sm_{}{}".format(*torch.cuda.get_device_capability())
        libraries = CUDA / "lib64" / "stubs"
    else:
        libraries = env["LD_LIBRARY_PATH"] = mock_directory()
        env["MOCK_CUDA_REFUSES_MAPS"] = str(int(driver != "mock"))
    settings = ["--emit=c", "--disjoint", f"--target={target}", "-o", tmp_path / "gemm"]
    command("compile", KERNELS, "gemm", GEMM, *settings)
    build_program(tmp_path, "gemm", libraries)

    def multiply(a, b):
        words = [tmp_path / "main", *map(str, (len(a), b.shape[1], len(b)))]
        return subprocess.run(words, input=a.tobytes() + b.tobytes(), env=env, capture_output=True)

    a, b = np.random.default_rng(0).integers(-4, 5, (2, 136, 136)).astype(np.float16)
    done = multiply(a[:130], b[:, :72])
    assert done.returncode == 0, done.stderr
    expected = a[:130].astype(np.float32) @ b[:, :72].astype(np.float32) / 2
    np.testing.assert_array_equal(np.frombuffer(done.stdout, np.float32), expected.ravel())
    # The signature promised a multiple of 8.
    assert multiply(a, b[:, :70]).stderr == b"CUDA error 1\n"


@needs_cuda_h
def test_a_c_program_takes_clusters_that_fit(command, tmp_path):
    def cluster(largest, capturing):
        env = {"LD_LIBRARY_PATH": mock_directory(), "MOCK_CUDA_LARGEST_CLUSTER": str(largest)}
        return int(subprocess.check_output([tmp_path / "main", str(capturing)], env=env))

    words = ["compile", KERNELS, "softmax", "*fp32, *fp32, 131072", "--emit=c"]
    command(*words, "-o", tmp_path / "softmax")
    build_program(tmp_path, "softmax", mock_directory())
    for capturing in (0, 1):
        assert [cluster(largest, capturing) for largest in (16, 8, 4)] == [16, 8, 1]
    command(*words, "--cluster-limit=4", "-o", tmp_path / "softmax")
    build_program(tmp_path, "softmax", mock_directory())
    assert cluster(16, 0) == 4


def test_names_stay_text_in_c(command, tmp_path):
    file = tmp_path / 'a "*' / "??kernel.py"
    file.parent.mkdir()
    source = "import tilewright as tw\n@tw.jit\ndef größe(int, é):\n    tw.language.store(int, é)\n"
    file.write_text(source, encoding="utf-8")
    command("compile", file, "größe", "*i8, i8", "--emit=c", "-o", tmp_path / "out.c")
    written = (tmp_path / "out.c").read_text(encoding="ascii")
    assert "CUdeviceptr a0_int" in written and "??" not in written
    message = command("compile", file, "größe", "*i8, i8", "--emit=c", status=1)
    assert "starts the C functions' names" in message
