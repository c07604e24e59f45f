"""Timing kernels, comparing their results, and reporting on both."""

from tilewright.testing.limits import Roofline, roofline
from tilewright.testing.measure import assert_close, do_bench, do_bench_cudagraph, get_dram_gbps
from tilewright.testing.report import Benchmark, Mark, perf_report

# fmt: off
__all__ = [
    "do_bench", "do_bench_cudagraph", "get_dram_gbps", "assert_close", "roofline", "Roofline",
    "Benchmark", "Mark", "perf_report",
]
# fmt: on
