"""Gradients of loads, stores and atomic additions, and what is refused."""

import pytest
import torch
from checking import check, gradients, launching, operator, randn
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl


@tw.jit
def strided(out, x, out_row, out_column, x_row, x_column, n):
    row, column = tl.program_id(0), tl.arange(0, 8)
    value = tl.load(x + row * x_row + column * x_column, mask=column < n)
    tl.store(out + row * out_row + column * out_column, value * value, mask=column < n)


@pytest.mark.parametrize(
    ("row", "column", "n", "how"),
    [
        (6, 1, 6, "stored directly"),
        (1, 4, 6, "stored directly"),
        (7, 1, 3, "stored directly"),
        (5, 1, 6, "summed atomically"),
        (0, 1, 6, "summed atomically"),
        (2, 3, 6, "summed atomically"),
    ],
)
def test_a_gradient_is_stored_only_where_addresses_are_distinct(row, column, n, how, capsys):
    extra, x, out = (n, 1, row, column, n), randn(24), randn(4, n)
    function = launching(strided, (4, n), (4,), extra)
    check(function, lambda x: x.as_strided((4, n), (row, column)) ** 2, x)
    tw.torch.backward(lambda: strided[(4,)](out, x, *extra), inputs=[x], outputs=[out]).explain()
    assert f"the gradient of x is {how}" in capsys.readouterr().out


def test_programs_that_store_the_same_value_share_its_gradient():
    check(launching(strided, (6,), (4,), (0, 1, 0, 1, 6)), torch.square, randn(6))


def test_only_the_last_store_counts():
    @tw.jit
    def kernel(out, x):
        at = tl.arange(0, 8)
        for i in range(3):
            tl.store(out + at, tl.load(x + at) * (i + 1), mask=at >= 2 * i)
        tl.store(out + 7, 1.0)

    factors = torch.tensor([1, 1, 2, 2, 3, 3, 3, 0], device=DEVICE)
    check(launching(kernel), lambda x: x * factors + (factors == 0), randn(8))


def test_what_a_launch_leaves_alone_keeps_its_gradient():
    def function(x, y):
        out = y.exp().clone()
        strided[(2,)](out[1:], x, 8, 1, 8, 1, 5)
        return out

    def reference(x, y):
        out = y.exp().clone()
        out[1:3, :5] = x[:2, :5] ** 2
        return out

    check(operator(function), reference, randn(4, 8), randn(4, 8))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gathered_loads_and_scattered_additions(dtype):
    @tw.jit
    def kernel(out, table, sources, targets):
        at = tl.program_id(0) * 32 + tl.arange(0, 32)
        value = tl.load(table + tl.load(sources + at), mask=at % 5 != 0, other=tl.load(table))
        tl.atomic_add(out + tl.load(targets + at), value * value)

    def reference(table, sources, targets):
        values = table[sources * (torch.arange(64, device=DEVICE) % 5 != 0)]
        return torch.zeros_like(table).index_add(0, targets, values * values)

    indices = torch.randint(16, (2, 64), device=DEVICE)
    check(launching(kernel, grid=(2,)), reference, randn(16, dtype=dtype), *indices)


def test_many_small_terms_are_summed_in_float32():
    @tw.jit
    def kernel(out, x):
        at = tl.arange(0, 64)
        tl.store(out + tl.program_id(0) * 64 + at, tl.load(x + tl.zeros_like(at)))

    function, seed = launching(kernel, (40, 64), (40,)), torch.ones(40, 64, device=DEVICE)
    assert gradients(function, [randn(1, dtype=torch.bfloat16)], seed)[2][0].item() == 2560


