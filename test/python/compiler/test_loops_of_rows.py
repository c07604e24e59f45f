"""A loop that reduces one row after another loads them through rings, and may take fewer warps."""

import kernels_layers as layers
import pytest
import torch
from harness import DEVICE
from schedules import remarks_of
from small_kernels import small_dots

import tilewright as tw
import tilewright.language as tl

pytestmark = pytest.mark.usefixtures("unchecked")
BLOCK = 1024
GUARD = -7
LARGEST = 2**31 - 1
FEWER_WARPS, RINGS = "fewer-warps", "async-copy"


def rows_of(rows, n=BLOCK):
    return torch.randint(1, 50, (rows, n), dtype=torch.int32, device=DEVICE)


def forms_of(kernel):
    return remarks_of(kernel) & {FEWER_WARPS, RINGS}


@tw.jit
def mix(v):
    """Two reductions, of which the second waits for the first."""
    return v + tl.sum(v % (tl.max(v) // 2 + 1)) % 11


def mixed(x):
    return (x + (x % (x.amax(-1, True) // 2 + 1)).sum(-1, True) % 11).int()


@tw.jit
def walk(out, x, start, stop, n, STEP: tl.constexpr, BLOCK: tl.constexpr):
    """Stores each row, and then a number that depends on their order."""
    col, digest = tl.arange(0, BLOCK), 0
    for i in range(start + tl.program_id(0), stop, STEP):
        at = ((i.to(tl.int64) - start) // STEP).to(tl.int32) * n + col
        v = mix(tl.load(x + at, col < n, other=0))
        tl.store(out + 16 + at, v, col < n)
        digest = (digest * 3 + tl.sum(tl.where(col == 0, v, 0))) % 1009
    tl.store(out, digest)


def check_walk(start, stop, step, n=BLOCK):
    """The tensors end with the last row, so an iteration too many would leave them."""
    count = len(range(start, stop, step))
    x = rows_of(max(count, 1), n)
    out = torch.full((16 + count * n,), GUARD, dtype=torch.int32, device=DEVICE)
    kernel = walk[(1,)](out, x, start, stop, n, step, BLOCK, num_warps=8)
    expected, digest = mixed(x[:count]), 0
    for first in expected[:, 0].tolist():
        digest = (digest * 3 + first) % 1009
    assert torch.equal(out[16:], expected.flatten()) and out[0] == digest
    return forms_of(kernel)


@pytest.mark.parametrize("n", [BLOCK, 1004, 777])
@pytest.mark.parametrize("count", [-2, 0, 1, 2, 3, 4, 9, 20])
def test_any_number_of_rows(count, n):
    assert check_walk(5, 5 + count, 1, n) == (set() if n % 2 else {RINGS})


@pytest.mark.parametrize(
    ("start", "stop", "step"),
    [
        (LARGEST - 5, LARGEST, 1),
        (LARGEST - 10, LARGEST, 3),
        (-LARGEST - 1, -LARGEST + 4, 2),
        (-LARGEST, LARGEST, 10**9),
        (-LARGEST, LARGEST, 2**30 + 5),
        (2**40, 2**40 + 7, 3),
        (9, -1, -2),
    ],
)
def test_bounds_near_the_ends_of_their_type(start, stop, step):
    assert RINGS in check_walk(start, stop, step)


@tw.jit
def moved(out, x, rows, stride, AHEAD: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows):
        v = mix(tl.load(x + row * BLOCK + col))
        tl.store(out + (row + AHEAD) * stride + col, v)


@pytest.mark.parametrize("ahead", [0, 1, 2])
def test_a_row_that_an_earlier_iteration_wrote(ahead):
    x = rows_of(7)
    expected = x.clone()
    for row in range(5):
        expected[row + ahead] = mixed(expected[row])
    kernel = moved[(1,)](x, x, 5, BLOCK, ahead, BLOCK, num_warps=8)
    assert torch.equal(x, expected) and not (ahead and forms_of(kernel))


@pytest.mark.parametrize("stride", [0, 5, 512])
def test_stores_that_overlap_keep_their_order(stride):
    x, out = rows_of(5), rows_of(1, 4 * stride + BLOCK)[0]
    assert RINGS in forms_of(moved[(1,)](out, x, 5, stride, 0, BLOCK, num_warps=8))
    expected = torch.empty_like(out)
    for row, values in enumerate(mixed(x)):
        expected[row * stride :][:BLOCK] = values
    assert torch.equal(out, expected)


def test_rows_and_lengths_that_are_looked_up():
    @tw.jit
    def kernel(out, x, index, lengths, rows, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        for row in range(tl.program_id(0), rows, 2):
            source = x + tl.load(index + row) * BLOCK
            v = tl.load(source + col, col < tl.load(lengths + row), other=row)
            tl.store(out + row * BLOCK + col, mix(v + 100 // (rows - row)))

    x, out, index = rows_of(7), rows_of(7), torch.randperm(7, device=DEVICE)
    lengths = torch.tensor([0, 1, 1024, 513, -4, 1023, 70], dtype=torch.int32, device=DEVICE)
    forms = forms_of(kernel[(2,)](out, x, index, lengths, 7, BLOCK, num_warps=8))
    row = torch.arange(7, device=DEVICE)[:, None]
    loaded = torch.where(torch.arange(BLOCK, device=DEVICE) < lengths[:, None], x[index], row)
    assert torch.equal(out, mixed(loaded + 100 // (7 - row))) and forms == {RINGS}


def test_each_row_names_the_next():
    @tw.jit
    def kernel(out, x, rows, BLOCK: tl.constexpr):
        col, row = tl.arange(0, BLOCK), tl.program_id(0)
        for step in range(rows):
            v = mix(tl.load(x + row * BLOCK + col))
            tl.store(out + step * BLOCK + col, v)
            row = tl.sum(v) % rows

    x, out, row = rows_of(7), rows_of(7), 0
    kernel[(1,)](out, x, 7, BLOCK, num_warps=8)
    for found in out:
        assert torch.equal(found, mixed(x[row]))
        row = found.sum() % 7


def test_rings_start_afresh_in_an_outer_loop():
    @tw.jit
    def kernel(out, x, rows, BLOCK: tl.constexpr):
        col = tl.arange(0, BLOCK)
        for last in range(rows):
            for row in range(tl.program_id(0), last, tl.num_programs(0)):
                v = mix(tl.load(x + row * BLOCK + col) + last)
                tl.store(out + (last * rows + row) * BLOCK + col, v)

    x, out = rows_of(6), torch.full((6, 6, BLOCK), GUARD, dtype=torch.int32, device=DEVICE)
    assert forms_of(kernel[(2,)](out, x, 6, BLOCK)) == {RINGS}
    for last, found in enumerate(out):
        assert torch.equal(found[:last], mixed(x[:last] + last)) and (found[last:] == GUARD).all()


@pytest.mark.parametrize("cols", [1000, 2048, 2500])
def test_a_gradient_has_the_same_bits_in_every_form(cols):
    dy, x, weight = torch.randn(3, 7, cols, device=DEVICE).bfloat16()

    def gradient(programs, skip=0):
        out, source = torch.empty_like(x), x.new_empty(skip + x.numel())[skip:].view_as(x).copy_(x)
        kernel = layers.norm_backward(out, dy, source, weight[0], programs, num_warps=8)
        return out, forms_of(kernel)

    out, forms = gradient(2)
    assert forms == {RINGS}
    crowded, forms = gradient(528)
    assert (FEWER_WARPS in forms) == (cols > 1024) and torch.equal(out, crowded)
    assert torch.equal(out, gradient(7)[0]) and torch.equal(out, gradient(3, skip=1)[0])
    source = x.double().requires_grad_()
    torch.nn.functional.layer_norm(source, (cols,), weight[0].double()).backward(dy.double())
    torch.testing.assert_close(out.double(), source.grad, rtol=0.01, atol=0.01)


@tw.jit
def three_reductions(out, x, n, REDUCE: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    a = REDUCE(tl.load(x + col, col < n, other=0))
    b = REDUCE(tl.load(x + n + col, col < n, other=0))
    c = REDUCE(tl.load(x + 2 * n + col, col < n, other=0))
    tl.store(out, a)
    tl.store(out + 1, b)
    tl.store(out + 2, c)


@tw.jit
def one_reduction(out, x, n, REDUCE: tl.constexpr, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    tl.store(out, REDUCE(tl.load(x + col, col < n, other=0)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("reduce", [tl.sum, tl.max], ids=["sum", "max"])
@pytest.mark.parametrize(("n", "size", "warps"), [(128, 128, 4), (1001, 1024, 2), (2500, 4096, 8)])
def test_reductions_in_pairs_keep_their_bits(n, size, warps, reduce, dtype):
    x = torch.randn(3, n, device=DEVICE).to(dtype)
    together, alone = x.new_empty(2, 3)
    kernel = three_reductions[(1,)](together, x, n, reduce, size, num_warps=warps)
    for i in range(3):
        one_reduction[(1,)](alone[i:], x[i], n, reduce, size, num_warps=warps)
    assert torch.equal(together, alone) and "tile.join" in kernel.asm["planned"]
    expected = x.double().sum(1) if reduce is tl.sum else x.double().amax(1)
    torch.testing.assert_close(together.double(), expected, rtol=0.01, atol=0.2)


@tw.jit
def stride_by(out, x, stop, step, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    for i in range(tl.program_id(0), stop, step):
        at = i // step * BLOCK + col
        tl.store(out + at, mix(tl.load(x + at)))


@pytest.mark.parametrize(("stop", "step"), [(15, 3), (LARGEST, 2**30 + 1), (LARGEST, 2**29 + 1)])
def test_a_step_that_is_known_only_at_run_time(stop, step):
    x = rows_of(tw.cdiv(stop, step))
    out = torch.empty_like(x)
    kernel = stride_by[(1,)](out, x, stop, step, BLOCK, num_warps=8)
    assert torch.equal(out, mixed(x)) and RINGS in forms_of(kernel)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_only_a_crowded_grid_gives_up_warps(target):
    for x in (tl.float16, torch.zeros(256, dtype=torch.float16, device=DEVICE)):
        few, many = (small_dots.warmup(x, 5, grid=(n,), target=target) for n in (2, 3000))
        assert FEWER_WARPS in remarks_of(many) - remarks_of(few)


@tw.jit
def while_rows(out, x, y, rows, n, BLOCK: tl.constexpr):
    col, row, total = tl.arange(0, BLOCK), tl.program_id(0), tl.zeros((BLOCK,), tl.int32)
    weight = tl.load(x + col, col < n)
    while row < rows:
        a, b = tl.load(x + row * n + col, col < n, 0), tl.load(y + row * n + col, col < n, 0)
        tl.store(out + (row + 1) * n + col, a * weight + mix(b), col < n)
        total += a * b
        row += tl.num_programs(0)
    tl.store(out + col, total, (col < n) & (tl.program_id(0) == 0))


def test_a_while_that_strides_by_the_grid_has_both_forms():
    x, out = rows_of(2, 2048), rows_of(3, 2048)
    kernel = while_rows[(528,)](out, x, x, 2, 2048, 2048, num_warps=8)
    assert torch.equal(out, torch.cat([x[:1] ** 2, x * x[0] + mixed(x)]))
    assert FEWER_WARPS in forms_of(kernel)
    kernel = while_rows[(1,)](out.zero_(), x, x, 2, 2048, 2048, num_warps=8)
    assert torch.equal(out[1:], x * x[0] + mixed(x)) and RINGS in forms_of(kernel)
