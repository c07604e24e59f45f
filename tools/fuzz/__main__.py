"""Compare random kernels with NumPy and with themselves. A seed always gives the same kernel."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

from fuzz.campaign import Campaign, describe, shrunk
from fuzz.case import Case
from fuzz.execute import PASSED, check
from fuzz.generator import THEME_NAMES, generate
from fuzz.sandbox import Sandbox


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="the first seed (0)")
    add("--count", type=int, help="stop after this many kernels")
    add("--seconds", type=float, help="stop after this long (60, if there is no count)")
    add("--theme", choices=THEME_NAMES, help="only kernels of this kind")
    add("--target", help="only kernels for this GPU, such as sm_80")
    add("--gpu", action="store_true", help="run on an H100 instead of the simulator")
    add("--jobs", type=int, default=1, help="worker processes (1)")
    add("--timeout", type=float, help="seconds for one kernel (120, or 60 with --gpu)")
    add("--shrink", type=float, default=60, help="seconds to spend on cutting a failure down (60)")
    add("--output", type=Path, default=Path("build/fuzz"), help="where failures go (build/fuzz)")
    add("--show", action="store_true", help="print the first seed's kernel and stop")
    add("--replay", type=Path, nargs="+", metavar="FILE", help="run failures again")
    add("--cut", action="store_true", help="with --replay: cut the files down further, in place")
    args = parser.parse_args()
    args.timeout = args.timeout or (60 if args.gpu else 120)
    return args


def replay(args: argparse.Namespace, device: str) -> bool:
    all_passed = True
    with Sandbox(device, args.timeout) as sandbox:
        for path in args.replay:
            case = Case.from_text(path.read_text())
            outcome = sandbox.run(check, case)
            if args.cut and outcome.is_failure:
                case, outcome = shrunk(case, outcome, sandbox, args.shrink)
                path.write_text(case.to_text(describe(outcome)))
            print(f"{path}: {describe(outcome)}", flush=True)
            all_passed &= outcome.kind == PASSED
    return all_passed


def explore(args: argparse.Namespace, device: str) -> bool:
    campaign = Campaign(
        args.output,
        first_seed=args.seed,
        count=args.count,
        seconds=args.seconds or (float("inf") if args.count else 60),
        theme=args.theme,
        target=args.target,
        device=device,
        jobs=args.jobs,
        timeout=args.timeout,
        shrink_seconds=args.shrink,
    )
    try:
        campaign.run()
    finally:
        for signature, count in campaign.tally.most_common():
            print(f"{count:7} {signature}")
        print(
            "reached:",
            ", ".join(f"{name} {count}" for name, count in sorted(campaign.reached.items())),
        )
    return not campaign.failures


def main() -> int:
    args = parse_arguments()
    if args.show:
        print(generate(args.seed, args.theme, args.target)[0].to_text(f"Seed {args.seed}."))
        return 0
    with tempfile.TemporaryDirectory(prefix="tilewright-fuzz-") as cache:
        os.environ.update(TILEWRIGHT_CACHE_DIR=cache, TILEWRIGHT_VERIFY="1", OMP_NUM_THREADS="1")
        # Neither the driver's cache nor a warning that a GPU stands idle is of use here.
        os.environ["CUDA_CACHE_DISABLE" if args.gpu else "CUDA_VISIBLE_DEVICES"] = "1" * args.gpu
        passed = (replay if args.replay else explore)(args, "cuda" if args.gpu else "cpu")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
