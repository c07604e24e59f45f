"""Indexing, slicing and concatenation, held to NumPy."""

import random

import pytest
import torch
from harness import Raw, block, check, check_each, extension, refused, whole
from subject import DEVICE, tw

pytestmark = extension


def matches_numpy(x, keys, **scalars):
    cases = {}
    for key in keys:
        value = eval(f"x[{key}]", {"x": x.double().numpy(), **scalars})
        cases[f"x[{key}]"] = torch.tensor(value.copy()).to(x.dtype)
    check_each(cases, x=x, **{name: Raw(value) for name, value in scalars.items()})


@pytest.mark.parametrize("dtype", ["int1", "int8", "float16", "float32", "int64"])
def test_common_forms(dtype):
    keys = ["3", "-1, 5", ":, :32", ":, 32:", "-1, ::2", "1::2", "..., 7", "i", ":, j", "None, 2:7"]
    matches_numpy(whole(8, 64, low=-2, high=99, dtype=dtype), keys, i=5, j=-3)


@pytest.mark.parametrize("shape", [(16,), (7,), (4, 32), (6, 20), (3, 2, 9)], ids=str)
def test_random_keys(shape):
    rng = random.Random(0)

    def entry(size):
        if rng.random() < 0.3:
            return str(rng.randrange(-size, size))
        while True:
            bounds = [rng.choice([None, rng.randint(-size, size)]) for _ in range(2)]
            bounds.append(rng.choice([None, 2, 3, 4, -1, -2]))
            if range(size)[slice(*bounds)]:
                return ":".join("" if each is None else str(each) for each in bounds)

    keys = [", ".join(map(entry, shape)) for _ in range(12)]
    matches_numpy(whole(*shape, high=999), keys)


@pytest.mark.skipif(DEVICE != "cpu", reason="a failed assertion ends a context")
@pytest.mark.parametrize("index", [6, -7])
def test_run_time_index_out_of_range(index):
    with pytest.raises(tw.KernelFault, match="out of range for an axis of size 6"):
        check("x[i]", block(0), x=block(range(6)), i=Raw(index))


@pytest.mark.skipif(DEVICE != "cpu", reason="a failed assertion ends a context")
@pytest.mark.parametrize("index", [-1, 6, 2**32])
def test_gather_out_of_range(index):
    with pytest.raises(tw.KernelFault, match="out of range for an axis of size 6"):
        indices = block([0, index, 5], "int64")
        check("tl.gather(x, i, 0)", block([0, 0, 5]), x=block(range(6)), i=indices)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int64"])
def test_negative_index_of_a_type_that_cannot_hold_the_size(dtype):
    check("x[i]", block(198), x=block(range(200)), i=block(-2, dtype))


def test_indexing_keeps_every_bit():
    x = block([0x7FC00001, -(2**31), 1, 0])
    body = "f = x.to(tl.float32, bitcast=True)\ntl.join(f[0], f[i]).to(tl.int32, bitcast=True)"
    check(body, x[:2], x=x, i=Raw(1))


def test_indexing_pointers_and_slices_as_values():
    cases = {"tl.load((p + i)[2])": block(7), "i[tl.slice(1, 3, None)]": block([1, 2])}
    check_each(cases, p=Raw(block([5, 6, 7, 8])), i=block(range(4)))


@pytest.mark.parametrize(
    ("left", "right", "axis"),
    [
        ((8,), (8,), 0),
        ((4, 16), (4, 16), 0),
        ((4, 16), (4, 16), -1),
        ((4, 16), (4, 4), 1),
        ((3, 5), (3, 5), 0),
        ((2, 1, 6), (2, 7, 6), 1),
    ],
)
def test_cat(left, right, axis):
    x, y = whole(*left, high=99), whole(*right, high=99, seed=1)
    check(f"tl.cat(x, y, dim={axis})", torch.cat([x, y], axis), x=x, y=y)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x[4]", "index 4 is out of range for an axis of size 4"),
        ("x[0, 0, 0]", "too many indices"),
        ("x[2:2]", "selects nothing"),
        ("x[:n]", "compile-time integer"),
        ("x[x > 0]", "use tl.gather or tl.where"),
        ("x[True]", "an index must be an integer"),
        ("x[n > 0]", "an index must be an integer"),
        ("x[[0, 2]]", "an index cannot be a list"),
        ("x[0] = 1", "cannot assign to a part"),
        ("tl.cat(x, x.T)", "differ only along axis 0"),
    ],
)
def test_mistakes(line, message):
    refused(line, message, x=whole(4, 8), n=Raw(2))
