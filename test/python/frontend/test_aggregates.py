"""Classes made with `tw.aggregate`, and `with`."""

import pytest
from harness import Raw, block, check, check_each, extension, load_module, refused, run
from subject import tl, tw

CLASSES = """
    @tw.aggregate
    class Span:
        low: tl.tensor
        high: tl.tensor
        STEP: tl.constexpr = 2

        @tw.jit
        def width(self):
            return self.high - self.low

        @tw.jit
        def __getitem__(self, at):
            return self.low + at * self.STEP

        @tw.jit
        def __add__(self, by):
            return Span(self.low + by, self.high + by, self.STEP)

        @tw.jit
        def __radd__(self, by):
            return self + by * 10

        @tw.jit
        def __lt__(self, point):
            return self.high < point

        @tw.constexpr_function
        def size(self):
            return self.STEP * 2

        @staticmethod
        @tw.jit
        def around(point):
            return Span(point - 1, point + 1)

    @tw.aggregate
    class Weighted(Span):
        parts: tl.tuple = ()

    @tw.aggregate
    class Square:
        side: "tl.constexpr"
        area: "tl.constexpr"

        @tw.constexpr_function
        def __init__(self, side):
            self.side, self.area = tl.constexpr(side), tl.constexpr(side * side)
"""
BOUNDS = {"helpers": CLASSES, "a": Raw(3), "b": Raw(10)}


def test_fields_and_methods():
    cases = {
        "Span(a, b).width()": block(7),
        "Span(high=a, low=b).low": block(10),
        "Span(a, b, 5)[2]": block(13),
        "Span.around(b).high": block(11),
        "tl.arange(0, Span(a, b).STEP)": block([0, 1]),
        "tl.arange(0, Span(a, b).size())": block(range(4)),
        "tl.arange(0, Square(2).area)": block(range(4)),
        "Weighted(a, b, 2, (a, b)).parts[1] + Weighted(a, b).width()": block(17),
        "tl.aggregate_replace(Span(a, b), low=b * 2).width()": block(-10),
    }
    check_each(cases, **BOUNDS)


def test_operators_prefer_the_aggregate():
    cases = {
        "(Span(a, b) + a).low": block(6),
        "(a + Span(a, b)).low": block(33),
        "Span(a, b) < b": block(0, "int1"),
        "b + 1 > Span(a, b)": block(1, "int1"),
    }
    check_each(cases, **BOUNDS)


def test_passes_through_loops_and_branches():
    body = """
        span = first = Span(a + tl.arange(0, 2), b)
        for i in range(a):
            if i != 1:
                span = span + (i + 1)
        span.low, span.high, first.high, tl.arange(0, span.STEP)
    """
    check(body, (block([7, 8]), block(14), block(10), block([0, 1])), **BOUNDS)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("Span(a)", "needs a value for its field 'high'"),
        ("Span(a, b, 1, 2)", "has 3 fields"),
        ("Span(a, b, low=a)", "two values"),
        ("Span(a, b, middle=a)", "no field 'middle'"),
        ("Span(a, b, a)", "STEP is a tl.constexpr"),
        ("Span(a, b).hihg", "did you mean high"),
        ("s = Span(a, b)\ns.low = b", "tl.aggregate_replace"),
        ("s = Span(a, b)\ns.low += b", "tl.aggregate_replace"),
        ("s = Span(a, b)\ns[0] = b", "tl.aggregate_replace"),
        ("Span(a, b) * a", "no __mul__"),
        ("Span(a, b) == Span(a, b)", "no __eq__"),
        ("tl.aggregate_replace(Span(a, b), middle=a)", "no field 'middle'"),
        ("tl.aggregate_replace(a, low=a)", "expects an aggregate"),
        ("s = Span(a, b)\nif a > b:\n    s = Weighted(a, b)", "must keep its dtype"),
    ],
)
def test_mistakes(lines, message):
    refused(lines, message, **BOUNDS)


def test_on_the_host():
    square = load_module(CLASSES).Square(3)
    assert isinstance(square.area, tl.constexpr) and square.area.value == 9
    with pytest.raises(AttributeError, match="immutable"):
        square.area = tl.constexpr(1)
    with pytest.raises(TypeError, match="inherit"):
        tw.aggregate(type("Child", (dict,), {}))


@extension
def test_made_on_the_host_as_a_constexpr():
    square = load_module(CLASSES).Square
    for side in (2, 3):
        check("S.area", block(side * side), S=square(side))


TRACED = """
    @tw.aggregate
    class Traced:
        log: tl.tensor
        mark: tl.constexpr

        @tw.jit
        def __enter__(self):
            tl.store(self.log, tl.load(self.log) * 10 + self.mark)
            return self.mark + 2

        @tw.jit
        def __exit__(self, kind, error, trace):
            tl.store(self.log, tl.load(self.log) * 10 + self.mark + 4)
"""


@extension
@pytest.mark.parametrize(
    ("jump", "digits"),
    [("pass", 1265312653), ("continue", 12651265), ("break", 1265), ("return", 1265)],
)
def test_with_leaves_in_reverse_order_on_every_path(jump, digits):
    body = f"""
        for i in range(n):
            with Traced(log, 1) as three, Traced(log, 2):
                if i < n:
                    {jump}
            tl.store(log, tl.load(log) * 10 + three)
    """
    log = Raw(block([0], "int64"))
    run(body, helpers=TRACED, log=log, n=Raw(2))
    assert log.read().item() == digits


@extension
def test_loop_within_with_keeps_its_index():
    body = """
        with Traced(log, 1):
            for i in range(n):
                pass
        i
    """
    check(body, block(4), helpers=TRACED, log=Raw(block([0])), n=Raw(5))


def test_with_a_plain_class_that_is_a_builtin():
    helpers = """
        @tl.core.builtin
        class Doubling:
            def __init__(self, n, _semantic=None):
                self.n = n.value

            def __enter__(self):
                return 2 * self.n

            def __exit__(self, *_):
                pass
    """
    check("with Doubling(2) as n:\n    x = tl.arange(0, n)\nx", block(range(4)), helpers=helpers)
    refused("with tl.arange(0, 2):\n    pass", "__enter__ and __exit__")
