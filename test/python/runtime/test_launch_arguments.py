"""How a launch binds and classifies its arguments, and when it compiles again."""

import collections
import enum
import gc
import weakref

import numpy as np
import pytest
import torch
from small_kernels import fresh, increment, put, scale
from subject import DEVICE

import tilewright as tw
import tilewright.language as tl
from tilewright import _runtime


def zeros(size=1, dtype=torch.float32):
    return torch.zeros(size, dtype=dtype, device=DEVICE)


def types_of(compiled):
    return [kind.short_name for _, kind in compiled.specialization.arguments]


@pytest.mark.parametrize(
    "value, kind",
    [
        (-(2**31), "i32"),
        (2**31, "i64"),
        (-(2**63), "i64"),
        (2**63, "u64"),
        (True, "u1"),
        (1, "i32"),
    ],
)
def test_an_int_takes_the_first_type_that_fits(value, kind):
    out = zeros(dtype=torch.int64)
    assert types_of(put[(1,)](out, value)) == ["*i64", kind]
    assert out.item() % 2**64 == value % 2**64


@pytest.mark.parametrize("value", [0.1, np.float64(0.1), 1e300])
def test_a_float_has_32_bits(value):
    out = zeros(dtype=torch.float64)
    put[(1,)](out, value)
    assert out.item() == torch.tensor(value, dtype=torch.float64).float().item()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_an_annotation_rounds_a_float_to_its_type(dtype):
    module = tw.from_source(
        f"@tw.jit\ndef kernel(out, value: tl.{dtype}):\n    tl.store(out, value)", globals()
    )
    out = zeros(dtype=torch.float64)
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 2 - 2**-12, 2**-25, 3 * 2**-25, 65520.0]
    for value in [*ties, 0.0, -0.375, 3, 2.0**-133, 3.4028234663852886e38, float("-inf")]:
        module.kernel[(1,)](out, value)
        assert out.item() == torch.tensor(value, dtype=getattr(torch, dtype)).item()


def test_an_annotated_integer_must_fit():
    @tw.jit
    def kernel(out, small: tl.int8, unsigned: tl.uint32):
        tl.store(out, small.to(tl.int64) + unsigned.to(tl.int64))

    out = zeros(dtype=torch.int64)
    kernel[(1,)](out, -128, 2**32 - 16)
    assert out.item() == 2**32 - 144
    with pytest.raises(ValueError, match="'small' does not fit"):
        kernel[(1,)](out, 128, 0)
    with pytest.raises(ValueError, match="'unsigned' does not fit"):
        kernel[(1,)](out, 0, -1)
    with pytest.raises(TypeError, match="'small' is a float"):
        kernel[(1,)](out, 1.5, 0)


@pytest.mark.parametrize("value", [np.int64(3), np.half(2.5), np.float32(2.5), np.True_], ids=repr)
def test_a_numpy_scalar_is_pythons_number(value):
    out = zeros()
    assert put[(1,)](out, value) is put[(1,)](zeros(), value.item()) and out[0] == value


@pytest.mark.parametrize(
    "value", ["text", [1], {1}, np.csingle(3), tl.float32, np.ndarray], ids=repr
)
def test_other_values_need_a_constexpr_parameter(value):
    with pytest.raises(TypeError, match="argument 'value' is of type .*tl.constexpr"):
        put[(1,)](zeros(), value)


def test_tuples_are_classified_item_by_item():
    Pair = collections.namedtuple("Pair", "tensor shift")

    @tw.jit
    def kernel(out, pair, rest):
        tl.store(out, tl.load(pair.tensor) + pair.shift + rest[0][1] * rest[1])

    out = zeros()
    compiled = kernel[(1,)](out, Pair(zeros() + 1, 2.0), ((None, 10), tl.constexpr(3)))
    assert out.item() == 33 and types_of(compiled) == ["*fp32", "*fp32", "fp32", "i32"]


def test_equal_constants_of_other_types_or_signs_are_other_kernels():
    @tw.jit
    def kernel(out, VALUE: tl.constexpr):
        tl.store(out, 1)

    One = enum.IntEnum("One", {"ONE": 1})
    values = [1, 1.0, True, One.ONE, "1", 0.0, -0.0, (1,), (1.0,), ((1,),), None, 2**70, tl.int8]
    out = zeros()
    compiled = [kernel[(1,)](out, value) for value in values]
    assert len(set(map(id, compiled))) == len(values)
    assert [kernel[(1,)](out, tl.constexpr(value)) for value in values] == compiled
    assert kernel[(1,)](out, tuple(range(500))) is not kernel[(1,)](out, (*range(499), 0))


def test_a_launch_that_was_seen_before_calls_no_python(monkeypatch):
    kernel, x = fresh(increment), zeros(64)
    first = kernel[(1,)](x, 64)
    monkeypatch.setattr(kernel, "_on_miss", None)
    monkeypatch.setattr(first.specialization, "variant", None)
    assert kernel[(2,)](zeros(128), n=128) is first


def test_spelling_out_a_default_compiles_nothing():
    x = zeros(64)
    assert increment[(1,)](x, 64) is increment[[1]](x, 64, 64, num_warps=4, maxnreg=None)


def test_facts_choose_variants():
    x, out = torch.arange(200.0, device=DEVICE), zeros(200)
    aligned = scale[(2,)](x, out, 128, 2.0, BLOCK=512)
    assert scale[(2,)](x[4:], out[8:], 64, 3.0, BLOCK=512) is aligned
    shifted = scale[(2,)](x[1:], out, 128, 2.0, BLOCK=512)
    assert shifted is not aligned and torch.equal(out[:128], 2 * x[1:129])


