"""Valid kernels at the edges of what is derived: arguments, pointers, loops and narrow types."""

import pytest
import torch
from checking import check, gradients, launching, operator, randn
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright.gradients import backward


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (None, 1), (None, True), (None, False), (None, -3), (None, 2**31), (None, 2**63 + 2**40),
        (None, -2**40), (None, -0.3), (tl.float64, -0.1), (tl.float16, -1.5), (tl.bfloat16, -1.5),
        (tl.int8, -5), (tl.uint8, 200), (tl.uint16, 60000), (tl.uint32, 2**32 - 1), (tl.int1, True),
    ],
)  # fmt: skip
def test_a_scalar_argument(kind, value):
    def kernel(out, x, factor):
        tl.store(out, tl.load(x) * tl.cast(factor, tl.float64))

    kernel.__annotations__ = {"factor": kind} if kind else {}
    scale = tw.jit(kernel)

    def function(x):
        scale[(1,)](out := torch.empty_like(x), x, value)
        return out * out

    x = randn(1, dtype=torch.float64)
    check(operator(function), lambda x: (x * float(value)) ** 2, x, tolerance=1e-6)


def test_tuples_and_none():
    @tw.jit
    def kernel(out, missing, sources, shape):
        at = tl.arange(0, 8)
        total = tl.load(sources[0] + at) * tl.load(sources[1][0] + at * shape[0]) * sources[1][1]
        tl.store(out + at, total + shape[1])

    def function(x, y):
        kernel[(1,)](out := torch.empty_like(x), None, (x, (y, 3.0)), (2, 1))
        return out

    check(operator(function), lambda x, y: x * y[::2] * 3 + 1, randn(8), randn(16))


def test_a_descriptor_that_is_read_and_added_to(each_target):
    @tw.jit
    def kernel(out, x):
        out.atomic_add([0, 0], tl.exp(x.load([4 * tl.program_id(0), 0])))

    def function(x):
        out, describe = x.new_zeros(4, 12), tw.tools.TensorDescriptor.from_tensor
        kernel[(2,)](describe(out, [4, 16]), describe(x[2:], [4, 16]))
        return out

    check(operator(function), lambda x: x[2:].exp().view(2, 4, 12).sum(0), randn(10, 12))


def test_a_print_and_an_assertion_stay_out_of_the_backward_kernel(capfd):
    @tw.jit
    def kernel(out, x):
        value = tl.load(x)
        while value < 100:
            tl.device_assert(value > 0, "negative")
            tl.device_print("value", value)
            value = value * value
        tl.store(out, value)

    function = launching(kernel, debug=True)
    # The first backward makes the forward's launch again.
    for launches in (2, 1):
        check(function, lambda x: x**8, torch.tensor([2.0], device=DEVICE))
        assert capfd.readouterr().out.count("value") == 3 * launches


@pytest.mark.parametrize("kind", [tl.int8, tl.uint8, tl.uint32, tl.int64, tl.uint64])
def test_a_loop_whose_bounds_have_another_type(kind):
    @tw.jit
    def kernel(out, x, n, KIND: tl.constexpr):
        value = tl.load(x)
        for i in range(tl.cast(n - 3, KIND), tl.cast(n, KIND)):
            value = tl.sin(value) * i.to(tl.float32)
        tl.store(out, value)

    check(
        launching(kernel, extra=[5, kind]), lambda x: ((x.sin() * 2).sin() * 3).sin() * 4, randn(1)
    )


@pytest.mark.parametrize("tape_bytes", [1, 2**20])
def test_pointers_that_a_loop_swaps(tape_bytes, monkeypatch):
    @tw.jit
    def kernel(out, x, n):
        at = tl.arange(0, 8)
        here, there, total = x + at, x + 8 + at, tl.zeros((8,), tl.float32)
        for _ in range(n):
            total = tl.sin(total + tl.load(here))
            here, there = there, here
        tl.store(out + at, total)

    monkeypatch.setattr(backward, "MOST_TAPE_BYTES", tape_bytes)
    function = launching(kernel, (8,), extra=[3])
    check(function, lambda x: ((x[0].sin() + x[1]).sin() + x[0]).sin(), randn(2, 8))


