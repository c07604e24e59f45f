"""`jax.grad` of a call."""

import os

import kernels_matrix
import kernels_memory
import numpy as np
import pytest

import tilewright as tw
import tilewright.language as tl

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy


@tw.jit
def powers(out, x, w, rounds, n, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * 8 + column
    value = tl.load(x + at, mask=column < n)
    for _ in range(rounds):
        value = tl.sin(value) * tl.load(w + column, mask=column < n)
    tl.store(out + at, value, mask=column < n)


def reference(x, w):
    return jnp.sin(jnp.sin(x) * w) * w


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def one_launch(x, w):
    return tw.jax.call(powers[(len(x),)], like(x), x, w, 2, 8, BLOCK=8)


def tuned(x, w):
    kernel = tw.autotune([tw.Config({"BLOCK": size}) for size in (8, 16)], key=["n"])(powers)
    return tw.jax.call(kernel[(len(x),)], like(x), x, w, 2, 8)


def two_launches(x, w):
    def launch(middle, out, x, w):
        powers[(3,)](middle, x, w, 1, 8, 8)
        powers[(3,)](out, middle, w, 1, 8, 8)

    middle, out = tw.jax.call(launch, like(x), like(x), x, w)
    return middle + out


def over_an_old_value(x, w):
    return tw.jax.call(powers[(3,)], x * x, x, w, 2, 5, BLOCK=8)


CASES = {
    one_launch: reference,
    tuned: reference,
    two_launches: lambda x, w: jnp.sin(x) * w + reference(x, w),
    over_an_old_value: lambda x, w: jnp.where(jnp.arange(8) < 5, reference(x, w), x * x),
}


@pytest.mark.parametrize("transform", [jax.jit, lambda f: f])
@pytest.mark.parametrize("wanted", [(0, 1), (1,)])
@pytest.mark.parametrize("function", CASES)
def test_gradients(function, wanted, transform):
    x, w, seed = (jnp.asarray(np.random.default_rng(n).normal(size=(3, 8)), "f") for n in range(3))

    def gradient_of(f):
        return transform(jax.grad(lambda x, w: (f(x, w) * seed).sum(), wanted))(x, w[0])

    for found, expected in zip(gradient_of(function), gradient_of(CASES[function])):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_array_that_is_updated_in_place_is_refused():
    def launch(x, w):
        powers[(1,)](x, x, w, 1, 8, 8)

    with pytest.raises(tw.CompilationError, match="that memory is overwritten"):
        jax.grad(lambda x: tw.jax.call(launch, x, jnp.ones(8)).sum())(jnp.ones(8))


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda x, w: (f(x, w), x), x, jnp.stack([w, 2 * w]))[0]


TRANSFORMS = {
    "vmap": lambda f: lambda x, w: jax.vmap(f, (0, None))(jnp.stack([x, 2 * x]), w),
    "scan": scanned,
    "checkpoint": lambda f: scanned(jax.checkpoint(f)),
    "cond": lambda f: lambda x, w: jax.lax.cond(x[0, 0] > -9, f, lambda x, w: x, x, w),
    "jit": lambda f: jax.jit(lambda x, w: f(x, x[0]) * f(x, w)),
    "bfloat16": lambda f: lambda x, w: f(x, w.astype(jnp.bfloat16)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_jacobian_through_a_transformation(name):
    x, w = (jnp.asarray(np.random.default_rng(n).normal(size=(3, 8)), "f") for n in range(2))
    found, expected = (
        jax.jacrev(lambda x, w, f=f: TRANSFORMS[name](f)(x, w).sum(-1), (0, 1))(x, w[0])
        for f in (one_launch, reference)
    )
    for ours, theirs in zip(found, expected):
        np.testing.assert_allclose(ours, theirs, atol=2e-2 if name == "bfloat16" else 1e-4)


def test_a_function_whose_closure_changes_after_the_call():
    def function(x, w):
        for rounds in (2, 1):
            x = tw.jax.call(lambda *arrays: powers[(3,)](*arrays, rounds, 8, 8), like(x), x, w)
        return x.sum()

    x, w = jnp.ones((3, 8)), jnp.ones(8)
    expected = jax.grad(lambda x: jnp.sin(reference(x, w)).sum())(x)
    np.testing.assert_allclose(jax.grad(function)(x, w), expected, atol=1e-5)


def test_no_elements():
    found = jax.grad(lambda x, w: one_launch(x, w).sum(), (0, 1))(jnp.ones((0, 8)), jnp.ones(8))
    assert found[0].shape == (0, 8) and not found[1].any()


def test_integers_and_additions_to_an_old_value():
    @tw.jit
    def kernel(out, counts, x, places):
        at = tl.arange(0, 8)
        place = tl.load(places + at)
        tl.atomic_add(out + place, tl.gather(tl.exp(tl.load(x + at)), place, 0))
        tl.atomic_add(counts + place, 1)

    places = jnp.array([0, 0, 3, 5, 3, 3, 7, 1])

    def function(x):
        out, counts = tw.jax.call(kernel[(1,)], x, jnp.zeros(8, "i"), x, places)
        return (out * counts).sum()

    x, counts = jnp.linspace(0, 1, 8), jnp.bincount(places)
    np.testing.assert_allclose(jax.grad(function)(x), counts + counts**2 * jnp.exp(x), rtol=1e-5)


def test_pointers_on_the_tape():
    @tw.jit
    def kernel(out, x, n):
        here, there, total = x, x + 1, 0.0
        for _ in range(n):
            total = tl.sin(total + tl.load(here))
            here, there = there, here
        tl.store(out, total)

    x = jnp.array([0.3, 0.4])
    found = jax.jit(jax.grad(lambda x: tw.jax.call(kernel[(1,)], like(x[0]), x, 3)))(x)
    expected = jax.grad(lambda x: jnp.sin(jnp.sin(jnp.sin(x[0]) + x[1]) + x[0]))(x)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_second_derivative_raises():
    first = jax.grad(lambda w: one_launch(jnp.ones((3, 8)), w).sum())
    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(lambda w: first(w).sum())(jnp.ones(8))


def test_a_product_and_a_pick_get_their_buffers():

    def loss(a, b, bias):
        def launch(*arrays):
            kernels_matrix.gemm(*arrays, BM=32, BN=32, BK=32)

        def cross_entropy(*arrays):
            kernels_memory.cross_entropy(*arrays, BLOCK=16)

        logits = tw.jax.call(launch, jax.ShapeDtypeStruct((40, 56), a.dtype), a, b, bias)
        return tw.jax.call(
            cross_entropy, jax.ShapeDtypeStruct((40,), "float32"), logits, labels
        ).sum()

    def expected(a, b, bias):
        return -jax.nn.log_softmax(jax.nn.silu(a @ b + bias))[np.arange(40), labels].sum()

    draw = np.random.default_rng(0)
    inputs = [draw.normal(0, 0.3, shape).astype("float16") for shape in ((40, 72), (72, 56), 56)]
    labels = jnp.asarray(draw.integers(56, size=40))
    found = jax.jit(jax.grad(loss, (0, 1, 2)))(*inputs)
    right = jax.grad(expected, (0, 1, 2))(*(x.astype("float32") for x in inputs))
    for ours, theirs in zip(found, right):
        np.testing.assert_allclose(ours.astype("float32"), theirs, atol=0.01)
