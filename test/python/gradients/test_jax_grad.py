"""`jax.grad` of a call."""

import os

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
