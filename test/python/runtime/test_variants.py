"""A kernel is compiled again only for a fact that can widen an access."""

import pytest

import tilewright as tw
import tilewright.language as tl

F8, F32 = tl.float8e4nv, tl.float32
ROWS = (1, 2, 3, 4, 8, 16, 17, 32, 4096)


@tw.jit
def scaled_gemm(c, a, b, scales, M, N, K, a_m, a_k, scales_m, WRAPS: tl.constexpr):
    m, n = tl.program_id(0) * 64 + tl.arange(0, 64), tl.program_id(1) * 64 + tl.arange(0, 64)
    k, rows = tl.arange(0, 128), m % M if WRAPS else m
    x, y = a + rows[:, None] * a_m + k[None, :] * a_k, b + k[:, None] + n[None, :] * K
    total = tl.zeros((64, 64), tl.float32)
    for step in range(K // 128):
        product = tl.dot(tl.load(x, None if WRAPS else (m < M)[:, None]), tl.load(y))
        total += product * tl.load(scales + rows * scales_m + step, m < M)[:, None]
        x, y = x + 128 * a_k, y + 128
    tl.store(c + m[:, None] * N + n[None, :], total, m[:, None] < M)


def variants(rows, strides, wraps, target="sm_90"):
    types = tl.bfloat16, F8, F8, F32
    return [scaled_gemm.warmup(*types, M, 256, 512, *strides, wraps, target=target) for M in rows]


@pytest.mark.parametrize("wraps", [False, True])
def test_one_variant_serves_any_number_of_rows(wraps):
    [only] = set(variants(ROWS, (512, 1, 4), wraps))
    assert "cp.async" in only.asm["ptx"]


def test_rows_that_are_contiguous_are_asked_about():
    odd, even = variants((17, 32), (1, 512, 4), False, "sm_80")
    assert "cp.async" in even.asm["ptx"] and odd.asm["ptx"] != even.asm["ptx"]


@tw.jit
def block_pointer(x, stride, n):
    window = tl.make_block_ptr(x, (64, n), (n, stride), (0, 0), (16, 32), (1, 0))
    for _ in range(n):
        tl.store(window, tl.zeros((16, 32), tl.float32), boundary_check=(0, 1))
        window = tl.advance(window, (16, 0))


@tw.jit
def transposed(x, stride, n):
    i, j = tl.arange(0, 32)[:, None], tl.arange(0, 16)[None, :]
    tl.store((x + i * stride + j * n).T, 1, (i < n).broadcast_to(32, 16).T)


@pytest.mark.parametrize("kernel", [block_pointer, transposed], ids=lambda each: each.__name__)
def test_a_divisor_counts_only_with_a_stride_of_one(kernel):
    def compiled(stride, n):
        return kernel.warmup(F32, stride, n, target="sm_80")

    assert "st.global.v4" in compiled(1, 64).asm["ptx"]
    assert compiled(1, 64) is not compiled(1, 63)
    assert compiled(3, 64) is compiled(3, 63)


def test_the_bound_of_a_search_is_no_fact():
    @tw.jit
    def find(out, starts, n):
        left, right = 0, n
        while left < right:
            middle = (left + right) // 2
            if tl.load(starts + middle) <= tl.program_id(0):
                left = middle + 1
            else:
                right = middle
        tl.store(out + left + tl.arange(0, 64), 1.0)

    assert len({find.warmup(F32, tl.int32, n, target="sm_90") for n in ROWS}) == 1
