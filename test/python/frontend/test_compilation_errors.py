"""What errors say, and the limits."""

import os
import pickle
import subprocess
import sys
import time
import traceback

import pytest
from harness import Raw, block, check, difference, load_module, refused, whole
from subject import tl, tw

pytestmark = difference


def test_error_shows_the_line_and_the_calls():
    helpers = "@tw.jit\ndef inner(π):\n    return 'π' and tl.softmax(π, 3)"
    error = refused("y = 1 + inner(x)", "axis 3 is out of range", helpers=helpers, x=whole(4))
    assert str(error).replace(error.file, "FILE").splitlines() == [
        "axis 3 is out of range for a value with 1 axes",
        "  at FILE:7:20, in inner",
        "    return 'π' and tl.softmax(π, 3)",
        "                   ^^^^^^^^^^^^^^^^",
        "  called from FILE:11:13, in kernel",
        "    y = 1 + inner(x)",
        "            ^^^^^^^^",
    ]
    assert error.line == 7 and error.__cause__ is None
    assert not frames_of_ours(error)


def frames_of_ours(error):
    package = os.path.dirname(tw.__file__) + os.sep
    return [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(package)]


def test_error_under_a_decorator_shows_none_of_our_frames():
    @tw.autotune([tw.Config({"BLOCK": 4}), tw.Config({"BLOCK": 8})], key=[])
    @tw.jit
    def kernel(BLOCK: tl.constexpr):
        tl.static_assert(BLOCK > 8)

    with pytest.raises(tw.StaticAssertionError) as caught:
        kernel[(1,)]()
    assert not frames_of_ours(caught.value)


def test_error_from_the_compilers_positions():
    error = tw.CompilationError("it failed", [(__file__, 3, 8)])
    assert str(error).splitlines()[2:] == ["    import os", "           ^"]


def test_errors_can_be_pickled():
    errors = [
        refused("tl.static_assert(False, 'no')", "no"),
        tw.KernelFault("out of bounds", [(__file__, 3, 0)]),
        tw.OutOfResources(300, 200, "shared memory"),
    ]
    for error in errors:
        copy = pickle.loads(pickle.dumps(error))
        assert type(copy) is type(error) and str(copy) == str(error)
        assert isinstance(copy, tw.TilewrightError)


HELPERS = """
    import itertools
    import operator
    import numpy
    import torch

    def plain(x):
        return x

    @tw.jit
    def pair(a, b):
        return a, b

    @tw.jit
    def stores(a, b):
        tl.debug_barrier()
        return a

    @tw.jit
    def through_a_block(a, b):
        return a + tl.sum(b + tl.arange(0, 4))

    @tw.jit
    def widens(a, b):
        return (a + b).to(tl.float64)

    @tw.jit
    def forever(n):
        return forever(n) + forever(n)

    @tw.jit
    def doubling(x, depth):
        if depth == 0:
            return x
        return doubling(x, depth - 1) + doubling(x, depth - 1)
"""


