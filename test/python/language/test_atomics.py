"""Atomic updates, loads, stores and polls."""

import pytest
import torch
from harness import DTYPES, Raw, block, check, difference, extension, refused, run, same, whole
from subject import DEVICE, tw

UPDATES = {
    "add": lambda a, b: a + b,
    "max": max,
    "min": min,
    "xchg": lambda a, b: b,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
}
CASES = [(name, dtype) for name in UPDATES for dtype in ("int32", "uint32", "int64", "uint64")]
CASES += [(name, f"float{bits}") for name in ("add", "max", "min", "xchg") for bits in (32, 64)]
CASES += [("add", "float16"), ("add", "bfloat16")]
CASES += [pytest.param(name, "float16", marks=extension) for name in ("max", "min")]


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_update_returns_the_old_value(name, dtype):
    old, new = block([3, -3, 5, -5, 0, 7, -1, 2], dtype), block([4, -4, -2, 2, -6, 0, 0, 9], dtype)
    data = Raw(old)
    body = f"i = tl.arange(0, 8)\ntl.where(i < 7, tl.atomic_{name}(p + i, x, mask=i < 7), x)"
    check(body, block(old.tolist()[:7] + [9], dtype), p=data, x=new)
    updated = list(map(UPDATES[name], old.tolist(), new.tolist()))
    same(data.read(), block(updated[:7] + [2], dtype))


def test_updates_as_methods():
    data = Raw(block([12] * 8))
    names = [*UPDATES, "cas"]
    calls = [
        f"(p + {at}).atomic_{name}({'12, ' * (name == 'cas')}10)" for at, name in enumerate(names)
    ]
    run("\n".join(calls), p=data)
    same(data.read(), block([22, 12, 10, 10, 8, 14, 6, 10]))


@pytest.mark.parametrize("warps", [1, 8])
def test_each_element_and_each_scalar_is_applied_once(warps):
    data = Raw(block([0, 0]))
    body = "tl.atomic_add(p, 1)\ntl.atomic_add(p + 1 + tl.zeros([4], tl.int32), 1)"
    run(body, p=data, grid=3, options={"num_warps": warps})
    same(data.read(), block([3, 12]))


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64", "float16", "float32", "float64"])
def test_compare_and_swap(dtype):
    old, expected, new = (block(each, dtype) for each in ([1, 2, 3, 4], [1, 0, 3, 0], [9, 8, 7, 6]))
    data = Raw(old)
    check("tl.atomic_cas(p + tl.arange(0, 4), c, x)", old, p=data, c=expected, x=new)
    same(data.read(), block([9, 2, 7, 4], dtype))


@pytest.mark.parametrize(
    ("options", "sem", "scope"),
    [
        ("", "acq_rel", "gpu"),
        ("sem='relaxed', scope='cta'", "relaxed", "cta"),
        ("sem='acquire', scope='sys'", "acquire", "sys"),
        ("sem='release'", "release", "gpu"),
    ],
)
def test_order_and_scope(options, sem, scope):
    data = Raw(block([5, 0]))
    ptx = run(f"tl.store(p + 1, tl.atomic_add(p, 2, {options}))", p=data).asm["ptx"]
    same(data.read(), block([7, 5]))
    assert any(f".{sem}" in line and f".{scope}" in line for line in ptx.splitlines())


def test_lock_protects_a_block():
    body = """
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        at = p + tl.arange(0, 256)
        tl.store(at, tl.load(at, cache_modifier=".cg") + x)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)
    """
    x, total = whole(256), Raw(torch.zeros(256))
    run(body, lock=Raw(block([0])), p=total, x=x, grid=6)
    same(total.read(), 6 * x)


@pytest.mark.parametrize(
    ("name", "dtype"), [("xchg", "float16"), ("add", "int8"), ("add", "int16"), ("poll", "float32")]
)
def test_unsupported_type(name, dtype):
    refused(f"tl.atomic_{name}(p, 1)", f"atomic_{name} supports", p=Raw(block([0], dtype)))


