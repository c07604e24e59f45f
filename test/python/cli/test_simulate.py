"""`tilewright simulate`."""

import os
import subprocess
import sys

import pytest

from tilewright import cli

LESSON = """
import torch, triton
import triton.language as tl

@triton.jit
def double(out, x, n, BLOCK: tl.constexpr):
    at = triton.language.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)

def doubled(x):
    assert x.is_cuda and x.is_contiguous()
    out = torch.empty_like(x)
    double[(triton.cdiv(x.numel(), 128),)](out, x, x.numel(), BLOCK=128)
    torch.cuda.synchronize()
    return out
"""

HABITS = """
import pytest

DEVICE = triton.runtime.driver.active.get_active_torch_device()

@pytest.mark.parametrize("make", [
    lambda: torch.ones(300, device="cuda"),
    lambda: torch.ones(300).cuda(),
    lambda: torch.ones(300).to(DEVICE, torch.half),
    lambda: torch.ones(300, pin_memory=True).to(device="cuda:0", non_blocking=True),
    lambda: torch.zeros(1, device=0).new_ones(300),
    lambda: torch.empty(300, device=DEVICE).fill_(1),
    lambda: torch.rand(300, device="cuda", generator=torch.Generator("cuda").manual_seed(0)) ** 0,
])
def test_ways_to_the_gpu(make):
    x = make()
    assert x.device == DEVICE and x.device.type == "cuda" and doubled(x).sum().cpu() == 600

def test_transfers_copy():
    host = torch.ones(4)
    x = host.cuda()
    before = x.cpu()
    double[(1,)](x, x, 4, BLOCK=4)
    assert x.cuda() is x and (host.sum(), before.sum(), x.to("cpu").sum()) == (4, 4, 8)

@triton.jit
def add_one(table):
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)) + tl.arange(0, 4)
    tl.store(row, tl.load(row) + 1)

def test_a_table_of_pointers_reaches_the_tensors_that_still_live():
    first, second = torch.ones(4, device="cuda"), torch.zeros(2, 4, device="cuda")
    table = torch.tensor([first.data_ptr(), second.detach()[1].data_ptr()], device="cuda")
    add_one[(2,)](table)
    assert first.tolist() == [2] * 4 and second.tolist() == [[0] * 4, [1] * 4]
    del first
    with pytest.raises(Exception, match="out-of-bounds load"):
        add_one[(1,)](table)

def test_default_device():
    with torch.device("cuda"):
        assert doubled(torch.ones(3)).tolist() == [2, 2, 2]

def test_questions():
    assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)
    assert torch.cuda.get_device_properties(0).multi_processor_count > 0
    assert triton.runtime.driver.active.get_current_target().backend == "cuda"

def test_what_servers_ask_at_their_start():
    gpu, (free, total) = torch.cuda.get_device_properties(0), torch.cuda.mem_get_info()
    assert 0 < free <= total == gpu.total_memory
    assert (gpu.regs_per_multiprocessor, gpu.shared_memory_per_multiprocessor) == (65536, 233472)
    stream = torch._C._cuda_getCurrentRawStream(torch.cuda.device(0).idx)
    assert stream == torch.cuda.current_stream().cuda_stream
    assert torch.cuda.current_stream().record_event().query()
    with torch.cuda._DeviceGuard(0):
        assert not torch.cuda.is_current_stream_capturing()

def test_the_accelerator_is_the_gpu():
    # Old releases of PyTorch have no such module.
    if accelerator := getattr(torch, "accelerator", None):
        assert accelerator.is_available() and accelerator.device_count() == 1
        accelerator.set_device_index(accelerator.current_device_index())
        assert doubled(torch.ones(3, device=accelerator.current_accelerator())).sum() == 6
        accelerator.synchronize()

def test_timing():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    with torch.cuda.device(DEVICE), torch.cuda.stream(torch.cuda.Stream()):
        start.record()
        assert triton.testing.do_bench(lambda: doubled(torch.ones(3, device="cuda")), rep=1) > 0
        end.record()
    assert start.elapsed_time(end) > 0

class Double(torch.autograd.Function):
    forward = staticmethod(lambda _, x: doubled(x))
    backward = staticmethod(lambda _, gradient: doubled(gradient.contiguous()))

def test_training():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4, device="cuda"), torch.nn.Linear(4, 1)).cuda()
    optimizer, x = torch.optim.Adam(model.to(DEVICE).parameters()), torch.ones(3, 4, device="cuda")
    torch.compile(lambda: Double.apply(model(x)).sum())().backward()
    optimizer.step()
    torch.testing.assert_close(model[1].bias.grad, torch.tensor([6.0], device="cuda"))
"""


def simulate(folder, script, *arguments):
    (folder / "script.py").write_text(script)
    command = [sys.executable, "-m", "tilewright", "simulate", *arguments]
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=240)


def test_a_script_for_a_gpu_runs_unchanged_without_one(tmp_path):
    ending = """
import sys
for x in torch.ones(300, device="cuda"), torch.ones(300).cuda():
    print(int(doubled(x).sum().cpu()))
print(__name__, *sys.argv[1:])
sys.exit(7)
"""
    done = simulate(tmp_path, LESSON + ending, "script.py", "--help", "-m")
    assert done.stdout.split() == ["600", "600", "__main__", "--help", "-m"], done.stderr
    assert done.returncode == 7


def test_a_result_made_from_memory_that_nothing_wrote(tmp_path):
    done = simulate(tmp_path, LESSON + 'doubled(torch.empty(300, device="cuda"))', "script.py")
    assert "KernelFault" in done.stderr and "tl.load(x + at" in done.stderr
    assert done.returncode == 1 and "runpy" not in done.stderr


def test_pytest_and_the_habits_of_programs_for_a_gpu(tmp_path):
    done = simulate(tmp_path, LESSON + HABITS, "-m", "pytest", "-q", "script.py")
    assert done.returncode == 0 and "15 passed" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "usage"), (["-m"], "usage"), (["-x"], "usage"), (["missing.py"], "no file 'missing.py'")],
)
def test_a_wrong_command_line(capsys, arguments, message):
    assert cli.main(["simulate", *arguments]) == 2 and message in capsys.readouterr().err