def refused_here(line, message):
    return refused(line, message, helpers=HELPERS, x=whole(4), p=Raw(whole(4)), n=Raw(2))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tl.lod(p)", "has no attribute lod; did you mean load"),
        ("x.shap", r"block of type fp32\[4\] has no attribute shap; did you mean shape"),
        ("pear(x, x)", "pear is not defined; did you mean pair"),
        ("plain(x)", "plain Python function plain; decorate it with @jit"),
        ("open('file')", "Python's open is not supported"),
        ("pair(x)", "pair needs a value for its parameter b"),
        ("pair(x, x, x)", "pair takes 2 arguments, found 3"),
        ("pair(x, a=x)", "two values for its parameter a"),
        ("pair(x, c=x)", "no parameter named c"),
        ("a, b, c = pair(x, x)", "expected a tuple of 3 values"),
        ("tl.load(p, maks=None)", "unexpected keyword argument 'maks'"),
        (
            "tl.load(x)",
            r"expected a pointer or a block of pointers, found a block of type fp32\[4\]",
        ),
        ("tl.load(p + 0.5)", "a pointer moves by an integer"),
        ("tl.load(p, mask=n)", "a mask must have type int1"),
        ("tl.load(p, cache_modifier='.xx')", "must be one of '.ca'"),
        ("tl.store(p, None)", "expected a number or a block, found None"),
        ("p * 2", "expected two numbers, .* read a pointer's value with tl.load"),
        ("p[n]", r"use tl.load\(pointer \+ offsets\)"),
        ("p[0] = 1", "write to memory with tl.store"),
        ("p.shape[0]", "only a pointer: pass its sizes and strides"),
        ("p.stride(0)", "only a pointer: pass its sizes and strides"),
        ("x.shape[1]", r"index 1 is out of range for \(4,\)$"),
        ("x.float()", r"convert it with .to\(dtype\)"),
        ("x.log1p()", "use tl.log1p"),
        ("sum(x)", "such as tl.sum"),
        ("tl.max(x, x)", "use tl.maximum"),
        ("tl.min(x, 0.0)", "use tl.minimum"),
        ("tl.sum(x, dim=0)", r"'dim', in a call of sum\(input, axis=None, keep_dims=False"),
        ("tl.arange(8)", r"'end', in a call of arange\(start, end\)"),
        ("numpy.mean(x)", "numpy's mean needs compile-time values"),
        ("numpy.dot(x, x)", "use tl.dot"),
        ("numpy.exp(x)", "use tl.exp"),
        ("torch.cat((x, x))", "torch's cat needs compile-time values.*use tl.cat"),
        ("tl.arange(0, 4) < p", "A tensor argument is a pointer: read its value with tl.load"),
        ("p == 1", "cannot compare"),
        ("x & x", "& needs integers"),
        ("x + 'one'", "expected a number or a block, found 'one'"),
        ("x + 2**64", "does not fit in 64 bits"),
        ("1 // 0", "ZeroDivisionError"),
        ("x(1)", "expected a function to call"),
        ("x.to('fp16')", "expected a dtype"),
        ("tl.zeros((0, 4), tl.int8)", "at least 1"),
        ("tl.arange(4, 4)", "start < end"),
        ("tl.arange(0, 4.0)", "compile-time integer, found 4.0"),
        ("tl.static_assert(n > 0)", "compile-time condition"),
        ("tl.reduce(x, 0, stores)", "cannot use tl.debug_barrier"),
        ("tl.reduce(x, 0, through_a_block)", "cannot compute with a block"),
        ("tl.reduce(x, 0, widens)", r"of types \(fp32\), found \(fp64,\)"),
        ("tl.multiple_of(n, (4, 4))", "a positive amount for each axis"),
        ("tl.inline_asm_elementwise('', '=r', [x], tl.int32, True, 1)", "1 argument registers"),
        ("tl.inline_asm_elementwise('', '=r,m', [x], tl.int32, True, 1)", "register kinds"),
        ("tl.inline_asm_elementwise('$2', '=r,r', [x], tl.int32, True, 1)", r"found '\$2'"),
        ("for v in x:\n    pass", "a loop needs a range"),
        ("for i in range(0, n, 0):\n    pass", "must not be zero"),
        ("for i in range(0.5):\n    pass", "must have an integer type"),
        ("for i in range(n):\n    pass\nelse:\n    pass", "`else` after a loop"),
        ("y = None\nfor i in range(n):\n    y = x", "y must keep its dtype and shape in a loop"),
        ("x if n > 0 else n", "must have one type"),
        ("lambda: 1", "`lambda` is not supported"),
        ("{1: 2}", "a dict is not supported"),
        ("x.name = 1", "only to names"),
        ("str(n)", "cannot hold a run-time int32 scalar"),
        ("print('%d' % n)", "cannot hold a run-time int32 scalar"),
        ("print('%s %s' % (1, x))", "cannot hold a block"),
        ("print('{a}'.format(a=n))", "cannot hold a run-time"),
        ("print(', '.join([f'{n}']))", "cannot hold a run-time"),
        ("tl.device_assert(n > 0, f'n is {n}')", "a string with run-time values"),
        ("f'{n}' == '2'", "cannot compare a string with run-time values"),
        ("raise ValueError", "this `raise` was reached"),
    ],
)
def test_message(line, message):
    refused_here(line, message)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tl.arange(0, 2**20 + 1)", "too large"),
        ("tl.arange(0, 2**11)[:, None] + tl.arange(0, 2**10)", "too large"),
        ("tl.zeros((1,) * 60000, tl.int8)", "60000 axes is too large"),
        ("forever(n)", "recursion must end"),
        ("doubling(x, 40)", "more than 50000 operations"),
        ("for i in tl.static_range(10**12):\n    pass", "more than 50000 operations"),
        ("for i in tl.static_range(10**12):\n    x += i", "more than 50000 operations"),
        ("sum(range(10**12))", "more than 50000 operations"),
        (
            "at = p + tl.arange(0, 2**20).reshape(1024, 1024)\ny = tl.load(at)\n"
            "for i in tl.static_range(999):\n    y = y * y + i\ntl.store(at, y)",
            "at most 150000 values for each thread",
        ),
        ("9**9**9", "constant is too large"),
        *[
            (line, "constant is too large")
            for line in (
                "(1,) * 10**12",
                "pow(7, 10**9)",
                "pow(base=7, exp=10**9)",
                "3**60000",
                "1 << 10**12",
                "(7).__pow__(10**9)",
                "operator.lshift(1, 10**12)",
                "math.factorial(10**8)",
                "math.comb(10**9, 10**8)",
                "math.perm(10**9, 10**8)",
                "math.prod((2**200,) * 9999)",
                "round(1, -(10**9))",
                "10**12 * 'a'",
                "b'a' * 10**12",
                "'a'.ljust(10**12)",
                "'%999999999999d' % 1",
                "'%*d' % (10**12, 1)",
                "f'{1:999999999999}'",
                "'{:{}}'.format(1, 10**12)",
                "('a' * 60000).replace('a', 'a' * 60000)",
                "('a' * 60000).join('a' * 60000)",
                "t = (x,)\nfor i in tl.static_range(99):\n    t = (t, t)",
                "t = 'a'\nfor i in tl.static_range(99):\n    t = f'{t}{t}'",
                "t = f'{n}'\nfor i in tl.static_range(99):\n    t += t",
                "((0,) * 60000,) * 60000",
            )
        ],
        *[
            (line, "more than 50000 operations")
            for line in (
                "[0 for i in range(10**6) for j in range(10**6)]",
                "max(itertools.count())",
                "T: tl.constexpr = (0,) * 60000\nfor i in tl.static_range(9999):\n    1 in T",
                "T: tl.constexpr = (0,) * 60000\nfor i in tl.static_range(9999):\n    T.count(0)",
                "tuple(itertools.repeat(1))",
                "-1 in itertools.count()",
                "sum(itertools.count())",
                "pow(3, 2**60000 - 1, 2**60000 + 1)",
                "for i in tl.static_range(9999):\n    3**40000 // 3**20000",
                "for i in tl.static_range(9999):\n    t = (0,) * 60000",
            )
        ],
    ],
)
def test_limit_is_refused_within_a_second(line, message):
    def seconds():
        start = time.process_time()
        assert len(str(refused_here(line, message))) < 2000
        return time.process_time() - start

    # A busy neighbour on the same core can double one measurement.
    assert any(seconds() < 1 for _ in range(5))


