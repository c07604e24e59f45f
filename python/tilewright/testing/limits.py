"""How close a launch comes to the limits of the GPU's memory and arithmetic."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, Callable

from tilewright import _runtime
from tilewright.inspection.gpus import architecture_of
from tilewright.inspection.resources import size_of
from tilewright.runtime import devices, launches, simulator
from tilewright.runtime.regions import HostCopies, regions_of
from tilewright.testing.measure import do_bench, get_dram_gbps

_UNITS = {
    "fp16": "fp16",
    "fp32": "fp32",
    "fp64": "fp64",
    "special": "special functions",
    "tensor8": "tensor cores, 8 bits",
    "tensor16": "tensor cores, 16 bits",
    "tensor32": "tensor cores, tf32",
}


@dataclass(frozen=True)
class Roofline:
    """What `roofline` found. Times are in milliseconds, and it prints as a table.

    `operations` has a count for each unit of the GPU that works. `bounds` has the time that each
    of those, and "memory", would need at its peak rate. `milliseconds` is None without a GPU.
    """

    gpu: str
    bytes_loaded: int
    bytes_stored: int
    operations: dict[str, int]
    bounds: dict[str, float]
    milliseconds: float | None

    @property
    def limit(self) -> str:
        """The key of the longest of the `bounds`."""
        return max(self.bounds, key=self.bounds.__getitem__)

    @property
    def share(self) -> float | None:
        """The least possible time over the measured one."""
        return self.bounds[self.limit] / self.milliseconds if self.milliseconds else None

    def __str__(self) -> str:
        work = {
            "memory": f"{size_of(self.bytes_loaded)} loaded, {size_of(self.bytes_stored)} stored",
            **{unit: f"{count:,} operations" for unit, count in self.operations.items()},
        }
        rows = [
            f"{_UNITS.get(name, name)}: {text}, at least {1e3 * self.bounds[name]:.3g} us"
            for name, text in work.items()
        ]
        roofline = f"the roofline of the {self.gpu}"
        if self.milliseconds is None:
            verdict = f"not timed without a GPU; {roofline} is set by"
        else:
            verdict = f"{1e3 * self.milliseconds:.1f} us: {self.share:.0%} of {roofline}, set by"
        return "\n".join([*rows, f"{verdict} {_UNITS.get(self.limit, self.limit)}"])


def roofline(fn: Callable[[], Any], warmup: float = 25, rep: float = 100) -> Roofline:
    """Compares the time of `fn` with the least that its kernels' bytes and operations allow.

    Those are counted by running the launches that `fn` makes on the simulator, on copies of their
    tensors, which takes seconds for a large launch. A byte counts once in each launch, however
    often it is read. The time is the median of `do_bench`, and includes all else that `fn` does.
    """
    # The autotuner chooses only in a real launch.
    fn()
    made = launches.record(fn)
    if not made:
        raise ValueError("roofline needs a function that launches a kernel")
    loaded, stored, operations = _count(made)

    options = made[0].specialization.options
    kind, milliseconds = architecture_of(options.target.capability), None
    name, bandwidth = kind.example, float(kind.gigabytes_per_second)
    clocks = kind.multiprocessors * kind.megahertz * 1e3
    if options.place >= 0:
        device = devices.device_at(options.place)
        kind, name = architecture_of(device.capability), device.name
        bandwidth, clocks = get_dram_gbps(options.place), device.multiprocessors * device.clock_khz
        milliseconds = do_bench(fn, warmup, rep, return_mode="median")
    bounds = {unit: n / kind.operations_per_clock(unit) / clocks for unit, n in operations.items()}
    bounds = {"memory": (loaded + stored) / bandwidth / 1e6, **bounds}
    return Roofline(name, loaded, stored, operations, bounds, milliseconds)


def _count(made: list[launches.Launch]) -> tuple[int, int, dict[str, int]]:
    """The bytes loaded and stored, and the operations. Each launch sees what those before wrote."""
    regions = [regions_of(launch, simulator.reachable_tensors(launch)) for launch in made]
    copies = HostCopies(region for each in regions for region in each)
    loaded = stored = 0
    operations: Counter[str] = Counter()
    for launch, own in zip(made, regions):
        variant = launch.specialization.as_for_gpu.variant(launch.compiled.facts)
        variant.load()
        # The products take most of the time, but a `while` may wait for one to converge.
        measures = "work" if launch.has_operation("scf.while") else "work without products"
        _, _, work = variant._kernel.simulate(
            launch.values,
            launch.grid,
            [region.for_simulator(copies.offset_of(region)) for region in own],
            dict.fromkeys(_runtime.CHECKS, "off"),
            lambda number, bits: None,
            measures,
        )
        loaded, stored = loaded + work["bytes_loaded"], stored + work["bytes_stored"]
        operations.update(work["operations"])
    return loaded, stored, dict(+operations)
