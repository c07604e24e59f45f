"""Float arithmetic that is exact as it is written, and in no other order."""

from __future__ import annotations

from fuzz.dtypes import F32, F64, I32, I64
from fuzz.generator import addresses, control, operands
from fuzz.generator.builder import Builder, Value, along

# Two of these and a row of small numbers add up exactly in float32. Three of one sign do not.
SPIKE = 2**23 - 2**15


def cancellation(k: Builder) -> None:
    """Large numbers that cancel, beside small ones that they would swallow."""
    dtype, shape = k.one_of(F32, F32, F32, F64), k.shape(1)
    axes = addresses.choose_axes(k, shape)
    view = addresses.new_view(k, dtype, axes, is_private=False, data="large", tidy=0.7)
    # The same numbers, but the compiler cannot know.
    big, same = (operands.load(k, addresses.aliased(k, view)).name for _ in range(2))
    x, y = (operands.whole_operand(k, dtype, shape, exact=True) for _ in range(2))
    forms = [
        f"{big} - {same} + {x}",
        f"{x} + ({big} + {same} * -1.0)",
        f"({big} - {same} + {x}) * {y}",
        f"{x} + {big} - {k.one_of(big, same)}",
        f"({x} + {SPIKE * 1.5}) - {SPIKE * 1.5}",
    ]
    if k.chance(0.7):
        k.define(k.one_of(*forms), dtype, shape)
    else:
        k.define(f"tl.sum({big}) - tl.sum({same}) + tl.sum({x})", dtype, ())


def spike(k: Builder, x: Value, axis: int) -> str:
    row = f"tl.arange(0, {x.shape[axis]}){along(axis, len(x.shape))}"
    return f"({row} == {k.number(k.random.randrange(x.shape[axis]))}).to({F32}) * {SPIKE}"


def fade(k: Builder, total: Value, x: str, axis: int) -> str:
    if k.chance(0.5):
        return k.one_of("2", "-1", f"tl.min({x}, {axis})")
    if total.dtype is F32 and k.chance(0.5):
        return k.argument(k.one_of(0.5, 1.0, -1.0, 0.0, 2.0))
    return operands.load_new(k, total.dtype, total.shape).name


def running_totals(k: Builder) -> None:
    """A loop that carries only reductions of what it loads."""
    step, dtype = k.odd(k.one_of(32, 64, 256, 1024)), k.one_of(F32, F32, F32, F32, I32, I64)
    others = () if k.has_loose_rows else k.one_of((), (k.sizes[0],), (k.sizes[1],))
    while not k.fits((step, *others), 64):
        step //= 2
    axis, count = k.random.randint(0, len(others)), k.one_of(0, 1, 2, 3, 4, 5, 9)
    cancels = k.choose({"": 4, "in each row": 3, "with the start": 1}) if dtype is F32 else ""
    start = str(-2.0 * SPIKE) if cancels == "with the start" else operands.literal(k, dtype)
    total = k.define(f"tl.full({others}, {start}, {dtype})", dtype, others)
    with control.stepping_loop(k, step, count) as iteration:
        addresses.new_axis(k, step, iteration)
        block = operands.load_new(k, dtype, (*others[:axis], step, *others[axis:]))
        x = k.one_of("{}", "{}", "{}", "tl.abs({})", "{0} * {0}").format(block.name)
        if cancels:
            x += f" + {spike(k, block, axis)}"
        if cancels == "in each row":
            x += f" - {spike(k, block, axis)}"
        x, form = k.let("x", x), k.choose({"plain": 4, "faded": 3, "extreme": 2})
        if form == "extreme":
            kind = k.one_of("max", "min")
            pair = k.shuffled([total.name, f"tl.{kind}({x}, {axis})"])
            k.assign(total, f"tl.{kind}imum({', '.join(pair)})")
        else:
            earlier = total.name + (f" * {fade(k, total, x, axis)}" if form == "faded" else "")
            k.assign(total, " + ".join(k.shuffled([earlier, f"tl.sum({x}, {axis})"])))


STATEMENTS = {cancellation: 1}
