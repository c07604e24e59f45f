"""Making blocks, and moving their elements."""

import pytest
import torch
from harness import Raw, block, check, check_each, difference, refused, whole
from subject import tl


def counting(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.int32).view(shape)


def test_making_blocks():
    cases = {
        "tl.arange(4, 8)": block([4, 5, 6, 7]),
        "tl.zeros((2, 1), tl.bfloat16)": block([[0], [0]], "bfloat16"),
        "tl.zeros_like(x)": block([0, 0], "uint8"),
        "tl.full([], 2.5, tl.float64)": block(2.5, "float64"),
        "tl.full([2], n, tl.float16)": block([3, 3], "float16"),
        "tl.full([2], -1, tl.int8)": block([-1, -1], "int8"),
        "tl.full([2], float('-inf'), tl.bfloat16)": block([-torch.inf] * 2, "bfloat16"),
    }
    check_each(cases, x=block([1, 2], "uint8"), n=Raw(3))


def test_largest_block():
    assert tl.TRITON_MAX_TENSOR_NUMEL == 1024 * 1024
    refused("tl.zeros((2048, 1024), tl.int8)", "too large")


def test_broadcasting_pads_on_the_left():
    x, y = counting(4, 1, 2), counting(8, 1)
    cases = {
        "x + y": x + y,
        "tl.broadcast(x, y)[1]": y.expand(4, 8, 2),
        "tl.broadcast_to(x, (4, 2, 2))": x.expand(4, 2, 2),
        "y.broadcast_to(8, 4)": y.expand(8, 4),
        "y[None, :, None]": y[None, :, None],
        "tl.expand_dims(y, (0, -1))": y[None, :, :, None],
        "n.expand_dims(0)": block([3]),
        "n[None, None]": block([[3]]),
    }
    check_each(cases, x=x, y=y, n=block(3))
    refused("x + tl.arange(0, 4)", "cannot be broadcast together", x=x)


@pytest.mark.parametrize("dtype", ["int1", "int8", "float16", "float32", "int64"])
def test_reshape_and_transpose(dtype):
    x = whole(4, 8, 16, low=-1, high=99, dtype=dtype)
    cases = {
        "tl.reshape(x, (32, 16))": x.reshape(32, 16),
        "x.reshape(2, 256)": x.reshape(2, 256),
        "tl.ravel(x)": x.ravel(),
        "tl.trans(x)": x.transpose(1, 2),
        "x.trans(1, 0, 2)": x.transpose(0, 1),
        "tl.permute(x, (2, 0, 1))": x.permute(2, 0, 1),
        "x.permute(1, 2, 0).ravel()": x.permute(1, 2, 0).ravel(),
        "x.reshape(32, 16).T": x.reshape(32, 16).T,
    }
    check_each(cases, x=x)
    refused("x.reshape(4, 4)", "cannot reshape", x=x)


@pytest.mark.filterwarnings("ignore:view is deprecated")
def test_reordering_forms_keep_the_elements():
    x = counting(16)
    cases = {
        "tl.sort(tl.view(x, (4, 4)).view(16))": x,
        "tl.sort(tl.cat(x + 16, x, can_reorder=True))": counting(32),
    }
    check_each(cases, x=x)


def test_one_element_as_a_scalar():
    check("x.item(), x.reshape([])", (block(-2.5, "float16"),) * 2, x=block([[-2.5]], "float16"))


@difference
def test_item_is_also_a_function():
    check("tl.load(tl.item(p + tl.arange(1, 2)))", block(6), p=Raw(block([5, 6])))


def test_join_split_and_interleave():
    x, y = counting(4, 32), -counting(4, 32)
    pairs = torch.stack([x, y], -1)
    cases = {
        "tl.join(x, y)": pairs,
        "tl.split(pairs)[0]": x,
        "pairs.split()[1]": y,
        "tl.interleave(x, y)": pairs.view(4, 64),
        "tl.join(n, n + 1)": block([3, 4]),
        "tl.split(tl.join(n, n + 1))[1]": block(4),
        "tl.join(x, n)": torch.stack([x, torch.full_like(x, 3)], -1),
    }
    check_each(cases, x=x, y=y, pairs=pairs, n=block(3))
    refused("tl.split(x)", "last axis of size 2", x=x)


def test_flip():
    x = whole(4, 2, 64, high=999)
    check_each(
        {"tl.flip(x, 0)": x.flip(0), "x.flip(1)": x.flip(1), "tl.flip(x, -1)": x.flip(2)}, x=x
    )


@pytest.mark.parametrize(("axis", "shape"), [(0, (2, 32)), (0, (64, 32)), (1, (8, 128))])
def test_gather(axis, shape):
    x = counting(8, 32)
    i = whole(*shape, low=0, high=x.shape[axis], dtype="int64")
    check(f"tl.gather(x, i, {axis}), x.gather(i, {axis})", (x.gather(axis, i),) * 2, x=x, i=i)


def test_squeeze_and_unsqueeze():
    x = whole(4, 1, 8)
    cases = {
        "tl.squeeze(x, 1)": x.squeeze(1),
        "tl.squeeze(x, -2)": x.squeeze(1),
        "tl.unsqueeze(x, 0)": x[None],
        "tl.unsqueeze(x, -1)": x[..., None],
        "tl.squeeze(tl.unsqueeze(x, 2), 2)": x,
    }
    check_each(cases, x=x)
    refused("tl.squeeze(x, 0)", "size 1 along axis 0", x=x)
    refused("tl.unsqueeze(x, 4)", "out of range", x=x)
