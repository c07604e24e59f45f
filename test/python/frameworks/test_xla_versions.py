"""The versions of XLA's foreign function interface. $OLD_JAX_PATH may hold an old JAX."""

import os
from pathlib import Path

import pytest
from processes import HERE, finish, start
from small_kernels import scale
from xla_frames import Handler

import tilewright as tw


def print_versions():
    handler = Handler(lambda *_: None, "cpu")
    print(handler.version(), handler.version(minor=3), handler.version(minor=99))


def test_the_handler_claims_a_version_that_xla_has():
    """Up to jaxlib 0.8.0, the frame that asks has no API."""
    assert finish(start(print_versions)).strip() == "(0, 1) (0, 3) (0, 4)"


def call_from_jax():
    import jax

    x = jax.numpy.ones(64)
    out = jax.ShapeDtypeStruct(x.shape, x.dtype)
    assert (tw.jax.call(scale[(1,)], x, out, 64, 2.0) == 2).all()


@pytest.mark.skipif("OLD_JAX_PATH" not in os.environ, reason="needs OLD_JAX_PATH")
def test_an_old_jax():
    path = os.pathsep.join(
        [
            os.environ["OLD_JAX_PATH"],
            str(Path(__file__).parent),
            str(HERE),
            os.environ.get("PYTHONPATH", ""),
        ]
    )
    finish(start(call_from_jax, PYTHONPATH=path, JAX_PLATFORMS="cpu"))
