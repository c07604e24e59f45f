"""Programs whose plainest PTX NVIDIA's assembler gets wrong.

Only a GPU would show the wrong values, so each test also looks for the form that causes them.
"""

import re

import pytest
import torch
from exact import blank, check, given, whole
from subject import tl, tw

pytestmark = pytest.mark.usefixtures("unchecked")


def predicates_set_twice(ptx):
    targets = re.findall(r"^\t(?:setp\.\S+|\w+\.pred)\s+(%p\d+),", ptx, re.MULTILINE)
    assert targets
    return {name for name in targets if targets.count(name) > 1}


def takes_high_half_by_move(ptx):
    return bool(re.search(r"mov\.b64\s+\{[^}]*\}, %rd", ptx))


@pytest.mark.parametrize("warps", [1, 4])
def test_a_flag_is_counted_as_it_was_before_it_changed(warps):
    @tw.jit
    def kernel(x, out, turns):
        at = tl.arange(0, 256)
        count = tl.load(x + at)
        flag = count > 0
        for turn in range(turns):
            was = flag.to(tl.int32)
            flag = (count + turn) % 3 == 0
            count += tl.max(count) % 2
            count += was
        tl.store(out + at, count)

    x, out = whole(256, low=0, dtype=torch.int32), blank(256, dtype=torch.int32)
    compiled = kernel[(1,)](x, out, 5, num_warps=warps)
    count, flag = x, x > 0
    for turn in range(5):
        count, flag = count + count.max() % 2 + flag, (count + turn) % 3 == 0
    check(out, count)
    assert not predicates_set_twice(compiled.asm["ptx"])


@pytest.mark.parametrize("how", ["remainder", "umulhi", "shift"])
def test_the_high_half_of_a_product_is_multiplied_again_in_a_loop(how):
    @tw.jit
    def kernel(x, out, n, reciprocal, divisor, HOW: tl.constexpr):
        for i in range(n):
            v = tl.load(x + i)
            if HOW == "remainder":
                rest = v % divisor
            elif HOW == "umulhi":
                rest = v - tl.umulhi(v, reciprocal) * divisor
            else:
                rest = v - ((v.to(tl.int64) * reciprocal) >> 32).to(tl.int32) * divisor
            tl.store(out + i, rest)

    x, out = given([5, 47, 48, 1000, 123456]), blank(5, dtype=torch.int32)
    compiled = kernel[(1,)](x, out, 5, 2**32 // 47 + 1, 47, how)
    check(out, x % 47)
    assert not takes_high_half_by_move(compiled.asm["ptx"])


def test_the_low_half_of_a_long_integer_is_negated_before_it_is_shifted():
    @tw.jit
    def kernel(x, y, out):
        at = tl.arange(0, 4)
        tl.store(out + at, (-(tl.load(x + at) // 3).to(tl.int32) >> 5) + tl.load(y + at))

    x, y = given([3, 100, 96, -1000], torch.int64), given([0, 10, 20, 30])
    compiled = kernel[(1,)](x, y, out := blank(4, dtype=torch.int32))
    check(out, given([-1, 8, 19, 40]))
    assert "neg.s32" not in compiled.asm["ptx"]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int16])
@pytest.mark.parametrize("extreme", ["min", "max"])
def test_the_extreme_of_differences_that_are_negations(extreme, dtype):
    @tw.jit
    def kernel(x, out, EXTREME: tl.constexpr):
        row = tl.load(x + tl.arange(0, 4096))
        before = row - tl.cumsum(row, 0).to(row.dtype)
        tl.store(out, tl.min(before) if EXTREME == "min" else tl.max(before))

    x = whole(4096, low=-4, high=4, dtype=dtype)
    compiled = kernel[(1,)](x, out := blank(1, dtype=dtype), extreme, num_warps=16)
    check(out, getattr(x - x.cumsum(0), extreme)().to(dtype)[None])
    operands = re.findall(rf"\s{extreme}\.s(?:16|32)\s+%\w+, ([^;]+);", compiled.asm["ptx"])
    assert set(operands) == {"x, y"}


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.int32, torch.int64])
@pytest.mark.parametrize("spelling", ["abs", "where", "maximum"])
def test_the_magnitude_of_the_least_integer_is_negative(spelling, dtype):
    @tw.jit
    def kernel(x, out, SPELLING: tl.constexpr):
        at = tl.arange(0, 4)
        v = tl.load(x + at)
        if SPELLING == "abs":
            magnitude = tl.abs(v)
        elif SPELLING == "where":
            magnitude = tl.where(v < 0, -v, v)
        else:
            magnitude = tl.maximum(v, -v)
        tl.store(out + at, 1, magnitude < 0)

    limits = torch.iinfo(dtype)
    x, out = given([limits.min, limits.min + 1, 0, limits.max], dtype), given([0, 0, 0, 0])
    compiled = kernel[(1,)](x, out, spelling)
    check(out, given([1, 0, 0, 0]))
    assert not re.search(r"abs\.s\d+\s+%", compiled.asm["ptx"])


