"""Which `triton` an import gives. Each test starts a process, since installing cannot be undone."""

import os
import subprocess
import sys
import textwrap

import pytest

KERNEL = """
import array
import triton
import triton.language as tl
from triton.language.extra.libdevice import rsqrt

@triton.autotune([triton.Config({"N": 4}, ir_override=None)], key=[])
@triton.jit
def kernel(p, N: tl.constexpr):
    at = p + tl.arange(0, triton.cdiv(N, 1))
    tl.store(at, rsqrt(tl.load(at)))

def run():
    data = array.array("f", [1, 4, 16, 64])
    kernel[(1,)](data)
    return data.tolist()
"""
RESULT = "[1.0, 0.5, 0.25, 0.125]"


@pytest.fixture
def python(tmp_path):
    """Runs Python beside a library with a kernel, and beside another compiler called `triton`."""
    files = {
        "library/__init__.py": "",
        "library/ops.py": KERNEL,
        "library_too.py": "import triton",
        "installed/triton/__init__.py": "__version__ = 'other'",
        "installed/triton/tools/link.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(source, *launcher, has_triton=True, status=0):
        (tmp_path / "main.py").write_text(textwrap.dedent(source))
        path = [str(tmp_path / "installed")] * has_triton + [os.environ["PYTHONPATH"]]
        done = subprocess.run(
            [sys.executable, *(launcher or ["main.py"])],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(path)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).strip()

    return run


@pytest.mark.parametrize("has_triton", [False, True])
def test_install(python, has_triton):
    source = """
        import tilewright.compat
        tilewright.compat.install()
        tilewright.compat.install()
        from library import ops
        print(ops.run())
    """
    assert python(source, has_triton=has_triton) == RESULT


def test_nothing_is_shadowed_before_install(python):
    assert python("import tilewright.compat, triton; print(triton.__version__)") == "other"


def test_ways_in_which_libraries_find_triton(python):
    python("""
        import importlib.metadata, importlib.util
        import tilewright, tilewright.compat
        tilewright.compat.install()
        assert importlib.util.find_spec("triton")
        import triton
        assert importlib.util.find_spec("triton").name == "triton"
        assert importlib.metadata.version("triton") == triton.__version__ == "3.9.0"
        assert triton.language is importlib.import_module("triton.language") is tilewright.language
        assert tilewright.language.__spec__.name == "tilewright.language"

        from triton.runtime import driver
        import triton.runtime.driver as as_module
        from triton.runtime.driver import driver as inner
        assert driver.active is as_module.active is inner.active
        assert driver.active.get_current_target().warp_size == 32
        assert driver.active.utils.get_device_properties(0)["max_shared_mem"] >= 48 * 1024
        assert triton.runtime.jit.JITFunction is triton.JITFunction

        for name in "experimental.other", "language.extra.tlx", "tools.link":
            try:
                importlib.import_module(f"triton.{name}")
            except ModuleNotFoundError:
                continue
            raise AssertionError(name)
    """)


def test_what_libraries_import_with_no_guard(python):
    python("""
        import tilewright.compat
        tilewright.compat.install()
        import triton.experimental.gluon.language
        import triton.profiler.viewer
        from triton import knobs
        from triton._C.libtriton import amd, nvidia
        from triton.backends.nvidia.compiler import get_ptxas
        from triton.compiler.errors import UnsupportedLanguageConstruct
        from triton.experimental import gluon
        from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma
        from triton.knobs import HookChain
        from triton.language.core import _aggregate
        from triton.runtime._async_compile import AsyncCompileMode
        from triton.runtime.errors import AutotunerError, InterpreterError
        from triton.runtime.interpreter import InterpretedFunction
        from triton.runtime.jit import compute_cache_key
        from triton.testing import do_bench, get_max_simd_tflops, get_max_tensorcore_tflops, nvsmi
        from triton.tools.ragged_tma import create_ragged_descriptor, load_ragged, store_ragged
        from triton.tools.tensor_descriptor import TensorDescriptor
        knobs.autotuning.print = True
        assert knobs.runtime.jit_post_compile_hook is None and knobs.language.default_fp_fusion
        # PyTorch takes this knob for a sign of another compiler.
        assert not hasattr(knobs.nvidia, "use_meta_ws")
        from triton.tools.mxfp import MXFP4Tensor, MXScaleTensor
    """)


def test_only_the_named_packages(python):
    source = """
        import tilewright.compat
        tilewright.compat.install(only=["library"])
        import library_too, triton
        from library import ops
        print(ops.run(), ops.triton.__version__, library_too.triton.__version__, triton.__version__)
    """
    assert python(source) == f"{RESULT} 3.9.0 other other"


@pytest.mark.parametrize(
    ("first", "arguments", "message"),
    [
        ("triton", "", "triton has already been imported"),
        ("library", "only=['library']", "library has already been imported"),
        ("os", "only=['liger-kernel']", "expected the name that a package is imported by"),
    ],
)
def test_mistakes(python, first, arguments, message):
    source = f"import {first}, tilewright.compat\ntilewright.compat.install({arguments})"
    assert message in python(source, status=1)


CHILD = """
    import subprocess, sys
    code = "from library import ops; print(ops.run(), end=' ')"
    subprocess.run([sys.executable, "-c", code], check=True)
    print(__name__, *sys.argv[1:])
"""


@pytest.mark.parametrize("program", [["main.py"], ["-m", "main"]], ids=" ".join)
def test_command_line_reaches_child_processes(python, program):
    output = python(CHILD, "-m", "tilewright.compat", *program, "--flag")
    assert output == f"{RESULT} __main__ --flag"


def test_install_reaches_child_processes(python):
    source = "\n    import tilewright.compat; tilewright.compat.install()" + CHILD
    assert python(source) == f"{RESULT} __main__"


def test_command_line_keeps_the_exit_status(python):
    python("raise SystemExit(7)", "-m", "tilewright.compat", "main.py", status=7)


@pytest.mark.skipif(sys.version_info < (3, 10), reason="Python does not keep its options")
@pytest.mark.parametrize(
    "start",
    [
        "-O -X utf8 -m tilewright.compat",
        "-Xutf8 -Om tilewright.compat",
        "-Xutf8 -Omtilewright.compat",
    ],
)
def test_command_line_keeps_the_interpreters_options(python, start):
    source = "import sys; print(__debug__, sys.flags.utf8_mode, *sys.argv)"
    assert python(source, *start.split(), "main.py", "-u") == "False 1 main.py -u"


def test_command_line_refuses_to_ignore_the_environment(python):
    refusal = python("import triton", "-m", "tilewright.compat", "-E", "main.py", status=1)
    assert "would hide tilewright's `triton`" in refusal


@pytest.mark.parametrize("is_imported", [False, True])
def test_a_module_can_be_made_from_its_spec(python, is_imported):
    source = f"""
        import importlib.util
        import tilewright.compat
        tilewright.compat.install()
        for name, member in ("triton.language.extra.libdevice", "pow"), ("triton", "jit"):
            if {is_imported}:
                importlib.import_module(name)
            spec = importlib.util.find_spec(name)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            print(callable(getattr(module, member)))
    """
    assert python(source).split() == ["True", "True"]
