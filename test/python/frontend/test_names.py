"""What is known at compile time, and what a kernel can see."""

import math

import pytest
from harness import (
    Raw,
    block,
    check,
    check_each,
    difference,
    extension,
    load_module,
    refused,
    run,
    same,
)
from subject import tl, tw


def test_assignment_makes_a_run_time_value():
    refused("n = 4\ntl.arange(0, n)", "compile-time")
    refused("n = N\ntl.arange(0, n)", "compile-time", N=4)
    check("n: tl.constexpr = N * 2\ntl.arange(0, n)", block(range(4)), N=2)


def test_none_and_dtypes_stay_at_compile_time():
    body = """
        kind = tl.float16 if x.dtype == tl.int32 else tl.float64
        mask = None
        tl.load(p, mask=mask).to(kind), x.to(p.dtype.element_ty)
    """
    want = (block(5, "float16"), block([1, 2], "int8"))
    check(body, want, p=Raw(block([5], "int8")), x=block([1, 2]))


def test_constexpr_parameter_can_be_overwritten():
    check("N = N + x\nN", block([4, 5]), N=3, x=block([1, 2]))


@extension
def test_constexpr_local_can_be_declared_again():
    body = """
        total = 0
        for i in tl.static_range(3):
            size: tl.constexpr = 2**i
            total += tl.sum(tl.arange(0, size))
        total
    """
    check(body, block(7))


HELPERS = """
    @tw.jit
    def indices(size, shift=10, scale: tl.constexpr = 1):
        return tl.arange(0, size) * scale + shift

    @tw.jit
    def double(n):
        return n * 2

    @tw.jit
    def apply(function: tl.constexpr, x):
        return function(x), (x, x + 1)

    @tw.constexpr_function
    def halved(n):
        return int(math.floor(n / 2))
"""


def test_constants_enter_helpers_and_come_back():
    cases = {
        "indices(2)": block([10, 11]),
        "indices(scale=3, size=2)": block([10, 13]),
        "indices(*(2, 5))": block([5, 6]),
        "tl.arange(0, tw.cdiv(7, 2))": block(range(4)),
        "tl.arange(0, tw.next_power_of_2(3))": block(range(4)),
        "tl.arange(0, halved(9))": block(range(4)),
        "tl.arange(0, double(2))": block(range(4)),
        "tl.arange(0, tl.cdiv(7, 2))": block(range(4)),
    }
    check_each(cases, helpers=HELPERS)
    refused("n = double(2)\ntl.arange(0, n)", "compile-time", helpers=HELPERS)


def test_result_is_constant_only_if_every_path_gives_the_same():
    helpers = """
        @tw.jit
        def pair(n):
            if n > 0:
                return 4, 1
            return 4, 2
    """
    body = "tl.arange(0, pair(n)[0]) + pair(n)[1]"
    check(body, block([2, 3, 4, 5]), helpers=helpers, n=Raw(0))
    refused("tl.arange(0, pair(n)[1])", "compile-time", helpers=helpers, n=Raw(0))


def test_constexpr_declared_ahead_of_its_assignment():
    body = """
        rows: tl.constexpr
        cols: tl.constexpr
        size: tl.constexpr
        rows, cols, offset = 2, 4, 5
        tl.static_assert(offset.type == tl.int32)
        if (size := rows * cols) != 8:
            tl.static_assert(False)
        tl.arange(0, size).reshape(rows, cols) + offset
    """
    check(body, block(range(5, 13)).reshape(2, 4))


def test_result_that_must_be_used():
    helpers = """
        @tl.core.must_use_result("It does not work in place.")
        @tw.jit
        def twice(x):
            return 2 * x
    """
    check("twice(n)", block(6), helpers=helpers, n=Raw(3))
    refused("twice(n)", "must be used. It does not work in place", helpers=helpers, n=Raw(3))


@pytest.mark.parametrize(
    "fact",
    [
        "tl.int8.kind() == tl.dtype.KIND.INTEGRAL",
        "tl.uint8.int_signedness == tl.dtype.SIGNEDNESS.UNSIGNED",
        "'bf16' in tl.dtype.STANDARD_FP_TYPES",
        "'int8' in tl.dtype.SINT_TYPES + ['other']",
        "tl.dtype.is_dtype('fp32') and not tl.dtype.is_dtype('fp33')",
        "tl.block_type(tl.float16, [4, 8]).nbytes == 64",
        "tl.block_type(tl.float16, [4]).with_element_ty(tl.int8).element_ty == tl.int8",
        "tl.str_to_ty('fp16', None) == tl.float16",
        "tl.str_to_ty(('*i32', 'u8'), None) == tl.tuple_type([tl.pi32_t, tl.uint8])",
        "tl.str_to_ty('tensordesc<fp32[4, 8]>', None).block_type.numel == 32",
        "tl.target_info.cuda_capability_geq(7, 0)",
        "not tl.target_info.cuda_capability_geq(99, 0)",
        "not tl.target_info.is_hip_gfx1250()",
    ],
)
def test_facts_on_the_host(fact):
    assert eval(fact)


