"""Runs test code in a process of its own, with a GPU that is a mock of the driver.

The mock (test/unit/Runtime/MockDriver.cpp) runs kernels on the simulator. Modules that use this
one do not import PyTorch, which keeps their processes quick to start.
"""

import ctypes
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).resolve().parent


def mock_directory():
    built = sorted(HERE.parents[2].glob("build/*/unit/mock/libcuda.so.1"), key=os.path.getmtime)
    if not built:
        pytest.skip("needs the mock driver, which is built with the unit tests")
    return str(built[-1].parent)


def start(function, *args, **env):
    """Starts a process that calls a function of a test module, and sees no real GPU."""
    module = Path(function.__code__.co_filename).stem
    code = f"from {module} import {function.__name__} as f; getattr(f, 'body', f)(*{args!r})"
    path = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env={**os.environ, "PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    """The output of a process, which must succeed."""
    try:
        output, _ = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def run_on_mock(function, *args, **env):
    return finish(start(function, *args, LD_LIBRARY_PATH=mock_directory(), **env))


def on_mock_gpu(body=None, **env):
    """Decorates a test, whose body then runs in a new process with an empty cache."""
    if body is None:
        return functools.partial(on_mock_gpu, **env)

    def test(tmp_path):
        run_on_mock(body, TILEWRIGHT_CACHE_DIR=str(tmp_path), **env)

    test.body, test.__doc__ = body, body.__doc__
    return test


@functools.lru_cache(maxsize=None)
def driver():
    library = ctypes.CDLL("libcuda.so.1")
    library.mockValue.restype = ctypes.POINTER(ctypes.c_int64)
    library.cuInit(0)
    return library


class Mock:
    """The mock driver's counters and switches, as attributes."""

    def __getattr__(self, name):
        return driver().mockValue(name.encode())[0]

    def __setattr__(self, name, value):
        driver().mockValue(name.encode())[0] = value


mock = Mock()


def allocate(values, device=0, function="cuMemAlloc_v2"):
    """A NumPy view of a copy of the values in the mock's memory. Leaves no context current."""
    values, context, address = np.asarray(values), ctypes.c_void_p(), ctypes.c_void_p()
    driver().cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
    driver().cuCtxPushCurrent_v2(context)
    assert getattr(driver(), function)(ctypes.byref(address), ctypes.c_size_t(values.nbytes)) == 0
    driver().cuCtxPopCurrent_v2(ctypes.byref(context))
    memory = (ctypes.c_char * values.nbytes).from_address(address.value)
    view = np.frombuffer(memory, values.dtype).reshape(values.shape)
    view[...] = values
    return view


class GpuArray:
    """An array on the mock GPU, seen through the CUDA Array Interface. `host` has its values."""

    def __init__(self, values, device=0, stream=None):
        self.host = allocate(values, device)
        self.dtype = self.host.dtype
        self.__cuda_array_interface__ = {**self.host.__array_interface__, "stream": stream}

    def zero_(self):
        self.host[...] = 0
