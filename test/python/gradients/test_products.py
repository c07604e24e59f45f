"""Launches that make a matrix product, whose backward is two more, and those that only seem to."""

import kernels_matrix
import pytest
import torch
import torch.nn.functional as F
from checking import check_launch, gradients, operator, randn
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright.gradients import backward, products

M, N, K = 72, 88, 104
HALF = {"dtype": torch.float16}


def multiplied(plan):
    return [name for name in "ab" if f"the gradient of {name} is a matrix product" in plan]


def gemm(*tensors):
    kernels_matrix.gemm(*tensors, BM=32, BN=32, BK=32)


@tw.jit
def tiled(out, a, b, M, N, K, a_batch, b_batch, FORM: tl.constexpr):
    i, j, batch = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    if FORM == "lower triangle":
        if j > i:
            return
    m, n = i * 32 + tl.arange(0, 32), j * 32 + tl.arange(0, 32)
    rows = m % M if FORM == "wrapped" else m
    if FORM == "rows of another tile":
        rows = (i + 1) % 2 * 32 + tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, (i + 1) * 32 if FORM == "causal" else K, 32):
        k = start + tl.arange(0, 32)
        inside = (k < (K - 8 if FORM == "shorter" else K))[None, :]
        if FORM != "wrapped":
            inside &= (rows < (M - 3 if FORM == "fewer rows" else M))[:, None]
        x = tl.load(a + batch * a_batch + rows[:, None] * K + k[None, :], inside, 0)
        at = b + batch * b_batch + k[None, :] * N + n[:, None]
        y = tl.load(at, (k < K)[None, :] & (n < N)[:, None], 0)
        total += tl.dot(x, y.T)
    if FORM == "rounded":
        total = tl.floor(total)
    if FORM == "centred":
        total -= tl.sum(total, 1)[:, None]
    at = out + batch * M * N + m[:, None] * N + n[None, :]
    tl.store(at, total, (m < M)[:, None] & (n < N)[None, :])


ROW, COLUMN, STEP = (torch.arange(size, device=DEVICE) for size in (M, N, K))
TILE_OF_ROW = ROW[:, None] // 32


def centred(a, b):
    return torch.cat([x - x.sum(-1, keepdim=True) for x in (a @ b).split(32, -1)], -1)