@difference
def test_host_and_kernel_see_one_target(each_target):
    arch = tl.target_info.current_target().arch
    assert f"sm_{arch}" == each_target
    check("tl.target_info.current_target().arch", block(arch))


def test_function_as_an_argument_and_nested_tuples():
    body = "a, rest = apply(double, x)\nb, c = rest\nb, c = c, b\na, b, c"
    check(body, (block(6), block(4), block(3)), x=block(3), helpers=HELPERS)


@extension
def test_nested_unpacking():
    check("a, (b, c) = x, (x + 1, x + 2)\na, b, c", (block(3), block(4), block(5)), x=block(3))


def test_unpacking_drops_surplus_values():
    check("a, b = x, x + 1, x + 2\na, b", (block(3), block(4)), x=block(3))


def test_untaken_branch_is_not_examined():
    body = """
        y = x
        if FLAG:
            raise ValueError(tl.misspelt(nothing + 1))
        elif nothing is None:
            y = x.to(tl.float32)
        y if not FLAG else undefined
    """
    check(body, block([1, 2], "float32"), x=block([1, 2]), FLAG=False, nothing=None)


def test_compile_time_return_ends_the_function():
    helpers = "@tw.jit\ndef pick(x, FIRST):\n    if FIRST:\n        return x\n    return -x"
    check("pick(x, True), pick(x, False)", (block(3), block(-3)), x=block(3), helpers=helpers)


def test_and_or_not():
    x, y = block([0, 0, 1, 1], "int1"), block([0, 1, 0, 1], "int1")
    cases = {
        "t and not f": block(True, "int1"),
        "f or f": block(False, "int1"),
        "True and t": block(True, "int1"),
        "0 and undefined": block(0),
        "5 or undefined": block(5),
        "x.logical_and(y)": x & y,
        "x.logical_or(y)": x | y,
    }
    check_each(cases, x=x, y=y, t=block(1, "int1"), f=block(0, "int1"))
    refused("n and n", "must have type int1", n=Raw(5))
    refused("not n", "must have type int1", n=Raw(5))


@pytest.mark.filterwarnings("ignore:Logical operators")
def test_and_or_broadcast_blocks():
    x, y = block([[0], [1]], "int1"), block([0, 1], "int1")
    check("x and y, x or y", (x & y, x | y), x=x, y=y)


@extension
def test_logical_functions():
    x, y = block([0, 0, 1, 1], "int1"), block([0, 1, 0, 1], "int1")
    check("tl.logical_and(x, y), tl.logical_or(x, y)", (x & y, x | y), x=x, y=y)


def test_python_builtins():
    cases = {
        "min(x, 2)": block([1, 2]),
        "max(x, 2, n)": block([3, 5]),
        "tl.arange(0, min(2, 4))": block([0, 1]),
        "len(x.shape) + x.numel + int(2.9)": block(5),
        "float('-inf')": block(-math.inf, "float32"),
        "math.log(math.pi)": block(math.log(math.pi), "float32"),
        "isinstance(x, tl.tensor)": block(True, "int1"),
        "isinstance(N, int) and not isinstance(N, tl.constexpr)": block(True, "int1"),
        "hasattr(x, 'nothing')": block(False, "int1"),
        "getattr(x, 'to')(tl.int8)": block([1, 5], "int8"),
        "[x + k for k in (1, 2)][1]": block([3, 7]),
        "N.value": block(4),
    }
    check_each(cases, x=block([1, 5]), n=Raw(3), N=4)
    refused("float(n)", "compile-time value", n=Raw(3))


@extension
def test_key_of_min_and_max():
    check("max((1, -5), key=abs), min((), default=7)", (block(-5), block(7)))


@difference
def test_run_time_bool_is_true_or_false():
    cases = {"t is True": True, "t is not True": False, "f is False": True, "f is None": False}
    wanted = {expression: block(value, "int1") for expression, value in cases.items()}
    check_each(wanted, t=Raw(True), f=Raw(False))


@difference
def test_postponed_annotation_may_be_an_alias():
    source = """from __future__ import annotations
Index, Size = tl.int64, tl.constexpr
@tw.jit
def kernel(out, n: Index, SIZE: Size):
    tl.store(out + tl.arange(0, SIZE), n * n)
"""
    out = Raw(block([0], "int64"))
    tw.from_source(source, {"tw": tw, "tl": tl}).kernel[(1,)](out.value, 2**20, 1)
    same(out.read(), block([2**40], "int64"))


