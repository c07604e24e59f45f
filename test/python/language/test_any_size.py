"""Blocks whose sizes are not powers of two. Each test spoils the padding, which must not show."""

import pytest
import torch
from harness import (
    NAN,
    Raw,
    block,
    check,
    check_each,
    extension,
    refused,
    run,
    same,
    uniform,
    whole,
)
from test_reductions import COMBINERS

pytestmark = extension


def test_memory_is_touched_only_at_real_elements():
    data = Raw(torch.zeros(6, 8))
    body = """
        at = p + tl.arange(0, 3)[:, None] * 8 + tl.arange(0, 5)
        tl.store(at, tl.load(at) + 1)
        tl.atomic_add(at, 2)
        tl.atomic_cas(at, 3.0, 7.0)
        tl.atomic_cas(at + 8, 0.0, 1.0)
    """
    run(body, p=data)
    want = torch.zeros(6, 8)
    want[:3, :5], want[3, :5] = 7, 1
    same(data.read(), want)


def test_block_pointer_and_descriptor():
    x = whole(6, 12)
    cases = {
        "tl.load(tl.make_block_ptr(p, (6, 12), (12, 1), (3, 2), (3, 10), (1, 0)))": x[3:, 2:],
        "tl.make_tensor_descriptor(p, (6, 12), (12, 1), (5, 12)).load([0, 0]).sum()": x[:5].sum(),
    }
    check_each(cases, p=Raw(x))


@pytest.mark.parametrize("shape", [(3,), (96,), (5, 24), (4, 3), (3, 2, 7)], ids=str)
@pytest.mark.parametrize("axis", [0, -1])
def test_reductions_and_scans(shape, axis):
    x = whole(*shape, low=2, high=9, dtype="int32")
    y = x - 10
    cases = {
        "tl.sum(x - 10)": y.sum().int(),
        f"tl.sum(x - 10, {axis}, keep_dims=True)": y.sum(axis, keepdim=True).int(),
        f"tl.min(x, {axis})": x.amin(axis),
        f"tl.max(-x.to(tl.float32), {axis})": (-x).float().amax(axis),
        f"tl.argmin(x, {axis})": x.argmin(axis).int(),
        "tl.argmin(x, None)": x.argmin().int(),
        f"tl.reduce(-x, {axis}, larger)": (-x).amax(axis),
        "tl.reduce(-x, None, larger)": (-x).max(),
        f"tl.cumsum(x - 10, {axis})": y.cumsum(axis).int(),
        f"tl.cumsum(x - 10, {axis}, reverse=True)": y.flip(axis).cumsum(axis).flip(axis).int(),
        f"tl.flip(x, {axis})": x.flip(axis),
        "tl.histogram(x, 9)": x.ravel().bincount(minlength=9).int(),
    }
    check_each(cases, x=x, helpers=COMBINERS)


def test_row_of_nans_has_a_nan_maximum():
    check("tl.max(x)", block(NAN, "float32"), x=block([NAN] * 3, "float32"))


@pytest.mark.parametrize("shape", [(7,), (3, 20)], ids=str)
def test_sorting(shape):
    x = whole(*shape, low=1, high=99)
    cases = {
        "tl.sort(x)": x.sort().values,
        "tl.sort(-x, 0, descending=True)": (-x).sort(0, descending=True).values,
        "tl.topk(-x, 5)": (-x).topk(5).values,
    }
    check_each(cases, x=x)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ((96,), (3, 32)),
        ((96,), (32, 3)),
        ((6, 5), (30,)),
        ((6, 5), (5, 6)),
        ((3, 4, 5), (12, 1, 5)),
    ],
)
def test_reshape(source, target):
    x = whole(*source, high=999)
    check(f"x.reshape{target}", x.reshape(target), x=x)


def test_moving_elements():
    x, i = whole(3, 6, high=99), whole(3, 11, low=0, high=6, dtype="int64")
    cases = {
        "x.T": x.T,
        "tl.interleave(x, -x)": torch.stack([x, -x], -1).view(3, 12),
        "x.reshape(3, 3, 2).split()[1]": x[:, 1::2],
        "tl.gather(x, i, 1)": x.gather(1, i),
        "tl.zeros((3, 1), tl.float32) + tl.arange(-2, 3)": torch.arange(-2.0, 3).expand(3, 5),
    }
    check_each(cases, x=x, i=i)
    refused("x + tl.arange(0, 7)", "cannot be broadcast together", x=x)


