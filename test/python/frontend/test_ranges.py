"""Loops at the ends of the integers, and a loop's index afterwards."""

import itertools

import pytest
import torch
from harness import Raw, block, check, difference, load_module, matches_python, refused, run
from subject import DEVICE, tl, tw

pytestmark = difference

LONGEST = 9
WALK = """
    @tw.jit
    def kernel(starts, ends, steps, out, STEP: tl.constexpr):
        at = tl.program_id(0)
        out += at * {longest}
        for i in range(tl.load(starts + at), tl.load(ends + at), STEP or tl.load(steps + at)):
            tl.store(out, i)
            out += 1
            {jump}
"""
JUMPS = ["pass", "if i == 77: break", "if i == 77: return", "if i == 77: continue"]


def edges(dtype):
    low, high = getattr(tl, dtype).get_int_min_value(), getattr(tl, dtype).get_int_max_value()
    middle = (low + high + 1) // 2
    return [low, low + 1, low + 2, low + 5, middle - 1, middle, high - 4, high - 1, high]


def strides(dtype):
    half = 2 ** (getattr(tl, dtype).primitive_bitwidth - 1)
    return [1, 2, 3, half // 2, half - 1, -1, -2, -3, -half // 2, 1 - half, -half]


def check_walks(kernel, bounds, dtypes, step=None):
    """Compares the indices that the kernel visits with Python's, for the short ranges."""
    bounds = [each for each in bounds if not range(*each)[LONGEST - 1 :]]
    columns = [Raw(block(column, dtype)).value for column, dtype in zip(zip(*bounds), dtypes)]
    out = Raw(block([[77] * LONGEST] * len(bounds), dtypes[0]))
    kernel[(len(bounds),)](*columns, out.value, step)
    for each, visited in zip(bounds, out.read().tolist()):
        assert visited == [*range(*each), *[77] * LONGEST][:LONGEST], each


@pytest.mark.parametrize("checked", "01")
@pytest.mark.parametrize("jump", JUMPS)
@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_range_visits_what_pythons_does(dtype, jump, checked, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CHECKED", checked)
    kernel = load_module(WALK.format(longest=LONGEST, jump=jump)).kernel
    dtypes, ends = (dtype, dtype, dtype.lstrip("u")), edges(dtype)
    check_walks(kernel, itertools.product(ends, ends, strides(dtype)), dtypes)
    for step in strides(dtype) if jump in JUMPS[:2] else ():
        check_walks(kernel, itertools.product(ends, ends, [step]), dtypes, step)


@pytest.mark.parametrize("jump", JUMPS[:2])
@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_unsigned_index_counts_down_to_a_signed_bound(dtype, jump):
    kernel = load_module(WALK.format(longest=LONGEST, jump=jump)).kernel
    bounds = itertools.product(edges(dtype)[:-1], [-1, 0, 3], strides(dtype)[5:])
    check_walks(kernel, bounds, (dtype, "int32", dtype[1:]))


@pytest.mark.parametrize("jump", JUMPS[:2])
@pytest.mark.parametrize(
    "bounds",
    [
        (0, 2_100_000_000, 2**28),
        (2**31 - 3, 2**31 - 1, 5),
        (2 - 2**31, -(2**31), -1),
        (4 - 2**31, -(2**31), -2),
        (5 - 2**31, -(2**31), -2),
        (-(2**31), 5, -2),
        (2**31 - 1, -(2**31), -(2**31)),
        (-5, 3 * 10**9, 10**9),
        (2**63 - 2, 2**63 + 2, 1),
    ],
)
def test_constant_bounds(bounds, jump):
    out = Raw(block([77] * LONGEST, "int64"))
    run(f"for i in range{bounds}:\n    tl.store(out, i)\n    out += 1\n    {jump}", out=out)
    assert out.read().tolist() == block([*range(*bounds), *[77] * 9][:9], "int64").tolist()


def test_loop_with_a_break_that_ends_near_the_largest_integer():
    body = """
        trips = 0
        for _ in range(0, n, step):
            trips += 1
            if trips == 99:
                break
        trips
    """
    check(body, block(len(range(0, 2_100_000_000, 2**28))), n=Raw(2_100_000_000), step=Raw(2**28))


@pytest.mark.parametrize("jump", JUMPS[:2])
@pytest.mark.parametrize("bounds", [(1, 4, 2**31 - 1), (3, -(2**31), -(2**31) + 1)])
def test_step_past_the_end_is_no_overflow_of_an_address(bounds, jump):
    body = f"for i in range(a, b, c):\n    tl.store(out + i, 1, mask=i >= 0)\n    {jump}"
    out = Raw(block([0] * 4))
    run(body, out=out, **dict(zip("abc", map(Raw, bounds))))
    assert out.read().tolist() == [int(at == bounds[0]) for at in range(4)]


@pytest.mark.parametrize("bounds", ["n - 512, -1, -512", "n, m, -512", "m, n, step", "0, n, step"])
def test_loads_stay_whole_vectors(bounds):
    module = load_module(f"""
        @tw.jit
        def kernel(x, n, m, step):
            for i in range({bounds}):
                at = x + i + tl.arange(0, 512)
                tl.store(at, tl.load(at) + 1)
    """)
    ptx = module.kernel.warmup(tl.float32, 4096, 512, 512, target="sm_80").asm["ptx"]
    accesses = [line for line in ptx.splitlines() if "ld.global" in line or "st.global" in line]
    assert len(accesses) == 2 and all(".v4." in line for line in accesses)


ZERO_STEP = "trips = 0\nfor i in range(0, n, step):\n    trips += 1\ntrips"


def test_run_time_step_of_zero_ends(unchecked):
    check(ZERO_STEP, block(0), n=Raw(5), step=Raw(0))


@pytest.mark.skipif(DEVICE != "cpu", reason="a failed assertion ends a context")
def test_run_time_step_of_zero_is_reported():
    check(ZERO_STEP, block(0), n=Raw(0), step=Raw(0))
    with pytest.raises(tw.KernelFault, match="must not be zero"):
        run(ZERO_STEP, block(0), n=Raw(5), step=Raw(0))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(n):\n    t = t * 3 + j\n    for j in range(i + 2):\n        pass",
        "while t < 99:\n    t = t * 2 + j + 9\n    for j in range(n):\n        pass",
        "while j < n:\n    t += 1\n    for j in range(t):\n        pass",
        "for i in tl.static_range(3):\n    t = t * 9 + j\n    for j in range(n - i):\n        pass",
        "for i in range(4):\n    if i == 2:\n        t += j\n    else:\n"
        "        for j in range(n + i):\n            pass",
        "for i in range(4):\n    t += j\n    for j in range(n):\n        pass\n"
        "    if i:\n        continue\n    j = 50",
        "for i in range(4):\n    for j in range(n):\n        pass\n"
        "    if i == 2:\n        break\n    j = 50\nt = j",
        "if n > 3:\n    for j in range(n, 0, -2):\n        pass\nt = j",
        "for j in range(9):\n    if j == n:\n        break\nt = j",
        "for j in range(n):\n    j = j * 7\nt = j",
        "for j in range(n):\n    for j in range(3):\n        pass\n    t += j\nt += j",
        "for j in range(n):\n    pass\nfor j in range(n - 4):\n    pass\nj += 1\nt = j",
        "for j in range(n):\n    pass\nfor j in range(j):\n    t += j",
        "for k in range(n):\n    pass\nt = k",
    ],
)
def test_index_after_its_loop(body):
    lines = ["j, t = -5, 0", *body.splitlines(), "return t"]
    matches_python("def f(n, k=41):\n" + "".join(f"    {line}\n" for line in lines))


