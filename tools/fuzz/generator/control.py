"""Loops and branches."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Callable, Iterator

from fuzz.dtypes import BOOL, I32, I64
from fuzz.generator import addresses, arithmetic, integers, memory, operands
from fuzz.generator.builder import Builder, Counting, Scope, Value

Body = Callable[[Builder], None]


def store_unused(k: Builder) -> None:
    """Leaves only `dead_share` as dead code. Masks for these stores can load more."""
    for value in k.scope.values:
        if not value.is_used and not k.chance(k.dead_share):
            memory.store(k, value)


def accumulate_unused(k: Builder) -> None:
    """Folds most of a block's results into new variables outside it, and stores the rest."""
    for value in k.scope.values:
        if not value.is_used and k.chance(0.7):
            total = Value(k.name("v"), value.dtype, value.shape)
            k.scope.prologue.append(f"{total.name} = tl.zeros({value.shape}, {value.dtype})")
            k.scopes[-2].values.append(total)
            plain = f"{total.name} {'|' if value.dtype is BOOL else '+'} {value.name}"
            other = arithmetic.combination(k, total.name, value.dtype, value.shape, value.name)
            k.assign(total, k.choose({plain: 4, other: 4, value.name: 1}))
    store_unused(k)


def variables(k: Builder) -> list[Value]:
    sources = [operands.some_value(k) for _ in range(k.one_of(0, 1, 1, 2))]
    return [k.define(value.name, value.dtype, value.shape) for value in sources]


def update(k: Builder, carried: list[Value]) -> None:
    for value in carried:
        k.assign(value, arithmetic.combination(k, value.name, value.dtype, value.shape))


def condition(k: Builder) -> str:
    counting = k.one_of(*k.programs, *k.iterations)
    if k.chance(0.5):
        return operands.operand(k, BOOL, ())
    if k.extensions and k.chance(0.3):
        return f"{k.number(0)} < {counting.times(1)} <= {k.number(k.one_of(1, 2))}"
    return f"{counting.times(1)} {k.one_of('% 2 ==', '<', '>', '!=')} {k.number(k.one_of(0, 1))}"


def perhaps_leave(k: Builder, probability: float, *ways: str) -> None:
    if k.chance(probability):
        with k.block(f"if {condition(k)}"):
            k.emit(k.one_of(*ways))


@contextmanager
def perhaps_branch(k: Builder, probability: float) -> Iterator[None]:
    if not k.chance(probability):
        yield
        return
    with k.block(f"if {condition(k)}"):
        yield
        store_unused(k)


@contextmanager
def stepping_loop(k: Builder, step: int, count: int) -> Iterator[Counting]:
    """A loop over `count` blocks of `step` elements, the last of which may be short."""
    extent = addresses.shortened(k, count * step, step) if count else 0
    name, bound = k.name("k"), addresses.bound_of(k, extent, -1)
    hint = f", num_stages={k.one_of(1, 2, 3, 4)}"
    is_plain = k.suits_hopper and k.chance(0.7)
    first = k.number(step * k.one_of(0, 1)) if not is_plain and k.chance(0.1) else 0
    stride = k.unless_skipped(step, 0) if k.may_be_skipped or k.chance(0.05) else step
    header, unit = k.choose(
        {
            (f"for {name} in range({first}, {bound}, {stride})", step): 6,
            (f"for {name} in range(tl.cdiv({bound}, {stride}))", 1): 4,
            (f"for {name} in tl.range({first}, {bound}, {stride}{hint})", step): 2,
            (f"while {name} < {bound}", step): 1.5,
        }
    )
    scope = Scope(iteration=Counting(name, count, unit, step, extent, bound), is_steady=True)
    is_while = header.startswith("while")
    if is_while:
        scope.prologue.append(f"{name} = tl.zeros((), tl.int32)")
        scope.epilogue.append(f"{name} += {stride}")
    with k.block(header, scope):
        assert scope.iteration
        exit_share = 0 if is_plain else 0.2 if k.extensions else 0.03
        perhaps_leave(k, exit_share, "break", "break" if is_while else "continue")
        yield scope.iteration
        perhaps_leave(k, exit_share, "break")


