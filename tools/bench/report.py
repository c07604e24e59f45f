"""Writes the figures of docs/performance.md and of the README, and their chart.

    python tools/bench/report.py
    python tools/bench/report.py --gpu H100 --build COMMIT speed=FILE latency=FILE ...

The figures come from tools/bench/results, which holds the last run of each benchmark. NAME=FILE
first replaces that run by a file that the benchmark's `--json` wrote. Only the text between
`<!-- report: NAME -->` and `<!-- end -->` is written, so the pages' prose is edited in place.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, Mapping, Sequence

from report_chart import chart_of

ROOT = Path(__file__).resolve().parents[2]
RESULTS = "tools/bench/results"
PAGES = ("README.md", "docs/performance.md")
CHART = "docs/performance.svg"
RUNS = ("vllm", "tutorials", "libraries", "speed", "sm_80", "sm_89", "latency", "gradients")
REGION = re.compile(r"(<!-- report: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
OURS = "tilewright"
PEERS = {"triton": "Triton", "torch": "PyTorch", "copy": "a copy", "by hand": "hand-written"}

# The rows of `speed`, by the starts of their names.
STREAMING = ("tutorial/add", "tutorial/gelu", "tutorial/softmax", "aligned/", "odd/")
GEMM = ("tutorial/gemm", "gemm/")
ATTENTION = ("attention/", "backward/")
FP8 = ("gemm/fp8", "serving/fp8-blocks")

SUMMARY: dict[str, Callable[[Iterable[float]], float]] = {
    ">Median": statistics.median,
    ">Geometric mean": statistics.geometric_mean,
    ">Worst": min,
}

Row = Dict[str, Any]


@dataclass
class Run:
    """One run of one benchmark. A row has a `unit`, and `rates` in it: more is faster."""

    gpu: str
    build: str
    triton: str
    rows: dict[str, Row]

    def only(self, *prefixes: str) -> Run:
        rows = {name: row for name, row in self.rows.items() if name.startswith(prefixes)}
        return Run(self.gpu, self.build, self.triton, rows)

    def ratios(self, peer: str) -> dict[str, float]:
        rates = {name: row["rates"] for name, row in self.rows.items()}
        return {name: x[OURS] / x[peer] for name, x in rates.items() if OURS in x and peer in x}


# Reading what the benchmarks write


def _rounded(number: float) -> float:
    return float(f"{number:.5g}")


def _reason(error: str) -> str:
    """An error's class, or else its last line. A traceback has paths that mean nothing here."""
    classes = re.findall(r"\b([A-Z][a-z]+[A-Z]\w+):", error)
    return classes[-1] if classes else error.strip().splitlines()[-1][:100]


def _row(unit: str, rates: dict[str, float], **more: Any) -> Row:
    kept = {name: _rounded(rate) for name, rate in rates.items() if name in (OURS, *PEERS)}
    return {"unit": unit, "rates": kept, **{name: value for name, value in more.items() if value}}


def rows_of(name: str, data: dict[str, Any]) -> dict[str, Row]:
    if name == "latency":
        return {
            row: _row("1/s", {subject: 1 / times[row] for subject, times in data.items()})
            for row in data[OURS]
        }
    if name == "gradients":
        return {
            row: _row(
                "1/us",
                {OURS: 1 / x["derived us"], "by hand": 1 / x["by hand us"]},
                memory=_rounded(x["memory"]),
                host_us=_rounded(x["host us"]),
            )
            for row, x in data.items()
        }
    return {
        re.sub(r"^library/(odd_)?vllm_", r"\1", row): _row(
            x.get("unit", ""),
            x["rates"],
            errors={who: _reason(error) for who, error in x.get("errors", {}).items()},
        )
        for row, x in data.items()
    }


