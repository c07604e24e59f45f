"""Loads, stores, block pointers, descriptors and promises."""

import importlib

import pytest
import torch
import torch.nn.functional as F
from harness import (
    DTYPES,
    NAN,
    OURS,
    Raw,
    block,
    check,
    check_each,
    difference,
    extension,
    refused,
    run,
    same,
    whole,
)
from subject import DEVICE, NAME, tw


@pytest.mark.parametrize("dtype", DTYPES)
def test_masked_load_gives_zero(dtype):
    body = "tl.load(p + tl.arange(0, 4), mask=tl.arange(0, 4) < 2)"
    check(body, block([1, 1, 0, 0], dtype), p=Raw(block([1, 1], dtype)))


def test_other_is_converted_and_broadcast():
    cases = {
        "tl.load(p + i, i < 1, 2.9)": block([5, 2], "int8"),
        "tl.load(p + i, i < 1, i + 256)": block([5, 1], "int8"),
        "tl.load(p + i, i[:, None] < 1, -1)": block([[5, 6], [-1, -1]], "int8"),
        "tl.load(p, False, 9)": block(9, "int8"),
    }
    inputs = {"p": Raw(block([5, 6], "int8")), "i": block([0, 1])}
    check_each(cases, **inputs)
    refused("tl.load(p + i, other=1)", "no mask", **inputs)


@difference
def test_infinite_other_saturates_in_an_integer():
    check("tl.load(p, False, float('-inf'))", block(-128, "int8"), p=Raw(block([5], "int8")))


def test_store_converts_and_broadcasts():
    out = Raw(block([[0, 0], [0, 0]], "int8"))
    inputs = {"out": out, "i": block([0, 1]), "x": block([1.9, -2.9], "float32")}
    run("(out + i[:, None] * 2 + i[None, :]).store(x, mask=i[:, None] > 0)", **inputs)
    same(out.read(), block([[0, 0], [1, -2]], "int8"))
    refused("tl.store(out + i, x[:, None])", "cannot broadcast the stored value", **inputs)
    refused("tl.store(out + i, x, i[:, None] > 0)", "cannot broadcast a mask", **inputs)
    refused("tl.store(out, x)", "cannot broadcast the stored value", **inputs)


def test_bools_are_bytes():
    flags = Raw(block([0, 1, 2, 128], "uint8"))
    check("tl.load(p + tl.arange(0, 4))", block([0, 1, 1, 1], "int1"), p=as_bools(flags))


@difference
@pytest.mark.parametrize(
    "x",
    [block([0, 2, 256, -1]), block([0, 0.5, NAN, -256], "float16"), block([0, 1, 1, 1], "int1")],
)
@pytest.mark.parametrize(
    "line",
    [
        "tl.store(p + tl.arange(0, 4), x)",
        "tl.store(tl.make_block_ptr(p, [4], [1], [0], [4], [0]), x)",
        "tl.make_tensor_descriptor(p, [4], [1], [4]).store([0], x)",
        "i = tl.arange(0, 4)\ntl.store(p + i, tl.load(p + i, mask=i < 0, other=x))",
        "for i, value in enumerate((0.0, 0.5, 256, 2)):\n    tl.store(p + i, value)",
    ],
)
def test_numbers_stored_through_a_boolean_pointer(line, x):
    flags = Raw(block([7] * 4, "uint8"))
    run(line, p=as_bools(flags), x=x)
    same(flags.read(), block([0, 1, 1, 1], "uint8"))


@difference
def test_descriptor_with_more_than_2_to_the_31_rows():
    body = "tl.make_tensor_descriptor(p, [rows, 4], [4, 1], [1, 4]).load([1, 0])"
    x = whole(2, 4)
    check(body, x[1:], p=Raw(x), rows=Raw(2**32 + 1))


def as_bools(raw):
    view = Raw(None)
    view.value = raw.value.view(torch.bool)
    return view


@pytest.mark.parametrize(
    ("load", "store"),
    [
        ("cache_modifier='.ca'", "cache_modifier='.wb'"),
        ("cache_modifier='.cg'", "cache_modifier='.cg'"),
        ("cache_modifier='.cv'", "cache_modifier='.cs'"),
        ("volatile=True", "cache_modifier='.wt'"),
        ("eviction_policy='evict_first'", "eviction_policy='evict_last'"),
        ("eviction_policy='evict_last'", "eviction_policy='evict_first'"),
    ],
)
def test_cache_hints_change_no_value(load, store):
    x, out = whole(512), Raw(torch.zeros(512))
    run(
        f"i = tl.arange(0, 512)\ntl.store(out + i, tl.load(p + i, {load}), {store})",
        p=Raw(x),
        out=out,
    )
    same(out.read(), x)


