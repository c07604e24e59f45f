"""`tw.testing.roofline` counts what a launch really does."""

import pytest
import torch
from small_kernels import gemm, increment, scale, softmax
from subject import DEVICE

import tilewright as tw
from tilewright.testing import Roofline, roofline


def test_masked_elements_are_not_counted():
    x, out = torch.ones(2, 4096, device=DEVICE)
    found = roofline(lambda: scale[(64,)](x, out, 1024, 2.0))
    assert (found.bytes_loaded, found.bytes_stored, found.limit) == (4096, 4096, "memory")
    assert (found.share is None) == (DEVICE == "cpu")


def test_a_product_counts_each_byte_once(each_target):
    a, b, out = torch.ones(3, 256, 256, dtype=torch.half, device=DEVICE)
    found = roofline(lambda: gemm[(2, 4)](out, a, b, 256, 256, 256, 1.0))
    assert (found.bytes_loaded, found.bytes_stored) == (2 * 2 * 256**2, 2 * 256**2)
    products = found.operations.get("tensor16", 0) + found.operations["fp32"] - 256**2
    # A loop that leaves its last step of 16 to the next iteration starts with one of zeros.
    depth = 256 + 16 * (each_target in ("sm_80", "sm_89"))
    assert products == 2 * 256**2 * depth and ("tensor16" in found.operations) == (
        each_target != "sm_70"
    )
    assert (out == 256).all()


def test_exponentials_have_their_own_unit():
    x, out = torch.ones(2, 8, 1024, device=DEVICE)
    found = roofline(lambda: softmax[(8,)](out, x, 1024))
    assert 8 * 1024 <= found.operations["special"] <= 2 * 8 * 1024


def test_counting_changes_no_tensor():
    x = torch.zeros(64)
    found = roofline(lambda: [increment[(1,)](x, 64) for _ in range(2)])
    assert found.bytes_stored == 512 and (x == 2).all()


def test_the_share_is_that_of_the_tightest_bound():
    found = Roofline("H100", 1, 1, {"fp32": 9}, {"memory": 0.002, "fp32": 0.003}, 0.004)
    assert (found.limit, found.share) == ("fp32", 0.75)
    assert str(found).endswith("4.0 us: 75% of the roofline of the H100, set by fp32")


def test_a_function_without_a_launch_is_refused():
    with pytest.raises(ValueError, match="launches a kernel"):
        tw.testing.roofline(lambda: None)