REGULAR = {"plain": torch.matmul, "wrapped": torch.matmul}
IRREGULAR = {
    "lower triangle": lambda a, b: a @ b * (COLUMN // 32 <= TILE_OF_ROW),
    "rows of another tile": lambda a, b: a[:, (ROW // 32 + 1) % 2 * 32 + ROW % 32] @ b,
    "causal": lambda a, b: (a * (STEP // 32 <= TILE_OF_ROW)) @ b,
    "shorter": lambda a, b: (a * (STEP < K - 8)) @ b,
    "fewer rows": lambda a, b: (a * (ROW[:, None] < M - 3)) @ b,
    "centred": centred,
}


@pytest.mark.parametrize("batches", [1, 2])
@pytest.mark.parametrize("form", [*REGULAR, *IRREGULAR])
def test_tiles(form, batches):
    def launch(*tensors):
        tiled[3, 3, batches](*tensors, M, N, K, M * K, K * N, form)

    inputs = randn(batches, M, K, **HALF), randn(batches, K, N, **HALF)
    plan = check_launch(launch, {**REGULAR, **IRREGULAR}[form], *inputs)
    assert multiplied(plan) == (["a", "b"] if form in REGULAR else [])


def test_a_factor_that_all_batches_share():
    def launch(*tensors):
        tiled[3, 3, 2](*tensors, M, N, K, M * K, 0, "plain")

    plan = check_launch(launch, torch.matmul, randn(2, M, K, **HALF), randn(K, N, **HALF))
    assert "the gradient of b is summed atomically" in plan


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("has_bias", [False, True])
def test_bands_of_tiles_and_an_epilogue(dtype, has_bias):
    def reference(a, b, bias=None):
        return a @ b if bias is None else F.silu(a @ b + bias)

    inputs = randn(M, K, dtype=dtype), randn(N, K, dtype=dtype).T, randn(N, dtype=dtype)
    plan = check_launch(gemm, reference, *inputs[: 2 + has_bias], tolerance=0.01)
    assert multiplied(plan) == ["a", "b"]


def test_persistent_programs_with_descriptors():
    def launch(*tensors):
        kernels_matrix.descriptor_gemm(*tensors, BM=64, BN=32, BK=32)

    plan = check_launch(launch, torch.matmul, randn(M, K, **HALF), randn(N, K, **HALF).T)
    assert plan.count("is a matrix product") == 2


def test_a_long_sum_in_parts(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_DEPTH", 64)
    check_launch(gemm, torch.matmul, randn(300, 40, **HALF), randn(40, 24, **HALF))


def product_of(launch, dtype):
    def function(a, b):
        out = a.new_empty(len(a), b.shape[1], dtype=dtype)
        launch(out, a, b)
        return out

    return operator(function)


def test_gradients_too_small_for_float16_are_scaled():
    inputs, seed = [100 * randn(M, K, **HALF), 100 * randn(K, N, **HALF)], 1e-7 * randn(M, N)
    found = gradients(product_of(gemm, torch.float32), inputs, seed)[2]
    expected = gradients(torch.matmul, [x.double() for x in inputs], seed)[2]
    for ours, theirs in zip(found, expected):
        assert (ours - theirs).norm() < 0.003 * theirs.norm()


@pytest.mark.parametrize("rest", [0.0, 1e-9])
@pytest.mark.parametrize("spike", [1e-9, 7e-9, 2e-8, 5e-8, 1e-3])
def test_the_largest_gradient_may_lie_outside_the_samples(spike, rest, monkeypatch):
    monkeypatch.setattr(products, "_SAMPLES", 1)
    inputs = [1e4 * randn(M, K, **HALF), 1e4 * randn(K, N, **HALF)]
    seed = torch.full((M, N), rest, device=DEVICE)
    seed[-1, -1] = spike
    found = gradients(product_of(gemm, torch.float32), inputs, seed)[2]
    expected = gradients(torch.matmul, [x.double() for x in inputs], seed)[2]
    for ours, theirs in zip(found, expected):
        assert (ours - theirs).norm() < 0.005 * theirs.norm()


@pytest.mark.parametrize("spike, rest", [(3e4, 1e-4), (1e7, 1.0)])
def test_one_large_gradient_leaves_the_other_rows_their_bits(spike, rest):
    inputs = [1e-3 * randn(M, K, **HALF), 30 * randn(K, N, **HALF)]
    seed = rest * randn(M, N)
    seed[0, 0] = spike
    found = gradients(product_of(gemm, torch.float32), inputs, seed)[2][0][1:]
    expected = seed[1:].double() @ inputs[1].double().T
    assert (found - expected).norm() < 5e-4 * expected.norm()


@pytest.mark.parametrize("processors", [1, 132])
def test_only_a_zero_gradient_silences_a_nan(processors, monkeypatch):
    """With one multiprocessor, the tiles are larger than the squares that mend them."""
    monkeypatch.setattr(backward, "multiprocessors_for", lambda launch: processors)
    a, b, seed = randn(M, K, **HALF), randn(K, N, **HALF), randn(M, N, **HALF)
    seed[5] = 0
    expected = gradients(torch.matmul, [a.float(), b.float()], seed)[2][1]
    a[5], a[6, 70], expected[70] = float("nan"), float("nan"), float("nan")
    found = gradients(product_of(gemm, torch.float16), [a, b], seed)[2][1]
    torch.testing.assert_close(found.float(), expected, rtol=0.01, atol=0.02, equal_nan=True)


def test_a_factor_that_is_overwritten_is_refused():
    def launch(out, a, b):
        own = a.clone()
        gemm(out, own, b)
        own.zero_()

    with pytest.raises(tw.CompilationError, match="that memory is overwritten"):
        gradients(product_of(launch, torch.float16), [randn(M, K, **HALF), randn(K, N, **HALF)])


def test_an_epilogue_with_no_slope(monkeypatch):
    def function(a, b):
        out = a.new_empty(M, N)
        tiled[3, 3](out, a, b, M, N, K, 0, 0, "rounded")
        return out

    empty = torch.empty
    monkeypatch.setattr(torch, "empty", lambda *sizes, **rest: empty(*sizes, **rest).fill_(1))
    found = gradients(operator(function), [randn(M, K, **HALF), randn(K, N, **HALF)])[2]
    assert not any(each.any() for each in found)