@pytest.mark.parametrize("setting", ["do_not_specialize", "do_not_specialize_on_alignment"])
def test_do_not_specialize(setting):
    kernel, x = tw.jit(**{setting: ["x", 1]})(increment.fn), zeros(600)
    compiled = kernel[(1,)](x, 512, BLOCK=512)
    assert kernel[(1,)](x[1:], 7, BLOCK=512) is compiled
    known = _runtime.unpack_facts(compiled.facts)["arguments"]
    assert [divisor for divisor, *_ in known] == [1, 1]
    assert x[:9].tolist() == [1, 2, 2, 2, 2, 2, 2, 2, 1]


SHIFT = tl.constexpr(1)


def test_a_global_that_changes_is_compiled_again(monkeypatch):
    @tw.jit
    def kernel(out):
        tl.store(out, SHIFT)

    out = zeros()
    first = kernel[(1,)](out)
    monkeypatch.setitem(globals(), "SHIFT", tl.constexpr(5))
    kernel[(1,)](out)
    assert out.item() == 5
    monkeypatch.undo()
    assert kernel[(1,)](out) is first and out.item() == 1


def test_the_target_follows_the_environment(monkeypatch):
    x = zeros(64)
    for target in ("sm_70", "sm_80", "sm_70"):
        monkeypatch.setenv("TILEWRIGHT_TARGET", target)
        assert f".target {target}" in increment[(1,)](x, 64).asm["ptx"]
    monkeypatch.setenv("TILEWRIGHT_TARGET", "sm_61")
    with pytest.raises(ValueError, match="one of sm_70, .*found 'sm_61'"):
        increment[(1,)](x, 64)


def test_grids():
    x, seen = zeros(128), {}
    increment[(0,)](x, 128)
    increment[(2, 0)](x, 128)
    assert not x.any()
    increment[(np.int64(1), torch.tensor(1))](x, 128)
    increment[lambda meta: seen.update(meta) or [2]](x, 128)
    assert x.tolist() == [2] * 64 + [1] * 64 and seen == {"x": x, "n": 128, "BLOCK": 64}


@pytest.mark.parametrize(
    "grid, error, message",
    [
        ((), ValueError, "one, two or three axes"),
        ((1.0,), TypeError, "must hold integers"),
        ((2**31,), ValueError, "sizes from 0 to"),
        ((2**70,), ValueError, "sizes from 0 to"),
        ((1, 65536), ValueError, "axis 1 of the grid is too large"),
        (lambda meta: 4, TypeError, "must be a tuple .* but it is 4"),
        (lambda meta: meta["missing"], KeyError, "missing"),
    ],
)
def test_bad_grids(grid, error, message):
    with pytest.raises(error, match=message):
        increment[grid](zeros(64), 64)


@pytest.mark.parametrize(
    "keywords, error, message",
    [
        ({"n": 3}, TypeError, "increment got two values for argument 'n'"),
        ({"num_wraps": 4}, TypeError, "no argument or launch option named 'num_wraps'"),
        ({"num_warps": 64}, ValueError, "num_warps must be a power of two from 1 to 32"),
        ({"num_warps": 4.0}, TypeError, "num_warps must be an integer"),
        ({"num_stages": -1}, ValueError, "num_stages must be from 0"),
        ({"stream": "main"}, TypeError, "stream must be a CUDA stream"),
        ({"BLOCK": {}}, TypeError, "'BLOCK' .* must be hashable"),
    ],
)
def test_bad_keywords(keywords, error, message):
    with pytest.raises(error, match=message):
        increment[(1,)](zeros(64), 64, **keywords)


def test_values_without_end_are_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested too deeply"):
        increment[(1,)](zeros(64), 64, endless)
    with pytest.raises(ValueError, match="at most 512 run-time arguments"):
        put[(1,)](zeros(), (0,) * 600)
    with pytest.raises(ValueError, match="does not fit in 64 bits"):
        put[(1,)](zeros(), 2**64)


def test_a_parameter_may_have_the_name_of_an_option():
    @tw.jit
    def kernel(target, stream, num_warps: tl.constexpr):
        tl.store(target, stream + num_warps)

    out = zeros()
    assert kernel[(1,)](target=out, stream=10, num_warps=2).metadata.num_warps == 2
    assert out.item() == 12


def test_replacing_run_is_honoured(monkeypatch):
    calls, x = [], zeros(64)

    class Logged(tw.JITFunction):
        def run(self, *args, note=None, **kwargs):
            calls.append((note, kwargs["grid"], kwargs["warmup"]))
            return super().run(*args, **kwargs)

    Logged(increment.fn)[(1,)](x, 64, note="subclass")
    kernel = fresh(increment)
    kernel[(1,)](x, 64)
    kernel.run = lambda *args, **kwargs: calls.append("instance")
    kernel[(1,)](x, 64)
    monkeypatch.setattr(tw.JITFunction, "run", lambda *args, **kwargs: calls.append("class"))
    increment[(1,)](x, 64)
    assert calls == [("subclass", (1,), False), "instance", "class"] and (x == 2).all()


def test_a_kernel_keeps_no_tensor_and_can_be_collected():
    kernel, x = tw.autotune([tw.Config({"BLOCK": 64})], key=[])(fresh(increment)), zeros(64)
    compiled = [kernel[(1,)](x, 64) for _ in range(2)]
    references = [weakref.ref(each) for each in (x, kernel, kernel.fn, *compiled)]
    del x
    assert references[0]() is None
    del kernel, compiled
    gc.collect()
    assert not any(reference() for reference in references)
