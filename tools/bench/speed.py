"""Kernel speed on a GPU: each compiler's best configuration beside PyTorch, in one run.

    python speed.py [PATTERN ...] [--workloads A,B] [--subjects tilewright,triton] [--json FILE]

A result that is wrong is not timed. Ratios above 1 mean that the first subject is faster.
"""

import argparse
import contextlib
import importlib
import importlib.util
import itertools
import json
import os
import statistics
import sys
from collections import defaultdict
from functools import lru_cache, partial
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))

TOLERANCE = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 6e-3, torch.int64: 0}
TF32_TOLERANCE = 2e-3


@lru_cache(maxsize=None)
def load(module, subject):
    """A private copy of a module of kernels, bound to one compiler."""
    os.environ["SUBJECT"] = subject
    for name in list(sys.modules):
        is_bound = name in ("subject", "common") or name.startswith("kernels_")
        if is_bound and not name.endswith(("_tilewright", "_triton")):
            del sys.modules[name]
    origin = importlib.util.find_spec(module).origin
    spec = importlib.util.spec_from_file_location(f"{module}_{subject}", origin)
    sys.modules[spec.name] = copy = importlib.util.module_from_spec(spec)
    # The examples import tilewright by name.
    aliases = {
        f"tilewright{part}": importlib.import_module(subject + part) for part in ("", ".language")
    }
    originals = {name: importlib.import_module(name) for name in aliases}
    sys.modules.update(aliases)
    try:
        spec.loader.exec_module(copy)
    finally:
        sys.modules.update(originals)
    return copy


@lru_cache(maxsize=None)
def l2_filler():
    return torch.ones(2**26, device="cuda")


def samples(run, count):
    """Seconds per call by device events. Each call starts on a cold L2 and behind queued work."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in events:
        l2_filler().sum()
        l2_filler().sum()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in events]


def race(runs):
    """Median seconds of each. They take turns, so that clocks and heat are the same for all."""
    times = defaultdict(list)
    names = list(runs)
    for turn in range(12):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name] += samples(runs[name], 4)
    return {name: statistics.median(values) for name, values in times.items()}


def check(run, workload, out, expected):
    """Close as a whole, and in every element: a race spoils only a few."""
    is_tf32 = workload.flops and out.dtype == torch.float32
    tolerance = workload.tolerance or (TF32_TOLERANCE if is_tf32 else TOLERANCE[out.dtype])
    out.fill_(float("nan") if out.is_floating_point() else -1)
    run()
    error = (out.float() - expected).abs()
    scale = expected.abs() + expected.square().mean(-1, keepdim=True).sqrt()
    scale = scale.clamp(min=workload.least_scale)
    overall, stray = error.norm() / expected.norm(), (error > 16 * tolerance * scale).sum()
    if stray or not overall <= tolerance:
        raise ArithmeticError(f"wrong result: relative error {overall:.2g}, {stray} far off")


def best_run(workload, subject, inputs, out, expected):
    module, function = workload.launcher.split(".")
    launcher = getattr(load(module, subject), function)
    runs = []
    for config in workload.configs:
        run = partial(launcher, out, *inputs, **config)
        try:
            check(run, workload, out, expected)
        except Exception as error:
            if type(error).__name__ != "OutOfResources":
                raise
        else:
            runs.append(run)
    best = min(runs, key=lambda run: statistics.median(samples(run, 7)))
    for _ in range(3):
        check(best, workload, out, expected)
    return best


def measure(workload, subjects):
    inputs = workload.inputs()
    tensors = [x for x in inputs if torch.is_tensor(x)]
    expected = workload.expected(inputs)
    library = workload.library_call(inputs)
    out = workload.empty_output(inputs)
    runs, errors = {"torch": library}, {}
    for subject in subjects:
        try:
            runs[subject] = best_run(workload, subject, inputs, out, expected)
        except Exception as error:
            errors[subject] = f"{type(error).__name__}: {str(error)[-200:]}"
    moved = workload.moved or sum(x.nbytes for x in (*tensors, out))
    if not workload.flops:
        source, target = torch.empty(2, moved // 512 * 256, dtype=torch.uint8, device="cuda")
        runs["copy"] = partial(target.copy_, source.random_())
    unit = "TFLOP/s" if workload.flops else "TB/s"
    rates = {name: (workload.flops or moved) / time / 1e12 for name, time in race(runs).items()}
    return {"unit": unit, "work": workload.flops or moved, "rates": rates, "errors": errors}


def compile_only(workload, subjects):
    """Fills the compilers' caches. Processes that each take a share can do so side by side."""
    inputs = workload.inputs()
    out = workload.empty_output(inputs)
    module, function = workload.launcher.split(".")
    for subject, config in itertools.product(subjects, workload.configs):
        # The run that measures reports what fails.
        with contextlib.suppress(Exception):
            getattr(load(module, subject), function)(out, *inputs, **config)


def report_row(name, result, columns):
    rates = result["rates"]
    cells = [f"{rates[c]:10.3g}" if c in rates else f"{'-':>10}" for c in columns]
    print(f"{name:40}{''.join(cells)}  {result['unit']}", *result["errors"].items(), flush=True)


def report_groups(results, columns):
    groups = defaultdict(list)
    for name, result in results.items():
        groups[name.split("/")[0]].append(result["rates"])
    ours = columns[0]
    for group, rows in groups.items():
        if any(ours not in row for row in rows):
            print(f"{group}: {ours} failed a workload")
            continue
        cells = []
        for peer in columns[1:]:
            if ratios := [row[ours] / row[peer] for row in rows if peer in row]:
                mean = statistics.geometric_mean(ratios)
                cells.append(f"/{peer} {mean:.2f} (worst {min(ratios):.2f})")
        print(f"{group}: {ours}", "  ".join(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of workload names")
    parser.add_argument("--subjects", default="tilewright,triton")
    parser.add_argument("--workloads", default="workloads", help="modules that list them: A,B")
    parser.add_argument("--compile", metavar="I/N", help="only compile, and the I-th share of N")
    parser.add_argument("--json")
    args = parser.parse_args()
    subjects = args.subjects.split(",")
    modules = map(importlib.import_module, args.workloads.split(","))
    workloads = [workload for module in modules for workload in module.WORKLOADS]
    chosen = [w for w in workloads if any(pattern in w.name for pattern in args.patterns)]
    if args.compile:
        share, shares = map(int, args.compile.split("/"))
        for workload in chosen[share::shares]:
            compile_only(workload, subjects)
            # The other shares need the GPU's memory.
            torch.cuda.empty_cache()
        return False
    columns = [*subjects, "torch", "copy"]
    print(f"{torch.cuda.get_device_name():40}" + "".join(f"{c:>10}" for c in columns))
    results = {}
    for workload in chosen:
        results[workload.name] = measure(workload, subjects)
        report_row(workload.name, results[workload.name], columns)
        if args.json:
            with open(args.json, "w") as file:
                json.dump({w.name: results.get(w.name, {"rates": {}}) for w in workloads}, file)
    report_groups(results, columns)
    return any(subjects[0] in result["errors"] for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