@difference
def test_acquire_counts_though_its_result_is_unused():
    body = """
        at = tl.arange(0, 1024)
        if tl.program_id(0) == 0:
            tl.store(data + at, at)
            tl.atomic_xchg(flag, 1, sem="release")
        else:
            while tl.atomic_add(flag, 0, sem="relaxed") == 0:
                pass
            tl.atomic_add(flag, 0, sem="acquire")
            tl.store(out + at, tl.load(data + 1023 - at))
    """
    data, out = Raw(block([0] * 1024)), Raw(block([0] * 1024))
    run(body, grid=2, data=data, out=out, flag=Raw(block(0)))
    same(out.read(), block(range(1023, -1, -1)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_load_and_store(dtype):
    old, new = whole(256, low=0, dtype=dtype), whole(256, low=0, dtype=dtype, seed=1)
    data = Raw(old)
    body = """
        i = tl.arange(0, 256)
        before = tl.atomic_load(p + i)
        tl.atomic_store(p + i, x, mask=i < 200)
        before, (p + 199).atomic_load(sem="relaxed")
    """
    check(body, (old, new[199]), p=data, x=new)
    same(data.read(), torch.cat([new[:200], old[200:]]))


@extension
def test_masked_load_reads_nothing_and_gives_zero():
    body = "i = tl.arange(0, 6)\ntl.atomic_load(p + i, mask=i < 2), tl.atomic_poll(q + i, i)"
    want = block([4, 5, 0, 0, 0, 0]), block([1] * 6, "int1")
    check(body, want, p=Raw(block([4, 5])), q=Raw(block(range(6))))


@pytest.mark.parametrize(
    ("line", "instruction"),
    [
        ("tl.store(p + 1, tl.atomic_load(p))", "ld.acquire.gpu"),
        ("tl.atomic_load(p, sem='relaxed', scope='sys')", "ld.relaxed.sys"),
        ("tl.atomic_store(p, 1)", "st.release.gpu"),
        ("p.atomic_store(1, sem='relaxed', scope='cta')", "st.relaxed.cta"),
    ],
)
@difference
def test_order_and_scope_of_loads_and_stores(line, instruction, each_target):
    assert instruction in run(line, p=Raw(block([5, 0]))).asm["ptx"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tl.atomic_load(p, sem='release')", "sem must be"),
        ("tl.atomic_store(p, 1, sem='acq_rel')", "sem must be"),
        ("tl.atomic_poll(p, 0, sem='release')", "sem must be"),
        ("tl.atomic_poll(p, 0, timeout_ns=-1)", "must not be negative"),
        ("tl.atomic_poll(p, tl.arange(0, 2))", "cannot broadcast"),
    ],
)
def test_mistakes_in_loads_stores_and_polls(line, message):
    refused(line, message, p=Raw(block([0])))


WAITS = {
    "poll": "tl.atomic_poll(at, 1)",
    "poll with a limit": "tl.atomic_poll(at, 1, timeout_ns=10**10)",
    "loop of loads": "while tl.min(tl.atomic_load(at) + tl.zeros([1], tl.int32)) == 0: pass",
}
HAND_OVER = """
    i, at = tl.arange(0, 1024), flags + {flags}
    if tl.program_id(0) == 1:
        tl.store(data + i, i)
        tl.atomic_store(at, 1, sem="{sem}")
    else:
        {wait}
        tl.store(out + i, tl.load(data + 1023 - i))
"""


def hand_over(wait, flags, sem):
    data, out, raised = (Raw(block([0] * 1024)) for _ in range(3))
    body = HAND_OVER.format(flags=flags, sem=sem, wait=WAITS[wait])
    run(body, grid=2, data=data, out=out, flags=raised)
    return out.read()


@pytest.mark.parametrize("flags", ["0", "tl.arange(0, 4)", "tl.arange(0, 512)"])
@pytest.mark.parametrize("wait", WAITS)
def test_flags_hand_over_a_block(wait, flags):
    same(hand_over(wait, flags, "release"), block(range(1023, -1, -1)))


@pytest.mark.skipif(DEVICE != "cpu", reason="needs the simulator")
def test_relaxed_flag_hands_over_nothing():
    with pytest.raises(tw.KernelFault, match="race"):
        hand_over("poll", "0", "relaxed")


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64"])
@pytest.mark.parametrize("timeout", [0, Raw(20_000)], ids=["at once", "later"])
def test_poll_that_times_out_says_which_elements_matched(dtype, timeout):
    body = "tl.atomic_poll(p + tl.arange(0, 4), 7, timeout_ns=t), p.atomic_poll(0, timeout_ns=t)"
    want = block([1, 0, 1, 0], "int1"), block(0, "int1")
    check(body, want, p=Raw(block([7, 0, 7, 8], dtype)), t=timeout)
