"""`torch.compile` with Inductor's pool of compiling processes. test_libraries.py runs this."""

import pytest
import torch
import triton
import triton.language as tl
from subject import DEVICE
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile

from tilewright.runtime.cache import LIBDEVICE

# On the CPU, Inductor would otherwise write C++. By default it has one worker for each core.
config.cpu_backend = "triton"
config.compile_threads = 2


@pytest.fixture(autouse=True)
def only_in_workers(monkeypatch):
    """Until its pool is ready, Inductor compiles in this process."""
    # Workers set a knob from this. From PyTorch 2.14 on they do so even without it.
    monkeypatch.setenv("TRITON_LIBDEVICE_PATH", LIBDEVICE)
    AsyncCompile.warm_pool()
    AsyncCompile.use_process_pool()
    AsyncCompile.wait_pool_ready()
    assert AsyncCompile.use_process_pool()
    monkeypatch.setattr(
        triton, "compile", lambda *_, **__: pytest.fail("compiled without a worker")
    )


def test_forward_and_backward():
    def loss(x):
        return (torch.nn.functional.gelu(x).softmax(1) * x.erf()).sum()

    x = torch.randn(6, 40, device=DEVICE, requires_grad=True)
    got, want = torch.compile(loss, fullgraph=True)(x), loss(x)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(torch.autograd.grad(got, x), torch.autograd.grad(want, x))


@triton.jit
def triple(out, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 3 * tl.load(x + at, at < n), at < n)


def test_users_kernel():
    def model(x):
        out = torch.empty_like(x)
        triple[(3,)](out, x, x.numel(), 16)
        return out + 1

    x = torch.randn(40, device=DEVICE)
    torch.testing.assert_close(torch.compile(model, fullgraph=True)(x), 3 * x + 1)
