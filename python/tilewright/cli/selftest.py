"""`tilewright selftest`: checks each kind of code on this machine's GPU, with no framework."""

from __future__ import annotations

import array
import functools
import itertools
import math
import operator
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import tilewright as tw
import tilewright.language as tl
from tilewright import _runtime
from tilewright.cli import selftest_kernels as kernels
from tilewright.runtime import devices

_PERIOD = kernels.ROW_PERIOD.value
_TILE, _HEAD = 128, 64
_TOLERANCE = 2e-3

Row = Sequence[float]


class _Matrix:
    """On the first GPU, or else on the host."""

    def __init__(self, rows: int, columns: int, dtype: tl.dtype) -> None:
        self.rows, self.columns, self.dtype = rows, columns, dtype
        self.nbytes = rows * columns * dtype.itemsize
        if devices.gpu_count():
            self._memory: Any = _runtime.Scratch(_runtime.CudaDevice.get(0), self.nbytes)
        else:
            self._memory = bytearray(self.nbytes)

    def data_ptr(self) -> int:
        return self._memory.address

    @property
    def argument(self) -> Any:
        return self if devices.gpu_count() else tw.reinterpret(self._memory, self.dtype)

    def distinct_rows(self) -> Iterator[tuple[int, Row]]:
        """Of `float32`, each with its place in the period."""
        host = self._memory
        if devices.gpu_count():
            host, device = bytearray(self.nbytes), _runtime.CudaDevice.get(0)
            device.copy(_runtime.buffer_address(host), self.data_ptr(), self.nbytes, 0)
            device.synchronize(0)
        size = self.nbytes // self.rows
        rows = {(at % _PERIOD, bytes(host[at * size : (at + 1) * size])) for at in range(self.rows)}
        return ((phase, array.array("f", data)) for phase, data in rows)


class _Case(NamedTuple):
    """`expected` gets a row of the input and one period of rows, and gives a row of the output."""

    name: str
    dtype: tl.dtype
    shape: tuple[int, int]
    launch: Callable[[Any, Any], Any]
    expected: Callable[[Row, Sequence[Row]], Row]
    operations: int = 0


def _dot(a: Row, b: Row) -> float:
    return sum(map(operator.mul, a, b))


def _softmax(row: Row) -> Row:
    total = sum(map(math.exp, row))
    return [math.exp(each) / total for each in row]


def _on_rows(
    name: str, kernel: Any, rows: int, columns: int, of_row: Callable[[Row], Row]
) -> _Case:
    def launch(out: Any, x: Any) -> Any:
        return kernel[(rows,)](out, x, columns, tw.next_power_of_2(columns))

    return _Case(name, tl.float16, (rows, columns), launch, lambda row, _: of_row(row))


def _product(dtype: tl.dtype, size: int) -> _Case:
    def launch(out: Any, x: Any) -> Any:
        grid = (size // _TILE,) * 2
        return kernels.product[grid](out, x, size, _TILE, 128 // dtype.itemsize, num_warps=8)

    def expected(row: Row, period: Sequence[Row]) -> Row:
        return list(itertools.islice(itertools.cycle([_dot(row, each) for each in period]), size))

    return _Case(f"GEMM, {dtype}", dtype, (size, size), launch, expected, 2 * size**3)


def _attention(rows: int, length: int) -> _Case:
    def launch(out: Any, x: Any) -> Any:
        return kernels.attention[(rows // _TILE,)](out, x, length, _TILE, _HEAD, num_warps=8)

    def expected(row: Row, period: Sequence[Row]) -> Row:
        counts = (len(range(phase, length, _PERIOD)) for phase in range(_PERIOD))
        weights = _softmax([_dot(row, key) / _HEAD + math.log(n) for key, n in zip(period, counts)])
        return [_dot(weights, column) for column in zip(*period)]

    return _Case(
        "attention", tl.float16, (rows, _HEAD), launch, expected, 4 * rows * length * _HEAD
    )


def _cases(size: int) -> Iterator[_Case]:
    yield _on_rows("square", kernels.square, size, size, lambda row: [x * x for x in row])
    yield _on_rows("softmax of short rows", kernels.softmax, size * size // 256, 64, _softmax)
    yield _on_rows("softmax of odd rows", kernels.softmax, size, size - 37, _softmax)
    yield _on_rows("softmax of long rows", kernels.softmax, size // 16, 12 * size + 1, _softmax)
    yield _on_rows(
        "running sum", kernels.running_sum, size, size, lambda r: [*itertools.accumulate(r)]
    )
    for dtype in (tl.float16, tl.bfloat16, tl.float32, tl.int8, tl.float8e4nv):
        yield _product(dtype, size)
    yield _attention(max(size * size // 256, _TILE), size)


def _is_close(found: Row, expected: Row) -> bool:
    bound = _TOLERANCE * max(map(abs, expected))
    return all(abs(a - b) <= bound for a, b in zip(found, expected))


def _outcome_of(case: _Case) -> tuple[bool, str]:
    rows, columns = case.shape
    x, out = _Matrix(rows, columns, case.dtype), _Matrix(rows, columns, tl.float32)
    for matrix in (x, out):
        kernels.fill[(rows,)](matrix.argument, columns, tw.next_power_of_2(columns))
    launch = functools.partial(case.launch, out.argument, x.argument)
    remarks = launch().remarks
    period = [[(r + 1) * (c % 5 + 2) % 11 % 5 - 2 for c in range(columns)] for r in range(_PERIOD)]
    expected = [case.expected(row, period) for row in period]
    if not all(_is_close(row, expected[phase]) for phase, row in out.distinct_rows()):
        return False, "WRONG"
    speed = ""
    if devices.gpu_count():
        work, unit = (
            (case.operations, "TFLOP/s") if case.operations else (x.nbytes + out.nbytes, "TB/s")
        )
        speed = (
            f"{work / tw.testing.do_bench(launch, 5, 20, return_mode='median') / 1e9:8.3g} {unit}"
        )
    units = {each.text[len("dot: ") :].partition(",")[0] for each in remarks if each.name == "dot"}
    return True, f"right {speed:17} {' '.join(sorted(units))}".rstrip()


def run(size: int | None) -> bool:
    """Prints a line for each case, and gives whether all were right."""
    all_right = True
    for case in _cases(size or (4096 if devices.gpu_count() else _TILE)):
        try:
            is_right, text = _outcome_of(case)
        except tw.TilewrightError as error:
            is_right, text = False, f"FAILED: {type(error).__name__}: {error}"
        print(f"{case.name:24}{text}", flush=True)
        all_right &= is_right
    return all_right
