"""Times work on a GPU, with the driver's events and no framework."""

from __future__ import annotations

from typing import Any, Callable, Sequence, Tuple

from tilewright import _runtime

# A GPU and a stream.
Place = Tuple[_runtime.CudaDevice, int]

# Writing this many times the L2 cache empties it, and keeps the GPU busy for long enough that the
# host has queued the timed work before the GPU reaches it.
_FLUSH_FACTOR = 4


def quantile(values: Sequence[float], fraction: float) -> float:
    """Interpolates between the two nearest values."""
    if not 0 <= fraction <= 1:
        raise ValueError(f"a quantile is from 0 to 1, found {fraction}")
    ordered = sorted(values)
    below, part = divmod(fraction * (len(ordered) - 1), 1)
    low = ordered[int(below)]
    return low + part * (ordered[int(below) + 1] - low) if part else low


class Stopwatch:
    """Each timed call starts on a cold L2 cache. Nothing waits for the GPU until `read`."""

    def __init__(self, device: _runtime.CudaDevice, stream: int) -> None:
        self._device, self._stream = device, stream
        self._flush_bytes = _FLUSH_FACTOR * device.l2_bytes
        self._flushed = _runtime.Scratch(device, self._flush_bytes, stream)
        self._pending: list[tuple[_runtime.Event, _runtime.Event]] = []

    def flush(self) -> None:
        if self._flushed.is_on_device:
            self._device.zero(self._flushed.address, self._flush_bytes, self._stream)

    def time(self, work: Callable[[], Any], is_cold: bool = True) -> None:
        start, end = _runtime.Event(self._device), _runtime.Event(self._device)
        if is_cold:
            self.flush()
        start.record(self._stream)
        work()
        end.record(self._stream)
        self._pending.append((start, end))

    def read(self) -> list[float]:
        """The milliseconds of each call since the last `read`."""
        pending, self._pending = self._pending, []
        return [end.milliseconds_since(start) for start, end in pending]

    def __enter__(self) -> Stopwatch:
        return self

    def __exit__(self, *_: object) -> None:
        self._device.synchronize(self._stream)
        del self._flushed
