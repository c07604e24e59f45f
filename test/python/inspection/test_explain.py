"""`explain` describes what a GPU gets, also without one."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from small_kernels import fresh, gemm, scale

import tilewright as tw
import tilewright.language as tl
from tilewright.inspection import cures
from tilewright.inspection.gpus import architecture_of, occupancy_limits

pytestmark = pytest.mark.filterwarnings("ignore:a kernel got CPU arrays")


@pytest.fixture
def explained(capsys):
    def text_of(compiled):
        compiled.explain()
        return capsys.readouterr().out

    return text_of


def test_notes_stand_beside_lines(explained):
    x = np.zeros(2048, np.float32)
    lines = explained(fresh(scale)[(2,)](x, x.copy(), 2048, 2.0, BLOCK=1024)).splitlines()
    assert lines[0] == "scale for sm_90a" and "x % 16 == 0" in lines[1]
    store = lines.index(
        "   10      tl.store(out + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)"
    )
    notes = lines[store + 1 : lines.index("", store)]
    assert notes[-1].strip() == "^ last run: 8 KiB loaded, 8 KiB stored"
    assert "16 bytes at a time" in notes[0] and "shared memory: 0 bytes" in lines
    assert lines[-2] == "grid: 2 programs, for the 132 multiprocessors of the H100"


def test_uncoalesced_accesses_are_counted_and_cured(explained):
    @tw.jit
    def kernel(x, out):
        at = tl.arange(0, 128)
        tl.store(out + at, tl.load(x + at * 64))

    text = explained(kernel[(1,)](np.zeros(8192, np.float32), np.zeros(128, np.float32)))
    assert "accesses uncoalesced" in text and "cure: let the block's last axis" in text


def test_the_simulators_checks_do_not_show(explained):
    """They keep tiny programs apart, which a GPU runs in batches."""
    x = np.zeros(4096 * 4, np.float32)
    text = explained(scale[(4096,)](x, x.copy(), x.size, 2.0, BLOCK=4))
    assert re.search(r"schedule: each \d+ programs run as one", text)


def test_a_grid_is_judged_by_a_gpus_multiprocessors():
    a, b, out = torch.zeros(3, 256, 256, dtype=torch.half)
    shown = gemm[(2, 4)](out, a, b, 256, 256, 256, 1.0)._as_for_gpu()
    assert "stream-k" not in [remark.name for remark in shown.remarks]


def test_the_schedule_and_occupancy_of_a_product(explained):
    halves = [torch.half] * 3
    text = explained(
        gemm.warmup(*halves, 4096, 4096, 4096, 1.0, 128, 256, num_warps=8, target="sm_90")
    )
    assert "runs on 8 warps; a producer warp loads ahead; thread blocks are persistent" in text
    assert re.search(
        r"occupancy: 1 thread block .*12 of 64 warps.*limited by .*shared memory", text
    )


def test_a_kernel_with_a_breakpoint_is_still_explained(explained):
    @tw.jit
    def kernel(x):
        breakpoint()

    assert "checked build" in explained(kernel.warmup(np.zeros(1), grid=(1,)))


@pytest.mark.parametrize(
    ("capability", "warps", "registers", "shared", "count", "cause"),
    [
        (90, 4, 32, 0, 16, "warps"),
        (90, 4, 33, 0, 12, "registers"),
        (90, 1, 16, 0, 32, "the hardware's maximum"),
        (90, 8, 32, 113 << 10, 2, "shared memory"),
        (90, 8, 32, (113 << 10) + 1, 1, "shared memory"),
        (86, 4, 32, 0, 12, "warps"),
        (80, 8, 168, 0, 1, "registers"),
    ],
)
def test_occupancy(capability, warps, registers, shared, count, cause):
    limits = occupancy_limits(architecture_of(capability), warps, registers, shared, 227 << 10)
    assert limits[cause] == min(limits.values()) == count


@pytest.mark.parametrize(("name", "words", "cure"), cures.CURES)
def test_each_cure_is_for_something_that_the_compiler_says(name, words, cure):
    sources = [path.read_text() for path in (Path(__file__).parents[3] / "lib").rglob("*.cpp")]
    assert any(f'"{name}")' in text for text in sources) and any(words in text for text in sources)
    assert cures.cure_for(name, words) == cure