def test_constants_within_the_limits():
    facts = [
        "pow(7, 10**9, 13) == 9 and 1**10**12 == 1 and 0 << 10**12 == 0",
        "(2**65535).bit_length() == 65536 and len((0,) * 65536) == 65536",
        "math.factorial(20) // math.perm(20, 18) == 2 and math.comb(10**9, 1) == 10**9",
        "math.prod(range(1, 5)) == 24 and '%3d of 100000' % 5 == '  5 of 100000'",
    ]
    check(" and ".join(facts), block(True, "int1"))


def test_table_that_an_unrolled_loop_reads():
    body = """
        for i in tl.static_range(2000):
            tl.static_assert(ROWS[i % 9][i] == i and i in ROWS[0] and len(ROWS[0]) == 2000)
        1
    """
    check(body, block(1), helpers="ROWS = tl.constexpr([list(range(2000))] * 9)")


def test_long_sum():
    check(" + ".join(["x"] * 500), block(1500), x=block(3))


def test_language_outside_a_kernel():
    with pytest.raises(RuntimeError, match="only inside a function decorated with @jit"):
        tl.arange(0, 4)
    with pytest.raises(RuntimeError, match="on the host, use tilewright.cdiv"):
        tl.cdiv(8, 3)
    with pytest.raises(RuntimeError, match=r"write helper\[grid\]"):
        load_module("@tw.jit\ndef helper():\n    pass").helper()


def test_importing_the_language_loads_little():
    heavy = {"ast", "inspect", "typing", "numpy", "torch", "tilewright.language.extra.libdevice"}
    code = "import sys; old = set(sys.modules); import tilewright.language; "
    code += "print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tilewright.language.memory" in loaded and not heavy & set(loaded)


def test_ir_is_the_same_in_every_process():
    module = load_module("""
        from tilewright.frontend.kernel import generate
        from tilewright.ir import Options

        @tw.jit
        def kernel(out, a, b, c):
            for i in range(4):
                if i > a:
                    c, b, a = a + 1, c, b
            tl.store(out, a + b + c)

        if __name__ == "__main__":
            print(generate(kernel, [tl.pi32_t, tl.int32, tl.int32, tl.int32], Options()).ir_text)
    """)
    texts = {
        subprocess.check_output(
            [sys.executable, module.__file__], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(texts) == 1 and b"scf.for" in texts.pop()
