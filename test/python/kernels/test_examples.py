"""Each example checks itself against PyTorch. Here they run, and meet harder inputs."""

import runpy
from pathlib import Path

import add
import attention
import experts
import gelu
import gemm
import paged_decoding
import pytest
import softmax
import torch
from subject import DEVICE

ROOT = Path(__file__).resolve().parents[3]
EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if path.stem != "common")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_runs(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert "matches PyTorch" in capsys.readouterr().out


def test_gelu_shows_wide_accesses(capsys):
    gelu.show_ptx(torch.zeros(4096, device=DEVICE))
    shown = capsys.readouterr().out
    assert "ld.global" in shown and "st.global" in shown


def test_add_of_nothing_and_of_mixed_types():
    assert add.add(*torch.zeros(2, 0, 3, device=DEVICE)).shape == (0, 3)
    x, y = torch.arange(5, device=DEVICE), torch.rand(5, device=DEVICE)
    assert torch.equal(add.add(x, y), x + y)


@pytest.mark.parametrize("dim", [0, 1, 2, 3, -1, -4])
def test_softmax_along_any_axis_of_any_view(dim):
    x = torch.randn(3, 8, 1, 5, device=DEVICE).expand(3, 8, 2, 5).transpose(0, 3)[:, 1::2]
    torch.testing.assert_close(softmax.softmax(x, dim), x.softmax(dim))


def test_softmax_of_a_long_row_that_starts_masked():
    x = 1000 * torch.randn(1, 40_000, device=DEVICE)
    x[:, :20_000] = -float("inf")
    torch.testing.assert_close(softmax.softmax(x), x.softmax(-1))


def test_softmax_gradient_in_a_patched_model():
    model = torch.nn.Sequential(torch.nn.Linear(4, 9), torch.nn.Softmax(0)).to(DEVICE)
    x, weights = torch.randn(5, 4, device=DEVICE), torch.randn(5, 9, device=DEVICE)
    expected = torch.autograd.grad(model(x), model[0].weight, weights)
    softmax.patch(model)
    torch.testing.assert_close(torch.autograd.grad(model(x), model[0].weight, weights), expected)


@pytest.mark.parametrize("head_size", [24, 80])
def test_attention_and_its_gradients_with_any_head_size(head_size):
    inputs = attention.make_inputs(1, 1, 70, head_size)
    ours = attention.attention(*inputs, True)
    theirs = attention.reference(*(x.float() for x in inputs), True)
    gradients = [torch.autograd.grad(out.sum(), inputs) for out in (ours, theirs)]
    torch.testing.assert_close(ours, theirs.half(), rtol=3e-3, atol=3e-3)
    torch.testing.assert_close(*gradients, rtol=1e-2, atol=1e-2)


def test_gemm_with_an_empty_inner_axis():
    a, b = torch.ones(3, 0, device=DEVICE).half(), torch.ones(0, 5, device=DEVICE).half()
    assert torch.equal(gemm.gemm(a, b), torch.zeros(3, 5, device=DEVICE).half())


def test_decoding_ignores_what_lies_past_a_sequence():
    q = torch.randn(2, 3, 32, device=DEVICE).half()
    keys, values = torch.randn(2, 2, 1, 16, 32, device=DEVICE).half()
    keys[0, :, 4:] = values[0, :, 4:] = float("nan")
    table, lengths = (torch.tensor(x, device=DEVICE).int() for x in ([[1, 0], [0, 0]], [20, 0]))
    found = paged_decoding.decode(q, keys, values, table, lengths)
    expected = paged_decoding.reference(q[:1], keys, values, table, lengths)
    torch.testing.assert_close(found[:1], expected.half(), rtol=3e-3, atol=3e-3)
    assert not found[1].any()


def test_one_expert_takes_every_token():
    x, weights = (torch.randint(-3, 4, size, device=DEVICE).half() for size in ((70, 9), (3, 5, 9)))
    choices = torch.ones(70, 1, device=DEVICE).long()
    assert torch.equal(experts.project(x, weights, choices)[:, 0], x @ weights[1].T)
