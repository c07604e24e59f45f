"""`triton.testing`: tilewright's own, and what libraries use to estimate a GPU's peak speed."""

from __future__ import annotations

import contextlib
import gc
import subprocess
from types import SimpleNamespace
from typing import Any, Iterator, Sequence

from tilewright.compat import blas, driver
from tilewright.inspection.gpus import architecture_of
from tilewright.runtime import arrays, devices
from tilewright.testing import *  # noqa: F403
from tilewright.testing.measure import _summary

# Operations in each clock cycle of a multiprocessor, for 16-bit elements. Like Triton's, these are
# a V100's before sm_80 and an A100's from then on: PyTorch's heuristics were fitted to them.
_TENSOR_RATES, _SIMD_RATE = (1024, 2048), 256
_CLOCKS = {"clocks.max.sm", "clocks.current.sm"}


def nvsmi(attrs: Sequence[str]) -> list[int]:
    """What `nvidia-smi` says of the first GPU, for queries such as "clocks.max.sm".

    Without a GPU, the clock is that of a typical one, so that models of a kernel's speed work.
    """
    if devices.gpu_count() == 0 and set(attrs) <= _CLOCKS:
        capability = driver.active.get_current_target().arch
        return [architecture_of(capability).megahertz] * len(attrs)
    query = f"--query-gpu={','.join(attrs)}"
    command = ["nvidia-smi", "--id=0", query, "--format=csv,noheader,nounits"]
    return [int(field) for field in subprocess.check_output(command, text=True).split(",")]


def _tflops(rate: int, dtype: Any, clock_rate: float, device: int | None) -> float:
    element = arrays.to_dtype(dtype)
    if element is None or element.itemsize > 4:
        raise RuntimeError(f"the peak speed for {dtype} is not known")
    ordinal = driver.active.get_current_device() if device is None else device
    multiprocessors = driver.active.get_device_properties(ordinal)["multiprocessor_count"]
    return multiprocessors * rate * 2 / element.itemsize * clock_rate * 1e-9


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """With `clock_rate` in kHz."""
    is_ampere = driver.active.get_device_capability(device) >= (8, 0)
    return _tflops(_TENSOR_RATES[is_ampere], dtype, clock_rate, device)


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: int | None = None) -> float:
    """With `clock_rate` in kHz."""
    return _tflops(_SIMD_RATE, dtype, clock_rate, device)


def _summarize_statistics(
    times: list[float], quantiles: Sequence[float] | None, return_mode: str
) -> Any:
    """What `do_bench` makes of its times, for libraries that take their own."""
    return _summary(quantiles, return_mode)(times)


runtime = SimpleNamespace(driver=driver)
"""Copies of `do_bench` reach the driver through this."""


def cublas() -> blas.CublasLt:
    return blas.CublasLt()


@contextlib.contextmanager
def cuda_graph_without_gc(*args: Any, **kwargs: Any) -> Iterator[Any]:
    """`torch.cuda.graph`, during which no collected object can spoil the capture."""
    import torch

    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield stack.enter_context(torch.cuda.graph(*args, **kwargs))
