"""Run-time branches, loops and jumps."""

import random
import textwrap

import pytest
from harness import (
    Raw,
    block,
    check,
    difference,
    extension,
    matches_python,
    refused,
    run,
    same,
    whole,
)


def test_branches():
    matches_python("""
        def f(n):
            kept = 7
            if n > 5:
                made = 1
                kept = n
            elif n:
                made = 2 if n < 0 else n
            else:
                made = 3
            return made * 100 + kept
    """)


def test_variable_keeps_its_type_across_a_branch():
    refused("y = 0\nif n > 0:\n    y = 1.5", "y must keep its dtype and shape", n=Raw(2))
    refused("if n > 0:\n    y = 1\ny + 1", "only one side", n=Raw(2))
    refused("if x > 0:\n    pass", "must be a scalar", x=block([1, 2]))


def test_conditional_expression_runs_one_side():
    body = "tl.atomic_add(p, 1) if n > 2 else tl.atomic_add(p, 10)"
    counter = Raw(block([5]))
    check(body, block(5), p=counter, n=Raw(3))
    same(counter.read(), block([6]))


def test_blocks_pointers_and_tuples_pass_through_loops_and_branches():
    body = """
        at = p + tl.arange(0, 8)
        state = (tl.zeros([8], tl.float32), 0)
        for i in range(n):
            if i % 2 == 0:
                state = (state[0] + tl.load(at), state[1] + 1)
            at += 8
        state
    """
    x = whole(5, 8)
    check(body, (x[::2].sum(0), block(3)), p=Raw(x), n=Raw(5))


@pytest.mark.parametrize(
    "bounds", ["n", "2, n", "-3, n, 4", "n, -1, -1", "9, n, -2", "0, 9, n + 3"]
)
def test_range(bounds):
    matches_python(f"""
        def f(n):
            total = 0
            for i in range({bounds}):
                total = total * 3 + i
            return total
    """)


@difference
def test_run_time_step_may_be_negative():
    source = """
        def f(n):
            total = 0
            for i in range(-n, 2 * n, n):
                total = total * 10 + i
            return total
    """
    matches_python(source, [-4, -1, 1, 3])


@difference
def test_index_has_its_last_value_after_the_loop():
    matches_python("""
        def f(n):
            i = -5
            for i in range(n):
                pass
            return i
    """)


def test_index_has_the_common_type_of_the_bounds():
    body = """
        last = tl.zeros([], tl.int64)
        for i in range(big, big + 3):
            last = i
        last
    """
    check(body, block(2**40 + 2, "int64"), big=Raw(2**40))


def test_range_options_change_no_value():
    body = """
        total = 0
        for i in tl.range(1, n, 2, num_stages=3, loop_unroll_factor=2, disable_licm=True):
            total += tl.load(p + i)
        while tl.condition(total > 4, disable_licm=True):
            total -= 5
        total
    """
    check(body, block(1), p=Raw(block(range(8))), n=Raw(8))


def test_only_static_range_gives_constants():
    body = "total = 0\nfor i in {}(1, 3):\n    total += tl.sum(tl.arange(0, 2**i))\ntotal"
    check(body.format("tl.static_range"), block(7))
    refused(body.format("range"), "compile-time")


def test_loop_variables():
    refused("y = 0\nfor i in range(n):\n    y += 0.5", "y must keep its dtype and shape", n=Raw(2))
    refused("for i in range(n):\n    y = i\ny + 1", "only inside the loop", n=Raw(2))


def test_while_and_nested_loops():
    matches_python("""
        def f(n):
            a, b = 0, 1
            while n > 0:
                for _ in range(n % 3):
                    a, b = b, a + b
                n -= 1
            return a
    """)


def test_return_under_a_branch():
    matches_python("""
        def f(n):
            if n < 0:
                return -1
            n = n * 2
            if n > 10:
                return n + 100
            return n
    """)
    helpers = "@tw.jit\ndef f(n):\n    if n > 0:\n        return n\n    return 0.5"
    refused("f(n)", "each return of f must give the same type", helpers=helpers, n=Raw(2))


def test_kernel_returns_early():
    body = """
        at = tl.program_id(0)
        if at == 1:
            return
        tl.store(out + at, 1)
        if at > 1:
            if at == 3:
                return
            tl.store(out + at, 2)
        tl.atomic_add(out + at, 10)
    """
    out = Raw(block([0] * 4))
    run(body, out=out, grid=4)
    same(out.read(), block([11, 0, 12, 1]))


@extension
def test_constant_that_a_loop_changes_becomes_a_value():
    check(
        "for i in range(3):\n    N += x\nN",
        block([4, 7], "float32"),
        N=1,
        x=block([1, 2], "float32"),
    )


@extension
@pytest.mark.parametrize("loop", ["range(7)", "tl.static_range(7)", "range(6, -1, -1)"])
@pytest.mark.parametrize("jump", ["break", "continue", "return total + 1000"])
def test_jump_in_a_loop(loop, jump):
    matches_python(f"""
        def f(n):
            total = 0
            for i in {loop}:
                total += 1
                if i == n:
                    {jump}
                term = i * 10
                total += term
            return total
    """)


@extension
def test_while_true():
    matches_python("""
        def f(n):
            while True:
                n += 3
                if n % 5 == 0:
                    return n
    """)


@extension
def test_condition_is_not_evaluated_after_a_break():
    counter = Raw(block([0]))
    run("while tl.atomic_add(p, 1) < 9:\n    if tl.load(p) == 3:\n        break", p=counter)
    same(counter.read(), block([3]))


@extension
def test_compile_time_break_stops_unrolling():
    body = "for i in tl.static_range(10**9):\n    if i == 2:\n        break\ntl.arange(0, i)"
    check(body, block([0, 1]))


@extension
def test_jump_cannot_leave_a_variable_with_two_types():
    body = """
        for i in tl.static_range(2):
            y = 1
            if n > i:
                break
            y = 1.5
        y + 1
    """
    refused(body, "int32 scalar on one side", n=Raw(2))


def random_statements(rng, depth, in_loop):
    def value():
        return f"({rng.choice('abn')} * {rng.randint(1, 5)} + {rng.choice('abn')} + 1) % 23"

    def nested(in_loop):
        return [f"    {line}" for line in random_statements(rng, depth + 1, in_loop)]

    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["assign", "if", "if", "loop"]) if depth < 3 else "assign"
        if kind == "assign":
            lines.append(f"{rng.choice('ab')} = {value()}")
        elif kind == "if":
            test = rng.choice([f"{value()} < 9"] * 4 + ["True", "False"])
            lines += [f"if {test}:", *nested(in_loop)]
            lines += ["else:", *nested(in_loop)] if rng.random() < 0.4 else []
        else:
            i = f"i{depth}"
            heads = [[f"for {i} in {each}:"] for each in ("range(n % 4)", "tl.static_range(2)")]
            heads.append([f"{i} = 0", f"while {i} < 3:", f"    {i} += 1"])
            lines += [*rng.choice(heads), f"    a += {i}", *nested(True)]
    if depth and rng.random() < 0.5:
        lines.append(
            rng.choice(["return a * 100 + b + 5000"] + ["break", "continue"] * 2 * in_loop)
        )
    return lines


@extension
@pytest.mark.parametrize("seed", range(40))
def test_random_control_flow(seed):
    lines = ["a, b = 1, 2", *random_statements(random.Random(seed), 0, False), "return a * 100 + b"]
    matches_python("def f(n):\n" + textwrap.indent("\n".join(lines), "    "), range(24))
