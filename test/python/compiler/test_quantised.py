"""Products with packed weights and with scales in groups, as quantised models have them."""

import pytest
import torch
from subject import DEVICE, tl, tw
from test_tensor_cores import MULTIPROCESSORS, integers, product, unchecked  # noqa: F401


def remark_texts(kernel, name):
    return [remark.text for remark in kernel.remarks if remark.name == name]


@tw.jit
def packed_product(out, a, words, K, HOW: tl.constexpr, ROWS: tl.constexpr):
    m, n, k = tl.arange(0, ROWS), tl.arange(0, 64), tl.arange(0, 64)[:, None]
    acc = tl.zeros((ROWS, 64), tl.float32)
    walking = words + k // 8 * 64 + n[None, :]
    for start in range(0, K, 64):
        if HOW == "walking":
            packed = tl.load(walking)
            walking += 8 * 64
        elif HOW == "quotient":
            packed = tl.load(words + (start + k) // 8 * 64 + n[None, :])
        else:
            packed = tl.load(words + (((start + k) >> 3) << 6) + n[None, :])
        x = tl.load(a + m[:, None] * K + start + tl.arange(0, 64)[None, :])
        acc = tl.dot(x, (((packed >> (k % 8 * 4)) & 15) - 8).to(x.dtype), acc)
    tl.store(out + m[:, None] * 64 + n[None, :], acc)


@pytest.mark.parametrize("how", ["walking", "quotient", "shift"])
@pytest.mark.parametrize(("rows", "dtype"), [(16, torch.float16), (64, torch.bfloat16)])
def test_packed_words_are_loaded_once_and_unpacked_without_conversions(how, rows, dtype):
    a = integers(rows, 192, dtype=dtype)
    words = torch.randint(-(2**31), 2**31, (24, 64), dtype=torch.int32).to(DEVICE)
    out = torch.empty(rows, 64, device=DEVICE)
    kernel = packed_product[(1,)](out, a, words, 192, how, rows)
    shifts = 4 * torch.arange(8, device=DEVICE)[:, None]
    levels = ((words[:, None] >> shifts) & 15).reshape(192, 64) - 8
    assert torch.equal(out.double(), product(a, levels))
    assert "only 512 of 4096" in remark_texts(kernel, "shared-repeats")[0]
    assert "cvt.rn.f32.s32" not in kernel.asm["ptx"]


@tw.jit
def fields(out, x, MASK: tl.constexpr, ADDED: tl.constexpr, LESS_NEXT: tl.constexpr):
    i = tl.arange(0, 256)
    value = (tl.load(x + i) & MASK) + ADDED
    if LESS_NEXT:
        value = (tl.load(x + i) & MASK) - (tl.load(x + 255 - i) & MASK)
    tl.store(out + i, value.to(out.dtype.element_ty))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("integer", [torch.int8, torch.uint8, torch.int32])
@pytest.mark.parametrize(
    ("mask", "added", "less_next"),
    [(15, 0, False), (127, 100, False), (0x55, 127, False), (127, 0, True), (15, 0, True)],
)
def test_small_integers_convert_exactly_even_where_they_wrap(half, integer, mask, added, less_next):
    x = torch.arange(256).to(DEVICE, integer)
    out = torch.empty(256, dtype=half, device=DEVICE)
    fields[(1,)](out, x, mask, added, less_next, num_warps=1)
    expected = (x & mask) - (x.flip(0) & mask) if less_next else (x & mask) + added
    assert torch.equal(out, expected.float().to(half))


@tw.jit
def counted_up(out, steps):
    count, total = tl.zeros((64,), tl.int32), tl.zeros((64,), tl.float32)
    for _ in range(steps):
        total = tl.maximum(total, count.to(tl.float16).to(tl.float32))
        count += 1000
    tl.store(out + tl.arange(0, 64), total)


def test_integer_that_a_loop_carries_is_not_taken_for_as_small_as_it_starts():
    out = torch.empty(64, device=DEVICE)
    counted_up[(1,)](out, 9, num_warps=1)
    assert out.tolist() == [8000] * 64


@tw.jit
def block_scaled(out, a, b, scales, origin, N, kept, steps, group, EDGE: tl.constexpr):
    m, k = tl.arange(0, 64), tl.arange(0, 64)
    column = tl.program_id(0) * 128 + tl.arange(0, 128)
    n = (tl.program_id(0) + origin) * 128 + tl.arange(0, 128)
    acc = tl.zeros((64, 128), tl.float32)
    for step in range(steps):
        x = tl.load(a + (64 * step + m)[:, None] * 64 + k[None, :])
        y = tl.load(b + (64 * step + k)[:, None] * 256 + column[None, :])
        if EDGE == "mask":
            scale = tl.load(scales + n // group * steps + step, mask=n < N, other=5)
        else:
            scale = tl.load(scales + n % N // group * steps + step)
        acc += tl.dot(x, y) * scale[None, :]
    if kept is None:
        tl.store(out + m[:, None] * 256 + column[None, :], acc, mask=n[None, :] < N)
    else:
        tl.store(out + m[:, None] * 256 + column[None, :], acc, mask=n[None, :] < kept)


def run_block_scaled(edge, origin=0, limit=200, kept=None):
    a, b, scales = integers(3, 64, 64), integers(3, 64, 256), integers(8, 3, dtype=torch.float32)
    out = torch.zeros(64, 256, device=DEVICE)
    kernel = block_scaled[(2,)](out, a, b, scales[4:], origin, limit, kept, 3, 128, edge)
    n = torch.arange(256, device=DEVICE) + 128 * origin
    group = (n if edge == "mask" else n.fmod(limit)).div(128, rounding_mode="trunc")
    factors = scales[4 + group].T
    if edge == "mask":
        factors = factors.where(n < limit, 5)
    expected = (product(a, b) * factors[:, None]).sum(0) * (n < (kept or limit))
    assert torch.equal(out.double(), expected)
    return remark_texts(kernel, "shared-repeats")


@pytest.mark.parametrize("edge", ["mask", "wrap"])
def test_scale_of_a_whole_tile_is_loaded_once(edge):
    assert "only 1 of 128" in run_block_scaled(edge)[0]


@pytest.mark.parametrize("edge", ["mask", "wrap"])
def test_columns_past_the_edge_keep_their_own_scale_if_they_are_stored(edge):
    assert not any("only 1 of" in text for text in run_block_scaled(edge, kept=230))


@pytest.mark.parametrize("edge", ["mask", "wrap"])
def test_negative_columns_take_a_variant_that_still_has_a_producer(edge):
    assert run_block_scaled(edge, origin=-1, limit=100) == []


@tw.jit
def small_products(out, a, b, steps):
    i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    acc = tl.zeros((32, 32), tl.float32)
    for step in range(steps):
        score = tl.dot(tl.load(a + 1024 * step + i), tl.load(b + 1024 * step + i))
        acc += score - tl.sum(score, 1)[:, None]
    tl.store(out + 1024 * tl.program_id(0) + i, acc)


def test_small_dots_take_fewer_warps_in_a_crowded_grid_and_give_the_same_bits():
    a, b = torch.randn(2, 3, 32, 32).to(DEVICE, torch.float16)
    out = torch.empty(16 * MULTIPROCESSORS, 32, 32, device=DEVICE)
    alone = torch.empty(32, 32, device=DEVICE)
    assert small_products[(1,)](alone, a, b, 3).metadata.threads >= 128
    assert small_products[(len(out),)](out, a, b, 3).metadata.threads == 32
    assert torch.equal(out, alone.expand_as(out))


@tw.jit
def sigmoids(out, x, numerator):
    i = tl.arange(0, 512)
    tl.store(out + i, numerator / (1 + tl.exp(-tl.load(x + i))))


@pytest.mark.parametrize("numerator", [1.0, -88.0, 1e30])
def test_sigmoid_keeps_its_accuracy_at_both_ends(numerator):
    ends = [-float("inf"), float("inf"), float("nan"), -88.5, -88.0, -87.0, 88.5, 104.0]
    x = torch.cat([torch.linspace(-80, 80, 504), torch.tensor(ends)]).to(DEVICE)
    out = torch.empty_like(x)
    kernel = sigmoids[(1,)](out, x, numerator)
    expected = numerator * x.double().sigmoid()
    torch.testing.assert_close(out.double(), expected, rtol=1e-5, atol=0, equal_nan=True)
    assert "div." not in kernel.asm["ptx"]


@tw.jit
def scaled_in_turn(out, a, b, rows, columns, steps, ROWS: tl.constexpr, HOW: tl.constexpr):
    m, n, k = tl.arange(0, ROWS), tl.arange(0, 64), tl.arange(0, 128)
    acc = tl.full((ROWS, 64), -0.0, tl.float32)
    for step in range(steps):
        x = tl.load(a + (ROWS * step + m)[:, None] * 128 + k[None, :])
        y = tl.load(b + (64 * step + n)[None, :] * 128 + k[:, None])
        left, right = tl.load(rows + ROWS * step + m)[:, None], tl.load(columns + 64 * step + n)
        if HOW == "in turn":
            acc += tl.dot(x, y) * left * right[None, :]
        elif HOW == "reversed":
            acc = right[None, :] * (left * tl.dot(x, y)) + acc
        else:
            acc = tl.fma(tl.dot(x, y) * left, right[None, :], acc)
    tl.store(out + m[:, None] * 64 + n[None, :], acc)


@pytest.mark.parametrize("how", ["in turn", "reversed", "fused"])
@pytest.mark.parametrize(("rows", "warps"), [(64, 4), (128, 4), (128, 8)])
@pytest.mark.parametrize("steps", [0, 1, 5])
def test_scaled_products_are_added_while_the_next_one_runs(how, rows, warps, steps):
    a, b = integers(5, rows, 128), integers(5, 64, 128)
    left, right = integers(5, rows, 1).float(), integers(5, 1, 64).float()
    out = torch.empty(rows, 64, device=DEVICE)
    a8, b8 = a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn)
    kernel = scaled_in_turn[(1,)](out, a8, b8, left, right, steps, rows, how, num_warps=warps)
    assert torch.equal(out.double(), (product(a, b.mT) * left * right)[:steps].sum(0))
    assert steps > 0 or out.signbit().all()
    if kernel.metadata.target == "sm_90a":
        (mma,) = (line for line in kernel.asm["planned"].splitlines() if "tile.mma" in line)
        assert "async" in mma and mma.partition("{")[0].count("%") == 6
        assert kernel.asm["planned"].count("group = 0") == 4


@tw.jit
def divided_in_loop(out, dividends, divisor, count):
    for i in range(count):
        dividend = tl.load(dividends + i)
        tl.store(out + 2 * i, dividend // divisor)
        tl.store(out + 2 * i + 1, dividend % divisor)


@pytest.mark.parametrize("divisor", [-(2**31), -7, -1, 2, 3, 65537, 2**30 + 1, 2**31 - 1])
def test_a_loop_divides_by_multiplying(divisor):
    ends = [-(2**31) + 1, -1, 0, 1, 2**31 - 1, 2**31 - 2, divisor if divisor > 0 else 7]
    x = torch.cat([torch.tensor(ends), torch.randint(-(2**31) + 1, 2**31, (200,))])
    out = torch.empty(len(x), 2, dtype=torch.int32, device=DEVICE)
    kernel = divided_in_loop[(1,)](out, x.to(DEVICE, torch.int32), divisor, len(x))
    expected = torch.stack([x.div(divisor, rounding_mode="trunc"), x.fmod(divisor)], 1)
    assert torch.equal(out.cpu().long(), expected)
    assert "div.s32" not in kernel.asm["ptx"] and "rem.s32" not in kernel.asm["ptx"]


@tw.jit
def scaled_by_group(out, a, b, scales, first, group, steps):
    m, n, k = tl.arange(0, 16)[:, None], first * 64 + tl.arange(0, 64), tl.arange(0, 64)
    acc = tl.zeros((16, 64), tl.float32)
    for step in range(steps):
        x, y = (
            tl.load(a + step * 1024 + m * 64 + k),
            tl.load(b + (step * 64 + k[:, None]) * 256 + n),
        )
        acc += tl.dot(x, y) * tl.load(scales + n // group * 4 + step)
    tl.store(out + m * 256 + n, acc)


@pytest.mark.parametrize(("group", "steps"), [(128, 3), (64, 4), (48, 2), (0, 0)])
def test_columns_are_divided_before_the_loop_that_does_not_change_them(group, steps):
    a, b, scales = integers(4, 16, 64), integers(4, 64, 256), integers(8, 4).float()
    out = torch.zeros(16, 256, device=DEVICE)
    kernel = scaled_by_group[(1,)](out, a, b, scales, 2, group, steps)
    factors = scales[torch.arange(128, 192) // max(group, 32)].T[:, None]
    assert torch.equal(
        out[:, 128:192].double(), (product(a, b[..., 128:192]) * factors)[:steps].sum(0)
    )
    if kernel.metadata.target == "sm_90a" and group == 128:
        assert "div.s32" not in kernel.asm["ptx"].partition("mbarrier.try_wait")[2]


@tw.jit
def constant_divided_in_loop(out, divisor, count, DIVIDEND: tl.constexpr):
    for i in range(count):
        tl.store(out + 2 * i, DIVIDEND // divisor)
        tl.store(out + 2 * i + 1, DIVIDEND % divisor)


@pytest.mark.parametrize(
    ("dividend", "divisor", "expected"), [(-7, 3, [-2, -1]), (-7, -3, [2, -1]), (7, -3, [-2, 1])]
)
def test_a_loop_divides_a_constant_of_either_sign(dividend, divisor, expected):
    out = torch.empty(2, 2, dtype=torch.int32, device=DEVICE)
    constant_divided_in_loop[(1,)](out, divisor, 2, dividend)
    assert out.tolist() == [expected] * 2


@tw.jit
def softened(out, x, y):
    i = tl.arange(0, 4)
    tl.store(out + i, tl.load(x + i) / (1 + tl.abs(tl.load(y + i))))


def test_division_by_one_or_more_keeps_tiny_and_huge_dividends():
    x = torch.tensor([2.8e-45, 1.1754946e-38, 3e38, -1e-40], device=DEVICE)
    out = torch.empty_like(x)
    softened[(1,)](out, x, torch.zeros_like(x))
    assert torch.equal(out, x)


@tw.jit
def strided_rows(out, a, b, row_stride, k_stride, rows, K):
    m, n, k = tl.arange(0, 16)[:, None], tl.arange(0, 32)[None, :], tl.arange(0, 64)
    acc = tl.zeros((16, 32), tl.float32)
    for start in range(0, K, 64):
        x = tl.load(a + m * row_stride + (start + k)[None, :] * k_stride, m < rows, 0.0)
        acc = tl.dot(x, tl.load(b + n * K + start + k[:, None]), acc)
    tl.store(out + m * 32 + n, acc, m < rows)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_a_row_of_8_bit_floats_has_the_same_bits_alone_and_in_a_transposed_batch(dtype):
    torch.manual_seed(0)
    spread = (torch.randn(48, 512) * torch.randn(48, 512).mul(2).exp()).clamp(-400, 400)
    a, b = spread.to(DEVICE, dtype).split([16, 32])
    results = []
    for rows in (a[:1], a.T.contiguous().T):
        results.append(torch.empty(len(rows), 32, device=DEVICE))
        strided_rows[(1,)](results[-1], rows, b, *rows.stride(), *rows.shape)
    assert torch.equal(results[0][0], results[1][0])


@tw.jit
def decoded(out, identity, codes, scales, FORMAT: tl.constexpr):
    k, n = tl.arange(0, 32), 64 * tl.program_id(0) + tl.arange(0, 64)
    BYTES: tl.constexpr = 16 if FORMAT == "e2m1" else 32
    x = tl.load(identity + k[:, None] * 32 + k[None, :])
    y = tl.load(codes + n[None, :] * BYTES + tl.arange(0, BYTES)[:, None])
    total = tl.dot_scaled(x, None, "bf16", y, tl.load(scales + n[:, None]), FORMAT)
    tl.store(out + n[None, :] * 32 + k[:, None], total)


@pytest.mark.parametrize("form", ["e2m1", "e4m3"])
def test_every_code_under_the_least_and_the_largest_scales(form, each_target):
    exponents = torch.tensor([0, 1, 2, 7, 100, 127, 200, 245])
    codes = torch.arange(256, dtype=torch.uint8).repeat(len(exponents))
    if form == "e2m1":
        levels = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]).double()
        values = torch.cat([levels, -levels])[torch.stack([codes & 15, codes >> 4], 1).long()]
    else:
        codes[codes & 127 == 127] = 0
        values = codes.view(torch.float8_e4m3fn).double()
    values = values.view(-1, 32)
    scales = exponents.repeat_interleave(len(values) // len(exponents))
    identity, out = (
        torch.eye(32, device=DEVICE).bfloat16(),
        torch.empty(values.shape, device=DEVICE),
    )
    decoded[(len(values) // 64,)](
        out, identity, codes.to(DEVICE), scales.to(DEVICE, torch.uint8), form
    )
    expected = (values * 2.0 ** (scales[:, None] - 127).double()).bfloat16()
    assert torch.equal(out.cpu(), expected.float())


@tw.jit
def unpacking_product(out, a, packed, FIRST: tl.constexpr, STEP: tl.constexpr, MASK: tl.constexpr):
    m, k = tl.arange(0, 16), tl.arange(0, 32)[:, None]
    words = tl.load(packed + k // 8 * 16 + m[None, :])
    levels = (words >> (FIRST + k % 2 * STEP + k % 8 // 2 * 8)) & MASK
    x = tl.load(a + m[:, None] * 32 + tl.arange(0, 32)[None, :])
    tl.store(out + m[:, None] * 16 + m[None, :], tl.dot(x, (levels - 2).to(x.dtype)))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("first", "step", "mask"),
    [(0, 4, 15), (0, 2, 3), (0, 7, 1), (0, 4, 31), (0, 3, 63), (1, 4, 7), (8, 4, 15), (0, 1, 5)],
)
def test_two_fields_of_one_byte(first, step, mask, half):
    a = torch.randint(-2, 3, (16, 32), device=DEVICE).to(half)
    packed = torch.randint(-(2**31), 2**31, (4, 16), dtype=torch.int32, device=DEVICE)
    out, k = torch.empty(16, 16, device=DEVICE), torch.arange(32, device=DEVICE)[:, None]
    kernel = unpacking_product[(1,)](out, a, packed, first, step, mask, num_warps=1)
    amounts = (first + k % 2 * step + k % 8 // 2 * 8).clamp(max=31)
    levels = (packed.repeat_interleave(8, 0) >> amounts) & mask
    assert torch.equal(out, a.float() @ (levels - 2).float())
    if (first, step, mask) == (0, 4, 15):
        assert ", 4097;" in kernel.asm["ptx"]
