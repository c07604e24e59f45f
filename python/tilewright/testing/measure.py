"""Times and compares."""

from __future__ import annotations

import time
from typing import Any, Callable, Iterable, Sequence

from tilewright import _runtime
from tilewright.runtime import devices
from tilewright.runtime.timing import Stopwatch, quantile

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": lambda times: sum(times) / len(times),
    "median": lambda times: quantile(times, 0.5),
    "all": list,
}
_ESTIMATING_CALLS = 5
_GRAPH_REPLAYS = 10
# Past this many calls the summary gains nothing, and their events would pile up.
_MAX_CALLS = 10_000


def _summary(quantiles: Sequence[float] | None, return_mode: str) -> Callable[[list[float]], Any]:
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is one of {', '.join(_SUMMARIES)}, found {return_mode!r}")
    if quantiles is None:
        return _SUMMARIES[return_mode]
    if len(quantiles) == 1:
        return lambda times: quantile(times, quantiles[0])
    return lambda times: [quantile(times, fraction) for fraction in quantiles]


def _calls_in(milliseconds: float, each: float) -> int:
    return max(1, min(_MAX_CALLS, int(milliseconds / max(each, 1e-6))))


def _clear(grad_to_none: Iterable[Any] | None) -> None:
    for tensor in grad_to_none or ():
        tensor.grad = None


def _time_on_host(fn: Callable[[], Any], budget: float, grad_to_none: Any) -> list[float]:
    times: list[float] = []
    spent = 0.0
    while not times or (spent < budget and len(times) < _MAX_CALLS):
        _clear(grad_to_none)
        start = time.perf_counter()
        fn()
        times.append((time.perf_counter() - start) * 1e3)
        spent += times[-1]
    return times


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that `fn` takes on the current GPU and stream, from a cold L2 cache.

    Calls it for about `warmup` ms, then times it for about `rep` ms. Gives the `quantiles` if there
    are any, or else the "min", "max", "mean", "median" or "all" of the times. The gradients of the
    tensors in `grad_to_none` are dropped before each call. Without a GPU, uses the host's clock.
    """
    summarize = _summary(quantiles, return_mode)
    fn()
    place, stream = devices.default_place()
    if place == devices.HOST:
        return summarize(_time_on_host(fn, rep, grad_to_none))

    with Stopwatch(_runtime.CudaDevice.get(place), stream) as watch:

        def estimate() -> None:
            for _ in range(_ESTIMATING_CALLS):
                watch.flush()
                fn()

        watch.time(estimate)
        each = watch.read()[0] / _ESTIMATING_CALLS
        for _ in range(_calls_in(warmup, each)):
            fn()
        for _ in range(_calls_in(rep, each)):
            _clear(grad_to_none)
            watch.time(fn)
        return summarize(watch.read())


def do_bench_cudagraph(
    fn: Callable[[], Any],
    rep: float = 20,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Like `do_bench`, but replays about `rep` ms of calls from one of PyTorch's CUDA graphs.

    That leaves out the host's time, and the L2 cache stays warm.
    """
    summarize = _summary(quantiles, return_mode)
    if devices.gpu_count() == 0:
        return do_bench(fn, 0, rep, grad_to_none, quantiles, return_mode)
    import torch

    def repeat(count: int) -> None:
        for _ in range(count):
            _clear(grad_to_none)
            fn()

    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    device = _runtime.CudaDevice.get(torch.cuda.current_device())
    with torch.cuda.stream(side), Stopwatch(device, side.cuda_stream) as watch:
        fn()
        watch.time(lambda: repeat(_ESTIMATING_CALLS), is_cold=False)
        count = _calls_in(rep, watch.read()[0] / _ESTIMATING_CALLS)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            repeat(count)
        for _ in range(_GRAPH_REPLAYS):
            watch.time(graph.replay, is_cold=False)
        return summarize([milliseconds / count for milliseconds in watch.read()])


def get_dram_gbps(device: int | None = None) -> float:
    """The peak bandwidth of a GPU's memory, in GB/s. Without a GPU, that of a typical one."""
    if devices.gpu_count() == 0:
        from tilewright.inspection.gpus import architecture_of

        capability = devices.target_for(devices.HOST, None).capability
        return architecture_of(capability).gigabytes_per_second
    gpu = _runtime.CudaDevice.get(max(devices.default_place()[0], 0) if device is None else device)
    transfers_per_second = 2 * gpu.memory_clock_khz * 1e3
    return transfers_per_second * gpu.memory_bus_bits / 8 / 1e9


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Asserts `abs(x - y) <= atol + rtol * abs(y)` everywhere; NaN equals NaN.

    The defaults are `atol=1e-2` and `rtol=0`. Either may be a function of `x.dtype`.
    """
    import numpy

    def to_numpy(array: Any) -> Any:
        if hasattr(array, "detach"):
            array = array.detach().cpu()
            return (array.double() if array.is_floating_point() else array).numpy()
        return (
            array.get()
            if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get")
            else numpy.asarray(array)
        )

    def resolve(tolerance: Any, default: float) -> float:
        tolerance = tolerance(getattr(x, "dtype", None)) if callable(tolerance) else tolerance
        return default if tolerance is None else tolerance

    numpy.testing.assert_allclose(
        to_numpy(x), to_numpy(y), resolve(rtol, 0), resolve(atol, 1e-2), err_msg=err_msg
    )