def test_globals_must_be_constants():
    helpers = """
        SCALE = tl.constexpr(3)
        KIND = tl.int64
        PLAIN = 3
        choose = tl.where

        @tw.jit
        def shifted(x, by=PLAIN):
            return x + by
    """
    check(
        "shifted(choose(x > 0, x * SCALE, 0)).to(KIND)",
        block(9, "int64"),
        x=block(2),
        helpers=helpers,
    )
    refused("x + PLAIN", "PLAIN = tl.constexpr", x=block(2), helpers=helpers)


@difference
def test_loop_cannot_update_a_global():
    body = "for i in range(3):\n    STEP = STEP + 1"
    refused(body, "hides the global", helpers="STEP = tl.constexpr(2)")


def test_closure():
    module = load_module("""
        def make(step):
            @tw.jit
            def kernel(out):
                tl.store(out, step)
            return kernel
    """)
    out = Raw(block(0))
    for step in (2, 3):
        module.make(tl.constexpr(step))[(1,)](out.value)
        same(out.read(), block(step))


@difference
def test_changed_global_recompiles():
    module = load_module("""
        STEP = tl.constexpr(2)

        @tw.jit
        def kernel(out):
            tl.store(out, STEP)
    """)
    out = Raw(block(0))
    for step in (2, 3):
        module.STEP = tl.constexpr(step)
        module.kernel[(1,)](out.value)
        same(out.read(), block(step))


def test_cache_key_covers_helpers_and_constants():
    source = """
        STEP = tl.constexpr({step})

        @tw.jit
        def helper(x):
            return x {sign} STEP

        @tw.jit
        def kernel(out):
            tl.store(out, helper(1))
        # {remark}
    """
    variants = [(1, "+", "a"), (1, "+", "b"), (2, "+", "a"), (1, "-", "a")]
    modules = [load_module(source.format(step=a, sign=b, remark=c)) for a, b, c in variants]
    keys = [module.kernel.cache_key for module in modules]
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_questions_about_types():
    facts = [
        "x.dtype is tl.float16 and x.dtype != tl.bfloat16 and x.dtype.is_fp16()",
        "x.dtype.is_floating() and x.dtype.primitive_bitwidth == 16 and x.dtype.itemsize == 2",
        "x.type == tl.block_type(tl.float16, [2]) and x.type.scalar == x.type.element_ty",
        "p.dtype == tl.pi32_t and p.dtype == tl.pointer_type(tl.int32) and p.dtype.is_ptr()",
        "tl.int1.is_bool() and tl.uint16.is_int_unsigned() and tl.int8.is_int_signed()",
        "tl.float8e5.is_fp8() and tl.float8e4nv.fp_mantissa_width == 3",
        "tl.core.get_int_dtype(16, False) == tl.uint16 and tl.dtype('fp32') == tl.float32",
        "tl.void != tl.int1",
        "tl.standard._log2(8) == 3 and tl.core.CONSTEXPR_0 == 0",
        "tl.target_info.is_cuda() and not tl.target_info.is_hip()",
        "tl.target_info.cuda_capability_geq(7) and not tl.target_info.cuda_capability_geq(99)",
    ]
    inputs = {"x": block([1, 2], "float16"), "p": Raw(block([0])), "N": 4}
    check_each(dict.fromkeys(facts, block(True, "int1")), **inputs)


@extension
def test_type_of_a_constant():
    check("N.type == tl.constexpr_type(4)", block(True, "int1"), N=4)


def test_static_assert_and_static_print(capsys):
    run("tl.static_assert(N > 1)\ntl.static_print('size', N, x.dtype)", N=2, x=block([1, 2]))
    assert "size 2 int32" in capsys.readouterr().out
    refused("tl.static_assert(N > 2, f'N is {N}')", "static assertion failed: N is 2", N=2)


def test_constexpr_computes_on_the_host():
    size = tl.constexpr(6)
    assert (size * 2 + 1).value == 13 and (20 // size).value == 3 and size == 6
    assert list(range(size))[-1] == 5 and not size < 3


@extension
def test_next_power_of_2_is_never_below_its_argument():
    sizes = [0, 0.5, 1, 4, 4.5, 5, 2**62 + 1]
    assert [tw.next_power_of_2(n) for n in sizes] == [0, 1, 1, 4, 8, 8, 2**63]


@extension
def test_tuples_at_compile_time():
    body = """
        first, *rest = tl.tuple([x, x + 1, x + 2])
        rest[0] = first * 10
        total = 0
        for weight, value in enumerate(rest):
            total += (weight + 1) * value
        total, sum(k for k in range(5) if k % 2)
    """
    check(body, (block(40), block(4)), x=block(3))


@extension
def test_helper_with_variable_arguments_and_bounded_recursion():
    helpers = """
        @tw.jit
        def total(first, *rest, scale=1):
            if len(rest) == 0:
                return first * scale
            return first * scale + total(*rest, scale=scale * 10)
    """
    check("total(x, 2, x)", block(323), x=block(3), helpers=helpers)
