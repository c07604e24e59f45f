"""An operator's forward saves the results of long reductions, and its backward loads them."""

import pytest
import torch
from checking import check, gradients, operator, randn
from harness import DEVICE
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import tilewright as tw
import tilewright.language as tl
from tilewright.gradients.backward import Backward

ROWS, COLS, BLOCK = 3, 1300, 512


@pytest.fixture
def reductions(monkeypatch):
    """For each backward that ran, how many reductions to a maximum its kernel has."""
    counts = []

    def launch(self, grid, arguments, chosen, plain=Backward._launch_derived):
        compiled = self._derived.kernel.run(*arguments, grid=grid, warmup=True)
        counts.append(compiled.asm["source"].count("arith.maxnumf"))
        plain(self, grid, arguments, chosen)

    monkeypatch.setattr(Backward, "_launch_derived", launch)
    return counts


@tw.jit
def log_total(out, x, stride, cols, BLOCK: tl.constexpr, FORM: tl.constexpr = "plain"):
    row = tl.program_id(0) + tl.program_id(1) * tl.num_programs(0)
    if FORM == "skipping" and row == 1:
        return
    top, total, start = -float("inf"), 0.0, 0
    while start < cols:
        col = start + tl.arange(0, BLOCK)
        v = tl.load(x + row * stride + col, mask=col < cols, other=-float("inf")).to(tl.float32)
        new = tl.maximum(top, tl.max(v))
        total = total * tl.exp(top - new) + tl.sum(tl.exp(v - new))
        top, start = new, start + BLOCK
    tl.store(out + row, tl.log(total) + (top * 0.5 if FORM == "halved" else top))


def log_totals(x, form="plain", grid=None, kernel=log_total):
    out = x.new_zeros(len(x), dtype=torch.float32)
    kernel[grid or (len(x),)](out, x, x.stride(0), x.shape[1], BLOCK, form)
    return out


def reference(x):
    return x.logsumexp(1)


@pytest.mark.parametrize("grid", [(6,), (2, 3)])
def test_the_backward_passes_over_a_row_once(grid, reductions):
    function = operator(lambda x: log_totals(x, grid=grid))
    for _ in range(3):
        check(function, reference, 9 * randn(6, COLS))
    assert reductions == [0] * 3


def test_saving_changes_no_bit_of_the_result():
    function, x = operator(log_totals), randn(ROWS, COLS, dtype=torch.bfloat16)
    assert torch.equal(gradients(function, [x])[0], function(x))


def test_a_program_may_return_before_it_saves(reductions):
    kept = torch.tensor([1, 0, 1], device=DEVICE)
    function = operator(lambda x: log_totals(x, "skipping"))
    check(function, lambda x: reference(x) * kept, randn(ROWS, COLS))
    assert reductions == [0]


def test_a_maximum_with_a_gradient_is_worked_out_again(reductions):
    function = operator(lambda x: log_totals(x, "halved"))
    check(function, lambda x: reference(x) - x.amax(1) / 2, randn(ROWS, COLS))
    assert reductions[0] > 0


def test_launches_of_one_kernel_keep_their_values_apart(reductions):
    def mixed(f, x, y):
        return f(x[:ROWS]) + 2 * f(x[ROWS:]) + 3 * f(y) + 4 * f(x[:ROWS, :-9])

    inputs = 5 * randn(2 * ROWS, COLS), randn(ROWS, COLS)
    check(operator(lambda *xs: mixed(log_totals, *xs)), lambda *xs: mixed(reference, *xs), *inputs)
    assert reductions == [0] * 4


def test_nothing_is_saved_of_a_tensor_that_the_function_makes(reductions):
    def twice(f, x):
        return f(x * 2) + f(x * 3)

    x = randn(ROWS, COLS)
    check(operator(lambda x: twice(log_totals, x)), lambda x: twice(reference, x), x)
    assert len(reductions) == 2 and all(reductions)


def test_each_call_keeps_its_own_values():
    function = operator(log_totals)
    x, y = (each.requires_grad_() for each in (randn(ROWS, COLS), 7 * randn(ROWS, COLS)))
    results = function(x), function(y)
    for leaf, result in [*zip((x, y), results)] * 2:
        (found,) = torch.autograd.grad(result.sum(), leaf, retain_graph=True)
        torch.testing.assert_close(found, leaf.softmax(1))


def test_a_traced_graph_holds_no_values_of_the_example():
    function = operator(log_totals)

    def gradient(x):
        return torch.autograd.grad(function(x).sum(), x)[0]

    graph, later = make_fx(gradient)(randn(ROWS, COLS).requires_grad_()), 9 * randn(ROWS, COLS)
    torch.testing.assert_close(graph(later), later.softmax(1))


def test_inputs_may_move_between_forward_and_backward(reductions):
    function = operator(lambda x, y: log_totals(x) - log_totals(y))

    def moving(x, y):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            return function(x, y)

    def checkpointed(x, y):
        return checkpoint(lambda x, y: function(x + 1, y + 1), x, y, use_reentrant=False)

    for each in (moving, checkpointed):
        inputs = randn(ROWS, COLS), 5 * randn(ROWS, COLS)
        check(each, lambda x, y: reference(x) - reference(y), *inputs)
    assert reductions == [0] * 4