def test_the_negation_of_the_least_short_integer_wraps():
    @tw.jit
    def kernel(x, signs, wide):
        at = tl.arange(0, 4)
        negated = -tl.load(x + at)
        tl.store(signs + at, 1, negated < 0)
        tl.store(wide + at, negated.to(tl.int32))

    x, signs = given([-32768, -32767, 0, 32767], torch.int16), given([0, 0, 0, 0])
    compiled = kernel[(1,)](x, signs, wide := blank(4, dtype=torch.int32))
    check(signs, given([1, 0, 0, 1]))
    check(wide, given([-32768, 32767, 0, -32767]))
    assert "neg.s16" not in compiled.asm["ptx"]


@pytest.mark.parametrize("fixed", ["some words", "a turned matrix"])
def test_a_dot_keeps_its_unchanging_operand_beside_another_of_its_shape(fixed):
    @tw.jit
    def kernel(q, k, v, out, length, FIXED: tl.constexpr):
        i = tl.arange(0, 64)
        turned, acc = tl.load(q + i[:, None] + i * 64), tl.zeros((64, 64), tl.float32)
        for n in range(0, length, 64):
            first = turned
            if FIXED == "some words":
                halves = (acc > 0).to(turned.dtype), turned
                left, right = [x.reshape(64, 2, 32).permute(0, 2, 1).split()[0] for x in halves]
                first = tl.join(left, right).permute(0, 2, 1).reshape(64, 64)
            scores = tl.dot(first, tl.load(k + (n + i)[:, None] * 64 + i).T)
            weights = tl.clamp(scores, -2, 2).to(turned.dtype)
            acc = tl.dot(weights, tl.load(v + i[:, None] * length + n + i).T, acc)
        tl.store(out + i[:, None] * 64 + i, acc)

    q, k, v = (whole(*shape, low=-2, high=2) for shape in [(64, 64), (256, 64), (64, 256)])
    # Only a 16-bit matrix can be turned in shared memory.
    inputs = (x.half() if fixed == "some words" else x for x in (q, k, v))
    compiled = kernel[(1,)](*inputs, out := blank(64, 64), 256, fixed)
    expected = torch.zeros_like(q)
    for keys, values in zip(k.split(64), v.T.split(64)):
        first = torch.cat([(expected > 0).float()[:, :32], q.T[:, :32]], 1)
        scores = (first if fixed == "some words" else q.T) @ keys.T
        expected = expected + scores.clamp(-2, 2) @ values
    check(out, expected)
    ptx = compiled.asm["ptx"]
    from_registers = len(re.findall(r"wgmma.mma_async.*\}, \{", ptx))
    if fixed == "some words":
        assert re.search(r"shfl.sync.bfly.b32.*, 0, 31", ptx)
    else:
        assert 2 * from_registers <= ptx.count("wgmma.mma_async")
