"""Tensors of 2^31 elements or more get a variant whose offsets do not wrap."""

import mmap

import numpy as np
import pytest
import torch
from small_kernels import increment

import tilewright as tw
import tilewright.language as tl
from tilewright import _runtime


@tw.jit
def mark_rows(x, stride):
    tl.store(x + tl.program_id(0) * stride + tl.arange(0, 16), 1 + tl.program_id(0))


@pytest.fixture
def untouched():
    """Three GiB that take no memory until they are written."""
    return np.frombuffer(mmap.mmap(-1, 3 << 30, mmap.MAP_PRIVATE), np.int8)


def is_huge(x):
    return _runtime.unpack_facts(mark_rows.warmup(x, 16).facts)["has_huge_tensor"]


def test_the_storage_counts_and_not_the_size(untouched):
    assert is_huge(np.empty(2**31, np.int8)) and not is_huge(np.empty(2**31 - 2**20 - 1, np.int8))
    assert is_huge(untouched[:16]) and is_huge(untouched[-16:])
    assert is_huge(untouched[:: 2**30]) and is_huge(untouched[:: -(2**30)])
    assert not is_huge(untouched.view(np.int16))


def test_rows_past_two_billion_elements(untouched):
    rows = untouched.reshape(3, 2**30)
    mark_rows[(3,)](rows, 2**30)
    assert rows[:, 15:17].tolist() == [[1, 0], [2, 0], [3, 0]]


def test_a_first_row_leads_to_rows_past_two_billion_elements(untouched):
    rows = torch.from_numpy(untouched).view(3, 2**30)
    mark_rows[(3,)](rows[0, :16], 2**30)
    assert rows[:, 15:17].tolist() == [[1, 0], [2, 0], [3, 0]]


@pytest.mark.parametrize("n", [2**31 - 1, 2**31 - 600])
def test_a_last_block_that_reaches_past_two_billion_elements(untouched, n):
    @tw.jit
    def fill_last_block(x, n):
        at = n // 1000 * 1000 + tl.arange(0, 1000)
        tl.store(x + at, 1, mask=at < n)

    fill_last_block[(1,)](untouched[:n], n)
    assert untouched[n - 2 : n + 2].tolist() == [1, 1, 0, 0]


@pytest.mark.gpu
def test_three_billion_elements():
    n = 3_000_000_001
    x = torch.zeros(n + 5000, dtype=torch.int8, device="cuda")
    increment[(tw.cdiv(n, 4096),)](x, n, BLOCK=4096)
    assert x[:n].min() == x[:n].max() == 1 and not x[n:].any()
