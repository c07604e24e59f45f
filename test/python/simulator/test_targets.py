"""The simulator refuses what a module's target lacks, just where NVIDIA's assembler does."""

import re
import subprocess

import instruction_forms as forms
import pytest

from tilewright import _runtime
from tilewright.inspection import ptxas

REGISTERS = ".reg .b32 r; .reg .f32 f; .reg .b64 a; .reg .pred p; .reg .b16 h;"
FOUR = "{r, r, r, r}"
SUMS = "{f, f, f, f}"
STATEMENTS = [
    "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r}, [r];",
    "stmatrix.sync.aligned.m8n8.x1.shared.b16 [r], {r};",
    "cp.async.cg.shared.global [r], [a], 16;",
    "cp.async.bulk.commit_group;",
    "mbarrier.init.shared.b64 [r], 1;",
    "mbarrier.try_wait.parity.shared.b64 p, [r], r;",
    "redux.sync.add.s32 r, r, -1;",
    "elect.sync r|p, -1;",
    "griddepcontrol.wait;",
    "barrier.cluster.arrive;",
    "fence.proxy.async;",
    "wgmma.fence.sync.aligned;",
    "red.global.add.noftz.bf16 [a], h;",
    "red.global.add.v2.f32 [a], {f, f};",
    f"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {SUMS}, {{r, r}}, {{r}}, {SUMS};",
    f"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {SUMS}, {FOUR}, {{r, r}}, {SUMS};",
    f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {SUMS}, {FOUR}, {{r, r}}, {SUMS};",
    f"mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32 {SUMS}, {FOUR}, {{r, r}}, {SUMS};",
    "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {r, r}, {r}, {r}, {r, r};",
]


def entries():
    """Each is one line."""
    for statement in STATEMENTS:
        yield f".visible .entry apply() {{ {REGISTERS} {statement} }}"
    for form in (*forms.float_forms(), *forms.conversion_forms()):
        yield forms.ptx_of(form).partition(".address_size 64")[2].replace("\n", " ")


def is_refused(header, entry):
    try:
        _runtime.simulate(header + entry, "none", [1, 1, 1], 32, 0, [], [])
    except Exception as error:
        return " needs " in str(error)
    raise AssertionError("there is no such entry")


@pytest.mark.skipif(not ptxas.find(), reason="needs ptxas")
@pytest.mark.parametrize(
    ("target", "version"),
    [
        ("sm_75", 8.4),
        ("sm_80", 8.4),
        ("sm_86", 8.4),
        ("sm_89", 8.3),
        ("sm_89", 8.4),
        ("sm_90", 8.4),
    ],
)
def test_the_same_instructions_are_refused(target, version, tmp_path):
    header = f".version {version}\n.target {target}\n.address_size 64\n"
    lines = [each.replace("apply", f"apply{at}") for at, each in enumerate(entries())]
    (source := tmp_path / "all.ptx").write_text(header + "\n".join(lines))
    command = [ptxas.find(), f"-arch={target}", source, "-o", tmp_path / "all.cubin"]
    report = subprocess.run(command, capture_output=True, text=True).stderr
    expected = {lines[int(number) - 4] for number in re.findall(r"line (\d+); error", report)}
    assert expected and {each for each in lines if is_refused(header, each)} == expected