def test_an_autotuned_kernel_saves(reductions):
    tuned = tw.autotune([tw.Config({}, num_warps=warps) for warps in (2, 4)], key=[])(log_total)
    check(operator(lambda x: log_totals(x, kernel=tuned)), reference, randn(ROWS, COLS))
    assert reductions == [0]


def test_the_rows_of_a_block_are_saved_together(reductions):
    @tw.jit
    def kernel(out, x, cols):
        rows = tl.program_id(0) * 3 + tl.arange(0, 3)
        top, total = tl.full((3,), -1e30, tl.float32), tl.zeros((3,), tl.float32)
        for start in range(0, cols, 512):
            v = tl.load(x + rows[:, None] * cols + start + tl.arange(0, 512)[None, :])
            new = tl.maximum(tl.max(v, 1), top)
            total = tl.sum(tl.exp(v - new[:, None]), 1) + tl.exp(top - new) * total
            top = new
        tl.store(out + rows, top + tl.log(total))

    def function(x):
        out = x.new_empty(6)
        kernel[(2,)](out, x, x.shape[1])
        return out

    check(operator(function), reference, 9 * randn(6, 1536))
    assert reductions == [0]


@tw.jit
def scaled_softmax(out, x, cols, fill, scale, BLOCK: tl.constexpr, FORM: tl.constexpr):
    top, total = -float("inf"), 0.0
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        v = tl.load(x + tl.program_id(0) * cols + col)
        if FORM == "scaled":
            v *= scale
        elif FORM == "divided":
            v /= tl.where(col < cols, 1 / scale, 1.0)
        else:
            v += tl.where(col < cols, fill, 0.0) * scale
        new = tl.maximum(top, tl.max(v))
        total, top = total * tl.exp(top - new) + tl.sum(tl.exp(v - new)), new
    tl.store(out + tl.program_id(0), top + tl.log(total))


@pytest.mark.parametrize("block", [64, 512])
@pytest.mark.parametrize("fill", [-1e9, -1e30])
@pytest.mark.parametrize("scale", [0.7, 1 / 0.7, 1.3])
@pytest.mark.parametrize("form", ["scaled", "divided", "biased"])
def test_a_row_of_finite_masks_cancels_its_maximum_exactly(form, scale, fill, block):
    def function(x):
        out = x.new_empty(1)
        scaled_softmax[(1,)](out, x, 1024, fill, scale, block, form)
        return out

    x = torch.full((1, 1024), fill, device=DEVICE)
    _, seed, (found,) = gradients(operator(function), [x])
    torch.testing.assert_close(
        found, (seed * (1 if form == "biased" else scale) / 1024).expand_as(x), rtol=1e-5, atol=0
    )


@pytest.mark.parametrize("wants_norms", [0, 2])
def test_a_sum_that_a_branch_repeats(wants_norms):
    @tw.jit
    def kernel(out, norms, x, wants_norms):
        at = tl.program_id(0) * 16384 + tl.arange(0, 16384)
        v = tl.load(x + at)
        tl.store(out + at, v * tl.rsqrt(tl.sum(v * v)))
        if wants_norms:
            tl.store(norms + tl.program_id(0), tl.sqrt(tl.sum(v * v)))

    def function(x):
        out = torch.empty_like(x)
        kernel[(2,)](out, x.new_zeros(2), x, wants_norms)
        return out

    check(operator(function), lambda x: x / x.norm(dim=1, keepdim=True), randn(2, 16384))


def test_a_loss_that_returns_before_it_picks():
    @tw.jit
    def kernel(out, x, y, labels, BLOCK: tl.constexpr):
        row = tl.program_id(0)
        label = tl.load(labels + row)
        if label < 0:
            return
        v, w = (tl.load(each + row * BLOCK + tl.arange(0, BLOCK)) for each in (x, y))
        picked = tl.load(x + row * BLOCK + label) + 2 * tl.load(y + row * BLOCK + label)
        tl.store(out + row, tl.log(tl.sum(tl.exp(v + w))) - picked)

    def function(x, y, labels):
        out = x.new_zeros(3)
        kernel[(3,)](out, x, y, labels, BLOCK)
        return out

    def expected(x, y, labels):
        picked = (x + 2 * y).gather(1, labels.clamp(0)[:, None])[:, 0]
        return (reference(x + y) - picked) * (labels >= 0)

    labels = torch.tensor([7, -100, BLOCK - 1], device=DEVICE)
    check(operator(function), expected, randn(3, BLOCK), randn(3, BLOCK), labels)


def test_an_input_that_comes_back_in_another_layout():
    def in_memory_order(x):
        out = x.new_empty(2)
        log_total[(2,)](out, x, x.numel() // 2, x.numel() // 2, BLOCK)
        return out.logsumexp(0)

    function = operator(in_memory_order)

    def relaid(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.contiguous, torch.clone):
            return function(x)

    check(relaid, lambda x: x.logsumexp((0, 1)), 3 * randn(2, COLS).T)
