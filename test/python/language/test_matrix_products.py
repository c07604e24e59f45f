"""`dot` and `dot_scaled`."""

import pytest
import torch
from harness import INF, block, check, extension, refused, run, uniform, whole


def product(a, b, dtype="float32"):
    return block(a.double() @ b.double(), dtype)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float16", "float16", "float32"),
        ("bfloat16", "bfloat16", "float32"),
        ("float32", "float32", "float32"),
        ("float64", "float64", "float64"),
        ("int8", "int8", "int32"),
        ("float8e4nv", "float8e4nv", "float32"),
        ("float8e5", "float8e4nv", "float32"),
    ],
)
@pytest.mark.parametrize(("m", "n"), [(64, 32), (16, 16)])
def test_operand_and_result_types(left, right, result, m, n):
    a, b = (
        whole(m, 64, low=-3, high=4, dtype=left),
        whole(64, n, low=-3, high=4, dtype=right, seed=1),
    )
    c = whole(m, n, dtype=result)
    want = product(a, b, result)
    check(f"tl.dot(a, b), tl.dot(a, b, c, out_dtype=tl.{result})", (want, want + c), a=a, b=b, c=c)


def test_float16_result():
    a, c = whole(16, 16, low=-2, high=3, dtype="float16"), whole(16, 16, dtype="float16")
    check("tl.dot(a, a, c, out_dtype=tl.float16)", product(a, a, "float16") + c, a=a, c=c)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (2, 32), (32, 4)])
def test_few_rows_or_columns(m, n):
    a, b = whole(m, 16, dtype="float16"), whole(16, n, dtype="float16", seed=1)
    check("tl.dot(a, b)", product(a, b), a=a, b=b)


@pytest.mark.parametrize("batch", [(2,), (2, 4)], ids=str)
def test_batches(batch):
    a, b = whole(*batch, 16, 32, dtype="float16"), whole(*batch, 32, 16, dtype="float16", seed=1)
    check("tl.dot(a, b)", product(a, b), a=a, b=b)


def relative_error(options):
    a, b = uniform(32, 32), uniform(32, 32, seed=1)
    want = a.double() @ b.double()
    [got] = run(f"tl.dot(a, b, {options})", want.float(), a=a, b=b)
    return ((got - want).norm() / want.norm()).item()


ROUGH, FINE = (1e-4, 2e-3), (0, 1e-6)


@pytest.mark.parametrize(
    ("options", "variable", "bounds"),
    [
        ("", None, ROUGH),
        ("allow_tf32=False", None, FINE),
        ("input_precision='ieee'", None, FINE),
        ("input_precision='tf32x3'", None, FINE),
        ("input_precision='bf16x3'", None, (1e-6, 2e-5)),
        ("input_precision='bf16x6'", None, FINE),
        ("allow_tf32=True", "ieee", FINE),
        ("input_precision='tf32'", "ieee", ROUGH),
    ],
)
def test_float32_precision(options, variable, bounds, monkeypatch):
    if variable:
        monkeypatch.setenv("TRITON_F32_DEFAULT", variable)
    assert bounds[0] <= relative_error(options) <= bounds[1]


def test_tf32_truncates_its_operands():
    a = torch.full((16, 16), 1 + 2**-10 - 2**-20)
    check("tl.dot(a, b)", torch.ones(16, 16), a=a, b=torch.eye(16))


def test_tf32x3_keeps_an_infinity():
    a = torch.full((16, 16), 1.1)
    check("tl.dot(a * big, a, input_precision='tf32x3')", a * INF, a=a, big=INF)


def test_mistakes():
    a = whole(16, 16, dtype="float16")
    refused("tl.dot(a, a.to(tl.float32))", "one dtype", a=a)
    refused(
        "tl.dot(a, a, a.to(tl.int32))", r"accumulator must be a block of type fp32\[16, 16\]", a=a
    )
    refused("tl.dot(a, a, out_dtype=tl.bfloat16)", "cannot give bfloat16", a=a)
    refused("tl.dot(a.to(tl.int32), a.to(tl.int32))", "floats or int8", a=a)
    refused("tl.dot(a, a, input_precision='exact')", "must be one of 'tf32'", a=a)


@extension
def test_matmul_operator_with_a_short_inner_axis():
    a, b = whole(8, 2, dtype="float16"), whole(2, 4, dtype="float16")
    check("a @ b", product(a, b), a=a, b=b)


E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def microscaled(format, rows, seed):
    """An operand with K last, as it is stored, and its values."""
    if format == "e2m1":
        codes = whole(rows, 64, low=0, high=16, dtype="int64", seed=seed)
        packed = codes[:, 0::2] | codes[:, 1::2] << 4
        return packed.to(torch.uint8), E2M1[codes % 8] * (1 - codes // 8 * 2)
    dtype = {"e4m3": "float8e4nv", "e5m2": "float8e5", "bf16": "bfloat16", "fp16": "float16"}
    values = whole(rows, 64, low=-4, high=5, dtype=dtype[format], seed=seed)
    return values.view(torch.uint8) if format == "e5m2" else values, values.float()


@pytest.mark.parametrize(
    ("left", "right"), [("e2m1", "e2m1"), ("e4m3", "e5m2"), ("e2m1", "bf16"), ("fp16", "e4m3")]
)
def test_dot_scaled(left, right):
    inputs, factors = {}, []
    for name, format, seed in (("a", left, 0), ("b", right, 1)):
        stored, values = microscaled(format, 32, seed)
        scale = whole(32, 2, low=125, high=130, dtype="uint8", seed=seed) if "e" in format else None
        factor = 1 if scale is None else (2.0 ** (scale.float() - 127)).repeat_interleave(32, 1)
        inputs.update({name: stored.T if name == "b" else stored, f"{name}_scale": scale})
        factors.append(values * factor)
    body = f"tl.dot_scaled(a, a_scale, {left!r}, b, b_scale, {right!r})"
    check(body, product(factors[0], factors[1].T), **inputs)


def test_result_has_the_type_of_the_accumulator():
    a = whole(16, 16, low=-2, high=3, dtype="float16")
    check("tl.dot(a, a, a)", (a.float() @ a.float() + a).half(), a=a)
    refused("tl.dot(a, a, a, out_dtype=tl.float32)", "accumulator must be", a=a)
