"""How a kernel's programs are laid on the GPU, and how much of a multiprocessor each takes."""

from __future__ import annotations

import re
from typing import Any, Callable, Iterator

from tilewright import _runtime
from tilewright.errors import AssemblerError
from tilewright.inspection import cures
from tilewright.inspection.gpus import WARP_SIZE, architecture_of, occupancy_limits

_FEATURES = {
    "producer": "a producer warp loads ahead",
    "persistent": "thread blocks are persistent",
    "stream_k": "stream-K fills the last wave",
    "multicast": "pairs of thread blocks share loads",
    "swapped_axes": "programs start along the grid's second axis",
}


def size_of(count: int) -> str:
    for unit, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{count / unit:.4g} {name}"
    return f"{count} bytes"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def schedule_in(planned: str) -> dict[str, int]:
    """The fields of the schedule in planned IR. A flag that is set is 1."""
    fields = re.findall(r"#tile\.schedule<([^>]*)>", planned)[0]
    return {name: int(value or 1) for name, value in re.findall(r"(\w+)(?: = (\d+))?", fields)}


def _describe_schedule(schedule: dict[str, int]) -> str:
    warps = _counted(schedule["warps"], "warp")
    if "blocks" in schedule:
        team = f"each program runs on a cluster of {schedule['blocks']} thread blocks of {warps}"
    elif "programs_per_block" in schedule:
        team = f"each {schedule['programs_per_block']} programs run as one, on {warps}"
    else:
        team = f"each program runs on {warps}"
    return "; ".join([team, *(text for name, text in _FEATURES.items() if name in schedule)])


def _describe_occupancy(
    target: _runtime.Target, plan: dict[str, Any], schedule: dict[str, int], registers: int | None
) -> str:
    gpu, warps = architecture_of(target.capability), plan["threads"] // WARP_SIZE
    limits = occupancy_limits(gpu, warps, registers, plan["shared_bytes"], target.max_shared_bytes)
    if "persistent" in schedule and schedule.get("occupancy", 1) < min(limits.values()):
        limits["the schedule"] = schedule.get("occupancy", 1)
    count = min(limits.values())
    causes = " and ".join(name for name, limit in limits.items() if limit == count)
    bound = "at most " * (registers is None and "persistent" not in schedule)
    return (
        f"{bound}{_counted(count, 'thread block')} per multiprocessor "
        f"({count * warps} of {gpu.warps} warps), limited by {causes}"
    )


def describe_resources(
    target: _runtime.Target,
    plan: dict[str, Any],
    schedule: dict[str, int],
    registers: Callable[[], tuple[int, int]] | None,
) -> Iterator[str]:
    """`registers` gives those that a thread uses, and the words that it spills."""
    yield f"schedule: {_describe_schedule(schedule)}"
    cluster = f", in clusters of {plan['cluster_size']}" if plan["cluster_size"] > 1 else ""
    yield f"thread block: {_counted(plan['threads'] // WARP_SIZE, 'warp')}{cluster}"
    yield f"shared memory: {size_of(plan['shared_bytes'])}"
    count = None
    try:
        if registers is None:
            yield "registers: unknown without a GPU or ptxas"
        else:
            count, spills = registers()
            # The assembler counts spills together with the arrays of `sin` and `printf`.
            local = f"{spills} spilled or in arrays" if spills else "0 spilled"
            yield f"registers: {count} per thread, {local}"
            yield from [f"  cure: {cures.SPILLS}"] * bool(spills)
    except AssemblerError as error:
        yield f"registers: unknown, as ptxas said: {error}"
    yield f"occupancy: {_describe_occupancy(target, plan, schedule, count)}"


def describe_grid(target: _runtime.Target, schedule: dict[str, int], programs: int) -> str:
    gpu, blocks = architecture_of(target.capability), programs * schedule.get("blocks", 1)
    text = f"grid: {_counted(programs, 'program')}"
    if blocks >= gpu.multiprocessors:
        return text
    return (
        f"{text}, for the {gpu.multiprocessors} multiprocessors of the {gpu.example}\n"
        "  cure: use smaller blocks, so that there are more programs"
    )
