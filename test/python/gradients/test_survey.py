"""What `survey` says of a launch's addresses, against the addresses themselves.

A false "dense" would leave a part of a gradient unwritten, a false "distinct" would lose terms of
it, and a false range would let the backward write outside its memory.
"""

import itertools
import random
import types
from collections import Counter

import numpy as np
import pytest
import torch

import tilewright as tw
import tilewright.language as tl
from tilewright import _compiler
from tilewright.runtime import launches


class Writer:
    """Writes a kernel whose offsets nearly tile a range, and whose masks nearly fit them."""

    def __init__(self, seed):
        self.draw, self.numbers, self.lines, self.indent = random.Random(seed), {}, [], "    "
        self.grid = tuple(self.one_of(1, 2, 3, 4, 6) for _ in range(self.one_of(1, 1, 2)))
        # Scalars, with the numbers of their values.
        self.counters = []
        for axis, programs in enumerate(self.grid):
            self.count_programs(f"tl.program_id({axis})", programs)
        for depth in range(self.one_of(0, 0, 1, 1, 2)):
            self.open_block(f"k{depth}")
        for _ in range(self.one_of(1, 1, 1, 2)):
            self.store()
        self.source = f"def kernel({', '.join(['x', *self.numbers])}):\n{''.join(self.lines)}"

    def one_of(self, *options):
        return self.draw.choice(options)

    def chance(self, probability):
        return self.draw.random() < probability

    def number(self, value):
        if self.chance(0.4):
            return f"({value})"
        name = f"n{len(self.numbers)}"
        self.numbers[name] = value
        return name

    def near(self, value):
        return value + self.one_of(-2, -1, 1, 2) * self.chance(0.1)

    def emit(self, line):
        self.lines.append(f"{self.indent}{line}\n")
        self.indent += "    " * line.endswith(":")

    def count_programs(self, name, programs):
        if self.chance(0.7):
            self.counters.append((name, programs))
            return
        period = self.one_of(1, 2, 3, 8)
        first = self.number(period)
        second = first if self.chance(0.8) else self.number(self.one_of(2, 3))
        self.counters.append((f"({name} // {first})", -(-programs // period)))
        self.counters.append((f"({name} % {second})", period))

    def open_block(self, name):
        count, step, start = self.one_of(0, 1, 2, 3, 3, 4), self.one_of(1, 1, 2), self.one_of(0, 1)
        (other, values), end = self.one_of(*self.counters), self.number(count)
        kind = self.one_of(*"up up up down strided from to while if return".split())
        if kind in ("if", "return"):
            self.emit(f"if {other} {self.one_of('<', '>', '!=')} {self.number(1)}:")
            if kind == "return":
                self.emit("return")
                self.indent = self.indent[4:]
            return
        if kind == "while":
            self.emit(f"{name} = -1")
            self.emit(f"while {name} + 1 < {end}:")
            self.emit(f"{name} += 1")
        else:
            bounds = {
                "up": f"{self.number(start)}, {end}, {self.number(step)}",
                "down": f"{end} - 1, -1, {self.number(-step)}",
                "strided": f"{other}, {self.number(count * values - start)}, {self.number(values)}",
                "from": f"{other}, {end}",
                "to": f"{other} + {self.number(start)}",
            }
            self.emit(f"for {name} in range({bounds[kind]}):")
        if kind == "strided":
            self.counters.remove((other, values))
            count *= values
        self.counters.append((name, max(count, 1)))

    def store(self):
        sizes = [self.one_of(1, 2, 3, 4, 6, 8) for _ in range(self.one_of(0, 1, 1, 2))]
        subscripts = ["[:, None]", "[None, :]"] if len(sizes) == 2 else [""]
        rest = [(f"tl.arange(0, {n}){at}", n) for n, at in zip(sizes, subscripts)]
        rest += [each for each in self.counters if self.chance(0.95)]
        self.draw.shuffle(rest)
        terms, masks, stride = [self.number(self.one_of(0, 0, 5, -3, 100))], [], 1
        while rest:
            index, count = rest.pop()
            if rest and self.chance(0.4):
                outer, blocks = rest.pop()
                index, count = (
                    f"({outer} * {self.number(self.near(count))} + {index})",
                    count * blocks,
                )
            if self.chance(0.4):
                count = self.draw.randint(0, count + 1)
                masks.append(self.mask(index, count))
            if self.chance(0.1):
                index = self.disguised(index, count)
            factor = self.near(stride) * self.one_of(*[1] * 9, -1)
            terms.append(f"{index} * {self.number(factor)}")
            stride *= max(count, 1)
        mask = f", mask={' & '.join(masks)}" if masks else ""
        self.emit(f"tl.store(x + ({' + '.join(terms)}), 1.0{mask})")

    def mask(self, index, count):
        bound, shift = self.number(count), self.one_of(2**31 - 3, -(2**31), 7)
        if self.chance(0.7):
            return f"({index} < {bound})"
        return self.one_of(
            f"({index} <= {bound} - 1)",
            f"({bound} > {index})",
            f"({index} >= {bound})",
            f"({index} != {bound})",
            f"(-{index} < {bound})",
            f"({index} * 2 < {bound})",
            f"(({index} < {bound}) | ({index} == 3))",
            f"({index} < {bound} - {self.one_of(*self.counters)[0]})",
            f"({index} + tl.cast({self.number(shift)}, tl.int32) < {self.number(shift + 2)})",
            f"(tl.cast({index} - 1, tl.uint32) < {bound})",
        )

    def disguised(self, index, count):
        bound = self.number(max(self.near(count), 1))
        return self.one_of(
            f"({index} % {bound})",
            f"({index} // 2)",
            f"tl.minimum({index}, {bound} - 1)",
            f"tl.cast({index}, tl.int64)",
            f"tl.cast(tl.cast({index} * 100, tl.int8), tl.int32)",
            f"({index} * {self.one_of(*self.counters)[0]})",
        )


def offsets_of(writer):
    """Runs the source on NumPy's integers."""
    found = []

    def store(offsets, _value, mask=True):
        offsets, mask = np.broadcast_arrays(offsets, mask)
        found.extend(offsets[mask].tolist())

    language = types.SimpleNamespace(
        arange=lambda start, end: np.arange(start, end, dtype=np.int32),
        cast=lambda value, dtype: np.asarray(value).astype(dtype),
        store=store,
        **{name: getattr(np, name) for name in ("minimum", "int8", "int32", "uint32", "int64")},
    )
    exec(writer.source, names := {"tl": language})
    for position in itertools.product(*map(range, writer.grid)):
        language.program_id = position.__getitem__
        with np.errstate(over="ignore"):
            names["kernel"](0, **writer.numbers)
    return found


def surveyed(writer, path):
    path.write_text(writer.source)
    exec(compile(writer.source, str(path), "exec"), names := {"tl": tl})
    kernel, x = tw.jit(names["kernel"]), torch.zeros(1)
    (launch,) = launches.record(lambda: kernel[writer.grid](x, **writer.numbers), compiles=False)
    return _compiler.survey(launch.specialization.ir, [0, *launch.values[1:]], launch.grid)[0][0]


@pytest.mark.parametrize("first_seed", [0, 300])
def test_random_accesses(first_seed, tmp_path):
    claims = Counter()
    for seed in range(first_seed, first_seed + 300):
        writer = Writer(seed)
        offsets = sorted(offsets_of(writer))
        ends, is_distinct, is_dense, *_ = surveyed(writer, tmp_path / f"seed_{seed}.py")
        launch = f"seed {seed}, {writer.grid}, {writer.numbers}\n{writer.source}"
        if ends and offsets:
            assert ends[0] <= offsets[0] and offsets[-1] < ends[1], launch
        if is_distinct:
            assert len(set(offsets)) == len(offsets), launch
        if is_dense:
            assert offsets == list(range(*ends)), launch
        if len(offsets) > 1:
            claims.update(range=bool(ends), distinct=is_distinct, dense=is_dense)
    assert claims["range"] > 120 and claims["distinct"] > 45 and claims["dense"] > 15, claims
