"""The compiler. Facts, options, interfaces and kernels are bytes that `_runtime` makes or reads."""

from typing import Any, Sequence

def inspect(ir: str, ones: list[bool] = ...) -> bytes: ...
def compile(ir: str, facts: bytes, options: bytes) -> bytes: ...
def trace(
    ir: str, facts: bytes, options: bytes, listed: list[str]
) -> list[tuple[str, float, str]]: ...
def differentiate(
    ir: str,
    shadows: Sequence[int],
    overwritten: Sequence[bool],
    iterations: Sequence[int],
    always_holds: Sequence[bool],
    foldable_axes: Sequence[int],
    stores_product: bool,
    tape_holds_all: bool,
    has_saved: bool,
) -> tuple[str, int, int, int | None, int, int]: ...
def with_saving(ir: str, least_ratio: int) -> tuple[str, int, list[int]]: ...
def survey(
    ir: str, values: Sequence[int], grid: Sequence[int]
) -> tuple[list[Any], int, list[int], list[bool], Any]: ...
