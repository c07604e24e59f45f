"""Lets an H100 run the code for a later GPU, by assembling it for its own.

The H100 has all of that code's instructions but the sums of mixed types, so a run checks its logic
and shows roughly its speed. As a plugin, `pytest -p stand_in` does this for all of a run.
"""

from __future__ import annotations

import re
from contextlib import contextmanager
from typing import Any, Iterator
from unittest import mock

from tilewright.runtime import devices
from tilewright.runtime.compiled import CompiledKernel

_MIXED_SUM = rb"(add|sub|fma)((?:\.\w+)*)\.f32\.(b?f16)\s+(%r\d+), ([^;]+), ([^,;]+);"


def _widened(match: re.Match[bytes]) -> bytes:
    opcode, modifiers, narrow, result, operands, addend = match.groups()
    named = dict(zip((b"a", b"b"), operands.split(b", ")))
    conversions = b"".join(b"cvt.f32.%s %s, %s; " % (narrow, *pair) for pair in named.items())
    total = b"%s%s.f32 %s, %s, %s;" % (opcode, modifiers, result, b", ".join(named), addend)
    return b"{ .reg .f32 a, b; %s%s }" % (conversions, total)


def retargeted(ptx: bytes, capability: int) -> bytes:
    ptx = re.sub(rb"\.target \w+", b".target sm_%d" % capability, ptx, count=1)
    return re.sub(_MIXED_SUM, _widened, ptx)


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
        return device.assemble(retargeted(compiled._kernel.ptx, device.capability))

    targets = mock.patch.object(devices, "target_for", any_target)
    with targets, mock.patch.object(CompiledKernel, "_image", own_image):
        yield


def pytest_configure(config: Any) -> None:
    patches = standing_in()
    patches.__enter__()
    config.add_cleanup(lambda: patches.__exit__(None, None, None))
