"""Derived backward kernels on a GPU, beside hand-written ones: their speed and their memory.

    python gradients.py [PATTERN ...] [--kernels] [--json FILE]

The derived backward is the one that autograd calls. A result that is wrong is not timed. A speed
above 1 means that the derived one is faster, and a memory above 1 that it takes more.
"""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import sys
import time
from typing import Any, Sequence

import speed
import torch
from workloads_gradients import WORKLOADS, Run, Workload

import tilewright as tw

# Sums of thousands of terms of either sign, of which some were rounded on the way.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 8e-3}
TURNS, CALLS_PER_TURN, HOST_CALLS = 6, 4, 31
# The GPU idles for these before each turn, some 8 ms, so that it never waits for the host in one.
HEAD_START_CYCLES = 15_000_000
_numbers = itertools.count()


def derived_run(workload: Workload, inputs: list[torch.Tensor]) -> tuple[Run, torch.Tensor]:
    """Also gives the seed."""

    @tw.torch.op(f"bench::forward_{next(_numbers)}")
    def forward(tensors: list[torch.Tensor]) -> torch.Tensor:
        return workload.forward(*tensors)

    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    out, varied = forward(leaves), [x for x in leaves if x.requires_grad]
    seed = torch.randn_like(out)
    return lambda: torch.autograd.grad(out, varied, seed, retain_graph=True), seed


def expected_of(workload: Workload, inputs: list[torch.Tensor], seed: torch.Tensor) -> Any:
    wide = [x.float().requires_grad_() if x.is_floating_point() else x for x in inputs]
    varied = [x for x in wide if x.requires_grad]
    return torch.autograd.grad(workload.reference(*wide), varied, seed.float())


def check(run: Run, expected: Sequence[torch.Tensor]) -> None:
    """Close as a whole, and in every element: a race spoils only a few."""
    # The allocator hands the same memory out again, so what is not written then shows.
    for gradient in run():
        gradient.fill_(float("nan"))
    del gradient
    for number, (found, right) in enumerate(zip(run(), expected, strict=True)):
        tolerance, error = TOLERANCE[found.dtype], (found.float() - right).abs()
        typical = right.square().mean(-1, keepdim=True).sqrt() + right.abs().mean()
        overall = error.norm() / right.norm()
        stray = (error > 16 * tolerance * (right.abs() + typical)).sum()
        if stray or not overall <= tolerance:
            raise ArithmeticError(
                f"gradient {number}: relative error {overall:.2g}, {stray} far off"
            )


def seconds_of(runs: Sequence[Run]) -> list[float]:
    """The medians. They take turns, so that clocks and heat are the same for all."""
    times: list[list[float]] = [[] for _ in runs]
    for _, (run, own) in itertools.product(range(TURNS), zip(runs, times)):
        torch.cuda._sleep(HEAD_START_CYCLES)
        own += speed.samples(run, CALLS_PER_TURN)
    return list(map(statistics.median, times))


def host_seconds_of(run: Run) -> float:
    times = []
    for _ in range(HOST_CALLS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    torch.cuda.synchronize()
    return statistics.median(times)


def peak_bytes_of(run: Run) -> int:
    """All that it allocates at one time, the gradients included."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    run()
    return torch.cuda.max_memory_allocated() - before


def kernels_of(run: Run) -> list[Any]:
    """The profiler's events for one call. Their times leave out any wait for the host."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
        torch.cuda.synchronize()
    return [x for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA]


def print_kernels(run: Run) -> None:
    print("   ", ", ".join(f"{x.name[:28]} {x.device_time:.0f}" for x in kernels_of(run)))


def contestants(workload: Workload) -> list[Run]:
    """The derived backward and then the hand-written ones, all checked."""
    torch.manual_seed(0)
    inputs = workload.inputs()
    derived, seed = derived_run(workload, inputs)
    runs = [derived, *workload.by_hand(seed, *inputs)]
    expected = expected_of(workload, inputs, seed)
    for run in runs:
        check(run, expected)
    return runs


def measure(workload: Workload, shows_kernels: bool) -> dict[str, float]:
    derived, *others = contestants(workload)
    seconds, *times = seconds_of([derived, *others])
    best = others[times.index(min(times))]
    if shows_kernels:
        print_kernels(derived)
    return {
        "derived us": 1e6 * seconds,
        "by hand us": 1e6 * min(times),
        "speed": min(times) / seconds,
        "derived MiB": peak_bytes_of(derived) / 2**20,
        "memory": peak_bytes_of(derived) / peak_bytes_of(best),
        "host us": 1e6 * host_seconds_of(derived),
    }


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of workload names")
    parser.add_argument("--kernels", action="store_true", help="show each kernel's microseconds")
    parser.add_argument("--compile", metavar="I/N", help="only compile, and the I-th share of N")
    parser.add_argument("--json")
    args = parser.parse_args()
    workloads = [x for x in WORKLOADS if any(pattern in x.name for pattern in args.patterns)]
    if args.compile:
        share, shares = map(int, args.compile.split("/"))
        for workload in workloads[share::shares]:
            contestants(workload)
        return False
    print(torch.cuda.get_device_name())
    results = {}
    for workload in workloads:
        try:
            results[workload.name] = result = measure(workload, args.kernels)
        except (ArithmeticError, tw.TilewrightError) as error:
            print(f"{workload.name:42}{type(error).__name__}: {str(error)[-200:]}", flush=True)
            continue
        cells = (f"{name} {value:.{2 * (value < 20)}f}" for name, value in result.items())
        print(f"{workload.name:42}", *cells, sep="  ", flush=True)
    if args.json:
        with open(args.json, "w") as file:
            json.dump(results, file)
    return len(results) < len(workloads)


if __name__ == "__main__":
    sys.exit(main())
