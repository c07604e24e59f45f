"""What an operator's function may do around its launches."""

import ctypes
import random

import pytest
import torch
from checking import Reversed, check, gradients, multiply, operator, randn, times
from harness import DEVICE
from torch.multiprocessing.reductions import StorageWeakRef

import tilewright as tw
import tilewright.language as tl
from tilewright.gradients import backward


def into_slices(x, y):
    out = x.new_empty(3, 8)
    times(x, y, out[0])
    times(x, x, out[2])
    out[1] = y
    return out


def into_pieces(x, y):
    out = x.new_empty(2, 8)
    first, second = out.unbind()
    times(x, y, first)
    times(y, y, second)
    return out


def over_an_earlier_launch(x, y):
    out = times(x, y)
    times(y[:3], y, out[2:5])
    return out.mul_(x)


WORKSPACE = randn(8)
with torch.inference_mode():
    TABLE = randn(8)


class Square(torch.autograd.Function):
    """Its backward needs what its launch wrote."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x, out := times(x, x))
        return out

    @staticmethod
    def backward(ctx, gradient):
        x, out = ctx.saved_tensors
        return 2 * gradient * out / x


def with_empty_slices(x, y):
    out = torch.empty_like(x)
    for part in (slice(0, 3), slice(3, 3), slice(3, 8)):
        multiply[(1,)](out[part], x[part], y[part], len(x[part]), 8)
    return out


def from_complex(x, y):
    pairs = torch.view_as_real(torch.complex(x, y))
    return times(pairs, pairs)


def into_complex(x, y):
    out = torch.empty(4, dtype=torch.complex64, device=DEVICE)
    times(x, y, torch.view_as_real(out).view(-1))
    return out.abs()


def with_a_fixed_scale(x, y):
    with torch.no_grad():
        scale = y.abs().max()
    return times(x / scale, y)


inner = operator(times)


@tw.torch.op("derived::times_into")
def times_into(out: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> None:
    times(x, y, out)


@torch.library.custom_op("derived::copy_into", mutates_args=["out"])
def copy_into(out: torch.Tensor, x: torch.Tensor) -> None:
    out.copy_(x)


def with_an_operator_that_writes(x, y):
    times_into(out := torch.empty_like(x), x, y)
    return out.sin()


FUNCTIONS = {
    "slices": (into_slices, lambda x, y: torch.stack([x * y, y, x * x])),
    "pieces": (into_pieces, lambda x, y: torch.stack([x * y, y * y])),
    "overwriting": (
        over_an_earlier_launch,
        lambda x, y: torch.cat([(x * y)[:2], y[:3] ** 2, (x * y)[5:]]) * x,
    ),
    "workspace": (lambda x, y: times(times(x, y, WORKSPACE), y), lambda x, y: x * y * y),
    "inference tensor": (lambda x, y: times(x, TABLE) + y, lambda x, y: x * TABLE.clone() + y),
    "operator": (lambda x, y: times(inner(times(x, x), y), y), lambda x, y: (x * y) ** 2),
    "writing operator": (with_an_operator_that_writes, lambda x, y: (x * y).sin()),
    "alignment": (lambda x, y: times(x if x.data_ptr() % 2 else x.clone(), y), torch.mul),
    "function": (lambda x, y: Square.apply(times(x, y)), lambda x, y: (x * y) ** 2),
    "from complex": (from_complex, lambda x, y: torch.stack([x, y], 1) ** 2),
    "into complex": (into_complex, lambda x, y: (x * y).view(4, 2).norm(dim=1)),
    "no_grad": (with_a_fixed_scale, lambda x, y: x * y / y.detach().abs().max()),
    "detached": (
        lambda x, y: times((z := times(x, y)).detach(), z) * torch.detach(z).sum(),
        lambda x, y: (z := x * y).detach() * z * z.detach().sum(),
    ),
    "empty slices": (with_empty_slices, torch.mul),
    "sign": (lambda x, y: times(x, y).sgn() + x, lambda x, y: (x * y).sgn() + x),
    "no dropout": (lambda x, y: torch.nn.functional.dropout(times(x, y), 0.0), torch.mul),
    "conjugate": (
        lambda x, y: torch.complex(x[:1], times(x[:1], y)).conj().imag.clone(),
        lambda x, y: -x[:1] * y[:1],
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(name):
    function, reference = FUNCTIONS[name]
    for _ in range(2):
        check(operator(function), reference, randn(8), randn(8))
    assert not WORKSPACE.requires_grad


def test_complex_inputs_and_outputs():
    def function(z):
        out = torch.empty_like(z)
        times(torch.view_as_real(z), torch.view_as_real(z), torch.view_as_real(out))
        return out

    def reference(x):
        return torch.view_as_real(operator(function)(torch.view_as_complex(x)))

    check(reference, torch.square, randn(8, 2))


def test_a_number_that_leaves_autograd_is_refused():
    @tw.torch.op("derived::with_item", mutates_args=[])
    def with_item(x: torch.Tensor, is_detached: bool) -> torch.Tensor:
        return times(x, x) * (x.detach() if is_detached else x)[0].item()

    check(lambda x: with_item(x, True), lambda x: x * x * x[0].item(), randn(4))
    with pytest.raises(tw.CompilationError, match="`item` loses"):
        gradients(lambda x: with_item(x, False), [randn(4)])


def test_another_librarys_kernel_is_refused():
    @tw.torch.op("derived::foreign", mutates_args=[])
    def foreign(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)
        return out

    with pytest.raises(tw.CompilationError, match="another library's kernel"):
        gradients(foreign, [torch.randn(4)])


def test_a_result_may_depend_on_no_input():
    ones = torch.ones(4, device=DEVICE)
    function = operator(lambda x: times(ones, ones, torch.empty_like(x)))
    assert not gradients(function, [randn(4)])[2][0].any()


def reusing(x):
    first = times(x, x)
    second = times(first, x)
    return second + times(x, second, out=first)


def through_an_alias(x):
    out = torch.empty_like(x)
    times(x, x, out=out.detach())
    return out


def partly_through_an_alias(x):
    out = torch.empty_like(x)
    times(x[:2], x, out.data[:2])
    times(x[2:], x, out[2:])
    return out


def reinterpreting(x):
    multiply[(1,)](out := torch.empty_like(x), x, tw.reinterpret(x, tl.int32), 4, 4)
    return out


def through_bytes(x):
    workspace = torch.empty(16, dtype=torch.uint8, device=DEVICE)
    times(x, x, workspace.view(x.dtype))
    return workspace.view(x.dtype) + x


def through_integers(x):
    floats = tw.reinterpret(torch.empty_like(x, dtype=torch.int32), tl.float32)
    times(x, x, floats)
    multiply[(1,)](out := torch.empty_like(x), x, floats, 4, 4)
    return out


def as_bits(x):
    floats = tw.reinterpret(bits := torch.empty_like(x, dtype=torch.int32), tl.float32)
    times(x, x, floats)
    return bits.view(x.dtype) + x


def with_a_foreign_operator(x):
    torch.ops.derived.copy_into(out := torch.empty_like(x), x)
    return times(out, x)


def changing_what_was_read(x):
    out = times(x, (y := torch.ones_like(x)).data)
    times(y + 1, y + 1, y)
    return out


WEIGHT = randn(4).requires_grad_()
noise_like = operator(lambda x: torch.rand_like(x))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (reusing, "that memory is overwritten"),
        (lambda x: times(y := x.clone(), x, out=y), "that memory is overwritten"),
        (lambda x: times(x, torch.rand_like(x)), "draws random numbers"),
        (lambda x: times(x, noise_like(x.detach())), "draws random numbers"),
        (lambda x: times(x, x) * random.random(), "draws random numbers"),
        (lambda x: times(x, WEIGHT), "no argument of the operator"),
        (lambda x: times(x, x.view(torch.int32)), "`view` loses"),
        (reinterpreting, "another type"),
        (through_integers, "another type"),
        (with_a_foreign_operator, "`copy_into` loses"),
        (lambda x: times(x.data, x), "`data` loses"),
        (as_bits, "another type"),
        (through_bytes, "another type"),
        (changing_what_was_read, "that memory is overwritten"),
        (lambda x: times(x, torch.rand(4, generator=torch.Generator()).to(DEVICE)), "draws random"),
        (through_an_alias, "through `detach`"),
        (partly_through_an_alias, "through `detach`"),
        (torch.no_grad()(lambda x: times(x.clone(), x.clone())), "no_grad"),
        (torch.inference_mode()(lambda x: times(x, x)), "no_grad"),
    ],
)
def test_a_gradient_that_would_be_wrong_or_missing_is_refused(function, reason):
    with pytest.raises(tw.CompilationError, match=reason):
        gradients(operator(function), [randn(4)])


def test_the_output_is_freed_before_its_launch_is_reversed(monkeypatch):
    storages, are_alive = [], []

    def function(x, y):
        out = times(x, y)
        storages.append(StorageWeakRef(out.untyped_storage()))
        return out

    def run(*arguments, run=backward.Backward.run):
        are_alive.append(not storages[-1].expired())
        run(*arguments)

    monkeypatch.setattr(backward.Backward, "run", run)
    check(operator(function), torch.mul, randn(40), randn(40))
    assert are_alive == [False]


class Halves(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x[:4], x[4:]

    @staticmethod
    def backward(ctx, first, second):
        return torch.cat([2 * first, 3 * second])


class Unseen(torch.autograd.Function):
    """Reads its argument as an extension would, with no call that a mode sees."""

    @staticmethod
    def forward(ctx, x):
        with torch._C.DisableTorchFunction():
            ctx.result = (x / 8).exp()
            return ctx.result.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.result / 8


def frozen(x):
    with torch.no_grad():
        return x[:]


def hooked(x):
    view = x[:]
    if view.requires_grad:
        view.register_hook(lambda gradient: 5 * gradient)
    return view


@pytest.mark.parametrize(
    "through",
    [
        Reversed.apply,
        lambda x: Reversed.apply(x).view(2, 4).unbind()[1],
        lambda x: Halves.apply(x)[1],
        lambda x: Halves.apply(x)[0][1:],
        lambda x: Reversed.apply(x.sin().view(2, 4)),
        frozen,
        lambda x: frozen(x).chunk(2)[1],
    ],
)
def test_a_view_keeps_a_gradient_of_its_own_making(through):
    def body(square, x):
        return square(through(x)).sum() + x

    function = operator(lambda x: body(lambda y: times(y, y), x))
    check(function, lambda x: body(torch.square, x), randn(8))


@torch.library.custom_op("derived::permute", mutates_args=())
def permute(x: torch.Tensor) -> torch.Tensor:
    return x.flip(0)


permute.register_autograd(lambda ctx, gradient: gradient.flip(0))


@pytest.mark.parametrize("reader", [Unseen.apply, lambda x: torch.ops.derived.permute(x)])
@pytest.mark.parametrize("launches_again", [False, True])
def test_a_launch_is_made_before_its_output_is_read_unseen(reader, launches_again):
    def body(square, x):
        # The function is first seen to end with its first launch.
        if len(x) == 4:
            return square(x)
        return square(reader(square(x))) if launches_again else reader(square(x))

    def square(x):
        with torch._C.DisableTorchFunction():
            out = torch.zeros_like(x)
        return times(x, x, out)

    function = operator(lambda x: body(square, x))
    for size in (4, 4, 8, 8, 4):
        check(function, lambda x: body(torch.square, x), randn(size))


@tw.jit
def halves_multiplied(out, x):
    at = tl.arange(0, 2)
    tl.store(out + at, tl.load(x + at) * tl.load(x + 2 + at))


def from_first_half(view_of):
    def function(x):
        halves_multiplied[(1,)](out := x.new_empty(2), view_of(x))
        return out

    return operator(function)


@pytest.mark.parametrize(
    "view_of",
    [
        lambda x: torch.chunk(input=x, chunks=2)[0],
        lambda x: torch.reshape(input=x, shape=(2, 2))[0],
    ],
)
def test_a_kernel_reads_past_a_plain_view(view_of):
    check(from_first_half(view_of), lambda x: x[:2] * x[2:], randn(4))


@pytest.mark.parametrize(
    ("view_of", "reason"), [(lambda x: Reversed.apply(x)[:2], "reads past"), (hooked, "hook")]
)
def test_a_view_that_would_lose_a_gradient_is_refused(view_of, reason):
    with pytest.raises(tw.CompilationError, match=reason):
        gradients(from_first_half(view_of), [randn(4)])


def test_a_hook_may_read_what_the_last_launch_writes():
    def function(x):
        out, copy = torch.zeros_like(x), x * 1
        seen = out.detach()
        if copy.requires_grad:
            copy.register_hook(lambda gradient: gradient * (seen > 0))
        return times(copy, copy, out)

    squared = operator(function)
    for _ in range(2):
        check(squared, torch.square, randn(4))
