"""One workload of libraries.py on whichever compiler `import triton` gives, in its own process."""

from __future__ import annotations

import contextlib
import sys
import time
from multiprocessing.connection import Connection
from typing import Any, Callable, Iterator

import torch
from library_workloads import WORKLOADS, Step
from torch.profiler import ProfilerActivity, profile
from triton.runtime.jit import KernelInterface

KEPT_ELEMENTS = 20000
QUEUING_CYCLES = 20_000_000
TIMED_STEPS = 5


@contextlib.contextmanager
def timing_launches() -> Iterator[list[float]]:
    """Collects the host's seconds in each `kernel[grid](...)`, compiling and tuning included."""
    plain, seconds = KernelInterface.__getitem__, []

    def with_grid(kernel: Any, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            compiled = plain(kernel, grid)(*args, **kwargs)
            seconds.append(time.perf_counter() - start)
            return compiled

        return launch

    KernelInterface.__getitem__ = with_grid
    yield seconds
    KernelInterface.__getitem__ = plain


def first_call(step: Step) -> dict[str, Any]:
    with timing_launches() as launches:
        start = time.perf_counter()
        results = step()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    kept = [r.detach().flatten()[:: r.numel() // KEPT_ELEMENTS | 1] for r in results]
    samples = [each.float().cpu().numpy() for each in kept]
    return {"seconds": seconds, "in_launches": sum(launches), "samples": samples}


def step_times(step: Step) -> list[float]:
    """Milliseconds on the GPU. Each step is queued while it is busy, so launches are free."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(TIMED_STEPS)]
    for start, end in events:
        torch.cuda._sleep(QUEUING_CYCLES)
        start.record()
        step()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def kernel_times(step: Step) -> dict[str, float]:
    """The milliseconds that each kernel takes of a step, PyTorch's own included."""
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        step_times(step)
    totals = {each.key: each.device_time_total / 1e3 for each in profiler.key_averages()}
    return {k: ms / TIMED_STEPS for k, ms in totals.items() if ms and "spin_kernel" not in k}


def serve(name: str, parent: Connection) -> None:
    """Makes the inputs, says so, and then answers each request until it is killed."""
    torch.manual_seed(0)
    step = WORKLOADS[name]()
    torch.cuda.synchronize()
    parent.send("ready")
    measures = {each.__name__: each for each in (first_call, step_times, kernel_times)}
    while True:
        parent.send(measures[parent.recv()](step))


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
