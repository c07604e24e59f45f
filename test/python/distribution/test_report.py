"""The published figures are those of the stored results, and a new run replaces them."""

import json
import shutil
from xml.etree import ElementTree

import pytest
import report

LIBRARY_RUN = {
    "library/vllm_quick": {"unit": "1/us", "rates": {"tilewright": 0.8, "triton": 0.1}},
    "library/odd_vllm_slow": {"unit": "1/us", "rates": {"tilewright": 0.01, "triton": 0.02}},
    "library/vllm_wrong": {
        "unit": "1/us",
        "rates": {"triton": 0.1},
        "errors": {"tilewright": 'File "/home/a/b.py", line 3\nArithmeticError: far off'},
    },
    "library/vllm_late": {"rates": {}},
}


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(report.ROOT / report.RESULTS, tmp_path / report.RESULTS)
    (tmp_path / "docs").mkdir()
    for page in report.PAGES:
        shutil.copy(report.ROOT / page, tmp_path / page)
    return tmp_path


def page_after(checkout, name, run):
    (checkout / "run.json").write_text(json.dumps(run))
    report.main([f"{name}={checkout}/run.json", "--gpu", "A100", "--build", "9.9"], checkout)
    return (checkout / "docs/performance.md").read_text("utf-8")


def test_the_pages_and_the_chart_are_current():
    for path, text in report.files_of(report.ROOT).items():
        assert path.read_text("utf-8") == text, "run tools/bench/report.py"


def test_every_table_is_shown_once():
    pages = "".join((report.ROOT / page).read_text("utf-8") for page in report.PAGES)
    shown = [name for _, name, _ in report.REGION.findall(pages)]
    assert sorted(shown) == sorted(report.regions_of(report.load(report.ROOT)))


def test_a_new_run_gives_its_mean_its_worst_row_and_its_failures(checkout):
    page = page_after(checkout, "vllm", LIBRARY_RUN)
    assert "Measured on an A100 with tilewright 9.9, beside Triton 3.9." in page
    assert "| Triton | 2 | 4.25 | 2.00 | 0.50 | `odd_slow` |" in page
    assert "| `odd_slow` | 100 µs | 0.50 |" in page
    assert "- tilewright, ArithmeticError: `wrong`\n- tilewright, not reached: `late`" in page
    assert "| A100 | 4.25 | 2.00 | 0.50 |" in (checkout / "README.md").read_text("utf-8")
    assert "/home" not in (checkout / report.RESULTS / "vllm.json").read_text()
    words = list(ElementTree.parse(checkout / report.CHART).getroot().itertext())
    assert "worst: 0.50x, odd_slow" in words and "geometric mean: 2.00x" in words


def test_times_become_speeds(checkout):
    latency = {"tilewright": {"launch/add": 5e-6}, "triton": {"launch/add": 2e-5}}
    assert "| `launch/add` | 5.00 µs | 4.00 |" in page_after(checkout, "latency", latency)
    gradient = {"derived us": 200, "by hand us": 100, "memory": 1.5, "host us": 2000}
    page = page_after(checkout, "gradients", {"gelu/x": gradient})
    assert "| `gelu/x` | 200 µs | 0.50 | 1.50 | 2.0 ms |" in page


def test_the_prose_and_the_other_runs_stay(checkout):
    before = (checkout / "docs/performance.md").read_text("utf-8")
    after = page_after(checkout, "vllm", LIBRARY_RUN)
    assert report.REGION.sub("", after) == report.REGION.sub("", before)
    assert after.partition("report: tutorials")[2] == before.partition("report: tutorials")[2]


@pytest.mark.parametrize("name", ["latency", "gradients", "unknown"])
def test_a_file_of_another_kind_changes_nothing(name, checkout):
    with pytest.raises(SystemExit):
        page_after(checkout, name, LIBRARY_RUN)
    assert report.load(checkout) == report.load(report.ROOT)