def test_an_output_that_a_condition_chooses():
    @tw.jit
    def kernel(first, second, x):
        at = tl.program_id(0)
        value = tl.load(x + at)
        tl.store(tl.where(at < 4, first + at, second + at - 4), value * value)

    def function(x):
        kernel[(8,)](first := x.new_empty(4), second := x.new_empty(4), x)
        return torch.cat([first, second])

    check(operator(function), torch.square, randn(8))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_a_dot_of_8_bit_floats(dtype, each_target):
    @tw.jit
    def kernel(out, a, b):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        x = tl.load(a + at).to(b.dtype.element_ty)
        tl.store(out + at, tl.dot(x, tl.load(b + at)))

    a, b = randn(32, 32, dtype=dtype).float(), randn(32, 32, dtype=dtype)
    _, seed, found = gradients(launching(kernel), [a, b], randn(32, 32).bfloat16())
    torch.testing.assert_close(found[0], seed @ b.float().T, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(found[1].float(), a.T @ seed, atol=0.02, rtol=0.13)


def test_the_scale_of_an_integer_dot():
    @tw.jit
    def kernel(out, x, scale):
        at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        whole = tl.load(x + at).to(tl.int8)
        tl.store(out + at, tl.dot(whole, whole) * tl.load(scale))

    function = launching(kernel)
    check(function, lambda x, scale: x.trunc() @ x.trunc() * scale, 3 * randn(32, 32), randn(1))


def test_masked_rows_with_infinite_gradients_spoil_no_dot_of_halves():
    @tw.jit
    def kernel(out, a, b, n):
        row, column = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
        at = row * 16 + column
        scores = tl.dot(tl.load(a + at, mask=row < n, other=0.0), tl.load(b + at))
        tl.store(out + column, tl.sum(tl.sqrt(scores), 0, keep_dims=True))

    a, b = (randn(rows, 16, dtype=torch.half).abs() for rows in (5, 16))
    check(launching(kernel, (16,), extra=[5]), lambda a, b: (a @ b).sqrt().sum(0), a, b)


def test_the_logarithm_of_a_small_sigmoid():
    @tw.jit
    def kernel(out, x):
        at = tl.arange(0, 16)
        tl.store(out + at, tl.log(tl.sigmoid(tl.load(x + at))))

    x = torch.linspace(-80, 5, 16, device=DEVICE)
    check(launching(kernel), torch.nn.functional.logsigmoid, x)


def test_dropout_with_a_seed():
    @tw.jit
    def kernel(out, x, seed):
        at = tl.arange(0, 64)
        tl.store(
            out + at, tl.where(tl.rand(seed, at) > 0.5, tl.load(x + at) * tl.randn(seed, at), 0)
        )

    function = launching(kernel, extra=[7])
    factors = function(torch.ones(64, device=DEVICE))
    check(function, lambda x: x * factors, randn(64))


def test_an_exchange_whose_result_is_unused():
    @tw.jit
    def kernel(out, x):
        at = tl.arange(0, 8)
        tl.store(out + at, tl.load(x + at))
        tl.atomic_xchg(out + at, tl.exp(tl.load(x + at)), mask=at < 3)

    check(launching(kernel), lambda x: torch.cat([x[:3].exp(), x[3:]]), randn(8))


@tw.jit
def with_bits_in_memory(out, x, scratch):
    tl.store(scratch + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)).to(tl.int32, bitcast=True))
    tl.store(out, tl.load(scratch + 1).to(tl.float32, bitcast=True) + tl.load(x))


@tw.jit
def with_another_format(out, x, scratch):
    tl.store(out, tl.load(x).to(tl.float16).to(tl.bfloat16, bitcast=True))


@tw.jit
def with_tensors_that_swap(out, x, scratch):
    source, other = x, scratch.to(x.dtype)
    for _ in range(tl.load(scratch) + 2):
        source, other = other, source
    tl.store(out, tl.load(source))


@tw.jit
def with_a_first_store(out, x, flag):
    if tl.program_id(0) == 0:
        tl.store(out, tl.load(x))
        tl.atomic_xchg(flag, 1)
    else:
        while tl.atomic_add(flag, 0) == 0:
            pass
        tl.atomic_add(out, tl.load(x + tl.program_id(0)))


@pytest.mark.parametrize(
    ("kernel", "programs", "reason"),
    [
        (with_bits_in_memory, 1, "that memory is overwritten"),
        (with_another_format, 1, "a float's bits"),
        (with_tensors_that_swap, 1, "a loop or a branch chooses the tensor"),
        (with_a_first_store, 2, "programs wait for each other"),
    ],
)
def test_what_would_be_wrong_is_refused(kernel, programs, reason):
    scratch = torch.zeros(4, dtype=torch.int32, device=DEVICE)
    with pytest.raises(tw.CompilationError, match=reason):
        gradients(launching(kernel, grid=(programs,), extra=[scratch]), [randn(4)])
