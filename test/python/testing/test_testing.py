"""`tw.testing`. test_tuning.py holds `do_bench` to the mock driver's clock."""

import time

import numpy as np
import pytest
import torch
from small_kernels import increment, over

import tilewright as tw
from tilewright.runtime import devices


@pytest.mark.parametrize("measure", ["do_bench", "do_bench_cudagraph"])
def test_without_a_gpu_the_hosts_clock_is_read(measure, monkeypatch):
    ticks = iter(np.cumsum([0, 1, 0, 4, 0, 2, 0, 9] * 5) / 1e3)
    monkeypatch.setattr(devices, "gpu_count", lambda: 0)
    monkeypatch.setattr(time, "perf_counter", lambda: next(ticks))

    def bench(**settings):
        return getattr(tw.testing, measure)(lambda: None, rep=10, **settings)

    weight = torch.ones(1)
    weight.grad = torch.ones(1)
    assert bench(grad_to_none=[weight]) == pytest.approx(4) and weight.grad is None
    assert bench(return_mode="all") == pytest.approx([1, 4, 2, 9])
    assert bench(quantiles=[0.5, 0, 1]) == pytest.approx([3, 1, 9])
    with pytest.raises(ValueError, match="return_mode is one of min"):
        bench(return_mode="fastest")


@pytest.mark.gpu
@pytest.mark.parametrize("measure", ["do_bench", "do_bench_cudagraph"])
def test_a_gpu_is_no_faster_than_its_memory(measure):
    x = torch.zeros(1 << 28, device="cuda")
    bench = getattr(tw.testing, measure)
    took = bench(lambda: increment[over(x.numel())](x, x.numel(), 2048), rep=10, return_mode="min")
    least = 2 * x.nbytes / tw.testing.get_dram_gbps() / 1e6
    assert least < took < 10 * least


def test_assert_close():
    tw.testing.assert_close(torch.tensor([1.0, torch.nan]).bfloat16(), np.array([1.005, np.nan]))
    with pytest.raises(AssertionError, match="the reason"):
        tw.testing.assert_close(np.ones(1), [1.005], atol=lambda dtype: 1e-3, err_msg="the reason")


def report(name="sums", x_vals=(1, (2, 3))):
    lines = {"line_arg": "sign", "line_vals": [1, -1], "line_names": ["plus", "minus"]}
    benchmark = tw.testing.Benchmark(
        ["m", "n"], x_vals, **lines, plot_name=name, args={"base": 10}, ylabel="ms", x_log=True
    )

    @tw.testing.perf_report(benchmark)
    def measure(m, n, sign, base, factor=1.0):
        value = factor * (base + m + sign * n)
        return (value, value - 1, value + 1) if sign > 0 else value

    return measure


def test_a_report_prints_a_table(capsys):
    report().run(print_data=True, diff_col=True, save_precision=1, factor=0.5)
    assert capsys.readouterr().out.splitlines() == [
        "sums:",
        "m  n  plus (ms)  minus (ms)  Diff",
        "1  1        6.0         5.0  -1.0",
        "2  3        7.5         4.5  -3.0",
    ]
    with pytest.raises(ValueError, match=r"a value for each of \['m', 'n'\]"):
        report(x_vals=[(1, 2, 3)]).run()


def test_a_report_saves_a_table_a_plot_and_a_page_whatever_its_name(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    report("../<b> $_$").run(save_path=tmp_path / "new", save_precision=0)
    table, plot, page = sorted((tmp_path / "new").iterdir())
    assert table.read_text().split("\n")[1:3] == ["1,1,12,10", "2,3,15,9"]
    assert plot.name == ".._<b> $_$.png" and plot.read_bytes().startswith(b"\x89PNG")
    assert "<h2>../&lt;b&gt; $_$</h2>" in page.read_text()