@contextmanager
def odd_loop(k: Builder) -> Iterator[Counting]:
    name, count, program = k.name("k"), k.random.randint(1, 4), k.one_of(*k.programs).name
    header = k.one_of(
        f"range({k.number(count - 1)}, -1, {k.unless_skipped(-1, 0)})",
        f"range({program} % {count + 1})",
        f"range({program} % 2, {k.number(count)}, {k.unless_skipped(2, 0)})",
        f"range({k.unless_skipped(count, integers.MOST)})",
        f"tl.static_range({count})",
    )
    iteration = Counting(name, count)
    with k.block(f"for {name} in {header}", Scope(iteration=iteration)):
        if "static" in header:
            iteration.name = k.let("k", f"tl.cast({name}, tl.int32)")
        else:
            perhaps_leave(k, 0.8 * k.extensions, "break", "continue", "return")
        yield iteration


@contextmanager
def far_loop(k: Builder) -> Iterator[Counting]:
    """A few steps, of any size and sign, near the ends of the integers."""
    step = k.one_of(1, 2, 3, 64, 2**28, 2**30, 2**30 + 1, integers.MOST) * k.one_of(1, 1, -1)
    stop, dtype = integers.extreme(k), k.one_of(I32, I32, I32, I64)
    start = stop - step * k.random.randint(0, 4) + k.one_of(0, step // 2, -1, 1)
    start = min(max(start, integers.LEAST), integers.MOST)
    first = k.number(start) if dtype is I32 else f"tl.cast({k.number(start)}, {I64})"
    index = k.define(f"tl.full((), -7, {dtype})", dtype, ())
    iteration = Counting(k.let("k", "tl.full((), -1, tl.int32)"), len(range(start, stop, step)))
    header = f"for {index.name} in range({first}, {k.number(stop)}, {k.unless_skipped(step, 0)})"
    with k.block(header, Scope(iteration=iteration)):
        k.emit(f"{iteration.name} += 1")
        perhaps_leave(k, 0.5, "break", "continue")
        yield iteration
    # The index keeps its last value.
    index.is_used = False
    k.define(iteration.name, I32, ())


def loop(k: Builder, body: Body) -> None:
    carried, step = variables(k), k.one_of(*k.sizes)
    count = k.choose({0: 1, 1: 2, 2: 3, 3: 3, 5: 2, 9: 1})
    if k.extreme_integers and k.chance(0.5):
        header = far_loop(k)
    elif k.chance(0.4 if k.extensions else 0.7):
        header = stepping_loop(k, step, count)
    else:
        header = odd_loop(k)
    with header as iteration:
        if iteration.step and k.fits([step]):
            addresses.new_axis(k, step, iteration)
            memory.load(k)
        body(k)
        update(k, carried)
        accumulate_unused(k)


def branch(k: Builder, body: Body) -> None:
    carried = variables(k)
    with k.block(f"if {condition(k)}"):
        body(k)
        update(k, carried)
        accumulate_unused(k)
    if k.chance(0.5):
        with k.block("else"):
            body(k)
            update(k, carried[:1])
            store_unused(k)


@contextmanager
def guard(k: Builder) -> Iterator[None]:
    """A branch that few programs take, or none. In the others, its code would hang or fault."""
    program, share = k.one_of(*k.programs), k.one_of(0, 0, 0.5)
    takes = [k.chance(share) for _ in range(program.count)]
    test = f"{k.varying(program, [int(is_taken) for is_taken in takes])} > 0"
    if not any(takes) and k.chance(0.5):
        test = k.one_of(f"{program.name} >= {k.number(program.count)}", f"{k.argument(0)} > 0")
    with k.block(f"if {test}", Scope(takers=(program, takes))):
        yield
        accumulate_unused(k)


def guarded_loop(k: Builder, body: Body) -> None:
    with guard(k):
        loop(k, body)


def early_return(k: Builder, _body: Body) -> None:
    if len(k.scopes) == 1:
        with k.block(f"if {k.one_of(*k.programs).name} == {k.number(k.one_of(1, 2))}"):
            k.emit("return")


STATEMENTS = {loop: 4, branch: 2, guarded_loop: 0.7, early_return: 0.5}
