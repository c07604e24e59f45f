"""Undoes what the autotuner's trial runs write."""

from __future__ import annotations

from typing import Iterable

from tilewright import _runtime
from tilewright.runtime import launches


class Backup:
    """Copies of the memory that trial runs write, which is put back on leaving the `with`."""

    def __init__(
        self, trials: Iterable[launches.Launch], device: _runtime.CudaDevice, stream: int
    ) -> None:
        self._device, self._stream = device, stream
        spans: dict[range, bool] = {}
        for launch in trials:
            read = [tensor for tensor in launch.tensors if tensor.is_read]
            for tensor in launch.tensors:
                if tensor.is_written and tensor.span:
                    feeds_back = any(map(tensor.may_overlap, read))
                    spans[tensor.span] = spans.get(tensor.span, False) or feeds_back
        self._copies = [
            (span, feeds_back, _runtime.Scratch(device, len(span), stream))
            for span, feeds_back in spans.items()
        ]

    def restore_inputs(self) -> None:
        """Puts back what the kernel also reads, so that every trial does the same work."""
        for span, feeds_back, saved in self._copies:
            if feeds_back:
                self._device.copy(span.start, saved.address, len(span), self._stream)

    def __enter__(self) -> Backup:
        for span, _, saved in self._copies:
            self._device.copy(saved.address, span.start, len(span), self._stream)
        return self

    def __exit__(self, *_: object) -> None:
        for span, _feeds_back, saved in self._copies:
            self._device.copy(span.start, saved.address, len(span), self._stream)
        self._device.synchronize(self._stream)
        self._copies = []
