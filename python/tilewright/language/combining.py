"""Reductions, scans and maps that take a function of single elements."""

from __future__ import annotations

from tilewright import ir
from tilewright.errors import CompilationError
from tilewright.language.conversion import coerce
from tilewright.language.placing import reshape_block
from tilewright.language.values import as_tuple, describe, expect_axis, expect_block, tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Sequence

    from tilewright.language.dtypes import dtype
    from tilewright.language.values import Shape


def apply_to_elements(
    name: str,
    sources: Sequence[tensor],
    function: Callable[..., Sequence[tensor]],
    parameters: Sequence[dtype],
    shape: Shape,
    properties: str = "",
) -> list[tensor]:
    """Writes an operation whose region is `function`, with a result for each that it gives."""
    builder = ir.builder()
    with ir.Region(builder) as region:
        outer, builder.scalars_only = builder.scalars_only, True
        scalars = function(*(tensor(region.add_argument(each.ir), each) for each in parameters))
        builder.scalars_only = outer
        builder.operation("tile.yield", scalars)
    results = [tensor("", scalar.dtype, shape) for scalar in scalars]
    builder.define(name, sources, results, properties, [region])
    return results


def _checked(combine_fn: Any, sources: Sequence[tensor]) -> Callable[..., list[tensor]]:
    if not callable(combine_fn):
        raise CompilationError(f"combine_fn must be a jit function, found {describe(combine_fn)}")

    def combine(*operands: tensor) -> list[tensor]:
        results = as_tuple(combine_fn(*operands))
        expected = [source.dtype for source in sources]
        if [result.type if isinstance(result, tensor) else None for result in results] != expected:
            raise CompilationError(
                f"combine_fn must return one scalar for each input, of types "
                f"({', '.join(map(str, expected))}), found {describe(results)}"
            )
        return list(results)

    return combine


def _blocks(input: Any) -> list[tensor]:
    sources = [expect_block(each, "the input") for each in as_tuple(input)]
    if len({source.shape for source in sources}) != 1:
        raise CompilationError(f"expected blocks of one shape, found {describe(input)}")
    return sources


def fold(
    sources: Sequence[tensor],
    axis: int | None,
    combine: Callable[..., Any],
    keep_dims: bool = False,
) -> list[tensor]:
    """Reduces blocks of one shape."""
    shape = sources[0].shape
    axes = range(len(shape)) if axis is None else [expect_axis(axis, len(shape))]
    if axis is None:
        sources = [reshape_block(source, (source.numel,)) for source in sources]
    results = apply_to_elements(
        "tile.reduce",
        sources,
        _checked(combine, sources),
        [source.dtype for source in sources] * 2,
        tuple(size for at, size in enumerate(shape) if at not in axes),
        f"axis = {axes[0]} : i32",
    )
    if not keep_dims:
        return results
    kept = tuple(1 if at in axes else size for at, size in enumerate(shape))
    return [
        reshape_block(result, kept) if result.shape else coerce(result, result.dtype, kept)
        for result in results
    ]


def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    """Combines the elements along `axis`, or all of them if it is None.

    `input` is a block, or a tuple of blocks of one shape. `combine_fn` is a jit function that
    takes one scalar of each input, then another of each, and returns one of each. It must be
    associative and commutative. `keep_dims` leaves the reduced axes with size 1.
    """
    results = fold(_blocks(input), axis, combine_fn, keep_dims)
    return tuple(results) if isinstance(input, tuple) else results[0]


def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    """Gives each element combined with all before it along `axis`, or after it with `reverse`.

    `input` and `combine_fn` are as for `reduce`, but the function need not be commutative: its
    first operands are those that come earlier in the scan.
    """
    sources = _blocks(input)
    shape = sources[0].shape
    axis = expect_axis(axis, len(shape))
    combine = _checked(combine_fn, sources)
    properties = f"axis = {axis} : i32" + (", reverse" if reverse else "")
    parameters = [source.dtype for source in sources] * 2
    results = apply_to_elements("tile.scan", sources, combine, parameters, shape, properties)
    return tuple(results) if isinstance(input, tuple) else results[0]
