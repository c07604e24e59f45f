"""Runs test code in a process of its own, with a GPU that is a mock of the driver.

The mock (test/unit/Runtime/Cuda/MockDriver.cpp) runs kernels on the simulator. Modules that use
this one do not import PyTorch, which keeps their processes quick to start.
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
    """Starts a process that calls a function of a test module, and by default sees no real GPU.

    A variable whose value is None is not set.
    """
    file = Path(function.__code__.co_filename)
    code = f"from {file.stem} import {function.__name__} as f; getattr(f, 'body', f)(*{args!r})"
    path = os.pathsep.join([str(file.parent), str(HERE), os.environ.get("PYTHONPATH", "")])
    env = {**os.environ, "PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", **env}
    return subprocess.Popen(
        [sys.executable, "-c", code],
        env={name: value for name, value in env.items() if value is not None},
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
    library.mockCreateContext.restype = ctypes.c_void_p
    library.cuInit(0)
    return library


class Mock:
    """The mock driver's counters and switches, as attributes."""

    def __getattr__(self, name):
        return driver().mockValue(name.encode())[0]

    def __setattr__(self, name, value):
        driver().mockValue(name.encode())[0] = value


mock = Mock()


def current_context():
    handle = ctypes.c_void_p()
    driver().cuCtxGetCurrent(ctypes.byref(handle))
    return handle.value


class Context:
    """A context of the mock, which `with` makes current."""

    def __init__(self, handle):
        self.handle = handle

    @classmethod
    def primary(cls, device=0):
        handle = ctypes.c_void_p()
        driver().cuDevicePrimaryCtxRetain(ctypes.byref(handle), device)
        return cls(handle.value)

    @classmethod
    def own(cls, device=0):
        return cls(driver().mockCreateContext(device, 0, 16))

    @classmethod
    def green(cls, multiprocessors=2, largest_cluster=16):
        return cls(driver().mockCreateContext(0, multiprocessors, largest_cluster))

    def __enter__(self):
        driver().cuCtxPushCurrent_v2(ctypes.c_void_p(self.handle))
        return self

    def __exit__(self, *_):
        assert current_context() == self.handle
        driver().cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))

    def stream(self):
        handle = ctypes.c_void_p()
        with self:
            assert driver().cuStreamCreate(ctypes.byref(handle), 1) == 0
        return handle.value

    def destroy(self):
        """Resets a primary context."""
        driver().cuCtxDestroy_v2(ctypes.c_void_p(self.handle))


def allocate(values, device=0, function="cuMemAlloc_v2", context=None):
    """A NumPy view of a copy of the values in the mock's memory."""
    values, address = np.asarray(values), ctypes.c_void_p()
    with context or Context.primary(device):
        size = ctypes.c_size_t(values.nbytes)
        assert getattr(driver(), function)(ctypes.byref(address), size) == 0
    memory = (ctypes.c_char * values.nbytes).from_address(address.value)
    view = np.frombuffer(memory, values.dtype).reshape(values.shape)
    view[...] = values
    return view


class GpuArray:
    """An array on the mock GPU, seen through the CUDA Array Interface. `host` has its values."""

    def __init__(self, values, device=0, stream=None, context=None):
        self.host = allocate(values, device, context=context)
        self.dtype = self.host.dtype
        self.__cuda_array_interface__ = {**self.host.__array_interface__, "stream": stream}

    def zero_(self):
        self.host[...] = 0
