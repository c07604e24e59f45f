"""`:=`, wherever an expression may stand."""

import pytest
from harness import Raw, block, check, extension, matches_python, refused


def test_in_an_expression_and_a_condition():
    body = """
        if (first := tl.sum(x)) > 0:
            first *= 2
        (y := x + 1) * y, first
    """
    check(body, (block([4, 9]), block(6)), x=block([1, 2]))


@extension
@pytest.mark.parametrize("jump", ["pass", "continue", "break", "return total"])
def test_in_the_condition_of_a_loop(jump):
    matches_python(f"""
        def f(n):
            total = 0
            while (left := n - total) > 0:
                total += 1
                if left == 4:
                    {jump}
                total += left // 3
            return total * 100 + left
    """)


@extension
def test_in_the_condition_of_an_inner_loop():
    matches_python("""
        def f(n):
            total, k = 0, -1
            for i in range(n):
                while (k := k + 1) < i * 2:
                    total += k
            return total * 100 + k
    """)


@extension
def test_in_one_side_of_a_conditional_expression():
    matches_python("""
        def f(n):
            y = 5
            z = (y := n * 3) if n > 2 else y + 1
            return z * 100 + y
    """)
    refused("z = (y := n) if n > 2 else n\nz + y", "only one side", n=Raw(3))


@extension
def test_in_a_comprehension_outlives_it():
    matches_python("""
        def f(n):
            total, k = n, 7
            sums = [total := total + k for k in (1, 2, 3)]
            return sums[0] * 1000 + total * 10 + k
    """)
