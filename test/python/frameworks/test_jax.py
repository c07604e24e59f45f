"""Kernels under `jax.jit`: on the GPU or, where JAX has only the CPU, on the simulator."""

import os

import numpy as np
import pytest
from small_kernels import fresh, increment, over, put, scale

import tilewright as tw
import tilewright.language as tl

# Other tests share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def scaled(x, factor=3.0):
    return tw.jax.call(scale[over(x.size)], x, like(x), x.size, factor)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_a_kernel_between_other_operations(dtype):
    function = jax.jit(lambda x: scaled(x + 1, 2) - 1)
    for shift in range(3):
        x = (jnp.arange(100).reshape(4, 25) - shift).astype(dtype)
        np.testing.assert_array_equal(function(x), 2 * x + 1)
    assert "tilewright" in function.lower(x).as_text()


def test_outside_jit_and_with_other_constants():
    x = jnp.arange(10.0)
    for factor in (2.0, 5.0, 2.0):
        np.testing.assert_array_equal(scaled(x, factor), factor * x)


def test_a_written_array_comes_back_and_the_original_stays():
    def twice(x):
        once = tw.jax.call(increment[(1,)], x, n=3)
        return once, tw.jax.call(increment[(1,)], once, n=2)

    x = jnp.zeros(4)
    for function in (twice, jax.jit(twice)):
        assert [each.tolist() for each in (*function(x), x)] == [
            [1, 1, 1, 0],
            [2, 2, 1, 0],
            [0] * 4,
        ]


def test_a_function_of_several_launches_and_results():
    def launch(x, out, flag):
        scale[over(x.size)](x, out, x.size, 2.0)
        increment[over(x.size)](out, x.stride(0))
        put[(1,)](flag, 7)

    x = jnp.ones((2, 3))
    out, flag = jax.jit(lambda x: tw.jax.call(launch, x, like(x), flag=like(x[0, 0])))(x)
    assert out.tolist() == [[3, 3, 3], [2, 2, 2]] and flag == 7


def test_transformations():
    tripled = jax.custom_vjp(lambda x: scaled(x))
    tripled.defvjp(lambda x: (scaled(x), None), lambda _, gradient: (scaled(gradient),))
    x = jnp.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: (tripled(x) ** 2).sum()))(x), 18 * x)
    np.testing.assert_array_equal(jax.jit(jax.vmap(tripled, 1, 1))(x), 3 * x)
    np.testing.assert_array_equal(jax.lax.fori_loop(0, 3, lambda _, x: tripled(x), x), 27 * x)


def test_tuning_leaves_no_trace():
    configs = [tw.Config({"BLOCK": size}) for size in (32, 256)]
    kernel = tw.autotune(configs, key=["n"])(fresh(increment))
    function = jax.jit(lambda x: tw.jax.call(kernel[over(1000)], x, 1000))
    assert (function(function(jnp.zeros(1000))) == 2).all()
    assert bool(kernel.cache) == (jax.default_backend() == "gpu")


def test_a_hook_that_zeroes_runs_every_time():
    @tw.autotune([tw.Config({}, pre_hook=lambda named: named["total"].zero_())], key=[])
    @tw.jit
    def count(total):
        tl.atomic_add(total, 1)

    function = jax.jit(lambda total: tw.jax.call(count[(5,)], total))
    assert [int(function(jnp.int32(100))) for _ in range(3)] == [5, 5, 5]


def test_what_assembly_a_hook_or_any_config_writes_comes_back():
    configs = [
        tw.Config({"SPLIT": s}, pre_hook=lambda named: named["cleared"].zero_()) for s in (0, 1)
    ]

    @tw.autotune(configs, key=[])
    @tw.jit
    def kernel(x, spare, cleared, SPLIT: tl.constexpr):
        text = "red.global.add.f32 [$1], 0f3F800000; mov.b32 $0, 0;"
        tl.inline_asm_elementwise(text, "=r,l", [x + tl.arange(0, 128)], tl.int32, False, 1)
        if SPLIT:
            tl.store(spare, 1.0)

    ones = jnp.ones(128)
    x, spare, cleared = jax.jit(lambda x: tw.jax.call(kernel[(1,)], x, x, x))(ones)
    assert (x == 2).all() and (spare == 1).all() and not cleared.any() and (ones == 1).all()


def test_a_write_through_a_table_of_pointers_is_neither_dropped_nor_merged():
    @tw.jit
    def kernel(halves):
        address = tl.load(halves).to(tl.uint64) | tl.load(halves + 1).to(tl.uint64) << 32
        increment(address.to(tl.pointer_type(tl.float32)), 1, 1)

    @jax.jit
    def twice(halves):
        for _ in range(2):
            tw.jax.call(kernel[(1,)], halves)

    text = twice.lower(jnp.zeros(2, jnp.uint32)).compile().as_text()
    assert text.count('custom_call_target="tilewright"') == 2


def test_a_plain_launch_may_read_an_array_but_not_write_it():
    x = jnp.ones(8)
    with pytest.raises(ValueError, match="'out', which is read-only"):
        scale[(1,)](x, x + 1, 8, 2.0)


def test_mistakes():
    x = jnp.ones(8)
    with pytest.raises(ValueError, match="writes none of its arrays"):
        tw.jax.call(lambda x: None, x)
    with pytest.raises(TypeError, match="'out' must be one of the arrays passed"):
        tw.jax.call(lambda x: scale[(1,)](x, np.ones(8, np.float32), 8, 2.0), x)
    with pytest.raises(TypeError, match="tilewright.jax.call"):
        jax.jit(lambda x: increment[(1,)](x, 8))(x)


def test_a_fault_names_its_line():
    x = jax.device_put(np.ones(8, np.float32), jax.devices("cpu")[0])
    with pytest.raises(Exception, match=r"(?s)KernelFault.*x\[8\].*small_kernels.py:16"):
        jax.jit(lambda x: tw.jax.call(increment[(1,)], x, 9))(x).block_until_ready()