@pytest.mark.parametrize("barrier", ["tl.debug_barrier()", pytest.param("pass", marks=difference)])
def test_program_reads_its_own_stores(barrier):
    x = whole(1024, high=999)
    body = f"i = tl.arange(0, 1024)\ntl.store(p + i, x)\n{barrier}\ntl.load(p + 1023 - i)"
    check(body, x.flip(0), p=Raw(torch.zeros(1024)), x=x)


def test_pointers_can_be_chosen_compared_and_cast():
    a, b = Raw(block([1, 2])), Raw(block([0x3F800000, 0x40000000]))
    cases = {
        "tl.load(tl.where(i == 0, a + i, b + i))": block([1, 0x40000000]),
        "tl.load(b.to(tl.pointer_type(tl.float32)) + i)": block([1, 2], "float32"),
        "tl.load((a.to(tl.int64) + 4).to(tl.pointer_type(tl.int32)))": block(2),
        "tl.load(a if tl.program_id(0) == 0 else b)": block(1),
    }
    check_each(cases, a=a, b=b, i=block([0, 1]))


@extension
def test_pointers_compare_by_address():
    check(
        "p + i < p + 1, p == p",
        (block([1, 0], "int1"), block(1, "int1")),
        p=Raw(block([0])),
        i=block([0, 1]),
    )


def test_promises_change_no_value():
    body = """
        start = tl.multiple_of(n * 4, 8)
        tl.assume(start >= 0)
        i = tl.max_contiguous(tl.multiple_of(start + tl.arange(0, 16), 8), 8)
        tl.multiple_of(p, 16)
        tl.load(p + i) + tl.load(p + tl.max_constancy(i // 8, 8))
    """
    x, i = whole(32), torch.arange(8, 24)
    check(body, x[i] + x[i // 8], p=Raw(x), n=Raw(2))


@difference
def test_promise_marks_its_argument_only_within_its_branch():
    body = "if n < 0:\n    tl.multiple_of(n, 64)\n    tl.store(p, n)\nn + 1"
    check(body, block(4), n=Raw(3), p=Raw(block([0])))


WINDOW = "tl.make_block_ptr(p, (5, 6), (6, 1), ({}), (4, 8), (1, 0))".format


def test_block_pointer_pads_on_both_sides():
    x = whole(5, 6, low=1)
    cases = {
        f"tl.load({WINDOW('3, -1')}, boundary_check=(0, 1))": F.pad(x[3:], (1, 1, 0, 2)),
        f"tl.load({WINDOW('-1, 0')}, boundary_check=(1, 0), padding_option='nan')": F.pad(
            x[:3], (0, 2, 1, 0), value=NAN
        ),
        f"tl.load({WINDOW('0, 0')}, boundary_check=(0,))": x.as_strided((4, 8), (6, 1)),
    }
    check_each(cases, p=Raw(x))


def test_block_pointer_advances_in_a_loop():
    body = f"""
        first = {WINDOW("0, 0")}
        at = first
        for _ in range(n):
            value = tl.load(at, boundary_check=(0, 1)) + 1
            tl.store(at, value.to(at.dtype.element_ty), boundary_check=(0, 1))
            at = tl.advance(at, (4, 0))
        tl.load(first.advance((1, 0)), boundary_check=(1,)).sum() * 0
    """
    x = whole(6, 6)
    data = Raw(x)
    check(body, block(0, "float32"), p=data, n=Raw(2))
    same(data.read(), torch.cat([x[:5] + 1, x[5:]]))


def test_block_pointer_mistakes():
    p = Raw(whole(5, 6))
    refused(f"tl.load({WINDOW('0, 0')}, mask=True)", "use boundary_check", p=p)
    refused(f"tl.advance({WINDOW('0, 0')}, (1, 0))", "must be used", p=p)
    refused(f"tl.load({WINDOW('0,')})", "each of 2 axes", p=p)


@pytest.fixture
def allocator():
    if not OURS:
        tw.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=DEVICE))


