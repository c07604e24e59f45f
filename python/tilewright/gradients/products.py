"""The backward of a launch that makes a matrix product, as two more products.

With the forward's grid, every program would add its share to both factors' gradients atomically.
Here each tile of a gradient has one program, which sums along the other axis.
"""

from __future__ import annotations

import math
from typing import Any, Mapping, NamedTuple, Sequence

from tilewright.gradients import product_kernels as kernels
from tilewright.gradients.survey import Matrix, Product
from tilewright.language import dtypes
from tilewright.language.constants import cdiv
from tilewright.runtime.arrays import reinterpret, to_dtype
from tilewright.runtime.launches import Launch


class _Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int

    def count_in(self, matrix: Matrix) -> int:
        batches, rows, columns = matrix.sizes
        return batches * cdiv(rows, self.rows) * cdiv(columns, self.columns)


# The largest first. Those for floats of 16 bits, and for float32.
_TILES = {
    2: (_Tile(128, 256, 64, 8), _Tile(128, 128, 64, 4), _Tile(64, 64, 64, 4)),
    4: (_Tile(128, 128, 32, 8), _Tile(64, 64, 32, 4)),
}
_FINISHING_TILE = _Tile(64, 64, 32, 4)
# A part of a sum that is shorter costs more to add up than it saves.
_LEAST_DEPTH = 1024
_NARROWING_PROGRAMS, _NARROWING_BLOCK, _SAMPLES = 1024, 2048, 256


class _Multiplication:
    """`out = x @ y`, in the largest tiles that keep most multiprocessors busy."""

    def __init__(self, out: Matrix, x: Matrix, y: Matrix, itemsize: int, processors: int) -> None:
        self.out, self.x, self.y = out, x, y
        (_, rows, columns), depth = out.sizes, x.sizes[2]
        *larger, self.tile = _TILES[itemsize]
        most_parts = max(depth // _LEAST_DEPTH, 1)
        for tile in reversed(larger):
            is_filled = 2 * rows > tile.rows and 2 * columns > tile.columns
            if is_filled and 4 * tile.count_in(out) * most_parts >= 3 * processors:
                self.tile = tile
        parts = min(max(processors // self.tile.count_in(out), 1), most_parts)
        self.depth = cdiv(depth, parts * self.tile.depth) * self.tile.depth
        self.parts = cdiv(depth, self.depth)
        self.elements = math.prod(out.sizes)
        # The parts, or else the sums of the tiles' rows.
        sums = self.tile.count_in(out) * self.tile.rows
        self.scratch_elements = self.parts * self.elements if self.parts > 1 else sums

    def run(self, tensors: Sequence[Any], scale: Any, scratch: Any, **options: Any) -> None:
        places = [(each.offset, *each.strides) for each in (self.out, self.x, self.y)]
        (_, rows, columns), tile = self.out.sizes, self.tile
        result = tensors[0], places[0]
        rest = tensors[1], places[1], tensors[2], places[2], scale, rows, columns, self.x.sizes[2]
        is_cut = self.parts > 1
        sums, parts = (None, scratch) if is_cut else (scratch, None)
        kernels.multiply_matrices[tile.count_in(self.out), self.parts](
            *((parts, (0, rows * columns, columns, 1)) if is_cut else result),
            *rest, sums, self.depth if is_cut else None, self.elements,
            BM=tile.rows, BN=tile.columns, BK=tile.depth, num_warps=tile.warps, **options,
        )  # fmt: skip
        square = _FINISHING_TILE
        tile = square if is_cut else tile
        kernels.finish_product[(tile.count_in(self.out),)](
            *result, *rest, sums, parts, self.parts, self.elements, BM=tile.rows, BN=tile.columns,
            SIDE=square.rows, BK=square.depth, num_warps=square.warps, **options,
        )  # fmt: skip


class ProductBackward:
    """Gives the gradients of the factors at the positions `wanted`. The output must be dense.

    It starts from the output's gradient, if that is the sum's. Otherwise the backward kernel stores
    the sum's in the buffer "product", as `stored_type`.
    """

    def __init__(
        self, launch: Launch, product: Product, wanted: Sequence[int], processors: int
    ) -> None:
        a, b, c = product.a, product.b, product.c
        arguments = launch.specialization.arguments
        self._product, self._element = product, arguments[a.position][1].element_ty
        self._multiplications = [
            _Multiplication(*each, self._element.itemsize, processors)
            for each in ((a, c, b.transposed), (b, a.transposed, c))
            if each[0].position in wanted
        ]
        self._elements = math.prod(c.sizes)
        self.stored_type: dtypes.dtype | None = None
        self.buffers: dict[str, tuple[int, dtypes.dtype]] = {}
        if not product.is_plain or arguments[c.position][1].element_ty != self._element:
            # Gradients are often too small for float16.
            self.stored_type = dtypes.float32 if self._element.is_fp16() else self._element
            self.buffers["product"] = self._elements, self.stored_type
            if self._element.is_fp16():
                self.buffers["halves"] = self._elements, dtypes.float16
                self.buffers["sampled"] = _SAMPLES, dtypes.float32
                self.buffers["largest"] = _NARROWING_PROGRAMS, dtypes.float32
                self.buffers["scale"] = 1, dtypes.float32
        most = max(each.scratch_elements for each in self._multiplications)
        self.buffers["partial sums"] = most, dtypes.float32

    def run(
        self,
        arguments: Sequence[Any],
        shadows: Mapping[int, Any],
        own: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        product = self._product
        if "halves" in own:
            self._narrow(own, options)
        factors = {x.position: arguments[x.position] for x in (product.a, product.b)}
        factors[product.c.position] = own.get(
            "halves", own.get("product", shadows[product.c.position])
        )
        for each in self._multiplications:
            tensors = shadows[each.out.position], factors[each.x.position], factors[each.y.position]
            each.run(
                list(map(self._typed, tensors)),
                own.get("scale"),
                own["partial sums"],
                PRECISION=product.precision,
                **options,
            )

    def _narrow(self, own: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        wide, n, sampled = own["product"], self._elements, own["sampled"]
        programs = min(cdiv(n, _NARROWING_BLOCK), _NARROWING_PROGRAMS)
        samples = min(programs, _SAMPLES)
        kernels.sample_largest[(samples,)](sampled, wide, n, _NARROWING_BLOCK, **options)
        for is_retry in (False, True):
            kernels.narrow_to_halves[(programs,)](
                own["halves"], own["scale"], wide, n, sampled, samples, own["largest"], is_retry,
                _NARROWING_PROGRAMS, _NARROWING_BLOCK, **options,
            )  # fmt: skip

    def _typed(self, tensor: Any) -> Any:
        """A wrapper takes the launcher many times as long."""
        is_typed = to_dtype(getattr(tensor, "dtype", None)) == self._element
        return tensor if is_typed else reinterpret(tensor, self._element)
