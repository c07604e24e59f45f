"""Hold measurements against the goals: python goals.py FILE.json ... [--only GOAL ...]"""

import argparse
import json
import statistics
import sys

# goal: (prefixes of the rows, peer, least geometric mean, least single ratio); above 1 is faster
GOALS = {
    "tutorial-memory": (("tutorial/add", "tutorial/gelu", "tutorial/softmax"), "copy", 0.98, 0.97),
    "tutorial-gemm": ("tutorial/gemm", "torch", 0.90, 0.90),
    "aligned": ("aligned/", "copy", 0.95, 0.85),
    "odd": ("odd/", "copy", 0.92, 0.80),
    "gemm": (("gemm/", "tutorial/gemm"), "torch", 1.00, 0.93),
    "attention": ("attention/", "torch", 0.95, 0.90),
    "never-behind": (("tutorial/", "aligned/", "odd/", "gemm/", "attention/"), "triton", 1, 0.97),
    "other-idioms": (("idiom/", "backward/"), "triton", 1, 0.97),
    "spellings": (("spelling/", "respelt/"), "torch", 0.92, 0.80),
    "serving": ("serving/", "triton", 1.45, 0.98),
    "serving-beside-libraries": ("serving/", "torch", 1.60, 0.80),
    "libraries": ("library/", "triton", 1.35, 0.97),
    "start": (("start/", "cached/first-kernel"), "triton", 10, 4),
    "compile": ("compile/", "triton", 4, 1.5),
    "autotune": (("autotune/", "cached/gemm-16"), "triton", 20, 10),
    "pick": ("pick/", "triton", 0.93, 0.93),
    "launch": ("launch/", "triton", 3, 2.5),
}
# Triton adds fp8 products in a narrow accumulator here, which is faster and less exact.
UNEQUAL_TO_TRITON = ("gemm/fp8-8192", "library/vllm_moe_fp8_mixtral_m2048")


def read_rates(path):
    """{row: {contestant: work per second}}, from either kind of file."""
    with open(path) as file:
        data = json.load(file)
    if all("rates" in value for value in data.values()):
        return {row: value["rates"] for row, value in data.items()}
    rows = next(iter(data.values()))
    return {row: {subject: 1 / times[row] for subject, times in data.items()} for row in rows}


def judge(goal, rates, subject):
    prefixes, peer, least_mean, least = GOALS[goal]
    rows = {row: rate for row, rate in rates.items() if row.startswith(prefixes)}
    if peer == "triton":
        rows = {row: rate for row, rate in rows.items() if row not in UNEQUAL_TO_TRITON}
    missing = [row for row, rate in rows.items() if subject not in rate or peer not in rate]
    if missing or not rows:
        return False, f"not measured {' '.join(missing)}"
    ratios = {row: rate[subject] / rate[peer] for row, rate in rows.items()}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
    text = f"{mean:.2f}x {peer} (goal {least_mean}), worst {ratios[worst]:.2f} (goal {least})"
    return mean >= least_mean and ratios[worst] >= least, f"{text} on {worst}, {len(rows)} rows"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--only", nargs="+", choices=GOALS, default=list(GOALS))
    parser.add_argument("--subject", default="tilewright")
    args = parser.parse_args()
    rates = {row: rate for path in args.files for row, rate in read_rates(path).items()}
    verdicts = {goal: judge(goal, rates, args.subject) for goal in args.only}
    for goal, (met, text) in sorted(verdicts.items(), key=lambda item: not item[1][0]):
        print(f"{'met  ' if met else 'SHORT'} {goal}: {text}")
    return not all(met for met, _ in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
