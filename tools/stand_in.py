"""Lets an H100 run the code for a later GPU, by assembling it for its own.

That code has only instructions which the H100 has too, so a run checks its logic and shows roughly
its speed. As a plugin, `pytest -p stand_in` does this for all of a run.
"""

from __future__ import annotations

import re
from contextlib import contextmanager
from typing import Any, Iterator
from unittest import mock

from tilewright.runtime import devices
from tilewright.runtime.compiled import CompiledKernel


@contextmanager
def standing_in() -> Iterator[None]:
    target_for, image = devices.target_for, CompiledKernel._image

    def any_target(place: int, name: str | None) -> Any:
        target = target_for(place if place < 0 else devices.HOST, name)
        return target if target.capability >= 100 else target_for(place, name)

    def own_image(compiled: CompiledKernel) -> bytes:
        options = compiled.specialization.options
        if options.place < 0 or options.target.capability < 100:
            return image(compiled)
        device = devices.device_at(options.place)
        own = b".target sm_%d" % device.capability
        return device.assemble(re.sub(rb"\.target \w+", own, compiled._kernel.ptx, count=1))

    targets = mock.patch.object(devices, "target_for", any_target)
    with targets, mock.patch.object(CompiledKernel, "_image", own_image):
        yield


def pytest_configure(config: Any) -> None:
    patches = standing_in()
    patches.__enter__()
    config.add_cleanup(lambda: patches.__exit__(None, None, None))