@pytest.mark.parametrize("width", [24, pytest.param(20, marks=difference)])
def test_descriptor_made_in_the_kernel(allocator, width):
    body = """
        d = tl.make_tensor_descriptor(p, [rows, WIDTH], [32, 1], [8, 16])
        tl.static_assert(isinstance(d, tl.tensor_descriptor) and d.block_shape[1] == 16)
        corner = tl.load_tensor_descriptor(d, [8, 16])
        tl.store_tensor_descriptor(d, [8, 16], corner + 1)
        corner, d.shape[0]
    """
    x = whole(12, 32, low=1, dtype="float16")
    data, after = Raw(x), x.clone()
    after[8:10, 16:width] += 1
    corner = F.pad(x[8:10, 16:width], (0, 32 - width, 0, 6))
    check(body, (corner, block(10)), p=data, rows=Raw(10), WIDTH=width)
    same(data.read(), after)


@pytest.mark.parametrize("shape", [(24,), (3, 24), (3, 2, 1, 3, 24)], ids=str)
def test_descriptor_made_on_the_host(shape):
    describe = importlib.import_module(f"{NAME}.tools.tensor_descriptor").TensorDescriptor
    x, size = whole(*shape), [2] * (len(shape) - 1) + [32]
    data, zeros = Raw(x), [0] * len(shape)
    descriptor = describe.from_tensor(data.value, size, padding="nan")
    inside = tuple(slice(0, min(pair)) for pair in zip(shape, size))
    want, after = torch.full(size, NAN), x.clone()
    want[inside], after[inside] = x[inside], 2 * x[inside]
    check(f"v = d.load({zeros})\nd.store({zeros}, v * 2)\nv", want, d=Raw(descriptor))
    same(data.read(), after)


@pytest.mark.parametrize("name", ["add", "min", "max", "and", "or", "xor"])
def test_descriptor_updates(name, allocator):
    x, y = whole(3, 32, dtype="int32"), whole(4, 32, dtype="int32", seed=1)
    data = Raw(x)
    body = f"tl.make_tensor_descriptor(p, [3, 32], [32, 1], [4, 32]).atomic_{name}([0, 0], y)"
    run(body, p=data, y=y)
    update = getattr(torch, name if name in ("add", "min", "max") else f"bitwise_{name}")
    same(data.read(), update(x, y[:3]))


@extension
def test_descriptor_gathers_and_scatters_rows():
    body = """
        d = tl.make_tensor_descriptor(p, [4, 8], [8, 1], [1, 4])
        rows = d.gather(i, 4)
        d.scatter(rows, i, 0)
        rows
    """
    x = whole(4, 8)
    data, after = Raw(x), x.clone()
    after[3, :4] = x[3, 4:]
    check(body, torch.stack([x[3, 4:], torch.zeros(4)]), p=data, i=block([3, 9]))
    same(data.read(), after)


def test_descriptor_mistakes():
    p = Raw(whole(4, 8))
    refused("tl.make_tensor_descriptor(p, [4, 4], [8, 2], [4, 4])", "last stride must be 1", p=p)
    refused("tl.make_tensor_descriptor(p, [1] * 6, [4] * 6, [4] * 6)", "1 to 5 axes", p=p)


def test_other_spellings_of_cache_hints():
    body = """
        tl.store(p, 3, eviction_policy="evict_normal", cache_modifier="none")
        tl.load(p, eviction_policy="evict_normal", cache_modifier="cg")
    """
    check(body, block(3), p=Raw(block([0])))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("name", "combine"), [("max", torch.maximum), ("min", torch.minimum)])
def test_descriptor_extremes_of_16_bit_floats(name, combine, dtype, allocator, each_target):
    old, x = whole(8, 16, dtype=dtype), whole(8, 16, dtype=dtype, seed=1)
    best = Raw(old)
    body = f"tl.make_tensor_descriptor(p, [7, 16], [16, 1], [8, 16]).atomic_{name}([0, 0], x)"
    run(body, p=best, x=x, grid=3)
    same(best.read(), torch.cat([combine(old, x)[:7], old[7:]]))


def test_expect_zero_gives_its_value_and_asserts():
    x = block([0, 0, 3, 4], "float32")
    check("tl.expect_zero(x, x < 3)", x, x=x)
    if DEVICE == "cpu":
        with pytest.raises(tw.KernelFault, match="expect_zero"):
            run("tl.expect_zero(x, x < 4)", x=x)
