"""The gradient of each kind of operation."""

import math

import pytest
import torch
from checking import check, gradients, launching, randn
from harness import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright.language.extra import libdevice

SPECIAL = torch.special


@tw.jit
def unary(out, x, f: tl.constexpr):
    at = tl.arange(0, 24)
    tl.store(out + at, f(tl.load(x + at)))


@tw.jit
def binary(out, x, y, f: tl.constexpr):
    at = tl.arange(0, 24)
    tl.store(out + at, f(tl.load(x + at), tl.load(y + at)))


def between(low, high, dtype):
    return (low + (high - low) * torch.rand(24, device=DEVICE)).to(dtype)


SAME_NAME = """
    sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh
    atanh erf erfc erfinv abs floor ceil trunc
"""
LIBRARY = {
    **{name: getattr(torch, name) for name in SAME_NAME.split()},
    "cbrt": lambda x: x ** (1 / 3),
    "rcbrt": lambda x: x ** (-1 / 3),
    "exp10": lambda x: 10**x,
    "sinpi": lambda x: (math.pi * x).sin(),
    "cospi": lambda x: (math.pi * x).cos(),
    "erfcx": SPECIAL.erfcx,
    "erfcinv": lambda x: (1 - x).erfinv(),
    "normcdf": SPECIAL.ndtr,
    "normcdfinv": SPECIAL.ndtri,
    "cyl_bessel_i0": SPECIAL.i0,
    "rcp_rn": torch.reciprocal,
    "sqrt_rz": torch.sqrt,
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", LIBRARY)
def test_a_function_of_libdevice(name, dtype):
    function = launching(unary, f=getattr(libdevice, name))
    check(function, LIBRARY[name], between(0.1, 0.9, dtype))


@pytest.mark.parametrize("name", ["acosh", "j0", "y0", "saturatef", "fast_expf", "rsqrt_rn"])
def test_a_function_against_its_own_differences(name):
    function, step = launching(unary, f=getattr(libdevice, name)), 0.01
    x = between(0.2, 0.8, torch.float32) + (name != "saturatef")
    _, _, (found,) = gradients(function, [x], torch.ones_like(x))
    expected = (function(x + step) - function(x - step)) / (2 * step)
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", "sqrt rsqrt exp exp2 log log2 sin cos erf abs sigmoid".split())
def test_a_function_of_the_language(name, dtype):
    check(launching(unary, f=getattr(tl, name)), getattr(torch, name), between(0.1, 2, dtype))


BINARY = {
    tl.maximum: torch.maximum,
    tl.minimum: torch.minimum,
    tl.div_rn: torch.div,
    libdevice.pow: torch.pow,
    libdevice.atan2: torch.atan2,
    libdevice.hypot: torch.hypot,
    libdevice.rhypot: lambda x, y: 1 / torch.hypot(x, y),
    libdevice.fmod: torch.fmod,
    libdevice.fdim: lambda x, y: (x - y).relu(),
    libdevice.copysign: torch.copysign,
    libdevice.sub_rn: torch.sub,
    libdevice.mul_rz: torch.mul,
    libdevice.fast_dividef: torch.div,
}


@pytest.mark.parametrize("number", range(len(BINARY)))
def test_a_function_of_two_values(number):
    f, reference = list(BINARY.items())[number]
    check(launching(binary, f=f), reference, between(0.5, 3, torch.float32), randn(24))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_operators_and_casts(dtype):
    @tw.jit
    def f(x, y):
        wide = (
            tl.fma(x, y, -x).to(tl.float64) - y / (x * x + 1) + libdevice.pow(y.to(tl.float64), 3)
        )
        return tl.where(x > y, wide, tl.clamp(y, -0.5, 0.5)) + x.to(tl.int32)

    def reference(x, y):
        wide = x * y - x - y / (x * x + 1) + y**3
        return torch.where(x > y, wide, y.clamp(-0.5, 0.5)) + x.int()

    check(launching(binary, f=f), reference, randn(24, dtype=dtype), randn(24, dtype=dtype))


def test_ties_share_a_gradient():
    @tw.jit
    def f(x, y):
        return tl.maximum(x, y) + tl.max(x) * y

    x, y = randn(24).round().clamp(max=1), randn(24).round()
    check(launching(binary, f=f), lambda x, y: torch.maximum(x, y) + x.amax() * y, x, y)


@tw.jit
def times(a, b):
    return a * b


@tw.jit
def log_add(a, b):
    if a > b:
        a, b = b, a
    return b + tl.log(1 + tl.exp(a - b))


@tw.jit
def recur(decay, value, later_decay, later_value):
    return decay * later_decay, value * later_decay + later_value


@tw.jit
def soft_sign(x):
    return x / (1 + x) if x > 0 else x / (1 - x)


def recurrence(x):
    states = [x[:, 0] * 0]
    for column in x.T:
        states.append(states[-1] * column.sin() + column)
    return torch.stack(states[1:], 1)


ON_BLOCKS = {
    "x - tl.sum(x, 0)[None, :] * tl.min(x, 1, keep_dims=True)": lambda x: (
        x - x.sum(0) * x.amin(1, keepdim=True)
    ),
    "x * tl.sum(x) + tl.max(x, 1, return_indices=True)[0][:, None]": lambda x: (
        x * x.sum() + x.amax(1, keepdim=True)
    ),
    "tl.softmax(x, 1, keep_dims=True)": lambda x: x.softmax(1),
    "tl.reduce(x, 1, times)[:, None] * x": lambda x: x.prod(1, keepdim=True) * x,
    "tl.reduce(x, None, log_add) * x": lambda x: x.logsumexp((0, 1)) * x,
    "tl.reduce(x, 0, log_add)[None, :] * x": lambda x: x.logsumexp(0) * x,
    "tl.cumsum(x, 0) * tl.cumsum(x, 1, reverse=True)": lambda x: (
        x.cumsum(0) * x.flip(1).cumsum(1).flip(1)
    ),
    "tl.cumprod(x, 1, reverse=True)": lambda x: x.flip(1).cumprod(1).flip(1),
    "tl.associative_scan((tl.sin(x), x), 1, recur)[1]": recurrence,
    "tl.map_elementwise(soft_sign, x)": lambda x: x / (1 + x.abs()),
    "tl.reshape(tl.trans(x), x.shape) * x": lambda x: x.T.reshape(x.shape) * x,
    "tl.flip(x, 1) * x": lambda x: x.flip(1) * x,
    "tl.gather(x, (row + column * column) % 3, 1) * x": lambda x: (
        x.gather(1, (torch.arange(len(x))[:, None] + torch.arange(x.shape[1]) ** 2).to(DEVICE) % 3)
        * x
    ),
    "x[1][None, :] * x[2, 3] * x": lambda x: x[1] * x[2, 3] * x,
    "tl.split(tl.join(x * x, tl.exp(x)) * x[:, :, None])[1]": lambda x: x.exp() * x,
}


@pytest.mark.parametrize("shape", [(4, 8), (3, 6)])
@pytest.mark.parametrize("formula", ON_BLOCKS)
def test_across_elements(formula, shape, tmp_path):
    source = f"""
def kernel(out, source):
    row, column = tl.arange(0, {shape[0]})[:, None], tl.arange(0, {shape[1]})[None, :]
    x = tl.load(source + row * {shape[1]} + column)
    tl.store(out + row * {shape[1]} + column, {formula})
"""
    (path := tmp_path / "kernel.py").write_text(source)
    exec(compile(source, str(path), "exec"), globals(), names := {})
    check(launching(tw.jit(names["kernel"])), ON_BLOCKS[formula], randn(*shape))


@tw.jit
def product(out, a, b, scale, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    x, y = tl.load(a + m * K + k[None, :]), tl.load(b + k[:, None] * N + n)
    tl.store(out + m * N + n, tl.dot(x, y, input_precision="ieee") * scale)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("m", "n", "k"), [(64, 32, 16), (20, 24, 40)])
def test_a_dot(m, n, k, dtype, each_target):
    function = launching(product, (m, n), extra=(1.0, m, n, k))
    check(function, torch.matmul, randn(m, k, dtype=dtype), randn(k, n, dtype=dtype))


@pytest.mark.parametrize(("scale", "size"), [(2.0**-26, 2.0**13), (2.0**18, 2.0**-10)])
def test_a_dot_of_halves_whose_gradient_no_half_could_hold(scale, size):
    a, b = (randn(32, 32, dtype=torch.half) * size for _ in range(2))
    function = launching(product, extra=(scale, 32, 32, 32))
    check(function, lambda a, b: a @ b * scale, a, b)


def test_masked_lanes_leak_no_nan():
    @tw.jit
    def kernel(out, x, w, n):
        at = tl.arange(0, 24)
        weight = tl.load(w)
        roots = tl.sqrt(tl.load(x + at, mask=at < n, other=0.0) * weight)
        logs = tl.where(at < n, tl.log(tl.load(x + at)) * weight, 0.0)
        tl.store(out + at, logs / roots + tl.sum(roots + logs), mask=at < n)

    def reference(x, w):
        roots, logs = (x[:9] * w).sqrt(), x[:9].log() * w
        return logs / roots + (roots + logs).sum()

    x = torch.cat([between(1, 2, torch.float32)[:9], torch.full([15], math.nan, device=DEVICE)])
    check(launching(kernel, (9,), extra=[9]), reference, x, between(1, 2, torch.float32)[:1])


def test_masked_rows_of_a_dot_leak_no_nan():
    @tw.jit
    def kernel(out, a, b, n):
        row, column = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
        at = row * 16 + column
        scores = tl.dot(tl.load(a + at), tl.load(b + at).T, input_precision="ieee")
        tl.store(out + at, tl.where(column < n, scores, 0.0), mask=row < n)

    a, b = randn(16, 16), randn(16, 16)
    a[5:], b[5:] = math.nan, math.inf
    pad = torch.nn.functional.pad
    function = launching(kernel, (5, 16), extra=[5])
    check(function, lambda a, b: pad(a[:5] @ b[:5].T, (0, 11)), a, b)


def test_a_sigmoid_far_from_zero():
    check(launching(unary, f=tl.sigmoid), torch.sigmoid, torch.linspace(-200, 3, 24, device=DEVICE))