@pytest.mark.parametrize(("m", "k", "n"), [(24, 80, 40), (1, 3, 1), (64, 96, 64), (64, 40, 72)])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_dot(m, k, n, dtype, each_target):
    a, b = whole(m, k, low=1, high=3, dtype=dtype), whole(k, n, low=1, high=3, dtype=dtype, seed=1)
    cases = {
        "tl.dot(a, b)": a.float() @ b.float(),
        "tl.dot((2 / a).to(a.dtype), b + 1)": (2 / a.float()) @ (b.float() + 1),
    }
    check_each(cases, a=a, b=b)


def test_matmul_operator_takes_vectors():
    a, b = whole(6, 10), whole(10, 4, seed=1)
    cases = {"a @ b": a @ b, "a[3] @ b": a[3] @ b, "a @ b[:, 0]": a @ b[:, 0]}
    check_each({**cases, "a[0] @ a[1]": a[0] @ a[1]}, a=a, b=b)


def test_attention_with_a_head_of_80():
    q, k, v = (uniform(48, 80, dtype="float16", seed=seed) for seed in range(3))
    body = "tl.dot(tl.softmax(tl.dot(q, k.T), 1).to(tl.float16), v)"
    check(body, (q.float() @ k.float().T).softmax(1) @ v.float(), tol=2e-3, q=q, k=k, v=v)


@pytest.mark.parametrize(("dtype", "depth"), [("float16", 16), ("int8", 32)])
def test_tensor_cores_skip_the_padding(dtype, depth):
    a, b = whole(64, 96, dtype=dtype), whole(80, 96, dtype=dtype, seed=1)
    out = Raw(torch.zeros(64, 80))
    body = "tl.store(p + tl.arange(0, 64)[:, None] * 80 + tl.arange(0, 80), tl.dot(a, b.T))"
    compiled = run(body, a=a, b=b, p=out)
    same(out.read(), a.float() @ b.float().T)
    if compiled.metadata.target.startswith("sm_90"):
        assert compiled.asm["ptx"].count(f"m64n80k{depth}") == 96 // depth


def test_padding_reaches_no_assertion_and_no_users_function():
    helpers = """
        @tw.jit
        def steps_to_one(n):
            steps = 0
            while n != 1:
                n, steps = n // 2, steps + 1
            return steps
    """
    body = "assert x > 0\ntl.assume(x > 0)\ntl.map_elementwise(steps_to_one, x)"
    check(body, block([0, 1, 3]), x=block([1, 2, 9]), helpers=helpers, options={"debug": True})


def test_padding_reaches_no_combiner_that_loops_asserts_or_loads():
    helpers = """
        @tw.jit
        def gcd(a, b):
            assert a > 0 and b > 0
            while a != b:
                a, b = tl.minimum(a, b), tl.abs(a - b)
            return a

        @tw.jit
        def at_larger(a, b):
            return tl.where(tl.load(a) > tl.load(b), a, b)
    """
    x = block([[12, 18, 30], [8, 20, 28], [36, 6, 14]])
    cases = {
        "tl.reduce(x, 1, gcd)": block([6, 4, 2]),
        "tl.reduce(x, None, gcd)": block(2),
        "tl.associative_scan(x, 0, gcd)": block([[12, 18, 30], [4, 2, 2], [4, 2, 2]]),
        "tl.associative_scan(x, 1, gcd, True)": block([[6, 6, 30], [4, 4, 28], [2, 2, 14]]),
        "tl.load(tl.reduce(p + tl.arange(0, 9), 0, at_larger))": block(36),
    }
    check_each(cases, x=x, p=Raw(x), helpers=helpers, options={"debug": True})


def test_assembly_loads_only_at_real_addresses():
    body = """
        at = tl.load(table + tl.arange(0, 5)) + p.to(tl.int64) + 2**40
        tl.inline_asm_elementwise("ld.global.s32 $0, [$1];", "=r,l", [at], tl.int32, True, 1)
    """
    offsets = 4 * torch.arange(5).flip(0) - 2**40
    check(body, block([5, 4, 3, 2, 1]), table=Raw(offsets), p=Raw(block([1, 2, 3, 4, 5])))