def test_index_of_an_inner_loop_read_in_the_next_outer_iteration():
    out = Raw(block([0] * 3))
    body = "j = -1\nfor i in range(n):\n    tl.store(out + i, j)\n    for j in range(i + 2): pass"
    run(body, out=out, n=Raw(3))
    assert out.read().tolist() == [-1, 1, 2]


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_empty_loop_leaves_an_index_of_another_type(dtype):
    body = "j = -5\nfor j in range(n, 2 * n):\n    pass\nj.to(tl.int64)"
    for n, last in ((0, -5), (4, 7)):
        check(body, block(last, "int64"), n=block(n, dtype))


def test_name_of_an_index_may_hold_other_types():
    body = """
        i, total = tl.arange(0, 4), 0
        for _ in range(n):
            i = tl.arange(0, 4)
            total += tl.sum(i)
            for i in range(n):
                i = i + tl.arange(0, 2)
                total += tl.sum(i)
        total
    """
    check(body, block(20), n=Raw(2))
    refused("i = 0\nfor i in range(n):\n    i = 0.5\ni + 1", "another type", n=Raw(2))


@tw.jit
def count_trips(out, start, stop, HOW: tl.constexpr):
    trips = tl.zeros((), tl.int64)
    if HOW == "while":
        while start < stop:
            start, trips = start + 1, trips + 1
    elif HOW == "down":
        for _ in range(stop, start, -1):
            trips += 1
    else:
        for _ in range(start, stop):
            trips += 1
    tl.store(out, trips)


@pytest.mark.parametrize("how", ["up", "down", "while"])
def test_a_loop_of_more_than_2_to_the_31_trips(how, unchecked):
    out = torch.zeros(1, dtype=torch.int64, device=DEVICE)
    count_trips[(1,)](out, -1_500_000_000, 1_500_000_000, how)
    assert out.item() == 3_000_000_000