def save(run: Run, path: Path) -> None:
    """With one line for each row, so that two runs can be compared by `diff`."""
    head = json.dumps({"gpu": run.gpu, "build": run.build, "triton": run.triton})[:-1]
    lines = (f"{json.dumps(name)}: {json.dumps(row)}" for name, row in run.rows.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(head + ', "rows": {\n' + ",\n".join(lines) + "\n}}\n")


def load(root: Path) -> dict[str, Run]:
    return {name: Run(**json.loads((root / RESULTS / f"{name}.json").read_text())) for name in RUNS}


# Tables


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A head that starts with `>` is that of a column of numbers."""
    rule = "|" + "".join("--:|" if head[0] == ">" else "---|" for head in heads)
    lines = [f"| {' | '.join(row)} |" for row in ([head.lstrip(">") for head in heads], *rows)]
    return "\n".join([lines[0], rule, *lines[1:]])


def _number(value: float) -> str:
    """Three digits, and no exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _ratio(value: float) -> str:
    return f"{value:.2f}" if value < 10 else _number(value)


def _amount(row: Row, subject: str) -> str:
    """A rate, or the time where the unit is one's reciprocal."""
    rate = row["rates"].get(subject)
    if rate is None:
        return "-"
    if row["unit"] == "1/us":
        return f"{_number(1 / rate)} µs"
    if row["unit"] == "1/s":
        return f"{_number(1e6 / rate)} µs" if rate > 1e3 else f"{_number(1e3 / rate)} ms"
    return f"{_number(rate)} {row['unit']}"


def _origin(run: Run) -> str:
    beside = f", beside Triton {run.triton}" if run.ratios("triton") else ""
    return f"Measured on an {run.gpu} with tilewright {run.build}{beside}."


def _summary(ratios: dict[str, float]) -> list[str]:
    return [_ratio(of(ratios.values())) if ratios else "-" for of in SUMMARY.values()]


def _means(parts: Mapping[str, Run], peers: Sequence[str]) -> str:
    heads = ["Workloads", "Beside", ">Rows", *SUMMARY, "Worst row"]
    lines = [
        [
            title,
            PEERS[peer],
            str(len(ratios)),
            *_summary(ratios),
            f"`{min(ratios, key=ratios.__getitem__)}`",
        ]
        for title, part in parts.items()
        for peer in peers
        if (ratios := part.ratios(peer))
    ]
    return _table(heads, lines)


def _failures(run: Run) -> list[str]:
    """No row drops out of a mean in silence."""
    names = defaultdict(list)
    for name, row in run.rows.items():
        unreached = {} if row["rates"] else {OURS: "not reached"}
        for who, reason in row.get("errors", unreached).items():
            names[f"{PEERS.get(who, who)}, {reason}"].append(f"`{name}`")
    lines = [
        textwrap.fill(
            f"- {cause}: {', '.join(rows)}", 100, subsequent_indent="  ", break_on_hyphens=False
        )
        for cause, rows in names.items()
    ]
    return (
        ["A row that lacks a time is left out of its mean. These had errors:", "\n".join(lines)]
        if lines
        else []
    )


def _details(run: Run, peers: Sequence[str], columns: Mapping[str, Callable[[Row], str]]) -> str:
    ratios = [run.ratios(peer) for peer in peers]
    numbers = [OURS, *(f"Beside {PEERS[peer]}" for peer in peers), *columns]
    lines = [
        [
            f"`{name}`",
            _amount(row, OURS),
            *(_ratio(each[name]) if name in each else "-" for each in ratios),
            *(cell(row) for cell in columns.values()),
        ]
        for name, row in run.rows.items()
    ]
    table = _table(["Row", *(f">{head}" for head in numbers)], lines)
    return f"<details><summary>Every row</summary>\n\n{table}\n\n</details>"


def _section(
    run: Run,
    peers: Sequence[str],
    groups: Mapping[str, tuple[str, ...]],
    columns: Mapping[str, Callable[[Row], str]] | None = None,
) -> str:
    """The means of each group, whose rows' names start with one of its prefixes, and all rows."""
    means = _means({title: run.only(*prefixes) for title, prefixes in groups.items()}, peers)
    shown = run.only(*(prefix for prefixes in groups.values() for prefix in prefixes))
    return "\n\n".join(
        [_origin(run), means, *_failures(shown), _details(shown, peers, columns or {})]
    )


def _headline(runs: dict[str, Run]) -> str:
    def beside_triton(title: str, run: Run) -> tuple[str, Run, str, str]:
        return title, run, "triton", f"Triton {run.triton}"

    speed, latency = runs["speed"], runs["latency"]
    lines = [
        beside_triton("vLLM's kernels, unchanged", runs["vllm"]),
        beside_triton("Triton's tutorials, unchanged", runs["tutorials"]),
        beside_triton("Our kernels for serving and training", speed.only("serving/")),
        ("Our GEMMs", speed.only(*GEMM), "torch", "cuBLAS"),
        ("Our attention, forward and backward", speed.only(*ATTENTION), "torch", "cuDNN"),
        ("Our memory-bound kernels", speed.only(*STREAMING, "layer/"), "copy", "A plain copy"),
        beside_triton("Compiling a kernel", latency.only("compile/")),
        beside_triton("Launching a kernel", latency.only("launch/")),
    ]
    return _table(
        ["Speed of", "Beside", "GPU", *SUMMARY],
        ([title, shown, run.gpu, *_summary(run.ratios(peer))] for title, run, peer, shown in lines),
    )


def regions_of(runs: dict[str, Run]) -> dict[str, str]:
    speed = runs["speed"]
    return {
        "headline": _headline(runs),
        "vllm": _section(runs["vllm"], ["triton"], {"vLLM's kernels": ("",)}),
        "tutorials": _section(runs["tutorials"], ["triton"], {"Triton's tutorials": ("",)}),
        "libraries": _section(
            runs["libraries"],
            ["triton"],
            {"Liger": ("liger/",), "flash-linear-attention": ("fla/",), "mxfp4": ("mxfp4/",)},
        ),
        "memory": _section(
            speed,
            ["copy", "triton", "torch"],
            {"One pass over memory": STREAMING, "Layers of a language model": ("layer/",)},
        ),
        "matrices": _section(
            speed,
            ["torch", "triton"],
            {
                "GEMM": GEMM,
                "Attention, forward": ("attention/",),
                "Attention, backward": ("backward/",),
                "Common idioms": ("idiom/",),
                "Other spellings": ("spelling/",),
            },
        ),
        "serving": _section(speed, ["triton", "torch"], {"Serving and training": ("serving/",)}),
        "sm_80": _section(
            runs["sm_80"],
            ["triton"],
            {"GEMM": GEMM, "Attention": ATTENTION, "Serving and training": ("serving/",)},
        ),
        "sm_89": _section(runs["sm_89"], ["triton"], {"8-bit floats": FP8}),
        "latency": _section(
            runs["latency"],
            ["triton"],
            {
                "Importing, and the first kernel": ("start/",),
                "Compiling": ("compile/",),
                "Autotuning": ("autotune/",),
                "With a warm disk cache": ("cached/",),
                "Launching": ("launch/",),
            },
        ),
        "gradients": _section(
            runs["gradients"],
            ["by hand"],
            {
                "Elementwise": ("gelu/", "swiglu/"),
                "Softmax": ("softmax/",),
                "Norms": ("layer-norm/", "rms-norm/"),
                "Cross-entropy": ("cross-entropy/",),
                "GEMM": ("gemm/",),
                "Attention": ("attention/",),
            },
            {
                "Memory": lambda row: _ratio(row["memory"]),
                "Host": lambda row: f"{row['host_us'] / 1e3:.1f} ms",
            },
        ),
    }


def files_of(root: Path) -> dict[Path, str]:
    """What the pages and the chart should hold."""
    runs = load(root)
    regions, vllm = regions_of(runs), runs["vllm"]

    def filled(region: re.Match[str]) -> str:
        return f"{region[1]}\n{regions[region[2]]}\n\n{region[3]}"

    title = f"vLLM's kernels on an {vllm.gpu}: speed beside Triton {vllm.triton}"
    pages = {root / page: REGION.sub(filled, (root / page).read_text("utf-8")) for page in PAGES}
    return {**pages, root / CHART: chart_of(title, vllm.ratios("triton"))}


def main(arguments: Sequence[str] | None = None, root: Path = ROOT) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="*", metavar="NAME=FILE", help=", ".join(RUNS))
    parser.add_argument("--gpu", help="that measured the files, such as H100")
    parser.add_argument("--build", help="of tilewright, such as 0.2.0 or a commit")
    parser.add_argument("--triton", default="3.9", help="its release")
    args = parser.parse_args(arguments)
    if args.files and not (args.gpu and args.build):
        parser.error("new files need --gpu and --build")
    runs = {}
    for name, _, file in (each.partition("=") for each in args.files):
        if name not in RUNS or not Path(file).is_file():
            parser.error(f"{name}={file} is not one of {', '.join(RUNS)}, with a file that exists")
        try:
            rows = rows_of(name, json.loads(Path(file).read_text()))
        except (KeyError, TypeError, ValueError) as error:
            parser.error(f"{file} is not a run of {name}: {error!r}")
        runs[name] = Run(args.gpu, args.build, args.triton, rows)
    for name, run in runs.items():
        save(run, root / RESULTS / f"{name}.json")
    for path, text in files_of(root).items():
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