def test_block_pointers_and_descriptors():
    @tw.jit
    def kernel(out, x):
        source = tl.make_block_ptr(x, (10, 12), (12, 1), (0, 0), (4, 16), (1, 0))
        for row in range(0, 10, 4):
            value = tl.load(source, boundary_check=(0, 1), padding_option="zero")
            out.store([row, 0], tl.exp(value))
            source = tl.advance(source, (4, 0))

    def function(x):
        out = torch.empty_like(x)
        kernel[(1,)](tw.tools.TensorDescriptor.from_tensor(out, [4, 16]), x)
        return out

    check(operator(function), torch.exp, randn(10, 12))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:4, :6],
        lambda x: x.T[1:5, 2:],
        lambda x: x[2, :6].expand(4, 6),
        lambda x: x.flatten().unfold(0, 6, 2)[:4],
    ],
)
def test_inputs_that_are_views(view):
    def squared(x):
        out = x.new_empty(4, 6)
        strided[(4,)](out, x, 6, 1, *x.stride(), 6)
        return out

    function = operator(squared)
    check(lambda x: function(view(x)), lambda x: view(x) ** 2, randn(8, 8))


@tw.jit
def with_assembly(out, x):
    tl.store(
        out,
        tl.inline_asm_elementwise(
            "mov.b32 $0, $1;", "=r,r", [tl.load(x)], x.dtype.element_ty, True, 1
        ),
    )


@tw.jit
def with_bits(out, x):
    bits = tl.load(x).to(tl.int32, bitcast=True) & 0x7FFFFFFF
    tl.store(out, bits.to(tl.float32, bitcast=True))


@tw.jit
def with_own_output(out, x):
    tl.store(out + 1, tl.load(x))
    first = tl.load(out + 1)
    tl.store(out, first * first)


@tw.jit
def with_a_ticket(out, x):
    ticket = tl.atomic_add(out + 3, 1.0).to(tl.int32)
    tl.store(out + ticket, tl.load(x))


@tw.jit
def with_an_address(out, x):
    again = x.to(tl.int64).to(tl.pointer_type(tl.float32))
    tl.store(out, tl.load(again))


@tw.jit
def with_a_maximum(out, x):
    tl.atomic_max(out, tl.load(x))


@tw.jit
def with_gamma(out, x):
    tl.store(out, tl.extra.libdevice.lgamma(tl.load(x)))


@pytest.mark.parametrize(
    ("kernel", "line", "reason"),
    [
        (with_assembly, "inline_asm", "inline assembly has no derivative"),
        (with_bits, "0x7FFFFFFF", "a float's bits"),
        (with_own_output, "first = tl.load", "that memory is overwritten"),
        (with_a_ticket, "ticket = ", "the order in which programs ran"),
        (with_an_address, "tl.load(again)", "may be any tensor's"),
        (with_a_maximum, "atomic_max", "cannot be derived"),
        (with_gamma, "lgamma", "derivative is not known"),
    ],
)
def test_what_cannot_be_derived_is_refused_at_its_line(kernel, line, reason):
    with pytest.raises(tw.CompilationError, match=reason) as caught:
        gradients(launching(kernel), [randn(4)])
    assert line in caught.value.calls[-1].text


def test_what_is_off_the_gradients_path_is_not_refused():
    @tw.jit
    def kernel(out, x, counter):
        value = tl.load(x)
        tl.atomic_add(counter, value.to(tl.int32, bitcast=True) & 1)
        two = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [2.0], tl.float32, True, 1)
        tl.store(out, value * two)

    counter = torch.zeros(1, dtype=torch.int32, device=DEVICE)
    check(launching(kernel, extra=[counter]), lambda x: 2 * x, randn(1))


@pytest.mark.parametrize("form", ["plain", "counting down", "flag"])
def test_a_mask_is_dropped_only_in_launches_that_fill_it(form):
    @tw.jit
    def kernel(out, x, n, is_short, FORM: tl.constexpr):
        for start in range(0, 32, 16):
            col = start + tl.arange(0, 16)
            at = tl.program_id(0) * 32 + col
            inside = at < n
            if FORM == "counting down":
                inside = n - at > 0
            elif FORM == "flag":
                inside = at < tl.where(is_short, 63, 64)
            v = tl.load(x + at, mask=inside, other=1)
            tl.store(out + at, v * v)

    for n in (64, 63, 64):
        kept = torch.arange(64, device=DEVICE) < n
        function = launching(kernel, grid=(2,), extra=[n, n < 64, form])
        check(function, lambda x, kept=kept: torch.where(kept, x * x, 1), randn(64))
